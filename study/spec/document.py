"""From a TOML file or a dict to plain nested dicts and lists of a bounded size."""

import itertools
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from study import limits
from study.data.labelled import by_label, check_unambiguous, has_index, unlabelled
from study.errors import InputError, Problem, Problems, StudyError

# tomllib takes quadratic time over the parts of one dotted key, so such a key is refused before it is parsed.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{limits.SPEC_DEPTH}}}""")
_TOO_DEEP = f"is nested more than {limits.SPEC_DEPTH} levels deep, which is the limit."


def read_text(path: Path) -> str:
    """The text of a spec or of a file of code."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.SPEC_BYTES + 1)
        if len(data) > limits.SPEC_BYTES:
            raise StudyError(f"{path} is larger than {limits.SPEC_BYTES:,} bytes, which is the limit.")
        return data.decode("utf-8-sig")
    except FileNotFoundError:
        raise StudyError(f"there is no file {path}.") from None
    except UnicodeDecodeError as error:
        raise StudyError(f"{path} is not UTF-8 text (see byte {error.start}). Save it with that encoding.") from None
    except (OSError, ValueError) as error:
        raise StudyError(f"cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def parse_toml(text: str, subject: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise StudyError(f"{subject} {_TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise StudyError(f"{subject} {_TOO_DEEP}") from None
    except ValueError as error:
        raise InputError([_syntax_problem(str(error), text)], subject) from None


def _syntax_problem(message: str, text: str) -> Problem:
    found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", message, re.DOTALL)
    if not found:
        return Problem(f"this is not valid TOML: {message}.")
    cause, line, column = found[1], int(found[2]), int(found[3])
    if cause.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        remedy = " A key or a section may appear only once."
    elif cause.startswith(("Unescaped", "Invalid hex")):
        remedy = " Write a path with / between its folders."
    elif cause.startswith(("Invalid", "Expected n")):
        remedy = " Expressions and other text go in straight double quotes."
    else:
        remedy = ""
    source = text.split("\n")[line - 1]
    return Problem(f"this is not valid TOML: {cause}.{remedy}", f"line {line}", source, (column - 1, column))


def plain(document: Mapping[str, Any], subject: str) -> dict[str, Any]:
    """A copy in which tuples, ranges and arrays are lists, paths and keys are text, and None is left out.

    A Series with labels is a table where categories are looked up in one, and is refused elsewhere.
    """
    left = limits.SPEC_VALUES
    problems = Problems()
    numbered: dict[str, int] = {}  # the place and length of each Series that is read by position
    orders: list[list[Any]] = []  # the lists of levels that such a Series may be meant for

    def without_index(value: Any, place: tuple[str, ...]) -> Any:
        name = ".".join(filter(None, place))
        with problems.at(name):
            try:
                array = unlabelled(value, _lists_levels(place))
            except StudyError:
                if value.ndim != 1 or not _takes_labels(place):
                    raise
                return by_label(value)
            if array.ndim and not _lists_levels(place):
                numbered[name] = len(array)
            return array
        return []

    def copy(value: Any, place: tuple[str, ...]) -> Any:
        nonlocal left
        if has_index(value):
            value = without_index(value, place)
        if hasattr(value, "tolist") and not callable(value) and getattr(value, "size", 0) <= left:
            value = value.tolist()
        left -= 1 + (len(value) // 16 if isinstance(value, str) else 0)
        if left < 0 or (hasattr(value, "tolist") and not callable(value)):
            raise StudyError(f"{subject} holds more than {limits.SPEC_VALUES:,} values, which is the limit.")
        if len(place) > limits.SPEC_DEPTH:
            raise StudyError(f"{subject} {_TOO_DEEP}")
        if isinstance(value, Mapping):
            if len(place) == 3 and place[::2] == ("methods", "options"):
                return dict(value)  # A user's function gets its options just as they were given.
            return {str(key): copy(item, (*place, str(key))) for key, item in value.items() if item is not None}
        if isinstance(value, list | tuple | range):
            items = [copy(item, (*place, "")) for item in value]
            if _lists_levels(place) and place[0] != "grid":
                orders.append(items)
            return items
        if isinstance(value, int) and value.bit_length() > 1000:
            raise StudyError(f"{subject} holds a number too large to work with, at {'.'.join(filter(None, place))}.")
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    copied = copy(document, ())
    for (name, size), levels in itertools.product(numbered.items(), orders):
        with problems.at(name):
            check_unambiguous(size, levels)
    problems.raise_any(subject)
    return copied


def _lists_levels(place: tuple[str, ...]) -> bool:
    """Whether a list at this place holds levels, which stand for themselves, rather than a value for each level."""
    is_named = len(place) > 1 and place[-1] != "" and place[-2] in ("grid", "at", "versus", "values", "categories")
    return is_named or place[-1:] == ("categories",)


def _takes_labels(place: tuple[str, ...]) -> bool:
    return len(place) > 1 and place[-2] in ("margins", "labels")
