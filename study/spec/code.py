"""A user's function, named as "file.py:name" and held as source text, so that it runs where its file is not."""

import ast
import atexit
import builtins
import gc
import importlib
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from study.digest import digest
from study.errors import StudyError, suggest
from study.seeding import repeatable
from study.spec.document import read_text
from study.streams import stream_key

PRIVATE = "study_script_"  # how the name of each script's own package begins


@dataclass(frozen=True)
class Script:
    """A file of code and the modules beside it that it imports. `sources` is keyed by path within `folder`."""

    folder: str
    file: str
    sources: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> "Script":
        sources: dict[str, str] = {}
        waiting = [path.name]
        while waiting:
            file = waiting.pop()
            if file not in sources:
                sources[file] = read_text(path.parent / file)
                imported = imported_files(parse_code(sources[file], file), file)
                waiting += [other for other in imported if (path.parent / other).is_file()]
        return cls(str(path.parent.absolute()), path.name, sources)

    def load(self, neighbour: str | None = None) -> ModuleType:
        """Run the file, or a neighbour, as a member of a private package, so that their names hide no other module."""
        # Undo the command line's quick exit, which would not flush a file that this leaves open.
        atexit.unregister(gc.freeze)
        importer = _Importer(self)
        try:
            with repeatable(stream_key("load", self.file)):  # What it draws as it loads is the same in every worker.
                if importer.package not in sys.modules:
                    sys.meta_path.insert(0, importer)
                return importlib.import_module(f"{importer.package}.{_module_name(neighbour or self.file)}")
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path]
            where = f" at line {lines[-1]}" if lines else ""
            raise StudyError(f"loading {self.file} failed{where}: {type(error).__name__}: {error}") from error

    def unload(self) -> None:
        """Forget an earlier load, after which the data that the file reads may have changed."""
        package = _Importer(self).package
        sys.meta_path[:] = [finder for finder in sys.meta_path if getattr(finder, "package", None) != package]
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]

    @property
    def path(self) -> str:
        return str(Path(self.folder, self.file))


@dataclass(frozen=True)
class UserFunction:
    """Stands for the function `name` of a script, which is loaded on first use in each process."""

    script: Script
    name: str

    @property
    def target(self) -> Callable[..., Any]:
        """Not a `cached_property`: in Python 3.11 that holds a lock, which could deadlock with the one for loading."""
        if "target" not in vars(self):
            vars(self)["target"] = self._find()
        return vars(self)["target"]

    def _find(self) -> Callable[..., Any]:
        module = self.script.load()
        found = getattr(module, self.name, None)
        if not callable(found):
            defined = [
                name for name, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__
            ]
            raise StudyError(f"{self.script.file} has no function {self.name!r}. {suggest(self.name, defined)}")
        return found

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.target

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.target(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserFunction, (self.script, self.name)


def parse_code(text: str, file: str) -> ast.Module:
    try:
        return ast.parse(text, file)
    except SyntaxError as error:
        raise StudyError(f"{file} is not valid Python, at line {error.lineno}: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise StudyError(f"{file} is not valid Python: {error}.") from None


def imported_files(tree: ast.AST, file: str) -> Iterator[str]:
    """The files that the imports under `tree` would name, were they the user's own."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.split("/")[: -node.level] if node.level else []
            names = [[*base, *(node.module.split(".") if node.module else []), alias.name] for alias in node.names]
        else:
            continue
        for parts in names:
            for stem in ("/".join(parts[: i + 1]) for i in range(len(parts))):
                if stem != "study" and (stem != file.removesuffix(".py")):
                    yield from (f"{stem}.py", f"{stem}/__init__.py")


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace(".", "_").replace("/", ".")


class _Importer(MetaPathFinder, Loader):
    def __init__(self, script: Script) -> None:
        self.script = script
        self.package = f"{PRIVATE}{digest(script.path, script.sources)[:16]}"
        self.files = {f"{self.package}.{_module_name(file)}": file for file in script.sources}
        self.neighbours = {_module_name(file).partition(".")[0] for file in script.sources if file != script.file}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        holds_others = any(other.startswith(f"{name}.") for other in self.files)
        return ModuleSpec(name, self, is_package=holds_others) if holds_others or name in self.files else None

    def exec_module(self, module: ModuleType) -> None:
        if file := self.files.get(module.__name__):
            text, path = self.script.sources[file], str(Path(self.script.folder, file))
            linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)  # for tracebacks
            vars(module).update(__file__=path, __builtins__={**vars(builtins), "__import__": self._import})
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        head = name.partition(".")[0]
        if level or head not in self.neighbours:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{head}"]
