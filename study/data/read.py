"""The one reader of data files: delimited text, Excel, Parquet and Stata."""

import bz2
import csv
import gzip
import lzma
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from study.data.layout import TOP_ROWS, Row, find_header, find_separator, has_row_names, may_split_decimals, split
from study.data.numbers import MARKS, Numerals
from study.errors import StudyError, suggest
from study.limits import FILE_CELLS, FILE_LINE

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan")

_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TYPED = {".parquet": pd.read_parquet, ".pq": pd.read_parquet, ".dta": pd.read_stata}
_UNREAD = (".sav", ".rds", ".rda", ".rdata", ".sas7bdat", ".zip", ".json", ".pdf", ".numbers")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|mean|average):?", re.IGNORECASE)
_END = "\ufffe"  # not a character: as a last line it shows whether a quotation was still open
_CHUNK_ROWS = 500  # with 20,000 alive at once, the garbage collector took half of the time


def option(name: str, value: object) -> str:
    """How to give one of the reader's options, for a message."""
    shown = value[0] if isinstance(value, list) else value
    return f"{name} = {value!r} (in study.read or [population]; on the command line, --{name} {shown!r})"


def clean_name(name: object) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    missing: str | float | Collection[str | float] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or Stata file.

    The separator, the decimal mark, the sheet and the header's row (counted from 1) are found from the file unless
    they are given. Text is UTF-8 unless `encoding` says otherwise. `missing` adds marks of a missing value to the
    usual ones, such as "NA". The frame's index holds each row's number as a spreadsheet shows it.

    A column that is not plainly numbers stays text, and is refused only if an analysis uses it as numbers.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    missing = [str(mark) for mark in ([missing] if isinstance(missing, str | int | float) else missing)]
    _check(path, decimal, header)
    if suffix in _TYPED:
        with _reading(path):
            frame = _TYPED[suffix](path)
        frame = _tidy_typed(frame, missing)
        usual: str | None = "."
    else:
        if suffix in _WORKBOOKS:
            numbers, names, columns = _cells(_sheet(path, sheet), header, path)
        else:
            with _reading(path), _OPENERS.get(suffix, open)(path, "rt", encoding=encoding or "utf-8-sig") as stream:
                rows, separator, quoted = _text_rows(stream, separator, path)
                numbers, names, columns = _cells(rows, header, path, bare_commas=separator == "," and not quoted)
        columns = [pc.if_else(pc.is_in(c, pa.array([*MISSING, *missing])), None, c) for c in columns]
        frame, usual = _typed(names, columns, decimal, usual=None if separator in (";", "\t") else ".")
        frame.index = pd.Index(numbers)
        if codes := _codes(missing):  # -99 may be written -99.0
            frame = frame.mask(frame.isin(codes) & (frame.dtypes.map(lambda kind: kind.kind) != "b").to_numpy())
    _refuse_totals(frame, path)
    frame.attrs = {"source": path.name, "decimal": decimal, "usual": usual}
    return frame


def _check(path: Path, decimal: str | None, header: int | None) -> None:
    if path.is_dir():
        raise StudyError(f"{path} is a folder. Give the path of a data file.")
    if not path.exists():
        beside = [other.name for other in path.parent.glob(f"*{path.suffix}")] if path.parent.is_dir() else []
        raise StudyError(f"There is no file {path}. {suggest(path.name, beside) if beside else 'Check the path.'}")
    if path.suffix.lower() in _UNREAD:
        raise StudyError(f"{path}: {path.suffix} files cannot be read. Save it as CSV, Excel, Parquet or Stata.")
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
    except csv.Error as error:
        raise StudyError(f"{path} cannot be read: {error}. Look for a quotation mark that is not closed.") from error
    except Exception as error:
        raise StudyError(f"{path} cannot be read: {error}. Check that it opens, or save it again as CSV.") from error


def _lines(stream: IO[str], path: Path) -> Iterator[str]:
    for line in iter(lambda: stream.readline(FILE_LINE), ""):
        if len(line) == FILE_LINE:
            raise StudyError(f"{path} has a line of over {FILE_LINE:,} characters, the limit. Is it a table?")
        if "\0" in line:
            raise StudyError(
                f"{path} holds NUL characters, so it is not UTF-8 text. Save it as 'CSV UTF-8', or, if it is UTF-16, "
                f"give {option('encoding', 'utf-16-le')}."
            )
        yield line


def _text_rows(stream: IO[str], separator: str | None, path: Path) -> tuple[Iterator[Row], str | None, bool]:
    """The rows, their separator, and whether a row near the top starts with a quotation mark."""
    lines = _lines(stream, path)
    top = list(islice(lines, TOP_ROWS))
    if top:
        top[0] = top[0].removeprefix("\ufeff")
    if top and (declared := re.fullmatch(r'"?sep=(.)"?\s*', top[0])):
        separator, top[0] = separator or declared[1], "\n"
    separator = {"tab": "\t", "\\t": "\t"}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise StudyError(f"separator must be one character, such as ';', or 'tab'; it is {separator!r}.")
    separator = separator or find_separator(top, "\t;,|")
    if separator is None and path.suffix.lower() in (".txt", ".dat") and " " in "".join(top[:1]).strip():
        separator = " "

    def rows() -> Iterator[Row]:
        for number, row in enumerate(split(chain(top, lines, [_END]), separator or "\x1f"), 1):
            if row and row[-1].endswith(_END):
                if row != [_END]:
                    raise StudyError(f"{path}, row {number}: a quotation mark is never closed. Close or remove it.")
                return
            yield row

    return rows(), separator, any(line.startswith('"') for line in top[1:])


