"""`study.read`: the reader behind `study fit`, `study summarize` and populations."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from study.arguments import checked, listed
from study.data.read import DataFile


@checked
def read(
    path: str | os.PathLike[str],
    *,
    columns: str | Sequence[str] | None = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    missing: str | float | Collection[str | float] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, OpenDocument, Parquet, Stata, SPSS or SAS file: all its columns, or only `columns`.

    The separator, the decimal mark, the sheet and the header's row (counted from 1) are found from the file unless
    they are given. Text is UTF-8 unless `encoding` says otherwise. `missing` adds marks of a missing value, codes or
    their labels, to the usual ones such as "NA"; a mark that `categories` lists for a column stays as text there.
    The frame's index holds each row's number as a spreadsheet shows it.

    A column that is not plainly numbers stays text, and is refused only if an analysis uses it as numbers. One whose
    values all have labels is an ordered Categorical, each of whose categories has its `code`.
    """
    file = DataFile(
        path, separator=separator, decimal=decimal, encoding=encoding, sheet=sheet, header=header, missing=missing
    )
    return file.read(listed(columns), categories)
