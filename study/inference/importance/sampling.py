"""The ladder's first two rungs: importance sampling from the mode, then from proposals refitted to the draws."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from study import limits
from study.inference.fits import Attempt
from study.inference.gate import judge, normalise, replace_zero_weight_points
from study.inference.importance.conditional import slice_posterior
from study.inference.importance.search import search_for_mass
from study.inference.importance.tails import falls_away
from study.inference.importance.weigher import Weigher
from study.inference.initial import HEAVY_DF, InitialProposal, is_log_concave
from study.inference.likelihood import Hazard
from study.inference.options import EngineOptions
from study.inference.points import Proposal, point_count, propose
from study.inference.target import Target
from study.jit.vectors import Floats

_GROWTH = (1, 2, 4, 8, 16, 64, 256)  # of the number of points, attempt by attempt
_HOPELESS = (0.01, 0.06, 0.1, 0.2, 1.0)  # shares of effective points, from the second attempt on
_FUTILE = 1e-3  # a share that the last attempt could not make enough of
_PILOT = 256  # points that only find the mean
_MOST_WORK = 2e10  # rows × points in one attempt; beyond it NUTS is the quicker
_FEW_ROWS = 10  # for each parameter; with so few, chains cost less than a search
_UNPROVEN = "importance sampling could not prove its answer"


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


def _first_proposal(weigher: Weigher, opening: InitialProposal, key: int, number: int) -> Proposal:
    """Many small skews put the mean well off the mode, so with many parameters for the rows a pilot finds it."""
    proposal, d = opening.proposal, opening.proposal.centre.size
    if opening.is_easy and d >= 10 and proposal.df <= 2 * d:
        u, log_weights, radii = propose(proposal, _PILOT, key, number, len(_GROWTH))
        pilot, _ = weigher.weigh(u, log_weights, radii)
        if pilot.ess > 4 * d:
            return Proposal(replace_zero_weight_points(pilot.weights, u) @ pilot.weights, 1.05 * proposal.root, 2.0 * d)
    return proposal


def _counts(target: Target, r: int, draws: int) -> Iterator[tuple[int, int]]:
    """Each attempt and its number of points, for as long as they can be afforded."""
    rows = target.sample.table.starts[r + 1] - target.sample.table.starts[r]
    for attempt, growth in enumerate(_GROWTH):
        count = point_count(draws) * growth
        is_dear = attempt > 3 and count * rows > _MOST_WORK
        if attempt and (count * len(target.model.names) > limits.FIT_VALUES / 4 or is_dear):
            return
        yield attempt, count


def _is_hopeless(share: float, attempt: int) -> bool:
    """Whether chains look the quicker, given the share of an attempt's points that are effective."""
    return attempt > 0 and share < _HOPELESS[min(attempt, len(_HOPELESS)) - 1]


def sample_importance(
    target: Target,
    r: int,
    opening: InitialProposal,
    settings: EngineOptions,
    key: int,
    number: int,
    patient: bool = True,
) -> Attempt:
    """From one Student-t if the posterior falls away on all sides; if it does not, or that fails, from a mixture.

    An answer without draws hands over to the next rung: unless `patient`, as soon as that looks the quicker.
    """
    if opening.modes or target.hazard == Hazard.ANY:
        return sample_mixture(target, r, opening, settings, key, number, patient)
    weigher = Weigher(target, r, settings.draws, key, number)
    proposal = _first_proposal(weigher, opening, key, number)
    is_wary = target.hazard != Hazard.NONE and target.likelihood.is_exact
    for attempt, count in _counts(target, r, settings.draws):
        u, log_weights, radii = propose(proposal, count, key, number, attempt)
        normal = normalise(log_weights, -radii / 2)[0] if is_wary else None
        weighed, _ = weigher.weigh(u, log_weights, radii, normal)
        draws, weights, ess = weighed[:3]
        if not attempt and not falls_away(target, r, opening, u, weighed, radii, proposal.df):
            has_few_rows = target.sample.n_used[r] < _FEW_ROWS * len(u)
            if not patient and has_few_rows and _is_hopeless(ess / count, 2):
                return Attempt("adaptive", reason=_UNPROVEN)
            return sample_mixture(target, r, opening, settings, key, number, patient)
        passed, record = judge(weighed, settings.draws, settings.level)
        if passed:
            return Attempt("importance" if opening.is_easy and not attempt else "adaptive", draws, weights, record)
        if not ess >= 1 or (not patient and _is_hopeless(ess / count, attempt)):
            break
        try:
            proposal = _refit(proposal, replace_zero_weight_points(weights, u), weights, ess, attempt)
        except np.linalg.LinAlgError:
            break
    if patient:
        return sample_mixture(target, r, opening, settings, key, number)
    return Attempt("adaptive", record=record, reason=_UNPROVEN)


def sample_mixture(
    target: Target,
    r: int,
    opening: InitialProposal,
    settings: EngineOptions,
    key: int,
    number: int,
    patient: bool = True,
) -> Attempt:
    """From a mixture that is fitted to all that the search has found, and then to each failed attempt's points too."""
    record: dict[str, float] = {}
    with suppress(np.linalg.LinAlgError):
        search = search_for_mass(target, r, opening, settings, key, number)
        if search.is_empty:
            return Attempt("adaptive", reason=_UNPROVEN)
        for attempt, count in _counts(target, r, 2 * settings.draws):
            mixture, u, log_factors = search.propose(count)
            weighed, log_likelihoods = search.weigher.weigh(u, log_factors - mixture.log_density(u), None)
            passed, record = judge(weighed, settings.draws, settings.level)
            if passed and search.agrees(weighed.draws, weighed.weights):
                return Attempt("adaptive", weighed.draws, weighed.weights, record)
            share = weighed.ess / count
            is_futile = not weighed.ess >= 1 or (attempt > 2 and share < _FUTILE)
            if is_futile or (not patient and _is_hopeless(share, attempt + 1)):
                break
            search.add(mixture, u, log_factors, log_likelihoods)
    return Attempt("adaptive", record=record, reason=_UNPROVEN)


def sample_slices(
    target: Target, r: int, opening: InitialProposal, settings: EngineOptions, key: int, number: int
) -> Attempt:
    """The second rung's last resort, for a model with an auxiliary parameter."""
    slices = None if opening.modes else slice_posterior(target, r, opening.proposal.centre)
    weigher = Weigher(target, r, settings.draws, key, number, is_log_concave(target, opening))
    for attempt, growth in enumerate(_GROWTH[1:-1]):
        count = point_count(settings.draws) * growth
        if slices is None or count * opening.proposal.centre.size > limits.FIT_VALUES / 4:
            break
        weighed, _ = weigher.weigh(*slices.propose(count, key, number, len(_GROWTH) + 1 + attempt))
        passed, record = judge(weighed, settings.draws, settings.level)
        if passed:
            return Attempt("adaptive", weighed.draws, weighed.weights, record)
    return Attempt("adaptive", reason=_UNPROVEN)
