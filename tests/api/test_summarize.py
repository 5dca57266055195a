import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import study
from tests.reference import data_file
from tests.replicates import estimates

USUAL = {"estimate": "b", "se": "se", "truth": 1, "by": ["method"], "replicate": "rep"}

# rsimsum's summary of MIsim: CC, MI_LOGT and MI_T.
RSIMSUM = {
    "bias": (0.0168, 0.0009, -0.0012),
    "bias_mcse": (0.0048, 0.0042, 0.0043),
    "empirical_se": (0.1511, 0.1320, 0.1344),
    "precision_gain": (0, 31.0463, 26.3682),
    "precision_gain_mcse": (0, 3.9375, 3.8424),
    "mse": (0.0231, 0.0174, 0.0181),
    "mse_mcse": (0.0011, 0.0009, 0.0009),
    "model_se": (0.1471, 0.1349, 0.1338),
    "model_se_mcse": (0.0005, 0.0006, 0.0006),
    "model_se_error": (-2.6594, 2.2233, -0.4412),
    "model_se_error_mcse": (2.2055, 2.3323, 2.2695),
    "coverage": (0.9430, 0.9490, 0.9430),
    "coverage_mcse": (0.0073, 0.0070, 0.0073),
    "bias_eliminated_coverage": (0.9400, 0.9490, 0.9430),
    "bias_eliminated_coverage_mcse": (0.0075, 0.0070, 0.0073),
    "power": (0.9460, 0.9690, 0.9630),
    "power_mcse": (0.0071, 0.0055, 0.0060),
}
# Morris, White and Crowther (2019), section 7: both mechanisms, with the exponential and the Weibull model.
MORRIS = {
    "bias": (-0.0029, -0.0032, 0.0494, 0.0048),
    "bias_mcse": (0.0052, 0.0052, 0.0035, 0.0038),
    "empirical_se": (0.2093, 0.2094, 0.1381, 0.1516),
    "model_se": (0.2079, 0.2080, 0.1539, 0.1541),
    "coverage": (0.9544, 0.9544, 0.9600, 0.9556),
    "coverage_mcse": (0.0052, 0.0052, 0.0049, 0.0051),
}


def test_misim_gives_rsimsums_table():
    summary = study.summarize(data_file("MIsim.csv"), **USUAL | {"truth": 0.5, "replicate": "dataset"})
    for name, printed in RSIMSUM.items():
        np.testing.assert_allclose(summary[name].sel({"method": ["CC", "MI_LOGT", "MI_T"]}), printed, atol=5e-5, rtol=0)


def test_morris_estimates_give_the_papers_table():
    frame = pd.read_csv(data_file("morris2019_estimates.csv"))
    summary = study.summarize(frame, estimate="theta", se="se", truth=-0.5, by=["dgm", "method"], replicate="idrep")
    for name, printed in MORRIS.items():
        np.testing.assert_allclose(summary[name].sel({"method": [1, 2]}).values.ravel(), printed, atol=5e-5, rtol=0)


@pytest.mark.parametrize("replicate", ["rep", None])
def test_shuffling_the_rows_changes_nothing(replicate):
    frame = estimates(n=[10, 20], method=["x", "y", "z"]).round(2).sample(frac=0.9, random_state=0)
    frame.loc[frame.index[:20], "b"] = np.nan
    options = USUAL | {"by": ["n", "method"], "replicate": replicate, "own": {"mean_sd": lambda sd: sd.mean()}}
    shuffled = frame.sample(frac=1, random_state=1)
    xr.testing.assert_identical(study.summarize(shuffled, **options), study.summarize(frame, **options))


