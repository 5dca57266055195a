import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.regression.priors import resolve_priors
from tests.blocks import fits_of, sample_of, simulated, summary_of


def test_a_bad_replicate_is_set_aside_and_the_others_are_untouched():
    good, options = simulated("poisson", 20, seed=1)
    frames = [
        good,
        good.assign(y=-good.y - 1),
        good.assign(x=np.nan),
        good.assign(m=0),
        good.assign(x=good.x.where(good.z == 1)),
    ]
    sample = sample_of("y ~ x + log(m)", frames, **options)
    assert "outcome y must be a whole number" in sample.faults[1]
    assert "no row is complete" in sample.faults[2]
    assert "log(m) is -inf" in sample.faults[3]
    np.testing.assert_array_equal(sample.n_used, [20, 0, 0, 0, good.z.sum()])


def test_raking_gives_every_margin():
    frame, _ = simulated("ordinal", 400, seed=2)
    margins = {"y": [0.1, 0.2, 0.3, 0.2, 0.2], "z": {"0": 700, "1": 300}}
    weights = sample_of("x ~ 1", frame, {"y": (1.0, 2.0, 3.0, 4.0, 5.0), "z": (0.0, 1.0)}, margins=margins).weights
    np.testing.assert_allclose(np.bincount(frame.y - 1, weights) / 400, margins["y"])
    np.testing.assert_allclose(np.bincount(frame.z, weights) / 400, [0.7, 0.3])


def test_default_priors_follow_the_units_of_the_data():
    frame, _ = simulated("gaussian", 50, seed=3)
    plain, changed = (
        sample_of("y ~ x + z", each).priors for each in (frame, frame.assign(x=1e5 + 1e3 * frame.x, y=7 * frame.y + 9))
    )
    np.testing.assert_allclose(changed.scales / plain.scales, [[7, 7e-3, 7, 7]])
    assert changed.locations[0, 0] == pytest.approx(7 * frame.y.mean() + 9)
    assert resolve_priors(plain, 0)[1].quantile(stats.norm.cdf([1.0]))[0] == pytest.approx(plain.scales[0, 1])


def test_a_default_prior_leaves_room_for_a_quadratic_in_an_uncentred_predictor():
    x = np.random.default_rng(0).normal(23, 2, 200)
    scales = sample_of("y ~ x + I(x**2)", pd.DataFrame({"x": x, "y": (x - 23) ** 2})).priors.scales[0]
    assert scales[1] > 46


def test_a_prior_on_the_whole_line_is_cut_to_a_positive_parameter():
    prior = (
        sample_of("y ~ x", simulated("gaussian", 9, seed=1)[0], priors={"sigma": "cauchy(0, 2)"})
        .model.priors[-1]
        .distribution
    )
    np.testing.assert_allclose(prior.log_density(np.array([1.0])), stats.halfcauchy(0, 2).logpdf(1))


@pytest.mark.parametrize(("family", "outlier"), [("bernoulli", 1e3), ("ordinal", 999)])
def test_an_outlier_in_a_predictor_does_not_tighten_the_default_priors(family, outlier):
    frame, options = simulated(family, 300, seed=4)
    frame.loc[0, ["x", "y"]] = outlier, frame.y.max()
    posterior, classical = (summary_of(fits_of("y ~ x + z", frame, engine, **options)) for engine in ("auto", "mle"))
    assert np.all(abs(posterior["estimate"] - classical["estimate"]) < 0.3 * classical["sd"])


def test_a_rare_category_is_no_outlier():
    frame = pd.DataFrame({"y": np.arange(400) % 2, "rare": 1.0 * (np.arange(400) < 4)})
    assert sample_of("y ~ rare", frame, family="bernoulli").priors.scales[0, 1] == pytest.approx(2.5 / np.sqrt(0.0099))
