"""What is still to be computed, cut into tasks of a fitting length, in an order that fills the cells evenly."""

import heapq
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from study.errors import StudyError
from study.parallel.guard import Lost
from study.results.store.index import Index
from study.results.store.ranges import split, union, without
from study.results.store.record import Record
from study.runner.tasks import Done, Task, failure

# A task takes a twentieth of the time so far, within these bounds. The upper one is work that a kill would lose.
_SHORTEST = 0.1
_LONGEST = 2.0
_GROWTH = 16  # from one task of a cell to the next, since a few replicates say little about the others' time
_ROUNDS = 16  # the fewest turns that a cell gets, if they are not too short
_TASK_VALUES = 500_000  # replicates × quantities
_SUSPECTS = 32  # the parts into which a lost task is cut


@dataclass
class _Lane:
    """Consecutive replicates of a cell that all lack the same answers. `rest` is what has not been handed out."""

    task: Task
    rest: range
    most: int
    done: float = 0  # replicates, which a task of one method among several counts in part
    timed: float = 0
    seconds: float = 0
    last: int = 0

    @property
    def cost(self) -> float:
        """Seconds a replicate, or 0 before any has been timed."""
        return self.seconds / self.timed if self.timed else 0.0

    @property
    def seconds_left(self) -> float:
        return self.cost * (len(self.task.replicates) - self.done)

    def count(self, replicates: float, seconds: float) -> None:
        """Earlier times fade; those of smaller tasks are dropped, since they were mostly the cost of starting."""
        self.done += replicates
        if seconds:
            weight = 0.5 if replicates <= self.timed else 0.0
            self.timed = weight * self.timed + replicates
            self.seconds = weight * self.seconds + seconds


@dataclass
class Progress:
    """Counts of fits. `seconds_left` is the time on one core that the fits still to do should take."""

    total: int = 0
    reused: int = 0
    done: int = 0
    seconds_left: float = 0.0
    began: float = field(default_factory=time.monotonic)


