"""A Plan's inputs as one zip file, which is stored with the results so that they outlive the spec's own files.

It holds no column of a population that the study cannot read. It names the user's files by the way to them from the
results, and not by their absolute paths.
"""

import ast
import inspect
import io
import json
import os
import pickle
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from study.data.table import Table, levels_from_json, levels_to_json
from study.errors import StudyError
from study.paths import follow, routes, without_paths
from study.plan import names_used
from study.plan.inputs import Inputs, Pickler
from study.plan.privacy import named
from study.spec.code import Script, UserFunction, parse_code
from study.spec.document import parse_toml, plain
from study.spec.read import sound_spec

_SUBJECT = "The stored spec"
_METHOD = inspect.signature(lambda data, **options: None)


class _Pickler(Pickler):
    """Python's code objects and modules know the absolute paths of their files."""

    def __init__(self, file: io.BytesIO, inputs: Inputs, results: Path | None) -> None:
        super().__init__(file)
        self._results = results
        self._short = _short_names(inputs)

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Script):
            return "script", _script_record(value, self._results)
        if type(value) is not str:
            return None
        if value in self._short:
            return "text", self._short[value]
        if value.endswith((".py", ".pyc")) and os.path.isabs(value):
            return "file", [routes(os.path.dirname(value), self._results), os.path.basename(value)]
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, results: Path | None) -> None:
        super().__init__(io.BytesIO(pickled))
        self._results = results

    def persistent_load(self, stored: Any) -> Any:
        kind, content = stored
        if kind == "file":
            ways, file = content
            return os.path.join(follow(ways, self._results, file), file)
        return _script(content, self._results) if kind == "script" else content


def _short_names(inputs: Inputs) -> dict[str, str]:
    """For the spec's names of files, which have been read and are not needed again."""
    population = inputs.spec.population
    names = [population.file, population.source, *names_used.code(inputs.spec).values()]
    short = {name: without_paths(f'"{name}"')[1:-1] for name in names if isinstance(name, str)}
    return {name: each for name, each in short.items() if each != name}


def _script_record(script: Script, results: Path | None) -> dict[str, Any]:
    return {"folder": routes(script.folder, results), "file": script.file, "sources": script.sources}


def _script(record: dict[str, Any], results: Path | None) -> Script:
    """In format 1 the folder is a path."""
    folder = record["folder"]
    folder = folder if isinstance(folder, str) else follow(folder, results, record["file"])
    return Script(folder, record["file"], record["sources"])


def _readable(inputs: Inputs, seen: Collection[str]) -> Table | None:
    """The population's columns that the spec names or a method is given."""
    if (file := inputs.file) is None:
        return None
    kept = named(inputs).union(seen)
    columns = {name: column for name, column in file.columns.items() if name in kept}
    return replace(file, columns=columns, levels={name: levels for name, levels in file.levels.items() if name in kept})


def _members(inputs: Inputs, results: Path | None) -> dict[str, bytes]:
    """Only a dict with callables, or with options that JSON cannot hold, is pickled."""
    files = {place: each for place, each in inputs.functions.items() if isinstance(each, UserFunction)}
    document = inputs.spec.model_dump(exclude_unset=True) if len(files) == len(inputs.functions) else None
    if document is None or not _survives_json(document):
        return {"inputs.pickle": inputs.pickled(lambda file: _Pickler(file, inputs, results))}
    record: dict[str, Any] = {
        "name": inputs.name,
        "text": inputs.text,
        "spec": document,
        "fingerprints": inputs.fingerprints,
    }
    record["functions"] = {place: [_script_record(each.script, results), each.name] for place, each in files.items()}
    members = {}
    if inputs.file is not None:
        levels = levels_to_json(inputs.file.levels)
        record["file"] = {"columns": list(inputs.file.columns), "levels": levels, "rows": inputs.file.rows}
        members["population.float64"] = b"".join(each.astype("<f8").tobytes() for each in inputs.file.columns.values())
    text = json.dumps(record)
    for name, short in _short_names(inputs).items():
        text = text.replace(json.dumps(name), json.dumps(short))
    return {"study.json": text.encode(), **members}


