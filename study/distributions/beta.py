"""The distribution function and the quantiles of beta distributions whose shapes differ by row."""

import numpy as np
import scipy

from study.distributions.inversion import LEAST_SHAPE, MOST_SHAPE, follow, settle
from study.distributions.rowwise import LANES, Array, whole_vectors
from study.jit import inline, kernel
from study.jit.special import clamp, exp, lgamma, log, log1p, normal_quantile

WORK_ROWS = 8  # of LANES values, that `evaluate` needs


@inline
def _continued_fraction(out: Array, a: Array, b: Array, x: Array, work: Array) -> None:
    """I_x(a, b) a B(a, b) / (xᵃ (1 − x)ᵇ) by Wallis's recurrence, for x below (a + 1) / (a + b + 2).

    Each lane stops changing once it has converged, so its result does not depend on its neighbours.
    """
    for j in range(LANES):
        out[j] = work[j] = work[LANES + j] = 1 / (1 - (a[j] + b[j]) * x[j] / (a[j] + 1))
        work[2 * LANES + j] = 1.0
    for m in range(1, 1000):
        going = 0
        for j in range(LANES):
            c = a[j] + 2 * m
            scale = x[j] / ((c - 1) * c * (c + 1))
            even, odd = m * (b[j] - m) * (c + 1) * scale, -(a[j] + m) * (a[j] + b[j] + m) * (c - 1) * scale
            top, bottom = out[j] + even * work[j], 1 + even * work[LANES + j]
            norm = 1 / (bottom + odd)
            value = (top + odd * out[j]) * norm if work[2 * LANES + j] > 0 else out[j]
            moved = abs(value - out[j]) > 1e-10 * abs(value)
            out[j], work[j], work[LANES + j], work[2 * LANES + j] = value, top * norm, bottom * norm, 1.0 * moved
            going += moved
        if not going:
            return


@inline
def _log_gamma_cumulants(shape: float) -> tuple[float, float, float]:
    """Near enough for a guess: the first three of the log of a gamma variate."""
    near, far = 1 / shape, 1 / (shape + 0.5)
    return log(shape + 0.5) - near + far * far / 24, near * near + far, -2 * near * near * near - far * far


@kernel
def _mirror(u: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The same problems for p ≤ ½: 1 − x has the shapes swapped. Those are brought within range."""
    p, first, second = np.empty(u.size), np.empty(u.size), np.empty(u.size)
    for i in range(u.size):
        one, other, upper = clamp(a[i], LEAST_SHAPE, MOST_SHAPE), clamp(b[i], LEAST_SHAPE, MOST_SHAPE), u[i] > 0.5
        p[i] = min(u[i], 1 - u[i])
        first[i], second[i] = other if upper else one, one if upper else other
    return p, first, second


@kernel
def _unmirror(y: Array, u: Array, a: Array, b: Array) -> None:
    """Replace each y by its x, or by NaN if a shape was out of range."""
    for i in range(y.size):
        x = 1 / (1 + exp(y[i] if u[i] > 0.5 else -y[i]))
        y[i] = x if (min(a[i], b[i]) >= LEAST_SHAPE) & (max(a[i], b[i]) <= MOST_SHAPE) else np.nan


@kernel
def _guess(y: Array, p: Array, a: Array, b: Array) -> None:
    """Cornish and Fisher's."""
    for i in range(p.size):
        y[i] = normal_quantile(p[i])
    for i in range(p.size):
        one, other, z = _log_gamma_cumulants(a[i]), _log_gamma_cumulants(b[i]), y[i]
        variance = one[1] + other[1]
        y[i] = one[0] - other[0] + np.sqrt(variance) * z + (one[2] - other[2]) / variance * (z * z - 1) / 6


@kernel
def evaluate(state: Array, y: Array, a: Array, b: Array, work: Array) -> None:
    """Write log F, F over the density of y, and x to `state`, for LANES values of y = logit x.

    Past the middle, the continued fraction gives the upper tail.
    """
    g, w, x = state[0], state[1], state[2]
    near, far, point, fraction, density = work[0], work[1], work[2], work[3], work[4]
    for j in range(LANES):
        density[j] = lgamma(a[j] + b[j])
    for j in range(LANES):
        density[j] -= lgamma(a[j])
    for j in range(LANES):
        density[j] -= lgamma(b[j])
    for j in range(LANES):
        w[j] = exp(y[j])
    for j in range(LANES):
        density[j] += a[j] * y[j] - (a[j] + b[j]) * log1p(w[j])
    for j in range(LANES):
        low, rest = w[j] * (b[j] + 1) < a[j] + 1, 1 / (1 + w[j])
        x[j], g[j] = w[j] * rest, 1.0 if low else 0.0
        near[j], far[j], point[j] = a[j] if low else b[j], b[j] if low else a[j], x[j] if low else rest
    _continued_fraction(fraction, near, far, point, work[5:].reshape(-1))
    for j in range(LANES):
        ratio = fraction[j] / near[j]
        w[j] = ratio if g[j] > 0 else max(exp(-density[j]) - ratio, 1e-15 * ratio)
    for j in range(LANES):
        g[j] = density[j] + log(w[j])


@kernel
def _refine(y: Array, p: Array, a: Array, b: Array) -> Array:
    """Move each y = logit x towards the beta(a, b) quantile at p, in place. Gives how far each was (N,)."""
    distances, total = np.empty(p.size), np.empty(LANES)
    state, work = np.empty((4, LANES)), np.empty((WORK_ROWS, LANES))
    for start in range(0, p.size, LANES):
        own, first, second = y[start:], a[start:], b[start:]
        for j in range(LANES):
            total[j] = first[j] + second[j]
        evaluate(state, own, first, second, work)
        follow(own, distances[start:], p[start:], state, first, 1.0, total)
    return distances


def beta_by_row(u: Array, a: Array, b: Array) -> Array:
    padded = [whole_vectors(each) for each in (u, a, b)]
    mirrored, y = _mirror(*padded), np.empty(padded[0].size)
    _guess(y, *mirrored)
    settle(_refine, y, *mirrored)
    _unmirror(y, *padded)
    x = y[: u.size]
    if (rows := np.flatnonzero(np.isnan(x))).size:
        x[rows] = scipy.special.betaincinv(a[rows], b[rows], u[rows])
    return x
