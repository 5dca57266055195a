"""Numbers written as text: with a decimal point or a decimal comma, grouped in thousands or not."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MARKS = (".", ",")

# These mean "missing" among numbers only: in a column of words, "null" may well be a level.
_NO_NUMBER = pa.array([".", "null", "NULL"])
_GROUPERS = " \u00a0\u202f'’"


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

    def holding(self, mark: str) -> NDArray[np.bool_]:
        return self.present & _true(pc.match_substring(self.text, mark))

    def mark(self, decimal: str | None, usual: str | None) -> str | None:
        """The mark to read the column by, or None if it is not all numbers or could be read in two ways.

        `decimal` is the mark that the user gave. `usual` is the one to assume for a value such as 1.234, but it
        never makes thousands of such a value: "1,234" is as likely a decimal as a count.
        """
        if decimal:
            return decimal if decimal in self.marks else None
        if len(self.marks) < 2:
            return self.marks[0] if self.marks else None
        held = [mark for mark in MARKS if self.holding(mark).any()]
        if not held:
            return "."
        return usual if held == [usual] else None

    def values(self, mark: str) -> pa.Array:
        """The numbers: integers if all are written as such, so that long identifiers stay distinct."""
        text = pc.if_else(pa.array(self.present), self.text, None)
        if pc.any(pc.match_substring_regex(text, r"[^0-9.eE-]")).as_py() or mark == ",":
            text = pc.replace_substring_regex(text, rf"^\+|[{_other(mark)}{_GROUPERS}]", "")
            text = pc.replace_substring(pc.replace_substring(text, mark, "."), "−", "-")
        whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
        return text.cast(pa.int64() if whole else pa.float64())
