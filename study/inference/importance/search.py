"""Search for all of a posterior's mass, by adaptive importance sampling that is tempered from the prior.

The likelihood is raised to a power that climbs from 0 to 1. A plateau or a lesser peak has a lower likelihood than the
mode, so at every lower power it holds more of the mass than it does in the end: it is found while it is large, and
followed as it shrinks. It needs only the prior's draws, densities, and a few Hessians.
"""

import math
from typing import NamedTuple

import numpy as np

from study.inference.gate import LIMIT_ERROR, normalise
from study.inference.importance.mixture import Mixture
from study.inference.importance.weigher import Weigher
from study.inference.points import Proposal, point_count
from study.inference.rung import Posterior
from study.jit import kernel
from study.jit.special import exp
from study.jit.vectors import Floats, Integers
from study.posterior.summary import describe, describe_block
from study.streams import generator, stream_key

_STAGES = 60
_MOST_POINTS = 2048  # in one stage
_ENOUGH = 256  # effective points for the power to rise, or a quarter of a stage's if that is fewer
_OVERLAP = 0.3  # the share of the effective points that a rise in the power leaves
_WAITS = 3  # further stages at one power, while too few points count
_SETTLING = 8  # stages at the full power, while too few points lie in some tail
_IN_EACH_TAIL = 10.0  # effective points beyond the second of _TAILS
_KEPT = 4  # a point is kept for certain if it weighs as much as one in this many stages' points
_TAILS = (0.05, 0.003, 0.0005)
_TAIL_SHARES = (0.7, 0.5, 0.3)  # of the proposal, beside 1 for the density itself
_MARGIN = 2.0  # allowed errors, beyond an answer's limit
_DOUBT = 3.0  # standard errors of the search's own


class _Pool(NamedTuple):
    """Points u (d, N) from all stages. `log_covers` is log Σ count × density over the stages' proposals, and a point
    stands for exp(`log_factors`) points.
    """

    u: Floats
    log_priors: Floats
    log_likelihoods: Floats
    log_covers: Floats
    log_factors: Floats

    def take(self, kept: Integers) -> "_Pool":
        return _Pool(*(each.take(kept, axis=-1) for each in self))

    def weigh(self, power: float) -> tuple[Floats, float]:
        """Weights (N,) in proportion to prior × likelihood^power / cover, and their effective number."""
        return normalise(self.log_priors + self.log_factors - self.log_covers, power * self.log_likelihoods)[:2]


@kernel
def _next_power(weights: Floats, log_likelihoods: Floats, power: float) -> float:
    """The greatest power, up to 1, at which (Σ w r)² / Σ w r² ≥ _OVERLAP, for r = likelihood^(its rise)."""
    top = -np.inf
    for i in range(weights.size):
        top = max(top, log_likelihoods[i]) if weights[i] > 0 else top
    low, high = -300.0, math.log(1 - power)
    middle = high
    for _ in range(14):
        first, second, rise = 0.0, 0.0, math.exp(middle)
        for i in range(weights.size):
            ratio = exp(max(min(rise * (log_likelihoods[i] - top), 0.0), -100.0))
            first += weights[i] * ratio
            second += weights[i] * ratio * ratio
        if first * first < _OVERLAP * second:
            high = middle
        elif middle == high:
            return 1.0
        else:
            low = middle
        middle = (low + high) / 2
    return power + math.exp(low)


@kernel
def _tail_tilts(draws: Floats, weights: Floats) -> tuple[Floats, float]:
    """Factors (N,) that move weight into the tails of draws (d, N), and the effective points in the thinnest tail.

    For each of _TAILS, the 2d tails beyond that quantile share its weight in _TAIL_SHARES equally. A proposal that is
    fitted to such weights has components at the furthest points yet found, so the next points go further along a ridge.
    """
    d, count = draws.shape
    levels = len(_TAILS)
    probabilities, found = np.empty(2 * levels), np.empty(2 + 2 * levels)
    for k in range(levels):
        probabilities[levels - 1 - k] = _TAILS[k]
        probabilities[levels + k] = 1 - _TAILS[k]
    tilts, bins, thinnest = np.ones(count), np.empty(count, np.int32), np.inf
    for j in range(d):
        x = draws[j]
        describe(x, weights, probabilities, found, bins)
        for place in range(2 * levels):
            k, sign = (levels - 1 - place, -1.0) if place < levels else (place - levels, 1.0)
            edge, mass, squares = sign * found[2 + place], 0.0, 1e-300
            for i in range(count):
                weight = weights[i] if sign * x[i] >= edge else 0.0
                mass += weight
                squares += weight * weight
            thinnest = min(thinnest, mass * mass / squares) if k == 1 else thinnest
            tilt = _TAIL_SHARES[k] / (2 * d * max(mass, _TAILS[k]))
            for i in range(count):
                tilts[i] += tilt if sign * x[i] >= edge else 0.0
    return tilts, thinnest


