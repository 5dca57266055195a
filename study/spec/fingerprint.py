"""A hash of what a user's function does: the code and values that it reaches, without comments or layout."""

import ast
import dis
import functools
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from study.digest import digest
from study.errors import StudyError
from study.spec.code import PRIVATE, UserFunction, imported_files, parse_code
from study.spec.document import read_text

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_READERS = ("open", "read", "load", "genfromtxt", "fromfile")  # how the names of such functions begin
_REFLECTION = {"globals", "vars", "eval", "exec", "__name__"}  # With these, code may reach anything in its file.


def fingerprint(value: Any) -> str:
    """Of a function from a file, a function from a notebook, or any option that is passed to one."""
    return digest(_from_source(value) if isinstance(value, UserFunction) else _from_object(value, {}))


def _from_source(function: UserFunction) -> list[Any]:
    script = function.script
    statements, names = _reached(_bare(script.sources[script.file], script.file), function.name)
    definitions = [node for node in statements if isinstance(node, ast.FunctionDef | ast.Import)]
    texts = [ast.unparse(node) for node in statements if node not in definitions]
    by_name = sorted(definitions, key=lambda node: sorted(_bound(node)))
    loaded = vars(script.load())
    used = {name: loaded[name] for name in names if name in loaded}
    values, data = list(used.values()), _data(statements, used)

    neighbours: dict[str, Any] = {}
    waiting = [file for node in statements for file in imported_files(node, script.file)]
    while waiting:
        file = waiting.pop()
        if file in script.sources and file not in neighbours:
            tree, held = _bare(script.sources[file], file), {}
            with suppress(StudyError):  # The import may be one that is tried, or never made.
                held = vars(script.load(file))
            neighbours[file] = [ast.unparse(tree), _data(tree.body, held)]
            values += held.values()
            waiting += imported_files(tree, file)
    return [function.name, texts, [ast.unparse(node) for node in by_name], neighbours, data, _libraries(values)]


def _data(statements: list[ast.stmt], values: Mapping[str, Any]) -> dict[str, Any]:
    """What a file reads as it is loaded counts as a part of it. Other values, such as the time, would never repeat."""
    read: set[str] = set()
    for node in statements * 2:  # A function may call one that is defined below it.
        called = {_last_name(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)}
        if called & read or any(name.startswith(_READERS) for name in called):
            read |= _bound(node) if isinstance(node, _DEFINITIONS) else _assigned(node)
    read -= {node.name for node in statements if isinstance(node, _DEFINITIONS)}
    return {name: _from_object(value, {}) for name, value in values.items() if name in read or _is_table(value)}


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _assigned(node: ast.stmt) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _libraries(values: list[Any]) -> dict[str, str]:
    """The code of the user's modules in other folders (on `sys.path`, or by `pip install -e`) that these reach."""
    found: dict[str, str] = {}
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        name = value.__name__ if isinstance(value, ModuleType) else inspect.getattr_static(value, "__module__", None)
        name = value.__module__ if isinstance(value, FunctionType) else name
        if not isinstance(name, str) or name in found or name.startswith((PRIVATE, "__main__")) or is_installed(name):
            continue
        held = getattr(sys.modules.get(name), "__dict__", {})
        if (path := Path(held.get("__file__") or "")).suffix == ".py" and path.is_file():
            found[name] = ast.unparse(_bare(read_text(path), path.name))
            waiting += held.values()
    return found


def _is_table(value: Any) -> bool:
    return isinstance(value, np.ndarray) or type(value).__module__.partition(".")[0] == "pandas"


