"""The figures of `study calibrate` and `study audit`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from study.measures.ranks import POINTS, band, counts_below
from study.report.style import FAINT, INK, MARKERS, MUTED, PALETTE, canvas, panels, plain, styled

_PANELS = 24
_FITS = 40


@styled()
def rank_ecdfs(ranks: pd.DataFrame, p: pd.Series, level: float, false_alarm: float, title: str) -> Figure:
    """A panel for each column of ranks; of many, those with the smallest p. Each is tested at `level`."""
    count, shown = len(ranks), [name for name in ranks if name in p.nsmallest(_PANELS).index]
    figure, axes = panels(len(shown), size=(2.5, 1.9), sharex=True, sharey=True)
    x = np.concatenate([[0], POINTS, [1]])

    def excess(counts: Any) -> Any:
        return np.pad(counts / count - POINTS, 1)

    lower, upper = map(excess, band(count, level))
    for axis, name in zip(axes, shown, strict=True):
        rejected = p[name] <= level
        axis.fill_between(x, lower, upper, color=FAINT, linewidth=0)
        axis.axhline(0, color=MUTED, linewidth=0.7)
        axis.plot(x, excess(counts_below(ranks[name].to_numpy())), color=PALETTE[int(rejected)])
        axis.set_title(plain(name, 22, 1) + " (rejected)" * int(rejected))
        axis.set(xlim=(0, 1), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])
        axis.grid(False)
    some = f"; the worst {len(shown)} of {ranks.shape[1]} quantities" * (len(shown) < ranks.shape[1])
    figure.suptitle(plain(f"Calibration of {title}{some}", int(10 * figure.get_figwidth())))
    figure.supxlabel(
        f"Rank of the true value in its posterior, over {count:,} replicates\n"
        f"A right method stays in every band {100 * (1 - false_alarm):.6g}% of the time or more"
    )
    figure.supylabel("ECDF less the uniform's")
    return figure


@styled()
def audit_gaps(fits: Iterable[tuple[Any, pd.DataFrame]]) -> Figure:
    """A line for each statistic of each fit, keyed by (method, cell, replicate); of many, those with the widest gaps."""
    every = list(fits)
    widest = np.sort(np.argsort([-(table.gap.abs() / table.allowed).max() for _, table in every])[:_FITS])
    figure = canvas(8, 1.5 + 0.6 * len(widest))
    axis, labels, handles = figure.subplots(), [], {}
    for row, ((method, cell, replicate), table) in enumerate(every[k] for k in widest):
        labels.append(f"{plain(method, 24, 1)}, replicate {replicate}\n{plain(cell, 44, 1)}")
        for k, (statistic, own) in enumerate(table.groupby("statistic", sort=False)):
            y, allowed = row + 0.24 * (k - 1), own.allowed.median()
            handles["usual allowance"] = axis.barh(y, 2 * allowed, 0.24, -allowed, color=FAINT, zorder=0)
            for flagged, colour in ((False, PALETTE[0]), (True, PALETTE[1])):
                if (gaps := own.gap[own.flagged == flagged]).size:
                    points = axis.scatter(gaps, np.full(gaps.size, y), 14, colour, MARKERS[k], alpha=0.75, linewidths=0)
                    handles.setdefault("flagged" if flagged else str(statistic), points)
    axis.axvline(0, color=INK, linewidth=0.7)
    axis.set_yticks(range(len(labels)), labels)
    axis.set(ylim=(len(labels) - 0.5, -0.5), xlabel="The run's value less PyMC's, in posterior SDs")
    axis.grid(False, axis="y")
    figure.suptitle(
        "Audit against PyMC" + f": the worst {len(widest)} of {len(every)} fits" * (len(widest) < len(every))
    )
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(handles))
    return figure
