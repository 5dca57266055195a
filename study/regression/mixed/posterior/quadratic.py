"""A quadratic that stands in for the log-likelihood, so that all but the SDs and correlations is normal given those.

Those are the *outer* coordinates, with a linear model's sigma, and the other parameters are the *inner* ones. The
quadratic is -Σ wᵢ (ηᵢ - zᵢ)² / 2 and a penalty, which holds the priors. For a linear model it is exact.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from study.inference.space import constrain_each, pull_back, pull_back_gradients
from study.jit import kernel
from study.jit.lanes import LANES, add, load, spread, store
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.rows import WEIGHT, X
from study.regression.mixed.factor import cross_products, factorise, log_determinant, solve_upper
from study.regression.mixed.posterior.joint import Joint
from study.regression.mixed.rows import BY_A, BY_B, CROSS_A, CROSS_B, CURVATURE, SLOPE, CompiledRows, FamilyRows, Rows
from study.regression.mixed.structure import Structure

# Four Gauss–Hermite nodes fill the first lanes, and again the others, where the auxiliary parameter is a step larger.
_FOUR, _FOUR_WEIGHTS = np.polynomial.hermite_e.hermegauss(LANES // 2)
_NODES = np.tile(_FOUR, 2)
_MEAN = np.r_[_FOUR_WEIGHTS / _FOUR_WEIGHTS.sum(), np.zeros(LANES // 2)]
_STEP = 1e-4
_FLAT = 1e-8  # the least curvature of a row, as a share of the mean
_RISE = 3.0  # in log density


class Conditional(NamedTuple):
    """The normal of the effects u and the inner coordinates at N values of the outer ones, with a draw from each."""

    solved: Floats  # (kept, N): the last entries of the draw, which ends with the inner coordinates' offsets
    blocks: Floats  # (G, k, k, N): the first G groups' upper triangular roots of their covariances, given the rest
    corners: Floats  # (inner, inner, N): the lower factor of the inner coordinates' precision, times `scale`
    log_root: Floats  # (N,): the log determinant of the whole factor
    height: Floats  # (N,): the logarithm of the quadratic's integral, up to a constant


@kernel
def _conditionals(
    structure: Structure, products: Floats, own: Floats, penalty: Floats, roots: Floats, scales: Floats,
    normals: Floats, kept: int, groups: int, width: int,
) -> Any:  # fmt: skip
    """The fields of `Conditional`, with the quadratic's least value in place of the height. The `normals` are those of
    the last unknowns, and the others get 0.

    Rows' weights are divided by `scales`² (1, N). That is done by dividing Λ, and multiplying the penalty. The border's
    last column is z, so the factor's last row is L⁻¹ times the normal equations' right side.
    """
    starts, q, size, batches = structure.starts, structure.firsts[-2], structure.firsts[-1] - 1, roots.shape[2] // LANES
    count, inner, lane_roots = batches * LANES, size - q, np.empty((roots.shape[0], roots.shape[0], LANES))
    solved, blocks = np.empty((kept, count)), np.zeros((groups, width, width, count))
    corners, sums, vector = np.zeros((inner, inner, count)), np.zeros((2, count)), np.empty((size + 1, LANES))
    for batch in range(batches):
        scale = load(scales, batch)
        for p in range(roots.shape[0] ** 2):
            store(lane_roots, p, load(roots, p * batches + batch) / scale)
        for p in range(own.size):
            store(products, starts[q] + p, own[p] + scale * scale * penalty[p])
        factor, least = factorise(structure, products, lane_roots), spread(own[-1])
        store(factor, starts[size], spread(1.0))
        for c in range(size):
            least -= load(factor, starts[c + 1] - 1) * load(factor, starts[c + 1] - 1)
            given = c - size + normals.shape[0]
            store(vector, c, load(normals, given * batches + batch) if given >= 0 else spread(0.0))
        store(vector, size, -1.0 / scale)
        if kept:
            solve_upper(structure, factor, vector)
        for c in range(size - kept, size):
            store(solved, (c - size + kept) * batches + batch, load(vector, c) * scale if c >= q else load(vector, c))
        for g in range(groups):
            for b in range(width):
                for a in range(b, -1, -1):
                    top, total = starts[g * width + a], spread(1.0 if a == b else 0.0)
                    for c in range(a + 1, b + 1):
                        total -= load(factor, top + c - a) * load(
                            blocks, ((g * width + c) * width + b) * batches + batch
                        )
                    store(blocks, ((g * width + a) * width + b) * batches + batch, total / load(factor, top))
        for a in range(inner):
            for b in range(a, inner):
                store(corners, (b * inner + a) * batches + batch, load(factor, starts[q + a] + b - a))
        add(sums, batch, 0.5 * load(log_determinant(structure, factor).reshape(1, LANES), 0))
        add(sums, batches + batch, least / (scale * scale))
    return solved, blocks, corners, sums[0], sums[1]


@dataclass(frozen=True)
class Quadratic:
    """About the point `centre` (d,), whose parameters are `theta`. The structure's border is dη/du for the `inner`
    coordinates and then z, and `penalty` is a matrix over the same. `jacobian` is dθ/du among the inner ones."""

    joint: Joint
    structure: Structure
    weights: Floats
    penalty: Floats
    centre: Floats
    theta: Floats
    inner: Integers
    jacobian: Floats

    @cached_property
    def outer(self) -> Integers:
        parameters = self.joint.model.parameters
        return np.arange(
            parameters.auxiliary.start if self.joint.model.is_linear else parameters.sds.start, self.theta.size
        )

    @cached_property
    def _products(self) -> tuple[Floats, Floats, Floats]:
        """The cross-products, and their corner and the penalty as the pattern holds them."""
        products = cross_products(self.structure, self.weights)
        own = products[self.structure.starts[self.structure.effects] :, 0].copy()
        own[-1] *= self.joint.model.is_linear  # otherwise Σ w z² is a constant, and may be vast
        return products, own, self.penalty[np.triu_indices(len(self.penalty))]

    def points(self, outer: Floats) -> Floats:
        """The centre with these outer coordinates (h, N)."""
        u = np.repeat(self.centre[:, None], outer.shape[1], axis=1)
        u[self.outer] = outer
        return u

    def scales(self, theta: Floats) -> Floats:
        """A linear model's sigma (N,) as a multiple of the centre's, and else 1."""
        first = self.outer[0]
        return theta[first] / self.theta[first] if self.joint.model.is_linear else np.ones(theta.shape[1])

    def given(
        self, theta: Floats, roots: Floats, normals: Floats, kept: int = 0, groups: int = 0, width: int = 1
    ) -> Conditional:
        """At parameters (d, N) with their Λ, for a multiple of `LANES` points."""
        scales = self.scales(theta)
        arrays = np.ascontiguousarray(roots), scales[None], np.ascontiguousarray(normals)
        solved, blocks, corners, log_root, least = _conditionals(
            self.structure, *self._products, *arrays, kept, groups, width
        )
        log_root += np.log(np.einsum("jjn->jn", corners)).sum(axis=0)
        spare = self.joint.target.observations[self.joint.r] - self.inner.size
        return Conditional(solved, blocks, corners, log_root, -log_root - least / 2 - spare * np.log(scales))

    def marginal(self, outer: Floats) -> Floats:
        """The log posterior (N,) that it gives to the outer coordinates (h, N), up to a constant."""
        count = outer.shape[1]
        u = self.points(outer.take(np.arange(count + -count % LANES), axis=1, mode="clip"))
        values = np.zeros(u.shape[1])
        heights = self.given(*self.joint.at(u, values), np.empty((0, u.shape[1]))).height
        return np.fmax(values + heights, -np.inf)[:count]


def inner_of(joint: Joint) -> Integers:
    """The slopes, and then the intercept, the thresholds and any auxiliary parameter that is not an outer one."""
    parameters = joint.model.parameters
    last = parameters.auxiliary.start if joint.model.is_linear else parameters.sds.start
    return np.r_[parameters.slopes, parameters.intercept, parameters.slopes.stop : last].astype(np.int64)


def _thresholds(rows: FamilyRows, at_nodes: Floats, weights: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """Write the thresholds' columns (n, d + 1), which are ∂²ℓ/∂η∂τ over ∂²ℓ/∂η². Gives their gradient, and the
    curvature that those columns leave out, which is that of each category's width. A side without one has slot -1."""
    size, slots, every = columns.shape[1], rows.slots[rows.strata], np.arange(weights.size)
    cross_a, cross_b, by_a, by_b = at_nodes[[CROSS_A, CROSS_B, BY_A, BY_B]] @ _MEAN
    columns[every, slots[:, 0]], columns[every, slots[:, 1]] = -cross_a / weights, -cross_b / weights
    widths = cross_a * cross_b / weights - (at_nodes[BY_A] * at_nodes[BY_B]) @ _MEAN / rows.rows[WEIGHT]
    upper, lower = np.eye(size)[rows.slots.T]
    of_a, of_b, of_width = (np.bincount(rows.strata, each, len(rows.slots)) for each in (by_a, by_b, widths))
    return of_a @ upper + of_b @ lower, (upper - lower).T * of_width @ (upper - lower)


