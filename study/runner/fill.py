"""The loop of a run: hand out tasks, take in their pieces, and write a shard every few seconds."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from study.parallel.guard import Lost
from study.parallel.processes import one_thread
from study.parallel.workers import Work, Workers
from study.plan.plan import Plan
from study.plan.traces import check_samples_differ
from study.results.store.folder import Folder
from study.results.store.index import Index
from study.results.store.record import Record
from study.results.store.shard import SHARD_BYTES, Piece
from study.runner.fail_fast import FailFast
from study.runner.schedule import Progress, Schedule
from study.runner.stopping import Stopping
from study.runner.tasks import Done, Task, perform

Watch = Callable[[Progress, int], None]  # called as tasks end, with the progress and the number of workers

_SHARD_SECONDS = 3.0  # with the longest task, this is the work that a kill can lose


@contextmanager
def running(
    folder: Folder, plan: Plan, jobs: int, scheduler: str | None, watch: Watch, keep_going: bool = False
) -> Iterator["Runner"]:
    """A Runner on the locked folder."""
    check_samples_differ(plan.bound_cell(plan.cells[0]))
    with Workers(jobs, scheduler) as workers, folder.locked(), one_thread():
        yield Runner(folder, Index(folder.pieces(mend=True), plan.spec.timeout), workers, watch, keep_going)


@dataclass
class Runner:
    """Computes what a locked folder lacks."""

    folder: Folder
    index: Index
    workers: Workers
    watch: Watch
    keep_going: bool = False
    _work: Work | None = None

    def fill(self, plan: Plan, record: Record, wanted: Sequence[range]) -> Progress:
        """See to it that the store has the replicates `wanted[cell]`."""
        schedule = Schedule(record, wanted, self.index)
        progress = schedule.progress
        if not schedule:
            return progress
        fail_fast = FailFast(record, wanted, self.index, {} if self.keep_going else schedule.planned())
        with Stopping() as stopping, _Unwritten(self.folder, self.index, stopping) as unwritten:
            work = self._work_of(plan)
            while schedule:  # A lost task puts others on it, maybe after it has run dry.
                tasks = iter(lambda: schedule.take(self.workers.size) if schedule else None, None)
                with closing(self.workers.outcomes(work, tasks, lambda: progress.seconds_left)) as outcomes:
                    for task, outcome in outcomes:
                        stopping.check()
                        unwritten.add(_take_in(task, outcome, schedule, fail_fast), getattr(outcome, "seconds", 0))
                        self.watch(progress, self.workers.size)
            unwritten.add(fail_fast.release())
        return progress

    def perform(self, plan: Plan, tasks: Sequence[Task]) -> list[Done | Lost]:
        """What comes of each of a few tasks, tried once. Nothing is stored."""
        with Stopping():
            return self.workers.map(self._work_of(plan), tasks) if tasks else []

    def _work_of(self, plan: Plan) -> Work:
        """Users' code and timed fits are guarded, since the run must outlive them. PyMC is not thread-safe."""
        if self._work is None or self._work.shared is not plan:
            timeout = plan.spec.timeout
            has_pymc = any(method.engine == "pymc" for method in plan.spec.methods.values())
            guarded = bool(timeout or plan.inputs.functions or (has_pymc and self.workers.on_threads))
            if self._work is None and (guarded or self.workers.may_delegate):
                _compile_kernels(plan)
            self._work = Work(perform, plan, guarded, lambda task: timeout if task.fits else None)
        return self._work


def _compile_kernels(plan: Plan) -> None:
    """Do one replicate of each scheme here, so that the kernels are compiled once and not in every worker."""
    if any(not place.startswith("methods.") for place in plan.inputs.functions):
        return  # The process itself is the user's code.
    methods = [name for name, method in plan.spec.methods.items() if not method.has_code and method.engine != "pymc"]
    smallest = {cell.selection: cell for cell in sorted(plan.cells, key=lambda cell: -cell.n)}
    for cell in smallest.values():
        if not methods:
            plan.simulate(cell, 0)
        else:  # A truth may be the value of a user's method.
            plan.compute(cell, methods, np.arange(1), with_truths=not plan.inputs.functions)


def _take_in(task: Task, outcome: Done | Lost, schedule: Schedule, fail_fast: FailFast) -> list[Piece]:
    done = schedule.lost(task, outcome) if isinstance(outcome, Lost) else outcome
    if done is None:
        return []
    schedule.finished(task, done)
    if task.truths:
        return done.pieces
    answers = zip(task.wanted, done.pieces, strict=True)
    return [kept for method, piece in answers for kept in fail_fast.judge(method, task.cell, piece)]


class _Unwritten:
    """Pieces on their way to a shard."""

    def __init__(self, folder: Folder, index: Index, stopping: Stopping) -> None:
        self._folder = folder
        self._index = index
        self._stopping = stopping
        self._pieces: list[Piece] = []
        self._bytes = 0
        self._written = time.monotonic()

    def add(self, pieces: list[Piece], seconds: float = 0) -> None:
        """Pieces that took many `seconds` are written at once, since it may be as long until the next."""
        self._pieces += pieces
        self._bytes += sum(piece.size for piece in pieces)
        if self._bytes > SHARD_BYTES or max(seconds, time.monotonic() - self._written) > _SHARD_SECONDS:
            self._write()

    def __enter__(self) -> "_Unwritten":
        return self

    def __exit__(self, *exception: object) -> None:
        self._write()

    def _write(self) -> None:
        if self._pieces:
            with self._stopping.deferred():
                self._index.add(self._folder.add(self._pieces))
                self._pieces = []
            self._bytes = 0
            self._written = time.monotonic()
