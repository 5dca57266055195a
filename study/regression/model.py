"""A model: a formula, a family and priors, bound to the variables that it will see."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from study.data.table import Levels, Table, is_coded, is_labelled, own_level, scores
from study.errors import Problems, StudyError, suggest
from study.expressions.evaluate import evaluate
from study.expressions.parse import parse
from study.jit.vectors import Floats
from study.posterior.ranges import Range
from study.regression import predict
from study.regression.design import Context, Design, level_name
from study.regression.families import FAMILIES
from study.regression.formula import Factor, Formula, parse_formula
from study.regression.parameters import Group, Parameters
from study.regression.priors import Prior, define_priors
from study.regression.weights import KnownShares, define_margin


@dataclass(frozen=True)
class Model:
    """Draws are (d, N) on the original scale, in the order of `names`. `sample.prepare` binds it to rows.

    `categories` are an ordinal outcome's, or the two names of a binary one. `recorded` is a square matrix, true by
    recorded. `weights` is "design", an expression or None. `variables` are those that a row needs to be complete.
    """

    formula: Formula
    context: Context
    family: str
    link: str
    design: Design
    groups: tuple[Group, ...]
    parameters: Parameters
    priors: tuple[Prior, ...]
    center_priors: bool
    categories: Levels | None
    trials: Factor | None
    recorded: Floats | None
    weights: Factor | str | None
    margins: tuple[KnownShares, ...]
    cluster: str | None
    variables: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return self.parameters.names

    @property
    def outcome(self) -> str:
        return self.formula.outcome.label

    @property
    def values(self) -> Floats:
        """What an ordinal outcome's categories count as in a mean."""
        assert self.categories is not None
        return scores(self.categories)

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or bool(self.margins)

    @property
    def selects(self) -> bool:
        """Whether `recorded` makes some outcomes likelier than others to bring their row into the sample."""
        return self.recorded is not None and self.trials is None and bool(np.ptp(self.recorded.sum(axis=1)) > 1e-12)

    @property
    def misclassifies(self) -> bool:
        return self.recorded is not None and bool((self.recorded != np.diag(self.recorded.diagonal())).any())

    @property
    def is_linear(self) -> bool:
        return (self.family, self.link) == ("gaussian", "identity")

    @property
    def walls(self) -> tuple[float, float]:
        """The linear predictors between which the link keeps a mean within its range."""
        if self.link == "identity" and self.family != "gaussian":
            return 0.0, (1.0 if FAMILIES[self.family].is_rate else np.inf)
        return -np.inf, (0.0 if self.link == "log" and FAMILIES[self.family].is_rate else np.inf)

    @property
    def has_walls(self) -> bool:
        """Whether the density ends abruptly."""
        return self.walls != (-np.inf, np.inf)

    @property
    def mean_range(self) -> Range:
        """That of the outcome's mean; a binomial's is for one trial."""
        if self.family == "ordinal":
            return Range(float(self.values.min()), float(self.values.max()))
        return Range() if self.is_linear else Range(0.0, 1.0 if FAMILIES[self.family].is_rate else np.inf)

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Each parameter's. Under the identity link an intercept alone, or each of `y ~ 0 + g`, is itself a mean."""
        names, parameters, design = self.names, self.parameters, self.design
        found = dict.fromkeys(names, Range())
        if self.link == "identity" and not design.has_offset and len(design.cells) == len(design.names):
            found |= dict.fromkeys(names[: parameters.slopes.stop], self.mean_range)
        found |= dict.fromkeys(names[parameters.auxiliary], Range(0.0))
        return found | dict.fromkeys(names[parameters.sds], Range(0.0, is_closed=True))

    @property
    def has_one_intercept_term(self) -> bool:
        """Whether the only group term is one random intercept, which our own engines integrate out."""
        return len(self.groups) == 1 and self.groups[0].effects == ["Intercept"]

    def trials_of(self, table: Table) -> Floats:
        return np.ones(table.rows) if self.trials is None else self.context.values(self.trials, table)

    def predictor(self, x: Floats, offset: Floats, draws: Floats) -> Floats:
        """η (rows, N), with the intercept and without group effects."""
        x, offset, draws = (np.ascontiguousarray(each, np.float64) for each in (x, offset, draws))
        return predict.linear_predictor(x, offset, draws, self.parameters.slopes.start)

    def mean_at(self, eta: Floats, draws: Floats) -> Floats:
        """The true (not the recorded) outcome's mean (rows, N); a binomial's is for one trial."""
        eta = np.ascontiguousarray(eta)
        if self.family == "ordinal":
            return predict.ordinal_mean(self.link)(eta, np.ascontiguousarray(draws[self.parameters.cuts]), self.values)
        return eta if self.link == "identity" else predict.inverse_link(self.link)(eta)

    def probabilities_at(self, eta: Floats, draws: Floats) -> Floats:
        """(rows, K, N), for an ordinal or a bernoulli outcome."""
        if self.family == "ordinal":
            return predict.ordinal_probabilities(self.link)(
                *map(np.ascontiguousarray, (eta, draws[self.parameters.cuts]))
            )
        rate = self.mean_at(eta, draws)
        return np.stack([1 - rate, rate], axis=1)

    def expected(self, x: Floats, offset: Floats, draws: Floats) -> Floats:
        return self.mean_at(self.predictor(x, offset, draws), draws)

    def probabilities(self, x: Floats, offset: Floats, draws: Floats) -> Floats:
        return self.probabilities_at(self.predictor(x, offset, draws), draws)

    def simulate_at(self, eta: Floats, draws: Floats, rng: np.random.Generator, trials: Floats | None = None) -> Floats:
        """Outcomes (rows, N) as they would be recorded. Ordinal ones are among `values`."""
        if self.family == "ordinal":
            shares = self.probabilities_at(eta, draws)
            running = np.cumsum(shares if self.recorded is None else self.recorded.T @ shares, axis=1)
            return self.values[(running[:, :-1] < (rng.random(eta.shape) * running[:, -1])[:, None]).sum(axis=1)]
        mean = self.mean_at(eta, draws)
        if self.recorded is not None:
            no, yes = (self.recorded[0, y] * (1 - mean) + self.recorded[1, y] * mean for y in range(2))
            mean = yes / (no + yes)
        counts = 1 if trials is None else trials[:, None]
        return FAMILIES[self.family].draw(rng, mean, counts, draws[self.parameters.auxiliary]).astype(np.float64)


