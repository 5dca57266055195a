"""From a spec's `[estimands]` to Estimands, with every fault that shows without data."""

import graphlib
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from study import limits
from study.data.table import is_coded, is_labelled, own_level
from study.errors import InputError, Problem, Problems, StudyError, suggest
from study.estimands.estimand import Estimand, Intervention, find_reach
from study.estimands.truth.interventions import unit_effects
from study.estimands.truth.named_units import check_named_units
from study.expressions.evaluate import PerReplicate, check, evaluate
from study.expressions.parse import Expression, parse
from study.process.process import Process
from study.regression.design import level_name

_KINDS = ("mean", "probabilities", "coefficient", "parameter", "expression")
_OF_MEANS = ("at", "versus", "contrast", "hold", "over", "unit", "per")

Entry = Mapping[str, Any]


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
    process.require(name)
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


def _lay_out(
    table: Mapping[str, Any], process: Process, problems: Problems
) -> tuple[dict[str, list[Any]], tuple[Intervention, ...]]:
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


def _by_columns(table: Entry, process: Process, problems: Problems) -> Entry:
    """The entry with a vector's columns in its place. One value sets all those that are not set singly."""
    found = {**table, "hold": process.as_columns(table.get("hold", ()))}
    for key in table.keys() & {"at", "versus"}:
        whole = {name: value for name, value in table[key].items() if name in process.vectors}
        for name in (name for name, value in whole.items() if isinstance(value, list)):
            problems.add(
                f"{key}.{name}", f'is a vector. Give one value for all, or set a column, as in "{name}[1]" = 0.'
            )
        found[key] = {column: value for name, value in whole.items() for column in process.vectors[name]}
        found[key] |= {name: value for name, value in table[key].items() if name not in whole}
    problems.raise_any()
    return found


def _kind(table: Entry, problems: Problems) -> str:
    kinds = [kind for kind in _KINDS if kind in table]
    if len(kinds) > 1 or not (kinds or "truth" in table or "null" in table):
        found = f"it has {' and '.join(kinds)}" if kinds else "it has none"
        problems.add("", f"needs one of {', '.join(_KINDS)}, or else a truth or a null for a function; {found}.")
    elif not set(kinds) & {"mean", "probabilities"}:
        by_method = isinstance(table.get("truth"), Mapping)
        for key in (key for key in _OF_MEANS if key in table and not (key == "over" and by_method)):
            other = " or to a truth = { method = ... }" * (key == "over")
            problems.add(key, f"belongs to a mean or to probabilities{other}; remove it.")
    if "alternative" in table and "null" not in table:
        problems.add("alternative", "needs a null to be the alternative to, as in null = 0.")
    problems.raise_any()
    return kinds[0] if kinds else "stated"


def _formula(text: Any) -> Expression:
    expression = parse(str(text).replace("'", "") if isinstance(text, list) else str(text))
    if expression.is_random:
        raise StudyError("cannot draw random numbers. For a value that varies, declare a parameter with draw.")
    return expression


def _with_truth(estimand: Estimand, given: Any, process: Process) -> Estimand:
    if isinstance(given, Mapping):
        if estimand.kind == "stated":
            raise StudyError("a method's value needs something to estimate; add a coefficient, a mean or the like.")
        return replace(estimand, truth_method=given["method"])
    truth = _formula(given)
    if variables := truth.names & set(process.names):
        raise StudyError(f"{min(variables)} is a variable, and a truth is a number or an expression of parameters.")
    drawn = process.generate(1, 0).parameters if truth.names & set(process.drawn) else {}
    shape = check(truth, {**process.parameters, **{name: PerReplicate(each) for name, each in drawn.items()}}).shape
    if len(shape) == 1 and estimand.kind in ("parameter", "stated"):
        estimand = replace(estimand, coords={"element": list(range(1, shape[0] + 1))})
    if shape not in ((), estimand.shape, (estimand.size,)):
        wanted = f"one number or a list of {estimand.size}" if estimand.dims else "one number"
        raise StudyError(f"must be {wanted}; it has {' × '.join(map(str, shape))} values.")
    return replace(estimand, truth=truth)


