"""The distributions of counts.

The Poisson, binomial and negative binomial all have P(k) = P(k − 1) (a + b / k), so one kernel inverts them by adding
up from 0. Rows with a large mean, for which that would take long, are found by bisection of the distribution function.
"""

from collections.abc import Callable

import numpy as np
import scipy

from study.distributions.definition import CHANCE, COUNT, POSITIVE, RATE, Distribution
from study.distributions.normal import normal
from study.distributions.rowwise import LANES, Array, Value, at, pick
from study.jit import kernel

_LARGE_MEAN = 300.0
_SERIES_MEAN = 25.0
_STEPS = 2000


@kernel
def _add_up(u: Array, first: Value, a: Value, b: Value, mean: Value) -> Array:
    """The least k with P(0) + ... + P(k) ≥ u, given P(0) as `first`; −1 where it was not reached.

    A batch of rows steps together, without branches, until its last row is done.
    """
    out = np.zeros(u.size)
    mass, left, level, slope = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    count = np.empty(LANES)
    for start in range(0, u.size, LANES):
        for j in range(LANES):
            i = min(start + j, u.size - 1)
            small = at(mean, i) < _LARGE_MEAN
            mass[j], level[j], slope[j] = at(first, i), at(a, i), at(b, i)
            left[j], count[j] = (u[i] - mass[j], 0.0) if small else (0.0, -1.0)
        for k in range(1, _STEPS):
            waiting, inverse = 0, 1 / k
            for j in range(LANES):
                count[j] += left[j] > 0
                mass[j] *= max(level[j] + slope[j] * inverse, 0.0) if left[j] > 0 else 0.0
                left[j] -= mass[j]
                waiting += left[j] > 0
            if not waiting:
                break
        for j in range(min(LANES, u.size - start)):
            out[start + j] = -1.0 if left[j] > 0 else count[j]
    return out


def _search(u: Array, cdf: Callable[..., Array], mean: Value, variance: Value, *arguments: Value) -> Array:
    """The least k with cdf(k) ≥ u. The bracket starts at a Cornish–Fisher guess, widens, and is then halved."""
    z = normal(u, 0.0, 1.0)
    k = np.maximum(np.rint(mean + np.sqrt(variance) * z + (2 * variance / mean - 1) * (z * z - 1) / 6), 0)
    below, above, rows, step = np.full(u.size, -1.0), np.full(u.size, np.inf), np.arange(u.size), 1.0
    while rows.size:
        short = cdf(k, *pick(rows, *arguments)) < u[rows]
        below[rows[short]], above[rows[~short]] = k[short], k[~short]
        low, high = below[rows], above[rows]
        middle = np.floor((low + high) / 2)
        k = np.where(short, np.minimum(k + step, middle), np.maximum(k - step, middle))
        unsettled = (high - low > np.maximum(1, 1e-15 * low)) & np.isfinite(k)
        rows, k, step = rows[unsettled], k[unsettled], 2 * step
    return above


def _finish(out: Array, u: Array, cdf: Callable[..., Array], *values: Value) -> Array:
    if (rows := np.flatnonzero(out < 0)).size:
        out[rows] = _search(u[rows], cdf, *pick(rows, *values))
    return out


@kernel
def _poisson_series(z: Array, mean: Value) -> Array:
    """The floor of λ + √λ z + (2 + z²) / 6 − (2z + z³) / (72 √λ); −1 where the series' error could change it."""
    out = np.empty(z.size)
    for i in range(z.size):
        m, w, w2 = at(mean, i), z[i], z[i] * z[i]
        root = np.sqrt(m)
        x = m + root * w + (2 + w2) / 6 - w * (2 + w2) / (72 * root)
        error = (1 / 20 + w2 / 40 + w2 * w2 / 80) / m + 1e-8 * root + 1e-14 * m
        out[i] = np.floor(x) if (m >= _SERIES_MEAN) & (w2 < 16) & (abs(x - np.rint(x)) > error) else -1.0
    return out


def _poisson(u: Array, mean: Value) -> Array:
    out, rows = np.empty(u.size), slice(None)
    if np.max(mean) >= _SERIES_MEAN:
        out = _poisson_series(normal(u, 0.0, 1.0), mean)
        rows = np.flatnonzero(out < 0)  # type: ignore[assignment]
    own, rate = pick(rows, u, mean)
    out[rows] = _add_up(own, np.exp(-rate), 0.0, rate, rate)
    return _finish(out, u, lambda k, mean: scipy.special.pdtr(k, mean), mean, mean, mean)


def _binomial_cdf(k: Array, trials: Value, p: Value) -> Array:
    return np.where(k < trials, 1 - scipy.special.betainc(k + 1, np.maximum(trials - k, 1), p), 1.0)


def _binomial(u: Array, trials: Value, p: Value) -> Array:
    """Counts the rarer of the two outcomes, whose P(0) does not underflow."""
    flipped = p > 0.5
    u, p = np.where(flipped, 1 - u, u), np.minimum(p, 1 - p)
    odds, mean = p / (1 - p), trials * p
    out = _add_up(u, np.exp(trials * np.log1p(-p)), -odds, (trials + 1) * odds, mean)
    out = np.minimum(_finish(out, u, _binomial_cdf, mean, mean * (1 - p), trials, p), trials)
    return np.where(flipped, trials - out, out)


def _negative_binomial_cdf(k: Array, mean: Value, shape: Value) -> Array:
    return scipy.special.betainc(shape, k + 1, shape / (shape + mean))


def _negative_binomial(u: Array, mean: Value, shape: Value) -> Array:
    q = mean / (mean + shape)
    out = _add_up(u, np.exp(-shape * np.log1p(mean / shape)), q, (shape - 1) * q, mean)
    return _finish(out, u, _negative_binomial_cdf, mean, mean + mean * mean / shape, mean, shape)


@kernel
def _bernoulli(u: Array, p: Value) -> Array:
    out = np.empty(u.size)
    for i in range(u.size):
        out[i] = 1.0 if u[i] > 1 - at(p, i) else 0.0
    return out


COUNTS = {
    "bernoulli": Distribution(domains={"p": CHANCE}, quantile=_bernoulli, mean=lambda p: p, linear=("p",)),
    "binomial": Distribution(
        domains={"trials": COUNT, "p": CHANCE},
        quantile=_binomial,
        mean=lambda trials, p: trials * p,
        linear=("trials", "p"),
    ),
    "poisson": Distribution(domains={"mean": RATE}, quantile=_poisson, mean=lambda mean: mean, linear=("mean",)),
    "negative_binomial": Distribution(
        domains={"mean": RATE, "shape": POSITIVE},
        quantile=_negative_binomial,
        mean=lambda mean, shape: mean,
        linear=("mean", "shape"),
    ),
}
