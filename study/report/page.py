"""The report: one HTML file with no script and no link out, in the order of Morris, White and Crowther (2019)."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from study.errors import counted
from study.measures.flags import FALSE_ALARM
from study.measures.summary import compare
from study.report import tables
from study.report.plots import curves, kinds, performance
from study.report.sheet import Sheet
from study.report.style import render
from study.report.subject import Subject
from study.report.verdicts import verdicts

_DRAWN_ESTIMANDS = 6  # those after them get one figure each
_MOST_ROWS = 600  # of the folded table of further measures
_MOST_VALUES = 20_000_000  # replicates × places that are read for a comparison or a figure
_FURTHER = (
    "median_bias",
    "empirical_se",
    "model_se",
    "model_se_error",
    "bias_eliminated_coverage",
    "miss_left",
    "miss_right",
    "interval_score",
)
_READINGS = {
    "curve": "One sample of each kind, as a single analyst would see it.",
    "zip": "Each line is one replicate's interval. With nominal coverage the colour changes at the dashed level; "
    "a zip that leans shows bias.",
}


@dataclass(frozen=True)
class Image:
    png: str
    width: int
    title: str
    reading: str = ""

    @classmethod
    def of(cls, figure: Figure, reading: str = "") -> "Image":
        dpi = int(min(160, 2000 / figure.get_figwidth()))
        title = figure.get_suptitle().replace("\n", " ").replace(r"\$", "$")
        return cls(
            base64.b64encode(render(figure, "png", dpi)).decode(), int(96 * figure.get_figwidth()), title, reading
        )


@dataclass(frozen=True)
class _Plot:
    """A figure to be drawn. It may be sent to another process, so its subject holds any replicates that it reads."""

    kind: str
    subject: Subject
    options: dict[str, Any] = field(default_factory=dict)

    def image(self) -> Image:
        return Image.of(kinds.draw(self.subject, self.kind, self.options), _READINGS.get(self.kind, ""))


def page(
    subjects: Sequence[Subject], flagged: Mapping[str, xr.Dataset], title: str, mapper: Callable[..., Any], **run: Any
) -> str:
    """The HTML. `mapper`, like `map`, draws the figures. `run` has a run's design, DAG, failures and provenance."""
    estimands = [_estimand(s, flagged[s.name], index < _DRAWN_ESTIMANDS) for index, s in enumerate(subjects)]
    images = iter(mapper(_Plot.image, [plot for part in estimands for plot in part["plots"]]))
    for part in estimands:
        part["figures"] = [next(images) for _ in part["plots"]]
    headline = next((part["figures"].pop(0) for part in estimands if part["figures"]), None)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files("study.report").joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=title,
        extent=_extent(subjects),
        estimands=estimands,
        headline=headline,
        dag=Image.of(dag) if (dag := run.pop("dag", None)) else None,
        tests=sum(int(marks.count()) for found in flagged.values() for marks in found.values()),
        false_alarm=f"{FALSE_ALARM:.0%}",
        key=tables.key_to([table for part in estimands for table in part["tables"].values()]),
        **run,
    ).lstrip()


def _extent(subjects: Sequence[Subject]) -> str:
    first = subjects[0]
    tried = np.concatenate([(s.summary["n_ok"] + s.summary["n_failed"]).values.ravel() for s in subjects])
    counts = dict.fromkeys(f"{count:,}" for count in (tried[tried > 0].min(initial=tried.max()), tried.max()))
    cells = first.size(*(dim for dim in first.dims if dim not in (first.method, *first.own)))
    methods = first.summary.sizes.get(first.method, 1)
    return (
        f"{counted(cells, 'cell')}, {counted(methods, 'method')}, "
        f"{' to '.join(counts)} replicates of each; {100 * first.level:g}% intervals."
    )


def _estimand(subject: Subject, flagged: xr.Dataset, in_full: bool) -> dict[str, Any]:
    shown = {}
    if subject.was_run.any():
        shown["Main measures"] = replace(tables.brief(subject, flagged, labelled=True), caption=subject.fixed())
    light = subject.answered().at_three_points()
    readable = 0 < int(light.summary["n_ok"].sum()) <= _MOST_VALUES
    if in_full and readable and light.method in light.free and light.summary.attrs.get("paired", True):
        shown |= _comparisons(light)
    if light.has("bias") and light.was_run.sum() <= _MOST_ROWS:
        shown["More measures"] = replace(tables.sheet(light, list(filter(light.has, _FURTHER))), caption=light.fixed())
    return {
        "title": subject.labels.name(subject.name),
        "verdicts": verdicts(subject, flagged),
        "faults": tables.faults(subject, flagged),
        "tables": shown,
        "plots": _plots(subject, in_full and readable) if subject.summary["n_ok"].any() else [],
    }


def _comparisons(subject: Subject) -> dict[str, Sheet]:
    """Each method beside the reference, paired by replicate: a ratio of what is a size, and a difference of shares."""
    cells = [dim for dim in subject.free if dim != subject.method]
    subject = subject.within(cells, max(1, 24 // (subject.size(subject.method) - 1)))
    replicates = subject.replicates()
    base = subject.levels(subject.method)[subject.reference]
    gaps = []
    titles: dict[str, str] = {}
    for contrast, names in (("ratio", ("rmse", "width")), ("difference", ("coverage", "power"))):
        if measures := list(filter(subject.has, names)):
            gaps.append(compare(replicates, measures, reference=base, contrast=contrast))
            titles |= {name: f"{subject.labels.name(name)}, {contrast}" for name in measures}
    if not gaps:
        return {}
    table = tables.sheet(replace(subject, summary=gaps[0].assign(gaps[-1].data_vars)), list(titles))
    method, at = subject.method, subject.reference
    others = "Each method" if subject.size(method) > 2 else subject.describe({method: 1 - at})
    caption = f"{others} against {subject.describe({method: at})}, paired by replicate"
    return {caption: replace(table, caption=subject.fixed(), header=[*table.header[: table.keys], *titles.values()])}


def _plots(subject: Subject, in_full: bool) -> list[_Plot]:
    summarised = replace(subject, load=xr.Dataset)
    plots, x = [_Plot("overview", summarised)], curves.curve_dim(subject)
    if in_full and x and subject.has("mean_estimate"):
        first = subject.load().isel(replicate=[0]).compute()
        plots.append(_Plot("curve", replace(subject, load=first.copy), {"replicate": first["replicate"].item()}))
        if subject.size(*subject.own) > subject.size(x) and subject.has("coverage"):
            plots.append(_Plot("lines", summarised, {"measure": "coverage", "x": x}))
        elif subject.has("bias"):
            plots.append(_Plot("lines", summarised, {"measure": "bias", "x": x}))
    elif in_full:
        if subject.size(*subject.free) > 2 * performance.MOST_LOLLIPOPS and len(subject.free) > 1:
            plots.append(_Plot("heat", summarised))
        if subject.has("coverage") or subject.has("mean_estimate"):
            cells = [dim for dim in subject.free if dim != subject.method]
            few = subject.within(cells, max(2, 12 // subject.summary.sizes.get(subject.method, 1)))
            few = replace(few, load=few.replicates().compute().copy)
            plots.append(_Plot("zip" if subject.has("coverage") else "distribution", few))
    return plots
