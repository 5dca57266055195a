"""A table of estimates made elsewhere, a row for each fit, as a Dataset of replicates."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from study import limits
from study.data.frames import find_column, from_frame, name_row, numeric_column
from study.data.names import label_of
from study.data.numbers import merged, widened
from study.errors import Problems, StudyError
from study.measures.definitions import FAILED, MEASURES, NOT_RUN, OK
from study.measures.layout import column_name

Factor = tuple[np.ndarray, np.ndarray]  # each row's code, and the levels
_TAKEN = ("replicate", "n_ok", "n_failed", "error_skewness", "truth_error")
_BLANK = "NA"
_SPARSE = 4  # slots a row, past which a grid counts as mostly empty


def as_replicates(
    frame: pd.DataFrame,
    sources: Sequence[Mapping[str, Any]],
    by: Sequence[str],
    replicate: str | None,
    attrs: Mapping[str, Any],
    methods: Sequence[str] = (),
) -> xr.Dataset:
    """A source maps estimate, se, variance, df, lower, upper, p or truth to a column, or df and truth to a number.

    There is one source, or one for each of `methods` if they lie side by side. They are then the last dimension.
    The result does not depend on the order of the rows.
    """
    subject = frame.attrs.get("source", "The table")
    if not len(frame):
        raise StudyError(f"{subject} has no rows of estimates.")
    problems, factors = Problems(), {}
    parts: list[dict[str, np.ndarray]] = [{} for _ in sources]
    for part, own in zip(parts, sources, strict=True):
        for role, source in own.items():
            with problems.at(""):
                part[role] = _numbers(frame, role, source)
    for name in (*by, *filter(None, [replicate])):
        with problems.at(""):
            factors[name] = _factor(frame, name, may_be_blank=name not in (replicate, attrs.get("method_dim")))
    for name in by:
        is_taken = name in _TAKEN or re.sub("_(mcse|lower|upper)$", "", name) in MEASURES or name in MEASURES
        if is_taken or (name == "truth" and sources[0].get("truth") != name):  # the true values may be a factor
            problems.add(f"column {name!r}", "a summary has its own use for this name. Rename the column.")
    problems.raise_any(subject)
    for part, own in zip(parts, sources, strict=True):
        _check_rows(frame, part, own, problems)
    problems.raise_any(subject)

    numbered = factors.pop(replicate) if replicate else None
    numbers = parts[0]
    if methods:
        numbered = numbered or _row_numbers(factors, parts, len(frame))
        numbers = {role: np.concatenate([np.broadcast_to(x[role], len(frame)) for x in parts]) for role in parts[0]}
        factors = {name: (np.tile(codes, len(methods)), levels) for name, (codes, levels) in factors.items()}
        factors[attrs["method_dim"]] = np.arange(len(methods)).repeat(len(frame)), np.array(methods)
        numbered = np.tile(numbered[0], len(methods)), numbered[1]
        frame = frame.iloc[np.tile(np.arange(len(frame)), len(methods)), :0]  # to name the rows by
        by = list(factors)
    if "variance" in numbers:
        numbers["se"] = np.sqrt(np.abs(numbers.pop("variance")))  # only a failed fit's can be negative here
    if numbered is None:
        rows, ids = _unpaired_rows(factors, numbers, len(frame))
    else:
        rows, ids = _paired_rows(frame, factors, numbered, attrs.get("method_dim"))
    columns = _columns(numbers, rows, attrs)
    dims = (*by, "replicate")
    variables = {column_name(by, name): (dims[: x.ndim], x) for name, x in columns.items()}
    coords = {name: levels for name, (_, levels) in factors.items()} | {"replicate": ids}
    return xr.Dataset(variables, coords, dict(attrs))


def _numbers(frame: pd.DataFrame, role: str, source: Any) -> np.ndarray:
    if isinstance(source, str):
        return numeric_column(frame, source)
    if math.isnan(source):
        raise StudyError(f"{role} must be a column's name or a number, not NaN.")
    return np.array(float(source))


def _factor(frame: pd.DataFrame, name: str, may_be_blank: bool) -> Factor:
    """A column's codes and levels. Blanks are a last level, and all are then text, as no number is blank."""
    problems = Problems()
    with problems.at(f"column {name!r}"):
        column = find_column(frame, name)
    problems.raise_any()
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, levels = column.array.codes, np.array(column.cat.categories.tolist())
        ranks, used = _rank(codes)
        codes = ranks - (used[0] < 0)
        levels = levels[used[used >= 0]]
    elif column.dtype == np.int64 and int(column.max()) - int(column.min()) <= len(column):
        codes, levels = _rank(column.to_numpy())
    elif column.dtype.kind in "biuf":
        codes, found = pd.factorize(_as_typed(column), sort=True)
        levels = np.array(found.tolist())
    else:
        table = from_frame(frame, [name], labels=[name])
        codes, levels = np.fmax(table.columns[name], -1).astype(np.intp), np.array(table.levels[name])
    if levels.dtype == bool:
        levels = levels.astype(str)  # xarray would take True and False for a mask
    if codes.min() >= 0:
        return codes, levels
    # Merged cells, or a value written only where it changes, leave one row to each value and blanks below it.
    is_heading = codes[0] >= 0 and np.count_nonzero(codes >= 0) == len(levels) < len(codes) / 2
    if is_heading or not may_be_blank:
        problems.add(f"column {name!r}", f"{name_row(frame, int(codes.argmin()))} has no value. Fill it in.")
    problems.raise_any()
    names = list(map(label_of, levels.tolist()))
    return np.where(codes < 0, len(names), codes), np.array([*names, "(blank)" if _BLANK in names else _BLANK])


