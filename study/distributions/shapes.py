"""Quantiles of the gamma, beta and Student's t distributions, which have no closed form.

With fixed shapes, a quantile on the right scale is a smooth function of the normal score z = Φ⁻¹(u), and is
interpolated in a table. Each is the exact quantile of a uniform whose normal score is within 1e-7 of u's.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy

from study.distributions.normal import normal
from study.distributions.rowwise import LANES, Array, Value
from study.jit import inline, kernel
from study.jit.special import clamp, exp, lgamma, log, log1p, normal_quantile, polygammas

_REACH, _KNOTS = 8.5, 64  # the table's largest |z|, and its knots to each unit of z
_LEAST, _MOST = 0.2, 1e5  # the shapes for which the kernels are accurate; SciPy takes the others
_BELOW_ONE = 1 - 2.0**-53
_ABOVE_ZERO = 1e-300


@lru_cache(maxsize=256)
def _table(exact: Callable[..., tuple[Array, Array]], *shapes: float) -> Array:
    """The coefficients of a cubic spline through y(z), four for each interval. `exact` gives y in both tails."""
    z = np.arange(-_REACH * _KNOTS - 2, _REACH * _KNOTS + 3) / _KNOTS
    lower, upper = exact(scipy.special.ndtr(z[z <= 0]), *shapes)
    y = np.concatenate([lower, upper[-2::-1]])
    slope, y = (8 * (y[3:-1] - y[1:-3]) - (y[4:] - y[:-4])) / 12, y[2:-2]
    rise = np.diff(y)
    cubics = [y[:-1], slope[:-1], 3 * rise - 2 * slope[:-1] - slope[1:], slope[:-1] + slope[1:] - 2 * rise]
    return np.column_stack(cubics).ravel()


@kernel
def _spline(places: Array, table: Array) -> None:
    """Replace each place, counted in intervals, by the spline's value there."""
    for i in range(places.size):
        k = np.uint32(places[i])
        t, first = places[i] - k, np.uint32(4 * k)
        places[i] = table[first] + t * (table[first + 1] + t * (table[first + 2] + t * table[first + 3]))


