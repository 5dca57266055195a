"""A family's terms, summed over rows: for many draws at once, or with derivatives at one point.

Parameters are a vector θ, whose slopes start at `slope`. Stratum k takes its a and b from θ[slots[k]]; a negative
slot stands for the constant fixed[k]. See `study.regression.likelihood.rows` for rows, segments and strata.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.jit import inline, kernel, named
from study.jit.vectors import TILE, Floats, Integers, add_combination, add_dots, add_multiple, copy, fill
from study.regression.families.family import Terms
from study.regression.likelihood.rows import OFFSET, TRIALS, WEIGHT, X, Y

Layout = tuple[int, Integers, Floats, Floats]  # slope, slots (strata, 2), fixed (strata, 2), recorded (K, K)


@dataclass(frozen=True)
class Sums:
    """The kernels of one likelihood. Each takes (rows, bounds, layout) and then:

    over_draws: draws (d, N), for one segment's bounds; gives the log-likelihood (N,). The inner loop is over draws.
    over_rows: the same, with the inner loop over rows, which is the faster for a few draws.
    derivatives: segments (M,), theta (M, d), scores; gives values (M,), gradients (M, d) and Hessians (M, d, d).
        If `scores` is (d, total) and not empty, each row's weighted gradient is added to it.
    gradients: as `over_draws`, for at most TILE draws; gives the gradients (d, N). A misread ordinal outcome has none.
    """

    over_draws: Callable[..., Floats]
    over_rows: Callable[..., Floats]
    derivatives: Callable[..., tuple[Floats, Floats, Floats]]
    gradients: Callable[..., Floats] | None = None


@inline
def predictor_over_rows(eta: Floats, rows: Floats, first: int, theta: Floats, slope: int) -> None:
    """η = offset + xᵀβ for a tile of rows, under one θ."""
    copy(eta, rows[OFFSET, first:])
    add_combination(eta, theta[slope : slope + rows.shape[0] - X], rows, X, first)


@inline
def predictor_over_draws(eta: NDArray, rows: NDArray, i: int, draws: NDArray, first: int, slope: int) -> None:
    """η = offset + xᵀβ for row i, under a tile of draws. Three predictors a pass, since a pass costs more in loads and
    stores than in arithmetic."""
    p, offset = rows.shape[0] - X, rows[OFFSET, i]
    if p == 0:
        fill(eta, offset)
    for j in range(0, p, 3):
        second, third = min(j + 1, p - 1), min(j + 2, p - 1)
        x0, x1, x2 = rows[X + j, i], rows[X + second, i] * (j + 1 < p), rows[X + third, i] * (j + 2 < p)
        b0, b1, b2 = draws[slope + j, first:], draws[slope + second, first:], draws[slope + third, first:]
        if j == 0:
            for r in range(eta.size):
                eta[r] = offset + x0 * b0[r] + x1 * b1[r] + x2 * b2[r]
        else:
            for r in range(eta.size):
                eta[r] += x0 * b0[r] + x1 * b1[r] + x2 * b2[r]


@kernel
def add_slope_terms(
    rows: Floats, first: int, size: int, slope: int, work: Floats, gradient: Floats, hessian: Floats, scores: Floats
) -> None:
    """Add a tile's terms among the slopes. work[0] and work[1] hold its derivatives by η; work[2] is scratch."""
    by_eta, curvature, product, p = work[0, :size], work[1, :size], work[2, :size], rows.shape[0] - X
    add_dots(gradient[slope : slope + p], by_eta, rows, X, first)
    for j in range(p):
        column = rows[X + j, first : first + size]
        for i in range(size):
            product[i] = curvature[i] * column[i]
        add_dots(hessian[slope + j, slope : slope + j + 1], product, rows, X, first)
        for m in range(j):
            hessian[slope + m, slope + j] = hessian[slope + j, slope + m]
        if scores.size:
            score = scores[slope + j, first : first + size]
            for i in range(size):
                score[i] += by_eta[i] * column[i]


@kernel
def add_other_terms(
    rows: Floats,
    first: int,
    slope: int,
    slot: int,
    by: Floats,
    cross: Floats,
    gradient: Floats,
    hessian: Floats,
    scores: Floats,
) -> None:
    """Add a tile's gradient for the parameter `slot`, and its cross terms with the slopes (`cross` is by it and η)."""
    gradient[slot] += by.sum()
    add_dots(hessian[slot, slope : slope + rows.shape[0] - X], cross, rows, X, first)
    for j in range(rows.shape[0] - X):
        hessian[slope + j, slot] = hessian[slot, slope + j]
    if scores.size:
        add_multiple(scores[slot, first : first + by.size], 1.0, by)


@inline
def _corners(recorded: Floats) -> tuple[float, float, float, float]:
    return recorded[0, 0], recorded[0, 1], recorded[1, 0], recorded[1, 1]


