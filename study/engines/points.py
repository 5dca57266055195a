"""Quasi-random points from a multivariate Student-t, in independently randomised groups."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy
from numpy.typing import NDArray

from study.jit import kernel
from study.jit.cache import kept_array
from study.jit.special import log, normal_quantile
from study.models.rows import Floats, add_multiple, copy
from study.posterior.summary import GROUPS
from study.streams import uniform_pair

_BITS = 30
_TILE = 512
_STORED = 13  # a group of more than 2 ** _STORED points is several shifted copies of that many


@dataclass(frozen=True)
class Proposal:
    """A Student-t with this centre and the scale matrix root rootᵀ. With infinite `df`, a normal."""

    centre: Floats
    root: Floats
    df: float

    def distances(self, points: Floats) -> Floats:
        """The squared Mahalanobis distances of points (d, N)."""
        return (np.linalg.solve(self.root, points - self.centre[:, None]) ** 2).sum(axis=0)


@cache
def _sobol(dimension: int) -> NDArray[np.int32]:
    """One scrambled Sobol sequence (dimension, points), as integers; each group shifts its digits anew."""

    def make() -> NDArray[np.int32]:
        from scipy.stats import qmc  # its import takes longer than a small study

        points = qmc.Sobol(dimension, bits=_BITS, rng=0).random_base2(_STORED)
        return np.ascontiguousarray((points.T * 2**_BITS).astype(np.int32))

    return kept_array(f"sobol-{dimension}-{_BITS}-{_STORED}-{scipy.__version__}", make)


@kernel
def _normals(sobol: NDArray[np.int32], count: int, key: int, replicate: int, lane: int) -> Floats:
    normals, size = np.empty((sobol.shape[0], count)), min(count // GROUPS, sobol.shape[1])
    for j in range(sobol.shape[0]):
        for g in range(count // size):
            shift = np.int32(uniform_pair(key, replicate, lane, (g << 16) + j)[0] * 2.0**_BITS)
            out, points = normals[j, g * size : (g + 1) * size], sobol[j]
            for i in range(size):
                out[i] = normal_quantile((np.int32(points[i] ^ shift) + 0.5) * 2.0**-_BITS)
    return normals


@kernel
def _place(normals: Floats, centre: Floats, root: Floats, df: float) -> tuple[Floats, Floats, Floats]:
    """The last row of normals gives the t's scale: a gamma variate as the cube (1 + c z)³ of Marsaglia and Tsang
    (2000). Their acceptance probability, which is close to 1, goes into the weight in place of a rejection.
    """
    d, count = centre.size, normals.shape[1]
    u, log_weights, radii, scale = np.zeros((d, count)), np.zeros(count), np.zeros(count), np.ones(count)
    for j in range(d):
        normal = normals[j]
        for i in range(count):
            radii[i] += normal[i] * normal[i]
    if df < np.inf:
        shape, z = df / 2 - 1 / 3, normals[d]
        c = 1 / math.sqrt(9 * shape)
        for i in range(count):
            cube = max(1 + c * z[i], 1e-3) ** 3
            variance = df / (2 * shape * cube)
            radii[i] *= variance
            scale[i] = math.sqrt(variance)
            accepted = 0.5 * z[i] * z[i] + shape * (1 - cube + log(cube))
            log_weights[i] = accepted + 0.5 * (df + d) * log(1 + radii[i] / df) if 1 + c * z[i] > 1e-3 else -np.inf
    else:
        copy(log_weights, radii * 0.5)
    tile = np.empty((d, _TILE))  # copied, since rows a power of two apart would evict each other from the cache
    for first in range(0, count, _TILE):
        own = scale[first : first + _TILE]
        for m in range(d):
            copy(tile[m, : own.size], normals[m, first:])
        for j in range(d):
            row, middle = u[j, first : first + _TILE], centre[j]
            for m in range(d):
                if root[j, m] != 0:
                    add_multiple(row, root[j, m], tile[m])
            for i in range(row.size):
                row[i] = middle + own[i] * row[i]
    return u, log_weights, radii


def propose(proposal: Proposal, count: int, key: int, replicate: int, lane: int) -> tuple[Floats, Floats, Floats]:
    """Points (d, count), minus their log density up to a constant, and their squared distances from the centre."""
    normals = _normals(_sobol(proposal.centre.size + 1), count, key, replicate, lane)
    return _place(normals, proposal.centre, proposal.root, proposal.df)


def point_count(draws: int) -> int:
    """Sobol points are evenly spread only in powers of two."""
    return max(512, 1 << (draws - 1).bit_length())
