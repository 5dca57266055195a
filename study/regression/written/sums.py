"""A written log-likelihood summed over rows, by kernels that call its compiled loops.

After the usual ones, `rows` holds a `Program`'s columns and then its factors. That class lays out the loops' array.
Factors of 0 are skipped: a row of an ordinal model reads two of its thresholds, however many there are.
"""

import numpy as np

from study.inference.likelihood import Derivatives
from study.jit import inline, kernel
from study.jit.vectors import TILE, Floats, Integers, add_dots, copy, fill
from study.regression.likelihood.rows import WEIGHT, X
from study.regression.likelihood.sums import Sums
from study.symbolic.compiling import call
from study.symbolic.program import EXPAND, HOIST, OVER_DRAWS, OVER_ROWS

# The loops' addresses; the sizes head, slots, scalars and columns; the constants; unknowns; starts; pairs.
Layout = tuple[Integers, tuple[int, int, int, int], Floats, Integers, Integers, Integers]

_RUN = 32


@inline
def _whole(size: int) -> int:
    """Loops run on to a multiple of _RUN, so that they have no scalar end and round every place alike."""
    return -(-size // _RUN) * _RUN


@inline
def _zeros(size: int) -> Floats:
    """Starting on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + 8)
    first = -np.int64(spare.ctypes.data // 8) % 8
    return spare[first : first + size]


@inline
def _work(layout: Layout) -> tuple[Floats, Floats]:
    """The loops' array, and its slots."""
    _, (head, count, _, _), constants, _, _, _ = layout
    work = _zeros(head + count * TILE)
    copy(work[: constants.size], constants)
    return work, work[head:].reshape(count, TILE)


@inline
def _combine(target: Floats, factors: Floats, sources: Floats, places: Integers, first: int) -> None:
    """target = Σₘ factors[m] sources[places[m], first:], four a pass."""
    last = places.size - 1
    if last < 0:
        fill(target, 0.0)
    for m in range(0, places.size, 4):
        m1, m2, m3 = min(m + 1, last), min(m + 2, last), min(m + 3, last)
        f0, f1, f2, f3 = factors[m], factors[m1] * (m < m1), factors[m2] * (m1 < m2), factors[m3] * (m2 < m3)
        s0, s1 = sources[places[m], first:], sources[places[m1], first:]
        s2, s3 = sources[places[m2], first:], sources[places[m3], first:]
        for i in range(target.size):
            target[i] = (target[i] if m else 0.0) + f0 * s0[i] + f1 * s1[i] + f2 * s2[i] + f3 * s3[i]


@kernel
def _over_draws(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
    """Σᵢ wᵢ f(rowᵢ, θ) at draws (d, N). Where that is not defined, θ is impossible."""
    loops, (_, _, scalars, columns), constants, unknowns, starts, _ = layout
    work, slots = _work(layout)
    d, inputs = draws.shape[0], starts.size - 1
    theta = _zeros((d + 1) * TILE).reshape(d + 1, TILE)
    fill(theta[d], 1.0)  # the unknown -1
    factors, places = np.empty(unknowns.size), np.empty(unknowns.size, np.int64)
    out = np.empty(draws.shape[1])
    for first in range(0, out.size, TILE):
        size = min(TILE, out.size - first)
        for j in range(d):
            copy(theta[j, :size], draws[j, first:])
        for j in range(scalars):
            copy(slots[j], theta[unknowns[j]])
        fill(slots[inputs], 0.0)
        call(loops[HOIST], work, _whole(size))
        for i in range(bounds[0], bounds[-1]):
            for c in range(columns):
                work[constants.size + c] = rows[X + c, i]
            work[constants.size + columns] = rows[WEIGHT, i]
            for j in range(scalars, inputs):
                used = 0
                for e in range(starts[j], starts[j + 1]):
                    factors[used], places[used] = rows[X + columns + e, i], unknowns[e]
                    used += factors[used] != 0
                _combine(slots[j, : _whole(size)], factors, theta, places[:used], 0)
            call(loops[OVER_DRAWS], work, _whole(size))
        for r in range(size):
            out[first + r] = slots[inputs, r] if abs(slots[inputs, r]) < np.inf else -np.inf
    return out


@inline
def _tile_size(edges: Integers, first: int) -> int:
    """Past its first half, a tile ends soon after a stratum does: the rows of one have the same factors of 0."""
    for edge in edges:
        if edge >= first + TILE // 2:
            return min(_whole(edge - first), TILE, edges[-1] - first)
    return edges[-1] - first


@inline
def _load(slots: Floats, rows: Floats, first: int, size: int, layout: Layout, used: Integers, ends: Integers) -> None:
    """Copy a tile's columns and weights to their slots, and list the entries whose factors are not all 0 there:
    those of input j are used[ends[j] : ends[j + 1]]."""
    _, (_, _, _, columns), _, _, starts, _ = layout
    inputs, count = starts.size - 1, 0
    for c in range(columns):
        copy(slots[inputs + c, :size], rows[X + c, first:])
    copy(slots[inputs + columns, :size], rows[WEIGHT, first:])
    for j in range(inputs):
        for e in range(starts[j], starts[j + 1]):
            factor = rows[X + columns + e, first:]
            nonzero = int(factor[0] != 0)
            for i in range(0 if nonzero else size):
                nonzero += factor[i] != 0
            used[count] = e
            count += nonzero > 0
        ends[j + 1] = count


@inline
def _set_inputs(
    work: Floats,
    slots: Floats,
    factors: Floats,
    first: int,
    size: int,
    layout: Layout,
    used: Integers,
    ends: Integers,
    theta: Floats,
    point: Floats,
) -> None:
    """The inputs for a tile of rows, under one θ. `point` is room for a number for each entry."""
    _, (_, _, scalars, _), constants, unknowns, _, _ = layout
    for m in range(ends[-1]):
        point[m] = theta[unknowns[used[m]]] if unknowns[used[m]] >= 0 else 1.0
    copy(work[constants.size : constants.size + scalars], point)
    for j in range(scalars, ends.size - 1):
        _combine(slots[j, :size], point[ends[j] :], factors, used[ends[j] : ends[j + 1]], first)


@kernel
def _over_rows(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
    """As `_over_draws`."""
    loops, (_, _, _, columns), _, unknowns, starts, _ = layout
    work, slots = _work(layout)
    used, ends, point = np.empty(unknowns.size, np.int64), np.zeros(starts.size, np.int64), np.empty(unknowns.size)
    thetas, out = np.ascontiguousarray(draws.T), np.zeros(draws.shape[1])
    first = bounds[0]
    while first < bounds[-1]:
        size = _tile_size(bounds, first)
        _load(slots, rows, first, size, layout, used, ends)
        for r in range(out.size):
            _set_inputs(work, slots, rows[X + columns :], first, size, layout, used, ends, thetas[r], point)
            call(loops[OVER_ROWS], work, _whole(size))
            out[r] += slots[starts.size + columns, :size].sum()
        first += size
    for r in range(out.size):
        out[r] = out[r] if abs(out[r]) < np.inf else -np.inf
    return out


@inline
def _dots(sums: Floats, a: Floats, factors: Floats, first: int, used: Integers, are_ones: bool) -> None:
    """sums[m] = Σᵢ a[i] factors[used[m], first + i], taking neighbouring factors together."""
    if are_ones:
        sums[0] = a.sum()
        return
    fill(sums[: used.size], 0.0)
    start = 0
    for m in range(1, used.size + 1):
        if m == used.size or used[m] != used[m - 1] + 1:
            add_dots(sums[start:m], a, factors, used[start], first)
            start = m


@kernel
def _derivatives(
    rows: Floats, bounds: Integers, layout: Layout, segments: Integers, theta: Floats, scores: Floats
) -> Derivatives:
    """The same sum at theta (M, d), with its gradient Σ f′ⱼ xⱼ and its Hessian Σ f″ⱼₖ xⱼ xₖᵀ, for inputs xⱼᵀθ."""
    loops, (_, _, scalars, columns), _, unknowns, starts, pairs = layout
    work, slots = _work(layout)
    inputs, factors = starts.size - 1, rows[X + columns :]
    value = inputs + columns + 1  # its slot, which the derivatives follow
    values = np.zeros(segments.size)
    gradients = np.zeros(theta.shape)
    hessians = np.zeros((segments.size, theta.shape[1], theta.shape[1]))
    used, ends = np.empty(unknowns.size, np.int64), np.zeros(starts.size, np.int64)
    sums, product = np.empty(unknowns.size), _zeros(TILE)
    for m in range(segments.size):
        edges = bounds[segments[m]]
        first = edges[0]
        while first < edges[-1]:
            size = _tile_size(edges, first)
            _load(slots, rows, first, size, layout, used, ends)
            _set_inputs(work, slots, factors, first, size, layout, used, ends, theta[m], sums)
            call(loops[EXPAND], work, _whole(size))
            values[m] += slots[value, :size].sum()
            for j in range(inputs):
                slope, own = slots[value + 1 + j, :size], used[ends[j] : ends[j + 1]]
                _dots(sums, slope, factors, first, own, j < scalars)
                for a, e in enumerate(own):
                    if unknowns[e] >= 0:
                        gradients[m, unknowns[e]] += sums[a]
                        for i in range(size if scores.size else 0):
                            scores[unknowns[e], first + i] += slope[i] * factors[e, first + i]
            for p in range(pairs.shape[0]):
                j, k = pairs[p, 0], pairs[p, 1]
                curve = slots[value + 1 + inputs + p, :size]
                for a in range(ends[j], ends[j + 1]):
                    e, others = used[a], used[ends[k] : a + 1 if j == k else ends[k + 1]]
                    if unknowns[e] < 0:
                        continue
                    factor = factors[e, first:]
                    for i in range(size if j >= scalars else 0):
                        product[i] = curve[i] * factor[i]
                    _dots(sums, product[:size] if j >= scalars else curve, factors, first, others, k < scalars)
                    for b, f in enumerate(others):
                        if unknowns[f] >= 0:
                            hessians[m, unknowns[e], unknowns[f]] += sums[b]
                            hessians[m, unknowns[f], unknowns[e]] += sums[b] if e != f else 0.0
            first += size
    return values, gradients, hessians


SUMS = Sums(_over_draws, _over_rows, _derivatives)
