"""The ladder's first proposal for each replicate: at the mode, with tails as heavy as the posterior may need.

Importance weights cannot warn of a mode that no point comes near. A posterior can have a second one where a prior
conflicts with the data, or where a heavy-tailed prior outweighs them, so such fits are searched again from both sides.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from study.distributions.univariate import Univariate
from study.inference.likelihood import Hazard
from study.inference.newton import CONVERGED, IMPOSSIBLE, Modes, find_modes
from study.inference.points import Proposal
from study.inference.space import FREE
from study.inference.target import Target
from study.jit.vectors import Floats, Integers

HEAVY_DF = 5.0
_TOLERANCE = 0.3  # the last Newton step is taken unseen; the weights mend the rest
_NEGLIGIBLE = math.log(1e-3)  # a rival mode's mass beside the greatest


@dataclass(frozen=True)
class InitialProposal:
    """`height` is the log density at the mode. If several modes matter, `modes` holds the normal approximation at each,
    and `proposal` spans them.
    """

    proposal: Proposal
    height: float
    is_easy: bool
    modes: tuple[Proposal, ...] = ()


@lru_cache(maxsize=256)
def _outline(prior: Univariate) -> tuple[float, float, float]:
    """A prior's extreme quantiles, short of any bound, and the greatest upward curvature of its log density."""
    points = prior.quantile(np.linspace(5e-4, 1 - 5e-4, 200))
    lowest, highest = (
        (-np.inf if prior.lower > -np.inf else points[0]),
        (np.inf if prior.upper < np.inf else points[-1]),
    )
    return lowest, highest, max(float(prior.derivatives(points)[1].max()), 0.0)


def _doubtful(target: Target, which: Integers, sds: Floats) -> NDArray[np.bool_]:
    priors, doubt = target.sample.priors, np.zeros(which.size, bool)
    standard, sds = (
        (target.latest[0][which] - priors.locations[which]) / priors.scales[which],
        sds / priors.scales[which],
    )
    for prior in priors.priors:
        (lowest, highest, bulge), own = _outline(prior.distribution), standard[:, prior.span]
        doubt |= ((own < lowest) | (own > highest)).any(axis=1)
        if bulge and prior.span.start < target.model.parameters.slopes.stop:
            of_data = sds[:, prior.span] ** -2 + prior.distribution.derivatives(np.ascontiguousarray(own))[1]
            doubt |= ~(of_data > 3 * bulge).all(axis=1)
    return doubt


def is_log_concave(target: Target, opening: InitialProposal) -> bool:
    """Whether the likelihood and the coefficients' priors are. All mass is then joined to the mode, by no neck."""
    coefficients = target.model.parameters.auxiliary.start
    bulges = (_outline(prior.distribution)[2] for prior in target.model.priors if prior.span.start < coefficients)
    return target.hazard == Hazard.NONE and not opening.modes and not any(bulges)


def _more_modes(target: Target, which: Integers) -> list[Modes]:
    """Searches from the priors' centre, and from where the data lead when the priors hardly count."""
    again, faint = Target(target.sample, walls=True), Target(target.sample, power=0.02, walls=True)
    from_data = np.zeros_like(target.latest[0])
    from_data[which] = faint.parameters(which, find_modes(faint, which, _TOLERANCE).u[which])
    return [find_modes(again, which, 1e-4, [start]) for start in (target.prior_centre(), from_data, target.latest[0])]


def _among_rivals(searches: list[Modes], roots: list[Floats], r: int, first: InitialProposal) -> InitialProposal:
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
        return InitialProposal(found[0][2], height, is_easy=False)
    centres = np.array([mode.centre for mode in kept])
    spread = np.cov(centres.T, bias=True) + np.mean([mode.root @ mode.root.T for mode in kept], axis=0)
    return InitialProposal(Proposal(centres.mean(axis=0), np.linalg.cholesky(spread), 3.0), height, False, tuple(kept))


def initial_proposals(target: Target, which: Integers) -> dict[int, InitialProposal]:
    """Leaves out a replicate whose data are impossible wherever the search began."""
    modes = find_modes(target, which, _TOLERANCE)
    which = which[modes.state[which] != IMPOSSIBLE]
    centres, roots, space, d = modes.centre, modes.roots, target.space, len(target.model.names)
    sds = np.sqrt((roots[which] ** 2).sum(axis=2))
    skewed = (sds[:, space.kinds != FREE] > 0.5).any(axis=1) | (modes.state[which] != CONVERGED)
    rows = target.sample.n_used[which] if not target.model.groups else np.diff(target.sample.cluster_starts)[which]
    dfs = np.where(skewed, HEAVY_DF, np.clip(2 * rows / d, HEAVY_DF, 30 + 3 * d))
    openings = {
        r: InitialProposal(Proposal(centres[r], roots[r], df), modes.value[r], df > HEAVY_DF)
        for r, df in zip(which.tolist(), dfs.tolist(), strict=True)
    }
    doubtful = which[_doubtful(target, which, sds) | (modes.state[which] != CONVERGED)]
    if doubtful.size:
        searches = _more_modes(target, doubtful)
        all_roots = [search.roots for search in searches]
        openings |= {r: _among_rivals(searches, all_roots, r, openings[r]) for r in doubtful.tolist()}
    return openings


def without_walls(walled: Target, r: int, opening: InitialProposal) -> tuple[Target, list[Proposal]]:
    """The posterior in the space that chains need, and its normal approximation at each of the opening's modes."""
    target, which, found = Target(walled.sample), np.array([r]), []
    for mode in opening.modes or (opening.proposal,):
        modes = find_modes(target, which, 0.01, [walled.start_at(r, mode.centre), *target.starts()])
        found.append(Proposal(modes.centre[r], modes.roots[r], np.inf))
    return target, found
