"""The space in which engines search and sample, and its map to a model's parameters.

The map has two stages. First the thresholds are built outwards from an anchor near the median, each a positive gap
from its neighbour, so that a rare category's uncertain gap disturbs no other. Then each parameter is bent into its
prior's bounds: between two by the normal distribution function, which makes a flat posterior normal. A gap, or a
distance from one bound, is exp(u) or, where a sampler can bear a hard bound at 0, u³. A rare category's gap, like any
parameter that leans on its bound, is close to a gamma variate, whose cube root is close to normal (Wilson and
Hilferty 1931).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.jit import inline, kernel
from study.jit.special import exp, log, normal_quantile, normal_tail
from study.jit.vectors import Floats, Integers, add_multiple, copy

FREE, ABOVE, BELOW, BETWEEN, CUBE, CUBE_BELOW = range(6)


class Space(NamedTuple):
    """`kinds`, `lower` and `upper` are by parameter; the thresholds are those from `first_cut` to `last_cut` - 1."""

    kinds: Integers
    lower: Floats
    upper: Floats
    gap: int
    first_cut: int
    last_cut: int


def make_space(lower: Floats, upper: Floats, cuts: slice, cubed: NDArray[np.bool_] | None) -> Space:
    """The space for these bounds (d,). With `cubed`, the gaps and those parameters that have one bound are cubes."""
    kinds = ABOVE * np.isfinite(lower) + BELOW * np.isfinite(upper)
    if cubed is not None:
        kinds[cubed & (kinds == ABOVE)], kinds[cubed & (kinds == BELOW)] = CUBE, CUBE_BELOW
    return Space(kinds.astype(np.int64), lower, upper, ABOVE if cubed is None else CUBE, cuts.start, cuts.stop)


@inline
def _bend(kind: int, u: float, lower: float, upper: float) -> tuple[float, float, float, float, float, float]:
    """The parameter with its two derivatives by u, then the log Jacobian (up to a constant) with its two."""
    if kind == CUBE:
        return lower + u * u * u, 3 * u * u, 6 * u, (log(3 * u * u) if u > 0 else -np.inf), 2 / u, -2 / (u * u)
    if kind == CUBE_BELOW:
        return upper + u * u * u, 3 * u * u, 6 * u, (log(3 * u * u) if u < 0 else -np.inf), 2 / u, -2 / (u * u)
    if kind == ABOVE:
        return lower + exp(u), exp(u), exp(u), (u if abs(u) < 300 else -np.inf), 1.0, 0.0
    if kind == BELOW:
        return upper - exp(-u), exp(-u), -exp(-u), (-u if abs(u) < 300 else -np.inf), -1.0, 0.0
    if kind == BETWEEN:
        (near, density), width = normal_tail(u), upper - lower
        value = upper - width * near if u > 0 else lower + width * near
        return value, width * density, -u * width * density, (-0.5 * u * u if abs(u) < 30 else -np.inf), -u, -1.0
    return u, 1.0, 0.0, 0.0, 0.0, 0.0


@inline
def _bend_all(kind: int, values: Floats, lower: float, upper: float, log_jacobian: Floats) -> None:
    for i in range(values.size):
        values[i], _, _, term, _, _ = _bend(kind, values[i], lower, upper)
        log_jacobian[i] += term


@kernel
def _bend_row(kind: int, values: Floats, lower: float, upper: float, log_jacobian: Floats) -> None:
    """A loop for each kind, since a loop that branches on the kind does not vectorise."""
    if kind == CUBE:
        _bend_all(CUBE, values, lower, upper, log_jacobian)
    elif kind == CUBE_BELOW:
        _bend_all(CUBE_BELOW, values, lower, upper, log_jacobian)
    elif kind == ABOVE:
        _bend_all(ABOVE, values, lower, upper, log_jacobian)
    elif kind == BELOW:
        _bend_all(BELOW, values, lower, upper, log_jacobian)
    elif kind == BETWEEN:
        _bend_all(BETWEEN, values, lower, upper, log_jacobian)


@kernel
def _build_cuts(values: Floats, space: Space, anchor: int, log_jacobian: Floats) -> None:
    """Turn the thresholds' coordinates (d, N) into τₖ = τₖ₋₁ + gap above the anchor, and τₖ₊₁ - gap below it."""
    for k in range(anchor + 1, space.last_cut):
        _bend_row(space.gap, values[k], 0.0, np.inf, log_jacobian)
        add_multiple(values[k], 1.0, values[k - 1])
    for k in range(anchor - 1, space.first_cut - 1, -1):
        _bend_row(space.gap, values[k], 0.0, np.inf, log_jacobian)
        cut, above = values[k], values[k + 1]
        for i in range(cut.size):
            cut[i] = above[i] - cut[i]


@kernel
def constrain(u: Floats, space: Space, anchor: int, log_jacobian: Floats) -> Floats:
    """Parameters (d, N) of points (d, N). Adds the log Jacobian, which is -inf beyond a hard bound."""
    theta = u.copy()
    _build_cuts(theta, space, anchor, log_jacobian)
    for j in range(theta.shape[0]):
        _bend_row(space.kinds[j], theta[j], space.lower[j], space.upper[j], log_jacobian)
    return theta


