"""Group terms in compiled models: against R, and against Laplace's method written out with SciPy."""

import json
import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import study
from tests.blocks import sample_of
from tests.reference.compiled_groups import CASES, FILE, ONE, gaps_of

STORED = json.loads(FILE.read_text())
NODES, MASSES = np.polynomial.hermite_e.hermegauss(40)


def fitted(name, formula=None, engine="mle", **options):
    case = CASES[name]
    return study.fit(formula or case.formula, case.frame(), engine=engine, **case.options, **options), case.frame()


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.peer])
def test_estimates_and_errors_equal_rs(name):
    fit, _ = fitted(name)
    summary = fit.summary()
    found = [*summary.loc["x", ["estimate", "se"]], fit.diagnostics["log_likelihood"], summary.estimate["sd[g]"]]
    assert found == pytest.approx(STORED[name]["mle"], abs=2e-5)


def _cuts(theta):
    return theta[theta.index.str.startswith("cut[")].to_numpy()


def _adjacent_shares(theta, eta):
    return special.softmax(np.c_[0 * eta, np.cumsum(eta[:, None] - _cuts(theta), axis=1)], axis=1)


def _scale(theta, rows, eta):
    cuts, precision = np.r_[-np.inf, _cuts(theta), np.inf], np.exp(-theta["scale_w"] * rows["w"])
    return np.log(np.subtract(*(special.expit((cuts[rows["y"] - k] - eta) * precision) for k in range(2))))


def _censored(theta, rows, eta):
    given = rows["y"], theta["shape"], 0, np.exp(theta["Intercept"] + eta)
    return np.where(rows["y"] == 2, stats.weibull_min.logsf(*given), stats.weibull_min.logpdf(*given))


DENSITIES = {
    "scale": _scale,
    "censored": _censored,
    "adjacent": lambda theta, rows, eta: np.log(_adjacent_shares(theta, eta)[np.arange(eta.size), rows["y"] - 1]),
}


def _by_laplace(density, theta, frame):
    """The log-likelihood, and each group's mode."""
    rows = {name: frame[name].to_numpy() for name in frame}

    def joint(u):
        values = density(theta, rows, theta["x"] * rows["x"] + u[rows["g"]])
        return np.bincount(rows["g"], values) + stats.norm.logpdf(u, 0, theta["sd[g]"])

    u = optimize.newton(lambda u: joint(u + 1e-4) - joint(u - 1e-4), np.zeros(frame.g.nunique()), tol=1e-9)
    curvatures = (2 * joint(u) - joint(u + 1e-3) - joint(u - 1e-3)) / 1e-6
    return (joint(u) + np.log(2 * np.pi / curvatures) / 2).sum(), u


@pytest.mark.parametrize("name", DENSITIES)
def test_the_estimate_is_the_maximum_of_laplaces_formula(name):
    fit, frame = fitted(name, ONE if name == "adjacent" else None)
    summary = fit.summary()
    value, modes = _by_laplace(DENSITIES[name], summary.estimate, frame)
    assert fit.diagnostics["log_likelihood"] == pytest.approx(value, abs=1e-4)
    assert fit.group_effects()["mean"].to_numpy() == pytest.approx(modes, abs=1e-5)
    for step in np.diag(summary.se / 10):
        up, down = (_by_laplace(DENSITIES[name], summary.estimate + sign * step, frame)[0] for sign in (1, -1))
        assert abs(up - down) < 0.05 * (2 * value - up - down)


def test_predictions_average_over_new_groups_or_take_a_groups_own_effects():
    fit, _ = fitted("adjacent")
    theta, effects = fit.summary().estimate, fit.group_effects()["mean"].g
    a, b, rho = theta[["sd[g]", "sd[x|g]", "cor[Intercept,x|g]"]]
    typical, spread = 2 * theta["x"], np.sqrt(a * a + 4 * rho * a * b + 4 * b * b)
    own = typical + effects["Intercept", "3"] + 2 * effects["x", "3"]
    expected = {
        "average": MASSES @ _adjacent_shares(theta, typical + spread * NODES) / MASSES.sum(),
        "typical": _adjacent_shares(theta, np.array([typical]))[0],
        "own": _adjacent_shares(theta, np.array([own]))[0],
    }
    for unit, shares in expected.items():
        found = pickle.loads(pickle.dumps(fit)).predict({"x": 2, "g": 3}, unit=unit)
        assert found.probability.values.ravel() == pytest.approx(shares, abs=1e-4)


def test_a_second_formulas_intercept_takes_no_groups_effect(tmp_path):
    spec = {
        "replications": 3,
        "variables": {"g": "choice([0, 1, 2, 3])", "w": "bernoulli(0.5)", "y": "lognormal(g / 2, 0.5 * exp(0.4*w))"},
        "grid": {"n": [8000]},
        "methods": {"m": {"formula": "y ~ (1 | g); sigma ~ w", "family": "lognormal", "engine": "mle"}},
        "estimands": {"own": {"mean": "y", "at": {"g": [0, 3]}}},
    }
    table = study.run(spec, out=tmp_path, jobs=1).table()
    assert table.truth.to_numpy() == pytest.approx(np.exp([0, 1.5]) * np.exp(np.exp([0, 0.8]) / 8).mean(), rel=0.01)
    assert (abs(table.bias / table.truth) < 0.03).all()


def test_a_posterior_agrees_with_pymcs_and_is_saved(tmp_path):
    assert abs(gaps_of("scale")).max() < 0.35
    fit, _ = fitted("censored", engine="auto", draws=400, priors={"sd": "uniform(0.1, 0.2)"})
    assert 0.15 < fit.summary().loc["sd[g]", "lower"] < 0.2
    fit.save(tmp_path / "fit.nc")
    assert study.load_fit(tmp_path / "fit.nc").group_effects().equals(fit.group_effects())


def test_new_outcomes_share_their_groups_effect():
    fit, _ = fitted("lognormal", ONE, "auto", draws=1000)
    logs = np.log(fit.predict({"x": 0, "g": [100, 100, 101]}).outcome.values)
    sd, sigma = fit.summary()["mean"][["sd[g]", "sigma"]]
    assert np.corrcoef(logs.T)[0, 1:] == pytest.approx([sd**2 / (sd**2 + sigma**2), 0], abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "categorical"}, "no one linear predictor"),
        ({"family": "adjacent", "recorded": [1, 0.5, 0.5, 1]}, "cannot be combined with recorded"),
        ({"family": "gamma", "engine": "laplace"}, "laplace takes no group term"),
        ({"family": "gamma", "engine": "mle", "se": "robust"}, "robust errors take no group term"),
    ],
)
def test_what_they_cannot_take_is_refused(options, message):
    with pytest.raises(study.StudyError, match=message):
        study.fit(ONE, CASES["adjacent"].frame(), **options)


def test_prior_correlations_of_three_effects_are_lkj():
    """Under LKJ(1) each is a beta(3/2, 3/2) on (-1, 1), whose variance is 1/4."""
    draws = sample_of("y ~ x + (x + w | g)", CASES["sigma"].frame()).prior_draws(4000, np.random.default_rng(0))[-3:]
    assert draws.var(axis=1) == pytest.approx([0.25] * 3, abs=0.02)
