"""The distributions of counts.

The Poisson, binomial and negative binomial all have P(k) = P(k − 1) (a + b / k), so one kernel inverts them by adding
up from 0. With a large mean that would take long, so they start from the distribution function at a guess. What that
cannot reach is found by bisection of SciPy's.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from study.distributions.definition import CHANCE, COUNT, POSITIVE, RATE, Distribution
from study.distributions.inversion import LEAST_SHAPE, MOST_SHAPE, WORK_ROWS, evaluate_beta
from study.distributions.normal import normal
from study.distributions.rowwise import LANES, Array, Value, at, pick, whole_vectors
from study.jit import kernel
from study.jit.special import exp

_LARGE_MEAN = 40.0
_LARGE_POISSON = 300.0  # it has no quicker way for the few rows that its series leaves
_SERIES_MEAN = 25.0
_STEPS = 2000


@kernel
def _add_up(u: Array, first: Value, a: Value, b: Value, wanted: Value) -> Array:
    """The least k with P(0) + ... + P(k) ≥ u, given P(0) as `first`; −1 where it is not wanted or reached.

    A batch of rows steps together, without branches, until its last row is done.
    """
    out = np.zeros(u.size)
    mass, left, level, slope = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    count = np.empty(LANES)
    for start in range(0, u.size, LANES):
        for j in range(LANES):
            i = min(start + j, u.size - 1)
            mass[j], level[j], slope[j] = at(first, i), at(a, i), at(b, i)
            left[j], count[j] = (u[i] - mass[j], 0.0) if at(wanted, i) else (0.0, -1.0)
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


def _guess(u: Array, mean: Value, variance: Value) -> Array:
    """Wilson and Hilferty's cube, with the skewness that all three distributions have."""
    sd = np.sqrt(variance)
    skew = (2 * variance / mean - 1) / sd
    root = normal(u, 0.0, 1.0) / 6 - skew / 36
    return np.maximum(np.rint(mean + sd * root * (6 + skew * root * (6 + 2 * skew * root))), 0)


@kernel
def _walk(k: Array, u: Array, a: Value, b: Value, y: Array, first: Array, second: Array, factor: Array) -> None:
    """Step each k to the least with F(k) ≥ u, or set it to −1. F(k) is the beta(first, second) distribution function
    at logit y, and P(k) is the density of y there, times the factor."""
    state, work = np.empty((3, LANES)), np.empty((WORK_ROWS, LANES))
    totals, masses = state[0], state[1]
    for start in range(0, u.size, LANES):
        evaluate_beta(state, y[start:], first[start:], second[start:], work)
        for j in range(LANES):
            totals[j] = exp(totals[j])
            masses[j] = totals[j] / masses[j]
        for i in range(start, min(start + LANES, u.size)):
            count, over, mass, steps = k[i], totals[i - start] - u[i], masses[i - start] * factor[i], 0
            while over < 0 and steps < _STEPS:
                count, steps = count + 1, steps + 1
                mass *= at(a, i) + at(b, i) / count
                over += mass
            while over >= mass and count > 0 and steps < _STEPS:
                over -= mass
                mass /= at(a, i) + at(b, i) / count
                count, steps = count - 1, steps + 1
            in_range = min(first[i], second[i]) >= LEAST_SHAPE and max(first[i], second[i]) <= MOST_SHAPE
            k[i] = count if in_range and steps < _STEPS and over >= 0 and abs(u[i] - 0.5) < 0.5 - 1e-7 else -1.0


def _from_guess(k: Array, u: Array, a: Value, b: Value, *of_beta: Value) -> Array:
    _walk(k, u, a, b, *(whole_vectors(np.broadcast_to(each, u.shape)) for each in of_beta))
    return k


def _search(cdf: Callable[..., Array], u: Array, mean: Value, variance: Value, *arguments: Value) -> Array:
    """The least k with cdf(k) ≥ u. The bracket starts at a guess, widens, and is then halved."""
    k = _guess(u, mean, variance)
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


def _finish(out: Array, find: Callable[..., Array], *values: Value) -> Array:
    """Fill the rows of `out` that have no answer yet with `find(*values)`."""
    if (rows := np.flatnonzero(out < 0)).size:
        out[rows] = find(*pick(rows, *values))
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
    def add_up(u: Array, mean: Value) -> Array:
        return _add_up(u, np.exp(-mean), 0.0, mean, mean < _LARGE_POISSON)

    if np.max(mean) >= _SERIES_MEAN:
        out = _finish(_poisson_series(normal(u, 0.0, 1.0), mean), add_up, u, mean)
    else:
        out = add_up(u, mean)
    return _finish(out, partial(_search, scipy.special.pdtr), u, mean, mean, mean)


def _binomial_cdf(k: Array, trials: Value, p: Value) -> Array:
    return np.where(k < trials, 1 - scipy.special.betainc(k + 1, np.maximum(trials - k, 1), p), 1.0)


def _large_binomial(u: Array, trials: Value, p: Value) -> Array:
    """Binomial quantiles, by steps from a guess k with F(k) = I₁₋ₚ(trials - k, k + 1)."""
    odds, k = p / (1 - p), np.minimum(_guess(u, trials * p, trials * p * (1 - p)), trials - 1)
    of_beta = -np.log(odds), trials - k, k + 1, 1 / ((trials - k) * p)
    return _from_guess(k, u, -odds, (trials + 1) * odds, *of_beta)


def _binomial(u: Array, trials: Value, p: Value) -> Array:
    """Quantiles at u (N,), found by counting the rarer of the two outcomes, whose P(0) does not underflow."""
    flipped = p > 0.5
    u, p = np.where(flipped, 1 - u, u), np.minimum(p, 1 - p)
    odds, mean = p / (1 - p), trials * p
    out = _add_up(u, np.exp(trials * np.log1p(-p)), -odds, (trials + 1) * odds, mean < _LARGE_MEAN)
    _finish(out, _large_binomial, u, trials, p)
    _finish(out, partial(_search, _binomial_cdf), u, mean, mean * (1 - p), trials, p)
    out = np.minimum(out, trials)
    return np.where(flipped, trials - out, out)


def _negative_binomial_cdf(k: Array, mean: Value, shape: Value) -> Array:
    return scipy.special.betainc(shape, k + 1, shape / (shape + mean))


def _large_negative_binomial(u: Array, mean: Value, shape: Value) -> Array:
    """Negative binomial quantiles, by steps from a guess k with F(k) = I₁₋q(shape, k + 1)."""
    q, k = mean / (mean + shape), _guess(u, mean, mean + mean * mean / shape)
    return _from_guess(k, u, q, (shape - 1) * q, np.log(shape / mean), shape, k + 1, 1 / ((shape + k) * q))


def _negative_binomial(u: Array, mean: Value, shape: Value) -> Array:
    """Quantiles at u (N,), from P(k) / P(k - 1) = q + (shape - 1) q / k, for q = mean / (mean + shape)."""
    q, variance = mean / (mean + shape), mean + mean * mean / shape
    is_small = mean + np.sqrt(variance) < _LARGE_MEAN
    out = _add_up(u, np.exp(-shape * np.log1p(mean / shape)), q, (shape - 1) * q, is_small)
    _finish(out, _large_negative_binomial, u, mean, shape)
    return _finish(out, partial(_search, _negative_binomial_cdf), u, mean, variance, mean, shape)


@kernel
def _bernoulli(u: Array, p: Value) -> Array:
    """1 where u > 1 - p."""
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
