"""Which biases and coverages are off by more than Monte Carlo error, allowing for how many were looked at."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy import special

FALSE_ALARM = 0.05
_ROUNDING = 1e-9


def flags(summaries: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """For each summary, `bias` and `coverage`: 1 where off, 0 where not, NaN where there is nothing to test.

    Holm's procedure runs over all the summaries at once, so the chance of any false flag is at most FALSE_ALARM.
    """
    with np.errstate(all="ignore"):
        tests = {name: _p_values(summary) for name, summary in summaries.items()}
    pooled = np.concatenate([np.empty(0), *(p.values.ravel() for test in tests.values() for p in test.values())])
    ordered = np.sort(pooled[~np.isnan(pooled)])
    stands = ordered * np.arange(ordered.size, 0, -1) > FALSE_ALARM
    first_kept = ordered[stands.argmax()] if stands.any() else np.inf
    return {name: (test < first_kept).where(test.notnull()) for name, test in tests.items()}


def _p_values(summary: xr.Dataset) -> xr.Dataset:
    found = {}
    if "bias_mcse" in summary and "n_ok" in summary:
        truth_error = summary["truth_error"].fillna(0.0) if "truth_error" in summary else 0.0
        error = (summary["bias_mcse"] ** 2 + truth_error**2) ** 0.5 + _ROUNDING * abs(summary["truth"])
        t = (abs(summary["bias"]) / error).where(summary["bias"] != 0, 0.0).where(error.notnull())
        found["bias"] = 2 * special.stdtr(summary["n_ok"] - 1.0, -t)
    if "coverage_mcse" in summary and "n_ok" in summary:
        share, level = summary["coverage"], summary.attrs.get("level", 0.95)
        count = (share * (1 - share) / summary["coverage_mcse"] ** 2).round().fillna(summary["n_ok"])
        hits = (share * count).round()
        at_most = special.betainc(count - hits, hits + 1, 1 - level).where(hits != count, 1.0)
        at_least = special.betainc(hits, count - hits + 1, level).where(hits != 0, 1.0)
        found["coverage"] = 2 * np.minimum(at_most, at_least)  # the exact binomial test
    return xr.Dataset(found)
