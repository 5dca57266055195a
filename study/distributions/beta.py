"""Quantiles of beta distributions whose shapes differ by row, on the scale y = logit x.

The distribution function F is the dear part, so it is evaluated once, at a guess. From there the quantile follows a
differential equation in g = log F: dy/dg = w and dw/dg = w (1 − w (a − (a + b) x)), where w is F over its density.
"""

import numpy as np
import scipy

from study.distributions.rowwise import LANES, Array, pick, whole_vectors
from study.jit import inline, kernel
from study.jit.special import clamp, exp, lgamma, log, log1p, normal_quantile

LEAST_SHAPE, MOST_SHAPE = 0.2, 1e5  # for which the kernels are accurate; SciPy takes the others
_STRIDES = 3  # of Runge and Kutta's rule
_NEAR = 0.12  # a move in y or g that they follow to 1e-8
_ROUNDS = 8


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


@inline
def _rates(x: float, w: float, a: float, b: float) -> tuple[float, float]:
    """dx/dg and dw/dg."""
    return x * (1 - x) * w, w * (1 - w * (a - (a + b) * x))


@inline
def _stride(y: float, x: float, w: float, a: float, b: float, h: float) -> tuple[float, float, float]:
    x1, w1 = _rates(x, w, a, b)
    x2, w2 = _rates(x + h / 2 * x1, w + h / 2 * w1, a, b)
    x3, w3 = _rates(x + h / 2 * x2, w + h / 2 * w2, a, b)
    x4, w4 = _rates(x + h * x3, w + h * w3, a, b)
    rise = h * (w + h / 6 * (w1 + w2 + w3))
    return y + rise, x + h / 6 * (x1 + 2 * (x2 + x3) + x4), w + h / 6 * (w1 + 2 * (w2 + w3) + w4)


@inline
def _evaluate(g: Array, w: Array, x: Array, y: Array, a: Array, b: Array, work: Array) -> None:
    """g, w and x at y, for LANES rows. Past the middle, the continued fraction gives the upper tail."""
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
def _refine(y: Array, p: Array, first: Array, second: Array) -> Array:
    """Move each y to its quantile or, where that is far, by one of Halley's steps toward it. Gives how far it was."""
    distances, work = np.empty(p.size), np.empty((8, LANES))
    g, w, x, moved = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    for start in range(0, p.size, LANES):
        own, target, a, b, distance = y[start:], p[start:], first[start:], second[start:], distances[start:]
        _evaluate(g, w, x, own, a, b, work)
        for j in range(LANES):
            g[j] = log(target[j]) - g[j]
            bend = w[j] * (a[j] - (a[j] + b[j]) * x[j]) - 1
            distance[j] = abs(g[j]) * max(1.0, w[j], abs(bend))
            moved[j] = own[j] + g[j] * w[j] / clamp(1 + 0.5 * g[j] * bend, 0.5, 2.0)
        for _ in range(_STRIDES):
            for j in range(LANES):
                own[j], x[j], w[j] = _stride(own[j], x[j], w[j], a[j], b[j], g[j] / _STRIDES)
        for j in range(LANES):
            own[j] = own[j] if distance[j] < _NEAR else moved[j]
    return distances


def _lower_logits(p: Array, a: Array, b: Array) -> Array:
    """y with F(y) = p ≤ ½, for whole vectors of rows. NaN where the steps do not end."""
    out = np.empty(p.size)
    _guess(out, p, a, b)
    rows = np.flatnonzero(~(_refine(out, p, a, b) < _NEAR))
    for _ in range(_ROUNDS):
        if not rows.size:
            break
        y, *own = pick(whole_vectors(rows), out, p, a, b)
        distances = _refine(y, *own)[: rows.size]
        out[rows] = y[: rows.size]
        rows = rows[~(distances < _NEAR)]
    out[rows] = np.nan
    return out


def beta_by_row(u: Array, a: Array, b: Array) -> Array:
    padded = [whole_vectors(each) for each in (u, a, b)]
    x = _lower_logits(*_mirror(*padded))
    _unmirror(x, *padded)
    x = x[: u.size]
    if (rows := np.flatnonzero(np.isnan(x))).size:
        x[rows] = scipy.special.betaincinv(a[rows], b[rows], u[rows])
    return x
