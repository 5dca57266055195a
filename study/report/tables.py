"""Tables of measures, as "estimate (Monte Carlo error)" to the digits that the error supports."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from study.measures.flags import FALSE_ALARM
from study.report.digits import number, supported_decimals, trimmed, with_error
from study.report.labels import Labels, inert, level_text
from study.report.sheet import Sheet
from study.report.subject import Subject

_KEYS = {
    " (": "Monte Carlo standard errors are in brackets.",
    " (<": "Beside a share of 0 or 1 is its 95% Wilson bound.",
    "*": f"* Off by more than Monte Carlo error (the chance of any false mark is under {FALSE_ALARM:.0%}).",
}
_COUNTS = ("n_ok", "n_failed")
_BRIEF_ROWS, _WORST_ROWS, _FAULT_ROWS = 40, 20, 200


def main_measures(subject: Subject) -> list[str]:
    """The columns of a table for which none were asked."""
    judged = subject.has("bias") or subject.has("coverage")
    usual = ("truth", "bias", "rmse", "coverage", "width") if judged else ("mean_estimate", "empirical_se", "width")
    names = [name for name in (*usual, "power") if subject.has(name) and name not in subject.free]
    if subject.has("coverage_worst") and (subject.summary["coverage_worst"] < subject.summary["coverage"]).any():
        names.append("coverage_worst")
    if "n_failed" in subject.summary and (subject.summary["n_failed"].any() or not names):
        names += ["n_failed"] if names else _COUNTS
    return names or subject.measures


def key_to(sheets: Sequence[Sheet]) -> str:
    """What the signs in these tables mean."""
    entries = "".join(entry for table in sheets for row in table.rows for entry in row[table.keys :]).replace(">", "<")
    return " ".join(meaning for sign, meaning in _KEYS.items() if sign in entries)


def tidy(subject: Subject) -> pd.DataFrame:
    """A row for each cell, method and point; a column for each dimension and variable."""
    summary = subject.summary if subject.dims else subject.summary.expand_dims("row")
    frame = summary.to_dataframe(subject.dims or None).reset_index(drop=not subject.dims)
    frame = frame if "estimand" in frame else frame.assign(estimand=subject.name)
    return frame[subject.was_run]


def stacked(frames: Sequence[pd.DataFrame], subjects: Sequence[Subject]) -> pd.DataFrame:
    """The subjects' frames as one, with the estimand and all the dimensions first."""
    table = pd.concat(frames, ignore_index=True)
    keys = dict.fromkeys(["estimand", *(dim for subject in subjects for dim in subject.dims)])
    return table[[*keys, *(column for column in table if column not in keys)]]


def sheet(
    subject: Subject,
    measures: Sequence[str],
    *,
    labelled: bool = True,
    across: str | None = None,
    decimals: int | None = None,
    flagged: xr.Dataset | None = None,
    rows: np.ndarray | None = None,
) -> Sheet:
    """A column for each measure or, with `across`, a row for each measure and a column for each level of that.

    `rows` picks among the places of all dimensions, counted in C order. By default it is those that were run.
    """
    dims = [dim for dim in subject.free if dim != across]
    name = subject.labels.name if labelled else str
    level = subject.labels.level if labelled else lambda dim, value: level_text(value)
    texts = {dim: [level(dim, value) for value in subject.levels(dim)] for dim in subject.dims}
    shape = [subject.size(dim) for dim in subject.dims]
    rows = np.flatnonzero(subject.was_run) if rows is None else rows
    places = dict(zip(subject.dims, np.unravel_index(rows, shape), strict=True)) if shape else {}
    keys = [tuple(texts[dim][places[dim][i]] for dim in dims) for i in range(rows.size)]
    columns = [_entries(subject, measure, rows, decimals, flagged) for measure in measures]
    titles = [subject.measure_name(measure) if labelled else measure for measure in measures]
    caption = _caption(subject, labelled)
    note = " ".join(f"{text[0].upper()}{text[1:]}." for text in subject.notes)
    if across is None:
        body = [[*key, *entries] for key, *entries in zip(keys, *columns, strict=True)]
        return Sheet(caption, [*map(name, dims), *titles], body, len(dims), note)
    wide: dict[tuple[int, ...], list[str]] = {}
    for i, key in enumerate(keys):
        for m, title in enumerate(titles):
            row = wide.setdefault((*(places[dim][i] for dim in dims), m), [*key, title, *[""] * subject.size(across)])
            row[len(dims) + 1 + places[across][i]] = columns[m][i]
    heads = [subject.labels.setting(across, x) if labelled else level_text(x) for x in subject.levels(across)]
    header = [*map(name, dims), "Measure" if labelled else "measure", *heads]
    return Sheet(caption, header, [wide[place] for place in sorted(wide)], len(dims) + 1, note)


