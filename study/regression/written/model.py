"""A written model: outcomes' distributions or a log-likelihood, in which each name that has a prior is unknown."""

import ast
import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study import limits
from study.data.table import Table, is_labelled
from study.errors import Problems, StudyError
from study.expressions.evaluate import check
from study.expressions.parse import Expression, called, parse
from study.expressions.priors import parse_prior
from study.inference.likelihood import Hazard
from study.inference.priors import Prior
from study.jit.vectors import Floats, Integers
from study.posterior.ranges import Range
from study.regression.define import row_options
from study.regression.design import Context, Design
from study.regression.families.family import Family
from study.regression.families.links import IDENTITY, Link
from study.regression.formula import Factor, Formula, Terms
from study.regression.model import variables_read
from study.regression.parameters import Parameters
from study.regression.weights import category_positions
from study.regression.written.outcome import ORDERED, Outcome, define_outcome
from study.regression.written.symbolic_model import SymbolicModel
from study.regression.written.translate import Position, Translation, arguments_of, names_in_order, require_known
from study.symbolic.operations import evaluate
from study.symbolic.program import program_of
from study.symbolic.terms import BY_DRAW, BY_ROW, Term, fold, leaf, ordered, where

Marks = NDArray[np.bool_]  # one for each row

NO_OUTCOME = "(log-likelihood)"
_NO_TERMS = Terms(False, (), ())


def written_formula(
    likelihood: Mapping[str, str] | None, log_likelihood: str | None, unknowns: Mapping[str, str] | None
) -> Formula:
    """What a written model reads, as a formula without terms. Its outcome is the first one."""
    problems = Problems()
    parsed = {}
    for name, text in (likelihood or {NO_OUTCOME: log_likelihood or ""}).items():
        with problems.at(f"likelihood.{name}" if likelihood else "log_likelihood"):
            parsed[name] = parse(text)
    problems.raise_any()
    names = [*(likelihood or ()), *(name for each in parsed.values() for name in names_in_order(each))]
    text = "; ".join(f"{name} ~ {each.text}" for name, each in parsed.items())
    ordinal = [
        name
        for name, each in parsed.items()
        if isinstance(each.tree, ast.Call)
        and called(each.tree) in ORDERED
        and "values" not in arguments_of(each.tree, ORDERED[called(each.tree)])
    ]
    return Formula(
        text if likelihood else f"log-likelihood: {log_likelihood}",
        Factor(next(iter(parsed))),
        _NO_TERMS,
        (),
        written=tuple(name for name in dict.fromkeys(names) if name not in (unknowns or ())),
        ordinal=tuple(ordinal),
    )


