"""What a method is given: the samples of a block of replicates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from study.data.table import Table
from study.jit.vectors import Floats, Integers
from study.process.rows import Rows
from study.survey.design import SurveyDesign


@dataclass(frozen=True)
class Block:
    """`parameters` are the drawn ones, (R, ...). `source` gives the process's rows behind any of the replicates.

    `design` is set for a method that uses it. `key` is that of the samples' random stream.
    """

    table: Table
    replicates: Integers
    parameters: Mapping[str, Floats]
    source: Callable[[Integers], Rows]
    design: SurveyDesign | None = None
    key: int = 0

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
        parameters = {name: values[first:last] for name, values in self.parameters.items()}
        design = self.design and self.design.part(first, last)
        table = self.table.part(first, last)
        return Block(table, self.replicates[first:last], parameters, self.source, design, self.key)
