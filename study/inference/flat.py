"""Maxima at which the likelihood is flat in some directions.

An empty category or cell, or a level whose few rows are predicted perfectly, leaves some parameters infinite or
undetermined. The likelihood still has a limit, and whatever does not move along the flat directions has its usual
estimate and error there (Geyer 2009).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.inference.likelihood import Derivatives
from study.inference.newton import Modes
from study.inference.target import Target
from study.jit.vectors import Floats, Integers
from study.regression.sample import Sample

_FLAT = 1e-8  # a curvature, over that where the search began
_SETTLED = 1e-5  # the longest Newton step that may be left along the other directions, in standard errors
_LONGEST = 1e3  # of a direction along a threshold's coordinate, so that a small step keeps them in order


class Axes(NamedTuple):
    """Directions (M, d, d), one a column, in which the estimates are uncorrelated and of variance 1, or are `flat`."""

    directions: Floats
    flat: NDArray[np.bool_]
    is_maximum: NDArray[np.bool_]


class HeldLikelihood(Target):
    """The likelihood, in which Newton's method leaves alone each slope whose column the earlier ones determine."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample, power=0.0)
        self.held = np.zeros((sample.replicates, len(self.model.names)), bool)
        self.held[:, self.model.parameters.slopes] = np.einsum("rjj->rj", sample.regression.inverse) == 0
        self._holds_any = bool(self.held.any())

    def derivatives(self, which: Integers, u: Floats, keep: bool = True) -> Derivatives:
        values, gradients, hessians = super().derivatives(which, u, keep)
        if self._holds_any:
            m, j = np.nonzero(self.held[which])
            curvature = hessians[m, j, j]
            gradients[m, j] = hessians[m, j] = hessians[m, :, j] = 0
            hessians[m, j, j] = np.minimum(curvature, -1.0)
        return values, gradients, hessians


def find_axes(sample: Sample, modes: Modes, which: Integers) -> Axes:
    """The eigenvectors of the curvature where these searches ended, measured against that where they began."""
    parameters = sample.model.parameters
    _, gradients, hessians = Target(sample, power=0.0).derivatives(which, modes.u[which])
    roots = np.linalg.inv(modes.first_factor[which]).transpose(0, 2, 1)
    curvatures, vectors = np.linalg.eigh(np.nan_to_num(-roots.transpose(0, 2, 1) @ hessians @ roots))
    flat = curvatures < _FLAT
    axes = roots @ vectors / np.sqrt(np.where(flat, 1, curvatures))[:, None]
    is_maximum = (abs(np.einsum("rj,rjk->rk", gradients, axes)) < _SETTLED).all(axis=1) & (curvatures[:, 0] > -_FLAT)
    spreads = abs(axes[:, parameters.auxiliary.start :]) * flat[:, None]
    is_maximum &= (spreads < 1e-6).all(axis=(1, 2))  # a spread that runs off takes the other errors with it
    # Nothing curves the gap between two empty categories, so any axis may be endless along it.
    axes[:, parameters.cuts] = axes[:, parameters.cuts].clip(-_LONGEST, _LONGEST)
    return Axes(axes, flat, is_maximum)