def _categories(family: str, outcome: Factor, given: Sequence[Any] | None, context: Context) -> Levels | None:
    declared = context.levels.get(outcome.label) if outcome.expression is None else None
    if family not in ("ordinal", "bernoulli"):
        if given is not None:
            raise StudyError(f"only the ordinal and bernoulli families have categories, and this is {family}.")
        if is_labelled(declared):
            raise StudyError(
                f"{outcome.label} holds names, which the {family} family cannot fit; use ordinal or bernoulli."
            )
        return None
    if given is not None and not is_labelled(declared) and any(isinstance(level, str) for level in given):
        raise StudyError(f"{outcome.label} holds numbers, so its categories must be numbers too.")
    given = given and [own_level(level, declared) for level in given]
    levels: Any = declared if given is None else tuple(map(level_name if is_labelled(declared) else float, given))
    if family == "bernoulli":
        if levels is not None and len(levels) != 2 and (given is not None or is_labelled(levels)):
            raise StudyError(f"a bernoulli outcome has two categories; {outcome.label} has {len(levels)}.")
        return levels if given is not None or is_labelled(levels) else None
    if levels is None:
        raise StudyError(
            f"{outcome.label} has no fixed set of categories. Give them in order, as in categories = [1, 2, 3]."
        )
    if not 2 <= len(set(levels)) == len(levels):
        raise StudyError(f"an ordinal outcome needs at least two categories, each once; got {list(levels)}.")
    return levels


