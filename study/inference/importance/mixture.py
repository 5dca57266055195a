"""A mixture of Student-t distributions as a proposal: its points, its density, and its fit to weighted points."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.inference.newton import cholesky, inverse_roots
from study.inference.points import Proposal, propose
from study.jit import inline, kernel
from study.jit.special import exp, log
from study.jit.vectors import TILE, Floats, add_combination, add_dots, add_multiple, copy, dot, fill
from study.posterior.summary import GROUPS

_MOST_COMPONENTS = 16
_LEAST_SHARE = 0.025  # of the points, for a component however light
_LEAST_MASS = 1e-3  # of the weight, for a component to be kept
_SEEDS = 2  # new components in one refit
_ITERATIONS = 3  # of EM in one refit; the next refit goes on from there

Curvature = Callable[[Floats], Floats]  # a point (d,) to minus the Hessian (d, d) of a log density


@inline
def _whiten(
    z: Floats, offsets: Floats, u: Floats, first: int, centre: Floats, inverse: Floats, squares: Floats
) -> None:
    """For a tile of points: z = inverse (u - centre), for a lower triangular inverse, and squares = |z|²."""
    fill(squares, 0.0)
    for j in range(centre.size):
        offset, source, middle = offsets[j], u[j, first:], centre[j]
        for i in range(squares.size):
            offset[i] = source[i] - middle
        own = z[j, : squares.size]
        fill(own, 0.0)
        add_combination(own, inverse[j, : j + 1], offsets, 0, 0)
        for i in range(squares.size):
            squares[i] += own[i] * own[i]


@kernel
def _add_density(u: Floats, centres: Floats, inverses: Floats, heights: Floats, df: float, out: Floats) -> None:
    """Add Σₖ exp(heights[k]) (1 + |inverses[k] (u - centres[k])|² / df)^(-(df + d) / 2) at points (d, N) to the values
    whose logarithms `out` holds.
    """
    d, count = u.shape
    z, offsets = np.empty((d, TILE)), np.empty((d, TILE))
    terms, totals = np.empty((heights.size + 1, TILE)), np.empty(TILE)
    for first in range(0, count, TILE):
        top = out[first : first + TILE]
        copy(terms[-1, : top.size], top)
        for k in range(heights.size):
            term, height = terms[k, : top.size], heights[k]
            _whiten(z, offsets, u, first, centres[k], inverses[k], term)
            for i in range(top.size):
                term[i] = height - (df + d) / 2 * log(1 + term[i] / df)
                top[i] = max(top[i], term[i])
        fill(totals, 0.0)
        for k in range(heights.size + 1):
            term = terms[k]
            for i in range(top.size):
                totals[i] += exp(term[i] - top[i])
        for i in range(top.size):
            top[i] += log(totals[i])


@kernel
def _expectations(
    u: Floats, weights: Floats, log_densities: Floats, centres: Floats, inverses: Floats, heights: Floats, df: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """The E step for weighted points (d, N), whose density under the mixture is known.

    A point counts for component k by its weight times that component's part of its density, and in the moments also
    by (df + d) / (df + |z|²), where z is the point in the component's own units. Gives each component's mass (K,),
    its effective number of points (K,), and the mean (K, d) and covariance (K, d, d) of z.
    """
    (d, count), components = u.shape, heights.size
    masses, sizes = np.zeros(components), np.zeros(components)
    means, covariances = np.zeros((components, d)), np.zeros((components, d, d))
    z, offsets, work = np.empty((d, TILE)), np.empty((d, TILE)), np.empty((3, TILE))
    for k in range(components):
        mean, covariance, height, total = means[k], covariances[k], heights[k], 1e-300
        for first in range(0, count, TILE):
            weight, log_density = weights[first : first + TILE], log_densities[first:]
            pull, part, product = work[0, : weight.size], work[1, : weight.size], work[2, : weight.size]
            _whiten(z, offsets, u, first, centres[k], inverses[k], pull)
            for i in range(weight.size):
                part[i] = weight[i] * exp(max(height - (df + d) / 2 * log(1 + pull[i] / df) - log_density[i], -60.0))
            for i in range(weight.size):
                pull[i] = part[i] * (df + d) / (df + pull[i])
            masses[k] += part.sum()
            sizes[k] += dot(part, part)
            total += pull.sum()
            for j in range(d):
                own = z[j]
                for i in range(weight.size):
                    product[i] = pull[i] * own[i]
                mean[j] += product.sum()
                add_dots(covariance[j, : j + 1], product, z, 0, 0)
        sizes[k] = masses[k] ** 2 / (sizes[k] + 1e-300)
        for j in range(d):
            mean[j] /= total
            for m in range(j + 1):
                covariance[j, m] = covariance[m, j] = covariance[j, m] / total - mean[j] * mean[m]
    return masses, sizes, means, covariances


@inline
def _blend(covariance: Floats, share: float, variance: float, factor: Floats) -> bool:
    """Set covariance = share × covariance + (1 - share) × variance × I, and write its Cholesky factor if it has one."""
    negative = np.empty_like(covariance)
    for j in range(len(covariance)):
        for m in range(len(covariance)):
            covariance[j, m] = share * covariance[j, m] + (1 - share) * variance * (j == m)
            negative[j, m] = -covariance[j, m]
    return cholesky(negative, 0.0, factor)


@kernel
def _maximisation(
    masses: Floats, sizes: Floats, means: Floats, covariances: Floats, centres: Floats, roots: Floats
) -> tuple[Floats, Floats, Floats]:
    """The M step: new centres, roots and shares, or none if a covariance is not finite and positive definite.

    A component with n effective points goes n / (n + d) of the way to their mean and covariance. Noise alone makes a
    covariance depart from a multiple of I by d (d + 1) / n in squares, so the departure is then shrunk by that much,
    though never to less than a tenth.
    """
    d, count, least = centres.shape[1], 0, _LEAST_MASS * masses.sum()
    new_centres, new_roots, shares = np.empty_like(centres), np.zeros_like(roots), np.empty_like(masses)
    factor = np.zeros((d, d))
    for k in range(masses.size):
        if masses[k] <= least:
            continue
        covariance, trust, log_volume, departure = covariances[k], sizes[k] / (sizes[k] + d), 0.0, 1e-12
        if not _blend(covariance, trust, 1.0, factor):
            count = 0
            break
        for j in range(d):
            log_volume += 2 * math.log(factor[j, j]) / d
        volume = math.exp(log_volume)
        for j in range(d):
            for m in range(d):
                departure += (covariance[j, m] / volume - (j == m)) ** 2
        _blend(covariance, max(1 - d * (d + 1) / sizes[k] / departure, 0.1), volume, factor)
        for j in range(d):
            new_centres[count, j] = centres[k, j] + trust * dot(roots[k, j], means[k])
            for m in range(j + 1):
                add_multiple(new_roots[count, j], roots[k, j, m], factor[m])
        shares[count] = masses[k]
        count += 1
    total = shares[:count].sum()
    for k in range(count):
        shares[k] /= total
    return new_centres[:count], new_roots[:count], shares[:count]


@kernel
def _log_heights(roots: Floats, shares: Floats, df: float) -> Floats:
    """The logarithm (K,) of each component's share times its greatest density."""
    d, heights = roots.shape[1], np.empty_like(shares)
    for k in range(heights.size):
        heights[k] = math.lgamma((df + d) / 2) - math.lgamma(df / 2) - d / 2 * math.log(df * math.pi)
        heights[k] += math.log(shares[k])
        for j in range(d):
            heights[k] -= math.log(roots[k, j, j])
    return heights


