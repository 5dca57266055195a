"""Plots of a fit's parameters: densities, intervals, pairs and chains."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter1d

from study.jit.vectors import Floats
from study.posterior.draws import Weighted
from study.report.plots.facets import caption
from study.report.style import INK, MUTED, PALETTE, canvas, panels, plain, styled

MOST_PAIRED = 6

POSTERIOR, PRIOR = PALETTE[0], PALETTE[1]
_BINS = 240


def smooth_density(x: Floats, weights: Floats, low: float, high: float, bounded: bool = True) -> tuple[Floats, Floats]:
    """A density on (low, high): a fine histogram under Silverman's kernel, reflected at the ends.

    If `bounded`, it ends where the draws do: there are so many that they end abruptly only at a bound.
    """
    held = x[weights > 0]
    start, stop = (max(low, held.min()), min(high, held.max())) if bounded else (low, high)
    if not start < stop:
        return np.array([low, high]), np.zeros(2)
    mass, edges = np.histogram(x, _BINS, (start, stop), weights=weights / weights.sum())
    first, third = np.searchsorted(np.cumsum(mass), mass.sum() * np.array([0.25, 0.75]))
    inside = weights[(start <= x) & (x <= stop)]
    count = inside.sum() ** 2 / (inside @ inside) if inside.any() else 1.0
    bandwidth = max(0.6 * (third - first) * count**-0.2, 1.0)
    return (edges[1:] + edges[:-1]) / 2, gaussian_filter1d(mass, bandwidth, mode="reflect") / (edges[1] - edges[0])


def _span(x: Floats, draws: Weighted, tail: float = 0.001) -> tuple[float, float]:
    low, high = draws.quantiles(x, [tail, 1 - tail])
    return (low, high) if low < high else (low - 0.5, high + 0.5)


def _bare(axis: Any) -> None:
    """Hide the y axis: the height of a density says nothing that its shape does not."""
    axis.set_yticks([])
    axis.set_ylim(bottom=0)
    axis.spines["left"].set_visible(False)
    axis.locator_params(axis="x", nbins=5)


@styled()
def densities(
    after: Mapping[str, Floats],
    posterior: Weighted,
    before: Mapping[str, Floats],
    prior: Weighted,
    listed: bool,
    title: str,
) -> Figure:
    """Posterior and prior densities. A panel spans as much of the prior as leaves the posterior a fifth of it."""
    figure, axes = panels(len(after), size=(2.6, 1.7))
    for axis, (name, x) in zip(axes, after.items(), strict=True):
        axis.set_title(plain(name, 30))
        if listed:
            for values, draws, look in ((before[name], prior, (PRIOR, 9, 0.4)), (x, posterior, (POSTERIOR, 3, 1))):
                points, which = np.unique(values, return_inverse=True)
                axis.vlines(points, 0, np.bincount(which, draws.weights), color=look[0], lw=look[1], alpha=look[2])
            axis.set_ylabel("Probability")
            continue
        (low, high), (first, last) = _span(x, posterior), _span(before[name], prior, 0.005)
        room = 2 * (high - low)
        low, high = np.clip(first, low - room, low), np.clip(last, high, high + room)
        axis.fill_between(*smooth_density(x, posterior.weights, low, high), color=POSTERIOR, alpha=0.6, lw=0)
        axis.plot(*smooth_density(before[name], prior.weights, low, high), color=PRIOR, clip_on=False)
        _bare(axis)
    legend = [(Patch(color=POSTERIOR, alpha=0.6), "Posterior"), (Line2D([], [], color=PRIOR), "Prior")]
    return caption(figure, title, legend)


@styled()
def intervals(wide: pd.DataFrame, narrow: pd.DataFrame, level: float) -> Figure:
    figure = canvas(6.0, max(0.28 * len(wide) + 0.9, 1.9))
    axis, rows, centre = figure.subplots(), np.arange(len(wide)), "median" if "median" in wide else "estimate"
    axis.hlines(rows, wide["lower"], wide["upper"], color=POSTERIOR, lw=1.4)
    axis.hlines(rows, narrow["lower"], narrow["upper"], color=POSTERIOR, lw=4)
    axis.plot(wide[centre], rows, "o", color=INK, markerfacecolor="white")
    axis.set_yticks(rows, [plain(name, 36, lines=2) for name in wide.index])
    axis.set_ylim(len(wide) - 0.4, -0.6)
    axis.grid(axis="y", visible=False)
    if axis.get_xlim()[0] < 0 < axis.get_xlim()[1]:
        axis.axvline(0, color=MUTED, lw=0.8, zorder=1)
    return caption(figure, f"{centre.capitalize()}s with 50% and {100 * level:g}% intervals")


@styled()
def pairs(values: Mapping[str, Floats], draws: Weighted, chosen: Any, title: str) -> Figure:
    """Densities on the diagonal, the `chosen` draws below it and correlations above."""
    count = len(values)
    side = max(1.25 * count + 0.7, 4.2)
    figure = canvas(side, side)
    axes, spans = figure.subplots(count, count), [_span(x, draws, 0.0005) for x in values.values()]
    for i, (name, y) in enumerate(values.items()):
        for j, (other, x) in enumerate(values.items()):
            axis = axes[i, j]
            if j > i:
                axis.set_axis_off()
                axis.text(0.5, 0.5, f"r = {round(draws.correlation(x, y), 2) + 0.0:.2f}", ha="center", color=MUTED)
                continue
            axis.set_xlim(spans[j])
            axis.locator_params(nbins=3)
            axis.tick_params(labelsize=8, labelbottom=i == count - 1, labelleft=j == 0)
            axis.set(xlabel=plain(other, 16) * (i == count - 1), ylabel=plain(name, 16) * (0 == j < i))
            if i == j:
                axis.fill_between(*smooth_density(x, draws.weights, *spans[j]), color=POSTERIOR, alpha=0.6, lw=0)
                axis.set(yticks=[], ylim=(0, None), title=plain(name, 16))
            else:
                axis.scatter(x[chosen], y[chosen], 3, POSTERIOR, alpha=0.3, lw=0, rasterized=True)
                axis.set_ylim(spans[i])
    return caption(figure, title)


@styled()
def by_chain(series: Mapping[str, Floats], title: str, along: str, baseline: bool = False) -> Figure:
    """A panel for each quantity, with a line for each chain (chains, steps)."""
    figure, axes = panels(len(series), size=(3.0, 1.6), sharex=True, sharey=baseline)
    for axis, (name, chains) in zip(axes, series.items(), strict=True):
        marks = axis.plot(chains.T, lw=1.1 if baseline else 0.4, alpha=0.75, rasterized=not baseline)
        axis.set_title(plain(name, 34))
        if baseline:
            axis.axhline(0, color=MUTED, lw=0.8)
    for axis in axes[-axes[0].get_gridspec().ncols :]:
        axis.set_xlabel(along)
    legend = [(Line2D([], [], color=mark.get_color()), f"Chain {at}") for at, mark in enumerate(marks, 1)]
    return caption(figure, title, legend)
