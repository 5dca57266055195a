"""An average over many rows at many draws, from a few rows at all draws and all rows at a few.

The few rows' average differs from that of all by a function of the parameters which is nearly linear, since the two
curve alike. That function is fitted at a few draws and checked at the outermost ones.
"""

from collections.abc import Callable, Sequence

import numpy as np

from study.jit.vectors import Floats, Integers

_ROWS = (16, 48, 144)
_FITTED = 2  # draws for each coefficient of the linear function
_TOLERANCE = 0.03  # of the error at the outermost draws, in posterior SDs
_FAR = 4  # draws that are checked for their distance from the centre, beside each quantity's extremes

# (the rows' places, or None for all; their weights; draws): the weighted sum of the response (C, N)
Total = Callable[[Integers | None, Floats, Floats], Floats]


def _systematic(order: Integers, weights: Floats, count: int) -> tuple[Integers, Floats]:
    """The rows at the middles of `count` equal parts of the weight, in that order, and each one's share of it."""
    running = np.cumsum(weights[order])
    places = np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1])
    return order[places], np.full(count, running[-1] / count)


def thinned_averages(
    sides: Sequence[tuple[Total, Floats, Floats]],
    compare: Callable[[list[Floats]], Floats],
    draws: Floats,
    weights: Floats,
    bounds: tuple[float, float],
) -> list[Floats] | None:
    """Each side's average (C, N) at draws (d, N), if a thinned one passes its check and stays within the bounds.

    A side is its sum, its rows' weights, and their responses (C, rows) at the centre. The check is of the contrast.
    """
    counts = np.flatnonzero(weights * weights.size >= 0.01)
    fitted = counts[np.linspace(0, counts.size - 1, _FITTED * (len(draws) + 1)).astype(np.intp)]
    sizes = [size for size in _ROWS if 3 * size < sides[0][1].size]
    if not sizes or 6 * fitted.size > weights.size or not all(own.any() for _, own, _ in sides):
        return None
    deviations = draws - (draws @ weights)[:, None]
    linear = np.vstack([np.ones(weights.size), deviations / np.sqrt(deviations**2 @ weights + 1e-300)[:, None]])
    inverse = np.linalg.pinv(linear[:, fitted])
    far = counts[np.argsort((linear[:, counts] ** 2).sum(axis=0))[-_FAR:]]
    exact = [total(None, own, draws[:, fitted]) for total, own, _ in sides]
    central = sides[0][2]
    order = np.argsort(np.arange(1, len(central) + 1) @ central, kind="stable")
    for size in sizes:
        few = [total(*_systematic(order, own, size), draws) for total, own, _ in sides]
        values = [each + (whole - each[:, fitted]) @ inverse @ linear for each, whole in zip(few, exact, strict=True)]
        if not all(((bounds[0] < each) & (each < bounds[1])).all() for each in values):
            continue
        found = compare(values)
        ends = [counts[find(found[:, counts], axis=1)] for find in (np.argmin, np.argmax)]
        checked = np.unique(np.concatenate([far, *ends]))
        errors = compare([total(None, own, draws[:, checked]) for total, own, _ in sides]) - found[:, checked]
        variances = (found - (found @ weights)[:, None]) ** 2 @ weights
        if (errors**2 <= _TOLERANCE**2 * variances[:, None]).all():
            return values
    return None
