"""The sparse Cholesky factor L of M = [ZΛ B]ᵀ W [ZΛ B] + diag(I, 0), for eight values of Λ and W at once.

Every array has a last axis of lanes (see `jit.lanes`): matrices on a `Structure`'s pattern are (entries, LANES),
vectors of effects (q + m, LANES), values of rows (n, LANES), and `roots`, which is Λ, (K, K, LANES). A term's block
of Λ need not be triangular. A lane in which M is not positive definite gets NaN, and leaves the others alone.

    factor = factorise(structure, cross_products(structure, weights), roots)
"""

import numpy as np

from study.jit import inline, kernel
from study.jit.lanes import LANES, add, aligned_zeros, load, root, spread, store
from study.jit.special import log
from study.jit.vectors import Floats, Integers
from study.regression.mixed.structure import Structure


@inline
def entry(starts: Integers, first: int, i: int, a: int) -> int:
    """Where the node whose first effect is `first` keeps the i-th row of its a-th column, or that entry's mirror."""
    return starts[first + min(i, a)] + abs(i - a)


@kernel
def cross_products(structure: Structure, weights: Floats) -> Floats:
    """[Z B]ᵀ W [Z B], for weights (n, LANES), or (n,) if all lanes share them."""
    columns, nodes, places, firsts, offsets, _, starts, rows, _ = structure
    out = np.zeros((rows.size, LANES))
    for i in range(nodes.shape[0]):
        weight = load(weights, i)
        for s in range(nodes.shape[1]):
            node = nodes[i, s]
            first, width, offset = firsts[node], firsts[node + 1] - firsts[node], offsets[node]
            for a in range(width):
                left, top = weight * columns[i, offset + a], starts[first + a] - a
                for b in range(a, width):
                    add(out, top + b, left * columns[i, offset + b])
                for t in range(s + 1, nodes.shape[1]):
                    other, place = nodes[i, t], top + places[i, t * (t - 1) // 2 + s]
                    for b in range(firsts[other + 1] - firsts[other]):
                        add(out, place + b, left * columns[i, offsets[other] + b])
    return out


@kernel
def _scaled(structure: Structure, products: Floats, roots: Floats) -> Floats:
    """M, from the cross-products. Each column is multiplied by Λ from the right, and then from the left."""
    _, _, _, firsts, offsets, owners, starts, rows, _ = structure
    out, column, size, q = aligned_zeros(rows.size), np.empty((owners.size, LANES)), roots.shape[0], firsts[-2]
    for p in range(starts[q], rows.size):
        store(out, p, load(products, p))
    for c in range(q):
        node = owners[c]
        first, width, offset = firsts[node], firsts[node + 1] - firsts[node], offsets[node]
        a, top = c - first, starts[first]
        for i in range(starts[first + 1] - top):
            total = spread(0.0)
            for b in range(width):
                total += load(products, entry(starts, first, i, b)) * load(roots, (offset + b) * size + offset + a)
            store(column, i, total)
        for i in range(a, starts[first + 1] - top):
            row, total = rows[top + i], load(column, i)
            if row < q:
                other, total = owners[row], spread(1.0 if i == a else 0.0)
                own, corner = row - firsts[other], offsets[other] * (size + 1)
                for b in range(firsts[other + 1] - firsts[other]):
                    total += load(column, i - own + b) * load(roots, corner + b * size + own)
            store(out, starts[c] + i - a, total)
    return out


@inline
def _seek(rows: Integers, place: int, row: int, shift: int) -> int:
    """The entry of a row in a column, from `place` on. A column that has every row has it `shift` further on."""
    if shift >= 0:
        return row + shift
    while rows[np.uint64(place)] != row:
        place += 1
    return place


@inline
def _shift(starts: Integers, c: int) -> int:
    return starts[c] - c if starts[c + 1] - starts[c] == starts.size - 1 - c else -1


@kernel
def factorise(structure: Structure, products: Floats, roots: Floats) -> Floats:
    """L. Its last m columns factor the border's Schur complement; add any prior precision to `products` there."""
    starts, rows, factor = structure.starts, structure.rows, _scaled(structure, products, roots)
    for c in range(starts.size - 1):
        top, end = starts[c], starts[c + 1]
        store(factor, top, root(load(factor, top)))
        inverse = 1.0 / load(factor, top)
        for p in range(top + 1, end):
            store(factor, p, load(factor, p) * inverse)
        for p in range(top + 1, end):
            multiple, place, shift = 0.0 - load(factor, p), starts[rows[p]], _shift(starts, rows[p])
            for i in range(p, end):
                place = _seek(rows, place, rows[np.uint64(i)], shift)
                add(factor, place, multiple * load(factor, i))
    return factor


@kernel
def log_determinant(structure: Structure, factor: Floats) -> Floats:
    """log |ΛᵀZᵀWZΛ + I| (LANES,), which leaves out the border."""
    out = np.zeros(LANES)
    for c in range(structure.firsts[-2]):
        top = structure.starts[c]
        for lane in range(LANES):
            pivot = factor[top, lane]
            out[lane] += 2 * log(pivot) if pivot > 0 else np.nan
    return out


@kernel
def corner(structure: Structure, matrix: Floats) -> Floats:
    """The border's own block (m, m, LANES) of a matrix on the pattern, with zeros above the diagonal."""
    q, m = structure.firsts[-2], structure.firsts[-1] - structure.firsts[-2]
    out = np.zeros((m, m, LANES))
    for a in range(m):
        for b in range(a, m):
            store(out, b * m + a, load(matrix, structure.starts[q + a] + b - a))
    return out


@kernel
def solve_lower(structure: Structure, factor: Floats, vector: Floats) -> Floats:
    """L⁻¹ vector, in place."""
    starts, rows = structure.starts, structure.rows
    for c in range(starts.size - 1):
        value = load(vector, c) / load(factor, starts[c])
        store(vector, c, value)
        for p in range(starts[c] + 1, starts[c + 1]):
            store(vector, rows[p], load(vector, rows[p]) - value * load(factor, p))
    return vector


@kernel
def solve_upper(structure: Structure, factor: Floats, vector: Floats) -> Floats:
    """L⁻ᵀ vector, in place. It gives standard normals the covariance M⁻¹."""
    starts, rows = structure.starts, structure.rows
    for c in range(starts.size - 2, -1, -1):
        value = load(vector, c)
        for p in range(starts[c] + 1, starts[c + 1]):
            value -= load(vector, rows[p]) * load(factor, p)
        store(vector, c, value / load(factor, starts[c]))
    return vector


def solve(structure: Structure, factor: Floats, vector: Floats) -> Floats:
    """M⁻¹ vector, in place."""
    return solve_upper(structure, factor, solve_lower(structure, factor, vector))


@kernel
def invert(structure: Structure, factor: Floats, powers: Floats) -> Floats:
    """The entries on the pattern of L⁻ᵀ diag(1, powers) L⁻¹, for the border's powers (m,), by Takahashi's recurrence.

    With powers of 1 it is M⁻¹. In general it is the derivative by M of Σ power log L[c, c]².
    """
    starts, rows, q, out = structure.starts, structure.rows, structure.firsts[-2], aligned_zeros(len(factor))
    for c in range(starts.size - 2, -1, -1):
        top, end = starts[c], starts[c + 1]
        inverse = 1.0 / load(factor, top)
        diagonal = inverse * (1.0 if c < q else powers[c - q])
        for p in range(top + 1, end):
            multiple, place, shift = load(factor, p), starts[rows[p]], _shift(starts, rows[p])
            total = load(out, p) + load(out, place) * multiple
            for i in range(p + 1, end):
                place = _seek(rows, place, rows[np.uint64(i)], shift)
                total += load(out, place) * load(factor, i)
                add(out, i, load(out, place) * multiple)
            store(out, p, 0.0 - total * inverse)
            diagonal += total * inverse * multiple
        store(out, top, diagonal * inverse)
    return out


@kernel
def root_gradient(structure: Structure, products: Floats, roots: Floats, inverse: Floats) -> Floats:
    """The derivative of tr(S M) by Λ (K, K, LANES), for S from `invert`. For S = M⁻¹ it is that of log |M|.

    A block A of the products, between nodes i and j, adds 2 A Λⱼ Sᵀ to i's term and 2 Aᵀ Λᵢ S to j's.
    """
    _, _, _, firsts, offsets, owners, starts, rows, _ = structure
    out, size, q = np.zeros(roots.shape), roots.shape[0], firsts[-2]
    for c in range(q):
        node = owners[c]
        first, width, here = firsts[node], firsts[node + 1] - firsts[node], offsets[node] * (size + 1)
        a, top = c - first, starts[first]
        for i in range(starts[first + 1] - top):
            row, product = rows[top + i], 2.0 * load(products, entry(starts, first, i, a))
            other = owners[row]
            own, there, count = row - firsts[other], offsets[other] * (size + 1), firsts[other + 1] - firsts[other]
            for b in range(width):
                total = load(inverse, entry(starts, first, i, b)) if row >= q else spread(0.0)
                for k in range(count if row < q else 0):
                    total += load(roots, there + own * size + k) * load(inverse, entry(starts, first, i - own + k, b))
                add(out, here + a * size + b, product * total)
            for k in range(count if row < q and other != node else 0):
                total = spread(0.0)
                for b in range(width):
                    total += load(roots, here + a * size + b) * load(inverse, entry(starts, first, i - own + k, b))
                add(out, there + own * size + k, product * total)
    return out
