"""A distributional regression: a formula for each of a family's parameters, fitted through its compiled log density."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np

from study.data.table import Table
from study.inference.likelihood import Hazard
from study.jit.vectors import Floats, Integers
from study.posterior.ranges import Range
from study.regression.distributional import density as terms
from study.regression.distributional.design import StackedParameters
from study.regression.distributional.formula import SPECIFIC
from study.regression.distributional.likelihood import CategoryLikelihood
from study.regression.distributional.recording import Recording
from study.regression.families import FAMILIES
from study.regression.families.family import Family
from study.regression.formula import Factor
from study.regression.likelihood.rows import OFFSET, TRIALS, X, Y
from study.regression.model import Model
from study.regression.written.likelihood import WrittenLikelihood
from study.regression.written.outcome import Outcome
from study.regression.written.symbolic_model import SymbolicModel
from study.symbolic.operations import evaluate
from study.symbolic.terms import EFFECT, ONE, ZERO, Term, substitute

_FAR_ORIGIN = (
    "slopes and thresholds are in the units that scale has at {} = 0, which is outside these data; centre that "
    "column in the formula for scale, as in scale ~ I(year - 2000)"
)


@cache
def _without_least_squares(family: Family) -> Family:
    return replace(family, is_normal=False)


@dataclass(frozen=True)
class DistributionalModel(SymbolicModel):
    """Its design has a column for each slope of each predictor. `plain` is the model of the first formula alone."""

    parameters: StackedParameters
    plain: Model
    recording: Recording | None

    integrable: ClassVar[str] = "no group term with this family, further formulas, cs() or censored"

    @property
    def integrates_groups(self) -> bool:
        return not self.groups

    @property
    def main(self) -> Model:
        return self.plain

    @cached_property
    def without_groups(self) -> "DistributionalModel":
        parameters = self.parameters.without_groups()
        priors = tuple(prior for prior in self.priors if prior.span.start < len(parameters.names))
        return replace(self, groups=(), parameters=parameters, priors=priors, plain=self.plain.without_groups)

    @property
    def why_impossible(self) -> str:  # type: ignore[override]
        advice = "see that no chance in recorded is negative, or " * (self.recording is not None)
        return f"no starting values make these data possible; {advice}try the family's default link, or other priors"

    @property
    def family(self) -> Family:
        return _without_least_squares(FAMILIES[self.family_name])

    @property
    def hazard(self) -> Hazard:
        """Rows that a second parameter's formula lets differ may each pull the mean to a peak of their own."""
        if self.recorded_unknowns or any(name != SPECIFIC for name, _ in self.formula.others):
            return Hazard.PEAKS
        return max(self.plain.hazard, Hazard.NONE if self.recording is None else Hazard.PLATEAU)

    @property
    def recorded_unknowns(self) -> list[str]:
        own = [each.name for each in self.family.auxiliaries]
        return [name for name in self.names[self.parameters.unknowns] if name not in own]

    @property
    def selects(self) -> bool:
        return self.recording is not None and self.trials is None and self.recording.selects

    @property
    def misclassifies(self) -> bool:
        return self.recording is not None and self.recording.misclassifies

    @property
    def predictor_bounds(self) -> None:  # type: ignore[override]
        return None

    @property
    def why_no_maximum(self) -> str:
        if self.distribution.walls and self.family.has_thresholds:
            return (
                "under cs(), thresholds meet or cross in some rows, or an estimate is infinite; use a Bayesian engine, "
                "or the adjacent or sequential family"
            )
        return ""

    def far_origins(self, rows: Floats, starts: Integers) -> dict[int, str]:
        """Those in which 0 is further from a column of `scale` than a fifth of the column's range.

        Slopes and thresholds are exp(γ x̄) times those at the data, so their priors act on γ too. With ages from 18 to
        80 in 300 rows, they moved it by a posterior SD.
        """
        found: dict[int, str] = {}
        filled = np.flatnonzero(np.diff(starts))
        for place in self.parameters.places:
            if not (self.family.is_cumulative and place.predictor.name == terms.SCALE.name):
                continue
            for name, column in zip(place.predictor.design.names, rows[X:][place.columns], strict=True):
                low, high = (end.reduceat(column, starts[filled]) for end in (np.minimum, np.maximum))
                is_far = (np.maximum(low, -high) > (high - low) / 5) & (high > low)
                found |= dict.fromkeys(filled[is_far].tolist(), _FAR_ORIGIN.format(name))
        return found

    @cached_property
    def ranges(self) -> dict[str, Range]:
        found = dict.fromkeys(self.names, Range())
        for prior in self.priors:
            found |= dict.fromkeys(self.names[prior.span], Range(prior.distribution.lower, prior.distribution.upper))
        return found | {name: self.plain.ranges[name] for name in self.names[self.parameters.sds.start :]}

    # Terms.

    @cached_property
    def distribution(self) -> terms.Distribution:
        return terms.distribution_of(self.family, self.link, self.parameters, list(self.censored))

    @cached_property
    def density_given_effects(self) -> Term:
        return terms.row_density(self.family, self.distribution, self.recording)

    @cached_property
    def density(self) -> Term:
        return substitute(self.density_given_effects, {EFFECT: ZERO}) if self.groups else self.density_given_effects

    @cached_property
    def predicted(self) -> Outcome:
        family, true = self.family, self.distribution
        is_binary = not family.is_polytomous and (family.has_categories or family.has_trials)
        return Outcome(
            name=self.outcome,
            distribution="bernoulli" if is_binary else family.distribution or "",
            observed=terms.Y,
            density=true.density,
            arguments=tuple(true.arguments),
            is_supported=ONE,
            support=family.support,
            mean_range=self.mean_range,
            is_continuous=family.is_continuous,
            categories=(0, 1) if is_binary else self.categories,
            zero=true.zero,
        )

    # Data.

    @cached_property
    def inputs(self) -> list[Term]:
        return [terms.OFFSET, *map(terms.column, range(len(self.design.names)))]

    def input_values(self, table: Table, reference: Table | None) -> list[Floats]:
        x, offset = self.design.matrix(table, reference)
        return [offset, *x]

    def recording_values(self, table: Table) -> dict[Term, Floats]:
        columns: Mapping[Term, Any] = self.recording.columns if self.recording else {}
        return {leaf: self.context.values(Factor(each.text, each), table) for leaf, each in columns.items()}

    def density_data(self, table: Table, rows: Floats, order: Integers | None) -> dict[Term, Any]:
        own = self.recording_values(table)
        for side, factor in self.censored.items():
            own[terms.RIGHT if side == "right" else terms.LEFT] = self.context.values(factor, table)
        found = {leaf: values if order is None else values[order] for leaf, values in own.items()}
        found |= {terms.Y: rows[Y], terms.TRIALS: rows[TRIALS] if self.family.has_trials else np.ones(table.rows)}
        return {**self.constants, **found, **dict(zip(self.inputs, [rows[OFFSET], *rows[X:]], strict=True))}

    def likelihood_of(self, table: Table, rows: Floats, order: Integers | None, bounds: Integers) -> WrittenLikelihood:
        """Only a category's log chance has third derivatives that are bounded, as a shortcut needs."""
        if not self.family.is_polytomous or self.recording is not None:
            return super().likelihood_of(table, rows, order, bounds)
        walled = [place.columns for place in self.parameters.places if place.predictor.threshold == 0]
        own = {"parameters": self.parameters, "x": rows[X:], "walled": walled[0] if self.distribution.walls else None}
        return CategoryLikelihood.of(self.density, self.density_data(table, rows, order), rows, bounds, **own)

    # Simulation.

    def simulate(
        self, table: Table, reference: Table | None, draws: Floats, rng: np.random.Generator, eta: Any = 0.0
    ) -> Floats:
        """As they would be recorded, but never censored."""
        outcome, shape = self.predicted, (table.rows, draws.shape[1])
        leaves = self.leaves_at(table, reference, draws) | {EFFECT: eta}
        if self.recording is not None:
            leaves |= {leaf: values[:, None] for leaf, values in self.recording_values(table).items()}
            chance = self.recording.chance(outcome.arguments)
            shares = self.recording.recorded_shares(outcome.arguments)
            outcome = replace(outcome, arguments=tuple(share / chance for share in shares))
        conditions = [wall >= 0 for wall in self.distribution.walls]
        conditions += terms.in_range(self.recording) if self.recording else []
        with np.errstate(all="ignore"):
            if self.trials is None:
                drawn = outcome.simulate(leaves, shape, rng)
            else:
                rates, trials = outcome.probabilities(leaves, shape)[:, 1], self.trials_of(table)[:, None]
                counts = np.nan_to_num(trials).astype(np.int64)
                drawn = rng.binomial(counts, np.nan_to_num(rates).clip(0, 1)) + 0 * rates * trials
        for holds in evaluate(conditions, leaves):
            drawn = np.where(holds, drawn, np.nan)
        return drawn

    def counted(self, observed: Floats) -> Floats:
        return super().counted(observed) if self.family.is_polytomous else observed
