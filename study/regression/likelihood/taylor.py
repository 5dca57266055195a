"""A log-likelihood's expansion about one point, at many draws. For a linear model the second order is all there is."""

import math

import numpy as np

from study.inference.likelihood import Derivatives
from study.jit import inline, kernel
from study.jit.special import LOG_ROOT_2PI, log
from study.jit.vectors import TILE, Floats, Integers, add_combination, fill
from study.regression.families.links import gap_terms
from study.regression.likelihood.rows import WEIGHT


@inline
def lower_form(matrix: Floats) -> Floats:
    """In place: the lower triangle becomes that of the same quadratic form with nothing above the diagonal."""
    for j in range(matrix.shape[0]):
        for m in range(j):
            matrix[j, m] *= 2
    return matrix


@kernel
def _add_expansion(out: Floats, draws: Floats, centre: Floats, value: float, gradient: Floats, hessian: Floats) -> None:
    """Add value + gᵀδ + δᵀHδ / 2 to out (N,), for δ = draws - centre in as many parameters as the gradient has."""
    offsets, inner, form = np.empty((gradient.size, TILE)), np.empty(TILE), lower_form(hessian / 2)
    for first in range(0, out.size, TILE):
        total = out[first : first + TILE]
        for j in range(gradient.size):
            offset, source, middle, sums = offsets[j], draws[j, first:], centre[j], inner[: total.size]
            for i in range(total.size):
                offset[i] = source[i] - middle
            fill(sums, gradient[j])
            add_combination(sums, form[j, : j + 1], offsets, 0, 0)
            for i in range(total.size):
                total[i] += sums[i] * offset[i]
        for i in range(total.size):
            total[i] += value


@kernel
def add_quadratic(out: Floats, draws: Floats, centre: Floats, known: Derivatives, own: Derivatives) -> Floats:
    """Add the second-order expansion about `centre` of the difference between two functions."""
    _add_expansion(out, draws, centre, known[0][0] - own[0][0], known[1][0] - own[1][0], known[2][0] - own[2][0])
    return out


@kernel
def linear_likelihood(weights: Floats, centre: Floats, known: Derivatives, draws: Floats) -> Floats:
    """A linear model's log-likelihood (N,): -SS(β) / (2σ²) - Σw log(σ √(2π)), where σ is the last parameter.

    At the centre's σ the expansion in the coefficients is exact, and so gives the sum of squares SS.
    """
    out, sigma, sigmas, weight = np.zeros(draws.shape[1]), centre[-1], draws[-1], weights.sum()
    squares = known[0][0] + weight * (math.log(sigma) + LOG_ROOT_2PI)
    _add_expansion(out, draws, centre, squares, known[1][0, :-1].copy(), known[2][0, :-1, :-1].copy())
    for i in range(out.size):
        value = out[i] * (sigma / sigmas[i]) ** 2 - weight * (log(sigmas[i]) + LOG_ROOT_2PI)
        out[i] = value if sigmas[i] > 0 else -np.inf
    return out


@kernel
def cubic(centre: Floats, known: Derivatives, thirds: Floats, draws: Floats) -> Floats:
    """value + gᵀδ + δᵀHδ / 2 + T[δ, δ, δ] / 6 for δ = draws (d, N) - centre, and T = `thirds` (d, d, d)."""
    out, inner = np.full(draws.shape[1], known[0][0]), np.empty(draws.shape[1])
    for j in range(centre.size):
        second, third = known[2][0, j, : j + 1].copy(), thirds[j, : j + 1, : j + 1].copy()
        second[j], third[j, j] = second[j] / 2, third[j, j] / 3
        for m in range(j):
            third[j, m] /= 2
        fill(inner, 0.0)
        _add_expansion(inner, draws, centre, known[1][0, j], second, third)
        own, middle = draws[j], centre[j]
        for i in range(out.size):
            out[i] += (own[i] - middle) * inner[i]
    return out


@kernel
def mend_gaps(out: Floats, rows: Floats, bounds: Integers, slots: Integers, centre: Floats, draws: Floats) -> Floats:
    """Put log(1 - exp(-gap)) in place of its cubic, for the rows between two thresholds: under every link it is the
    part that falls without end as their gap closes.
    """
    for k in range(1, bounds.size - 2):
        weight, upper, lower = rows[WEIGHT, bounds[k] : bounds[k + 1]].sum(), draws[slots[k, 0]], draws[slots[k, 1]]
        gap = centre[slots[k, 0]] - centre[slots[k, 1]]
        level, q = gap_terms(gap)[1], 1 / math.expm1(gap)
        for i in range(out.size if weight else 0):
            x = upper[i] - lower[i] - gap
            series = level + q * x * (1 - (1 + q) * x * (1 / 2 - (1 + 2 * q) * x / 6))
            out[i] += weight * (gap_terms(gap + x)[1] - series)
    return out