def _bare(text: str, file: str) -> ast.Module:
    """The tree without docstrings, and without the part that runs only as a program."""
    tree = parse_code(text, file)
    for node in ast.walk(tree):
        if isinstance(node, (*_DEFINITIONS, ast.Module)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    tree.body = [
        node
        for node in tree.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'")
    ]
    return tree


def _mentioned(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _bound(node: ast.stmt) -> set[str]:
    """The names that a statement defines, if that is all that it does."""
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names} - {"*"}
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    return set(names) if len(names) == len(targets) else set()


def _reached(tree: ast.Module, name: str) -> tuple[list[ast.stmt], set[str]]:
    """The statements on which `name` depends, among them all that may have side effects, and the names in them."""
    own = {node.name for node in tree.body if isinstance(node, _DEFINITIONS)}
    defining: dict[str, list[ast.stmt]] = {}
    waiting = []
    for node in tree.body:
        for bound in _bound(node):
            defining.setdefault(bound, []).append(node)
        if not _bound(node) or any(_mentioned(part) & own for part in getattr(node, "decorator_list", ())):
            waiting.append(node)
    waiting += defining.get(name, [])
    kept, names = set(), {name}
    while waiting:
        kept.add(node := waiting.pop())
        for found in _mentioned(node) - names:
            names.add(found)
            waiting += tree.body if found in _REFLECTION else defining.get(found, [])
    return [node for node in tree.body if node in kept], names


@functools.cache
def is_installed(module: str | None) -> bool:
    if module is None or module == "__main__" or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    homes = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    if file is None or module.partition(".")[0] == "study":
        return True
    return "site-packages" in Path(file).parts or any(Path(file).is_relative_to(home) for home in homes)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _from_function(function: FunctionType, seen: dict[int, Any]) -> Any:
    codes = list(_codes(function.__code__))
    steps = (step for code in codes for step in dis.get_instructions(code))
    names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    reached = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The name has no value yet.
            reached[name] = cell.cell_contents
    attributes = sorted({name for code in codes for name in code.co_names})
    for name, module in list(reached.items()):
        if isinstance(module, ModuleType) and not is_installed(module.__name__):
            reached[name] = {each: vars(module)[each] for each in attributes if each in vars(module)}
    return _from_object([function.__code__, function.__defaults__, function.__kwdefaults__, reached], seen)


def _from_object(value: Any, seen: dict[int, Any]) -> Any:
    """`seen` keeps each object with its hash, so that it is visited once and its id is not used again."""
    if isinstance(value, float):  # To a user's code 1.0 is not 1, as in scikit-learn's `max_features`.
        return {"float": value}
    if value is None or isinstance(value, bool | int | str):
        return value
    if id(value) not in seen:
        seen[id(value)] = value, "itself"
        seen[id(value)] = value, digest(_parts(value, seen))
    return seen[id(value)][1]


def _parts(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_from_object(item, seen) for item in value]
    if isinstance(value, Mapping):
        return {repr(key): _from_object(item, seen) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(digest(_from_object(item, seen)) for item in value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), _from_object(value.co_consts, seen), value.co_names, value.co_varnames]
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, functools.partial):
        return _from_object([value.func, value.args, value.keywords], seen)
    if isinstance(value, MethodType):
        return _from_object([value.__func__, value.__self__], seen)
    if isinstance(value, FunctionType | type) and is_installed(value.__module__):
        return [value.__module__, value.__qualname__]
    if isinstance(value, FunctionType):
        return _from_function(value, seen)
    if isinstance(value, type):
        members = {name: item for name, item in vars(value).items() if name[:2] != "__" or inspect.isfunction(item)}
        return _from_object([value.__bases__, {k: v for k, v in members.items() if k != "_abc_impl"}], seen)
    if isinstance(value, property):
        return _from_object(value.fget, seen)
    if callable(value) and hasattr(value, "__wrapped__"):
        return _from_object(value.__wrapped__, seen)
    if hasattr(value, "__dict__") and not is_installed(type(value).__module__):
        return _from_object([type(value), vars(value)], seen)
    return _from_state(value)


def _from_state(value: Any) -> str:
    import joblib

    try:
        return joblib.hash(value)
    except Exception:  # What cannot be pickled, such as an open file or a lock, holds no numbers.
        return type(value).__qualname__
