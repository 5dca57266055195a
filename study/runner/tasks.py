"""A task, the unit of work, and what can come of it."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from study.store.shard import FITS, Piece

if TYPE_CHECKING:
    from study.plan.plan import Plan

DIED, TIMED_OUT = "the worker died", "the fit took longer than the timeout"


@dataclass(frozen=True)
class Task:
    """Replicates of one cell. `wanted[method][estimand]` and `truths[estimand]` are the keys to store them under.

    The methods are asked all their `estimands`, wanted or not, so that a fit fails and warns as in a clean run.
    """

    cell: int
    replicates: range
    wanted: dict[str, dict[str, str]]
    truths: dict[str, str]
    estimands: tuple[str, ...] = ()
    deaths: int = 0  # of workers that ran this very task

    @property
    def fits(self) -> int:
        return len(self.replicates) * len(self.wanted)


@dataclass(frozen=True)
class Done:
    """`pieces` has one for each method, in order, or else one of truths."""

    pieces: list[Piece]
    seconds: float


@dataclass(frozen=True)
class Lost:
    """The worker died or, where `timeout` is set, was stopped after that many seconds."""

    reason: str
    timeout: float | None = None


def perform(plan: "Plan", task: Task) -> Done:
    began, cell = time.perf_counter(), plan.cells[task.cell]
    if task.truths:
        truths = {key: plan.truth(cell, estimand) for estimand, key in task.truths.items()}
        parts = {
            key: {} if truth is None else {"value": truth.value[None], "error": truth.error[None]}
            for key, truth in truths.items()
        }
        return Done([Piece.of(task.replicates, parts)], time.perf_counter() - began)
    replicates = np.arange(task.replicates.start, task.replicates.stop)
    answers = plan.compute(cell, list(task.wanted), replicates, estimands=task.estimands)
    pieces = []
    for method, keys in task.wanted.items():
        estimates = {key: answers[method].estimates[estimand] for estimand, key in keys.items()}
        pieces.append(Piece.of(task.replicates, {FITS: answers[method].fits, **estimates}))
    return Done(pieces, time.perf_counter() - began)


def failure(task: Task, lost: Lost) -> Done:
    """The record of a single fit that cost its worker's life."""
    [keys] = task.wanted.values()
    parts = {FITS: {"status": ["failed"], "reason": [lost.reason]}, **{key: {} for key in keys.values()}}
    return Done([Piece.of(task.replicates, parts, lost.timeout)], 0.0)
