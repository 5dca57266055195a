"""The ladder's first two rungs: importance sampling from the mode, then from proposals refitted to the draws."""

import numpy as np

from study import limits
from study.engines.fits import Answer
from study.engines.gate import Weighed, bury, judge, largest_gap, normalise, outermost, shortcut_share
from study.engines.opening import HEAVY_DF, Opening
from study.engines.points import Proposal, point_count, propose, propose_from_two
from study.engines.settings import Settings
from study.engines.slices import slice_posterior
from study.engines.tails import follow_tails, unlike_normal, widened
from study.engines.target import Target
from study.jit.vectors import Floats

_GROWTH = (1, 2, 4, 8, 16, 64, 256)  # of the number of points, attempt by attempt
_HOPELESS = (0.01, 0.06, 0.1, 0.2, 1.0)  # shares of effective points, from the second attempt on
_PILOT = 256  # points that only find the mean
_MOST_WORK = 2e10  # rows × points in one attempt; beyond it NUTS is the quicker
_SHORTCUT_SHARE = 0.4  # of the allowed error; errors add in squares, so it leaves 0.92 for the points
_UNPROVEN = "importance sampling could not prove its answer"


class Weigher:
    """Weighs one replicate's points, by the cheapest shortcut to its likelihood that proves itself on them."""

    def __init__(self, target: Target, r: int, draws: int, key: int, number: int) -> None:
        self._target, self._r, self._likelihood = target, r, target.sample.likelihood
        centre, values, gradients, hessians = target.latest
        known = (values[r : r + 1], gradients[r : r + 1], hessians[r : r + 1])
        self._shortcuts = self._likelihood.shortcuts(r, centre[r], known, draws, key, number)
        self._shortcut = next(self._shortcuts, None)
        self._checker, self._draws = self._likelihood.checker(r), draws

    def weigh(self, u: Floats, log_weights: Floats, radii: Floats) -> Weighed:
        """The weights are NaN if nothing proves itself."""
        theta, error = self._target.weigh_prior(self._r, u, log_weights), 0.0
        while self._shortcut is not None:
            values = self._shortcut(theta)
            weights, ess, peak = normalise(log_weights, values)
            points, found, relevance = outermost(weights, radii, theta, values)
            error = largest_gap(self._checker(points), found, relevance)
            if shortcut_share(error, self._draws) <= _SHORTCUT_SHARE:
                break
            self._shortcut = next(self._shortcuts, None)
        else:
            values = self._likelihood.at(self._r, theta) if self._likelihood.is_exact else np.full(radii.size, np.nan)
            (weights, ess, peak), error = normalise(log_weights, values), 0.0
        return Weighed(self._target.original(self._r, bury(weights, theta)), weights, ess, peak, error)


def _refit(proposal: Proposal, u: Floats, weights: Floats, ess: float, attempt: int) -> Proposal:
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
        ess = 1 / float(weights @ weights)
    z = np.linalg.inv(proposal.root) @ (u - proposal.centre[:, None])
    mean = z @ weights
    covariance = (z * weights) @ z.T - np.outer(mean, mean)
    size = np.linalg.det(covariance) ** (1 / d)
    trust = 1 / (1 + d * (d + 1) / ess / (((covariance / size - np.eye(d)) ** 2).sum() + 1e-12))
    root = proposal.root @ np.linalg.cholesky(trust * covariance + (1 - trust) * size * np.eye(d))
    df = proposal.df if share > 0.3 and attempt < 2 else min(proposal.df, max(HEAVY_DF, d / 2))
    return Proposal(proposal.centre + proposal.root @ mean, root, df)


def _visits_all(modes: tuple[Proposal, ...], u: Floats) -> bool:
    return all((mode.distances(u) < 2 * u.shape[0]).sum() >= 50 for mode in modes)


def _first_proposal(weigher: Weigher, opening: Opening, key: int, number: int) -> Proposal:
    """Many small skews put the mean well off the mode, so with many parameters for the rows a pilot finds it."""
    proposal, d = opening.proposal, opening.proposal.centre.size
    if opening.is_easy and d >= 10 and proposal.df <= 2 * d:
        u, log_weights, radii = propose(proposal, _PILOT, key, number, len(_GROWTH))
        pilot = weigher.weigh(u, log_weights, radii)
        if pilot.ess > 4 * d:
            return Proposal(bury(pilot.weights, u) @ pilot.weights, 1.05 * proposal.root, 2.0 * d)
    return proposal


def sample_importance(
    target: Target, r: int, opening: Opening, settings: Settings, key: int, number: int, patient: bool = True
) -> Answer:
    """An answer without draws hands over to the next rung: unless `patient`, as soon as that looks the quicker."""
    weigher, mode, starts = (
        Weigher(target, r, settings.draws, key, number),
        opening.proposal,
        target.sample.table.starts,
    )
    proposal, wide, ridge, least = _first_proposal(weigher, opening, key, number), None, None, None
    for attempt, growth in enumerate(_GROWTH):
        count = point_count(settings.draws) * growth
        is_dear = attempt > 3 and count * (starts[r + 1] - starts[r]) > _MOST_WORK
        if attempt and (count * mode.centre.size > limits.FIT_VALUES / 4 or is_dear):
            break
        address = (count, key, number, attempt)
        u, *rest = propose(proposal, *address) if wide is None else propose_from_two(proposal, wide, *address)
        weighed = weigher.weigh(u, *rest)
        draws, weights, ess = weighed[:3]
        if not (attempt or opening.modes):
            columns = unlike_normal(bury(weights, u), weights, ess, mode.centre, mode.root)
            ridge, least = follow_tails(target, r, mode, columns)
        passed, record = judge(weighed, settings.draws, settings.level)
        if passed and (attempt or least is None) and _visits_all(opening.modes, u):
            return Answer("importance" if opening.is_easy and not attempt else "adaptive", draws, weights, record)
        if not ess >= 1 or (not patient and attempt and ess < _HOPELESS[min(attempt, len(_HOPELESS)) - 1] * count):
            break
        if not opening.modes:  # a refit could lose one of them
            try:
                proposal = ridge if ridge and not attempt else _refit(proposal, bury(weights, u), weights, ess, attempt)
                wide = None if least is None else widened(proposal, least)
            except np.linalg.LinAlgError:
                break
    return Answer("adaptive", record=record, reason=_UNPROVEN)


def sample_slices(target: Target, r: int, opening: Opening, settings: Settings, key: int, number: int) -> Answer:
    """The second rung's last resort, for a model with an auxiliary parameter."""
    slices = None if opening.modes else slice_posterior(target, r, opening.proposal.centre)
    weigher = Weigher(target, r, settings.draws, key, number)
    for attempt, growth in enumerate(_GROWTH[1:-1]):
        count = point_count(settings.draws) * growth
        if slices is None or count * opening.proposal.centre.size > limits.FIT_VALUES / 4:
            break
        weighed = weigher.weigh(*slices.propose(count, key, number, len(_GROWTH) + 1 + attempt))
        passed, record = judge(weighed, settings.draws, settings.level)
        if passed:
            return Answer("adaptive", weighed.draws, weighed.weights, record)
    return Answer("adaptive", reason=_UNPROVEN)
