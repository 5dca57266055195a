"""Hashes of exactly what a cell's numbers depend on, under which they are stored.

The names of schemes and methods are not among those things, nor are the expressions of variables that a method neither
reads nor is selected by: each variable has a random stream of its own.
"""

import inspect
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from study.digest import digest
from study.errors import StudyError
from study.expressions.parse import Expression, parse
from study.methods.method import Meanings
from study.plan.bound_cell import BoundCell
from study.plan.names_used import definitions

# Raise this with any change to the package that changes a replicate's numbers.
ALGORITHM = 4


class Key(str):
    """A hash, with the `places` in the spec of the user's functions behind it, which no hash can wholly describe."""

    places: tuple[str, ...]

    @classmethod
    def of(cls, text: str, places: Iterable[str]) -> "Key":
        key = cls(text)
        key.places = tuple(dict.fromkeys(places))
        return key


def _key(bound: BoundCell, *parts: Any) -> Key:
    return Key.of(digest(*parts), _places(parts) if bound.inputs.functions else ())


def _places(part: Any) -> Iterator[str]:
    """Those of the keys within a part, in an order that their hash fixes."""
    if isinstance(part, Key):
        yield from part.places
    elif isinstance(part, dict | list | tuple):
        for item in [part[name] for name in sorted(part, key=str)] if isinstance(part, dict) else part:
            yield from _places(item)


def _code(bound: BoundCell, place: str) -> Key:
    return Key.of(bound.inputs.fingerprints[place], [place])


def _function(bound: BoundCell, place: str) -> list[Any]:
    """A function of the process, with the parameters that it is given."""
    named = inspect.signature(bound.inputs.functions[place]).parameters
    values = {name: bound.parameters.value(name) for name in bound.parameters if name in named}
    return [_code(bound, place), values]


def _process(bound: BoundCell, names: Iterable[str]) -> dict[str, Any]:
    """The part of the process that makes these variables."""
    inputs = bound.inputs
    process = bound.process
    resolved = bound.parameters.resolved
    spec = inputs.spec
    defined = definitions(spec)
    found: dict[str, Any] = {"algorithm": ALGORITHM, "seed": spec.seed, "size": spec.population.size}
    unit_of = {name: unit for unit, units in spec.units.items() for name in units.variables}
    for unit in process.units.tiers:
        units = spec.units[unit]
        own = [unit, resolved(units.rows or "1"), units.index]
        if units.count is None:
            found["units"] = own
        else:
            found.setdefault("inner units", []).append([*own, units.within, resolved(units.count)])
    names = [*names, *process.count_causes]
    if spec.process:
        found["function"] = [_function(bound, "process.function"), spec.process.categories]
    if inputs.file is not None:
        found["file"] = [inputs.file.rows, spec.population.replace]
    variables = found["variables"] = {}
    for name in process.ancestors(set(names) & set(process.names)):
        given, owner = defined.get(name), unit_of.get(name)
        place = "variables" if owner is None else f"units.{owner}.variables"
        tier = owner is not None if owner in (None, process.unit) else owner
        if given is None:
            variables[name] = inputs.column_digests.get(name)
        elif isinstance(given, str):
            variables[name] = [tier, resolved(given)]
        else:
            variables[name] = [tier, _function(bound, f"{place}.{name}"), given.categories]
    return found


def _sample(bound: BoundCell, seen: Collection[str]) -> list[Any]:
    """What a method that reads these variables gets in a replicate."""
    scheme = bound.scheme
    resolved = bound.parameters.resolved
    observed = {name: parse(text) for name, text in bound.inputs.spec.observed.items() if name in seen}
    weight, shares = (text and parse(text) for text in (scheme.weight, scheme.shares))
    names = {*seen, scheme.by or ""}.union(*(each.names for each in (weight, shares, *observed.values()) if each))
    selection = [weight and resolved(weight), scheme.by, shares and resolved(shares)]
    masks = {name: resolved(expression) for name, expression in observed.items()}
    return [_process(bound, names), bound.cell.n, selection, masks, bound.sampler.key]


def _method(bound: BoundCell, name: str) -> list[Any]:
    """A method, whatever rows it is given."""

    def expression(text: str | Expression) -> Any:
        try:
            return bound.parameters.resolved(text)
        except StudyError:  # It is the name of a column, such as `survey weight`.
            return text

    def code(option: str) -> str:
        place = f"methods.{name}.{option}"
        return _code(bound, place) if place in bound.inputs.functions else bound.inputs.fingerprints[place]

    return bound.method(name).identity(Meanings(expression, bound.parameters.value, code))


def process_key(bound: BoundCell, names: Iterable[str]) -> Key:
    return _key(bound, _process(bound, names))


def fit_key(bound: BoundCell, method: str) -> Key:
    return _key(bound, _sample(bound, bound.method(method).variables), _method(bound, method))


def estimate_key(bound: BoundCell, method: str, name: str, fit: Key) -> Key:
    """A truth that varies by replicate is stored with the estimates, and so is a part of their key."""
    truth = truth_key(bound, name) if bound.truths.varies(name) else None
    return _key(bound, fit, bound.method(method).question(bound.estimands[name]), truth)


def truth_key(bound: BoundCell, name: str) -> Key:
    estimand = bound.estimands[name]
    parts: list[Any] = [ALGORITHM, {k: v for k, v in estimand.identity.items() if k not in ("null", "alternative")}]
    if estimand.truth is not None:
        parts.append(bound.parameters.resolved(estimand.truth))
    elif source := estimand.truth_method:
        method = bound.method(source)
        parts += [_process(bound, method.variables), _method(bound, source), method.question(estimand)]
        parts.append(method.corrections(bound.process, bound.sampling_causes))
        parts.append(bound.process.key if bound.process.finite else None)
    elif estimand.expression is not None:
        parts += [
            bound.parameters.resolved(estimand.expression),
            [truth_key(bound, part) for part in estimand.parts],
        ]
    elif estimand.sides:
        names = [estimand.target, *estimand.hold]
        parts += [estimand.hold, _sample(bound, names) if estimand.over != "process" else _process(bound, names)]
    return _key(bound, parts)