def _true_outcomes(process: Process) -> dict[str, str]:
    """For each visible Y that records a hidden variable of its own kind, that one: _Y or, with the same categories,
    its only parent."""
    found = {}
    for name in process.visible:
        parents, levels = process.parents[name], process.levels.get(name)
        if process.levels.get(f"_{name}") == levels and f"_{name}" in process.ancestors(parents):
            found[name] = f"_{name}"
        elif levels and len(parents) == 1 and parents[0].startswith("_") and process.levels.get(parents[0]) == levels:
            found[name] = parents[0]
    return found


def _check_target(kind: str, target: str, process: Process) -> None:
    if target not in process.names and re.search(r"[<>=(*/+]", target):
        raise StudyError(f'must name a variable. Add one under [variables], as in Z = "{target}", and name that.')
    process.require(target)
    levels = process.levels.get(target)
    if kind == "probabilities" and levels is None:
        raise StudyError(f"{target} has no fixed set of categories. Ask for its mean, or declare its categories.")
    if kind == "mean" and is_labelled(levels) and not is_coded(levels) and len(levels or ()) <= 2:
        raise StudyError(f'{target} holds names, which have no mean. Ask for probabilities = "{target}".')


def _check_sides(estimand: Estimand, table: Entry, process: Process, problems: Problems) -> None:
    target, sides = estimand.target, estimand.sides
    for key, side in zip(("at", "versus"), sides, strict=False):
        if target in table.get(key, {}):
            problems.add(f"{key}.{target}", "is the outcome itself; set its causes instead.")
        elif process.opaque and process.given & {*side, *estimand.hold} and "truth" not in table:
            problems.add(key, "cannot set a variable inside a process that is one function. State the truth.")
    if len(sides) == 2 and all(np.array_equal(sides[0].get(name, ()), sides[1][name]) for name in sides[1]):
        problems.add("versus", "is the same setting as at, so the contrast is fixed. Give a variable another value.")
    if "contrast" in table and len(sides) < 2:
        problems.add("contrast", "needs a second setting to compare with, as in versus = { Z = 0 }.")
    for key, side in zip(("at", "versus"), sides, strict=False):
        visits = side.get(process.index or "", np.ones(1))
        if process.index in table.get(key, {}) and ((visits < 1) | (visits % 1 > 0)).any():
            problems.add(f"{key}.{process.index}", "picks the rows of that visit, so it is a whole number from 1 up.")
    for name in estimand.hold:
        with problems.at("hold"):
            process.require(name)
            if name == target or name in sides[-1] or not sides[-1]:
                raise StudyError(
                    f"cannot hold {name}: hold keeps a variable between those that at sets and the outcome."
                )


def _check_derivable(estimand: Estimand, table: Entry, process: Process, problems: Problems) -> None:
    target, named = estimand.target, set(estimand.sides[-1])
    if process.file is not None and not process.sites([target]) and (idle := named - process.ancestors([target])):
        problems.add(
            "truth",
            f"a file cannot say how {target} would respond to setting {min(idle)}. For a model's value in the whole "
            'file, write truth = { method = "NAME" } with the name of a method.',
        )
    if process.opaque and np.isnan(process.generate(1000, 0).own(target)).any():
        problems.add(
            "truth",
            f"the process's function leaves {target} missing in some rows, so its mean over all of them is not known. "
            "Return every value and hide some under [observed], or state the truth.",
        )
    if table.get("unit") == "typical":
        if not unit_effects(process, target) and not named & set(process.unit_level):
            problems.add(
                "unit", f"no hidden variable of a unit, such as _u, acts on {target}. Set the unit's effect in at."
            )
        elif estimand.over != "process" and (effects := unit_effects(process, target, named)):
            problems.add("unit", f"with over = {estimand.over!r}, say what is typical: at = {{ {min(effects)} = 0 }}.")


