import numpy as np
import pytest

from study.errors import StudyError
from study.pymc import user_model as pymc_own
from study.pymc.compiling import quietly
from study.pymc.graphs import walk


@pytest.fixture
def pm():
    with quietly():
        import pymc

        yield pymc


def test_models_that_differ_only_in_data_are_compiled_once(pm, monkeypatch):
    monkeypatch.setattr(pymc_own, "_compiled", {})
    for seed in range(2):
        y, prior_mean = np.random.default_rng(seed).normal(3 * seed, 1, 8), 0.3 + seed
        with pm.Model() as model:
            mean = pm.Normal("mean", prior_mean, 1)
            pm.Normal("y", mean, 1, observed=y)
            pm.Deterministic("both", pm.math.stack([mean, -mean]))
        draws, record = pymc_own.sample_model(model, 1000, seed)
        assert draws["mean"].mean() == pytest.approx((prior_mean + y.sum()) / 9, abs=4 / 3 / np.sqrt(1000))
        assert draws["mean"].std() == pytest.approx(1 / 3, rel=0.1)
        assert (draws["both"] == draws["mean"][:, None] * [1, -1]).all()
        assert record["ess"] >= 1000
    assert len(pymc_own._compiled) == 1


def test_graphs_that_differ_in_anything_but_data_have_different_forms(pm):
    def form(distribution, link):
        with pm.Model() as model:
            distribution("y", link(pm.Normal("a")), observed=np.ones(3))
        return walk([model.logp()])[0]

    first = form(pm.Normal, pm.math.exp)
    assert first == form(pm.Normal, pm.math.exp)
    assert first not in (form(pm.Normal, pm.math.sin), form(pm.Logistic, pm.math.exp))


def test_chains_in_different_places_are_refused():
    draws = np.random.default_rng(1).normal(size=(1, 4000))
    assert pymc_own._judge(1, 1000, draws, 0).draws is not None
    assert "diverged" in pymc_own._judge(1, 1000, draws, 100).reason
    draws[0, :1000] += 1
    assert "did not converge" in pymc_own._judge(1, 1000, draws, 0).reason


def test_what_is_no_model_is_refused(pm):
    with pytest.raises(StudyError, match="it returned NoneType"):
        pymc_own.sample_model(None, 1000, 1)
    with pytest.raises(StudyError, match="no variable to estimate"):
        pymc_own.sample_model(pm.Model(), 1000, 1)
