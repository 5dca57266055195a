"""Users' functions that stand for a variable or for the whole process."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from study import limits
from study.data.labelled import has_index, indexes_of, is_numbered
from study.data.table import CODES, LOGICAL, Levels, ValueLabel, alphabetical, is_coded, is_labelled
from study.distributions.rowwise import Array
from study.errors import StudyError, suggest
from study.seeding import Seeded

_SUPPLIED = ("n", "rng")


def as_levels(categories: Any) -> Levels | None:
    if categories is None:
        return None
    if len(categories) > limits.CATEGORIES:
        raise StudyError(f"has {len(categories):,} categories; the limit is {limits.CATEGORIES:,}.")
    if any(isinstance(category, str) for category in categories):
        return tuple(each if isinstance(each, ValueLabel) else str(each) for each in categories)
    return tuple(map(float, categories))


@dataclass(frozen=True)
class UserFunction:
    """`categories` is a list for one variable, and a list for each of some columns for a whole process."""

    function: Callable[..., Any]
    categories: Any = None


@dataclass(frozen=True)
class Call:
    """A function and what its signature asks for. `n` is the number of rows wanted, and `rng` a NumPy generator."""

    function: Seeded
    names: tuple[str, ...]
    levels: Mapping[str, Levels]  # of what it returns

    @classmethod
    def of(cls, user: UserFunction, known: Collection[str], levels: Mapping[str, Levels | None]) -> "Call":
        names = []
        for slot in inspect.signature(user.function).parameters.values():
            if slot.kind in (slot.VAR_POSITIONAL, slot.VAR_KEYWORD):
                continue
            if slot.name in known or slot.name in _SUPPLIED:
                names.append(slot.name)
            elif slot.default is slot.empty:
                advice = suggest(slot.name, dict.fromkeys([*known, *_SUPPLIED]))
                raise StudyError(f"the function asks for {slot.name!r}, which is no variable or parameter. {advice}")
        function = user.function if isinstance(user.function, Seeded) else Seeded(user.function)
        return cls(function, tuple(names), {name: own for name, own in levels.items() if own})

    @property
    def reads(self) -> frozenset[str]:
        return frozenset(self.names).difference(_SUPPLIED)

    def run(self, values: Mapping[str, Any], size: int, key: int, stream: int, cell: int) -> Any:
        """The function's answer with the random numbers of that stream. Call it within `function.isolated()`.

        Rows are made again for each method and each intervention, so its first answer in a cell is checked to repeat.
        """
        if cell in self.function.vetted:
            return self._answer(values, size, key, stream, cell)
        first = _columns(self._answer(values, size, key, stream, cell))
        self._answer(values, size, key, stream + 1, cell)  # A second stream shows a seed of its own.
        second = _columns(answer := self._answer(values, size, key, stream, cell))
        if len(first) != len(second) or not all(map(_are_alike, first, second)):
            self.function.vetted.discard(cell)
            raise StudyError(
                "the function gives other values each time that it is called for one replicate, so the methods would "
                "not see the same rows. Add the argument `rng` and draw only from that, and keep nothing from one call "
                "to the next. Seed another library in each call, with rng.integers(2**31)."
            )
        return answer

    def _answer(self, values: Mapping[str, Any], size: int, key: int, stream: int, cell: int) -> Any:
        def call(rng: Any) -> Any:
            given = {**(values if cell in self.function.vetted else copy.deepcopy(values)), "n": size, "rng": rng}
            try:
                answer = self.function.__wrapped__(**{name: given[name] for name in self.names})
            except Exception as error:
                raise StudyError(f"the function raised {type(error).__name__}{_line(error)}: {error}") from error
            _check_order(answer, [given[name] for name in self.names if np.shape(given[name]) == (size,)])
            return answer

        return self.function.run(call, key, stream, cell)

    def column(self, name: str, values: Any) -> Array:
        """What the function returned for one variable, as a column."""
        levels, array = self.levels.get(name), np.asarray(values)
        if array.ndim != 1:
            raise StudyError(f"the function must return one value a row for {name}; it gave the shape {array.shape}.")
        if levels and is_labelled(levels):
            return _positions(name, array, levels)
        try:
            column = array.astype(np.float64)
        except (TypeError, ValueError):
            raise StudyError(f"the function returned text for {name}. List its labels in `categories`.") from None
        if np.isinf(column).any():
            raise StudyError(f"the function returned an infinite value for {name}.")
        if levels and (stray := column[~np.isin(column, levels) & ~np.isnan(column)]).size:
            raise StudyError(f"the function returned {stray[0]:g} for {name}, which is not among its `categories`.")
        return column

    def table(self, answer: Any) -> dict[str, Array]:
        columns = {name: self.column(name, values) for name, values in _named(answer).items()}
        if len({column.size for column in columns.values()}) > 1:
            raise StudyError("the function's columns must all have the same length.")
        return columns

    def learning_from(self, answer: Any) -> "Call":
        """This call, with the categories that one answer of a whole process shows where none were declared."""
        columns = _named(answer)
        for name in self.levels:
            if name not in columns:
                raise StudyError(
                    f"categories names {name!r}, which the function does not return. {suggest(name, columns)}"
                )
        found = {name: _levels_of(values) for name, values in columns.items() if name not in self.levels}
        return replace(self, levels={**self.levels, **{name: own for name, own in found.items() if own}})


def as_argument(column: Array, levels: Levels | None, is_integer: bool = False) -> Any:
    """A column as a function gets it: a copy, with labels as text."""
    if levels and is_coded(levels):
        from study.data.scales import scale_at

        return scale_at(np.nan_to_num(column, nan=-1).astype(np.int64), levels)
    if levels and is_labelled(levels):
        return np.array([*levels, None], object)[np.nan_to_num(column, nan=-1).astype(np.int64)]
    is_whole = (levels or is_integer) and np.array_equal(column, np.rint(column))
    return column.astype(np.int64) if is_whole else column.copy()


def constant_argument(value: Any) -> Any:
    """A parameter as a function gets it: a list as an array, and whole numbers as integers, so they can count."""
    array = np.array(value)
    if array.dtype.kind == "f" and np.all((array == np.floor(array)) & (np.abs(array) < 2**31)):
        array = array.astype(np.int64)
    return array if array.ndim else array.item()


def _line(error: Exception) -> str:
    """The line of the user's own code at which an error arose, as words for a message."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith("study."):
        trace = trace.tb_next
    return f" at line {trace.tb_lineno}" if trace else ""