@kernel
def _place(z: Floats, ends: Floats, centres: Floats, roots: Floats) -> Floats:
    """centres[k] + roots[k] z for points z (d, N), where component k has each group's points up to ends[k]."""
    u, size = np.empty_like(z), z.shape[1] // GROUPS
    for group in range(0, z.shape[1], size):
        first = group
        for k in range(ends.size):
            last = group + round(ends[k] * size)
            for j in range(z.shape[0]):
                row = u[j, first:last]
                fill(row, centres[k, j])
                add_combination(row, roots[k, j, : j + 1], z, 0, first)
            first = last
    return u


def _lower(root: Floats) -> Floats:
    """The lower triangular root of root rootᵀ. That product is never formed, since it would lose a thin direction."""
    lower = np.transpose(np.linalg.qr(root.T, mode="r"))
    return np.ascontiguousarray(lower * np.sign(lower.diagonal()))


@dataclass(frozen=True)
class Mixture:
    """K Student-t's with `centres` (K, d), lower triangular `roots` (K, d, d) of their scales, and `shares` (K,)."""

    centres: Floats
    roots: Floats
    shares: Floats

    @classmethod
    def of(cls, proposals: Sequence[Proposal]) -> "Mixture":
        """The mixture of these proposals, in equal shares."""
        centres, roots = [each.centre for each in proposals], [_lower(each.root) for each in proposals]
        return cls(np.array(centres), np.array(roots), np.full(len(proposals), 1 / len(proposals)))

    @property
    def df(self) -> float:
        """Heavy tails cost more points in more dimensions."""
        return max(4.0, self.centres.shape[1] / 2)

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats, float]:
        """The centres, the roots' inverses, the logarithms of each share times its greatest density, and df."""
        inverses = inverse_roots(self.roots).transpose(0, 2, 1).copy()
        return self.centres, inverses, _log_heights(self.roots, self.shares, self.df), self.df

    def log_density(self, u: Floats) -> Floats:
        """At points (d, N). It integrates to 1."""
        values = np.full(u.shape[1], -np.inf)
        _add_density(u, *self._terms, values)
        return values

    def add_density(self, u: Floats, log_factor: float, log_totals: Floats) -> None:
        """Add a multiple of the density at points (d, N) to totals, in place."""
        centres, inverses, heights, df = self._terms
        _add_density(u, centres, inverses, heights + log_factor, df, log_totals)

    def rounded(self, count: int) -> "Mixture":
        """The mixture with shares that give each component a whole number of each group's points, and none too few."""
        size = count // GROUPS
        ends = np.cumsum(np.maximum(self.shares, _LEAST_SHARE))
        return Mixture(self.centres, self.roots, np.diff(np.rint(ends / ends[-1] * size), prepend=0) / size)

    def propose(self, count: int, key: int, replicate: int, lane: int) -> tuple[Floats, Floats]:
        """Points (d, count) of a `rounded` mixture, and the log weights that make them exact draws from it, which are
        close to 0.
        """
        d = self.centres.shape[1]
        z, log_weights, radii = propose(Proposal(np.zeros(d), np.eye(d), self.df), count, key, replicate, lane)
        log_weights -= (self.df + d) / 2 * np.log1p(radii / self.df)
        return _place(z, np.cumsum(self.shares), self.centres, self.roots), log_weights

    def refitted(self, u: Floats, weights: Floats, log_densities: Floats, curvature: Curvature) -> "Mixture":
        """Fitted by EM to weighted points (d, N) of a density, after new components are put where it is most needed:
        at the points with the greatest weight × density / mixture (Hoogerheide, Opschoor and van Dijk 2012).
        """
        mixture, log_needs = self, np.log(weights) + log_densities
        for _ in range(_SEEDS):
            neediest = u[:, np.argmax(log_needs - mixture.log_density(u))]
            mixture = mixture._grown(neediest, curvature(neediest))
        for _ in range(_ITERATIONS):
            mixture = mixture._stepped(u, weights)
        return mixture

    def _grown(self, centre: Floats, curvature: Floats) -> "Mixture":
        """The mixture with one more component, at `centre`. It takes the lightest one's place if there are too many.

        Its precision is that of the component nearest to there, widened, plus the positive part of the curvature. So it
        is as thin as a ridge across it, and long along it, though only one point has fallen there.
        """
        d = centre.size
        _, inverses, heights, df = self._terms
        squares = ((inverses @ (centre - self.centres)[:, :, None]) ** 2).sum(axis=(1, 2))
        nearest = np.argmax(heights - (df + d) / 2 * np.log1p(squares / df))
        wide = math.sqrt(max(squares[nearest] / d, 2.0)) * self.roots[nearest]
        bends = wide.T @ curvature @ wide
        values, axes = np.linalg.eigh(bends if np.isfinite(bends).all() else np.zeros((d, d)))
        root = wide @ np.linalg.cholesky(axes / (1 + values.clip(0, 1e6)) @ axes.T)
        most = min(max(10 * _MOST_COMPONENTS // d, 4), _MOST_COMPONENTS)  # each costs d² for every point
        kept = np.argsort(-self.shares)[: most - 1]
        centres = np.concatenate([self.centres[kept], centre[None]])
        roots = np.concatenate([self.roots[kept], root[None]])
        return Mixture(centres, roots, np.append(0.9 * self.shares[kept], 0.1))

    def _stepped(self, u: Floats, weights: Floats) -> "Mixture":
        """One step of EM. Components with next to no mass are dropped."""
        masses, sizes, means, covariances = _expectations(u, weights, self.log_density(u), *self._terms)
        moved = _maximisation(masses, sizes, means, covariances, self.centres, self.roots)
        if not moved[2].size:
            raise np.linalg.LinAlgError("the points' moments overflow")
        return Mixture(*moved)
