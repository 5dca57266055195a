"""Monte Carlo simulation studies: a spec goes in; bias, coverage and interval width come out."""

import importlib
from typing import Any

from study.errors import StudyError

__version__ = "0.3.0.dev0"

# Each name is imported on first use, so that `import study` and `study --help` load nothing heavy.
_HOMES: dict[str, str] = {
    "run": "study.api.run",
    "load": "study.api.results",
    "Results": "study.results.results",
    "replay": "study.api.replay",
    "solve": "study.api.solve",
    "audit": "study.api.checks",
    "calibrate": "study.api.checks",
    "merge": "study.api.results",
    "clean": "study.api.results",
    "simulate": "study.api.simulate",
    "check": "study.api.checks",
    "new": "study.api.new",
    "fit": "study.api.fit",
    "load_fit": "study.api.fit",
    "Fit": "study.fitted.fit",
    "read": "study.api.read",
    "summarize": "study.api.summarize",
}

__all__ = ["StudyError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'study' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
