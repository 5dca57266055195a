"""From a guess to a quantile of a gamma or beta distribution, on the scale y = log x or y = logit x.

The distribution function F is the dear part, so it is evaluated once, at the guess. From there the quantile follows a
differential equation in g = log F, where w is F over the density of y:

    dy/dg = w,    dx/dg = x (1 − c x) w,    dw/dg = w (1 − w (a − d x)).

A beta(a, b) has c = 1 and d = a + b; a gamma(a) has c = 0 and d = 1.
"""

from collections.abc import Callable

import numpy as np

from study.distributions.rowwise import LANES, Array, Value, at, pick, whole_vectors
from study.jit import inline
from study.jit.special import clamp, log

LEAST_SHAPE, MOST_SHAPE = 0.2, 1e5  # for which the kernels are accurate; SciPy takes the others

_STRIDES = 3  # of Runge and Kutta's rule
_NEAR = 0.12  # a move that they follow to 1e-8
_ROUNDS = 8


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
def follow(y: Array, distance: Array, p: Array, state: Array, a: Array, c: float, d: Value) -> None:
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


def settle(refine: Callable[..., Array], y: Array, *arguments: Array) -> None:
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
