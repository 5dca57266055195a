import numpy as np
import pytest
import xarray as xr
from scipy import stats
from statsmodels.stats.multitest import multipletests

from study.measures.flags import flags
from study.measures.summary import measure


def normal_estimates(shifts, rng, replicates=200):
    estimate = xr.DataArray(
        rng.normal(np.array(shifts)[:, None], size=(len(shifts), replicates)), dims=("x", "replicate")
    )
    return xr.Dataset({"estimate": estimate, "lower": estimate - 1.96, "upper": estimate + 1.96, "truth": 0.0})


def test_flags_are_holms_on_t_tests_and_exact_binomial_tests():
    replicates = normal_estimates(np.linspace(0, 1.2, 40), np.random.default_rng(0))
    hits = (abs(replicates.estimate) <= 1.96).sum("replicate").values
    tails = np.minimum(stats.binom.cdf(hits, 200, 0.95), stats.binom.sf(hits - 1, 200, 0.95))
    p = np.r_[stats.ttest_1samp(replicates.estimate.values, 0, axis=1).pvalue, np.minimum(2 * tails, 1)]
    summary = measure(replicates).drop_vars("error_skewness")
    found = flags({"first": summary.isel(x=slice(25)), "second": summary.isel(x=slice(25, None))})
    joined = xr.concat(found.values(), "x")
    expected = multipletests(p, method="holm")[0]
    assert 10 < expected.sum() < 70
    np.testing.assert_array_equal(np.r_[joined.bias, joined.coverage], expected)


def test_many_sound_cells_rarely_raise_a_flag():
    rng = np.random.default_rng(1)
    alarms = [flags({"x": measure(normal_estimates([0] * 50, rng))})["x"].to_dataarray().any() for _ in range(60)]
    assert sum(alarms) <= stats.binom.ppf(0.999, 60, 0.05)


def test_the_truths_own_error_is_allowed_for():
    replicates = normal_estimates([0.5], np.random.default_rng(2))
    assert flags({"x": measure(replicates)})["x"].bias == 1
    assert flags({"x": measure(replicates.assign(truth_error=0.5))})["x"].bias == 0


def test_skewed_estimates_without_bias_rarely_raise_a_flag_and_a_real_bias_still_does():
    errors = xr.DataArray(np.random.default_rng(3).exponential(size=(300, 50, 100)) - 1, dims=("a", "x", "replicate"))
    summary = measure(xr.Dataset({"estimate": errors, "truth": 0.0}))
    np.testing.assert_allclose(summary.error_skewness, stats.skew(errors.values, axis=-1), rtol=1e-9)
    assert (stats.ttest_1samp(errors.values, 0, axis=-1).pvalue.min(1) < 0.05 / 50).mean() > 0.12
    alarms = [flags({"x": summary.isel(a=a)})["x"].bias.any() for a in range(300)]
    assert sum(alarms) <= stats.binom.ppf(0.999, 300, 0.05)
    for shift in (-1, 0.6):
        assert flags({"x": measure(xr.Dataset({"estimate": errors[0] + shift, "truth": 0.0}))})["x"].bias.mean() > 0.9


@pytest.mark.parametrize("replicates", [10, 20, 50])
def test_a_few_lognormal_estimates_rarely_raise_a_flag(replicates):
    """With the skewness that such samples show, 18% to 50% of these studies had a false flag."""
    errors = np.random.default_rng(5).lognormal(size=(100, 50, replicates)) - np.exp(0.5)
    summary = measure(xr.Dataset({"estimate": (("a", "x", "replicate"), errors), "truth": 0.0}))
    summary = summary[["bias", "bias_mcse", "truth", "n_ok", "error_skewness"]]
    assert sum(flags({"x": summary.isel(a=a)})["x"].bias.any() for a in range(100)) <= stats.binom.ppf(0.99, 100, 0.05)


def test_a_gross_bias_shows_in_twenty_replicates_and_so_does_a_constant_one():
    """Whatever the skewness, a quarter of t is left. Here t is about 27, and 4.2 is needed."""
    replicates = normal_estimates([6] * 50, np.random.default_rng(6), 20)
    assert flags({"x": measure(replicates)})["x"].bias.all()
    assert flags({"x": measure(replicates.assign(estimate=0 * replicates.estimate + 1))})["x"].bias.all()


def test_coverage_is_tested_on_the_fits_that_have_limits():
    """One interval that misses has a chance of 5% on its side, however many fits gave none."""
    replicates = normal_estimates([5, 5], np.random.default_rng(4))
    given = xr.DataArray([1, 3], dims="x") > xr.DataArray(np.arange(200), dims="replicate")
    summary = measure(replicates.assign(lower=replicates.lower.where(given)))
    assert flags({"x": summary})["x"].coverage.values.tolist() == [0, 1]
