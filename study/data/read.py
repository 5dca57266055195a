"""The one reader of data files: delimited text, Excel, Parquet and Stata."""

import codecs
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from study.data.cells import Cells, clean_name, reading, sheet_cells, text_cells
from study.data.layout import TOP_ROWS
from study.data.numbers import MARKS, Numerals
from study.errors import StudyError, suggest

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TYPED = {".parquet": pd.read_parquet, ".pq": pd.read_parquet, ".dta": pd.read_stata}
_UNREAD = (".sav", ".rds", ".rda", ".rdata", ".sas7bdat", ".zip", ".json", ".pdf", ".numbers")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|mean|average):?", re.IGNORECASE)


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
    _check(path, decimal, encoding, header)
    usual: str | None = "."
    if suffix in _TYPED:
        with reading(path):
            frame = _TYPED[suffix](path)
        frame = _tidy_typed(frame, missing)
    elif suffix in _WORKBOOKS:
        frame, usual = _typed(sheet_cells(path, sheet, decimal, header), decimal, missing)
    else:
        frame, usual = _typed(text_cells(path, separator, encoding, header), decimal, missing)
    _refuse_totals(frame, path)
    frame.attrs = {"source": path.name, "decimal": decimal, "usual": usual}
    return frame


def _check(path: Path, decimal: str | None, encoding: str | None, header: int | None) -> None:
    if path.is_dir():
        raise StudyError(f"{path} is a folder. Give the path of a data file.")
    if not path.exists():
        beside = [other.name for other in path.parent.glob(f"*{path.suffix}")] if path.parent.is_dir() else []
        raise StudyError(f"There is no file {path}. {suggest(path.name, beside) if beside else 'Check the path.'}")
    if path.suffix.lower() in _UNREAD:
        raise StudyError(f"{path}: {path.suffix} files cannot be read. Save it as CSV, Excel, Parquet or Stata.")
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


def _typed(cells: Cells, decimal: str | None, missing: Sequence[str]) -> tuple[pd.DataFrame, str | None]:
    """Columns as numbers, booleans or text; and the file's decimal mark, if its plain columns agree on one."""
    marks = pa.array([*_MISSING, *missing])
    numerals = [Numerals(pc.if_else(pc.is_in(column, marks), None, column)) for column in cells.columns]
    usual = None if cells.separator in (";", "\t") else "."
    evident = {each.marks[0] for each in numerals if len(each.marks) == 1}
    if evident:
        usual = evident.pop() if len(evident) == 1 else None

    def typed(column: Numerals, labels: pa.Array) -> pd.Series:
        if mark := column.mark(decimal, usual):
            values = column.values(mark)
            long = pa.types.is_integer(values.type) and (pc.max(pc.abs(values)).as_py() or 0) > 2**53
            return values.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if long else None)
        lower = pc.ascii_lower(column.text)
        if set(pc.unique(lower).drop_null()[:3].to_pylist()) <= {"true", "false"}:
            return pc.equal(lower, "true").to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
        has_words = (column.present & ~column.readable["."] & ~column.readable[","]).any()
        text = pc.if_else(column.text.is_valid(), labels, None) if has_words else column.text
        return pc.utf8_normalize(text, "NFC").to_pandas()

    frame = pd.DataFrame(dict(enumerate(map(typed, numerals, cells.as_labels or cells.columns))))
    if codes := _codes(missing):  # -99 may be written -99.0
        frame = frame.mask(frame.isin(codes) & (frame.dtypes.map(lambda kind: kind.kind) != "b").to_numpy())
    return frame.set_axis(cells.names, axis=1).set_axis(cells.numbers), usual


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
