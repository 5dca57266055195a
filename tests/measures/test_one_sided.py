"""A one-sided test has the size 1 − level, in whatever form a method answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study

COUNT = 2000
SCORES = (np.arange(COUNT) + 0.5) / COUNT  # equally likely, so that a size is known to 1 / COUNT


def size(frame, alternative, level, null=0.0):
    options = {name: name for name in frame}
    return study.summarize(frame, **options, null=null, alternative=alternative, level=level).power.item()


@pytest.mark.parametrize("level", [0.95, 0.8])
@pytest.mark.parametrize("alternative", ["greater", "less"])
def test_estimates_made_elsewhere(alternative, level):
    z, t = stats.norm.ppf(SCORES), stats.t.ppf(SCORES, 4)
    reach, t_reach = stats.norm.ppf((1 + level) / 2), stats.t.ppf((1 + level) / 2, 4)
    one_limit = {"lower": z - stats.norm.ppf(level), "upper": np.inf}
    if alternative == "less":
        one_limit = {"lower": -np.inf, "upper": z + stats.norm.ppf(level)}
    forms = [
        {"estimate": z, "se": 1.0},
        {"estimate": t, "se": 1.0, "df": 4},
        {"lower": z - reach, "upper": z + reach},
        {"estimate": t, "se": 1.0, "lower": t - t_reach, "upper": t + t_reach},
        one_limit,
    ]
    for form in forms:
        assert size(pd.DataFrame(form), alternative, level) == pytest.approx(1 - level, abs=1 / COUNT)
    ratios = np.exp(pd.DataFrame({"estimate": z, "lower": z - reach, "upper": z + reach}))
    assert size(ratios, alternative, level, null=1.0) == pytest.approx(1 - level, abs=1 / COUNT)


def with_df(data):
    return {"mean": {"estimate": data.Y.mean(), "sd": data.Y.sem(), "df": len(data) - 1}}


def with_limits(data):
    lower, upper = stats.t.interval(0.95, len(data) - 1, data.Y.mean(), data.Y.sem())
    return {"mean": {"lower": lower, "upper": upper, "df": len(data) - 1}}


def with_draws(data):
    return {"mean": {"draws": data.Y.mean() + data.Y.sem() * T_SCORES}}


T_SCORES = stats.t.ppf(SCORES, 4)


@pytest.mark.parametrize(("alternative", "shift"), [("greater", 0.7), ("less", -0.7)])
def test_a_function_rejects_in_the_replicates_in_which_a_t_test_does(tmp_path, alternative, shift):
    methods = {each.__name__: {"function": each} for each in (with_df, with_limits, with_draws)}
    spec = {
        "replications": 100,
        "variables": {"Y": f"normal({shift}, 1)"},
        "grid": {"n": [5]},
        "methods": methods,
        "estimands": {"mean": {"truth": shift, "null": 0, "alternative": alternative}},
    }
    results = study.run(spec, tmp_path, jobs=1)
    own = results.replicates["mean"].sel(method="with_df").squeeze()
    p = stats.t.sf(np.sign(shift) * own.estimate / own.sd, 4)
    assert (p < 0.05).sum() > (p < 0.025).sum() + 5
    for summary in (results.summary["mean"], results.measure()):
        np.testing.assert_allclose(summary.power.squeeze(), (p < 0.05).mean())
    np.testing.assert_allclose(results.replicates["mean"].p.sel(method="with_draws").squeeze(), p, atol=1 / COUNT)
