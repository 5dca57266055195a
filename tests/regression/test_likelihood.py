import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import log_expit

from study.regression.likelihood.logistic import add_gap_terms
from study.regression.likelihood.series import logistic_series
from study.regression.sample import prepare
from tests.blocks import CUTS, WITH_KERNELS, sample_of, simulated

LATENT = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
INVERSE = {name: latent.cdf for name, latent in LATENT.items()} | {"identity": lambda eta: eta, "log": np.exp}
MISREAD = {
    2: np.array([[0.7, 0.1], [0.3, 0.6]]),
    5: np.diag([0.9, 0.4, 0.2, 0.5, 0.8]) + 0.05 * np.eye(5, k=1) + 0.1 * np.eye(5, k=-1),
}
CASES = [(family.name, link.name, False) for family in WITH_KERNELS.values() for link in family.links]
CASES += [("ordinal", "logit", True), ("ordinal", "cloglog", True), ("binomial", "probit", True)]
FIRST = np.zeros(1, np.int64)


def point(family, link):
    slopes = [0.04, -0.06] if link in ("identity", "log") else [0.5, -0.4]
    if family == "ordinal":
        return np.r_[slopes, CUTS]
    return np.r_[{"identity": 0.5, "log": -0.8}.get(link, 0.2), slopes, [1.7] * bool(WITH_KERNELS[family].auxiliary)]


def by_scipy(frame, family, link, recorded, theta, shift=0.0):
    """Each row's log-likelihood at original-scale parameters."""
    y = frame.y.to_numpy()
    if family == "ordinal":
        eta = frame[["x", "z"]].to_numpy() @ theta[:2] + shift
        shares = np.diff(LATENT[link].cdf(np.r_[-np.inf, theta[2:6], np.inf] - eta[:, None]))
        shares = shares @ MISREAD[5] if recorded else shares
        return np.log(shares[np.arange(y.size), y - 1] / shares.sum(axis=1))
    mean, last = INVERSE[link](theta[0] + frame[["x", "z"]].to_numpy() @ theta[1:3] + shift), theta[-1]
    if recorded:
        seen = np.c_[1 - mean, mean] @ MISREAD[2]
        mean = seen[:, 1] / seen.sum(axis=1)
    return {
        "gaussian": lambda: stats.norm.logpdf(y, mean, last),
        "bernoulli": lambda: stats.bernoulli.logpmf(y, mean),
        "binomial": lambda: stats.binom.logpmf(y, frame.m, mean),
        "poisson": lambda: stats.poisson.logpmf(y, mean),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, last, last / (last + mean)),
        "beta": lambda: stats.beta.logpdf(y, mean * last, (1 - mean) * last),
    }[family]()


def bound(family, link, recorded, n=300, groups=0):
    frame, options = simulated(family, n, seed=3, groups=groups)
    matrix = MISREAD[5 if family == "ordinal" else 2].tolist() if recorded else None
    formula = "y ~ x + z" + " + (1 | g)" * bool(groups)
    return frame, sample_of(formula, frame, link=link, recorded=matrix, center_priors=False, **options)


