"""Ctrl-C and SIGTERM: stop at once, but never in the middle of keeping the work."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Terminated(SystemExit):
    """SIGTERM, as a batch queue sends it, raised as Ctrl-C is."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class Stopping:
    """While entered, either signal raises an exception in the main thread."""

    def __init__(self) -> None:
        self._raised: BaseException | None = None
        self._deferring = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "Stopping":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not None:  # None is a handler that Python could not put back
                    self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if exception[1] is not self._raised:
            self.check()

    def _handle(self, number: int, frame: object) -> None:
        self._raised = KeyboardInterrupt() if number == signal.SIGINT else Terminated()
        if not self._deferring:
            self.check()

    def check(self) -> None:
        """Raise again: compiled code and finalisers may swallow an exception, or make it look like a failed fit."""
        if self._raised:
            raise self._raised from None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False


def _hold_sigterm() -> None:
    if isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), Stopping):
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release_sigterm(in_child: bool) -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        if in_child:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


# A fork must not inherit the handler, even for a moment: it could miss the SIGTERM with which its pool ends it.
_forking = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_sigterm,
        after_in_parent=lambda: _release_sigterm(False),
        after_in_child=lambda: _release_sigterm(True),
    )
