"""The density of weighted draws near a point, by local likelihood (Loader 1996; Hjort and Jones 1996).

The density is taken over a base: length, which gives the usual density, or the prior, which gives the ratio of
posterior to prior. That is a likelihood, so it is smooth even where a narrow prior puts a spike in the posterior.

Near the point its logarithm is taken to be a quadratic, fitted to the draws under a normal kernel and within their own
range. Unlike a kernel estimate, that has no bias for a normal, an exponential or a uniform, even at a bound.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy.special import expit, logsumexp

from study.distributions.univariate import Univariate
from study.jit.vectors import Floats
from study.posterior.draws import Weighted

_LEAST_DRAWS = 150  # effective ones under the kernel, which widens until it holds them
_MOST_WIDTHS = 16
_REACH = 8  # kernel widths, beyond which it is nil
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(5)
_SHARES = expit(np.linspace(-30, 30, 301))  # even in the middle, and ever finer towards 0 and 1


@dataclass(frozen=True)
class Base:
    """A distribution in closed form, or one known by independent `draws`; with neither, length."""

    distribution: Univariate | None = None
    draws: Floats | None = None

    @property
    def is_length(self) -> bool:
        return self.distribution is None and self.draws is None

    def nodes(self, start: float, stop: float) -> tuple[Floats, Floats]:
        """Points from start to stop and their log masses, for sums that stand for integrals.

        They are the draws, or Gauss–Legendre nodes in cells that end at the distribution's quantiles too, and so follow
        a spike however narrow.
        """
        if self.draws is not None:
            points = self.draws[(start <= self.draws) & (self.draws <= stop)]
            return points, np.full(points.size, -math.log(self.draws.size))
        edges = start + (stop - start) * _SHARES
        if self.distribution is not None:
            edges = np.append(edges, np.clip(self.distribution.quantile(_SHARES), start, stop))
        edges = np.unique(edges)
        halves = np.diff(edges)[:, None] / 2
        points = (edges[:-1, None] + halves * (1 + _NODES)).ravel()
        log_masses = np.log(halves * _NODE_WEIGHTS).ravel()
        if self.distribution is not None:
            log_masses += self.distribution.log_density(points)
        return points[np.isfinite(log_masses)], log_masses[np.isfinite(log_masses)]

    def error(self, terms: Floats) -> float:
        """The Monte Carlo error of a sum of these terms over the nodes."""
        return 0.0 if self.draws is None else math.sqrt(max(terms @ terms - terms.sum() ** 2 / self.draws.size, 0.0))


LENGTH = Base()


@dataclass(frozen=True)
class Density:
    """A log density or mass, and its Monte Carlo error. Beyond the draws it is `extrapolated`, as a normal's.

    `bias` gauges that of smoothing, by how far the value moves under a kernel half as wide or with a cubic.
    """

    log: float
    error: float
    extrapolated: bool
    bias: float = 0.0


def kernel_width(x: Floats, draws: Weighted, point: float) -> float:
    """A fifth of the interquartile range, or as much more as it takes to hold enough draws about the point."""
    held = x[draws.weights > 0]
    nearest = min(max(point, held.min()), held.max())
    first, third = draws.quantiles(x, [0.25, 0.75])
    width = 0.2 * (third - first or np.ptp(held))
    while not _holds_enough(x, draws.weights, nearest, width) and width < np.ptp(held):
        width *= 1.25
    return width


def _holds_enough(x: Floats, weights: Floats | float, point: float, width: float) -> bool:
    """Whether the effective number of draws, (Σ w)² / Σ w², under a normal kernel at `point` is enough."""
    local = weights * np.exp(-0.5 * ((x - point) / width) ** 2)
    return bool(local.sum() ** 2 > _LEAST_DRAWS * (local @ local) > 0)


def _narrower(x: Floats, draws: Weighted, base: Base, point: float, width: float) -> list[float]:
    """The width and its halvings, for as long as they hold enough draws, the base's too."""
    widths = [width]
    while len(widths) < _MOST_WIDTHS and _holds_enough(x, draws.weights, point, widths[-1] / 2):
        if base.draws is not None and not _holds_enough(base.draws, 1.0, point, widths[-1] / 2):
            break
        widths.append(widths[-1] / 2)
    return widths


def _best(logs: Floats, errors: Floats) -> tuple[int, float]:
    """Which of the estimates from ever narrower kernels to take, and its bias (Lepski's method).

    It is the first that lies within three errors of every later one. The errors are rough, but known to grow by about
    √2 with each halving, so none is taken to be less than the others imply.
    """
    growth = math.sqrt(2) ** np.arange(errors.size)
    errors = np.maximum(errors, np.sqrt(np.mean((errors / growth) ** 2)) * growth)
    differs = np.triu(abs(logs[:, None] - logs) > 3 * errors).any(axis=1)
    best = int(differs.argmin())
    other = best + 1 if best + 1 < logs.size else max(best - 1, 0)
    return best, math.sqrt(max((logs[best] - logs[other]) ** 2 - errors[other] ** 2, 0.0))


