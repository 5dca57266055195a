"""`study.summarize`: the measures, tables and plots of a run, for estimates made elsewhere."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from numbers import Real
from typing import Annotated, Any

import pandas as pd
import xarray as xr

from study.arguments import Place, between, checked, listed
from study.data.frames import as_source
from study.data.names import matching
from study.data.read import DataFile
from study.errors import Problems, StudyError, suggest
from study.measures.estimates import as_replicates
from study.measures.summary import OwnMeasures, complete_cases, measure
from study.report.labels import Labels
from study.results.views import attach

_ALTERNATIVES = ("two_sided", "greater", "less")
_SHARED = ("df", "truth")  # one column or number may serve all methods

Columns = str | Sequence[str] | Mapping[str, str] | None


@checked
def summarize(
    frame: pd.DataFrame | Place,
    *,
    estimate: Columns = None,
    se: Columns = None,
    variance: Columns = None,
    df: float | Columns = None,
    lower: Columns = None,
    upper: Columns = None,
    p: Columns = None,
    truth: float | Columns = None,
    by: str | Sequence[str] | None = None,
    replicate: str | None = None,
    method: str | None = None,
    reference: Any = None,
    level: Annotated[float, between(0, 1, ends=False)] = 0.95,
    null: float | None = 0.0,
    alternative: str = "two_sided",
    complete: bool = False,
    own: OwnMeasures | None = None,
    resampling: str = "bootstrap",
    labels: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Every performance measure of a table, or file, with a row for each fit: a Dataset like `results.summary[name]`.

    `estimate`, `se` or `variance`, `lower`, `upper` and `p` name columns; `df` and `truth` are columns or numbers. A
    row without a finite estimate is a failed fit. The Dataset has a dimension for each column in `by`. `method` says
    which column holds the methods, if it is not called "method", and `replicate` which one pairs them.

    Where the methods lie side by side, give each of those as a list of columns, or as a dict by the methods' names.

    The Dataset's `.study` has a run's `table`, `text`, `compare`, `plot` and `report`.
    """
    data = as_source(frame)
    if estimate is None and matching("estimate", data.names if isinstance(data, DataFile) else list(data.columns)):
        estimate = "estimate"
    by = list(dict.fromkeys([*(listed(by) or ()), *filter(None, [method])]))
    roles = {"estimate": estimate, "se": se, "variance": variance, "df": df}
    roles |= {"lower": lower, "upper": upper, "p": p, "truth": truth}
    given = {role: source for role, source in roles.items() if source is not None}
    methods, sources = _side_by_side(given)
    attrs: dict[str, Any] = {
        "level": level,
        "null": null,
        "alternative": alternative,
        "paired": int(bool(replicate or methods)),
    }
    _check(given, attrs, by, replicate)
    method = method or next((name for name in by if name.casefold() == "method"), None)
    if methods and method:
        raise StudyError(f"The methods are either columns side by side or the values of {method!r}. Give one of these.")
    attrs["method_dim"] = "method" if methods else method
    if isinstance(data, DataFile):
        used = [*(source for own in sources for source in own.values()), *by, replicate]
        data = data.read([name for name in used if isinstance(name, str)])
    replicates = as_replicates(data, sources, by, replicate, {k: v for k, v in attrs.items() if v is not None}, methods)
    words = _labels(
        labels or {}, {str(dim): replicates[dim].values.tolist() for dim in replicates.dims if dim != "replicate"}
    )
    replicates.attrs |= {
        "estimand": estimate if isinstance(estimate, str) else "estimate",
        "labels": json.dumps(asdict(words)),
    }
    replicates = complete_cases(replicates) if complete else replicates
    return attach(measure(replicates, reference=reference, own=own, resampling=resampling), replicates.copy)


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


def _check(sources: Mapping[str, Any], attrs: Mapping[str, Any], by: Sequence[str], replicate: str | None) -> None:
    problems = Problems()
    if {"se", "variance"} <= set(sources):
        problems.add("se, variance", "name one of them, not both.")
    has_errors = bool({"se", "variance"} & set(sources))
    if "estimate" not in sources and (has_errors or not {"lower", "p"} & set(sources)):
        problems.add("estimate", "name the column that holds the estimates.")
    if ("lower" in sources) != ("upper" in sources):
        problems.add("lower, upper", "name both limits, or neither.")
    if "df" in sources and not has_errors:
        problems.add("df", "degrees of freedom go with standard errors: name se or variance too.")
    if (null := attrs["null"]) is not None and not math.isfinite(null):
        problems.add("null", f"must be a finite number; got {null!r}.")
    if (alternative := attrs["alternative"]) not in _ALTERNATIVES:
        problems.add("alternative", f"unknown value {alternative!r}. {suggest(alternative, _ALTERNATIVES)}")
    if replicate in by:
        problems.add("replicate", f"{replicate!r} is also in by. Leave it out of there.")
    problems.raise_any()
