"""Locking, reading and renaming files in ways that work on Windows and on a cluster's file systems too."""

import errno
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import filelock

LEASE_SECONDS = 30.0  # All who share a folder must agree on this.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
_RETRY_SECONDS = (0.01, 0.05, 0.25, 1) if sys.platform == "win32" else ()


@contextmanager
def locked(path: Path, timeout: float) -> Iterator[Callable[[], bool]]:
    """Hold a lock that ends with its process, or raise TimeoutError. It gives a test of whether it is still held.

    A file system without `flock` gets a lease: a file that its holder touches every few seconds. Another machine takes
    it over once it has seen no touch for `LEASE_SECONDS`, so a holder that was suspended for so long may have lost it.
    """
    with ExitStack() as stack:
        lease = None
        try:
            stack.enter_context(filelock.FileLock(path, timeout=timeout, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            lease = filelock.SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
            try:
                stack.enter_context(lease.acquire(timeout))
            except TimeoutError:
                logging.getLogger("study").info(f"Waiting {LEASE_SECONDS:g} s to see if {path} is still in use.")
                stack.enter_context(lease.acquire(timeout + LEASE_SECONDS))
        yield lambda: lease is None or lease.compromise is None


def open_shared(path: Path) -> IO[bytes]:
    """Open a file to read it, and let others rename or delete it meanwhile, which Windows otherwise forbids."""
    if sys.platform != "win32":
        return path.open("rb")
    import _winapi
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    create = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW  # that of `_winapi` garbles accented names
    create.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]
    create.restype = HANDLE
    share_read_write_delete = 7
    handle = create(str(path), _winapi.GENERIC_READ, share_read_write_delete, None, _winapi.OPEN_EXISTING, 0, None)
    if handle == HANDLE(-1).value:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code), str(path), code)
    return open(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT), "rb")


def move(source: Path, target: Path) -> None:
    """Rename a closed file, replacing any `target`. On Windows a virus scanner may hold either for a moment."""
    for seconds in _RETRY_SECONDS:
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(seconds)
    return os.replace(source, target)
