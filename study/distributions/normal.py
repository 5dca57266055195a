"""Kernels for the quantiles of the normal and lognormal distributions, whole and truncated.

They go over a tile of rows in several short loops, which keep more rows in flight than one long one.
"""

import numpy as np

from study.distributions.rowwise import LANES, Array, Value, at, onward, over_rows
from study.jit import inline, kernel
from study.jit.special import LOG_2, as_bits, clamp, exp, log, mills, normal_quantile, polynomial

_TILE = 5 * LANES
_FAR = 25.0  # standard deviations, past which a tail is left to the slower route through its logarithm
_NARROW = 1e-3

# Chebyshev interpolant of Φ⁻¹(u) / (u − ½) in w − 4, for w = −log(4u(1 − u)) up to 8; relative error 3e-10.
_BODY = (
    5.257421259962515, 0.6458845861356259, -0.020424237536293414, -0.0005769204969353695, 0.00033623151708967076,
    -4.388276945042034e-05, 1.378973171839784e-06, 5.009753919925017e-07, -9.526505632853448e-08,
    5.320537182487359e-09, 9.149004078477536e-10, -2.1532770474986217e-10, 8.174263539271684e-12,
    2.3115367448920884e-12, -1.9906451297459563e-13, -5.303022561006787e-15,
)  # fmt: skip


@inline
def _scores(z: Array, u: Array, w: Array) -> None:
    """z = Φ⁻¹(u). One polynomial serves all but one row in 6,000, in two thirds of the time of `normal_quantile`."""
    beyond = 0
    for i in range(u.size):
        w[i] = -4 - log(4 * u[i] * (1 - u[i]))
    for i in range(u.size):
        z[i] = (u[i] - 0.5) * polynomial(w[i], _BODY)
        beyond += w[i] > 4
    for i in range(u.size if beyond else 0):
        z[i] = normal_quantile(u[i]) if w[i] > 4 else z[i]


@kernel
def _whole(out: Array, u: Array, mean: Value, sd: Value) -> None:
    """mean + sd Φ⁻¹(u)."""
    z, work = np.empty(_TILE), np.empty(_TILE)
    for first in range(0, u.size, _TILE):
        part, means, sds = out[first : first + _TILE], onward(mean, first), onward(sd, first)
        _scores(z, u[first : first + _TILE], work)
        for i in range(part.size):
            part[i] = at(means, i) + at(sds, i) * z[i]


@inline
def _matters(limit: float, other: float, distance: float) -> bool:
    """Whether the tail past an upper limit could be 1e-10 of the share that a uniform, so far from 1, leaves above."""
    log_distance = LOG_2 * np.int32((as_bits(distance) >> 52) - 1023)
    return not ((limit > 0) & (other < 0) & (0.5 * limit * limit + log_distance > 22))


@inline
def _tails(out: Array, limits: Array, others: Array, u: Array, side: float) -> None:
    """P(Z > |limit|) for the upper limits (side 1) or the lower (side −1); 0 where it is too small to matter."""
    needed = 0
    for i in range(u.size):
        matters = _matters(side * limits[i], side * others[i], 1 - u[i] if side > 0 else u[i])
        out[i] = 1.0 if matters else 0.0
        needed += matters
    for i in range(u.size if needed else 0):
        out[i] *= exp(-0.5 * limits[i] * limits[i])
    for i in range(u.size if needed else 0):
        out[i] *= mills(limits[i])


@inline
def _share(u: float, a: float, b: float, tail_a: float, tail_b: float) -> float:
    """p = Φ(a) + u (Φ(b) − Φ(a)), or p − 1 where that is nearer to 0. NaN where it would be inaccurate."""
    below = (1 - u) * (tail_a if a < 0 else 1 - tail_a) + u * (tail_b if b < 0 else 1 - tail_b)
    above = (1 - u) * (1 - tail_a if a < 0 else tail_a) + u * (1 - tail_b if b < 0 else tail_b)
    share = below if below < above else -above
    return share if (a < _FAR) & (b > -_FAR) & (b - a > _NARROW) else np.nan


@kernel
def _truncated(out: Array, u: Array, mean: Value, sd: Value, low: Value, high: Value) -> None:
    """mean + sd Φ⁻¹(Φ(a) + u (Φ(b) - Φ(a))), for the standardised bounds a and b, worked from the nearer tail."""
    a, b, tail_a, tail_b = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    shares, nearer, z, work = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    for first in range(0, u.size, _TILE):
        part, own = out[first : first + _TILE], u[first : first + _TILE]
        means, sds, lows, highs = onward(mean, first), onward(sd, first), onward(low, first), onward(high, first)
        for i in range(own.size):
            precision = 1 / at(sds, i)
            a[i], b[i] = (at(lows, i) - at(means, i)) * precision, (at(highs, i) - at(means, i)) * precision
        _tails(tail_a, a, b, own, -1.0)
        _tails(tail_b, b, a, own, 1.0)
        for i in range(own.size):
            shares[i] = _share(own[i], a[i], b[i], tail_a[i], tail_b[i])
            nearer[i] = abs(shares[i])
        _scores(z, nearer[: own.size], work)
        for i in range(own.size):
            x = clamp(at(means, i) + at(sds, i) * (z[i] if shares[i] > 0 else -z[i]), at(lows, i), at(highs, i))
            part[i] = x if shares[i] == shares[i] else np.nan


@kernel
def _exp_between(out: Array, x: Array, low: Value, high: Value) -> None:
    for i in range(x.size):
        out[i] = clamp(exp(x[i]), at(low, i), at(high, i)) if abs(x[i]) < 700 else np.nan


def normal(u: Array, mean: Value, sd: Value) -> Array:
    return over_rows(_whole, u, mean, sd)


def truncated_normal(u: Array, mean: Value, sd: Value, low: Value, high: Value) -> Array:
    return over_rows(_truncated, u, mean, sd, low, high)


def truncated_lognormal(u: Array, meanlog: Value, sdlog: Value, low: Value, high: Value) -> Array:
    with np.errstate(divide="ignore"):
        logs = truncated_normal(u, meanlog, sdlog, np.log(np.maximum(low, 0.0)), np.log(np.maximum(high, 0.0)))
    return over_rows(_exp_between, logs, low, high)
