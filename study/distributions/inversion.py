"""Quantiles of gamma and beta distributions whose shapes differ by row, on the scale y = log x or y = logit x.

The distribution function F is the dear part, so it is evaluated once, at a guess. From there the quantile follows a
differential equation in g = log F, where w is F over the density of y:

    dy/dg = w,    dx/dg = x (1 − c x) w,    dw/dg = w (1 − w (a − d x)).

A beta(a, b) has c = 1 and d = a + b; a gamma(a) has c = 0 and d = 1.
"""

from collections.abc import Callable

import numpy as np
import scipy

from study.distributions.normal import normal
from study.distributions.rowwise import LANES, Array, Value, at, pick, whole_vectors
from study.jit import inline, kernel
from study.jit.special import clamp, exp, lgamma, log, log1p, normal_quantile

LEAST_SHAPE, MOST_SHAPE = 0.2, 1e5  # for which the kernels are accurate; SciPy takes the others

_STRIDES = 3  # of Runge and Kutta's rule
_NEAR = 0.12  # a move that they _follow to 1e-8
_ROUNDS = 8
# Beyond these the gamma's series is long, or gives the upper tail too few digits.
_MOST_GAMMA_SHAPE, _HIGHEST = 2000.0, 1 - 1e-4
_TERMS = 2000
WORK_ROWS = 8  # of LANES values, that `evaluate_beta` needs


@inline
def _rates(x: float, w: float, a: float, c: float, d: float) -> tuple[float, float]:
    """dx/dg and dw/dg."""
    return x * (1 - c * x) * w, w * (1 - w * (a - d * x))


@inline
def _stride(y: float, x: float, w: float, a: float, c: float, d: float, h: float) -> tuple[float, float, float]:
    """(y, x, w) after one fourth-order Runge–Kutta step of length h in g."""
    x1, w1 = _rates(x, w, a, c, d)
    x2, w2 = _rates(x + h / 2 * x1, w + h / 2 * w1, a, c, d)
    x3, w3 = _rates(x + h / 2 * x2, w + h / 2 * w2, a, c, d)
    x4, w4 = _rates(x + h * x3, w + h * w3, a, c, d)
    rise = h * (w + h / 6 * (w1 + w2 + w3))
    return y + rise, x + h / 6 * (x1 + 2 * (x2 + x3) + x4), w + h / 6 * (w1 + 2 * (w2 + w3) + w4)


@inline
def _follow(y: Array, distance: Array, p: Array, state: Array, a: Array, c: float, d: Value) -> None:
    """Move LANES values of y to their quantiles at p or, where those are far, by one of Halley's steps toward them.

    `state` has g, w and x at y, and a spare row; it is used up. `distance` gets how far each was.
    """
    gap, w, x, stepped = state[0], state[1], state[2], state[3]
    for j in range(LANES):
        gap[j] = log(p[j]) - gap[j]
        bend = w[j] * (a[j] - at(d, j) * x[j]) - 1
        distance[j] = abs(gap[j]) * max(1.0, w[j], abs(bend))
        stepped[j] = y[j] + gap[j] * w[j] / clamp(1 + 0.5 * gap[j] * bend, 0.5, 2.0)
    for _ in range(_STRIDES):
        for j in range(LANES):
            y[j], x[j], w[j] = _stride(y[j], x[j], w[j], a[j], c, at(d, j), gap[j] / _STRIDES)
    for j in range(LANES):
        y[j] = y[j] if distance[j] < _NEAR else stepped[j]


def _settle(refine: Callable[..., Array], y: Array, *arguments: Array) -> None:
    """Call `refine(y, *arguments)`, which gives the distances, until every row has arrived. NaN where one does not."""
    rows = np.flatnonzero(~(refine(y, *arguments) < _NEAR))
    for _ in range(_ROUNDS):
        if not rows.size:
            return
        own, *rest = pick(whole_vectors(rows), y, *arguments)
        distances = refine(own, *rest)[: rows.size]
        y[rows] = own[: rows.size]
        rows = rows[~(distances < _NEAR)]
    y[rows] = np.nan


