"""From a user's DataFrame to a Table, with every check that real columns need."""

import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from study.data.cells import option
from study.data.labelled import indexes_of, is_numbered
from study.data.names import label_of, place_of
from study.data.numbers import MARKS, DecimalMarks, Numerals, merged, widened
from study.data.read import MISSING, DataFile
from study.data.scales import with_codes
from study.data.table import LOGICAL, Levels, Table, alphabetical, has_codes, is_coded, is_labelled, scores
from study.errors import Problems, StudyError, suggest

Values = NDArray[np.float64]

_MEASURE = re.compile(r"[(<>$€£¥]?\s*[+−-]?\d[\d.,]*\s*[^\d]{0,12}")
_LIST_LEVELS = "list the column's levels in categories (for study fit, --levels)"
_FEW_LEVELS = 12
_TRUTH = {"false": 0.0, "true": 1.0}


def as_source(data: Any) -> Any:
    """A path as a DataFile, of which only some columns need be read; other data as a DataFrame."""
    if isinstance(data, str | os.PathLike):
        return data if isinstance(data, DataFile) else DataFile(data)
    return as_frame(data)


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame as it is, a file read, or a dict of columns, in which a single value stands for every row.

    A Series is one row, with the columns' names as its index.
    """
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | os.PathLike):
        return as_source(data).read()
    if isinstance(data, pd.Series):
        data = data.to_dict()
    try:
        if isinstance(data, Mapping):
            return pd.DataFrame([data] if all(map(np.isscalar, data.values())) else _matching(data))
        return data.to_pandas() if hasattr(data, "to_pandas") else pd.DataFrame.from_records(data)
    except (TypeError, ValueError) as error:
        raise StudyError(
            f"Data are a DataFrame, a dict of columns of one length, or a file's path; got {type(data).__name__} "
            f"({error})."
        ) from error


def as_series(column: Any) -> Any:
    """A DataArray of one dimension with coordinates as a Series; anything else as it is."""
    return column.to_series() if hasattr(type(column), "to_series") and len(indexes_of(column)) == 1 else column


def _matching(data: Mapping[Any, Any]) -> dict[Any, Any]:
    """The columns, for pandas to match by label. That is refused where some have no labels and the others' differ."""
    columns = {name: as_series(column) for name, column in data.items()}
    indexes = {name: column.index for name, column in columns.items() if isinstance(column, pd.Series)}
    if all(one.equals(other) for one, other in itertools.pairwise(indexes.values())):
        return columns
    for name, column in columns.items():
        own = indexes.get(name)
        if own is None and np.ndim(column) == 0:
            continue
        if own is None or (is_numbered(own) and not all(other.isin(own).all() for other in indexes.values())):
            raise StudyError(
                f"column {name!r}: its rows cannot be matched with the others', since the Series among the data have "
                "different indexes. Give all the columns one index or, to pair them by position, use .to_numpy()."
            )
    return columns


def from_frame(
    frame: pd.DataFrame,
    columns: Iterable[str],
    categories: Mapping[str, Sequence[Any]] | None = None,
    *,
    ordinal: Collection[str] = (),
    labels: Collection[str] = (),
    format_1: bool = False,
) -> Table:
    """The named columns as one replicate. Every column's fault is reported, with its row.

    Text becomes a categorical whose levels are those in `categories`, or a pandas Categorical's, or else sorted.
    Numbers stay numbers, with levels only if they are in `categories` or `ordinal`. An `ordinal` column in words must
    come with its order, and only such a column keeps the value labels that no row has. `labels` are columns such as
    identifiers, where numbers and words may be mixed. True and false become 1 and 0, with the levels False and True.

    `format_1` gives the levels that a saved fit of that format has: capitals sort first, and true and false have none.
    """
    categories = categories or {}
    if not len(frame):
        raise StudyError(f"{frame.attrs.get('source', 'The DataFrame')} has no rows of data.")
    problems = Problems()
    values, levels = {}, {}
    order: Any = sorted if format_1 else alphabetical
    for name in dict.fromkeys(columns):
        with problems.at(f"column {name!r}"):
            column = find_column(frame, name)
            values[name], found = _encode(column, categories.get(name), name in ordinal, name in labels, order)
            if not format_1 and not is_labelled(found) and set(found or ()) <= {0, 1} and _is_logical(column):
                found = tuple(map(bool, found or LOGICAL))
            if found is not None:
                levels[name] = found
    problems.raise_any(frame.attrs.get("source", ""))
    return Table(values, levels, np.array([0, len(frame)], dtype=np.int64))


