"""The values of the parameters in one cell."""

import ast
import difflib
import graphlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from study import limits
from study.data.vectors import split_element
from study.errors import Problems, StudyError
from study.expressions.evaluate import evaluate
from study.expressions.parse import Expression, called, parse
from study.process.graph import reach
from study.spec.values import as_text, is_number


@dataclass
class Parameters:
    """`fixed` holds numbers, labels and nested lists. `drawn` holds the text of each parameter that is drawn once a
    replicate, or derived from one that is. `read` has the names that their expressions mention."""

    fixed: dict[str, Any] = field(default_factory=dict)
    drawn: dict[str, str] = field(default_factory=dict)
    read: dict[str, frozenset[str]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[str]:
        return iter([*self.fixed, *self.drawn])

    def value(self, name: str) -> Any:
        """For a hash. A drawn parameter's stream is named after it, so its name counts."""
        if name in self.drawn:
            below = reach(self.read, [name]) & self.drawn.keys()
            return {"drawn": {each: self._plain(parse(self.drawn[each]).tree) for each in below}}
        return self.fixed[name]

    def resolved(self, text: str | Expression) -> Any:
        """An expression for a hash: nested lists in which values stand for parameters, and layout leaves no trace."""
        expression = parse(text) if isinstance(text, str) else text
        return [
            self._plain(expression.tree),
            [self.value(name) for name in sorted(expression.names & self.drawn.keys())],
        ]

    def _plain(self, node: Any) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float(value))):
                return -value
            case ast.Name(id=name):
                return self.fixed.get(name, {"name": name})
            case ast.List(elts=items):
                return [self._plain(item) for item in items]
            case ast.Call(args=arguments, keywords=keywords):
                named = [[keyword.arg, self._plain(keyword.value)] for keyword in keywords]
                ordered = named if called(node) == "categorical" else sorted(named, key=lambda pair: str(pair[0]))
                return {called(node): [[self._plain(argument) for argument in arguments], ordered]}
        return {type(node).__name__: [self._plain(child) for child in ast.iter_child_nodes(node)]}


def resolve(
    definitions: Mapping[str, Any], places: Mapping[str, str], problems: Problems, used: Collection[str] = ()
) -> Parameters:
    """A faulty parameter is reported at its place in the spec and left out, as are those that depend on it.

    An entry of a list, such as b[2], becomes a parameter too if it is `used` or another parameter reads it.
    """
    found, expressions = Parameters(), {}
    for name, given in definitions.items():
        with problems.at(places[name]):
            if _is_numeric(given):
                found.fixed[name] = _numbers(given)
            else:
                expressions[name] = _parse(given)
    entries = {}
    for name in sorted(set(used).union(*(each.names for each in expressions.values())) - definitions.keys()):
        if (entry := split_element(name)) and entry[0] in definitions:
            entries[name], expressions[name] = entry, parse(f"`{entry[0]}`")
    places = {**places, **{name: places[whole] for name, (whole, _) in entries.items()}}
    found.read = {name: expression.names for name, expression in expressions.items()}
    room = limits.SPEC_VALUES
    for name in _ordered(found.read, places, problems):
        expression = expressions[name]
        if name in entries:
            _add_entry(found, name, *entries[name])
            continue
        # A list of lists holds as many values as all that it mentions, and that is known before it is built.
        mentioned = [node.id for node in ast.walk(expression.tree) if isinstance(node, ast.Name)]
        room -= sum(count * np.size(found.fixed.get(each, 0)) for each, count in Counter(mentioned).items())
        if room < 0:
            problems.add(places[name], f"the parameters come to more than {limits.SPEC_VALUES:,} values, the limit.")
            break
        if all(other in found.fixed or other in found.drawn for other in expression.names & definitions.keys()):
            with problems.at(places[name]):
                _add(found, name, expression, isinstance(definitions[name], Mapping))
    return found


def names_read(given: Any) -> frozenset[str]:
    """The names in a sound parameter's definition."""
    return frozenset() if _is_numeric(given) else _parse(given).names


def _parse(given: Any) -> Expression:
    return parse(given["draw"] if isinstance(given, Mapping) else as_text(given))


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else is_number(value)


def _numbers(value: Any) -> Any:
    try:
        array = np.array(value, np.float64)
    except ValueError:
        raise StudyError("the lists within a list must all have the same length.") from None
    if array.ndim > limits.PARAMETER_DEPTH:
        raise StudyError(f"lists are nested {array.ndim} deep here; the limit is {limits.PARAMETER_DEPTH}.")
    return array.tolist()


def _ordered(read: Mapping[str, frozenset[str]], places: Mapping[str, str], problems: Problems) -> list[str]:
    graph = {name: sorted(names & read.keys()) for name, names in read.items()}
    while True:
        try:
            return [name for name in graphlib.TopologicalSorter(graph).static_order() if name in graph]
        except graphlib.CycleError as error:
            cycle = error.args[1]
        problems.add(places[cycle[0]], f"it depends on itself: {' → '.join(cycle)}. Give one of these a value.")
        graph = {name: names for name, names in graph.items() if name not in cycle}


def _add_entry(found: Parameters, name: str, whole: str, position: int) -> None:
    """One that a fixed list lacks is left out, and so is reported where it is read."""
    if whole in found.drawn:
        found.drawn[name] = f"`{whole}`"
    elif isinstance(values := found.fixed.get(whole), list) and 1 <= position <= len(values):
        found.fixed[name] = values[position - 1]


def _add(found: Parameters, name: str, expression: Expression, is_drawn: bool) -> None:
    if expression.is_random and not is_drawn:
        raise expression.fault('a parameter is a constant. To draw it once a replicate, write { draw = "..." }.')
    if is_drawn or expression.names & found.drawn.keys():
        found.drawn[name] = expression.text
        return
    match expression.tree:
        case ast.Constant(value=str(label)):
            found.fixed[name] = label
        case ast.Name(id=other) if other in found.fixed:
            found.fixed[name] = found.fixed[other]
        case ast.Name(id=word):
            if near := difflib.get_close_matches(word, [*found.fixed, *found.drawn], 1, 0.8):
                raise StudyError(
                    f"""unknown name {word!r}. Did you mean {near[0]!r}? If it is a label, write "'{word}'"."""
                )
            found.fixed[name] = word
        case _:
            found.fixed[name] = _numbers(evaluate(expression, found.fixed))
