"""The sample's rows as the population that an estimate averages over: their weights, and their sampling error.

An average m = Σ wᵢ μᵢ would have come out otherwise on other rows. Row i's influence is ψᵢ = wᵢ (μᵢ - m), and a
unit is a row, or a cluster with the sum of its rows' influences.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.data.table import Table
from study.estimands.fitted import FittedBlock
from study.estimands.response import Response
from study.estimands.spread import skewed, student_scores
from study.estimands.sums import combinations, weighted_sums
from study.jit.vectors import Floats, Integers
from study.models.sample import STRATUM


@dataclass(frozen=True)
class FixedGroups:
    """Each column of `table` numbers groups whose sizes the design fixes. It has the rows as they were sampled, and
    the sample's table has the same columns for the complete ones.

    For each column, `rounding` is the part of the variance between groups that is left, as their sizes are not whole.
    """

    table: Table
    rounding: list[float]


@dataclass(frozen=True)
class AveragedRows:
    """If `are_sampled` the rows stand for a population; if not, they are themselves what is asked about."""

    block: FittedBlock
    are_sampled: bool
    fixed: FixedGroups | None = None

    @cached_property
    def shares(self) -> Floats:
        """Each row's weight, summing to 1 in a replicate."""
        sample = self.block.sample
        weights = np.ones(sample.table.rows) if sample.frequencies is None else sample.frequencies
        if self.are_sampled and sample.weights is not None:
            weights = weights * sample.weights
        if self._is_selected:
            weights = weights / self._chances(self.block.centre)
        totals = weighted_sums(weights[None], np.ones(weights.size), sample.table.starts)[0]
        return weights / np.repeat(totals, np.diff(sample.table.starts))

    @cached_property
    def starts(self) -> Integers:
        """Where each replicate's units start."""
        sample = self.block.sample
        return sample.table.starts if sample.clusters is None else sample.cluster_starts

    @cached_property
    def single(self) -> Floats:
        """The part of a unit that one observation is: a row with a frequency stands for several."""
        sample = self.block.sample
        if sample.frequencies is None or sample.clusters is not None:
            return np.ones(self.starts[-1])
        return 1 / sample.frequencies

    @cached_property
    def count(self) -> Floats:
        """The number of independent observations in each replicate."""
        sample = self.block.sample
        return sample.n_used if sample.clusters is None else np.diff(self.starts).astype(np.float64)

    @cached_property
    def df(self) -> Floats:
        """The degrees of freedom of the influences: one is lost to their mean, and one to each further fixed group."""
        lost = sum(np.count_nonzero(pulls, axis=1) - 1 for _, pulls in self._fixed_groups)
        return np.maximum(self.count - 1 - lost, 1.0)

    @cached_property
    def _fixed_groups(self) -> list[tuple[Integers, Floats]]:
        """For each column of `fixed`: each row's group, and what part of a group's sum (R, K) each of its rows loses.

        A group of n rows, of which m are complete, has the variance Σψ² − c (Σψ)² / n, where c is 1 less the rounding.
        That is what is left when each row loses (1 − √(1 − c m / n)) / m of Σψ. Where rows are weighted, the sample
        itself allows for its quotas.
        """
        sample, found = self.block.sample, list[tuple[Integers, Floats]]()
        if self.fixed is None or sample.weights is not None or sample.frequencies is not None or self._is_selected:
            return found
        tables = self.fixed.table, sample.table
        for (name, column), rounding in zip(self.fixed.table.columns.items(), self.fixed.rounding, strict=True):
            count = int(column.max()) + 1
            groups = [each.owners() * count + each.columns[name].astype(np.int64) for each in tables]
            sampled, complete = (np.bincount(each, minlength=sample.replicates * count) for each in groups)
            pulls = (1 - np.sqrt(1 - (1 - rounding) * complete / np.maximum(sampled, 1))) / np.maximum(complete, 1)
            found.append((groups[1], pulls.reshape(-1, count)))
        return found

    def _by_unit(self, values: Floats) -> Floats:
        """Rows' terms (k, rows) as the units' sampling error has them: less what the design fixes, by cluster."""
        sample = self.block.sample
        if sample.model.margins or STRATUM in sample.table.columns:
            order = np.arange(values.shape[1]) if sample.order is None else sample.order
            arranged, values = values[:, order], np.empty_like(values)
            sample.remove_margins(np.flatnonzero(np.diff(self.block.starts)), arranged)
            values[:, order] = arranged
        for groups, pulls in self._fixed_groups:
            values = values - [(np.bincount(groups, each, pulls.size) * pulls.ravel())[groups] for each in values]
        if sample.clusters is None:
            return values
        return np.array([np.bincount(sample.clusters, each, self.starts[-1]) for each in values])

    @cached_property
    def _is_selected(self) -> bool:
        """Whether the model says that some outcomes are likelier than others to be in the sample at all."""
        model = self.block.sample.model
        whole_rows = self.are_sampled and model.trials is None
        return whole_rows and model.recorded is not None and bool(np.ptp(model.recorded.sum(axis=1)) > 1e-12)

    def _chances(self, parameters: Floats) -> Floats:
        """Each row's chance of being recorded, given its predictors and its replicate's parameters (d, R)."""
        model, table = self.block.sample.model, self.block.sample.table
        assert model.recorded is not None
        response = Response(model, by_category=True, over_units=True)
        eta = combinations(response.design(table, None), self.block.slopes_of(parameters), table.starts)
        shares = response.of_rows(eta, parameters, table.starts, response.effects(table, None))
        return (shares * model.recorded.sum(axis=1)[:, None]).sum(axis=0)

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
            tilts.append(np.log(chances / self._chances(moved)) / np.repeat(step, np.diff(block.sample.table.starts)))
        return np.array(tilts)

    @cached_property
    def _scores(self) -> tuple[Floats, Floats, Floats]:
        """Each unit's score u (d, units), B⁻¹u for B = Σ uuᵀ, and Aδ (d, total) for a draw δ from the centre."""
        block, sample, parameters = self.block, self.block.sample, self.block.sample.model.parameters
        ok, each = np.flatnonzero(np.diff(block.starts)), np.arange(sample.replicates + 1)
        theta = np.ascontiguousarray(parameters.uncentre(block.centre.copy(), -sample.means, each).T[ok])
        scores, hessians = sample.likelihood.scores(ok, theta), sample.likelihood.derivatives(ok, theta)[2]
        scores = self._by_unit(scores if sample.order is None else scores[:, np.argsort(sample.order)])
        scores, solved = np.ascontiguousarray(scores), np.zeros(scores.shape)
        pulls = parameters.uncentre(block.deviations.copy(), -sample.means, block.starts)
        for r, hessian in zip(ok, hessians, strict=True):
            units, draws = slice(*self.starts[r : r + 2]), slice(*block.starts[r : r + 2])
            own = scores[:, units].copy()
            meat = (own * self.single[units]) @ own.T
            if not (np.isfinite(meat).all() and np.isfinite(hessian).all()):
                scores[:, units], pulls[:, draws] = 0, 0
                continue
            scale = np.sqrt(np.outer(meat.diagonal(), meat.diagonal())) + 1e-300
            solved[:, units] = (np.linalg.pinv(meat / scale, 1e-8, hermitian=True) / scale) @ own
            pulls[:, draws] = -hessian @ pulls[:, draws].copy()
        return scores, solved, pulls

    def split(self, influence: Floats) -> tuple[Floats | None, Floats]:
        """From rows' influences (C, rows): how the average moves with each draw (C, total), and the units' influences
        that are left, independent of the fit.

        Weights that the model gives move with its parameters. And weights that depend on the outcome tie the rows to
        the fit, so there the influences are regressed on the scores, whose sum is Aδ.
        """
        block, shifts = self.block, []
        if self._is_selected:
            slopes = [weighted_sums(self._tilts, each, block.sample.table.starts) for each in influence]
            shifts.append([combinations(block.deviations, each, block.starts) for each in slopes])
        influence = self._by_unit(influence)
        if block.sample.weights is not None:
            scores, solved, pulls = self._scores
            slopes = [weighted_sums(solved, each * self.single, self.starts) for each in influence]
            shifts.append([combinations(pulls, each, block.starts) for each in slopes])
            influence = influence - np.array([combinations(scores, each, self.starts) for each in slopes])
        return np.sum(shifts, axis=0) if shifts else None, influence

    def moment(self, values: Floats, order: int) -> Floats:
        """The sum over observations (Q, R) of a product (Q, units) of `order` influences."""
        return weighted_sums(values, self.single ** (order - 1), self.starts)

    @cached_property
    def _student(self) -> Floats:
        return student_scores(self.block.starts, self.block.key, self.block.replicates, self.df)

    def errors(self, influence: Floats, squares: Floats) -> Floats:
        """The average's sampling error over √Σψ², at each draw (Q, total).

        It has the skewness of the Bayesian bootstrap, whose variance is Σψ² n / (n + 1) and whose third moment is
        2 Σψ³ n² / ((n + 1)(n + 2)). But the bootstrap takes the rows' spread as known, and so covers too seldom in a
        small sample. So the scale, √(n / df), and the tails are those of Student's interval for a mean.
        """
        n, cubes = self.count, self.moment(influence**2 * influence, 3)
        ratio = np.divide(cubes, squares**1.5, np.zeros_like(squares), where=squares > 1e-200)
        skews = 2 * ratio * np.sqrt(n * (n + 1)) / (n + 2)
        return skewed(self._student, np.sqrt(n / self.df), skews, self.block.starts)
