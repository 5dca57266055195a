"""The coordinates in which `mle` searches for the effects' covariance, whatever the units and origins of the slopes.

A correlated term's columns are made orthonormal, and another's are scaled: Z̃ = ZT. The coordinates are the entries
of a lower triangular Λ̃, so that Λ = TΛ̃. They have no bounds. The likelihood is even in each column of Λ̃, so an SD of
0 or a correlation of ±1 is an ordinary maximum, at which a diagonal entry is 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from study.errors import StudyError
from study.jit import kernel
from study.jit.vectors import Floats, Integers, add_multiple
from study.regression.mixed.covariance import correlated_pairs, roots_of, spreads_of
from study.regression.mixed.structure import Grouping, Structure, structure_of
from study.regression.parameters import Group

_COLLINEAR = 1e-22  # the share of a column's sum of squares that the earlier ones leave
_ZERO = 1e-5  # an entry of Λ̃
_SMALL = 0.1  # one at which the likelihood still changes on its own scale


@kernel
def _product(a: Floats, b: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i] * weights[i]
    return total


@kernel
def orthonormalise(columns: Floats, weights: Floats, sets: Integers, dropped: NDArray[np.bool_]) -> Floats:
    """Gram–Schmidt in place, within each set of columns (k, n), to weighted mean squares of 1. Returns Tᵀ (k, k).

    A column that the earlier ones determine is marked as `dropped`, if it was not. It becomes 0, and its row of Tᵀ is
    a combination that vanishes.
    """
    size, total = columns.shape[0], weights.sum()
    mixing = np.zeros((size, size))
    for j in range(size):
        column, before = columns[j], _product(columns[j], columns[j], weights)
        mixing[j, j] = 1.0
        for k in range(j):
            if sets[k] == sets[j] and not dropped[k]:
                share = _product(column, columns[k], weights) / total
                add_multiple(column, -share, columns[k])
                add_multiple(mixing[j], -share, mixing[k])
        after = _product(column, column, weights)
        dropped[j] = dropped[j] or not after > _COLLINEAR * before
        scale = np.sqrt(total / (after if not dropped[j] else before if before > 0 else total))
        for i in range(column.size):
            column[i] *= 0.0 if dropped[j] else scale
        for k in range(j + 1):
            mixing[j, k] *= scale
    return mixing


@dataclass(frozen=True)
class Coordinates:
    """There is one for each of the K SDs and then for each of the C correlations: v in all."""

    groups: Sequence[Group]

    @cached_property
    def names(self) -> list[str]:
        sds = [name for group in self.groups for name in group.sd_names]
        return sds + [name for group in self.groups for name in group.correlation_names]

    @cached_property
    def terms(self) -> Integers:
        """Each effect's term (K,)."""
        return np.arange(len(self.groups)).repeat([len(group.effects) for group in self.groups])

    @cached_property
    def entries(self) -> Integers:
        """Each coordinate's row and column in Λ̃ (2, v)."""
        return np.hstack([[np.arange(self.terms.size)] * 2, correlated_pairs(self.groups)[::-1]])

    @cached_property
    def _sets(self) -> Integers:
        """A number that correlated effects share (K,)."""
        is_correlated = np.array([group.correlated for group in self.groups])[self.terms]
        return np.where(is_correlated, self.terms, -1 - np.arange(self.terms.size))

    @cached_property
    def ties(self) -> NDArray[np.bool_]:
        """Whether each effect is, or may be correlated with, that of each coordinate (K, v)."""
        return self._sets[:, None] == self._sets[self.entries[0]]

    @property
    def identity(self) -> Floats:
        """The coordinates (v,) of Λ̃ = I."""
        return 1.0 * (self.entries[0] == self.entries[1])

    def structure(self, grouping: Grouping, r: int, weights: Floats, border: Floats) -> tuple[Structure, Floats]:
        """Replicate r's structure for Z̃ and a border (m, n), and T (K, K)."""
        own, size = slice(grouping.starts[r], grouping.starts[r + 1]), self.terms.size
        columns, dropped = np.empty((size + len(border), weights.size)), np.zeros(size, bool)
        columns[:size], columns[size:] = grouping.columns[own].T, border
        mixing = orthonormalise(columns[:size], weights, self._sets, dropped)
        if dropped.any():
            raise StudyError(
                f"the column of {self.names[dropped.argmax()]} is zero or collinear with others of its term, so that "
                "SD has no estimate; drop the slope"
            )
        return structure_of(grouping.codes[:, own], grouping.widths, columns.T), mixing.T

    def roots(self, points: Floats) -> Floats:
        """Λ̃ (K, K, ...) of points (v, ...)."""
        roots = np.zeros((self.terms.size, self.terms.size, *points.shape[1:]))
        roots[self.entries[0], self.entries[1]] = points
        return roots

    def spreads(self, mixing: Floats, points: Floats) -> Floats:
        """The SDs and correlations (M, v, N) at points (M, v, N), given each T (M, K, K)."""
        count, size, width = points.shape
        own, roots = self.roots(points.transpose(1, 0, 2)), 0.0
        for k in range(self.terms.size):
            roots = roots + mixing[:, :, k].T[:, None, :, None] * own[k]
        found = np.vstack(spreads_of(self.groups, np.reshape(roots, (*own.shape[:2], -1))))
        return np.ascontiguousarray(found.reshape(size, count, width).transpose(1, 0, 2))

    def turned(self, points: Floats, factors: Floats) -> Floats:
        """Points (M, v, N) with the SDs of Λ̃ at points (M, v), and with its correlations times factors (C, N)."""
        width = factors.shape[1]
        sds, correlations = spreads_of(self.groups, self.roots(points.T.repeat(width, axis=1)))
        roots = roots_of(self.groups, sds, correlations * np.tile(factors, len(points)))
        return roots[self.entries[0], self.entries[1]].reshape(-1, len(points), width).transpose(1, 0, 2)

    def scales(self, points: Floats) -> Floats:
        """The distance (M, v) over which the likelihood changes along each coordinate of points (M, v)."""
        return np.maximum(np.maximum(abs(points), abs(points[:, self.entries[0]])), _SMALL)

    def snapped(self, points: Floats) -> Floats:
        """Points (M, v) with exact zeros in the columns of Λ̃ that have run to 0."""
        is_small = abs(points) < _ZERO
        return np.where(is_small & is_small[:, self.entries[1]], 0.0, points)
