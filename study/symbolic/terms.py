"""A function of data and of unknown parameters, as a graph in which equal parts are one node.

Sharing makes a derivative's graph grow only in proportion to the function's. A graph holds no name and no value of the
user's: its leaves are numbered.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, TypeVar

T = TypeVar("T")

BY_ROW, BY_DRAW = 1, 2  # the bits of `Term.varies`


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """An `operation` on `arguments`; or a leaf, which is a "number" with this `value` or an input at that position."""

    operation: str
    arguments: tuple["Term", ...]
    value: float
    varies: int

    def __add__(self, other: "Operand") -> "Term":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return self + -other

    def __rsub__(self, other: float) -> "Term":
        return number(other) - self

    def __mul__(self, other: "Operand") -> "Term":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Term":
        return self * apply("reciprocal", other)

    def __rtruediv__(self, other: float) -> "Term":
        return number(other) / self

    def __neg__(self) -> "Term":
        return apply("negative", self)

    def __gt__(self, other: "Operand") -> "Term":
        return apply("greater", self, other)

    def __lt__(self, other: "Operand") -> "Term":
        return apply("greater", other, self)

    def __ge__(self, other: "Operand") -> "Term":
        return apply("at_least", self, other)

    def __le__(self, other: "Operand") -> "Term":
        return apply("at_least", other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _node, (self.operation, self.arguments, self.value, self.varies)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Term | float

_nodes: dict[tuple[Any, ...], Term] = {}


def _node(operation: str, arguments: tuple[Term, ...], value: float, varies: int) -> Term:
    return _nodes.setdefault((operation, arguments, repr(value), varies), Term(operation, arguments, value, varies))


def number(value: float) -> Term:
    return _node("number", (), float(value) + 0.0, 0)


def leaf(kind: str, position: int, varies: int) -> Term:
    return _node(kind, (), position, varies)


ZERO = number(0)
ONE = number(1)
IMPOSSIBLE = number(-math.inf)
EFFECT = leaf("effect", 0, BY_ROW | BY_DRAW)  # what groups add to a row's η


def _simplified(operation: str, arguments: tuple[Term, ...]) -> Term | None:
    """The same value with fewer operations, or in a form that keeps its digits in the tails."""
    x, last = arguments[0], arguments[-1]
    if operation in _FOLDED and all(each.operation == "number" for each in arguments):
        return number(_FOLDED[operation](*(each.value for each in arguments)))
    match operation:
        case "add" if ZERO in arguments:
            return last if x is ZERO else x
        case "add" if x is ONE and last.operation == "negative":
            return _complement(last.arguments[0])
        case "multiply" | "times" if ZERO in arguments:
            return ZERO
        case "multiply" | "times" if x is ONE:
            return last
        case "multiply" if last is ONE:
            return x
        case "negative" if x.operation == "negative":
            return x.arguments[0]
        case "reciprocal" if x.operation == "exp":
            return exp(-x.arguments[0])
        case "where" if arguments[1] is last:
            return last
        case "where" if x.operation == "number":
            return arguments[1] if x.value else last
        case "where" if _are_alike(arguments[1], last):
            return apply(last.operation, where(x, arguments[1].arguments[0], last.arguments[0]))
        case "where" if arguments[1].operation == last.operation == "multiply" and not x.varies & BY_DRAW:
            (a, factor), (b, other) = arguments[1].arguments, last.arguments
            return where(x, a, b) * factor if factor is other and factor.varies & BY_DRAW and a.varies else None
        case "log" if x.operation == "where" and {"exp", "logistic"} & {each.operation for each in x.arguments[1:]}:
            return where(x.arguments[0], *map(log, x.arguments[1:]))
        case "log" if x.operation == "exp":
            return x.arguments[0]
        case "log" if x.operation == "logistic":
            return -softplus(-x.arguments[0])
    return None


def _are_alike(a: Term, b: Term) -> bool:
    """Whether both are one function of what varies by row and by draw, so that choosing first halves the work."""
    return a.operation == b.operation and len(a.arguments) == 1 and a.varies == b.varies == BY_ROW | BY_DRAW


def _complement(p: Term) -> Term | None:
    """1 - p, where p is a distribution function or an exponential."""
    if p.operation == "logistic":
        return logistic(-p.arguments[0])
    if p.operation != "exp":
        return None
    inner = p.arguments[0]
    return normal_cdf(-inner.arguments[0]) if inner.operation == "log_normal_cdf" else -apply("expm1", inner)


def apply(operation: str, *operands: Operand) -> Term:
    arguments = tuple(each if isinstance(each, Term) else number(each) for each in operands)
    varies = reduce(or_, (each.varies for each in arguments))
    return _simplified(operation, arguments) or _node(operation, arguments, 0, varies)


def _function(operation: str) -> Callable[..., Term]:
    return lambda *operands: apply(operation, *operands)


exp = _function("exp")
log = _function("log")
log1p = _function("log1p")
sqrt = _function("sqrt")
lgamma = _function("lgamma")
logistic = _function("logistic")
softplus = _function("softplus")  # log(1 + eˣ)
log_normal_cdf = _function("log_normal_cdf")
where = _function("where")  # (condition, if it is not 0, if it is); the other value may be NaN
constant = _function("constant_part")  # the same value, where it cancels from the result: it has no derivative
times = _function("times")  # a product in which a first factor of 0 gives 0, whatever the second


def normal_cdf(x: Term) -> Term:
    return exp(log_normal_cdf(x))


def log1mexp(x: Term) -> Term:
    """log(1 - eˣ)."""
    return log(-apply("expm1", x))


def power(base: Term, exponent: Term) -> Term:
    """For a base from 0 up. At 0, as for a placebo's dose, a positive power is 0 and so are its derivatives."""
    return where(base > 0, exp(exponent * log(base)), where((base >= 0) * (exponent > 0), 0, math.nan))


