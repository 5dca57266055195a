"""The rows of a block of replicates, as plain arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

Levels = tuple[str, ...] | tuple[float, ...]
LOGICAL = (False, True)


def is_labelled(levels: Levels | None) -> bool:
    """Whether a variable with these levels is a categorical of names, whose column holds positions."""
    return bool(levels) and isinstance(levels[0], str)  # type: ignore[index]


def is_logical(levels: Levels | None) -> bool:
    """Whether a variable with these levels is true or false. Its column holds 1 and 0, which its levels equal."""
    return bool(levels) and all(isinstance(level, bool) for level in levels or ())


def alphabetical(labels: Iterable[str]) -> list[str]:
    """Sorted without regard to case, as R does: "no" comes before "Yes", and "a" just before "A"."""
    return sorted(labels, key=lambda label: (label.casefold(), label.swapcase()))


@dataclass(frozen=True)
class Table:
    """Columns of float64 with NaN for a missing value. Replicate i of the block has rows starts[i] to starts[i + 1].

    `levels` has an entry for each variable with a fixed set of categories. Where they are names, the column holds
    positions among them; where they are numbers (an ordinal or a binary variable), it holds the numbers themselves.
    """

    columns: Mapping[str, NDArray[np.float64]]
    levels: Mapping[str, Levels]
    starts: NDArray[np.int64]

    @property
    def replicates(self) -> int:
        return self.starts.size - 1

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    def owners(self) -> NDArray[np.int64]:
        """Each row's replicate, by its place in the block."""
        return np.arange(self.replicates).repeat(np.diff(self.starts))

    def part(self, first: int, last: int) -> "Table":
        """Replicates first to last - 1, as views."""
        rows = slice(self.starts[first], self.starts[last])
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(columns, self.levels, self.starts[first : last + 1] - self.starts[first])

    def where(self, keep: NDArray[np.bool_]) -> "Table":
        kept = np.flatnonzero(keep)
        columns = {name: column[kept] for name, column in self.columns.items()}
        return Table(columns, self.levels, np.searchsorted(kept, self.starts).astype(np.int64))

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        def decode(name: str, column: NDArray[np.float64]) -> object:
            levels = self.levels.get(name)
            if is_labelled(levels):
                return pd.Categorical.from_codes(np.nan_to_num(column, nan=-1).astype(np.int64), pd.Index(levels))
            whole = levels is not None and np.array_equal(column, np.rint(column))
            return column.astype(np.int64) if whole else column

        return pd.DataFrame({name: decode(name, column) for name, column in self.columns.items()})
