import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import study
from study.inference.options import EngineOptions
from study.methods.engines import solve
from study.regression.sample import prepare
from study.survey.design import SurveyDesign
from tests.blocks import fits_of, sample_of, simulated, summary_of, table_of
from tests.reference import data_file


def assert_same(found, expected, rtol=1e-6):
    size = expected.params.size
    np.testing.assert_allclose(found["estimate"][:size], expected.params, rtol=rtol)
    np.testing.assert_allclose(found["sd"][:size], expected.bse, rtol=rtol)
    np.testing.assert_allclose(np.c_[found["lower"], found["upper"]][:size], expected.conf_int(), rtol=10 * rtol)


@pytest.mark.parametrize(("se", "kind"), [("model", "nonrobust"), ("robust", "HC2"), ("cluster(g)", "cluster")])
def test_least_squares(se, kind):
    frame, _ = simulated("gaussian", 40, seed=1, groups=8)
    frame["x"] = 101_325 + 300 * frame.x
    expected = smf.ols("y ~ x + z", frame).fit(
        cov_type=kind, cov_kwds={"groups": frame.g} if "cl" in kind else None, use_t=True
    )
    fits = fits_of("y ~ x + z", frame, "mle", se=se)
    assert_same(summary_of(fits), expected)
    np.testing.assert_allclose(fits.summarise(fits.draws, null=0.0)["p"][0, :3], expected.pvalues, rtol=1e-5)
    np.testing.assert_allclose(fits.covariance(fits.draws)[0, :3, :3], expected.cov_params(), rtol=1e-5)


def test_weighted_least_squares_has_the_errors_of_a_survey():
    frame, _ = simulated("gaussian", 40, seed=1)
    expected = smf.wls("y ~ x + z", frame, weights=frame.m).fit(cov_type="HC0")
    fits = fits_of("y ~ x + z", frame, "mle", weights="m")
    np.testing.assert_allclose(summary_of(fits)["estimate"][:3], expected.params)
    np.testing.assert_allclose(summary_of(fits)["sd"][:3], expected.bse * np.sqrt(40 / 39), rtol=1e-6)
    assert fits.df == 37


def test_poisson_with_an_offset_and_robust_errors():
    frame, options = simulated("poisson", 80, seed=2)
    expected = smf.glm("y ~ x + z", frame, family=sm.families.Poisson(), offset=np.log(frame.m)).fit(
        cov_type="HC0", tol=1e-12
    )
    assert_same(summary_of(fits_of("y ~ x + z + offset(log(m))", frame, "mle", se="robust", **options)), expected)


def test_gaussian_random_intercepts():
    frame, _ = simulated("gaussian", 200, seed=3, groups=25)
    expected = smf.mixedlm("y ~ x + z", frame, groups=frame.g).fit(reml=True)
    fits = fits_of("y ~ x + z + (1 | g)", frame, "mle")
    np.testing.assert_allclose(
        summary_of(fits)["estimate"],
        np.r_[expected.fe_params, np.sqrt([expected.scale, expected.cov_re.iloc[0, 0]])],
        rtol=1e-4,
    )
    assert fits.records["log_likelihood"][0] == pytest.approx(expected.llf)


