"""`mle` with group terms and with CR2 errors, against R's stored answers and against closed forms."""

import json
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import study
from study.inference.options import EngineOptions
from study.plan.plan import bind
from study.posterior.ranges import Range
from study.regression.mle import maximise
from tests.blocks import fits_of, sample_of, simulated, summary_of
from tests.reference.mixed import CASES, HERE, awkward, rows_of

R = json.loads((HERE / "mixed.json").read_text())
CROSSED = "y ~ x + z + (1 | g) + (1 | h)"


def fit(formula, rows, **options):
    return study.fit(formula, rows, engine="mle", **options)


@pytest.mark.parametrize("name", CASES)
def test_estimates_errors_and_degrees_of_freedom_equal_rs(name):
    case, expected = CASES[name], R[name]
    if isinstance(case.data, str) and "STUDY_REFERENCE_DATA" not in os.environ:
        pytest.skip("needs STUDY_REFERENCE_DATA")
    found = fit(case.formula, case.rows(), **case.options)
    summary = found.summary()
    fixed = summary.iloc[: len(expected["estimate"])]
    assert (abs(fixed.estimate - expected["estimate"]) < 5e-4 * fixed.se).all()
    for column in {"se", "df", "p"} & expected.keys():
        np.testing.assert_allclose(fixed[column], expected[column], rtol=2e-4, atol=1e-12)
    for key, prefix in [("sds", "sd["), ("correlations", "cor[")] if "sds" in expected else ():
        own = np.sort(summary.estimate[summary.index.str.startswith(prefix)])
        np.testing.assert_allclose(own, expected[key], atol=2e-4)
    record = found.diagnostics | {"sigma": summary.estimate.get("sigma")}
    for key in {"log_likelihood", "singular", "sigma"} & expected.keys():
        assert record[key] == pytest.approx(float(expected[key]), abs=1e-5)


