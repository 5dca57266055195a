"""The names of columns and of levels, and how a name as typed finds its column."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import Any

import numpy as np

from study.data.table import ValueLabel
from study.errors import StudyError, suggest


def clean_name(name: object) -> str:
    """A column's name without what cannot be seen: surplus spaces, and spaces of no width."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\u200b\ufeff]", "", str(name)).split()))


def label_of(value: Any) -> str:
    """A level's name. Whole numbers have one name however they are stored."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value if isinstance(value, ValueLabel) else unicodedata.normalize("NFC", str(value).strip())


def _spelling(name: object) -> str:
    return unicodedata.normalize("NFKC", clean_name(name))


def matching(name: str, columns: Sequence[Any]) -> list[int]:
    """The places of the columns of this very name or, if there is none, of this name but for spaces, or for case."""
    for key in (str, _spelling, lambda text: _spelling(text).casefold()):
        wanted = key(name)
        if found := [place for place, column in enumerate(columns) if key(column) == wanted]:
            return found
    return []


def place_of(name: str, columns: Sequence[Any]) -> int:
    """The place of the one column that the name matches."""
    found = matching(name, columns)
    if not found:
        raise StudyError(f"there is no such column. {suggest(name, map(str, columns))}")
    if len(found) > 1:
        spellings = ", ".join(repr(columns[place]) for place in found[:20])
        raise StudyError(f"{len(found)} columns have this name: {spellings}. Spell it exactly, or rename all but one.")
    return found[0]


def subtracted(formula: str) -> set[str]:
    """The names after a formula's first minus, among which are those that it takes out of a dot."""
    found = re.findall(r"""`([^`]+)`|'[^']*'|"[^"]*"|(-)|\b([^\W\d][\w.]*)(?![\w.]*\s*\()""", formula)
    return {quoted or bare for quoted, _, bare in dropwhile(lambda token: not token[1], found)} - {""}


def respelled(columns: Sequence[str], names: Iterable[str]) -> list[str]:
    """The columns' names, each as `names` spell it if one of them matches it."""
    typed: dict[int, str] = {}
    for name in sorted(set(names)):
        for place in matching(name, columns):
            if typed.setdefault(place, name) != name:
                raise StudyError(
                    f"{typed[place]!r} and {name!r} both mean the column {columns[place]!r}. Spell it one way."
                )
    return [typed.get(place, column) for place, column in enumerate(columns)]
