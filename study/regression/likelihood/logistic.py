"""The cumulative logit's log-likelihood in single precision, sixteen values to a vector.

With e = exp(η), a row between the thresholds b and a has P = e (1 - exp(b - a)) / ((1 + e exp(-a)) (e + exp(b))):
one exponential and one logarithm, and no division. It overflows where the general form does not, so a draw beyond its
range gets NaN, for the caller to evaluate in that form. All is in bits: in units of log 2.
"""

import math

import numpy as np
from numpy.typing import NDArray

from study.jit import inline, kernel
from study.jit.special import LOG_2, exp, polynomial, single_exp2, single_log2
from study.jit.vectors import Floats, Integers, add_multiple, copy, fill
from study.regression.families.links import gap_terms
from study.regression.likelihood.rows import OFFSET, WEIGHT, X
from study.regression.likelihood.sums import Layout, pair, predictor_over_draws, predictor_over_rows

_RANGE = 40.0  # of η and the thresholds, so that a product of three powers stays below 2¹²⁶
_RUN = 64  # rows summed in single precision before the sum moves to double
_TILE = 512
_NARROW = tuple(np.float32((-1) ** k / math.factorial(k + 1)) for k in range(7))  # (1 - exp(-x)) / x
_ETA, _UPPER, _LOWER, _SUM, _REACH = range(0, 5 * _TILE, _TILE)  # places in one array, which LLVM can see apart


@inline
def padded(size: int) -> int:
    """With rows of no weight up to this many, a vectorised loop has no scalar end."""
    return -(-size // 32) * 32


@inline
def _row(eta: np.float32, upper: np.float32, lower: np.float32) -> np.float32:
    """log P but for its gap's term, given exp(-a) and exp(b)."""
    e = single_exp2(eta)
    return eta - single_log2((np.float32(1) + e * upper) * (e + lower))


@inline
def _powers(work: NDArray, place: int, sign: float, draws: Floats, slot: int, first: int, size: int) -> None:
    """Write exp(sign τ) for a tile of one threshold's draws, or 0 if the category has no threshold on this side."""
    powers, reach = work[place : place + size], work[_REACH:]
    if slot < 0:
        fill(powers, 0.0)
        return
    cut = draws[slot, first:]
    for r in range(size):
        powers[r] = cut[r] * (sign / LOG_2)
    for r in range(size):
        reach[r], powers[r] = max(reach[r], abs(powers[r])), single_exp2(powers[r])


@kernel
def add_gap_terms(total: Floats, weight: float, upper: Floats, lower: Floats) -> None:
    """Add weight × log(1 - exp(lower - upper)). A narrow gap takes a series, since the difference would cancel."""
    terms, tiny = np.empty(total.size if weight else 0, np.float32), np.float32(1e-37)
    for r in range(terms.size):
        terms[r] = upper[r] - lower[r]
    for r in range(terms.size):
        gap = min(terms[r], np.float32(_RANGE))
        rest = (
            gap * polynomial(gap, _NARROW)
            if gap < np.float32(0.5)
            else np.float32(1) - single_exp2(gap * np.float32(-1 / LOG_2))
        )
        terms[r] = single_log2(rest) if gap > tiny else np.float32(-np.inf)
    add_multiple(total[: terms.size], weight * LOG_2, terms)


@kernel
def logistic_over_draws(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
    """The log-likelihood (N,) at draws (d, N). η is in single precision, so nearly collinear columns can spoil it."""
    slope, slots, _, _ = layout
    out, work = np.zeros(draws.shape[1]), np.empty(5 * _TILE, np.float32)
    slopes, row = np.empty((rows.shape[0] - X, _TILE), np.float32), np.empty((rows.shape[0], 1), np.float32)
    for first in range(0, out.size, _TILE):
        total = out[first : first + _TILE]
        size = total.size
        fill(work[_SUM:], 0.0)
        for j in range(slopes.shape[0]):
            copy(slopes[j, :size], draws[slope + j, first:])
        for k in range(bounds.size - 1):
            if bounds[k] == bounds[k + 1]:
                continue
            _powers(work, _UPPER, -1.0, draws, slots[k, 0], first, size)
            _powers(work, _LOWER, 1.0, draws, slots[k, 1], first, size)
            if slots[k, 0] >= 0 and slots[k, 1] >= 0:
                weight = rows[WEIGHT, bounds[k] : bounds[k + 1]].sum()
                add_gap_terms(total, weight, draws[slots[k, 0], first:], draws[slots[k, 1], first:])
            for i in range(bounds[k], bounds[k + 1]):
                for j in range(OFFSET, rows.shape[0]):
                    row[j, 0] = rows[j, i] / LOG_2
                predictor_over_draws(work[:size], row, 0, slopes, 0, 0)
                own = np.float32(rows[WEIGHT, i] * LOG_2)
                for r in range(size):
                    work[_SUM + r] += own * _row(work[_ETA + r], work[_UPPER + r], work[_LOWER + r])
                    work[_REACH + r] = max(work[_REACH + r], abs(work[_ETA + r]))
                if (i - bounds[0]) % _RUN == _RUN - 1 or i == bounds[-1] - 1:
                    for r in range(size):
                        total[r], work[_SUM + r] = total[r] + work[_SUM + r], 0
        for r in range(size):
            total[r] = total[r] if work[_REACH + r] < _RANGE else np.nan
    return out


@kernel
def logistic_over_rows(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
    """The log-likelihood (N,) at a few draws (d, N). η is summed in double precision, so no row's term is off by more
    than 1e-5."""
    slope, slots, fixed, _ = layout
    out, points = np.zeros(draws.shape[1]), draws.T.copy()
    eta, bits, weights = np.empty(_TILE), np.empty(_TILE, np.float32), np.empty(_TILE, np.float32)
    for k in range(bounds.size - 1):
        for first in range(bounds[k], bounds[k + 1], _TILE):
            size = min(_TILE, bounds[k + 1] - first)
            whole, weight = padded(size), rows[WEIGHT, first : first + size].sum()
            copy(weights[:size], rows[WEIGHT, first:])
            weights[size:whole], eta[size:whole] = 0, 0
            for r in range(out.size):
                a, b = pair(points[r], slots[k], fixed[k])
                upper, lower, total, beyond = np.float32(exp(-a)), np.float32(exp(b)), np.float32(0), np.float32(0)
                predictor_over_rows(eta[:size], rows, first, points[r], slope)
                for i in range(whole):
                    bits[i] = eta[i] / LOG_2
                for i in range(whole):
                    total += weights[i] * _row(bits[i], upper, lower)
                    beyond += np.float32(0) if abs(bits[i]) < np.float32(_RANGE) else np.float32(1)
                inside = beyond == 0 and max(upper, lower) < 2**_RANGE
                out[r] += total * LOG_2 + weight * gap_terms(a - b)[1] if inside else np.nan
    return out
