"""The loop of a run: hand out tasks, take in their pieces, and write a shard every few seconds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from study.results.store.folder import Folder
from study.results.store.index import Index
from study.results.store.record import Record
from study.results.store.shard import SHARD_BYTES, Piece
from study.runner.crew import Crew
from study.runner.probation import FailFast
from study.runner.schedule import Progress, Schedule
from study.runner.stopping import Stopping
from study.runner.tasks import Done, Lost, Task

if TYPE_CHECKING:
    from study.plan.plan import Plan

_SHARD_SECONDS = 3.0  # with the longest task, this is the work that a kill can lose


@dataclass
class Runner:
    """Computes what a locked folder lacks. `watch` is called often, with the progress and the number of workers."""

    folder: Folder
    index: Index
    crew: Crew
    watch: Callable[[Progress, int], None]
    keep_going: bool = False

    def fill(self, plan: "Plan", record: Record, wanted: Sequence[range]) -> Progress:
        """See to it that the store has the replicates `wanted[cell]`."""
        schedule = Schedule(record, wanted, self.index)
        if not schedule:
            return schedule.progress
        probation = FailFast(record, wanted, self.index, {} if self.keep_going else schedule.planned())
        with Stopping() as stopping:
            unwritten = _Unwritten(self.folder, self.index, stopping)
            try:
                self.watch(schedule.progress, 1)
                self.crew.begin(plan, schedule.progress)
                running = self._hand_out(schedule)
                while running:
                    ended = self.crew.collect()
                    stopping.check()
                    for task, outcome in ended:
                        unwritten.add(_take_in(task, outcome, schedule, probation))
                    running += self._hand_out(schedule) - len(ended)
                    unwritten.write_if_due()
                    self.watch(schedule.progress, self.crew.size)
                unwritten.add(probation.release())
            finally:
                unwritten.write()
        return schedule.progress

    def perform(self, plan: "Plan", tasks: Sequence[Task]) -> list[Done | Lost]:
        """What comes of each of a few tasks, tried once. Nothing is stored."""
        outcomes: dict[int, Done | Lost] = {}
        waiting = list(reversed(tasks))
        with Stopping() as stopping:
            if tasks:
                self.crew.begin(plan, Progress())
            while len(outcomes) < len(tasks):
                while waiting and self.crew.has_room():
                    self.crew.give(waiting.pop())
                outcomes |= {id(task): outcome for task, outcome in self.crew.collect()}
                stopping.check()
        return [outcomes[id(task)] for task in tasks]

    def _hand_out(self, schedule: Schedule) -> int:
        given = 0
        while schedule and self.crew.has_room():
            self.crew.give(schedule.take(self.crew.size))
            given += 1
        return given


def _take_in(task: Task, outcome: Done | Lost, schedule: Schedule, probation: FailFast) -> list[Piece]:
    done = schedule.lost(task, outcome) if isinstance(outcome, Lost) else outcome
    if done is None:
        return []
    schedule.finished(task, done)
    if task.truths:
        return done.pieces
    answers = zip(task.wanted, done.pieces, strict=True)
    return [kept for method, piece in answers for kept in probation.judge(method, task.cell, piece)]


class _Unwritten:
    def __init__(self, folder: Folder, index: Index, stopping: Stopping) -> None:
        self._folder, self._index, self._stopping = folder, index, stopping
        self._pieces: list[Piece] = []
        self._bytes, self._written = 0, time.monotonic()

    def add(self, pieces: list[Piece]) -> None:
        self._pieces += pieces
        self._bytes += sum(piece.size for piece in pieces)

    def write_if_due(self) -> None:
        if self._bytes > SHARD_BYTES or time.monotonic() - self._written > _SHARD_SECONDS:
            self.write()

    def write(self) -> None:
        if self._pieces:
            with self._stopping.deferred():
                self._index.add(self._folder.add(self._pieces))
                self._pieces, self._bytes, self._written = [], 0, time.monotonic()
