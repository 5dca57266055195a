"""Whether a posterior falls away on all sides of its mode, so that one Student-t there can be trusted.

Weights cannot warn of mass that no point comes near. But mass can lie far out only if the density stays high on the
way there. So from where the first points show it to lean, it is climbed along an ellipsoid about the mode: if even
its highest point there is too low to matter, nothing leads out. A posterior that fails goes to `search`.
"""

import math

import numpy as np

from study.inference.gate import Weighed, normalise, replace_zero_weight_points
from study.inference.likelihood import Hazard
from study.inference.newton import cholesky, solve_factored
from study.inference.points import Proposal
from study.inference.rung import Posterior
from study.inference.target import Target
from study.jit import inline, kernel
from study.jit.special import LOG_ROOT_2PI, log
from study.jit.vectors import Floats, Integers, add_combination, add_multiple, copy, dot

_SKEWED = 0.3  # as the logarithm of a rate with 11 events, whose mean lies half as many SDs from its mode
_WIDE = 1.12
_NEAR = 4.0  # SDs
_LONG = 1.25  # a tail counts as long if a normal must be this many times as wide to fall as little
_NEGLIGIBLE = 1e-3  # of the posterior's mass
_ROOM = 2.0  # the ellipsoid's radius, as a multiple of that at which a normal would be low enough
_CLOSE = 0.3  # a cubic term of this share there leaves no saddle within six times the negligible depth
_CONCAVE_RADIUS, _CONCAVE_DEPTH = 6.0, 8.0  # as the logarithm of a rate with 2 or 3 events
_STARTS = 3
_APART = 0.7  # the greatest cosine between two starts
_STEPS = 8  # of a climb
_HOPE = 3.0  # a climb goes on while this many times the gain that Newton's method expects would be enough


@kernel
def _unlike_normal(points: Floats, weights: Floats, ess: float, mode: Floats, root: Floats) -> Integers:
    """The coordinates in which points (d, N) are skewed or wider than the mode's normal; all, if ess is low."""
    found, count = np.empty(mode.size, np.int64), 0
    for j in range(mode.size):
        x, middle, first, second, third = points[j], mode[j], 0.0, 0.0, 0.0
        for i in range(x.size):
            term = weights[i] * (x[i] - middle)
            first, second, third = first + term, second + term * (x[i] - middle), third + term * (x[i] - middle) ** 2
        offset, skew = first / second**0.5, (third - 3 * first * second) / second**1.5
        is_normal = abs(offset) < _SKEWED / 2 and abs(skew) < _SKEWED and second < _WIDE**2 * dot(root[j], root[j])
        found[count] = j
        count += not (is_normal and ess > weights.size / 4)
    return found[:count]


def _has_long_tail(target: Target, r: int, mode: Proposal, columns: Integers) -> bool:
    """Whether the density falls too little over _NEAR SDs in one of these coordinates, with the others at their
    regression on it.
    """
    centre, root, _ = mode
    lines = root @ (root[columns] / np.linalg.norm(root[columns], axis=1, keepdims=True)).T
    points = centre[:, None, None] + lines[:, :, None] * np.array([-_NEAR, 0.0, _NEAR])
    values = np.fmax(target.density(r, points.reshape(centre.size, -1)), -np.inf).reshape(-1, 3)
    drops = values[:, 1] - values[:, ::2].max(axis=1)
    return not drops.min() >= (_NEAR / _LONG) ** 2 / 2


@inline
def _to_unit(vector: Floats) -> None:
    """Divide a vector by its length, in place."""
    length = math.sqrt(dot(vector, vector))
    for j in range(vector.size):
        vector[j] /= length


@kernel
def _leanings(u: Floats, weights: Floats, distances: Floats, df: float, centre: Floats, root: Floats) -> Floats:
    """Unit vectors (_STARTS, d) along which points (d, N) weigh more than they would under a normal.

    The points come from a Student-t with `df`, at the squared `distances` (N,) from its centre. The vectors are in the
    units z = root⁻¹ (u - centre) of an upper triangular root. The first is the shift of the mean. The others lead to
    the points with the greatest log(weight / weight under the normal) / |z|³, which is the cubic term there.
    """
    d, count = u.shape
    z, radii = np.empty((d, count)), np.zeros(count)
    found, normal = np.empty((_STARTS, d)), np.empty(count)
    for j in range(d - 1, -1, -1):
        own, source, middle, scale = z[j], u[j], centre[j], 1 / root[j, j]
        for i in range(count):
            own[i] = (source[i] - middle) * scale
        add_combination(own, -scale * root[j, j + 1 :], z, j + 1, 0)
        for i in range(count):
            radii[i] += own[i] * own[i]
    for i in range(count):
        normal[i] = (df + d) / 2 * log(1 + distances[i] / df) if weights[i] > 0 else -np.inf
    normal = normalise(normal, -radii / 2)[0]
    differences = weights - normal
    for j in range(d):
        found[0, j] = dot(z[j], differences)
    _to_unit(found[0])
    cubics = np.empty(count)
    for i in range(count):
        radii[i] = math.sqrt(radii[i])
        cubic = log((weights[i] + 1e-200) / (normal[i] + 1e-200)) / radii[i] ** 3
        cubics[i] = cubic if (radii[i] ** 2 > d) & (weights[i] > 0) else -np.inf
    for k in range(1, _STARTS):
        products = np.zeros(count)
        add_combination(products, found[k - 1], z, 0, 0)
        for i in range(count):
            cubics[i] = -np.inf if products[i] > _APART * radii[i] else cubics[i]
        copy(found[k], z[:, cubics.argmax()])
        _to_unit(found[k])
    return found