def _others(
    rows: CompiledRows, theta: Floats, eta: Floats, at_nodes: Floats, weights: Floats, columns: Floats
) -> tuple[Floats, Floats]:
    """As `_thresholds`, for all of a compiled model's parameters that are not in η.

    A scale's column would be as noisy as the residuals, so such a one is replaced by its regression on η's columns.
    """
    parameters, size, m, own = rows.model.parameters, columns.shape[1], rows.inputs, rows.others
    cross, scores = (at_nodes[CROSS_A:] @ _MEAN).reshape(2, m, -1)
    gradient, curvature = np.zeros(size), np.zeros((size, size))
    gradient[own] = scores.sum(axis=1)
    for j, step in zip(own, 10 * _STEP / np.sqrt((scores**2).sum(axis=1) + 1e-6), strict=True):
        moved = theta + step * np.eye(len(theta), 1, -j)
        after = rows.derivatives(moved, eta, CROSS_A + 2 * m)[1][CROSS_A + m :].sum(axis=1) @ _MEAN
        curvature[j, own] = (gradient[own] - after) / step
    basis = np.vstack([np.ones(weights.size), rows.rows[X:]])
    columns[:, own] = -basis.T @ np.linalg.pinv(basis * weights @ basis.T, hermitian=True) @ (basis @ cross.T)
    specific = [place.slopes for place in parameters.places if place.predictor.threshold is not None]
    exact = np.isin(own, np.r_[parameters.cuts, *specific])
    columns[:, own[exact]] = -(cross[exact] / weights).T
    curvature[np.ix_(own, own)] -= columns[:, own].T * weights @ columns[:, own]
    return gradient, np.nan_to_num(curvature + curvature.T) / 2


