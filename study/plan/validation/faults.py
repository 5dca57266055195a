"""Find every fault of a spec before any work.

A fault must not hide the others, nor be reported again as its consequences. So placeholders take the place of faulty
variables and parameters, and whatever is then said about one of those doubtful names is left out.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from study.data.vectors import stem
from study.errors import InputError, Problem, Problems, StudyError
from study.estimands.estimand import Estimand
from study.plan import grid, names_used
from study.plan.bound_cell import BoundCell
from study.plan.grid import Cell
from study.plan.inputs import Inputs
from study.plan.validation import rules
from study.plan.validation.units import check_units
from study.process.process import Definition, Process
from study.spec.read import Place
from study.spec.schema import Spec

_SHOWN = 5  # faults at one place
_ENOUGH = 1000  # faults in all cells together, after which the rest would only repeat them
_PARAMETER = 0.5  # the placeholders for a parameter, a variable and n
_VARIABLE = "uniform(0.25, 0.75)"
_SIZE = 120
_ROUNDS = 10


class _CellFaults:
    """Each fault with the cells in which it was found."""

    def __init__(self, doubtful: set[str]) -> None:
        self.doubtful = doubtful
        self.cells: dict[Problem, list[Cell]] = {}
        self.tried: set[int] = set()  # the cells whose trial rows are sound, and rest on no placeholder

    @contextmanager
    def at(self, place: str, cell: Cell) -> Iterator[Problems]:
        problems = Problems()
        with problems.at(""):
            yield problems
        for problem in problems:
            if not self._follows(problem):
                full_place = ".".join(filter(None, (place, problem.place)))
                self.cells.setdefault(replace(problem, place=full_place), []).append(cell)

    def _follows(self, problem: Problem) -> bool:
        blamed = problem.source[slice(*problem.span)] if problem.span else problem.source
        cause = re.split("Did you mean|Choose from", problem.message)[0]
        variable = problem.place.partition(".at.")[2]
        return not self.doubtful.isdisjoint(re.findall(r"\w+(?:\.\w+)*", f"{cause} {blamed} {variable}"))

    def report(self, checked: list[Cell], problems: Problems) -> None:
        shown: dict[tuple[str, Any], int] = {}
        for problem, cells in self.cells.items():
            spot = problem.place, problem.span
            shown[spot] = shown.get(spot, 0) + 1
            if shown[spot] <= _SHOWN:
                problems.extend([replace(problem, message=problem.message + _where(problem, cells, checked))])


def _where(problem: Problem, cells: list[Cell], checked: list[Cell]) -> str:
    """The levels that the faulty cells share, and others do not."""
    first = cells[0].coords
    dims = [dim for dim in first if len({c.coords[dim] for c in cells}) < len({c.coords[dim] for c in checked})]
    dims = [dim for dim in dims if not (dim == "selection" and problem.place.startswith("selection."))]
    return f" (At {', '.join(f'{dim} = {first[dim]}' for dim in dims)}.)" if dims else ""


def find_faults(inputs: Inputs, dropped: Collection[Place], problems: Problems, kept: int) -> dict[int, BoundCell]:
    """Add the faults to `problems`. Returns the first `kept` cells as they were bound, for a spec that has none."""
    spec = inputs.spec
    rules.check_methods(spec, dropped, problems)
    if not _is_grid_sound(spec, dropped, problems):
        inputs = _one_cell(inputs)
    inputs, doubtful = _placeholders_for_dropped(inputs, dropped)
    if not (names_used.definitions(inputs.spec) or spec.process or spec.population.file or dropped):
        problems.add("variables", 'there are none. Describe the data under [variables], as in Y = "normal(0, 1)".')
        return {}
    _, cells = grid.lay_out(inputs.spec)
    faults = _CellFaults(doubtful)
    bound_cells: dict[int, BoundCell] = {}
    first: BoundCell | None = None
    is_complete = not dropped and len(inputs.spec.methods) == len(spec.methods)
    for count, cell in enumerate(cells, 1):
        bound = BoundCell(inputs, cell)
        if _check_process(bound, faults):
            first = first or bound
            bound.estimands = _sound_estimands(bound, faults)
            _check_pairs(bound, first, faults, is_complete)
        if count <= kept:
            bound_cells[cell.index] = bound
        if sum(map(len, faults.cells.values())) > _ENOUGH:
            break
    faults.report(cells[:count], problems)
    if first is not None:
        rules.check_dimensions(spec, first.estimands, problems)
        if not dropped:
            rules.check_labels(spec, first.process.names, first.process.levels, problems)
        if not problems:
            rules.check_grid_is_used(inputs, problems)
            sizes = [first.estimands[name].size for method in spec.methods for name in first.estimands_of(method)]
            rules.check_size(spec, len(cells), sum(sizes), problems)
    return bound_cells


def _is_grid_sound(spec: Spec, dropped: Collection[Place], problems: Problems) -> bool:
    found = Problems()
    grid.check_grid(spec, found)
    is_reported = any(place[0] in ("grid", "n", "N") for place in dropped)
    problems.extend(each for each in found if not (is_reported and "is needed" in each.message))
    return not found


def _check_process(bound: BoundCell, faults: _CellFaults) -> bool:
    """Whether there is a process, or a placeholder for it, that methods and estimands can be bound to."""
    cell, spec = bound.cell, bound.inputs.spec
    with faults.at("", cell) as problems:
        bound.parameters = bound.resolve(problems)
    faulty = {*spec.parameters, *cell.given} - set(bound.parameters)
    bound.parameters.fixed |= dict.fromkeys(faulty, _PARAMETER)
    faults.doubtful |= faulty
    process, definition = None, bound.definition()
    with faults.at("", cell):
        process = Process(definition)
    if (process := process or _placeholder_process(definition, spec, faults.doubtful)) is None:
        return False
    bound.process, sampler = process, None
    with faults.at(f"selection.{cell.selection}", cell):
        sampler = bound.sampler
    if sampler is not None:
        made_up = _made_up(process, spec, faults.doubtful)
        with faults.at("", cell) as problems:
            problems.extend(_trial_faults(bound, made_up))
        if not problems and not made_up:
            faults.tried.add(cell.index)
    return True


def _trial_faults(bound: BoundCell, made_up: set[str]) -> Iterator[Problem]:
    """Those that show in trial rows, such as a negative sd or a scheme that can never fill n."""
    found = Problems()
    with found.at(""):
        bound.sampler.check()
    for problem in found:
        if "." in problem.place:
            if problem.place.rpartition("variables.")[2] not in made_up:
                yield problem
        elif made_up.isdisjoint(names_used.scheme_names(bound.scheme)):
            yield replace(problem, place=f"selection.{bound.cell.selection}.{problem.place}".rstrip("."))


def _sound_estimands(bound: BoundCell, faults: _CellFaults) -> dict[str, Estimand]:
    spec = bound.inputs.spec
    names = list(spec.estimands)
    while True:
        try:
            return bound.define_estimands(names)
        except InputError as error:
            with faults.at("estimands", bound.cell):
                raise
            faulty = {name for name in names if any(f"{p.place}.".startswith(f"{name}.") for p in error.problems)}
        read = {
            name for each in names_used.parsed(e.expression for e in spec.estimands.values()) for name in each.names
        }
        faults.doubtful |= faulty & read
        names = [name for name in names if name not in faulty] if faulty else []


def _check_pairs(bound: BoundCell, first: BoundCell, faults: _CellFaults, is_complete: bool) -> None:
    """Only where every method is sound can it be a fault that none answers an estimand."""
    methods = bound.inputs.spec.methods
    obstacles: dict[str, dict[str, str | None]] = {}
    for name in methods:
        with faults.at(f"methods.{name}", bound.cell):
            method = bound.method(name)
            obstacles[name] = {key: method.obstacle(estimand) for key, estimand in bound.estimands.items()}
    with faults.at("", bound.cell) as problems:
        rules.check_estimands(bound, first, obstacles, problems)
        if bound.cell.index in faults.tried:
            rules.check_design_weights(bound, obstacles, problems)
        rules.check_derived_truths(bound, obstacles, problems)
        check_units(bound, obstacles, problems)
        rules.check_listed(bound, first, obstacles, problems)
        if is_complete and len(obstacles) == len(methods):
            rules.check_unpaired(bound, obstacles, problems)


# Placeholders for the faulty parts of a spec, so that the rest of it can still be bound and checked.


def _one_cell(inputs: Inputs) -> Inputs:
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


def _placeholders_for_dropped(inputs: Inputs, dropped: Collection[Place]) -> tuple[Inputs, set[str]]:
    """Placeholders for what the schema refused or what could not be loaded, and their names."""
    spec, sections = inputs.spec, {place[0] for place in dropped}

    def names(*within: str) -> set[str]:
        return {place[1] for place in dropped if place[0] in within and len(place) > 1}

    unloaded = names_used.code(spec).keys() - inputs.functions.keys()
    constants = names("parameters", "grid") - {"n"}
    variables = names("variables") | {place.rpartition(".")[2] for place in unloaded if "variables." in place}
    if sections & {"population", "process", "units", "grid"} or {("variables",), ("parameters",)} & set(dropped):
        # Any name may have been defined there.
        defined = _defined(spec) | {*constants, "design"}
        variables |= {name for name in names_used.variables(spec) if defined.isdisjoint([name, stem(name)])}
    update: dict[str, Any] = {
        "process": None if "process" in sections else spec.process,
        "parameters": spec.parameters | dict.fromkeys(constants, _PARAMETER),
        "variables": spec.variables | dict.fromkeys(variables, _VARIABLE),
        "units": {
            k: v.model_copy(update={"variables": _without(v.variables, variables)}) for k, v in spec.units.items()
        },
        "methods": _without(spec.methods, {place.removeprefix("methods.").rpartition(".")[0] for place in unloaded}),
    }
    return replace(inputs, spec=spec.model_copy(update=update)), constants | variables | names("estimands")


def _placeholder_process(definition: Definition, spec: Spec, doubtful: set[str]) -> Process | None:
    """First only unknown names are made up, which keeps a variable's categories; then whole variables, which are
    added to `doubtful`."""
    known = _defined(spec) | set(definition.file.columns if definition.file is not None else ())
    unknown = {name for each in names_used.parsed(names_used.definitions(spec).values()) for name in each.names} - known
    unknown = {name for name in unknown if stem(name) not in known}
    parameters = {**definition.parameters, **dict.fromkeys(unknown, _PARAMETER)}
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
            parameters=_without(definition.parameters, variables) | dict.fromkeys(drawn, _PARAMETER),
            drawn=_without(definition.drawn, drawn),
            variables={**definition.variables, **dict.fromkeys(variables, _VARIABLE)},
            units={k: replace(v, variables=_without(v.variables, variables)) for k, v in definition.units.items()},
        )
    return None


def _made_up(process: Process, spec: Spec, doubtful: set[str]) -> set[str]:
    """The names whose values rest on a placeholder."""
    defined = _defined(spec)
    names = doubtful | {name for name in process.parameters if defined.isdisjoint([name, stem(name)])}
    return names | process.descendants(k for k, v in process.variables.items() if k in names or v.reads & names)


def _defined(spec: Spec) -> set[str]:
    indices = filter(None, (units.index for units in spec.units.values()))
    return {*names_used.definitions(spec), *grid.places(spec), *spec.units, *indices}


def _without(table: Any, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in names}