def _as_typed(column: pd.Series) -> Any:
    """Floats that differ only by rounding error are one level."""
    return merged(widened(column)) if column.dtype.kind == "f" else column


def _rank(values: np.ndarray) -> Factor:
    """Whole numbers in a short range, factorized by counting: several times faster than by hashing."""
    offsets = values - (least := values.min())
    present = np.bincount(offsets) > 0
    return offsets if present.all() else (present.cumsum() - 1)[offsets], np.flatnonzero(present) + least


def _answered(numbers: Mapping[str, np.ndarray]) -> np.ndarray:
    if "estimate" in numbers:
        return np.isfinite(numbers["estimate"])
    return numbers["lower"] <= numbers["upper"] if "lower" in numbers else ~np.isnan(numbers["p"])


def _check_rows(
    frame: pd.DataFrame, numbers: Mapping[str, np.ndarray], sources: Mapping[str, Any], problems: Problems
) -> None:
    rules = {
        "se": (lambda x: x < 0, "a standard error cannot be negative"),
        "variance": (lambda x: x < 0, "a variance cannot be negative"),
        "df": (lambda x: x <= 0, "degrees of freedom must be positive"),
        "p": (lambda x: (x < 0) | (x > 1), "a p-value lies between 0 and 1"),
        "lower": (lambda x: x > numbers["upper"], "a lower limit cannot be above the upper one"),
        "truth": (lambda x: ~np.isfinite(x), "every estimate needs a finite truth"),
    }
    for role, (breaks, rule) in rules.items():
        if role not in numbers or not (broken := breaks(numbers[role])).any():
            continue
        if not broken.ndim:
            problems.add(role, f"{rule}, but it is {numbers[role]:g}.")
        elif (broken := broken & _answered(numbers) if "estimate" in numbers else broken).any():
            at = int(broken.argmax())
            found = f"{name_row(frame, at)} holds {numbers[role][at]:g}"
            problems.add(f"column {sources[role]!r}", f"{rule}, but {found}. Correct it, or empty that row's estimate.")


def _cells(factors: Sequence[Factor], count: int) -> tuple[np.ndarray, list[int]]:
    """Each row's place, in C order, among the crossed levels."""
    shape = [len(levels) for _, levels in factors]
    _check_size(shape, 1, count)
    cell = np.zeros(count, np.intp)
    for codes, levels in factors:
        cell *= len(levels)
        cell += codes
    return cell, shape


def _check_size(shape: Sequence[int], replicates: int, rows: int) -> None:
    cells = math.prod(shape)
    if cells > limits.SUMMARIZED_CELLS or cells * replicates > max(limits.SUMMARIZED_SLOTS, _SPARSE * rows):
        raise StudyError(
            f"The columns in `by` cross to {cells:,} cells for {rows:,} rows; the limits are "
            f"{limits.SUMMARIZED_CELLS:,} cells and {limits.SUMMARIZED_SLOTS:,} cells × replicates. Name only the "
            "columns that define the design, or one column that names each scenario."
        )


