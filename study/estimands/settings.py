"""From `at` and `versus` to a grid of settings and its dimensions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from study import limits
from study.data.table import is_labelled, own_level
from study.errors import Problems, StudyError, suggest
from study.estimands.estimand import Setting
from study.expressions.evaluate import evaluate
from study.expressions.parse import parse
from study.process.process import Process
from study.regression.design import level_name


def require_variable(name: str, process: Process) -> None:
    if name not in process.names:
        raise StudyError(f"unknown variable {name!r}. {suggest(name, process.names)}")


def _number(value: Any, process: Process) -> Any:
    """A number or a list of them, from an expression of parameters if need be."""
    if isinstance(value, list):
        return [_number(each, process) for each in value]
    if not isinstance(value, str):
        return value
    expression = parse(value)
    if expression.is_random or expression.names & {*process.drawn, *process.names}:
        raise StudyError(f"a setting is the same for all rows and replicates, and {value!r} is not.")
    return np.asarray(evaluate(expression, process.parameters), np.float64).tolist()


def _values(name: str, given: Any, process: Process) -> tuple[Any, list[float]]:
    """The setting as the user would name it (a list if it is a dimension), and as the variable's column holds it."""
    require_variable(name, process)
    levels = process.levels.get(name)
    if levels is not None and is_labelled(levels):
        labels = [level_name(own_level(each, levels)) for each in (given if isinstance(given, list) else [given])]
        if unknown := [label for label in labels if label not in levels]:
            raise StudyError(f"{name} has no category {unknown[0]!r}. {suggest(unknown[0], map(str, levels))}")
        return (labels if isinstance(given, list) else labels[0]), [float(levels.index(each)) for each in labels]
    shown = _number(given, process)
    numbers = shown if isinstance(shown, list) else [shown]
    if not all(isinstance(each, int | float) and math.isfinite(each) for each in numbers):
        raise StudyError(f"must be a finite number or a flat list of them; it comes to {str(shown)[:60]}.")
    if len(set(numbers)) < len(numbers):
        raise StudyError("a value is listed twice; give each once.")
    if levels is not None and (unknown := [each for each in numbers if each not in levels]):
        raise StudyError(f"{name} cannot be {unknown[0]:g}; its values are {', '.join(map(level_name, levels[:20]))}.")
    return shown, [float(each) for each in numbers]


def lay_out(
    table: Mapping[str, Any], process: Process, problems: Problems
) -> tuple[dict[str, list[Any]], tuple[Setting, ...]]:
    """The dimensions, and each side's setting. Where both sides list values of a variable, they are paired."""
    coords: dict[str, list[Any]] = {}
    sides: list[dict[str, list[float]]] = []
    for key in ["at"] + ["versus"] * (table.get("versus") is not None):
        sides.append(dict(sides[0]) if sides else {})
        for name, given in table.get(key, {}).items():
            with problems.at(f"{key}.{name}"):
                shown, numbers = _values(name, given, process)
                if isinstance(shown, list) and len(coords.setdefault(name, shown)) != len(shown):
                    raise StudyError(
                        f"has {len(shown)} values to pair with the {len(coords[name])} in at; give as many, or one."
                    )
                sides[-1][name] = numbers
    shape = [len(values) for values in coords.values()]
    if math.prod(shape) > limits.QUANTITIES:
        problems.add("at", f"has {math.prod(shape):,} points; the limit is {limits.QUANTITIES:,}. Use a coarser grid.")
        return {}, ()
    places = dict(zip(coords, np.indices(shape).reshape(len(shape), math.prod(shape)), strict=True))

    def spread(name: str, numbers: list[float]) -> Any:
        return np.array(numbers)[places[name]] if len(numbers) > 1 else np.full(math.prod(shape), numbers[0])

    return coords, tuple({name: spread(name, numbers) for name, numbers in side.items()} for side in sides)
