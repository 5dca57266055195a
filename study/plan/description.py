"""A study in words and as a graph, for `study check` and the report."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from numbers import Number
from typing import Any

from study.data.vectors import stem
from study.expressions.parse import parse
from study.methods.formula import formula_of
from study.paths import without_paths
from study.plan import grid, names_used
from study.plan.inputs import placeholder
from study.plan.plan import Plan
from study.plan.privacy import named
from study.spec.options import MethodOptions
from study.spec.schema import Estimand, Selection, Spec
from study.spec.values import as_text


@dataclass(frozen=True)
class MethodDescription:
    """`analysis` is a formula or a function's name. `priors` are as they are run, with defaults marked."""

    analysis: str
    settings: dict[str, str]
    priors: dict[str, str]
    answers: list[str]


@dataclass(frozen=True)
class Description:
    """`hidden` nodes are those that no method sees; the sample is conditional on the `boxed` ones.

    Of the columns that a file or a function gives, only those that the spec names are among the nodes.
    `replications` is None where `[precision]` chooses their number.
    """

    nodes: list[str]
    edges: list[tuple[str, str]]
    hidden: list[str]
    boxed: list[str]
    population: str
    parameters: dict[str, str]
    grid: dict[str, str]
    equations: dict[str, str]
    selection: dict[str, str]
    methods: dict[str, MethodDescription]
    estimands: dict[str, str]
    name: str
    aims: str
    replications: int | None


def describe(plan: Plan) -> Description:
    process = plan.process(plan.cells[0])
    unnamed = process.given - named(plan.inputs)
    parents = {name: list(process.parents.get(name, ())) for name in process.names if name not in unnamed}
    methods = {}
    for name, options in plan.spec.methods.items():
        as_run: dict[str, Any] = plan.method(plan.cells[0], name).describe(bool(grid.varied(plan.spec) - {"n"}))
        methods[name] = replace(_as_written(options, []), answers=plan.estimands_of(name), **as_run)
    return _description(plan, parents, methods)


def outline(plan: Plan) -> Description:
    """From the spec's words alone, for a plan whose process cannot be bound. Defaults are not filled in."""
    spec = plan.spec
    functions = plan.inputs.functions
    reads = {place.rpartition("variables.")[2]: inspect.signature(each).parameters for place, each in functions.items()}
    defined = names_used.definitions(spec)
    given = names_used.variables(spec) - {*defined, *grid.places(spec), *spec.estimands, "n", "design"}
    parents: dict[str, list[str]] = {name: [] for name in sorted(given)}
    for name, each in defined.items():
        parents[name] = sorted({*given, *defined} & set(parse(each).names if isinstance(each, str) else reads[name]))
    methods = {name: _as_written(method, list(spec.estimands)) for name, method in spec.methods.items()}
    return _description(plan, parents, methods)


def _description(plan: Plan, parents: dict[str, list[str]], methods: dict[str, MethodDescription]) -> Description:
    spec = plan.spec
    defined = names_used.definitions(spec)

    def nodes(names: Iterable[str]) -> set[str]:
        """A vector is one node."""
        return {stem(name) if name not in defined and stem(name) in defined else name for name in names}

    known = nodes(parents)
    parents = {name: sorted(nodes(own)) for name, own in parents.items() if name in known}
    causes = parents | {f"{k} observed": sorted(nodes(parse(text).names) & known) for k, text in spec.observed.items()}
    selecting = nodes(name for scheme in spec.selection.values() for name in names_used.scheme_names(scheme)) & known
    selected = "selected" if "selected" not in known else "in the sample"
    causes |= {selected: sorted(selecting)} if selecting else {}
    counters = {name for unit, units in spec.units.items() for name in (unit, units.index)}
    unread = counters.difference(*causes.values())
    return Description(
        nodes=[name for name in causes if name not in unread],
        edges=[(cause, name) for name, direct in causes.items() for cause in direct if cause != name],
        hidden=[name for name in parents if name.startswith("_")],
        boxed=[name for name in causes if name not in known],
        population=_population(plan),
        parameters={name: _value(value) for name, value in spec.parameters.items() if name not in spec.grid},
        grid={dim: _factor(factor) for dim, factor in spec.grid.items()},
        equations=dict(_equations(spec)),
        selection={name: _scheme(scheme) for name, scheme in grid.schemes(spec).items()},
        methods=methods,
        estimands={name: _estimand(asked) for name, asked in spec.estimands.items()},
        name=plan.name,
        aims=spec.aims or _aims(plan),
        replications=None if spec.precision.targets else spec.replications,
    )


def _aims(plan: Plan) -> str:
    varied = [dim for dim, levels in plan.axes.items() if len(levels) > 1]
    aims = f"To measure how well {_in_words(plan.spec.estimands)} can be learned with {_in_words(plan.methods)}"
    return f"{aims}, and how that depends on {_in_words(varied)}." if varied else f"{aims}."


