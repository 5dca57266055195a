"""Running a kernel over rows, with arguments that are one number or one a row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from study.jit import kernel

Array = NDArray[np.float64]
Value = Any  # a float or an Array

LARGEST = float(np.finfo(np.float64).max)
LANES = 64  # a multiple of the rows that any vectorised loop takes at once


def at(value: Value, row: int) -> float:
    """Inside a kernel, an argument's value in a row."""
    return value[row] if isinstance(value, np.ndarray) else value


@overload(at, inline="always")
def _compile_at(value, row):  # type: ignore[no-untyped-def]
    if isinstance(value, types.Array):
        return lambda value, row: value[row]
    return lambda value, row: value


def onward(value: Value, row: int) -> Value:
    """Inside a kernel, an argument from a row on."""
    return value[row:] if isinstance(value, np.ndarray) else value


@overload(onward)
def _compile_onward(value, row):  # type: ignore[no-untyped-def]
    if isinstance(value, types.Array):
        return lambda value, row: value[row:]
    return lambda value, row: value


@kernel
def lies_within(x: Array, low: float, high: float) -> bool:
    """Whether every value lies from `low` to `high`. NaN does not."""
    inside = 0
    for i in range(x.size):
        inside += (x[i] >= low) & (x[i] <= high)
    return inside == x.size


def whole_vectors(values: NDArray[Any]) -> NDArray[Any]:
    """The values, with the last repeated up to a multiple of LANES, so that a kernel rounds every row alike."""
    return np.concatenate([values, values[-1:].repeat(-values.size % LANES)])


def over_rows(loop: Callable[..., None], x: Array, *arguments: Value) -> Array:
    """The output of `loop(out, x, *arguments)`, in which a row's bits do not depend on its position.

    The scalar end of a vectorised loop may round differently from its body, so the last rows are run again as a
    whole number of vectors.
    """
    if x.size < LANES:
        if not x.size:
            return x.copy()
        padded = (whole_vectors(a) if isinstance(a, np.ndarray) else a for a in (x, *arguments))
        return over_rows(loop, *padded)[: x.size]
    out = np.empty(x.size)
    loop(out, x, *arguments)
    if x.size % LANES:
        loop(*(a[-LANES:] if isinstance(a, np.ndarray) else a for a in (out, x, *arguments)))
    return out


def pick(rows: NDArray[Any] | slice, *values: Value) -> list[Value]:
    """Each value in the given rows."""
    return [value[rows] if isinstance(value, np.ndarray) else value for value in values]
