"""Which biases and coverages are off by more than Monte Carlo error, allowing for how many were looked at."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy import special

from study.measures.influence import wilson_count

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


def judged_count(summary: xr.Dataset) -> xr.DataArray:
    """How many fits had an interval and a truth to hold it against: `n_ok`, unless some good fits lack limits."""
    if "coverage_lower" not in summary or "coverage_upper" not in summary or "coverage" not in summary:
        return summary["n_ok"]
    return xr.apply_ufunc(wilson_count, *(summary[f"coverage{end}"] for end in ("", "_lower", "_upper")))


def _skew_against(t: xr.DataArray, skewness: xr.DataArray, count: xr.DataArray) -> xr.DataArray:
    """The most skewness that a mean of `count` errors may have, on the side that would explain its t away.

    Errors with a long right tail give a low mean and a small SD together, so a plain t is too often far below 0. Those
    samples missed the tail, and so understate its skewness too: two of that one's standard errors are added.
    """
    return (-np.sign(t) * skewness + 2 * (6 / count) ** 0.5) / count**0.5


def _unskewed(size: xr.DataArray, most: xr.DataArray) -> xr.DataArray:
    """The least that Hall's (1992) transformation leaves of |t|, for a skewness s from 0 to `most`."""
    s = most.clip(0, 4.5 / size + 2.25 / size**3)  # the quadratic's minimum
    return (size - s * (size**2 / 3 + 1 / 6) + s**2 * size**3 / 27).clip(0).fillna(size)


def _p_values(summary: xr.Dataset) -> xr.Dataset:
    found = {}
    if "bias_mcse" in summary and "n_ok" in summary:
        truth_error = summary["truth_error"].fillna(0.0) if "truth_error" in summary else 0.0
        error = (summary["bias_mcse"] ** 2 + truth_error**2) ** 0.5 + _ROUNDING * abs(summary["truth"])
        t = (summary["bias"] / error).where(summary["bias"] != 0, 0.0).where(error.notnull())
        if "error_skewness" in summary.data_vars:
            dilution = (summary["bias_mcse"] / error).fillna(0) ** 3  # the truth's own error is not skewed
            t = _unskewed(abs(t), dilution * _skew_against(t, summary["error_skewness"], summary["n_ok"]))
        found["bias"] = 2 * special.stdtr(summary["n_ok"] - 1.0, -abs(t))
    if "coverage" in summary and "n_ok" in summary:
        share, level = summary["coverage"], summary.attrs.get("level", 0.95)
        count = judged_count(summary)
        hits = (share * count).round()
        at_most = special.betainc(count - hits, hits + 1, 1 - level).where(hits != count, 1.0)
        at_least = special.betainc(hits, count - hits + 1, level).where(hits != 0, 1.0)
        found["coverage"] = 2 * np.minimum(at_most, at_least)  # the exact binomial test
    return xr.Dataset(found)