@dataclass(frozen=True)
class WrittenModel(SymbolicModel):
    """Its design has no columns, and its `variables` are those by which the first outcome is predicted.

    A row's log-likelihood is the sum of its `parts`, one for each outcome. A part that needs a value which the row
    lacks adds nothing, and a row with no part is dropped. `columns` say what their leaves stand for.
    """

    outcomes: tuple[Outcome, ...]
    parts: tuple[Term, ...]
    columns: Mapping[Term, Expression | Position]

    why_impossible = (
        "the log-likelihood is not finite at any start; look for a logarithm, a root or an SD of what can be negative, "
        "and give the unknowns priors within whose ranges these data are possible"
    )

    @property
    def predicted(self) -> Outcome:
        for outcome in self.outcomes:
            if outcome.name == self.outcome:
                return outcome
        raise StudyError("A log_likelihood has no outcome to predict. Write the model as likelihood = { Y = ... }.")

    def about(self, outcome: str) -> "WrittenModel":
        for each in self.outcomes:
            if each.name == outcome:
                read = {name for leaf in self.leaves_of(each) for name in _names(self.columns[leaf])}
                design = Design(_NO_TERMS, self.context)
                design.variables = [name for name in self.context.variables if name in read]
                formula = replace(self.formula, outcome=Factor(outcome))
                return replace(self, formula=formula, design=design, categories=each.categories)
        return self

    @cached_property
    def family(self) -> Family:  # type: ignore[override]
        own = self.predicted if self.outcomes else None
        return Family(
            name=own.distribution if own else "written",
            links=(IDENTITY,),
            mean_range=own.mean_range if own else Range(),
            support="",
            holds=None,
            hazard=Hazard.PEAKS,
            is_continuous=bool(own and own.is_continuous),
            has_categories=self.categories is not None,
        )

    @property
    def link(self) -> Link:
        return IDENTITY

    @property
    def predictor_bounds(self) -> None:  # type: ignore[override]
        return None

    @property
    def values(self) -> Floats:
        return self.predicted.values

    @property
    def scores_categories(self) -> bool:
        return self.categories is not None and self.predicted.distribution != "bernoulli"

    @property
    def ranges(self) -> dict[str, Range]:  # type: ignore[override]
        return {prior.key: Range(prior.distribution.lower, prior.distribution.upper) for prior in self.priors}

    @property
    def known(self) -> list[str]:
        """The parameters of the study that it reads as known numbers."""
        return [name for name in self.formula.names if name in self.context.parameters and name not in self.variables]

    # Data.

    def leaves_of(self, outcome: Outcome) -> list[Term]:
        """The columns that an outcome's arguments read."""
        return [node for node in ordered(outcome.arguments) if node in self.columns]

    @cached_property
    def inputs(self) -> list[Term]:
        return self.leaves_of(self.predicted)

    def input_values(self, table: Table, reference: Table | None) -> list[Floats]:
        return [self.column(leaf, table) for leaf in self.inputs]

    def column(self, leaf: Term, table: Table) -> Floats:
        source = self.columns[leaf]
        if isinstance(source, Expression):
            return self.context.values(Factor(source.text, source), table)
        positions = category_positions(table, source.name, source.categories)
        return np.where(np.isnan(table.columns[source.name]), np.nan, positions)

    def _data(self, table: Table) -> dict[Term, Any]:
        return {**self.constants, **{leaf: self.column(leaf, table) for leaf in self.columns}}

    def _reached(self, part: Term, marks: Mapping[Term, Marks], data: Mapping[Term, Any]) -> Any:
        """The rows in which a part depends on a marked value. A branch of `where` that is not taken does not count."""

        def reached(node: Term, *below: Any) -> Any:
            if node.operation == "where" and not node.arguments[0].varies & BY_DRAW:
                return below[0] | np.where(evaluate(node.arguments[:1], data)[0], below[1], below[2])
            return reduce(np.logical_or, below, False)

        return fold([part], marks, reached)[part] if marks else False

    def _present(self, table: Table, data: Mapping[Term, Any]) -> list[Marks]:
        """For each part, the rows that have all that it needs."""
        marks = {}
        for column, source in self.columns.items():
            if (gaps := np.isnan(data[column])).any():
                read = [table.columns[name] for name in _names(source) if name in table.columns]
                marks[column] = gaps & np.isnan(read).any(axis=0)
        return [~np.broadcast_to(self._reached(part, marks, data), table.rows) for part in self.parts]

    def usable_rows(self, table: Table) -> Marks:
        return np.any(self._present(table, self._data(table)), axis=0)

    def requirements(self, table: Table) -> Iterator[tuple[Marks, str, Floats]]:
        """Each thing that rows must meet: which do, what it is, and the values to show for one that does not."""
        data = self._data(table)
        present = self._present(table, data)
        for outcome, has in zip(self.outcomes, present, strict=False):
            holds = evaluate([outcome.is_supported], data)[0]
            yield (
                ~has | (holds != 0),
                f"the outcome {outcome.name} must be {outcome.support}",
                table.columns[outcome.name],
            )
        for column, source in self.columns.items():
            if (wrong := ~np.isfinite(data[column])).any():
                used = [
                    has & self._reached(part, {column: wrong}, data)
                    for part, has in zip(self.parts, present, strict=True)
                ]
                yield ~np.any(used, axis=0), f"{_text(source)} must be finite", data[column]

    def outcome_values(self, table: Table) -> Floats:
        """The first outcome's values, or its positions if it has categories; NaN where it is missing."""
        return self.column(self.predicted.observed, table) if self.outcomes else np.zeros(table.rows)

    @cached_property
    def density(self) -> Term:
        """A row's log-likelihood. With several parts, a further leaf for each says whether the row has it."""
        if len(self.parts) == 1:
            return self.parts[0]
        return reduce(Term.__add__, (where(leaf("present", k, BY_ROW), part, 0) for k, part in enumerate(self.parts)))

    def density_data(self, table: Table, rows: Floats, order: Integers | None) -> dict[Term, Any]:
        data = self._data(table)
        present = self._present(table, data) if len(self.parts) > 1 else []
        return data | {leaf("present", k, BY_ROW): has.astype(np.float64) for k, has in enumerate(present)}

    # Simulation.

    def simulate(
        self, table: Table, reference: Table | None, draws: Floats, rng: np.random.Generator, eta: Any = 0.0
    ) -> Floats:
        """Draws (rows, N) of the first outcome's values or positions, given all the other columns."""
        with np.errstate(all="ignore"):
            return self.predicted.simulate(self.leaves_at(table, None, draws), (table.rows, draws.shape[1]), rng)

    def resimulated(self, table: Table, theta: Floats, rng: np.random.Generator) -> dict[str, Floats] | None:
        """New columns for all its outcomes under theta (d, 1), with the same gaps; None if theta is impossible."""
        present = dict(zip((each.name for each in self.outcomes), self._present(table, self._data(table)), strict=True))
        columns = dict(table.columns)
        for name in _causes_first(self):
            model = self.about(name)
            drawn = model.simulate(Table(columns, table.levels, table.starts), None, theta, rng)[:, 0]
            if np.isnan(drawn[present[name]]).any():
                return None
            if model.categories is not None:
                own = table.levels.get(name, ())
                codes = [own.index(level) if is_labelled(own) else level for level in model.categories]  # type: ignore[arg-type]
                drawn = np.array(codes, np.float64)[np.nan_to_num(drawn).astype(np.intp)]
            columns[name] = np.where(present[name], drawn, columns[name])
        return {name: columns[name] for name in present}


