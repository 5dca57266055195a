"""The disk cache of compiled kernels.

numba's own cache misses edits to a callee in another file, sits beside a package that may be read-only,
and can be corrupted by processes that fill it together. This one is keyed on the source of every module
that a kernel can reach, lives in the user's cache folder (or `STUDY_CACHE`), and is written under a lock.
"""

import hashlib
import logging
import os
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import rtsys
from numpy.typing import NDArray
from platformdirs import user_cache_dir

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (study[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def cache_folder() -> Path:
    return Path(os.environ.get("STUDY_CACHE") or user_cache_dir("study"))


def kept_array(name: str, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """A constant array that is slow to make, from the cache if it is there. `name` must fix its contents."""
    file = cache_folder() / f"{name}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(file)
    array, draft = make(), file.with_suffix(f".{os.getpid()}.npy")
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(draft, array)
        draft.replace(file)
    return array


@cache
def _source(module: str) -> str:
    stem = _ROOT.joinpath(*module.split("."))
    files = (stem.with_suffix(".py"), stem / "__init__.py")
    return next((file.read_text(encoding="utf-8") for file in files if file.is_file()), "")


@cache
def _imports(module: str) -> frozenset[str]:
    """The package's modules that `module` names in its imports; `from a import b` may name the module a.b."""
    found = set()
    for package, names in _IMPORT.findall(_source(module)):
        found |= {package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))}
    return frozenset(filter(_source, found - {"study", "study.errors"}))


def _homes(function: Callable[..., Any]) -> set[str]:
    """The modules that define a function and the functions that it closes over."""
    inner = (cell.cell_contents for cell in getattr(function, "py_func", function).__closure__ or ())
    return {function.__module__}.union(*(_homes(value) for value in inner if callable(value)))


@cache
def _stamp(modules: frozenset[str]) -> str:
    reached = modules.union(*map(_imports, modules))
    if reached != modules:
        return _stamp(reached)
    text = numba.__version__ + "".join(module + _source(module) for module in sorted(modules))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _announce() -> None:
    logging.getLogger("study").info("Compiling the kernels that this needs. It happens once; they are kept.")


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file, self._stamp = file, _stamp(frozenset(_homes(function)))

    def get_cache_path(self) -> str:
        return str(cache_folder() / self._stamp)

    def get_source_stamp(self) -> str:
        return self._stamp

    def get_disambiguator(self) -> str:
        return "kernel"

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)


class _Layout(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class KernelCache(caching.FunctionCache):
    """A cache that cannot be read or written costs compile time and nothing else."""

    _impl_class = _Layout

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return sig, codegen.magic_tuple()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba's own first imports all that its compiler can do, which takes a third of a second and is not needed."""
        compiled = None
        rtsys.initialize(target_context)
        with suppress(OSError):
            try:
                compiled = self._load_overload(sig, target_context)
            except (EOFError, pickle.UnpicklingError):  # cut short by a power failure or a full disk
                self.flush()
        if compiled is None:
            _announce()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        from study.files import locked

        with suppress(OSError):
            self._impl.locator.ensure_cache_path()
            with locked(Path(self.cache_path) / "lock", timeout=10):
                super().save_overload(sig, data)
