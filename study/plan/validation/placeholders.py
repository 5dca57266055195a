"""Placeholders for the faulty parts of a spec, so that the rest of it can still be bound and checked."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from study.errors import StudyError
from study.plan import grid, names_used
from study.plan.inputs import Inputs
from study.process.process import Definition, Process
from study.spec.read import Place
from study.spec.schema import Spec

PARAMETER = 0.5
_VARIABLE = "uniform(0.25, 0.75)"
_SIZE = 120
_ROUNDS = 10


def one_cell(inputs: Inputs) -> Inputs:
    """Where the grid is faulty, one cell will do."""
    spec, given = inputs.spec, {"n": inputs.spec.parameters.get("n")}
    for dim, factor in spec.grid.items():
        for _, level in reversed(grid.levels(dim, factor)):
            given |= level
    given.pop("selection", None)
    try:
        given["n"] = grid.sample_size(given["n"])
    except StudyError:
        given["n"] = _SIZE
    return replace(inputs, spec=spec.model_copy(update={"grid": {name: [value] for name, value in given.items()}}))


def for_dropped(inputs: Inputs, dropped: Collection[Place]) -> tuple[Inputs, set[str]]:
    """Placeholders for what the schema refused or what could not be loaded, and their names."""
    spec, sections = inputs.spec, {place[0] for place in dropped}

    def names(*within: str) -> set[str]:
        return {place[1] for place in dropped if place[0] in within and len(place) > 1}

    unloaded = names_used.code(spec).keys() - inputs.functions.keys()
    constants = names("parameters", "grid") - {"n"}
    variables = names("variables") | {place.rpartition(".")[2] for place in unloaded if "variables." in place}
    if sections & {"population", "process", "units", "grid"} or {("variables",), ("parameters",)} & set(dropped):
        # Any name may have been defined there.
        variables |= names_used.variables(spec) - _defined(spec) - {*constants, "design"}
    update: dict[str, Any] = {
        "process": None if "process" in sections else spec.process,
        "parameters": spec.parameters | dict.fromkeys(constants, PARAMETER),
        "variables": spec.variables | dict.fromkeys(variables, _VARIABLE),
        "units": {
            k: v.model_copy(update={"variables": _without(v.variables, variables)}) for k, v in spec.units.items()
        },
        "methods": _without(spec.methods, {place.removeprefix("methods.").rpartition(".")[0] for place in unloaded}),
    }
    return replace(inputs, spec=spec.model_copy(update=update)), constants | variables | names("estimands")


def for_process(definition: Definition, spec: Spec, doubtful: set[str]) -> Process | None:
    """First only unknown names are made up, which keeps a variable's categories; then whole variables, which are
    added to `doubtful`."""
    known = _defined(spec) | set(definition.file.columns if definition.file is not None else ())
    unknown = {name for each in names_used.variable_expressions(spec) for name in each.names} - known
    parameters = {**definition.parameters, **dict.fromkeys(unknown, PARAMETER)}
    definition = replace(definition, parameters=parameters, observed={})
    for _ in range(_ROUNDS):
        try:
            return Process(definition)
        except StudyError as error:
            places = {problem.place for problem in getattr(error, "problems", ())}
        variables = {place.rpartition("variables.")[2] for place in places} & names_used.definitions(spec).keys()
        drawn = {name for name in definition.drawn if f"parameters.{name}" in places}
        if not variables | drawn:
            break
        doubtful |= variables | drawn
        definition = replace(
            definition,
            parameters=_without(definition.parameters, variables) | dict.fromkeys(drawn, PARAMETER),
            drawn=_without(definition.drawn, drawn),
            variables={**definition.variables, **dict.fromkeys(variables, _VARIABLE)},
            units={k: replace(v, variables=_without(v.variables, variables)) for k, v in definition.units.items()},
        )
    return None


def made_up(process: Process, spec: Spec, doubtful: set[str]) -> set[str]:
    """The names whose values rest on a placeholder."""
    names = doubtful | (process.parameters.keys() - _defined(spec))
    return names | process.descendants(k for k, v in process.variables.items() if k in names or v.reads & names)


def _defined(spec: Spec) -> set[str]:
    indices = filter(None, (units.index for units in spec.units.values()))
    return {*names_used.definitions(spec), *grid.places(spec), *spec.units, *indices}


def _without(table: Any, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in names}
