"""Diagnostics of Markov chains (chains, draws), from arviz-stats' array functions."""

import numpy as np
from numpy.typing import NDArray


def rhat(chains: NDArray[np.float64]) -> float:
    """Rank-normalised split R-hat."""
    from arviz_stats.base import array_stats

    return float(array_stats.rhat(chains, chain_axis=0, draw_axis=1, method="rank"))


def effective_size(chains: NDArray[np.float64]) -> float:
    """Bulk ESS."""
    from arviz_stats.base import array_stats

    return float(array_stats.ess(chains, chain_axis=0, draw_axis=1, method="bulk"))
