"""An expression bound to its names: a tree of operations on whole columns.

A constant has its list's shape. Whatever varies by row has one more axis, the last. An operation gives NaN for a
missing or invalid argument; `explain` then finds which it was.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from study.data.table import Levels
from study.distributions.rowwise import Array, Value

BINARY = (0.0, 1.0)


class Source(Protocol):
    """The rows over which an expression is evaluated."""

    def read(self, leaf: Any) -> Array:
        """The values of a Column; in a process, also of a Noise or a LookBack."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    shape: tuple[int, ...] = ()
    levels: Levels | None = None
    children: tuple["Node", ...] = ()
    syntax: ast.AST | None = None

    def evaluate(self, source: Source) -> Value:
        return source.read(self)

    @cached_property
    def is_random(self) -> bool:
        return isinstance(self, Noise) or any([child.is_random for child in self.children])  # noqa: C419

    def walk(self) -> Iterator["Node"]:
        waiting, seen = [self], set()
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                yield node
                waiting.extend(node.children)


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Node):
    value: Value

    def evaluate(self, source: Source) -> Value:
        return self.value


@dataclass(frozen=True, eq=False, kw_only=True)
class Column(Node):
    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Noise(Node):
    """The uniforms of the expression's distribution with this number: one a row, or as many as its `shape`.

    Those that only choose a category are `coarse`: they have 32 bits, and so take little more than half the time.
    """

    number: int
    coarse: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class BalancedNoise(Noise):
    """Uniforms spread evenly within each combination of the children's values, which must have `total` rows."""

    total: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class LookBack(Node):
    """`lag` (its children are x and the first row's value) or `ever` (x alone)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation(Node):
    """`mean` takes the children's means, which is right while only those at the positions `linear` are random."""

    apply: Callable[..., Value]
    complaint: Callable[..., str] | None = None  # of one row's arguments, for which the result was not finite
    mean: Callable[..., Value] | None = None
    linear: tuple[int, ...] = ()
    shares: Callable[..., Array] | None = None  # each category's probability, (K, rows) or (K, 1)
    ceiling: float | None = None  # no value is above it

    def evaluate(self, source: Source) -> Value:
        return self.apply(*[child.evaluate(source) for child in self.children])


def constant(value: Value, levels: Levels | None = None) -> Constant:
    array = np.asarray(value, np.float64)
    return Constant(value=np.ascontiguousarray(array) if array.ndim else array[()], shape=array.shape, levels=levels)


def _averaged(node: Operation, apply: Callable[..., Value] | None) -> Node | None:
    children = []
    for position, child in enumerate(node.children):
        mean = expectation(child) if position in node.linear or not child.is_random else None
        if mean is None:
            return None
        children.append(mean)
    return None if apply is None else replace(node, apply=apply, children=tuple(children))


def expectation(node: Node) -> Node | None:
    """The mean given the columns, or None where it has no closed form. Each distribution has noise of its own."""
    if isinstance(node, Noise):
        return constant(0.5)
    if not node.is_random:
        return node
    return _averaged(node, node.mean) if isinstance(node, Operation) else None


def category_shares(node: Node) -> Node | None:
    """Each category's probability given the columns, or None where it has no closed form."""
    if isinstance(node, Operation) and node.shares is not None:
        return _averaged(node, node.shares)
    mean = expectation(node) if node.levels == BINARY else None
    return mean and Operation(children=(mean,), apply=lambda p: np.vstack([1 - p, p]))


def explain(node: Node, source: Source, row: int) -> tuple[str, ast.AST | None] | None:
    """Why a row's value is not finite, and where it arose. None if it only follows from a missing value."""
    if isinstance(node, Column):
        return None
    values = [child.evaluate(source) for child in node.children]
    if isinstance(node, LookBack):  # the cause lies in an earlier row
        wrong = [(child, ~np.isfinite(value)) for child, value in zip(node.children, values, strict=True)]
        return next((explain(child, source, int(rows.argmax())) for child, rows in wrong if rows.any()), None)
    values = [v if isinstance(c, Constant) else v[..., row] for c, v in zip(node.children, values, strict=True)]
    suspects = [child for child, value in zip(node.children, values, strict=True) if not np.isfinite(value).all()]
    suspects = [child for child in suspects if not isinstance(child, Constant)]
    if suspects:
        return next(filter(None, (explain(child, source, row) for child in suspects)), None)
    if isinstance(node, Operation) and node.complaint is not None:
        return node.complaint(*values), node.syntax
    return undefined(*values), node.syntax


def show(value: Value) -> str:
    if np.ndim(value) == 0:
        return f"{value:.8g}"
    return f"[{', '.join(map(show, value[:12]))}{', ...' if len(value) > 12 else ''}]"


def undefined(*values: Value) -> str:
    return f"this has no finite value for {' and '.join(map(show, values))}."
