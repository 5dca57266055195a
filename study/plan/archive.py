"""A Plan's inputs as one zip file, which is stored with the results so that they outlive the spec's own files."""

import io
import json
import pickle
import zipfile
from dataclasses import asdict
from typing import Any

import cloudpickle
import numpy as np

from study.data.table import Table
from study.errors import Problems, StudyError
from study.plan.inputs import Inputs
from study.plan.plan import Plan
from study.spec.code import Script, UserFunction
from study.spec.read import validate


def pack(inputs: Inputs) -> bytes:
    """Only what JSON cannot hold is pickled: the callables and the like of a spec that was given as a dict."""
    files = {place: each for place, each in inputs.functions.items() if isinstance(each, UserFunction)}
    objects = {place: each for place, each in inputs.functions.items() if place not in files}
    record: dict[str, Any] = {"name": inputs.name, "text": inputs.text, "fingerprints": inputs.fingerprints}
    record["functions"] = {place: [asdict(each.script), each.name] for place, each in files.items()}
    members, document = {}, inputs.spec.model_dump(exclude_unset=True)
    if objects or not _survives_json(document):
        members["objects.pickle"] = cloudpickle.dumps((document, objects))
    else:
        record["spec"] = document
    if inputs.file is not None:
        record["file"] = {"columns": list(inputs.file.columns), "levels": inputs.file.levels, "rows": inputs.file.rows}
        members["population.float64"] = b"".join(each.astype("<f8").tobytes() for each in inputs.file.columns.values())
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"study.json": json.dumps(record).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()


def _survives_json(document: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(document)) == document)
    except (TypeError, ValueError):
        return False


def unpack(packed: bytes) -> Plan:
    """No code of the user's files runs until a replicate needs it."""
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        record = json.loads(members["study.json"])
        document, functions = pickle.loads(members["objects.pickle"]) if "spec" not in record else (record["spec"], {})
    except Exception as error:
        raise StudyError(
            f"The stored spec cannot be read ({type(error).__name__}: {error}). Run the study again."
        ) from error
    problems = Problems()
    spec, _ = validate(document, problems)
    problems.raise_any("The stored spec")
    functions |= {place: UserFunction(Script(**script), name) for place, (script, name) in record["functions"].items()}
    file = None
    if stored := record.get("file"):
        values = np.frombuffer(members["population.float64"], "<f8").astype(np.float64).reshape(-1, stored["rows"])
        levels = {name: tuple(each) for name, each in stored["levels"].items()}
        file = Table(dict(zip(stored["columns"], values, strict=True)), levels, np.array([0, stored["rows"]], np.int64))
    return Plan(Inputs(record["name"], record["text"], spec, functions, record["fingerprints"], file))
