"""What the figures of results share: a panel for each place, titles, legends and scales."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from study.report.style import INK, MARKERS, MUTED, colours, panels, plain, usual_columns
from study.report.subject import Place, Subject

MOST_PANELS, MOST_SERIES, _MOST_ROWS = 24, 8, 7
_LETTERS_PER_INCH, _WIDEST = 13, 12.0
REFERENCE_LINE: dict[str, Any] = {"color": INK, "linewidth": 1.0, "linestyle": (0, (4, 2))}


def facets(
    subject: Subject,
    inside: Sequence[str | None],
    most: int = MOST_PANELS,
    size: tuple[float, float] = (3.0, 2.3),
    **shared: Any,
) -> tuple[Subject, Figure, list[tuple[Any, Subject]]]:
    """A titled panel for each place of the dimensions that are not drawn `inside` one, and each panel's part.

    The subject comes back thinned, if there would be more than `most` panels.
    """
    subject = subject.within([dim for dim in subject.free if dim not in inside], most)
    dims = [dim for dim in subject.free if dim not in inside]
    count, columns = subject.size(*dims), None
    fitting = [dim for dim in dims if subject.size(dim) <= 7 and count / subject.size(dim) <= _MOST_ROWS]
    if len(dims) > 1 and fitting:
        across = max(fitting, key=lambda dim: (subject.size(dim), dim == subject.method))
        dims, columns = [*(dim for dim in dims if dim != across), across], subject.size(across)
    columns = columns or usual_columns(count)
    if columns * size[0] > _WIDEST:
        size = (_WIDEST / columns, size[1] * 0.9)
    if count == 1:
        size = (max(size[0], 6.0), max(size[1], 3.4))
    figure, axes = panels(count, columns, size, **shared)
    places = list(subject.places(dims))
    panel_titles(axes, subject, places)
    return subject, figure, [(axis, subject.at(place)) for axis, place in zip(axes, places, strict=True)]


def panel_titles(axes: Sequence[Any], subject: Subject, places: Sequence[Place]) -> None:
    """Name each panel's place: on one line if that does for all, else on two, broken between settings."""
    letters = letters_in(panel_width(axes[0]) + 0.2)
    titles = [[subject.describe({dim: at}, tight=True) for dim, at in place.items()] for place in places]
    fits = all(len(", ".join(parts)) <= letters for parts in titles)
    for axis, parts in zip(axes, titles, strict=True):
        cut = len(parts) if fits else (len(parts) + 1) // 2
        lines = [", ".join(half) for half in (parts[:cut], parts[cut:]) if half]
        axis.set_title(plain("\n".join(lines), letters, lines=2))


def letters_in(inches: float) -> int:
    return int(inches * _LETTERS_PER_INCH)


def label_edges(axes: Sequence[Any], x: str, y: str) -> None:
    """Name the axes along the bottom and the left only."""
    rows, columns = axes[0].get_subplotspec().get_gridspec().get_geometry()
    width, height = axes[0].figure.get_size_inches()
    for index, axis in enumerate(axes):
        if index + columns >= len(axes):
            axis.set_xlabel(plain(x, letters_in(width / columns)))
        if index % columns == 0:
            axis.set_ylabel(plain(y, letters_in((height - 1.0) / rows)))


def finish(figure: Figure, subject: Subject, title: str, legend: Sequence[tuple[Any, str]] = ()) -> Figure:
    """Add the title, under it what is fixed or left out, and the legend."""
    detail = "; ".join(filter(None, (subject.fixed(), *subject.notes)))
    joint = " " if len(title + detail) < 0.8 * letters_in(figure.get_figwidth()) else "\n"
    return caption(figure, f"{title}{joint}({detail})" if detail else title, legend)


def caption(figure: Figure, title: str, legend: Sequence[tuple[Any, str]] = ()) -> Figure:
    letters = letters_in(figure.get_figwidth())
    heading = plain(title, int(letters * 0.85))
    figure.suptitle(heading)
    extra = 0.2 * heading.count("\n")
    if legend:
        texts = [plain(text, letters - 12, lines=2) for _, text in legend]
        widths = sorted((min(len(text), letters - 12) + 7 for text in texts), reverse=True)
        rows = math.ceil(len(texts) / max(1, int((np.cumsum(widths) <= letters * 1.05).sum())))
        figure.legend(
            [mark for mark, _ in legend], texts, loc="outside lower center", ncols=math.ceil(len(texts) / rows)
        )
        extra += 0.22 * rows
    figure.set_figheight(figure.get_figheight() + extra)
    return figure


