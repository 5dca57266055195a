"""The form of a PyTensor graph, and its values without compiling it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

PLAIN = (0, 1, -1, 2, 0.5)  # these stay constants: they may be axes, and stabilising rewrites match them


def walk(outputs: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """A graph's form, and its constants and data in a fixed order. An inner graph's constants belong to the form."""
    from pytensor.compile import SharedVariable
    from pytensor.graph.traversal import toposort
    from pytensor.tensor import TensorConstant

    places: dict[Any, Any] = {}
    leaves: list[Any] = []

    def mark(variable: Any) -> Any:
        if variable not in places:
            is_data = isinstance(variable, TensorConstant | SharedVariable)
            leaves.extend([variable] * is_data)
            places[variable] = (len(places), str(variable.type), "" if is_data else str(variable))
        return places[variable]

    def steps() -> Iterator[Any]:
        for node in toposort(outputs):
            inner: Any = ()
            if hasattr(node.op, "inner_outputs"):
                form, constants = walk(node.op.inner_outputs)
                inner = (form, *(value_of(constant).tobytes() for constant in constants))
            yield type(node.op) if inner else node.op, inner, *map(mark, node.inputs)
            places.update({output: (len(places), k) for k, output in enumerate(node.outputs)})

    return (*steps(), *map(mark, outputs)), leaves


def value_of(leaf: Any) -> Any:
    return np.asarray(leaf.get_value() if hasattr(leaf, "get_value") else leaf.data)


def plain_value(leaf: Any) -> float | None:
    """A leaf's one number, if that is among PLAIN."""
    value = value_of(leaf)
    return value.item() if value.size == 1 and value.item() in PLAIN else None


def rebuilt(variable: Any, swaps: dict[Any, Any]) -> Any:
    """A copy of a variable's graph on other inputs. PyTensor 3's inner graphs are frozen, and cannot be cloned."""
    if variable not in swaps and (node := variable.owner):
        copy = node.op.make_node(*(rebuilt(each, swaps) for each in node.inputs))
        swaps.update(zip(node.outputs, copy.outputs, strict=True))
    return swaps.get(variable, variable)


def static_shape(node: Any) -> Any:
    """If the node takes a shape that is known without any value, that shape."""
    if type(node.op).__name__ == "Shape" and None not in node.inputs[0].type.shape:
        return np.array(node.inputs[0].type.shape, np.int64)
    return None


def interpret(variable: Any, known: dict[Any, Any]) -> Any:
    """A variable's value, given those of its inputs. It and all values on the way are added to `known`."""
    if variable not in known:
        node = variable.owner
        if node is None:
            return variable.data
        if (shape := static_shape(node)) is not None:
            return shape
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        inputs = [interpret(each, known) for each in node.inputs]
        if type(node.op).__name__ == "Elemwise" and variable.dtype.startswith("float"):
            inputs = [np.asarray(each, np.float64) for each in inputs]  # NumPy's reciprocal of an integer is an integer
        node.op.perform(node, inputs, cells)
        known.update({output: cell[0] for output, cell in zip(node.outputs, cells, strict=True)})
    return known[variable]
