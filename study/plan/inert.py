"""A stored plan in which the user's functions cannot be called, to describe a run that stored no description."""

import ast
import inspect
import json
import re
from dataclasses import replace
from typing import Any, NoReturn

from study.errors import Problems, StudyError
from study.plan import names_used
from study.plan.archive import unpack_plain
from study.plan.inputs import Inputs
from study.plan.plan import Plan
from study.spec.code import UserFunction, parse_code
from study.spec.document import parse_toml, plain
from study.spec.read import validate

_METHOD = inspect.signature(lambda data, **options: None)


class _Inert:
    """Stands for a function, or for an option that a spec's text only names."""

    def __init__(self, name: str, signature: inspect.Signature | None = None) -> None:
        self.__name__ = self.__qualname__ = name
        self.__signature__ = signature or inspect.Signature()

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise StudyError("a stored function is not run for a description")


def inert_plan(packed: bytes, text: str) -> Plan:
    """From the packed plan or, where that is a pickle or is missing, from the spec's text. Nothing is run."""
    inputs = (unpack_plain(packed) if packed else None) or _from_text(text)
    functions = {
        place: _Inert(place, _METHOD if place.startswith("methods.") else _signature(function))
        for place, function in inputs.functions.items()
    }
    return Plan(replace(inputs, functions=functions))


def _from_text(text: str) -> Inputs:
    """A spec that was a dict is JSON, with a name in angle brackets for each function."""

    def revive(table: dict[str, Any]) -> dict[str, Any]:
        matches = {key: re.fullmatch("<(.*)>", value) for key, value in table.items() if isinstance(value, str)}
        return table | {key: _Inert(match[1].rpartition(".")[2]) for key, match in matches.items() if match}

    subject = "The stored spec"
    problems = Problems()
    try:
        document = json.loads(text, object_hook=revive)
    except ValueError:
        document = parse_toml(text, subject)
    spec, _ = validate(plain(document, subject), problems)
    problems.raise_any(subject)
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
