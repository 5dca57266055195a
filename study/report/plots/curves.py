"""An estimand along its own dimension, with its interval and its truth: in one replicate, or on average."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from study.errors import StudyError
from study.measures.definitions import OK
from study.measures.layout import columns_of, position
from study.report.plots import facets as f
from study.report.style import MUTED, styled
from study.report.subject import Subject

_PARTS = {"mean_estimate": "estimate", "mean_lower": "lower", "mean_upper": "upper", "truth": "truth"}


def curve_dim(subject: Subject) -> str | None:
    """The estimand's own dimension that is most like a scale."""
    own = [dim for dim in subject.own if dim in subject.free]
    return max(own, key=lambda dim: (subject.is_numeric(dim), subject.size(dim)), default=None)


def draw_curves(axis: Any, part: Subject, x: str, by: Sequence[str], only: dict[str, Any] | None = None) -> None:
    """A curve for each place of `by`, or a single one with the look `only`."""
    positions, looks = f.x_positions(axis, part, x), f.series(part, by)
    order, joined = np.argsort(positions), part.is_numeric(x)
    positions = positions[order]
    for index, (place, look, _) in enumerate(looks):
        look, one = only or look, part.at(place)
        estimate, lower, upper, truth = (one.flat(name)[order] for name in _PARTS)
        if joined:
            axis.fill_between(positions, lower, upper, color=look["color"], alpha=0.25, linewidth=0)
            axis.plot(positions, estimate, **look | ({"marker": ""} if len(order) > 7 else {}))
            axis.plot(positions, truth, **f.REFERENCE_LINE, zorder=3)
        else:
            dodged = positions + (index - (len(looks) - 1) / 2) * min(0.2, 0.7 / len(looks))
            axis.vlines(dodged, lower, upper, color=look["color"], linewidth=4, alpha=0.35)
            axis.plot(dodged, estimate, **look | {"linestyle": ""})
            axis.hlines(truth, positions - 0.4, positions + 0.4, **f.REFERENCE_LINE, zorder=3)
    f.explain_gap(axis, part, "mean_estimate")


def curve_legend(subject: Subject, by: Sequence[str], average: bool = True) -> list[tuple[Any, str]]:
    only: dict[str, Any] = f.series(subject, [])[0][1] | {"marker": ""}
    lines = f.series_legend(subject, by, marker="") or [
        (Line2D([], [], **only), "Mean estimate" if average else "Estimate")
    ]
    band = Patch(color=MUTED if by else only["color"], alpha=0.25, linewidth=0)
    interval = [(band, f"{'Mean ' * average}{subject.level * 100:g}% interval")] * subject.has("mean_lower")
    return [*lines, *interval, *[f.reference_legend("Truth")] * subject.has("truth")]


@styled()
def curve(subject: Subject, x: str | None = None, colour: str | None = None, replicate: int | None = None) -> Figure:
    """The estimate, its interval and the truth along the estimand's own dimension, averaged or in one `replicate`."""
    x = x or curve_dim(subject) or next((dim for dim in reversed(subject.free) if dim != subject.method), None)
    x = x or (subject.method if subject.method in subject.dims else None)
    if x is None:
        raise StudyError(f"{subject.name} has no estimates along a dimension, so there is no curve to draw.")
    if colour is None and subject.method in subject.free:
        colour = subject.method
    elif colour is None and subject.size(*subject.free) > f.MOST_PANELS * subject.size(x):
        cells = [dim for dim in subject.free if dim not in subject.own and subject.size(dim) <= f.MOST_SERIES]
        colour = max(cells, key=subject.is_numeric, default=None)
    by = [colour] if colour and colour != x else []
    subject, figure, parts = f.facets(subject.within(by, f.MOST_SERIES), [x, *by], 28, sharex=True, sharey=True)
    single = None if replicate is None else _one_replicate(subject, replicate)
    for axis, part in parts:
        if single is not None:
            part = replace(part, summary=single.sel({dim: part.summary[dim] for dim in part.dims}))
        draw_curves(axis, part, x, by)
    name = subject.labels.name(subject.name)
    f.label_edges([axis for axis, _ in parts], subject.labels.name(x), name)
    title = f"{name}, averaged over the replicates" if replicate is None else f"{name} in replicate {replicate}"
    return f.finish(figure, subject, title, curve_legend(subject, by, replicate is None))


def _one_replicate(subject: Subject, replicate: int) -> Any:
    """One replicate in the form of a summary."""
    replicates = subject.replicates()
    one = columns_of(replicates.isel(replicate=position(replicates, "replicate", replicate), drop=True))
    good = one["status"] == OK
    values = {name: one[column].where(good) for name, column in _PARTS.items() if column in one}
    values |= {"n_ok": good, "n_failed": one["status"] > OK}
    template = subject.summary["mean_estimate"]
    return subject.summary.assign({k: v.broadcast_like(template).transpose(*template.dims) for k, v in values.items()})
