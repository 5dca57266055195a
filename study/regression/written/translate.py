"""From the expressions of a written model to terms.

A part that names no unknown is data: it becomes a leaf, which the usual evaluator works out. So labels, comparisons and
missing values mean what they do everywhere else, and only the arithmetic on unknowns is translated.
"""

import ast
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from study.data.table import Levels
from study.data.vectors import vector_advice
from study.errors import Problems, suggest
from study.expressions.evaluate import check
from study.expressions.nodes import Constant
from study.expressions.parse import Expression, called, names_in
from study.regression.design import Context
from study.regression.written.densities import pick
from study.regression.written.ordinal import multinomial
from study.symbolic import terms
from study.symbolic.terms import BY_DRAW, BY_ROW, ONE, ZERO, Term, apply, leaf, number, where

Value = Term | list[Term]

_LARGEST_POWER = 16  # a whole one up to this is a product, which also takes a negative base

_OPERATORS: dict[type, Callable[..., Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: lambda x: x,
}
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{
        name: getattr(terms, name)
        for name in ("exp", "log", "sqrt", "logistic", "lgamma", "normal_cdf", "log_normal_cdf")
    },
    "sin": lambda x: apply("sin", x),
    "cos": lambda x: apply("cos", x),
    "abs": lambda x: where(x < 0, -x, x),
    "logit": lambda p: terms.log(p) - terms.log(1 - p),
    "minimum": lambda *values: reduce(lambda a, b: where(a < b, a, where(a >= b, b, np.nan)), values),
    "maximum": lambda *values: reduce(lambda a, b: where(a > b, a, where(a <= b, b, np.nan)), values),
}
_JUMPS = (
    "this jumps as an unknown changes, so the model has no derivatives. For a bend, write maximum(x - knot, 0); for a "
    "step, logistic((x - point) / width). Give an unknown's range by its prior."
)


@dataclass(frozen=True)
class Position:
    """A column's position among these categories."""

    name: str
    categories: Levels


