"""Methods given by a formula or written out: our own models, fitted by our own engines."""

import inspect
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from study import limits
from study.data.table import Table
from study.errors import Problems, StudyError
from study.estimands.estimand import Estimand
from study.estimands.estimate.estimator import Estimator
from study.estimands.estimate.fitted import FittedBlock, one_fit
from study.estimands.estimate.obstacles import obstacle
from study.estimands.estimate.own_groups import names_groups
from study.expressions.evaluate import evaluate
from study.expressions.parse import parse
from study.inference.fits import Fits
from study.inference.options import EngineOptions, is_cr2
from study.jit.vectors import Integers
from study.methods import corrections
from study.methods.engines import solve
from study.methods.method import Block, Estimates, Meanings, Method, Scope, no_gain
from study.process.process import Process
from study.process.sampler import Drawn
from study.regression.define import define_model
from study.regression.design import Context
from study.regression.distributional.define import define_regression
from study.regression.distributional.formula import parse_formulas
from study.regression.distributional.model import DistributionalModel
from study.regression.formula import Factor, Format1Formula, Formula, Terms
from study.regression.model import Model
from study.regression.prediction import Prediction
from study.regression.sample import Sample, prepare
from study.regression.written.model import WrittenModel, define_written, written_formula
from study.regression.written.symbolic_model import SymbolicModel
from study.spec.options import MODEL_KINDS, WRITTEN_KINDS, MethodOptions
from study.spec.values import as_text
from study.survey.design import SurveyDesign

_POSTERIOR_DRAWS = 32_000  # of the fits solved together: their draws then stay in the processor's cache
_COMPILED_DRAWS = 4000  # the most for a whole population, since each draw of a compiled model may read every row
_MODEL_OPTIONS = inspect.signature(define_model).parameters.keys() & MethodOptions.model_fields.keys()


@dataclass(frozen=True, kw_only=True)
class FittedFormula(FittedBlock):
    method: "FormulaMethod"

    def answer(self, estimands: Mapping[str, Estimand]) -> Estimates:
        return Estimates(self.fits.records, self.method.estimator(estimands, self.sample.model).estimate(self))

    def predict(self, rows: Table, position: int = 0) -> Prediction:
        return Prediction(self.sample.one(position), rows, one_fit(self.fits, position).draws)


