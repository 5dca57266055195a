"""Quasi-random points from a multivariate Student-t, in independently randomised groups."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from study.jit import inline, kernel
from study.jit.cache import kept_array
from study.jit.special import log, polynomial, single_log2
from study.jit.vectors import Floats, add_combination, copy, fill
from study.posterior.summary import GROUPS
from study.streams import fill_uniform

_BITS = 30
_TILE = 256
_STORED = 13  # a group of more than 2 ** _STORED points is several shifted copies of that many

# Chebyshev interpolant of Φ⁻¹(u) / (2u - 1) in √(2 - log₂(u (1 - u))) / 2 - 2; relative error 1e-6.
_QUANTILE = tuple(map(np.float32, [
    3.84238145, 2.71676902, -0.160079918, 0.031168859, 0.0783355739, -0.166938341, 0.208645994,
    -0.0992582572, -0.153674103, 0.201618072, 0.0297702607, -0.110387882, 0.00324684802, 0.0223388513,
]))  # fmt: skip


class Proposal(NamedTuple):
    """A Student-t with this centre and the scale matrix root rootᵀ. With infinite `df`, a normal."""

    centre: Floats
    root: Floats
    df: float

    def distances(self, points: Floats) -> Floats:
        """The squared Mahalanobis distances of points (d, N)."""
        return ((np.linalg.inv(self.root) @ (points - self.centre[:, None])) ** 2).sum(axis=0)


@cache
def _sobol(dimension: int) -> NDArray[np.int32]:
    """One scrambled Sobol sequence (dimension, points), as integers; each group shifts its digits anew."""

    def make() -> NDArray[np.int32]:
        from scipy.stats import qmc  # its import takes longer than a small study

        points = qmc.Sobol(dimension, bits=_BITS, rng=0).random_base2(_STORED)
        return np.ascontiguousarray((points.T * 2**_BITS).astype(np.int32))

    return kept_array(f"sobol-{dimension}-{_BITS}-{_STORED}-{scipy.__version__}", make)


def sobol_points(dimension: int, count: int) -> Floats:
    """Its first points (dimension, count), inside the unit cube."""
    return (_sobol(dimension)[:, :count] + 0.5) / 2**_BITS


@inline
def _normal(edge: np.float32) -> np.float32:
    """The normal with |edge| in its tail, and on edge's side. Single precision is fine enough for a proposal."""
    tail, one = abs(edge), np.float32(1)
    depth = np.sqrt(np.float32(2) - single_log2(tail * (one - tail)))
    size = (one - tail - tail) * polynomial(depth * np.float32(0.5) - np.float32(2), _QUANTILE)
    return -size if edge < 0 else size


@inline
def _fill_normals(normals: Floats, sobol: NDArray[np.int32], shifts: Floats, run: int, first: int) -> None:
    """A tile of normals, from point `first` on. `shifts` holds a uniform for each run of points and dimension.

    A point is read as a signed number, from -½ to ½, so that both tails keep all their digits.
    """
    singles, size = np.empty(normals.size, np.float32), min(run, _TILE)
    for j in range(sobol.shape[0]):
        for start in range(0, _TILE, size):
            shift = np.int32(shifts[(first + start) // run, j] * 2.0**_BITS)
            out, points = singles[j * _TILE + start :], sobol[j, (first + start) % run :]
            for i in range(size):
                out[i] = np.float32(np.int32(((points[i] ^ shift) << (32 - _BITS)) + 2)) * np.float32(2.0**-32)
    for i in range(singles.size):
        singles[i] = _normal(singles[i])
    copy(normals.reshape(-1), singles)


@inline
def _to_student(normals: Floats, df: float, log_weights: Floats, radii: Floats) -> None:
    """Scale a tile of normals by its last row: a gamma variate as the cube (1 + c z)³ of Marsaglia and Tsang (2000).

    Their acceptance probability, which is close to 1, goes into the weight in place of a rejection.
    """
    d, shape, z = normals.shape[0] - 1, df / 2 - 1 / 3, normals[-1]
    c = 1 / math.sqrt(9 * shape)
    for i in range(_TILE):
        cube = max(1 + c * z[i], 1e-3) ** 3
        variance = df / (2 * shape * cube)
        radii[i] *= variance
        accepted = 0.5 * z[i] * z[i] + shape * (1 - cube + log(cube))
        log_weights[i] = accepted + 0.5 * (df + d) * log(1 + radii[i] / df) if 1 + c * z[i] > 1e-3 else -np.inf
        z[i] = math.sqrt(variance)
    for j in range(d):
        normal = normals[j]
        for i in range(_TILE):
            normal[i] *= z[i]


@kernel
def _points(
    sobol: NDArray[np.int32], centre: Floats, root: Floats, df: float, count: int, key: int, replicate: int, lane: int
) -> tuple[Floats, Floats, Floats]:
    """u = centre + root t (d, count), for standard Student-t points t; -log q(u) up to a constant; and |t|²."""
    d, run = centre.size, min(count // GROUPS, sobol.shape[1])
    u, log_weights, radii = np.empty((d, count)), np.empty(count), np.zeros(count)
    normals, shifts = np.empty((d + 1, _TILE)), np.empty((count // run, d + 1))
    fill_uniform(shifts.reshape(-1), key, replicate, lane, 0)
    for first in range(0, count, _TILE):
        _fill_normals(normals, sobol, shifts, run, first)
        squares, own = radii[first : first + _TILE], log_weights[first : first + _TILE]
        for j in range(d):
            normal = normals[j]
            for i in range(_TILE):
                squares[i] += normal[i] * normal[i]
        if df < np.inf:
            _to_student(normals, df, own, squares)
        else:
            for i in range(_TILE):
                own[i] = squares[i] / 2
        for j in range(d):
            row, left = u[j, first : first + _TILE], 0
            while left < j and root[j, left] == 0:  # a root is often triangular
                left += 1
            fill(row, centre[j])
            add_combination(row, root[j, left:], normals, left, 0)
    return u, log_weights, radii


def propose(proposal: Proposal, count: int, key: int, replicate: int, lane: int) -> tuple[Floats, Floats, Floats]:
    """Points (d, count), minus their log density up to a constant, and their squared distances from the centre.

    `count` is a power of two, from 256 up.
    """
    centre, root, df = proposal
    return _points(_sobol(centre.size + 1), centre, root, df, count, key, replicate, lane)


def point_count(draws: int) -> int:
    """Sobol points are evenly spread only in powers of two."""
    return max(512, 1 << (draws - 1).bit_length())