@dataclass
class Translation:
    """The leaves that one model's expressions share: `columns` and `constants` gain an entry for each."""

    context: Context
    unknowns: Sequence[str]
    columns: dict[Term, Expression | Position] = field(default_factory=dict)
    constants: dict[Term, float] = field(default_factory=dict)
    _known: dict[Any, Term] = field(default_factory=dict)

    def column(self, source: Expression | Position) -> Term:
        key = source.canonical if isinstance(source, Expression) else source
        if key not in self._known:
            self._known[key] = leaf("column", len(self.columns), BY_ROW)
            self.columns[self._known[key]] = source
        return self._known[key]

    def _constant(self, key: Any, value: float) -> Term:
        if key not in self._known:
            self._known[key] = leaf("constant", len(self.constants), 0)
            self.constants[self._known[key]] = value
        return self._known[key]

    def has_unknown(self, syntax: ast.expr) -> bool:
        return not names_in(syntax).isdisjoint(self.unknowns)

    def fixed(self, whole: Expression, syntax: ast.expr) -> Any:
        """The value of a part that reads neither unknowns nor variables, or else None."""
        if self.has_unknown(syntax):
            return None
        node = self._checked(Expression(whole.text, syntax))
        return node.value if isinstance(node, Constant) else None

    def _checked(self, part: Expression) -> Any:
        return check(part, self.context.parameters, self.context.levels, self.context.variables)

    def single(self, whole: Expression, syntax: ast.expr) -> Term:
        value = self.term(whole, syntax)
        if isinstance(value, list):
            raise whole.fault("this must be one value, not a list.", syntax)
        return value

    def term(self, whole: Expression, syntax: ast.expr) -> Value:
        """The term of one part of an expression that has been checked, or a term for each entry if it is a list."""
        if not self.has_unknown(syntax) and (data := self._data(Expression(whole.text, syntax))) is not None:
            return data
        match syntax:
            case ast.Name(id=name) if name in self.unknowns:
                return leaf("unknown", self.unknowns.index(name), BY_DRAW)
            case ast.List(elts=items):
                return [self.single(whole, item) for item in items]
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return self._power(whole, left, right)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _each(_OPERATORS[type(op)], self.term(whole, left), self.term(whole, right))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _each(_OPERATORS[type(op)], self.term(whole, operand))
            case ast.Call():
                return self._call(whole, syntax)
        raise whole.fault(_JUMPS, syntax)

    def _data(self, part: Expression) -> Value | None:
        """None for a list that varies by row, which is taken apart."""
        if isinstance(part.tree, ast.Constant) and part.tree.value in (0, 1):
            return number(part.tree.value == 1)  # so that 1 - p can be rewritten
        node = self._checked(part)
        if len(node.shape) > 1:
            raise part.fault("a written model takes lists of single values only.", part.tree)
        if not isinstance(node, Constant):
            return None if node.shape else self.column(part)
        found = [self._constant((part.canonical, k), value) for k, value in enumerate(np.ravel(node.value).tolist())]
        return found if node.shape else found[0]

    def _power(self, whole: Expression, base: ast.expr, exponent: ast.expr) -> Value:
        value = self.fixed(whole, exponent)
        if value is None or np.ndim(value) or value % 1 or abs(value) > _LARGEST_POWER:
            return _each(terms.power, self.term(whole, base), self.term(whole, exponent))

        def product(x: Term) -> Term:
            return reduce(operator.mul, [x if value > 0 else 1 / x] * int(abs(value)), ONE)

        return _each(product, self.term(whole, base))

    def predictors(self, whole: Expression, softmax: ast.Call) -> list[Term]:
        found = self.term(whole, arguments_of(softmax, ("values",))["values"])
        assert isinstance(found, list)
        return found

    def _call(self, whole: Expression, syntax: ast.Call) -> Value:
        name = called(syntax)
        if name in _FUNCTIONS:
            given = [*syntax.args, *(keyword.value for keyword in syntax.keywords)]
            return _each(_FUNCTIONS[name], *(self.term(whole, each) for each in given))
        if name == "dot":
            products = _each(
                operator.mul, *(self.term(whole, x) for x in arguments_of(syntax, ("x", "weights")).values())
            )
            assert isinstance(products, list)
            return reduce(operator.add, products)
        if name == "softmax":
            return multinomial(ZERO, self.predictors(whole, syntax))[1]
        if name not in ("where", "lookup"):
            raise whole.fault(_JUMPS, syntax)
        first, *rest = arguments_of(syntax, ("condition", "yes", "no") if name == "where" else ("x", "values")).values()
        if self.has_unknown(first):
            raise whole.fault(_JUMPS, first)
        values = [self.term(whole, each) for each in rest]
        if name == "where":
            return _each(where, self.term(whole, first), *values)
        assert isinstance(values[0], list)
        places = ast.List([ast.Constant(float(k)) for k in range(len(values[0]))])
        position = ast.copy_location(ast.Call(syntax.func, [first, places], []), syntax)
        return pick(self.single(whole, ast.fix_missing_locations(position)), values[0])


def arguments_of(call: ast.Call, names: Sequence[str]) -> dict[str, ast.expr]:
    """The arguments that a checked call gives, by these names and in their order."""
    given = dict(zip(names, call.args, strict=False)) | {str(keyword.arg): keyword.value for keyword in call.keywords}
    return {name: given[name] for name in names if name in given}


def _each(function: Callable[..., Term], *values: Value) -> Value:
    """Lists, which are known to have one length, are taken entry by entry."""
    lengths = [len(value) for value in values if isinstance(value, list)]
    if not lengths:
        return function(*values)
    return [function(*(value[k] if isinstance(value, list) else value for value in values)) for k in range(lengths[0])]


def names_in_order(expression: Expression) -> list[str]:
    nodes = [node for node in ast.walk(expression.tree) if isinstance(node, ast.Name) and node.id in expression.names]
    return list(dict.fromkeys(node.id for node in sorted(nodes, key=lambda node: node.col_offset)))


def require_known(expression: Expression, known: Collection[str], candidates: Collection[str]) -> None:
    """Refuse each name that is no variable, parameter or unknown. It may be one of the `candidates`, misspelt."""
    problems = Problems()
    for name in [name for name in names_in_order(expression) if name not in known][:20]:
        hint = suggest(name, candidates)
        advice = hint if hint.startswith("Did") else f'To estimate it, give it one: {name} = "normal(0, 10)".'
        advice = vector_advice(name, known) or advice
        node = next(node for node in ast.walk(expression.tree) if getattr(node, "id", None) == name)
        with problems.at(""):
            raise expression.fault(f"{name!r} is no variable, and has no prior. {advice}", node)
    problems.raise_any()
