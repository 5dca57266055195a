"""Make calls that may crash or hang in a child process, so that either costs that call alone.

joblib cannot stop one task. A thread cannot be killed, and the death of one of loky's workers ends all their tasks.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import cloudpickle

from study.errors import StudyError
from study.parallel.processes import ONE_THREAD, become_worker, can_fork, kill_tree, starting

DIED = "the worker died"
TIMED_OUT = "the fit took longer than the timeout"

# Time spent under these modules is paid once in a process, so it does not count towards a timeout.
_PREPARING = ("importlib._bootstrap", "numba.core.dispatcher", "pytensor.compile", "nutpie.compile")
_GLANCE = 0.02  # seconds between looks at the clock
_IDLE_SECONDS = 300  # after which a child that nobody has stopped ends by itself


@dataclass(frozen=True)
class Lost:
    """The worker died or, where `timeout` is set, was stopped after that many seconds."""

    reason: str
    timeout: float | None = None


class Guard:
    """A child process that makes one call at a time."""

    def __init__(self) -> None:
        self._pipe, far = multiprocessing.Pipe()
        self._has_answered = False
        with starting(can_fork()) as context:
            self.process = context.Process(target=_serve, args=(far,), daemon=True)
            self.process.env = ONE_THREAD
            self.process.start()
        far.close()

    def call(self, function: Callable[[], Any], timeout: float | None = None) -> Any:
        """What the function returns, or the exception that it raises; or else a Lost, and then the child is gone."""
        spent = 0.0
        since = None  # while the clock runs
        with suppress(EOFError, OSError):
            self._pipe.send_bytes(cloudpickle.dumps((function, timeout is not None)))
            while self.process.is_alive() or self._pipe.poll():
                if self._pipe.poll(_GLANCE):
                    kind, content = self._pipe.recv()
                    self._has_answered = True
                    if kind == "reply":
                        return content
                    spent += content - (since or content)  # by the child's time, since this thread may hear late
                    since = content if kind == "run" else None
                elif timeout and since and spent + time.monotonic() - since > timeout:
                    self.stop()
                    return Lost(f"{TIMED_OUT} of {timeout:g} s", timeout)
        self.process.join(1)
        code = self.process.exitcode or 0
        self.stop()
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        if code == 1 and not self._has_answered:
            raise StudyError(f"A worker process could not start ({cause}). Its own message, if any, is above.")
        return Lost(f"{DIED} ({cause})")

    def stop(self) -> None:
        if self.process.is_alive():
            kill_tree(self.process.pid)
        self.process.join()


def _serve(pipe: Any) -> None:
    """The child's end of the pipe."""
    become_worker(on_sigterm=signal.SIG_DFL)
    sending = threading.Lock()
    timed = threading.Event()

    def send(kind: str, content: Any) -> None:
        with sending:
            pipe.send((kind, content))

    threading.Thread(target=_pause_clock, args=(timed, send), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while pipe.poll(_IDLE_SECONDS):
            function, has_timeout = pipe.recv()
            if has_timeout:
                send("run", time.monotonic())
                timed.set()
            try:
                reply = function()
            except Exception as error:
                reply = _portable(error)
            timed.clear()
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            send("reply", reply)
    kill_tree(os.getpid())  # An orderly exit would wait for any pool that a call has left open.


def _portable(error: Exception) -> Exception:
    """An exception that can be raised in the parent, and still tells where it came from."""
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = RuntimeError(repr(error))
    if not isinstance(error, StudyError):
        portable.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    return portable


def _pause_clock(timed: threading.Event, send: Callable[[str, Any], None]) -> None:
    """Stop the clock while a timed call imports or compiles."""
    main = threading.main_thread().ident or 0
    paused = False
    with suppress(ConnectionError):
        while timed.wait():
            preparing = _is_preparing(sys._current_frames()[main])
            if preparing or paused:
                send("pause" if preparing else "run", time.monotonic())
            paused = preparing
            time.sleep(_GLANCE)


def _is_preparing(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not _serve.__code__:
        if str(frame.f_globals.get("__name__")).startswith(_PREPARING):
            return True
        frame = frame.f_back
    return False
