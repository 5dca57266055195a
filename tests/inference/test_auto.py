import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from study.inference.chains import hmc
from study.inference.gate import Weighed, judge, limit_error, pareto_k
from study.inference.importance import sampling as importance
from study.inference.points import Proposal, propose
from study.regression.target import target_of
from tests.blocks import WITH_KERNELS, fits_of, sample_of, simulated, summary_of
from tests.reference import POSTERIORS, case_data
from tests.reference.generated import case, stored

LIMIT_ERROR = 0.085  # of a 95% limit from 1,000 independent draws, in posterior SDs


def reference_gaps(name, **options):
    own = POSTERIORS[name]
    arguments = {key: own[key] for key in ("family", "link", "priors", "categories") if key in own}
    fits = fits_of(own["formula"], case_data(own), **arguments, **options)
    found, expected = summary_of(fits), pd.DataFrame(own["posterior"]).T
    return fits, np.array([(found[side] - expected[side]) / expected.sd for side in ("lower", "upper")])


def quantiles_on_grid(grid, log_density):
    mass = np.cumsum(np.exp(log_density - log_density.max()))
    return grid[np.searchsorted(mass / mass[-1], [0.025, 0.5, 0.975])]


@pytest.mark.parametrize("cube_root", [False, True])
@pytest.mark.parametrize("cuts", ["normal(0, 3)", "uniform(-6, 8)"])
def test_the_derivatives_follow_the_density_through_every_transform(cube_root, cuts):
    frame, options = simulated("ordinal", 50, seed=1)
    priors = {"b[x]": "normal(0, 1, min=0)", "b[z]": "student_t(3, 0, 1, max=2)", "cuts": cuts}
    target = target_of(sample_of("y ~ x + z", frame, priors=priors, **options), cube_root=cube_root)
    u, steps, first = np.array([0.5, -0.8, 0.6, 0.5, 0.2, 0.7]), 1e-5 * np.eye(6), np.zeros(6, np.int64)
    _, gradient, hessian = target.derivatives(first[:1], u[None])
    above, below = target.derivatives(first, u + steps), target.derivatives(first, u - steps)
    np.testing.assert_allclose(gradient[0], (above[0] - below[0]) / 2e-5, rtol=1e-6)
    np.testing.assert_allclose(hessian[0], (above[1] - below[1]) / 2e-5, rtol=1e-6, atol=1e-6)
    log_weights = np.zeros(6)
    theta = target.weigh_prior(0, (u + steps).T.copy(), log_weights)
    np.testing.assert_allclose(log_weights + target.sample.likelihood.at(0, theta), above[0])


@pytest.mark.parametrize("df", [3.0, 5.0, 40.0, np.inf])
def test_weighted_points_recover_a_known_normal(df):
    u, log_weights, _ = propose(Proposal(np.array([0.3, 0.0]), np.array([[1.2, 0.2], [0, 1.2]]), df), 2**15, 1, 0, 0)
    weights = np.exp(log_weights - (u**2).sum(axis=0) / 2)
    np.testing.assert_allclose(np.cov(u, aweights=weights), np.eye(2), atol=4 * np.sqrt(2 / 2**15) / 3)


def test_each_group_of_points_has_one_in_each_cell_of_equal_probability():
    u = propose(Proposal(np.zeros(40), np.eye(40), np.inf), 2**16, 1, 0, 0)[0].reshape(40, 8, -1)
    places = stats.norm.cdf(np.sort(u)) * u.shape[2] - np.arange(u.shape[2])
    assert -0.005 < places.min() < places.max() < 1.005  # a relative error of 1e-6 moves a point by 0.002 cells


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_is_that_of_arviz(shape):
    from arviz_stats.base import array_stats

    weights = stats.genpareto(shape).rvs(4096, random_state=1)
    tail = np.sort(weights)[-193:]
    assert pareto_k(weights / weights.sum()) == pytest.approx(array_stats._gpdfit(tail[1:] - tail[0])[0], abs=1e-6)