_FOLDED: dict[str, Callable[..., float]] = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "negative": lambda x: -x,
    "greater": lambda a, b: a > b,
    "at_least": lambda a, b: a >= b,
}

# The derivative of an operation's value f, given its arguments and then theirs.
_RULES: dict[str, Callable[..., Term]] = {
    "add": lambda f, a, b, da, db: da + db,
    "multiply": lambda f, a, b, da, db: da * b + a * db,
    "times": lambda f, a, b, da, db: times(da, b) + times(a, db),
    "where": lambda f, condition, a, b, _, da, db: where(condition, da, db),
    "greater": lambda *_: ZERO,
    "at_least": lambda *_: ZERO,
    "floor": lambda *_: ZERO,
    "constant_part": lambda *_: ZERO,
    "negative": lambda f, x, dx: -dx,
    "reciprocal": lambda f, x, dx: -(f * f) * dx,
    "exp": lambda f, x, dx: f * dx,
    "expm1": lambda f, x, dx: exp(x) * dx,
    "log": lambda f, x, dx: dx / x,
    "log1p": lambda f, x, dx: dx / (1 + x),
    "sqrt": lambda f, x, dx: times(dx, 0.5 / f),
    "sin": lambda f, x, dx: apply("cos", x) * dx,
    "cos": lambda f, x, dx: -apply("sin", x) * dx,
    "lgamma": lambda f, x, dx: apply("digamma", x) * dx,
    "digamma": lambda f, x, dx: apply("trigamma", x) * dx,
    "logistic": lambda f, x, dx: f * logistic(-x) * dx,
    "softplus": lambda f, x, dx: logistic(x) * dx,
    "log_normal_cdf": lambda f, x, dx: apply("inverse_mills", x) * dx,
    "inverse_mills": lambda f, x, dx: -(f * (x + f)) * dx,
}


def ordered(roots: Iterable[Term], stops: Container[Term] = ()) -> list[Term]:
    """Each node under the roots once, after its arguments. What lies under one of `stops` is left out."""
    found: dict[Term, None] = {}
    waiting = list(roots)[::-1]
    while waiting:
        node = waiting[-1]
        if lacking := [] if node in stops else [each for each in node.arguments if each not in found]:
            waiting += lacking[::-1]
        else:
            found[waiting.pop()] = None
    return list(found)


def fold(roots: Iterable[Term], known: Mapping[Term, T], combine: Callable[..., T]) -> dict[Term, T]:
    """A value for each node: that which is `known`, or else combine(node, its arguments' values)."""
    values = dict(known)
    for node in ordered(roots, known):
        if node not in known:
            values[node] = combine(node, *(values[each] for each in node.arguments))
    return values


def substitute(root: Term, replacements: Mapping[Term, Term]) -> Term:
    return fold([root], replacements, lambda node, *parts: apply(node.operation, *parts) if parts else node)[root]


def derivatives(roots: list[Term], by: Term) -> list[Term]:
    """Those of each root by one leaf, in forward mode."""

    def rule(node: Term, *slopes: Term) -> Term:
        return _RULES[node.operation](node, *node.arguments, *slopes) if set(slopes) - {ZERO} else ZERO

    found = fold(roots, {by: ONE}, rule)
    return [found[root] for root in roots]
