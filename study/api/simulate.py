"""The rows that one replicate sees."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from study.arguments import checked
from study.errors import StudyError
from study.plan.inputs import Source
from study.plan.plan import bind
from study.report.files import write
from study.report.labels import inert

_SHEET_ROWS = 2**20


@checked
def simulate(
    spec: Source,
    n: int | str | None = None,
    selection: str | None = None,
    replicate: int = 0,
    *,
    where: Mapping[str, Any] | None = None,
    population: str | os.PathLike[str] | None = None,
    **levels: Any,
) -> pd.DataFrame:
    """Exactly the rows that the methods are given in one replicate of one cell. Replicates are numbered from 0.

    `n`, `selection` and further keywords (or `where`, for a name that Python does not allow as one) choose the cell;
    an axis that is left out is at its first level. `n` and parameters may also take values that the grid lacks.
    `population` replaces the spec's population file.
    """
    chosen = {"n": n, "selection": selection, **(where or {}), **levels}
    plan, cell = bind(spec, population_file=population).reach({k: v for k, v in chosen.items() if v is not None})
    return plan.simulate(cell, replicate)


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
    suffix, buffer = Path(path).suffix.lower(), io.BytesIO()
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
