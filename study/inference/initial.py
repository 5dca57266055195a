"""The ladder's first proposal for each replicate: at the mode, with tails as heavy as the posterior may need.

Importance weights cannot warn of a mode that no point comes near. A posterior can have a second one where a prior
conflicts with the data, or where a heavy-tailed prior outweighs them, so such fits are searched again from both sides.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.distributions.univariate import Univariate
from study.inference.likelihood import Derivatives, Hazard
from study.inference.newton import CONVERGED, IMPOSSIBLE, Modes, distances, find_modes, find_peaks
from study.inference.points import Proposal
from study.inference.space import FREE
from study.inference.target import Target
from study.jit.vectors import Floats, Integers

HEAVY_DF = 5.0
_TOLERANCE = 0.3  # the last Newton step is taken unseen; the weights mend the rest
_PEAK_TOLERANCE = 1e-3  # so that searches which end apart have found different peaks
_FAR_BELOW = 30.0  # a search that stalls this far under the peak's log density says nothing of the mass
_NEGLIGIBLE = math.log(1e-3)  # a rival mode's mass beside the greatest


@dataclass(frozen=True)
class InitialProposal:
    """`height` is the log density at the mode. If several modes matter, `modes` holds the normal approximation at each,
    and `proposal` spans them. Shortcuts to the likelihood are made from its `derivatives` at the parameters `theta`.
    """

    proposal: Proposal
    height: float
    is_easy: bool
    theta: Floats
    derivatives: Derivatives
    modes: tuple[Proposal, ...] = ()
    is_rough: bool = False  # searches ended at different places, so there may be peaks that none has found


class Outline(NamedTuple):
    """A prior's extreme quantiles, short of any bound, and the greatest upward curvature of its log density."""

    lowest: float
    highest: float
    bulge: float


@lru_cache(maxsize=256)
def _outline(prior: Univariate) -> Outline:
    points = prior.quantile(np.linspace(5e-4, 1 - 5e-4, 200))
    lowest = -np.inf if prior.lower > -np.inf else points[0]
    highest = np.inf if prior.upper < np.inf else points[-1]
    return Outline(lowest, highest, max(float(prior.derivatives(points)[1].max()), 0.0))


def _is_among(span: slice, parameters: slice, target: Target) -> bool:
    return span.start in range(len(target.names))[parameters]


def is_doubtful(target: Target, which: Integers, theta: Floats, sds: Floats) -> NDArray[np.bool_]:
    """Where (M,) a mode theta (M, d) lies in a prior's far tail, or the data's precision is under 3 times its bulge."""
    priors = target.priors
    doubt = np.zeros(which.size, bool)
    standard = (theta - priors.locations[which]) / priors.scales[which]
    sds = sds / priors.scales[which]
    for prior in priors.priors:
        lowest, highest, bulge = _outline(prior.distribution)
        own = standard[:, prior.span]
        doubt |= ((own < lowest) | (own > highest)).any(axis=1)
        if bulge and _is_among(prior.span, target.coefficients, target):
            of_data = sds[:, prior.span] ** -2 + prior.distribution.derivatives(np.ascontiguousarray(own))[1]
            doubt |= ~(of_data > 3 * bulge).all(axis=1)
    return doubt


def has_concave_priors(target: Target) -> bool:
    """Whether those of the coefficients and the thresholds are log-concave."""
    return not any(
        _outline(prior.distribution).bulge
        for prior in target.priors.priors
        if any(_is_among(prior.span, kind, target) for kind in (target.coefficients, target.thresholds))
    )


def _more_modes(target: Target, which: Integers, theta: Floats) -> list[Modes]:
    """Searches from the priors' centre, from where the data lead if the priors hardly count, and from theta (R, d)."""
    faint = replace(target, power=0.02)
    from_data = np.zeros_like(theta)
    from_data[which] = faint.parameters(which, find_modes(faint, which, _TOLERANCE).u[which])
    return [find_modes(target, which, 1e-4, [start]) for start in (target.prior_centre(), from_data, theta)]


