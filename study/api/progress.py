"""Show the package's messages, and a run's progress: as a bar on a terminal or in a notebook, else as lines of log."""

import logging
import sys
import time
from contextlib import nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from study.runner.schedule import Progress

_QUIET_SECONDS = 0.5  # a run shorter than this shows nothing
_BAR_SECONDS = 0.2
_LINE_SECONDS = 30.0
_log = logging.getLogger("study")


class Notices(logging.Handler):
    """Within a `with` block, print the log to whatever standard error is at the time, so above any progress bar."""

    def __enter__(self) -> None:
        self._before = _log.level
        _log.addHandler(self)
        _log.setLevel(logging.INFO)

    def __exit__(self, *exception: object) -> None:
        _log.removeHandler(self)
        _log.setLevel(self._before)

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


class Display:
    """A context manager, and the `watch` of a Runner. It has no thread of its own, so that workers can be forked."""

    def __init__(self, shown: bool) -> None:
        self._next = time.monotonic() + _QUIET_SECONDS if shown else float("inf")
        self._next_line = time.monotonic() + _LINE_SECONDS
        self._bar: Any = None
        # Where nobody has set logging up, as in most scripts and notebooks, the run's messages would go unseen.
        self._notices = Notices() if shown and not _log.hasHandlers() else nullcontext()

    def __enter__(self) -> "Display":
        self._notices.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._notices.__exit__(*exception)
        if self._bar:
            self._bar.stop()

    def __call__(self, progress: "Progress", workers: int) -> None:
        now = time.monotonic()
        if now < self._next or not progress.seconds_left:
            return
        self._next = now + _BAR_SECONDS
        left = timedelta(seconds=round(max(0, progress.seconds_left) / workers))
        text = f"{progress.done:,} of {progress.total:,} fits, {left} left"
        if self._bar is None and (sys.stderr.isatty() or "IPython" in sys.modules):
            self._bar = _start_bar()
        if self._bar and not self._bar.disable:
            self._bar.update(0, completed=progress.done, total=progress.total, description=text, refresh=True)
        elif now > self._next_line:
            self._next_line = now + _LINE_SECONDS
            _log.info(text)


def _start_bar() -> Any:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TextColumn("{task.description}")
    shown = console.is_jupyter or console.is_interactive
    bar = progress.Progress(*columns, console=console, auto_refresh=False, transient=True, disable=not shown)
    bar.add_task("")
    bar.start()
    return bar
