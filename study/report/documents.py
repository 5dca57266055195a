"""The tables of several estimands as one text: for a terminal, Markdown, LaTeX, CSV or HTML."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import xarray as xr

from study.errors import StudyError, printable, suggest
from study.report import tables
from study.report.latex import latex
from study.report.sheet import Sheet
from study.report.subject import Subject

FORMATS = {"text": ".txt", "markdown": ".md", "latex": ".tex", "csv": ".csv", "html": ".html"}
_MOST_DECIMALS = 15


def format_of(form: str | None, path: str | os.PathLike[str] | None) -> str:
    """The format asked for, or else the one that the path's suffix implies."""
    if form is None and path is not None:
        form = {suffix: name for name, suffix in FORMATS.items()}.get(Path(path).suffix.lower())
        if form is None:
            raise StudyError(f"Cannot tell the table's format from {path}: end it with {', '.join(FORMATS.values())}.")
    if (form := form or "text") not in FORMATS:
        raise StudyError(f"Unknown format {form!r}. {suggest(form, FORMATS)}")
    return form


def chosen(subjects: Sequence[Subject], measures: Sequence[str] | None) -> list[list[str]]:
    """Each subject's columns. "all" stands for all that it has; one that only some subjects have is theirs alone."""
    if measures is None:
        return [tables.main_measures(subject) for subject in subjects]
    for name in measures:
        if name != "all" and not any(name in subject.summary.data_vars for subject in subjects):
            subjects[0].check_measure(name)
    columns = []
    for subject in subjects:
        every = [*filter(subject.has, ["truth"]), *subject.measures, *filter(subject.has, ["n_ok", "n_failed"])]
        names = [name for asked in measures for name in (every if asked == "all" else [asked])]
        columns.append([name for name in dict.fromkeys(names) if name in subject.summary.data_vars])
    return columns


def full(
    subjects: Sequence[Subject],
    measures: Sequence[str] | None,
    form: str,
    across: str | None,
    decimals: int | None,
    width: int,
) -> str:
    """Every row of the chosen measures. A terminal and a CSV file get the spec's names, and the rest its labels."""
    if decimals is not None and not 0 <= decimals <= _MOST_DECIMALS:
        raise StudyError(f"decimals is {decimals}: it must be from 0 to {_MOST_DECIMALS}.")
    if across and not any(across in subject.dims for subject in subjects):
        subjects[0].check_dim(across)
    columns = chosen(subjects, measures)
    if form == "csv":
        return tables.as_csv(subjects, columns, decimals)
    sheets = [
        tables.sheet(s, names, labelled=form != "text", across=across if across in s.dims else None, decimals=decimals)
        for s, names in zip(subjects, columns, strict=True)
        if names
    ]
    return join(sheets, form, width)


def brief(subjects: Sequence[Subject], flagged: Mapping[str, xr.Dataset], form: str, width: int, title: str) -> str:
    """The few rows and columns that a reader should see first."""
    terminal = form == "text"
    sheets = [
        tables.brief(subject, flagged[subject.name], labelled=not terminal, width=width if terminal else None)
        for subject in subjects
    ]
    text = join(sheets, form, width)
    return f"{textwrap.fill(printable(title), width)}\n\n{text}" if title and terminal else text


def join(sheets: Sequence[Sheet], form: str, width: int = 80) -> str:
    """The tables, with a key under the last, or in LaTeX in each."""
    key = tables.key_to(sheets)
    if form == "text":
        return "\n\n".join([*(sheet.text(width) for sheet in sheets), textwrap.fill(key, width)]).rstrip() + "\n"
    keyed = [
        replace(sheet, note=f"{sheet.note} {key}".strip()) if form == "latex" or sheet is sheets[-1] else sheet
        for sheet in sheets
    ]
    return (latex(keyed) if form == "latex" else "\n\n".join(getattr(sheet, form)() for sheet in keyed)) + "\n"
