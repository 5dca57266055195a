"""Choose a figure: by its kind's name or, for the overview that ends a run, by the shape of the study."""

import inspect
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from study.arguments import checked
from study.errors import StudyError, suggest
from study.report.plots import curves, performance, replicates
from study.report.plots import facets as f
from study.report.style import panels, plain, styled
from study.report.subject import Subject

_MOST_ROWS, _MOST_COLUMNS = 4, 3
_MOST_CELLS = 24  # that get a row of lollipops each


@styled()
def overview(subject: Subject) -> Figure:
    """Curves with their truth and coverage where the estimand is a curve, else the main measures over the design."""
    x = curves.curve_dim(subject)
    if x and subject.is_whole and subject.has("coverage") and subject.has("mean_estimate"):
        is_one_curve = subject.size(*subject.own) == subject.size(x)
        return _curves_and_coverage(subject, x) if is_one_curve else curves.curve(subject)
    usual = ("bias", "coverage", "power", "width", "rmse")
    measures = [name for name in usual if subject.has(name)][:3]
    if not measures:
        measures = subject.measures[:1] if subject.has("mean_estimate") or not subject.is_whole else ["n_failed"]
    title = subject.labels.name(subject.name) + ", with 95% Monte Carlo intervals" * (measures != ["n_failed"])
    x = performance.main_factor(subject)
    if x and subject.is_numeric(x) and subject.size(*subject.free) <= subject.size(x) * _most_lines(subject, x):
        return _lines(subject, measures, x, title)
    rows, by = performance.lollipop_rows(subject)
    if subject.method in rows and subject.size(*rows) > performance.MOST_LOLLIPOPS:
        return performance.heat(subject, "coverage" if "coverage" in measures else measures[0], y=subject.method)
    many_cells = subject.size(*rows) > _MOST_CELLS and subject.method not in rows
    if many_cells or subject.size(*rows, *by) > 2 * performance.MOST_LOLLIPOPS:
        subject, figure = performance.loop_figure(subject, measures)
        return f.finish(figure, subject, title, f.series_legend(subject, by, marker=""))
    figure, axes = panels(len(measures), 3, (2.8, performance.lollipop_height(subject)), sharey=True)
    figure.set_size_inches(figure.get_figwidth() + 1.2, performance.lollipop_height(subject) + 0.8)
    for axis, measure in zip(axes, measures, strict=True):
        performance.draw_lollipops(axis, subject, measure, rows, by)
        axis.set_xlabel(plain(subject.measure_name(measure), 34))
    return f.finish(figure, subject, title, f.series_legend(subject, by, linestyle=""))


def _most_lines(subject: Subject, x: str) -> int:
    colour = f.colour_dim(subject, [x])
    return _MOST_ROWS * (min(subject.size(colour), f.MOST_SERIES) if colour else 1)


def _lines(subject: Subject, measures: list[str], x: str, title: str) -> Figure:
    """A column for each measure, and a row for each place of what neither the x axis nor the colours show."""
    by = [dim for dim in [f.colour_dim(subject, [x])] if dim]
    places = list(subject.places([dim for dim in subject.free if dim not in (x, *by)]))
    size = (3.2, 2.7 if len(places) == 1 else 2.2)
    figure, axes = panels(len(places) * len(measures), len(measures), size, sharex=True, sharey="col")
    for index, axis in enumerate(axes):
        place, measure = places[index // len(measures)], measures[index % len(measures)]
        performance.draw_lines(axis, subject.at(place), measure, x, by)
        axis.set_ylabel(plain(subject.measure_name(measure), 24))
        if index >= len(axes) - len(measures):
            axis.set_xlabel(plain(subject.labels.name(x), 38))
    f.panel_titles(axes, subject, [place for place in places for _ in measures])
    return f.finish(figure, subject, title, f.series_legend(subject, by))


def _curves_and_coverage(subject: Subject, x: str) -> Figure:
    """Rows by columns of curves. Coverage has one more column or, if the colours are the methods', as many again."""
    cells = [dim for dim in subject.free if dim not in (x, subject.method)]
    methods = [dim for dim in subject.free if dim == subject.method]
    across = [min(cells, key=lambda dim: (subject.is_numeric(dim), subject.size(dim)))] if len(cells) > 1 else []
    down = [dim for dim in cells if dim not in across]
    subject = subject.within(across, 2 if methods else _MOST_COLUMNS).within(down, _MOST_ROWS + 1)
    subject = subject.within(methods, f.MOST_SERIES)
    rows, columns = list(subject.places(down)), list(subject.places(across))
    beside = columns if methods else [{}]
    count = len(columns) + len(beside)
    size = (3.1, 2.1) if len(rows) > 1 else (3.6, 2.9)
    figure, axes = panels(len(rows) * count, count, size, sharex=True)
    places = [column | row for row in rows for column in (*columns, *beside)]
    for index, (axis, place) in enumerate(zip(axes, places, strict=True)):
        row, column = divmod(index, count)
        is_curve = column < len(columns)
        first = 0 if is_curve else len(columns)
        if index != first:
            axis.sharey(axes[first])
        if is_curve and methods:
            curves.draw_curves(axis, subject.at(place), x, methods)
        elif is_curve:
            curves.draw_curves(axis, subject.at(place), x, [], f.series(subject, across)[column][1])
        else:
            performance.draw_lines(axis, subject.at(place), "coverage", x, methods or across)
        if column == first:
            axis.set_ylabel(plain(subject.labels.name(subject.name if is_curve else "coverage"), 24))
        if row == len(rows) - 1:
            axis.set_xlabel(plain(subject.labels.name(x), 38))
    f.panel_titles(axes, subject, places)
    *legend, _ = curves.curve_legend(subject, methods or across)
    legend.append(f.reference_legend("Truth; nominal coverage"))
    name = subject.labels.name(subject.name)
    return f.finish(figure, subject, f"{name}: the mean estimate, and how often its interval holds the truth", legend)


# A new kind is a function of a Subject, listed here.
KINDS: dict[str, Callable[..., Figure]] = {
    "overview": overview,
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
