"""Find the n, or a parameter's value, at which a method reaches a power, width or coverage."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from study import limits
from study.api.progress import Display
from study.arguments import Place, checked
from study.errors import StudyError, suggest
from study.measures.definitions import MEASURES
from study.plan.grid import locate
from study.plan.plan import Plan, bind
from study.results.store.folder import Folder
from study.runner.fill import running
from study.runner.solve import Evaluator, Solution, search_range, typed

_LEAST_BUDGET = 2000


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
    out: Place | None = None,
    jobs: int = -1,
    population: Place | None = None,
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
    cell, point = _where(plan, vary, between, estimand, where or {})
    folder = Folder.for_study(plan.name, out)
    with Display(progress) as display, running(folder, plan, jobs, scheduler, display) as runner:
        evaluate = Evaluator(runner, plan, vary, method, estimand, measure, cell, point)
        return evaluate.solve(target, between, step, tolerance, budget)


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


def _where(
    plan: Plan, vary: str, between: Sequence[float] | None, estimand: str, where: Mapping[str, Any]
) -> tuple[dict[str, Any], int]:
    """Check that `where` leaves one level of each dimension but `vary`. Give the cell and the estimand's point."""
    axes = plan.varied({vary: [typed(vary, search_range(plan, between)[1])]}).axes
    others = {dim: axes[dim] for dim in axes if dim != vary}
    own = plan.estimands[estimand]
    dims = {**others, **own.coords}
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
    cell = {dim: levels[found[dim]] for dim, levels in others.items()}
    return cell, int(np.ravel_multi_index([found[dim] for dim in own.dims], own.shape))
