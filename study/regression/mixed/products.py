"""Products of Z and Λ with vectors, in lanes. Shapes are as in `factor`."""

import numpy as np

from study.jit import kernel
from study.jit.lanes import LANES, add, load, spread, store
from study.jit.vectors import Floats
from study.regression.mixed.structure import Structure


@kernel
def times_roots(structure: Structure, roots: Floats, vector: Floats, transposed: bool) -> Floats:
    """Λ vector, or Λᵀ vector. The border's entries stay as they are."""
    firsts, size, out = structure.firsts, roots.shape[0], vector.copy()
    down, across = (1, size) if transposed else (size, 1)
    for node in range(firsts.size - 2):
        first, width, corner = firsts[node], firsts[node + 1] - firsts[node], structure.offsets[node] * (size + 1)
        for a in range(width):
            total = spread(0.0)
            for b in range(width):
                total += load(roots, corner + a * down + b * across) * load(vector, first + b)
            store(out, first + a, total)
    return out


@kernel
def to_rows(structure: Structure, vector: Floats) -> Floats:
    """[Z B] vector."""
    columns, nodes, _, firsts, offsets, _, _, _, _ = structure
    out = np.empty((nodes.shape[0], LANES))
    for i in range(nodes.shape[0]):
        total = spread(0.0)
        for t in range(nodes.shape[1]):
            node = nodes[i, t]
            for a in range(firsts[node + 1] - firsts[node]):
                total += load(vector, firsts[node] + a) * columns[i, offsets[node] + a]
        store(out, i, total)
    return out


@kernel
def to_effects(structure: Structure, values: Floats) -> Floats:
    """[Z B]ᵀ values."""
    columns, nodes, _, firsts, offsets, _, _, _, _ = structure
    out = np.zeros((firsts[-1], LANES))
    for i in range(nodes.shape[0]):
        value = load(values, i)
        for t in range(nodes.shape[1]):
            node = nodes[i, t]
            for a in range(firsts[node + 1] - firsts[node]):
                add(out, firsts[node] + a, value * columns[i, offsets[node] + a])
    return out