def numeric_column(frame: pd.DataFrame, name: str) -> Values:
    """A column that must be numbers, NaN where missing. Infinities pass, and value labels give their codes."""
    problems, values = Problems(), np.empty(0)
    with problems.at(f"column {name!r}"):
        column = find_column(frame, name)
        if _is_numeric(column):
            return widened(column)
        codes, words = _words(column)
        if (numbers := _as_numbers(column, codes, words)) is None:
            raise StudyError(f"it must hold numbers, but {_first(column, codes >= 0)}.")
        values = _spread(numbers, codes)
    problems.raise_any(frame.attrs.get("source", ""))
    return values


def find_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """The column of this name, or else the only one that differs from it just in spaces or case."""
    with suppress(KeyError):
        if isinstance(column := frame[name], pd.Series):
            return with_codes(column)
    return with_codes(frame.iloc[:, place_of(name, frame.columns.tolist())])


def name_row(data: pd.Series | pd.DataFrame, position: int) -> str:
    """A row as its owner knows it: by its number in a file, or by its index in a DataFrame."""
    label = data.index[position]
    return f"row {label}" if "source" in data.attrs else f"the row with index {label}"


def _first(column: pd.Series, faulty: NDArray[np.bool_]) -> str:
    at, count = int(faulty.argmax()), int(faulty.sum())
    value = column.iloc[at]
    more = f" (the first of {count:,} such rows)" if count > 1 else ""
    return f"{name_row(column, at)} holds {repr(value[:60]) if isinstance(value, str) else label_of(value)}{more}"


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def _is_logical(column: pd.Series) -> bool:
    """Whether a column that holds no labels is of true and false, as a type or as words."""
    if _is_numeric(column):
        return column.dtype.kind == "b"
    return all(word.lower() in _TRUTH for word in _words(column)[1])


def _spread(values: Any, codes: NDArray[np.intp]) -> Values:
    """Each row's value from its code, where -1 is missing."""
    return np.append(np.asarray(values, dtype=np.float64), np.nan)[codes]


def _encode(
    column: pd.Series,
    declared: Sequence[Any] | None,
    ordinal: bool,
    label: bool,
    order: Callable[[list[str]], list[str]],
) -> tuple[Values, Levels | None]:
    if column.dtype.kind in "mMc" and not label:
        raise StudyError(f"it holds {column.dtype} values. Make numbers of them first, such as days since a start.")
    given = None if declared is None else _declared(declared)
    if _is_numeric(column):
        values = widened(column)
        distinct = column.dtype.kind == "f" or not (np.abs(values) > 2**53).any()
        if distinct and (given is None or not isinstance(given[0], str)):
            return _numbers(column, values, given, ordinal)
    codes, words = _words(column)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if given is not None and isinstance(given[0], str):
        _refuse_lost_levels(codes, words, given)
        own = {word: word for word in words}  # as value labels, where the column has them
        given = given if has_codes(given) else tuple(own.get(level, level) for level in given)
        return _positions(column, codes, words, given), given
    if given is None and is_coded(words):
        held = np.bincount(codes + 1, minlength=len(words) + 1)[1:] > 0
        scale = tuple(words if ordinal else itertools.compress(words, held))
        _refuse_shared_codes(scale)
        scale = scale if is_categorical else tuple(alphabetical(scale))
        return _positions(column, codes, words, scale), scale
    if not (label or _is_numeric(column) or is_categorical) or ordinal or given is not None:
        ordered = is_categorical and column.cat.ordered and given is None
        numbers = None if ordered and not _ascend(column) else _as_numbers(column, codes, words)
        if numbers is not None:
            inherited = tuple(np.unique(merged(numbers)).tolist()) if is_categorical else None
            return _numbers(column, _spread(numbers, codes), given or inherited, ordinal)
        if given is not None:
            raise StudyError(f"its categories are given as numbers, but {_first(column, codes >= 0)}.")
    _refuse_near_twins(column, codes, words)
    if ordinal and not (is_categorical and column.cat.ordered):
        raise StudyError(
            "an ordinal outcome in words needs its order. List these from lowest to highest: "
            f"categories = {words[:20]!r} (on the command line, --categories {','.join(words[:20])!r})."
        )
    levels = tuple(words if is_categorical else order(words))
    return _positions(column, codes, words, levels), levels


