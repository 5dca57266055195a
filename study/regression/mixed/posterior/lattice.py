"""Randomly shifted lattice rules, for integrals over a few dimensions of functions that are roughly normal.

Whatever the function, the mean over the shifts is its integral. For a smooth one the error of a single shift falls
exponentially with the number of nodes, as the trapezoidal rule's does.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from study.inference.points import sobol_points
from study.jit.vectors import Floats

POINTS = 128  # that are integrated at once
_PER_AXIS = (3.0, 4.0, 5.0, 6.0, 8.0, 11.0, 16.0, 24.0, 40.0)
_MOST_NODES = 1300
_BEND = 0.2  # the share of the map that is logistic
_TAIL = 0.03  # and Cauchy's, so that no tail is out of reach


class Lattice(NamedTuple):
    """M nodes in k dimensions under each of S shifts. The first `POINTS` shifts are repeated at the end."""

    nodes: Floats  # (M, k, S + POINTS)
    log_weights: Floats  # (M, S + POINTS)

    @property
    def shifts(self) -> int:
        return self.nodes.shape[2] - POINTS


def sizes(width: int) -> list[int]:
    """The numbers of nodes that are worth a try in so many dimensions."""
    return [round(each**width) for each in _PER_AXIS if each**width <= _MOST_NODES]


def _korobov(size: int, width: int, reach: float) -> Floats:
    """The lattice j (1, a, a², …) / M mod 1, (M, k), that best integrates a normal which fills the cube to `reach`."""
    steps = np.arange(size)
    bump = np.exp(-2 * (reach * np.minimum(steps, size - steps) / size) ** 2)
    candidates = [np.outer(steps, [pow(a, j, size) for j in range(width)]) % size for a in range(1, size // 2 + 1)]
    return candidates[np.argmin([bump[points].prod(axis=1).sum() for points in candidates])] / size


@lru_cache(maxsize=16)
def lattice(size: int, width: int, dtype: type) -> Lattice:
    """With m nodes an axis, the trapezoidal rule does best over ±√(π m). The map of s in (-1, 1) is nearly linear
    that far, and then has long tails."""
    reach = math.sqrt(math.pi * size ** (1 / width))
    shifts = sobol_points(width, 1024 if size <= 40 else 256)
    shifts[0] /= size
    s = 2 * ((_korobov(size, width, reach)[:, :, None] + np.hstack([shifts, shifts[:, :POINTS]])) % 1) - 1
    s = s.clip(-1 + 1e-9, 1 - 1e-9)
    pole = 1 / (1 - s * s)
    nodes = reach * ((1 - 1.5 * _BEND) * s + _BEND * np.arctanh(s)) + _TAIL * s * pole
    slopes = reach * (1 - 1.5 * _BEND + _BEND * pole) + _TAIL * (1 + s * s) * pole**2
    return Lattice(nodes.astype(dtype), (np.log(2 * slopes).sum(axis=1) - math.log(size)).astype(dtype))
