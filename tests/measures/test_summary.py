"""The measures against their textbook formulas, written out again on one method's good replicates."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from study.errors import StudyError
from study.measures.summary import compare, measure
from tests.replicates import two_methods


def mean_and_error(values):
    return values.mean(), stats.sem(values)


def share_and_error(hits):
    return hits.mean(), np.sqrt(hits.mean() * (1 - hits.mean()) / hits.size)


def cell(status=None, truth=0.0, **columns):
    """One method's replicates."""
    variables = {name: ("replicate", np.array(values, float)) for name, values in columns.items()}
    if status:
        variables["status"] = ("replicate", np.array(status, np.int8))
    return xr.Dataset(variables | {"truth": ("replicate", truth) if np.ndim(truth) else truth}, attrs={"null": 0.0})


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("failing", [0.0, 0.2])
def test_each_measure_and_error_follows_its_formula(varying, failing):
    replicates = two_methods(3, 300, df=5, varying=varying, failing=failing)
    summary = measure(replicates).sel({"study": 2, "method": "b"})
    one = replicates.sel({"study": 2, "method": "b"})
    good = one.status.values == 1
    t, s, low, high = (one[name].values[good] for name in ("estimate", "sd", "lower", "upper"))
    truth = one.truth.values[good] if varying else 0.5
    error, count, covers = t - truth, good.sum(), (low <= truth) & (truth <= high)
    mse, mse_error = mean_and_error(error**2)
    model = np.sqrt(np.mean(s**2))
    penalty = 2 / 0.05 * ((low - truth) * (truth < low) + (truth - high) * (truth > high))
    expected = {
        "mean_estimate": mean_and_error(t),
        "bias": mean_and_error(error),
        "relative_bias": mean_and_error(error / truth),
        "mse": (mse, mse_error),
        "rmse": (np.sqrt(mse), mse_error / (2 * np.sqrt(mse))),
        "model_se": (model, np.sqrt(np.var(s**2, ddof=1) / (4 * count * model**2))),
        "coverage": share_and_error(covers),
        "coverage_worst": share_and_error(np.r_[covers, np.zeros(300 - count)]),
        "coverage_best": share_and_error(np.r_[covers, np.ones(300 - count)]),
        "bias_eliminated_coverage": share_and_error((low <= truth + error.mean()) & (truth + error.mean() <= high)),
        "miss_left": share_and_error(high < truth),
        "miss_right": share_and_error(low > truth),
        "width": mean_and_error(high - low),
        "interval_score": mean_and_error(high - low + penalty),
        "power": share_and_error((low > 0) | (high < 0)),
    }
    for name, pair in expected.items():
        assert (summary[name].item(), summary[f"{name}_mcse"].item()) == pytest.approx(pair, rel=1e-10), name
    spread = error.std(ddof=1)
    assert summary.empirical_se == pytest.approx(spread)
    fourth = np.sqrt((stats.moment(error, 4) - spread**4) / count) / (2 * spread)
    assert summary.empirical_se_mcse == pytest.approx(fourth, rel=0.01)
    assert summary.model_se_error == pytest.approx(100 * (model / spread - 1))
    assert summary.median_bias == pytest.approx(np.median(error))
    assert (summary.n_ok, summary.n_failed) == (count, 300 - count)
    interval = stats.binomtest(covers.sum(), count).proportion_ci(method="wilson")
    assert (summary.coverage_lower.item(), summary.coverage_upper.item()) == pytest.approx(interval)


def test_the_medians_error_is_the_bootstraps_where_estimates_tie():
    rng = np.random.default_rng(0)
    estimates = rng.binomial(20, [[0.47], [0.48], [0.49]], (3, 301)) / 20
    summary = measure(xr.Dataset({"estimate": (("x", "replicate"), estimates), "truth": 0.5}))
    resampled = np.median(estimates[:, rng.integers(301, size=(4000, 301))], axis=-1).std(axis=1)
    assert (resampled > 0.003).all()
    np.testing.assert_allclose(summary.median_bias_mcse, resampled, atol=0.002)


def test_the_medians_error_is_that_of_large_sample_theory():
    summary = measure(cell(estimate=np.random.default_rng(0).normal(size=200_000)))
    assert summary.median_bias_mcse == pytest.approx(np.sqrt(np.pi / 2 / 200_000), rel=0.1)


def test_heavy_tails_replace_the_normal_theory_error():
    summary = measure(two_methods(200, 500, df=8)).sel({"method": "b"})
    for name in ("model_se_error", "precision_gain"):
        assert summary[f"{name}_mcse"].mean() == pytest.approx(summary[name].std().item(), rel=0.15)


def test_not_run_is_no_failure_and_a_missing_limit_is_no_miss():
    nan = np.nan
    summary = measure(cell([1, 1, 1, 2, 0], estimate=[0, 2, 1, 9, 9], lower=[-1, 1, nan, 8, 8], upper=[1, 3, 2, 9, 9]))
    assert (summary.n_ok, summary.n_failed, summary.bias) == (3, 1, 1)
    assert (summary.coverage, summary.coverage_worst, summary.coverage_best) == (0.5, 0.25, 0.75)


