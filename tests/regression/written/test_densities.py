"""Each distribution's log density, mean and draws, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from study.regression.design import Context
from study.regression.written.densities import DENSITIES
from study.regression.written.model import define_written
from study.symbolic.operations import evaluate
from tests.blocks import table_of

A, B = 0.7, 2.5
X = np.linspace(0.2, 1.2, 400)


def of_shares(shares):
    return [stats.rv_discrete(values=(1 + np.arange(each.size), each)) for each in shares.T]


def ordinal(latent):
    return of_shares(np.diff(latent.cdf(np.array([-np.inf, -1, A, B, np.inf])[:, None] - A * X), axis=0))


def sequential(latent):
    first, second = latent.cdf(A - X), latent.cdf(-1 - A * X - X)
    return of_shares(np.array([first, (1 - first) * second, (1 - first) * (1 - second)]))


def multinomial(*predictors):
    return of_shares(special.softmax([0 * X, *predictors], axis=0))


CASES = {
    "normal(a*x, b)": stats.norm(A * X, B),
    "normal(a*x, b, min=0.5)": stats.truncnorm((0.5 - A * X) / B, np.inf, A * X, B),
    "normal(sd=b, mean=a*x, max=-20)": stats.truncnorm(-np.inf, (-20 - A * X) / B, A * X, B),
    "normal(a*x, b, min=-1, max=b)": stats.truncnorm((-1 - A * X) / B, (B - A * X) / B, A * X, B),
    "student_t(b + 3, a*x)": stats.t(B + 3, A * X),
    "cauchy(a*x, b)": stats.cauchy(A * X, B),
    "uniform(a*x, b)": stats.uniform(A * X, B - A * X),
    "lognormal(a*x, 1/b)": stats.lognorm(1 / B, scale=np.exp(A * X)),
    "half_normal(b*x**a)": stats.halfnorm(scale=B * X**A),
    "exponential(a + b*x**2)": stats.expon(scale=1 / (A + B * X**2)),
    "gamma(b, a*x)": stats.gamma(B, scale=1 / (A * X)),
    "weibull(b, a*x)": stats.weibull_min(B, scale=A * X),
    "beta(b*x, a + 1)": stats.beta(B * X, A + 1),
    "poisson(maximum(a*x, 0.3) * abs(-b))": stats.poisson(np.maximum(A * X, 0.3) * B),
    "negative_binomial(exp(a*x), b)": stats.nbinom(B, B / (B + np.exp(A * X))),
    "binomial(7, normal_cdf(a - b*x))": stats.binom(7, special.ndtr(A - B * X)),
    "bernoulli(where(x > 1, a, logistic(b*x)))": stats.bernoulli(np.where(X > 1, A, special.expit(B * X))),
    "choice([5, 2], p=[a/b, 1 - a/b])": [stats.rv_discrete(values=([2, 5], [1 - A / B, A / B]))] * X.size,
    "ordinal(a*x, [-1, a, b])": ordinal(stats.logistic),
    "ordinal(0, [-1, a, b] - a*x, link='probit')": ordinal(stats.norm),
    "ordinal(a*x, [-1, a, b], link='cloglog')": ordinal(stats.gumbel_l),
    "ordinal(a*x, [-1, a, b], scale=a - x)": ordinal(stats.logistic(scale=np.exp(A - X))),
    "ordinal(a*x, [-1, a, b], 'probit', [1, 2, 3, 4], log(2))": ordinal(stats.norm(scale=2)),
    "adjacent(a*x, [b, -1] - [0, a]*x)": multinomial(A * X - B, 3 * A * X - B + 1),
    "adjacent(a*x, [b, -1], [1, 2, 3])": multinomial(A * X - B, 2 * A * X - B + 1),
    "sequential(x, [a, -1 - a*x + 0*b])": sequential(stats.logistic),
    "sequential(x, [a, -1 - a*x + 0*b], 'probit')": sequential(stats.norm),
    "sequential(x, [a, -1 - a*x + 0*b], link='cloglog')": sequential(stats.gumbel_l),
    "choice([1, 2, 3], p=softmax([0, a*x, 1 - b*x]))": multinomial(A * X, 1 - B * X),
    "choice([1, 2, 3], softmax(values=1000 + [0, a, -b]*x))": multinomial(A * X, -B * X),
    "choice([1, 2], p=a*softmax([0, b*x]) + (1 - a)*softmax([x, 0]))": of_shares(
        A * special.softmax([0 * X, B * X], axis=0) + (1 - A) * special.softmax([X, 0 * X], axis=0)
    ),
}


def test_every_density_has_a_case():
    assert DENSITIES.keys() <= {text.partition("(")[0] for text in CASES}


@pytest.mark.parametrize("text", CASES)
def test_a_distribution_is_scipys(text):
    rng, exact = np.random.default_rng(1), CASES[text]
    if isinstance(exact, list):
        y = np.array([each.rvs(random_state=rng) for each in exact], float)
        values, means, sds = np.array([(d.logpmf(k), d.mean(), d.std()) for d, k in zip(exact, y, strict=True)]).T
    else:
        y = exact.rvs(X.size, rng).astype(float)
        values, means, sds = (getattr(exact, "logpmf", None) or exact.logpdf)(y), exact.mean(), exact.std()
    table = table_of(pd.DataFrame({"x": X, "y": y}))
    priors = {"a": "normal(0, 1)", "b": "normal(0, 1)"}
    model = define_written(Context(["x", "y"], {}, {}), {"y": text}, None, priors, None, {}, None)
    theta = np.array([[{"a": A, "b": B}[name]] for name in model.names])
    assert all(is_met.all() for is_met, _, _ in model.requirements(table))
    found = evaluate([model.density], model.at_draws(model.density_data(table, None, None), theta))[0]
    np.testing.assert_allclose(found, values, rtol=1e-9, atol=1e-12)
    if model.predicted.has_mean:
        leaves = model.at_draws(
            {k: np.reshape(v, (-1, 1)) for k, v in model.density_data(table, None, None).items()}, theta
        )
        found = model.predicted.mean(evaluate(model.predicted.roots, leaves))
        np.testing.assert_allclose(np.broadcast_to(found, (X.size, 1))[:, 0], means, rtol=1e-9)
    if np.isfinite(sds).all():
        drawn = model.counted(model.simulate(table, None, theta.repeat(50, axis=1), rng))
        z = (drawn.T - means) / sds
        assert abs(z.mean()) < 4 / np.sqrt(z.size)
        assert abs((z**2).mean() - 1) < 4 * (z**2).std() / np.sqrt(z.size)
