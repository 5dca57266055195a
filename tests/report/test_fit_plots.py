import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study.report.fit_plots import by_chain, smooth_density
from study.report.style import render
from tests.reference import data_file

GLM = pd.read_csv(data_file("glm_60.csv"))
AWKWARD = "$x_{$"


@pytest.fixture(scope="module")
def votes():
    data = pd.read_csv(data_file("thermal_gaps_30.csv")).rename(columns={"T": AWKWARD})
    return study.fit(f"V ~ S + `{AWKWARD}`", data, family="ordinal", categories=range(1, 8), draws=1000)


@pytest.mark.parametrize("kind", ["posterior", "intervals", "pairs", "lines", "categories"])
def test_a_name_stays_text(votes, kind):
    figure = votes.plot(kind, ["S[male]", AWKWARD] if kind in ("posterior", "pairs") else None)
    assert AWKWARD in render(figure, "svg").decode()


def test_a_density_keeps_its_height_at_a_bound():
    x = stats.expon.ppf((np.arange(20_000) + 0.5) / 20_000)
    grid, heights = smooth_density(x, np.ones(x.size), -1, 5)
    assert grid[0] > 0
    assert heights == pytest.approx(np.exp(-grid), rel=0.08)


def test_bars_count_each_observation():
    fit = study.fit("count ~ x", GLM, family="poisson", frequencies=GLM.z + 1)
    for prior in (False, True):
        heights = [bar.get_height() for bar in fit.plot("check", prior=prior).axes[0].patches]
        assert heights[:6] == np.bincount(GLM["count"], GLM.z + 1).tolist()
        assert sum(heights) == fit.n_used


def test_the_checked_density_is_the_datas():
    x, heights = study.fit("share ~ x", GLM, family="beta").plot("check").axes[0].lines[-1].get_data()
    assert np.trapezoid(heights, x) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(x * heights, x) == pytest.approx(GLM.share.mean(), abs=0.02)


@pytest.mark.parametrize("engine", ["auto", "mle"])
def test_lines_and_categories_show_the_predictions(engine):
    fit = study.fit("yes ~ x + z", GLM, family="bernoulli", engine=engine)
    for kind in ("lines", "categories"):
        x, y = fit.plot(kind, at={"z": 1}).axes[-1].lines[-1].get_data()
        expected = fit.predict({"x": x, "z": 1}).expected
        assert (x.min(), x.max()) == (GLM.x.min(), GLM.x.max())
        assert y == pytest.approx((expected.median("draw") if fit.is_bayesian else expected).values, abs=0.005)


def test_each_chain_has_its_line():
    chains = np.random.default_rng(0).normal(size=(4, 50))
    (axis,) = by_chain({"a": chains}, "Trace", "Draw").axes
    np.testing.assert_array_equal([line.get_ydata() for line in axis.lines], chains)