def brief(subject: Subject, flagged: xr.Dataset, *, labelled: bool, width: int | None = None) -> Sheet:
    """The main measures in few enough rows to read: of many points or many cells, the worst."""
    measures, rows = main_measures(subject), None
    if subject.was_run.sum() > _BRIEF_ROWS:
        if (thin := subject.at_three_points()).was_run.sum() <= _BRIEF_ROWS:
            subject = thin
        else:
            subject, rows = _worst_rows(subject, subject.was_run, _BRIEF_ROWS, _WORST_ROWS)
    table = sheet(subject, measures, labelled=labelled, flagged=flagged, rows=rows)
    # Where no fit failed, coverage_worst is the only sign that some gave no interval.
    for spare in ("rmse", *["coverage_worst"] * ("n_failed" in measures), "truth", "width"):
        if width and table.width("  " if spare == "rmse" else " ") > width:
            table = table.without(spare)
    return table


def faults(subject: Subject, flagged: xr.Dataset) -> Sheet | None:
    """The cells with a bias or coverage that is off, if there are any."""
    off = np.any([subject.flat(marks) == 1 for marks in flagged.values()], axis=0)
    if not off.any():
        return None
    subject, rows = _worst_rows(subject, off, _FAULT_ROWS, _FAULT_ROWS)
    return sheet(subject, list(filter(subject.has, ("truth", "bias", "coverage"))), flagged=flagged, rows=rows)


def _worst_rows(subject: Subject, among: np.ndarray, most: int, kept: int) -> tuple[Subject, np.ndarray]:
    """Each cell's worst point; past `most` of those, the `kept` worst, of which every method gets its share."""
    badness, words = badness_of(subject)
    badness = np.where(among, np.nan_to_num(badness, nan=-1.0), -np.inf)
    points = subject.size(*subject.own)
    rows = np.arange(0, badness.size, points) + badness.reshape(-1, points).argmax(1)
    rows = rows[badness[rows] > -np.inf]
    if points > 1:
        subject = subject.noting(f"showing, of each cell's {points} points, the one with the {words}")
    if rows.size > most:
        several = subject.method in subject.free
        note = f"showing, of {rows.size:,} rows, the {kept} with the {words}"
        subject = subject.noting(f"{note} for their method" if several else note)
        rows = rows[np.argsort(-badness[rows], kind="stable")]
        methods = subject.flat(subject.method)[rows] if several else np.zeros(rows.size)
        ranks = pd.Series(methods).groupby(methods).cumcount().to_numpy()
        rows = np.sort(rows[np.argsort(ranks, kind="stable")[:kept]])
    return subject, rows


def badness_of(subject: Subject) -> tuple[np.ndarray, str]:
    """How poor each place is, in C order, and the words for the poorest."""
    if subject.has("coverage"):
        bias = subject.flat(subject.summary.get("bias", subject.summary["coverage"]))
        ties = 1e-9 * np.arctan(np.nan_to_num(abs(bias)))  # as at 0%, go to the larger bias
        return abs(subject.flat("coverage") - subject.level) + ties, "worst coverage"
    measure = next((name for name in ("bias", "power", "n_failed") if subject.has(name)), None) or subject.measures[0]
    return abs(subject.flat(measure)), f"largest {measure}"


