"""The rungs that sample by importance: points from a proposal q, with weights in proportion to posterior / q."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from study import limits
from study.inference.fits import Attempt
from study.inference.gate import has_firm_limits, judge, normalise, replace_zero_weight_points
from study.inference.importance.conditional import conditional_proposal
from study.inference.importance.search import search_for_mass
from study.inference.importance.tails import falls_away
from study.inference.importance.weigher import Weigher
from study.inference.initial import HEAVY_DF
from study.inference.likelihood import Hazard
from study.inference.points import Proposal, point_count, propose
from study.inference.rung import Posterior, Rung
from study.jit.vectors import Floats

_GROWTH = (1, 2, 4, 8, 16, 64, 256)  # of the number of points, attempt by attempt
_ANY_SHARE = (0.0,) * 8  # the least share of effective points that is worth another attempt, attempt by attempt
_BESIDE_CHAINS = (0.0, 0.01, 0.06, 0.1, 0.2, 1.0, 1.0, 1.0)  # below these, chains are the quicker
_FUTILE = 1e-3  # a share that the last attempt could not make enough of
_PILOT = 256  # points that only find the mean
_MOST_WORK = 2e10  # rows × points in one attempt; beyond it NUTS is the quicker
_FEW_ROWS = 10  # for each parameter; with so few, chains cost less than a search
UNEVEN = "the importance weights were too uneven to pass the checks"
_LONG_TAIL = "the posterior does not fall away on all sides of its mode"


def refit(proposal: Proposal, u: Floats, weights: Floats, ess: float, attempt: int) -> Proposal:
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


def _first_proposal(weigher: Weigher, posterior: Posterior) -> Proposal:
    """Many small skews put the mean well off the mode, so with many parameters for the rows a pilot finds it."""
    proposal = posterior.initial.proposal
    d = proposal.centre.size
    if posterior.initial.is_easy and d >= 10 and proposal.df <= 2 * d:
        u, log_weights, radii = propose(proposal, _PILOT, posterior.key, posterior.number, len(_GROWTH))
        pilot, _ = weigher.weigh(u, log_weights, radii)
        if pilot.ess > 4 * d:
            return Proposal(replace_zero_weight_points(pilot.weights, u) @ pilot.weights, 1.05 * proposal.root, 2.0 * d)
    return proposal


def _counts(posterior: Posterior, draws: int) -> Iterator[tuple[int, int]]:
    """Each attempt and its number of points, for as long as they can be afforded."""
    target = posterior.target
    for attempt, growth in enumerate(_GROWTH):
        count = point_count(draws) * growth
        is_dear = attempt > 3 and count * target.rows[posterior.r] > _MOST_WORK
        if attempt and (count * len(target.names) > limits.FIT_VALUES / 4 or is_dear):
            return
        yield attempt, count


def _has_one_peak(posterior: Posterior) -> bool:
    return not (posterior.initial.modes or posterior.initial.is_rough) and posterior.target.hazard != Hazard.ANY


def sample_student_t(posterior: Posterior, least_shares: Sequence[float] = _ANY_SHARE) -> Attempt:
    """From one Student-t, which is refitted after each failed attempt. The posterior must fall away on all sides."""
    target, _, initial, options, key, number = posterior
    weigher = Weigher(posterior)
    proposal = _first_proposal(weigher, posterior)
    may_cut_a_tail = target.hazard != Hazard.NONE and target.likelihood.is_exact
    for attempt, count in _counts(posterior, options.draws):
        u, log_weights, radii = propose(proposal, count, key, number, attempt)
        normal = normalise(log_weights, -radii / 2)[0] if may_cut_a_tail else None
        weighed, _ = weigher.weigh(u, log_weights, radii, normal)
        weights, ess = weighed.weights, weighed.ess
        if not attempt and not falls_away(posterior, u, weighed, radii, proposal.df):
            return Attempt("adaptive", record={"ess": ess}, reason=_LONG_TAIL)
        passed, record = judge(weighed, options.draws, options.level)
        if passed:
            engine = "importance" if initial.is_easy and not attempt else "adaptive"
            return Attempt(engine, weighed.draws, weights, record)
        if not ess >= 1 or ess / count < least_shares[attempt]:
            break
        try:
            proposal = refit(proposal, replace_zero_weight_points(weights, u), weights, ess, attempt)
        except np.linalg.LinAlgError:
            break
    return Attempt("adaptive", record=record, reason=UNEVEN)


def sample_mixture(posterior: Posterior, least_shares: Sequence[float] = _ANY_SHARE) -> Attempt:
    """From a mixture that is fitted to all that the search has found, and then to each failed attempt's points too.

    A limit in the valley between two peaks gets more points, until it is firm or no more can be afforded.
    """
    options = posterior.options
    record: dict[str, float] = {}
    accepted = None
    with suppress(np.linalg.LinAlgError):
        search = search_for_mass(posterior)
        for attempt, count in () if search.is_empty else _counts(posterior, 2 * options.draws):
            mixture, u, log_factors = search.propose(count)
            weighed, log_likelihoods = search.weigher.weigh(u, log_factors - mixture.log_density(u), None)
            passed, record = judge(weighed, options.draws, options.level)
            if passed and search.agrees(weighed.draws, weighed.weights):
                accepted = Attempt("adaptive", weighed.draws, weighed.weights, record)
                if has_firm_limits(weighed, options.draws, options.level):
                    break
            share = weighed.ess / count
            if not weighed.ess >= 1 or (attempt > 2 and share < _FUTILE) or share < least_shares[attempt + 1]:
                break
            search.add(mixture, u, log_factors, log_likelihoods)
    return accepted or Attempt("adaptive", record=record, reason=UNEVEN)


def sample_briefly(posterior: Posterior) -> Attempt:
    """From a Student-t or, for a long tail, from a mixture, but only while that looks quicker than chains."""
    if _has_one_peak(posterior):
        attempt = sample_student_t(posterior, _BESIDE_CHAINS)
        if attempt.reason != _LONG_TAIL:
            return attempt
        has_few_rows = posterior.target.observations[posterior.r] < _FEW_ROWS * len(posterior.target.names)
        if has_few_rows and attempt.record["ess"] / point_count(posterior.options.draws) < _BESIDE_CHAINS[2]:
            return attempt
    return sample_mixture(posterior, _BESIDE_CHAINS)


def _may_be_a_funnel(posterior: Posterior) -> bool:
    target = posterior.target
    return target.scale.stop > target.scale.start and target.likelihood.is_exact and not posterior.initial.modes


def sample_conditional(posterior: Posterior) -> Attempt:
    """From a Student-t of its own for each value of the scale parameter."""
    target, r, initial, options, key, number = posterior
    proposal = conditional_proposal(target, r, initial.proposal.centre)
    weigher = Weigher(posterior, posterior.is_log_concave)
    for attempt, growth in enumerate(_GROWTH[1:-1]):
        count = point_count(options.draws) * growth
        if proposal is None or count * len(target.names) > limits.FIT_VALUES / 4:
            break
        weighed, _ = weigher.weigh(*proposal.propose(count, key, number, len(_GROWTH) + 1 + attempt))
        passed, record = judge(weighed, options.draws, options.level)
        if passed:
            return Attempt("adaptive", weighed.draws, weighed.weights, record)
    return Attempt("adaptive", reason=UNEVEN)


STUDENT_T = Rung(sample_student_t, _has_one_peak, searches=True)
MIXTURE = Rung(sample_mixture, searches=True)
BRIEF_IMPORTANCE = Rung(sample_briefly, searches=True)
CONDITIONAL = Rung(sample_conditional, _may_be_a_funnel)
