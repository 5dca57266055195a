"""Eight numbers that a kernel treats as one, so that a sparse algorithm runs for eight sets of values at once.

An array of lanes is C-contiguous, and its last axis has the length `LANES`. In a kernel, `load(array, i)` gives the
i-th run of eight. It takes +, -, * and /, with another or with a float. A loop so short would not be vectorised.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from study.jit import inline
from study.jit.vectors import Floats

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    """numba's type for the eight."""


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def in_lanes(values: Floats, first: int = 0) -> Floats:
    """(..., LANES) of values (..., N), from `first` on. The last of them fills any lanes that are left."""
    return values.take(np.arange(first, first + LANES), axis=-1, mode="clip")


@inline
def aligned_zeros(count: int) -> Floats:
    """(count, LANES), with each run of eight in one line of the cache."""
    memory = np.zeros((count + 1) * LANES)
    first = -(np.int64(memory.ctypes.data) // 8) % LANES
    return memory[first : first + count * LANES].reshape(count, LANES)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    step = index.type(LANES if kind.ndim > 1 else 1)
    address = builder.gep(data, [builder.mul(index, step)])
    return builder.bitcast(address, _VECTOR.as_pointer()) if kind.ndim > 1 else address


def _is_plain(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype == types.float64


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes at this index, which counts through all the leading axes. A vector's entry fills every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(builder, builder.load(_address(context, builder, array, *args), align=8))

    return (_LANES(array, types.intp), emit) if _is_plain(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=8)

    return (types.void(array, types.intp, _LANES), emit) if _is_plain(array) and array.ndim > 1 else None


@intrinsic
def add(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add the value to the lanes at this index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:2])
        builder.store(builder.fadd(builder.load(address, align=8), args[2], flags=["contract"]), address, align=8)

    return (types.void(array, types.intp, _LANES), emit) if _is_plain(array) and array.ndim > 1 else None


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float64), lambda context, builder, signature, args: _spread(builder, args[0])


@intrinsic
def root(_: Any, value: Any) -> Any:
    """The square root, which is NaN in a negative lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64"), args)

    return _LANES(_LANES), emit


def _define(operators: tuple[Any, Any], instruction: str) -> None:
    pairs = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*(_spread(builder, each) for each in args), flags=["contract"])

    for each in operators:
        type_callable(each)(lambda _: lambda left, right: _LANES if (left, right) in pairs else None)
        for pair in pairs:
            lower_builtin(each, *pair)(emit)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")