def test_the_gate_refuses_nan_wherever_it_stands():
    draws, weights = stats.norm.ppf(np.tile(np.linspace(0.001, 0.999, 512), (2, 8))), np.full(4096, 1 / 4096)
    assert judge(Weighed(draws, weights, 4096, 1), 1000, 0.95)[0]
    assert not judge(Weighed(draws, weights, np.nan, 1), 1000, 0.95)[0]
    assert not judge(Weighed(draws, weights * np.nan, 4096, np.nan), 1000, 0.95)[0]
    assert not judge(Weighed(draws, weights, 4096, 1, np.nan), 1000, 0.95)[0]
    draws[1, 7] = np.nan
    assert not judge(Weighed(draws, weights, 4096, 1), 1000, 0.95)[0]


def test_the_last_rung_answers_when_the_others_cannot(monkeypatch):
    monkeypatch.setattr(importance, "judge", lambda *_: (False, {}))
    monkeypatch.setattr(importance, "_GROWTH", (1,))
    monkeypatch.setattr(hmc, "_GROWTH", ())
    fits, gaps = reference_gaps("separated_24", categories=[1, 2, 3], draws=500)
    assert fits.records["engine"][0] == "nuts"
    assert np.abs(gaps).max() < 4 * LIMIT_ERROR * np.sqrt(2)


def test_a_wrong_shortcut_is_caught(monkeypatch):
    from study.regression.likelihood.block import RowLikelihood

    monkeypatch.setattr(
        RowLikelihood, "shortcuts", lambda self, *_: iter([lambda draws: self.at(0, draws) + 3 * draws[0]])
    )
    fits, gaps = reference_gaps("thermal_biased_1000")
    assert fits.records["shortcut_error"][0] == 0
    assert np.abs(gaps).max() < 4 * LIMIT_ERROR


@pytest.mark.parametrize("family", WITH_KERNELS)
@pytest.mark.parametrize("engine", ["auto", "mle"])
def test_a_replicate_has_the_same_numbers_in_any_block(family, engine):
    frames, options = zip(
        *(simulated(family, 7000 if seed % 17 == 9 else 150 + 137 * (seed % 5), seed) for seed in range(35)),
        strict=True,
    )
    together = fits_of("y ~ x + z", list(frames), engine, **options[0])
    assert together.ok.all()
    for r in (0, 9, 34):
        alone = fits_of("y ~ x + z", frames[r], engine, first=r, **options[0])
        np.testing.assert_equal(summary_of(alone), summary_of(together, r))


@pytest.mark.parametrize("engine", ["auto", "grid"])
@pytest.mark.parametrize(("successes", "trials"), [(6, 9), (0, 9), (9, 9), (3, 100_000)])
def test_a_rate_has_its_beta_posterior(engine, successes, trials):
    frame, exact = pd.DataFrame({"w": [successes]}), stats.beta(successes + 1, trials - successes + 1)
    fits = fits_of("w ~ 1", [frame] * 100, engine, family="binomial", trials=trials, link="identity")
    found = fits.summarise(fits.draws)
    gaps = (np.hstack([found["lower"], found["upper"]]) - exact.interval(0.95)) / exact.std()
    assert np.sqrt(np.mean(gaps**2)) < LIMIT_ERROR


@pytest.mark.parametrize(("scale", "successes"), [(0.001, 77), (0.01, 74), (0.05, 70)])
def test_both_modes_count_when_a_narrow_heavy_prior_meets_the_data(scale, successes):
    grid = np.linspace(-1, 3, 400_001)
    log_density = stats.binom.logpmf(successes, 110, stats.logistic.cdf(grid)) + stats.cauchy.logpdf(grid, 0, scale)
    priors = {"intercept": f"cauchy(0, {scale})"}
    fits = fits_of("w ~ 1", pd.DataFrame({"w": [successes]}), family="binomial", trials=110, priors=priors)
    share = np.exp(log_density)[grid < 0.2].sum() / np.exp(log_density).sum()
    assert 0.02 < share < 0.98
    assert fits.weights[fits.draws[0] < 0.2].sum() == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 1000))


