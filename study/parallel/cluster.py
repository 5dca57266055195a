"""joblib's backend for Dask, mended for a cluster whose workers come and go."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from joblib._dask import DaskDistributedBackend

from study import __version__
from study.errors import StudyError
from study.parallel.calls import dismiss

try:
    import distributed
except ImportError:
    raise StudyError(
        'A scheduler needs Dask. In this package\'s source folder, give `pip install ".[cluster]"`.'
    ) from None

_CONNECT_SECONDS = 10
_COUNT_SECONDS = 2.0  # between counts of the cluster's threads
_GONE = "The Dask scheduler has gone. What was computed is kept: run again to go on."
_log = logging.getLogger("study")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StudyError(f"There is no Dask scheduler at {address}: {error}") from None
    try:
        yield client
    finally:
        dask_log = logging.getLogger("distributed.client")
        dask_log.disabled = True  # or a client that is trying to reconnect prints a traceback as it closes
        client.close()
        dask_log.disabled = False


class Cluster(DaskDistributedBackend):
    _threads = -1
    _counted = 0.0

    def effective_n_jobs(self, n_jobs: int) -> int:
        """At least 2, or joblib would do the tasks on this machine."""
        if self.client.status != "running":
            raise StudyError(_GONE)
        if time.monotonic() - self._counted > _COUNT_SECONDS:
            try:
                threads = sum(self.client.nthreads().values())
            except (OSError, CancelledError) as error:
                raise StudyError(_GONE) from error
            if self._threads and not threads:
                _log.warning(f"Waiting for workers to join the scheduler at {self.client.scheduler.address}.")
            self._threads = threads
            self._counted = time.monotonic()
        return max(2, self._threads)

    def upload(self, pickled: bytes) -> Any:
        """As a task's result the bytes outlive the worker that holds them, which scattered data would not."""
        return self.client.submit(bytes, pickled, pure=False)

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        """joblib would wait for ever for a task that Dask has given up."""
        future = super().submit(func, callback)
        future.add_done_callback(lambda _: future.exception() and callback(future.exception()))
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        try:
            return super().retrieve_result_callback(out)
        except StudyError:
            raise
        except distributed.KilledWorker as error:
            raise BrokenExecutor from error
        except CancelledError as error:
            raise StudyError(_GONE) from error
        except Exception as error:
            raise StudyError(
                f"A worker of the cluster could not do its task: {error!r}. Each needs study {__version__}, the same "
                "Python as here, and the packages that your functions import."
            ) from error

    def dismiss(self, run: str) -> None:
        if self.client.status == "running":
            with suppress(OSError, CancelledError, RuntimeError):
                self.client.run(dismiss, run, on_error="ignore")