def test_a_group_sd_may_be_estimated_as_zero():
    frame = pd.DataFrame({"y": [0, 1, 1, 0, 1] * 12, "g": np.arange(60) // 5})
    np.testing.assert_allclose(
        summary_of(fits_of("y ~ (1 | g)", frame, "mle", family="bernoulli"))["estimate"], [np.log(1.5), 0], atol=1e-5
    )


@pytest.mark.parametrize("family", ["ordinal", "gaussian"])
@pytest.mark.parametrize("se", ["model", "robust"])
def test_frequencies_equal_repeated_rows(family, se):
    frame, options = simulated(family, 60, seed=4)
    short = fits_of("y ~ scale(x) + z", frame, "mle", se=se, frequencies="m", **options)
    long = fits_of("y ~ scale(x) + z", frame.loc[frame.index.repeat(frame.m)], "mle", se=se, **options)
    for name, values in summary_of(long).items():
        np.testing.assert_allclose(summary_of(short)[name], values, rtol=1e-6)


def test_known_margins_give_the_post_stratified_error():
    frame, _ = simulated("gaussian", 2000, seed=5)
    frame["y"] += 4 * frame.z
    strata, shares = frame.groupby("z").y, np.array([0.8, 0.2])
    found = summary_of(fits_of("y ~ 1", frame, "mle", levels={"z": (0.0, 1.0)}, margins={"z": shares}))
    assert found["estimate"][0] == pytest.approx(shares @ strata.mean())
    assert found["sd"][0] == pytest.approx(np.sqrt(shares**2 @ (strata.var() / strata.size())), rel=1e-3)


X = np.arange(12.0)


@pytest.mark.parametrize(
    ("columns", "options", "reason"),
    [
        *(
            ({"y": X > 5, "x": X}, {"family": "bernoulli", "link": link}, "separation")
            for link in ("logit", "probit", "cloglog")
        ),
        ({"y": [0, 1, 0, 1, 0, 1] + [1] * 6, "x": X > 5}, {"family": "bernoulli"}, "separation"),
        ({"y": [0] * 6 + [1, 3, 2, 0, 1, 4], "x": X > 5}, {"family": "poisson"}, "separation"),
        ({"y": X % 2 + 3, "x": X}, {"family": "negative_binomial"}, "not overdispersed"),
        ({"y": 0 * X, "x": X}, {"family": "ordinal", "categories": [0, 1, 2]}, "separation"),
        ({"y": X, "x": np.full(12, 0.1)}, {}, "column x is constant or collinear"),
        ({"y": 0.3 * X + 1, "x": X}, {}, "fits the outcome exactly"),
        ({"y": X[:2], "x": X[:2]}, {}, "no more rows"),
        ({"y": np.sin(X), "x": X, "g": 0 * X}, {"se": "cluster(g)"}, "two or more rows or clusters"),
    ],
)
def test_a_missing_maximum_is_a_failure_with_its_reason(columns, options, reason):
    fits = fits_of("y ~ x", pd.DataFrame(columns).astype(float), "mle", **options)
    assert reason in fits.records["reason"][0]
    assert np.isnan(summary_of(fits)["estimate"]).all()


@pytest.mark.parametrize(
    ("g", "se", "reason"),
    [(X, None, "each g has one row"), (0 * X, None, "the same g"), (X // 3, "cluster(h)", "within one h")],
)
def test_groups_that_cannot_give_an_answer_are_named(g, se, reason):
    frame = pd.DataFrame({"y": np.sin(X), "g": g, "h": X % 4})
    assert reason in fits_of("y ~ (1 | g)", frame, "mle", se=se).records["reason"][0]


def test_ordinal_separation_is_found():
    fits = fits_of("y ~ x", pd.read_csv(data_file("separated_24.csv")), "mle", family="ordinal", categories=[1, 2, 3])
    assert "separation" in fits.records["reason"][0]


def test_separation_is_found_exactly_when_it_is_there():
    rng = np.random.default_rng(6)
    frames = [
        pd.DataFrame({"x": x, "y": 1.0 * (3 * x + rng.logistic(size=12) > 0)}) for x in rng.normal(size=(300, 12))
    ]
    overlap = [f.x[f.y == 0].max() > f.x[f.y == 1].min() and f.x[f.y == 1].max() > f.x[f.y == 0].min() for f in frames]
    np.testing.assert_array_equal(fits_of("y ~ x", frames, "mle", family="bernoulli").ok, overlap)


def test_quotas_give_the_stratified_error():
    frame, _ = simulated("gaussian", 2000, seed=5)
    frame = frame.assign(y=frame.y + 4 * frame.z, w=np.where(frame.z, 1.0, 4.0))
    model, table = sample_of("y ~ 1", frame, weights="w").model, table_of(frame)
    fits = solve(
        prepare(model, table, SurveyDesign(table.starts, strata=frame.z.to_numpy())),
        EngineOptions("mle"),
        1,
        np.arange(1),
    )
    strata, shares = frame.groupby("z").y, frame.groupby("z").w.sum() / frame.w.sum()
    assert summary_of(fits)["sd"][0] == pytest.approx(np.sqrt(shares**2 @ (strata.var() / strata.size())), rel=1e-3)


@pytest.mark.parametrize("events", [0, 1])
def test_a_large_sample_with_a_category_too_rare_for_its_first_search(events):
    frame, options = simulated("bernoulli", 8000, seed=2)
    for first in (0, 1):  # one of its rows is among every tenth, or none is
        rare = frame.assign(rare=1.0 * frame.index.isin(range(first, first + 5)))
        rare.loc[rare.rare == 1, "y"] = [0, 0, 0, 0, events]
        fits = fits_of("y ~ x + rare", rare, "mle", **options)
        if events:
            assert_same(summary_of(fits), smf.logit("y ~ x + rare", rare).fit(disp=False, tol=1e-12))
        else:
            assert fits.records["warning"][0].startswith("separation")
            assert np.isnan(summary_of(fits)["estimate"][2])
            assert_same(summary_of(fits), smf.logit("y ~ x", rare[rare.rare == 0]).fit(disp=False, tol=1e-12))


def test_separation_in_a_rare_category_of_a_large_sample_is_found():
    rng, frames = np.random.default_rng(1), []
    for size in range(4, 30, 2):
        rare = 1.0 * (rng.permutation(8000) < size)
        frames.append(
            pd.DataFrame({"x": rng.normal(size=8000), "rare": rare, "y": np.maximum(rng.random(8000) < 0.03, rare)})
        )
    fits = fits_of("y ~ x + rare", frames, "mle", family="ordinal", categories=[0, 1])
    assert all(warning.startswith("separation") for warning in fits.records["warning"])
    assert (np.isnan(fits.summarise(fits.draws)["estimate"]) == [False, True, False]).all()


@pytest.mark.parametrize("options", [{}, {"se": "robust"}, {"weights": "m"}, {"link": "probit"}, {"link": "cloglog"}])
@pytest.mark.parametrize("group", ["", " + (1 | g)"])
def test_empty_categories_change_no_other_estimate(options, group):
    frame, _ = simulated("ordinal", 150, seed=7, groups=15)
    formula = "y ~ x + z" + group * ("weights" not in options)
    frame["y"] = frame.y.replace({4: 5, 5: 6})
    full, held = (
        summary_of(fits_of(formula, frame, "mle", family="ordinal", categories=own, **options))
        for own in (range(8), [1, 2, 3, 5, 6])
    )
    for name in ("estimate", "sd"):
        np.testing.assert_allclose(full[name][[0, 1, 3, 4, 5, 7]], held[name][:6], rtol=1e-4)
        assert full[name][5] == pytest.approx(full[name][6])
        assert np.isnan(full[name][[2, 8]]).all()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("se", ["model", "robust"])
def test_empty_categories_anywhere_and_in_any_number_change_no_prediction(link, se):
    rng = np.random.default_rng(3)
    for seed in range(25):
        frame, _ = simulated("ordinal", 100, seed=seed)
        held = np.sort(rng.choice(rng.integers(5, 12), 4, replace=False))
        frame["y"] = held[frame.y.clip(1, 4).astype(int) - 1]
        options = {"family": "ordinal", "link": link, "engine": "mle", "se": se}
        found, expected = (
            study.fit("y ~ x", frame, categories=own.tolist(), **options).predict({"x": [0, 1]})
            for own in (np.arange(held[-1] + rng.integers(1, 4)), held)
        )
        for name in ("expected", "expected_se"):
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, err_msg=f"{held} of {found.category}")


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_separated_level_tells_nothing_of_its_empty_cell(outcome):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": ["a", "b"] * 50, "z": rng.integers(0, 2, 100), "y": rng.integers(0, 2, 100)})
    frame = pd.concat([frame, pd.DataFrame({"g": "c", "z": [1] * 3, "y": outcome})])
    found = study.fit("y ~ g * z", frame, family="bernoulli", engine="mle").predict({"g": ["a", "c"], "z": 0})
    np.testing.assert_allclose(found.expected, [frame.query("g == 'a' and z == 0").y.mean(), np.nan], rtol=1e-6)


@pytest.mark.parametrize("contrast", ["difference", "ratio"])
def test_a_contrast_with_a_separated_level_has_no_limits(tmp_path, contrast):
    """Taking that level's risk of 0 or 1 as exact gave a coverage of 0.63."""
    variables = {"G": "choice(['a', 'b'], p=[0.05, 0.95])", "X": "normal(0, 1)", "Y": "bernoulli(0.5)"}
    spec = {"replications": 400, "variables": variables, "grid": {"n": [60]}}
    spec["methods"] = {"logistic": {"formula": "Y ~ X + G", "family": "bernoulli", "engine": "mle"}}
    spec["estimands"] = {"e": {"mean": "Y", "at": {"G": "a"}, "versus": {"G": "b"}, "contrast": contrast}}
    results = study.run(spec, tmp_path, jobs=1)
    is_separated = np.char.startswith(results.fits.warning.values.astype(str), "separation")
    assert is_separated.sum() > 50
    assert np.isnan(results.replicates["e"].lower.values[is_separated]).all()
    assert results.summary["e"].coverage.item() > 0.93


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson", "ordinal"])
@pytest.mark.parametrize("site", [0, 2])
@pytest.mark.parametrize("rows", [0, 1])
def test_a_level_of_one_row_or_none_changes_no_other_estimate(family, site, rows):
    frame, options = simulated(family, 120, seed=8)
    frame["site"] = np.resize([each for each in (0, 1, 2) if each != site], 120)
    extra = frame.nsmallest(rows, "y").assign(site=site)
    levels = {"site": (0.0, 1.0, 2.0)}
    fits = fits_of("y ~ x + C(site)", pd.concat([frame, extra]), "mle", se="robust", levels=levels, **options)
    expected = summary_of(fits_of("y ~ x + site", frame, "mle", se="robust", **options))
    x = int(family != "ordinal")
    for name in ("estimate", "sd", "lower"):
        assert summary_of(fits)[name][x] == pytest.approx(expected[name][x], rel=1e-5)
    assert np.isnan(summary_of(fits)["estimate"][x + 2]) == (family != "gaussian" or not rows)


def test_the_robust_error_of_a_level_of_one_row_is_about_one_rows():
    frame, _ = simulated("gaussian", 400, seed=9)
    found = summary_of(fits_of("y ~ x + z + alone", frame.assign(alone=1.0 * (frame.index == 0)), "mle", se="robust"))
    assert found["sd"][3] == pytest.approx(found["estimate"][4], rel=0.02)
