"""The multivariate normal, as mean + sd × A z for independent standard normals z and a root A Aᵀ of the correlations.

Vectors are (k, rows). No sum's order depends on the number of rows, so a row's bits do not depend on its block.
"""

from functools import reduce

import numpy as np

from study.distributions.continuous import CONTINUOUS
from study.distributions.rowwise import LANES, Array, Value
from study.jit import kernel

_ROUNDING = 1e-10  # of a pivot, or an eigenvalue, that is really 0


def standard_normals(u: Array) -> Array:
    return CONTINUOUS["normal"].draw(u.ravel(), np.float64(0), np.float64(1)).reshape(u.shape)


def least_correlation(size: int) -> float:
    """The lowest that all pairs of so many variables can share."""
    return -1 / max(size - 1, 1)


def equally_correlated(z: Array, cor: Value) -> Array:
    """√(1 − ρ) (z − z̄) + √(1 + (k − 1) ρ) z̄, in O(k) a row; NaN where k variables cannot share that ρ."""
    size = len(z)
    if np.ndim(cor) == 0 and cor == 0:
        return z
    own = np.sqrt(np.where(cor >= least_correlation(size) - _ROUNDING, 1 - cor, np.nan))
    shared = np.sqrt(np.maximum(1 + (size - 1) * cor, 0))
    out = z * own
    out += reduce(np.add, z) * ((shared - own) / size)
    return out


def is_correlation_like(matrices: Array) -> Value:
    """Whether each of the matrices (k, k, ...) is symmetric, with ones on its diagonal."""
    is_symmetric = (abs(matrices - matrices.swapaxes(0, 1)) < _ROUNDING).all(axis=(0, 1))
    return is_symmetric & (abs(matrices.diagonal() - 1) < _ROUNDING).all(axis=-1)


def cholesky(matrices: Array) -> Array:
    """The lower factors of matrices (k, k, m), which may be singular; NaN for one that is no correlation matrix."""
    rest, factor, is_sound = matrices.copy(), np.zeros(matrices.shape), is_correlation_like(matrices)
    for j in range(len(matrices)):
        pivot, column = rest[j, j], rest[j:, j]
        is_zero = pivot < _ROUNDING
        is_sound &= ~is_zero | (abs(column) < np.sqrt(_ROUNDING)).all(axis=0)
        factor[j:, j] = column / np.sqrt(np.where(is_zero, np.inf, pivot))
        rest[j:, j:] -= factor[j:, j, None] * factor[None, j:, j]
    return np.where(is_sound, factor, np.nan)


def correlated(z: Array, factor: Array) -> Array:
    """L z, for one lower factor (k, k) or one for each row (k, k, rows)."""
    if factor.ndim == 2:
        return _lower_times(factor, z)
    return reduce(np.add, (factor[:, j] * z[j] for j in range(len(z))))


@kernel
def _lower_times(factor: Array, z: Array) -> Array:
    """L z, for L (k, k). Tiles of rows stay in the cache, and are padded to one length so that all round alike."""
    size, rows = z.shape
    out, tile, total = np.empty((size, rows)), np.zeros((size, LANES)), np.empty(LANES)
    for first in range(0, rows, LANES):
        count = min(LANES, rows - first)
        for j in range(size):
            for i in range(count):
                tile[j, i] = z[j, first + i]
        for j in range(size):
            total[:] = 0.0
            for m in range(j + 1):
                entry = factor[j, m]
                for i in range(LANES):
                    total[i] += entry * tile[m, i]
            for i in range(count):
                out[j, first + i] = total[i]
    return out
