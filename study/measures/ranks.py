"""Whether ranks are uniform, by simultaneous bands on their ECDF (Säilynoja, Bürkner and Vehtari 2022)."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

STEPS = 100
POINTS = np.arange(1, STEPS) / STEPS  # where the ECDF is judged


def counts_below(ranks: Floats) -> Counts:
    """How many ranks (R,), from 0 to 1, lie below each point."""
    return np.searchsorted(np.sort(ranks), POINTS)


def _pointwise(count: int, tail: float) -> tuple[Counts, Counts]:
    """The counts at each point that leave no more than `tail` on either side. The band is symmetric."""
    lower = stats.binom.ppf(tail, count, POINTS).astype(np.int64)
    return lower, count - lower[::-1]


def _escape(count: int, lower: Counts, upper: Counts) -> float:
    """The chance that uniform ranks leave a band anywhere: a Poisson process's, given that it ends at `count`."""
    mass, low = np.ones(1), 0
    for first, last in zip([*lower, count], [*upper, count], strict=True):
        steps = stats.poisson.pmf(np.arange(first - low - mass.size + 1, last - low + 1), count / STEPS)
        if last < first:
            return 1.0
        mass, low = np.convolve(steps, mass, "valid"), first
    return float(np.clip(1 - mass[0] / stats.poisson.pmf(count, count), 0, 1))


def p_value(ranks: Floats) -> float:
    """The chance that the ECDF of uniform ranks is as extreme at any point as theirs is at its most extreme."""
    below, count = counts_below(ranks), ranks.size
    tail = np.minimum(stats.binom.cdf(below, count, POINTS), stats.binom.sf(below - 1, count, POINTS)).min()
    if tail < 1e-10:  # the sum over points bounds it, and rounding would swamp the exact figure
        return float(2 * POINTS.size * tail)
    return 1.0 if tail >= 0.5 else _escape(count, *_pointwise(count, tail * (1 + 1e-9)))


def band(count: int, false_alarm: float) -> tuple[Counts, Counts]:
    """The narrowest limits on `counts_below` that uniform ranks leave with a chance of at most `false_alarm`."""
    safe, unsafe = false_alarm / (2 * POINTS.size), 0.5
    for _ in range(20):
        middle = (safe * unsafe) ** 0.5
        safe, unsafe = (middle, unsafe) if _escape(count, *_pointwise(count, middle)) <= false_alarm else (safe, middle)
    return _pointwise(count, safe)
