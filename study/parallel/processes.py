"""How a worker process starts and ends, and the limit of one thread in each."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"), "1"
)
_FOLLOWER = "study-follow-parent"
_limits: list[threadpool_limits] = []
_limiting = threading.Lock()


def count_cores() -> int:
    """Those that this process may use, also in a container or a batch job."""
    from joblib import cpu_count  # a short run never asks

    return cpu_count()


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread, so that its sums are those of a worker, until the last run in this process has ended."""
    with _limiting:
        _limits.append(threadpool_limits(1))
    try:
        yield
    finally:
        with _limiting:
            _limits.pop().restore_original_limits()


def can_fork() -> bool:
    """A fork starts in milliseconds, but is safe only on Linux, and only while no other thread may hold a lock."""
    if sys.platform != "linux" or sum(thread.name != _FOLLOWER for thread in threading.enumerate()) > 1:
        return False
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if (child := os.fork()) == 0:  # OpenBLAS ends its threads at a fork, and so does not count below.
            os._exit(0)
    os.waitpid(child, 0)
    with suppress(OSError):
        names = [(thread / "comm").read_text() for thread in Path("/proc/self/task").iterdir()]
        return sum(not name.startswith("jemalloc") for name in names) <= len(sys._current_frames())
    return False


@contextmanager
def starting(fork: bool) -> Iterator[Any]:
    """The context in which to start processes. Neither kind runs the main script again, so that needs no guard."""
    # A daemon, such as a Dask worker, may have no children lest they be orphaned. Ours end with their parent.
    multiprocessing.current_process().daemon = False
    if fork:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            yield multiprocessing.get_context("fork")
    else:
        from joblib.externals.loky.backend import get_context

        yield get_context("loky")


def become_worker(on_sigterm: signal.Handlers) -> None:
    """Leave Ctrl-C to the parent, use one thread, and end with the parent however that ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, on_sigterm)
    multiprocessing.current_process().daemon = False  # A user's function may start processes.
    gc.freeze()  # a collection would copy all of a forked parent's memory, on some fit's clock
    os.environ.update(ONE_THREAD)
    threadpool_limits(1)
    threading.Thread(target=_follow_parent, name=_FOLLOWER, daemon=True).start()


def _follow_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    while parent.is_alive() if sys.platform == "win32" else os.getppid() == parent.pid:
        time.sleep(0.2)
    kill_tree(os.getpid())


def kill_tree(pid: int) -> None:
    """Kill a process and all that it has started."""
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        descendants = root.children(recursive=True)
        # The root goes first, or it would see its children die and carry on.
        for process in [*descendants, root] if pid == os.getpid() else [root, *descendants]:
            with suppress(psutil.Error):
                process.kill()