def test_degrees_of_freedom_give_t_intervals_and_limits_alone_give_the_same():
    frame = estimates().assign(df=lambda x: 2 + x.rep % 3)
    reach = stats.t.ppf(0.95, frame.df) * frame.se
    frame = frame.assign(lo=frame.b - reach, hi=frame.b + reach)
    from_errors = study.summarize(frame, **USUAL, df="df", level=0.9)
    from_limits = study.summarize(frame, lower="lo", upper="hi", truth=1, by="method", level=0.9)
    np.testing.assert_allclose(from_errors.width, (2 * reach).groupby(frame.method).mean())
    names = ["coverage", "width", "interval_score", "power", "n_ok"]
    xr.testing.assert_allclose(from_errors[names], from_limits[names])
    assert from_limits.model_se.isnull().all()


def test_a_one_sided_test_uses_the_whole_of_alpha():
    frame = pd.DataFrame({"estimate": [1.7, 1.6, -1.7, 0], "se": 1})
    assert study.summarize(frame, se="se", alternative="greater").power == 0.25
    assert study.summarize(frame, se="se").power == 0


def test_a_truth_column_may_vary_by_scenario_or_by_replicate():
    frame = estimates(theta=[1, 5], method=["a", "b"])
    plain = study.summarize(frame, **USUAL | {"by": ["theta", "method"]})
    for shift in (frame.theta - 1, frame.rep):
        moved = frame.assign(b=frame.b + shift, true=1 + shift)
        summary = study.summarize(moved, **USUAL | {"by": ["theta", "method"], "truth": "true"})
        names = ["bias", "empirical_se", "coverage", "bias_eliminated_coverage", "precision_gain_mcse"]
        xr.testing.assert_allclose(summary[names], plain[names])


def test_a_missing_estimate_is_a_failure_and_a_missing_row_is_not():
    frame = estimates().drop(index=[5, 6, 7])
    frame.loc[[0, 1], "b"] = [np.nan, np.inf]
    summary = study.summarize(frame, **USUAL).sel({"method": "a"})
    assert (summary.n_ok, summary.n_failed) == (55, 2)
    assert summary.coverage_best - summary.coverage_worst == pytest.approx(2 / 57)


def test_replicates_numbered_through_all_scenarios_stay_paired():
    frame = estimates(5, scenario=range(300), method=["a", "b"])
    options = USUAL | {"by": ["scenario", "method"]}
    summary = study.summarize(frame.assign(rep=frame.rep + 1000 * frame.scenario), **options)
    xr.testing.assert_identical(summary, study.summarize(frame, **options))
    assert summary.study.replicates["b"].sizes["replicate"] == 5


def test_a_categorical_keeps_its_order_and_sets_the_reference():
    frame = estimates().assign(method=lambda x: pd.Categorical(x.method, ["b", "unused", "a"]))
    gain = study.summarize(frame, **USUAL).precision_gain
    assert gain.method.values.tolist() == ["b", "a"]
    xr.testing.assert_allclose(
        gain.sortby("method"), study.summarize(estimates(), **USUAL, reference="b").precision_gain
    )


@pytest.mark.parametrize("name", ["p", "sd", "T", "estimand"])
def test_a_factor_may_have_a_variables_name(name):
    frame = estimates(x=[1.0, 2.0], method=["a", "b"])
    summary = study.summarize(frame.rename(columns={"x": name}), **USUAL | {"by": [name, "method"]})
    expected = study.summarize(frame, **USUAL | {"by": ["x", "method"]})
    for measure in ("bias", "model_se", "power"):
        np.testing.assert_array_equal(summary[measure], expected[measure])
    assert "coverage" in summary.study.text()
    assert summary.study.table()[name].tolist() == [1, 1, 2, 2]


def test_without_pairs_there_are_no_paired_errors():
    summary = study.summarize(estimates(), **USUAL | {"replicate": None})
    assert np.isnan(summary.precision_gain_mcse.sel({"method": "b"}))
    with pytest.raises(study.StudyError, match="not paired"):
        summary.study.compare()


