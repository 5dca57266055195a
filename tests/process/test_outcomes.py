"""Each model's frequencies and truths, against closed forms from SciPy."""

import re

import numpy as np
import pytest
from scipy import integrate, special, stats

from study.errors import InputError, StudyError
from study.plan.plan import bind
from tests.processes import assert_mean, sample, sampler

CUTS = np.array([-1.0, 0.0, 1.0])
UNORDERED = np.array([0.4, -0.5, 1.0])
EFFECTS = np.array([0.0, 0.3, 0.6])


def cumulative(below):
    return np.diff(below, prepend=0, append=1)


def adjacent(log_ratios):
    weights = np.cumprod([1, *np.exp(log_ratios)])
    return weights / weights.sum()


def sequential(stops):
    return np.array([stop * np.prod(1 - stops[:k]) for k, stop in enumerate([*stops, 1])])


SHARES = {
    "ordinal(0.5*x, [-1, 0, 1], scale=0.7*x)": lambda x: cumulative(stats.logistic(0.5 * x, np.exp(0.7 * x)).cdf(CUTS)),
    "ordinal(x, [-1, 0, 1], 'probit', scale=log(2))": lambda x: cumulative(stats.norm(x, 2).cdf(CUTS)),
    "ordinal(0.2, [-1 - 0.2*x, 0, 1], link='cloglog', scale=-x)": lambda x: cumulative(
        stats.gumbel_l(0.2, np.exp(-x)).cdf([-1 - 0.2 * x, 0, 1])
    ),
    "ordinal(x, [-1, 0, 1] - [0, 0.3, 0.6]*x)": lambda x: cumulative(special.expit(CUTS - (1 + EFFECTS) * x)),
    "adjacent(x, [0.4, -0.5, 1])": lambda x: adjacent(x - UNORDERED),
    "adjacent(0.3, [0.4, -0.5, 1])": lambda x: adjacent(0.3 - UNORDERED),
    "adjacent(0.3, [0.4, -0.5, 1] - [0, 0.3, 0.6]*x)": lambda x: adjacent(0.3 + EFFECTS * x - UNORDERED),
    "sequential(x, [0.4, -0.5, 1])": lambda x: sequential(special.expit(UNORDERED - x)),
    "sequential(x, [0.4, -0.5, 1], 'probit')": lambda x: sequential(stats.norm.cdf(UNORDERED - x)),
    "sequential(0, [0.4 - x, -0.5, 1], link='cloglog')": lambda x: sequential(stats.gumbel_l.cdf([0.4 - x, -0.5, 1])),
    "choice([1, 2, 3, 4], p=softmax([0, x, 0.5 - x, -1]))": lambda x: special.softmax([0, x, 0.5 - x, -1]),
    "choice([1, 2, 3, 4], p=softmax(1000 + [0, 1, 0.5, -1]))": lambda x: special.softmax([0, 1, 0.5, -1]),
}
X = "choice([-1, 0.5, 1])"
POINTS = (-1, 0.5, 1)


def truths(variables, estimands, **sections):
    method = {"function": lambda data: {name: {"estimate": 0.0} for name in estimands}}
    spec = {"variables": variables, "estimands": estimands, "grid": {"n": [50]}, "methods": {"any": method}}
    plan = bind(spec | sections)
    return [plan.truth(plan.cells[0], name) for name in estimands]


@pytest.mark.parametrize("text", SHARES)
def test_categories_have_their_frequencies_and_exact_truths(text):
    variables = {"x": X, "y": text}
    shares = np.array([SHARES[text](x) for x in POINTS])
    columns = sample(variables, 30_000).table.columns
    for x, expected in zip(POINTS, shares, strict=True):
        assert_mean(columns["y"][columns["x"] == x, None] == np.arange(1, 5), expected)
    estimands = {
        "shares": {"probabilities": "y", "at": {"x": 0.5}},
        "effect": {"mean": "y", "at": {"x": 1}, "versus": {"x": -1}},
    }
    at_half, effect = truths(variables, estimands)
    np.testing.assert_allclose(at_half.value, shares[1], atol=1e-14)
    np.testing.assert_allclose(effect.value, (shares[2] - shares[0]) @ np.arange(1, 5), atol=1e-14)


@pytest.mark.parametrize(
    ("text", "shares"),
    [
        ("adjacent(x, [0.4, -0.5, 1], values=['d', 'c', 'b', 'a'])", lambda x: adjacent(x - UNORDERED)),
        ("sequential(normal(0, 1), [0.4, -0.5, 1])", lambda x: sequential(special.expit(UNORDERED - x))),
        ("ordinal(1, [-1, 0, 1], scale=normal(0, 1))", lambda x: cumulative(special.expit((CUTS - 1) / np.exp(x)))),
        ("choice(['b', 'a', 'c'], p=softmax([0, x, -2*x]))", lambda x: special.softmax([0, x, -2 * x])),
    ],
)
def test_shares_are_integrated_over_what_is_not_set(text, shares):
    [found] = truths({"x": "normal(0, 1)", "y": text}, {"shares": {"probabilities": "y"}})
    expected = integrate.quad_vec(lambda x: shares(x) * stats.norm.pdf(x), -9, 9)[0]
    np.testing.assert_allclose(found.value, expected, atol=3e-4)


