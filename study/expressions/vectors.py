"""Vectors in expressions: `mvnormal`, `dot`, and a vector's name as the list of its columns."""

import ast
import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from study import limits
from study.distributions.multivariate import (
    cholesky,
    correlated,
    equally_correlated,
    is_correlation_like,
    least_correlation,
    standard_normals,
)
from study.distributions.rowwise import Array, Value
from study.errors import StudyError
from study.expressions.functions import numeric, operation
from study.expressions.nodes import Constant, Node, Noise, Operation, constant, show
from study.expressions.parse import Expression


def with_columns(expression: Expression, vectors: Mapping[str, Sequence[str]]) -> Expression:
    """The expression with each vector's name replaced by the list of its columns, which it then reads."""
    if expression.names.isdisjoint(vectors):
        return expression

    class Lister(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id not in vectors or node in functions:
                return node
            columns: list[ast.expr] = [ast.copy_location(ast.Name(name), node) for name in vectors[node.id]]
            return ast.copy_location(ast.List(columns), node)

    tree = copy.deepcopy(expression.tree)
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return Expression(expression.text, Lister().visit(tree))


def element(values: Node, name: str, position: int) -> Node:
    """The entry of a list at a position, counted from 1."""
    if not values.shape:
        raise StudyError(f"{name} is one value, not a list. Leave out [{position}].")
    if not 1 <= position <= values.shape[0]:
        raise StudyError(f"there is no {name}[{position}]. Name one of {name}[1] to {name}[{values.shape[0]}].")
    return operation(lambda each: each[position - 1], values, shape=values.shape[1:], levels=values.levels)


def dot(x: Node, weights: Node) -> Node:
    """Σ x[j] weights[j]. One number serves as all the weights."""
    numeric(x, weights)
    if len(x.shape) != 1 or len(weights.shape) > 1:
        raise StudyError("dot needs a vector, and then a list of as many weights or one for all, as in dot(X, b).")
    if weights.shape not in ((), x.shape):
        raise StudyError(
            f"dot needs {x.shape[0]} weights, one for each value of its vector; it got {weights.shape[0]}."
        )

    def apply(values: Value, by: Value) -> Value:
        return reduce(np.add, map(np.multiply, values, by)) if weights.shape else reduce(np.add, values) * by

    return operation(apply, x, weights, mean=apply, linear=(0, 1))


def _size(given: Mapping[str, Node], size: Node | None) -> int:
    for name, node in given.items():
        if len(node.shape) not in ((0, 2) if name == "cor" else (0, 1)) or len(set(node.shape)) > 1:
            other = "a square matrix, such as [[1, 0.3], [0.3, 1]]" if name == "cor" else "a list of numbers"
            raise StudyError(f"mvnormal's {name} must be one number or {other}.")
    sizes = {name: node.shape[0] for name, node in given.items() if node.shape}
    if size is not None:
        if not isinstance(size, Constant) or size.shape or size.value < 1 or size.value % 1:
            raise StudyError("mvnormal's size must be a whole number from 1 up, and the same in every replicate.")
        sizes["size"] = int(size.value)
    if not sizes:
        raise StudyError("mvnormal needs to know its length. Add size=3, or give a list, as in sd=[1, 0.2].")
    if len(set(sizes.values())) > 1:
        found = " and ".join(f"{count} by its {name}" for name, count in sizes.items())
        raise StudyError(f"mvnormal's length is {found}. Make them equal.")
    if (count := max(sizes.values())) > limits.VECTOR_SIZE:
        raise StudyError(f"mvnormal's length is {count:,}; the limit is {limits.VECTOR_SIZE:,}.")
    return count


def _objection(size: int, sd: Value, cor: Value) -> str | None:
    """What is wrong with one row's arguments, of which those that are None are not known."""
    if sd is not None and np.min(sd) < 0:
        return f"mvnormal's sd must be 0 or more; it is {show(np.min(sd))}."
    if cor is None:
        return None
    if np.ndim(cor) == 0:
        if least_correlation(size) - 1e-10 <= cor <= 1:
            return None
        allowed = f"from {least_correlation(size):.3g} to 1, or the matrix of {size} variables is not positive definite"
        return f"mvnormal's cor must be {allowed}; it is {show(cor)}."
    if not is_correlation_like(cor):
        return "mvnormal's cor must be symmetric, with ones on its diagonal. Give correlations there, and SDs as sd."
    if np.isnan(cholesky(cor[..., None])).any():
        return (
            f"mvnormal's cor is not positive definite: its least eigenvalue is {np.linalg.eigvalsh(cor)[0]:.3g}, so no "
            "variables can have these correlations. Move them toward 0."
        )
    return None


def mvnormal(
    noise: Noise, /, mean: Node | None = None, sd: Node | None = None, cor: Node | None = None, size: Node | None = None
) -> Node:
    given = {"mean": mean or constant(0), "sd": sd or constant(1), "cor": cor or constant(0)}
    numeric(*given.values(), *filter(None, [size]))
    count = _size(given, size)
    fixed = {name: node.value for name, node in given.items() if isinstance(node, Constant)}
    if objection := _objection(count, fixed.get("sd"), fixed.get("cor")):
        raise StudyError(objection)
    has_matrix = bool(given["cor"].shape)
    factor = cholesky(fixed["cor"][..., None])[..., 0].copy() if has_matrix and "cor" in fixed else None

    def by_row(name: str, value: Value) -> Value:
        return value[..., None] if name in fixed and np.ndim(value) else value

    def apply(u: Array, mean: Value, sd: Value, cor: Value) -> Array:
        root = cholesky(cor) if has_matrix and factor is None else factor
        z = equally_correlated(standard_normals(u), cor) if root is None else correlated(standard_normals(u), root)
        z *= by_row("sd", np.where(sd >= 0, sd, np.nan))
        z += by_row("mean", mean)
        return z

    return Operation(
        apply=apply,
        children=(replace(noise, shape=(count,)), *given.values()),
        shape=(count,),
        complaint=lambda _, __, sd, cor: _objection(count, sd, cor) or "mvnormal gave a value too large to hold.",
    )