def _interpolate(u: Array, exact: Callable[..., tuple[Array, Array]], *shapes: float) -> Array:
    places = np.empty(-(-u.size // LANES) * LANES)  # whole vectors, so that every row is rounded alike
    places[u.size :] = 0
    np.clip(normal(u, _REACH * _KNOTS, float(_KNOTS)), 0, 2 * _REACH * _KNOTS - 1e-9, out=places[: u.size])
    _spline(places, _table(exact, *map(float, shapes)))
    return places[: u.size]


def _tabulated(*shapes: Value) -> bool:
    return all(np.ndim(shape) == 0 and _LEAST <= shape <= _MOST for shape in shapes)


def _log_gamma(p: Array, shape: float) -> tuple[Array, Array]:
    return np.log(scipy.special.gammaincinv(shape, p)), np.log(scipy.special.gammainccinv(shape, p))


def gamma(u: Array, shape: Value, rate: Value) -> Array:
    if _tabulated(shape):
        return np.exp(_interpolate(u, _log_gamma, shape)) / rate
    return np.maximum(scipy.special.gammaincinv(shape, u), _ABOVE_ZERO) / rate


def _asinh_student(p: Array, df: float) -> tuple[Array, Array]:
    y = np.arcsinh(scipy.special.stdtrit(df, p))
    return y, -y


def student_t(u: Array, df: Value, location: Value, scale: Value) -> Array:
    t = np.sinh(_interpolate(u, _asinh_student, df)) if _tabulated(df) else scipy.special.stdtrit(df, u)
    return location + scale * t


def _logit_beta(p: Array, a: float, b: float) -> tuple[Array, Array]:
    def lower(a: float, b: float) -> Array:
        x = scipy.special.betaincinv(a, b, p)
        return np.log(x / np.where(x < 0.999, 1 - x, scipy.special.betainccinv(b, a, p)))

    return lower(a, b), -lower(b, a)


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
            moved = abs(value - out[j]) > 1e-11 * abs(value)
            out[j], work[j], work[LANES + j], work[2 * LANES + j] = value, top * norm, bottom * norm, 1.0 * moved
            going += moved
        if not going:
            return


@inline
def _first_logit(p: float, a: float, b: float) -> float:
    """Cornish and Fisher's guess, from the cumulants of logit X."""
    (mean_a, spread_a), (mean_b, spread_b), z = polygammas(a), polygammas(b), normal_quantile(p)
    return mean_a - mean_b + np.sqrt(spread_a + spread_b) * z + (spread_b - spread_a) * (z * z - 1) / 6


@kernel
def _lower_logits(p: Array, first: Array, second: Array) -> Array:
    """y with I(logistic y; a, b) = p ≤ ½, by Halley's steps on log I, which is concave in y. NaN if they do not end."""
    out = np.empty(p.size)
    a, b, y, target = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    near, far, x, fraction = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    log_beta, miss, lows, work = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(3 * LANES)
    for start in range(0, p.size, LANES):
        for j in range(LANES):
            i = min(start + j, p.size - 1)
            a[j], b[j], target[j], miss[j] = first[i], second[i], p[i], 1.0
        for j in range(LANES):
            y[j], target[j] = _first_logit(target[j], a[j], b[j]), log(target[j])
        for j in range(LANES):
            log_beta[j] = lgamma(a[j]) + lgamma(b[j]) - lgamma(a[j] + b[j])
        for _ in range(12):
            for j in range(LANES):
                odds = exp(y[j])
                low = odds * (b[j] + 1) < a[j] + 1
                near[j], far[j], x[j] = a[j] if low else b[j], b[j] if low else a[j], (odds if low else 1) / (1 + odds)
                lows[j] = 1.0 * low
            _continued_fraction(fraction, near, far, x, work)
            going = 0
            for j in range(LANES):
                odds = exp(y[j])
                log_density = a[j] * y[j] - (a[j] + b[j]) * log1p(odds) - log_beta[j]
                ratio = fraction[j] / near[j]
                log_cdf = log(ratio if lows[j] > 0 else max(1 - exp(log_density) * ratio, 1e-15))
                log_cdf += log_density if lows[j] > 0 else 0.0
                slope, gap = exp(log_density - log_cdf), target[j] - log_cdf
                bend = (a[j] - b[j] * odds) / (1 + odds) - slope
                step = gap / (slope * clamp(1 + 0.5 * gap * bend / slope, 0.5, 2.0))
                active = miss[j] > 1e-3
                y[j], miss[j] = y[j] + (step if active else 0.0), abs(gap) if active else 0.0
                going += miss[j] > 1e-3
            if not going:
                break
        for j in range(min(LANES, p.size - start)):
            out[start + j] = y[j] if miss[j] <= 1e-3 else np.nan
    return out


def beta(u: Array, a: Value, b: Value) -> Array:
    """Never exactly 0 or 1, as a rounded quantile would often be under small shapes."""
    if _tabulated(a, b):
        x = 1 / (1 + np.exp(-_interpolate(u, _logit_beta, a, b)))
    else:
        a, b, upper = np.broadcast_to(a, u.shape), np.broadcast_to(b, u.shape), u > 0.5
        first, second = np.where(upper, b, a), np.where(upper, a, b)
        y = _lower_logits(np.minimum(u, 1 - u), np.clip(first, _LEAST, _MOST), np.clip(second, _LEAST, _MOST))
        x = 1 / (1 + np.exp(np.where(upper, y, -y)))
        rows = np.flatnonzero(np.isnan(x) | (np.minimum(a, b) < _LEAST) | (np.maximum(a, b) > _MOST))
        if rows.size:
            x[rows] = scipy.special.betaincinv(a[rows], b[rows], u[rows])
    return np.clip(x, _ABOVE_ZERO, _BELOW_ONE)
