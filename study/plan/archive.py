"""A Plan's inputs as one zip file, which is stored with the results so that they outlive the spec's own files."""

import io
import json
import zipfile
from dataclasses import asdict
from typing import Any

import numpy as np

from study.data.table import Table, levels_from_json, levels_to_json
from study.errors import Problems, StudyError
from study.plan.inputs import Inputs
from study.plan.plan import Plan, unpickle
from study.spec.code import Script, UserFunction
from study.spec.read import validate


def _members(inputs: Inputs) -> dict[str, bytes]:
    """Only a dict with callables, or with options that JSON cannot hold, is pickled."""
    files = {place: each for place, each in inputs.functions.items() if isinstance(each, UserFunction)}
    document = inputs.spec.model_dump(exclude_unset=True) if len(files) == len(inputs.functions) else None
    if document is None or not _survives_json(document):
        return {"inputs.pickle": inputs.pickled()}
    record: dict[str, Any] = {
        "name": inputs.name,
        "text": inputs.text,
        "spec": document,
        "fingerprints": inputs.fingerprints,
    }
    record["functions"] = {place: [asdict(each.script), each.name] for place, each in files.items()}
    members = {}
    if inputs.file is not None:
        levels = levels_to_json(inputs.file.levels)
        record["file"] = {"columns": list(inputs.file.columns), "levels": levels, "rows": inputs.file.rows}
        members["population.float64"] = b"".join(each.astype("<f8").tobytes() for each in inputs.file.columns.values())
    return {"study.json": json.dumps(record).encode(), **members}


def pack(inputs: Inputs) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _members(inputs).items():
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
        if "inputs.pickle" in members:
            return unpickle(members["inputs.pickle"])
        record = json.loads(members["study.json"])
    except Exception as error:
        raise StudyError(
            f"The stored spec cannot be read ({type(error).__name__}: {error}). Run the study again."
        ) from error
    problems = Problems()
    spec, _ = validate(record["spec"], problems)
    problems.raise_any("The stored spec")
    functions = {place: UserFunction(Script(**script), name) for place, (script, name) in record["functions"].items()}
    file = None
    if stored := record.get("file"):
        values = np.frombuffer(members["population.float64"], "<f8").astype(np.float64).reshape(-1, stored["rows"])
        levels = levels_from_json(stored["levels"])
        file = Table(dict(zip(stored["columns"], values, strict=True)), levels, np.array([0, stored["rows"]], np.int64))
    return Plan(Inputs(record["name"], record["text"], spec, functions, record["fingerprints"], file))
