"""Sums within each replicate of a block."""

import numpy as np

from study.jit import kernel
from study.jit.vectors import Floats, Integers, add_combination, dot


@kernel
def weighted_sums(values: Floats, weights: Floats, starts: Integers) -> Floats:
    """Σ weights × values within each replicate: (Q, total) to (Q, R)."""
    sums = np.empty((values.shape[0], starts.size - 1))
    for q in range(values.shape[0]):
        for r in range(starts.size - 1):
            sums[q, r] = dot(values[q, starts[r] : starts[r + 1]], weights[starts[r] : starts[r + 1]])
    return sums


@kernel
def combinations(values: Floats, factors: Floats, starts: Integers) -> Floats:
    """Σⱼ factors[j, r] values[j] within each replicate r: (p, total) and (p, R) to (total,)."""
    out = np.zeros(values.shape[1])
    for r in range(starts.size - 1):
        add_combination(out[starts[r] : starts[r + 1]], factors[:, r], values, 0, starts[r])
    return out