def test_rows_in_several_parts_give_the_same_fit(monkeypatch):
    monkeypatch.setattr("study.regression.mixed.rows._PART", 64)
    test_estimates_errors_and_degrees_of_freedom_equal_rs("ordinal slopes")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_ten_times_the_nested_groups_take_at_most_twelve_times_the_memory(family):
    peaks = []
    for groups in (200, 200, 2000):  # the first compiles
        rows = rows_of(1, family, n=4 * groups, g=groups, h=groups // 5, nested=True, balanced=True)
        sample = sample_of(CROSSED, rows, family=family)
        tracemalloc.start()
        assert maximise(sample, EngineOptions("mle")).ok.all()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 12 * peaks[1]


def test_no_maximum_of_awkward_data_is_below_lme4s():
    for seed, expected in enumerate(R["awkward"]):
        formula, rows = awkward(seed)
        records = fits_of(formula, rows, "mle").records
        repeats = "h)" in formula and rows.groupby("h").g.nunique().max() == 1
        if rows.g.nunique() == 2 or (repeats and records["status"][0] == "failed"):  # z, or h, then stands for g
            assert "not identified" in records["reason"][0]
        else:
            assert records["log_likelihood"][0] > expected - 1e-6, (seed, records["reason"][0])


def test_a_higher_maximum_is_found_beyond_one_on_the_bound():
    formula, rows = awkward(234)
    z = (rows.g.to_numpy()[:, None] == rows.g.to_numpy()) * 1.0
    x, y = np.column_stack([np.ones(len(rows)), rows.x, rows.z]), rows.y.to_numpy()

    def restricted(variances):
        v = variances[0] * np.eye(len(y)) + z * (variances[1] + variances[2] * np.outer(rows.x, rows.x))
        information = x.T @ np.linalg.solve(v, x)
        mean = x @ np.linalg.solve(information, x.T @ np.linalg.solve(v, y))
        return stats.multivariate_normal(mean, v).logpdf(y) - np.linalg.slogdet(information / 2 / np.pi)[1] / 2

    found = fit(formula, rows)
    on_bound = optimize.minimize_scalar(lambda v: -restricted([v, 0, 0]), bounds=(0.1, 10))
    assert found.diagnostics["log_likelihood"] == pytest.approx(restricted(found.summary().estimate.values[3:] ** 2))
    assert found.diagnostics["log_likelihood"] > 1 - on_bound.fun


def test_a_balanced_trial_gives_the_t_test_of_its_clusters_means_to_every_estimand():
    spec = {
        "grid": {"n": [6]},
        "units": {"c": {"rows": 10, "variables": {"_u": "normal(0, 2)", "Z": "assign(0.5)"}}},
        "variables": {"Y": "_u + normal(0, 1)"},
        "methods": {"m": {"formula": "Y ~ Z + (1 | c)", "engine": "mle"}},
        "estimands": {
            "slope": {"coefficient": "Z", "null": 0},
            "contrast": {"mean": "Y", "at": {"Z": 1}, "versus": {"Z": 0}, "null": 0},
        },
    }
    plan = bind(spec)
    means = study.simulate(spec).groupby("c").mean()
    expected = stats.ttest_ind(means.Y[means.Z == 1], means.Y[means.Z == 0])
    for found in plan.compute(plan.cells[0], plan.methods, np.arange(2))["m"].estimates.values():
        own = [found[key][0, 0] for key in ("df", "p", "lower", "upper")]
        assert own == pytest.approx([4, expected.pvalue, *expected.confidence_interval()], rel=1e-5)


def test_an_sd_of_zero_has_the_profile_likelihoods_limit_and_so_has_a_function_of_it():
    rows = rows_of(1, n=60, g=6, balanced=True)
    rows["y"] -= 0.9 * rows.groupby("g").y.transform("mean")
    between, within = 60 * rows.groupby("g").y.mean().var(ddof=0), 54 * rows.groupby("g").y.var().mean()

    def deviance(ratio):
        return 5 * np.log(1 + 10 * ratio**2) + 59 * np.log(within + between / (1 + 10 * ratio**2))

    ratio = optimize.brentq(lambda own: deviance(own) - deviance(0) - 1.96**2, 0, 10)
    found = fit("y ~ (1 | g)", rows)
    summary = found.summary({"ratio": "`sd[g]` / sigma", "icc": "`sd[g]`**2 / (`sd[g]`**2 + sigma**2)"})
    assert found.diagnostics["singular"] == 1
    assert "singular" in str(found)
    assert (summary[["estimate", "lower"]] == 0).all(axis=None)
    assert summary.upper.values == pytest.approx([ratio, ratio**2 / (1 + ratio**2)], rel=0.1)


def test_intervals_on_a_bound_cover():
    frames = [rows_of(seed, n=120, g=12, sds=(0.3, 0.2, 0), cor=0.3) for seed in range(300)]
    fits = fits_of("y ~ x + z + w + (x | g)", frames, "mle")
    assert fits.ok.all()
    assert 0.3 < fits.records["singular"].mean() < 0.9
    for j, truth, bounds in [(5, 0.3, (0, np.inf)), (6, 0.2, (0, np.inf)), (7, 0.3, (-1, 1))]:
        found = fits.summarise(fits.draws[j : j + 1], bounds=Range(*bounds, is_closed=True))
        assert ((found["lower"] <= truth) & (truth <= found["upper"])).mean() > 0.95 - 3 * (0.05 * 0.95 / 300) ** 0.5


@pytest.mark.parametrize(
    ("family", "link"), [("negative_binomial", "log"), ("beta", "logit"), ("bernoulli", "probit"), ("gaussian", "log")]
)
def test_laplaces_method_equals_a_dense_one(family, link):
    """The rows' densities are SciPy's, and every derivative is a difference."""
    rows, options = simulated(family, 150, seed=3, groups=5)
    rows["y"] = np.exp(rows.y / 3) if family == "gaussian" else rows.y
    found = fit("y ~ x + (x || g)", rows, **options | {"link": link})
    z = np.hstack([each[:, None] * np.eye(5)[rows.g] for each in (np.ones(150), rows.x.to_numpy())])
    y, inverse = rows.y.to_numpy(), {"log": np.exp, "logit": special.expit, "probit": special.ndtr}[link]
    density = {
        "negative_binomial": lambda mean, shape: stats.nbinom.logpmf(y, shape, shape / (shape + mean)),
        "beta": lambda mean, phi: stats.beta.logpdf(y, mean * phi, (1 - mean) * phi),
        "bernoulli": lambda mean, _: stats.bernoulli.logpmf(y, mean),
        "gaussian": lambda mean, sigma: stats.norm.logpdf(y, mean, sigma),
    }[family]

    def marginal(theta):
        scaled, u = z * theta[-2:].repeat(5), np.zeros(10)
        for _ in range(12):
            eta = theta[0] + theta[1] * rows.x.to_numpy() + scaled @ u
            down, here, up = density(inverse(eta + np.array([[-1e-3], [0], [1e-3]])), theta[2])
            weights = (2 * here - up - down) / 1e-6
            curvature = scaled.T * weights @ scaled + np.eye(10)
            u += np.linalg.solve(curvature, scaled.T @ (up - down) / 2e-3 - u).clip(-0.5, 0.5)
        return here.sum() - u @ u / 2 - np.linalg.slogdet(curvature)[1] / 2

    summary = found.summary()
    theta, steps = summary.estimate.to_numpy(), np.diag(0.01 * summary.se.clip(upper=10))
    assert found.diagnostics["log_likelihood"] == pytest.approx(marginal(theta), abs=1e-4)
    assert max(abs(marginal(theta + step) - marginal(theta - step)) for step in steps) < 1e-4


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z + (x | g) + (1 | h)", {}),
        ("y ~ x + (1 | g)", {"se": "cluster(g)"}),
        ("y ~ x + z", {"se": "cr2(g)"}),
        ("y ~ x + (x | g) + (1 | h)", {"family": "ordinal", "categories": [1, 2, 3, 4, 5]}),
    ],
)
def test_a_fit_is_the_same_in_any_block_with_frequencies_and_once_saved(formula, options, tmp_path):
    frames = [rows_of(seed, options.get("family", "gaussian"), n=60 + seed, g=8, h=4) for seed in range(5)]
    frames[1]["g"] = 0
    together = fits_of(formula, frames, "mle", **options)
    assert together.ok.tolist() == [True, False, True, True, True]
    for r, frame in enumerate(frames):
        for name, values in summary_of(fits_of(formula, frame, "mle", **options)).items():
            np.testing.assert_array_equal(values, summary_of(together, r)[name])
    rows = frames[0]
    counted, repeated = fit(formula, rows, frequencies="m", **options), rows.loc[rows.index.repeat(rows.m)]
    pd.testing.assert_frame_equal(counted.summary(), fit(formula, repeated, **options).summary(), rtol=1e-4)
    loaded = study.load_fit(counted.save(tmp_path / "a.fit"))
    assert str(loaded) == str(counted)
    assert loaded.predict(rows[:3]).identical(counted.predict(rows[:3]))


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_units_and_origin_of_a_slope_change_nothing(family):
    rows = rows_of(4, family)
    plain, moved = (
        fit("y ~ x + z + (x | g)", own, family=family).summary().loc[["x", "sd[x|g]"], ["estimate", "se"]]
        for own in (rows, rows.assign(x=1e5 * (rows.x + 2000)))
    )
    np.testing.assert_allclose(1e5 * moved, plain, rtol=1e-4)


