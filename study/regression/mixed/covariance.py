"""The factor Λ of the effects' covariance ΛΛᵀ, to and from the SDs and correlations that a model names.

One group of each term has K effects in all, so Λ is (K, K, N) for N values, with a block for each term.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from study.jit.vectors import Floats, Integers
from study.regression.parameters import Group


def correlated_pairs(groups: Sequence[Group]) -> tuple[Integers, Integers]:
    """The earlier and the later effect (C,) of each correlation, in the order of the parameters."""
    pairs: list[tuple[int, int]] = []
    first = 0
    for group in groups:
        last = first + len(group.effects)
        pairs += itertools.combinations(range(first, last) if group.correlated else (), 2)
        first = last
    earlier, later = np.array(pairs, np.int64).reshape(-1, 2).T
    return earlier, later


def roots_of(groups: Sequence[Group], sds: Floats, correlations: Floats) -> Floats:
    """The lower triangular Λ of sds (K, N) and correlations (C, N), which may be on their bounds."""
    size = len(sds)
    roots = np.zeros((size, size, sds.shape[1]))
    roots[range(size), range(size)] = 1
    earlier, later = correlated_pairs(groups)
    roots[later, earlier] = correlations
    for j in range(size if earlier.size else 0):
        column = roots[j:, j] - (roots[j:, :j] * roots[j, :j]).sum(axis=1)
        roots[j:, j] = column / np.sqrt(np.where(column[0] > 1e-14, column[0], np.inf))
    return roots * sds[:, None]


def spreads_of(groups: Sequence[Group], roots: Floats) -> tuple[Floats, Floats]:
    """The sds (K, N) and correlations (C, N) of any Λ. An effect that does not vary has a correlation of 0."""
    sds = np.sqrt((roots * roots).sum(axis=1))
    earlier, later = correlated_pairs(groups)
    units = roots / np.where(sds > 0, sds, 1)[:, None]
    return sds, (units[earlier] * units[later]).sum(axis=1).clip(-1, 1)


def lkj_draws(groups: Sequence[Group], count: int, rng: np.random.Generator) -> Floats:
    """Correlations (C, count) from LKJ(1): for k effects, those of k standard normal vectors of length k + 1."""
    found = [np.empty((0, count))]
    for size in (len(group.effects) for group in groups if group.correlation_names):
        vectors = rng.normal(size=(count, size, size + 1))
        vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
        found.append((vectors @ vectors.transpose(0, 2, 1)).T[np.triu_indices(size, 1)])
    return np.vstack(found)