def _names(source: Expression | Position) -> frozenset[str]:
    return source.names if isinstance(source, Expression) else frozenset([source.name])


def _text(source: Expression | Position) -> str:
    return (
        source.text[source.tree.col_offset : source.tree.end_col_offset]
        if isinstance(source, Expression)
        else source.name
    )


def _causes_first(model: WrittenModel) -> list[str]:
    names = [outcome.name for outcome in model.outcomes]
    causes = {name: [other for other in names if other in model.about(name).design.variables] for name in names}
    try:
        return list(graphlib.TopologicalSorter(causes).static_order())
    except graphlib.CycleError as error:
        cycle = " and ".join(dict.fromkeys(error.args[1]))
        raise StudyError(
            f"the distribution of {cycle} depends on itself, so this is no joint distribution. Give each outcome's "
            "given those before it, or write a log_likelihood."
        ) from None


def _unknowns(expressions: Mapping[str, Expression], priors: Mapping[str, str], context: Context) -> list[str]:
    """The names that have priors, in the order in which they are first used. `expressions` are by place."""
    problems = Problems()
    used = dict.fromkeys(name for each in expressions.values() for name in names_in_order(each))
    known = {*context.variables, *context.parameters, *priors}
    for place, expression in expressions.items():
        with problems.at(place):
            require_known(expression, known, known - used.keys())
    in_priors: set[str] = set()
    for name, text in priors.items():
        with problems.at(f"priors.{name}"):
            in_priors |= (read := parse(text).names)
            if others := sorted(read & priors.keys()):
                raise StudyError(
                    f"a prior's arguments are fixed, and {others[0]} is unknown. Write the dependence in the model, "
                    "as in mu + tau*z, or name a known value otherwise."
                )
    for name in priors:
        if name in context.variables:
            problems.add(f"priors.{name}", f"{name} is a variable. Give the unknown another name.")
        elif name not in used and name not in in_priors:
            problems.add(f"priors.{name}", f"the model does not use {name}. Remove this prior, or use it.")
    problems.raise_any()
    if not 1 <= len(priors) <= limits.MODEL_PARAMETERS:
        problems.add("priors", f"needs one for each unknown, of which there may be 1 to {limits.MODEL_PARAMETERS}.")
    problems.raise_any()
    return [name for name in used if name in priors]


def define_written(
    context: Context,
    likelihood: Mapping[str, str] | None,
    log_likelihood: str | None,
    priors: Mapping[str, str],
    weights: str | None,
    margins: Mapping[str, Any],
    cluster: str | None,
) -> WrittenModel:
    """Raises one InputError with every fault that can be found, each at its option's name."""
    formula = written_formula(likelihood, log_likelihood, priors)
    texts = {f"likelihood.{name}": text for name, text in (likelihood or {}).items()} or {
        "log_likelihood": log_likelihood or ""
    }
    expressions = {place: parse(text) for place, text in texts.items()}
    unknowns = _unknowns(expressions, priors, context)
    translation = Translation(context, unknowns)
    problems = Problems()
    outcomes, parts, chosen = [], [], []
    for position, name in enumerate(unknowns):
        with problems.at(f"priors.{name}"):
            prior = parse_prior(priors[name], context.parameters)
            chosen.append(Prior(name, slice(position, position + 1), prior, False))
    for place, expression in expressions.items():
        with problems.at(place):
            if likelihood:
                outcomes.append(define_outcome(place.removeprefix("likelihood."), expression, translation))
            else:
                check(expression, context.parameters, context.levels, [*context.variables, *unknowns])
            parts.append(outcomes[-1].density if likelihood else translation.single(expression, expression.tree))
    options = row_options(problems, context, None, weights, margins, cluster)
    problems.raise_any()
    design = Design(_NO_TERMS, context)
    model = WrittenModel(
        formula=formula,
        context=context,
        family_name="",
        link_name=None,
        design=design,
        groups=(),
        parameters=Parameters(design, 0, None, (), unknowns),
        priors=tuple(chosen),
        center_priors=False,
        categories=None,
        recorded=None,
        cluster=cluster,
        variables=(),
        outcomes=tuple(outcomes),
        parts=tuple(parts),
        columns=translation.columns,
        constants=translation.constants,
        **options,
    )
    with problems.at("likelihood" if likelihood else "log_likelihood"):
        if not translation.columns:
            raise StudyError("this reads no variable, so the data could say nothing. Write it for one row of them.")
        _causes_first(model)
        program_of(model.density)  # which refuses one that is too large
    problems.raise_any()
    return replace(model, variables=variables_read(model)).about(model.outcome)
