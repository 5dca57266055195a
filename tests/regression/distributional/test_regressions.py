"""Compiled regressions: their posteriors, shortcuts, priors and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special, stats

import study
from study.checks.forecast import _large_size
from study.cli import main
from study.plan.plan import bind
from study.regression.distributional.likelihood import CategoryLikelihood
from tests.blocks import sample_of
from tests.reference import data_file

ROWS = pd.read_csv(data_file("families_200.csv"))
LIMIT_ERROR = 0.085 / 2  # of a 95% limit from 4,000 independent draws, in posterior SDs


def gaps(found, exact):
    return (found[["lower", "upper"]] - exact[["lower", "upper"]]).abs().max(axis=1) / exact.sd


def votes(n):
    variables = {"x": "normal(3, 1)", "z": "bernoulli(0.4)", "y": "ordinal(0.8*x, [1, 2, 2.4, 4], scale=0.3*z)"}
    return {"variables": variables, "grid": {"n": [n]}, "estimands": {"e": {"probabilities": "y"}}}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("vote ~ x + z", {"family": "ordinal", "recorded": [0.9, 0.3, 0.5, 1]}),
        ("vote ~ x", {"family": "ordinal", "link": "probit", "recorded": (0.8 * np.eye(4) + 0.05).tolist()}),
        ("z ~ x", {"family": "bernoulli", "recorded": [[0.5, 0.1], [0.05, 0.9]]}),
        ("z ~ x", {"family": "binomial", "trials": 3, "recorded": [[0.95, 0.05], [0.1, 0.9]]}),
    ],
)
def test_recorded_that_reads_a_variable_is_the_plain_one_where_that_is_constant(formula, options):
    given = np.array(options["recorded"], object)
    text = str(np.vectorize(lambda value: f"{value}*one")(given).tolist()).replace("'", "")
    plain = study.fit(formula, ROWS, engine="mle", **options)
    compiled = study.fit(formula, ROWS.assign(one=1), engine="mle", **options | {"recorded": text})
    np.testing.assert_allclose(compiled.summary()[["estimate", "se"]], plain.summary()[["estimate", "se"]], rtol=1e-5)
    assert compiled.diagnostics["log_likelihood"] == pytest.approx(plain.diagnostics["log_likelihood"])


def test_a_prevalence_under_an_uncertain_test_is_that_of_quadrature():
    priors = {"intercept": "normal(-2, 1.5)", "spec": "beta(95, 5)"}
    options = {"family": "binomial", "trials": 400, "recorded": "[[spec, 1 - spec], [0.1, 0.9]]", "priors": priors}
    found = study.fit("y ~ 1", {"y": [44]}, **options).summary().loc["Intercept"]
    logit, spec = np.linspace(-10, 2, 2401), np.linspace(0.7, 1, 1201)[:-1, None]
    rate = 0.9 * special.expit(logit) + (1 - spec) * special.expit(-logit)
    mass = (stats.binom.pmf(44, 400, rate) * stats.beta.pdf(spec, 95, 5)).sum(axis=0) * stats.norm.pdf(logit, -2, 1.5)
    exact = np.interp([0.025, 0.975], np.cumsum(mass) / mass.sum(), logit)
    assert np.abs([found.lower, found.upper] - exact).max() < 4 * LIMIT_ERROR * found.sd


def test_groups_of_unequal_spread_and_a_common_mean_give_two_peaks():
    noise = np.random.default_rng(1).normal(size=60)
    rows = {"y": np.r_[noise + 6, -noise - 6], "g": np.repeat([-1, 1], 60)}
    fit = study.fit(["y ~ 1", "sigma ~ g"], rows)
    assert fit.probability("Intercept > 0") == pytest.approx(0.5, abs=4 * 0.5 / 4000**0.5)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + z; scale ~ z", "ordinal"), ("y ~ z + cs(x)", "ordinal"), ("y ~ x + z", "categorical")],
)
def test_shortcuts_move_no_limit(formula, family, monkeypatch):
    """Of the parameters, and of the shares averaged over the rows."""
    plan = bind(votes(1500) | {"methods": {"m": {"formula": formula, "family": family, "draws": 4000}}})

    def limits():
        fits = plan.refit(plan.cells[0], "m", 0).fits
        shares = plan.compute(plan.cells[0], ["m"], np.arange(1))["m"].estimates["e"]
        both = fits.summarise(fits.draws), shares
        columns = {key: np.concatenate([each[key].ravel() for each in both]) for key in ("lower", "upper", "sd")}
        return pd.DataFrame(columns), fits.records["shortcut_error"][0]

    quick, error = limits()
    monkeypatch.setattr(CategoryLikelihood, "shortcuts", lambda *_: iter(()))
    monkeypatch.setattr("study.estimands.estimate.averages.thinned_averages", lambda *_: None)
    exact, none = limits()
    assert error > none == 0
    assert gaps(quick, exact).max() < 4 * LIMIT_ERROR


@pytest.mark.parametrize("options", [{}, {"weights": "exp(x)"}, {"weights": "exp(x)", "engine": "laplace"}])
def test_no_draw_lets_thresholds_cross_in_any_row(options):
    rows = study.simulate(votes(1500) | {"methods": {"m": {"formula": "y ~ x"}}, "estimands": {"e": {"mean": "y"}}})
    fit = study.fit("y ~ z + cs(x)", rows, family="ordinal", **options)
    ends = fit.predict({"x": [rows.x.min(), rows.x.max()], "z": [0, 0]})
    assert (ends.probability >= 0).all()


@pytest.mark.parametrize(
    ("formula", "family"),
    [(["y ~ x + z", "sigma ~ x + z"], "student"), ("vote ~ x + z", "categorical"), ("vote ~ x + cs(z)", "sequential")],
)
def test_the_printed_priors_give_the_same_fit_which_can_be_saved(formula, family, tmp_path):
    fit = study.fit(formula, ROWS, family=family, file=tmp_path / "a.fit")
    again = study.fit(formula, ROWS, family=family, priors=fit.priors)
    assert gaps(again.summary(), fit.summary()).max() < 4 * LIMIT_ERROR
    assert pickle.loads(pickle.dumps(study.load_fit(tmp_path / "a.fit", ROWS))).text() == fit.text()


@pytest.mark.validate
@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x; sigma ~ x", "gaussian"), ("vote ~ x + cs(z)", "ordinal"), ("vote ~ x", "categorical")],
)
def test_pymc_gives_each_predictor_its_own_intercept(formula, family):
    rows = ROWS.assign(x=ROWS.x + 5)
    ours, theirs = (study.fit(formula, rows, family=family, engine=engine).summary() for engine in ("auto", "pymc"))
    assert gaps(ours, theirs).max() < 4 * np.sqrt(2) * LIMIT_ERROR


def test_units_and_origins_change_no_conclusion():
    formula = ["y ~ x", "sigma ~ x"]
    fit = study.fit(formula, ROWS).summary()
    moved = study.fit(formula, ROWS.assign(y=1e4 * ROWS.y + 5e5, x=ROWS.x / 100 + 7)).summary()
    scaled = moved.loc[["x", "sigma_x"], ["lower", "upper"]].div([1e6, 100], axis=0)
    assert gaps(scaled, fit.loc[["x", "sigma_x"]]).max() < 4 * LIMIT_ERROR


@pytest.mark.parametrize(("engine", "first"), [("auto", 18), ("mle", 1e6)])
def test_a_scale_whose_origin_is_far_from_the_data_is_refused(engine, first):
    rows = ROWS.assign(year=first + 62 * ROWS.x.rank(pct=True))
    with pytest.raises(study.StudyError, match="centre that column"):
        study.fit(["vote ~ year", "scale ~ year"], rows, family="ordinal", engine=engine)
    study.fit(["vote ~ year", "scale ~ center(year)"], rows, family="ordinal", engine=engine)


def test_default_priors_allow_for_columns_on_both_sides_of_cs():
    rows = ROWS.assign(age=50 + ROWS.x)
    plain = study.fit("vote ~ age + I(age**2)", rows, family="adjacent").draws(prior=True)
    split = study.fit("vote ~ cs(age) + I(age**2)", rows, family="adjacent").draws(prior=True)
    assert split[["cs[age,2]", "I(age ** 2)"]].std().to_numpy() == pytest.approx(plain.std().iloc[:2], rel=0.1)


@pytest.mark.parametrize(
    ("formula", "family", "blank"),
    [
        ("y ~ x + z{}; sigma ~ x", "gaussian", "z"),
        ("y ~ x; sigma ~ z{}", "gaussian", "sigma_z"),
        ("y ~ x + z{}", "student", "z"),
        ("vote ~ x + z{}; scale ~ x", "ordinal", "z"),
        ("vote ~ x + cs(z){}", "adjacent", "cs[z,1]"),
    ],
)
def test_a_collinear_indicator_has_no_estimate_and_leaves_the_others(formula, family, blank):
    rows = ROWS.assign(other=1 - ROWS.z)
    without, fit = (study.fit(formula.format(more), rows, family=family, engine="mle") for more in ("", " + other"))
    assert "other is constant or collinear" in fit.diagnostics["warning"]
    assert fit.summary().loc[blank].isna().all()
    np.testing.assert_allclose(fit.summary().loc["x"], without.summary().loc["x"], rtol=1e-4)


def test_robust_errors_of_a_saturated_model_are_the_models_own():
    """A group of two rows has a leverage of ½ in each of two predictors, so neither row fixes a coefficient."""
    rows = {"y": [*[-1, 1] * 10, 2, 4], "x": [0] * 20 + [1] * 2}
    model, robust = (study.fit("y ~ x; sigma ~ x", rows, engine="mle", se=se).summary() for se in ("model", "robust"))
    assert robust.se["x"] == pytest.approx(model.se["x"])


@pytest.mark.parametrize(("family", "side"), [("gaussian", "left"), ("weibull", "right")])
def test_default_priors_stay_weak_where_two_rows_in_a_hundred_are_uncensored(family, side):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = 0.5 * x + rng.normal(size=x.size) if family == "gaussian" else np.exp(0.5 * x) * rng.weibull(0.5, x.size)
    seen = y.clip(min=np.quantile(y, 0.98)) if side == "left" else y.clip(max=np.quantile(y, 0.02))
    rows = {"x": x, "y": seen, "hidden": seen != y}
    flat = {"intercept": "normal(0, 1000)", "b": "normal(0, 1000)"}
    options = {"family": family, "censored": {side: "hidden"}}
    found, exact = (study.fit("y ~ x", rows, priors=priors, **options).summary() for priors in ({}, flat))
    assert gaps(found, exact).max() < 0.2 + 4 * LIMIT_ERROR


def test_a_default_prior_that_shapes_a_categorys_slope_is_named():
    rows = ROWS.assign(kind=np.where(ROWS.x > 0, "b", np.where(ROWS.z, "a", "c")))
    assert "the default shapes the answer for b_x" in study.fit("kind ~ x", rows, family="categorical").text()


def test_frequencies_are_repeated_rows():
    options = {"family": "weibull", "censored": "late", "engine": "mle", "se": "robust"}
    counted = study.fit(["time ~ x", "shape ~ z"], ROWS, frequencies="count", **options).summary()
    repeated = study.fit(["time ~ x", "shape ~ z"], ROWS.loc[ROWS.index.repeat(ROWS["count"])], **options).summary()
    np.testing.assert_allclose(counted, repeated, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (["y ~ x", "shape ~ z"], {}, "the gaussian family has no parameter 'shape'"),
        (["y ~ x", "sigma ~ z", "sigma ~ x"], {}, "sigma has two formulas"),
        (["y ~ x", "sigma ~ y"], {}, "y is the outcome"),
        (["y ~ x", "sigma ~ (1 | z)"], {}, "no group term"),
        (["y ~ x", "sigma ~ z"], {"priors": {"sigma": "exponential(1)"}}, "priors.sigma: this model has no such"),
        ("vote ~ x + (1 | z)", {"family": "categorical"}, "a group term cannot be combined"),
        ("y ~ cs(x)", {}, r"cs\(\) is for the ordinal"),
        ("vote ~ x + cs(x)", {"family": "ordinal"}, "take it out of the rest"),
        ("vote ~ z:cs(x)", {"family": "ordinal"}, "a term of its own"),
        (["vote ~ x", "scale ~ 1"], {"family": "ordinal"}, "scale needs a predictor"),
        (["vote ~ x", "scale ~ z"], {"family": "adjacent"}, "no parameter 'scale'"),
        ("cost ~ x", {"family": "gamma", "censored": "late"}, "gamma family cannot be censored"),
        ("y ~ x", {"family": "weibull"}, "must be above 0"),
        ("time ~ x", {"censored": "vote"}, "censored must be true or false"),
        ("time ~ x", {"censored": {"right": "late", "left": "z"}}, "on both sides"),
        ("time ~ x", {"censored": {"upper": "late"}}, "censored.upper: the sides are right"),
        ("vote ~ x", {"family": "ordinal", "recorded": "[1, k]", "priors": {"k": "beta(2, 2)"}}, "needs 4 numbers"),
        ("vote ~ x", {"family": "ordinal", "recorded": "[1, k, 1, 1]"}, "'k'"),
    ],
)
def test_a_fault_names_its_cause(formula, options, message):
    with pytest.raises(study.StudyError, match=message):
        study.fit(formula, ROWS, **options)


def test_the_mean_of_a_censored_outcome_is_asked_of_the_hidden_one():
    spec = {
        "variables": {"_T": "weibull(2, 1)", "T": "minimum(_T, 1)"},
        "grid": {"n": [2000]},
        "methods": {"m": {"formula": "T ~ 1", "family": "weibull", "censored": "T == 1", "engine": "mle"}},
    }
    with pytest.raises(study.StudyError, match='mean = "_T"'):
        bind(spec | {"estimands": {"e": {"mean": "T"}}})
    renamed = {"variables": {"_end": "weibull(2, 1)", "T": "minimum(_end, 1)"}, "estimands": {"e": {"mean": "_end"}}}
    with pytest.raises(study.StudyError, match="call that _T"):
        bind(spec | renamed)
    plan = bind(spec | {"estimands": {"e": {"mean": "_T"}}})
    found = plan.compute(plan.cells[0], ["m"], np.arange(1))["m"].estimates["e"]
    assert abs(found["estimate"] - special.gamma(1.5)) < 4 * found["sd"]


@pytest.mark.parametrize(
    ("text", "censored"),
    [
        ("late == 1", "late"),
        ("left=early", {"left": "early"}),
        ("left = early; right = late == 1", {"left": "early", "right": "late"}),
    ],
)
def test_the_command_takes_censoring_on_either_side(text, censored):
    words = ["fit", "time ~ x", str(data_file("families_200.csv")), "--censored", text, "--engine", "mle"]
    expected = study.fit("time ~ x", ROWS, censored=censored, engine="mle").diagnostics["log_likelihood"]
    assert f"log-likelihood {expected:.2f}" in CliRunner().invoke(main, words).output


def test_plots_claim_no_more_than_they_show():
    with pytest.raises(study.StudyError, match="Try the categories plot"):
        study.fit("vote ~ x", ROWS, family="categorical", engine="mle").plot("lines")
    censored = study.fit("time ~ x", ROWS, censored="late", engine="mle")
    assert "without censoring" in censored.plot("lines").get_suptitle()
    options = {"likelihood": {"y": "normal(a, 1)", "x": "normal(a, 1)"}, "priors": {"a": "normal(0, 1)"}}
    gappy = study.fit(data=ROWS.assign(y=ROWS.y.where(ROWS.z == 1)), **options)
    assert "random" not in gappy.plot("check").get_suptitle()


def test_a_check_feels_its_way_to_a_large_sample_if_recorded_has_an_unknown():
    method = {"formula": "y ~ x", "family": "ordinal", "recorded": "[1, k, k, k, 1]", "priors": {"k": "uniform(0, 1)"}}
    plan = bind(votes(100) | {"methods": {"m": method}})
    assert _large_size(plan, plan.cells[0], "m", budget=0) == 400


def test_a_vanishing_chance_of_a_structural_zero_leaves_the_poissons_likelihood():
    y = np.array([0, 0, 3, 7, 0, 2])
    sample = sample_of("y ~ 1; zero ~ 1", pd.DataFrame({"y": y}), family="zero_inflated_poisson")
    found = sample.likelihood.at(0, np.array([[1.0] * 3, [-50, -1e20, -1e46]]))
    assert found == pytest.approx([stats.poisson.logpmf(y, np.e).sum()] * 3)