@pytest.mark.parametrize("mean", [8.0, 30.0])
def test_the_greater_mode_wins_when_the_prior_conflicts_with_the_data(mean):
    y = stats.norm.ppf(np.linspace(0.03, 0.97, 20), mean)
    grid, sigma = np.linspace(-6, 36, 4201), np.geomspace(0.3, 300, 400)
    squares = ((y[:, None] - grid) ** 2).sum(axis=0)[:, None]
    joint = -squares / 2 / sigma**2 - 19 * np.log(sigma) - sigma / 20 - grid[:, None] ** 2 / 2
    expected = quantiles_on_grid(grid, np.log(np.exp(joint - joint.max()).sum(axis=1) + 1e-300))
    fits = fits_of("y ~ 1", pd.DataFrame({"y": y}), priors={"intercept": "normal(0, 1)", "sigma": "exponential(0.05)"})
    found = summary_of(fits)
    np.testing.assert_allclose(
        [found["lower"][0], found["upper"][0]], expected[::2], atol=3 * LIMIT_ERROR * found["sd"][0]
    )


def test_listed_values_count_the_ways():
    frame, values = pd.DataFrame({"w": [1, 0, 1]}), {"Intercept": [0, 0.25, 0.5, 0.75, 1]}
    fits = fits_of("w ~ 1", frame, "grid", values=values, family="bernoulli", link="identity")
    np.testing.assert_allclose(fits.weights.reshape(8, 5).sum(axis=0), np.array([0, 3, 8, 9, 0]) / 20)


def test_laplace_is_close_in_a_large_sample():
    assert np.abs(reference_gaps("thermal_biased_10000", engine="laplace")[1]).max() < 4 * LIMIT_ERROR


@pytest.mark.parametrize("family", ["ordinal", "poisson"])
def test_a_weighted_posterior_has_the_sandwich_spread(family):
    frame, options = simulated(family, 3000, seed=5)
    frame["w"] = np.exp(frame.x / 2) * (1 + frame.y % 2)
    posterior, robust = (
        summary_of(fits_of("y ~ x + z", frame, engine, weights="w", **options)) for engine in ("auto", "mle")
    )
    np.testing.assert_allclose(posterior["sd"], robust["sd"], rtol=4 / np.sqrt(2000))
    assert np.abs((posterior["estimate"] - robust["estimate"]) / robust["sd"]).max() < 0.2


def test_no_draw_lies_beyond_a_wall_that_one_row_of_many_sets():
    rng, options = np.random.default_rng(1), {"family": "bernoulli", "link": "identity"}
    frame = pd.DataFrame(rng.uniform(-1, 1, (5000, 4)), columns=list("abcd"))
    frame["y"] = 1.0 * (rng.random(5000) < 0.5 + 0.1 * frame.a)
    best = summary_of(fits_of("y ~ a + b + c + d", frame, "mle", **options))
    edge = (1 - best["estimate"][0]) / (best["estimate"][1] + 1.5 * best["sd"][1])
    frame.loc[0] = [edge, 0, 0, 0, 1]
    fits = fits_of("y ~ a + b + c + d", [frame] * 8, **options)
    assert fits.ok.all()
    assert (fits.draws[0] + edge * fits.draws[1]).max() <= 1 + 1e-12


@pytest.mark.parametrize(
    ("formula", "y"), [("y ~ x", "2 * x + 1"), ("y ~ x", "0 * x + 3"), ("y ~ 1", "0 * x"), ("y ~ x + (1 | g)", "g**2")]
)
def test_an_exact_fit_has_no_posterior_and_says_so_at_once(formula, y):
    frame, _ = simulated("gaussian", 60, seed=1, groups=6)
    assert "fits the outcome exactly" in fits_of(formula, frame.assign(y=frame.eval(y))).records["reason"][0]


def test_a_line_through_two_points_has_a_posterior():
    assert not target_of(sample_of("y ~ x", pd.DataFrame({"x": [0, 1], "y": [2, 5]}))).why_improper(0)


@pytest.mark.parametrize("centred", [True, False])
def test_a_weighted_category_of_one_row_is_as_uncertain_as_one_row(centred):
    frame, _ = simulated("gaussian", 400, seed=6)
    frame = frame.assign(w=np.exp(frame.x / 4), alone=1.0 * (frame.index == 0))
    found = summary_of(fits_of("y ~ x + z + alone", frame, weights="w", center_priors=centred))
    assert found["sd"][3] == pytest.approx(found["estimate"][4], rel=0.1)