def as_csv(subjects: Sequence[Subject], measures: Sequence[Sequence[str]], decimals: int | None) -> str:
    """One table for all the subjects, with each measure and its error as numbers in columns of their own."""
    parts = []
    for subject, names in zip(subjects, measures, strict=True):
        frame = tidy(subject)
        part = {key: frame[key].map(inert) for key in ("estimand", *subject.dims)}
        for name in names:
            errors = frame.get(f"{name}_mcse", pd.Series(math.nan, frame.index))
            places = list(map(supported_decimals, frame[name], errors)) if decimals is None else [decimals] * len(frame)
            if name == "truth" and decimals is None:
                places = _truth_decimals(subject, np.flatnonzero(subject.was_run))
            for column in filter(frame.__contains__, (name, f"{name}_mcse")):
                part[column] = frame[column] if name in _COUNTS else list(map(_rounded, frame[column], places))
        parts.append(pd.DataFrame(part, frame.index, dtype=object))
    table = stacked(parts, subjects).fillna("")
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(inert, table.columns), *table.itertuples(index=False)])
    return buffer.getvalue()


def _truth_decimals(subject: Subject, rows: np.ndarray) -> list[int]:
    """Four significant digits, or as many more as a typical bias has: it is measured from the truth."""
    summary = subject.summary
    errors = subject.flat("bias_mcse") if "bias_mcse" in summary else np.empty(0)
    typical = float(np.median(errors[errors > 0])) if (errors > 0).any() else math.nan
    truths = subject.flat("truth")[rows].tolist()
    return [max(supported_decimals(truth, math.nan), supported_decimals(truth, typical)) for truth in truths]


def _rounded(value: float, places: int) -> str:
    return number(value, decimals=places)


def _caption(subject: Subject, labelled: bool) -> str:
    shown = subject if labelled else replace(subject, labels=Labels())
    attrs, name = subject.summary.attrs, shown.labels.names.get(subject.name, subject.name)
    if "contrast" in attrs:
        name += f", {'ratio to' if attrs['contrast'] == 'ratio' else 'difference from'} {attrs['reference']}"
    return f"{name} ({fixed})" if (fixed := shown.fixed()) else name


def _entries(
    subject: Subject, measure: str, rows: np.ndarray, decimals: int | None, flagged: xr.Dataset | None
) -> list[str]:
    summary = subject.summary
    values = subject.flat(measure)[rows].tolist()
    if measure in _COUNTS:
        return [f"{value:.0f}" for value in values]
    if measure == "truth" and decimals is None:
        return list(map(trimmed, values, _truth_decimals(subject, rows)))
    if f"{measure}_mcse" not in summary:
        return [number(value, decimals=decimals) for value in values]
    errors = subject.flat(f"{measure}_mcse")[rows].tolist()
    entries = [with_error(value, error, decimals) for value, error in zip(values, errors, strict=True)]
    if subject.is_share(measure):
        _, low, high = (subject.flat(side)[rows] for side in subject.band(measure))
        for i in np.flatnonzero(np.isin(values, (0, 1))):
            reach = high[i] - low[i]
            bound = f"<{number(high[i], reach, decimals)}" if values[i] == 0 else f">{number(low[i], reach, decimals)}"
            entries[i] = f"{number(values[i], reach, decimals)} ({bound})"
    if flagged is not None and measure in flagged:
        off = subject.flat(flagged[measure].sel({dim: summary[dim] for dim in subject.dims}))[rows] == 1
        entries = [entry + "*" * mark for entry, mark in zip(entries, off.tolist(), strict=True)]
    return entries
