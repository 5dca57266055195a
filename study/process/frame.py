"""Where rows lie in their random streams. A row's noise depends on its address alone, never on the rows beside it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.distributions.rowwise import Array
from study.jit import inline, kernel
from study.jit.special import as_float
from study.process.units import Tier
from study.streams import fill_uniform, philox, uniform_pair

Index = NDArray[np.int64]

_COUNTERS = 16  # short runs are filled in whole vectors, and the next run writes over the surplus
_SCATTER = 0x5851F42D4C957F2D  # position × this + lane, modulo 2⁶⁴, is a position that no other member has


class Site(NamedTuple):
    """One distribution in a variable's expression, or one `column` of a vector's."""

    variable: str
    number: int
    tier: Tier
    column: int = 0


@inline
def _coarse_unit(word: Any) -> float:
    """32 random bits as the midpoint of their interval."""
    return as_float(np.int64(word << np.uint64(20)) | 0x3FF0000000080000) - 1


@inline
def _coarse_four(key: int, stream: int, lane: int, counter: int) -> tuple[float, float, float, float]:
    """The coarse uniforms at the four positions from 4 counter on, from the bits of one `uniform_pair`."""
    at, whole, half = np.uint64(counter), np.uint64(key), np.uint64(32)
    a, b, c, d = philox(at, at >> half, np.uint64(lane), np.uint64(stream), whole, whole >> half)
    return _coarse_unit(a), _coarse_unit(b), _coarse_unit(c), _coarse_unit(d)


@kernel
def _fill_runs(key: int, streams: Index, firsts: Index, starts: Index, coarse: bool) -> Array:
    """Each stream's uniforms from its first position on, which is a multiple of 4."""
    out, each = np.empty(starts[-1] + 4 * _COUNTERS), 4 if coarse else 2
    for run in range(streams.size):
        part, stream, first = out[starts[run] :], streams[run], firsts[run] // each
        counters = -((starts[run] - starts[run + 1]) // (each * _COUNTERS)) * _COUNTERS
        if coarse:
            for i in range(counters):
                part[4 * i], part[4 * i + 1], part[4 * i + 2], part[4 * i + 3] = _coarse_four(key, stream, 0, first + i)
        else:
            for i in range(counters):
                part[2 * i], part[2 * i + 1] = uniform_pair(key, stream, 0, first + i)
    return out[: starts[-1]]


@kernel
def _uniforms_at(key: int, streams: Index, lanes: Index, positions: Index, coarse: bool) -> Array:
    out = np.empty(positions.size)
    if coarse:
        for i in range(positions.size):
            a, b, c, d = _coarse_four(key, streams[i], lanes[i], positions[i] >> 2)
            even, odd = (c, d) if positions[i] & 2 else (a, b)
            out[i] = odd if positions[i] & 1 else even
    else:
        for i in range(positions.size):
            even, odd = uniform_pair(key, streams[i], lanes[i], positions[i] >> 1)
            out[i] = odd if positions[i] & 1 else even
    return out


@kernel
def random_orders(key: int, streams: Index, size: int) -> Index:
    """For runs of `size` units, one for each stream: the units of each run in a random order (Fisher and Yates)."""
    order, u = np.arange(streams.size * size), np.empty(size)
    for run in range(streams.size):
        own = order[run * size : (run + 1) * size]
        fill_uniform(u, key, streams[run], 0, 0)
        for i in range(1, size):
            j = int(u[i] * (i + 1))
            own[i], own[j] = own[j], own[i]
    return order


def starts_of(sizes: Index) -> Index:
    starts = np.zeros(sizes.size + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


@dataclass(frozen=True, kw_only=True)
class Frame:
    """Runs of one tier's members, one run for each replicate of a block. Without [units], each row is a unit.

    Run i holds units starts[i] to starts[i + 1] of stream streams[i]: those from position firsts[i] on, or else those
    at the `chosen` positions and `lanes`. Outermost units that are `apart` each meet crossed units of their own, and
    so are independent. If they are `single` too, each has one of every other unit and one row, whatever the counts.
    """

    key: int
    streams: Index
    starts: Index
    firsts: Index
    chosen: Index | None = None
    lanes: Index | None = None
    apart: bool = False
    single: bool = False
    members: Index | None = None  # rows of a file, where they are not the positions
    parameters: Mapping[str, Array] = field(default_factory=dict)  # drawn for each run: (runs, ...)
    balanced: Collection[str] = ()  # the variables whose `assign` gives fixed sizes in each run
    batch: int = 0  # a user's function drew its values for so many positions at a time...
    batched: Collection[str] = ()  # ...for these variables
    noise: Callable[[Site, int], Array | None] | None = None

    @classmethod
    def leading(cls, key: int, streams: Index, size: int, **more: Any) -> "Frame":
        """The first `size` units of each stream."""
        starts = np.arange(streams.size + 1) * size
        return cls(key=key, streams=streams, starts=starts, firsts=np.zeros(streams.size, np.int64), **more)

    @cached_property
    def size(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def runs(self) -> Index:
        """Each unit's run."""
        return np.repeat(np.arange(self.streams.size), np.diff(self.starts))

    @cached_property
    def positions(self) -> Index:
        if self.chosen is not None:
            return self.chosen
        return np.arange(self.size) + np.repeat(self.firsts - self.starts[:-1], np.diff(self.starts))

    @cached_property
    def _addresses(self) -> tuple[Index, Index, Index] | None:
        if self.chosen is None and not (self.firsts & 3).any():
            return None
        lanes = np.zeros(self.size, np.int64) if self.lanes is None else self.lanes
        return np.repeat(self.streams, np.diff(self.starts)), lanes, self.positions

    def uniforms(self, key: int, coarse: bool = False) -> Array:
        """A uniform for each unit. Coarse ones have 32 bits, which is enough to decide by."""
        if self._addresses is None:
            return _fill_runs(self.key ^ key, self.streams, self.firsts, self.starts, coarse)
        return _uniforms_at(self.key ^ key, *self._addresses, coarse)

    def batches(self) -> tuple["Frame", Index]:
        """The whole batches that hold the chosen units, and where each of those lies among them."""
        addresses = self.streams[self.runs] << 32 | self.positions // self.batch
        _, examples, inverse = np.unique(addresses, return_index=True, return_inverse=True)
        runs = self.runs[examples]
        whole = Frame(
            key=self.key,
            streams=self.streams[runs],
            starts=np.arange(runs.size + 1) * self.batch,
            firsts=self.positions[examples] // self.batch * self.batch,
            parameters={name: values[runs] for name, values in self.parameters.items()},
            batch=self.batch,
        )
        return whole, inverse * self.batch + self.positions % self.batch


@dataclass(frozen=True)
class Layout:
    """The rows, or inner units, of a frame's units: unit j has rows starts[j] to starts[j + 1].

    If every unit must have `each` rows, they follow each other in the streams. Else a unit's later rows take the next
    lanes of its position.
    """

    frame: Frame
    starts: Index
    each: int | None = None

    @cached_property
    def steps(self) -> Index:
        """Each row's place in its unit, from 0."""
        return np.arange(self.starts[-1]) - self.spread(self.starts[:-1])

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each unit's value in all its rows."""
        return np.repeat(values, self.each or np.diff(self.starts), axis=-1)

    def rows_by_step(self) -> list[Index | slice]:
        """Every unit's first row, then every second row, and so on. The longest units come first in each."""
        if self.each:
            return [slice(step, None, self.each) for step in range(self.each)]
        sizes = np.diff(self.starts)
        firsts, going = self.starts[np.argsort(-sizes, kind="stable")], sizes.size - np.cumsum(np.bincount(sizes))[:-1]
        return [firsts[:count] + step for step, count in enumerate(going)]

    @cached_property
    def inner(self) -> Frame:
        """The rows' own addresses."""
        frame, each = self.frame, self.each
        inner = replace(frame, starts=self.starts[frame.starts])
        if each is None:
            positions = frame.positions if frame.lanes is None else frame.positions * _SCATTER + frame.lanes
            return replace(inner, chosen=self.spread(positions), lanes=self.steps)
        chosen = None if frame.chosen is None else self.spread(frame.chosen * each) + self.steps
        lanes = None if frame.lanes is None else self.spread(frame.lanes)
        return replace(inner, firsts=frame.firsts * each, chosen=chosen, lanes=lanes)
