"""A shortcut to the cumulative logit's log-likelihood at many draws, in single precision.

With e = exp(η), a row between the thresholds b and a has P = e (1 - exp(b - a)) / ((1 + e exp(-a)) (e + exp(b))):
one exponential and one logarithm, no division, sixteen draws to a vector. It overflows where the general form does
not, so draws beyond its range are handed back; and like every shortcut it is checked against that form in each fit.
"""

import math

import numpy as np

from study.jit import kernel
from study.jit.special import exp, single_exp2, single_log2
from study.models.links import gap_terms
from study.models.rows import TILE, WEIGHT, Floats, Integers, X, copy
from study.models.sums import Layout, predictor_over_draws

_RANGE = 40.0  # of η and the thresholds in units of log 2, so that a product of three powers stays below 2¹²⁶
_RUN = 64  # rows summed in single precision before the sum moves to double


@kernel
def logistic_over_draws(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> tuple[Floats, Integers]:
    """As `Sums.over_draws`, with the indices of the draws whose values are not valid."""
    slope, slots, fixed, _ = layout
    out, beyond, count, bits = np.zeros(draws.shape[1]), np.empty(draws.shape[1], np.int64), 0, 1 / math.log(2)
    slopes, row = np.empty((rows.shape[0] - X, TILE), np.float32), np.empty((rows.shape[0], 1), np.float32)
    work, ends, one = np.empty(5 * TILE, np.float32), np.empty((2, TILE)), np.float32(1)
    eta, upper, lower, run, reach = 0, TILE, 2 * TILE, 3 * TILE, 4 * TILE  # places in `work`
    for first in range(0, out.size, TILE):
        total = out[first : first + TILE]
        work[run:] = 0
        for j in range(slopes.shape[0]):
            copy(slopes[j, : total.size], draws[slope + j, first:])
        for k in range(bounds.size - 1):
            weight = rows[WEIGHT, bounds[k] : bounds[k + 1]].sum()
            if weight == 0:
                continue
            for side in range(2):
                if slots[k, side] < 0:
                    ends[side] = fixed[k, side]
                    continue
                end = draws[slots[k, side], first:]
                for r in range(total.size):
                    ends[side, r], work[reach + r] = end[r], max(work[reach + r], np.float32(abs(end[r]) * bits))
            for r in range(total.size):
                work[upper + r], work[lower + r] = exp(-ends[0, r]), exp(ends[1, r])
                total[r] += weight * gap_terms(ends[0, r] - ends[1, r])[1]
            for i in range(bounds[k], bounds[k + 1]):
                for j in range(rows.shape[0]):
                    row[j, 0] = rows[j, i] * bits
                predictor_over_draws(work[: total.size], row, 0, slopes, 0, 0)
                own = np.float32(rows[WEIGHT, i] / bits)
                for r in range(total.size):
                    x = work[eta + r]
                    e = single_exp2(x)
                    work[run + r] += own * (x - single_log2((one + e * work[upper + r]) * (e + work[lower + r])))
                    work[reach + r] = max(work[reach + r], abs(x))
                if (i - bounds[k]) % _RUN == _RUN - 1 or i == bounds[k + 1] - 1:
                    for r in range(total.size):
                        total[r] += work[run + r]
                        work[run + r] = 0
        for r in range(total.size):
            beyond[count] = first + r
            count += not work[reach + r] < _RANGE
    return out, beyond[:count]
