"""Rows as the likelihood's kernels read them, and the kernels that arrange and thin them.

`rows` is (X + p, total): outcome, trials, offset and weight, then the centred predictors. A segment is a replicate,
or a cluster within one. Its rows are sorted into strata (an ordinal outcome's categories; else there is one), and
stratum k of segment s has the rows bounds[s, k] to bounds[s, k + 1].
"""

import math

import numpy as np

from study.jit import inline, kernel
from study.jit.vectors import TILE, Floats, Integers, add_dots, copy, dot

Y, TRIALS, OFFSET, WEIGHT, X = range(5)


@kernel
def positions(values: Floats, categories: Floats) -> Integers:
    """Each value's position among the categories, or -1."""
    found, first = np.full(values.size, -1, np.int64), categories[0]
    if (categories == first + np.arange(categories.size)).all():  # the usual case takes one pass
        for i in range(values.size):
            place = np.rint(values[i] - first)
            found[i] = (
                np.int64(place) if (place >= 0) & (place < categories.size) & (values[i] == first + place) else -1
            )
        return found
    for k in range(categories.size):
        category = categories[k]
        for i in range(values.size):
            found[i] = k if values[i] == category else found[i]
    return found


@kernel
def sort_into_strata(strata: Integers, starts: Integers, count: int) -> tuple[Integers, Integers]:
    """A stable counting sort within each segment: the source of each sorted row, and the bounds."""
    order, bounds = np.empty(strata.size, np.int64), np.zeros((starts.size - 1, count + 1), np.int64)
    place = np.empty(count, np.int64)
    for s in range(starts.size - 1):
        edges, own = bounds[s], strata[starts[s] : starts[s + 1]]
        for k in own:
            edges[np.uint64(k + 1)] += 1
        edges[0] = starts[s]
        for k in range(count):
            place[k] = edges[k]
            edges[k + 1] += edges[k]
        first = starts[s]
        for i in range(own.size):
            k = np.uint64(own[i])
            order[np.uint64(place[k])] = first + i
            place[k] += 1
    return order, bounds


@kernel
def gather(target: Floats, source: Floats, order: Integers) -> None:
    for i in range(order.size):
        target[i] = source[np.uint64(order[i])]


@kernel
def every_nth(rows: Floats, bounds: Integers, segments: Integers, step: int) -> tuple[Floats, Integers]:
    """Every `step`th row of these segments, weighted so that each stratum keeps its weight. Others are left empty."""
    edges, count = np.zeros_like(bounds), 0
    for s in segments:
        edges[s, 0] = count
        for k in range(bounds.shape[1] - 1):
            count = edges[s, k + 1] = count + (bounds[s, k + 1] - bounds[s, k] + step - 1) // step
    kept = np.empty((rows.shape[0], count))
    for s in segments:
        for k in range(bounds.shape[1] - 1):
            first, last, own = bounds[s, k], bounds[s, k + 1], slice(edges[s, k], edges[s, k + 1])
            for j in range(rows.shape[0]):
                copy(kept[j, own], rows[j, first:last:step])
            kept[WEIGHT, own] *= rows[WEIGHT, first:last].sum() / kept[WEIGHT, own].sum()
    return kept, edges


@kernel
def centre(rows: Floats, starts: Integers) -> Floats:
    """Subtract from each replicate's predictors their weighted means, and return those (replicates, p)."""
    means = np.zeros((starts.size - 1, rows.shape[0] - X))
    for r in range(starts.size - 1):
        weight = rows[WEIGHT, starts[r] : starts[r + 1]]
        total = weight.sum()
        for j in range(means.shape[1] if total > 0 else 0):
            column = rows[X + j, starts[r] : starts[r + 1]]
            mean = means[r, j] = dot(column, weight) / total
            for i in range(column.size):
                column[i] -= mean
    return means


