"""Find every fault of a spec before any work.

A fault must not hide the others, nor be reported again as its consequences. So stand-ins take the place of faulty
variables and parameters, and whatever is then said about one of those doubtful names is left out.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from study.errors import InputError, Problem, Problems, StudyError
from study.estimands.estimand import Estimand
from study.plan import grid, mentions, rules
from study.plan.grid import Cell
from study.plan.inputs import Inputs
from study.plan.setting import Setting
from study.process.definition import Definition
from study.process.process import Process
from study.spec.read import Place

_STAND_IN = "uniform(0.25, 0.75)"
_SHOWN = 5  # faults at one place
_ENOUGH = 200  # faulty cells, after which the rest would only repeat them


class _Findings:
    """Each fault with the cells in which it was found."""

    def __init__(self, doubtful: set[str]) -> None:
        self.doubtful, self.cells = doubtful, dict[Problem, list[Cell]]()

    @contextmanager
    def at(self, place: str, cell: Cell) -> Iterator[Problems]:
        problems = Problems()
        with problems.at(""):
            yield problems
        for problem in _listed(problems):
            if not self._follows(problem):
                whole = ".".join(filter(None, (place, problem.place)))
                self.cells.setdefault(replace(problem, place=whole), []).append(cell)

    def _follows(self, problem: Problem) -> bool:
        blamed = problem.source[slice(*problem.span)] if problem.span else problem.source
        words = (
            f"{re.split('Did you mean|Choose from', problem.message)[0]} {blamed} {problem.place.partition('.at.')[2]}"
        )
        return not self.doubtful.isdisjoint(re.findall(r"\w+(?:\.\w+)*", words))

    def report(self, checked: list[Cell], problems: Problems) -> None:
        shown: dict[tuple[str, Any], int] = {}
        for problem, cells in self.cells.items():
            spot = problem.place, problem.span
            shown[spot] = shown.get(spot, 0) + 1
            if shown[spot] <= _SHOWN:
                with problems.at(""):
                    raise InputError([replace(problem, message=problem.message + _where(problem, cells, checked))])


def _listed(problems: Problems) -> tuple[Problem, ...]:
    try:
        problems.raise_any()
    except InputError as error:
        return error.problems
    return ()


def _where(problem: Problem, cells: list[Cell], checked: list[Cell]) -> str:
    """The levels that the faulty cells share, and others do not."""
    first = cells[0].coords
    dims = [
        dim for dim in first if len({cell.coords[dim] for cell in cells}) < len({cell.coords[dim] for cell in checked})
    ]
    dims = [dim for dim in dims if not (dim == "selection" and problem.place.startswith("selection."))]
    return f" (At {', '.join(f'{dim} = {first[dim]}' for dim in dims)}.)" if dims else ""


def find_faults(inputs: Inputs, dropped: Collection[Place], problems: Problems, kept: int) -> dict[int, Setting]:
    """Add the faults to `problems`. Returns the first `kept` cells as they were bound, for a spec that has none."""
    spec = inputs.spec
    rules.check_methods(spec, dropped, problems)
    inputs, doubtful = _patched(_with_sound_grid(inputs, dropped, problems), dropped)
    if not (mentions.definitions(inputs.spec) or spec.process or spec.population.file or dropped):
        problems.add("variables", 'there are none. Describe the data under [variables], as in Y = "normal(0, 1)".')
        return {}
    cells, findings, settings = grid.lay_out(inputs.spec)[1], _Findings(doubtful), dict[int, Setting]()
    first: Setting | None = None
    is_whole = not dropped and len(inputs.spec.methods) == len(spec.methods)
    for count, cell in enumerate(cells, 1):
        setting = Setting(inputs, cell)
        if _check_cell(setting, findings, is_whole):
            first = first or setting
            _check_answers(setting, first, findings, is_whole)
        if count <= kept:
            settings[cell.index] = setting
        if sum(map(len, findings.cells.values())) > _ENOUGH and count >= len(cells) // len(grid.schemes(spec)):
            break
    findings.report(cells[:count], problems)
    if first is not None:
        rules.check_dimensions(spec, first.estimands, problems)
        if not dropped:
            rules.check_labels(spec, first.process.names, first.process.levels, problems)
    if first is not None and not problems:
        rules.check_grid_is_used(inputs, problems)
        sizes = [first.estimands[name].size for method in spec.methods for name in first.answers(method)]
        rules.check_size(spec, len(cells), sum(sizes), problems)
    return settings


def _with_sound_grid(inputs: Inputs, dropped: Collection[Place], problems: Problems) -> Inputs:
    """If the grid is faulty, one of its cells will do to check the rest of the spec."""
    spec, found = inputs.spec, Problems()
    grid.check_grid(spec, found)
    with problems.at(""):
        lost = any(place[0] == "grid" or (len(place) == 1 and place[0].lower() == "n") for place in dropped)
        raise InputError([each for each in _listed(found) if not (lost and "is needed" in each.message)])
    if not found:
        return inputs
    given = {
        name: value
        for dim, factor in spec.grid.items()
        for _, level in grid.levels(dim, factor[:1] if isinstance(factor, list) else factor)
        for name, value in level.items()
    }
    try:
        given["n"] = grid.sample_size(given.get("n", spec.parameters.get("n")))
    except StudyError:
        given["n"] = 120
    return replace(inputs, spec=spec.model_copy(update={"grid": {name: [value] for name, value in given.items()}}))


def _patched(inputs: Inputs, dropped: Collection[Place]) -> tuple[Inputs, set[str]]:
    """The inputs with stand-ins for what the schema refused or could not be loaded, and the names of those."""
    spec, sections = inputs.spec, {place[0] for place in dropped}
    constants = {place[1] for place in dropped if place[0] in ("parameters", "grid") and len(place) > 1} - {"n"}
    variables = {place[1] for place in dropped if place[0] == "variables" and len(place) > 1}
    variables |= {
        place.rpartition(".")[2]
        for place in mentions.code(spec).keys() - inputs.functions.keys()
        if "variables." in place
    }
    update: dict[str, Any] = {}
    if sections & {"population", "process", "units", "grid"} or {("variables",), ("parameters",)} & set(dropped):
        variables |= mentions.variables(spec) - {
            *mentions.definitions(spec),
            *grid.places(spec),
            *spec.units,
            *constants,
            "design",
        }
        update["process"] = None if "process" in sections else spec.process
    update["parameters"] = spec.parameters | dict.fromkeys(constants, 0.5)
    update["variables"] = spec.variables | dict.fromkeys(variables, _STAND_IN)
    update["units"] = {
        name: units.model_copy(update={"variables": {k: v for k, v in units.variables.items() if k not in variables}})
        for name, units in spec.units.items()
    }
    update["methods"] = {
        name: method
        for name, method in spec.methods.items()
        if method.formula is not None or {f"methods.{name}.function", f"methods.{name}.model"} & inputs.functions.keys()
    }
    lost = {place[1] for place in dropped if place[0] == "estimands" and len(place) > 1}
    return replace(inputs, spec=spec.model_copy(update=update)), constants | variables | lost


def _check_cell(setting: Setting, findings: _Findings, is_whole: bool) -> bool:
    """Whether there is a process, or a stand-in for it, that methods and estimands can be bound to."""
    cell, spec = setting.cell, setting.inputs.spec
    with findings.at("", cell) as problems:
        setting.parameters = setting.resolve(problems)
    faulty = {*spec.parameters, *cell.given} - set(setting.parameters)
    setting.parameters.fixed |= dict.fromkeys(faulty, 0.5)
    findings.doubtful |= faulty
    process, definition = None, setting.definition()
    with findings.at("", cell):
        process = Process(definition)
    is_sound = process is not None and is_whole and not findings.doubtful
    if (process := process or _stand_in(definition, setting, findings.doubtful)) is None:
        return False
    setting.process = process
    with findings.at(f"selection.{cell.selection}", cell):
        sampler = setting.sampler
    if is_sound and "sampler" in vars(setting):
        with findings.at("", cell):
            _pilot(sampler, cell)
    setting.estimands = _sound_estimands(setting, findings)
    return True


def _pilot(sampler: Any, cell: Cell) -> None:
    try:
        sampler.check()
    except InputError as error:
        own = [
            p if "." in p.place else replace(p, place=f"selection.{cell.selection}.{p.place}".rstrip("."))
            for p in error.problems
        ]
        raise InputError(own) from None


def _stand_in(definition: Definition, setting: Setting, doubtful: set[str]) -> Process | None:
    """First only unknown names are made up, which keeps a variable's categories; then whole variables."""
    spec = setting.inputs.spec
    known = {
        *mentions.definitions(spec),
        *setting.parameters,
        *spec.units,
        *(units.index for units in spec.units.values()),
    }
    known |= set(definition.file.columns) if definition.file is not None else set()
    unknown = {name for each in mentions.variable_expressions(spec) for name in each.names} - known
    definition = replace(definition, parameters={**definition.parameters, **dict.fromkeys(unknown, 0.5)}, observed={})
    for _ in range(10):
        try:
            return Process(definition)
        except StudyError as error:
            places = {problem.place for problem in getattr(error, "problems", ())}
        variables = {
            name for name in mentions.definitions(spec) if any(p.endswith(f"variables.{name}") for p in places)
        }
        drawn = {name for name in definition.drawn if f"parameters.{name}" in places}
        if not variables | drawn:
            return None
        doubtful |= variables | drawn
        definition = replace(
            definition,
            parameters={k: v for k, v in definition.parameters.items() if k not in variables}
            | dict.fromkeys(drawn, 0.5),
            drawn={name: text for name, text in definition.drawn.items() if name not in drawn},
            variables={**definition.variables, **dict.fromkeys(variables, _STAND_IN)},
            units={
                name: replace(units, variables={k: v for k, v in units.variables.items() if k not in variables})
                for name, units in definition.units.items()
            },
        )
    return None