def test_a_subsample_cannot_cut_off_the_tail_of_a_rare_separated_category():
    rng, rare = np.random.default_rng(3), 1.0 * (np.arange(4000) < 6)
    x, _ = rng.normal(size=4000), rng.standard_t(1.5, 4000)
    frame = pd.DataFrame({"x": x, "rare": rare, "y": (x + rng.logistic(size=4000) > 0) * (1 - rare)})
    fits = fits_of("y ~ x + rare", [frame] * 3, family="bernoulli", first=16)
    prior = stats.halfnorm(0, 2.5 / rare.std())
    rest, grid = summary_of(fits)["estimate"], np.linspace(-400, 0, 40_001)
    log_density = stats.logistic.logsf(rest[0] + rest[1] * x[:6, None] + grid).sum(axis=0) + prior.logpdf(-grid)
    found = fits.summarise(fits.draws)
    assert np.abs(found["lower"][:, 2] - quantiles_on_grid(grid, log_density)[0]).max() < 5 * LIMIT_ERROR * prior.std()


def test_a_limit_in_a_long_tail_has_the_accuracy_asked_for():
    formula, frame, options = case(33)
    expected, fits = (
        summary_of(fits_of(formula, frame, draws=20_000, **options)),
        fits_of(formula, [frame] * 40, **options),
    )
    gaps = (fits.summarise(fits.draws)["upper"][:, -1] - expected["upper"][-1]) / expected["sd"][-1]
    assert np.sqrt(np.mean(gaps**2)) < LIMIT_ERROR * (1 + 3 / np.sqrt(80))


def test_an_impossible_start_gives_way_to_the_next():
    formula, frame, options = case(17)
    found, expected = summary_of(fits_of(formula, frame, **options)), stored()[17]
    for side in ("lower", "upper"):
        assert np.abs((found[side] - expected[side]) / expected["sd"]).max() < 4 * LIMIT_ERROR


def test_a_funnel_of_more_coefficients_than_rows_has_its_conjugate_posterior():
    rng, priors = np.random.default_rng(2), {"b": "normal(0, 1)", "sigma": "exponential(1)"}
    x, sigma = rng.normal(size=(15, 16)), np.linspace(5e-4, 12, 12_000)
    y = x[:, 0] + rng.normal(size=15)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    fits = fits_of("y ~ 0 + .", frame, priors=priors)
    spreads, axes = np.linalg.eigh(x @ x.T)
    log_density = stats.norm.logpdf(y @ axes, 0, np.sqrt(spreads + sigma[:, None] ** 2)).sum(axis=1) - sigma
    found = {name: values[-1] for name, values in summary_of(fits).items()}
    assert fits.records["engine"][0] == "adaptive"
    limits = [found["lower"], found["estimate"], found["upper"]]
    np.testing.assert_allclose(limits, quantiles_on_grid(sigma, log_density), atol=3 * LIMIT_ERROR * found["sd"])


def assert_slope_as_on_grid(fits, slopes, log_joint):
    """The slope is the first parameter of an ordinal model, and the first axis of the grid."""
    log_density = special.logsumexp(log_joint, axis=1)
    found = fits.summarise(fits.draws)
    gaps = (np.c_[found["lower"][:, 0], found["upper"][:, 0]] - quantiles_on_grid(slopes, log_density)[::2]) / found[
        "sd"
    ][:, :1]
    assert np.sqrt(np.mean(gaps**2)) < LIMIT_ERROR * (1 + 3 / np.sqrt(2 * gaps.size))


@pytest.mark.parametrize("code", [9999.0, -999_999.0, 999_999.0])
def test_one_outlying_predictor_leaves_a_ridge_that_importance_sampling_follows(code):
    frame, _ = simulated("bernoulli", 60, seed=1)
    frame.loc[0, ["x", "y"]] = code, 0
    priors, (x, y) = {"b": "normal(0, 1)", "cuts": "normal(0, 1e8)"}, frame[["x", "y"]].to_numpy().T[..., None, None]
    fits = fits_of("y ~ x", [frame] * 10, family="ordinal", categories=[0, 1], priors=priors)
    slopes, cuts = np.linspace(-1.5, 2.5, 2000), np.linspace(-3, 4, 70)
    log_likelihood = special.log_expit((2 * y - 1) * (x * slopes[:, None] - cuts)).sum(axis=0)
    assert set(fits.records["engine"]) == {"adaptive"}
    assert_slope_as_on_grid(fits, slopes, log_likelihood - slopes[:, None] ** 2 / 2)