class Search:
    """One replicate's search. Every point is weighed against all the proposals so far, the prior among them (Cornuet,
    Marin, Mira and Robert 2012), so mass that one stage found is not lost if the next misses it.

    One that `is_local` only works outwards from the mode, at the full power, and may use the likelihood's shortcuts.
    """

    def __init__(self, posterior: Posterior, is_local: bool) -> None:
        target, r, initial, self._options, key, self._number = posterior
        self._target = target
        self._r = r
        self._key = stream_key(key, "search")
        self._rng = generator(self._key, self._number)
        self._count = point_count(min(100 * len(target.names), _MOST_POINTS))
        self._is_local = is_local
        self.weigher = Weigher(posterior, is_local)
        self._likelihood = target.likelihood.everywhere(r, initial.theta)
        self._proposals: list[tuple[Mixture, float]] = []
        self._power = float(self._is_local)

        u = target.prior_points(r, 0 if self._is_local else self._count, self._rng)
        self._log_prior_count = math.log(u.shape[1]) if u.size else -np.inf
        log_priors = target.log_prior(r, u)
        self._pool = _Pool(u, log_priors, self._evaluate(u), log_priors + self._log_prior_count, np.zeros(u.shape[1]))
        self._mixture = Mixture.of(initial.modes or [initial.proposal])
        self._draw()
        if u.size:
            lower, centre, upper = np.sort(u)[:, [self._count // 6, self._count // 2, -self._count // 6]].T
            self._mixture = Mixture.of([Proposal(centre, np.diag(upper - lower) / 2, np.inf)])
        if not self.is_empty:
            self._temper()

    @property
    def is_empty(self) -> bool:
        """Whether every point was impossible, as between many hard bounds."""
        return not self._pool.u.size

    @property
    def is_settled(self) -> bool:
        """Whether the effective points are at least a quarter of a stage's."""
        return not self.is_empty and self._pool.weigh(1.0)[1] > self._count / 4

    def _evaluate(self, u: Floats) -> Floats:
        return self._likelihood(self._target.weigh_prior(self._r, u, np.zeros(u.shape[1])))

    def _curvature(self, point: Floats) -> Floats:
        """Minus the Hessian (d, d) of the tempered log density, but with the prior tempered too."""
        return -self._power * self._target.derivatives(np.array([self._r]), point[None].copy())[2][0]

    def _draw(self) -> None:
        mixture = self._mixture.rounded(self._count)
        u, log_factors = mixture.propose(self._count, self._key, self._number, len(self._proposals))
        if self._is_local and self._target.likelihood.is_exact:
            _, log_likelihoods = self.weigher.weigh(u, log_factors - mixture.log_density(u), None)
        else:
            log_likelihoods = self._evaluate(u)
        self.add(mixture, u, log_factors, log_likelihoods)

    def add(self, mixture: Mixture, u: Floats, log_factors: Floats, log_likelihoods: Floats) -> None:
        """Pool the points (d, N) that a mixture proposed, with the log weights that it gave them."""
        log_count = math.log(u.shape[1])
        self._proposals.append((mixture, log_count))
        log_priors = self._target.log_prior(self._r, u)
        log_covers = log_priors + self._log_prior_count
        for each, size in self._proposals:
            each.add_density(u, size, log_covers)
        mixture.add_density(self._pool.u, log_count, self._pool.log_covers)
        new = (u, log_priors, log_likelihoods, log_covers, log_factors)
        pool = _Pool(*(np.concatenate(pair, axis=-1) for pair in zip(self._pool, new, strict=True)))
        self._pool = pool.take(np.flatnonzero(np.isfinite(pool.log_priors + pool.log_likelihoods + pool.log_factors)))

    def _tilts(self, weights: Floats) -> tuple[Floats, float]:
        return _tail_tilts(self._target.draws(self._r, self._pool.u), weights)

    def _temper(self) -> None:
        """Raise the power whenever enough points count. At 1, go on until every tail holds enough of them."""
        waits = 0
        settling = min(_SETTLING, 10 * _SETTLING // len(self._pool.u))  # the tails of many parameters never all fill
        for _ in range(_STAGES):
            weights, ess = self._pool.weigh(self._power)
            is_ready = ess > min(self._count / 4, _ENOUGH) or waits == _WAITS
            is_full = self._power == 1
            waits = 0 if is_ready else waits + 1
            if is_ready and not is_full:
                self._power = _next_power(weights, self._pool.log_likelihoods, self._power)
                weights = self._pool.weigh(self._power)[0]
            tilts, thinnest = self._tilts(weights)
            if is_full and (not settling or (is_ready and thinnest > _IN_EACH_TAIL)):
                break
            settling -= is_full
            self._refit(weights, tilts, self._count)
            self._draw()
        self._power = 1.0

    def _refit(self, weights: Floats, tilts: Floats, count: int) -> None:
        """Thin the pool at random, without bias, and fit the mixture to what is left.

        Weights too uneven to show a covariance are first flattened.
        """
        weights = weights * tilts
        for _ in range(20):
            weights /= weights.sum()
            if weights @ weights < 1 / (4 * len(self._pool.u) + 10):
                break
            weights **= 0.7
        chances = np.minimum(_KEPT * count * np.maximum(weights, self._pool.weigh(1.0)[0]), 1.0)
        kept = np.flatnonzero(self._rng.random(chances.size) < chances)
        pool = self._pool = self._pool.take(kept)
        pool.log_factors[:] -= np.log(chances[kept])
        log_densities = pool.log_priors + self._power * pool.log_likelihoods + np.log(tilts[kept])
        self._mixture = self._mixture.refitted(pool.u, weights[kept] / chances[kept], log_densities, self._curvature)

    def propose(self, count: int) -> tuple[Mixture, Floats, Floats]:
        """A mixture that is fitted to all the points so far, followed by what its `propose` gives."""
        weights = self._pool.weigh(1.0)[0]
        self._refit(weights, self._tilts(weights)[0], max(self._count, count // 16))
        mixture = self._mixture.rounded(count)
        return mixture, *mixture.propose(count, self._key, self._number, len(self._proposals))

    def agrees(self, draws: Floats, weights: Floats) -> bool:
        """Whether the search finds no more mass well beyond any limit of these draws (d, N) than belongs there.

        A search that has not settled may have lost the bulk, and misjudge shares within it. Its word then holds
        only for mass beyond all the draws.
        """
        if self.is_empty:
            return True
        tail = (1 - self._options.level) / 2
        own, _ = self._pool.weigh(1.0)
        if self.is_settled:
            summary = describe_block(draws, weights, np.array([0, weights.size]), np.array([tail, 1 - tail]))
            _, sd, lower, upper = summary[0].T
            margin = _MARGIN * LIMIT_ERROR / math.sqrt(self._options.draws) * sd
            lower, upper = lower - margin, upper + margin
        else:
            lower, upper = draws.min(axis=1), draws.max(axis=1)
        found = self._target.draws(self._r, self._pool.u)
        beyond = np.vstack([found < lower[:, None], found > upper[:, None]])
        shares = beyond @ own
        errors = np.sqrt((beyond - shares[:, None]) ** 2 @ own**2)
        return bool((shares - _DOUBT * errors <= tail).all())


def search_for_mass(posterior: Posterior) -> Search:
    """A log-concave posterior hides nothing behind a neck, so for it a local search will do, if that settles."""
    if posterior.is_log_concave and (local := Search(posterior, is_local=True)).is_settled:
        return local
    return Search(posterior, is_local=False)
