"""Ctrl-C and SIGTERM: stop at once, but never in the middle of keeping the work."""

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
