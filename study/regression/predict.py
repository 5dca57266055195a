"""From a linear predictor to an outcome's mean and category probabilities, for many draws at once."""

from collections.abc import Callable
from functools import cache

import numpy as np

from study.jit import inline, kernel, named
from study.jit.vectors import TILE, Floats, add_combination, copy, fill
from study.regression.links import LINKS, between

WIDEST_SPAN = 600.0  # of thresholds that are measured from the lowest; `exp` is clamped at 700


@kernel
def linear_predictor(x: Floats, offset: Floats, draws: Floats, slope: int) -> Floats:
    """offset + Intercept + xᵀβ as (rows, N), for x (p, rows). An intercept is the draws' row 0 where `slope` is 1."""
    eta, factors = np.empty((offset.size, draws.shape[1])), np.ones(slope + x.shape[0])
    for first in range(0, draws.shape[1], 4 * TILE):
        for i in range(offset.size):
            part = eta[i, first : first + 4 * TILE]
            fill(part, offset[i])
            for j in range(x.shape[0]):
                factors[slope + j] = x[j, i]
            add_combination(part, factors, draws, 0, first)
    return eta


@cache
def inverse_link(link: str) -> Callable[[Floats], Floats]:
    mean = LINKS[link].mean

    @kernel
    @named(link)
    def apply(eta: Floats) -> Floats:
        out = np.empty_like(eta)
        for i in range(eta.shape[0]):
            source, target = eta[i], out[i]
            for r in range(source.size):
                target[r] = mean(source[r], 0.0)[0]
        return out

    return apply


@inline
def spans_far(cuts: Floats, first: int) -> bool:
    """Whether some draw in a tile has thresholds (K - 1, N) so far apart that exp(τ - τ₁) may overflow."""
    lowest, highest, count = cuts[0, first : first + TILE], cuts[-1, first:], 0
    for r in range(lowest.size):
        count += highest[r] - lowest[r] > WIDEST_SPAN
    return count > 0


@cache
def cut_splitter(link: str) -> Callable[[Floats, Floats, int, Floats], None]:
    latent = LINKS[link].latent
    assert latent is not None
    split = latent.split

    @inline
    @named(link)
    def split_cuts(ready: Floats, cuts: Floats, first: int, origin: Floats) -> None:
        """A tile of cuts, less an origin, as the link's `tails` takes them.

        With the lowest cut as the origin they serve every row. If they span far, each row's η is its own origin.
        """
        for k in range(cuts.shape[0]):
            source, target = cuts[k, first:], ready[k]
            for r in range(origin.size):
                target[r] = split(source[r] - origin[r])

    return split_cuts


@cache
def ordinal_mean(link: str) -> Callable[[Floats, Floats, Floats], Floats]:
    latent = LINKS[link].latent
    assert latent is not None
    split, tails, split_cuts = latent.split, latent.tails, cut_splitter(link)

    @kernel
    @named(link)
    def mean(eta: Floats, cuts: Floats, values: Floats) -> Floats:
        """values[0] + Σₖ (values[k + 1] - values[k]) P(Y > k), for η (rows, N) and cuts (K - 1, N)."""
        out, ready, shifted = np.empty_like(eta), np.empty((cuts.shape[0], TILE)), np.empty(TILE)
        for first in range(0, eta.shape[1], TILE):
            origin, is_wide = cuts[0, first : first + TILE].copy(), spans_far(cuts, first)
            split_cuts(ready, cuts, first, origin)
            for i in range(eta.shape[0]):
                if is_wide:
                    copy(origin, eta[i, first:])
                    split_cuts(ready, cuts, first, origin)
                source, total = eta[i, first:], out[i, first : first + TILE]
                for r in range(origin.size):
                    shifted[r], total[r] = split(origin[r] - source[r]), values[0]
                for k in range(cuts.shape[0]):
                    cut, rise = ready[k], values[k + 1] - values[k]
                    for r in range(origin.size):
                        total[r] += rise * tails(cut[r], shifted[r])[1]
        return out

    return mean


@cache
def ordinal_probabilities(link: str) -> Callable[[Floats, Floats], Floats]:
    latent = LINKS[link].latent
    assert latent is not None
    split, tails, split_cuts = latent.split, latent.tails, cut_splitter(link)

    @kernel
    @named(link)
    def probabilities(eta: Floats, cuts: Floats) -> Floats:
        """(rows, K, N), each a difference of whichever tails are small."""
        out, work = np.empty((eta.shape[0], cuts.shape[0] + 1, eta.shape[1])), np.empty(3 * TILE)
        ready = np.empty((cuts.shape[0], TILE))
        for first in range(0, eta.shape[1], TILE):
            origin, is_wide = cuts[0, first : first + TILE].copy(), spans_far(cuts, first)
            split_cuts(ready, cuts, first, origin)
            for i in range(eta.shape[0]):
                if is_wide:
                    copy(origin, eta[i, first:])
                    split_cuts(ready, cuts, first, origin)
                source = eta[i, first:]
                for r in range(origin.size):
                    work[r], work[TILE + r], work[2 * TILE + r] = split(origin[r] - source[r]), 0.0, 1.0
                for k in range(cuts.shape[0]):
                    cut, share = ready[k], out[i, k, first:]
                    for r in range(origin.size):
                        below, above = tails(cut[r], work[r])
                        share[r] = between(below, above, work[TILE + r], work[2 * TILE + r])
                        work[TILE + r], work[2 * TILE + r] = below, above
                copy(out[i, -1, first : first + TILE], work[2 * TILE :])
        return out

    return probabilities