def _in_words(names: Iterable[str]) -> str:
    *rest, last = list(names) or ["nothing"]
    return f"{', '.join(rest)} and {last}" if rest else last


def _value(value: Any) -> str:
    return f"drawn from {value['draw']}" if isinstance(value, Mapping) else as_text(value)


def _listed(values: list[Any]) -> str:
    texts = [f"{value:.10g}" if isinstance(value, float) else _value(value) for value in values]
    return ", ".join(texts) if len(texts) <= 12 else f"{texts[0]}, {texts[1]}, …, {texts[-1]} ({len(texts)} values)"


def _settings(table: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{k} = {_listed(value) if isinstance(value, list) else _value(value)}" for k, value in table.items()
    )


def _factor(factor: Any) -> str:
    if isinstance(factor, dict):
        return ",\n".join(f"{label} ({_settings(level)})" for label, level in factor.items())
    return _listed(factor)


def _code(given: Any) -> str:
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)


def _equations(spec: Spec) -> Iterator[tuple[str, str]]:
    if spec.process:
        yield "rows", f"from the function {_code(spec.process.function)}"
    each_unit = {name: f", for each {unit}" for unit, units in spec.units.items() for name in units.variables}
    for unit, units in spec.units.items():
        if units.count is not None:
            where = f"in each {units.within}" if units.within else "in all"
            yield f"count of {unit}", f"{units.count} {where}" + f", crossed with {units.crossed}" * bool(units.crossed)
        if units.rows is not None:
            is_crossed = any(each.crossed for each in spec.units.values())
            yield f"rows of a {'pair' if is_crossed else unit}", units.rows
    for name, given in names_used.definitions(spec).items():
        text = given if isinstance(given, str) else f"the function {_code(given.function)}"
        yield name, text + each_unit.get(name, "")
    for name, text in spec.observed.items():
        yield f"{name} observed", text


def _population(plan: Plan) -> str:
    population, file = plan.spec.population, plan.inputs.file
    if population.file is not None:
        where = f" where {population.filter}" if population.filter else ""
        count = "the" if file is None else f"{file.rows:,}"
        return f"{count} rows of a file{where}, sampled with{'' if population.replace else 'out'} replacement"
    if population.size:
        return f"finite, of size {population.size:,}, sampled without replacement"
    return "infinite, with fresh rows for each replicate"


def _scheme(scheme: Selection) -> str:
    parts = [f"with weight {scheme.weight}"] * bool(scheme.weight)
    parts += [f"in quotas of {scheme.by}, with shares {scheme.shares}"] * bool(scheme.by)
    return ", ".join(parts) or "a simple random sample"


def _option(value: Any) -> str:
    """An object may hold data, or paths and addresses, so it is only named."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_option(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_option, value))}]"
    if value is None or isinstance(value, bool | int | float | str):
        return without_paths(repr(value))
    return str(value) if isinstance(value, Number | date) else placeholder(value)


def _as_written(options: MethodOptions, estimands: list[str]) -> MethodDescription:
    answered = list(options.estimands or estimands)
    if options.has_code:
        settings = {"kind": "PyMC model" if options.model else "function"}
        settings |= {key: _option(value)[:80] for key, value in options.options.items()}
        return MethodDescription(_code(getattr(options, options.kind)), settings, {}, answered)
    keys = [key for key, option in options.declared().items() if option.kinds == ("formula",)]
    keys = ["family", "engine", *options.given(*keys)]
    settings = {key: str(getattr(options, key)) for key in keys if key not in ("formula", "priors")}
    return MethodDescription(
        options.formula or formula_of(options).text, settings, dict(options.priors or {}), answered
    )


def _estimand(asked: Estimand) -> str:
    kinds = {"mean": "the mean of", "probabilities": "the probabilities of", "coefficient": "the coefficient of"}
    kinds |= {"parameter": "the parameter", "expression": "the value of"}
    text = "".join(f"{kinds[key]} {getattr(asked, key)}" for key in asked.given(*kinds)) or "what a function returns"
    text += f" at {_settings(asked.at)}" * bool(asked.at)
    if asked.versus is not None:
        text += f", {'minus' if asked.contrast == 'difference' else 'divided by'} that at {_settings(asked.versus)}"
    text += f", holding {', '.join(asked.hold)}" * bool(asked.hold)
    text += f", over the {asked.over}'s own rows" * (asked.over != "process")
    text += f", per {asked.per}" * bool(asked.per)
    text += ", for a typical unit" * (asked.unit == "typical")
    if isinstance(asked.truth, Mapping):
        text += f"; its truth is the value of the method {asked.truth['method']} in the whole population"
    elif asked.truth is not None:
        text += f"; its truth is {as_text(asked.truth)}"
    if asked.null is not None:
        text += f"; tested against {asked.null:g}" + f" ({asked.alternative})" * (asked.alternative != "two_sided")
    return text
