"""The cumulative ordinal family: P(Y ≤ k) = F(τₖ - η), for thresholds τ and the link's latent distribution F."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from study.inference.likelihood import Hazard
from study.jit import inline, kernel, named
from study.jit.vectors import TILE, Floats, copy
from study.posterior.ranges import Range
from study.regression.families.family import Family, Slopes, Terms
from study.regression.families.links import CLOGLOG, LOGIT, PROBIT, Link, between, gap_terms

WIDEST_SPAN = 600.0  # of thresholds that are measured from the lowest; `exp` is clamped at 700


@inline
def _shared(a: float, b: float) -> tuple[float, float]:
    return gap_terms(a - b)


def _terms(link: Link, tag: str) -> Terms:
    """log P for P = F(a) - F(b). Its derivatives are f(a) / P by a, and -f(b) / P by b."""
    assert link.latent is not None
    interval = link.latent.interval

    @inline
    @named(tag)
    def value(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> float:
        return interval(a, b, s, t)[0]

    @inline
    @named(tag)
    def slopes(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> Slopes:
        _, up, down, bend_a, bend_b = interval(a, b, s, t)
        return up, -down, up * (bend_a - up), up * down, -down * (bend_b + down)

    return Terms(tag, _shared, value, slopes, (-1.0, -1.0))


@inline
def spans_far(cuts: Floats, first: int) -> bool:
    """Whether some draw in a tile has thresholds (K - 1, N) so far apart that exp(τ - τ₁) may overflow."""
    lowest, highest, count = cuts[0, first : first + TILE], cuts[-1, first:], 0
    for r in range(lowest.size):
        count += highest[r] - lowest[r] > WIDEST_SPAN
    return count > 0


@cache
def cut_splitter(link: Link) -> Callable[[Floats, Floats, int, Floats], None]:
    assert link.latent is not None
    split = link.latent.split

    @inline
    @named(link.name)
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
def _mean(link: Link) -> Callable[[Floats, Floats, Floats], Floats]:
    assert link.latent is not None
    split, tails, split_cuts = link.latent.split, link.latent.tails, cut_splitter(link)

    @kernel
    @named(link.name)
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
def _probabilities(link: Link) -> Callable[[Floats, Floats], Floats]:
    assert link.latent is not None
    split, tails, split_cuts = link.latent.split, link.latent.tails, cut_splitter(link)

    @kernel
    @named(link.name)
    def probabilities(eta: Floats, cuts: Floats) -> Floats:
        """F(τₖ - η) - F(τₖ₋₁ - η) as (rows, K, N), each a difference of whichever tails are small."""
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


class Cumulative(Family):
    def mean(self, link: Link, eta: Floats, cuts: Floats, values: Floats) -> Floats:
        return _mean(link)(eta, np.ascontiguousarray(cuts), values)

    def probabilities(self, link: Link, eta: Floats, cuts: Floats) -> Floats:
        return _probabilities(link)(eta, np.ascontiguousarray(cuts))


ORDINAL = Cumulative(
    name="ordinal",
    links=(LOGIT, PROBIT, CLOGLOG),
    terms=_terms,
    mean_range=Range(),  # a model's is that of its categories' values
    support="one of the categories",
    holds=lambda y, trials: y >= 0,
    distribution="ordinal",
    arguments=lambda models, *given: models.cumulative(*given),
    hazard=Hazard.NONE,
    has_categories=True,
    has_thresholds=True,
    is_cumulative=True,
)
