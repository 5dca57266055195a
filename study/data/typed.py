"""Files whose columns have types: Parquet, and those of Stata, SPSS and SAS with their value labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.data.names import label_of
from study.data.scales import scale_at, with_codes
from study.data.table import ValueLabel

READSTAT = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


class ParquetFile:
    """A Parquet file, in which a named index counts among the columns."""

    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        schema = parquet.read_schema(path)
        described = (schema.pandas_metadata or {}).get("index_columns", ())  # a range is described, and not stored
        index = [each["name"] if isinstance(each, dict) else each for each in described]
        self._path = path
        self._stored = schema.names
        self.names = [name for name in dict.fromkeys([*index, *schema.names]) if name and "__index_level_" not in name]

    def read(self, names: list[str]) -> list[pd.Series]:
        stored = [name for name in names if name in self._stored] or self._stored[:1]
        frame = pd.read_parquet(self._path, columns=stored).rename(columns=str)
        return [
            with_codes(frame[name]) if name in frame else frame.index.get_level_values(name).to_series()
            for name in names
        ]


class PackageFile:
    """A file of Stata, SPSS or SAS. Values that it declares to be missing come as NaN."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        import pyreadstat

        kind = READSTAT[path.suffix.lower()]
        options: dict[str, Any] = {"encoding": encoding} if encoding and kind != "por" else {}
        self._read = partial(getattr(pyreadstat, f"read_{kind}"), path, **options)
        self._about = self._read(metadataonly=True, **{"user_missing": True} if kind == "sav" else {})[1]
        self._label_sets = self._about.value_labels
        self.names: list[str] = self._about.column_names
        catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))  # SAS keeps its labels apart
        if kind == "sas7bdat" and (catalog := next(filter(Path.exists, catalogs), None)):
            self._label_sets = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels

    def read(self, names: list[str]) -> list[pd.Series]:
        frame = self._read(usecols=names, dates_as_pandas_datetime=True)[0]

        def column(name: str) -> pd.Series:
            kind = self._about.readstat_variable_types[name]
            if kind == "string":
                return frame[name].mask(frame[name] == "")
            if pd.api.types.infer_dtype(frame[name]) not in ("integer", "floating", "empty"):
                return frame[name]
            return frame[name].astype(np.float32) if kind == "float" else pd.to_numeric(frame[name])

        return list(map(column, names))

    def labels(self, place: int) -> tuple[Mapping[Any, str], list[Any]]:
        """The label of each value that has one, and those of these values that are declared to be missing."""
        name = self.names[place]
        labels = self._label_sets.get(self._about.variable_to_label.get(name), {})
        ranges = self._about.missing_ranges.get(name, ())
        return labels, [value for value in labels if any(each["lo"] <= value <= each["hi"] for each in ranges)]


def value_labels(labels: Mapping[Any, str]) -> list[ValueLabel]:
    """The labels of numbers, by rising code. A text that several codes share gets each added, as in "other (3)"."""
    texts = {code: label_of(text) for code, text in labels.items() if not isinstance(code, str) and np.isfinite(code)}
    uses = Counter(texts.values())
    named = sorted((code, text) for code, text in texts.items() if text)
    return [ValueLabel(text if uses[text] == 1 else f"{text} ({label_of(code)})", code) for code, text in named]


def as_scale(values: NDArray[np.float64], labels: Sequence[ValueLabel]) -> pd.Categorical | None:
    """The values as an ordered Categorical of these labels, or None unless each has one."""
    positions = pd.Index([label.code for label in labels]).get_indexer(values)
    if not labels or not np.isnan(values[positions < 0]).all():
        return None
    return scale_at(positions, labels, ordered=True)
