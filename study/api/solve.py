"""Find the n, or a parameter's value, at which a method reaches a power, width or coverage."""

import logging
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from study import limits
from study.api.progress import Display
from study.arguments import checked
from study.errors import StudyError, suggest
from study.measures.definitions import MEASURES
from study.plan.grid import locate
from study.plan.plan import Plan, bind
from study.results.gather import Gatherer
from study.results.store.folder import Folder
from study.runner.describe import describe
from study.runner.editions import Editions
from study.runner.fill import Runner, running
from study.runner.search import Point, Search

_LEVEL = 0.95
_LEAST_N = 4
_LEAST_BUDGET = 2000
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


@checked
def solve(
    spec: Any,
    vary: str = "n",
    between: Sequence[float] | None = None,
    *,
    estimand: str | None = None,
    method: str | None = None,
    where: Mapping[str, Any] | None = None,
    step: float | None = None,
    tolerance: float = 0.015,
    budget: int = 1_000_000,
    out: str | os.PathLike[str] | None = None,
    jobs: int = -1,
    population: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **goal: float,
) -> Solution:
    """The value of `vary` at which one measure reaches its target, given as in `power=0.8` or `width=0.2`.

    `between` bounds the search; for n it may be left out. `where` picks a level of each other dimension, of the grid
    and of the estimand, that has several. The answer is a multiple of `step` (for n, 1) at which the target is met.
    The search ends when the interval's half-width is `tolerance` times the value, or after `budget` replicates.
    """
    measure, target = _goal(goal)
    step = float(vary == "n") if step is None else step
    _check_numbers(vary, between, step, tolerance, budget)
    plan = bind(spec, population_file=population)
    method = _one("method", method, plan.methods)
    estimand = _one("estimand", estimand, plan.estimands_of(method))
    if measure == "power" and plan.estimands[estimand].null is None:
        raise StudyError(f"Power needs a hypothesis to reject: add null = 0, say, to [estimands.{estimand}].")
    sizes = [cell.n for cell in plan.cells]
    low, high = (min(sizes), max(*sizes, 2 * min(sizes))) if between is None else sorted(map(float, between))
    axes = plan.varied({vary: [_typed(vary, high)]}).axes
    others, own = {dim: axes[dim] for dim in axes if dim != vary}, plan.estimands[estimand]
    chosen = _positions({**others, **own.coords}, where or {})
    cell = {dim: levels[chosen[dim]] for dim, levels in others.items()}
    point = int(np.ravel_multi_index([chosen[dim] for dim in own.dims], own.shape))
    folder = Folder.for_study(plan.name, out)
    with Display(progress) as display, running(folder, plan, jobs, scheduler, display) as runner:
        evaluate = _Evaluator(runner, plan, vary, method, estimand, measure, cell, point)
        share = MEASURES[measure].is_share
        search = Search(evaluate, vary, measure, target, share, step, tolerance, budget, _LEVEL)
        found, precise = search.solve(low, high, max(_LEAST_N, step) if between is None else None)
    if not precise:
        _log.warning(f"The budget of {budget:,} replicates ran out first, so the interval is wider than asked.")
    if evaluate.failed:
        _log.warning(f"{evaluate.failed:,} of {search.spent:,} fits failed; the {measure} is that of the others.")
    # A share is met from below and a width or an error from above.
    rounded = math.ceil if found.rising == share or vary == "n" else math.floor
    value = _typed(vary, rounded(found.x / step) * step) if step else found.x
    points = pd.DataFrame(map(asdict, search.points))
    points.columns = [vary, measure, f"{measure}_mcse", "n_ok"]
    return Solution(vary, measure, target, value, found.lower, found.upper, search.spent, points)


@dataclass
class _Evaluator:
    """Gives each point replicates that no other has had, so that the points' errors are independent."""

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

    def __call__(self, xs: Sequence[float], replicates: int) -> list[Point]:
        values = [_typed(self.vary, x) for x in xs]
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


def _typed(vary: str, value: float) -> float:
    return round(value) if vary == "n" else value


def _goal(goal: Mapping[str, float]) -> tuple[str, float]:
    known = [name for name, measure in MEASURES.items() if measure.needs != "reference"]
    for name in goal.keys() - known:
        raise StudyError(f"There is no measure {name!r} to solve for. {suggest(name, known)}")
    if len(goal) != 1:
        raise StudyError("Give exactly one target, such as a power of 0.8, a width of 0.2 or a coverage of 0.9.")
    [(name, target)] = goal.items()
    if not isinstance(target, numbers.Real) or not math.isfinite(target):
        raise StudyError(f"The target {name} must be a number; it got {target!r}.")
    if MEASURES[name].is_share and not 0 < target < 1:
        raise StudyError(f"The target {name} must lie between 0 and 1, as in 0.8; it got {target:g}.")
    if name in ("width", "rmse", "mse", "empirical_se", "model_se") and target <= 0:
        raise StudyError(f"The target {name} must be above 0; it got {target:g}.")
    return name, float(target)


def _check_numbers(vary: str, between: Sequence[float] | None, step: float, tolerance: float, budget: int) -> None:
    if between is None and vary != "n":
        raise StudyError(f"Give the values of {vary} to search between, as in --between 0.1 1 (between=(0.1, 1)).")
    if not 0 <= step < math.inf or (vary == "n" and (step < 1 or step % 1)):
        raise StudyError(f"step must be positive, and for n a whole number; it got {step:g}.")
    if between is not None and not (len(between) == 2 and step < np.ptp(between) < math.inf):
        raise StudyError(f"between must be two numbers that are more than a step apart; it got {between!r}.")
    if not 0 < tolerance < 1:
        raise StudyError(f"tolerance is a share of the value, between 0 and 1; it got {tolerance:g}.")
    if not _LEAST_BUDGET <= budget <= limits.REPLICATIONS:
        raise StudyError(
            f"budget must be from {_LEAST_BUDGET:,} to {limits.REPLICATIONS:,} replicates; it got {budget}."
        )


def _one(kind: str, name: str | None, names: Iterable[str]) -> str:
    known = list(names)
    if name is None and len(known) == 1:
        return known[0]
    if name is None:
        raise StudyError(f"Say which {kind} to solve for, with --{kind}. {suggest('', known)}")
    if name not in known:
        raise StudyError(f"There is no {kind} {name!r} to solve for. {suggest(name, known)}")
    return name


def _positions(dims: Mapping[str, Sequence[Any]], where: Mapping[str, Any]) -> dict[str, int]:
    """The position of the one level that is chosen of each dimension."""
    for dim in where.keys() - dims.keys():
        raise StudyError(f"There is no dimension {dim!r} to choose a level of. {suggest(dim, dims)}")
    found = {}
    for dim, levels in dims.items():
        given = np.atleast_1d(where.get(dim, levels)).tolist()
        if len(given) != 1:
            raise StudyError(
                f"Choose one level of {dim} to solve at, as in --where {dim}={levels[0]} (in Python, where=). "
                f"{suggest('', map(str, levels))}"
            )
        found[dim] = locate({dim: list(levels)}, {dim: given[0]})
    return found
