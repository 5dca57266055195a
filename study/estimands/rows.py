"""The sample's rows as the population that an estimate averages over: their weights, and their sampling error.

An average m = Σ wᵢ μᵢ would have come out otherwise on other rows. Row i's influence is ψᵢ = wᵢ (μᵢ - m), and a
unit is a row, or a cluster with the sum of its rows' influences.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from study.estimands.bins import combinations, weighted_sums
from study.estimands.response import Response
from study.jit import kernel
from study.jit.special import log, normal_quantile
from study.models.rows import Floats, Integers
from study.models.sample import STRATUM, Sample
from study.streams import fill_uniform, generator, stream_key, uniform_pair

_GOLDEN = (5**0.5 - 1) / 2
_FEW_ROWS = 128  # with more, three moments give the bootstrap's limits to within their Monte Carlo error
_MOST_WEIGHTS = 2**22  # rows × draws


class Draws(Protocol):
    """The fits of a block, as `study.engines.fits.Fits` has them."""

    @property
    def draws(self) -> Floats: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def starts(self) -> Integers: ...
    @property
    def is_bayesian(self) -> bool: ...


@kernel
def _even_normals(starts: Integers, key: int, replicates: Integers) -> Floats:
    """A standard normal for each draw, from a randomly shifted golden-ratio sequence: far more even than at random."""
    out = np.empty(starts[-1])
    for r in range(replicates.size):
        own, shift = out[starts[r] : starts[r + 1]], uniform_pair(key, replicates[r], 0, 0)[0]
        for s in range(own.size):
            u = shift + s * _GOLDEN
            own[s] = normal_quantile(max(u - np.floor(u), 1e-12))
    return out


@kernel
def _exponentials(units: int, draws: int, key: int, replicate: int) -> Floats:
    out = np.empty(units * draws)
    fill_uniform(out, key, replicate, 0, 0)
    for i in range(out.size):
        out[i] = -log(out[i])
    return out.reshape(units, draws)


class Block:
    """The samples of a block of replicates with their fits. At least one of those has draws."""

    def __init__(self, sample: Sample, fits: Draws, key: int, replicates: Integers) -> None:
        self.sample, self.is_bayesian, self.key, self.replicates = sample, fits.is_bayesian, key, replicates
        self.draws, self.weights, self.starts = np.ascontiguousarray(fits.draws), fits.weights, fits.starts

    def by_draw(self, values: Floats) -> Floats:
        """(..., R) to (..., total)."""
        return np.repeat(values, np.diff(self.starts), axis=-1)

    def middle(self, values: Floats) -> Floats:
        """The posterior mean of values (Q, total), or their estimate: (Q, R). It means nothing for a failed fit."""
        if self.is_bayesian:
            return weighted_sums(np.ascontiguousarray(values), self.weights, self.starts)
        return np.ascontiguousarray(values[:, np.minimum(self.starts[:-1], self.starts[-1] - 1)])

    @cached_property
    def centre(self) -> Floats:
        return self.middle(self.draws)

    def slopes_of(self, draws: Floats) -> Floats:
        """The intercept if there is one, the slopes, and the offset's 1."""
        return np.concatenate([draws[: self.sample.model.parameters.slopes.stop], np.ones((1, draws.shape[1]))])

    @cached_property
    def slopes(self) -> Floats:
        return self.slopes_of(self.draws)

    @cached_property
    def central_slopes(self) -> Floats:
        return self.slopes_of(self.centre)

    @cached_property
    def normals(self) -> Floats:
        return _even_normals(self.starts, self.key, np.asarray(self.replicates, np.int64))


