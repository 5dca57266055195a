"""The names that a spec mentions, found before anything is bound. What does not parse is passed over here."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from study.data.vectors import split_element
from study.errors import StudyError
from study.expressions.parse import Expression, parse
from study.methods.formula import formula_of
from study.regression.formula import Formula
from study.spec.options import CODE_KINDS, WRITTEN_KINDS
from study.spec.schema import Selection, Spec, VariableFunction
from study.spec.values import as_text

_ANY_COLUMN = "any_other_column"  # stands in for what a dot in a formula expands to


def definitions(spec: Spec) -> dict[str, str | VariableFunction]:
    """Every simulated variable, of units or of rows."""
    return {name: each for units in spec.units.values() for name, each in units.variables.items()} | spec.variables


def code(spec: Spec) -> dict[str, Any]:
    """Each "file.py:name" or callable, by its place."""
    found = {"process.function": spec.process.function} if spec.process else {}
    tables = {"variables": spec.variables} | {f"units.{name}.variables": u.variables for name, u in spec.units.items()}
    for place, table in tables.items():
        found |= {f"{place}.{name}": each.function for name, each in table.items() if not isinstance(each, str)}
    for name, method in spec.methods.items():
        found |= {f"methods.{name}.{key}": getattr(method, key) for key in method.given(*CODE_KINDS)}
    return found


def _texts(spec: Spec) -> Iterator[Any]:
    """All but the estimands' `expression`."""
    yield from definitions(spec).values()
    yield from spec.observed.values()
    yield from (text for units in spec.units.values() for text in (units.count, units.rows))
    for scheme in spec.selection.values():
        yield from (scheme.weight, scheme.shares)
    for method in spec.methods.values():
        yield from method.expressions(*method.declared().keys() - WRITTEN_KINDS).values()
    for estimand in spec.estimands.values():
        given = [estimand.truth, *estimand.at.values(), *(estimand.versus or {}).values()]
        yield from (as_text(each) for each in given if isinstance(each, str | list))


def parsed(texts: Iterable[Any]) -> Iterator[Expression]:
    for text in texts:
        with suppress(StudyError):
            if isinstance(text, str):
                yield parse(text)


def expressions(spec: Spec) -> Iterator[Expression]:
    """All but those of the parameters and of the population's filter."""
    return parsed([*_texts(spec), *(estimand.expression for estimand in spec.estimands.values())])


def elements(spec: Spec) -> set[str]:
    """The names such as b[2] that may be entries of a parameter. In an estimand's `expression` they are a model's."""
    return {name for each in parsed(_texts(spec)) for name in each.names if split_element(name)}


def scheme_names(scheme: Selection) -> set[str]:
    return set(filter(None, [scheme.by])).union(*(each.names for each in parsed([scheme.weight, scheme.shares])))


def formulas(spec: Spec, variables: Collection[str] = ()) -> dict[str, Formula]:
    found: dict[str, Formula] = {}
    for name, method in spec.methods.items():
        with suppress(StudyError):
            if not method.has_code:
                found[name] = formula_of(method, variables)
    return found


def variables(spec: Spec) -> set[str]:
    """Every name that may be a variable's. Parameters' are among them."""
    names: set[Any] = {*spec.observed, *(scheme.by for scheme in spec.selection.values())}
    names.update(*(each.names for each in expressions(spec)), *(each.names for each in formulas(spec).values()))
    for method in spec.methods.values():
        names |= {*method.columns(), *(method.margins or ())}
    for estimand in spec.estimands.values():
        names |= {estimand.mean, estimand.probabilities, *estimand.at, *(estimand.versus or ()), *estimand.hold}
    return names - {None}


def sees_everything(spec: Spec) -> bool:
    """Whether a column that the spec does not name may be read too."""
    dotted = any(_ANY_COLUMN in formula.names for formula in formulas(spec, [_ANY_COLUMN]).values())
    return bool(code(spec)) or dotted or not spec.methods
