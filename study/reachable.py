"""All that a user's function or option can reach in memory, in an order that is the same in every process."""

import copyreg
import dis
import functools
import gc
import io
import random
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random)
_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time


def is_atom(value: Any) -> bool:
    return type(value) in _ATOMS


def is_generator(value: Any) -> bool:
    """Whether it holds a stream's state. A NumPy `Generator` does not: its bit generator does."""
    return issubclass(type(value), _GENERATORS) and type(value) is not random.SystemRandom


def is_table(value: Any) -> bool:
    return isinstance(value, np.ndarray) or type(value).__module__.partition(".")[0] == "pandas"


def is_installed(module: str | None) -> bool:
    """Whether a module that has been imported is a library's, and not the user's own."""
    if module is None or module == "__main__" or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    return file is None or module.partition(".")[0] == "study" or _is_library_file(file)


@functools.cache
def _is_library_file(file: str) -> bool:
    homes = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return "site-packages" in Path(file).parts or any(Path(file).is_relative_to(home) for home in homes)


def walk(root: Any, parts_of: Callable[[Any], list[Any]]) -> Iterator[tuple[Any, int]]:
    """Each object, depth first, with its number of parts. One that is met again has minus its rank among the rest."""
    seen: dict[int, tuple[int, Any]] = {}  # It keeps each object, so that no id is used twice.
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if is_atom(value):
            yield value, 0
        elif id(value) in seen:
            yield value, -seen[id(value)][0]
        else:
            seen[id(value)] = len(seen) + 1, value
            found = parts_of(value)
            waiting += reversed(found)
            yield value, len(found)


def parts(value: Any) -> list[Any]:
    """What an object is made of. A library's function, class or module is made of its name alone."""
    kind = type(value)
    if kind in (list, tuple):
        return list(value)
    if kind is dict:
        return [part for item in value.items() for part in item]
    if kind in (set, frozenset):
        return sorted(value, key=repr)
    if kind is CodeType:
        return [value.co_code, *value.co_consts, *value.co_names, *value.co_varnames]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType):
        return [value.__name__] if is_installed(value.__name__) else [_members(vars(value))]
    if isinstance(value, FunctionType | type) and _is_public(value):
        return [value.__module__, value.__qualname__]
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, type):
        return [*value.__bases__, _members(vars(value))]
    if callable(value) and not isinstance(value, functools.partial) and is_installed(kind.__module__):
        with suppress(Exception):  # A library's decorator holds caches, which say nothing of what it computes.
            return [value.__wrapped__]
    return _state(value)


def _is_public(value: FunctionType | type) -> bool:
    """Whether its name in a library says all that it is, which is not so for what a library's factory makes."""
    if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
        return True
    if not is_installed(value.__module__):
        return False
    found = sys.modules[value.__module__]
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)  # type: ignore[assignment]
    return getattr(found, "__func__", found) is value


def _members(held: Mapping[str, Any]) -> dict[str, Any]:
    """Without Python's own bookkeeping."""
    kept = (name for name in held if not name.startswith(("__", "_abc_")) or isinstance(held[name], FunctionType))
    return {name: held[name] for name in sorted(kept)}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _of_function(function: FunctionType) -> list[Any]:
    """Its code, defaults and attributes, and the values that it names: enclosed, global or imported as it runs."""
    codes = list(_codes(function.__code__))
    named = {}
    if not is_installed(home := function.__globals__.get("__name__")):
        for step in (step for code in codes for step in dis.get_instructions(code)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                named[step.argval] = function.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME":
                for module in (step.argval, f"{str(home).partition('.')[0]}.{step.argval}"):
                    if module in sys.modules and not is_installed(module):
                        named[f"import {step.argval}"] = sys.modules[module]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The name has no value yet.
            named[name] = cell.cell_contents
    attributes = sorted({name for code in codes for name in code.co_names})
    used = {name: _used_of(named[name], attributes, ()) for name in sorted(named)}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, _members(vars(function)), used]


def _used_of(value: Any, attributes: list[str], within: tuple[ModuleType, ...]) -> Any:
    """Of a module of the user's, only those attributes; any other value as it is."""
    if not isinstance(value, ModuleType) or is_installed(value.__name__):
        return value
    held = {} if value in within else vars(value)
    return {name: _used_of(held[name], attributes, (*within, value)) for name in attributes if name in held}


def _state(value: Any) -> list[Any]:
    """What pickle would keep of an object or, where it cannot, whatever the object refers to."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))  # type: ignore[attr-defined]
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return [str(getattr(value, "name", ""))] if isinstance(value, io.IOBase) else gc.get_referents(value)
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [list(part) if isinstance(part, Iterator) and place > 2 else part for place, part in enumerate(reduced)]
