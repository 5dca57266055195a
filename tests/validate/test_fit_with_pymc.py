"""Real data through `study.fit`, with PyMC's chains."""

import numpy as np
import pytest

import study

pytestmark = pytest.mark.validate


def test_random_slopes_have_chains_and_predict_their_own_spread(tmp_path):
    rng = np.random.default_rng(0)
    person, x = np.repeat(np.arange(40), 6), rng.normal(size=240)
    effects = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 40)[person]
    data = {"person": person, "x": x, "y": effects[:, 0] + effects[:, 1] * x + rng.normal(size=240)}
    fit = study.load_fit(study.fit("y ~ x + (1 + x | person)", data, engine="pymc", draws=500).save(tmp_path / "a.fit"))
    assert fit.summary().rhat.max() < 1.01
    for kind in ("trace", "autocorrelation"):
        assert len(fit.plot(kind).axes) == len(fit.names)
    assert fit.to_arviz().posterior.sizes["chain"] == 4
    found = fit.predict({"x": [-2.0, 2.0]}, draws=20_000)
    for row, at in enumerate((-2, 2)):
        one, other = "sd[person]", f"{at} * sd[x|person]"
        variance = f"sigma**2 + {one}**2 + ({other})**2 + 2 * cor[Intercept,x|person] * {one} * {other}"
        spread = (found.outcome - found.expected)[:, row].var()
        assert spread == pytest.approx(fit.summary(variance)["mean"].item(), rel=0.05)
