"""A model: a formula, a family and priors, bound to the variables that it will see."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from study.data.table import Levels, Table, scores
from study.inference.likelihood import Hazard
from study.jit.vectors import Floats, Integers
from study.posterior.ranges import Range
from study.regression.design import Context, Design
from study.regression.families import FAMILIES
from study.regression.families.family import Family
from study.regression.families.links import Link
from study.regression.formula import Factor, Formula
from study.regression.parameters import Group, Parameters, linear_predictor
from study.regression.priors import Prior
from study.regression.weights import KnownShares


@dataclass(frozen=True)
class Model:
    """Draws are (d, N) on the original scale, in the order of `names`. `sample.prepare` binds it to rows.

    `categories` are an ordinal outcome's, or the two names of a binary one. `recorded` is a square matrix, true by
    recorded. `weights` is "design", an expression or None. `variables` are those that a row needs to be complete.
    `censored` has, for "right" or "left", what is true in the rows whose outcome is only a lower or an upper bound.
    """

    formula: Formula
    context: Context
    family_name: str
    link_name: str | None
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
    censored: Mapping[str, Factor]

    why_impossible: ClassVar[str] = ""  # if it can say more than its engine, when no start makes the data possible
    integrable: ClassVar[str] = "one random intercept at most"  # in words, when it `integrates_groups`

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    @property
    def link(self) -> Link:
        return self.family.link(self.link_name)

    @property
    def hazard(self) -> Hazard:
        """Under `recorded` a row's likelihood has a floor."""
        own = Hazard.NONE if self.link in self.family.concave_links else self.family.hazard
        return own if self.recorded is None else max(own, Hazard.PLATEAU)

    @property
    def why_no_maximum(self) -> str:
        """The likely cause when `mle` finds none, if the model knows a better one than separation."""
        return ""

    def far_origins(self, rows: Floats, starts: Integers) -> dict[int, str]:
        """The replicates whose thresholds belong to a point well outside their rows, each with what to do about it."""
        return {}

    @property
    def names(self) -> list[str]:
        return self.parameters.names

    @property
    def outcome(self) -> str:
        return self.formula.outcome.label

    @property
    def values(self) -> Floats:
        """What an ordinal outcome's categories count as in a mean; 0 and 1 for any other outcome."""
        return scores(self.categories or ()) if self.family.is_polytomous else np.array([0.0, 1.0])

    @property
    def scores_categories(self) -> bool:
        """Whether its mean is that of its categories' `values`, and not a chance or the outcome's own."""
        return self.family.is_polytomous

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
        return self.family.is_normal and self.link.is_identity

    @cached_property
    def predictor_bounds(self) -> tuple[float, float] | None:
        """The linear predictors between which the link keeps a mean within its range; None if all do."""
        allowed, link = self.family.mean_range, self.link
        low = float(link.apply(allowed.low)) if allowed.low > link.mean_range.low else -np.inf
        high = float(link.apply(allowed.high)) if allowed.high < link.mean_range.high else np.inf
        return None if (low, high) == (-np.inf, np.inf) else (low, high)

    @property
    def mean_range(self) -> Range:
        """The range of the outcome's mean; a binomial's is for one trial."""
        if self.family.is_polytomous:
            return Range(float(self.values.min()), float(self.values.max()))
        allowed, reached = self.family.mean_range, self.link.mean_range
        return Range(max(allowed.low, reached.low), min(allowed.high, reached.high))

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Each parameter's. Under the identity link an intercept alone, or each of `y ~ 0 + g`, is itself a mean."""
        names, parameters, design = self.names, self.parameters, self.design
        found = dict.fromkeys(names, Range())
        if self.link.is_identity and not design.has_offset and len(design.cells) == len(design.names):
            found |= dict.fromkeys(names[: parameters.slopes.stop], self.mean_range)
        found |= dict.fromkeys(names[parameters.auxiliary], Range(0.0))
        found |= dict.fromkeys(names[parameters.correlations], Range(-1.0, 1.0, is_closed=True))
        return found | dict.fromkeys(names[parameters.sds], Range(0.0, is_closed=True))

    @property
    def has_one_intercept_term(self) -> bool:
        return len(self.groups) == 1 and self.groups[0].effects == ["Intercept"]

    @property
    def integrates_groups(self) -> bool:
        """Whether its likelihood has the groups' effects, if any, integrated out by quadrature."""
        return not self.groups or self.has_one_intercept_term

    @property
    def main(self) -> "Model":
        """The model of its first formula."""
        return self

    @cached_property
    def without_groups(self) -> "Model":
        """The same model less its group terms, to be fitted without priors. Its parameters are the first of these."""
        cuts, own = self.parameters.cuts, self.family.auxiliary
        parameters = Parameters(self.design, cuts.stop - cuts.start, own.name if own else None, ())
        return replace(self, groups=(), parameters=parameters)

    def about(self, outcome: str) -> "Model":
        """The model as it predicts that outcome, if it has several."""
        return self

    def trials_of(self, table: Table) -> Floats:
        return np.ones(table.rows) if self.trials is None else self.context.values(self.trials, table)

    def predictor(self, x: Floats, offset: Floats, draws: Floats) -> Floats:
        """η (rows, N), with the intercept and without group effects."""
        x, offset, draws = (np.ascontiguousarray(each, np.float64) for each in (x, offset, draws))
        return linear_predictor(x, offset, draws, self.parameters.slopes.start)

    def mean_at(self, eta: Floats, draws: Floats) -> Floats:
        """The true (not the recorded) outcome's mean (rows, N); a binomial's is for one trial."""
        return self.family.mean(self.link, np.ascontiguousarray(eta), draws[self.parameters.cuts], self.values)

    def probabilities_at(self, eta: Floats, draws: Floats) -> Floats:
        """Each category's chance (rows, K, N), for an outcome that has categories."""
        return self.family.probabilities(self.link, np.ascontiguousarray(eta), draws[self.parameters.cuts])

    def expected(self, x: Floats, offset: Floats, draws: Floats) -> Floats:
        return self.mean_at(self.predictor(x, offset, draws), draws)

    def probabilities(self, x: Floats, offset: Floats, draws: Floats) -> Floats:
        return self.probabilities_at(self.predictor(x, offset, draws), draws)

    def simulate_at(self, eta: Floats, draws: Floats, rng: np.random.Generator, trials: Floats | None = None) -> Floats:
        """Outcomes (rows, N) as they would be recorded. Ordinal ones are among `values`."""
        if self.family.has_thresholds:
            shares = self.probabilities_at(eta, draws)
            running = np.cumsum(shares if self.recorded is None else self.recorded.T @ shares, axis=1)
            return self.values[(running[:, :-1] < (rng.random(eta.shape) * running[:, -1])[:, None]).sum(axis=1)]
        mean = self.mean_at(eta, draws)
        if self.recorded is not None:
            no, yes = (self.recorded[0, y] * (1 - mean) + self.recorded[1, y] * mean for y in range(2))
            mean = yes / (no + yes)
        counts = 1 if trials is None else trials[:, None]
        return self.family.draw(rng, mean, counts, draws[self.parameters.auxiliary]).astype(np.float64)


def variables_read(model: Model, with_formula: bool = True) -> tuple[str, ...]:
    read = {model.cluster, model.context.frequencies, *(margin.variable for margin in model.margins)}
    options = (model.trials, model.weights, *model.censored.values())
    read = read.union(*(option.names for option in options if isinstance(option, Factor)))
    read.update(model.formula.names if with_formula else ())
    return tuple(name for name in model.context.variables if name in read)
