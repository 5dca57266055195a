"""Estimates made elsewhere, laid out as a run's replicates are."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Real
from typing import Any

import pandas as pd
import xarray as xr

from study.data.read import DataFile
from study.errors import Problems, StudyError, suggest
from study.measures.estimates import as_replicates
from study.report.labels import Labels

_SHARED = ("df", "truth")  # one column or number may serve all methods


def read_replicates(
    data: pd.DataFrame | DataFile,
    given: Mapping[str, Any],
    by: list[str],
    replicate: str | None,
    method: str | None,
    question: Mapping[str, Any],
    labels: Mapping[str, Any],
) -> xr.Dataset:
    """The replicates. `given` has each role's columns, as for se; `question` has the level, null and alternative."""
    methods, sources = _side_by_side(given)
    method = method or next((name for name in by if name.casefold() == "method"), None)
    if methods and method:
        raise StudyError(f"The methods are either columns side by side or the values of {method!r}. Give one of these.")
    attrs = {**question, "paired": int(bool(replicate or methods)), "method_dim": "method" if methods else method}
    if isinstance(data, DataFile):
        used = [*(source for own in sources for source in own.values()), *by, replicate]
        data = data.read([name for name in used if isinstance(name, str)])
    replicates = as_replicates(data, sources, by, replicate, {k: v for k, v in attrs.items() if v is not None}, methods)
    levels = {str(dim): replicates[dim].values.tolist() for dim in replicates.dims if dim != "replicate"}
    replicates.attrs["estimand"] = name if isinstance(name := given.get("estimate"), str) else "estimate"
    replicates.attrs["labels"] = json.dumps(asdict(_labels(labels, levels)))
    return replicates


def _side_by_side(given: Mapping[str, Any]) -> tuple[list[str], list[dict[str, Any]]]:
    """The methods, if each has columns of its own, and the sources of each. A dict names them, or else a list."""
    several = {role: source for role, source in given.items() if not isinstance(source, str | Real)}
    if not several:
        return [], [dict(given)]
    methods = list(next((each for each in several.values() if isinstance(each, Mapping)), next(iter(several.values()))))
    problems = Problems()
    for role, source in given.items():
        if role not in several and (role in _SHARED or len(methods) == 1):
            continue
        if (
            role not in several
            or len(source) != len(methods)
            or (isinstance(source, Mapping) and set(source) != set(methods))
        ):
            problems.add(role, f"needs a column for each of the methods {', '.join(methods)}; it got {source!r}.")
    if not methods or len(set(methods)) < len(methods):
        problems.add(next(iter(several)), "must list one or more columns, each once.")
    problems.raise_any()
    named = {role: x if isinstance(x, Mapping) else dict(zip(methods, x, strict=True)) for role, x in several.items()}
    return methods, [{**given, **{role: own[method] for role, own in named.items()}} for method in methods]


def _labels(labels: Mapping[str, Any], levels: Mapping[str, list[Any]]) -> Labels:
    for name, label in labels.items():
        if isinstance(label, list | tuple) and name not in levels:
            raise StudyError(f"labels.{name}: a list names the levels of a column in by. {suggest(name, levels)}")
        if isinstance(label, list | tuple) and len(label) != len(levels[name]):
            raise StudyError(
                f"labels.{name}: needs {len(levels[name])} labels, one for each level; it got {len(label)}."
            )
    return Labels.read(labels, levels)
