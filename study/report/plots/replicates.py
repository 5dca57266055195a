"""Figures of the replicates themselves: the zip plot, distributions of estimates, and method against method."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from study.errors import StudyError
from study.measures.definitions import OK, Block, Question
from study.measures.layout import columns_of, position
from study.measures.summary import check_paired
from study.report.plots import facets as f
from study.report.style import INK, PALETTE, styled
from study.report.subject import Subject

_MOST_INTERVALS, _MOST_POINTS, _MOST_PANELS = 400, 3000, 18


def _columns(replicates: xr.Dataset, part: Subject, *names: str) -> list[np.ndarray]:
    """The replicates of one place, NaN where the fit did not succeed."""
    one = columns_of(replicates.sel({dim: part.levels(dim)[0] for dim in part.dims if dim in replicates.dims}))
    good = one["status"].values == OK
    return [np.where(good, one[name].values if name in one else np.nan, np.nan) for name in names]


def _few_points(subject: Subject) -> Subject:
    return subject.within([dim for dim in subject.free if dim in subject.own], 3)


def _limit_x(axis: Any, values: list[np.ndarray]) -> None:
    """Fit the x axis to the bulk of the values, so that a few wild ones do not flatten the rest."""
    pooled = np.concatenate([x[np.isfinite(x)] for x in values])
    if pooled.size:
        low, high = np.quantile(pooled, [0.01, 0.99])
        reach = (high - low) / 2 or 1.0
        axis.set_xlim(max(pooled.min(), low - reach) - reach / 20, min(pooled.max(), high + reach) + reach / 20)
    axis.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


@styled()
def zip_plot(subject: Subject) -> Figure:
    """Each replicate's interval, ranked by how far it is from holding the truth (Morris, White and Crowther 2019)."""
    if not subject.has("coverage"):
        raise StudyError(f"A zip plot needs intervals and a truth, and {subject.name} lacks one or the other.")
    subject, figure, parts = f.facets(_few_points(subject), [], _MOST_PANELS, (2.7, 2.4), sharey=True)
    replicates = subject.replicates()
    varies = "replicate" in columns_of(replicates)["truth"].dims
    rivals: dict[tuple, list[Any]] = {}
    for axis, part in parts:
        if f.explain_gap(axis, part, "coverage"):
            continue
        names = ("estimate", "lower", "upper", "truth", "truth_error")
        columns = np.array(_columns(replicates, part, *names))
        columns = columns[:, ~np.isnan(columns[1:4]).any(0)]
        block = Block(dict(zip(names, columns[:, None, None], strict=True)) | {"status": np.array(OK)}, Question())
        estimate, lower, upper, truth = columns[:4]
        if varies:
            estimate, lower, upper, truth = (x - truth for x in (estimate, lower, upper, truth))
        _draw_zip(axis, estimate, lower, upper, truth[0], ~block.covers.ravel())
        _, low, high = part.band("coverage").values.ravel()
        axis.axhspan(low, high, color=INK, alpha=0.2, linewidth=0, zorder=3)
        axis.axhline(subject.level, **f.REFERENCE_LINE, zorder=4)
        scenario = tuple(part.levels(dim)[0] for dim in part.dims if dim != part.method)
        rivals.setdefault(scenario, []).append(axis)
    for axes in rivals.values():  # a scenario's methods have one scale
        ends = [axis.get_xlim() for axis in axes]
        for axis in axes:
            axis.set_xlim(np.min(ends), np.max(ends))
    axes = [axis for axis, _ in parts]
    f.label_edges(axes, "Interval minus truth" if varies else "Interval", "Centile of distance from truth")
    legend = [(Line2D([], [], color=PALETTE[5]), "Covers"), (Line2D([], [], color=PALETTE[1]), "Misses")]
    legend += [(Line2D([], [], color=INK, alpha=0.2, linewidth=6), "Coverage, 95% Monte Carlo interval")]
    legend += [f.reference_legend("Truth; nominal coverage")]
    return f.finish(figure, subject, f"{subject.labels.name(subject.name)}: the intervals, ranked", legend)


