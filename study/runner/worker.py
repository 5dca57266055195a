"""A worker: a process that does one task at a time, and whose death or stopping costs that task alone.

Each has its own pipe, where a joblib `Parallel` call would end with the first worker that died.
"""

import gc
import logging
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
from types import FrameType
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from study.errors import StudyError
from study.runner.starting import parent_lives, start
from study.runner.tasks import DIED, TIMED_OUT, Done, Lost, Task, perform

if TYPE_CHECKING:
    from study.plan.plan import Plan

# Time spent under these modules is paid once in a process, so it does not count towards a fit's timeout.
_PREPARING = ("importlib._bootstrap", "numba.core.dispatcher", "pytensor.compile", "nutpie.compile")
_GLANCE = 0.02  # seconds between the watchdog's looks


class Worker:
    """The parent's end. Given a Plan it is forked; given a pickled one it starts afresh."""

    def __init__(self, plan: "Plan | bytes") -> None:
        self.forked = not isinstance(plan, bytes)
        self.pipe, far = multiprocessing.Pipe()
        self._process = start(_serve, (far, plan if self.forked else None), self.forked)
        far.close()
        self.task: Task | None = None
        self.unsent = plan if isinstance(plan, bytes) else None
        self._started = False
        self._timeout: float | None = None
        self._spent = 0.0
        self._since: float | None = None  # while the task's clock runs

    def give(self, task: Task, timeout: float | None) -> None:
        self.task, self._timeout = task, timeout if task.fits else None
        self._spent, self._since = 0.0, None
        if self._started:
            self._send()

    def _send(self) -> None:
        with suppress(OSError):  # A worker that has died is found out by `outcome`.
            self.pipe.send((self.unsent, self.task, self._timeout is not None))
        self.unsent = None

    def outcome(self) -> Done | Lost | None:
        """What came of the task, or None while it runs. After a loss the worker is gone."""
        alive = self._process.is_alive()
        try:
            while self.pipe.poll():
                if done := self._receive(*self.pipe.recv()):
                    self.task = None
                    return done
        except (EOFError, ConnectionError):
            alive = False
        if not alive:
            return self._died()
        if self._timeout and self._since and self._spent + time.monotonic() - self._since > self._timeout:
            self.stop()
            return Lost(f"{TIMED_OUT} of {self._timeout:g} s", self._timeout)
        return None

    def _receive(self, kind: str, content: Any) -> Done | None:
        if kind == "started":
            self._started = True
            self._send()
        elif kind == "clock":
            running, now = content  # the worker's time: the parent may have been busy since
            self._spent += now - (self._since or now)
            self._since = now if running else None
        elif kind == "log":
            logging.getLogger("study").log(*content)
        elif kind == "error":
            raise content
        return content if kind == "done" else None

    def _died(self) -> Lost:
        self._process.join(1)
        code = self._process.exitcode
        self.stop()
        cause = signal.strsignal(-code) if code and code < 0 else f"exit code {code}"
        if not self._started and code != -signal.SIGKILL:
            raise StudyError(f"A worker process could not start ({cause}). Its own message, if any, is above.")
        return Lost(f"{DIED} ({cause})")

    def stop(self) -> None:
        if self._process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._process.join()
        self.pipe.close()


class _Relay(logging.Handler):
    def __init__(self, send: Callable[[str, Any], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send("log", (record.levelno, record.getMessage()))


def _serve(pipe: Any, plan: Any) -> None:
    """The worker's own end. Ctrl-C is for the parent to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # a collection would copy all of a forked parent's memory, on some fit's clock
    threadpool_limits(1)
    np.random.seed()  # or forked workers would all draw the same numbers from NumPy's global generator
    lock, timed = threading.Lock(), threading.Event()

    def send(kind: str, content: Any = None) -> None:
        with lock:
            pipe.send((kind, content))

    logger = logging.getLogger("study")
    logger.handlers, logger.propagate = [_Relay(send)], False
    logger.setLevel(logging.INFO)
    threading.Thread(target=_watch, args=(timed, send), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        send("started")
        while True:
            pickled, task, has_timeout = pipe.recv()
            try:
                if pickled:
                    plan = pickle.loads(pickled)
                if has_timeout:
                    send("clock", (True, time.monotonic()))
                    timed.set()
                reply: tuple[str, Any] = "done", perform(plan, task)
            except Exception as error:
                reply = "error", _portable(error)
            timed.clear()
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            send(*reply)


def _portable(error: Exception) -> Exception:
    """An exception that can be raised in the parent, and still tells where it came from."""
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = RuntimeError(repr(error))
    if not isinstance(error, StudyError):
        portable.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    return portable


def _watch(timed: threading.Event, send: Callable[[str, Any], None]) -> None:
    """End with the parent, however it ended, and stop its clock while a timed fit imports or compiles."""
    main, paused = threading.main_thread().ident or 0, False
    while parent_lives():
        if not timed.wait(10 * _GLANCE):
            continue
        preparing = _is_preparing(sys._current_frames()[main])
        if preparing or paused:
            with suppress(ConnectionError):
                send("clock", (not preparing, time.monotonic()))
        paused = preparing
        time.sleep(_GLANCE)
    os._exit(1)


def _is_preparing(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not perform.__code__:
        if str(frame.f_globals.get("__name__")).startswith(_PREPARING):
            return True
        frame = frame.f_back
    return False


def pickled(plan: "Plan") -> bytes:
    try:
        return cloudpickle.dumps(plan)
    except (pickle.PicklingError, TypeError) as error:
        raise StudyError(
            f"A function of this spec cannot be sent to a worker process: {error}. Make what it needs inside the "
            'function, or put it in a file and name it as "file.py:name".'
        ) from error