def _columns(answer: Any) -> list[np.ndarray]:
    """A copy of each column of an answer, as numbers or else as text."""
    if hasattr(answer, "items") and getattr(answer, "ndim", 2) == 2:
        return [column for _, values in answer.items() for column in _columns(values)]
    try:
        return [np.array(answer, np.float64)]
    except (TypeError, ValueError):
        return [np.array([value for value in np.asarray(answer, object).flat if isinstance(value, str)], str)]


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two such columns are the same, but for rounding."""
    if first.shape != second.shape or "U" in (first.dtype.kind, second.dtype.kind):
        return np.array_equal(first, second)
    rounding = 1e-12 * abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=rounding, equal_nan=True)


def _check_order(answer: Any, columns: list[Any]) -> None:
    """Refuse a Series for the rows of `columns` unless its index is their numbers in order, or one of those columns."""
    indexes = indexes_of(answer) if columns and getattr(answer, "ndim", 0) == 1 else []
    for index in indexes:
        if not is_numbered(index) and not any(np.array_equal(index, column) for column in columns):
            raise StudyError(
                "the function returned a Series whose index is not 0, 1, 2, …, so its values may not be in the rows' "
                "order. Restore that with .sort_index() or, if they are in order, return .to_numpy()."
            )


def _named(answer: Any) -> dict[str, Any]:
    if not hasattr(answer, "items") or not (columns := {str(name): values for name, values in answer.items()}):
        raise StudyError(f"the function must return a DataFrame or a dict of columns; it gave {type(answer).__name__}.")
    indexes = [] if has_index(answer) else [index for values in columns.values() for index in indexes_of(values)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise StudyError(
            "the function returned Series with different indexes. To match them by label, return a DataFrame of them; "
            "to pair them by position, use .to_numpy() on each."
        )
    return columns


def _levels_of(values: Any) -> Levels | None:
    if CODES in getattr(values, "attrs", ()):
        from study.data.scales import with_codes

        values = with_codes(values)
    if (categories := getattr(getattr(values, "dtype", None), "categories", None)) is not None:
        return as_levels(list(categories))
    array = np.asarray(values)
    if array.dtype.kind in "OU":
        return as_levels(alphabetical({value for value in array.ravel().tolist() if isinstance(value, str)}) or None)
    return LOGICAL if array.dtype.kind == "b" else None


def _positions(name: str, labels: Any, levels: Levels) -> Array:
    import pandas as pd

    positions = pd.Index(levels, dtype=object).get_indexer(labels.astype(object))
    if (stray := labels[(positions < 0) & ~pd.isna(labels)].tolist()) != []:
        raise StudyError(f"the function returned {stray[0]!r} for {name}. List all its labels in `categories`.")
    return np.where(positions < 0, np.nan, positions)