def test_clustered_errors_are_the_sandwich_of_generalised_least_squares():
    rows = rows_of(2)
    summary = fit("y ~ x + z + (1 | g)", rows, se="cluster(g)").summary()
    x, members = np.column_stack([np.ones(400), rows.x, rows.z]), pd.get_dummies(rows.g).to_numpy(float)
    weighted = np.linalg.solve(
        summary.estimate.sigma**2 * np.eye(400) + summary.estimate["sd[g]"] ** 2 * members @ members.T, x
    )
    residuals = rows.y.to_numpy() - x @ summary.estimate.values[:3]
    influences = members.T @ (weighted * residuals[:, None]) @ np.linalg.inv(x.T @ weighted)
    np.testing.assert_allclose(summary.se[:3] ** 2, influences.var(axis=0, ddof=1) * members.shape[1], rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "ordinal"])
def test_an_empty_level_or_category_changes_no_other_estimate(family):
    rows = rows_of(5, family)
    more = {"categories": [0, 1, 2, 2.5, 3, 4, 5]} if family == "ordinal" else {}
    plain = fit(CROSSED, rows, family=family).summary()
    found = fit(CROSSED + " + w", rows.assign(w=0.0), family=family, **more).summary()
    kept = ["x", "z", "sd[g]", "sd[h]"]
    pd.testing.assert_frame_equal(found.loc[kept], plain.loc[kept], rtol=1e-4)
    assert np.isnan(found.estimate.w)


