"""A compile folder for this process alone, since PyTensor's processes fight over a shared one."""

import itertools
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from study.jit.cache import cache_folder

_FLAGS = "PYTENSOR_FLAGS"


def _first_free(root: Path) -> BaseFileLock:
    root.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        lock = FileLock(root / f"{number}.lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        break
    return lock


@cache
def claim_compile_folder() -> BaseFileLock | None:
    """Import PyTensor with the first folder that no running process holds, so that later runs reuse its contents.

    Call this before anything imports PyMC. A PyTensor that is already loaded, or given a folder, is left as it is.
    """
    flags = os.environ.get(_FLAGS)
    if "pytensor" in sys.modules or "compiledir" in (flags or ""):
        return None
    try:
        lock = _first_free(cache_folder() / "pytensor")
    except OSError:
        lock = _first_free(Path(tempfile.mkdtemp(prefix="study-pytensor-")))
    os.environ[_FLAGS] = f'base_compiledir="{Path(lock.lock_file).with_suffix("")}",{flags or ""}'
    try:
        import pytensor  # noqa: F401
    finally:  # a child process must claim a folder of its own
        del os.environ[_FLAGS]
        os.environ.update({} if flags is None else {_FLAGS: flags})
    return lock
