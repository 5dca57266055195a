"""Who does the tasks on this machine: the parent itself while that is quicker and safe, or else its workers."""

import time
from functools import cache, cached_property, partial
from multiprocessing.connection import wait
from typing import TYPE_CHECKING, Protocol

import numpy as np

from study.runner.schedule import Progress
from study.runner.starting import can_fork, count_cores
from study.runner.tasks import Done, Lost, Task, perform
from study.runner.worker import Worker, pickled

if TYPE_CHECKING:
    from study.plan.plan import Plan

PATIENCE = 0.05  # seconds that `collect` may wait
_FORK_SECONDS, _SPAWN_SECONDS = 0.3, 3.0  # the work that it takes for workers to repay their start


class Crew(Protocol):
    @property
    def size(self) -> int:
        """How many tasks can run at once."""

    def begin(self, plan: "Plan", progress: Progress) -> None:
        """Get ready for the tasks of another plan."""

    def has_room(self) -> bool: ...

    def give(self, task: Task) -> None: ...

    def collect(self) -> list[tuple[Task, Done | Lost]]:
        """The tasks that have ended, after a short wait."""

    def close(self) -> None: ...


class LocalCrew:
    """Users' code and timed fits always run in workers, since the parent must outlive them.

    `jobs` below 0 counts from the number of cores: -1 is all of them.
    """

    def __init__(self, jobs: int) -> None:
        self._asked = jobs
        self._workers: list[Worker] = []
        self._own: Task | None = None
        self._plan: Plan = None  # type: ignore[assignment]

    @cached_property
    def _jobs(self) -> int:
        return self._asked if self._asked > 0 else max(1, count_cores() + 1 + self._asked)

    @property
    def size(self) -> int:
        return self._jobs if self._delegating else 1

    def begin(self, plan: "Plan", progress: Progress) -> None:
        self._progress = progress
        if plan is self._plan and self._workers:  # They keep what they have imported and compiled.
            return
        self._plan = plan
        self._payload, self._can_fork = cache(partial(pickled, plan)), cache(can_fork)
        for worker in [worker for worker in self._workers if worker.forked]:
            self._dismiss(worker)
        for worker in self._workers:
            worker.unsent = self._payload()
        self._delegating = bool(self._workers or plan.spec.timeout or plan.inputs.functions)
        if (self._delegating or self._asked != 1) and not self._workers:
            _compile_kernels(plan)
        self._began = time.monotonic()

    def has_room(self) -> bool:
        return self._own is None and sum(worker.task is not None for worker in self._workers) < self.size

    def give(self, task: Task) -> None:
        self._delegating = self._delegating or self._workers_repay()
        if not self._delegating:
            self._own = task
            return
        idle = next((worker for worker in self._workers if worker.task is None), None)
        if idle is None:
            idle = Worker(self._plan if self._can_fork() else self._payload())
            self._workers.append(idle)
        idle.give(task, self._plan.spec.timeout)

    def collect(self) -> list[tuple[Task, Done | Lost]]:
        if task := self._own:
            self._own = None
            return [(task, perform(self._plan, task))]
        busy = {worker: worker.task for worker in self._workers if worker.task}
        wait([worker.pipe for worker in busy], PATIENCE)
        ended = []
        for worker, task in busy.items():
            if outcome := worker.outcome():
                ended.append((task, outcome))
            if isinstance(outcome, Lost):
                self._workers.remove(worker)
        return ended

    def close(self) -> None:
        for worker in list(self._workers):
            self._dismiss(worker)

    def _dismiss(self, worker: Worker) -> None:
        worker.stop()
        self._workers.remove(worker)

    def _workers_repay(self) -> bool:
        """The first tasks overstate the time left, so the parent works for a while before it believes it."""
        known = min(self._progress.seconds_left, 4 * (time.monotonic() - self._began))
        return known > _FORK_SECONDS and self._jobs > 1 and (known > _SPAWN_SECONDS or self._can_fork())


def _compile_kernels(plan: "Plan") -> None:
    """Do one replicate of each scheme here, so that the kernels are compiled once and not in every worker."""
    if any(not place.startswith("methods.") for place in plan.inputs.functions):
        return  # The process itself is the user's code.
    methods = [name for name, method in plan.spec.methods.items() if method.formula and method.engine != "pymc"]
    smallest = {cell.selection: cell for cell in sorted(plan.cells, key=lambda cell: -cell.n)}
    for cell in smallest.values():
        if not methods:
            plan.simulate(cell, 0)
        elif not plan.inputs.functions:
            plan.compute(cell, methods, np.arange(1))
        else:  # A truth may be the value of a user's method.
            for method in methods:
                plan.estimates_alone(cell, method, np.arange(1))
