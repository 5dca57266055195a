"""Where a table lies in a file's rows: its separator, and its header below any title."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

TOP_ROWS = 200
"""The rows that are looked at to find the separator and the header."""

_TITLE_ROWS = 30
_QUALTRICS = {("StartDate", "Start Date"), ("ResponseId", "Response ID"), ("V1", "ResponseID")}  # name, and its text
_NUMBER = re.compile(r"[+−-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")

Row = Sequence[str]


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _filled(row: Row) -> set[int]:
    return {at for at, cell in enumerate(row) if cell.strip()}


def _is_words(row: Row) -> bool:
    return bool(_filled(row)) and not any(map(is_number, row))


def find_separator(lines: Sequence[str], candidates: str) -> str | None:
    """The candidate that gives the most rows of one width, or None for a single column. The earlier wins a tie.

    A decimal comma may split every row of values alike, but not the header too, so the true separator counts more.
    """
    best, most = None, 0
    for separator in candidates:
        rows = [row for row in islice(split(lines, separator), TOP_ROWS) if _filled(row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        wide = [row for row in rows if len(row) > 1]
        decimal_commas = separator == "," and len(rows[0]) == 1 and all(is_number(",".join(row)) for row in wide)
        count += len(wide[0]) == width - 1 and _is_words(wide[0])  # R writes no name above its row names
        if count > most and not decimal_commas and (len(rows[-1]) > 1 or len(rows[0]) > 1 or 2 * count > len(rows)):
            best, most = separator, count
    return best


def has_row_names(header: Row, body: Sequence[Row]) -> bool:
    """Whether the rows begin with a name that has no heading, as R's write.table leaves them."""
    rows = [row for row in body if _filled(row)]
    longer = bool(rows) and all(len(row) == len(header) + 1 and row[-1].strip() for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows)


def may_split_decimals(rows: Sequence[Row]) -> bool:
    """Whether two neighbouring columns hold only digits, as they would if a decimal comma had been split."""
    columns = list(zip(*filter(_filled, rows), strict=False))
    digits = [all(cell.strip().lstrip("-").isdigit() for cell in column) for column in columns]
    return any(map(all, pairwise(digits)))


def find_table(rows: Sequence[Row], header: int | None) -> tuple[int, int]:
    """The number of the row of column names, unless it is given, and the number of the last row above the values.

    Below its names Qualtrics writes each question's text and, except in a workbook, a row of identifiers.
    """
    for at, row in enumerate(rows[1:_TITLE_ROWS], 1):
        if any(cell.startswith('{"ImportId":') for cell in row):
            header = header or (at - 1 if at > 1 and len(_filled(rows[at - 2])) >= len(_filled(row)) else at)
            return header, max(header, at + 1)
    header = header or _find_header(rows) + 1
    asked = len(rows) > header and _QUALTRICS.intersection(zip(rows[header - 1], rows[header], strict=False))
    return header, header + bool(asked)


def _find_header(rows: Sequence[Row]) -> int:
    """The position of the row of column names among a file's first rows, of which at least one is not empty.

    It is usually the first that fills the columns which the rows of values fill.
    """
    filled = {at: cells for at, row in enumerate(rows) if (cells := _filled(row))}
    usual = _usual_columns(list(filled.values()))
    needed = set(usual[1:] or usual)  # the first column may hold row names
    first = next((at for at in filled if needed <= filled[at]), min(filled))
    numeric = {column for column in usual if any(_has_number(row, column) for row in rows[-3:])}

    # Details of an export can be as wide as the table, but an empty row or a wider row of names follows them.
    for at in (at for at in islice(filled, _TITLE_ROWS) if at > first):
        if all(_has_number(rows[at], column) for column in numeric):
            break  # the values have begun, or there are no numbers to tell them from names by
        apart = at - 1 not in filled or len(rows[at]) > len(rows[first])
        if apart and _is_words(rows[at]) and filled[at] >= needed | numeric:
            return first if "NA" in rows[at] else at

    # A header with a gap in it, or one that is a name short, is not the first full row but the one before.
    above = max((at for at in filled if at < first), default=first)
    short = has_row_names(rows[above], rows[above + 1 :]) and not (numeric and _is_words(rows[first]))
    gappy = not _is_words(rows[first]) and 2 * len(filled[above]) >= len(usual)
    return above if _is_words(rows[above]) and (short or gappy) else first


def _usual_columns(filled: Sequence[set[int]]) -> list[int]:
    """The columns that most rows fill, of those that lie below any title."""
    lower = filled[min(len(filled) // 2, _TITLE_ROWS) :]
    uses = Counter(column for cells in lower for column in cells)
    return sorted(column for column, count in uses.items() if 2 * count > len(lower))


def _has_number(row: Row, column: int) -> bool:
    return column < len(row) and is_number(row[column])
