import joblib
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import study
from study import limits
from study.checks.ranks import Simulation
from study.cli import main
from study.plan.plan import bind
from study.regression.group_effects import new_effects

SPEC = """
[variables]
X = "normal(5, 1)"
Y = "bernoulli(0.5)"

[grid]
n = [15, 30]

[methods.classical]
formula = "Y ~ X"
family = "bernoulli"
engine = "mle"

[methods.bayes]
formula = "Y ~ X"
family = "bernoulli"
priors = { b = "normal(0, 1)" }

[estimands.slope]
coefficient = "X"
truth = 0
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    return str(tmp_path / "spec.toml")


def test_a_right_method_passes_and_its_ranks_repeat(spec):
    found = study.calibrate(spec, replications=150, n=30)
    assert found.passed
    assert list(found.ranks) == ["Intercept", "X", "log-likelihood"]
    assert "bayes (auto) at selection = random, n = 30" in str(found)
    assert study.calibrate(spec, replications=30, n=30).ranks.equals(found.ranks[:30])
    assert [axis.get_title() for axis in found.plot().axes] == list(found.ranks)


def test_workers_give_the_same_ranks(spec, monkeypatch):
    alone = study.calibrate(spec, replications=80, jobs=1)
    monkeypatch.setattr("study.checks.ranks.Simulation.ranks", None)  # so that only a fresh process can do the work
    with joblib.parallel_config("loky", idle_worker_timeout=5):
        assert study.calibrate(spec, replications=80, jobs=2).ranks.equals(alone.ranks)


def test_random_slopes_are_drawn_with_their_covariance():
    units = {"g": {"rows": 2, "index": "visit"}}
    method = {"formula": "Y ~ 1 + (visit | g)"}
    spec = {"units": units, "variables": {"Y": "normal(0, 1)"}, "grid": {"n": [4000]}, "methods": {"m": method}}
    plan = bind(spec | {"estimands": {"mean": {"mean": "Y"}}})
    simulation, rng = Simulation(plan, plan.cells[0], "m", "auto", {}), np.random.default_rng(1)
    theta = np.array([[0, 1, 1.0, 0.5, -0.6]]).T  # Intercept, sigma, the two SDs, their correlation
    table = plan.bound_cell(plan.cells[0]).sample(np.array([0])).table
    terms = new_effects(simulation.model, table, table, theta, rng)
    first, second = sum(column * effects[codes, 0] for column, codes, effects in terms).reshape(-1, 2).T
    assert np.cov(2 * first - second, second - first) == pytest.approx(np.array([[1, -0.3], [-0.3, 0.25]]), rel=0.12)
    assert stats.kstest(simulation._draw(2000, np.zeros((1, 0)), rng)[-1], "uniform", (-1, 2)).pvalue > 0.001


def test_the_command_rejects_a_wrong_prior(spec, tmp_path):
    arguments = ["--prior", "b=normal(2, 1)", "--where", "n=15", "-r", "100", "--plot", str(tmp_path / "ranks.svg")]
    result = CliRunner().invoke(main, ["calibrate", spec, *arguments])
    assert result.exit_code == 1
    assert "Rejected: the ranks of Intercept, X" in result.output
    assert "at most 1% of the time, over all 3 quantities" in " ".join(result.output.split())
    assert (tmp_path / "ranks.svg").stat().st_size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "classical"}, "no true posterior"),
        ({"method": "bays"}, "Did you mean 'bayes'"),
        ({"n": 16}, "n has no level 16"),
        ({"engine": "lapalce"}, "Did you mean 'laplace'"),
        ({"priors": {"sigma": "exponential(1)"}}, "priors.sigma: this model has no such parameter"),
        ({"false_alarm": 5.0}, "false_alarm: must be a number from 1e-06 to 0.5; got 5.0"),
        ({"replications": limits.CALIBRATIONS + 1}, "replications: must be a whole number"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(spec, options, message):
    with pytest.raises(study.StudyError, match=message):
        study.calibrate(spec, **options)
