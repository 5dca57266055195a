"""The value of an expression that draws nothing, from parameters and the columns of a table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.data.table import Levels, Table, is_labelled
from study.distributions.rowwise import Array, Value
from study.expressions.bind import Scope, bind
from study.expressions.functions import as_number
from study.expressions.nodes import Column, Constant, Node
from study.expressions.parse import Expression


@dataclass(frozen=True)
class PerReplicate:
    """A parameter with a value, or a list, for each replicate of a block: (R, ...)."""

    values: Array


@dataclass(frozen=True)
class TableSource:
    """A table's columns, with per-replicate parameters repeated over its rows. Without one, a row is a replicate."""

    parameters: Mapping[str, Any]
    table: Table | None

    def read(self, leaf: Column) -> Array:
        name = leaf.name
        if self.table is not None and name in self.table.columns:
            return np.ascontiguousarray(self.table.columns[name], np.float64)
        values = np.ascontiguousarray(np.moveaxis(self.parameters[name].values, 0, -1), np.float64)
        return values if self.table is None else np.repeat(values, np.diff(self.table.starts), axis=-1)


def check(
    expression: Expression,
    parameters: Mapping[str, Any],
    levels: Mapping[str, Levels] | None = None,
    variables: Collection[str] = (),
) -> Node:
    """Raise an InputError for every fault that shows without data. The result has the value's `shape` and `levels`."""
    drawn = {name: value.values.shape[1:] for name, value in parameters.items() if isinstance(value, PerReplicate)}
    shapes = {name: np.shape(variables[name])[:-1] if isinstance(variables, Mapping) else () for name in variables}
    node = as_number(bind(expression, Scope(parameters, drawn | shapes, levels or {})))
    if is_labelled(node.levels):
        raise expression.fault("this gives a label, and a number is needed. Compare it, as in S == 'female'.")
    return node


def evaluate(expression: Expression, parameters: Mapping[str, Any], table: Table | None = None) -> Value:
    """A number or a list, with a first axis of rows over a table, or of replicates if it reads a `PerReplicate`.

    A row with a missing value, or one for which the expression is not defined, gives NaN.
    """
    node = check(expression, parameters, *((table.levels, table.columns) if table is not None else ()))
    if not isinstance(node, Constant):
        with np.errstate(all="ignore"):
            return np.moveaxis(node.evaluate(TableSource(parameters, table)), -1, 0)
    if table is not None:
        return np.full((table.rows, *node.shape), node.value)
    return node.value if node.shape else float(node.value)
