"""The compile options of every numba kernel, in one place.

`kernel` compiles a function over arrays and caches it on disk; `inline` marks a scalar function that
kernels call inside their loops. A kernel made by a factory is first given a name of its own with `named`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

from study.jit.cache import KernelCache
from study.jit.linking import KernelCompiler

F = TypeVar("F", bound=Callable[..., Any])

# Not fastmath=True: that would also remove the checks for NaN and infinity on which the gates rest.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy"}


def kernel(function: F) -> F:
    dispatcher = njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def inline(function: F) -> F:
    """LLVM does the inlining: it vectorises as well as numba's own and compiles several times faster."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def named(tag: str) -> Callable[[F], F]:
    """Tell a closure from its siblings. The name keys its cache entry, so `tag` must fix all that it closes over."""

    def rename(function: F) -> F:
        function.__qualname__ = f"{function.__name__}_{tag}"
        return function

    return rename