def _per(given: str | None, process: Process, problems: Problems) -> str | None:
    units = process.units.tiers
    if given is not None and given not in ("row", *units):
        choices = " or ".join(f'"{name}"' for name in ("row", *units)) + ", since the process has no [units]" * (
            not units
        )
        problems.add("per", f"says what counts once in the mean: {choices}; got {given!r}.")
    elif given in process.units.shared and not process.fixed_rows(given):
        problems.add(
            "per",
            f"{given} is crossed with {process.unit}, so its number of rows follows the whole sample. Write "
            f'per = "row" or per = "{process.unit}".',
        )
    return given if given in (None, "row") else "unit"


def _has_gaps(process: Process, target: str) -> bool:
    """Whether the target comes from columns of a file that lack some values."""
    columns = {} if process.file is None else process.file.columns
    return any(np.isnan(columns[name]).any() for name in process.ancestors([target]) & columns.keys())


def _finite_variables(estimand: Estimand, process: Process) -> frozenset[str] | None:
    """The variables whose values finite rows fix, if the truth is that of such rows.

    A file is its own population, whatever `over` says, but for the variables that are simulated anew.
    """
    if estimand.parts and estimand.truth is None and estimand.truth_method is None:
        kinds = {(part.over, part.finite_variables, part.is_census_fit) for part in estimand.parts.values()}
        return kinds.pop()[1] if len(kinds) == 1 else None
    if estimand.over == "sample":
        return frozenset(process.names)
    if not process.finite or process.replace:
        return None
    if process.file is None:
        return frozenset(process.names) if estimand.over == "population" else None
    fixed = frozenset(name for name in process.names if process.sources([name]) <= process.given)
    return fixed if estimand.has_truth else None


def _mean(name: str, kind: str, table: Entry, process: Process, problems: Problems) -> Estimand:
    target = table[kind]
    with problems.at(kind):
        _check_target(kind, target, process)
    table = _by_columns(table, process, problems)
    coords, sides = _lay_out(table, process, problems)
    problems.raise_any()
    if kind == "probabilities":
        if "category" in coords:
            problems.add("at.category", "cannot be a list here, since the categories' dimension has that name.")
        levels = process.levels[target]
        coords["category"] = [each if isinstance(each, str) or each % 1 else int(each) for each in levels]
    is_typical = unit_effects(process, target) and not unit_effects(process, target, sides[0])
    options = {
        "contrast": table.get("contrast", "difference"),
        "over": table.get("over", "process"),
        "unit": table.get("unit", "typical" if is_typical else "average"),
        "per": _per(table.get("per"), process, problems),
        "hold": tuple(sorted(set(table.get("hold", ())))),
        "lacks_outcomes": "truth" not in table and _has_gaps(process, target),
    }
    causes = process.ancestors([target], sides[0]).difference(sides[0])
    reassigned = frozenset(name for name in causes - process.given if process.variables[name].assigns)
    identity = {"kind": kind, "target": target, "sides": sides, "shape": list(map(len, coords.values())), **options}
    options["per_unit"] = table["per"] if options["per"] == "unit" else None
    if options["per_unit"] not in (None, process.unit):
        identity["per"] = [options["per_unit"]]
    reaches = tuple(find_reach(process, target, side, options["hold"]) for side in sides)
    sources = _true_outcomes(process)
    estimand = Estimand(
        name, kind, target, identity, coords, sides, reaches, true_outcomes=sources, reassigned=reassigned, **options
    )
    _check_sides(estimand, table, process, problems)
    check_named_units(estimand, table, process, problems)
    if "truth" not in table and not problems:
        _check_derivable(estimand, table, process, problems)
    return estimand