class _Curve:
    """The polynomial g that maximises Σ w K(x) g(x) − ∫ K exp(g) dB, for a kernel K about a point and a base B."""

    def __init__(self, x: Floats, draws: Weighted, base: Base, point: float, width: float, degree: int = 2) -> None:
        held = x[draws.weights > 0]
        kernel = np.exp(-0.5 * ((x - point) / width) ** 2)
        local = draws.weights * kernel
        self._centre = local @ x / local.sum()
        self._scale = math.sqrt(local @ (x - self._centre) ** 2 / local.sum())
        self._draws = draws
        self._base = base
        self._degree = degree
        nodes, log_masses = base.nodes(max(held.min(), point - _REACH * width), min(held.max(), point + _REACH * width))
        log_masses = log_masses - 0.5 * ((nodes - point) / width) ** 2 - math.log(local.sum())
        at_nodes = self._powers(nodes)
        self._of_draws = self._powers(x) * (kernel / local.sum())[:, None]
        self.coefficients = _maximise(draws.weights @ self._of_draws, at_nodes, log_masses)
        self._of_nodes = at_nodes * np.exp(log_masses + at_nodes @ self.coefficients)[:, None]
        self._information = self._of_nodes.T @ at_nodes

    def _powers(self, x: Floats) -> Floats:
        return polyvander((x - self._centre) / self._scale, self._degree)

    def total(self, points: Floats, log_masses: Floats) -> tuple[float, float]:
        """log Σ mass exp(g(point)), and its error from the influence of each draw and each node."""
        powers = self._powers(points)
        terms = log_masses + powers @ self.coefficients
        log = float(logsumexp(terms))
        slope = np.linalg.lstsq(self._information, np.exp(terms - log) @ powers)[0]
        return log, math.hypot(self._draws.mean_error(self._of_draws @ slope), self._base.error(self._of_nodes @ slope))


def _maximise(observed: Floats, at_nodes: Floats, log_masses: Floats) -> Floats:
    """The coefficients c that maximise c·observed − Σ mass exp(c·nodes), which is concave, by Newton's method.

    `at_nodes` is (nodes, powers). The constant c₀ is kept at its best, where that sum is 1.
    """

    def normalised(c: Floats) -> Floats:
        return np.append(c[0] - logsumexp(log_masses + at_nodes @ c), c[1:])

    coefficients = np.zeros(observed.size)
    coefficients[2] = -0.1
    coefficients = normalised(coefficients)
    for _ in range(200):
        mass = np.exp(log_masses + at_nodes @ coefficients)
        gradient = observed - mass @ at_nodes
        step = np.linalg.lstsq((at_nodes.T * mass) @ at_nodes, gradient)[0]
        while step @ gradient > 1e-13 and normalised(coefficients + step) @ observed < coefficients @ observed:
            step /= 2
        if step @ gradient <= 1e-13:
            break
        coefficients = normalised(coefficients + step)
    return coefficients


def _total(x: Floats, draws: Weighted, base: Base, near: float, points: Floats, log_masses: Floats) -> Density:
    """log Σ mass × density over `points`, from the draws about `near`; extrapolated if a point lies beyond them all."""
    held = x[draws.weights > 0]
    nearest = min(max(near, held.min()), held.max())
    width = kernel_width(x, draws, nearest)
    if max(held.min() - points.min(), points.max() - held.max()) <= 0.03 * width:
        widths = _narrower(x, draws, base, nearest, width)
        logs, errors = np.transpose([_Curve(x, draws, base, nearest, w).total(points, log_masses) for w in widths])
        best, bias = _best(logs, errors)
        cubic = _Curve(x, draws, base, nearest, widths[best], 3).total(points, log_masses)[0]
        return Density(float(logs[best]), float(errors[best]), False, max(bias, abs(cubic - logs[best])))
    if base.is_length:
        mean, sd = draws.describe(x[None], [])[0]
        normal = -0.5 * ((points - mean) / sd) ** 2 - math.log(sd * math.sqrt(2 * math.pi))
        return Density(float(logsumexp(log_masses + normal)), math.nan, True)
    curve = _Curve(x, draws, base, nearest, math.inf)
    curve.coefficients[2] = min(curve.coefficients[2], 0.0)  # a likelihood does not grow without bound
    return Density(curve.total(points, log_masses)[0], math.nan, True)


def density_at(x: Floats, draws: Weighted, point: float, base: Base = LENGTH) -> Density:
    """The log density of the draws over the base, at a point."""
    return _total(x, draws, base, point, np.array([point]), np.zeros(1))


def mass_between(x: Floats, draws: Weighted, start: float, stop: float, base: Base = LENGTH) -> Density:
    """The log share of the distribution from start to stop, where too few draws lie there to be counted."""
    near = min(max(float(draws.quantiles(x, [0.5])[0]), start), stop)
    reach = 10 * np.ptp(x)
    points, log_masses = base.nodes(max(start, near - reach), min(stop, near + reach))
    if not points.size:
        return Density(-math.inf, math.nan, True)
    return _total(x, draws, base, near, points, log_masses)