def _unpaired_rows(
    factors: Mapping[str, Factor], numbers: Mapping[str, np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The row for each cell and replicate, or -1. Within a cell, rows are ordered by their numbers."""
    cell, shape = _cells(list(factors.values()), count)
    sizes = np.bincount(cell, minlength=math.prod(shape))
    _check_size(shape, sizes.max(), count)
    rows = np.full((sizes.size, sizes.max()), -1)
    by_cell = np.argsort(cell.astype(np.min_scalar_type(sizes.size)), kind="stable")  # a radix sort, on small types
    rows[np.arange(sizes.max()) < sizes[:, None]] = by_cell
    # Unrelated weights, so that rows tie only if all their numbers do.
    key = sum(np.where(np.isfinite(x), x, -1.0) / math.pi**k for k, x in enumerate(numbers.values()))
    rows = np.take_along_axis(rows, np.argsort(np.append(key, np.finfo(float).max)[rows], axis=-1), axis=-1)
    return rows.reshape(*shape, -1), np.arange(sizes.max())


def _row_numbers(factors: Mapping[str, Factor], parts: Sequence[Mapping[str, np.ndarray]], count: int) -> Factor:
    """A replicate's number for each row, counted within its cell, where a row holds the fits of all methods."""
    numbers = {f"{role} {k}": x for k, part in enumerate(parts) for role, x in part.items()}
    rows, ids = _unpaired_rows(factors, numbers, count)
    codes = np.empty(count, np.intp)
    codes[rows[rows >= 0]] = np.broadcast_to(ids, rows.shape)[rows >= 0]
    return codes, ids


def _paired_rows(
    frame: pd.DataFrame, factors: Mapping[str, Factor], numbered: Factor, method: str | None
) -> tuple[np.ndarray, np.ndarray]:
    count, (replicate, ids) = len(frame), numbered
    cell, shape = _cells(list(factors.values()), count)
    if math.prod(shape) * ids.size > _SPARSE * count:  # each scenario has numbers of its own: count within it
        scenario, _ = _cells([factor for name, factor in factors.items() if name != method], count)
        pairs, replicate = np.unique(scenario * ids.size + replicate, return_inverse=True)
        replicate = replicate - np.searchsorted(pairs, scenario * ids.size)
        ids = ids if replicate.max() + 1 == ids.size else np.arange(replicate.max() + 1)
    _check_size(shape, ids.size, count)
    slot, rows = cell * ids.size + replicate, np.full(math.prod(shape) * ids.size, -1)
    rows[slot] = np.arange(count)
    if np.count_nonzero(rows >= 0) < count:
        first = int((rows[slot] != np.arange(count)).argmax())
        raise StudyError(
            f"The same replicate of the same cell is in {name_row(frame, first)} and in "
            f"{name_row(frame, rows[slot[first]])}. Add the column that tells them apart to `by`, or remove one."
        )
    return rows.reshape(*shape, -1), ids


def _columns(numbers: Mapping[str, np.ndarray], rows: np.ndarray, attrs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    absent = rows < 0
    held = {role: x[rows] if x.ndim else x for role, x in numbers.items()}
    for values in held.values():
        if values.ndim:
            values[absent] = np.nan
    status = np.where(_answered(held), np.int8(OK), np.int8(FAILED))
    status[absent] = NOT_RUN
    columns = {name: held[name] for name in ("estimate", "lower", "upper", "p") if name in held} | {"status": status}
    if "se" in held:
        with np.errstate(all="ignore"):
            derived = _wald(held["estimate"], held["se"], held.get("df", np.array(np.inf)), attrs)
        if "p" in derived and "lower" in columns:  # limits take precedence over se, in a test too
            derived["p"] = np.where(np.isnan(columns["lower"]), derived["p"], np.nan)
        columns |= {k: np.where(np.isnan(columns[k]), x, columns[k]) if k in columns else x for k, x in derived.items()}
    if (truth := held.get("truth")) is not None:
        low, high = (np.fmin.reduce(truth, -1), np.fmax.reduce(truth, -1)) if truth.ndim else (truth, truth)
        columns["truth"] = truth if np.any(low < high) else np.asarray(low)
    return columns


def _wald(estimate: np.ndarray, se: np.ndarray, df: np.ndarray, attrs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Student's intervals, or normal ones where `df` is missing; for a one-sided test, also its p-value."""
    df = np.where(np.isnan(df), np.inf, df)
    codes, distinct = pd.factorize(df.ravel())
    reach = special.stdtrit(distinct, (1 + attrs["level"]) / 2)[codes].reshape(df.shape) * se
    derived = {"sd": se, "lower": estimate - reach, "upper": estimate + reach}
    if "null" in attrs and attrs["alternative"] != "two_sided":
        t = (estimate - attrs["null"]) / se
        derived["p"] = special.stdtr(df, t if attrs["alternative"] == "less" else -t)
    return derived
