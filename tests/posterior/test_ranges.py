import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import study
from study.plan.plan import bind
from study.posterior.ranges import Range, range_of

FREE, POSITIVE, SHARE, SD = Range(), Range(0.0), Range(0.0, 1.0), Range(0.0, is_closed=True)


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (np.exp, [FREE], POSITIVE),
        (expit, [FREE], SHARE),
        (logit, [SHARE], FREE),
        (np.log, [SHARE], Range(high=0.0)),
        (np.abs, [FREE], SD),
        (lambda a, b: np.exp(a) - np.exp(b), [FREE, FREE], FREE),
        (lambda a, b: a / b, [FREE, FREE], FREE),
        (lambda a: a / (7 - a), [POSITIVE], FREE),
        (lambda p, q: p / (1 - p) / (q / (1 - q)), [SHARE, SHARE], POSITIVE),
        (lambda p, q: 100 * (1 - p / q), [SHARE, SHARE], Range(high=100.0)),
        (lambda s, t: s**2 / (s**2 + t**2), [SD, POSITIVE], Range(0.0, 1.0, True)),
        (lambda *shares: sum(shares), [SHARE] * 20, Range(0.0, 20.0)),
    ],
)
def test_a_functions_range_is_found(function, inputs, expected):
    assert range_of(lambda values: function(*values), inputs) == pytest.approx(expected)


def answers(variables, estimands, n, count, sections=(), **method):
    spec = {"variables": variables, "grid": {"n": [n]}, "methods": {"m": {"engine": "mle"} | method}}
    plan = bind(spec | {"estimands": estimands} | dict(sections))
    return plan.compute(plan.cells[0], ["m"], range(count))["m"].estimates


def test_a_ratio_has_the_test_and_limits_of_its_logarithm():
    estimands = {
        "ratio": {"mean": "Y", "at": {"Z": 1}, "versus": {"Z": 0}, "contrast": "ratio", "null": 1},
        "efficacy": {"expression": "1 - ratio", "null": 0},
        "log": {"coefficient": "Z", "null": 0},
    }
    variables = {"Z": "assign(0.5)", "Y": "bernoulli(0.2 + 0.2*Z)"}
    found = answers(variables, estimands, 120, 20, formula="Y ~ Z", family="bernoulli", link="log")
    for name in ("ratio", "efficacy"):
        assert found[name]["p"] == pytest.approx(found["log"]["p"], rel=1e-5)
    assert found["ratio"]["lower"] == pytest.approx(np.exp(found["log"]["lower"]), rel=1e-5)
    assert found["efficacy"]["lower"] == pytest.approx(1 - np.exp(found["log"]["upper"]), rel=1e-5)


@pytest.mark.parametrize("link", ["logit", "identity"])
def test_a_risk_has_the_limits_of_its_logit(link):
    fit = study.fit("y ~ 1", {"y": [1] * 2 + [0] * 38}, family="bernoulli", link=link, engine="mle")
    limits = expit(logit(0.05) + stats.norm.ppf([0.025, 0.975]) / np.sqrt(40 * 0.05 * 0.95))
    predicted = fit.predict().isel(row=0)
    assert [predicted.expected_lower, predicted.expected_upper] == pytest.approx(limits, rel=1e-5)
    row = fit.summary("logistic(Intercept)" if link == "logit" else None).iloc[0]
    assert [row.lower, row.upper] == pytest.approx(limits, rel=1e-5)
    assert np.isnan(row.p)


def test_an_sd_between_groups_has_limits_from_zero_up():
    units = {"units": {"c": {"rows": 5, "variables": {"_u": "normal(0, 0.4)"}}}}
    estimands = {"e": {"parameter": "sd[c]", "null": 0}}
    found = answers({"Y": "normal(_u, 1)"}, estimands, 20, 100, units, formula="Y ~ (1 | c)")["e"]
    reaches = found["estimate"] < stats.t.ppf(0.975, found["df"]) * found["sd"]
    assert 0 < reaches.mean() < 1
    assert ((found["lower"] == 0) == reaches).all()
    assert ((found["p"] > 0.05) == reaches).all()
    assert np.sqrt(found["lower"] * found["upper"])[~reaches] == pytest.approx(found["estimate"][~reaches])


def test_a_one_sided_test_is_the_same_under_every_engine():
    estimands = {side: {"coefficient": "Z", "null": 0.1, "alternative": side} for side in ("greater", "less")}
    variables = {"Z": "assign(0.5)", "Y": "normal(0.2*Z, 1)"}
    wald, posterior = (answers(variables, estimands, 400, 10, formula="Y ~ Z", engine=each) for each in ("mle", "auto"))
    for side in estimands:
        assert posterior[side]["p"] == pytest.approx(wald[side]["p"], abs=0.02)