@kernel
def _guess_gamma(y: Array, p: Array, a: Array) -> None:
    """Replace each normal score by Wilson and Hilferty's log x or, if that is larger, by a bound from below."""
    for i in range(p.size):
        root = 1 - 1 / (9 * a[i]) + y[i] / (3 * np.sqrt(a[i]))
        y[i] = log(a[i] * max(root, 1e-90) ** 3)
    for i in range(p.size):
        y[i] = max(y[i], (log(p[i]) + lgamma(a[i] + 1)) / a[i])


@kernel
def _refine_gamma(y: Array, p: Array, shapes: Array) -> Array:
    """F over the density of y is Σₖ xᵏ / (a (a + 1) … (a + k)). Each lane stops adding once it has converged."""
    distances, state = np.empty(p.size), np.empty((4, LANES))
    g, w, x, term = state[0], state[1], state[2], state[3]
    for start in range(0, p.size, LANES):
        own, a = y[start:], shapes[start:]
        for j in range(LANES):
            x[j], w[j], term[j] = exp(own[j]), 1 / a[j], 1 / a[j]
        for k in range(1, _TERMS, 2):
            going = 0
            for j in range(LANES):
                shared = term[j] * x[j] / ((a[j] + k) * (a[j] + k + 1))
                w[j] += shared * (a[j] + k + 1 + x[j])
                term[j] = shared * x[j] if shared * x[j] > 1e-14 * w[j] else 0.0
                going += term[j] > 0
            if not going:
                break
        for j in range(LANES):
            g[j] = a[j] * own[j] - x[j] - lgamma(a[j])
        for j in range(LANES):
            g[j] = g[j] + log(w[j]) if (term[j] == 0) & (w[j] < np.inf) else np.nan
        _follow(own, distances[start:], p[start:], state, a, 0.0, 1.0)
    return distances


def gamma_by_row(u: Array, shape: Array) -> Array:
    p, a = whole_vectors(np.minimum(u, _HIGHEST)), whole_vectors(np.clip(shape, LEAST_SHAPE, _MOST_GAMMA_SHAPE))
    y = normal(p, 0.0, 1.0)
    _guess_gamma(y, p, a)
    _settle(_refine_gamma, y, p, a)
    x = np.exp(y[: u.size])
    if (rows := np.flatnonzero(np.isnan(x) | (u > _HIGHEST) | (shape != a[: u.size]))).size:
        x[rows] = scipy.special.gammaincinv(shape[rows], u[rows])
    return x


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
    """The first three cumulants of the log of a gamma variate, near enough for a guess."""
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
def _guess_beta(y: Array, p: Array, a: Array, b: Array) -> None:
    """Write Cornish and Fisher's approximation to the logit of each beta(a, b) quantile at p."""
    for i in range(p.size):
        y[i] = normal_quantile(p[i])
    for i in range(p.size):
        one, other, z = _log_gamma_cumulants(a[i]), _log_gamma_cumulants(b[i]), y[i]
        variance = one[1] + other[1]
        y[i] = one[0] - other[0] + np.sqrt(variance) * z + (one[2] - other[2]) / variance * (z * z - 1) / 6


@kernel
def evaluate_beta(state: Array, y: Array, a: Array, b: Array, work: Array) -> None:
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
def _refine_beta(y: Array, p: Array, a: Array, b: Array) -> Array:
    """Move each y = logit x towards the beta(a, b) quantile at p, in place. Gives how far each was (N,)."""
    distances, total = np.empty(p.size), np.empty(LANES)
    state, work = np.empty((4, LANES)), np.empty((WORK_ROWS, LANES))
    for start in range(0, p.size, LANES):
        own, first, second = y[start:], a[start:], b[start:]
        for j in range(LANES):
            total[j] = first[j] + second[j]
        evaluate_beta(state, own, first, second, work)
        _follow(own, distances[start:], p[start:], state, first, 1.0, total)
    return distances


def beta_by_row(u: Array, a: Array, b: Array) -> Array:
    padded = [whole_vectors(each) for each in (u, a, b)]
    mirrored, y = _mirror(*padded), np.empty(padded[0].size)
    _guess_beta(y, *mirrored)
    _settle(_refine_beta, y, *mirrored)
    _unmirror(y, *padded)
    x = y[: u.size]
    if (rows := np.flatnonzero(np.isnan(x))).size:
        x[rows] = scipy.special.betaincinv(a[rows], b[rows], u[rows])
    return x
