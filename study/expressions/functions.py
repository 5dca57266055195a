"""The operators and functions that draw nothing. Each takes nodes and gives a node, folded where it is constant."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import scipy
from numba.np.unsafe.ndarray import to_fixed_tuple

from study import limits
from study.data.table import Levels, ValueLabel, alphabetical, has_codes, is_coded, is_labelled, scores
from study.distributions.categorical import softmax
from study.distributions.rowwise import Array, Value, at
from study.errors import StudyError, suggest
from study.expressions.nodes import BINARY, Column, Constant, LookBack, Node, Operation, constant, show
from study.jit import kernel

_FEW = 8


def operation(apply: Callable[..., Value], *children: Node, **traits: Any) -> Node:
    if all(isinstance(child, Constant) for child in children):
        with np.errstate(all="ignore"):
            return constant(apply(*(child.value for child in children)), traits.get("levels"))  # type: ignore[attr-defined]
    return Operation(apply=apply, children=children, **traits)


def numeric(*nodes: Node) -> None:
    for node in nodes:
        if node.levels and is_labelled(node.levels):
            name, label = node.name if isinstance(node, Column) else "x", node.levels[-1]
            if isinstance(node, Constant):
                raise StudyError(f"{label!r} is a label, and a number is needed here.")
            advice = f"Write ({name} == {label!r}) or lookup({name}, [...])."
            raise StudyError(f"{name} holds labels, and a number is needed here. {advice}")


def as_number(node: Node) -> Node:
    """Value labels as their codes; any other node as it is."""
    if not has_codes(node.levels):
        return node
    codes = scores(node.levels or ())
    return operation(lambda x: take(codes, x), node, shape=node.shape, levels=tuple(codes.tolist()))


def single(role: str, *nodes: Node) -> None:
    if any(node.shape for node in nodes):
        raise StudyError(f"{role} must be one value, not a list. Pick one with x[1] or lookup(), or use dot().")


def _elementwise(apply: Callable[..., Value], *children: Node, **traits: Any) -> Node:
    shapes = {child.shape for child in children} - {()}
    if len(shapes) > 1:
        lengths = " and ".join(" × ".join(map(str, shape)) for shape in sorted(shapes))
        raise StudyError(f"these lists must have the same length; they have {lengths} values.")
    if not all(isinstance(child, Constant) for child in children):
        children = tuple(constant(c.value[..., None]) if isinstance(c, Constant) and c.shape else c for c in children)
    return operation(apply, *children, shape=next(iter(shapes), ()), **traits)


def _arithmetic(apply: Callable[..., Value], linear: tuple[int, ...] = (), **traits: Any) -> Callable[..., Node]:
    def build(*children: Node) -> Node:
        numeric(*children)
        return _elementwise(apply, *children, mean=apply, linear=linear, **traits)

    return build


def _possible(node: Node) -> Sequence[Any] | None:
    """The values that a node can take, where they are few."""
    if isinstance(node, Constant) and node.levels is None:
        return np.unique(node.value).tolist() if np.all(node.value == np.floor(node.value)) else None
    return node.levels


def _additive(apply: Callable[..., Value]) -> Callable[..., Node]:
    """Sums of categories keep them, so that `V - 4` and `(X > 0) + (X > 1)` can be looked up."""

    def build(left: Node, right: Node) -> Node:
        node, a, b = _arithmetic(apply, (0, 1))(left, right), _possible(left), _possible(right)
        if isinstance(node, Constant) or node.shape or not a or not b or len(a) * len(b) > limits.CATEGORIES:
            return node
        return replace(node, levels=tuple(np.unique(apply(np.array(a)[:, None], np.array(b))).tolist()))

    return build


def _power(base: Value, exponent: Value) -> Value:
    return base**exponent + 0 * np.minimum(np.abs(base), 1) * np.minimum(np.abs(exponent), 1)  # NaN**0 stays NaN


def _raised(base: Node, exponent: Node) -> Node:
    plain = isinstance(exponent, Constant) and np.all(exponent.value != 0)
    return _arithmetic((lambda x, power: x**power) if plain else _power)(base, exponent)


def _rows(*values: Value) -> int:
    """The length of the columns among these, if a kernel can take them all; else 0."""
    shapes = {value.shape for value in values} - {()}
    return shapes.pop()[0] if len(shapes) == 1 and len(min(shapes)) == 1 else 0


@kernel
def _choose_rows(size: int, condition: Value, yes: Value, no: Value) -> Array:
    out = np.empty(size)
    for i in range(size):
        flag, one, other = at(condition, i), at(yes, i), at(no, i)
        out[i] = other if flag == 0 else one if flag == 1 else np.nan
    return out


def _choose(condition: Value, yes: Value, no: Value) -> Value:
    if size := _rows(condition, yes, no):
        return _choose_rows(size, condition, yes, no)
    return np.where(condition == 0, no, np.where(condition == 1, yes, np.nan))


@kernel
def _compare_rows(size: int, x: Value, y: Value, less: float, equal: float, greater: float) -> Array:
    out = np.empty(size)
    for i in range(size):
        a, b = at(x, i), at(y, i)
        out[i] = less if a < b else equal if a == b else greater if a > b else np.nan
    return out


def _comparison(*answers: float) -> Callable[[Value, Value], Value]:
    """The comparison that gives these `answers` for less, equal and greater."""

    def compare(x: Value, y: Value) -> Value:
        if size := _rows(x, y):
            return _compare_rows(size, x, y, *answers)
        return np.select([x < y, x == y, x > y], answers, np.nan)

    return compare


_COMPARISONS = {
    ast.Lt: _comparison(1.0, 0.0, 0.0),
    ast.LtE: _comparison(1.0, 1.0, 0.0),
    ast.Eq: _comparison(0.0, 1.0, 0.0),
    ast.NotEq: _comparison(1.0, 0.0, 1.0),
    ast.GtE: _comparison(0.0, 1.0, 1.0),
    ast.Gt: _comparison(0.0, 0.0, 1.0),
}


def take(values: Array, positions: Value, first: float = 0.0) -> Value:
    """values[positions − first], with NaN for a position that there is not."""
    pick = _take_few if values.size <= _FEW else _take_rows
    return pick(values, np.ravel(positions), first).reshape(np.shape(positions))[()]


@kernel
def _take_few(values: Array, positions: Array, first: float) -> Array:
    """Comparing with every position vectorises, and is three times as fast as indexing."""
    out, table = np.empty(positions.size), np.full(_FEW, np.nan)
    for k in range(values.size):
        table[k] = values[k]
    entries = to_fixed_tuple(table, _FEW)
    for i in range(positions.size):
        value = np.nan
        for k in range(_FEW):
            value = entries[k] if positions[i] == first + k else value
        out[i] = value
    return out


@kernel
def _take_rows(values: Array, positions: Array, first: float) -> Array:
    out = np.empty(positions.size)
    for i in range(positions.size):
        position = positions[i] - first
        known = (position >= 0) & (position < values.size) & (position == np.floor(position))
        value = values[np.uint32(position if known else 0.0)]
        out[i] = value if known else np.nan
    return out


def recoded(node: Node, levels: Levels) -> Node:
    """A node of labels as positions among `levels`."""
    own = node.levels or ()
    if own == levels[: len(own)]:
        return replace(node, levels=levels)
    position = {label: float(k) for k, label in enumerate(levels)}
    codes = np.array([position[label] for label in own])
    return operation(lambda x: take(codes, x), node, shape=node.shape, levels=levels)


def _disagree(nodes: Sequence[Node]) -> bool:
    """Whether these scales give one code two labels, or one label two codes."""
    pairs = {(label, label.code) for node in nodes for label in node.levels or () if isinstance(label, ValueLabel)}
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))


def _alike(nodes: Sequence[Node]) -> tuple[list[Node], Levels | None]:
    """Nodes that are alternatives to each other, on one set of categories if they all have one."""
    if not all(is_labelled(node.levels) for node in nodes) or _disagree(nodes):
        nodes = list(map(as_number, nodes))
    if not any(is_labelled(node.levels) for node in nodes):
        sets = [_possible(node) for node in nodes]
        return list(nodes), tuple(sorted(set().union(*sets))) if all(sets) else None  # type: ignore[arg-type]
    if not all(is_labelled(node.levels) for node in nodes):
        raise StudyError("labels and numbers cannot be mixed. Put each label in quotation marks.")
    declared_first = sorted(nodes, key=lambda node: isinstance(node, Constant))
    levels: Any = tuple(dict.fromkeys(label for node in declared_first for label in node.levels or ()))
    if is_coded(levels) and levels != declared_first[0].levels:
        levels = tuple(alphabetical(levels))
    return [recoded(node, levels) for node in nodes], levels


def _comparable(left: Node, right: Node) -> list[Node]:
    for one, other in ((left, right), (right, left)):
        if isinstance(other, Constant) and not isinstance(one, Constant) and is_labelled(one.levels):
            known = [str(label) for label in one.levels or ()]
            if not is_labelled(other.levels):
                raise StudyError(f"this compares labels with a number. Write a label, such as {known[0]!r}.")
            for label in other.levels or ():
                if label not in known:
                    raise StudyError(f"unknown category {label!r}. {suggest(str(label), known)}")
    if is_labelled(left.levels) != is_labelled(right.levels):
        raise StudyError("this compares a number with a label. Write numbers without quotation marks.")
    return _alike([left, right])[0] if is_labelled(left.levels) else [left, right]


def compare(operator: ast.cmpop, left: Node, right: Node) -> Node:
    has_number = not (is_labelled(left.levels) and is_labelled(right.levels))
    if has_number or (has_codes(left.levels) and has_codes(right.levels)):
        left = as_number(left)
        right = as_number(right)
    left, right = _comparable(left, right)
    if not isinstance(operator, ast.In | ast.NotIn):
        return _elementwise(_COMPARISONS[type(operator)], left, right, levels=BINARY)
    if left.shape or not isinstance(right, Constant) or len(right.shape) != 1:
        raise StudyError("'in' needs one value on its left and a fixed list on its right.")
    invert = isinstance(operator, ast.NotIn)
    return operation(
        lambda x, among: np.where(np.isnan(x), np.nan, np.isin(x, among, invert=invert)), left, right, levels=BINARY
    )


def truth(node: Node) -> Node:
    node = as_number(node)
    numeric(node)
    return node if node.levels == BINARY else compare(ast.NotEq(), node, constant(0))


def _negated(node: Node) -> Node:
    return _elementwise(np.subtract, constant(1), truth(node), levels=BINARY, mean=np.subtract, linear=(1,))


def connect(operator: ast.boolop, nodes: Sequence[Node]) -> Node:
    """`and` or `or`. A missing value decides nothing that the others settle: false and missing is false."""
    settled = 0.0 if isinstance(operator, ast.And) else 1.0

    def apply(*values: Value) -> Value:
        return reduce(lambda x, y: np.where((x == settled) | (y == settled), settled, x * y), values)

    return _elementwise(apply, *map(truth, nodes), levels=BINARY)


def gather(items: Sequence[Node]) -> Node:
    """The node of a list of these items."""
    if not items:
        raise StudyError("a list needs at least one value.")
    if len({item.shape for item in items}) > 1:
        raise StudyError("the rows of this list must have the same length.")
    if len(items[0].shape) > 1:
        raise StudyError("a list may hold lists, but those must hold single values.")
    items, levels = _alike(items) if any(is_labelled(item.levels) for item in items) else (items, None)
    if not all(isinstance(item, Constant) for item in items):
        items = [constant(c.value[..., None]) if isinstance(c, Constant) and c.shape else c for c in items]
    shape = (len(items), *min((item.shape for item in items), key=len))
    return operation(lambda *values: np.stack(np.broadcast_arrays(*values)), *items, shape=shape, levels=levels)


def where(condition: Node, yes: Node, no: Node) -> Node:
    def mean(chance: Value, yes: Value, no: Value) -> Value:
        return np.where(chance == 0, no, np.where(chance == 1, yes, chance * yes + (1 - chance) * no))

    (yes, no), levels = _alike([yes, no])
    return _elementwise(_choose, truth(condition), yes, no, levels=levels, mean=mean, linear=(0, 1, 2))


def is_consecutive(levels: Levels) -> bool:
    return is_labelled(levels) or (levels[0] % 1 == 0 and bool(np.all(np.diff(levels) == 1)))  # type: ignore[operator]


def _positions(x: Node, levels: Levels) -> tuple[Node, float]:
    """A node that counts up through the categories, and its value for the first."""
    if is_consecutive(levels):
        return x, 0.0 if is_labelled(levels) else float(levels[0])
    order = np.argsort(levels)
    ranked = np.array(levels)[order]

    def find(value: Value) -> Value:
        rank = np.minimum(np.searchsorted(ranked, value), ranked.size - 1)
        return np.where(ranked[rank] == value, order[rank], np.where(np.isnan(value), np.nan, -1.0))

    return operation(find, x), 0.0


def lookup(x: Node, values: Node) -> Node:
    single("lookup's first argument", x)
    if not values.shape:
        raise StudyError("lookup's second argument must be a list, with one value for each category.")
    name, length = x.name if isinstance(x, Column) else "its first argument", values.shape[0]
    levels = x.levels
    if levels is None and (isinstance(x, Constant) or length == 2):
        levels = tuple(map(float, range(length)))
    if levels is None:
        raise StudyError(f"lookup needs fixed categories, and {name} has none. Declare its categories, or use where().")
    if length != len(levels):
        raise StudyError(f"lookup needs {len(levels)} values, one for each category of {name}; it got {length}.")
    positions, first = _positions(x, levels)
    fixed = isinstance(values, Constant)

    def apply(position: Value, table: Array) -> Value:
        if fixed and table.ndim == 1:
            return take(table, position, first)
        position = take(np.arange(length, dtype=np.float64), position, first)
        index = np.nan_to_num(position).astype(np.int64)
        picked = table[index] if fixed or not index.ndim else table[index, ..., np.arange(index.size)]
        return (np.moveaxis(picked, 0, -1) if index.ndim else picked) + 0 * position

    def complaint(value: float, _: Array) -> str:
        return f"lookup has no entry for the value {show(value)} of {name}."

    traits = {"shape": values.shape[1:], "levels": values.levels if is_labelled(values.levels) else None}
    ceiling = float(values.value.max()) if isinstance(values, Constant) else None
    node = operation(apply, positions, values, complaint=complaint, ceiling=ceiling, **traits)
    if isinstance(node, Constant) and np.isnan(node.value).any():
        raise StudyError(f"lookup needs a position from 0 to {length - 1} here.")
    return node


def lag(x: Node, first: Node) -> Node:
    single("each argument of lag", x, first)
    (x, first), levels = _alike([x, first])
    return LookBack(children=(x, first), levels=levels)


def ever(x: Node) -> Node:
    single("ever's argument", x)
    return LookBack(children=(truth(x),), levels=BINARY)


def logistic(x: Value) -> Value:
    return 1 / (1 + np.exp(-x))


def _softmax(values: Node) -> Node:
    numeric(values)
    if len(values.shape) != 1:
        raise StudyError("softmax needs a list with one predictor for each category, as in softmax([0, a + b*x]).")
    return operation(softmax, values, shape=values.shape)


def _of_one(apply: Callable[[Value], Value], **traits: Any) -> Callable[[Node], Node]:
    return lambda x: _arithmetic(apply, **traits)(x)


OPERATORS: dict[type, Callable[..., Node]] = {
    ast.Add: _additive(np.add),
    ast.Sub: _additive(np.subtract),
    ast.Mult: _arithmetic(np.multiply, (0, 1)),
    ast.Div: _arithmetic(np.divide, (0,)),
    ast.FloorDiv: _arithmetic(np.floor_divide),
    ast.Mod: _arithmetic(np.mod),
    ast.Pow: _raised,
    ast.UAdd: _arithmetic(np.positive, (0,)),
    ast.USub: _arithmetic(np.negative, (0,)),
    ast.Not: _negated,
}

FUNCTIONS: dict[str, Callable[..., Node]] = {
    "exp": _of_one(np.exp),
    "log": _of_one(np.log),
    "sqrt": _of_one(np.sqrt),
    "abs": _of_one(np.abs),
    "floor": _of_one(np.floor),
    "round": _of_one(np.rint),
    "sin": _of_one(np.sin),
    "cos": _of_one(np.cos),
    "logit": _of_one(lambda p: np.log(p / (1 - p))),
    "logistic": _of_one(logistic, ceiling=1.0),
    "normal_cdf": _of_one(lambda x: scipy.special.ndtr(x), ceiling=1.0),
    "log_normal_cdf": _of_one(lambda x: scipy.special.log_ndtr(x)),
    "lgamma": _of_one(lambda x: np.where(x > 0, scipy.special.gammaln(x), np.nan)[()]),
    "minimum": lambda a, b, *more: _arithmetic(lambda *values: reduce(np.minimum, values))(a, b, *more),
    "maximum": lambda a, b, *more: _arithmetic(lambda *values: reduce(np.maximum, values))(a, b, *more),
    "missing": lambda x: _elementwise(lambda value: np.isnan(value).astype(np.float64), x, levels=BINARY),
    "softmax": _softmax,
    "where": where,
    "lookup": lookup,
}
LOOKS_BACK: dict[str, Callable[..., Node]] = {"lag": lag, "ever": ever}
