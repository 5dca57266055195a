"""All parallel work goes through here, to `joblib.Parallel`."""

import itertools
import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cloudpickle

from study import __version__, limits
from study.errors import StudyError
from study.parallel.calls import Call, Unsent, dismiss, hold
from study.parallel.guard import DIED, Lost
from study.parallel.processes import can_fork, count_cores

# The seconds of work that it takes for workers to repay their start.
_FORK_SECONDS = 0.3
_SPAWN_SECONDS = 2.0
_BRIEF_SECONDS = 0.5  # for which workers may be kept waiting
_SMALL = 100_000  # bytes that may as well go with every task


@dataclass
class Work:
    """`function(shared, item)` for any number of items. A worker is sent `shared` once.

    `guarded` calls may crash, hang or change global state, so each worker makes them in a child process.
    """

    function: Callable[[Any, Any], Any]
    shared: Any
    guarded: bool = False
    timeout: Callable[[Any], float | None] = lambda item: None
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    parcel: Any = None  # what goes with every call: the pickle if it is small, or a cluster's reference to it

    @cached_property
    def pickled(self) -> bytes:
        return cloudpickle.dumps(self.shared)


class Workers(ExitStack):
    """A context manager for the backend of `joblib.parallel_config`, or for the Dask cluster at `scheduler`.

    `jobs` below 0 counts from the number of cores, but -1 is the caller's `n_jobs` where that is set.
    `size` is the number of calls that are made at once.
    """

    def __init__(self, jobs: int, scheduler: str | None = None) -> None:
        super().__init__()
        if not jobs or jobs > limits.JOBS:
            raise StudyError(f"jobs: must be from 1 to {limits.JOBS:,}, or -1 for all cores; it got {jobs!r}.")
        self.size = 1
        self._asked = int(jobs)
        self._run = secrets.token_hex(8)
        self._numbers = itertools.count()
        self._backend: Any = None  # None for the default
        self._has_broken = False
        self._choose_backend(scheduler)
        self.callback(hold, "", None)
        self.callback(dismiss, self._run)

    def _choose_backend(self, scheduler: str | None) -> None:
        client = None
        if scheduler is not None:
            from study.parallel.cluster import connected

            client = self.enter_context(connected(scheduler))
        elif "joblib" in sys.modules:  # or else nobody has configured it, and a short run need not import it
            from joblib.parallel import LokyBackend, get_active_backend

            backend, configured = get_active_backend()
            if self._asked == -1:
                self._asked = configured or (1 if backend.nesting_level else -1)
            if type(backend).__module__ == "joblib._dask":
                client = backend.client
            elif type(backend) is not LokyBackend or backend.backend_kwargs:
                self._backend = backend
        if client is not None:
            from study.parallel.cluster import Cluster

            self._backend = Cluster(client=client, **(backend.submit_kwargs if scheduler is None else {}))
            self.callback(self._backend.dismiss, self._run)

    @cached_property
    def jobs(self) -> int:
        return self._asked if self._asked > 0 else max(1, count_cores() + 1 + self._asked)

    @cached_property
    def _local(self) -> Any:
        from study.parallel.local import Local

        local = Local()
        self.callback(local.abort_everything)
        return local

    @property
    def may_delegate(self) -> bool:
        return bool(self._backend) or self._asked != 1

    @property
    def on_threads(self) -> bool:
        """Whether calls may be made on other threads than the main one."""
        return getattr(self._backend, "uses_threads", threading.current_thread() is not threading.main_thread())

    def outcomes(
        self, work: Work, items: Iterator[Any], seconds_left: Callable[[], float]
    ) -> Generator[tuple[Any, Any], None, None]:
        """Each item with the function's value or a Lost, as they end. Close this if it is not read to its end.

        Items are drawn as workers come free, on any thread, and some may be left if a cluster grows.
        `seconds_left()` is the time that the rest would take here, where they are done until workers would pay.
        """
        hold(work.key, work.shared)
        began = time.monotonic()
        longest = 0.0
        # The first tasks overstate the time left, so this process works for a while before it believes it.
        while not self._delegates(work, min(seconds_left(), 4 * (time.monotonic() - began)), longest):
            if (item := next(items, None)) is None:
                return
            drawn = time.monotonic()
            call = self._call(work, item, work.guarded)
            _, reply = call.make(None)
            if isinstance(reply, Unsent):
                _, reply = call.make(work.pickled)
            longest = max(longest, time.monotonic() - drawn)
            yield item, reply
        out: dict[int, Any] = {}
        outgrown = 1.5 * self.size  # A Parallel call keeps its size, so a cluster that grows needs a new one.
        fitting = iter(lambda: next(items, None) if self.size < outgrown else None, None)
        try:
            yield from self._parallel(work, fitting, out)
        except BrokenExecutor:
            yield from self._recover(work, list(out.values()))

    def map(self, work: Work, items: Sequence[Any]) -> list[Any]:
        """The outcome of each of these distinct objects, in order."""
        found: dict[int, Any] = {}
        places = {id(item): place for place, item in enumerate(items)}
        began = time.monotonic()

        def seconds_left() -> float:
            return (time.monotonic() - began) / max(1, len(found)) * (len(items) - len(found))

        waiting = iter(items)
        while len(found) < len(items):
            with closing(self.outcomes(work, waiting, seconds_left)) as outcomes:
                for item, outcome in outcomes:
                    found[places[id(item)]] = outcome
        return [found[place] for place in range(len(items))]

    def _delegates(self, work: Work, seconds_left: float = 0, longest: float = 0) -> bool:
        """Whether the next calls go to joblib. While workers start, this process goes on, if no call took long."""
        if self._backend:
            self.size = self._backend.effective_n_jobs(self.jobs)
            return self.size > 1
        if not self.may_delegate:
            return False
        guarded = work.guarded or self._has_broken
        if self.size == 1 and not guarded and not self._pays(seconds_left):
            return False
        self.size = self.jobs
        module = Call.__module__ if guarded else type(work.shared).__module__
        return self.size > 1 and (self._local.start(self.size, module) or guarded or longest > _BRIEF_SECONDS)

    def _pays(self, seconds_left: float) -> bool:
        return seconds_left > _FORK_SECONDS and self.jobs > 1 and (seconds_left > _SPAWN_SECONDS or can_fork())

    def _call(self, work: Work, item: Any, guarded: bool) -> Call:
        number = next(self._numbers)
        return Call(number, work.function, item, work.key, self._run, guarded, work.timeout(item), __version__)

    def _parallel(self, work: Work, items: Iterator[Any], out: dict[int, Any]) -> Iterator[tuple[Any, Any]]:
        """`out` has the items that have been drawn and have not come back, by their calls' numbers."""
        from joblib import Parallel, delayed

        backend = self._backend or self._local
        size = self.size
        # Processes that others have started may lack our limit of one thread, and may be hard to replace.
        guarded = work.guarded or self._has_broken or bool(self._backend and not getattr(backend, "uses_threads", 0))
        returned: deque[Any] = deque()  # by workers that lacked what is shared
        copies: deque[bytes] = deque(maxlen=size)  # to be sent with the next calls
        if hasattr(backend, "upload") and work.parcel is None:
            work.parcel = backend.upload(work.pickled)

        def calls() -> Iterator[Any]:
            while (item := returned.popleft() if returned else next(items, None)) is not None:
                call = self._call(work, item, guarded)
                out[call.number] = item
                yield delayed(call.make)(copies.popleft() if copies else work.parcel)

        streams = backend.supports_return_generator
        while True:
            parallel = Parallel(size, backend, "generator_unordered" if streams else "list", batch_size=1)
            replies = parallel(calls() if streams else itertools.islice(calls(), 4 * size))
            try:
                for number, reply in replies:
                    if isinstance(reply, Unsent):
                        if len(work.pickled) < _SMALL:
                            work.parcel = work.pickled
                        copies.append(work.pickled)
                        returned.append(out.pop(number))
                    else:
                        yield out.pop(number), reply
                        self.size = backend.effective_n_jobs(self.jobs)
            except BrokenExecutor:
                out |= {next(self._numbers): item for item in returned}
                raise
            finally:
                if streams:
                    with suppress(InterruptedError):
                        replies.throw(InterruptedError)  # as `close`, without a warning of unused results
            if not returned and (streams or not replies):
                return

    def _recover(self, work: Work, suspects: list[Any]) -> Iterator[tuple[Any, Any]]:
        """One of joblib's workers has died, and taken all the calls that were out with it.

        From now on calls are guarded. If workers die even so, calls are made one at a time to find the guilty one.
        """
        groups = [[item] for item in suspects] if self._has_broken else [suspects]
        self._has_broken = True
        for group in groups:
            out: dict[int, Any] = {}
            waiting = iter(group)
            try:
                self._delegates(work)
                yield from self._parallel(work, waiting, out)
            except BrokenExecutor:
                if len(group) == 1:
                    yield group[0], Lost(DIED)
                else:
                    yield from self._recover(work, [*out.values(), *waiting])


def map_on_cores(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The function of each item, for a few seconds' work that only forks of this process would speed up."""
    from joblib import parallel_config

    if len(items) < 2 or not can_fork():
        return list(map(function, items))
    with parallel_config("loky"), Workers(min(count_cores(), len(items))) as workers:
        workers.size = workers.jobs  # at once
        found = workers.map(Work(lambda shared, place: function(shared[place]), items), list(range(len(items))))
    return [function(item) if isinstance(value, Lost) else value for item, value in zip(items, found, strict=True)]
