"""Plots of a fit's predictions beside its data: predictive checks, lines and category probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from study.jit.vectors import Floats
from study.report.fit_plots import POSTERIOR, PRIOR, smooth_density
from study.report.plots.facets import caption, level_ticks
from study.report.style import INK, MUTED, colours, panels, plain, styled

_MOST_BARS = 30
_CURVES = 50
_OBSERVED = "#BBBBBB"


@dataclass(frozen=True)
class Sweep:
    """A predictor's values along an axis, with `ticks` if they are levels, and the others' values in words."""

    name: str
    values: Floats
    ticks: Sequence[str] | None
    others: str

    def label(self, axis: Any) -> None:
        axis.set_xlabel(plain(self.name, 50))
        if self.ticks:
            level_ticks(axis, self.ticks)

    def title(self, text: str) -> str:
        return f"{text}, at {self.others}" if self.others else text


@dataclass(frozen=True)
class Band:
    centre: Floats
    lower: Floats
    upper: Floats
    level: float

    def draw(self, axis: Any, sweep: Sweep, colour: Any, shift: float = 0.0) -> None:
        if sweep.ticks:
            axis.vlines(sweep.values + shift, self.lower, self.upper, color=colour, zorder=4)
            axis.plot(sweep.values + shift, self.centre, "o", color=colour, zorder=4)
        else:
            axis.fill_between(sweep.values, self.lower, self.upper, color=colour, alpha=0.2, lw=0, zorder=3)
            axis.plot(sweep.values, self.centre, color=colour, zorder=4)


def _reach(observed: Floats, simulated: Floats, tail: float) -> tuple[float, float]:
    """The range that holds all the data, and all but the tails of the simulations."""
    low, high = np.quantile(simulated[np.isfinite(simulated)], [tail, 1 - tail], method="nearest")
    return min(low, observed.min()), max(high, observed.max())


@styled()
def density_check(
    observed: Floats, simulated: Floats, weights: Floats, support: tuple[float, float], outcome: str, title: str
) -> Figure:
    """The outcome's density over those of simulated data sets. `simulated` is (rows, data sets)."""
    figure, (axis,) = panels(1, size=(5.4, 2.8))
    low, high = _reach(observed, simulated[:, :_CURVES], 0.005)
    low, high = np.clip([low - 0.08 * (high - low), high + 0.08 * (high - low)], *support)
    curves = [smooth_density(one, weights, low, high, bounded=False) for one in simulated.T[:_CURVES]]
    for curve in curves:
        axis.plot(*curve, color=POSTERIOR, lw=0.7, alpha=0.3)
    own = smooth_density(observed, weights, low, high, bounded=False)
    axis.plot(*own, color=INK, lw=2)
    top = max(own[1].max(), np.quantile([heights.max() for _, heights in curves], 0.75))
    axis.set(xlabel=plain(outcome, 60), ylabel="Density", ylim=(0, 1.25 * top or 1))
    marks = Line2D([], [], color=INK, lw=2), Line2D([], [], color=POSTERIOR, lw=0.7)
    return caption(figure, title, list(zip(marks, ("Observed", f"{len(curves)} simulated data sets"), strict=True)))


def _count_bins(observed: Floats, simulated: Floats) -> tuple[Floats, list[str]]:
    """The least count of each bar, and its name. The end bars take whatever lies beyond."""
    low, high = _reach(observed, simulated, 0.005)
    room = max(observed.max() - observed.min(), 5)
    low, high = int(max(low, observed.min() - room)), int(min(high, observed.max() + room))
    step = math.ceil((high - low + 1) / _MOST_BARS)
    starts = list(range(low, high + 1, step))
    names = [f"{start}" if step == 1 else f"{start}–{start + step - 1}" for start in starts]
    if simulated.max() >= starts[-1] + step:
        names[-1] = f"{starts[-1]}+"
    if simulated.min() < low:
        names[0] = f"≤{low + step - 1}"
    return np.array(starts, np.float64), names


