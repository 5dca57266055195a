"""The members of each tier in a frame of outermost units, and which of them lie in which."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study import limits
from study.distributions.rowwise import Array
from study.process.frame import Frame, Index, Layout, starts_of
from study.process.graph import ProcessGraph, Variable
from study.process.units import ROW, Tier


class Nesting(ABC):
    """A tier's members are made from those of the tier without its last unit, by giving each its count of that unit.

    So they are sorted by the tier's units in turn. Crossing needs nothing more: ("subject", "item") gives each subject
    the sample's count of items.
    """

    def __init__(self, process: ProcessGraph, frame: Frame) -> None:
        self.process = process
        self.frame = frame
        self._layouts: dict[Tier, Layout] = {}
        self._counts: dict[str, Index] = {}

    @abstractmethod
    def value(self, variable: Variable) -> Array:
        """A variable's value for each member of its tier."""

    def placed(self, tier: Tier) -> Tier:
        """The tier as this frame has it: if its outermost units are `apart`, all else lies within one of them."""
        outermost = self.process.units.outermost
        return outermost + tier if self.frame.apart and tier[:1] != outermost else tier

    def members(self, tier: Tier) -> Frame:
        tier, frame = self.placed(tier), self.frame
        if tier == self.process.units.outermost:
            return frame
        return self.layout(tier).inner if tier else Frame.leading(frame.key, frame.streams, 1)

    def layout(self, tier: Tier) -> Layout:
        """How the members of a tier, other than the outermost, lie in those of the tier without its last unit."""
        tier = self.placed(tier)
        if tier not in self._layouts:
            unit, outer = tier[-1], tier[:-1]
            members = self.members(outer)
            if self.frame.single:
                self._layouts[tier] = Layout(members, np.arange(members.size + 1), 1)
            else:
                self._layouts[tier] = Layout(members, self._starts(unit, outer), self.process.fixed_count([unit]))
        return self._layouts[tier]

    def _starts(self, unit: str, outer: Tier) -> Index:
        variable = self.process.counts[unit]
        starts = starts_of(self.spread(self._count(unit), variable.tier, outer))
        if starts[-1] > limits.POPULATION_ROWS:
            raise variable.fault(f"gives {starts[-1]:,} rows at once; the limit is {limits.POPULATION_ROWS:,}.")
        return starts

    def _count(self, unit: str) -> Index:
        if unit not in self._counts:
            variable = self.process.counts[unit]
            sizes = self.value(variable)
            if (wrong := sizes[(sizes < 1) | (sizes > limits.UNIT_ROWS) | (sizes != np.floor(sizes))]).size:
                allowed = f"a whole number from 1 to {limits.UNIT_ROWS:,}, such as 6 or 1 + poisson(5)"
                raise variable.fault(f"must be {allowed}; it gave {wrong[0]:g}.")
            self._counts[unit] = sizes.astype(np.int64)
        return self._counts[unit]

    def spread(self, values: NDArray[Any], source: Tier, tier: Tier) -> NDArray[Any]:
        """Values (..., members of `source`) for each member of a tier that has all the units of `source`."""
        source, tier = self.placed(source), self.placed(tier)
        if source != tier[: len(source)]:
            path = tier[: tier.index(source[-1]) + 1]
            firsts = self.spread(self.layout(source).starts[:-1], source[:-1], tier)
            return values.take(firsts + self.spread(self.layout(path).steps, path, tier), axis=-1)
        for depth in range(len(source) + 1, len(tier) + 1):
            if tier[:depth] == self.process.units.outermost:
                values = values.take(self.frame.runs, axis=-1)
            else:
                values = self.layout(tier[:depth]).spread(values)
        return values

    def in_rows(self, values: NDArray[Any], source: Tier) -> NDArray[Any]:
        """Values (..., members of `source`) for each row."""
        return self.spread(values, source, self.process.units.rows)

    def owners(self, tier: Tier) -> Index:
        """Each row's member of a tier."""
        return self.in_rows(np.arange(self.members(tier).size), tier)

    def bounds(self, tier: Tier) -> Index:
        """Where each outermost unit's members of a tier start, and where the last ends."""
        tier, starts = self.placed(tier), np.arange(self.frame.size + 1)
        for depth in range(2, len(tier) + 1):
            starts = self.layout(tier[:depth]).starts[starts]
        return starts

    def numbers(self, unit: str) -> Array:
        """Each member's number, from 1: a unit's in its sample, and a row's in its innermost unit or pair."""
        if unit == ROW:
            return self.layout(self.process.units.rows).steps.astype(np.float64) + 1
        members = self.members(self.process.units.tiers[unit])
        return np.arange(1.0, members.size + 1) - members.starts[members.runs]

    def among(self, whole: "Nesting", outermost: Index, tier: Tier) -> Index:
        """Where each member of a tier lies among those of `whole`, given where each outermost unit does."""
        places = outermost
        for depth in range(2, len(tier) + 1):
            own = self.layout(tier[:depth])
            places = own.spread(whole.layout(tier[:depth]).starts[places]) + own.steps
        return places
