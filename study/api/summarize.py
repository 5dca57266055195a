"""`study.summarize`: the measures, tables and plots of a run, for estimates made elsewhere."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd
import xarray as xr

from study.api.findings import attach
from study.arguments import checked, listed
from study.data.read import read_table
from study.errors import Problems, StudyError, suggest
from study.measures.estimates import as_replicates
from study.measures.summary import OwnMeasures, complete_cases, measure
from study.report.labels import Labels

_ALTERNATIVES = ("two_sided", "greater", "less")


@checked
def summarize(
    frame: pd.DataFrame | str | os.PathLike[str],
    *,
    estimate: str | None = None,
    se: str | None = None,
    df: float | str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    p: str | None = None,
    truth: float | str | None = None,
    by: str | Sequence[str] | None = None,
    replicate: str | None = None,
    method: str | None = None,
    reference: Any = None,
    level: float = 0.95,
    null: float | None = 0.0,
    alternative: str = "two_sided",
    complete: bool = False,
    own: OwnMeasures | None = None,
    resampling: str = "bootstrap",
    labels: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Every performance measure of a table, or file, with a row for each fit: a Dataset like `results.summary[name]`.

    `estimate`, `se`, `lower`, `upper` and `p` name columns; `df` and `truth` are columns or numbers. A row without a
    finite estimate is a failed fit. The Dataset has a dimension for each column in `by`. `method` says which column
    holds the methods, if it is not called "method", and `replicate` which one pairs them.

    The Dataset's `.study` has a run's `table`, `text`, `compare`, `plot` and `report`.
    """
    if isinstance(frame, str | os.PathLike):
        frame = read_table(frame)
    if estimate is None and "estimate" in frame:
        estimate = "estimate"
    by = list(dict.fromkeys([*(listed(by) or ()), *filter(None, [method])]))
    given = {"estimate": estimate, "se": se, "df": df, "lower": lower, "upper": upper, "p": p, "truth": truth}
    sources = {role: source for role, source in given.items() if source is not None}
    attrs = {"level": level, "null": null, "alternative": alternative, "paired": int(replicate is not None)}
    _check(sources, attrs, by, replicate)
    attrs["method_dim"] = method or next((name for name in by if name.casefold() == "method"), None)
    replicates = as_replicates(frame, sources, by, replicate, {k: v for k, v in attrs.items() if v is not None})
    words = _labels(labels or {}, {dim: replicates[dim].values.tolist() for dim in by})
    replicates.attrs |= {"estimand": estimate or "estimate", "labels": json.dumps(asdict(words))}
    replicates = complete_cases(replicates) if complete else replicates
    return attach(measure(replicates, reference=reference, own=own, resampling=resampling), replicates.copy)


def _labels(labels: Mapping[str, Any], levels: Mapping[str, list[Any]]) -> Labels:
    for name, label in labels.items():
        if isinstance(label, list | tuple) and name not in levels:
            raise StudyError(f"labels.{name}: a list names the levels of a column in by. {suggest(name, levels)}")
        if isinstance(label, list | tuple) and len(label) != len(levels[name]):
            raise StudyError(
                f"labels.{name}: needs {len(levels[name])} labels, one for each level; it got {len(label)}."
            )
    return Labels.read(labels, levels)


def _check(sources: Mapping[str, Any], attrs: Mapping[str, Any], by: Sequence[str], replicate: str | None) -> None:
    problems = Problems()
    if "estimate" not in sources and ("se" in sources or not {"lower", "p"} & set(sources)):
        problems.add("estimate", "name the column that holds the estimates.")
    if ("lower" in sources) != ("upper" in sources):
        problems.add("lower, upper", "name both limits, or neither.")
    if "df" in sources and "se" not in sources:
        problems.add("df", "degrees of freedom go with standard errors: name se too.")
    if not 0 < attrs["level"] < 1:
        problems.add("level", f"it must lie between 0 and 1, such as 0.95; it is {attrs['level']!r}.")
    if attrs["null"] is not None and not math.isfinite(attrs["null"]):
        problems.add("null", f"it must be a number; it is {attrs['null']!r}.")
    if (alternative := attrs["alternative"]) not in _ALTERNATIVES:
        problems.add("alternative", f"unknown value {alternative!r}. {suggest(str(alternative), _ALTERNATIVES)}")
    if replicate in by:
        problems.add("replicate", f"{replicate!r} is also in by. Leave it out of there.")
    problems.raise_any()
