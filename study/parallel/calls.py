"""What runs on one of joblib's workers: a call of a function on an item and on what all items share, such as a plan."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from study import __version__
from study.errors import StudyError
from study.parallel.guard import Guard

_held = threading.local()  # Each thread keeps a copy of what is shared, since a plan's caches are not thread-safe.
_guards: dict[str, dict[int, Guard]] = defaultdict(dict)  # by run and thread
_ended: set[str] = set()  # runs whose calls may still be waiting in a backend's queue


class Unsent:
    """The reply of a worker that has not been sent what is shared."""


@dataclass(eq=False)
class Call:
    """`key` names what is shared. A `guarded` call is made in a child of the worker, which lives as long as `run`."""

    number: int
    function: Callable[[Any, Any], Any]
    item: Any
    key: str
    run: str
    guarded: bool
    timeout: float | None
    version: str

    def make(self, pickled: bytes | None) -> tuple[int, Any]:
        """The call's number, with the function's value, a Lost or an Unsent."""
        if self.version != __version__:
            raise StudyError(f"A worker has study {__version__} and this machine {self.version}: install the same.")
        call = _guard(self.run).call if self.guarded else lambda function, timeout=None: function()
        reply = call(partial(_receive, self.key, None))
        if isinstance(reply, Unsent) and pickled:
            reply = call(partial(_receive, self.key, pickled))
        if reply is None:
            reply = call(partial(_apply, self.function, self.item), self.timeout)
        if isinstance(reply, Exception):
            raise reply
        return self.number, reply


def hold(key: str, shared: Any) -> None:
    """Keep what is shared, for the calls of this thread and of its forks."""
    _held.key = key
    _held.shared = shared


def dismiss(run: str) -> None:
    """Stop the children that this process has started for a run, even in the middle of a call."""
    _ended.add(run)
    for guard in list(_guards.pop(run, {}).values()):
        guard.stop()


def _receive(key: str, pickled: bytes | None) -> Unsent | None:
    if pickled:
        hold(key, pickle.loads(pickled))
    return None if getattr(_held, "key", None) == key else Unsent()


def _apply(function: Callable[[Any, Any], Any], item: Any) -> Any:
    return function(_held.shared, item)


def _guard(run: str) -> Guard:
    guard = _guards[run].get(threading.get_ident())
    if run not in _ended and (guard is None or not guard.process.is_alive()):
        guard = _guards[run][threading.get_ident()] = Guard()
    if guard is None or run in _ended:
        dismiss(run)
        raise StudyError("The run has ended.")
    return guard