def _draw_zip(
    axis: Any, estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, truth: float, misses: np.ndarray
) -> None:
    with np.errstate(all="ignore"):
        centre = np.where(np.isnan(estimate), (lower + upper) / 2, estimate)
        distance = np.nan_to_num(abs((truth - centre) / np.where(truth > centre, upper - centre, centre - lower)))
    ranks = np.linspace(0, misses.size - 1, min(misses.size, _MOST_INTERVALS)).round().astype(int)
    shown = np.lexsort((distance, misses))[ranks]
    _limit_x(axis, [lower, upper, np.full(misses.size // 10 + 1, truth)])
    low, high = axis.get_xlim()
    ends = (np.clip(side[shown], low - 1e3 * (high - low), high + 1e3 * (high - low)) for side in (lower, upper))
    colours = np.where(misses[shown], PALETTE[1], PALETTE[5])
    axis.hlines((ranks + 0.5) / misses.size, *ends, colors=colours, linewidth=min(3, max(0.5, 100 / ranks.size)))
    axis.axvline(truth, **f.REFERENCE_LINE)
    axis.set_ylim(0, 1.01)
    axis.yaxis.set_major_formatter(f.per_cent)
    axis.grid(False)


def _edges(values: list[np.ndarray], low: float, high: float) -> np.ndarray:
    """A histogram's edges. Where estimates move in steps, as proportions do, all bins hold as many steps."""
    width = (high - low) / np.clip(1.3 * np.sqrt(values[0].size), 12, 60)
    distinct = np.unique(np.concatenate([x[(x >= low) & (x <= high)] for x in values]))
    gaps = np.diff(distinct)
    gaps = gaps[gaps > 1e-9 * width]
    if gaps.size and width / 10 < (step := gaps.min()):
        width = step * max(1, round(width / step))
        low = distinct[0] - step / 2
    return np.arange(low, high + width, width)


@styled()
def distribution(subject: Subject, colour: str | None = None) -> Figure:
    """Histograms of the estimates, or of the errors where the truth varies by replicate."""
    subject = _few_points(subject)
    by = [dim for dim in [colour or f.colour_dim(subject, subject.own)] if dim]
    subject, figure, parts = f.facets(subject.within(by, f.MOST_SERIES), by, _MOST_PANELS)
    replicates = subject.replicates()
    varies = subject.has("truth") and "replicate" in columns_of(replicates)["truth"].dims
    for axis, part in parts:
        axis.set_yticks([])
        if f.explain_gap(axis, part, "mean_estimate"):
            continue
        looks = f.series(part, by)
        pairs = [_columns(replicates, part.at(place), "estimate", "truth") for place, _, _ in looks]
        values = [estimate - truth if varies else estimate for estimate, truth in pairs]
        truths = np.zeros(1) if varies else np.unique(part.summary["truth"].values)
        _limit_x(axis, [*values, np.repeat(truths, values[0].size // 10 + 1)])
        edges = _edges(values, *axis.get_xlim())
        for x, (_, look, _) in zip(values, looks, strict=True):
            heights = np.histogram(x[np.isfinite(x)], edges)[0] / max(np.isfinite(x).sum(), 1)
            axis.stairs(heights, edges, fill=True, color=look["color"], alpha=0.2)
            axis.stairs(heights, edges, color=look["color"], linewidth=1.2)
        for truth in truths[np.isfinite(truths)]:
            axis.axvline(truth, **f.REFERENCE_LINE)
    f.label_edges([axis for axis, _ in parts], "Estimate minus truth" if varies else "Estimate", "Share of replicates")
    legend = [*f.series_legend(subject, by, marker=""), *[f.reference_legend("Truth")] * subject.has("truth")]
    return f.finish(figure, subject, f"{subject.labels.name(subject.name)}: the estimates", legend)


@styled()
def versus(subject: Subject, reference: Any = None, value: str = "estimate", difference: bool = False) -> Figure:
    """Each method's estimates against the reference's, replicate by replicate; or the difference against the mean."""
    method = subject.method
    if method not in subject.free:
        raise StudyError(f"Method against method needs two methods with good fits, and {subject.name} has fewer.")
    check_paired(subject.summary)
    if value not in ("estimate", "sd", "lower", "upper"):
        raise StudyError(f"value is {value!r}: it must be estimate, sd, lower or upper.")
    first = subject.reference if reference is None else position(subject.summary, method, reference)
    base, base_name = subject.at({method: first}), subject.describe({method: first})
    others = subject.take({method: [index for index in range(subject.size(method)) if index != first]})
    others, figure, parts = f.facets(_few_points(others), [], _MOST_PANELS, (2.7, 2.6))
    replicates = subject.load()
    for axis, part in parts:
        twin = base.where({dim: part.levels(dim) for dim in part.dims if dim != method})
        (x,), (y,) = (_columns(replicates, side, value) for side in (twin, part))
        both = np.flatnonzero(np.isfinite(x) & np.isfinite(y))[:_MOST_POINTS]
        if not both.size:
            f.say(axis, "no replicate has both")
            continue
        x, y = ((x + y)[both] / 2, (y - x)[both]) if difference else (x[both], y[both])
        axis.scatter(x, y, s=7, color=PALETTE[0], alpha=0.35, linewidths=0, rasterized=True)
        axis.axline((x[0], 0 if difference else x[0]), slope=float(not difference), **f.REFERENCE_LINE)
        axis.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    other = others.describe({method: 0}) if others.size(method) == 1 else "The other method"
    names = ("Mean of the two", f"{other} − {base_name}") if difference else (base_name, other)
    f.label_edges([axis for axis, _ in parts], *names)
    title = f"{subject.labels.name(subject.name)}: each replicate's {value}, method against method"
    return f.finish(figure, others, title, [f.reference_legend("Equal")])
