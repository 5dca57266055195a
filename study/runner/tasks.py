"""A task, the unit of work, and what can come of it."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from study.parallel.guard import Lost
from study.results.store.shard import FITS, Piece

if TYPE_CHECKING:
    from study.plan.plan import Plan

_MESSAGES = ("reason", "warning", "traceback")


@dataclass(frozen=True)
class Task:
    """Replicates of one cell. `wanted[method][estimand]` and `truths[estimand]` are the keys to store them under.

    The methods are asked all their `estimands`, wanted or not, so that a fit fails and warns as in a clean run.
    A task that `is_check` leaves out the truths. One with `traces` makes those, and no replicate.
    """

    cell: int
    replicates: range
    wanted: dict[str, dict[str, str]]
    truths: dict[str, str]
    estimands: tuple[str, ...] = ()
    deaths: int = 0  # of workers that ran this very task
    is_check: bool = False
    traces: tuple[str, ...] = ()

    @property
    def fits(self) -> int:
        return len(self.replicates) * len(self.wanted)


@dataclass(frozen=True)
class Done:
    """`pieces` has one for each method, in order, or else one of truths or of traces."""

    pieces: list[Piece]
    seconds: float


def perform(plan: "Plan", task: Task) -> Done:
    began = time.perf_counter()
    cell = plan.cells[task.cell]
    if task.traces:
        from study.plan.traces import traces  # A worker that only passes tasks to its child imports no kernel.

        made = {
            key: {"value": make().ravel()[None]}
            for key, make in traces(plan.bound_cell(cell)).items()
            if key in task.traces
        }
        return Done([Piece.of(task.replicates, {str(key): made[key] for key in made})], time.perf_counter() - began)
    if task.truths:
        truths = {key: plan.truth(cell, estimand) for estimand, key in task.truths.items()}
        parts = {
            key: {} if truth is None else {"value": truth.value[None], "error": truth.error[None]}
            for key, truth in truths.items()
        }
        return Done([Piece.of(task.replicates, parts)], time.perf_counter() - began)
    replicates = np.arange(task.replicates.start, task.replicates.stop)
    if task.is_check:
        answers = plan.compute(cell, list(task.wanted), replicates, with_truths=False)
    else:
        answers = plan.compute(cell, list(task.wanted), replicates, estimands=task.estimands)
    pieces = []
    for method, keys in task.wanted.items():
        estimates = {key: answers[method].estimates[estimand] for estimand, key in keys.items()}
        fits = answers[method].fits
        messages = {name: _censored(fits[name], plan, method) for name in _MESSAGES if name in fits}
        pieces.append(Piece.of(task.replicates, {FITS: fits | messages, **estimates}))
    return Done(pieces, time.perf_counter() - began)


def _censored(texts: np.ndarray, plan: "Plan", method: str) -> np.ndarray:
    if not texts.any():
        return texts
    clean = {text: plan.censor(text, method) for text in set(texts)}
    return np.array([clean[text] for text in texts], object)


def failure(task: Task, lost: Lost) -> Done:
    """The record of a single fit that cost its worker's life."""
    [keys] = task.wanted.values()
    parts = {FITS: {"status": ["failed"], "reason": [lost.reason]}, **{key: {} for key in keys.values()}}
    return Done([Piece.of(task.replicates, parts, lost.timeout)], 0.0)