def test_rare_events_in_a_table_of_a_billion_are_not_lost_to_rounding():
    frame = pd.DataFrame({"y": [0, 1, 0, 1], "z": [0, 0, 1, 1], "f": [5e8, 500, 5e8, 1000]})
    options = {"categories": [0, 1], "frequencies": "f", "priors": {"b": "normal(0, 100)", "cuts": "normal(0, 100)"}}
    fits = fits_of("y ~ z", [frame] * 10, family="ordinal", **options)
    slopes, cuts = np.linspace(0.4, 1, 2000), np.linspace(13.5, 14.1, 100)
    terms = (f * special.log_expit((2 * y - 1) * (z * slopes[:, None] - cuts)) for y, z, f in frame.to_numpy())
    assert_slope_as_on_grid(fits, slopes, sum(terms))


def lower_limit_gaps(cell, log_density, grid, count, **options):
    """In SDs, over repeats, for a slope that only the rows `cell` (outcome, frequency) inform, beside two firm ones."""
    rows = [["a", y, f] for y, f in cell] + [[g, y, 500] for g in "bc" for y in (0, 1)]
    frame = pd.DataFrame(rows, columns=["g", "y", "f"])
    fits = fits_of("y ~ 0 + g", [frame] * count, family="bernoulli", frequencies="f", **options)
    mass = special.softmax(log_density)
    sd = np.sqrt(mass @ (grid - mass @ grid) ** 2)
    return (fits.summarise(fits.draws)["lower"][:, 0] - quantiles_on_grid(grid, log_density)[0]) / sd


@pytest.mark.parametrize("events", [1, 2])
def test_the_long_tail_of_a_rare_group_in_a_large_sample_is_reached(events):
    grid = np.linspace(-40, 5, 45_001)
    log_density = stats.binom.logpmf(events, 25, special.expit(grid)) - grid**2 / 200
    gaps = lower_limit_gaps([(1, events), (0, 25 - events)], log_density, grid, 200, priors={"b": "normal(0, 10)"})
    assert np.sqrt(np.mean(gaps**2)) < LIMIT_ERROR


@pytest.mark.parametrize(("positives", "sd"), [(125, 2.5), (132, 10)])
def test_the_plateau_of_a_prevalence_near_the_false_positive_rate_is_reached(positives, sd):
    grid = np.linspace(-60, 5, 65_001)
    log_density = stats.binom.logpmf(positives, 1000, 0.1 + 0.8 * special.expit(grid)) - (grid / sd) ** 2 / 2
    options = {"recorded": [[0.9, 0.1], [0.1, 0.9]], "priors": {"b": f"normal(0, {sd})"}}
    gaps = lower_limit_gaps([(1, positives), (0, 1000 - positives)], log_density, grid, 20, **options)
    assert np.sqrt(np.mean(gaps**2)) < LIMIT_ERROR


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_gate_refuses_a_limit_that_is_one_heavy_draw(sign):
    draws, weights = stats.norm.ppf(np.tile(np.linspace(0.001, 0.999, 512), (1, 8))), np.full(4096, 0.97 / 4095)
    draws[0, 0], weights[0] = 6 * sign, 0.03
    assert limit_error(draws, weights, 1000, 0.95) > 3


@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_weighted_risk_whose_mode_is_on_the_wall_stays_below_one(link):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.uniform(0, 1, 1000), "w": rng.lognormal(0, 0.7, 1000)})
    frame["y"] = 1.0 * (rng.random(1000) < 0.4 + 0.7 * frame.x)
    fits = fits_of("y ~ x", frame, family="bernoulli", link=link, weights="w")
    assert fits.ok[0]
    assert (fits.draws[0] + frame.x.max() * fits.draws[1]).max() <= (link == "identity") + 1e-12
