"""Kernels that stand a few nodes in for a sample's rows, so that an average over rows costs O(rows + draws).

A model's mean depends on a row only through η. Rows are binned by their η at the centre of the posterior. At any
other draw a bin's η has the mean x̄ᵀβ and the variance βᵀCβ, from the bin's moments of x, and two nodes one
standard deviation either side of that mean match both.
"""

import numpy as np

from study.jit import kernel
from study.models.rows import Floats, Integers, add_multiple


@kernel
def _moments(x: Floats, eta: Floats, weights: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """Each of `count` equally wide bins' mass, mean of x, and lower triangle of the covariance of x."""
    p, low, high = x.shape[0], eta[0], eta[0]
    for value in eta:
        low, high = min(low, value), max(high, value)
    scale = count / (high - low) if high > low else 0.0
    mass, means, covariances, gap = np.zeros(count), np.zeros((count, p)), np.zeros((count, p, p)), np.empty(p)
    for i in range(eta.size):
        g = max(0, min(count - 1, int((eta[i] - low) * scale)))
        mass[g] += weights[i]
        for j in range(p):
            gap[j] = x[j, i] - x[j, 0]  # so that a constant column has no variance at all, and is skipped
            if gap[j] != 0:
                means[g, j] += weights[i] * gap[j]
                for k in range(j + 1):
                    covariances[g, j, k] += weights[i] * gap[j] * gap[k]
    for g in range(count):
        inverse = 1 / mass[g] if mass[g] > 0 else 0.0
        for j in range(p):
            gap[j] = means[g, j] * inverse
            means[g, j] = x[j, 0] + gap[j]
            for k in range(j + 1):
                covariances[g, j, k] = covariances[g, j, k] * inverse - gap[j] * gap[k]
    return mass, means, covariances


@kernel
def place_nodes(x: Floats, eta: Floats, weights: Floats, slopes: Floats, count: int) -> tuple[Floats, Floats]:
    """η at the nodes (M, N) and their weights (M,), for x (p, rows) and slopes (p, N). Empty bins have no nodes."""
    mass, means, covariances = _moments(x, eta, weights, count)
    nodes, masses, m = np.zeros((2 * count, slopes.shape[1])), np.empty(2 * count), 0
    for g in range(count):
        if not mass[g] > 0:
            continue
        below, above = nodes[m], nodes[m + 1]
        masses[m] = masses[m + 1] = mass[g] / 2
        m += 2
        for j in range(x.shape[0]):
            add_multiple(below, means[g, j], slopes[j])
            for k in range(j + 1):
                one, other, factor = slopes[j], slopes[k], covariances[g, j, k] * (1.0 if j == k else 2.0)
                for s in range(above.size if factor != 0 else 0):
                    above[s] += factor * one[s] * other[s]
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
