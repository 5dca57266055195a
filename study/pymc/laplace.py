"""Normal approximations to PyMC's posterior, from its own density. They only set the chains' starts and units."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from study.inference.chains.nutpie import Density
from study.jit.vectors import Floats

_STEP = 1e-5  # of the Hessian's differences, in the units of the search
_ITERATIONS = 200
_SAME_MODE = 0.5  # SDs
_FAR_BELOW = 50  # in log density: a search that gives up there has found nothing
_PROBES = 16


class Laplace(NamedTuple):
    """The normal of centre + root z, for a standard normal z. `height` is the log density at its centre."""

    centre: Floats
    root: Floats
    height: float

    @property
    def log_mass(self) -> float:
        return self.height + float(np.linalg.slogdet(self.root)[1])

    def units_of(self, point: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.root, point - self.centre), np.float64)

    def misfit(self, density: Density, rng: np.random.Generator) -> float:
        """The root mean square error of its log density, at points drawn from it."""
        probes = rng.standard_normal((_PROBES, self.centre.size))
        errors = [density(self.centre + self.root @ z)[0] - self.height + z @ z / 2 for z in probes]
        return float(np.sqrt(np.mean(np.square(errors))))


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


def _peak_above(density: Density, centre: Floats, root: Floats) -> Laplace:
    for _ in range(2):  # the first units are only a guess, so the first search may stop short
        scaled = _in_units(density, centre, root)
        mode = _climb(scaled, np.zeros(centre.size))
        centre, root = centre + root @ mode, root @ _root(scaled, mode)
    return Laplace(centre, root, density(centre)[0])


def _is_new(point: Floats, peaks: list[Laplace]) -> bool:
    return not any(np.linalg.norm(peak.units_of(point)) < _SAME_MODE for peak in peaks)


def find_peaks(density: Density, starts: Floats) -> list[Laplace]:
    """The different peaks above scattered `starts` (count, d), the heaviest first; none if a search finds no peak."""
    try:
        first = _peak_above(density, starts[0], np.diag(np.median(abs(starts[1:] - starts[0]), axis=0)))
        peaks, whitened = [first], _in_units(density, first.centre, first.root)
        for start in starts[1:]:
            end = first.centre + first.root @ _climb(whitened, first.units_of(start))
            if _is_new(end, peaks) and density(end)[0] > first.height - _FAR_BELOW:
                found = _peak_above(density, end, first.root)
                if _is_new(found.centre, peaks):
                    peaks.append(found)
    except np.linalg.LinAlgError:
        return []
    masses = np.array([peak.log_mass for peak in peaks])
    return [peaks[k] for k in np.argsort(-masses)] if np.isfinite(masses).all() else []
