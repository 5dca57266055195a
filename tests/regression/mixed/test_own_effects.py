"""Groups' own effects in `group_effects`, `predict` and `at`."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, special, stats

import study
from study.plan.plan import bind
from study.regression.mixed.posterior.effects import draw_effects
from study.regression.mixed.structure import grouping_of
from tests.blocks import sample_of

FORMULA = "y ~ x + (x | g) + (1 | h)"
_RNG = np.random.default_rng(3)
ROWS = pd.DataFrame(
    {"g": _RNG.integers(12, size=150), "h": _RNG.choice(list("abcdef"), 150), "x": _RNG.normal(size=150)}
)
H = pd.Categorical(ROWS.h).codes
ROWS["y"] = (
    _RNG.normal(size=12)[ROWS.g]
    + _RNG.normal(size=12)[ROWS.g] * ROWS.x
    + _RNG.normal(size=6)[H]
    + _RNG.normal(size=150)
)
DESIGN = np.c_[np.ones(150), ROWS.x, np.eye(12)[ROWS.g], np.eye(12)[ROWS.g] * ROWS[["x"]].to_numpy(), np.eye(6)[H]]


def henderson(sigma, sd, slope, other, cor, known=None):
    """The mean and covariance of the coefficients and the effects; or of the effects, given `known` coefficients."""
    pair = np.array([[sd**2, cor * sd * slope], [cor * sd * slope, slope**2]])
    prior = linalg.block_diag(np.zeros((2, 2)), np.kron(np.linalg.inv(pair), np.eye(12)), np.eye(6) / other**2)
    first, y = (0, ROWS.y) if known is None else (2, ROWS.y - DESIGN[:, :2] @ known)
    covariance = np.linalg.inv((DESIGN.T @ DESIGN / sigma**2 + prior)[first:, first:])
    return covariance @ DESIGN[:, first:].T @ y / sigma**2, covariance


def test_modes_and_their_errors_are_hendersons_and_kackar_and_harvilles():
    fit = study.fit(FORMULA, ROWS, engine="mle")
    spreads = fit.summary().estimate.to_numpy()[2:]
    mean, covariance = henderson(*spreads)
    effects, predicted = fit.group_effects(), fit.predict(unit="own")
    assert effects.loc[("g", "x")].index.tolist() == list(map(str, range(12)))
    np.testing.assert_allclose(effects["mean"], mean[2:], atol=1e-5)
    np.testing.assert_allclose(predicted.expected, DESIGN @ mean, atol=1e-5)
    # The SDs' own errors add a little to those of the mixed model equations.
    for found, loadings in ((effects.sd, np.eye(32)[2:]), (predicted.expected_se, DESIGN)):
        ratios = np.asarray(found) / np.sqrt(np.einsum("ij,jk,ik->i", loadings, covariance, loadings))
        assert 0.999 < ratios.min() < np.median(ratios) < 1.04


def test_predictions_are_joint_with_the_parameters(tmp_path):
    fit = study.load_fit(study.fit(FORMULA, ROWS, draws=1000).save(tmp_path / "a.fit"))
    found, draws = fit.predict(ROWS.iloc[::-1], unit="own").expected.values[:, ::-1], fit.draws().to_numpy()
    scores = []
    for theta, values in zip(draws[:300], found, strict=False):
        mean, covariance = henderson(*theta[2:], known=theta[:2])
        row = DESIGN[len(scores) % 150]
        scores.append(
            (values[len(scores) % 150] - row @ np.r_[theta[:2], mean]) / np.sqrt(row[2:] @ covariance @ row[2:])
        )
    assert stats.kstest(scores, "norm").pvalue > 0.001


def test_a_group_that_was_not_fitted_is_a_new_one():
    fit = study.fit("I(y > 0) ~ x + (1 | g) + (1 | h)", ROWS, family="bernoulli", draws=1000)
    rows = {"x": 0.0, "g": [99, 99, 3], "h": ["z", "b", "b"]}
    own, average = (fit.predict(rows, unit=unit).expected for unit in ("own", "average"))
    np.testing.assert_allclose(own[:, 0], average[:, 0])
    effects = fit.group_effects()["mean"]
    expected = fit.draws().Intercept.mean() + effects["g", "Intercept", "3"] + effects["h", "Intercept", "b"]
    assert special.logit(own[:, 2]).mean() == pytest.approx(expected, abs=0.12)
    np.testing.assert_allclose(fit.predict({"x": 0.0, "h": "b"}, unit="own").expected[:, 0], own[:, 1])
    with pytest.raises(study.StudyError, match="Give them the columns g, h"):
        fit.predict({"x": 0.0}, unit="own")


def test_skewed_effects_agree_with_quadrature():
    """Every other group has only successes, so its effect has a wall on one side and the prior's tail on the other."""
    frame = pd.DataFrame({"g": np.arange(40).repeat(6), "y": np.resize([1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0], 240)})
    sample, rng = sample_of("y ~ (1 | g)", frame, family="bernoulli"), np.random.default_rng(0)
    drawn = draw_effects(sample, grouping_of(sample), 0, np.tile([[0.5], [4.0]], 400), [np.arange(40)], rng)[0]
    grid = np.linspace(-25, 25, 5001)
    for k, successes in enumerate((6, 1)):
        shares = np.cumsum(stats.norm.pdf(grid, 0, 4) * stats.binom.pmf(successes, 6, special.expit(0.5 + grid)))
        assert stats.kstest(np.interp(drawn[k::2].ravel(), grid, shares / shares[-1]), "uniform").pvalue > 0.001


