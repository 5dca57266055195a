"""`study.read`: the reader behind `study fit`, `study summarize` and populations."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from study.arguments import F, Place, checked, listed
from study.data.read import DataFile


def _with_reading_options(function: F) -> F:
    """Give the function's signature the keywords of DataFile in place of `**options`, for help() and for `checked`."""
    signature = inspect.signature(function)
    *own, _options = signature.parameters.values()
    _path, *options = inspect.signature(DataFile).parameters.values()
    function.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return function


@checked
@_with_reading_options
def read(
    path: Place,
    *,
    columns: str | Sequence[str] | None = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, OpenDocument, Parquet, Stata, SPSS or SAS file: all its columns, or only `columns`.

    The `separator`, the `decimal` mark, the `sheet` and the `header`'s row (counted from 1) are found from the file if
    not given. Text is UTF-8 unless `encoding` says otherwise. `missing` adds marks of a missing value, codes or
    their labels, to the usual ones such as "NA"; a mark that `categories` lists for a column stays as text there.
    The frame's index holds each row's number as a spreadsheet shows it.

    A column that is not plainly numbers stays text, and is refused only if an analysis uses it as numbers. One whose
    values all have labels is an ordered Categorical, each of whose categories has its `code`.
    """
    return DataFile(path, **options).read(listed(columns), categories)
