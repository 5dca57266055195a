"""Random intercepts, integrated out by adaptive Gauss–Hermite quadrature.

A cluster's intercept is u = sd z with z standard normal. To the rows' own likelihood u is one more slope, of a column
of ones, so this module serves every family through `RowLikelihood`, with a segment for each cluster.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from study.inference.likelihood import Density, Derivatives, Likelihood
from study.jit import kernel
from study.jit.special import exp, log
from study.jit.vectors import Floats, Integers, add_multiple, copy, fill
from study.regression.likelihood.block import RowLikelihood

_ROUGH, _FINE, _CHECK = 7, 25, 61  # nodes: for a mode that weights will mend, for an estimate, for a check
_SHORTCUTS = (5, 9, 17, 35)
_CLUSTERS_AT_ONCE = 512


@cache
def _rule(count: int) -> tuple[Floats, Floats]:
    """Nodes x, and log weights for ∫ g(x) dx / √(2π)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


@kernel
def _combine(
    owners: Integers, z: Floats, log_weights: Floats, at_nodes: Derivatives, places: Integers, out: Derivatives
) -> None:
    """Add each cluster's marginal derivatives to its replicate's: the mean gradient over nodes, and the mean Hessian
    plus the gradient's variance (Louis 1982). `places` maps θ to the rows' parameters, where its last, sd, is u.
    """
    (values, gradients, hessians), (clusters, nodes), d = at_nodes, z.shape, places.size
    shares, slope, scale, mean = np.empty(nodes), np.empty(d), np.ones(d), np.empty(d)
    for c in range(clusters):
        for q in range(nodes):
            shares[q] = values[c * nodes + q] + log_weights[c, q]
        top = shares.max()
        for q in range(nodes):
            shares[q] = math.exp(shares[q] - top)
        total, hessian = shares.sum(), out[2][owners[c]]
        out[0][owners[c]] += top + math.log(total)
        fill(mean, 0.0)
        for q in range(nodes):
            share, scale[d - 1] = shares[q] / total, z[c, q]
            for j in range(d if share > 1e-200 else 0):
                slope[j] = gradients[c * nodes + q, places[j]] * scale[j]
                mean[j] += share * slope[j]
                for m in range(j + 1):
                    curve = hessians[c * nodes + q, places[j], places[m]] * scale[j] * scale[m]
                    hessian[j, m] += share * (curve + slope[j] * slope[m])
        add_multiple(out[1][owners[c]], 1.0, mean)
        for j in range(d):
            for m in range(j + 1):
                hessian[j, m] -= mean[j] * mean[m]
                hessian[m, j] = hessian[j, m]


@kernel
def _place_nodes(
    draws: Floats, line: Floats, curvature: float, nodes: Floats, places: Integers, wide: Floats, z: Floats
) -> None:
    """Nodes (Q, N) for each draw, from a quadratic in u whose slope at u = 0 is linear in the other parameters.

    Writes them to z, with each draw's spread in its last row, and u = sd z to its row of `wide`.
    """
    count, sd, middle, spread = draws.shape[1], draws[-1], np.full(draws.shape[1], line[-1]), z[-1]
    for j in range(draws.shape[0] - 1):
        add_multiple(middle, line[j], draws[j])
    for i in range(count):
        variance = 1 / (1 + sd[i] * sd[i] * curvature)
        middle[i], spread[i] = middle[i] * sd[i] * variance, math.sqrt(variance)
    for q in range(nodes.size):
        node, u = z[q], wide[places[-1], q * count : (q + 1) * count]
        copy(node, middle)
        add_multiple(node, nodes[q], spread)
        for i in range(count):
            u[i] = sd[i] * node[i]