def test_a_separated_level_leaves_the_fit_of_the_other_rows():
    rows = rows_of(6, "bernoulli").assign(w=np.arange(400) < 12)
    rows.loc[rows.w, "y"] = 1
    found = fit(CROSSED + " + w", rows, family="bernoulli")
    assert "separation" in found.diagnostics["warning"]
    assert np.isnan(found.summary().estimate.w)
    pd.testing.assert_frame_equal(
        found.summary().drop("w"), fit(CROSSED, rows[~rows.w], family="bernoulli").summary(), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("formula", "y", "family", "reason"),
    [
        ("y ~ x + (1 | g) + (1 | twin)", "y", "gaussian", r"flat as sd\[g\], sd\[twin\] change"),
        ("y ~ x + (1 | g) + (1 | twin)", "y > 0", "bernoulli", "not identified"),
        ("y ~ x + (z | g)", "y", "gaussian", "not identified"),
        ("y ~ C(h) + (1 | h)", "y", "gaussian", "not identified"),
        ("y ~ x + (x + I(2*x) | g)", "y", "gaussian", "collinear with others of its term"),
        ("y ~ x + (1 | g) + (1 | row)", "y", "gaussian", "each row has one row"),
        ("y ~ x + (1 | g) + (1 | one)", "y", "gaussian", "the same one"),
        ("y ~ x + (1 | g)", "2*x + 1", "gaussian", "exactly"),
        ("y ~ x + (1 | g) + (1 | h)", "x + g**2 - h", "gaussian", "fit the outcome exactly"),
        ("y ~ x + (1 | g) + (1 | h)", "x > 0", "bernoulli", "separation"),
        ("y ~ x + (1 | g) + (1 | h)", "z", "bernoulli", r"sd\[g\] is too large"),
        ("y ~ x + (1 | g) + (1 | h)", "3*g + w", "negative_binomial", "not overdispersed"),
    ],
)
def test_a_fit_without_an_answer_fails_with_its_cause(formula, y, family, reason):
    rows = rows_of(7, n=200)
    rows = rows.assign(y=rows.eval(y) * 1.0, twin=-rows.g, row=np.arange(200), one=1)
    with pytest.raises(study.StudyError, match=reason):
        fit(formula, rows, family=family)


@pytest.mark.parametrize(
    ("formula", "options", "remedy"),
    [
        ("y ~ x", {"reml": False}, "reml: is for a linear gaussian model with group terms"),
        ("w ~ x", {"se": "cr2(g)", "family": "bernoulli"}, r"Use 'cluster\(g\)'"),
        ("y ~ x", {"se": "cr2(g)", "weights": "m"}, r"Use 'cluster\(g\)'"),
        (["y ~ x", "sigma ~ x"], {"se": "cr2(g)"}, r"Use 'cluster\(g\)'"),
        ("y ~ x + (1 | g)", {"se": "cr2(g)"}, r"Use 'cluster\(g\)'"),
        ("y ~ x + (x | g)", {"se": "cluster(g)"}, "Leave se out"),
    ],
)
def test_what_is_not_offered_is_refused_with_its_remedy(formula, options, remedy):
    with pytest.raises(study.StudyError, match=remedy):
        fit(formula, rows_of(1, n=40), **options)


