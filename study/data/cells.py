"""A delimited file or a sheet as blocks of rows, each with the text of the columns that are wanted."""

import bz2
import csv
import gzip
import io
import lzma
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from study import limits
from study.data.layout import TOP_ROWS, Row, find_separator, find_table, has_row_names, may_split_decimals, split
from study.data.names import clean_name, label_of
from study.data.numbers import DecimalMarks, shown_mark, with_point
from study.errors import StudyError, suggest

Block = tuple[Sequence[int], list[pa.Array]]  # the rows' numbers, as a spreadsheet shows them, and columns of text

_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_END = "\ufffe"  # not a character: as a last line it shows whether a quotation was still open
_PIECE = 2**15  # characters; with a whole block in one string, getting fresh memory took as long as parsing
_BLOCK_PIECES = 64
_LAST_LINE = 2**16  # bytes in which to look for it


def option(name: str, value: object) -> str:
    """How to give one of the reader's options, for a message."""
    shown = value[0] if isinstance(value, list) else value
    return f"{name} = {value!r} (in study.read or [population]; on the command line, --{name} {shown!r})"


class Cells(ABC):
    """A table among rows of text. `names` has "" for a column without one; `last` is the last row that was read."""

    marks: DecimalMarks

    def __init__(self, path: Path, top: list[Row], header: int | None, bare_commas: bool = False) -> None:
        """`bare_commas` is for a file in which a decimal comma would have split its number in two."""
        if not any(cell.strip() for row in top[(header or 1) - 1 :] for cell in row):
            raise StudyError(f"{path} is empty{f' from row {header} on' if header else ''}.")
        self.path = path
        self._header, self._above = find_table(top, header)
        headings = top[self._header - 1]
        self.top = [row for row in top[self._above :] if "".join(row).strip()]
        row_names = has_row_names(headings, self.top) and not (bare_commas and may_split_decimals(self.top))
        self.names = [""] * row_names + list(map(clean_name, headings))
        self._most = len(self.names)
        while not self.names[-1] and any(self.names):
            self.names.pop()
        self.last: Row = []

    @abstractmethod
    def blocks(self, places: list[int]) -> Iterator[Block]:
        """The text of the columns at these places."""

    def _block(self, rows: Iterable[tuple[int, Row]], places: list[int]) -> Block:
        """A block of the rows that hold values. Each must have the header's fields, and only empty ones more."""
        numbers, columns, least = [], [list[str]() for _ in places], len(self.names)
        for number, row in rows:
            if not "".join(row).strip() or (len(row) < least and row[0].startswith("#")):
                continue
            if len(row) < least or "".join(row[self._most :]).strip():
                raise StudyError(
                    f"{self.path}, row {number}: the header in row {self._header} has {least} fields, and this has "
                    f"{len(row)}. Look for a missing or an extra separator, a decimal comma without quotes, or a note. "
                    f"If the names are in another row, give its number: {option('header', number)}."
                )
            self.last = row
            numbers.append(number)
            for column, place in zip(columns, places, strict=True):
                column.append(row[place])
        return numbers, [pc.utf8_trim_whitespace(pa.array(column, pa.string())) for column in columns]


