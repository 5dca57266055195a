"""All that a study is made from, read once: its spec, its users' code and its population's rows."""

import functools
import hashlib
import io
import json
import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle

from study.data.table import Table
from study.errors import Problems, StudyError
from study.plan import names_used
from study.reachable import is_installed
from study.seeding import GLOBAL_GENERATORS, USER_CODE_LOCK, Seeded, global_generator
from study.spec.code import Script, UserFunction
from study.spec.document import parse_toml, plain, read_text
from study.spec.fingerprint import fingerprint
from study.spec.options import CODE_KINDS
from study.spec.read import Place, validate
from study.spec.schema import Spec
from study.spec.values import shown

Source = str | os.PathLike[str] | Mapping[str, Any]

_registering = threading.RLock()  # cloudpickle has one registry for all threads


class Pickler(cloudpickle.Pickler):
    """Sends a notebook's function so that it behaves in another process as it does in a fork of this one."""

    def reducer_override(self, value: Any) -> Any:
        for number, each in enumerate(GLOBAL_GENERATORS):
            if value is each:  # SciPy's distributions hold it, and a copy would be a stream of its own.
                return global_generator, (number,)
        if isinstance(value, functools._lru_cache_wrapper) and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], settings: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**settings)(function)


@dataclass(frozen=True)
class Inputs:
    """`functions` and `fingerprints` are keyed by place in the spec, such as methods.mine.function."""

    name: str
    text: str
    spec: Spec
    functions: Mapping[str, Callable[..., Any]]
    fingerprints: Mapping[str, str]
    file: Table | None

    def pickled(self, pickler: Callable[[io.BytesIO], Pickler] = Pickler) -> bytes:
        """With a callable from a module of the user's own as its code, not as a name that may be missing elsewhere."""
        names = {getattr(function, "__module__", None) for function in self.functions.values()}
        with _registering, ExitStack() as stack:
            for name in names - cloudpickle.list_registry_pickle_by_value():
                if name in sys.modules and not is_installed(name):
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            try:
                pickler(file := io.BytesIO()).dump(replace(self))  # without what it has cached
            except Exception as error:
                raise StudyError(
                    f"A function or an option of the spec cannot be sent to other processes or stored ({error}). Let "
                    'the function make that object itself, or put it in a file and name it as "file.py:name".'
                ) from error
        return file.getvalue()

    @cached_property
    def seeded(self) -> dict[str, Seeded]:
        """The functions as they are called. All cells share them, so that each is looked through and vetted once."""
        methods = self.spec.methods
        options = {f"methods.{name}.{kind}": methods[name].options for name in methods for kind in CODE_KINDS}
        return {place: Seeded(each, options.get(place), place in options) for place, each in self.functions.items()}

    @cached_property
    def column_digests(self) -> dict[str, Any]:
        if self.file is None:
            return {}
        hashes = {name: hashlib.sha256(column.tobytes()).hexdigest() for name, column in self.file.columns.items()}
        return {name: [value, self.file.levels.get(name)] for name, value in hashes.items()}


def subject_of(source: Source) -> str:
    return "The spec" if isinstance(source, Mapping) else os.fspath(source)


def read_inputs(
    source: Source, problems: Problems, replications: int | None, population_file: str | os.PathLike[str] | None
) -> tuple[Inputs, set[Place]]:
    """What is sound of the inputs, and the places of what was faulty and is left out."""
    name, folder, text, document = _document(source)
    overrides = {} if replications is None else plain({"replications": replications}, "replications")
    spec, dropped = validate(document | overrides, problems, subject_of(source))
    functions, fingerprints = _load_code(spec, folder, problems, dropped)
    file = None
    if spec.population.file is not None:
        from study.plan.population import read_population

        path = Path(os.path.expanduser(population_file or spec.population.file))
        with problems.at("population"):
            file = read_population(spec, path if population_file else folder / path)
        if file is None:
            dropped.add(("population",))
    elif population_file and ("population",) not in dropped:
        problems.add("population.file", "the spec names no file, so there is none for another to replace.")
    return Inputs(name, text, spec, functions, fingerprints, file), dropped


def _document(source: Source) -> tuple[str, Path, str, dict[str, Any]]:
    """A spec's name, the folder that its paths start from, its text and its content."""
    if isinstance(source, Mapping):
        document = plain(source, "The spec")
        return "study", Path(), json.dumps(document, indent=1, default=placeholder, skipkeys=True), document
    if not isinstance(source, str | os.PathLike):
        raise StudyError(f"A spec is the path of a TOML file, or a dict; it got {shown(source)}.")
    path = Path(source)
    if os.path.isdir(path):
        raise StudyError(f"{path} is a folder, and a spec is a TOML file.")
    if not os.path.exists(path):
        raise StudyError(f"There is no file {path}. To start a spec, give `study new FILE`.")
    text = read_text(path)
    return path.stem, path.parent, text, plain(parse_toml(text, str(path)), str(path))


def placeholder(value: Any) -> str:
    """What a spec's text has for a function or another object: its name, and nothing that it holds."""
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def _load_code(
    spec: Spec, folder: Path, problems: Problems, dropped: set[Place]
) -> tuple[dict[str, Any], dict[str, str]]:
    if any(method.model for method in spec.methods.values()):
        from study.pymc.folder import claim_compile_folder

        with USER_CODE_LOCK:
            claim_compile_folder()
    functions, fingerprints, scripts = {}, {}, dict[str, Script]()
    for place, given in names_used.code(spec).items():
        with problems.at(place), USER_CODE_LOCK:  # or one thread would unload a file while another loads it
            if isinstance(given, str):
                file, _, name = given.rpartition(":")
                if file not in scripts:
                    scripts[file] = Script.read(folder / os.path.expanduser(file))
                    scripts[file].unload()
                given = UserFunction(scripts[file], name)
                given.target  # noqa: B018
            functions[place], fingerprints[place] = given, fingerprint(given)
    for name, method in spec.methods.items():
        fingerprints[f"methods.{name}.options"] = fingerprint(sorted(method.options.items()))
    if spec.process and "process.function" not in functions:
        dropped.add(("process",))
    return functions, fingerprints