def test_a_mean_over_new_groups_follows_the_estimates():
    found = fit("y ~ x + (x | g) + (1 | h)", rows_of(8, "poisson"), family="poisson")
    variance = "`sd[g]`**2 + 4*`sd[x|g]`**2 + 4*`cor[Intercept,x|g]`*`sd[g]`*`sd[x|g]` + `sd[h]`**2"
    expected, predicted = found.summary(f"exp(Intercept + 2*x + ({variance})/2)").iloc[0], found.predict({"x": [2.0]})
    assert [predicted.expected.item(), predicted.expected_se.item()] == pytest.approx([expected.estimate, expected.se])


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
@pytest.mark.parametrize("sd", [0, 1])
def test_the_origin_of_a_slope_changes_no_error_of_a_singular_fits_means(family, sd, tmp_path):
    """Every group has the same noise, so the covariance has the rank 0 or, with effects in proportion, 1."""
    rng = np.random.default_rng(0)
    g, x = np.arange(12).repeat(30), np.tile(rng.normal(size=30), 12)
    y = 1 + x + sd * np.linspace(-2, 2, 12)[g] * (1 + x / 4) + np.tile(rng.logistic(size=30), 12)
    y = y if family == "gaussian" else 1 * (y > 0)
    errors = []
    for origin in (0, 23):
        found = fit("y ~ x + (x | g)", {"y": y, "x": x + origin, "g": g}, family=family)
        assert found.diagnostics["singular"] == 1
        rows = {"x": origin + np.array([-1, 2]), "g": 3}
        errors.append([found.predict(rows, unit=unit).expected_se for unit in ("average", "own")])
    np.testing.assert_allclose(*errors, rtol=1e-3)
    found.save(tmp_path / "a.fit")
    assert study.load_fit(tmp_path / "a.fit").summary().equals(found.summary())


def test_nor_does_it_where_three_effects_lie_close_to_a_plane():
    rng = np.random.default_rng(0)
    g, (x, z, noise) = np.arange(12).repeat(20), np.tile(rng.normal(size=(3, 20)), 12)
    a, b, c = rng.normal(0, [[1], [0.4], [0.1]], (3, 12))[:, g]
    y = a + b * x + (a / 2 + b + c) * z + noise
    errors = []
    for origin in (0, 23):
        found = fit("y ~ x + z + (x + z | g)", {"y": y, "x": x + origin, "z": z - origin, "g": g})
        assert found.diagnostics["singular"] == 1
        errors.append(found.predict({"x": origin + 1, "z": [-1 - origin, 1 - origin], "g": 3}, unit="own").expected_se)
    np.testing.assert_allclose(*errors, rtol=1e-3)


@pytest.mark.parametrize(("origin", "sds"), [(3, (0.5, 0.2)), (23, (0.2, 0.05))])
def test_a_correlation_with_a_slope_that_is_not_centred_is_covered(origin, sds):
    rng, (g, x) = np.random.default_rng(0), np.indices((20, 5)).reshape(2, -1) - [[0], [2]]
    effects = rng.normal(0, sds, (200, 20, 2))[:, g]
    outcomes = effects[..., 0] + effects[..., 1] * x + rng.normal(size=(200, 100))
    fits = fits_of("y ~ x + (x | g)", [pd.DataFrame({"y": y, "x": x + origin, "g": g}) for y in outcomes], "mle")
    found = fits.summarise(fits.draws[-1:], bounds=Range(-1, 1, is_closed=True))
    truth = -origin * sds[1] / np.hypot(sds[0], origin * sds[1])
    assert ((found["lower"] <= truth) & (truth <= found["upper"])).mean() > 0.95 - 3 * (0.05 * 0.95 / 200) ** 0.5
