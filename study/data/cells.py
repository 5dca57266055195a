"""A delimited file or a sheet as named columns of text."""

import bz2
import csv
import gzip
import lzma
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from study import limits
from study.data.layout import TOP_ROWS, Row, find_header, find_separator, has_row_names, may_split_decimals, split
from study.errors import StudyError, suggest

_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_END = "\ufffe"  # not a character: as a last line it shows whether a quotation was still open
_CHUNK_ROWS = 500  # with 20,000 alive at once, the garbage collector took half of the time


class Cells(NamedTuple):
    """`columns` are trimmed text. `numbers` are those of their rows, as a spreadsheet shows them.

    A sheet's `columns` spell its stored numbers so that they read in one way only; `as_labels` spell them as usual.
    """

    numbers: list[int]
    names: list[str]
    columns: list[pa.Array]
    separator: str | None = None
    as_labels: list[pa.Array] | None = None


def option(name: str, value: object) -> str:
    """How to give one of the reader's options, for a message."""
    shown = value[0] if isinstance(value, list) else value
    return f"{name} = {value!r} (in study.read or [population]; on the command line, --{name} {shown!r})"


def clean_name(name: object) -> str:
    """A column's name without what cannot be seen: surplus spaces, and spaces of no width."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\u200b\ufeff]", "", str(name)).split()))


@contextmanager
def reading(path: Path) -> Iterator[None]:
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


def text_cells(path: Path, separator: str | None, encoding: str | None, header: int | None) -> Cells:
    with reading(path), _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding or "utf-8") as stream:
        lines = _lines(stream, path)
        top = [line.removeprefix("\ufeff") for line in islice(lines, TOP_ROWS)]  # a byte-order mark
        if top and (declared := re.fullmatch(r'"?sep=(.)"?\s*', top[0])):  # as Excel reads it
            separator, top[0] = separator or declared[1], "\n"
        separator = _separator(separator, top, path)
        bare_commas = separator == "," and not any(line.startswith('"') for line in top[1:])
        cells = _cells(_rows(chain(top, lines), separator, path), header, path, bare_commas)
    return cells._replace(separator=separator)


def _lines(stream: IO[str], path: Path) -> Iterator[str]:
    for line in iter(lambda: stream.readline(limits.FILE_LINE), ""):
        if len(line) == limits.FILE_LINE:
            raise StudyError(f"{path} has a line of over {limits.FILE_LINE:,} characters, the limit. Is it a table?")
        yield line


def _separator(given: str | None, top: list[str], path: Path) -> str | None:
    """None for a file of one column."""
    if given in ("tab", "\\t"):
        return "\t"
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise StudyError(f"separator must be one character, such as ';', or 'tab'; it is {given!r}.")
    spaced = path.suffix.lower() in (".txt", ".dat") and " " in "".join(top[:1]).strip()  # as R writes by default
    return given or find_separator(top, "\t;,|") or (" " if spaced else None)


def _rows(lines: Iterator[str], separator: str | None, path: Path) -> Iterator[Row]:
    for number, row in enumerate(split(chain(lines, [_END]), separator or "\x1f"), 1):
        if row == [_END]:
            return
        if row and row[-1].endswith(_END):
            raise StudyError(f"{path}, row {number}: a quotation mark is never closed. Close or remove it.")
        yield row


def sheet_cells(path: Path, sheet: str | None, decimal: str | None, header: int | None) -> Cells:
    """Those of the sheet named, or of the only one that holds a table."""

    def label(value: Any) -> str:
        return "" if pd.isna(value) else str(value)

    def numeral(value: Any) -> str:
        if isinstance(value, float):  # a stored number must not read as thousands, as 1.234 may and 1.2340 cannot
            return re.sub(r"\.\d{3}$", r"\g<0>0", label(value)).replace(".", decimal or ".")
        return label(value)

    with reading(path), pd.ExcelFile(path) as book:
        sheet = _only_table(book, path) if sheet is None else sheet
        if sheet not in book.sheet_names:
            raise StudyError(f"{path} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
        grid = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    labels, numerals = (
        _cells((list(map(text, row)) for row in grid.itertuples(index=False)), header, path)
        for text in (label, numeral)
    )
    return labels._replace(columns=numerals.columns, as_labels=labels.columns)


def _only_table(book: pd.ExcelFile, path: Path) -> str:
    tops = {name: pd.read_excel(book, name, header=None, nrows=TOP_ROWS) for name in book.sheet_names}
    tables = [name for name, top in tops.items() if (top.notna().sum(axis=1) > 1).sum() > 1]
    tables = tables or [name for name, top in tops.items() if top.size] or book.sheet_names[:1]
    if len(tables) > 1:
        raise StudyError(
            f"{path} has tables on several sheets: {', '.join(tables)}. Give {option('sheet', tables[0])}."
        )
    return tables[0]


def _cells(rows: Iterator[Row], header: int | None, path: Path, bare_commas: bool = False) -> Cells:
    """`bare_commas` is for a file in which a decimal comma would have split its number in two."""
    top = list(islice(rows, TOP_ROWS + 1))
    if not any(cell.strip() for row in top[(header or 1) - 1 :] for cell in row):
        raise StudyError(f"{path} is empty{f' from row {header} on' if header else ''}.")
    at = header - 1 if header else find_header(top)
    below = top[at + 1 :]
    row_names = has_row_names(top[at], below) and not (bare_commas and may_split_decimals(below))
    names = [""] * row_names + [clean_name(name) for name in top[at]]
    while names and not names[-1]:
        names.pop()
    body = _body(chain(below, rows), at + 1, len(names), max(len(names), len(top[at])), path)
    numbers: list[int] = []
    parts: dict[int, list[pa.Array]] = {place: [pa.array([], pa.string())] for place, name in enumerate(names) if name}
    while chunk := dict(islice(body, _CHUNK_ROWS)):
        numbers += chunk
        if len(numbers) * len(names) > limits.FILE_CELLS:
            raise StudyError(f"{path} has over {limits.FILE_CELLS:,} cells, the limit. Keep only the columns you need.")
        columns = list(zip(*chunk.values(), strict=False))
        for place, part in parts.items():
            part.append(pa.array(columns[place], pa.string()))
    texts = [pc.utf8_trim_whitespace(pa.concat_arrays(part)) for part in parts.values()]
    return Cells(numbers, [names[place] for place in parts], texts)


def _body(rows: Iterator[Row], header: int, least: int, most: int, path: Path) -> Iterator[tuple[int, Row]]:
    """The rows that hold values, each with its number. They must have from `least` to `most` fields."""
    for number, row in enumerate(rows, header + 1):
        if not (row and row[0].strip()) and not "".join(row).strip():
            continue
        if len(row) < least and row[0].startswith("#"):
            continue
        if len(row) < least or (len(row) > most and "".join(row[most:]).strip()):
            raise StudyError(
                f"{path}, row {number}: the header in row {header} has {least} fields, and this has {len(row)}. "
                "Look for a missing or an extra separator, a decimal comma without quotes, or a note. "
                f"If the names are in another row, give its number: {option('header', number)}."
            )
        yield number, row
