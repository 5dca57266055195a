"""The one reader of data files: delimited text, workbooks, Parquet, Stata, SPSS and SAS."""

import codecs
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from study import limits
from study.data.cells import Cells, DelimitedCells, SheetCells, option
from study.data.layout import TOP_ROWS, is_number
from study.data.names import clean_name, label_of, matching, place_of
from study.data.numbers import MARKS, DecimalMarks, Numerals, are_integers, plain_numbers, widened
from study.data.scales import record_codes, value_labels_of
from study.data.table import ValueLabel, scores
from study.data.typed import READSTAT, PackageFile, ParquetFile, as_scale, value_labels
from study.errors import Problems, StudyError, suggest

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan")

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNREAD = (".rds", ".rda", ".rdata", ".zip", ".json", ".pdf", ".numbers", ".sas7bcat")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|mean|average):?", re.IGNORECASE)


class DataFile:
    """A file whose header is read: it has the `names` of its columns, and can `read` some of them.

    The options are those of `study.read`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        header: int | None = None,
        missing: str | float | Collection[str | float] = (),
    ) -> None:
        self.path = path = Path(path).expanduser()
        _check(path, decimal, encoding, header)
        self._given: list[Any] = [missing] if np.isscalar(missing) else list(missing)  # type: ignore[arg-type]
        self._missing = list(map(label_of, self._given))
        self._codes = _numbers(self._missing)
        self._labels: dict[int, tuple[list[ValueLabel], list[ValueLabel]]] = {}
        self._source: Cells | ParquetFile | PackageFile
        with _reading(path):
            if (suffix := path.suffix.lower()) in READSTAT:
                self._source = PackageFile(path, encoding)
            elif suffix in (".parquet", ".pq"):
                self._source = ParquetFile(path)
            elif suffix in _WORKBOOKS:
                self._source = SheetCells(path, sheet, decimal, header)
            else:
                self._source = DelimitedCells(path, separator, decimal, encoding, header)
        self._marks = self._source.marks if isinstance(self._source, Cells) else DecimalMarks(decimal, ".")
        self._places = [place for place, name in enumerate(self._source.names) if name]
        self.names = [clean_name(self._source.names[place]) for place in self._places]

    def __fspath__(self) -> str:
        return str(self.path)

    def read(
        self, columns: Iterable[str] | None = None, categories: Mapping[str, Sequence[Any]] | None = None
    ) -> pd.DataFrame:
        """The named columns, or all, in the file's order. A level that `categories` lists, such as NA, is kept."""
        problems, found = Problems(), set()
        for name in columns or ():
            with problems.at(f"column {name!r}"):
                found.add(place_of(name, self.names))
        problems.raise_any(self.path.name)
        chosen = range(len(self.names)) if columns is None else sorted(found) or [0]  # with none, the rows still count
        listed = {at: own for name, own in (categories or {}).items() for at in matching(name, self.names)}
        marks = {self._places[at]: _unlisted(listed.get(at)) + self._missing for at in chosen}
        with _reading(self.path):
            if isinstance(self._source, Cells):
                index, values = self._parsed(self._source, marks)
            else:
                stored = [self._source.names[place] for place in marks]
                values = list(map(self._tidied, marks, self._source.read(stored)))
                index = pd.RangeIndex(1, len(values[0]) + 1)
        frame = pd.DataFrame({at: column.array for at, column in enumerate(values)}, index, copy=False)
        frame.columns = [self.names[at] for at in chosen]
        frame.attrs = {"source": self.path.name, "marks": tuple(self._marks)}
        record_codes(frame)
        return frame

    def labels(self, name: str) -> tuple[list[ValueLabel], list[ValueLabel]]:
        """All the value labels of a column that has been read, and those that do not mean a missing value."""
        return self._labels.get(self._places[place_of(name, self.names)], ([], []))

    def _gone(self, labels: Mapping[Any, str], column: pd.Series) -> list[Any]:
        """The values that `missing` names. A number is a code, and a text is a label; failing that, the other."""
        gone: list[Any] = []
        for given, text in zip(self._given, self._missing, strict=True):
            named = [value for value, label in labels.items() if label_of(label) == text]
            is_code = named and not isinstance(given, str) and (given in labels or column.isin([given]).any())
            gone += named if named and not is_code else [text, *_numbers([text])]
        return gone

    def _tidied(self, place: int, column: pd.Series) -> pd.Series:
        """A stored column without its missing values and, if all the rest have labels, as a scale."""
        texts, declared = self._source.labels(place) if isinstance(self._source, PackageFile) else ({}, [])
        if own := value_labels_of(column):  # a scale that was saved as Parquet
            texts = {label.code: label for label in own}
            column = pd.Series(np.append(scores(own), np.nan)[column.array.codes])
        column = pd.Series(widened(column)) if column.dtype.kind == "f" else column
        gone = [*declared, *self._gone(texts, column)]
        column = _without(column, gone)
        labels = own or value_labels(texts)
        kept = [label for label in labels if label.code not in gone]
        self._labels[place] = (labels, kept)
        scale = as_scale(widened(column), kept) if kept and column.dtype.kind in "iuf" else None
        return column if scale is None else pd.Series(scale)

    def _parsed(self, cells: Cells, marks: dict[int, list[str]]) -> tuple[pd.Index, list[pd.Series]]:
        """The index and the columns at the places in `marks`, which has each one's marks of a missing value.

        Plain numbers are not held as text meanwhile.
        """
        numbers: list[Sequence[int]] = []
        doubles = {place: bytearray() for place in marks}  # it grows in place, where joining blocks would copy them
        parts: dict[int, list[pa.Array]] = {place: [] for place in marks}
        integers, late = set(marks), set()
        for rows, texts in _blocks(cells, marks):
            numbers.append(rows)
            if sum(map(len, numbers)) * len(marks) > limits.FILE_CELLS:
                raise StudyError(
                    f"{self.path} has over {limits.FILE_CELLS:,} cells to read, the limit. Use fewer columns."
                )
            for place, text in texts.items():
                if place in doubles and (values := plain_numbers(text, self._marks.usual)) is not None:
                    doubles[place] += values.data
                    if place in integers and not are_integers(text):
                        integers.remove(place)
                    continue
                if doubles.pop(place, None):
                    late.add(place)
                parts[place].append(text)
        numbers = [rows for rows in numbers if len(rows)]
        _refuse_totals(cells, numbers)
        if late:  # numbers at first and words further down: the text of all is needed
            again = [texts for _, texts in _blocks(cells, {place: marks[place] for place in late})]
            parts |= {place: [texts[place] for texts in again] for place in late}

        def column(place: int) -> pd.Series:
            if place not in doubles:
                return _typed(parts.pop(place), self._marks)
            values = np.frombuffer(doubles.pop(place))
            return pd.Series(values.astype(np.int64) if place in integers else values, copy=False)

        return _index(numbers), [_without(column(place), self._codes) for place in marks]


