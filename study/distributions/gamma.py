"""Quantiles of gamma distributions whose shapes differ by row."""

import numpy as np
import scipy

from study.distributions.inversion import LEAST_SHAPE, follow, settle
from study.distributions.normal import normal
from study.distributions.rowwise import LANES, Array, whole_vectors
from study.jit import kernel
from study.jit.special import exp, lgamma, log

# Beyond these the series is long, or gives the upper tail too few digits.
_MOST_SHAPE, _HIGHEST = 2000.0, 1 - 1e-4
_TERMS = 2000


@kernel
def _guess(y: Array, p: Array, a: Array) -> None:
    """Replace each normal score by Wilson and Hilferty's log x or, if that is larger, by a bound from below."""
    for i in range(p.size):
        root = 1 - 1 / (9 * a[i]) + y[i] / (3 * np.sqrt(a[i]))
        y[i] = log(a[i] * max(root, 1e-90) ** 3)
    for i in range(p.size):
        y[i] = max(y[i], (log(p[i]) + lgamma(a[i] + 1)) / a[i])


@kernel
def _refine(y: Array, p: Array, shapes: Array) -> Array:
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
        follow(own, distances[start:], p[start:], state, a, 0.0, 1.0)
    return distances


def gamma_by_row(u: Array, shape: Array) -> Array:
    p, a = whole_vectors(np.minimum(u, _HIGHEST)), whole_vectors(np.clip(shape, LEAST_SHAPE, _MOST_SHAPE))
    y = normal(p, 0.0, 1.0)
    _guess(y, p, a)
    settle(_refine, y, p, a)
    x = np.exp(y[: u.size])
    if (rows := np.flatnonzero(np.isnan(x) | (u > _HIGHEST) | (shape != a[: u.size]))).size:
        x[rows] = scipy.special.gammaincinv(shape[rows], u[rows])
    return x