def _concave(curvatures: Floats, slopes: Floats, weights: Floats) -> Floats:
    """Positive curvatures (n,) in place of the rows' own.

    Where a log density bends upwards, as a Student-t's does at an outlier, a flat line in its place would rise without
    end. So no row's parabola may then rise by over `_RISE`, and the others give up the curvature that this adds.
    """
    least = _FLAT * abs(curvatures).mean()
    if curvatures.min() < -least:
        raised = np.maximum(curvatures, slopes**2 / (2 * _RISE * weights + 1e-300))
        curvatures = raised * max(curvatures.sum() / raised.sum(), 0.5)
    return np.maximum(curvatures, least)


def expand(joint: Joint, structure: Structure, rows: Rows, u: Floats, shifts: Floats, spreads: Floats) -> Quadratic:
    """At the point u, where the effects add a normal of mean `shifts` and SD `spreads` (n,) to each row's η.

    Slopes and curvatures are averaged over that normal, as in Gaussian variational inference (Opper and Archambeau
    2009). Those at its mode would misplace the parameters by many SDs if the groups are many and small.
    """
    target, model, which, d, inner = joint.target, joint.model, np.array([joint.r]), u.size, inner_of(joint)
    parameters, anchors = model.parameters, target.anchors[which]
    between, theta, log_jacobian = constrain_each(u[None], target.space, anchors)
    lanes = np.repeat(theta.T, LANES, axis=1)
    lanes[parameters.auxiliary, LANES // 2 :] *= 1 + _STEP
    eta = rows.predictor(lanes) + shifts[:, None] + spreads[:, None] * _NODES
    _, at_nodes = rows.derivatives(lanes, eta, CROSS_A + 2 * rows.inputs * (not model.is_linear))
    slopes = at_nodes[SLOPE] @ _MEAN
    weights = _concave(at_nodes[CURVATURE] @ _MEAN, slopes, rows.rows[WEIGHT])

    columns, gradient, curvature = np.zeros((slopes.size, d + 1)), np.zeros(d + 1), np.zeros((d + 1, d + 1))
    if isinstance(rows, CompiledRows):
        gradient, curvature = _others(rows, lanes, eta, at_nodes, weights, columns)
    elif isinstance(rows, FamilyRows) and model.family.has_thresholds:
        gradient, curvature = _thresholds(rows, at_nodes, weights, columns)
    elif model.family.auxiliary and not model.is_linear:  # it is taken as orthogonal to the mean
        j, totals = parameters.auxiliary.start, at_nodes[BY_B].sum(axis=0)
        gradient[j] = totals @ _MEAN
        curvature[j, j] = (gradient[j] - totals @ _MEAN[::-1]) / (_STEP * theta[0, j])
    linear = rows.slopes if isinstance(rows, CompiledRows) else slice(parameters.slopes.stop)
    columns[:, linear], columns[:, rows.slopes] = 1.0, rows.rows[X:].T
    gradient[linear] = slopes @ columns[:, linear]

    gradients, hessians = gradient[None, :d].copy(), np.ascontiguousarray(-curvature[None, :d, :d])
    target.priors.add_derivatives(which, theta, 1.0, (log_jacobian, gradients, hessians))
    pull_back(u[None], between, target.space, anchors, 1.0, gradients, hessians)
    transposed = np.eye(d)
    pull_back_gradients(np.repeat(u[:, None], d, axis=1), target.space, anchors[0], 0.0, transposed)
    border = columns[:, :d] @ transposed[inner].T
    penalty = np.zeros((inner.size + 1, inner.size + 1))
    penalty[:-1, :-1] = positive(-hessians[0][inner][:, inner])
    penalty[-1, :-1] = penalty[:-1, -1] = gradients[0, inner] - slopes @ border
    own = structure.columns[:, : joint.column_sizes.size]
    bordered = structure._replace(columns=np.column_stack([own, border, shifts + slopes / weights]))
    return Quadratic(joint, bordered, weights, penalty, u, theta[0], inner, transposed[inner][:, inner].T)


def positive(matrix: Floats, least: float = 0.0) -> Floats:
    """A symmetric matrix with the signs of its eigenvalues dropped, in units that give it a diagonal of ±1."""
    units = np.sqrt(abs(matrix.diagonal())) + 1e-150
    values, axes = np.linalg.eigh(matrix / units / units[:, None])
    axes = axes * units[:, None]
    return (axes * np.maximum(abs(values), least)) @ axes.T
