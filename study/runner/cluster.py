"""Tasks on a Dask cluster, whose workers are sent the plan itself and need no shared disk.

Each of their threads hands its tasks to a worker process of ours, so that a fit can be timed out, or can crash,
without taking a Dask worker with it.
"""

import logging
import multiprocessing
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from study import __version__
from study.errors import StudyError
from study.runner.crew import PATIENCE
from study.runner.schedule import Progress
from study.runner.tasks import DIED, Done, Lost, Task
from study.runner.worker import Worker, pickled

if TYPE_CHECKING:
    from study.plan.plan import Plan

_CONNECT_SECONDS = 10
_COUNT_SECONDS = 2.0  # between counts of the cluster's threads
_log = logging.getLogger("study")


class ClusterCrew:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise StudyError(
                'A scheduler needs Dask. In this package\'s source folder, give `pip install ".[cluster]"`.'
            ) from None
        self._dask, self._address = distributed, address
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise StudyError(f"There is no Dask scheduler at {address}: {error}") from None
        self._run = secrets.token_hex(8)
        self._futures: dict[Any, Task] = {}
        self._some_ended = threading.Event()
        self._threads, self._counted = -1, 0.0
        self._sent: Plan | None = None

    @property
    def size(self) -> int:
        """Workers may come and go during a run."""
        if time.monotonic() - self._counted > _COUNT_SECONDS:
            with self._connected():
                threads = self._client.scheduler_info(n_workers=0)["total_threads"]
            if not threads and self._threads:
                _log.warning(f"Waiting for workers to join the scheduler at {self._address}.")
            self._threads, self._counted = threads, time.monotonic()
        return max(1, self._threads)

    def begin(self, plan: "Plan", progress: Progress) -> None:
        if plan is self._sent:
            return
        self._sent = plan
        # As a task's result the plan outlives the worker that holds it, which scattered data would not.
        self._plan = self._client.submit(bytes, pickled(plan), pure=False)
        self._timeout = plan.spec.timeout

    def has_room(self) -> bool:
        return len(self._futures) < 2 * self.size  # one waiting behind each that runs hides the network's delay

    def give(self, task: Task) -> None:
        job = _Job(self._run, self._plan.key, task, self._timeout)
        with self._connected():
            future = self._client.submit(job, self._plan, key=f"study-{secrets.token_hex(8)}")
        future.add_done_callback(lambda _: self._some_ended.set())
        self._futures[future] = task

    def collect(self) -> list[tuple[Task, Done | Lost]]:
        self._some_ended.wait(PATIENCE)
        self._some_ended.clear()
        ended = [future for future in self._futures if future.done()]
        with self._connected():
            return [(self._futures.pop(future), self._outcome(future)) for future in ended]

    def _outcome(self, future: Any) -> Done | Lost:
        if future.cancelled():
            raise CancelledError
        error = future.exception()
        if isinstance(error, self._dask.KilledWorker):
            return Lost(DIED)
        if error and not isinstance(error, StudyError):
            raise StudyError(
                f"A worker of the cluster could not do its task: {error!r}. Each needs study {__version__}, the same "
                "Python as here, and the packages that your functions import."
            ) from error
        return future.result()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        gone = StudyError(f"The scheduler at {self._address} has gone. What was computed is kept: run again to go on.")
        if self._client.status != "running":
            raise gone
        try:
            yield
        except (OSError, CancelledError, self._dask.client.ClosedClientError) as error:
            raise gone from error

    def close(self) -> None:
        with suppress(StudyError, RuntimeError), self._connected():
            self._client.cancel(list(self._futures))
            self._client.run(_dismiss, self._run, on_error="ignore")
        dask_log = logging.getLogger("distributed.client")
        dask_log.disabled = True  # or a client that is trying to reconnect prints a traceback as it closes
        try:
            self._client.close()
        finally:
            dask_log.disabled = False


# What follows runs on the cluster.

_held: dict[int, tuple["_Job", Worker]] = {}  # by thread
_ended: set[str] = set()


class _Job:
    def __init__(self, run: str, plan_key: str, task: Task, timeout: float | None) -> None:
        self.run, self.plan_key, self.task, self.timeout, self.version = run, plan_key, task, timeout, __version__

    def __call__(self, plan: bytes) -> Done | Lost:
        if self.version != __version__:
            raise StudyError(f"The cluster has study {__version__} and this machine {self.version}: install the same.")
        worker, outcome = self._worker(plan), None
        try:
            worker.give(self.task, self.timeout)
            while not (outcome := worker.outcome()) and self.run not in _ended:
                worker.pipe.poll(PATIENCE)
        finally:
            if isinstance(outcome, Done) and self.run not in _ended:
                _held[threading.get_ident()] = self, worker
            else:
                worker.stop()
        return outcome or Lost("the run ended")

    def _worker(self, plan: bytes) -> Worker:
        last, worker = _held.pop(threading.get_ident(), (None, None))
        if last and worker and last.run == self.run:
            worker.unsent = None if last.plan_key == self.plan_key else plan
            return worker
        if worker:
            worker.stop()
        # A daemon, as Dask's workers are, may have no children lest they be orphaned. Ours end with their parent.
        multiprocessing.current_process().daemon = False
        return Worker(plan)


def _dismiss(run: str) -> None:
    _ended.add(run)
    for thread, (job, _) in list(_held.items()):
        if job.run == run and (held := _held.pop(thread, None)):
            held[1].stop()
