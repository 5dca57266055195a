"""The kinds of figure, by name. A new one is a function of a Subject, listed here."""

import inspect
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from study.arguments import checked
from study.errors import StudyError, suggest
from study.report.plots import curves, overview, performance, replicates
from study.report.subject import Subject

KINDS: dict[str, Callable[..., Figure]] = {
    "overview": overview.overview,
    "lines": performance.lines,
    "lollipop": performance.lollipop,
    "nested_loop": performance.nested_loop,
    "heat": performance.heat,
    "curve": curves.curve,
    "zip": replicates.zip_plot,
    "distribution": replicates.distribution,
    "versus": replicates.versus,
}


def draw(subject: Subject, kind: str, options: dict[str, Any]) -> Figure:
    """The figure of that kind. A measure's name stands for `lines` of that measure."""
    if kind not in KINDS:
        if kind not in subject.summary.data_vars and kind != "power":
            raise StudyError(f"Unknown kind of plot {kind!r}. {suggest(kind, [*KINDS, 'dag', *subject.measures])}")
        kind, options = "lines", options | {"measure": kind}
    function = KINDS[kind]
    takes = list(inspect.signature(function).parameters)[1:]
    for name, value in options.items():
        if name not in takes:
            raise StudyError(f"A plot of kind {kind} has no option {name!r}. It takes {', '.join(['where', *takes])}.")
        if name in ("x", "y", "colour"):
            subject.check_dim(str(value))
    if kind != "overview" and "measure" not in takes and not subject.is_whole:
        raise StudyError(f"A plot of kind {kind} needs a whole summary, and this is a comparison or a part of one.")
    if "measure" in takes:
        usual = next((name for name in ("coverage", "bias", "power", *subject.measures) if subject.has(name)), None)
        options = options | {"measure": subject.check_measure(str(options.get("measure", usual or "n_failed")))}
    about_failures = options.get("measure") in ("n_ok", "n_failed", "coverage_worst", "coverage_best")
    return checked(function)(subject if about_failures else subject.answered(), **options)