def _ascend(column: pd.Series) -> bool:
    categories = column.cat.categories
    return categories.dtype.kind in "iuf" and categories.is_monotonic_increasing


def _declared(categories: Sequence[Any]) -> Levels:
    if isinstance(categories, str | set) or not isinstance(categories, Iterable):
        raise StudyError(f"its categories must be a list, in order; they are {categories!r}.")
    items = list(categories)
    numeric = all(isinstance(item, int | float | np.number | np.bool_) for item in items)
    levels: Any = tuple(map(float if numeric else label_of, items))
    if not levels or len(set(levels)) < len(levels):
        raise StudyError(f"its categories must be listed once each; they are {items!r}.")
    return levels


def _numbers(column: pd.Series, values: Values, levels: Levels | None, ordinal: bool) -> tuple[Values, Levels | None]:
    if levels is None and not ordinal and np.isfinite(values).all():
        return values, None
    if np.isinf(values).any():
        raise StudyError(f"{_first(column, np.isinf(values))}. Correct infinite values, or leave them empty.")
    present = ~np.isnan(values)
    if not present.any():
        raise StudyError("it has no values: every row is missing.")
    if levels is not None or ordinal:
        values = merged(values, levels)
    if levels is None:
        return values, tuple(np.unique(values[present]).tolist()) if ordinal else None
    if (unknown := present & ~np.isin(values, levels)).any():
        raise StudyError(
            f"{_first(column, unknown)}, which is not among its categories ({', '.join(map(label_of, levels))}). "
            "Correct the value, or add it to the categories."
        )
    return values, levels