@styled()
def bar_check(
    observed: Floats,
    simulated: Floats,
    weights: Floats,
    named: Mapping[float, str] | None,
    level: float,
    outcome: str,
    title: str,
) -> Figure:
    """Observed counts as bars, with the simulations' intervals. `named` gives the outcome's categories, if any."""
    starts, names = (np.array(list(named)), list(named.values())) if named else _count_bins(observed, simulated)
    order = np.argsort(starts)

    def heights(values: Floats) -> Any:
        return np.bincount(order[np.searchsorted(starts[order][1:], values, side="right")], weights, starts.size)

    figure, (axis,) = panels(1, size=(5.4, 2.8))
    tail, places = (1 - level) / 2, np.arange(starts.size)
    lower, median, upper = np.quantile([heights(one) for one in simulated.T], [tail, 0.5, 1 - tail], axis=0)
    axis.bar(places, heights(observed), color=_OBSERVED)
    axis.vlines(places, lower, upper, color=POSTERIOR)
    axis.plot(places, median, "o", color=POSTERIOR)
    level_ticks(axis, names)
    axis.grid(axis="x", visible=False)
    axis.set(xlabel=plain(outcome, 60), ylabel="Count" if (weights == 1).all() else "Weighted count")
    simulations = Line2D([], [], color=POSTERIOR, marker="o"), f"Simulated: median and {100 * level:g}% interval"
    return caption(figure, title, [(Patch(color=_OBSERVED), "Observed"), simulations])


def _jittered(values: Floats, seed: int) -> Floats:
    distinct = np.unique(values[np.isfinite(values)])
    if not 1 < distinct.size <= 12 or distinct.size == values.size:
        return values
    return values + np.diff(distinct).min() * np.random.default_rng(seed).uniform(-0.12, 0.12, values.size)


@styled()
def lines(
    sweep: Sweep,
    curves: Mapping[str, Floats],
    band: Band,
    dots: tuple[Floats, Floats],
    outcome: str,
    named: Mapping[float, str] | None,
) -> Figure:
    """A panel for each set of curves (values, draws) over the data. The last, or the only one, has the band."""
    figure, axes = panels(len(curves) or 1, size=(3.6, 3.0))
    x, y = _jittered(dots[0], 0), _jittered(dots[1], 1)
    for axis in axes:
        axis.scatter(x, y, 9, MUTED, alpha=0.5 if x.size < 500 else 0.2, lw=0, rasterized=True)
        sweep.label(axis)
        if named:
            axis.set_yticks(list(named), [plain(name, 16) for name in named.values()])
    for axis, (name, means) in zip(axes, curves.items(), strict=False):
        axis.plot(sweep.values, means, color=PRIOR if name == "Prior" else POSTERIOR, lw=0.7, alpha=0.3)
        axis.set_title(name)
        low, high = np.nanmin(y), np.nanmax(y)
        room = 3 * (high - low) or np.inf  # a wild prior line must not flatten the data
        low, high = np.clip(np.nanmin(means), low - room, low), np.clip(np.nanmax(means), high, high + room)
        axis.set_ylim(low - 0.04 * (high - low), high + 0.04 * (high - low))
    band.draw(axes[-1], sweep, INK)
    axes[0].set_ylabel(plain(outcome, 40))
    legend = [(Line2D([], [], color=MUTED, marker="o", lw=0, markersize=3), "Data")]
    legend.append((Line2D([], [], color=INK), f"Estimate with its {100 * band.level:g}% interval"))
    return caption(figure, sweep.title(f"Mean of {outcome}" + ": 50 draws" * bool(curves)), legend)


@styled()
def categories(sweep: Sweep, bands: Mapping[str, Band], outcome: str) -> Figure:
    figure, (axis,) = panels(1, size=(5.8, 3.0))
    legend = []
    for k, ((name, band), colour) in enumerate(zip(bands.items(), colours(len(bands)), strict=True)):
        band.draw(axis, sweep, colour, 0.5 * ((k + 0.5) / len(bands) - 0.5))
        legend.append((Line2D([], [], color=colour), name))
    sweep.label(axis)
    axis.set(ylabel="Probability", ylim=(0, min(axis.get_ylim()[1], 1)))
    return caption(figure, sweep.title(f"Categories of {outcome}, with {100 * band.level:g}% intervals"), legend)
