"""What a method is given: the samples of a block of replicates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from study.data.table import Table
from study.jit.vectors import Floats, Integers


@dataclass(frozen=True)
class Block:
    """`parameters` are the drawn ones, (R, ...). `inclusion` computes each row's chance of being sampled.

    `strata` holds each row's quota group. `fixed` has `Drawn.fixed_groups`, `rounding` has `Scheme.fixed`, and
    `by` names the quotas' variable.
    """

    table: Table
    replicates: Integers
    parameters: Mapping[str, Floats]
    inclusion: Callable[[], Floats]
    strata: Floats | None = None
    fixed: Mapping[str, Floats] = field(default_factory=dict)
    rounding: Mapping[str, float] = field(default_factory=dict)
    by: str | None = None

    def __len__(self) -> int:
        return len(self.replicates)

    def parameters_of(self, position: int) -> dict[str, Any]:
        return {name: values[position].tolist() for name, values in self.parameters.items()}

    def split(self, size: int) -> Iterator["Block"]:
        if size >= len(self):
            yield self
        else:
            yield from (self._part(first, min(first + size, len(self))) for first in range(0, len(self), size))

    def _part(self, first: int, last: int) -> "Block":
        rows = slice(self.table.starts[first], self.table.starts[last])
        parameters = {name: values[first:last] for name, values in self.parameters.items()}
        table, strata = self.table.part(first, last), None if self.strata is None else self.strata[rows]
        fixed = {name: column[rows] for name, column in self.fixed.items()}
        replicates = self.replicates[first:last]
        return Block(
            table, replicates, parameters, lambda: self.inclusion()[rows], strata, fixed, self.rounding, self.by
        )
