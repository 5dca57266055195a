"""Figures of one measure over the design: lines, lollipops, the nested loop and the heat map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from study.report.digits import number
from study.report.plots import facets as f
from study.report.style import FAINT, INK, MUTED, panels, plain, styled
from study.report.subject import Subject

MOST_LOLLIPOPS = 40
_MOST_STEPS, _MOST_TILES, _MOST_NUMBERS = 1000, 40, 150


def main_factor(subject: Subject, taken: Sequence[str | None] = ()) -> str | None:
    """The dimension most worth an axis: the longest scale, else the longest that is not the methods."""
    free = [dim for dim in subject.free if dim not in taken]
    return max(free, key=lambda d: (d != subject.method, subject.is_numeric(d), subject.size(d)), default=None)


def _title(subject: Subject, measure: str, bands: bool = True) -> str:
    text = f"{subject.labels.name(subject.name)}: {subject.measure_name(measure)}"
    return f"{text}, with 95% Monte Carlo intervals" if bands and subject.has(f"{measure}_mcse") else text


def draw_lines(axis: Any, part: Subject, measure: str, x: str, by: Sequence[str]) -> None:
    """`measure` along `x`, a line for each place of `by`. Every other dimension has one level."""
    positions, band = f.x_positions(axis, part, x), part.band(measure)
    order, looks = np.argsort(positions), f.series(part, by)
    for index, (place, look, _) in enumerate(looks):
        value, low, high = band.isel(place).values.reshape(3, -1)[:, order]
        if part.is_numeric(x):
            axis.fill_between(positions[order], low, high, color=look["color"], alpha=0.14, linewidth=0)
            axis.plot(positions[order], value, **look | ({"marker": ""} if len(order) > 12 else {}))
        else:
            dodged = positions + (index - (len(looks) - 1) / 2) * min(0.15, 0.7 / len(looks))
            axis.vlines(dodged, low, high, color=look["color"])
            axis.plot(dodged, value, **look | {"linestyle": ""})
    f.measure_scale(axis, part, measure)
    f.explain_gap(axis, part, measure)


@styled()
def lines(subject: Subject, measure: str = "coverage", x: str | None = None, colour: str | None = None) -> Figure:
    """A measure against a factor, with Monte Carlo bands and the nominal line."""
    x = x or main_factor(subject, [colour])
    if x is None:
        return lollipop(subject, measure)
    colour = colour or f.colour_dim(subject, [x])
    by = [colour] if colour and colour != x else []
    subject, figure, parts = f.facets(subject.within(by, 2 * f.MOST_SERIES), [x, *by], sharex=True, sharey=True)
    for axis, part in parts:
        draw_lines(axis, part, measure, x, by)
    f.label_edges([axis for axis, _ in parts], subject.labels.name(x), subject.measure_name(measure))
    return f.finish(figure, subject, _title(subject, measure), f.series_legend(subject, by))


def draw_lollipops(axis: Any, part: Subject, measure: str, rows: Sequence[str], by: Sequence[str]) -> None:
    """A row for each place of `rows`, and in it a stick from the ideal value for each place of `by`."""
    band, looks = part.band(measure), f.series(part, by)
    names = [part.describe(place, tight=True) or part.fixed() for place in part.places(rows)]
    for index, (place, look, _) in enumerate(looks):
        value, low, high = band.isel(place).transpose(" band", *rows, ...).values.reshape(3, -1)
        y = np.arange(len(names)) + (index - (len(looks) - 1) / 2) * min(0.25, 0.75 / len(looks))
        if (ideal := part.ideal(measure)) is not None:
            axis.hlines(y, ideal, value, color=look["color"], linewidth=0.7)
        axis.hlines(y, low, high, color=look["color"], linewidth=4, alpha=0.35)
        axis.plot(value, y, **look | {"linestyle": ""})
    axis.set_yticks(range(len(names)), [plain(name, 40, lines=2) for name in names])
    axis.set_ylim(len(names) - 0.5, -0.5)
    axis.grid(False, axis="y")
    f.measure_scale(axis, part, measure, "x")
    f.explain_gap(axis, part, measure)


def lollipop_rows(subject: Subject) -> tuple[list[str], list[str]]:
    """The dimensions of the rows and of the colours: a few methods are colours, if something else can be rows."""
    rows = [dim for dim in subject.free if dim != subject.method]
    methods = [dim for dim in subject.free if dim == subject.method]
    return (rows, methods) if rows and subject.size(*methods) <= f.MOST_SERIES else ([*rows, *methods], [])


def lollipop_height(subject: Subject) -> float:
    rows, by = lollipop_rows(subject)
    return 0.7 + subject.size(*rows) * max(0.3, 0.12 * subject.size(*by))


@styled()
def lollipop(subject: Subject, measure: str = "coverage") -> Figure:
    """A measure in each cell, as a stick from its ideal value with the Monte Carlo interval at its head."""
    subject = subject.within([dim for dim in subject.free if dim in subject.own], 12)
    cells = [dim for dim in subject.free if dim not in subject.own]
    subject = subject.within(cells, 3 * MOST_LOLLIPOPS)
    subject = subject.within(lollipop_rows(subject.at(dict.fromkeys(subject.own, 0)))[0], MOST_LOLLIPOPS)
    first = subject.at(dict.fromkeys(subject.own, 0))
    rows, by = lollipop_rows(first)
    subject, figure, parts = f.facets(subject, cells, size=(3.0, lollipop_height(first)), sharex=True, sharey=True)
    figure.set_figwidth(figure.get_figwidth() + 1.2)
    for axis, part in parts:
        draw_lollipops(axis, part, measure, rows, by)
    f.label_edges([axis for axis, _ in parts], subject.measure_name(measure), "")
    return f.finish(figure, subject, _title(subject, measure), f.series_legend(subject, by, linestyle=""))


def loop_dims(subject: Subject) -> tuple[list[str], list[str]]:
    """The nested dimensions, outermost first, and those of the lines."""
    loops = sorted((dim for dim in subject.free if dim != subject.method), key=subject.size)
    return loops, [dim for dim in subject.free if dim == subject.method]


def draw_steps(axis: Any, subject: Subject, measure: str) -> None:
    (loops, by), band = loop_dims(subject), subject.band(measure)
    for place, look, _ in f.series(subject, by):
        value, low, high = band.isel(place).transpose(" band", *loops, ...).values.reshape(3, -1)
        edges = np.arange(value.size + 1)
        closed = [np.append(side, side[-1]) for side in (value, low, high)]
        axis.fill_between(edges, *closed[1:], step="post", color=look["color"], alpha=0.14, linewidth=0)
        axis.step(edges, closed[0], where="post", color=look["color"], linewidth=0.8 * look["linewidth"])
    axis.set_ylabel(plain(subject.measure_name(measure), 24))
    axis.grid(False, axis="x")
    axis.tick_params(bottom=False, labelbottom=False)
    f.measure_scale(axis, subject, measure)
    f.explain_gap(axis, subject, measure)


def draw_loops(axis: Any, subject: Subject) -> None:
    """The key under a nested loop: a staircase for each factor, with its levels named above it."""
    loops, _ = loop_dims(subject)
    count = subject.size(*loops)
    for depth, dim in enumerate(loops):
        steps = np.unravel_index(np.arange(count), [subject.size(d) for d in loops])[depth] / (subject.size(dim) - 1)
        axis.stairs(-depth - 0.95 + 0.45 * steps, baseline=None, color=MUTED)
        names = [subject.labels.level(dim, level) for level in subject.levels(dim)]
        listed = "; ".join(names if len(names) <= 10 else [*names[:3], "…", names[-1]])
        text = plain(f"{subject.labels.name(dim)}: {listed}", f.letters_in(f.panel_width(axis)), lines=1)
        axis.text(0, -depth - 0.42, text, fontsize=8.5, va="bottom")
    axis.set(xlim=(0, count), ylim=(-max(len(loops), 1), 0))
    axis.set_axis_off()


def loop_figure(subject: Subject, measures: Sequence[str]) -> tuple[Subject, Figure]:
    subject = subject.within([dim for dim in subject.free if dim in subject.own], 21)
    subject = subject.within(loop_dims(subject)[0], _MOST_STEPS)
    heights = [*[3.2 if len(measures) == 1 else 1.9] * len(measures), 0.5 * max(len(loop_dims(subject)[0]), 1)]
    figure, axes = panels(len(heights), 1, (9.0, sum(heights) / len(heights)), sharex=True, height_ratios=heights)
    for axis, measure in zip(axes, measures, strict=False):
        draw_steps(axis, subject, measure)
    draw_loops(axes[-1], subject)
    return subject, figure


@styled()
def nested_loop(subject: Subject, measure: str = "coverage") -> Figure:
    """A measure in every cell of a large design, in one line for each method (Rücker and Schwarzer 2014)."""
    subject, figure = loop_figure(subject, [measure])
    legend = f.series_legend(subject, loop_dims(subject)[1], marker="")
    return f.finish(figure, subject, _title(subject, measure), legend)


@styled()
def heat(subject: Subject, measure: str = "coverage", x: str | None = None, y: str | None = None) -> Figure:
    """A measure as colour over two factors. White is its ideal value."""
    x = x or main_factor(subject, [y])
    y = y if y and y != x else main_factor(subject, [x])
    dims = [dim for dim in (y, x) if dim]
    subject = subject.thinned(dict.fromkeys(dims, _MOST_TILES))
    rows, columns = (subject.size(dim) if dim else 1 for dim in (y, x))
    size = (min(max(3.0, 0.55 * columns + 0.6), 6.0), max(1.5, 0.8 + 0.24 * rows))
    subject, figure, parts = f.facets(subject, dims, f.MOST_PANELS, size, sharex=True, sharey=True)
    figure.set_figwidth(figure.get_figwidth() + 1.0)
    colouring = _colouring(subject, measure)
    for axis, part in parts:
        values = part.band(measure)[0].transpose(*dims, ...).values.reshape(rows, columns)
        tiles = axis.pcolormesh(np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, values, **colouring)
        names = [[part.labels.level(d, level) for level in part.levels(d)] if d else [""] for d in (x, y)]
        f.level_ticks(axis, names[0])
        axis.set_yticks(range(rows), [plain(name, 30, lines=1) for name in names[1]])
        axis.set(facecolor=FAINT, ylim=(rows - 0.5, -0.5))
        axis.grid(False)
        roomy = f.panel_width(axis) / columns > 0.45 and subject.size(*subject.free) <= _MOST_NUMBERS
        if not f.explain_gap(axis, part, measure) and roomy:
            _write_tiles(axis, values, tiles, subject.is_share(measure))
    axes = [axis for axis, _ in parts]
    key = figure.colorbar(
        tiles, ax=axes, format=FuncFormatter(f.per_cent) if subject.is_share(measure) else None, aspect=30
    )
    if subject.is_share(measure):
        key.ax.set_ylim(*np.clip(key.ax.get_ylim(), 0, 1))
    f.label_edges(axes, *(subject.labels.name(dim) if dim else "" for dim in (x, y)))
    return f.finish(figure, subject, _title(subject, measure, bands=False))


def _colouring(subject: Subject, measure: str) -> dict[str, Any]:
    values, ideal = subject.band(measure)[0].values, subject.ideal(measure)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    if ideal is None:
        return {"cmap": "viridis", "norm": Normalize(low, high)}
    least = 0.1 if subject.is_share(measure) else 0.0  # so that Monte Carlo noise about the nominal level stays pale
    reach = max(high - ideal, ideal - low, least) or 1.0
    return {"cmap": "RdBu", "norm": Normalize(ideal - reach, ideal + reach)}


def _write_tiles(axis: Any, values: np.ndarray, tiles: Any, is_share: bool) -> None:
    largest = np.nanmax(abs(values))
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            light = np.dot(tiles.to_rgba(value)[:3], (0.3, 0.59, 0.11)) > 0.5
            text = f"{value:.0%}" if is_share else number(value, largest / 30)
            axis.text(column, row, text, ha="center", va="center", fontsize=8, color=INK if light else "white")