def test_selection_reads_the_categories():
    variables = {"y": "sequential(0.3, [0.4, -0.5, 1], values=[10, 5, 7, 0])"}
    chances = sequential(special.expit(UNORDERED - 0.3)) * [0.1, 0.9, 0.5, 1]
    y = sample(variables, 20_000, weight="lookup(y, [0.1, 0.9, 0.5, 1])").table.columns["y"]
    assert_mean(y[:, None] == [10, 5, 7, 0], chances / chances.sum())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ordinal(0, [-1, 0] - [0, 2]*x, scale=x)", "must not cross: each must be at least the one before. In one row"),
        ("ordinal([0, 1]*x, [-1, 0])", "let the cuts vary"),
        ("ordinal(x, [0], scale=[0, 1])", "ordinal's scale must be one value"),
        ("ordinal(x, [0], scale='wide')", "'wide' is a label"),
        ("ordinal(x, [0], scale=log(x))", "no finite value for -"),
        ("adjacent(log(x), [0])", "no finite value for -"),
        ("adjacent(x, [0], link='probit')", "Write adjacent(eta, cuts, values=...)"),
        ("adjacent(x, [0, 1], values=[1, 2])", "adjacent needs 3 different values"),
        ("sequential(x, [0, sqrt(x)])", "no finite value for -"),
        ("sequential(x, 0)", "sequential's cuts must be a list"),
        ("sequential(x, [0], link=1)", "sequential's link must be a name"),
        ("choice([1, 2], p=softmax(x))", "softmax needs a list"),
        ("choice([1, 2], p=softmax([0, log(x)]))", "no finite value for -"),
        ("choice([1, 2, 3], p=softmax([0, x]))", "choice needs 3 probabilities"),
    ],
)
def test_a_bad_model_is_named_before_any_work(text, words):
    with pytest.raises(InputError, match=re.escape(words)) as raised:
        sampler({"x": "normal(0, 1)", "y": text}, 10)
    assert [problem.place for problem in raised.value.problems] == ["variables.y"]


@pytest.mark.parametrize("eta", ["0", "z"])
def test_cuts_that_cross_only_under_a_setting_are_named(eta):
    variables = {"x": "uniform(-1, 1)", "z": "normal(0, 1)", "y": f"ordinal({eta}, [-1, 0, 1] - [0, 0.3, 0.6]*x)"}
    with pytest.raises(StudyError, match="cuts must not cross"):
        truths(variables, {"far": {"mean": "y", "at": {"x": 5}}})


ETA = 0.4
MEANS = {
    "student_t(4, eta, 2)": stats.t(4, ETA, 2).mean(),
    "gamma(3, 3 / exp(eta))": np.exp(ETA),
    "lognormal(eta, 0.5)": stats.lognorm(0.5, scale=np.exp(ETA)).mean(),
    "weibull(1.5, exp(eta))": stats.weibull_min(1.5, scale=np.exp(ETA)).mean(),
    "weibull(1.5, exp(-eta / 1.5))": integrate.quad(lambda t: np.exp(-np.exp(ETA) * t**1.5), 0, 30, epsabs=1e-13)[0],
    "bernoulli(1 - 0.3) * poisson(exp(eta))": 0.7 * np.exp(ETA),
    "bernoulli(1 - logistic(eta)) * negative_binomial(exp(eta), 2)": special.expit(-ETA) * np.exp(ETA),
}


@pytest.mark.parametrize("text", MEANS)
def test_a_skewed_or_inflated_outcome_has_an_exact_mean(text):
    [found] = truths({"eta": "normal(0, 1)", "y": text}, {"mean": {"mean": "y", "at": {"eta": ETA}}})
    assert found.value == pytest.approx(MEANS[text], rel=1e-10)
    assert_mean(sample({"eta": str(ETA), "y": text}, 20_000).table.columns["y"], MEANS[text])


def test_censored_outcomes_have_their_truths():
    variables = {
        "eta": "normal(0, 1)",
        "_time": "weibull(1.5, exp(eta))",
        "_end": "exponential(0.5)",
        "y": "minimum(_time, _end)",
        "event": "_time <= _end",
        "tobit": "maximum(normal(eta, 2), 0)",
    }
    time = stats.weibull_min(1.5, scale=np.exp(ETA))
    expected = {
        "_time": time.mean(),
        "y": integrate.quad(lambda t: time.sf(t) * np.exp(-0.5 * t), 0, 50)[0],
        "event": integrate.quad(lambda t: time.pdf(t) * np.exp(-0.5 * t), 0, 50)[0],
        "tobit": ETA * stats.norm.cdf(ETA / 2) + 2 * stats.norm.pdf(ETA / 2),
    }
    found = truths(variables, {f"of_{name}": {"mean": name, "at": {"eta": ETA}} for name in expected})
    np.testing.assert_allclose([each.value.item() for each in found], list(expected.values()), atol=3e-4)