def _sheet(path: Path, sheet: str | None) -> Iterator[Row]:
    """The rows of the sheet named, or of the only one that holds a table."""

    def text(value: Any) -> str:
        return "" if pd.isna(value) else str(value)

    with _reading(path), pd.ExcelFile(path) as book:
        if sheet is None:
            tops = {name: pd.read_excel(book, name, header=None, nrows=TOP_ROWS) for name in book.sheet_names}
            tables = [name for name, top in tops.items() if (top.notna().sum(axis=1) > 1).sum() > 1]
            tables = tables or [name for name, top in tops.items() if top.size] or book.sheet_names[:1]
            if len(tables) > 1:
                raise StudyError(
                    f"{path} has tables on several sheets: {', '.join(tables)}. Give {option('sheet', tables[0])}."
                )
            sheet = tables[0]
        if sheet not in book.sheet_names:
            raise StudyError(f"{path} has no sheet {sheet!r}. {suggest(str(sheet), book.sheet_names)}")
        grid = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    return ([text(value) for value in row] for row in grid.itertuples(index=False))


def _cells(
    rows: Iterator[Row], header: int | None, path: Path, bare_commas: bool = False
) -> tuple[list[int], list[str], list[pa.Array]]:
    """The numbers of the rows that hold values, the columns' names, and each named column as trimmed text."""
    top = list(islice(rows, TOP_ROWS + 1))
    if not any(cell.strip() for row in top[(header or 1) - 1 :] for cell in row):
        raise StudyError(f"{path} is empty{f' from row {header} on' if header else ''}.")
    at = header - 1 if header else find_header(top)
    below = top[at + 1 :]
    row_names = has_row_names(top[at], below) and not (bare_commas and may_split_decimals(below))
    names = [""] * row_names + [clean_name(name) for name in top[at]]
    while names and not names[-1]:
        names.pop()
    width, full = len(names), max(len(names), len(top[at]))
    numbers: list[int] = []

    def body() -> Iterator[Row]:
        for number, row in enumerate(chain(below, rows), at + 2):
            if not (row and row[0].strip()) and not "".join(row).strip():
                continue
            if len(row) < width and row[0].startswith("#"):
                continue
            if len(row) < width or (len(row) > full and "".join(row[full:]).strip()):
                raise StudyError(
                    f"{path}, row {number}: the header in row {at + 1} has {width} fields, and this has {len(row)}. "
                    "Look for a missing or an extra separator, a decimal comma without quotes, or a note. "
                    f"If the names are in another row, give its number: {option('header', number)}."
                )
            numbers.append(number)
            yield row

    kept = [column for column, name in enumerate(names) if name]
    parts: list[list[pa.Array]] = [[pa.array([], pa.string())] for _ in kept]
    values = body()
    while chunk := list(islice(values, _CHUNK_ROWS)):
        if len(numbers) * width > FILE_CELLS:
            raise StudyError(f"{path} has over {FILE_CELLS:,} cells, the limit. Keep only the columns you need.")
        columns = list(zip(*chunk, strict=False))
        for part, column in zip(parts, kept, strict=True):
            part.append(pa.array(columns[column], pa.string()))
    texts = [pc.utf8_trim_whitespace(pa.concat_arrays(part)) for part in parts]
    return numbers, [names[column] for column in kept], texts


def _typed(
    names: Sequence[str], columns: Sequence[pa.Array], decimal: str | None, usual: str | None
) -> tuple[pd.DataFrame, str | None]:
    """Columns as numbers, booleans or text; and the file's decimal mark, if its plain columns agree on one."""
    numerals = [Numerals(column) for column in columns]
    evident = {each.marks[0] for each in numerals if len(each.marks) == 1}
    if evident:
        usual = evident.pop() if len(evident) == 1 else None

    def typed(column: Numerals) -> pd.Series:
        if mark := column.mark(decimal, usual):
            values = column.values(mark)
            long = pa.types.is_integer(values.type) and (pc.max(pc.abs(values)).as_py() or 0) > 2**53
            return values.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if long else None)
        lower = pc.ascii_lower(column.text)
        if set(pc.unique(lower).drop_null()[:3].to_pylist()) <= {"true", "false"}:
            return pc.equal(lower, "true").to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
        return pc.utf8_normalize(column.text, "NFC").to_pandas()

    return pd.DataFrame(dict(enumerate(map(typed, numerals)))).set_axis(names, axis=1), usual


def _codes(missing: Sequence[str]) -> list[float]:
    return pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce").dropna().tolist()


def _tidy_typed(frame: pd.DataFrame, missing: Sequence[str]) -> pd.DataFrame:
    frame = frame.reset_index(drop=all(name is None or name in frame for name in frame.index.names))
    if missing:
        frame = frame.mask(frame.isin([*missing, *_codes(missing)]))
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_categories([c for c in frame[name].cat.categories if c in missing])
    return frame.rename(columns=clean_name).set_axis(np.arange(1, len(frame) + 1))


def _refuse_totals(frame: pd.DataFrame, path: Path) -> None:
    """A last row labelled "Total" is no observation, and would count as one where its label's column is not used."""
    if len(frame) < 4:
        return
    for column, label in enumerate(frame.iloc[-1]):
        if isinstance(label, str):
            if _SUMMARY.fullmatch(label) and (frame.iloc[:, column] == label).sum() == 1:
                raise StudyError(
                    f"{path}, row {frame.index[-1]}: {label!r} marks a summary of the rows above. Delete that row."
                )
            return