def _answers(spec, count):
    plan = bind(spec)
    return plan, plan.compute(plan.cells[0], plan.methods, np.arange(count))["m"].estimates


@pytest.mark.parametrize("engine", ["auto", "mle"])
@pytest.mark.parametrize(("family", "outcome"), [("gaussian", "normal({}, 1)"), ("ordinal", "ordinal({}, [-1, 0, 1])")])
def test_at_gives_what_predict_does(engine, family, outcome):
    """A person brings their building with them, and a contrast of two people in it is free of its effect."""
    units = {
        "building": {"variables": {"_b": "normal(0, 1)"}},
        "person": {
            "within": "building",
            "count": 3,
            "rows": 8,
            "variables": {"_u": "normal(0, 1)", "_s": "normal(0, 1)"},
        },
    }
    method = {"formula": "Y ~ X + (1 | building) + (X || person)", "family": family, "engine": engine}
    estimands = {
        "set": {"mean": "Y", "at": {"person": [1, 5], "X": 1}},
        "building": {"mean": "Y", "at": {"building": 2, "X": 1}},
        "averaged": {"mean": "Y", "at": {"person": 5}, "over": "sample"},
        "contrast": {"mean": "Y", "at": {"person": 5, "X": 1}, "versus": {"person": 5, "X": 0}},
    }
    variables = {"X": "bernoulli(0.5)", "Y": outcome.format("_b + _u + _s*X")}
    spec = {
        "units": units,
        "variables": variables,
        "grid": {"n": [8]},
        "methods": {"m": method},
        "estimands": estimands,
    }
    found, rows = _answers(spec, 2)[1], study.simulate(spec)
    fit = study.fit(data=rows, **method)
    new = {"person": [1, 5, 0, 5], "building": [1, 2, 2, 2], "X": [1, 1, 1, 0]}
    predicted = fit.predict(new, unit="own")
    values = predicted.expected.values.reshape(-1, 4)
    values = np.c_[values[:, :3], values[:, [1, 3]] @ [[rows.X.mean(), 1], [1 - rows.X.mean(), -1]]]
    estimates, sds = (np.concatenate([found[name][key][0] for name in estimands]) for key in ("estimate", "sd"))
    if engine == "auto":
        assert abs((estimates - np.median(values, axis=0)) / sds).max() < 0.2
        np.testing.assert_allclose(sds, values.std(axis=0), rtol=0.12)
    else:
        np.testing.assert_allclose(estimates, values[0], atol=1e-5)
        np.testing.assert_allclose(sds[:3], predicted.expected_se[:3], rtol=1e-3)


@pytest.mark.parametrize("engine", ["auto", "mle"])
def test_an_area_that_a_sample_lacks_has_the_spread_of_a_new_one(engine):
    shares = [0.0999] * 10 + [0.001]
    spec = {
        "variables": {"area": f"choice({list(range(11))}, p={shares})", "Y": "normal(area, 1)"},
        "grid": {"n": [100]},
        "methods": {"m": {"formula": "Y ~ (1 | area)", "engine": engine}},
        "estimands": {"e": {"mean": "Y", "at": {"area": [9, 10]}}, "sd": {"parameter": "sd[area]", "truth": 3}},
    }
    assert 10 not in study.simulate(spec).area.tolist()
    found = _answers(spec, 1)[1]
    np.testing.assert_allclose(found["e"]["estimate"][0], [9, 4.5], atol=1)
    assert found["e"]["sd"][0, 0] < 0.6
    assert found["e"]["sd"][0, 1] == pytest.approx(found["sd"]["estimate"].item() * 1.1**0.5, rel=0.15)


def _alike_groups():
    """Every group has the same counts, so the SD is estimated as 0."""
    return pd.DataFrame({"g": np.arange(10).repeat(4), "y": np.resize([1, 2, 3, 6], 40)})


@pytest.mark.parametrize("options", [{}, {"se": "robust"}])
def test_under_quadrature_a_function_of_an_sd_of_zero_reaches_the_likelihoods_limit(options):
    z = np.linspace(-8, 8, 801)

    def deviance(sd):
        return -20 * np.log(stats.norm.pdf(z) @ stats.poisson.pmf(12, 12 * np.exp(sd * z)))

    limit = optimize.brentq(lambda sd: deviance(sd) - deviance(0) - 1.96**2, 0, 2)
    fit = study.fit("y ~ (1 | g)", _alike_groups(), family="poisson", engine="mle", **options)
    found = fit.summary({"sd": "`sd[g]`", "variance": "`sd[g]`**2"})
    widening = stats.t.ppf(0.975, 9) / 1.96 if options else 1
    assert (found.estimate == 0).all()
    assert (found.upper.values / widening) ** [1, 0.5] == pytest.approx([limit, limit], rel=0.03)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_sd_of_zero_leaves_the_effects_a_variance(family):
    fit = study.fit("y ~ (1 | g)", _alike_groups(), family=family, engine="mle")
    summary = fit.summary()
    information, slope = (12, 3) if family == "poisson" else (4 / summary.estimate["sigma"] ** 2, 1)
    given = 1 / (summary.se["sd[g]"] ** -2 + information)
    np.testing.assert_allclose(fit.group_effects().sd, given**0.5, rtol=1e-3)
    error = fit.predict({"g": 3}, unit="own").expected_se.item()
    assert error == pytest.approx(slope * (given + summary.se["Intercept"] ** 2) ** 0.5, rel=1e-3)
