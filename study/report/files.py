"""Write a finished table, figure or page to a file; and a sample's rows, in a form that a spreadsheet opens."""

import io
import os
from pathlib import Path

import pandas as pd

from study.errors import StudyError
from study.report.labels import inert

_SHEET_ROWS = 2**20


def write(path: str | os.PathLike[str], content: str | bytes) -> Path:
    """Write `content`, text as UTF-8, making the file's folder if need be."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        remedy = "Close any program that has it open, or choose" if isinstance(error, PermissionError) else "Choose"
        raise StudyError(f"Cannot write {path}: {error.strerror}. {remedy} another place.") from error
    return path


def _as_text(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with whole numbers as integers, and with names and labels that a spreadsheet will not run."""

    def shown(column: pd.Series) -> pd.Series:
        if column.dtype == "category":
            return column.cat.rename_categories(inert)
        present = column.dropna()
        return column.astype("Int64") if ((present % 1 == 0) & (present.abs() < 2**53)).all() else column

    return pd.DataFrame({inert(name): shown(column) for name, column in rows.items()})


def rows_text(rows: pd.DataFrame, separator: str = ",") -> str:
    return _as_text(rows).to_csv(sep=separator, index=False, lineterminator="\n")


def write_rows(rows: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the rows, with every digit, in the format that the file's suffix names."""
    suffix = Path(path).suffix.lower()
    buffer = io.BytesIO()
    if suffix == ".parquet":
        rows.to_parquet(buffer, index=False)
    elif suffix == ".xlsx":
        if len(rows) >= _SHEET_ROWS:
            raise StudyError(f"A sheet holds fewer than {_SHEET_ROWS:,} rows. Write a .csv or .parquet file.")
        _as_text(rows).to_excel(buffer, index=False)
    elif suffix in (".csv", ".tsv", ".txt"):
        buffer.write(rows_text(rows, "\t" if suffix == ".tsv" else ",").encode())
    else:
        raise StudyError(f"Cannot tell what to write from the name {path}. End it in .csv, .tsv, .xlsx or .parquet.")
    write(path, buffer.getvalue())
