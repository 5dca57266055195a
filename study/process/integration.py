"""Means over a process's population, on randomly shifted lattices of noise.

A rank-1 lattice folded by the tent map (Hickernell 2002) holds each point's mirror image, so whatever is linear in
symmetric noise comes out exactly, and a smooth mean converges far faster than by random rows. Independent shifts
give the error. On a small lattice they may all miss a rare event, or count a step alike, and so show no error where
there is one: hence the first lattice is already a large one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from study.jit import kernel
from study.jit.sums import weighted_sums
from study.jit.vectors import Floats, Integers
from study.process.frame import Site
from study.process.process import Process
from study.process.rows import Rows
from study.streams import uniform_pair

SHIFTS = 8

_KOROBOV = 17797  # good at every power of two (Hickernell, Hong, L'Ecuyer and Lemieux 2000)
_FEWEST, _MOST = 2**10, 2**17  # points of one lattice
_AIM, _ENOUGH = 2e-5, 1e-4  # errors, in SDs of a row's value; bias_mcse is about 3e-4 at n × replications = 10⁷
_USUAL_WORK, _MOST_WORK = 2**22, 2**25  # rows × settings after which the first, and then the second, is given up
_RARE = 4.0
_ROW_COLUMNS = 4  # of vectors, which take as long as a plain row
_REPLICATE_AIM = 0.05  # of a replicate's own truth, in standard errors of a mean of n rows


@kernel
def _lattice(size: int, rows: int, first: int, key: int, replicates: Integers) -> Floats:
    """Uniforms (R, size, rows): dimensions `first` to `first + rows` of `size` points, shifted for each replicate."""
    out, step = np.empty((replicates.size, size, rows)), 1
    for _ in range(first):
        step = step * _KOROBOV % size
    for j in range(rows):
        for r in range(replicates.size):
            shift = uniform_pair(key, replicates[r], first + j, 0)[0]
            for i in range(size):
                x = (i * step & (size - 1)) / size + shift
                out[r, i, j] = min(max(1 - abs(2 * (x - np.floor(x)) - 1), 2.0**-53), 1 - 2.0**-53)
        step = step * _KOROBOV % size
    return out


class Totals(NamedTuple):
    """Weighted sums over each replicate's rows (sides, Q, R): of the values, their squares and their sizes, and of the
    weights."""

    sums: Floats
    squares: Floats
    sizes: Floats
    counts: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats, starts: Integers) -> "Totals":
        """The totals of one side's values (Q, rows)."""
        terms = (values, values**2, abs(values), np.ones((1, weights.size)))
        sums = (weighted_sums(np.ascontiguousarray(each), weights, starts)[None] for each in terms)
        return cls(*np.broadcast_arrays(*sums))

    @property
    def means(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.sums / self.counts


@dataclass(frozen=True)
class Integral:
    """The means of what `totals` adds up, which reads the noise of `sites` and takes `passes` passes over the rows.

    `is_dear` says that a user's function makes them. The variables in `at_median` have their noise held at its median.
    `single` says that one row of each outermost unit will do, since the means do not depend on any unit's size.
    `conditions` gives what else `totals` reads of a replicate, beside its drawn parameters, from some trial rows.
    """

    process: Process
    sites: Sequence[Site]
    totals: Callable[[Rows], Totals]
    key: int
    passes: int = 1
    is_dear: bool = False
    at_median: frozenset[str] = frozenset()
    single: bool = False
    conditions: Callable[[Rows], Mapping[str, Floats]] | None = None

    def rows(self, size: int, replicates: Integers, parameters: Mapping[str, Floats] | None = None) -> Rows:
        """A lattice of `size` units, a power of two, shifted anew for each replicate."""
        # A site takes a dimension for each of its values in an outermost unit. If those vary, it gets random noise.
        widths = [1 if self.single else self.process.fixed_count(site.tier) or 0 for site in self.sites]
        places = dict(zip(self.sites, zip(np.cumsum([0, *widths]).tolist(), widths, strict=False), strict=True))

        def noise(site: Site, count: int) -> Floats | None:
            if site.variable in self.at_median:
                return np.full(count, 0.5)
            first, width = places.get(site, (0, 0))
            return _lattice(size, width, first, self.key, replicates).ravel() if width else None

        return self.process.generate(size, self.key, replicates, parameters, noise, self.single)

    @cached_property
    def _unit_rows(self) -> float:
        """The work for an outermost unit, in rows. A row with long vectors counts as several."""
        rows = float(self.process.generate(16, self.key, single=self.single).starts[-1]) / 16
        return rows * max(len(self.process.vector_columns) / _ROW_COLUMNS, 1)

    @cached_property
    def largest(self) -> int:
        """The most units that are generated at once."""
        return max(_MOST >> int(np.log2(max(self._unit_rows, 1))), 2)

    @property
    def first(self) -> int:
        """Half the largest lattice, or the largest that the usual work allows at so many passes."""
        halvings = max(int(np.ceil(np.log2(_MOST * SHIFTS * self.passes / _USUAL_WORK))), 1)
        return max(self.largest >> halvings, min(_FEWEST, self.largest))

    def shifted(self, size: int, rounds: int, parameters: Mapping[str, Floats] | None) -> tuple[Floats, float]:
        """The means, then those with each group of shifts left out (sides, Q, 1 + SHIFTS); and the largest error in
        SDs of a row's value. A rare event's SD dwarfs its mean, so there a few times the mean stands for it."""
        count, step = SHIFTS * rounds, min(self.largest // size, SHIFTS * rounds)
        own = None if parameters is None else {name: each.repeat(step, axis=0) for name, each in parameters.items()}
        parts = [self.totals(self.rows(size, np.arange(first, first + step), own)) for first in range(0, count, step)]
        sums, squares, sizes, counts = (
            np.concatenate(each, axis=2).reshape(*each[0].shape[:2], rounds, SHIFTS).sum(axis=2)
            for each in zip(*parts, strict=True)
        )
        total, rows = sums.sum(axis=2, keepdims=True), counts.sum(axis=2, keepdims=True)
        means = np.concatenate([total / rows, (total - sums) / (rows - counts)], axis=2)
        spread = np.sqrt(np.maximum(squares.sum(axis=2) / rows[..., 0] - means[..., 0] ** 2, 0))
        spread = np.minimum(spread, _RARE * sizes.sum(axis=2) / rows[..., 0])
        error = jackknife(means) / np.maximum(spread, 1e-7 * abs(means[..., 0]) + 1e-300)
        return means, float(error.max())

    def fixed(self) -> Floats:
        """The means (sides, Q, 1 + SHIFTS), as `jackknife` reads them."""
        size, rounds, most = self.first, 1, _USUAL_WORK if self.is_dear else _MOST_WORK
        while True:
            means, error = self.shifted(size, rounds, None)
            work = size * rounds * SHIFTS * self._unit_rows * self.passes
            if not error > (_AIM if 4 * work <= _USUAL_WORK else _ENOUGH) or (work >= most and size == self.largest):
                return means
            growth = 4 if 4 * work <= most else 2
            size, rounds = (min(growth * size, self.largest), 1) if size < self.largest else (size, growth * rounds)

    @cached_property
    def pilots(self) -> list[Mapping[str, Floats] | None]:
        """A few draws of the drawn parameters, at which to judge an integral that follows them."""
        rows = self.process.generate(1, self.key, np.arange(4))
        drawn = rows.parameters if self.conditions is None else {**rows.parameters, **self.conditions(rows)}
        return [{name: each[k : k + 1] for name, each in drawn.items()} for k in range(4)] if drawn else [None]

    @cached_property
    def _replicate_size(self) -> int:
        """The points in each lattice of a replicate's own mean, judged at the pilots.

        A small lattice is shifted many times, so that a rare event shows in its error.
        """
        size = min(32, self.largest)
        aim = _REPLICATE_AIM * np.sqrt(2 / self.process.parameters.get("n", 1000))
        for own in self.pilots:
            while size < self.largest:
                rounds = max(self.first // size, 1)
                if not self.shifted(size, rounds, own)[1] * np.sqrt(SHIFTS * rounds) > aim:
                    break
                size *= 2
        return size

    def varying(self, parameters: Mapping[str, Floats], replicates: Integers, least: int = 0) -> Floats:
        """The means (2, sides, Q, R) at each replicate's drawn parameters: from two shifts, and from the first alone.

        Their difference is as large as the error. Each lattice has at least `least` points.
        """
        streams, parts = np.column_stack([2 * replicates, 2 * replicates + 1]).ravel(), []
        size = max(self._replicate_size, min(least, self.largest))
        step = max(self.largest // size, 1)
        for first in range(0, streams.size, step):
            runs = np.arange(first, min(first + step, streams.size))
            drawn = {name: each[runs // 2] for name, each in parameters.items()}
            parts.append(self.totals(self.rows(size, streams[runs], drawn)).means)
        means = np.concatenate(parts, axis=2)
        return np.array([(means[..., ::2] + means[..., 1::2]) / 2, means[..., ::2]])


def jackknife(values: Floats) -> Floats:
    """The error of values[..., 0], from the same value with each of SHIFTS parts left out in turn."""
    if values.shape[-1] == 1:
        return np.zeros(values.shape[:-1])
    return (values[..., 1:] - values[..., :1]).std(axis=-1) * np.sqrt(SHIFTS - 1)
