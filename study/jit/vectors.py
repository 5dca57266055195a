"""Arrays as kernels take them, and the short loops that kernels are made of. Unlike NumPy's, these allocate nothing."""

import numpy as np
from numpy.typing import NDArray

from study.jit import inline

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

TILE = 256  # rows or draws at a time: a dozen arrays of this length stay in the first-level cache


@inline
def dot(a: Floats, b: Floats) -> float:
    """Σ a[i] b[i], over a's length."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@inline
def add_multiple(target: Floats, factor: float, source: NDArray) -> None:
    """target += factor × source, over the target's length."""
    for i in range(target.size):
        target[i] += factor * source[i]


@inline
def add_combination(target: NDArray, factors: NDArray, sources: NDArray, row: int, first: int) -> None:
    """Add Σₘ factors[m] sources[row + m, first:]. Four a pass, since a pass costs more in stores than in sums."""
    last = factors.size - 1
    for m in range(0, factors.size, 4):
        m1, m2, m3 = min(m + 1, last), min(m + 2, last), min(m + 3, last)
        f0, f1, f2, f3 = factors[m], factors[m1] * (m < m1), factors[m2] * (m1 < m2), factors[m3] * (m2 < m3)
        s0, s1 = sources[row + m, first:], sources[row + m1, first:]
        s2, s3 = sources[row + m2, first:], sources[row + m3, first:]
        for i in range(target.size):
            target[i] += f0 * s0[i] + f1 * s1[i] + f2 * s2[i] + f3 * s3[i]


@inline
def add_dots(targets: Floats, a: Floats, sources: Floats, row: int, first: int) -> None:
    """Add to each targets[m] the product of a and sources[row + m, first:]. Four a pass, which share a's loads."""
    last = targets.size - 1
    for m in range(0, targets.size, 4):
        s0, s1 = sources[row + m, first:], sources[row + min(m + 1, last), first:]
        s2, s3 = sources[row + min(m + 2, last), first:], sources[row + min(m + 3, last), first:]
        t0 = t1 = t2 = t3 = 0.0
        for i in range(a.size):
            t0, t1, t2, t3 = t0 + a[i] * s0[i], t1 + a[i] * s1[i], t2 + a[i] * s2[i], t3 + a[i] * s3[i]
        for k in range(min(4, targets.size - m)):
            targets[m + k] += (t0, t1, t2, t3)[k]


@inline
def fill(target: NDArray, value: float) -> None:
    for i in range(target.size):
        target[i] = value


@inline
def copy(target: NDArray, source: NDArray) -> None:
    for i in range(target.size):
        target[i] = source[i]
