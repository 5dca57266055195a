"""Kernels for the quantiles of the normal and lognormal distributions, whole and truncated."""

import numpy as np

from study.distributions.rowwise import Array, Value, at, over_rows
from study.jit import inline, kernel
from study.jit.special import clamp, exp, normal_quantile, normal_tail

_FAR = 25.0  # standard deviations, past which a tail is left to the slower route through its logarithm
_NARROW = 1e-3


@kernel
def _whole(out: Array, u: Array, mean: Value, sd: Value) -> None:
    for i in range(u.size):
        out[i] = at(mean, i) + at(sd, i) * normal_quantile(u[i])


@inline
def _share(u: float, a: float, b: float) -> float:
    """p = Φ(a) + u (Φ(b) − Φ(a)), or p − 1 where that is nearer to 0. NaN where it would be inaccurate."""
    tail_a, tail_b = normal_tail(a)[0], normal_tail(b)[0]
    below = (1 - u) * (tail_a if a < 0 else 1 - tail_a) + u * (tail_b if b < 0 else 1 - tail_b)
    above = (1 - u) * (1 - tail_a if a < 0 else tail_a) + u * (1 - tail_b if b < 0 else tail_b)
    share = below if below < above else -above
    return share if (a < _FAR) & (b > -_FAR) & (b - a > _NARROW) else np.nan


@kernel
def _truncated(out: Array, u: Array, mean: Value, sd: Value, low: Value, high: Value) -> None:
    """Two short loops keep more rows in flight than one long one."""
    for i in range(u.size):
        precision = 1 / at(sd, i)
        out[i] = _share(u[i], (at(low, i) - at(mean, i)) * precision, (at(high, i) - at(mean, i)) * precision)
    for i in range(u.size):
        z = normal_quantile(abs(out[i]))
        x = clamp(at(mean, i) + at(sd, i) * (z if out[i] > 0 else -z), at(low, i), at(high, i))
        out[i] = x if out[i] == out[i] else np.nan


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
