"""A proposal for funnels: a Student-t of its own for each value of the scale parameter.

With hardly more rows than coefficients, their spread follows sigma (or shape, or phi) over orders of magnitude. No
single Student-t fits that, and NUTS crawls; but given the scale parameter the rest is nearly or exactly normal.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from study.inference.newton import CONVERGED, find_modes
from study.inference.points import Proposal, propose
from study.inference.target import Target
from study.jit.vectors import Floats

_DEPTH = 9.0  # slices go on until their log mass is this far below the greatest
_MOST = 1000  # on each side


@dataclass(frozen=True)
class ConditionalProposal:
    """Each slice is `width` wide in the coordinate `held`, and is drawn with the chance `shares`."""

    held: int
    width: float
    centres: Floats
    roots: Floats
    shares: Floats

    def propose(self, count: int, key: int, replicate: int, lane: int) -> tuple[Floats, Floats, Floats]:
        """Points (d, count), minus their log density up to a constant, and their squared distances.

        One coordinate of a standard Student-t picks a slice k and a place in it; then u = centres[k] + roots[k] z.
        """
        d = self.centres.shape[1]
        df = d + 5.0
        z, log_weights, radii = propose(Proposal(np.zeros(d), np.eye(d), df), count, key, replicate, lane)
        ends, place = np.cumsum(self.shares), scipy.special.stdtr(df, z[self.held])
        chosen = np.minimum(np.searchsorted(ends, place), ends.size - 1)
        log_weights -= (df + 1) / 2 * np.log1p(z[self.held] ** 2 / df)
        z[self.held] = self.width * ((place - ends[chosen]) / self.shares[chosen] + 0.5)
        for k in np.unique(chosen):
            own = chosen == k
            z[:, own] = self.centres[k, :, None] + self.roots[k] @ z[:, own]
            log_weights[own] += np.log(np.diag(self.roots[k])).sum() - np.log(self.shares[k])
        return z, log_weights, radii


def conditional_proposal(target: Target, r: int, mode: Floats) -> ConditionalProposal | None:
    """Slices outwards from the mode or, since a funnel's density may rise without end, from the priors' centre."""
    which = np.array([r])
    return _walk(target, r, mode) or _walk(target, r, target.unconstrain(which, target.prior_centre()[which])[0])


def _walk(target: Target, r: int, centre: Floats) -> ConditionalProposal | None:
    """None if a slice has no mode, or the slices find no end."""
    held, which = target.scale.start, np.zeros(1, np.int64)
    sliced = replace(target.only(r), held=np.arange(centre.size)[None] == held)
    width = 0.6 / math.sqrt(max(centre.size, target.observations[r]))
    found: dict[int, tuple[Floats, Floats, float]] = {}
    for places in (range(_MOST), range(-1, -_MOST, -1)):
        u = found[0][0].copy() if found else centre.copy()
        for k in places:
            u[held] = centre[held] + k * width
            modes = find_modes(sliced, which, 1e-3, [sliced.parameters(which, u[None])])
            if modes.state[0] != CONVERGED:
                return None
            u, root = modes.centre[0], modes.roots[0]
            root[held, held] = 1.0
            found[k] = u.copy(), root, modes.value[0] + np.log(np.diag(root)).sum()
            if found[k][2] < max(mass for _, _, mass in found.values()) - _DEPTH:
                break
        else:
            return None
    centres, roots, masses = map(np.array, zip(*(found[k] for k in sorted(found)), strict=True))
    return ConditionalProposal(held, width, centres, roots, scipy.special.softmax(masses))