@kernel
def _integrate(values: Floats, z: Floats, log_weights: Floats, out: Floats) -> None:
    """Add to out (N,) a cluster's log(spread × Σ_q weight_q exp(values_q - z_q² / 2)), for values (Q × N,)."""
    top, total, spread = np.full(out.size, -1e300), np.zeros(out.size), z[-1]
    for q in range(log_weights.size):
        term, node, weight = values[q * out.size :], z[q], log_weights[q]
        for i in range(out.size):
            term[i] += weight - 0.5 * node[i] * node[i]
            top[i] = max(top[i], term[i])
    for q in range(log_weights.size):
        term = values[q * out.size :]
        for i in range(out.size):
            total[i] += exp(term[i] - top[i])
    for i in range(out.size):
        out[i] += top[i] + log(total[i] * spread[i]) if total[i] >= 1 else (-np.inf if total[i] < 1 else np.nan)


@dataclass(frozen=True)
class InterceptLikelihood(Likelihood):
    """Replicate r has the clusters from starts[r] to starts[r + 1]; θ[j] is parameter places[j] of `inner`."""

    inner: RowLikelihood
    starts: Integers
    places: Integers
    is_exact: bool = False

    def _modes(self, clusters: Integers, theta: Floats) -> tuple[Floats, Floats, Derivatives]:
        """Each cluster's most likely z under its own row of theta; the rows' parameters and derivatives there."""
        sd, u, point = theta[:, -1], self.places[-1], np.empty_like(theta)
        point[:, self.places], point[:, u] = theta, 0.0
        z, found = np.zeros(clusters.size), self.inner.derivatives(clusters, point)
        going, size = np.arange(clusters.size), np.ones(clusters.size)
        with np.errstate(all="ignore"):
            for _ in range(100):
                precision = 1 + sd[going] ** 2 * np.maximum(-found[2][going, u, u], 0)
                step = size[going] * (sd[going] * found[1][going, u] - z[going]) / precision
                far = step * step * precision > 1e-6
                going, step = going[far], step[far]
                if not going.size:
                    break
                trial, moved = point[going], z[going] + step
                trial[:, u] = sd[going] * moved
                tried = self.inner.derivatives(clusters[going], trial)
                better = tried[0] - moved**2 / 2 >= found[0][going] - z[going] ** 2 / 2
                size[going] = np.where(better, 1.0, size[going] / 3)
                for kept, new in zip((z, point, *found), (moved, trial, *tried), strict=True):
                    kept[going[better]] = new[better]
        return z, point, found

    def _marginal(self, clusters: Integers, owners: Integers, theta: Floats, count: int) -> Derivatives:
        """log ∫ likelihood(θ, sd z) φ(z) dz at `count` nodes, and its derivatives, summed by owner."""
        (nodes, log_weights), u, (replicates, d) = _rule(count), self.places[-1], theta.shape
        out = np.zeros(replicates), np.zeros((replicates, d)), np.zeros((replicates, d, d))
        for first in range(0, clusters.size, _CLUSTERS_AT_ONCE):
            some, own = clusters[first : first + _CLUSTERS_AT_ONCE], owners[first : first + _CLUSTERS_AT_ONCE]
            middle, point, found = self._modes(some, theta[own])
            sd = theta[own, -1:]
            with np.errstate(all="ignore"):
                spread = 1 / np.sqrt(1 + sd**2 * np.maximum(-found[2][:, u, u, None], 0))
                z = middle[:, None] + spread * nodes
                points = point.repeat(count, axis=0)
                points[:, u] = (sd * z).ravel()
                weights = log_weights + np.log(spread) - z**2 / 2
            _combine(own, z, weights, self.inner.derivatives(some.repeat(count), points), self.places, out)
        return out

    def _clusters(self, which: Integers) -> tuple[Integers, Integers]:
        sizes = self.starts[which + 1] - self.starts[which]
        owners = np.arange(which.size).repeat(sizes)
        return np.arange(owners.size) + (self.starts[which] - np.cumsum(sizes) + sizes)[owners], owners

    def derivatives(self, which: Integers, theta: Floats, rough: bool = False) -> Derivatives:
        return self._marginal(*self._clusters(which), theta, _ROUGH if rough else _FINE)

    def scores(self, which: Integers, theta: Floats) -> Floats:
        """A cluster's whole gradient stands at its first row."""
        clusters, owners = self._clusters(which)
        scores = np.zeros((theta.shape[1], self.inner.rows.shape[1]))
        each = self._marginal(clusters, np.arange(clusters.size), theta[owners], _FINE)
        scores[:, self.inner.bounds[clusters, 0]] = each[1].T
        return scores

    def at(self, r: int, draws: Floats) -> Floats:
        """The marginal log-likelihood (N,). Each cluster's mode is found anew for each draw, to check the shortcuts'
        nodes."""
        clusters, (nodes, log_weights) = np.arange(self.starts[r], self.starts[r + 1]), _rule(_CHECK)
        out, u, count = np.zeros(draws.shape[1]), self.places[-1], draws.shape[1]
        middle, _, found = self._modes(clusters.repeat(count), np.tile(draws.T, (clusters.size, 1)))
        spread = 1 / np.sqrt(1 + draws[-1] ** 2 * np.maximum(-found[2][:, u, u], 0).reshape(-1, count))
        wide = self._widen(draws, _CHECK)
        for c, cluster in enumerate(clusters):
            z = np.vstack([middle[c * count : (c + 1) * count] + nodes[:, None] * spread[c], spread[c]])
            wide[u] = (z[:-1] * draws[-1]).ravel()
            _integrate(self.inner.at(cluster, wide), z, log_weights, out)
        return out

    def pointwise(self, r: int, draws: Floats) -> Floats:
        guides = self._guides(r, np.median(draws, axis=1))
        return np.array([self._quadrature([guide], _SHORTCUTS[-1], draws) for guide in guides])

    def shortcuts(
        self, r: int, centre: Floats, known: Derivatives, draws: int, key: int, number: int
    ) -> Iterator[Density]:
        guides = self._guides(r, centre)
        return (partial(self._quadrature, guides, count) for count in _SHORTCUTS)

    def everywhere(self, r: int, centre: Floats) -> Density:
        return partial(self._quadrature, self._guides(r, centre), _SHORTCUTS[1])

    def _guides(self, r: int, centre: Floats) -> list[tuple[int, Floats, float]]:
        """Each cluster with the `line` and `curvature` of its log-likelihood's expansion about `centre`."""
        clusters, u = np.arange(self.starts[r], self.starts[r + 1]), self.places[-1]
        _, point, (_, gradients, hessians) = self._modes(clusters, np.tile(centre, (clusters.size, 1)))
        lines = hessians[:, u][:, self.places]
        curvatures = np.maximum(-lines[:, -1], 0)
        lines[:, -1] = gradients[:, u] + curvatures * point[:, u] - (lines[:, :-1] * centre[:-1]).sum(axis=1)
        return list(zip(clusters.tolist(), np.ascontiguousarray(lines), curvatures.tolist(), strict=True))

    def _widen(self, draws: Floats, count: int) -> Floats:
        wide = np.empty((draws.shape[0], count * draws.shape[1]))
        wide[self.places] = np.tile(draws, count)
        return wide

    def _quadrature(self, guides: list[tuple[int, Floats, float]], count: int, draws: Floats) -> Floats:
        (nodes, log_weights), out = _rule(count), np.zeros(draws.shape[1])
        for first in range(0, out.size, 1024):
            some = np.ascontiguousarray(draws[:, first : first + 1024])
            wide, z = self._widen(some, count), np.empty((count + 1, some.shape[1]))
            for cluster, line, curvature in guides:
                _place_nodes(some, line, curvature, nodes, self.places, wide, z)
                _integrate(self.inner.quickly_at(cluster, wide), z, log_weights, out[first : first + 1024])
        return out
