"""A shortcut to a log-likelihood: its exact second-order expansion, and the rest as a few weighted rows show it.

The rest is small only for a row whose linear predictor the data pin down. Where they do not, as in a rare or separated
category, the likelihood may be flat where the expansion falls steeply, and a tail would be cut off that no point
could reveal. So every such row is kept, and a loose threshold, intercept or auxiliary parameter rules the shortcut out.
"""

import math

import numpy as np

from study.jit import kernel
from study.jit.vectors import TILE, Floats, Integers, add_combination, fill
from study.regression.likelihood.rows import WEIGHT, X, sweep
from study.regression.likelihood.sums import Layout
from study.regression.likelihood.taylor import lower_form
from study.streams import uniform_pair

LOOSE = 0.3  # a variance on the link's scale: what three or four events leave


@kernel
def predictor_variances(
    rows: Floats, bounds: Integers, layout: Layout, theta: Floats, hessians: Floats
) -> tuple[Floats, float]:
    """The variance of each row's xᵀβ under the likelihood alone, or no values if another parameter is loose; and the
    greatest variance among those rows and parameters.

    An auxiliary parameter's is relative to its square.
    """
    (slope, slots, _, _), d, p = layout, theta.size, rows.shape[0] - X
    auxiliary, swept = slots[0, 1], -hessians
    loosest, covariance = (0.0 if sweep(swept, d, np.zeros((1, d)))[0] < 0 else np.inf), -swept[0]
    for j in range(d):
        if not slope <= j < slope + p:
            variance = covariance[j, j] / (theta[j] ** 2 if j == auxiliary else 1.0)
            loosest = max(loosest, variance if variance > 0 else np.inf)
    variances, inner = np.zeros(bounds[-1] - bounds[0] if loosest < LOOSE else 0), np.empty(TILE)
    form = lower_form(covariance[slope : slope + p, slope : slope + p].copy())
    for first in range(0, variances.size, TILE):
        total, start = variances[first : first + TILE], bounds[0] + first
        for j in range(p):
            sums, column = inner[: total.size], rows[X + j, start:]
            fill(sums, 0.0)
            add_combination(sums, form[j, : j + 1], rows, X, start)
            for i in range(total.size):
                total[i] += sums[i] * column[i]
        over = 0
        for i in range(total.size):  # a count vectorises, and a maximum does not
            over += not total[i] <= loosest
        loosest = total.max() if over else loosest
    return variances, loosest


@kernel
def thin(
    rows: Floats, bounds: Integers, variances: Floats, p: int, size: int, key: int, replicate: int
) -> tuple[Floats, Integers]:
    """One segment's loose rows and about `size` others, weighted so that each stratum keeps its total weight.

    The others are a systematic sample with chances in proportion to weight × (1 + squared distance from the
    centre of p columns)^1.5, the size of a row's third derivatives. A row that is hit more than once is
    kept once, for all its hits.
    """
    start, strata, weight = bounds[0], bounds.size - 1, rows[WEIGHT, bounds[0] : bounds[-1]]
    reach, loose, scale = np.empty(weight.size), 0, p * weight.size / (variances.sum() + 1e-300)
    for i in range(reach.size):
        distance = 1 + scale * abs(variances[i])
        reach[i] = 0.0 if variances[i] > LOOSE else weight[i] * distance * math.sqrt(distance)
        loose += variances[i] > LOOSE
    chosen, weights = np.empty(size + loose + 3 * strata, np.int64), np.empty(size + loose + 3 * strata)
    edges, whole, count = np.zeros((1, strata + 1), np.int64), reach.sum(), 0
    for k in range(strata):
        first, last = bounds[k] - start, bounds[k + 1] - start
        total, owed = reach[first:last].sum(), weight[first:last].sum()
        step = total / max(np.rint(size * total / (whole + 1e-300)), 2.0)
        for i in range(first, last if loose else first):
            if reach[i] == 0:
                chosen[count], weights[count], owed, count = i, weight[i], owed - weight[i], count + 1
        left, sampled = step * uniform_pair(key, replicate, k, size)[0], count
        for i in range(first, last):
            left -= reach[i]
            if left < 0:
                hits = math.ceil(-left / step)
                left += hits * step
                chosen[count], weights[count], count = i, weight[i] * hits * step / reach[i], count + 1
        factor, edges[0, k + 1] = owed / weights[sampled:count].sum(), count
        for c in range(sampled, count):
            weights[c] *= factor
    kept = np.empty((rows.shape[0], count))
    for j in range(rows.shape[0]):
        for c in range(count):
            kept[j, c] = weights[c] if j == WEIGHT else rows[j, start + chosen[c]]
    return kept, edges
