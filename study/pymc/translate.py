"""From the elements of a PyTensor graph to terms, which compile in a moment and run over a tile of draws at once.

An element is a variable with an index. One place of the index may be ROW, which stands for every row. All that does not
depend on the unknowns becomes a leaf, whose value each replicate takes from its own data.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from study.pymc.graphs import PLAIN, interpret, rebuilt, static_shape
from study.symbolic import terms
from study.symbolic.terms import BY_DRAW, BY_ROW, IMPOSSIBLE, ONE, ZERO, Term, apply, exp, leaf, number, where

Index = tuple[int, ...]

ROW = -1
_MOST = 32  # elements that are written out one by one


class Unsupported(Exception):
    """The model has something that only chains can sample."""


class OtherShape(Unsupported):
    """A shape follows the data's values, as after a mask, and differs from that in the translation's example."""


def _equal(a: Term, b: Term) -> Term:
    return (a >= b) * (b >= a)


def _absolute(x: Term) -> Term:
    return where(x < 0, -x, x)


def _exponents(x: Term) -> list[Term]:
    """a, b, ... if x is eᵃ + eᵇ + ...; else none."""
    if x.operation == "add" and all(parts := [_exponents(each) for each in x.arguments]):
        return parts[0] + parts[1]
    return list(x.arguments) if x.operation == "exp" else []


def _log_add_exp(a: Term, b: Term) -> Term:
    greater = where(a > b, a, b)
    return greater + terms.log1p(exp(where(a > b, b, a) - greater))


def _log(x: Term) -> Term:
    """With the rewrites by which PyTensor keeps a mixture's or a probit's digits."""
    if exponents := _exponents(x):
        return reduce(_log_add_exp, exponents)
    return terms.log(x)


def _log1p(x: Term) -> Term:
    if x.operation == "exp":
        return terms.softplus(x.arguments[0])
    return terms.log1p(x) if (ONE + x).operation == "add" else terms.log(ONE + x)


def _multiply(a: Term, b: Term) -> Term:
    """½ (2 y) is y, so that an inverse probit, which is written with erfc, stays a distribution function."""
    return b.arguments[1] if a is number(0.5) and b.operation == "multiply" and b.arguments[0] is number(2) else a * b


def _power(base: Term, exponent: Term) -> Term:
    if exponent.operation == "number" and exponent.value in (-1, 1, 2):
        return {-1: 1 / base, 1: base, 2: base * base}[int(exponent.value)]
    sign = where(_equal(exponent, apply("floor", exponent)), apply("cos", math.pi * exponent), math.nan)
    return where(_equal(exponent, ZERO), 1, terms.power(_absolute(base), exponent) * where(base < 0, sign, 1))


# By the name of PyTensor's scalar operation. Those in _CHAINED take any number of arguments, two at a time.
_CHAINED: dict[str, Callable[[Term, Term], Term]] = {
    "Add": Term.__add__,
    "Mul": _multiply,
    "AND": Term.__mul__,
    "OR": lambda a, b: where(a, 1, b),
    "Maximum": lambda a, b: where(a < b, b, a),
    "Minimum": lambda a, b: where(a > b, b, a),
}
_SCALAR: dict[str, Callable[..., Term]] = {
    **{name: partial(apply, name.lower()) for name in ("Exp", "Expm1", "Sqrt", "Sin", "Cos", "Softplus", "Reciprocal")},
    "Sub": Term.__sub__,
    "TrueDiv": Term.__truediv__,
    "Neg": Term.__neg__,
    "GT": Term.__gt__,
    "LT": Term.__lt__,
    "GE": Term.__ge__,
    "LE": Term.__le__,
    "EQ": _equal,
    "NEQ": lambda a, b: 1 - _equal(a, b),
    "Invert": lambda x: 1 - x,
    "IsInf": lambda x: _absolute(x) >= math.inf,
    "IsNan": lambda x: 1 - (x >= x),
    "Sign": lambda x: (x > 0) - (x < 0),
    "Switch": where,
    "Clip": lambda x, low, high: where(x < low, low, where(x > high, high, x)),
    "Identity": lambda x: x,
    "Cast": lambda x: x,
    "Second": lambda _, x: x,
    "Abs": _absolute,
    "Sqr": lambda x: x * x,
    "Pow": _power,
    "Log": _log,
    "Log1p": _log1p,
    "Log1mexp": terms.log1mexp,
    "Sigmoid": terms.logistic,
    "Tanh": lambda x: 2 * terms.logistic(2 * x) - 1,
    "GammaLn": terms.lgamma,
    "Erf": lambda x: 2 * terms.normal_cdf(math.sqrt(2) * x) - 1,
    "Erfc": lambda x: number(2) * terms.normal_cdf(-math.sqrt(2) * x),
    "Erfcx": lambda x: exp(x * x + math.log(2) + terms.log_normal_cdf(-math.sqrt(2) * x)),
}
_CONJUNCTIONS = ("All", "MakeVector", "ScalarFromTensor")
_SELECTIONS = ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape")


def _scalar(node: Any, arguments: list[Term]) -> Term:
    name = type(node.op.scalar_op).__name__.removeprefix("Scalar")
    dtype = node.outputs[0].dtype
    is_bitwise = name in ("AND", "OR", "Invert") and dtype != "bool"
    rounds = name == "Cast" and dtype != "float64" and node.inputs[0].dtype != "bool"
    if is_bitwise or rounds or name not in _CHAINED | _SCALAR:
        raise Unsupported(f"the operation {name}")
    return reduce(_CHAINED[name], arguments) if name in _CHAINED else _SCALAR[name](*arguments)


def indices(shape: Index, row_axis: int | None = None) -> list[Index]:
    """Every index of an array, with ROW on one axis."""
    axes = [[ROW] if axis == row_axis else range(length) for axis, length in enumerate(shape)]
    if not 0 < math.prod(map(len, axes)) <= _MOST:
        raise Unsupported(f"an array of the shape {shape}, which is not taken row by row")
    return list(product(*axes))


class Translation:
    """`example` has one replicate's value for each input, and `unknowns` the terms of each free variable's elements."""

    def __init__(self, example: dict[Any, Any], unknowns: Mapping[Any, Any]) -> None:
        self._example = example
        self._unknowns = unknowns
        self._sources: dict[Term, tuple[Any, Index]] = {}
        self._terms: dict[tuple[Any, Index], Term] = {}
        self._levels = dict.fromkeys(example, 1) | dict.fromkeys(unknowns, 2)

    def level(self, variable: Any) -> int:
        """2 if it depends on the unknowns, 1 if only on data, and 0 if it is the same in every replicate."""
        if variable not in self._levels:
            node = variable.owner
            if node and (hasattr(node.op, "dist_params") or hasattr(node.op, "ndim_supp")):
                raise Unsupported("a random variable inside a density")
            level = max(map(self.level, node.inputs), default=0) if node and static_shape(node) is None else 0
            self._levels[variable] = min(level, 1) if node and type(node.op).__name__.startswith("Shape") else level
        return self._levels[variable]

    def shape(self, variable: Any) -> Index:
        self.level(variable)
        while variable.owner and hasattr(variable.owner.op, "exc_type"):  # a check, which the example may fail
            variable = variable.owner.inputs[0]
        static = getattr(variable.type, "shape", ())
        return static if None not in static else np.shape(interpret(variable, self._example))

    def leaves(self, roots: list[Term], known: dict[Any, Any]) -> dict[Term, Any]:
        """The values of the data under some terms, given a replicate's inputs."""
        found = {}
        for term in filter(self._sources.__contains__, terms.ordered(roots)):
            variable, index = self._sources[term]
            value = np.asarray(interpret(variable, known), np.float64)
            if value.shape != self.shape(variable):
                raise OtherShape
            found[term] = value[tuple(slice(None) if place == ROW else place for place in index)]
        return found

    def term(self, variable: Any, index: Index) -> Term:
        """An element of the variable, which is broadcast as far as the index needs."""
        shape = self.shape(variable)
        index = tuple(place * (size != 1) for place, size in zip(index[len(index) - len(shape) :], shape, strict=True))
        if (variable, index) not in self._terms:
            self._terms[variable, index] = self._translate(variable, index)
        return self._terms[variable, index]

    def _data(self, variable: Any, index: Index) -> Term:
        if not self.level(variable) and ROW not in index:
            value = float(np.asarray(interpret(variable, self._example))[index])
            if value in PLAIN or not math.isfinite(value):
                return number(value)
        term = leaf("data", len(self._sources), BY_ROW * (ROW in index))
        self._sources[term] = (variable, index)
        return term

    def _translate(self, variable: Any, index: Index) -> Term:
        from pytensor.compile.builders import OpFromGraph
        from pytensor.tensor.elemwise import CAReduce

        if self.level(variable) < 2:
            return self._data(variable, index)
        if variable in self._unknowns:
            if ROW in index:
                return self._selected(variable, index, lambda positions: positions)
            return leaf("unknown", int(self._unknowns[variable][index]), BY_DRAW)
        node = variable.owner
        op, (first, *rest) = node.op, node.inputs
        name = type(getattr(op, "core_op", op)).__name__
        if isinstance(op, OpFromGraph):
            swaps = dict(zip(op.inner_inputs, node.inputs, strict=True))
            return self.term(rebuilt(op.inner_outputs[variable.index], swaps), index)
        if isinstance(op, CAReduce):
            axes = range(first.ndim) if op.axis is None else sorted(op.axis)
            parts = indices(tuple(self.shape(first)[axis] for axis in axes))
            order = np.argsort([*axes, *(axis for axis in range(first.ndim) if axis not in axes)])
            return _scalar(node, [self.term(first, tuple((*part, *index)[k] for k in order)) for part in parts])
        match name:
            case "Elemwise":
                return _scalar(node, [self.term(each, index) for each in node.inputs])
            case "DimShuffle":
                places = dict(zip(op.new_order, index, strict=True))
                return self.term(first, tuple(places.get(axis, 0) for axis in range(first.ndim)))
            case "SpecifyShape" | "Alloc" | "ViewOp":
                return self.term(first, index)
            case "CheckParameterValue":
                rows = self.shape(variable)[index.index(ROW)] if ROW in index else None
                holds = reduce(Term.__mul__, (term for each in rest for term in self._conditions(each, rows)))
                return where(holds, self.term(first, index), IMPOSSIBLE)
            case "Dot" if max(first.ndim, rest[0].ndim) <= 2:
                left, right = index[: first.ndim - 1], index[first.ndim - 1 :]
                inside = indices(self.shape(first)[-1:])
                return reduce(
                    Term.__add__, (self.term(first, left + k) * self.term(rest[0], k + right) for k in inside)
                )
            case "MakeVector" if ROW not in index:
                return self.term(node.inputs[index[0]], ())
            case "Join":
                return self._joined(node, index)
            case _ if name in _SELECTIONS and max(map(self.level, rest), default=0) < 2:
                return self._selected(first, index, lambda positions: op(positions, *rest))
        raise Unsupported(f"the operation {name}")

    def _conditions(self, condition: Any, rows: int | None) -> Iterator[Term]:
        """What a check requires. Each row checks its own part, since one impossible row rules a draw out."""
        node = condition.owner
        if node and self.level(condition) == 2 and type(node.op).__name__ in _CONJUNCTIONS:
            for each in node.inputs:
                yield from self._conditions(each, rows)
        else:
            shape = self.shape(condition)
            yield from (
                self.term(condition, each) for each in indices(shape, shape.index(rows) if rows in shape else None)
            )

    def _joined(self, node: Any, index: Index) -> Term:
        parts = [each for each in node.inputs if each.ndim]
        axis = node.op.axis if len(parts) == len(node.inputs) else int(interpret(node.inputs[0], self._example))
        places = [(part, k) for part in parts for k in range(self.shape(part)[axis])]
        if index[axis] == ROW:
            raise Unsupported("rows that are joined")
        part, place = places[index[axis]]
        own = list(index)
        own[axis] = place
        return self.term(part, tuple(own))

    def _selected(self, source: Any, index: Index, select: Callable[[Any], Any]) -> Term:
        """An element of select(source), such as b[group], found by making the same selection from its positions."""
        import pytensor.tensor as pt

        shape = self.shape(source)
        elements = indices(shape)
        positions = select(pt.constant(np.arange(len(elements)).reshape(shape)))
        if not self.level(positions) and ROW not in index:
            return self.term(source, elements[np.asarray(interpret(positions, self._example))[index]])
        position = self.term(positions, index)
        chosen = (where(_equal(position, number(k)), self.term(source, each), 0) for k, each in enumerate(elements))
        return reduce(Term.__add__, chosen)
