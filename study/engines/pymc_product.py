"""A matrix of data times a vector, as a PyTensor operation.

PyTensor's own makes the vector a column and multiplies two matrices, for which BLAS first copies the large one.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key


class Product(Op):
    """matrix @ vector, or vector @ matrix if `is_transposed`. Only the vector has a gradient."""

    __props__ = ("is_transposed",)

    def __init__(self, is_transposed: bool) -> None:
        self.is_transposed = is_transposed

    def make_node(self, matrix: Any, vector: Any) -> Any:
        return Apply(self, [matrix, vector], [pt.dvector()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[Any]) -> None:
        matrix, vector = inputs
        outputs[0][0] = vector @ matrix if self.is_transposed else matrix @ vector

    def pullback(self, inputs: list[Any], outputs: list[Any], gradients: list[Any]) -> list[Any]:
        return [grad_not_implemented(self, 0, inputs[0]), Product(not self.is_transposed)(inputs[0], gradients[0])]

    L_op = pullback  # its name in PyTensor 2


@register_funcify_default_op_cache_key(Product)
def _compile(op: Product, **_: Any) -> Any:
    def product(matrix: Any, vector: Any) -> Any:
        return matrix @ np.ascontiguousarray(vector)

    def transposed_product(matrix: Any, vector: Any) -> Any:
        return np.ascontiguousarray(vector) @ matrix

    return numba_njit(transposed_product if op.is_transposed else product)
