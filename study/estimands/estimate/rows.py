"""The rows that an estimate averages over, and their weights.

They are all the sampled rows whose predictors are known, whether or not their outcome is. An average m = Σ wᵢ μᵢ
would have come out otherwise on other rows: row i's influence on it is wᵢ (μᵢ - m).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from study.data.table import Table
from study.estimands.estimate.fitted import FittedBlock
from study.jit.sums import combinations, weighted_sums
from study.jit.vectors import Floats, Integers
from study.regression.response import recording_response
from study.regression.sample import given_weights, scatter
from study.regression.weights import margins_in, raked
from study.survey.calibration import Margin, calibration_residuals


@dataclass(frozen=True)
class AveragedRows:
    """The sampled rows that have a value of each variable in `needed`, and a weight.

    Each counts in a mean by its `factors` (0 for a row outside the question; None for 1). If `for_population`, they
    stand for a population, and a method's weights apply. Else they are what is asked about.
    """

    block: FittedBlock
    needed: frozenset[str]
    factors: Floats | None
    for_population: bool

    @cached_property
    def _is_selected(self) -> bool:
        """Whether the model says that some outcomes are likelier than others to be in the sample at all."""
        return self.for_population and self.block.sample.model.selects

    @cached_property
    def _is_weighted(self) -> bool:
        return self.for_population and self.block.sample.model.is_weighted

    @cached_property
    def _margins(self) -> list[Margin]:
        sample = self.block.sample
        return margins_in(sample.sampled, sample.model.margins) if self._is_weighted else []

    @cached_property
    def _weights(self) -> Floats:
        """Every sampled row's weight times its frequency; 0 for a row that lacks a value."""
        sample = self.block.sample
        model, table = sample.model, sample.sampled
        needed = {*self.needed, *filter(None, [model.cluster]), *(margin.variable for margin in self._margins)}
        if self._is_selected:
            needed |= recording_response(model).variables
        weights = given_weights(model, table, sample.sampling) if self._is_weighted else np.ones(table.rows)
        if (counts := sample.unit_design.frequencies) is not None:
            weights = weights * counts
        if sample.used is not None:
            is_known = ~np.isnan(sum((table.columns[name] for name in needed), weights)) & (weights > 0)
            gain = sum(self.block.complete_rows_gain.get(name, 0.0) for name in sorted(self.needed))
            if self.for_population and gain > 0:
                is_known = sample.is_used
            weights = np.where(is_known, weights, 0)
        return raked(weights, self._margins, table.starts)[0] if self._margins else weights

    @cached_property
    def _counted(self) -> Floats:
        return self._weights if self.factors is None else self._weights * self.factors

    @cached_property
    def places(self) -> Integers | None:
        """Where these rows stand among the sampled ones. None if they are all of them."""
        return None if self._counted.all() else np.flatnonzero(self._counted)

    def of(self, column: NDArray) -> NDArray:
        """These rows' values, from those of all sampled rows."""
        return column if self.places is None else column[self.places]

    @cached_property
    def table(self) -> Table:
        sampled = self.block.sample.sampled
        if self.places is None:
            return sampled
        columns = {name: sampled.columns[name][self.places] for name in self.block.sample.model.variables}
        return Table(columns, sampled.levels, np.searchsorted(self.places, sampled.starts))

    @cached_property
    def shares(self) -> Floats:
        """Each row's weight, summing to 1 in a replicate."""
        weights = self.of(self._counted)
        if self._is_selected:
            weights = weights / self._chances(self.block.centre)
        return normalised(weights, self.table.starts)

    def _chances(self, parameters: Floats) -> Floats:
        """Each row's chance of being recorded, given its predictors and its replicate's parameters (d, R)."""
        model, table, fitted = self.block.sample.model, self.table, self.block.sample.table
        response = recording_response(model)
        eta = combinations(response.design(table, fitted), self.block.slopes_of(parameters), table.starts)
        return response.of_rows(eta, parameters, table.starts, response.effects(table, fitted))[0]

    @cached_property
    def _tilts(self) -> Floats:
        """The derivative of each row's log weight by each parameter (d, rows), where the model gives the weights."""
        block, centre = self.block, self.block.centre
        spread = np.sqrt(weighted_sums(block.deviations**2, block.weights, block.starts))
        steps = 1e-4 * spread if block.is_bayesian else spread  # the delta method's points are that close already
        steps, chances, tilts = np.where(steps > 0, steps, 1e-8), self._chances(centre), []
        for j, step in enumerate(steps):
            moved = centre.copy()
            moved[j] += step
            tilts.append(np.log(chances / self._chances(moved)) / np.repeat(step, np.diff(self.table.starts)))
        return np.array(tilts)

    def shifts(self, influence: Floats) -> Floats | None:
        """How the average moves with each draw (C, total) because weights that the model gives do, from these rows'
        influences (C, rows)."""
        if not self._is_selected:
            return None
        slopes = (weighted_sums(self._tilts, each, self.table.starts) for each in influence)
        return np.array([combinations(self.block.deviations, each, self.block.starts) for each in slopes])

    def among_sampled(self, values: Floats) -> Floats:
        return scatter(values, self.places, self.block.sample.sampled.rows)

    @cached_property
    def unit_counts(self) -> Floats:
        """How many sampling units these rows lie in (R,)."""
        design = self.block.sample.unit_design
        return design.unit_counts if self.places is None else design.count_units(self.among_sampled(self.shares) > 0)

    def sampling_part(self, influence: Floats) -> Floats | None:
        """The part of sampled rows' influences (C, rows) that is sampling error, if there is any: what margins and
        assigned groups leave. The sample's own rows have it only as far as the known ones stand for the rest."""
        design = self.block.sample.unit_design
        starts = self.block.sample.sampled.starts
        if self.for_population:
            influence = design.balanced(calibration_residuals(influence, self._weights, self._margins, starts))
            if self.factors is None:
                return influence
            own, whole = self.unit_counts, design.unit_counts  # a visit's units are centred on their own mean
            return influence * np.repeat(np.sqrt(own / (own - 1) * (whole - 1) / whole), np.diff(starts))
        if self._weights.all():
            return None
        asked = np.ones(starts[-1]) if self.factors is None else self.factors
        unknown = weighted_sums(1.0 * (self._weights == 0)[None], normalised(asked, starts), starts)[0]
        return influence * np.repeat(np.sqrt(unknown), np.diff(starts))


def normalised(weights: Floats, starts: Integers) -> Floats:
    """The weights scaled to a sum of 1 in each replicate."""
    totals = weighted_sums(weights[None], np.ones(weights.size), starts)[0]
    return weights / np.repeat(totals, np.diff(starts))