def _check(path: Path, decimal: str | None, encoding: str | None, header: int | None) -> None:
    if path.is_dir():
        raise StudyError(f"{path} is a folder. Give the path of a data file.")
    if not path.exists():
        beside = [other.name for other in path.parent.glob(f"*{path.suffix}")] if path.parent.is_dir() else []
        raise StudyError(f"There is no file {path}. {suggest(path.name, beside) if beside else 'Check the path.'}")
    if path.suffix.lower() in _UNREAD:
        raise StudyError(f"{path}: {path.suffix} files cannot be read. Save it as CSV, Excel, Parquet, Stata or SPSS.")
    if encoding is not None:
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise StudyError(
                f"There is no encoding {encoding!r}. The usual ones are utf-8, cp1252 and utf-16."
            ) from None
    if decimal not in (None, *MARKS):
        raise StudyError(f"decimal must be '.' or ','; it is {decimal!r}.")
    if header is not None and not 1 <= header <= TOP_ROWS:
        raise StudyError(f"header is the number of the row of column names, from 1 to {TOP_ROWS}; it is {header!r}.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn a library's complaint about a file into ours. Each has its own kinds of exception for a damaged file."""
    try:
        yield
    except StudyError:
        raise
    except UnicodeError as error:
        raise StudyError(
            f"{path} is not text in the expected encoding ({error}). Save it as 'CSV UTF-8', or give its own: "
            f"{option('encoding', 'cp1252')} for most Windows files, 'utf-16' for Excel's 'Unicode text'."
        ) from error
    except Exception as error:
        raise StudyError(f"{path} cannot be read: {error}. Check that it opens, or save it again as CSV.") from error


def _numbers(marks: list[str]) -> list[float]:
    """The numbers that any of these marks spell."""
    return pd.to_numeric(pd.Series(marks, dtype=object), errors="coerce").dropna().tolist()


def _unlisted(levels: Any) -> list[str]:
    """The usual marks of a missing value, but for those among these levels."""
    listed = list(map(label_of, levels)) if isinstance(levels, Iterable) else []
    return [mark for mark in MISSING if not mark or mark not in listed]


def _blocks(cells: Cells, marks: dict[int, list[str]]) -> Iterator[tuple[Sequence[int], dict[int, pa.Array]]]:
    """Each block's row numbers and its text by place, with null for each mark of a missing value."""

    def blanked(text: pa.Array, own: list[str]) -> pa.Array:
        is_missing = pc.is_in(text, pa.array(own))
        return pc.if_else(is_missing, None, text) if is_missing.true_count else text

    for rows, texts in cells.blocks(list(marks)):
        yield rows, {place: blanked(text, marks[place]) for place, text in zip(marks, texts, strict=True)}


def _index(numbers: list[Sequence[int]]) -> pd.Index:
    rows = range(numbers[0][0], numbers[-1][-1] + 1) if numbers else range(0)
    if len(rows) == sum(map(len, numbers)):
        return pd.Index(rows)
    return pd.Index(np.concatenate([np.fromiter(each, np.int64) for each in numbers]))


def _typed(parts: list[pa.Array], marks: DecimalMarks) -> pd.Series:
    """A column as numbers, booleans or text. Only its distinct values are looked at."""
    column = pa.chunked_array(parts).dictionary_encode().combine_chunks()
    numerals, words = Numerals(column.dictionary), column.dictionary
    if mark := numerals.mark(marks):
        values = numerals.values(mark).take(column.indices)
        is_long = pa.types.is_integer(values.type) and (pc.max(pc.abs(values)).as_py() or 0) > 2**53
        return values.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if is_long else None)
    lower = pc.ascii_lower(words)
    if pc.all(pc.is_in(lower, pa.array(["true", "false"]))).as_py():
        return pc.equal(lower, "true").take(column.indices).to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    return pc.utf8_normalize(words, "NFC").take(column.indices).to_pandas()


def _without(column: pd.Series, values: list[Any]) -> pd.Series:
    """The column with these values made missing. True is not the number 1."""
    if not values or column.dtype.kind in "bmM":
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories(
            [each for each in column.cat.categories if getattr(each, "code", each) in values]
        )
    return column.mask(column.isin(values))


def _refuse_totals(cells: Cells, numbers: list[Sequence[int]]) -> None:
    """A last row labelled "Total" is no observation, and would count as one where its label's column is not used."""
    words = ((place, cell.strip()) for place, cell in enumerate(cells.last[: len(cells.names)]) if not is_number(cell))
    place, label = next(((place, word) for place, word in words if word not in MISSING), (0, ""))
    if sum(map(len, numbers)) >= 4 and _SUMMARY.fullmatch(label):
        uses = sum(pc.equal(text, label).true_count for _, (text,) in cells.blocks([place]))
        if uses == 1:
            raise StudyError(
                f"{cells.path}, row {numbers[-1][-1]}: {label!r} marks a summary of the rows above. Delete that row."
            )