def _words(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's code (-1 where missing or blank) and the distinct trimmed words, in a Categorical's own order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, uniques = column.array.codes, column.cat.categories
    else:
        try:
            codes, uniques = column.array.factorize()
        except TypeError as error:
            raise StudyError(f"each row must hold one number or word ({error}).") from error
    names = [label_of(value) for value in uniques.tolist()]
    words = {name: at for at, name in enumerate(dict.fromkeys(filter(None, names)))}
    if not words:
        raise StudyError("it has no values: every row is missing.")
    return np.array([*(words.get(name, -1) for name in names), -1])[codes], list(words)


def _as_numbers(column: pd.Series, codes: NDArray[np.intp], words: list[str]) -> Values | None:
    """The number that each word spells, or None for a column of words. One that is nearly numbers is refused."""
    if is_coded(words):
        return scores(words)
    if all(word.lower() in _TRUTH for word in words):
        return np.array([_TRUTH[word.lower()] for word in words])
    if not any(map(_MEASURE.match, words)) and not any(word[0] in ".," for word in words):
        return None
    numerals = Numerals(pa.array(words, pa.string()))
    marks = DecimalMarks(*column.attrs.get("marks", ()))
    if mark := numerals.mark(marks):
        return numerals.values(mark).to_numpy(zero_copy_only=False).astype(np.float64)
    is_open = numerals.marks and "marks" in column.attrs and not (marks.given or marks.shown)
    if is_open or not numerals.is_ticked:
        _refuse_near_numbers(column, codes, words, numerals, marks.given)
    return None


def _refuse_near_numbers(
    column: pd.Series, codes: NDArray[np.intp], words: list[str], numerals: Numerals, decimal: str | None
) -> None:
    """Refuse a column that is nearly numbers, which would become a categorical with a level for each number."""

    def first(faulty: NDArray[np.bool_]) -> str:
        return _first(column, np.append(faulty, False)[codes])

    if len(numerals.marks) == 2:
        raise StudyError(
            f"{first(numerals.holding('.') | numerals.holding(','))}, where the mark may set off decimals or "
            f"thousands. Say which is the decimal mark: {option('decimal', '.')} or ','."
        )
    if numerals.marks and numerals.lists:
        remedy = "give decimal = '.'" if numerals.is_ticked else _LIST_LEVELS
        raise StudyError(
            f"{first(numerals.holding(','))}, which may be a decimal or several ticked answers. For decimals, give "
            f"{option('decimal', ',')}. For answers, {remedy}."
        )
    counts = np.bincount(codes[codes >= 0], minlength=len(words))
    commonest = max(MARKS, key=lambda mark: counts[numerals.readable[mark]].sum())
    mark = decimal or ("." if numerals.marks else commonest)  # a column that commas would suit is in a file of points
    good = numerals.readable[mark]
    stray = numerals.present & ~good
    if (stray & numerals.readable["," if mark == "." else "."]).sum() == stray.sum():
        raise StudyError(
            f"its decimal mark is {mark!r}, but {first(stray)}. Use one mark throughout, or give it as decimal."
        )
    if counts[good].sum() >= counts[stray].sum() or good.sum() > stray.sum():
        word = words[codes[np.append(stray, False)[codes].argmax()]]
        raise StudyError(
            f"it holds numbers, but {first(stray)}. Correct the value. If it means a missing one, give "
            f"{option('missing', [word[:60]])}. If the column is categorical, {_LIST_LEVELS}."
        )
    measures = np.array([_MEASURE.fullmatch(word) is not None for word in words])
    if measures.sum() > max(_FEW_LEVELS, len(words) / 2):
        raise StudyError(
            f"it holds numbers with a unit or a sign attached: {first(measures & stray)}. Leave only the number in "
            f"each cell or, if the column is categorical, {_LIST_LEVELS}."
        )


def _refuse_near_twins(column: pd.Series, codes: NDArray[np.intp], words: list[str]) -> None:
    seen: dict[str, int] = {}
    for at, word in enumerate(words):
        letters = unicodedata.normalize("NFKC", word).casefold().replace("’", "'").replace("–", "-").rstrip(".")
        other = seen.setdefault("".join(c for c in letters if c.isprintable() and c != " "), at)
        if other != at and (codes == at).any() and (codes == other).any():
            raise StudyError(
                f"{_first(column, codes == other)} and {_first(column, codes == at)}. These differ only in case, "
                f"spaces or punctuation. Spell them alike or, if they are two levels, {_LIST_LEVELS}."
            )


def _refuse_shared_codes(labels: Sequence[Any]) -> None:
    """Refuse two labels of one code, as from joining two files that spell a label differently."""
    for one, other in itertools.pairwise(alphabetical(labels)):
        if scores([one]) == scores([other]):
            raise StudyError(f"{one!r} and {other!r} are labels of one code. Replace one of them with the other.")


def _refuse_lost_levels(codes: NDArray[np.intp], words: list[str], levels: Levels) -> None:
    for level in levels:
        if level in MISSING and level not in words and not is_coded(levels) and (codes < 0).any():
            raise StudyError(
                f"its categories list {level!r}, but no row holds that and some are missing, so it may have been read "
                "as a missing value. Give the file's path as the data, or give study.read these categories too."
            )


def _positions(column: pd.Series, codes: NDArray[np.intp], words: list[str], levels: Levels) -> Values:
    place: dict[Any, int] = {level: at for at, level in enumerate(levels)}
    if is_coded(levels):  # a row may give a label's code
        by_code = {label_of(code): at for at, code in enumerate(scores(levels))}
        place = place | by_code if _is_numeric(column) else by_code | place
    values = _spread([place.get(word, -1) for word in words], codes)
    if (unknown := values == -1).any():
        word = words[codes[unknown.argmax()]]
        raise StudyError(
            f"{_first(column, unknown)}, which is not among its categories. {suggest(word, map(str, levels))}"
        )
    return values
