"""`study.summarize`: the measures, tables and plots of a run, for estimates made elsewhere."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pandas as pd
import xarray as xr

from study.arguments import Place, between, checked, listed
from study.data.frames import as_source
from study.data.names import matching
from study.data.read import DataFile
from study.errors import Problems, suggest
from study.measures.summary import OwnMeasures
from study.results.external import read_replicates
from study.results.views import summary_of

_ALTERNATIVES = ("two_sided", "greater", "less")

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
    _check(given, by, replicate, null, alternative)
    question = {"level": level, "null": null, "alternative": alternative}
    replicates = read_replicates(data, given, by, replicate, method, question, labels or {})
    return summary_of(replicates, complete, reference=reference, own=own, resampling=resampling)


def _check(
    sources: Mapping[str, Any], by: list[str], replicate: str | None, null: float | None, alternative: str
) -> None:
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
    if null is not None and not math.isfinite(null):
        problems.add("null", f"must be a finite number; got {null!r}.")
    if alternative not in _ALTERNATIVES:
        problems.add("alternative", f"unknown value {alternative!r}. {suggest(alternative, _ALTERNATIVES)}")
    if replicate in by:
        problems.add("replicate", f"{replicate!r} is also in by. Leave it out of there.")
    problems.raise_any()