def _sound_estimands(setting: Setting, findings: _Findings) -> dict[str, Estimand]:
    names = list(setting.inputs.spec.estimands)
    while True:
        try:
            return setting.define_estimands(names)
        except InputError as error:
            with findings.at("estimands", setting.cell):
                raise
            faulty = {name for name in names if any(f"{p.place}.".startswith(f"{name}.") for p in error.problems)}
        findings.doubtful |= {
            name for name in faulty if any(name in each.names for each in mentions.expressions(setting.inputs.spec))
        }
        names = [name for name in names if name not in faulty] if faulty else []


def _follows_draws(setting: Setting, method: str) -> bool:
    if not setting.has_bound(method):
        return False
    bound = setting.method(method)
    return bound.follows_draws or setting.process.follows_drawn(bound.variables)


def _check_answers(setting: Setting, first: Setting, findings: _Findings, is_whole: bool) -> None:
    spec, cell, obstacles = setting.inputs.spec, setting.cell, dict[str, dict[str, str | None]]()
    for name in spec.methods:
        with findings.at(f"methods.{name}", cell):
            setting.method(name)
            obstacles[name] = {estimand: setting.obstacle(name, estimand) for estimand in setting.estimands}
    is_whole = is_whole and len(obstacles) == len(spec.methods)
    with findings.at("", cell) as problems:
        for name, estimand in setting.estimands.items():
            if name in first.estimands and estimand.coords != first.estimands[name].coords:
                problems.add(
                    f"estimands.{name}",
                    "its dimensions differ between cells, and results need the same in all. Keep its categories and "
                    "the lists in `at` out of the grid, or write a spec for each.",
                )
            if why := obstacles.get(estimand.truth_method or "", {}).get(name):
                problems.add(f"estimands.{name}.truth", f"the method {estimand.truth_method} cannot give it: {why}")
            if estimand.truth_method and (estimand.over == "sample" or _follows_draws(setting, estimand.truth_method)):
                problems.add(
                    f"estimands.{name}.truth",
                    "a method's value is that in one whole population, so it cannot follow a drawn parameter or "
                    "each sample. State the truth, or vary the parameter in the grid.",
                )
            asked = {m: found[name] for m, found in obstacles.items() if name in (spec.methods[m].estimands or [name])}
            if is_whole and obstacles and all(asked.values()) and not any(spec.methods[m].estimands for m in asked):
                whys = " ".join(f"Not {method}: {why}" for method, why in list(asked.items())[:3])
                if asked:
                    problems.add(f"estimands.{name}", f"no method can answer it. {whys}")
        for method, found in obstacles.items():
            listed = spec.methods[method].estimands
            for name in listed or (first.answers(method) if setting is not first and first.has_bound(method) else ()):
                if why := found.get(name):
                    problems.add(f"methods.{method}" + ".estimands" * bool(listed), f"it cannot answer {name}: {why}")
            if (
                not listed
                and found
                and len(found) == len(spec.estimands)
                and all(found.values())
                and is_whole
                and len(obstacles) > 1
            ):
                name, why = next(iter(found.items()))
                problems.add(f"methods.{method}", f"it can answer no estimand. Not {name}: {why}")
