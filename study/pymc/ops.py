"""Two operations that PyMC and PyTensor have in forms too slow for a small model."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

_WIDE_GAP = 4.0


class Product(Op):
    """matrix @ vector, or vector @ matrix if `is_transposed`. Only the vector has a gradient.

    PyTensor's own makes the vector a column and multiplies two matrices, for which BLAS first copies the large one.
    """

    __props__ = ("is_transposed",)

    def __init__(self, is_transposed: bool) -> None:
        self.is_transposed = is_transposed

    def make_node(self, matrix: Any, vector: Any) -> Any:
        size = matrix.type.shape[int(self.is_transposed)]
        return Apply(self, [matrix, vector], [pt.vector(dtype="float64", shape=(size,))])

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


class Ordered(Transform):
    """Ascending values, from the middle one and the gaps outwards from it.

    PyMC's own starts from the lowest value, which is loose if its category is rare, and every other then hangs on it.
    Its gaps are exponentials, whose steep side makes chains diverge. Here a gap is nearly its coordinate, and
    exponential only near 0 and where it is so wide that a prior's heavy tail must be drawn in.
    """

    name = "ordered"
    ndim_supp = 1

    def __init__(self, size: int) -> None:
        places, middle = np.arange(size), size // 2
        self.is_gap = places != middle
        # Value k is the middle one, plus the gaps above it up to k, less those below it down to k.
        self.sums = np.tri(size) * (places > middle) - np.tri(size).T * (places < middle) + ~self.is_gap

    def backward(self, value: Any, *_: Any) -> Any:
        gaps = _WIDE_GAP * pt.sinh(pt.softplus(value) / _WIDE_GAP)
        return Product(is_transposed=False)(pt.constant(self.sums), pt.switch(self.is_gap, gaps, value))

    def forward(self, value: Any, *_: Any) -> Any:
        steps = Product(is_transposed=False)(pt.constant(np.linalg.inv(self.sums)), value)
        softplus = _WIDE_GAP * pt.arcsinh(abs(steps) / _WIDE_GAP)
        return pt.switch(self.is_gap, softplus + pt.log1mexp(-softplus), steps)

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        softplus = pt.softplus(value)
        return (self.is_gap * (value - softplus + pt.log(pt.cosh(softplus / _WIDE_GAP)))).sum()