def series(subject: Subject, dims: Sequence[str]) -> list[tuple[Place, dict[str, Any], str]]:
    """A place, a look and a name for each line. The first dimension sets the colour, and the rest the dashes."""
    dashes = ["-", "--", ":", "-."]
    split = len(dims) > 1 and subject.size(*dims[1:]) <= len(dashes)
    each = subject.size(*dims[1:]) if split else 1
    palette = colours(subject.size(*dims) // each)
    # Methods often agree exactly, so each is drawn thinner than the one beneath it.
    widths = np.linspace(*(2.2, 1.2) if subject.method in dims[:1] else (1.7, 1.7), len(palette))
    lines = []
    for index, place in enumerate(subject.places(dims)):
        colour, dash = divmod(index, each)
        look = {"color": palette[colour], "marker": MARKERS[colour % len(MARKERS)], "linestyle": dashes[dash]}
        lines.append((place, look | {"linewidth": widths[colour]}, subject.describe(place)))
    return lines


def series_legend(subject: Subject, dims: Sequence[str], **look: Any) -> list[tuple[Any, str]]:
    return [(Line2D([], [], **style | look), name) for _, style, name in series(subject, dims) if name]


def reference_legend(text: str) -> tuple[Any, str]:
    return Line2D([], [], **REFERENCE_LINE), text


def colour_dim(subject: Subject, taken: Sequence[str | None] = ()) -> str | None:
    """The dimension that colours tell apart: the methods or, for a single method, the next best."""
    free = [dim for dim in subject.free if dim not in taken]
    few = [dim for dim in free if subject.size(dim) <= MOST_SERIES]
    return subject.method if subject.method in few else min(few, key=subject.is_numeric, default=None)


def x_positions(axis: Any, subject: Subject, dim: str) -> np.ndarray:
    """Lay `dim` along the x axis, on a log scale if it spans one, and give its levels' positions."""
    levels = subject.levels(dim)
    names = [subject.labels.level(dim, level) for level in levels]
    if not subject.is_numeric(dim):
        level_ticks(axis, names)
        axis.set_xlim(-0.5, len(names) - 0.5)
        return np.arange(len(names), dtype=float)
    x = np.array(levels, float)
    gaps = np.diff(np.sort(x))
    if len(x) > 1 and x.min() > 0 and x.max() >= 8 * x.min() and (len(x) == 2 or gaps.max() > 3 * gaps.min()):
        axis.set_xscale("log")
        axis.xaxis.set_minor_locator(NullLocator())
    along = np.log(x) if axis.get_xscale() == "log" else x
    if len(x) <= 7 or axis.get_xscale() == "log":
        room = np.ptp(along) * (max(map(len, names)) + 1) / letters_in(panel_width(axis))
        kept: list[int] = []
        for index in np.argsort(x):
            if not kept or along[index] - along[kept[-1]] >= room:
                kept.append(index)
        axis.set_xticks(x[kept], [names[index] for index in kept])
    else:
        axis.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    return x


def panel_width(axis: Any) -> float:
    return axis.figure.get_figwidth() / axis.get_subplotspec().get_gridspec().ncols - 0.6


def level_ticks(axis: Any, names: Sequence[str]) -> None:
    """A tick for each name along x: upright if they fit, else turned, and no more of them than there is room for."""
    inches = panel_width(axis)
    step = math.ceil(len(names) / (inches * 4.5))
    turned = (max(map(len, names)) + 1) * len(names) / step > letters_in(inches)
    look = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if turned else {}
    axis.set_xticks(range(0, len(names), step), [plain(name, 22, lines=1) for name in names[::step]], **look)


def measure_scale(axis: Any, subject: Subject, measure: str, side: str = "y") -> None:
    """The ideal value as a dashed line, and per cent for a share."""
    if (ideal := subject.ideal(measure)) is not None:
        (axis.axhline if side == "y" else axis.axvline)(ideal, **REFERENCE_LINE, zorder=1.5)
    scale = getattr(axis, f"{side}axis")
    if side == "x":
        scale.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if subject.is_share(measure):
        scale.set_major_formatter(per_cent)


def per_cent(share: float, position: Any = None) -> str:
    """A tick's label. The margin beyond 0% and 100% has none."""
    return f"{abs(round(100 * share, 6)):g}%" if -1e-9 <= share <= 1 + 1e-9 else ""


def say(axis: Any, text: str) -> None:
    """Explain a panel in which there is nothing to draw."""
    axis.text(0.5, 0.5, text, transform=axis.transAxes, ha="center", va="center", color=MUTED, backgroundcolor="white")


def explain_gap(axis: Any, part: Subject, variable: str) -> bool:
    """If the part has no value of `variable`, say why in its panel."""
    if part.has(variable):
        return False
    good, failed = (part.has(name) and bool(part.summary[name].any()) for name in ("n_ok", "n_failed"))
    say(axis, "not defined here" if good or "n_ok" not in part.summary else "every fit failed" if failed else "not run")
    return True
