"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018) of a spec's method."""

import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from study.arguments import Place, checked_methods
from study.checks.ranks import UNUSABLE, Simulation, calibration_obstacle
from study.errors import StudyError, encodable, printable
from study.measures.ranks import p_value
from study.parallel.guard import Lost
from study.parallel.workers import Work, Workers
from study.plan.grid import Cell
from study.plan.plan import Plan
from study.report.sheet import Sheet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK = 25
_MOST_FAILED = 0.05  # of the fits: ranks of the rest say too little about a method that fails more often
FEWEST = 20


@checked_methods
@dataclass(frozen=True, repr=False)
class Calibration:
    """A calibration's outcome. `ranks`, from 0 to 1, has a row for each fitted replicate and a column per quantity."""

    title: str
    ranks: pd.DataFrame
    false_alarm: float
    failures: Mapping[str, int]
    notes: tuple[str, ...]

    @property
    def level(self) -> float:
        """The false-alarm rate that each quantity is allowed, by Bonferroni's rule."""
        return self.false_alarm / self.ranks.shape[1]

    @cached_property
    def table(self) -> pd.DataFrame:
        """By quantity: the mean rank, how often the 50% and 95% intervals held the truth, p, and whether it passes."""
        ranks = self.ranks
        table = pd.DataFrame({"mean_rank": ranks.mean()})
        for percent in (50, 95):
            table[f"coverage_{percent}"] = ((ranks - 0.5).abs() <= percent / 200).mean()
        table["p"] = [p_value(ranks[name].to_numpy()) for name in ranks]
        return table.assign(passed=table.p > self.level)

    @property
    def _fails_often(self) -> bool:
        failed = sum(count for reason, count in self.failures.items() if reason != UNUSABLE)
        return failed > _MOST_FAILED * (failed + len(self.ranks))

    @property
    def passed(self) -> bool:
        return bool(self.table.passed.all()) and not self._fails_often

    @property
    def verdict(self) -> str:
        rejected, count = list(self.table.index[~self.table.passed]), len(self.table)
        percent = f"{100 * self.false_alarm:.3g}%"
        rate = f"A right method is rejected at most {percent} of the time, over all {count} quantities."
        if rejected:
            names = ", ".join(rejected[:10]) + ", ..." * (len(rejected) > 10)
            return f"Rejected: the ranks of {names} are not uniform. {rate}"
        if self._fails_often:
            return f"Not passed: over {_MOST_FAILED:.0%} of the fits failed, so the ranks of the rest prove little."
        return f"Passed: all ranks are consistent with a right posterior. {rate}"

    def text(self, width: int = 80) -> str:
        rows = [
            [
                str(name),
                f"{mean:.3f}",
                f"{half:.1%}",
                f"{most:.1%}",
                f"{p:.4f}" if p >= 1e-4 else "<0.0001",
                "" if ok else "rejected",
            ]
            for name, mean, half, most, p, ok in self.table.itertuples()
        ]
        header = ["quantity", "mean rank", "in 50%", "in 95%", "p", ""]
        sheet = Sheet(f"{self.title}: {len(self.ranks):,} replicates", header, rows, 1)
        left_out = [f"{count:,} left out: {reason}." for reason, count in self.failures.items()]
        lines = [textwrap.fill(printable(line), width) for line in (*self.notes, *left_out, self.verdict)]
        return "\n".join([(sheet.without("") if self.table.passed.all() else sheet).text(width), "", *lines])

    def __repr__(self) -> str:
        return encodable(self.text())

    def plot(self, path: Place | None = None) -> "Figure":
        """Each quantity's rank ECDF, less the uniform's, in the band that holds for all of them at once."""
        from study.report.checks import rank_ecdfs
        from study.report.style import saved

        return saved(rank_ecdfs(self.ranks, self.table.p, self.level, self.false_alarm, self.title), path)


def simulation_of(plan: Plan, cell: Cell, method: str | None, engine: str | None, priors: dict[str, str]) -> Simulation:
    """What to calibrate: the named method or else the first that can be, with `engine` or else its own."""
    if not plan.methods:
        raise StudyError("The spec has no method to calibrate.")
    name = method or next(
        (each for each in plan.methods if not calibration_obstacle(plan.method(cell, each), engine)), plan.methods[0]
    )
    if reason := calibration_obstacle(plan.method(cell, name), engine):
        raise StudyError(f"Cannot calibrate {name}: {reason}.")
    engine = engine or plan.spec.methods[name].engine
    plan.regression(cell, name).changed(engine=engine)  # refuses a bad engine before any worker starts
    return Simulation(plan, cell, name, engine, priors)


def _notes(simulation: Simulation) -> tuple[str, ...]:
    model, scheme = simulation.plan.regression(simulation.cell, simulation.method).model, simulation.cell.selection
    notes = []
    if defaults := list(dict.fromkeys(prior.key for prior in model.priors if prior.rule)):
        notes.append(f"The default priors of {', '.join(defaults)} follow the data; here they stay as for replicate 0.")
    if simulation.priors:
        given = ", ".join(f"{key} ~ {text}" for key, text in simulation.priors.items())
        notes.append(f"Parameters were drawn with {given}, which the method was not told.")
    if simulation.selects_on_outcome:
        passed = "passed through" if simulation.applies_selection else "did not pass through"
        notes.append(f"The scheme {scheme} selects on the outcome, and the simulated outcomes {passed} it.")
    return tuple(notes)


def _block_ranks(simulation: Simulation, replicates: range) -> tuple[np.ndarray, list[str]]:
    """The ranks and failures of some replicates. It works on a copy, so that no cache is sent to workers."""
    with np.errstate(all="ignore"):
        return replace(simulation).ranks(np.asarray(replicates, np.int64))


def calibrate_method(simulation: Simulation, replications: int, false_alarm: float, jobs: int) -> Calibration:
    """With θ drawn from the prior and y given θ, the rank P(θ' < θ | y) is uniform if the posterior is right."""
    name = simulation.method
    with Workers(jobs) as workers:
        replicates = [range(replications)[start : start + _BLOCK] for start in range(0, replications, _BLOCK)]
        blocks = workers.map(Work(_block_ranks, simulation), replicates)
    if any(isinstance(block, Lost) for block in blocks):
        raise StudyError(f"A worker died while it fitted {name}. To see why, calibrate with --jobs 1.")
    ranks = pd.DataFrame(np.concatenate([ranks for ranks, _ in blocks]), columns=simulation.quantities).dropna()
    failures = Counter(reason for _, reasons in blocks for reason in reasons if reason).most_common()
    if len(ranks) < FEWEST // 2:
        raise StudyError(
            f"Only {len(ranks)} of {replications:,} replicates could be fitted, mostly since {failures[0][0]}."
        )
    title = f"{name} ({simulation.engine}) at {simulation.cell.label}"
    return Calibration(title, ranks.rename_axis("replicate"), false_alarm, dict(failures), _notes(simulation))
