"""A block's rows bound to their family: what the engines evaluate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

import numpy as np

from study.jit import kernel
from study.models.families import FAMILIES
from study.models.links import LINKS, misrecorded
from study.models.logistic import logistic_over_draws
from study.models.recorded import sum_recorded
from study.models.rows import TILE, Floats, Integers, X, add_multiple, fill, thin
from study.models.sums import Layout, Sums, sum_terms

Derivatives = tuple[Floats, Floats, Floats]  # values (M,), gradients (M, d), Hessians (M, d, d)
Density = Callable[[Floats], Floats]  # draws (d, N) to log-likelihoods (N,)

_NO_SCORES = np.empty((0, 0))
_SINGLE_PRECISION = 2e5  # the largest log-likelihood whose rounding in single precision stays near 0.01
_FIRST = np.zeros(1, np.int64)


class Likelihood(Protocol):
    """Parameters are on the centred scale. If `is_exact` is false, `at` is only fine enough to check a shortcut."""

    @property
    def is_exact(self) -> bool: ...

    def derivatives(self, which: Integers, theta: Floats, rough: bool = False) -> Derivatives:
        """For the replicates `which`, each at its row of theta (M, d). `rough` allows errors that weights can mend."""

    def scores(self, which: Integers, theta: Floats) -> Floats:
        """The weighted gradient of each sorted row (d, total), which is 0 in the other replicates."""

    def at(self, r: int, draws: Floats) -> Floats:
        """Replicate r's log-likelihood at draws (d, N)."""

    def pointwise(self, r: int, draws: Floats) -> Floats:
        """The same for each independent unit (units, N): a sorted row or a cluster."""

    def shortcuts(
        self, r: int, centre: Floats, known: Derivatives, draws: int, key: int, number: int
    ) -> Iterator[Density]:
        """Cheap stand-ins for `at`, each finer than the last. `known` holds the derivatives at `centre`."""


@cache
def family_sums(family: str, link: str, recorded: bool) -> Sums:
    if recorded and family == "ordinal":
        return sum_recorded(LINKS[link])
    return sum_terms(FAMILIES[family].terms(misrecorded(LINKS[link]) if recorded else LINKS[link]))


@kernel
def _add_quadratic(out: Floats, draws: Floats, centre: Floats, known: Derivatives, own: Derivatives) -> Floats:
    """Add the second-order expansion about `centre` of the difference between two functions."""
    d = centre.size
    offsets, inner = np.empty((d, TILE)), np.empty(TILE)
    for first in range(0, out.size, TILE):
        total = out[first : first + TILE]
        for j in range(d):
            offset, source, middle, sums = offsets[j], draws[j, first:], centre[j], inner[: total.size]
            for i in range(total.size):
                offset[i] = source[i] - middle
            fill(sums, known[1][0, j] - own[1][0, j])
            for m in range(j + 1):
                if known[2][0, j, m] != own[2][0, j, m]:
                    add_multiple(sums, (known[2][0, j, m] - own[2][0, j, m]) * (0.5 if m == j else 1.0), offsets[m])
            for i in range(total.size):
                total[i] += sums[i] * offset[i]
        level = known[0][0] - own[0][0]
        for i in range(total.size):
            total[i] += level
    return out


@dataclass(frozen=True)
class RowLikelihood:
    """Independent rows, with a segment for each replicate. `is_logistic` allows `study.models.logistic`.

    With `has_walls` the link lets a mean leave its range, and any one row may rule a draw out, so none can be skipped.
    """

    sums: Sums
    rows: Floats
    bounds: Integers
    layout: Layout
    is_logistic: bool = False
    has_walls: bool = False
    is_exact: bool = True

    def derivatives(self, which: Integers, theta: Floats, rough: bool = False) -> Derivatives:
        return self.sums.derivatives(self.rows, self.bounds, self.layout, which, theta, _NO_SCORES)

    def scores(self, which: Integers, theta: Floats) -> Floats:
        scores = np.zeros((theta.shape[1], self.rows.shape[1]))
        self.sums.derivatives(self.rows, self.bounds, self.layout, which, theta, scores)
        return scores

    def at(self, r: int, draws: Floats) -> Floats:
        total = self.sums.over_draws if draws.shape[1] >= 64 else self.sums.over_rows
        return total(self.rows, self.bounds[r], self.layout, draws)

    def pointwise(self, r: int, draws: Floats) -> Floats:
        edges = self.bounds[r]
        rows = range(edges[0], edges[-1])
        return np.array([self.sums.over_draws(self.rows, edges.clip(i, i + 1), self.layout, draws) for i in rows])

    def shortcuts(
        self, r: int, centre: Floats, known: Derivatives, draws: int, key: int, number: int
    ) -> Iterator[Density]:
        """The exact second-order expansion, plus the higher orders as a weighted subsample of the rows shows them.

        Those orders sum to O((p + 1)^1.5 / √n), and m rows estimate them to 1 / √m of that, so m falls as n grows.
        """
        edges = self.bounds[r]
        n, p = int(edges[-1] - edges[0]), self.rows.shape[0] - X
        quick = self.is_logistic and -known[0][0] < _SINGLE_PRECISION
        size = max(3 * edges.size, int((2.5 if quick else 1.0) * (p + 1) ** 2.5 * draws / n))
        while size < 0.6 * n and not self.has_walls:
            few = RowLikelihood(self.sums, *thin(self.rows, edges, size, key, number), self.layout, quick)
            yield partial(few._corrected, centre, known, few.derivatives(_FIRST, centre[None]))
            size *= 3
        if quick:
            yield partial(self.quickly_at, r)

    def quickly_at(self, r: int, draws: Floats) -> Floats:
        """`at`, in single precision where the model and the draws' range allow it."""
        if not self.is_logistic:
            return self.at(r, draws)
        values, beyond = logistic_over_draws(self.rows, self.bounds[r], self.layout, draws)
        if beyond.size:
            values[beyond] = self.sums.over_draws(self.rows, self.bounds[r], self.layout, draws.take(beyond, axis=1))
        return values

    def _corrected(self, centre: Floats, known: Derivatives, own: Derivatives, draws: Floats) -> Floats:
        return _add_quadratic(self.quickly_at(0, draws), draws, centre, known, own)
