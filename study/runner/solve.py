"""Search for the n, or a parameter's value, at which a measure reaches its target, storing replicates as a run does."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from study.measures.definitions import MEASURES
from study.plan.grid import locate
from study.plan.plan import Plan
from study.results.gather import Gatherer
from study.runner.describe import describe
from study.runner.editions import Editions
from study.runner.fill import Runner
from study.runner.search import Point, Search

_LEVEL = 0.95
_LEAST_N = 4
_log = logging.getLogger("study")


@dataclass(frozen=True)
class Solution:
    """`lower` and `upper` bound `value` with 95% confidence, for Monte Carlo error. `points` are those tried."""

    name: str
    measure: str
    target: float
    value: float
    lower: float
    upper: float
    replicates: int
    points: pd.DataFrame = field(repr=False, compare=False)

    def __str__(self) -> str:
        width = self.upper - self.lower
        decimals = max(0, 1 - math.floor(math.log10(width))) if width > 0 else 6
        value = f"{self.value:.{0 if float(self.value).is_integer() else decimals}f}"
        return (
            f"{self.measure} reaches {self.target:g} at {self.name} = {value} ({_LEVEL:.0%} interval "
            f"{self.lower:.{decimals}f} to {self.upper:.{decimals}f}; {self.replicates:,} replicates)"
        )


@dataclass
class Evaluator:
    """A measure as a function of `vary`. Each point gets replicates of its own, so their errors are independent."""

    runner: Runner
    plan: Plan
    vary: str
    method: str
    estimand: str
    measure: str
    cell: dict[str, Any]  # the levels of all else
    point: int  # among the estimand's quantities
    used: int = 0
    failed: int = 0
    editions: dict[str, str] | None = None

    def solve(
        self, target: float, between: Sequence[float] | None, step: float, tolerance: float, budget: int
    ) -> Solution:
        vary = self.vary
        measure = self.measure
        share = MEASURES[measure].is_share
        search = Search(self, vary, measure, target, share, step, tolerance, budget, _LEVEL)
        low, high = search_range(self.plan, between)
        found, precise = search.solve(low, high, max(_LEAST_N, step) if between is None else None)
        if not precise:
            _log.warning(f"The budget of {budget:,} replicates ran out first, so the interval is wider than asked.")
        if self.failed:
            _log.warning(f"{self.failed:,} of {search.spent:,} fits failed; the {measure} is that of the others.")
        # A share is met from below and a width or an error from above.
        rounded = math.ceil if found.rising == share or vary == "n" else math.floor
        value = typed(vary, rounded(found.x / step) * step) if step else found.x
        points = pd.DataFrame(map(asdict, search.points))
        points.columns = [vary, measure, f"{measure}_mcse", "n_ok"]
        return Solution(vary, measure, target, value, found.lower, found.upper, search.spent, points)

    def __call__(self, xs: Sequence[float], replicates: int) -> list[Point]:
        values = [typed(self.vary, x) for x in xs]
        plan = self.plan.varied({self.vary: list(dict.fromkeys(values))})
        if self.editions is None:
            self.editions = self._checked(plan)
        record = describe(plan, [replicates] * len(plan.cells), editions=self.editions)
        cells = [locate(plan.axes, {**self.cell, self.vary: value}) for value in values]
        wanted = [range(0)] * len(plan.cells)
        for cell in cells:
            wanted[cell] = range(self.used, self.used + replicates)
            self.used += replicates
        record = replace(
            record,
            methods=[self.method],
            keys=[{self.method: {self.estimand: keys[self.method][self.estimand]}} for keys in record.keys],
            truths=[
                {self.estimand: keys[self.estimand]} if s else {} for keys, s in zip(record.truths, wanted, strict=True)
            ],
        )
        self.runner.fill(plan, record, wanted)
        points = []
        for x, cell in zip(xs, cells, strict=True):
            alone = replace(record, axes={}, keys=[record.keys[cell]], truths=[record.truths[cell]])
            gatherer = Gatherer(alone, self.runner.index, self.estimand, [wanted[cell]], exact_truth=True)
            slabs = [slab.measures for slab in gatherer]
            names = (self.measure, f"{self.measure}_mcse", "n_ok", "n_failed")
            value, mcse, ok, failed = (
                np.concatenate([slab[name][0, 0] for slab in slabs])[self.point] for name in names
            )
            points.append(Point(x, float(value), float(mcse), int(ok)))
            self.failed += int(failed)
        return points

    def _checked(self, plan: Plan) -> dict[str, str]:
        """The editions of the user's functions, found at the ends of the range, where every search begins."""
        cell = plan.cells[0]
        keys = [plan.key(cell, self.method, self.estimand), plan.truth_key(cell, self.estimand)]
        editions = Editions(self.runner, plan)
        editions.settle({}, {place for key in keys for place in key.places})
        return editions.tags


def typed(vary: str, value: float) -> float:
    return round(value) if vary == "n" else value


def search_range(plan: Plan, between: Sequence[float] | None) -> list[float]:
    """The ends that are given, or else the grid's sizes."""
    sizes = [cell.n for cell in plan.cells]
    return [min(sizes), max(*sizes, 2 * min(sizes))] if between is None else sorted(map(float, between))
