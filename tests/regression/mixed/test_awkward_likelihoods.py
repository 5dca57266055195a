"""Group terms where a likelihood has several peaks, a sharp edge, or no maximum without its groups."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import study
from study.regression.group_effects import effects_at
from study.regression.mixed.structure import grouping_of
from tests.blocks import sample_of


def _rows(groups, size, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, groups * size))
    return pd.DataFrame({"g": np.arange(groups).repeat(size), "x": x, "z": z}), rng


def test_a_compiled_models_own_prediction_has_the_error_of_the_same_plain_model():
    rows, rng = _rows(30, 4)
    rows["y"] = rng.normal(0.5 * rows.x + rng.normal(0, 0.8, 30)[rows.g], 0.6)
    plain, compiled = (
        study.fit("y ~ x + (1 | g)", rows, engine="mle", **options).predict({"x": 0, "g": [0, 1]}, unit="own")
        for options in ({"reml": False}, {"censored": "y > 100"})
    )
    np.testing.assert_allclose(compiled.expected_se, plain.expected_se, rtol=0.01)


def test_heavy_tails_that_pooling_hides_are_estimated():
    """The estimates are glmmTMB's."""
    rows, rng = _rows(30, 8)
    rows["y"] = 1 + 0.5 * rows.x + rng.normal(0, 2, 30)[rows.g] + 0.5 * rng.standard_t(3, 240)
    with pytest.raises(study.StudyError, match="nu"):
        study.fit("y ~ x + z", rows, family="student", engine="mle")
    fit = study.fit("y ~ x + z + (1 | g)", rows, family="student", engine="mle")
    found = [*fit.summary().estimate[["sigma", "nu", "sd[g]"]], fit.diagnostics["log_likelihood"]]
    assert found == pytest.approx([0.444, 2.742, 1.863, -308.013], abs=1e-3)


@pytest.mark.parametrize("engine", ["mle", "auto"])
def test_heavy_tailed_noise_that_the_groups_dwarf_is_found_without_chains(engine):
    rows, rng = _rows(30, 12)
    rows["y"] = 0.5 * rows.x + rng.normal(size=30)[rows.g] + 0.01 * rng.standard_t(3, 360)
    fit = study.fit("y ~ x + (1 | g)", rows, family="student", engine=engine)
    assert fit.diagnostics["engine"] != "nuts"
    assert fit.summary().iloc[:, 0][["x", "sigma"]].tolist() == pytest.approx([0.5, 0.01], abs=0.002)


@pytest.mark.parametrize(("family", "name"), [("student", "nu"), ("zero_inflated_poisson", "zero")])
def test_a_parameter_that_runs_to_its_bound_fails_as_it_does_without_groups(family, name):
    rows, rng = _rows(20, 8)
    eta = 0.3 * rows.x + rng.standard_t(2, 20).clip(-3, 3)[rows.g]
    rows["y"] = eta + rng.uniform(-1, 1, 160) if name == "nu" else np.round(np.exp(eta))
    with pytest.raises(study.StudyError, match=f"towards a bound or a corner in {name}"):
        study.fit("y ~ x + (1 | g)", rows, family=family, engine="mle")


@pytest.mark.parametrize("term", ["(1 | g)", "(0 + x | g)", "(1 | g) + (1 | h)"])
@pytest.mark.parametrize("pair", [(-1, 2.4), (0, 2.6), (1.2, 3)])
def test_an_effect_with_two_peaks_agrees_with_quadrature(term, pair):
    """Two rows far apart under Student's t. With nested terms it is the sum of the effects."""
    frame = pd.DataFrame({"g": np.arange(8).repeat(2), "x": 1.0, "y": np.tile(pair, 8)}).eval("h = g")
    sample = sample_of(f"y ~ {term}", frame, family="student")
    terms = term.count("|")
    values = {"Intercept": 0, "sigma": 0.3, "nu": 3}
    points = np.tile([[values.get(name, terms**-0.5)] for name in sample.model.names], 200)
    drawn = sum(effects_at(sample, grouping_of(sample), 0, points, [np.arange(8)] * terms, np.random.default_rng(0)))
    grid = np.linspace(-6, 6, 4001)
    shares = np.cumsum(stats.norm.pdf(grid) * stats.t.pdf(np.c_[[*pair]], 3, grid, 0.3).prod(axis=0))
    assert stats.kstest(np.interp(drawn.ravel(), grid, shares / shares[-1]), "uniform").pvalue > 0.001


@pytest.mark.parametrize(("scale", "sd"), [("; scale ~ w", 2), ("", 7)])
def test_an_average_over_groups_that_dwarf_the_noise_has_its_closed_form(scale, sd):
    rows, rng = _rows(40, 20)
    rows["w"] = rng.integers(0, 2, 800) * bool(scale)
    latent = rng.normal(0.5 * rows.x + rng.normal(0, sd, 40)[rows.g], np.exp(-1.4 * rows.w))
    rows["y"] = np.digitize(latent, sd * np.linspace(-1.5, 1.5, 7))
    fit = study.fit(f"y ~ x + (1 | g){scale}", rows, family="ordinal", link="probit", engine="mle")
    theta, x = fit.summary().estimate, np.linspace(0, 4, 9)
    total = np.hypot(theta["sd[g]"], np.exp(theta.get("scale_w", 0)))
    expected = special.ndtr((theta["cut[3]"] - theta["x"] * x) / total)
    found = fit.predict({"x": x, "w": 1} if scale else {"x": x}).probability.values[:, :3].sum(axis=1)
    assert found == pytest.approx(expected, abs=3e-4)


def test_censoring_is_no_predictor_of_a_groups_own_mean(tmp_path):
    spec = {
        "replications": 2,
        "units": {"site": {"rows": 10, "variables": {"_u": "normal(0, 0.5)"}}},
        "variables": {"_T": "weibull(1.5, exp(_u))", "T": "minimum(_T, 3)", "E": "_T < 3"},
        "grid": {"n": [12]},
        "methods": {"m": {"formula": "T ~ (1 | site)", "family": "weibull", "censored": "not E", "engine": "mle"}},
        "estimands": {"own": {"mean": "_T", "at": {"site": [1, 2]}}},
    }
    assert np.isfinite(study.run(spec, out=tmp_path, jobs=1).table().bias).all()
