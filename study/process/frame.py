"""Where rows lie in their random streams. A row's noise depends on its address alone, never on the rows beside it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.distributions.rowwise import Array
from study.jit import kernel
from study.streams import uniform_pair

Index = NDArray[np.int64]

_PAIRS = 16  # short runs are filled in whole vectors, and the next run writes over the surplus


class Site(NamedTuple):
    """One distribution in a variable's expression."""

    variable: str
    number: int
    of_unit: bool


@kernel
def _fill_runs(key: int, streams: Index, firsts: Index, starts: Index) -> Array:
    """Each stream's uniforms from its first position on, which is even."""
    out = np.empty(starts[-1] + 2 * _PAIRS)
    for run in range(streams.size):
        part, stream, first = out[starts[run] :], streams[run], firsts[run] // 2
        for i in range((starts[run + 1] - starts[run] + 2 * _PAIRS - 1) // (2 * _PAIRS) * _PAIRS):
            part[2 * i], part[2 * i + 1] = uniform_pair(key, stream, 0, first + i)
    return out[: starts[-1]]


@kernel
def uniforms_at(key: int, streams: Index, lanes: Index, positions: Index) -> Array:
    out = np.empty(positions.size)
    for i in range(positions.size):
        even, odd = uniform_pair(key, streams[i], lanes[i], positions[i] >> 1)
        out[i] = odd if positions[i] & 1 else even
    return out


def starts_of(sizes: Index) -> Index:
    starts = np.zeros(sizes.size + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


@dataclass(frozen=True, kw_only=True)
class Frame:
    """Runs of units, one for each replicate of a block. Without [units], each row is a unit.

    Run i holds units starts[i] to starts[i + 1] of stream streams[i]: those from position firsts[i] on, or else those
    at the `chosen` positions. A unit's later rows take the next lanes of its position.
    """

    key: int
    streams: Index
    starts: Index
    firsts: Index
    chosen: Index | None = None
    members: Index | None = None  # rows of a file, where they are not the positions
    parameters: Mapping[str, Array] = field(default_factory=dict)  # drawn for each run: (runs, ...)
    balanced: Collection[str] = ()  # the variables whose `assign` gives fixed sizes in each run
    batch: int = 0  # a user's function drew its values for so many positions at a time...
    batched: Collection[str] = ()  # ...for these variables
    noise: Callable[[Site, int], Array | None] | None = None

    @classmethod
    def leading(cls, key: int, streams: Index, size: int, **more: object) -> "Frame":
        """The first `size` units of each stream."""
        starts = np.arange(streams.size + 1) * size
        return cls(key=key, streams=streams, starts=starts, firsts=np.zeros(streams.size, np.int64), **more)  # type: ignore[arg-type]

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
        if self.chosen is None and not (self.firsts & 1).any():
            return None
        return np.repeat(self.streams, np.diff(self.starts)), np.zeros(self.size, np.int64), self.positions

    def uniforms(self, key: int) -> Array:
        """One for each unit."""
        if self._addresses is None:
            return _fill_runs(self.key ^ key, self.streams, self.firsts, self.starts)
        return uniforms_at(self.key ^ key, *self._addresses)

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
    """The rows of a frame's units: unit j has rows starts[j] to starts[j + 1]."""

    frame: Frame
    starts: Index

    @cached_property
    def owners(self) -> Index:
        """Each row's unit."""
        return np.repeat(np.arange(self.frame.size), np.diff(self.starts))

    @cached_property
    def steps(self) -> Index:
        """Each row's place in its unit, from 0."""
        return np.arange(self.starts[-1]) - self.starts[self.owners]

    @cached_property
    def _addresses(self) -> tuple[Index, Index, Index]:
        return self.frame.streams[self.frame.runs][self.owners], self.steps, self.frame.positions[self.owners]

    def uniforms(self, key: int) -> Array:
        """One for each row."""
        return uniforms_at(self.frame.key ^ key, *self._addresses)
