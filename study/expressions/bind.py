"""A syntax tree and the meaning of its names to a tree of nodes, with every check that needs no data."""

import ast
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from study.data.table import Levels, is_labelled
from study.data.vectors import stem, vector_advice
from study.errors import InputError, Problems, StudyError, suggest
from study.expressions.draws import DRAWS
from study.expressions.functions import FUNCTIONS, LOOKS_BACK, OPERATORS, as_number, compare, connect, gather
from study.expressions.nodes import BINARY, Column, Constant, Node, Noise, Operation, constant, undefined
from study.expressions.parse import Expression, called, names_in
from study.expressions.vectors import dot

_SYNONYMS = {"min": "minimum", "max": "maximum", "ifelse": "where", "expit": "logistic", "plogis": "logistic"}
_INSTEAD = {
    "c": "Write a list in square brackets.",
    "pow": "Write a power as x**2.",
    "log10": "Write log(x) / log(10).",
    "log2": "Write log(x) / log(2).",
    **dict.fromkeys(("pnorm", "Phi"), "Write normal_cdf(x)."),
    "flat": "Every prior must be proper. Write a wide one, such as normal(0, 100) or uniform(-100, 100).",
    **dict.fromkeys(("mean", "sum", "sd"), "An expression sees one row at a time. Write a + b, or use a function."),
}
_CONSTANTS = {
    "flat": _INSTEAD["flat"],
    "pi": "Add it under [parameters].",
    **dict.fromkeys(("inf", "Inf"), "Leave out a limit that does not apply."),
    **dict.fromkeys(("TRUE", "FALSE", "true", "false"), "Write 1 for true and 0 for false."),
}
_TAKE_LABELS = ("where", "lookup", "lag", "choice", "missing")  # any other function gets a value label's code
_signature = cache(inspect.signature)


@dataclass(frozen=True)
class Scope:
    """What names mean. `columns` holds the list shape of all that varies by row, which is () for a variable."""

    constants: Mapping[str, Any]
    columns: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    levels: Mapping[str, Levels] = field(default_factory=dict)
    may_draw: bool = False
    may_look_back: bool = False
    ahead: Collection[str] = ()  # variables that a row gets after this one, so that `ever` sees only earlier rows
    pending: Collection[str] = ()  # variables whose categories are not yet known


def bind(expression: Expression, scope: Scope) -> Node:
    _check_names(expression, scope)
    return _Binder(expression, scope).bind(expression.tree)


def _check_names(expression: Expression, scope: Scope) -> None:
    unknown = {name for name in expression.names if name not in scope.columns and name not in scope.constants}
    if not unknown:
        return
    # A parameter that the expression already reads, such as b_temp in b_temp*Temp, is seldom the name that was meant.
    problems, known = Problems(), {**scope.columns, **{k: None for k in scope.constants if k not in expression.names}}
    mentions = [node for node in ast.walk(expression.tree) if isinstance(node, ast.Name) and node.id in unknown]
    for node in sorted({node.id: node for node in reversed(mentions)}.values(), key=lambda node: node.col_offset)[:20]:
        advice = _CONSTANTS.get(node.id) or suggest(node.id, known)
        whole = stem(node.id)
        if of_vector := vector_advice(node.id, scope.columns):
            advice = of_vector
        elif whole in scope.constants and (shape := np.shape(scope.constants[whole])):
            advice = f"Its entries are {whole}[1] to {whole}[{shape[0]}]; lookup(position, {whole}) counts them from 0."
        elif whole in scope.constants or scope.columns.get(whole) == ():
            advice = f"{whole} is one value, not a vector. Leave out the brackets."
        elif any(node.id in levels for levels in scope.levels.values()) or node.id in ("logit", "probit", "cloglog"):
            advice = f"Write a label in quotation marks: {node.id!r}."
        with problems.at(""):
            raise expression.fault(f"unknown name {node.id!r}. {advice}", node)
    problems.raise_any()


def _parameter(name: str, value: Any) -> Node:
    if isinstance(value, str):
        return constant(0, (value,))
    try:
        array = np.array(value, np.float64)
    except (ValueError, TypeError):
        if isinstance(value, list | tuple):
            return gather([_parameter(name, item) for item in value])
        raise StudyError(f"{name} must be a number or a list of numbers.") from None
    if not array.size:
        raise StudyError(f"{name} is an empty list; it needs at least one value.")
    return constant(array)


