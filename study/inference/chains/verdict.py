"""The one rule that all Markov chains must pass. NaN fails every test."""

from collections.abc import Mapping

import numpy as np

from study.inference.fits import Attempt
from study.inference.gate import LEAST_ESS_SHARE
from study.jit.vectors import Floats

LARGEST_RHAT = 1.01
DIVERGENT_SHARE = 0.001
_LEAST_ESS = 6  # a chain, so that each has forgotten its past several times over

DIVERGED = "the chains diverged; try more informative priors"
UNCONVERGED = "the chains did not converge; try more informative priors"
_SLOW = "the chains mixed too slowly to give the draws asked for; try more informative priors"


def least_ess(wanted: int, chains: int) -> float:
    return max(LEAST_ESS_SHARE * wanted, _LEAST_ESS * chains)


def verdict(engine: str, draws: Floats, record: Mapping[str, float], wanted: int, chains: int) -> Attempt:
    """Draws (d, N) whose record shows the accuracy of `wanted` independent ones, or else the reason why it does not."""
    count = draws.shape[1]
    tests = {
        DIVERGED: record["divergences"] <= DIVERGENT_SHARE * count,
        UNCONVERGED: record["rhat"] <= LARGEST_RHAT,
        _SLOW: record["error"] <= 1 and record["ess"] >= least_ess(wanted, chains),
    }
    for reason, passed in tests.items():
        if not passed:
            return Attempt(engine, record=record, reason=reason)
    return Attempt(engine, draws, np.full(count, 1 / count), record)
