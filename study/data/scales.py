"""Labelled scales in pandas, whose edits and files keep a label's text and may lose its code."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.data.table import CODES, Table, ValueLabel, alphabetical, has_codes, is_coded, is_labelled, own_level

_parsed = lru_cache(maxsize=1)(json.loads)


class Scale(pd.Categorical):
    """A Categorical of value labels in which a label also equals its code, so that `sex == 2` finds its rows."""

    def __eq__(self, other: object) -> Any:
        return super().__eq__(self._label(other))

    def __ne__(self, other: object) -> Any:
        return super().__ne__(self._label(other))

    def isin(self, values: Iterable[Any]) -> Any:
        return super().isin(list(map(self._label, values)))

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Any], axis: int = 0) -> Any:
        joined = super()._concat_same_type(to_concat, axis)
        return cls.from_codes(joined.codes, dtype=joined.dtype)

    def _label(self, value: Any) -> Any:
        return own_level(value, self.categories.tolist()) if pd.api.types.is_number(value) else value


def scale_at(positions: NDArray[Any], labels: Sequence[Any], ordered: bool = False) -> Scale:
    """The Scale of the labels at these positions, where -1 is a missing value."""
    return Scale.from_codes(positions, pd.Index(labels, dtype=object), ordered=ordered)


def value_labels_of(column: pd.Series) -> list[Any]:
    """A column's value labels, if it is a scale whose categories all have codes; else none."""
    levels = column.cat.categories.tolist() if isinstance(column.dtype, pd.CategoricalDtype) else []
    return levels if is_coded(levels) else []


def record_codes(frame: pd.DataFrame) -> None:
    """Keep the codes in `attrs` too. They are one text, since pandas makes a deep copy of `attrs` at every step."""
    scales = {name: own for name, column in frame.items() if (own := value_labels_of(column))}
    if scales:
        frame.attrs[CODES] = json.dumps({name: {each: each.code for each in own} for name, own in scales.items()})


def with_codes(column: pd.Series) -> pd.Series:
    """The column with the codes that were recorded under its name, for each label that has lost its own."""
    codes = _parsed(column.attrs.get(CODES, "{}")).get(column.name)
    kind = pd.api.types.infer_dtype(column) if codes else None
    if kind not in ("categorical", "string"):
        return column
    old = column.array if kind == "categorical" else scale_at(*pd.factorize(column.to_numpy(object)))
    labels = [ValueLabel(each, codes[each]) if type(each) is str and each in codes else each for each in old.categories]
    if not has_codes(labels):
        return column
    scale = scale_at(old.codes, labels, old.ordered)
    if kind == "string":
        scale = scale.reorder_categories(pd.Index(alphabetical(labels), dtype=object))
    restored = pd.Series(scale, column.index, name=column.name)
    restored.attrs = column.attrs
    return restored


def to_frame(table: Table) -> pd.DataFrame:
    """A table as a user sees it: labels as Categoricals or Scales, and whole categories and `integers` as integers."""

    def decode(name: str, column: NDArray[np.float64]) -> object:
        levels = table.levels.get(name)
        if is_labelled(levels):
            make = scale_at if has_codes(levels) else pd.Categorical.from_codes
            return make(np.nan_to_num(column, nan=-1).astype(np.int64), levels or ())
        whole = (levels is not None or name in table.integers) and np.array_equal(column, np.rint(column))
        return column.astype(np.int64) if whole else column

    return pd.DataFrame({name: decode(name, column) for name, column in table.columns.items()})
