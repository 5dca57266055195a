"""Default priors must be weak whatever the link, the units and the coding: the data's own answer stands."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.blocks import fits_of, summary_of

RNG = np.random.default_rng(0)
X, GROUP, EXPOSURE = RNG.normal(size=300), RNG.choice(list("abc"), 300), RNG.normal(size=300)
VOTES = np.digitize(X + EXPOSURE + RNG.logistic(size=300), [-1, 1])
FRAME = pd.DataFrame({"x": X, "far": X + 100, "g": GROUP, "o": EXPOSURE + 200})
COUNT, RATE = {"family": "poisson", "link": "identity"}, {"family": "bernoulli", "link": "identity"}
ORDINAL = {"family": "ordinal", "categories": [0, 1, 2]}


@pytest.mark.parametrize(
    ("formula", "y", "options"),
    [
        ("y ~ 0 + g + x", RNG.poisson(20 - 3 * X), COUNT),
        ("y ~ 0 + g + sin(x)", RNG.random(300) < 0.5 - 0.2 * np.sin(X), RATE),
        ("y ~ 0 + I(far / 1e6)", RNG.poisson(5, 300), COUNT),
        ("y ~ far", RNG.poisson(20 + 3 * X), COUNT | {"center_priors": False}),
        ("y ~ x + offset(o)", RNG.poisson(50 + EXPOSURE, 300), COUNT),
        ("y ~ far", VOTES, ORDINAL | {"center_priors": False}),
        ("y ~ x + offset(o)", VOTES, ORDINAL),
        ("y ~ x + offset(o)", VOTES > 0, {"family": "bernoulli"}),
        ("y ~ 0 + g + offset(o)", VOTES > 0, {"family": "bernoulli"}),
        ("y ~ 0 + x", 1e4 + EXPOSURE, {}),
    ],
)
def test_the_posterior_stays_by_the_maximum(formula, y, options):
    found, best = (summary_of(fits_of(formula, FRAME.assign(y=y), engine, **options)) for engine in ("auto", "mle"))
    assert np.abs((found["estimate"] - best["estimate"]) / best["sd"]).max() < 0.3
    np.testing.assert_allclose(found["sd"], best["sd"], rtol=0.1)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_default_intercept_counts_for_less_than_one_rare_event(family):
    frame = pd.DataFrame({"y": [0, 1], "count": [10**7, 3]})
    found = summary_of(fits_of("y ~ 1", frame, family=family, frequencies="count"))
    assert stats.gamma(3).median() < 1e7 * np.exp(found["estimate"][0]) < stats.gamma(4).median()
