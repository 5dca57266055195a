"""Quantiles of the gamma, beta and Student's t distributions, which have no closed form.

With fixed shapes, a quantile on the right scale is a smooth function of the normal score z = Φ⁻¹(u), and is
interpolated in a table. Shapes that differ by row are solved for. Each is the exact quantile of a uniform whose
normal score is within 1e-7 of u's.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy

from study.distributions.inversion import LEAST_SHAPE, MOST_SHAPE, beta_by_row, gamma_by_row
from study.distributions.normal import normal
from study.distributions.rowwise import LANES, Array, Value
from study.jit import kernel

_REACH, _KNOTS = 8.5, 64  # the table's largest |z|, and its knots to each unit of z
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
    """A quantile function at u (N,), from a spline in Φ⁻¹(u) through a table of its `exact` values."""
    places = np.empty(-(-u.size // LANES) * LANES)  # whole vectors, so that every row is rounded alike
    places[u.size :] = 0
    np.clip(normal(u, _REACH * _KNOTS, float(_KNOTS)), 0, 2 * _REACH * _KNOTS - 1e-9, out=places[: u.size])
    _spline(places, _table(exact, *map(float, shapes)))
    return places[: u.size]


def _tabulated(*shapes: Value) -> bool:
    return all(np.ndim(shape) == 0 and LEAST_SHAPE <= shape <= MOST_SHAPE for shape in shapes)


def _log_gamma(p: Array, shape: float) -> tuple[Array, Array]:
    return np.log(scipy.special.gammaincinv(shape, p)), np.log(scipy.special.gammainccinv(shape, p))


def gamma(u: Array, shape: Value, rate: Value) -> Array:
    if _tabulated(shape):
        return np.exp(_interpolate(u, _log_gamma, shape)) / rate
    return np.maximum(gamma_by_row(u, np.broadcast_to(shape, u.shape)), _ABOVE_ZERO) / rate


def _asinh_student(p: Array, df: float) -> tuple[Array, Array]:
    y = np.arcsinh(scipy.special.stdtrit(df, p))
    return y, -y


def student_t(u: Array, df: Value, location: Value, scale: Value) -> Array:
    """Quantiles at u (N,). With a df for each row they come from df / (df + t²), which is beta(df / 2, ½)."""
    if _tabulated(df):
        return location + scale * np.sinh(_interpolate(u, _asinh_student, df))
    if np.ndim(df) == 0:
        return location + scale * scipy.special.stdtrit(df, u)
    halves = df / 2, np.full(u.size, 0.5)
    both_tails = np.minimum(2 * np.minimum(u, 1 - u), _BELOW_ONE)
    x = np.maximum(beta_by_row(both_tails, *halves), _ABOVE_ZERO)  # df / (df + t²)
    t = np.copysign(np.sqrt(df * (1 - x) / x), u - 0.5)
    if (rows := np.flatnonzero(df > MOST_SHAPE)).size:  # 1 − x would have too few digits
        t[rows] = scipy.special.stdtrit(df[rows], u[rows])
    return location + scale * t


def _logit_beta(p: Array, a: float, b: float) -> tuple[Array, Array]:
    def lower(a: float, b: float) -> Array:
        x = scipy.special.betaincinv(a, b, p)
        return np.log(x / np.where(x < 0.999, 1 - x, scipy.special.betainccinv(b, a, p)))

    return lower(a, b), -lower(b, a)


def beta(u: Array, a: Value, b: Value) -> Array:
    """Quantiles at u (N,), never exactly 0 or 1, as a rounded quantile would often be under small shapes."""
    if _tabulated(a, b):
        x = 1 / (1 + np.exp(-_interpolate(u, _logit_beta, a, b)))
    else:
        x = beta_by_row(u, np.broadcast_to(a, u.shape), np.broadcast_to(b, u.shape))
    return np.clip(x, _ABOVE_ZERO, _BELOW_ONE)