def test_the_summary_is_a_dataset_whose_parts_keep_their_replicates(tmp_path):
    summary = study.summarize(estimates(n=[10, 20], method=["a", "b"]), **USUAL | {"by": ["n", "method"]})
    assert isinstance(summary, xr.Dataset)
    part = pickle.loads(pickle.dumps(summary.sel(n=20)))
    assert part.study.compare().bias.item() == summary.study.compare().bias.sel(n=20).item()
    summary.to_netcdf(tmp_path / "summary.nc", engine="h5netcdf")
    saved = xr.load_dataset(tmp_path / "summary.nc", engine="h5netcdf")
    assert saved.study.text().splitlines()[1:] == summary.study.text().splitlines()[1:]
    with pytest.raises(study.StudyError, match="needs the replicates"):
        saved.study.plot("zip")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"estimate": "bb"}, "column 'bb': there is no such column"),
        ({}, {"estimate": None}, "name the column that holds the estimates"),
        ({}, {"lower": "b"}, "both limits"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"df": 0}, "must be positive"),
        ({}, {"truth": [1, 2]}, "truth: must be a number or text"),
        ({}, {"alternative": "two-sided"}, "Did you mean 'two_sided'"),
        ({}, {"by": []}, "same replicate of the same cell is in the row with index 0 and in the row with index 60"),
        ({}, {"by": ["method", "rep"]}, "also in by"),
        ({"se": -1.0}, {}, "cannot be negative, but the row with index 3"),
        ({"b": "failed"}, {}, "index 3 holds 'failed'"),
        ({"method": None}, {}, "index 3 has no value"),
        ({"method": "A "}, {}, "differ only in case"),
        ({"se": np.nan}, {"truth": "se"}, "needs a finite truth"),
        ({}, {"lower": "b", "upper": "se"}, "cannot be above the upper"),
    ],
)
def test_bad_input_is_named(change, options, message):
    frame = estimates().astype(dict.fromkeys(change, object))
    for name, value in change.items():
        frame.loc[3, name] = value
    with pytest.raises(study.StudyError, match=message):
        study.summarize(frame, **USUAL | options)


def test_grouping_by_columns_that_are_no_factors_is_refused():
    with pytest.raises(study.StudyError, match="cross to 4,000,000 cells"):
        study.summarize(estimates(1000), estimate="b", by=["b", "se"])


def test_one_huge_cell_among_many_small_ones_is_refused():
    frame = estimates(20_000).assign(group=lambda x: x.rep * (x.method == "b"))
    with pytest.raises(study.StudyError, match="50,000,000 cells × replicates"):
        study.summarize(frame, estimate="b", by="group")


def test_a_comparison_names_the_method_that_has_no_good_fit():
    for methods, reference in ((["a", "b"], None), (["a", "b", "c"], "a")):
        frame = estimates(method=methods).assign(b=lambda x: x.b.where(x.method != "a"))
        with pytest.raises(study.StudyError, match="no good fit by a"):
            study.summarize(frame, **USUAL).study.compare(reference=reference)


@pytest.mark.parametrize(("labels", "said"), [({"method": ["A"]}, "needs 2 labels"), ({"metod": ["A"]}, "'method'")])
def test_a_list_of_labels_that_fits_no_column_is_refused(labels, said):
    with pytest.raises(study.StudyError, match=said):
        study.summarize(estimates(), **USUAL, labels=labels)


def test_two_replicates_say_nothing_of_their_sds_error():
    summary = study.summarize(estimates(2), **USUAL)
    assert summary.empirical_se.notnull().all()
    assert summary.empirical_se_mcse.isnull().all()


def test_the_report_and_the_plot_compare_with_the_reference_that_was_named(tmp_path):
    shown = study.summarize(estimates(), **USUAL, reference="b").study
    assert "a against b, paired by replicate" in shown.report(tmp_path / "r.html").read_text("utf-8")
    assert shown.plot("versus").axes[0].get_xlabel() == "b"


def test_the_true_values_may_be_a_factor_called_truth():
    frame = estimates(truth=[0.0, 0.5], n=[10, 20], method=["a", "b"])
    shown = study.summarize(frame, **USUAL | {"truth": "truth", "by": ["truth", "n", "method"]}).study
    assert shown.text(width=120).splitlines()[1].split().count("truth") == 1
    axes = shown.plot("curve", x="n").axes
    dashed = [{y for line in axis.lines if line.get_linestyle() == "--" for y in line.get_ydata()} for axis in axes]
    assert dashed == [{0.0}, {0.5}]


