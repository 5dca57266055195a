"""The density of weighted draws at a point, by local likelihood (Loader 1996; Hjort and Jones 1996).

Near the point the log density is taken to be a quadratic, fitted to the draws under a normal kernel and within their
own range. Unlike a kernel estimate, that has no bias for a normal, an exponential or a uniform, even at a bound.
"""

import math
from dataclasses import dataclass

import numpy as np

from study.jit.vectors import Floats
from study.posterior.draws import Weighted

_LEAST_DRAWS = 150  # effective ones under the kernel, which widens until it holds them
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(96)


@dataclass(frozen=True)
class Density:
    """A log density and its Monte Carlo error. Beyond the draws it is `extrapolated`, as a normal's."""

    log: float
    error: float
    extrapolated: bool


def _powers(z: Floats) -> Floats:
    return np.array([np.ones_like(z), z, z * z])


def density_at(x: Floats, draws: Weighted, point: float) -> Density:
    """Maximises Σ w K(x) g(x) - ∫ K exp(g) over quadratics g. The error is that of g(point)'s influence function."""
    held = x[draws.weights > 0]
    low, high = held.min(), held.max()
    nearest = min(max(point, low), high)
    first, third = draws.quantiles(x, [0.25, 0.75])
    width = 0.2 * (third - first or high - low)
    while True:
        kernel = np.exp(-0.5 * ((x - nearest) / width) ** 2)
        local = draws.weights * kernel
        if local.sum() ** 2 > _LEAST_DRAWS * (local @ local) or width > high - low:
            break
        width *= 1.25

    centre = local @ x / local.sum()
    scale = math.sqrt(local @ (x - centre) ** 2 / local.sum())
    start, stop = max(low, nearest - 8 * width), min(high, nearest + 8 * width)
    nodes = (start + stop) / 2 + (stop - start) / 2 * _NODES
    measure = (stop - start) / 2 * _NODE_WEIGHTS * np.exp(-0.5 * ((nodes - nearest) / width) ** 2)
    at_nodes, at_draws = _powers((nodes - centre) / scale), _powers((x - centre) / scale)
    observed = at_draws @ local

    if abs(point - nearest) > 0.05 * scale:
        mean, sd = draws.describe(x[None], [])[0]
        return Density(-0.5 * ((point - mean) / sd) ** 2 - math.log(sd * math.sqrt(2 * math.pi)), math.nan, True)

    coefficients, information = _maximise(observed / local.sum(), at_nodes, measure / measure.sum())
    at_point = _powers(np.array([(point - centre) / scale]))[:, 0]
    log = float(coefficients @ at_point) + math.log(local.sum() / measure.sum())
    influence = kernel * (np.linalg.solve(information, at_point) @ at_draws) / local.sum()
    return Density(log, draws.mean_error(influence), False)


def _maximise(observed: Floats, at_nodes: Floats, measure: Floats) -> tuple[Floats, Floats]:
    """Newton's method on c·observed - Σ measure exp(c·nodes), which is concave: the maximiser and the information."""

    def objective(c: Floats) -> float:
        return float(c @ observed - measure @ np.exp(np.minimum(c @ at_nodes, 300)))

    coefficients = np.array([0.0, 0.0, -0.1])
    for _ in range(200):
        mass = measure * np.exp(coefficients @ at_nodes)
        information, gradient = (at_nodes * mass) @ at_nodes.T, observed - at_nodes @ mass
        step = np.linalg.solve(information, gradient)
        if step @ gradient < 1e-13:
            break
        while objective(coefficients + step) < objective(coefficients):
            step /= 2
        coefficients += step
    return coefficients, information
