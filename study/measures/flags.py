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

    def marks(p: xr.DataArray) -> xr.DataArray:
        return p.copy(data=np.where(np.isnan(p.values), np.nan, p.values < first_kept))

    return {name: xr.Dataset({measure: marks(p) for measure, p in test.items()}) for name, test in tests.items()}


def judged_count(summary: xr.Dataset) -> xr.DataArray:
    """How many fits had an interval and a truth to hold it against: `n_ok`, unless some good fits lack limits."""
    if "coverage_lower" not in summary or "coverage_upper" not in summary or "coverage" not in summary:
        return summary["n_ok"]
    return xr.apply_ufunc(wilson_count, *(summary[f"coverage{end}"] for end in ("", "_lower", "_upper")))


def _p_values(summary: xr.Dataset) -> dict[str, xr.DataArray]:
    if "n_ok" not in summary:
        return {}
    counts = summary["n_ok"]

    def values(name: str, default: float = np.nan) -> np.ndarray:
        return summary.variables[name].set_dims(counts.sizes).values if name in summary else np.array(default)

    found = {}
    if "bias_mcse" in summary:
        error, count = values("bias_mcse"), counts.values
        truth_error = np.nan_to_num(values("truth_error"))
        if summary.attrs.get("format_version") == 1:  # its errors allow neither for the truth's nor for rounding
            error = np.hypot(error, truth_error) + _ROUNDING * abs(values("truth", 0.0))
        t = np.where((values("bias") == 0) & ~np.isnan(error), 0.0, values("bias") / error)
        dilution = np.maximum(1 - (truth_error / error) ** 2, 0) ** 1.5  # the truth's own error is not skewed
        size = _unskewed(abs(t), dilution * _skew_against(t, values("error_skewness"), count))
        found["bias"] = 2 * special.stdtr(count - 1.0, -size)
    if "coverage" in summary:
        found["coverage"] = _binomial_test(
            values("coverage"), judged_count(summary).values, summary.attrs.get("level", 0.95)
        )
    return {name: counts.copy(data=p) for name, p in found.items()}


def _skew_against(t: np.ndarray, skewness: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The most skewness that a mean of `count` errors may have, on the side that would explain its t away.

    Errors with a long right tail give a low mean and a small SD together, so a plain t is too often far below 0. Those
    samples missed the tail, and so understate its skewness too: two of that one's standard errors are added.
    """
    return (-np.sign(t) * skewness + 2 * np.sqrt(6 / count)) / np.sqrt(count)


def _unskewed(size: np.ndarray, most: np.ndarray) -> np.ndarray:
    """The least that Hall's (1992) transformation leaves of |t|, for a skewness s from 0 to `most`, if known."""
    s = np.clip(most, 0, 4.5 / size + 2.25 / size**3)  # the quadratic's minimum
    return np.fmin(size, np.maximum(size - s * (size**2 / 3 + 1 / 6) + s**2 * size**3 / 27, 0))


def _binomial_test(share: np.ndarray, count: np.ndarray, level: float) -> np.ndarray:
    """The exact p-value: twice the smaller tail."""
    hits = np.round(share * count)
    at_most = np.where(hits == count, 1.0, special.betainc(count - hits, hits + 1, 1 - level))
    at_least = np.where(hits == 0, 1.0, special.betainc(hits, count - hits + 1, level))
    return 2 * np.minimum(at_most, at_least)