@inline
def pair(theta: Floats, slots: Integers, fixed: Floats) -> tuple[float, float]:
    return (theta[slots[0]] if slots[0] >= 0 else fixed[0]), (theta[slots[1]] if slots[1] >= 0 else fixed[1])


@inline
def _pairs(pairs: Floats, size: int, draws: Floats, first: int, slots: Integers, fixed: Floats) -> None:
    """Write one stratum's a and b, for a tile of draws, to pairs[0] and pairs[1]."""
    for side in range(2):
        if slots[side] >= 0:
            copy(pairs[side, :size], draws[slots[side], first:])
        else:
            fill(pairs[side, :size], fixed[side])


def _over_draws(terms: Terms) -> Callable[..., Floats]:
    shared, value, (along_a, along_b) = terms.shared, terms.value, terms.direction

    @kernel
    @named(terms.tag)
    def over_draws(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
        """Σᵢ wᵢ value(aᵢ, bᵢ) at draws (d, N)."""
        slope, slots, fixed, recorded = layout
        out, work, corners = np.empty(draws.shape[1]), np.empty((6, TILE)), _corners(recorded)
        for first in range(0, out.size, TILE):
            size = min(TILE, out.size - first)
            a, b, s, t, eta, total = work[0], work[1], work[2], work[3], work[4], work[5]
            fill(total, 0.0)
            for k in range(bounds.size - 1):
                if bounds[k] == bounds[k + 1]:
                    continue
                _pairs(work, size, draws, first, slots[k], fixed[k])
                for r in range(size):
                    s[r], t[r] = shared(a[r], b[r])
                for i in range(bounds[k], bounds[k + 1]):
                    predictor_over_draws(eta[:size], rows, i, draws, first, slope)
                    y, trials, weight = rows[Y, i], rows[TRIALS, i], rows[WEIGHT, i]
                    for r in range(size):
                        upper, lower = a[r] + along_a * eta[r], b[r] + along_b * eta[r] if along_b else b[r]
                        total[r] += weight * value(y, trials, upper, lower, s[r], t[r], corners)
            copy(out[first : first + size], total)
        return out

    return over_draws


def _gradients(terms: Terms) -> Callable[..., Floats]:
    shared, slopes, (along_a, along_b) = terms.shared, terms.slopes, terms.direction

    @kernel
    @named(terms.tag)
    def gradients(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
        """Σᵢ wᵢ (by_a da/dθ + by_b db/dθ) at draws (d, N)."""
        slope, slots, fixed, recorded = layout
        out, work, corners, size = np.zeros_like(draws), np.empty((7, TILE)), _corners(recorded), draws.shape[1]
        flat, eta = work.reshape(-1), work[6, :size]  # as in `derivatives`
        for k in range(bounds.size - 1):
            _pairs(work, size, draws, 0, slots[k], fixed[k])
            for r in range(size):
                flat[2 * TILE + r], flat[3 * TILE + r] = shared(flat[r], flat[TILE + r])
                flat[4 * TILE + r] = flat[5 * TILE + r] = 0.0
            for i in range(bounds[k], bounds[k + 1]):
                predictor_over_draws(eta, rows, i, draws, 0, slope)
                y, trials, weight = rows[Y, i], rows[TRIALS, i], rows[WEIGHT, i]
                for r in range(size):
                    a, b, x = flat[r], flat[TILE + r], flat[6 * TILE + r]
                    upper, lower = a + along_a * x, b + along_b * x if along_b else b
                    by_a, by_b, _, _, _ = slopes(
                        y, trials, upper, lower, flat[2 * TILE + r], flat[3 * TILE + r], corners
                    )
                    flat[4 * TILE + r] += weight * by_a
                    flat[5 * TILE + r] += weight * by_b
                    flat[6 * TILE + r] = weight * (along_a * by_a + along_b * by_b)
                for j in range(rows.shape[0] - X):
                    add_multiple(out[slope + j], rows[X + j, i], eta)
            for side in range(2):
                if slots[k, side] >= 0:
                    add_multiple(out[slots[k, side]], 1.0, work[4 + side])
        return out

    return gradients


@kernel
def bound_normals(rows: Floats, bounds: Integers, layout: Layout, draws: Floats, low: float, high: float) -> Floats:
    """For each draw, the design's row whose predictor lies furthest outside (low, high), or zeros: (d, N)."""
    slope, slots, fixed, _ = layout
    out, size = np.zeros_like(draws), draws.shape[1]
    pairs, eta, worst, chosen = np.empty((2, size)), np.empty(size), np.zeros(size), np.full(size, -1)
    _pairs(pairs, size, draws, 0, slots[0], fixed[0])
    for i in range(bounds[0], bounds[-1]):
        predictor_over_draws(eta, rows, i, draws, 0, slope)
        for r in range(size):
            beyond = max(low - pairs[0, r] - eta[r], pairs[0, r] + eta[r] - high)
            worst[r], chosen[r] = (beyond, i) if beyond > worst[r] else (worst[r], chosen[r])
    for r in range(size):
        if chosen[r] < 0:
            continue
        out[:slope, r] = 1.0
        copy(out[slope : slope + rows.shape[0] - X, r], rows[X:, chosen[r]])
    return out


def _over_rows(terms: Terms) -> Callable[..., Floats]:
    shared, value, (along_a, along_b) = terms.shared, terms.value, terms.direction

    @kernel
    @named(terms.tag)
    def over_rows(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
        """Σᵢ wᵢ value(aᵢ, bᵢ) at a few draws (d, N)."""
        slope, slots, fixed, recorded = layout
        out, eta, corners = np.zeros(draws.shape[1]), np.empty(TILE), _corners(recorded)
        for k in range(bounds.size - 1):
            for first in range(bounds[k], bounds[k + 1], TILE):
                size = min(TILE, bounds[k + 1] - first)
                y, trials, weight = rows[Y, first:], rows[TRIALS, first:], rows[WEIGHT, first:]
                for r in range(out.size):
                    a, b = pair(draws[:, r], slots[k], fixed[k])
                    (s, t), total = shared(a, b), 0.0
                    predictor_over_rows(eta[:size], rows, first, draws[:, r], slope)
                    for i in range(size):
                        upper, lower = a + along_a * eta[i], b + along_b * eta[i] if along_b else b
                        total += weight[i] * value(y[i], trials[i], upper, lower, s, t, corners)
                    out[r] += total
        return out

    return over_rows


def _derivatives(terms: Terms) -> Callable[..., Any]:
    shared, value, slopes, (along_a, along_b) = terms.shared, terms.value, terms.slopes, terms.direction

    @kernel
    @named(terms.tag)
    def derivatives(
        rows: Floats, bounds: Integers, layout: Layout, segments: Integers, theta: Floats, scores: Floats
    ) -> Any:
        """The same sum with its gradient and Hessian at theta (M, d), by the chain rule through a, b and η."""
        slope, slots, fixed, recorded = layout
        count, d = theta.shape
        values, gradients, hessians = np.zeros(count), np.zeros((count, d)), np.zeros((count, d, d))
        work, eta, corners = np.empty((7, TILE)), np.empty(TILE), _corners(recorded)
        flat = work.reshape(-1)  # one array at fixed distances, which LLVM can see do not overlap
        for m in range(count):
            edges, gradient, hessian = bounds[segments[m]], gradients[m], hessians[m]
            for k in range(edges.size - 1):
                a, b = pair(theta[m], slots[k], fixed[k])
                (s, t), total, sum_aa, sum_ab, sum_bb = shared(a, b), 0.0, 0.0, 0.0, 0.0
                for first in range(edges[k], edges[k + 1], TILE):
                    size = min(TILE, edges[k + 1] - first)
                    y, trials, weight = rows[Y, first:], rows[TRIALS, first:], rows[WEIGHT, first:]
                    predictor_over_rows(eta[:size], rows, first, theta[m], slope)
                    for i in range(size):
                        upper, lower, w = a + along_a * eta[i], b + along_b * eta[i] if along_b else b, weight[i]
                        total += w * value(y[i], trials[i], upper, lower, s, t, corners)
                        by_a, by_b, aa, ab, bb = slopes(y[i], trials[i], upper, lower, s, t, corners)
                        sum_aa, sum_ab, sum_bb = sum_aa + w * aa, sum_ab + w * ab, sum_bb + w * bb
                        cross_a, cross_b = w * (along_a * aa + along_b * ab), w * (along_a * ab + along_b * bb)
                        flat[i], flat[TILE + i] = (
                            w * (along_a * by_a + along_b * by_b),
                            along_a * cross_a + along_b * cross_b,
                        )
                        flat[3 * TILE + i], flat[4 * TILE + i] = w * by_a, w * by_b
                        flat[5 * TILE + i], flat[6 * TILE + i] = cross_a, cross_b
                    add_slope_terms(rows, first, size, slope, work, gradient, hessian, scores)
                    for side in range(2):
                        if slots[k, side] >= 0:
                            by, cross = work[3 + side, :size], work[5 + side, :size]
                            add_other_terms(rows, first, slope, slots[k, side], by, cross, gradient, hessian, scores)
                values[m] += total
                _add_pair(hessian, slots[k, 0], slots[k, 1], sum_aa, sum_ab, sum_bb)
        return values, gradients, hessians

    return derivatives


@inline
def _add_pair(hessian: Floats, a: int, b: int, aa: float, ab: float, bb: float) -> None:
    """Add the second derivatives by a and b to their slots of the Hessian (d, d)."""
    if a >= 0:
        hessian[a, a] += aa
    if b >= 0:
        hessian[b, b] += bb
    if a >= 0 and b >= 0:
        hessian[a, b] += ab
        hessian[b, a] += ab


def sum_terms(terms: Terms) -> Sums:
    return Sums(_over_draws(terms), _over_rows(terms), _derivatives(terms), _gradients(terms))
