import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.inference.chains import hmc
from study.regression.target import target_of
from tests.blocks import fits_of, sample_of, simulated, summary_of
from tests.reference import POSTERIORS, case_data

LIMIT_ERROR = 0.085  # of a 95% limit from 1,000 independent draws, in posterior SDs


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (
            "ordinal",
            {"priors": {"b[x]": "normal(0, 1, min=0)", "b[z]": "cauchy(0, 1, max=2)", "cuts": "uniform(-6, 8)"}},
        ),
        ("negative_binomial", {"weights": "m"}),
    ],
)
def test_the_gradients_are_those_of_the_density(family, options):
    frame, own = simulated(family, 50, seed=1)
    target = target_of(sample_of("y ~ x + z", frame, **own, **options))
    u = np.random.default_rng(1).normal(0, 0.5, (len(target.names), 70))
    steps = 1e-5 * np.eye(len(u))[:, :, None]
    differences = [(target.density(0, u + step) - target.density(0, u - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(target.gradients(0, u), differences, rtol=1e-5, atol=1e-6)


def test_thirty_skewed_rates_have_their_gamma_posteriors():
    """With a flat prior on its logarithm, a rate that gave y events is gamma(y)."""
    frame = pd.DataFrame({"cell": [f"c{j:02}" for j in range(30)], "y": 1 + np.arange(30) % 2})
    fits = fits_of("y ~ 0 + cell", frame, family="poisson", priors={"b": "normal(0, 100)"})
    found, exact = summary_of(fits), stats.loggamma(frame.y)
    gaps = (np.array([found["lower"], found["upper"]]) - exact.interval(0.95)) / exact.std()
    assert fits.records["engine"][0] == "hmc"
    assert np.sqrt(np.mean(gaps**2)) < LIMIT_ERROR * (1 + 3 / np.sqrt(120))


def test_the_chains_agree_with_stan_where_categories_are_empty():
    own = POSTERIORS["thermal_gaps_30"]
    fits = fits_of(
        own["formula"], case_data(own), ladder=[hmc.HMC], **{k: own[k] for k in ("family", "priors", "categories")}
    )
    found, expected = summary_of(fits), pd.DataFrame(own["posterior"]).T
    for side in ("lower", "upper"):
        assert np.abs((found[side] - expected[side]) / expected.sd).max() < 4 * LIMIT_ERROR


def test_chains_that_remember_their_start_are_refused(monkeypatch):
    monkeypatch.setattr(hmc._Chains, "_tune", lambda self, _: setattr(self, "step", 0.01))
    monkeypatch.setattr(hmc, "_MOST_STEPS", 1)
    frame, options = simulated("poisson", 50, seed=1)
    records = fits_of("y ~ x + z", frame, ladder=[hmc.HMC], **options).records
    assert records["status"][0] == "failed"
    assert records["rhat"][0] > 1.1


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_the_effective_size_is_that_of_an_autoregression(correlation):
    points = np.random.default_rng(1).normal(size=(1, hmc.CHAINS, 500))
    for i in range(1, 500):
        points[..., i] = correlation * points[..., i - 1] + np.sqrt(1 - correlation**2) * points[..., i]
    rhat, ess = hmc.diagnose(points)
    assert rhat < 1.002
    assert np.log(ess / (points.size * (1 - correlation) / (1 + correlation))) == pytest.approx(
        0, abs=3 * (2 / 63) ** 0.5
    )


def test_nests_that_differ_only_in_spread_fail():
    points = np.random.default_rng(1).normal(size=(3, hmc.CHAINS, 64))
    points[1, :8] *= 0.5
    assert hmc.diagnose(points)[0] > 1.01


def test_a_drift_that_all_chains_share_fails():
    points = np.random.default_rng(1).normal(size=(3, hmc.CHAINS, 64)) + np.linspace(0, 0.6, 64)
    assert hmc.diagnose(points)[0] > 1.01


def test_twenty_rates_that_lean_on_their_walls_have_their_beta_posteriors():
    """The slopes are the rates' differences from the first, so no prior's bound stands in for a wall."""
    frame = pd.DataFrame({"cell": [f"c{j:02}" for j in range(20)], "y": np.arange(20) % 4})
    priors = {"intercept": "uniform(-1, 2)", "b": "normal(0, 100)"}
    options = {"family": "binomial", "trials": 3, "link": "identity", "center_priors": False}
    fits = fits_of("y ~ cell", frame, ladder=[hmc.HMC], priors=priors, **options)
    found = fits.summarise(fits.draws + np.outer(np.arange(20) > 0, fits.draws[0]))
    exact = stats.beta(frame.y + 1, 4 - frame.y)
    gaps = (np.vstack([found["lower"], found["upper"]]) - exact.interval(0.95)) / exact.std()
    assert np.sqrt(np.mean(gaps**2)) < LIMIT_ERROR * (1 + 3 / np.sqrt(80))
