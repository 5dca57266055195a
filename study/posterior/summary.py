"""Means, SDs, quantiles and intervals of weighted draws, and the Monte Carlo errors of their quantiles.

Weights sum to 1. A block of fits lies side by side: fit r has the draws starts[r] to starts[r + 1].
"""

import math

import numpy as np
from numpy.typing import NDArray

from study.jit import inline, kernel
from study.jit.special import clamp, normal_quantile
from study.jit.vectors import Floats

GROUPS = 8  # a fit's draws are this many equal runs, each independent of the others
_FLOOR = 1.6  # a gate that pools two limits and allows for noise lets one limit's error be nearly twice its aim
_BINS = 200
_FEW = 512  # with fewer draws a histogram's interpolation would show, and a sort is cheap


@inline
def _moments(x: Floats, weights: Floats) -> tuple[float, float]:
    """The mean Σ w x and the SD √(Σ w (x - mean)²) of draws (N,), for weights that sum to 1."""
    origin, mean, variance = x[0], 0.0, 0.0
    for i in range(x.size):
        mean += weights[i] * (x[i] - origin)
    mean += origin
    for i in range(x.size):
        variance += weights[i] * (x[i] - mean) ** 2
    return mean, math.sqrt(variance)


@kernel
def _select(draws: Floats, shares: Floats, bins: NDArray[np.int32], b: int, mass: float) -> float:
    """The smallest draw in bin b with at least `mass` of that bin's weight at or below it. A quickselect."""
    members, size = np.empty(draws.size + 1, np.uint32), 0
    for i in range(draws.size):
        members[np.uint32(size)] = i
        size += bins[i] == b
    x, weights = np.empty(size), np.empty(size)
    for i in range(size):
        x[i], weights[i] = draws[members[i]], shares[members[i]]
    while size:
        pivot, below, equal = x[size // 2], 0.0, 0.0
        for i in range(size):
            below += weights[i] if x[i] < pivot else 0.0
            equal += weights[i] if x[i] == pivot else 0.0
        lower, kept = below >= mass, 0
        if not lower and below + equal >= mass:
            return pivot
        for i in range(size):
            wanted = x[i] < pivot if lower else x[i] > pivot
            x[np.uint32(kept)], weights[np.uint32(kept)] = x[i], weights[i]
            kept += wanted
        if kept == 0:
            return pivot
        size, mass = kept, mass if lower else mass - below - equal
    return draws.max() if b else draws.min()  # the mass was none or, by rounding, more than all


@kernel
def describe(x: Floats, weights: Floats, probabilities: Floats, out: Floats, bins: NDArray[np.int32]) -> None:
    """Write the mean, the SD and the quantiles at ascending `probabilities`. `bins` is scratch as long as x.

    A quantile is interpolated in a histogram of bins SD / 20 wide, which needs no sort. Where its bin is crowded
    (heavy tails, a bound, an atom) or is the first or last that holds any draw, it is selected exactly instead.
    """
    mean, sd = _moments(x, weights)
    out[0], out[1] = mean, sd
    if not 0 < sd < np.inf:
        for j in range(probabilities.size):
            out[2 + j] = mean if sd == 0 else np.nan
        return
    histogram, scale = np.zeros(_BINS + 2), 20 / sd
    for i in range(x.size):
        bins[i] = np.int32(clamp((x[i] - mean) * scale + (_BINS / 2 + 1), 0.0, _BINS + 1.0))
    for i in range(x.size):
        histogram[np.uint32(bins[i])] += weights[i]
    mass, b = 0.0, 0
    for j in range(probabilities.size):
        p = probabilities[j]
        while b <= _BINS and mass + histogram[b] < p:
            mass += histogram[b]
            b += 1
        roomy = histogram[b] < min(0.4 * min(p, 1 - p), 0.05) and mass > 0 and mass + histogram[b] < 1 - 1e-9
        if x.size >= _FEW and 0 < b <= _BINS and roomy:
            out[2 + j] = mean + (b + (p - mass) / histogram[b] - (_BINS / 2 + 1)) / scale
        else:
            out[2 + j] = _select(x, weights, bins, b, p - mass)


@kernel
def describe_block(values: Floats, weights: Floats, starts: NDArray[np.int64], probabilities: Floats) -> Floats:
    """`describe` for each fit and each row of values (Q, total): (fits, Q, 2 + probabilities). NaN without draws."""
    out = np.full((starts.size - 1, values.shape[0], 2 + probabilities.size), np.nan)
    for r in range(starts.size - 1):
        first, last = starts[r], starts[r + 1]
        bins = np.empty(last - first, np.int32)
        for q in range(values.shape[0] if last > first else 0):
            describe(values[q, first:last], weights[first:last], probabilities, out[r, q], bins)
    return out


def highest_density(x: Floats, weights: Floats, level: float) -> tuple[float, float]:
    """The shortest interval between two draws that holds more than `level` of the weight."""
    order = np.argsort(x)
    x, mass = x[order], np.cumsum(weights[order])
    ends = np.searchsorted(mass, mass - weights[order] + level + 1e-12, side="right")
    firsts = np.flatnonzero(ends < x.size)
    if not firsts.size or np.isnan(x[-1]):
        return x[0], x[-1]
    best = firsts[np.argmin(x[ends[firsts]] - x[firsts])]
    return x[best], x[ends[best]]


@inline
def _share_error(x: Floats, weights: Floats, threshold: float, totals: Floats) -> float:
    """The standard error of P(x < threshold), from how much it differs between the groups."""
    size, overall, squares, products, own = x.size // GROUPS, 0.0, 0.0, 0.0, 0.0
    for g in range(GROUPS):
        part, weight, below = x[g * size : (g + 1) * size], weights[g * size : (g + 1) * size], 0.0
        for i in range(size):
            below += weight[i] if part[i] < threshold else 0.0
        overall, squares = overall + below, squares + below * below
        products, own = products + below * totals[g], own + totals[g] ** 2
    return math.sqrt(max(squares - 2 * overall * products + overall * overall * own, 0.0) * GROUPS / (GROUPS - 1))


@kernel
def _independent_error(x: Floats, weights: Floats, threshold: float, share: float) -> float:
    """The standard error that P(x < threshold) would have if the draws were independent."""
    total = 0.0
    for i in range(x.size):
        total += (weights[i] * (1 - share if x[i] < threshold else share)) ** 2
    return math.sqrt(total)


@kernel
def quantile_errors(draws: Floats, weights: Floats, level: float, doubt: float = -np.inf) -> Floats:
    """Monte Carlo errors (d, 3) of each row's lower limit, median and upper limit, as multiples of one draw's.

    So N independent draws of a normal posterior give 1 / √N. A limit in a tail that is longer than a normal's
    counts for more, by that ratio, so that the figure also bounds the error in posterior SDs.

    In a long tail a few heavy weights set the error, and the groups often agree because all of them missed those.
    So the error of independent draws, which is far less noisy, is a floor, in a multiple that rises with the ratio
    and with `doubt` (0 to 1; by default there is no floor).
    """
    tail = (1 - level) / 2
    inner = min(4 * tail, (tail + 0.5) / 2)
    probabilities = np.array([tail / 2, tail, inner, 0.5, 1 - inner, 1 - tail, 1 - tail / 2])
    normal_width = normal_quantile(inner) - normal_quantile(tail / 2)
    errors, out, bins = np.empty((draws.shape[0], 3)), np.empty(9), np.empty(weights.size, np.int32)
    totals, size = np.empty(GROUPS), weights.size // GROUPS
    for g in range(GROUPS):
        totals[g] = weights[g * size : (g + 1) * size].sum()
    for j in range(draws.shape[0]):
        describe(draws[j], weights, probabilities, out, bins)
        for side in range(3):
            p, stretch = probabilities[1 + 2 * side], 1.0
            if side != 1:
                stretch = (out[4 + 2 * side] - out[2 + 2 * side]) / (normal_width * out[1])
            # A limit may be one heavy draw, which must then count as in the tail.
            limit = np.nextafter(out[3], np.inf) if side == 0 else out[3 + 2 * side]
            error = _share_error(draws[j], weights, limit, totals)
            share = min(doubt + max(1.5 * (stretch - 1.2), 0.0), 1.0)
            if side != 1 and share > 0:
                floor = _FLOOR * share * _independent_error(draws[j], weights, limit, p)
                error = floor if floor > error else error
            error /= math.sqrt(p * (1 - p))
            errors[j, side] = error * (1.0 if stretch < 1 else stretch)  # in this order, NaN stays NaN
    return errors


@kernel
def limit_reach(draws: Floats, weights: Floats, level: float, errors: float) -> float:
    """The furthest, in SDs, that a limit of draws (d, N) moves when its share is off by so many of its standard errors
    (Woodruff 1952). Between two peaks that is far more than the density nearby would suggest."""
    tails = np.array([(1 - level) / 2, (1 + level) / 2])
    own, moved, bins = np.empty(4), np.empty(4), np.empty(weights.size, np.int32)
    totals = weights.reshape(GROUPS, -1).sum(axis=1)
    reach = 0.0
    for x in draws:
        describe(x, weights, tails, own, bins)
        for side in range(2):
            limit, p = own[2 + side], tails[side]
            error = max(_share_error(x, weights, limit, totals), _independent_error(x, weights, limit, p))
            step = min(errors * error, 0.9 * tails[0])
            describe(x, weights, np.array([p - step, p + step]), moved, bins)
            reach = max(reach, (limit - moved[2]) / own[1], (moved[3] - limit) / own[1])
    return reach
