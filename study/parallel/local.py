"""The default backend: loky, on an executor that belongs to one run."""

import importlib
import math
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

from joblib.externals.loky import process_executor
from joblib.parallel import ParallelBackendBase

from study.parallel.processes import ONE_THREAD, become_worker, can_fork, kill_tree, starting

_WATCHER = "study-watch-workers"


class Local(ParallelBackendBase):
    """joblib's own executor is shared. Stopping a run would kill the workers of the caller's other loops, and its
    workers would keep the environment and the modules of an earlier run.
    """

    supports_retrieve_callback = True

    def __init__(self) -> None:
        super().__init__(nesting_level=0)
        self._executor: Any = None

    def start(self, jobs: int, module: str) -> bool:
        """Start the workers if need be, and tell whether they are ready: forked, or with `module` imported."""
        if self._executor is None:
            self._forked = multiprocessing.parent_process() is None and can_fork()  # loky refuses nested forks
            with starting(self._forked) as context:
                self._executor = process_executor.ProcessPoolExecutor(
                    jobs, context=context, initializer=_prepare, initargs=(module,), env=ONE_THREAD
                )
                self._first = self._executor.submit(int)
            if sys.platform != "win32":  # where a reply arrives whole or not at all
                _end_together(self._executor)
        return self._forked or self._first.done()

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        future = self._executor.submit(func)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)
            self._executor = None
            for thread in threading.enumerate():
                if thread.name in ("QueueFeederThread", _WATCHER):  # Until these have ended, nothing can be forked.
                    thread.join(0.05)


def _end_together(executor: Any) -> None:
    """loky waits for the rest of a dead worker's reply while any process could write to that pipe, and to send the
    rest of a call while any could read. So this process gives up its ends, and one worker's death ends the others.
    """
    workers = list(executor._processes.values())

    def watch() -> None:
        wait([worker.sentinel for worker in workers])
        for pid in list(executor._processes):  # those that loky has not ended yet
            kill_tree(pid)

    executor._result_queue._writer.close()
    executor._call_queue._reader.close()
    threading.Thread(target=watch, name=_WATCHER, daemon=True).start()


def _prepare(module: str) -> None:
    """A batch queue sends SIGTERM to every process. Only the parent heeds it, or it would take this end for a crash."""
    become_worker(on_sigterm=signal.SIG_IGN)
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf  # A worker that has loaded a population has not leaked.
    importlib.import_module(module)
