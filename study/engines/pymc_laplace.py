"""A normal approximation to PyMC's posterior, from its own density. It only sets the units in which chains move."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from study.engines.nutpie_chains import Density
from study.models.rows import Floats

_STEP = 1e-5  # of the Hessian's differences, in the units of the search
_ITERATIONS = 200
_SAME_MODE = 0.5  # SDs
_PROBES = 16


class Laplace(NamedTuple):
    """The normal of centre + root z, for a standard normal z.

    `misfit` is the root mean square error of its log density, beside the mode's, at points drawn from it.
    """

    centre: Floats
    root: Floats
    misfit: float


def _in_units(density: Density, centre: Floats, root: Floats) -> Density:
    def moved(z: Floats) -> tuple[float, Floats]:
        value, gradient = density(centre + root @ z)
        return value, gradient @ root

    return moved


def _climb(density: Density, start: Floats) -> Floats:
    """The mode above `start`, or wherever the search gives up."""
    first = density(start)[0]

    def loss(point: Floats) -> tuple[float, Floats]:
        value, gradient = density(point)
        # An infinite loss would end the search, where a poor one only shortens the step.
        return (first - value, -gradient) if value > -np.inf else (1.0, np.zeros(point.size))

    options = {"maxiter": _ITERATIONS, "gtol": 0.01, "ftol": 0}
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x


def _root(density: Density, mode: Floats) -> Floats:
    """A square root of the covariance that the curvature implies. Raises LinAlgError where that is not a peak's."""
    at_mode = density(mode)[1]
    curvature = np.array([at_mode - density(mode + step)[1] for step in _STEP * np.eye(mode.size)]) / _STEP
    return linalg.inv(linalg.cholesky((curvature + curvature.T) / 2, check_finite=False), check_finite=False)


def approximate(density: Density, starts: Floats, rng: np.random.Generator) -> Laplace | None:
    """The approximation, if a search from each of the scattered `starts` (count, d) ends at the same peak."""
    centre, root = starts[0], np.diag(np.ptp(starts, axis=0))
    try:
        for _ in range(2):  # the first units are only a guess, so the first search may stop short
            scaled = _in_units(density, centre, root)
            mode = _climb(scaled, np.zeros(centre.size))
            centre, root = centre + root @ mode, root @ _root(scaled, mode)
        others = np.linalg.solve(root, (starts[1:] - centre).T).T
    except np.linalg.LinAlgError:
        return None
    whitened = _in_units(density, centre, root)
    if not all(np.linalg.norm(_climb(whitened, start)) < _SAME_MODE for start in others):
        return None
    peak = density(centre)[0]
    errors = [whitened(z)[0] - peak + z @ z / 2 for z in rng.standard_normal((_PROBES, centre.size))]
    return Laplace(centre, root, float(np.sqrt(np.mean(np.square(errors)))))