def assert_derivatives(likelihood, theta):
    value, gradient, hessian = (each[0] for each in likelihood.derivatives(FIRST, theta[None]))
    steps, many = 1e-5 * np.eye(theta.size), np.zeros(theta.size, np.int64)
    above, below = likelihood.derivatives(many, theta + steps), likelihood.derivatives(many, theta - steps)
    np.testing.assert_allclose(gradient, (above[0] - below[0]) / 2e-5, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(hessian, (above[1] - below[1]) / 2e-5, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(likelihood.scores(FIRST, theta[None]).sum(axis=1), gradient, atol=1e-9)
    return value


@pytest.mark.parametrize(("family", "link", "recorded"), CASES)
def test_every_sum_matches_scipy_and_every_derivative_its_differences(family, link, recorded):
    (frame, sample), theta = bound(family, link, recorded), point(family, link)
    rows, draws = by_scipy(frame, family, link, recorded, theta), np.repeat(theta[:, None], 70, axis=1)
    np.testing.assert_allclose(sample.pointwise(draws)[:, -1], rows, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(sample.likelihood.at(0, draws), rows.sum(), rtol=1e-10)
    assert assert_derivatives(sample.likelihood, theta) == pytest.approx(rows.sum(), rel=1e-10)
    if link == WITH_KERNELS[family].links[0].name and not recorded:
        expected = sample.likelihood.derivatives(FIRST, theta[None])[1][0]
        np.testing.assert_allclose(sample.likelihood.gradients(0, draws)[:, -1], expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("slope", [30.0, 500.0, 1e5])
def test_ordinal_likelihoods_stay_exact_far_into_the_tails(slope):
    theta = np.r_[slope, 0, CUTS * slope / 10]
    frame, logit = bound("ordinal", "logit", False)
    ends, eta = np.r_[-np.inf, theta[2:], np.inf], slope * frame.x.to_numpy()
    a, b = ends[frame.y] - eta, ends[frame.y - 1] - eta
    expected = log_expit(a) + log_expit(-b) + np.log(-np.expm1(b - a))
    np.testing.assert_allclose(logit.pointwise(theta[:, None])[:, 0], expected, rtol=1e-9, atol=1e-12)
    high, low = stats.norm.logcdf(np.minimum(a, -b)), stats.norm.logcdf(np.minimum(b, -a))
    probit = bound("ordinal", "probit", False)[1].pointwise(theta[:, None])[:, 0]
    np.testing.assert_allclose(probit, high + np.log(-np.expm1(low - high)), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("family", "intercept"), [("bernoulli", 1.2), ("binomial", -0.1), ("poisson", -0.1), ("beta", 1.0)]
)
def test_a_mean_outside_its_range_is_impossible(family, intercept):
    theta = point(family, "identity")
    theta[:3] = intercept, 0, 0
    assert bound(family, "identity", False)[1].likelihood.at(0, theta[:, None])[0] == -np.inf


@pytest.mark.parametrize("count", [40, 600])
@pytest.mark.parametrize("spread", [0.1, 3.0, 12.0, 100.0])
def test_single_precision_agrees_at_any_distance(spread, count):
    likelihood = bound("ordinal", "logit", False)[1].likelihood
    draws = point("ordinal", "logit")[:, None] + spread * np.random.default_rng(0).normal(size=(6, count))
    draws[2:].sort(axis=0)
    np.testing.assert_allclose(likelihood.quickly_at(0, draws), likelihood.at(0, draws), rtol=2e-6)


@pytest.mark.parametrize(("family", "link"), [("ordinal", "probit"), ("poisson", "log")])
def test_shortcuts_grow_finer_and_are_exact_to_second_order(family, link):
    likelihood, theta = bound(family, link, False, n=4000)[1].likelihood, point(family, link)
    direction = np.random.default_rng(0).normal(size=(theta.size, 64))
    shortcuts = likelihood.shortcuts(0, theta, likelihood.derivatives(FIRST, theta[None]), 1000, 1, 0)
    far, near = (theta[:, None] + distance * direction for distance in (0.02, 0.002))
    errors = np.array([[np.std(each(draws) - likelihood.at(0, draws)) for draws in (far, near)] for each in shortcuts])
    assert np.all(errors[:, 0] / errors[:, 1] > 500)  # a cubic error falls a thousandfold
    assert errors[-1, 0] < errors[0, 0] / 3


@pytest.mark.parametrize(
    ("family", "recorded"), [("ordinal", False), ("ordinal", True), ("gaussian", False), ("poisson", False)]
)
def test_random_intercepts_are_integrated_out(family, recorded):
    link = WITH_KERNELS[family].links[0].name
    (frame, sample), inner = bound(family, link, recorded, n=40, groups=6), point(family, link)

    def marginal(rows):
        def joint(u):
            return np.exp(by_scipy(rows, family, link, recorded, inner, u).sum()) * stats.norm.pdf(u, 0, 0.9)

        grid = np.linspace(-7, 7, 141)
        return np.log(integrate.trapezoid([joint(u) for u in grid], grid))

    expected, theta = np.array([marginal(rows) for _, rows in frame.groupby("g")]), np.r_[inner, 0.9]
    np.testing.assert_allclose(sample.pointwise(theta[:, None])[:, 0], expected, rtol=1e-6)
    assert sample.likelihood.at(0, theta[:, None])[0] == pytest.approx(expected.sum(), rel=1e-6)
    assert assert_derivatives(sample.likelihood, theta) == pytest.approx(expected.sum(), rel=1e-6)


@pytest.mark.parametrize("link", LATENT)
def test_predictions_match_scipy(link):
    model, theta, x = (
        bound("ordinal", link, False)[1].model,
        point("ordinal", link),
        np.array([[-30.0, 0, 2], [0, 1, 1]]),
    )
    shares = np.diff(LATENT[link].cdf(np.r_[-np.inf, CUTS, np.inf] - (theta[:2] @ x)[:, None]))
    np.testing.assert_allclose(model.probabilities(x, np.zeros(3), theta[:, None])[..., 0], shares, atol=1e-13)
    np.testing.assert_allclose(
        model.expected(x, np.zeros(3), theta[:, None])[:, 0], shares @ np.arange(1, 6), rtol=1e-12
    )


@pytest.mark.parametrize(
    ("family", "recorded"), [*((family, False) for family in WITH_KERNELS), ("ordinal", True), ("binomial", True)]
)
def test_simulated_outcomes_have_a_score_of_zero(family, recorded):
    link = WITH_KERNELS[family].links[0].name
    (frame, sample), theta = bound(family, link, recorded, n=20_000), point(family, link)
    if family == "beta":
        theta[-1] = 12
    model, draws = sample.model, theta[:, None]
    eta = model.predictor(*model.design.matrix(sample.table), draws)
    frame["y"] = model.simulate_at(eta, draws, np.random.default_rng(1), model.trials_of(sample.table))[:, 0]
    sample.table.columns["y"][:] = frame.y
    _, gradient, hessian = prepare(model, sample.table).likelihood.derivatives(FIRST, theta[None])
    assert stats.chi2.sf(gradient[0] @ np.linalg.solve(-hessian[0], gradient[0]), theta.size) > 1e-4


@pytest.mark.parametrize("events", [0, 1])
def test_no_subsample_bends_the_flat_tail_of_a_loose_parameter(events):
    frame, options = simulated("bernoulli", 5000, seed=1)
    frame["z"], frame["y"] = np.arange(5000) < 200, frame.y * (np.arange(5000) >= 200) * events
    likelihood, centre = sample_of("y ~ x + z", frame, **options).likelihood, np.array([-9 + 8.8 * events, 0.4, -6])
    far = centre[:, None] + np.array([[-50 + 50 * events], [0], [0]]) + 40 * events * np.array([[-0.04], [0], [-1]])
    shortcuts = list(likelihood.shortcuts(0, centre, likelihood.derivatives(FIRST, centre[None]), 1000, 1, 0))
    assert bool(shortcuts) == bool(events)
    for shortcut in shortcuts:
        assert shortcut(far) == pytest.approx(likelihood.at(0, far), abs=0.01)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x + offset(z / 4)", "y ~ x * z + m + I(x**2)"])
def test_the_series_is_exact_to_third_order(formula):
    frame, options = simulated("ordinal", 700, seed=2)
    sample = sample_of(formula, frame[frame.y != 3], weights="m", **options)
    likelihood, rng = sample.likelihood, np.random.default_rng(0)
    centre = np.r_[rng.normal(0, 0.1, len(sample.model.design.names)), CUTS]
    direction, level = rng.normal(size=(centre.size, 300)), likelihood.at(0, centre[:, None].copy())[0]
    errors = [
        np.std(
            logistic_series(likelihood.rows, likelihood.bounds[0], likelihood.layout, centre, level, draws)
            - likelihood.at(0, draws)
        )
        for draws in (centre[:, None] + distance * direction for distance in (0.12, 0.06))
    ]
    assert 12 < errors[0] / errors[1] < 20  # a quartic error falls sixteenfold


def test_a_gap_keeps_its_digits_in_single_precision():
    gaps, total = np.r_[np.geomspace(1e-30, 1e3, 500), 0, -1], np.zeros(502)
    add_gap_terms(total, 2.0, gaps, np.zeros(502))
    np.testing.assert_allclose(total[:500], 2 * np.log(-np.expm1(-gaps[:500])), rtol=2e-7, atol=1e-6)
    assert (total[500:] == -np.inf).all()


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + x + z + offset(m / 9)"])
def test_a_linear_models_shortcut_is_exact_at_any_distance(formula):
    likelihood = sample_of(formula, simulated("gaussian", 50, seed=1)[0], weights="m").likelihood
    draws = np.random.default_rng(1).lognormal(0, 2, (len(likelihood.rows) - 3 + (formula == "y ~ 1"), 100))
    centre = draws[:, 0].copy()
    (shortcut,) = likelihood.shortcuts(0, centre, likelihood.derivatives(FIRST, centre[None]), 1000, 1, 0)
    np.testing.assert_allclose(shortcut(draws), likelihood.at(0, draws), rtol=1e-9)


@pytest.mark.parametrize("link", LATENT)
def test_a_rate_stays_exact_far_into_the_tails(link):
    eta = np.r_[-np.geomspace(1e-3, 600, 60), np.geomspace(1e-3, 100, 60)]
    frame = pd.DataFrame({"y": [1, 0]})
    found = sample_of("y ~ 1", frame, family="bernoulli", link=link).pointwise(eta[None].copy())
    np.testing.assert_allclose(found, [LATENT[link].logcdf(eta), LATENT[link].logsf(eta)], rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize(("family", "link"), [("ordinal", "probit"), ("ordinal", "cloglog"), ("beta", "logit")])
def test_any_familys_cubic_is_exact_to_third_order(family, link):
    likelihood, theta = bound(family, link, False)[1].likelihood, point(family, link)
    shortcut = likelihood._cubic(0, theta, likelihood.derivatives(FIRST, theta[None]))
    direction = np.random.default_rng(0).normal(size=(theta.size, 300))
    far, near = (np.std(shortcut(x) - likelihood.at(0, x)) for x in (theta[:, None] + direction / k for k in (25, 50)))
    assert 12 < far / near < 20


@pytest.mark.parametrize(("largest", "expected"), [(1.0, True), (4.9, False)])
def test_rows_are_skipped_only_if_all_are_far_from_the_walls(largest, expected):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": np.r_[largest, rng.uniform(-1, 1, 5000)]})
    frame["y"] = 1.0 * (rng.random(5001) < 0.5 + 0.1 * frame.x)
    likelihood, centre = sample_of("y ~ x", frame, family="bernoulli", link="identity").likelihood, np.array([0.5, 0.1])
    assert (
        bool(list(likelihood.shortcuts(0, centre, likelihood.derivatives(FIRST, centre[None]), 1000, 1, 0))) == expected
    )
