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


@kernel
def outer_sums(structure: Structure, left: Floats, right: Floats) -> Floats:
    """Σ left rightᵀ over each term's groups (K, K, LANES): the derivative of leftᵀ Λ right by Λ."""
    firsts, size = structure.firsts, structure.offsets[-1]
    out = np.zeros((size, size, LANES))
    for node in range(firsts.size - 2):
        first, width, corner = firsts[node], firsts[node + 1] - firsts[node], structure.offsets[node] * (size + 1)
        for a in range(width):
            for b in range(width):
                add(out, corner + a * size + b, load(left, first + a) * load(right, first + b))
    return out


@kernel
def row_variances(structure: Structure, roots: Floats, inverse: Floats) -> Floats:
    """Each row's zᵀΛ S Λᵀz (n, LANES), for S on the pattern: the variance of its η, if S is that of u. The border is
    left out."""
    columns, nodes, places, firsts, offsets, _, starts, _, _ = structure
    size, terms = roots.shape[0], nodes.shape[1] - 1
    out, scaled = np.empty((nodes.shape[0], LANES)), np.empty((size, LANES))
    for i in range(nodes.shape[0]):
        total = spread(0.0)
        for s in range(terms - 1, -1, -1):
            first, width, offset = (
                firsts[nodes[i, s]],
                firsts[nodes[i, s] + 1] - firsts[nodes[i, s]],
                offsets[nodes[i, s]],
            )
            for a in range(width - 1, -1, -1):
                own, top = spread(0.0), starts[first + a] - a
                for b in range(width):
                    own += load(roots, (offset + b) * size + offset + a) * columns[i, offset + b]
                store(scaled, offset + a, own)
                later = own * load(inverse, top + a) * 0.5
                for b in range(a + 1, width):
                    later += load(scaled, offset + b) * load(inverse, top + b)
                for t in range(s + 1, terms):
                    other, place = nodes[i, t], top + places[i, t * (t - 1) // 2 + s]
                    for b in range(firsts[other + 1] - firsts[other]):
                        later += load(scaled, offsets[other] + b) * load(inverse, place + b)
                total += own * later
        store(out, i, total * 2.0)
    return out
