"""An expression rewritten to make fewer passes over whole columns.

A sum of multiples, such as a linear predictor, takes one pass for four terms in place of eight. It is added up from
left to right with every product rounded, as it was written: fused into one instruction, `1 - 0.1*10` would be negative.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from study.distributions.rowwise import Array, over_rows
from study.expressions.functions import logistic
from study.expressions.nodes import Constant, Node, Operation
from study.jit import kernel
from study.jit.special import exp

_TERMS_A_PASS = 4


class _Term(NamedTuple):
    """Adds factor × node, and then `after`."""

    factor: float
    node: Node
    after: float = 0.0


@intrinsic
def _plus_term(_: Any, total: Any, factor: Any, x: Any, after: Any) -> Any:
    """(total + factor × x) + after. A flag of their own keeps the kernels' fast ones off these instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[1], args[2], flags=["nsz"])
        return builder.fadd(builder.fadd(args[0], product, flags=["nsz"]), args[3], flags=["nsz"])

    return types.float64(*[types.float64] * 4), emit


@kernel
def _add_terms(start: float, numbers: Array, a: Array, b: Array, c: Array, d: Array) -> Array:
    """`numbers` has the factor and `after` of each of up to four terms. Columns past those are ignored."""
    out, count = np.empty(a.size), len(numbers)
    (fa, ka), (fb, kb) = numbers[0], numbers[min(1, count - 1)]
    (fc, kc), (fd, kd) = numbers[min(2, count - 1)], numbers[count - 1]
    for i in range(a.size):
        total = _plus_term(start, fa, a[i], ka)
        total = _plus_term(total, fb, b[i], kb) if count > 1 else total
        total = _plus_term(total, fc, c[i], kc) if count > 2 else total
        out[i] = _plus_term(total, fd, d[i], kd) if count > 3 else total
    return out


def _sum(start: float, numbers: Array, *columns: Array) -> Array:
    return _add_terms(start, numbers, *columns, *columns[:1] * (_TERMS_A_PASS - len(columns)))


@kernel
def _logistic(out: Array, x: Array) -> None:
    for i in range(x.size):
        out[i] = 0.0 if x[i] < -700 else 1 / (1 + exp(-x[i]))


def _applies(node: Node, *functions: Any) -> bool:
    return isinstance(node, Operation) and not node.shape and node.apply in functions


def _as_term(node: Node, sign: float) -> _Term:
    if _applies(node, np.multiply):
        for factor, other in (node.children, node.children[::-1]):
            if isinstance(factor, Constant):
                return _Term(sign * factor.value, other)
    return _Term(sign, node)


def _as_sum(node: Node) -> tuple[float, list[_Term]]:
    """The number that it starts from, and its terms."""
    if isinstance(node, Constant):
        return float(node.value), []
    if not _applies(node, np.add, np.subtract):
        return 0.0, [_as_term(node, 1.0)]
    (left, right), sign = node.children, 1.0 if _applies(node, np.add) else -1.0
    start, terms = _as_sum(left)
    if not isinstance(right, Constant):
        return start, [*terms, _as_term(right, sign)]
    *earlier, last = terms
    if last.after:
        return 0.0, [_Term(1.0, left, sign * right.value)]
    return start, [*earlier, last._replace(after=sign * right.value)]


def _pass(start: float, terms: list[_Term]) -> Node:
    numbers = np.array([(term.factor, term.after) for term in terms], np.float64)
    return Operation(apply=partial(_sum, start, numbers), children=tuple(term.node for term in terms))


def fused(node: Node) -> Node:
    """The rewritten node, with the same leaves. Its source's columns must all have a value for each row."""
    if _applies(node, np.add, np.subtract):
        start, terms = _as_sum(node)
        terms = [term._replace(node=fused(term.node)) for term in terms]
        while len(terms) > _TERMS_A_PASS:
            start, terms = 0.0, [_Term(1.0, _pass(start, terms[:_TERMS_A_PASS])), *terms[_TERMS_A_PASS:]]
        return _pass(start, terms)
    if not isinstance(node, Operation):
        return node
    apply = partial(over_rows, _logistic) if _applies(node, logistic) else node.apply
    return replace(node, apply=apply, children=tuple(map(fused, node.children)))
