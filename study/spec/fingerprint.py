"""A hash of a user's code, without its comments or layout, and of the values that it is given.

No such hash is complete, so a run also checks what it reuses. That check sees only a few fits; this sees an edit to a
branch, or to a row of a table, that they do not reach.
"""

import argparse
import ast
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable
from configparser import RawConfigParser, SectionProxy
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from study.digest import digest
from study.errors import StudyError
from study.reachable import is_atom, is_generator, is_installed, is_table, parts, walk
from study.spec.code import PRIVATE, UserFunction, imported_files, parse_code
from study.spec.document import read_text

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_REFLECTION = {"globals", "vars", "eval", "exec", "__name__"}  # With these, code may reach anything in its file.
_PASSING = re.compile(  # calls whose answer belongs to one load of a file, and so is no setting
    r"\b(time|time_ns|perf_counter|monotonic|process_time|default_timer|strftime|ctime|localtime|now|utcnow|today"
    r"|getpid|uuid[14]|token_hex|mk[ds]temp|\w*Temporary\w+|gethostname|node|cpu_count|Timestamp|empty|empty_like)\("
)


def fingerprint(value: Any) -> str:
    """Of a function from a file, a function from a notebook, or any option that is passed to one."""
    return digest(_from_source(value)) if isinstance(value, UserFunction) else _from_object(value, _contents)


def _from_object(root: Any, contents: Callable[[Any], list[Any]]) -> str:
    """To a user's code 1.0 is not 1, as in scikit-learn's `max_features`, and a dict has an order."""
    found = hashlib.sha256()
    for value, count in walk(root, contents):
        if type(value) is bytes:
            found.update(b"%d:%b" % (len(value), value))
        else:
            found.update(ascii(value if is_atom(value) else (type(value).__qualname__, count)).encode() + b",")
    return found.hexdigest()


def _contents(value: Any) -> list[Any]:
    """A generator is seeded anew for each call, so its state does not count."""
    if is_generator(value):
        return []
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [str(value.dtype), *value.shape, hashlib.sha256(value.tobytes()).digest()]
    return parts(value)


def _from_source(function: UserFunction) -> list[Any]:
    script = function.script
    statements, names = _reached(_bare(script.sources[script.file], script.file), function.name)
    definitions = [node for node in statements if isinstance(node, ast.FunctionDef | ast.Import)]
    texts = [ast.unparse(node) for node in statements if node not in definitions]
    texts += [ast.unparse(node) for node in sorted(definitions, key=lambda node: sorted(_bound(node)))]
    values = {name: value for name, value in vars(script.load()).items() if name in names}
    passing = _passing(statements)

    neighbours: dict[str, str] = {}
    waiting = [file for node in statements for file in imported_files(node, script.file)]
    while waiting:
        file = waiting.pop()
        if file in script.sources and file not in neighbours:
            tree = _bare(script.sources[file], file)
            neighbours[file] = ast.unparse(tree)
            with suppress(StudyError):  # The import may be one that is tried, or never made.
                values |= {f"{file}:{k}": value for k, value in vars(script.load(file)).items() if k[:2] != "__"}
            passing |= {f"{file}:{name}" for name in _passing(tree.body)}
            waiting += imported_files(tree, file)
    settings = {
        name: _from_object([value], partial(_settings, folder=script.folder, is_passing=name in passing))
        for name, value in values.items()
        if name[:2] != "__" and not (name in passing and is_atom(value))
    }
    return [function.name, texts, neighbours, settings, _libraries(list(values.values()))]


def _passing(statements: list[ast.stmt]) -> set[str]:
    """The names whose values a file may make from the time, the process's number and the like."""
    passing: set[str] = set()
    for node in statements:
        if not isinstance(node, _DEFINITIONS) and (_PASSING.search(ast.unparse(node)) or _mentioned(node) & passing):
            targets = (part for part in ast.walk(node) if isinstance(getattr(part, "ctx", None), ast.Store))
            passing.update(*map(_mentioned, targets))
        elif _PASSING.search(ast.unparse(node)):
            passing |= _bound(node)
    return passing


def _settings(value: Any, folder: str, is_passing: bool) -> list[Any]:
    """The numbers, texts and tables that a file's value holds. Of a passing value, only numbers that look typed.

    Paths change when a folder moves, and the order of words from a set changes with each process, so neither counts.
    """
    if is_table(value):
        return [] if is_passing else [_from_object(value, _contents)]
    found = [part for part in _held(value) if not (isinstance(part, str) and PurePath(part).is_absolute())]
    if is_passing:
        return [part for part in found if not is_atom(part) or _looks_typed(part)]
    words = (re.findall(r"[\w.]+|\S", part.replace(folder, "")) for part in found if type(part) is str)
    return [*sorted(word for group in words for word in group), *(part for part in found if type(part) is not str)]


def _held(value: Any) -> list[Any]:
    """What a container, or an object of the user's own, holds."""
    if isinstance(value, np.generic):
        return [value.item()] if is_atom(value.item()) else []
    if isinstance(value, RawConfigParser):
        return list(value.values())
    if isinstance(value, SectionProxy):
        return value.parser.items(value.name, raw=True)
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: item[0] if isinstance(item[0], str) else "")
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(filter(is_atom, value), key=repr)
    is_own = isinstance(value, SimpleNamespace | argparse.Namespace) or not is_installed(type(value).__module__)
    return [getattr(value, "__dict__", None)] if is_own else []


def _looks_typed(value: Any) -> bool:
    """A clock's reading has many digits."""
    return isinstance(value, int | float) and len(repr(value)) < 9 and value not in (os.getpid(), os.cpu_count())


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
    defined = {node.name for node in tree.body if isinstance(node, _DEFINITIONS)}
    defining: dict[str, list[ast.stmt]] = {}
    waiting = []
    for node in tree.body:
        for bound in _bound(node):
            defining.setdefault(bound, []).append(node)
        if not _bound(node) or any(_mentioned(part) & defined for part in getattr(node, "decorator_list", ())):
            waiting.append(node)
    waiting += defining.get(name, [])
    kept, names = set(), {name}
    while waiting:
        kept.add(node := waiting.pop())
        for found in _mentioned(node) - names:
            names.add(found)
            waiting += tree.body if found in _REFLECTION else defining.get(found, [])
    return [node for node in tree.body if node in kept], names