@kernel
def moments(rows: Floats, extra: Floats, starts: Integers, centred: bool) -> tuple[Floats, Floats]:
    """Weighted means (replicates, p + 1) and second moments of the predictors and one more column."""
    replicates, p = starts.size - 1, rows.shape[0] - X
    means, products = np.zeros((replicates, p + 1)), np.zeros((replicates, p + 1, p + 1))
    columns, weighted = np.empty((p + 1, TILE)), np.empty(TILE)
    for r in range(replicates):
        start, stop = starts[r], starts[r + 1]
        total = rows[WEIGHT, start:stop].sum()
        for j in range(p + 1 if centred and total > 0 else 0):
            means[r, j] = dot(rows[X + j, start:stop] if j < p else extra[start:stop], rows[WEIGHT, start:stop]) / total
        for first in range(start, stop, TILE):
            size = min(TILE, stop - first)
            weight = rows[WEIGHT, first : first + size]
            for j in range(p + 1):
                source, column, mean = rows[X + j, first:] if j < p else extra[first:], columns[j], means[r, j]
                for i in range(size):
                    column[i] = source[i] - mean
                    weighted[i] = column[i] * weight[i]
                add_dots(products[r, j, : j + 1], weighted[:size], columns, 0, 0)
        for j in range(p + 1 if stop > start else 0):
            for m in range(j + 1):
                products[r, m, j] = products[r, j, m] = products[r, j, m] / total
    return means, products


@inline
def _variance_within(column: Floats, weight: Floats, middle: float, reach: float) -> tuple[float, float]:
    """The weighted mean and variance of the values within `reach` of `middle`."""
    total = mean = squares = 0.0
    for i in range(column.size):
        kept = weight[i] if abs(column[i] - middle) <= reach else 0.0
        total, mean = total + kept, mean + kept * column[i]
    mean /= total
    for i in range(column.size):
        squares += weight[i] * (column[i] - mean) ** 2 if abs(column[i] - middle) <= reach else 0.0
    return mean, squares / total


@kernel
def without_outliers(rows: Floats, starts: Integers) -> tuple[Floats, Floats]:
    """Each predictor's mean (R, p) once values beyond 3 SDs are dropped, again and again, and the factor by which
    that shrinks its SD. Dropping stops before it leaves a constant, as it would of a rare category's column.
    """
    means, factors = np.empty((starts.size - 1, rows.shape[0] - X)), np.ones((starts.size - 1, rows.shape[0] - X))
    for r in range(means.shape[0]):
        for j in range(means.shape[1]):
            column, weight = rows[X + j, starts[r] : starts[r + 1]], rows[WEIGHT, starts[r] : starts[r + 1]]
            means[r, j], variance = _variance_within(column, weight, 0.0, np.inf)
            for _ in range(20):
                mean, rest = _variance_within(column, weight, means[r, j], 3 * math.sqrt(variance))
                if not 1e-24 * mean * mean < rest < 0.8 * variance:
                    break
                means[r, j], factors[r, j], variance = mean, factors[r, j] * math.sqrt(variance / rest), rest
    return means, factors


@kernel
def sweep(products: Floats, count: int, means: Floats) -> Integers:
    """Sweep the first `count` columns of each matrix in place (Goodnight 1979), which regresses the rest on them.

    Afterwards a swept diagonal entry is -1 over that column's variance given the others. A column that the earlier
    ones determine, or that is constant but for rounding beside its mean, is zeroed. Returns the first such, or -1.
    """
    size, dependent = products.shape[1], np.full(products.shape[0], -1, np.int64)
    least = np.empty(size)
    for r in range(products.shape[0]):
        a = products[r]
        for k in range(count):
            least[k] = 1e-11 * a[k, k] + 1e-24 * means[r, k] ** 2
        for k in range(count):
            inverse = 1 / a[k, k] if a[k, k] > least[k] else 0.0
            if inverse == 0 and dependent[r] < 0:
                dependent[r] = k
            for i in range(size):
                for j in range(size):
                    if i != k and j != k:
                        a[i, j] -= a[i, k] * a[k, j] * inverse
            for i in range(size):
                a[i, k] = a[k, i] = a[i, k] * inverse
            a[k, k] = -inverse
    return dependent
