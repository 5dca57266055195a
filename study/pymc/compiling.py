"""What both users of PyMC need in order to compile: its settings, and a store of the forms compiled so far."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from study.pymc.folder import claim_compile_folder

T = TypeVar("T")

_KEPT = 32  # compiled forms

_in_use = threading.RLock()


def compiled_once(kept: dict[Any, T], form: Any, compile_form: Callable[[], T]) -> T:
    """What is kept for this form, or else newly compiled. The least recently used of too many is dropped."""
    found = kept[form] = kept.pop(form) if form in kept else compile_form()
    if len(kept) > _KEPT:
        del kept[next(iter(kept))]
    return found


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (numba calls SciPy's own copy of BLAS, which must be loaded to be found)

    return ThreadpoolController()


@contextmanager
def quietly() -> Iterator[None]:
    """Work with PyMC without its notices, and without a C compiler: numba runs the graphs.

    BLAS keeps to one thread, since its last digits depend on the number, and a chain's whole path on those.
    Threads take turns, since these settings and the compiled models belong to the whole process.
    """
    with _in_use:
        claim_compile_folder()
        import pytensor

        logger = logging.getLogger("pymc")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                pytensor.config.change_flags(cxx=""),
                np.errstate(all="ignore"),
                _thread_pools().limit(limits=1),
            ):
                yield
        finally:
            logger.setLevel(level)
