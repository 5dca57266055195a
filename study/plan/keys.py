"""Hashes of exactly what a cell's numbers depend on, under which they are stored.

The names of schemes and methods are not among those things, nor are the expressions of variables that a method neither
reads nor is selected by: each variable has a random stream of its own.
"""

import inspect
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from study.digest import digest
from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.expressions.parse import parse
from study.methods.formula import FormulaMethod
from study.plan.names_used import definitions, method_texts
from study.plan.population_truth import corrections
from study.regression.formula import Factor, Terms

if TYPE_CHECKING:
    from study.plan.bound_cell import BoundCell

# Raise this with any change to the package that changes a replicate's numbers.
ALGORITHM = 3


class Key(str):
    """A hash, with the `places` in the spec of the user's functions behind it, which no hash can wholly describe."""

    places: tuple[str, ...]

    @classmethod
    def of(cls, text: str, places: Iterable[str]) -> "Key":
        key = cls(text)
        key.places = tuple(dict.fromkeys(places))
        return key


def _key(setting: "BoundCell", *parts: Any) -> Key:
    return Key.of(digest(*parts), _places(parts) if setting.inputs.functions else ())


def _places(part: Any) -> Iterator[str]:
    """Those of the keys within a part, in an order that their hash fixes."""
    if isinstance(part, Key):
        yield from part.places
    elif isinstance(part, dict | list | tuple):
        for item in [part[name] for name in sorted(part, key=str)] if isinstance(part, dict) else part:
            yield from _places(item)


def _code(setting: "BoundCell", place: str) -> Key:
    return Key.of(setting.inputs.fingerprints[place], [place])


def _function(setting: "BoundCell", place: str) -> list[Any]:
    """A function of the process, with the parameters that it is given."""
    named = inspect.signature(setting.inputs.functions[place]).parameters
    values = {name: setting.parameters.value(name) for name in setting.parameters if name in named}
    return [_code(setting, place), values]


def _process(setting: "BoundCell", names: Iterable[str]) -> dict[str, Any]:
    """The part of the process that makes these variables."""
    inputs, process, resolved = setting.inputs, setting.process, setting.parameters.resolved
    spec, population, defined = inputs.spec, inputs.spec.population, definitions(inputs.spec)
    found: dict[str, Any] = {"algorithm": ALGORITHM, "seed": spec.seed, "size": population.size}
    places = {name: f"units.{unit}.variables" for unit, units in spec.units.items() for name in units.variables}
    for unit, units in spec.units.items():
        found["units"] = [unit, resolved(units.rows), units.index]
        names = [*names, *parse(units.rows).names]
    if spec.process:
        found["function"] = [_function(setting, "process.function"), spec.process.categories]
    if inputs.file is not None:
        found["file"] = [inputs.file.rows, population.replace]
    variables = found["variables"] = {}
    for name in process.ancestors(set(names) & set(process.names)):
        given, place = defined.get(name), places.get(name, "variables")
        if given is None:
            variables[name] = inputs.column_digests.get(name)
        elif isinstance(given, str):
            variables[name] = [name in places, resolved(given)]
        else:
            variables[name] = [name in places, _function(setting, f"{place}.{name}"), given.categories]
    return found


def _sample(setting: "BoundCell", seen: Collection[str]) -> list[Any]:
    """What a method that reads these variables gets in a replicate."""
    scheme, resolved = setting.scheme, setting.parameters.resolved
    observed = {name: parse(text) for name, text in setting.inputs.spec.observed.items() if name in seen}
    weight, shares = (text and parse(text) for text in (scheme.weight, scheme.shares))
    names = {*seen, scheme.by or ""}.union(*(each.names for each in (weight, shares, *observed.values()) if each))
    selection = [weight and resolved(weight), scheme.by, shares and resolved(shares)]
    masks = {name: resolved(expression) for name, expression in observed.items()}
    return [_process(setting, names), setting.cell.n, selection, masks, setting.sampler.key]


def _factor(setting: "BoundCell", factor: Factor) -> list[Any]:
    steps = [[step.kind, setting.parameters.resolved(step.expression)] for step in factor.steps]
    body = factor.label if factor.expression is None else setting.parameters.resolved(factor.expression)
    return [body, steps, factor.as_categories]


def _terms(setting: "BoundCell", terms: Terms) -> list[Any]:
    products = [[_factor(setting, factor) for factor in product] for product in (*terms.products, terms.offsets)]
    return [terms.intercept, products]


def _option(setting: "BoundCell", text: str) -> Any:
    try:
        return setting.parameters.resolved(text)
    except StudyError:  # It is the name of a column, such as `survey weight`.
        return text


def _analysis(setting: "BoundCell", name: str) -> list[Any]:
    """A method, whatever rows it is given."""
    bound, method = setting.method(name), setting.inputs.spec.methods[name]
    summary = [setting.inputs.spec.level, method.draws, method.estimate, method.interval]
    if not isinstance(bound, FormulaMethod):
        kind = "model" if method.model else "function"
        code = [_code(setting, f"methods.{name}.{kind}"), setting.inputs.fingerprints[f"methods.{name}.options"]]
        values = {each: setting.parameters.value(each) for each in bound.call.parameters}
        return [kind, code, values, bound.variables, summary]  # It may take its columns by position.
    model, formula = bound.model, bound.model.formula
    groups = [[_terms(setting, group.terms), group.by, group.correlated] for group in formula.groups]
    return [
        [_factor(setting, formula.outcome), _terms(setting, formula.terms), groups],
        [model.family.name, model.link.name, model.categories, model.center_priors, method.frequencies],
        {place: _option(setting, text) for place, text in method_texts(method).items()},
        [method.engine, model.cluster or (method.se if method.se != "model" else None), summary],
    ]


def process_key(setting: "BoundCell", names: Iterable[str]) -> Key:
    return _key(setting, _process(setting, names))


def fit_key(setting: "BoundCell", method: str) -> Key:
    return _key(setting, _sample(setting, setting.method(method).variables), _analysis(setting, method))


def _question(setting: "BoundCell", method: str, estimand: Estimand) -> list[Any]:
    """A user's function answers by name."""
    by_name = not isinstance(setting.method(method), FormulaMethod)
    return [estimand.identity, [estimand.name, estimand.shape] if by_name else None]


def estimate_key(setting: "BoundCell", method: str, name: str, fit: Key) -> Key:
    """A truth that varies by replicate is stored with the estimates, and so is a part of their key."""
    truth = truth_key(setting, name) if setting.truths.varies(name) else None
    return _key(setting, fit, _question(setting, method, setting.estimands[name]), truth)


def truth_key(setting: "BoundCell", name: str) -> Key:
    estimand = setting.estimands[name]
    parts: list[Any] = [ALGORITHM, {k: v for k, v in estimand.identity.items() if k not in ("null", "alternative")}]
    if estimand.truth is not None:
        parts.append(setting.parameters.resolved(estimand.truth))
    elif method := estimand.truth_method:
        parts += [
            _process(setting, setting.method(method).variables),
            _analysis(setting, method),
            _question(setting, method, estimand),
            corrections(setting, method),
        ]
        parts.append(setting.process.key if setting.process.finite else None)
    elif estimand.expression is not None:
        parts += [
            setting.parameters.resolved(estimand.expression),
            [truth_key(setting, part) for part in estimand.parts],
        ]
    elif estimand.sides:
        names = [estimand.target, *estimand.hold]
        parts += [estimand.hold, _sample(setting, names) if estimand.over != "process" else _process(setting, names)]
    return _key(setting, parts)