@pytest.mark.parametrize("name", ["truth", "coverage_lower", "mean_lower", "error_skewness", "bias_mcse"])
def test_a_factor_may_not_take_the_name_of_a_summarys_variable(name):
    with pytest.raises(study.StudyError, match="Rename the column"):
        study.summarize(estimates(**{name: ["x", "y"]}), **USUAL | {"by": [name]})


def test_a_column_of_variances_gives_what_their_roots_do():
    frame = estimates().assign(v=lambda x: x.se**2)
    found = study.summarize(frame, **USUAL | {"se": None, "variance": "v", "df": 9})
    xr.testing.assert_allclose(found, study.summarize(frame, **USUAL, df=9))


def side_by_side(frame, index):
    wide = frame.pivot(index=index, columns="method", values=["b", "se"])
    return wide.set_axis(map("_".join, wide.columns), axis=1).reset_index()


@pytest.mark.parametrize("replicate", ["rep", None])
def test_a_column_for_each_method_gives_what_a_row_for_each_does(replicate):
    frame = pd.concat([estimates().assign(n=20), estimates(40).assign(n=50, b=lambda x: x.b**2)], ignore_index=True)
    frame.loc[3, "b"] = np.nan
    expected = study.summarize(frame, **USUAL | {"by": ["n", "method"]})
    wide = side_by_side(frame, ["rep", "n"]).sample(frac=1, random_state=1)
    for se in (["se_a", "se_b"], {"b": "se_b", "a": "se_a"}):
        found = study.summarize(wide, estimate={"a": "b_a", "b": "b_b"}, se=se, truth=1, by="n", replicate=replicate)
        xr.testing.assert_allclose(found, expected)
        xr.testing.assert_allclose(found.study.compare(), expected.study.compare())
    assert study.summarize(wide, estimate=["b_b", "b_a"], by="n").method.values.tolist() == ["b_b", "b_a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "se_a"}, "se: needs a column for each of the methods b_a, b_b"),
        ({"se": ["se_a"]}, "se: needs a column for each"),
        ({"estimate": ["b_a", "b_a"]}, "each once"),
        ({"estimate": []}, "one or more columns"),
        ({"method": "rep"}, "either columns side by side or the values of 'rep'"),
        ({"se": ["se_a", "se_b"], "variance": ["se_a", "se_b"]}, "not both"),
        ({"variance": ["se_a", "less"]}, "column 'less': a variance cannot be negative, but the row with index 0"),
    ],
)
def test_faults_of_columns_side_by_side(options, message):
    wide = side_by_side(estimates(), "rep").assign(less=-1)
    with pytest.raises(study.StudyError, match=message):
        study.summarize(wide, **{"estimate": ["b_a", "b_b"]} | options)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([10, np.nan, 2.5], ["2.5", "10", "NA"]),
        (["ar1", "", "flat"], ["ar1", "flat", "NA"]),
        (pd.Categorical(["b", None, "NA"], ["b", "unused", "NA"]), ["b", "NA", "(blank)"]),
    ],
)
def test_a_factor_may_be_blank_in_some_scenarios(values, levels):
    frame = pd.DataFrame({"b": np.arange(12.0), "rho": pd.Series(values).repeat(4).array})
    summary = study.summarize(frame, estimate="b", truth=0, by="rho")
    assert summary.rho.values.tolist() == levels
    assert summary.bias.values[-1] == 5.5
    assert levels[-1] in summary.study.text()


def test_the_blanks_below_merged_cells_are_no_scenario():
    frame = pd.DataFrame({"b": np.arange(8.0), "n": [20, None, None, None, 50, None, None, None]})
    with pytest.raises(study.StudyError, match="index 1 has no value"):
        study.summarize(frame, estimate="b", by="n")