def test_what_cannot_be_known_is_nan():
    summary = measure(cell(estimate=[1, 2, 3]))
    assert summary[["relative_bias", "coverage", "coverage_best", "model_se", "power"]].isnull().to_dataarray().all()
    assert np.isnan(measure(cell(estimate=[1])).bias_mcse)
    failed = measure(cell([2, 2], estimate=[1, 1], lower=[0, 0], upper=[2, 2]))
    assert failed[["bias", "coverage", "median_bias", "empirical_se"]].isnull().to_dataarray().all()
    assert (failed.coverage_worst, failed.coverage_best) == (0, 1)
    assert not measure(two_methods(2, 0)).n_ok.any()


def test_power_takes_a_p_value_before_an_interval_and_heeds_the_side():
    replicates = cell(lower=[1, 1, -3, -1], upper=[2, 2, -2, 1], p=[0.05, np.nan, np.nan, 0.01], status=[1] * 4)
    assert measure(replicates).power == 0.75
    assert measure(replicates.assign_attrs(alternative="greater")).power == 0.5
    assert "power" not in measure(replicates.drop_attrs())


def test_a_cells_numbers_depend_on_no_other_cell_and_on_no_order_of_dimensions():
    replicates = two_methods(150, 200, failing=0.001)
    whole = measure(replicates)
    xr.testing.assert_identical(measure(replicates.isel(study=[97])), whole.isel(study=[97]))
    xr.testing.assert_identical(measure(replicates.transpose()).transpose(), whole)


def test_complete_keeps_the_replicates_in_which_every_method_succeeded():
    replicates = two_methods(1, 200, failing=0.2)
    kept = replicates.isel(replicate=(replicates.status == 1).all("method").values[0])
    xr.testing.assert_allclose(measure(replicates, complete=True), measure(kept))


def test_a_difference_in_means_has_the_paired_t_tests_error():
    replicates = two_methods(1, 200).isel(study=0)
    a, b = replicates.estimate.values
    gap = compare(replicates, ["bias"]).sel({"method": "b"})
    assert gap.bias / gap.bias_mcse == pytest.approx(stats.ttest_rel(b, a).statistic)
    assert compare(replicates, ["bias"], reference="b").bias.sel({"method": "a"}) == pytest.approx(-gap.bias)


def test_a_ratio_has_the_jackknifes_error():
    replicates = two_methods(1, 400).isel(study=0)
    squares = (replicates.estimate.values - 0.5) ** 2
    left_out = np.sqrt(squares.sum(1, keepdims=True) - squares)
    ratio = compare(replicates, ["rmse"], contrast="ratio")
    assert ratio.rmse.item() == pytest.approx(np.sqrt(squares[1].sum() / squares[0].sum()))
    assert ratio.rmse_mcse.item() == pytest.approx(np.sqrt(399 * np.var(left_out[1] / left_out[0])), rel=0.02)


def test_a_ratio_to_what_may_be_zero_has_no_finite_error():
    replicates = two_methods(1, 200).isel(study=0)
    replicates["truth"] = replicates.estimate.sel(method="a", drop=True).mean() + 1e-4
    assert np.isinf(compare(replicates, ["bias"], contrast="ratio").bias_mcse)


@pytest.mark.parametrize(("resampling", "tolerance"), [("jackknife", 0.01), ("bootstrap", 0.12)])
def test_a_users_mean_error_is_the_bias(resampling, tolerance):
    replicates = two_methods(1, 300, failing=0.1)
    options = {"own": {"mine": lambda estimate, truth: np.mean(estimate - truth)}, "resampling": resampling}
    for summary in (measure(replicates, **options), compare(replicates, **options)):
        np.testing.assert_allclose(summary.mine, summary.bias)
        np.testing.assert_allclose(summary.mine_mcse, summary.bias_mcse, rtol=tolerance)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: measure(x, own={"mine": lambda estimates: 0}), "Did you mean 'estimate'"),
        (lambda x: measure(x, own={"mine": lambda error: error}), "must return one number"),
        (lambda x: measure(x, own={"bias": lambda error: 0}), "already has 'bias'"),
        (lambda x: measure(x, own={"mine": lambda error: 0}, resampling="both"), "'bootstrap' or 'jackknife'"),
        (lambda x: measure(x, reference="c"), "method has no level 'c'"),
        (lambda x: compare(x, ["covrage"]), "Did you mean 'coverage'"),
        (lambda x: compare(x, contrast="sum"), "Unknown contrast"),
        (lambda x: compare(x.isel(method=[0])), "at least two methods"),
    ],
)
def test_bad_requests_are_explained(call, message):
    with pytest.raises(StudyError, match=message):
        call(two_methods(1, 10))