class _Binder:
    def __init__(self, expression: Expression, scope: Scope) -> None:
        self._expression, self._scope, self._numbers = expression, scope, count()

    def bind(self, syntax: ast.expr) -> Node:
        try:
            node = self._build(syntax)
        except InputError:
            raise
        except StudyError as error:
            raise self._expression.fault(str(error), syntax) from None
        if isinstance(node, Constant) and not isinstance(syntax, ast.Name) and not np.isfinite(node.value).all():
            raise self._expression.fault(self._why_not_finite(syntax), syntax)
        return replace(node, syntax=syntax) if isinstance(node, Operation) else node

    def _why_not_finite(self, syntax: ast.expr) -> str:
        parts = syntax.args if isinstance(syntax, ast.Call) else ast.iter_child_nodes(syntax)
        operands = [self.bind(part) for part in parts if isinstance(part, ast.expr)]
        return undefined(*(operand.value for operand in operands if isinstance(operand, Constant)))

    def _build(self, syntax: ast.expr) -> Node:
        match syntax:
            case ast.Constant(value=value):
                return _parameter("", value)
            case ast.Name(id=name) if name in self._scope.columns:
                return Column(name=name, shape=self._scope.columns[name], levels=self._scope.levels.get(name))
            case ast.Name(id=name):
                return _parameter(name, self._scope.constants[name])
            case ast.BinOp(left=left, op=operator, right=right):
                return OPERATORS[type(operator)](as_number(self.bind(left)), as_number(self.bind(right)))
            case ast.UnaryOp(op=operator, operand=operand):
                return OPERATORS[type(operator)](as_number(self.bind(operand)))
            case ast.BoolOp(op=operator, values=values):
                return connect(operator, [self.bind(value) for value in values])
            case ast.Compare():
                return Node(levels=BINARY) if self._is_pending(syntax) else self._compare(syntax)
            case ast.Call():
                return self._call(syntax)
        return gather([self.bind(item) for item in syntax.elts])  # type: ignore[attr-defined]

    def _is_pending(self, syntax: ast.expr) -> bool:
        return bool(self._scope.pending) and not names_in(syntax).isdisjoint(self._scope.pending)

    def _compare(self, syntax: ast.Compare) -> Node:
        sides = [self.bind(side) for side in (syntax.left, *syntax.comparators)]
        # The middle of a chain is evaluated twice, so chains within chains would take exponential time.
        inner = (node for side in syntax.comparators[:-1] for node in ast.walk(side))
        if any(isinstance(node, ast.Compare) and len(node.ops) > 1 for node in inner):
            raise StudyError("a chain of comparisons cannot hold another in its middle. Join them with 'and'.")
        pairs = [compare(*pair) for pair in zip(syntax.ops, sides, sides[1:], strict=False)]
        return pairs[0] if len(pairs) == 1 else connect(ast.And(), pairs)

    def _builder(self, syntax: ast.Call) -> Callable[..., Node]:
        name = called(syntax)
        if name in DRAWS and not self._scope.may_draw:
            raise StudyError(f"{name} draws random values, and this expression must not be random.")
        if name in LOOKS_BACK and not self._scope.may_look_back:
            raise StudyError(
                f"{name} looks back over a unit's rows, so only a row of a process with `rows` under [units] has it."
            )
        known = FUNCTIONS | DRAWS | LOOKS_BACK | {"dot": dot}
        if name not in known:
            bare = name.rpartition(".")[2]  # as in np.exp
            advice = _INSTEAD.get(bare) or suggest(_SYNONYMS.get(bare, bare), known)
            raise self._expression.fault(f"unknown function {name!r}. {advice}", syntax.func)
        return known[name]

    def _call(self, syntax: ast.Call) -> Node:
        name, builder = called(syntax), self._builder(syntax)
        if name in ("lookup", *LOOKS_BACK) and self._is_pending(syntax):
            last = self.bind(syntax.args[-1]) if name != "ever" and len(syntax.args) == 2 else Node(levels=BINARY)
            keeps = name == "ever" or is_labelled(last.levels)
            return Node(shape=last.shape[1:], levels=last.levels if keeps else None)
        noise = [Noise(number=next(self._numbers))] if name in DRAWS else []
        positional = [self.bind(argument) for argument in syntax.args]
        named = {str(keyword.arg): self._keyword(name, keyword) for keyword in syntax.keywords}
        if name not in _TAKE_LABELS:
            positional = list(map(as_number, positional))
            named = {key: as_number(node) for key, node in named.items()}
        if len(named) < len(syntax.keywords):
            raise StudyError(f"{name} is given the same argument twice.")
        if name == "uniform" and not positional and set(named) == {"min", "max"}:
            positional, named = [named["min"], named["max"]], {}
        if name == "ever" and len(positional) == 1 and not names_now(syntax.args[0]).isdisjoint(self._scope.ahead):
            positional = [LOOKS_BACK["lag"](positional[0], constant(0))]
        try:
            arguments = _signature(builder).bind(*noise, *positional, **named)
        except TypeError as error:
            raise StudyError(f"{name}: {error}. Write {_usage(name, builder)}.") from None
        arguments.apply_defaults()
        return builder(*arguments.args, **arguments.kwargs)

    def _keyword(self, function: str, keyword: ast.keyword) -> Node:
        if (function, keyword.arg) == ("assign", "within") and isinstance(keyword.value, ast.List):
            blocks = [self.bind(item) for item in keyword.value.elts]
            return gather([replace(block, levels=None) for block in blocks])  # labels and numbers may be crossed
        return self.bind(keyword.value)


def names_now(tree: ast.AST, skipped: Collection[str] = ("lag",)) -> frozenset[str]:
    """The names read in the same row, which leaves out the first argument of the `skipped` functions."""
    found, waiting = set(), [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Call):
            back = called(node) in skipped
            waiting += [*node.args[back:], *(word for word in node.keywords if not (back and word.arg == "x"))]
        else:
            waiting += ast.iter_child_nodes(node)
    return frozenset(found)


def _usage(name: str, builder: Callable[..., Node]) -> str:
    if name == "categorical":
        return "categorical(a=0.2, b=0.8)"
    slots = [slot for slot in _signature(builder).parameters.values() if slot.kind is not slot.POSITIONAL_ONLY]
    words = [slot.name if slot.default is slot.empty else f"{slot.name}=..." for slot in slots]
    return f"{name}({', '.join(words)})"
