"""From a Dataset of replicates to a Dataset of measures, and to paired comparisons of methods."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from study.errors import StudyError, suggest
from study.measures.arrays import OwnMeasure, blockwise, measure_arrays
from study.measures.definitions import ANSWERS, MEASURES, NOT_RUN, OK, Block
from study.measures.influence import Z95
from study.measures.layout import Layout, columns_of, method_dim

OwnMeasures = Mapping[str, Callable[..., float]]
CONTRASTS = ("difference", "ratio")


def measure(
    replicates: xr.Dataset,
    *,
    reference: Any = None,
    complete: bool = False,
    own: OwnMeasures | None = None,
    resampling: str = "bootstrap",
) -> xr.Dataset:
    """Every measure with its Monte Carlo error, over the dimension `replicate`.

    `replicates` holds any of estimate, sd, lower, upper, p, df, truth, truth_error and status, and the attributes
    level, null and alternative. `reference` is the method that `precision_gain` is over, by default the first.
    `complete` keeps only the replicates in which every method succeeded. `own` adds a user's measures by name.
    """
    layout = Layout(complete_cases(replicates) if complete else replicates, reference)
    arrays = measure_arrays(layout.columns, layout.question)
    for name, function in (own or {}).items():
        if name in arrays or name in replicates.dims:
            raise StudyError(f"A summary already has {name!r}: give your measure another name.")
        arrays |= blockwise(OwnMeasure(name, function, resampling).summarise, layout.columns, layout.question)
    summary = layout.dataset(arrays)
    used = {column.name for name, column in columns_of(replicates).items() if name != "truth_error"}
    carried = {name: x for name, x in replicates.data_vars.items() if name not in used and "replicate" not in x.dims}
    if "truth_error" in replicates.data_vars and "truth_error" not in carried:  # each replicate's own, independent
        errors = replicates["truth_error"]
        carried["truth_error"] = (errors**2).sum("replicate", min_count=1) ** 0.5 / errors.count("replicate")
    return summary.assign(carried)


def compare(
    replicates: xr.Dataset,
    measures: Sequence[str] | None = None,
    *,
    reference: Any = None,
    contrast: str = "difference",
    complete: bool = False,
    own: OwnMeasures | None = None,
    resampling: str = "bootstrap",
) -> xr.Dataset:
    """Each method's measures minus, or over, the reference method's, with errors from pairing the replicates."""
    if contrast not in CONTRASTS:
        raise StudyError(f"Unknown contrast {contrast!r}. {suggest(contrast, CONTRASTS)}")
    check_paired(replicates)
    layout = Layout(complete_cases(replicates) if complete else replicates, reference)
    question, base = layout.question, layout.question.reference
    if base is None:
        raise StudyError("A comparison needs at least two methods; there is one.")
    known: dict[str, Any] = {
        name: definition.compute
        for name, definition in MEASURES.items()
        if name != "precision_gain" and (definition.needs is None or getattr(question, definition.needs) is not None)
    } | {name: OwnMeasure(name, function, resampling) for name, function in (own or {}).items()}
    for name in measures or ():
        if name not in known:
            raise StudyError(f"There is no measure {name!r} to compare. {suggest(name, known)}")

    def summarise(block: Block) -> dict[str, np.ndarray]:
        found = {}
        for name in measures or known:
            each = known[name](block)
            gap = each - each[base] if contrast == "difference" else each / each[base]
            # Over a reference that cannot be told from zero, a ratio's interval has no bounds (Fieller).
            unbounded = (contrast == "ratio") & (abs(each.value[base]) < Z95 * each[base].error) & ~np.isnan(gap.value)
            found[name], found[f"{name}_mcse"] = gap.value, np.where(unbounded, np.inf, gap.error)
        return found

    comparison = layout.dataset(blockwise(summarise, layout.columns, question))
    others = [index for index in range(replicates.sizes[layout.method]) if index != base]
    return comparison.isel({layout.method: others}).assign_attrs(contrast=contrast)


def complete_cases(replicates: xr.Dataset) -> xr.Dataset:
    """Mark as not run the replicates in which any method has no answer. A method that ran none has no say."""
    if (method := method_dim(replicates)) not in replicates.dims:
        return replicates
    check_paired(replicates)
    columns = columns_of(replicates)
    status, answers = columns["status"], [columns[name].notnull() for name in ANSWERS if name in columns]
    kept = (((status == OK) & reduce(operator.or_, answers)) | (status == NOT_RUN).all("replicate")).all(method)
    return replicates.assign({status.name: status.where(kept, NOT_RUN)})


def check_paired(dataset: xr.Dataset) -> None:
    if not dataset.attrs.get("paired", True):
        raise StudyError("The methods' rows are not paired: name the column that numbers the replicates, `replicate`.")