@dataclass(frozen=True)
class Rows:
    """If `are_sampled` the rows stand for a population; if not, they are themselves what is asked about."""

    block: Block
    are_sampled: bool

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
    def dirichlet(self) -> dict[int, Floats]:
        """The Bayesian bootstrap's weights themselves (rows, N), for each replicate with few, unweighted rows."""
        block, sample, found = self.block, self.block.sample, dict[int, Floats]()
        if not (self.are_sampled and block.is_bayesian) or sample.weights is not None or self._is_selected:
            return found
        rows, draws, key = np.diff(sample.table.starts), np.diff(block.starts), stream_key(block.key, "bootstrap")
        for r in np.flatnonzero((rows <= _FEW_ROWS) & (draws > 0) & (rows * draws <= _MOST_WEIGHTS)).tolist():
            own, units = slice(*sample.table.starts[r : r + 2]), slice(*self.starts[r : r + 2])
            number, single = int(block.replicates[r]), self.single[units, None]
            if (single == 1).all():
                masses = _exponentials(single.size, draws[r], key, number)
            else:  # the mean of as many exponentials as a row's frequency
                masses = generator(key, number).gamma(1 / single, single, (single.size, draws[r]))
            masses = masses if sample.clusters is None else masses[sample.clusters[own] - units.start]
            masses *= self.shares[own, None]
            found[r] = np.multiply(masses, 1 / masses.sum(axis=0), out=masses)
        return found

    @cached_property
    def starts(self) -> Integers:
        """Where each replicate's units start."""
        sample = self.block.sample
        return sample.table.starts if sample.clusters is None else sample.cluster_starts

    @cached_property
    def single(self) -> Floats:
        """The part of a unit that one observation is: a row with a frequency stands for several."""
        sample = self.block.sample
        return (
            np.ones(self.starts[-1])
            if sample.frequencies is None or sample.clusters is not None
            else 1 / sample.frequencies
        )

    @cached_property
    def count(self) -> Floats:
        """The number of independent observations in each replicate."""
        sample = self.block.sample
        return sample.n_used if sample.clusters is None else np.diff(self.starts).astype(np.float64)

    def _by_unit(self, values: Floats) -> Floats:
        """Rows' terms (k, rows) as the units' sampling error has them: less what margins or quotas fix, by cluster."""
        sample, clusters = self.block.sample, self.block.sample.clusters
        if sample.model.margins or STRATUM in sample.table.columns:
            order = np.arange(values.shape[1]) if sample.order is None else sample.order
            arranged, values = values[:, order], np.empty_like(values)
            sample.remove_margins(np.flatnonzero(np.diff(self.block.starts)), arranged)
            values[:, order] = arranged
        return (
            values if clusters is None else np.array([np.bincount(clusters, each, self.starts[-1]) for each in values])
        )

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
        response, (x, offset) = Response(model, True, True), model.design.matrix(table)
        own = np.repeat(parameters, np.diff(table.starts), axis=1)
        eta = offset + own[: model.parameters.slopes.start].sum(axis=0) + (x * own[model.parameters.slopes]).sum(axis=0)
        shares = response.at(eta[None], own, response.effects(table, None))[0]
        return (shares * model.recorded.sum(axis=1)[:, None]).sum(axis=0)

    @cached_property
    def _deviations(self) -> Floats:
        return self.block.draws - self.block.by_draw(self.block.centre)

    @cached_property
    def _tilts(self) -> Floats:
        """The derivative of each row's log weight by each parameter (d, rows), where the model gives the weights."""
        block, centre = self.block, self.block.centre
        steps = np.sqrt(weighted_sums(self._deviations**2, block.weights, block.starts)) * (
            1e-4 if block.is_bayesian else 1
        )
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
        pulls = parameters.uncentre(self._deviations.copy(), -sample.means, block.starts)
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
            shifts.append([combinations(self._deviations, each, block.starts) for each in slopes])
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

    def bootstrap(self, influence: Floats, squares: Floats) -> Floats:
        """Σ (Dᵢ - wᵢ) μᵢ over √Σψ² at each draw (Q, total), for the Bayesian bootstrap's Dirichlet weights D.

        That is a weighted sum of exponentials. It is drawn as the gamma variate with its variance, Σψ² n / (n + 1),
        and its third moment, 2 Σψ³ n² / ((n + 1)(n + 2)), by Wilson and Hilferty's cube.
        """
        n = self.count
        ratio = np.divide(
            self.moment(influence**2 * influence, 3), squares**1.5, np.zeros_like(squares), where=squares > 1e-200
        )
        skew = self.block.by_draw(2 * ratio * np.sqrt(n * (n + 1)) / (n + 2))
        root = self.block.normals / 6 - skew / 36
        return root * (6 + skew * root * (6 + 2 * skew * root)) * self.block.by_draw(np.sqrt(n / (n + 1)))
