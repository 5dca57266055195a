"""What every figure shares: the palette, the look, text that stays text, and saving. Nothing here touches pyplot."""

import io
import math
import os
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from study.errors import StudyError, printable
from study.report.files import write
from study.report.sheet import shorten

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6B6B6B", "#000000")
MARKERS = "os^DvPX*"
INK, MUTED, FAINT = "#222222", "#777777", "#E6E6E6"
FORMATS = ("png", "svg", "pdf")

_LOOK: dict[Any, Any] = {
    "font.size": 9,
    "figure.titlesize": 11,
    "figure.labelsize": 9.5,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # or each title's place is found by measuring all its panel's ticks, at every pass
    "axes.labelsize": 9.5,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "text.usetex": False,
    "text.parse_math": True,  # `plain` escapes the dollar sign, and only the parser takes the escape out again
    "pdf.fonttype": 42,
    "svg.hashsalt": "study",
}
# The package's look, for a `with` block or, as `@styled()`, for a function that draws. rcParams are restored after.
styled = partial(mpl.rc_context, _LOOK)


class Picture(Figure):
    """A matplotlib figure that shows itself in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=110)


def plain(text: object, width: int | None = None, lines: int = 3) -> str:
    """A user's text as matplotlib must be given it: never read as mathematics, and wrapped to `width` characters."""
    shown = "\n".join(map(printable, str(text).split("\n")))
    if width and lines == 1:
        shown = shorten(shown.replace("\n", " "), width)
    elif width:
        shown = "\n".join(
            textwrap.fill(line, max(width, 4), max_lines=lines, placeholder="…") for line in shown.splitlines()
        )
    return shown.replace("$", r"\$")


def colours(count: int) -> list[Any]:
    """`count` distinct colours: the palette, or steps along viridis where that is too short."""
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.9, count)))


def canvas(width: float, height: float) -> Figure:
    """An empty figure, in inches, that lays itself out."""
    figure = Picture(figsize=(width, height), layout="constrained", facecolor="white")
    FigureCanvasAgg(figure)
    return figure


def usual_columns(count: int) -> int:
    return count if count <= 3 else min(4, math.ceil(math.sqrt(count)))


def panels(
    count: int, columns: int | None = None, size: tuple[float, float] = (3.2, 2.5), **shared: Any
) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes of `size` inches each, row by row. `shared` takes `sharex` and `sharey`."""
    columns = min(count, columns or usual_columns(count))
    rows = math.ceil(count / columns)
    figure = canvas(max(size[0] * columns + 0.6, 5.2), max(size[1] * rows + 0.7, 3.4))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axis in axes:
        axis.tick_params(labelsize=8.5, color=MUTED)
    for index in range(count, len(axes)):
        axes[index].remove()
        axes[index - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def render(figure: Figure, kind: str, dpi: int = 150) -> bytes:
    """The figure as the bytes of a PNG, SVG or PDF file. The same figure gives the same bytes."""
    buffer, own_dpi = io.BytesIO(), figure.dpi
    with styled():
        if kind == "png":  # savefig would draw it twice
            figure.set_dpi(dpi)
            FigureCanvasAgg(figure).print_png(buffer)
            figure.set_dpi(own_dpi)
        else:
            figure.savefig(buffer, format=kind, dpi=dpi, metadata={"Date" if kind == "svg" else "CreationDate": None})
    return buffer.getvalue()


def saved(figure: Figure, path: str | os.PathLike[str] | None) -> Figure:
    """The figure, which is first written to `path`, if there is one, as PNG, SVG or PDF."""
    if path is not None:
        kind = Path(path).suffix.lower().lstrip(".")
        if kind not in FORMATS:
            raise StudyError(f"Cannot save a figure as {path}: end its name with .png, .svg or .pdf.")
        write(path, render(figure, kind))
    return figure
