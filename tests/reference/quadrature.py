"""Posterior limits of two or three parameters by nested adaptive quadrature. It uses nothing of `study`.

The innermost integral has nodes of its own for every value of the outer parameters, so a thin or curved ridge costs no
more than a round peak. Nodes start evenly spread over the priors' whole range, and are added where the mass is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

TOLERANCE = 0.03  # in posterior SDs, between one number of nodes and the next
_NODES = {2: (100, 150, 300, 600, 1200), 3: (48, 66, 96, 144, 210)}
_ROUNDS = 12
_CLIP = 1e-4  # the SD is that of a parameter clipped at these quantiles, since a Cauchy tail has none


class Axis(NamedTuple):
    """A coordinate t from `low` to `high`. `value(t, outer)` gives its parameter, which rises with t, and log d/dt."""

    low: float
    high: float
    value: Callable


def line(reach):
    """A parameter within ± reach."""
    return Axis(-np.arcsinh(reach), np.arcsinh(reach), lambda t, _: (np.sinh(t), np.log(np.cosh(t))))


def positive(least, most):
    return Axis(np.log(least), np.log(most), lambda t, _: (np.exp(t), t))


def above_last(least, most):
    """A parameter that exceeds the one before it, as a threshold does."""
    return Axis(np.log(least), np.log(most), lambda t, outer: (outer[-1] + np.exp(t), t))


def _integrate(log_density, axes, outer, nodes):
    """The log integral (M,) over `axes`, given each of M values of the `outer` parameters.

    It also gives, for each axis, its cells' ends and their shares of that integral: three arrays (M, cells).
    """
    axis, count = axes[0], outer[0].size if outer else 1
    given = [each[:, None] for each in outer]

    def evaluate(t):
        value, log_slope = axis.value(t, given)
        if len(axes) == 1:
            return np.fmax(log_density(*given, value) + log_slope, -1e300), []
        known = [np.broadcast_to(each, t.shape).ravel() for each in (*given, value)]
        inner, cells = _integrate(log_density, axes[1:], known, nodes)
        return inner.reshape(t.shape) + log_slope, [each.reshape(*t.shape, -1) for each in cells]

    t = np.tile(np.linspace(axis.low, axis.high, nodes // 3), (count, 1))
    heights, cells = evaluate(t)
    parts = [cells]
    for _ in range(_ROUNDS):
        order = np.argsort(t, axis=1)
        places = np.take_along_axis(t, order, 1)
        sorted_heights = np.take_along_axis(heights, order, 1)
        needs = np.log(np.diff(places)) + 0.35 * np.maximum(sorted_heights[:, 1:], sorted_heights[:, :-1])
        neediest = np.argsort(-needs, axis=1)[:, : nodes // _ROUNDS]
        middles = np.take_along_axis(places[:, 1:] + places[:, :-1], neediest, 1) / 2
        more, cells = evaluate(middles)
        t = np.hstack([t, middles])
        heights = np.hstack([heights, more])
        parts.append(cells)
    order = np.argsort(t, axis=1)
    places = np.take_along_axis(t, order, 1)
    edges = np.hstack([places[:, :1], (places[:, 1:] + places[:, :-1]) / 2, places[:, -1:]])
    ranks = np.argsort(order, axis=1)
    left = np.take_along_axis(edges, ranks, 1)
    right = np.take_along_axis(edges, ranks + 1, 1)
    masses = heights + np.log(right - left)
    shares = special.softmax(masses, axis=1)
    inner = [np.concatenate(each, axis=1) for each in zip(*parts, strict=True)]
    for each in inner[2::3]:
        each *= shares[:, :, None]
    own = [axis.value(left, given)[0], axis.value(right, given)[0], shares]
    return special.logsumexp(masses, axis=1), own + [each.reshape(count, -1) for each in inner]


def _summary(left, right, shares):
    """The 95% limits and the SD of a mixture of uniform cells."""
    kept = (shares > 1e-7 / shares.size) & (right > left)
    left, right, shares = left[kept], right[kept], shares[kept]
    middles = (left + right) / 2
    order = np.argsort(middles)
    ends = middles[order[np.searchsorted(np.cumsum(shares[order]), [_CLIP, 1 - _CLIP])]]
    clipped = np.clip(middles, *ends)
    sd = np.sqrt(shares @ (clipped - shares @ clipped) ** 2)

    def excess(x, p):
        return shares @ np.clip((x - left) / (right - left), 0, 1) - p

    return [*(optimize.brentq(excess, *ends, args=(p,), xtol=1e-3 * sd) for p in (0.025, 0.975)), sd]


def limits(log_density, axes):
    """Each parameter's lower limit, upper limit and SD (3, d), and how many SDs the last refinement moved a limit.

    `log_density` takes one array for each axis, and they broadcast.
    """
    found = np.full((3, len(axes)), np.nan)
    for nodes in _NODES[len(axes)]:
        with np.errstate(all="ignore"):
            cells = _integrate(log_density, axes, [], nodes)[1]
        last, found = found, np.transpose([_summary(*cells[3 * j : 3 * j + 3]) for j in range(len(axes))])
        change = np.abs((found - last)[:2] / found[2]).max()
        if change < TOLERANCE:
            break
    return found, float(change)
