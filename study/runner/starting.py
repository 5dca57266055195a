"""Start a process in the quickest way that is safe, and with no need for `if __name__ == "__main__"` in a script.

A fork of this process takes milliseconds. Where that is unsafe, as in a notebook, a server that holds nothing but this
package is started once and forked instead. On other systems than Linux, joblib starts a new interpreter.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"), "1"
)
_FORKING_SYSTEM = sys.platform == "linux"
_starting = threading.Lock()
_first_parent = 0


def count_cores() -> int:
    """Those that this process may use, also in a container or a batch job."""
    from joblib import cpu_count  # a short run never asks

    return cpu_count()


def can_fork() -> bool:
    """Not if some library runs threads, whose locks a child would inherit without them."""
    if not _FORKING_SYSTEM or threading.active_count() > 1:
        return False
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if (child := os.fork()) == 0:  # OpenBLAS ends its threads at a fork, and so does not count below.
            os._exit(0)
    os.waitpid(child, 0)
    with suppress(OSError):
        names = [(thread / "comm").read_text() for thread in Path("/proc/self/task").iterdir()]
        return sum(not name.startswith("jemalloc") for name in names) <= len(sys._current_frames())
    return False


def map_on_cores(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The function of each item: in forks of this process where that is safe, and else here."""
    from concurrent.futures import ProcessPoolExecutor

    workers = min(count_cores(), len(items))
    if workers < 2 or multiprocessing.current_process().daemon or not can_fork():
        return list(map(function, items))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _follow_parent) as pool:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            answers = pool.map(function, items)
        return list(answers)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it: a pool's process would wait for ever for one that was killed."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()


def start(target: Callable[..., None], arguments: tuple[Any, ...], fork: bool) -> Any:
    """A running process, with this one's environment but for a limit of one thread in each numerical library."""
    call = {"target": _enter, "args": (os.environ | ONE_THREAD, target, arguments)}
    if not _FORKING_SYSTEM:
        from joblib.externals.loky.backend import get_context

        process = get_context("loky").Process(**call, env=ONE_THREAD)
    else:
        context: Any = multiprocessing.get_context("fork" if fork else "forkserver")
        context.set_forkserver_preload(["study.runner.server"])
        process = context.Process(**call)
    with _starting, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        main = sys.modules["__main__"]
        if not fork:  # A child would run the main script again, if it knew of one.
            sys.modules["__main__"] = ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = main
    return process


def _enter(environment: dict[str, str], target: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    global _first_parent, _starting
    _first_parent, _starting = os.getppid(), threading.Lock()
    os.environ.clear()
    os.environ.update(environment)
    target(*arguments)


def parent_lives() -> bool:
    """In a child: whether the process that asked for it still runs, which need not be the one that forked it."""
    asker = multiprocessing.parent_process()
    return os.getppid() == _first_parent and (asker is None or asker.sentinel is None or asker.is_alive())
