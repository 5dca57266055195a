"""Starting values for a likelihood of which nothing is known: the best of some points from the prior."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from study.distributions.univariate import Univariate
from study.inference.likelihood import Likelihood
from study.jit.vectors import Floats
from study.streams import generator

_COUNTS = (128, 4096, 65_536)  # points, each tried only if all before were impossible
_SPREADS = (1.0, 1.0, 1 / 8, 1 / 64)  # of their probabilities about ½: a vague prior's usual draws all fit as badly
_SIDES = 12  # parameters that get a start on either side


@lru_cache(maxsize=16)
def _candidates(
    priors: tuple[Univariate, ...], count: int, rising: tuple[tuple[int, ...], ...]
) -> tuple[Floats, Floats]:
    """A fixed Latin hypercube (d, count) of probabilities, and the points at those or nearer to the medians."""
    shares = (generator(0, count).permuted(np.tile(np.arange(count), (len(priors), 1)), axis=1) + 0.5) / count
    narrowed = 0.5 + (shares - 0.5) * np.resize(_SPREADS, count)
    points = np.array([prior.quantile(row) for prior, row in zip(priors, narrowed, strict=True)])
    for group in map(list, rising):
        points[group] = np.sort(points[group], axis=0)
    return shares, points


def prior_starts(
    likelihood: Likelihood, replicates: int, priors: Sequence[Univariate], rising: Sequence[tuple[int, ...]] = ()
) -> list[Floats]:
    """Parameters (R, d): the likeliest point, and the likeliest in the lowest and in the highest third of each prior.

    So peaks that mirror each other, as when labels switch or a sign is free, each get a start. `rising` lists groups of
    parameters that must be in order.
    """
    sided = np.unique(np.linspace(0, len(priors) - 1, _SIDES).round().astype(int))
    starts = np.empty((1 + 2 * sided.size, replicates, len(priors)))
    for r in range(replicates):
        for count in _COUNTS:
            shares, points = _candidates(tuple(priors), count, tuple(rising))
            values = likelihood.at(r, points)
            if values.max() > -np.inf:
                break
        regions = np.vstack([shares[:1] > 0, shares[sided] < 1 / 3, shares[sided] > 2 / 3])
        starts[:, r] = points[:, np.where(regions, values, -np.inf).argmax(axis=1)].T
    return list(starts)