class DelimitedCells(Cells):
    """Arrow splits each block of lines that is regular. The csv module, which is ten times slower, takes the others."""

    def __init__(
        self, path: Path, separator: str | None, decimal: str | None, encoding: str | None, header: int | None
    ) -> None:
        self.path = path
        self._encoding = encoding or "utf-8"
        with self._open() as (_, lines):
            first = list(islice(lines, TOP_ROWS))
            if first and (declared := re.fullmatch(r'"?sep=(.)"?\s*', first[0])):  # as Excel reads it
                separator = separator or declared[1]
                first[0] = "\n"
            self._separator = _separator(separator, first, path)
            top = [row for _, row in islice(self._rows(chain(first, lines), 0), TOP_ROWS + 1)]
        bare_commas = self._separator == "," and not any(line.startswith('"') for line in first[1:])
        super().__init__(path, top, header, bare_commas)
        self.marks = DecimalMarks(decimal, shown_mark(self.top), None if self._separator in ";\t" else ".")
        self._width = max(mode(map(len, self.top or [self.names])), len(self.names))
        self._filled = Counter(at for row in self.top for at, cell in enumerate(row[: self._most]) if cell.strip())

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[str], Iterator[str]]]:
        """The text, and an iterator over the lines that are left of it."""

        def line() -> str:
            if len(text := stream.readline(limits.FILE_LINE)) == limits.FILE_LINE:
                raise StudyError(f"{self.path} has a line of over {len(text):,} characters, the limit. Is it a table?")
            return text

        with _OPENERS.get(self.path.suffix.lower(), open)(self.path, "rt", encoding=self._encoding) as stream:
            if stream.read(1) != "\ufeff":  # a byte-order mark
                stream.seek(0)
            yield stream, iter(line, "")

    def _rows(self, lines: Iterable[str], above: int) -> Iterator[tuple[int, Row]]:
        number = above
        try:
            for number, row in enumerate(split(chain(lines, [_END]), self._separator), above + 1):
                if row == [_END]:
                    return
                if row and row[-1].endswith(_END):
                    raise StudyError(
                        f"{self.path}, row {number}: a quotation mark is never closed. Close or remove it."
                    )
                yield number, row
        except csv.Error as error:
            raise StudyError(f"{self.path}, row {number + 1}: {error}. Look for an unclosed quotation mark.") from error

    def blocks(self, places: list[int]) -> Iterator[Block]:
        empty_row = (self._separator * (self._width - 1) + "\n").encode()
        with self._open() as (stream, lines):
            done = len(list(islice(self._rows(lines, 0), self._above)))
            while content := _next_lines(stream, lines, empty_row):
                text = content[: -len(empty_row)]
                if columns := self._regular(content, places):
                    last_line = text[-min(len(text), _LAST_LINE) :].to_pybytes().splitlines()[-1]
                    self.last = next(split([last_line.decode(errors="ignore")], self._separator))
                    count = len(columns[0])
                    yield range(done + 1, done + 1 + count), columns
                else:
                    rows = list(self._irregular(text.to_pybytes().decode(), lines, done))
                    count = len(rows)
                    yield self._block(rows, places)
                done += count

    def _irregular(self, text: str, further: Iterator[str], above: int) -> Iterator[tuple[int, Row]]:
        """The rows of a block. A quotation in the last may run on into `further` lines."""
        lines = io.StringIO(text)
        for row in self._rows(chain(lines, further), above):
            yield row
            if lines.tell() == len(text):
                return

    def _regular(self, content: pa.Buffer, places: list[int]) -> list[pa.Array] | None:
        """The columns at these places, as Arrow splits them.

        None if a row is of another width or may be empty, a quotation is left open, or a space comes before one.
        `content` ends in an added empty row, which an open quotation swallows.
        """
        names = [str(place) for place in range(self._width)]
        fullest = max([*places, *self._filled], key=self._filled.__getitem__)  # to tell a gap from an empty row
        wanted = sorted({*places, fullest, *range(self._most, self._width)})
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                arrow_csv.ParseOptions(delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=[names[at] for at in wanted]
                ),
            )
        except ValueError:
            return None
        columns = {at: pc.utf8_trim_whitespace(table[names[at]].combine_chunks()) for at in wanted}
        sizes = np.array([pc.binary_length(column).to_numpy() for column in columns.values()])
        ends_well = np.flatnonzero(~sizes.any(axis=0)).tolist() == [len(table) - 1]
        is_quoted = any(pc.any(pc.starts_with(column, '"')).as_py() for column in columns.values())
        if not ends_well or is_quoted or sizes[np.array(wanted) >= self._most].any():
            return None
        return [columns[place][:-1] for place in places]


def _next_lines(stream: IO[str], lines: Iterator[str], ending: bytes) -> pa.Buffer | None:
    """A block of whole lines, as UTF-8 and with `ending` added; None after the last."""
    content, piece = pa.BufferOutputStream(), ""
    for piece in islice(iter(lambda: stream.read(_PIECE), ""), _BLOCK_PIECES):
        content.write(piece.encode())
    if not piece.endswith("\n"):
        content.write(next(lines, "").removesuffix("\n").encode() + b"\n")
    content.write(ending)
    return content.getvalue() if piece else None


def _separator(given: str | None, top: list[str], path: Path) -> str:
    """The separator given or found. For a file of one column it is a character that no text holds."""
    if given in ("tab", "\\t"):
        return "\t"
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise StudyError(f"separator must be one character, such as ';', or 'tab'; it is {given!r}.")
    spaced = path.suffix.lower() in (".txt", ".dat") and " " in "".join(top[:1]).strip()  # as R writes by default
    return given or find_separator(top, "\t;,|") or (" " if spaced else "\x1f")


class SheetCells(Cells):
    """The cells of the sheet named, or of the only one that holds a table. Its numbers are spelled with a point."""

    marks = DecimalMarks(shown=".")

    def __init__(self, path: Path, sheet: str | None, decimal: str | None, header: int | None) -> None:
        from python_calamine import CalamineWorkbook

        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheet = _only_table(book, path) if sheet is None else sheet
            if sheet not in book.sheet_names:
                raise StudyError(f"{path} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
            self._values = _sheet_rows(book, sheet)
        self._decimal = decimal
        super().__init__(path, [list(map(label_of, row)) for row in self._values[: TOP_ROWS + 1]], header)

    def blocks(self, places: list[int]) -> Iterator[Block]:
        def text(value: Any) -> str:
            return with_point(value, self._decimal) if self._decimal and isinstance(value, str) else label_of(value)

        rows = (list(map(text, row)) for row in self._values[self._above :])
        yield self._block(enumerate(rows, self._above + 1), places)


def _sheet_rows(book: Any, name: str, count: int | None = None) -> list[list[Any]]:
    """A sheet's values, from its first row on. An empty cell, or one with an error, is empty text."""
    return book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False, nrows=count)


def _only_table(book: Any, path: Path) -> str:
    def widths(name: str) -> list[int]:
        return [len(row) - row.count("") for row in _sheet_rows(book, name, TOP_ROWS)]

    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    sheets = {name: widths(name) for name in book.sheet_names}
    tables = [name for name, rows in sheets.items() if sum(width > 1 for width in rows) > 1]
    tables = tables or [name for name, rows in sheets.items() if any(rows)] or book.sheet_names[:1]
    if len(tables) > 1:
        raise StudyError(
            f"{path} has tables on several sheets: {', '.join(tables)}. Give {option('sheet', tables[0])}."
        )
    return tables[0]
