"""The figures of `study calibrate` and `study audit`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from study.measures.ranks import POINTS, band, counts_below
from study.report.style import FAINT, MARKERS, MUTED, PALETTE, panels, plain, styled

_PANELS = 24


@styled()
def rank_ecdfs(ranks: pd.DataFrame, p: pd.Series, level: float, false_alarm: float, title: str) -> Figure:
    """A panel for each column of ranks; of many, those with the smallest p. Each is tested at `level`."""
    count, shown = len(ranks), [name for name in ranks if name in p.nsmallest(_PANELS).index]
    figure, axes = panels(len(shown), size=(2.5, 1.9), sharex=True)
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
    """A panel for each fit, keyed by (method, cell, replicate); of many, those with the widest gaps."""
    every = list(fits)
    shown = np.sort(np.argsort([-(table.gap.abs() / table.allowed).max() for _, table in every])[:_PANELS])
    figure, axes = panels(len(shown), size=(3.0, 2.5))
    handles = {}
    for axis, ((method, cell, replicate), table) in zip(axes, (every[k] for k in shown), strict=True):
        edge = np.array([0, 1.08 * table.allowed.max()])
        handles["within Monte Carlo error"] = axis.fill_between(edge, -edge, edge, color=FAINT, linewidth=0)
        for marker, (statistic, own) in zip(MARKERS, table.groupby("statistic", sort=False), strict=False):
            colours = [PALETTE[int(flagged)] for flagged in own.flagged]
            axis.scatter(own.allowed, own.gap, 14, colours, marker=marker, alpha=0.8, linewidths=0)
            handles[str(statistic)] = axis.scatter([], [], 14, MUTED, marker=marker)
        axis.axhline(0, color=MUTED, linewidth=0.7)
        axis.set(xlim=edge, title=f"{plain(method, 20, 1)}, replicate {replicate}\n{plain(cell, 38, 1)}")
        axis.set_xlabel("Gap allowed")
        axis.locator_params(nbins=5)
        axis.grid(False)
    some = f": the worst {len(shown)} of {len(every)} fits" * (len(shown) < len(every))
    figure.suptitle(f"Audit against PyMC{some}")
    figure.supylabel("Gap from PyMC, in posterior SDs")
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(handles))
    return figure
