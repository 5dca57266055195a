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


def convergence(chains: NDArray[np.float64]) -> tuple[float, float]:
    """The largest R-hat and the least bulk ESS of several quantities (d, chains, draws). NaN if any is NaN."""
    return float(np.max(diagnose("rhat", chains, method="rank"))), float(np.min(diagnose("ess", chains, method="bulk")))
