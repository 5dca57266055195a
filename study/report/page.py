"""The report: one HTML file with no script and no link out, in the order of Morris, White and Crowther (2019)."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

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


def page(subjects: Sequence[Subject], flagged: Mapping[str, xr.Dataset], title: str, **run: Any) -> str:
    """`run` holds what only a run of ours has: its design, failures, engines and provenance."""
    estimands = [_estimand(s, flagged[s.name], index < _DRAWN_ESTIMANDS) for index, s in enumerate(subjects)]
    headline = next((part["figures"].pop(0) for part in estimands if part["figures"]), None)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files("study.report").joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=title,
        extent=_extent(subjects),
        estimands=estimands,
        headline=headline,
        dag=Image.of(run["design"].dag) if "design" in run and run["design"].dag else None,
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
        f"{cells:,} cell{'s' * (cells > 1)}, {methods} method{'s' * (methods > 1)}, "
        f"{' to '.join(counts)} replicates of each; {100 * first.level:g}% intervals."
    )


def _estimand(subject: Subject, flagged: xr.Dataset, in_full: bool) -> dict[str, Any]:
    shown = {}
    if tables.was_run(subject).any():
        shown["Main measures"] = replace(tables.brief(subject, flagged, labelled=True), caption=subject.fixed())
    light = _few_points(subject.answered())
    readable = 0 < int(light.summary["n_ok"].sum()) <= _MOST_VALUES
    if in_full and readable and light.method in light.free and light.summary.attrs.get("paired", True):
        shown |= _comparisons(light)
    if light.has("bias") and tables.was_run(light).sum() <= _MOST_ROWS:
        shown["More measures"] = replace(tables.sheet(light, list(filter(light.has, _FURTHER))), caption=light.fixed())
    return {
        "title": subject.labels.name(subject.name),
        "verdicts": verdicts(subject, flagged),
        "faults": tables.faults(subject, flagged),
        "tables": shown,
        "figures": _figures(subject, in_full and readable) if subject.summary["n_ok"].any() else [],
    }


def _few_points(subject: Subject) -> Subject:
    return subject.thinned({dim: 3 for dim in subject.own if subject.is_numeric(dim)})


def _comparisons(subject: Subject) -> dict[str, Sheet]:
    """Each method beside the reference, paired by replicate: a ratio of what is a size, and a difference of shares."""
    cells = [dim for dim in subject.free if dim != subject.method]
    subject = subject.within(cells, max(1, 24 // (subject.size(subject.method) - 1)))
    replicates, parts = subject.replicates(), []
    base = subject.levels(subject.method)[subject.reference]
    for contrast, names in (("ratio", ("rmse", "width")), ("difference", ("coverage", "power"))):
        if measures := list(filter(subject.has, names)):
            gaps = replace(subject, summary=compare(replicates, measures, reference=base, contrast=contrast))
            parts.append(replace(tables.sheet(gaps, measures), header=_header(gaps, measures, contrast)))
    if not parts:
        return {}
    first, *rest = parts
    for part in rest:
        rows = [[*left, *right[part.keys :]] for left, right in zip(first.rows, part.rows, strict=True)]
        first = replace(first, header=[*first.header, *part.header[part.keys :]], rows=rows)
    method, at = subject.method, subject.reference
    others = "Each method" if subject.size(method) > 2 else subject.describe({method: 1 - at})
    caption = f"{others} against {subject.describe({method: at})}, paired by replicate"
    return {caption: replace(first, caption=subject.fixed())}


def _header(gaps: Subject, measures: Sequence[str], contrast: str) -> list[str]:
    return [*map(gaps.labels.name, gaps.free), *(f"{gaps.labels.name(name)}, {contrast}" for name in measures)]


def _figures(subject: Subject, in_full: bool) -> list[Image]:
    wanted: list[tuple[str, Subject, dict[str, Any]]] = [("overview", subject, {})]
    x = curves.curve_dim(subject)
    if in_full and x and subject.has("mean_estimate"):
        first = subject.load()["replicate"].values[0].item()
        wanted.append(("curve", subject, {"replicate": first}))
        if subject.size(*subject.own) > subject.size(x) and subject.has("coverage"):
            wanted.append(("lines", subject, {"measure": "coverage", "x": x}))
        elif subject.has("bias"):
            wanted.append(("lines", subject, {"measure": "bias", "x": x}))
    elif in_full:
        if subject.size(*subject.free) > 2 * performance.MOST_LOLLIPOPS and len(subject.free) > 1:
            wanted.append(("heat", subject, {}))
        if subject.has("coverage") or subject.has("mean_estimate"):
            cells = [dim for dim in subject.free if dim != subject.method]
            few = subject.within(cells, max(2, 12 // subject.summary.sizes.get(subject.method, 1)))
            wanted.append(("zip" if subject.has("coverage") else "distribution", few, {}))
    return [Image.of(kinds.draw(part, kind, options), _READINGS.get(kind, "")) for kind, part, options in wanted]