class Schedule:
    """`wanted[cell]` are the replicates to have in the end. One thread may `take` while another reports outcomes."""

    def __init__(self, record: Record, wanted: Sequence[range], index: Index) -> None:
        self._ready = deque(_truth_tasks(record, index))
        self._truths = len(self._ready)
        self._truths_done = self._timed_lanes = 0
        self._truth_seconds = self._timed_left = 0.0
        # A whole task is stopped, and done again, at one fit's timeout.
        self._longest = (record.timeout or math.inf) / 4
        self._lanes: list[_Lane] = []
        self._of_cell: dict[int, list[_Lane]] = defaultdict(list)
        for task in _missing(record, wanted, index):
            values = sum(record.size(estimand) for keys in task.wanted.values() for estimand in keys)
            self._lanes.append(_Lane(task, task.replicates, max(1, _TASK_VALUES // values)))
            self._of_cell[task.cell].append(self._lanes[-1])
        self._sizes = [len(span) for span in wanted]
        self._unsent = {cell: sum(len(lane.rest) for lane in lanes) for cell, lanes in self._of_cell.items()}
        self._turns = sorted(self._turn(cell) for cell in self._of_cell)
        cells = zip(record.keys, wanted, strict=True)
        stored = (index.stored(keys.values(), span) for cell, span in cells for keys in cell.values())
        self.progress = Progress(sum(lane.task.fits for lane in self._lanes), sum(stored))

    def __bool__(self) -> bool:
        return bool(self._ready or self._turns)

    def planned(self) -> dict[str, Counter[int]]:
        """For each method, the number of fits to be made in each cell."""
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        for task in (lane.task for lane in self._lanes):
            for method in task.wanted:
                counts[method][task.cell] += len(task.replicates)
        return counts

    def _turn(self, cell: int) -> tuple[float, int]:
        """The emptiest cell goes first."""
        return -self._unsent[cell] / self._sizes[cell], cell

    def take(self, workers: int) -> Task:
        if self._ready:
            return self._ready.popleft()
        _, cell = heapq.heappop(self._turns)
        lane = next(lane for lane in self._of_cell[cell] if lane.rest)
        task = replace(lane.task, replicates=lane.rest[: self._length(lane, workers)])
        lane.last = len(task.replicates)
        lane.rest = lane.rest[lane.last :]
        self._unsent[cell] -= lane.last
        if self._unsent[cell]:
            heapq.heappush(self._turns, self._turn(cell))
        if len(task.wanted) > 1 and not 0 < lane.cost < _LONGEST and lane.last == 1:
            self._ready.extend(_by_method(task))
            return self._ready.popleft()
        return task

    def _length(self, lane: _Lane, workers: int) -> int:
        if not lane.cost:
            return 1
        left = self.progress.seconds_left / workers
        seconds = max(_SHORTEST, min((time.monotonic() - self.progress.began) / 20, _LONGEST, left / 4))
        even = max(self._sizes[lane.task.cell] // _ROUNDS, int(_SHORTEST / lane.cost))
        return max(1, min(int(min(seconds, self._longest) / lane.cost), _GROWTH * lane.last, lane.most, even))

    def finished(self, task: Task, done: Done) -> None:
        if task.truths:
            self._truths_done += 1
            self._truth_seconds += done.seconds
        else:
            lane = next(lane for lane in self._of_cell[task.cell] if task.replicates.start in lane.task.replicates)
            self._timed_left -= lane.seconds_left
            self._timed_lanes -= bool(lane.cost)
            lane.count(task.fits / len(lane.task.wanted), done.seconds)
            self._timed_left += lane.seconds_left
            self._timed_lanes += bool(lane.cost)
            self.progress.done += task.fits
        # What has not been timed yet is taken to be like what has.
        truths = self._truth_seconds / max(1, self._truths_done) * (self._truths - self._truths_done)
        self.progress.seconds_left = truths + self._timed_left * len(self._lanes) / max(1, self._timed_lanes)

    def lost(self, task: Task, lost: Lost) -> Done | None:
        """Narrow a loss down to the fit that caused it, and give that fit's record once it is certain."""
        if task.fits > 1:
            tasks = [replace(task, replicates=part) for part in split(task.replicates, _SUSPECTS) if part]
            self._ready.extend(tasks if len(tasks) > 1 else _by_method(task))
        elif lost.timeout is None and not task.deaths:  # The first time, the cause may lie outside the fit.
            self._ready.append(replace(task, deaths=1))
        elif task.truths:
            raise StudyError(f"The truth of {', '.join(task.truths)} could not be computed: {lost.reason}.")
        else:
            return failure(task, lost)
        return None


def _by_method(task: Task) -> list[Task]:
    return [replace(task, wanted={method: keys}) for method, keys in task.wanted.items()]


def _truth_tasks(record: Record, index: Index) -> Iterator[Task]:
    seen: set[str] = set()
    for cell, truths in enumerate(record.truths):
        if lacking := {name: key for name, key in truths.items() if key not in seen and index.missing(key, range(1))}:
            seen.update(lacking.values())
            yield Task(cell, range(1), {}, lacking)


def _missing(record: Record, wanted: Sequence[range], index: Index) -> Iterator[Task]:
    """A task for each stretch of a cell's replicates that lack the same answers. Equal keys are computed once."""
    claimed: dict[str, list[range]] = defaultdict(list)
    for cell, (methods, span) in enumerate(zip(record.keys, wanted, strict=True)):
        starting = defaultdict(list)
        stopping = defaultdict(list)
        for method, keys in methods.items():
            for estimand, key in keys.items():
                for gap in (part for lacked in index.missing(key, span) for part in without(lacked, claimed[key])):
                    starting[gap.start].append((method, estimand))
                    stopping[gap.stop].append((method, estimand))
                claimed[key] = union([*claimed[key], span])
        estimands = tuple(dict.fromkeys(estimand for keys in methods.values() for estimand in keys))
        edges = sorted({*starting, *stopping})
        lacking: set[tuple[str, str]] = set()
        for stretch in map(range, edges, edges[1:]):
            lacking = lacking - set(stopping[stretch.start]) | set(starting[stretch.start])
            asked = {m: {e: key for e, key in keys.items() if (m, e) in lacking} for m, keys in methods.items()}
            if lacking:
                yield Task(cell, stretch, {method: keys for method, keys in asked.items() if keys}, {}, estimands)