@kernel
def constrain_each(u: Floats, space: Space, anchors: Integers) -> tuple[Floats, Floats, Floats]:
    """For points (M, d) with an anchor each: the values between the two stages, the parameters, the log Jacobians."""
    between, theta, log_jacobian = u.copy(), np.empty_like(u), np.zeros(u.shape[0])
    for m in range(u.shape[0]):
        if space.last_cut > space.first_cut:
            _build_cuts(between[m].reshape(-1, 1), space, anchors[m], log_jacobian[m : m + 1])
        for j in range(u.shape[1]):
            theta[m, j], _, _, term, _, _ = _bend(space.kinds[j], between[m, j], space.lower[j], space.upper[j])
            log_jacobian[m] += term
    return between, theta, log_jacobian


@inline
def _chain(gradient: Floats, hessian: Floats, j: int, first: float, second: float, pull: float, curve: float) -> None:
    """The chain rule for coordinate j, given dθ/du and d²θ/du², plus the log Jacobian's two derivatives."""
    for m in range(gradient.size):
        hessian[j, m] *= first
        hessian[m, j] *= first
    hessian[j, j] += gradient[j] * second + curve
    gradient[j] = gradient[j] * first + pull


@inline
def _carry(gradient: Floats, hessian: Floats, source: int, target: int) -> None:
    """The chain rule for θ[source] = θ[target] + a gap: the target takes on the source's derivatives."""
    gradient[target] += gradient[source]
    add_multiple(hessian[target], 1.0, hessian[source])
    for m in range(gradient.size):
        hessian[m, target] += hessian[m, source]


@kernel
def pull_back(
    u: Floats, between: Floats, space: Space, anchors: Integers, jacobian: float, gradients: Floats, hessians: Floats
) -> None:
    """Turn derivatives by the parameters into those by u, in place, adding `jacobian` times the log Jacobian's."""
    for m in range(u.shape[0]):
        gradient, hessian, anchor = gradients[m], hessians[m], anchors[m]
        for j in range(u.shape[1]):
            if space.kinds[j] != FREE:
                _, first, second, _, pull, curve = _bend(space.kinds[j], between[m, j], space.lower[j], space.upper[j])
                _chain(gradient, hessian, j, first, second, jacobian * pull, jacobian * curve)
        for k in range(space.last_cut - 1, anchor, -1):
            _carry(gradient, hessian, k, k - 1)
        for k in range(space.first_cut, anchor):
            _carry(gradient, hessian, k, k + 1)
        for k in range(space.first_cut, space.last_cut):
            if k != anchor:
                _, first, second, _, pull, curve = _bend(space.gap, u[m, k], 0.0, np.inf)
                sign = 1.0 if k > anchor else -1.0
                _chain(gradient, hessian, k, sign * first, sign * second, jacobian * pull, jacobian * curve)


@kernel
def _chain_row(
    kind: int, values: Floats, lower: float, upper: float, sign: float, jacobian: float, gradient: Floats
) -> None:
    """The chain rule for one coordinate's gradients (N,), plus the log Jacobian's."""
    for i in range(values.size if kind != FREE else 0):
        _, first, _, _, pull, _ = _bend(kind, values[i], lower, upper)
        gradient[i] = sign * first * gradient[i] + jacobian * pull


@kernel
def pull_back_gradients(u: Floats, space: Space, anchor: int, jacobian: float, gradients: Floats) -> None:
    """Turn gradients (d, N) by the parameters into those by u, in place, for points that share an anchor."""
    between = u.copy()
    _build_cuts(between, space, anchor, np.zeros(u.shape[1]))
    for j in range(u.shape[0]):
        _chain_row(space.kinds[j], between[j], space.lower[j], space.upper[j], 1.0, jacobian, gradients[j])
    for k in range(space.last_cut - 1, anchor, -1):
        add_multiple(gradients[k - 1], 1.0, gradients[k])
        _chain_row(space.gap, u[k], 0.0, np.inf, 1.0, jacobian, gradients[k])
    for k in range(space.first_cut, anchor):
        add_multiple(gradients[k + 1], 1.0, gradients[k])
        _chain_row(space.gap, u[k], 0.0, np.inf, -1.0, jacobian, gradients[k])


@inline
def _straighten(kind: int, value: float, lower: float, upper: float) -> float:
    """The inverse of `_bend`. A value on or beyond a bound is first moved just inside it."""
    margin = 1e-2 * (upper - lower if kind == BETWEEN else abs(value - (lower if lower > -np.inf else upper))) + 1e-8
    above, below = (value - lower if value > lower else margin), (upper - value if value < upper else margin)
    if kind == CUBE:
        return exp(log(above) / 3)
    if kind == CUBE_BELOW:
        return -exp(log(below) / 3)
    if kind == BETWEEN:
        return normal_quantile(above / (upper - lower)) if above < below else -normal_quantile(below / (upper - lower))
    return value if kind == FREE else (log(above) if kind == ABOVE else -log(below))


@kernel
def unconstrain(theta: Floats, space: Space, anchors: Integers) -> Floats:
    """Points (M, d) for parameters (M, d), as starting values."""
    u, between = np.empty_like(theta), np.empty(theta.shape[1])
    for m in range(theta.shape[0]):
        for j in range(theta.shape[1]):
            between[j] = _straighten(space.kinds[j], theta[m, j], space.lower[j], space.upper[j])
        copy(u[m], between)
        for k in range(space.first_cut, space.last_cut):
            if k != anchors[m]:
                gap = between[k] - between[k - 1] if k > anchors[m] else between[k + 1] - between[k]
                u[m, k] = _straighten(space.gap, gap if gap > 0 else 0.1, 0.0, np.inf)
    return u
