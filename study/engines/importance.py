"""The ladder's first two rungs: importance sampling from the mode, then from proposals refitted to the draws."""

import math

import numpy as np

from study import limits
from study.engines.fits import Answer
from study.engines.gate import judge, normalise, outermost
from study.engines.opening import HEAVY_DF, Opening
from study.engines.points import Proposal, point_count, propose
from study.engines.settings import Settings
from study.engines.target import Target
from study.models.rows import Floats

_GROWTH = (1, 2, 4, 8, 16, 64, 256)  # of the number of points, attempt by attempt
_MOST_WORK = 2e10  # rows × points in one attempt; beyond it NUTS is the quicker
_CHECKED = 8
_SHORTCUT_ERROR = 3.0  # over √draws, at the outermost points; it moves a limit by under a fifth of its allowed error


class Weigher:
    """Weighs one replicate's points, by the cheapest shortcut to its likelihood that proves itself on them."""

    def __init__(self, target: Target, r: int, draws: int, key: int, number: int) -> None:
        self._target, self._r, self._likelihood = target, r, target.sample.likelihood
        centre, values, gradients, hessians = target.latest
        known = (values[r : r + 1], gradients[r : r + 1], hessians[r : r + 1])
        self._shortcuts = self._likelihood.shortcuts(r, centre[r], known, draws, key, number)
        self._shortcut = next(self._shortcuts, None)
        self._tolerance, self.error = _SHORTCUT_ERROR / math.sqrt(draws), 0.0

    def weigh(self, u: Floats, log_weights: Floats, radii: Floats) -> tuple[Floats, Floats, float, float]:
        """Centred parameters, then the results of `normalise`. The weights are NaN if nothing proves itself."""
        theta = self._target.weigh_prior(self._r, u, log_weights)
        while self._shortcut is not None:
            values, moved, tried = self._shortcut(theta), u.copy(), theta.copy()
            weights, ess, peak = normalise(log_weights, values, moved, tried)
            chosen, relevance = outermost(weights, radii, _CHECKED)
            exact = self._likelihood.at(self._r, tried.take(chosen, axis=1))
            self.error = float((np.abs(exact - values[chosen]) * relevance).max())
            if self.error <= self._tolerance:
                u[:] = moved
                return tried, weights, ess, peak
            self._shortcut = next(self._shortcuts, None)
        if not self._likelihood.is_exact:
            return theta, np.full(radii.size, np.nan), np.nan, np.nan
        self.error = 0.0
        return theta, *normalise(log_weights, self._likelihood.at(self._r, theta), u, theta)


def _refit(proposal: Proposal, u: Floats, weights: Floats, ess: float) -> Proposal:
    """Match the draws' mean and covariance, moving only as far as their effective number can vouch for.

    In the old proposal's units the covariance departs from a multiple of I by d (d + 1) / ESS through noise alone,
    so the departure is shrunk by that much. Weights too uneven to show a covariance are first flattened.
    """
    d, share = u.shape[0], ess / weights.size
    for _ in range(20):
        if ess >= 4 * d + 10:
            break
        weights = weights**0.7
        weights /= weights.sum()
        ess = 1 / (weights @ weights)
    z = np.linalg.inv(proposal.root) @ (u - proposal.centre[:, None])
    mean = z @ weights
    covariance = (z * weights) @ z.T - np.outer(mean, mean)
    size = np.linalg.det(covariance) ** (1 / d)
    trust = 1 / (1 + d * (d + 1) / ess / (((covariance / size - np.eye(d)) ** 2).sum() + 1e-12))
    root = proposal.root @ np.linalg.cholesky(trust * covariance + (1 - trust) * size * np.eye(d))
    df = proposal.df if share > 0.3 else min(proposal.df, max(HEAVY_DF, d / 2))
    return Proposal(proposal.centre + proposal.root @ mean, root, df)


def _visits_all(modes: tuple[Proposal, ...], u: Floats) -> bool:
    return all((mode.distances(u) < 2 * u.shape[0]).sum() >= 50 for mode in modes)


def sample_importance(target: Target, r: int, opening: Opening, settings: Settings, key: int, number: int) -> Answer:
    """An answer without draws hands over to the next rung."""
    proposal, weigher, record = opening.proposal, Weigher(target, r, settings.draws, key, number), {}
    d, rows = proposal.centre.size, target.sample.table.starts[r + 1] - target.sample.table.starts[r]
    for attempt, growth in enumerate(_GROWTH):
        count = point_count(settings.draws) * growth
        if attempt and (count * d > limits.FIT_VALUES / 4 or (attempt > 3 and count * rows > _MOST_WORK)):
            break
        u, log_weights, radii = propose(proposal, count, key, number, attempt)
        theta, weights, ess, peak = weigher.weigh(u, log_weights, radii)
        draws = target.original(r, theta)
        passed, record = judge(draws, weights, ess, peak, settings.draws, settings.level)
        record["shortcut_error"] = weigher.error
        if passed and _visits_all(opening.modes, u):
            return Answer("importance" if opening.is_easy and not attempt else "adaptive", draws, weights, record)
        if not ess >= 1:
            break
        if not opening.modes:  # a refit could lose one of them
            try:
                proposal = _refit(proposal, u, weights, ess)
            except np.linalg.LinAlgError:
                break
    return Answer("adaptive", record=record, reason="importance sampling could not prove its answer")
