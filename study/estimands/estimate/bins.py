"""Kernels that stand a few nodes in for a sample's rows, so that an average over rows costs O(rows + draws).

A model's mean depends on a row only through η. Rows are binned by their η at the centre of the posterior. At any
other draw a bin's η has the mean x̄ᵀβ and the variance βᵀCβ, from the bin's moments of x, and two nodes one
standard deviation either side of that mean match both.
"""

import numpy as np

from study.jit import kernel
from study.jit.vectors import TILE, Floats, Integers, add_combination, add_dots, fill
from study.regression.likelihood.rows import sort_into_strata


@kernel
def _sort_into_bins(eta: Floats, count: int) -> tuple[Integers, Integers]:
    """The rows in the order of `count` equally wide bins, and each bin's bounds among them."""
    low, high, bins = eta[0], eta[0], np.empty(eta.size, np.int64)
    for value in eta:
        low, high = min(low, value), max(high, value)
    scale = count / (high - low) if high > low else 0.0
    for i in range(eta.size):
        bins[i] = max(0, min(count - 1, int((eta[i] - low) * scale)))
    order, bounds = sort_into_strata(bins, np.array([0, eta.size]), count)
    return order, bounds[0]


@kernel
def _moments(x: Floats, weights: Floats, rows: Integers) -> tuple[float, Floats, Floats]:
    """These rows' mass, mean of x, and lower triangle of the covariance of x."""
    p, mass = x.shape[0], 0.0
    means, covariance = np.zeros(p), np.zeros((p, p))
    gaps, own, weighted = np.empty((p, TILE)), np.empty(TILE), np.empty(TILE)
    for first in range(0, rows.size, TILE):
        some = rows[first : first + TILE]
        for i in range(some.size):
            own[i] = weights[np.uint64(some[i])]
            mass += own[i]
        for j in range(p):
            column, gap, total = x[j], gaps[j], 0.0
            origin = column[rows[0]]  # so that a constant column has no variance at all
            for i in range(some.size):
                gap[i] = column[np.uint64(some[i])] - origin
            for i in range(some.size):
                weighted[i] = own[i] * gap[i]
                total += weighted[i]
            means[j] += total
            add_dots(covariance[j, : j + 1], weighted[: some.size], gaps, 0, 0)
    for j in range(p):
        means[j] /= mass
        for k in range(j + 1):
            covariance[j, k] = covariance[j, k] / mass - means[j] * means[k]
    for j in range(p):
        means[j] += x[j, rows[0]]
    return mass, means, covariance


@kernel
def place_nodes(x: Floats, eta: Floats, weights: Floats, slopes: Floats, count: int) -> tuple[Floats, Floats]:
    """η at the nodes (M, N) and their weights (M,), for x (p, rows) and slopes (p, N). Empty bins have no nodes."""
    order, bounds = _sort_into_bins(eta, count)
    nodes, masses, m = np.zeros((2 * count, slopes.shape[1])), np.empty(2 * count), 0
    pull = np.empty(slopes.shape[1])
    for g in range(count):
        if bounds[g] == bounds[g + 1]:
            continue
        mass, means, covariance = _moments(x, weights, order[bounds[g] : bounds[g + 1]])
        if not mass > 0:
            continue
        below, above = nodes[m], nodes[m + 1]
        masses[m] = masses[m + 1] = mass / 2
        m += 2
        add_combination(below, means, slopes, 0, 0)
        for j in range(x.shape[0]):
            if covariance[j, j] > 0:  # βᵀCβ = 2 Σⱼ βⱼ (Cⱼⱼ βⱼ / 2 + Σₖ Cⱼₖ βₖ), for k below j
                covariance[j, j] /= 2
                fill(pull, 0.0)
                add_combination(pull, covariance[j, : j + 1], slopes, 0, 0)
                slope = slopes[j]
                for s in range(above.size):
                    above[s] += 2 * slope[s] * pull[s]
        for s in range(below.size):
            spread = np.sqrt(max(above[s], 0.0))
            below[s], above[s] = below[s] - spread, below[s] + spread
    return nodes[:m], masses[:m]


@kernel
def outermost(nodes: Floats, masses: Floats, weights: Floats) -> Integers:
    """The two draws that move the nodes furthest from their last column, down and up.

    A draw with under a hundredth of the average weight moves no summary, and is passed over.
    """
    distance, shift = np.zeros(weights.size), np.zeros(weights.size)
    for m in range(masses.size):
        node, mass, middle = nodes[m], masses[m], nodes[m, -1]
        for s in range(weights.size):
            distance[s] += mass * (node[s] - middle) ** 2
            shift[s] += mass * (node[s] - middle)
    chosen, furthest = np.zeros(2, np.int64), np.zeros(2)
    for s in range(weights.size):
        side = int(shift[s] > 0)
        if weights[s] * weights.size >= 0.01 and distance[s] > furthest[side]:
            furthest[side], chosen[side] = distance[s], s
    return chosen
