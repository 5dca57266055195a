"""Diagnostics of Markov chains (chains, draws), from arviz-stats' array functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def diagnose(name: str, chains: NDArray[np.float64], **options: Any) -> Any:
    """One of "rhat", "ess", "mcse" and "autocorr". Always pass the method: defaults differ between versions."""
    from arviz_stats.base import array_stats

    return getattr(array_stats, name)(chains, **options)


def rhat(chains: NDArray[np.float64]) -> float:
    """Rank-normalised split R-hat."""
    return float(diagnose("rhat", chains, method="rank"))


def effective_size(chains: NDArray[np.float64]) -> float:
    """Bulk ESS."""
    return float(diagnose("ess", chains, method="bulk"))


def _normal_scores(chains: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each quantity's draws (d, chains, draws) as the normal quantiles of their ranks. Ties share their mean rank."""
    from scipy.special import ndtri

    values = chains.reshape(len(chains), -1)
    count, order = values.shape[1], np.argsort(values)
    is_first = np.ones(values.shape, bool)
    is_first[:, 1:] = np.diff(np.take_along_axis(values, order, axis=1)) != 0
    firsts = np.flatnonzero(is_first)
    ties = np.diff(firsts, append=values.size)
    ranks, scores = firsts % count + (ties + 1) / 2, np.empty(values.shape)
    ascending = ndtri((ranks - 3 / 8) / (count + 1 / 4)).repeat(ties)
    np.put_along_axis(scores, order, ascending.reshape(values.shape), axis=1)
    return scores.reshape(chains.shape)


def convergence(chains: NDArray[np.float64]) -> tuple[float, float]:
    """The largest `rhat` and the least `effective_size` of several quantities (d, chains, draws); NaN unless finite.

    arviz-stats would rank each quantity three times over, which takes as long as a short run of the chains.
    """
    if not np.isfinite(chains).all():
        return np.nan, np.nan
    bulk, tails = _normal_scores(chains), _normal_scores(abs(chains - np.median(chains, axis=(1, 2), keepdims=True)))
    rhats = [diagnose("rhat", scores, method="split") for scores in (bulk, tails)]
    return float(np.max(rhats)), float(np.min(diagnose("ess", bulk, method="mean")))