def _recorded(given: Any, family: str, size: int, context: Context) -> Floats:
    if family not in ("ordinal", "bernoulli", "binomial"):
        raise StudyError(f"only ordinal, bernoulli and binomial outcomes can be misrecorded, and this is {family}.")
    value = evaluate(parse(given), context.parameters) if isinstance(given, str) else given
    try:
        matrix = np.array(value, np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape not in ((size,), (size, size)):
        raise StudyError(f"needs {size} numbers, one for each category, or {size} lists of {size} (true by recorded).")
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    if not (np.isfinite(matrix).all() and (matrix >= 0).all()):
        raise StudyError("holds chances, so each must be a finite number from 0 up.")
    if not matrix.sum(axis=1).all():
        raise StudyError("gives a category no chance of being recorded, so the data can say nothing of it.")
    return matrix / matrix.max()


def _by_codes(factor: Factor, context: Context) -> Factor:
    """Where numbers are needed, a column of value labels is read as an expression, which gives their codes."""
    if factor.expression is None and is_coded(context.levels.get(factor.label)):
        return Factor(factor.label, parse(f"`{factor.label}`"))
    return factor


def _option(given: Any, context: Context) -> Factor:
    """A column's name, an expression or a number."""
    text = str(given)
    factor = _by_codes(Factor(text), context) if text in context.variables else Factor(text, parse(text))
    context.check(factor)
    if factor.expression is not None and factor.expression.is_random:
        raise StudyError("cannot draw random numbers; make this a variable of its own.")
    if factor.expression is None and is_labelled(context.levels.get(text)):
        raise StudyError(f"{text} holds names, and numbers are needed.")
    return factor


def _designs(formula: Formula, family: str, context: Context) -> tuple[Design, tuple[Group, ...]]:
    problems = Problems()
    for factor in formula.factors:
        with problems.at(""):
            context.check(factor)
    for name in formula.grouping:
        with problems.at(""):
            context.require(name)
    problems.raise_any()
    if family == "ordinal" and not formula.terms.intercept:
        raise StudyError(
            "an ordinal model's thresholds are its intercepts, so it cannot do without; remove the 0 or -1."
        )
    groups = tuple(Group(term.label, term.by, Design(term.terms, context), term.correlated) for term in formula.groups)
    design = Design(formula.terms, context)
    if (formula.outcome.label,) in {tuple(factor.label for factor in product) for product in formula.terms.products}:
        raise StudyError(f"{formula.outcome.label} is both the outcome and a predictor; remove it from the right.")
    return design, groups


def _link(family: str, link: str | None) -> str:
    links = FAMILIES[family].links
    if link is not None and link not in links:
        raise StudyError(f"the {family} family has no link {link!r}. Choose from {', '.join(links)}.")
    return link or links[0]


def define_model(
    formula: str,
    *,
    levels: Mapping[str, Levels],
    variables: Collection[str],
    parameters: Mapping[str, Any] | None = None,
    family: str = "gaussian",
    link: str | None = None,
    trials: str | float | None = None,
    categories: Sequence[Any] | None = None,
    priors: Mapping[str, str] | None = None,
    center_priors: bool = True,
    recorded: Any = None,
    weights: str | None = None,
    margins: Mapping[str, Any] | None = None,
    frequencies: str | None = None,
    cluster: str | None = None,
) -> Model:
    """Raises one InputError with every fault that can be found, each at its option's name."""
    context, problems = Context(variables, levels, parameters or {}, frequencies), Problems()
    found: dict[str, Any] = dict.fromkeys(("design", "link", "trials", "recorded", "weights"))
    if family not in FAMILIES:
        problems.add("family", f"unknown family {family!r}. {suggest(str(family), FAMILIES)}")
    else:
        with problems.at("link"):
            found["link"] = _link(family, link)
    with problems.at("formula"):
        parsed = parse_formula(
            formula, [name for name in variables if name not in (frequencies, cluster, weights, trials)]
        )
        if family not in ("ordinal", "bernoulli"):
            parsed = replace(parsed, outcome=_by_codes(parsed.outcome, context))
        found["design"], groups = _designs(parsed, family, context)
    if found["design"] is not None and found["link"] is not None:
        with problems.at("formula" if categories is None else "categories"):
            outcomes = found["categories"] = _categories(family, parsed.outcome, categories, context)
            cut_count = len(outcomes or ()) - 1 if family == "ordinal" else 0
            found["parameters"] = Parameters(found["design"], cut_count, FAMILIES[family].auxiliary, groups)
    if named := found.get("parameters"):
        with problems.at("priors"):
            found["priors"] = define_priors(
                priors or {}, named, context.parameters, FAMILIES[family], found["link"], center_priors
            )
        with problems.at("recorded"):
            found["recorded"] = (
                None if recorded is None else _recorded(recorded, family, max(cut_count + 1, 2), context)
            )
        if groups and (weights is not None or margins):
            problems.add(
                "weights", "cannot be combined with group terms. Drop the group term and use se = 'cluster(...)'."
            )
    if (trials is None) == (family == "binomial"):
        problems.add(
            "trials", "the binomial family needs trials (a column or a number), and no other family takes them."
        )
    found |= _row_options(problems, context, trials, weights, margins or {}, cluster)
    problems.raise_any()
    model = Model(
        parsed, context, family, groups=groups, center_priors=center_priors, cluster=cluster, variables=(), **found
    )
    return replace(model, variables=_variables(model))


def _row_options(
    problems: Problems,
    context: Context,
    trials: Any,
    weights: str | None,
    margins: Mapping[str, Any],
    cluster: str | None,
) -> dict[str, Any]:
    found: dict[str, Any] = {"weights": weights, "margins": ()}
    with problems.at("trials"):
        found["trials"] = None if trials is None else _option(trials, context)
    with problems.at("weights"):
        if weights is not None and (weights != "design" or "design" in context.variables):
            found["weights"] = _option(weights, context)
    for name, shares in margins.items():
        with problems.at(f"margins.{name}"):
            found["margins"] += (define_margin(name, shares, context),)
    for place, column in (("frequencies", context.frequencies), ("se", cluster)):
        with problems.at(place):
            if column is not None:
                context.require(column)
    if is_labelled(counts := context.levels.get(context.frequencies or "")) and not is_coded(counts):
        problems.add("frequencies", f"{context.frequencies} holds names, and counts are needed.")
    return found


def _variables(model: Model) -> tuple[str, ...]:
    read = {
        *model.formula.names,
        model.cluster,
        model.context.frequencies,
        *(margin.variable for margin in model.margins),
    }
    read = read.union(*(option.names for option in (model.trials, model.weights) if isinstance(option, Factor)))
    return tuple(name for name in model.context.variables if name in read)