def _expression(name: str, table: Entry, process: Process, known: Mapping[str, Estimand]) -> Estimand:
    expression = _formula(table["expression"])
    parts = {each: known[each] for each in sorted(expression.names) if each in known}
    rest = expression.names - set(parts)
    constants = {each: process.parameters[each] for each in rest if each in process.parameters}
    if check(expression, constants, {}, expression.names - set(constants)).shape or not expression.names:
        raise StudyError("must give one number from other estimands or from a model's parameters.")
    coords: dict[str, list[Any]] = {}
    for part in parts.values():
        for dim, values in part.coords.items():
            if coords.setdefault(dim, values) != values:
                raise StudyError(f"reads estimands with different values of {dim}; give them the same.")
    coords = dict(sorted(coords.items(), key=lambda item: item[0] == "category"))
    identity = {"expression": expression.canonical, "constants": constants, "dims": list(coords)}
    identity["parts"] = {each: part.identity for each, part in parts.items()}
    estimand = Estimand(name, "expression", name, identity, coords, expression=expression, parts=parts)
    if estimand.size > limits.QUANTITIES or estimand.terms > limits.ESTIMAND_TERMS:
        raise StudyError(
            f"may have at most {limits.QUANTITIES:,} quantities, and read at most {limits.ESTIMAND_TERMS} estimands "
            "directly or through others. Simplify it."
        )
    return estimand


def _lacks_truth(estimand: Estimand, process: Process) -> str:
    """What the process has no value of, if anything."""
    if estimand.truth is not None or estimand.truth_method is not None or estimand.sides:
        return ""
    if estimand.expression is None:
        return estimand.target
    unknown = estimand.expression.names - {*estimand.parts, *process.parameters, *process.drawn}
    lacking = [name for name, part in estimand.parts.items() if _lacks_truth(part, process)]
    return next(iter(sorted(unknown) + lacking), "")


def _define(name: str, table: Entry, process: Process, known: Mapping[str, Estimand]) -> Estimand:
    problems = Problems()
    kind = _kind(table, problems)
    if kind in ("mean", "probabilities"):
        estimand = _mean(name, kind, table, process, problems)
    elif kind == "expression":
        with problems.at(kind):
            estimand = _expression(name, table, process, known)
        problems.raise_any()
    else:
        kind, target = kind.replace("coefficient", "parameter"), table.get(kind, name)
        estimand = Estimand(name, kind, target, {"kind": kind, "target": target})
    if "truth" in table:
        with problems.at("truth"):
            estimand = _with_truth(estimand, table["truth"], process)
    elif missing := _lacks_truth(estimand, process):
        if "null" not in table:
            hint = f" {suggest(missing, [*known, *process.parameters])}" if kind == "expression" else ""
            problems.add(
                "truth",
                f"is needed, since the process does not say what {missing} is.{hint} Give a number, an expression of "
                'parameters, or { method = "NAME" } for that method\'s value in the whole population.',
            )
        estimand = replace(estimand, has_truth=False)
    problems.raise_any()
    test = {"null": table.get("null"), "alternative": table.get("alternative", "two_sided")}
    overs = {part.over for part in estimand.parts.values()} if "truth" not in table else ()
    estimand = replace(estimand, over=table.get("over", min(overs, default="process")), **test)
    finite = _finite_variables(estimand, process)
    asked = {"size": estimand.size, "over": estimand.over, "finite": [finite is not None, estimand.is_census_fit]}
    return replace(estimand, identity={**estimand.identity, **test, **asked}, finite_variables=finite)


def define_estimands(tables: Mapping[str, Entry], process: Process) -> dict[str, Estimand]:
    """`tables` have passed the schema and hold only the keys that are set. Raises one InputError with all faults."""
    problems, found, reads = Problems(), dict[str, Estimand](), dict[str, list[str]]()
    tables = {name: {key: value for key, value in table.items() if value is not None} for name, table in tables.items()}
    for name, table in tables.items():
        with problems.at(f"{name}.expression"):
            names = parse(table["expression"]).names if "expression" in table else ()
            reads[name] = sorted(each for each in names if each in tables and each != name)
    try:
        order = list(graphlib.TopologicalSorter(reads).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise InputError(
            [Problem(f"reads itself, by {' → '.join(cycle)}; break the cycle.", f"{cycle[0]}.expression")]
        ) from None
    for name in order:
        if name in reads and all(each in found for each in reads[name]):
            with problems.at(name):
                found[name] = _define(name, tables[name], process, found)
    problems.raise_any()
    return {name: found[name] for name in tables}
