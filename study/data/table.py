"""The rows of a block of replicates, as plain arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import StudyError

Levels = tuple[str, ...] | tuple[float, ...]
LOGICAL = (False, True)
CODES = "study.codes"  # the key in a DataFrame's `attrs` under which its scales' codes are recorded


class ValueLabel(str):
    """A category's name that stands for a number, its `code`, as in a Stata, SPSS or SAS file."""

    code: float

    def __new__(cls, text: str, code: float = np.nan) -> "ValueLabel":
        label = super().__new__(cls, text)
        label.code = float(code)
        return label


def is_labelled(levels: Levels | None) -> bool:
    """Whether a variable with these levels is a categorical of names, whose column holds positions."""
    return bool(levels) and isinstance(levels[0], str)  # type: ignore[index]


def is_logical(levels: Levels | None) -> bool:
    """Whether a variable with these levels is true or false. Its column holds 1 and 0, which its levels equal."""
    return bool(levels) and all(isinstance(level, bool) for level in levels or ())


def is_coded(levels: Sequence[Any] | None) -> bool:
    """Whether these levels are names that all have codes. The column holds positions, as for any names."""
    return bool(levels) and all(isinstance(level, ValueLabel) for level in levels or ())


def has_codes(levels: Sequence[Any] | None) -> bool:
    """Whether any of these levels has a code."""
    return any(isinstance(level, ValueLabel) for level in levels or ())


def scores(levels: Sequence[Any]) -> NDArray[np.float64]:
    """What categories count as in a mean: numbers as themselves, value labels as their codes, other names as 1 to K."""
    if is_coded(levels):
        return np.array([level.code for level in levels])
    if has_codes(levels):
        bare = next(level for level in levels if not isinstance(level, ValueLabel))
        raise StudyError(
            f"the category {bare!r} has no code and others of its scale have, so it cannot count as a number. Use a "
            "number in its place. In pandas, take the codes before you edit the column: "
            "column.map(lambda label: label.code, na_action='ignore').astype(float)."
        )
    return np.arange(1.0, len(levels) + 1) if isinstance(levels[0], str) else np.array(levels, np.float64)


def own_level(value: Any, levels: Sequence[Any] | None) -> Any:
    """The value label among `levels` that has this text or this code; else the value as it is."""
    labels = levels or () if is_coded(levels) else ()
    return next((label for label in labels if value in (label, label.code)), value)


def levels_to_json(levels: Mapping[str, Levels]) -> dict[str, list[Any]]:
    """A value label becomes the pair of its text and its code."""
    return {
        name: [[each, each.code] if isinstance(each, ValueLabel) else each for each in own]
        for name, own in levels.items()
    }


def levels_from_json(stored: Mapping[str, list[Any]]) -> dict[str, Any]:
    return {name: tuple(ValueLabel(*x) if isinstance(x, list) else x for x in own) for name, own in stored.items()}


def alphabetical(labels: Iterable[str]) -> list[str]:
    """The labels sorted without regard to case, as R does: "no" comes before "Yes", and "a" just before "A".

    Value labels come first, by their codes.
    """
    return sorted(labels, key=lambda label: (getattr(label, "code", np.inf), label.casefold(), label.swapcase()))


@dataclass(frozen=True)
class Table:
    """Columns of float64 with NaN for a missing value. Replicate i of the block has rows starts[i] to starts[i + 1].

    `levels` has an entry for each variable with a fixed set of categories. Where they are names, the column holds
    positions among them; where they are numbers (an ordinal or a binary variable), it holds the numbers themselves.
    A user's function gets such numbers, and the columns named in `integers`, as integers if they are whole.
    """

    columns: Mapping[str, NDArray[np.float64]]
    levels: Mapping[str, Levels]
    starts: NDArray[np.int64]
    integers: frozenset[str] = frozenset()

    @property
    def replicates(self) -> int:
        return self.starts.size - 1

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def whole_columns(self) -> frozenset[str]:
        """The columns in which every row has a whole number that a double holds exactly."""

        def is_whole(x: NDArray[np.float64]) -> bool:
            return np.array_equal(x, np.rint(x)) and -(2**53) <= x.min(initial=0) <= x.max(initial=0) <= 2**53

        return frozenset(name for name, x in self.columns.items() if is_whole(x[:100]) and is_whole(x))

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column in which value labels count as their codes."""
        column, levels = self.columns[name], self.levels.get(name, ())
        if not is_coded(levels):
            return column
        return np.append(scores(levels), np.nan)[np.nan_to_num(column, nan=-1).astype(np.intp)]

    def owners(self) -> NDArray[np.int64]:
        """Each row's replicate, by its place in the block."""
        return np.arange(self.replicates).repeat(np.diff(self.starts))

    def part(self, first: int, last: int) -> "Table":
        """Replicates first to last - 1, as views."""
        rows = slice(self.starts[first], self.starts[last])
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(columns, self.levels, self.starts[first : last + 1] - self.starts[first], self.integers)

    def where(self, keep: NDArray[np.bool_]) -> "Table":
        kept = np.flatnonzero(keep)
        columns = {name: column[kept] for name, column in self.columns.items()}
        return Table(columns, self.levels, np.searchsorted(kept, self.starts).astype(np.int64), self.integers)