def _ended_apart(climbs: list[Modes], peak: Modes) -> NDArray[np.bool_]:
    """Whether (R,) some climb ended more than an SD from the peak: at another peak, or stalled and not far below."""
    counts = [(modes.state == CONVERGED) | (modes.value > peak.value - _FAR_BELOW) for modes in climbs]
    return (np.array(counts) & (distances(climbs, peak) > 1)).any(axis=0)


def _among_rivals(searches: list[Modes], roots: list[Floats], r: int, first: InitialProposal) -> InitialProposal:
    """At the one mode that matters, or spanning all that do. A mode's log mass is its height + log |root|."""
    found = [
        (modes.value[r] + np.log(np.diag(root[r])).sum(), modes.value[r], Proposal(modes.u[r], root[r], 3.0))
        for modes, root in zip(searches, roots, strict=True)
        if modes.state[r] == CONVERGED
    ]
    if not found:
        return replace(first, is_easy=False)
    found.sort(key=lambda each: -each[0])
    greatest, height, _ = found[0]
    kept: list[Proposal] = []
    for mass, _, mode in found:
        if mass - greatest > _NEGLIGIBLE and all(other.distances(mode.centre[:, None])[0] > 1 for other in kept):
            kept.append(mode)
    if len(kept) < 2:
        return replace(first, proposal=found[0][2], height=height, is_easy=False)
    centres = np.array([mode.centre for mode in kept])
    spread = np.cov(centres.T, bias=True) + np.mean([mode.root @ mode.root.T for mode in kept], axis=0)
    spanning = Proposal(centres.mean(axis=0), np.linalg.cholesky(spread), 3.0)
    return replace(first, proposal=spanning, height=height, is_easy=False, modes=tuple(kept))


def initial_proposals(target: Target, which: Integers) -> dict[int, InitialProposal]:
    """A Student-t at each mode, with 2 units / d degrees of freedom, from HEAVY_DF to 30 + 3d; HEAVY_DF if skewed.

    Leaves out a replicate whose data are impossible wherever the search began.
    """
    climbs: list[Modes] = []
    if target.hazard == Hazard.PEAKS:
        climbs, highest = find_peaks(target, which, _PEAK_TOLERANCE)
        modes = find_modes(target, which, _PEAK_TOLERANCE, [highest])
    else:
        modes = find_modes(target, which, _TOLERANCE)
    which = which[modes.state[which] != IMPOSSIBLE]
    centres, roots, d = modes.centre, modes.roots, len(target.names)
    theta, values, gradients, hessians = modes.expansion
    sds = np.sqrt((roots[which] ** 2).sum(axis=2))
    has_stalled = modes.state[which] != CONVERGED
    is_skewed = (sds[:, target.space.kinds != FREE] > 0.5).any(axis=1) | has_stalled
    dfs = np.where(is_skewed, HEAVY_DF, np.clip(2 * target.units[which] / d, HEAVY_DF, 30 + 3 * d))
    found = {}
    for r, df in zip(which.tolist(), dfs.tolist(), strict=True):
        known = (values[r : r + 1], gradients[r : r + 1], hessians[r : r + 1])
        found[r] = InitialProposal(Proposal(centres[r], roots[r], df), modes.value[r], df > HEAVY_DF, theta[r], known)
    is_rough = _ended_apart(climbs, modes)[which] if climbs else np.zeros(which.size, bool)
    found |= {r: replace(found[r], is_rough=True) for r in which[is_rough].tolist()}
    doubtful = which[is_doubtful(target, which, theta[which], sds) | has_stalled | is_rough]
    if doubtful.size:
        searches = _more_modes(target, doubtful, theta) + climbs
        all_roots = [search.roots for search in searches]
        found |= {r: _among_rivals(searches, all_roots, r, found[r]) for r in doubtful.tolist()}
    return found
