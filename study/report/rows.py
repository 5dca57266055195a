"""A sample's rows as text, or as a file that a spreadsheet opens."""

import io
import os
from pathlib import Path

import pandas as pd

from study.errors import StudyError
from study.report.files import write
from study.report.labels import inert

_SHEET_ROWS = 2**20


def _as_text(rows: pd.DataFrame) -> pd.DataFrame:
    """With whole numbers as such, and names and labels that a spreadsheet will not run as formulas."""

    def shown(column: pd.Series) -> pd.Series:
        if column.dtype == "category":
            return column.cat.rename_categories(inert)
        present = column.dropna()
        return column.astype("Int64") if ((present % 1 == 0) & (present.abs() < 2**53)).all() else column

    return pd.DataFrame({inert(name): shown(column) for name, column in rows.items()})


def rows_text(rows: pd.DataFrame, separator: str = ",") -> str:
    return _as_text(rows).to_csv(sep=separator, index=False, lineterminator="\n")


def write_rows(rows: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """In the form that the file's ending names, with every digit."""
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
    write(Path(path), buffer.getvalue())
