"""Numbers as they were typed: from text, with a decimal point or comma, and from floats that hold them only roughly."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MARKS = (".", ",")

# These mean "missing" among numbers only: in a column of words, "null" may well be a level.
_NO_NUMBER = pa.array([".", "null", "NULL"])
_GROUPERS = " \u00a0\u202f'’"
_LIST = r"^[1-9]\d?([,;] ?[1-9]\d?)*$"  # of ticked answers, perhaps
_NOISE = 1e-14  # the relative error that a few sums leave in a typed number


class DecimalMarks(NamedTuple):
    """The mark that the user gave, the one that the file's other numbers show, and the one that its kind suggests."""

    given: str | None = None
    shown: str | None = None
    assumed: str | None = "."

    @property
    def usual(self) -> str | None:
        return self.given or self.shown or self.assumed


def _pattern(mark: str) -> str:
    point, grouper = f"[{mark}]", f"[{_other(mark)}{_GROUPERS}]"
    plain = rf"(\d+({point}\d*)?|{point}\d+)(e[+-]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}({grouper}\d{{3}})+({point}\d+)?"
    return rf"(?i)^[+−-]?({plain}|{grouped}|inf|infinity)$"


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _true(flags: pa.Array) -> NDArray[np.bool_]:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Numerals:
    """A column of trimmed text, null where missing, seen as numbers."""

    text: pa.Array

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        return _true(self.text.is_valid()) & ~_true(pc.is_in(self.text, _NO_NUMBER))

    @cached_property
    def readable(self) -> dict[str, NDArray[np.bool_]]:
        """For each decimal mark, the cells that are numbers under it."""
        return {mark: _true(pc.match_substring_regex(self.text, _pattern(mark))) for mark in MARKS}

    @cached_property
    def marks(self) -> tuple[str, ...]:
        """The decimal marks under which the whole column is numbers."""
        return tuple(mark for mark in MARKS if np.array_equal(self.readable[mark], self.present))

    @cached_property
    def lists(self) -> list[list[int]]:
        """Each cell as the numbers of ticked answers, if all can be read so and some have several; else nothing."""
        if not np.array_equal(_true(pc.match_substring_regex(self.text, _LIST)), self.present):
            return []
        lists = [list(map(int, re.split("[,;]", cell))) for cell in self.text.filter(self.present).to_pylist()]
        return lists if any(len(each) > 1 for each in lists) else []

    @property
    def is_ticked(self) -> bool:
        """Whether it looks like tick-all answers: rising lists over one set of options, and not halves such as 2,5."""
        later = {option for each in self.lists for option in each[1:]}
        is_rising = all(each == sorted(set(each)) for each in self.lists)
        return is_rising and later != {5} and any(each[0] in later for each in self.lists)

    def holding(self, mark: str) -> NDArray[np.bool_]:
        return self.present & _true(pc.match_substring(self.text, mark))

    def mark(self, file: DecimalMarks) -> str | None:
        """The mark to read the column by, or None if it is not all numbers or could be read in two ways.

        The file's usual mark settles a value such as 1.234, but it never makes thousands of one: "1,234" is as likely
        a decimal as a count.
        """
        if file.given:
            return file.given if file.given in self.marks else None
        if self.marks == (",",) and file.shown != ",":
            has_points = (self.holding(".") & self.readable["."]).any()
            if (self.lists or has_points) if file.shown else self.is_ticked:
                return None
        if len(self.marks) < 2:
            return self.marks[0] if self.marks else None
        held = [mark for mark in MARKS if self.holding(mark).any()]
        if not held:
            return "."
        return file.usual if held == [file.usual] else None

    def values(self, mark: str) -> pa.Array:
        """The numbers: integers if all are written as such, so that long identifiers stay distinct."""
        text = pc.if_else(pa.array(self.present), self.text, None)
        if pc.any(pc.match_substring_regex(text, r"[^0-9.eE-]")).as_py() or mark == ",":
            text = pc.replace_substring_regex(text, rf"^\+|[{_other(mark)}{_GROUPERS}]", "")
            text = pc.replace_substring(pc.replace_substring(text, mark, "."), "−", "-")
        whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
        return text.cast(pa.int64() if whole else pa.float64())


def shown_mark(rows: Sequence[Sequence[str]]) -> str | None:
    """The decimal mark that these rows use, if they show one and not both. What may be ticked answers shows nothing."""
    cells = ({cell.strip() for cell in column if re.search(r"\d", cell)} for column in zip_longest(*rows, fillvalue=""))
    columns = [Numerals(pa.array(own)) for own in cells if re.search(r"[.,]\d", "".join(own))]
    points = any(column.marks == (".",) for column in columns)
    commas = any(column.marks == (",",) and not (column.lists if points else column.is_ticked) for column in columns)
    return None if points == commas else "." if points else ","


def with_point(cell: str, mark: str) -> str:
    """A number that has this decimal mark, spelled with a point and no groups; any other text as it is."""
    if not re.match(_pattern(mark), cell.strip()):
        return cell
    return re.sub(f"[{_other(mark)}{_GROUPERS}]", "", cell).replace(mark, ".")


def plain_numbers(text: pa.Array, mark: str | None) -> NDArray[np.float64] | None:
    """The numbers, read fast; None unless all are ungrouped, with this mark or none, and no long identifiers."""
    if mark != "." and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    try:
        text = pc.replace_substring(text, ",", ".") if mark == "," else text
        text[:100].cast(pa.float64())  # failing on all the cells would take long
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return None if (np.abs(values) >= 2**53).any() else values


def are_integers(text: pa.Array) -> bool:
    """Whether every cell holds one, written without a decimal mark."""
    return not text.null_count and not pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")).false_count


def widened(column: Any) -> NDArray[np.float64]:
    """A copy of a Series of numbers as doubles. Single precision gives its shortest decimal: 0.7, not 0.699999988."""
    if isinstance(column.dtype, np.dtype):  # it has no pd.NA, for which pandas would search
        values = column.values.astype(np.float64)
    else:
        values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
    if column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) == 4:
        typed = pa.array(values.astype(np.float32)).cast(pa.string()).cast(pa.float64()).to_numpy()
        return np.where(values == np.rint(values), values, typed)
    return values


def _is_close(values: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.abs(values - others) <= np.minimum(_NOISE * np.abs(values), 0.5)


def rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Values rounded to 12 digits where that only removes rounding error: 0.30000000000000004 becomes 0.3."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(11 - np.floor(np.log10(np.abs(values))), 0, 22)
        short = np.rint(values * scale) / scale
        return np.where(_is_close(values, short), short, values)


def merged(values: NDArray[np.float64], levels: Sequence[Any] | None = None) -> NDArray[np.float64]:
    """The values, with those that differ only by rounding error made equal: to each other, or to one of `levels`."""
    with np.errstate(invalid="ignore"):
        known = np.unique(rounded(np.unique(values)) if levels is None else np.array(levels, np.float64))
        known = known[np.append(True, ~_is_close(known[1:], known[:-1]))] if levels is None else known
        nearest = known[np.searchsorted((known[1:] + known[:-1]) / 2, values)]
        return np.where(_is_close(values, nearest), nearest, values)
