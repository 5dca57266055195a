"""Bayes factors against quadrature, on a grid that is fine enough at 0 for a spike."""

import numpy as np
import pytest
from scipy import special, stats

import study

STEPS = np.linspace(-11, 11, 4001)
GRID = 0.002 * np.sinh(STEPS)
WIDTHS = 0.002 * np.cosh(STEPS) * (STEPS[1] - STEPS[0])
PRIORS = {
    "cauchy(0, 0.02)": stats.cauchy(0, 0.02),
    "cauchy(0, 0.05)": stats.cauchy(0, 0.05),
    "student_t(3, 0, 0.1)": stats.t(3, 0, 0.1),
    "normal(0, 0.02)": stats.norm(0, 0.02),
    "normal(0, 10)": stats.norm(0, 10),
}


def chance(successes, eta, link="logit", trials=20):
    rate = {"logit": special.expit, "probit": special.ndtr}[link]
    return rate(eta) ** successes * rate(-eta) ** (trials - successes)


def outcomes(*successes, trials=20):
    return np.concatenate([np.arange(trials) < each for each in successes]).astype(int)


def assert_near(fit, quantity, null, factor):
    """Within four stated errors, which must be small enough for that to mean something."""
    row = fit.bayes_factor(quantity, null=null).iloc[0]
    assert row.mcse_log < 0.15
    assert row["log"] == pytest.approx(np.log(factor), abs=4 * row.mcse_log)
    assert not row.note


def one_rate(prior, link="logit", seed=1):
    return study.fit(
        "y ~ 1", {"y": outcomes(18)}, family="bernoulli", link=link, priors={"intercept": prior}, seed=seed
    )


@pytest.mark.parametrize(
    ("prior", "link"),
    [("cauchy(0, 0.02)", "logit"), ("cauchy(0, 0.05)", "probit"), ("student_t(3, 0, 0.1)", "logit")],
)
def test_a_narrow_prior_on_one_parameter(prior, link):
    fit, own = one_rate(prior, link), PRIORS[prior]
    masses = chance(18, GRID, link) * own.pdf(GRID) * WIDTHS
    for null in (0, 0.05, 0.5):
        assert_near(fit, "Intercept", null, masses.sum() / chance(18, null, link))
    assert_near(fit, "logistic(Intercept)", 0.5, masses.sum() / chance(18, 0, link))
    for reach in (0.1, 1e-5):
        inner = np.linspace(-reach, reach, 2001)
        inside = np.trapezoid(chance(18, inner, link) * own.pdf(inner), inner)
        share = own.cdf(reach) - own.cdf(-reach)
        assert_near(fit, "Intercept", (-reach, reach), (masses.sum() / inside - 1) / (1 / share - 1))


def test_the_stated_error_is_the_real_one():
    """The root mean square of 16 standard normals is within 0.4 to 1.7 but for a chance of 1 in 5,000."""
    exact = np.log(chance(18, GRID) * PRIORS["cauchy(0, 0.05)"].pdf(GRID) @ WIDTHS / chance(18, 0))
    rows = [one_rate("cauchy(0, 0.05)", seed=seed).bayes_factor().iloc[0] for seed in range(16)]
    assert 0.4 < np.sqrt(np.mean([((row["log"] - exact) / row.mcse_log) ** 2 for row in rows])) < 1.7


@pytest.mark.parametrize(
    ("prior", "trials", "successes"), [("cauchy(0, 0.05)", 20, (5, 17)), ("normal(0, 10)", 200, (80, 90))]
)
def test_a_slope_beside_an_intercept_on_any_scale(prior, trials, successes):
    data = {"y": outcomes(*successes, trials=trials), "x": np.repeat([0, 1], trials)}
    fit = study.fit("y ~ x", data, family="bernoulli", priors={"intercept": "normal(0, 2)", "b": prior})
    centre, slopes = np.linspace(-4, 4, 161)[:, None], GRID[::4]
    both = chance(successes[0], centre - slopes / 2, trials=trials) * chance(
        successes[1], centre + slopes / 2, trials=trials
    )
    by_slope = stats.norm.pdf(centre[:, 0], 0, 2) @ both
    factor = by_slope * PRIORS[prior].pdf(slopes) @ (4 * WIDTHS[::4]) / by_slope[slopes.size // 2]
    assert_near(fit, "x", 0, factor)
    assert_near(fit, "exp(x)", 1, factor)
    assert_near(fit, {"x": "3*x"}, 0, factor)


def test_a_difference_of_two_parameters_with_narrow_priors():
    """Given that they are equal, their prior is the square of each one's. The likelihood ratio then has a spike too."""
    data = {"y": outcomes(17, 18), "g": np.repeat(["a", "b"], 20)}
    fit = study.fit("y ~ 0 + g", data, family="bernoulli", priors={"b": "cauchy(0, 0.02)"})
    first, second, density = chance(17, GRID), chance(18, GRID), PRIORS["cauchy(0, 0.02)"].pdf(GRID)
    if_equal = np.average(first * second, weights=density**2 * WIDTHS)
    assert_near(fit, "g[b] - g[a]", 0, (first * density @ WIDTHS) * (second * density @ WIDTHS) / if_equal)


def test_beyond_the_draws_it_is_the_likelihood_that_is_extrapolated():
    fit = one_rate("normal(0, 0.02)")
    masses = chance(18, GRID) * PRIORS["normal(0, 0.02)"].pdf(GRID) * WIDTHS
    outside = masses[abs(GRID) > 0.12].sum() / (PRIORS["normal(0, 0.02)"].pdf(GRID) * WIDTHS)[abs(GRID) > 0.12].sum()
    row = fit.bayes_factor(null=(-0.12, 0.12)).iloc[0]
    assert "extrapolated" in row.note
    assert row["log"] == pytest.approx(np.log(outside / masses.sum()), abs=0.2)
    for discrete in ("Intercept > 0", "0*Intercept"):
        with pytest.raises(study.StudyError, match="nil or infinite"):
            fit.bayes_factor(discrete, null=0.5)
