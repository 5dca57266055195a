"""Show the package's messages on standard error."""

import logging
import sys

_log = logging.getLogger("study")


class Notices(logging.Handler):
    """A context manager. It writes to whatever standard error is at the time, which keeps above a progress bar."""

    def __enter__(self) -> None:
        self._before = _log.level
        _log.addHandler(self)
        _log.setLevel(logging.INFO)

    def __exit__(self, *exception: object) -> None:
        _log.removeHandler(self)
        _log.setLevel(self._before)

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)