@kernel
def _climb(
    directions: Floats, values: Floats, gradients: Floats, hessians: Floats, radius: float, floor: float
) -> Floats:
    """Newton's step across each unit vector e (M, d), given the derivatives by z at z = radius e.

    With P = I - e eᵀ it solves (e eᵀ - P H P) step = P g, damped where that matrix is not positive definite. Gives the
    new directions of those climbs that may yet reach `floor`.
    """
    d, count = directions.shape[1], 0
    going, matrix, factor = np.empty_like(directions), np.empty((d, d)), np.empty((d, d))
    slope, step, bent = np.empty(d), np.empty(d), np.empty(d)
    for m in range(values.size):
        e, hessian = directions[m], hessians[m]
        for j in range(d):
            bent[j] = dot(hessian[j], e)
        along = dot(bent, e) - 1
        for j in range(d):
            for k in range(d):
                matrix[j, k] = hessian[j, k] - bent[j] * e[k] - e[j] * bent[k] + along * e[j] * e[k]
        damping = 0.0
        while not cholesky(matrix, damping, factor) and damping < 1e200:
            damping = max(4 * damping, 0.5)
        cholesky(matrix, 2 * damping, factor)
        copy(slope, gradients[m])
        add_multiple(slope, -dot(gradients[m], e), e)
        copy(step, slope)
        solve_factored(factor, step)
        if not values[m] + _HOPE * dot(step, slope) / 2 < floor:
            add_multiple(step, radius, e)
            _to_unit(step)
            copy(going[count], step)
            count += 1
    return going[:count]


def _is_enclosed(posterior: Posterior, directions: Floats, depth: float, radius: float) -> bool:
    """Whether no climb along the ellipsoid `radius` SDs out comes within `depth` of the mode's log density."""
    target, r = posterior.target, posterior.r
    centre, root, _ = posterior.initial.proposal
    floor = posterior.initial.height - depth
    for _ in range(_STEPS):
        points = centre + radius * directions @ root.T
        values, gradients, hessians = target.derivatives(np.full(len(points), r), points)
        if target.hazard == Hazard.NONE:  # beyond a bound of a log-concave density there is nothing
            inside = np.isfinite(values)
            directions, values, gradients, hessians = (x[inside] for x in (directions, values, gradients, hessians))
        if not all(-np.inf < value < floor for value in values.tolist()):
            return False
        directions = _climb(directions, values, gradients @ root, root.T @ hessians @ root, radius, floor)
        if not directions.size:
            return True
    return False


def _falls_as_normal(posterior: Posterior, directions: Floats, radius: float) -> bool:
    """Whether the log density drops by nearly radius² / 2 in each direction, so that there is nothing to climb.

    A steeper drop does not count: a straight line falls off a curved ridge.
    """
    centre, root, _ = posterior.initial.proposal
    drops = posterior.initial.height - posterior.target.density(
        posterior.r, centre[:, None] + radius * root @ directions.T
    )
    return all(abs(2 * drop / radius**2 - 1) < _CLOSE for drop in drops.tolist())


def _negligible_depth(target: Target, r: int, mode: Proposal) -> float:
    """How far below the mode's log density a plateau as wide as the prior must lie, to hold a negligible mass.

    That is log(1 / _NEGLIGIBLE) plus the log of the prior's volume over the posterior's, which is
    -log(prior(mode) (2π)^(d / 2) |root|).
    """
    centre, root, _ = mode
    volume = centre.size * LOG_ROOT_2PI + sum(map(math.log, root.diagonal().tolist()))
    return max(-target.log_prior(r, centre[:, None].copy())[0] - volume, 0.0) - math.log(_NEGLIGIBLE)


def falls_away(posterior: Posterior, u: Floats, weighed: Weighed, radii: Floats, df: float) -> bool:
    """Judged from the first points (d, N), which lie at the squared distances `radii` in a Student-t with `df`.

    A log-concave likelihood goes on falling where it has begun to. So a near ellipsoid will do for it, and none is
    needed if its mode is firm: if most of the points count.
    """
    target, r = posterior.target, posterior.r
    mode, weights = posterior.initial.proposal, weighed.weights
    columns = _unlike_normal(replace_zero_weight_points(weights, u), weights, weighed.ess, mode.centre, mode.root)
    if columns.size and _has_long_tail(target, r, mode, columns):
        return False
    if target.hazard == Hazard.NONE and weighed.ess > weights.size / 2:
        return True
    directions = _leanings(u, weights, radii, df, mode.centre, mode.root)
    if target.hazard == Hazard.NONE:
        return _is_enclosed(posterior, directions, _CONCAVE_DEPTH, _CONCAVE_RADIUS)
    depth = _negligible_depth(target, r, mode)
    radius = _ROOM * math.sqrt(2 * depth)
    if _falls_as_normal(posterior, directions, radius):
        return True
    return _is_enclosed(posterior, directions, depth, radius)