def pack(inputs: Inputs, seen: Collection[str], results: Path | None) -> bytes:
    """`seen` are the variables that some method is given."""
    inputs = replace(inputs, text=without_paths(inputs.text), file=_readable(inputs, seen))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _members(inputs, results).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()


def _survives_json(document: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(document)) == document)
    except (TypeError, ValueError):
        return False


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StudyError(
            f"The stored spec cannot be read ({type(error).__name__}: {error}). Run the study again."
        ) from error


def unpack_inputs(packed: bytes, results: Path | None = None) -> Inputs:
    """This may unpickle, and so run, what is stored. The code of the user's files runs when a replicate needs it."""
    if inputs := unpack_plain(packed, results):
        return inputs
    with _reading(), zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return _Unpickler(archive.read("inputs.pickle"), results).load()


def unpack_plain(packed: bytes, results: Path | None = None) -> Inputs | None:
    """The inputs, unless they are pickled. Nothing is run."""
    with _reading(), zipfile.ZipFile(io.BytesIO(packed)) as archive:
        if "inputs.pickle" in archive.namelist():
            return None
        members = {name: archive.read(name) for name in archive.namelist()}
        record = json.loads(members["study.json"])
    spec = sound_spec(record["spec"], _SUBJECT)
    functions = {
        place: UserFunction(_script(script, results), name) for place, (script, name) in record["functions"].items()
    }
    file = None
    if stored := record.get("file"):
        values = np.frombuffer(members["population.float64"], "<f8").astype(np.float64).reshape(-1, stored["rows"])
        levels = levels_from_json(stored["levels"])
        file = Table(dict(zip(stored["columns"], values, strict=True)), levels, np.array([0, stored["rows"]], np.int64))
    return Inputs(record["name"], record["text"], spec, functions, record["fingerprints"], file)


class _Inert:
    """Stands for a function, or for an option that a spec's text only names."""

    def __init__(self, name: str, signature: inspect.Signature | None = None) -> None:
        self.__name__ = self.__qualname__ = name
        self.__signature__ = signature or inspect.Signature()

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise StudyError("a stored function is not run for a description")


def inert_inputs(packed: bytes, text: str) -> Inputs:
    """With functions that cannot be called, to describe a run that stored no description. Nothing is run.

    They are from the archive or, where that is a pickle or is missing, from the spec's text.
    """
    inputs = (unpack_plain(packed) if packed else None) or _from_text(text)
    functions = {
        place: _Inert(place, _METHOD if place.startswith("methods.") else _signature(function))
        for place, function in inputs.functions.items()
    }
    return replace(inputs, functions=functions)


def _from_text(text: str) -> Inputs:
    """A spec that was a dict is JSON, with a name in angle brackets for each function."""

    def revive(table: dict[str, Any]) -> dict[str, Any]:
        matches = {key: re.fullmatch("<(.*)>", value) for key, value in table.items() if isinstance(value, str)}
        return table | {key: _Inert(match[1].rpartition(".")[2]) for key, match in matches.items() if match}

    try:
        document = json.loads(text, object_hook=revive)
    except ValueError:
        document = parse_toml(text, _SUBJECT)
    spec = sound_spec(plain(document, _SUBJECT), _SUBJECT)
    return Inputs("study", text, spec, names_used.code(spec), {}, None)


def _signature(function: Any) -> inspect.Signature | None:
    """The names of a function's arguments, as far as its source shows them."""
    if not isinstance(function, UserFunction):
        return None
    script = function.script
    for node in reversed(parse_code(script.sources[script.file], script.file).body):
        if isinstance(node, ast.FunctionDef) and node.name == function.name:
            names = [each.arg for each in (*node.args.args, *node.args.kwonlyargs)]
            return inspect.Signature(
                [inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY, default=None) for x in names]
            )
    return None