@dataclass(frozen=True, eq=False)
class FormulaMethod(Method):
    """If it names a drawn parameter, each replicate has a model of its own, and `model` is the first one's."""

    options: MethodOptions
    scope: Scope
    model: Model
    settings: EngineOptions
    _estimators: dict[tuple[str, ...], Estimator] = field(default_factory=dict, init=False)

    @classmethod
    def bind(cls, options: MethodOptions, scope: Scope) -> Self:
        problems = Problems()
        values = None if options.values is None else _evaluated("values", options.values, scope.parameters, problems)
        settings = EngineOptions(options.engine, options.draws, scope.level, options.se, values, options.reml)
        drawn = scope.first_draw()
        with problems.at(""):
            model = _define(options, scope, drawn)
            check_settings(model, settings)
        problems.raise_any()
        return cls(options, scope, model, settings)

    def changed(self, **options: Any) -> Self:
        """The method with other options, which are checked."""
        return self.bind(self.options.changed(**options), self.scope)

    def with_engine(self, **settings: Any) -> Self:
        """The same model with another `engine` or other `draws`, which are not checked."""
        return replace(self, settings=replace(self.settings, **settings))

    @property
    def variables(self) -> tuple[str, ...]:
        return self.model.variables

    @cached_property
    def follows_draws(self) -> bool:
        if not self.scope.drawn:
            return False
        names = set(formula_of(self.options).names)
        for text in self.options.expressions(*self.options.declared().keys() - WRITTEN_KINDS).values():
            with suppress(StudyError):  # It is the name of a column, such as `survey weight`.
                names |= parse(text).names
        return not names.difference(_recorded_unknowns(self.model)).isdisjoint(self.scope.drawn)

    def design(self, drawn: Drawn, with_inclusion: bool) -> SurveyDesign:
        return drawn.design(self.variables, self.model.weights == "design" or with_inclusion)

    def obstacle(self, estimand: Estimand) -> str | None:
        return obstacle(estimand, self.model)

    # Fitting.

    def prepare(self, table: Table, design: SurveyDesign | None = None) -> Sample:
        """The model bound to the complete rows of each replicate."""
        return prepare(self.model, table, design)

    def solve(self, sample: Sample, key: int, replicates: Integers) -> Fits:
        """`key` and the replicates' numbers fix all that is random."""
        return solve(sample, self.settings, key, replicates)

    def fit(self, block: Block) -> FittedFormula:
        """If it follows draws, the block holds one replicate."""
        method = self
        if self.follows_draws:
            method = replace(self, model=_define(self.options, self.scope, block.parameters_of(0)))
        sample = method.prepare(block.table, block.design)
        return FittedFormula(
            sample,
            self.solve(sample, self.scope.key, block.replicates),
            self.scope.key,
            block.replicates,
            source=partial(block.source, block.replicates),
            has_sandwich=sample.model.is_weighted or self.settings.se not in (None, "model"),
            complete_rows_gain={} if sample.used is None else self._complete_rows_gain,
            method=self,
        )

    @cached_property
    def _complete_rows_gain(self) -> Mapping[str, float]:
        return self.scope.complete_rows_gain(self.model)

    def estimator(self, estimands: Mapping[str, Estimand], model: Model) -> Estimator:
        """It is kept from block to block, unless each replicate has a model of its own."""
        names = tuple(estimands)
        if self.follows_draws or names not in self._estimators:
            summary = self.settings.level, self.options.estimate, self.options.interval
            self._estimators[names] = Estimator(list(estimands.values()), model, *summary)
        return self._estimators[names]

    def answer(self, block: Block, estimands: Mapping[str, Estimand], strict: bool = False) -> Estimates:
        size = len(block) if self.settings.engine == "mle" else max(_POSTERIOR_DRAWS // self.settings.draws, 1)
        has_effects = any(names_groups(each, self.model) for each in estimands.values())  # which take much memory
        parts = block.split(1 if self.follows_draws or (has_effects and self.settings.engine != "mle") else size)
        found = Estimates.join([self._answer_part(part, estimands) for part in parts])
        if strict and (failed := np.flatnonzero(found.fits["status"] != "ok")).size:
            raise StudyError(f"The fit failed: {found.fits['reason'][failed[0]]}.")
        return found

    def _answer_part(self, block: Block, estimands: Mapping[str, Estimand]) -> Estimates:
        try:
            fitted = self.fit(block)
        except StudyError as error:
            if not self.follows_draws:
                raise
            failed = Estimates.blank(1, self.settings.engine, estimands, ("estimate", "sd", "lower", "upper"))
            failed.fits["status"][0] = "failed"  # This replicate's model could not be defined.
            failed.fits["reason"][0] = str(error).splitlines()[0].rstrip(".")
            return failed
        return fitted.answer(estimands)

    # Identity.

    def _first_identity(self, meanings: Meanings) -> list[Any]:
        """By meaning: "Y~1+X" is "Y ~ X", and a default that is written out is the default."""
        options = self.options
        model = self.model
        formula = model.formula
        groups = [[_terms(group.terms, meanings), group.by, group.correlated] for group in formula.groups]
        errors = model.cluster or (options.se if options.se != "model" else None)
        if is_cr2(options.se):
            errors = f"cr2({model.cluster})"
        elif options.engine == "mle" and model.groups and model.is_linear:
            errors = f"{errors}, by the profiled likelihood"  # results from quadrature are stored without this
        unknowns: list[Any] = []
        if options.is_written:  # An unknown may have a parameter's name, and must not count as its value.
            unknowns = [
                model.names,
                [[k, parse(text).canonical] for k, text in options.expressions(options.kind).items()],
            ]
        elif estimated := _recorded_unknowns(model):
            unknowns = [estimated, parse(options.recorded or "").canonical]
        if options.engine == "auto" and not model.integrates_groups:
            unknowns = ["without PyMC"]  # results that it sampled are stored without this
        return [
            *unknowns,
            *([name, _terms(terms, meanings)] for name, terms in formula.others),
            [_factor(formula.outcome, meanings), _terms(formula.terms, meanings), groups],
            [model.family.name, model.link.name, model.categories, model.center_priors, options.frequencies],
            {place: meanings.expression(text) for place, text in options.expressions().items()},
            [options.engine, errors, [self.scope.level, options.draws, options.estimate, options.interval]],
        ]

    def question(self, estimand: Estimand) -> list[Any]:
        return [estimand.identity, None]

    # Its value in a whole population.

    @property
    def is_quick(self) -> bool:
        """The data say little of an unknown in `recorded`, so more rows make its posterior a thinner curved ridge."""
        return not self.model.groups and (self.settings.engine == "mle" or not _recorded_unknowns(self.model))

    def corrections(self, process: Process, causes: Collection[str]) -> dict[str, Any]:
        return corrections.undoing(self.scope.name, self.model, self.options.priors or {}, process, causes)

    def uncorrected(self, process: Process, causes: Collection[str]) -> Self:
        options = self.options.changed(**self.corrections(process, causes))
        if options.engine != "mle" and options.weights is None:
            options = options.changed(se=None)
        return self.bind(options, replace(self.scope, complete_rows_gain=no_gain))

    def with_draws(self, draws: int) -> tuple[Self, int | None]:
        if self.settings.engine == "mle":
            return self, None
        if self.is_quick and self.settings.engine != "grid":
            draws = min(draws, _COMPILED_DRAWS) if isinstance(self.model, SymbolicModel) else draws
            return self.with_engine(engine="auto", draws=draws), draws
        return self, self.settings.draws

    def describe(self, parameters_vary: bool) -> dict[str, dict[str, str]]:
        options = self.options
        model = self.model
        is_bayesian = options.engine != "mle"
        settings = {"family": model.family.name, "link": model.link.name, "engine": options.engine}
        if isinstance(model, WrittenModel):
            settings = {"engine": options.engine} | ({"taken as known": ", ".join(model.known)} if model.known else {})
        tables = {}
        for name in options.given(*options.declared()):
            value = getattr(options, name)
            if name in (*settings, *MODEL_KINDS, "estimands", "priors", "center_priors"):
                continue
            if isinstance(value, dict):
                tables[name] = "; ".join(f"{key} = {item}" for key, item in value.items())
            elif not options.declared()[name].needs_draws:
                settings[name] = as_text(value)
        for name, option in options.declared().items():
            if option.needs_draws and is_bayesian:
                settings[name] = as_text(getattr(options, name))
        priors = {}
        for prior in model.priors if is_bayesian else ():
            written = (options.priors or {}).get(prior.key, "")
            changes = written and parse(written).names and (self.follows_draws or parameters_vary)
            centred = (
                model.center_priors
                and prior.key.lower().endswith(("intercept", "cuts"))
                and len(model.design.names) > 0
            )
            notes = ["default"] * prior.is_default + ["at the predictors' means"] * centred
            priors[prior.key] = (written if changes else str(prior)) + (f" ({', '.join(notes)})" if notes else "")
        return {"settings": settings | tables, "priors": priors}


def _recorded_unknowns(model: Model) -> list[str]:
    return model.recorded_unknowns if isinstance(model, DistributionalModel) else []


def formula_of(options: MethodOptions, variables: Collection[str] = ()) -> Formula:
    """What a model's options read. A dot in a formula stands for `variables`."""
    if options.is_written:
        return written_formula(options.likelihood, options.log_likelihood, options.priors)
    return parse_formulas(options.formula or "", variables)


def _define(options: MethodOptions, scope: Scope, drawn: Mapping[str, Any]) -> Model:
    """`define_model` is given each option that it has an argument for."""
    problems = Problems()
    parameters = {**scope.parameters, **drawn}
    given = {name: getattr(options, name) for name in _MODEL_OPTIONS}
    given["margins"] = _evaluated("margins", options.margins or {}, parameters, problems)
    model: Model
    with problems.at(""):
        if options.is_written:
            context = Context(scope.variables, scope.levels, parameters, options.frequencies)
            texts = options.likelihood, options.log_likelihood, options.priors or {}
            model = define_written(context, *texts, options.weights, given["margins"], options.cluster)
        else:
            model = define_regression(
                levels=scope.levels, variables=scope.variables, parameters=parameters, cluster=options.cluster, **given
            )
    problems.raise_any()
    return model


def check_settings(model: Model, settings: EngineOptions) -> None:
    """Raises one InputError with each option that is sound alone, but that this model or engine cannot honour."""
    problems = Problems()
    engine = settings.engine
    d = len(model.names)
    if model.family.is_partial and engine != "mle":
        problems.add("engine", f"the {model.family.name} family has no posterior. Write engine = 'mle'.")
        problems.raise_any()
    if not model.integrates_groups and engine not in ("auto", "pymc", "mle"):
        problems.add("engine", f"{engine} takes {model.integrable}. Use engine = 'auto' or 'mle'.")
    elif engine == "grid" and model.groups:
        problems.add("engine", "grid takes no group terms. Use engine = 'auto'.")
    elif engine == "grid" and d > 2:
        problems.add("engine", f"grid takes one or two parameters, and this model has {d}. Use engine = 'auto'.")
    is_stored = isinstance(model.formula.text, Format1Formula)  # such a fit still opens
    if model.groups and model.recorded is not None and np.ptp(model.recorded.sum(axis=1)) > 1e-12 and not is_stored:
        problems.add(
            "recorded",
            "selects rows by their outcome, which also selects groups by their effects, so it cannot be combined with "
            "group terms. Drop them, and use engine = 'mle' with "
            f"se = 'cluster({model.groups[0].by[0]})' and weights that undo the selection.",
        )
    if settings.draws > (most := limits.FIT_VALUES // (4 * d)):
        problems.add("draws", f"must be at most {most:,}, which is the limit for {d} parameters; got {settings.draws}.")
    if settings.se is not None and engine != "mle" and not (model.is_weighted and settings.se != "model"):
        problems.add(
            "se", "is for engine = 'mle'. A Bayesian fit allows for clusters by a group term, as in (1 | person)."
        )
    elif settings.se == "model" and model.is_weighted:
        problems.add(
            "se", "model errors are wrong under sampling weights. Leave se out, or use frequencies for counts."
        )
    _check_errors(problems, model, settings)
    given = [each.key for each in model.priors if not each.is_default and each.key not in _recorded_unknowns(model)]
    if engine == "mle" and given and not isinstance(model, WrittenModel):
        problems.add("priors", "engine = 'mle' uses no priors. Remove them, or choose another engine.")
    if settings.values is not None and (engine != "grid" or model.is_weighted):
        problems.add("values", "are for engine = 'grid', without weights.")
    elif settings.values is not None:
        _check_values(problems, model, settings.values)
    problems.raise_any()


def _check_errors(problems: Problems, model: Model, settings: EngineOptions) -> None:
    """What `mle` offers only for some models."""
    is_mle, has_many = settings.engine == "mle", not model.integrates_groups
    if not settings.reml and not (is_mle and model.groups and model.is_linear):
        problems.add("reml", "is for a linear gaussian model with group terms, under engine = 'mle'. Leave it out.")
    if is_cr2(settings.se) and (model.groups or model.is_weighted or not model.is_linear):
        problems.add(
            "se", f"cr2 is for a linear gaussian model without group terms or weights. Use 'cluster({model.cluster})'."
        )
    elif is_mle and has_many and settings.se not in (None, "model"):
        problems.add("se", f"robust errors take {model.integrable}. Leave se out, or drop group terms.")
    if is_mle and has_many and model.recorded is not None:
        problems.add("recorded", "takes one random intercept at most under engine = 'mle'. Use engine = 'auto'.")


def _check_values(problems: Problems, model: Model, values: Mapping[str, Sequence[float]]) -> None:
    """Their expressions have been evaluated, which the record of options cannot do."""
    if set(values) != set(model.names):
        problems.add("values", f"needs a list for each parameter, and no others: {', '.join(model.names)}.")
        return
    for name, listed in values.items():
        numbers = np.asarray(listed)
        if numbers.dtype.kind not in "iuf" or numbers.ndim != 1 or not numbers.size or not np.isfinite(numbers).all():
            problems.add(f"values.{name}", "must be a list of finite numbers.")
    if not problems and math.prod(map(len, values.values())) > limits.RUN_DRAWS:
        problems.add("values", f"make more than {limits.RUN_DRAWS:,} combinations; list fewer.")


def _evaluated(key: str, table: Mapping[str, Any], parameters: Mapping[str, Any], problems: Problems) -> dict[str, Any]:
    """Each entry of an option's table as a list of numbers, or as a dict of them."""

    def has_text(value: Any) -> bool:
        return any(map(has_text, value)) if isinstance(value, list) else isinstance(value, str)

    def number(value: Any) -> Any:
        return np.asarray(evaluate(parse(as_text(value)), parameters)).tolist() if has_text(value) else value

    found: dict[str, Any] = {}
    for name, value in table.items():
        with problems.at(f"{key}.{name}"):
            if isinstance(value, Mapping):
                found[name] = {level: number(each) for level, each in value.items()}
            else:
                numbers = number(value)
                found[name] = numbers if isinstance(numbers, list) else [numbers]
    return found


def _factor(factor: Factor, meanings: Meanings) -> list[Any]:
    steps = [[step.kind, meanings.expression(step.expression)] for step in factor.steps]
    body = factor.label if factor.expression is None else meanings.expression(factor.expression)
    curve = [factor.curve.kind, meanings.expression(factor.curve.size)] if factor.curve else []
    return [body, steps, factor.as_categories, *curve]


def _terms(terms: Terms, meanings: Meanings) -> list[Any]:
    products = [[_factor(factor, meanings) for factor in product] for product in (*terms.products, terms.offsets)]
    return [terms.intercept, products]
