"""Mass that the first points do not reach: plateaus, ridges and second peaks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import study
from study.inference.fits import Attempt, Fits
from study.inference.importance.mixture import Mixture
from study.inference.options import EngineOptions
from study.inference.points import Proposal
from study.inference.rung import Rung
from study.methods import engines
from study.regression.families import FAMILIES
from study.regression.families.family import Family
from study.regression.likelihood.block import RowLikelihood
from study.regression.target import target_of
from tests.blocks import fits_of, sample_of, simulated
from tests.reference import long_tails, quadrature
from tests.reference.long_tails import exponential, normal

LIMIT_ERROR = 0.085  # of a 95% limit from 1,000 independent draws, in posterior SDs


def doses(*cells):
    """A row for each subject, from the positives and the subjects at each of some equally spaced doses."""
    rows = [(dose, 1.0 * (i < yes)) for dose, (yes, size) in enumerate(cells) for i in range(size)]
    frame = pd.DataFrame(rows, columns=["x", "y"]).assign(m=1)
    return frame.assign(x=frame.x - frame.x.mean())


def plateau():
    frame = doses((0, 9), (6, 46), (26, 55), (22, 31), (7, 9))
    return long_tails.rate_case(frame, "probit", [[0.95, 0.05], [0.1, 0.9]], normal(10), normal(2.5))


def assert_as_by_quadrature(case, repeats):
    """In as many orders of the rows. Each limit has the accuracy asked for, up to the noise of its own estimate."""
    frames = [case.frame.sample(frac=1, random_state=k) for k in range(repeats)]
    limits, change = case.limits()
    gaps = long_tails.gaps(case, limits, fits_of(case.formula, frames, **case.options))
    assert change < quadrature.TOLERANCE
    assert np.sqrt(np.mean(gaps**2, axis=0)).max() < LIMIT_ERROR * (1 + 3 / np.sqrt(2 * repeats))
    assert np.abs(gaps).max() < 0.35


def test_a_plateau_off_every_straight_line_is_reached():
    assert_as_by_quadrature(plateau(), 20)


def test_a_subsample_does_not_hide_the_tail_of_a_misread_outcome():
    frame = doses((0, 83), (9, 243), (21, 354), (95, 261), (41, 59))
    slope = normal(2.5 / frame.x.std(ddof=0))
    assert_as_by_quadrature(long_tails.rate_case(frame, "probit", [[0.95, 0.05], [0.3, 0.7]], slope, normal(2.5)), 40)


def test_a_subsample_is_checked_where_it_gives_no_weight():
    """The last row bends the likelihood upwards. A subsample without it falls far too steeply on that side."""
    frame = doses((71, 122), (427, 497), (748, 790), (505, 531), (113, 122), (13, 13), (0, 1))
    case = long_tails.rate_case(frame, "cloglog", [[0.9, 0.1], [0.05, 0.95]], normal(10), normal(10))
    assert_as_by_quadrature(case, 40)


def test_the_tail_of_a_log_link_on_six_rows_is_reached():
    x = np.array([-0.461, -0.043, -2.200, 0.596, -0.495, 1.359])
    frame = pd.DataFrame({"x": x - x.mean(), "y": [0.430, 1.466, -0.561, 1.476, -1.098, 3.386]})
    assert_as_by_quadrature(long_tails.gaussian_case(frame, normal(10), normal(2.5), exponential(0.7)), 20)


def test_the_quadrature_of_random_intercepts_does_not_cut_off_a_tail():
    """Twelve clusters of four. The limits are from a grid over the three parameters, with 61 points an intercept."""
    rng, clusters = np.random.default_rng(5), np.arange(12).repeat(4)
    for _ in range(5):
        scale, x, chance = rng.choice([5, 20]), rng.normal(size=48), rng.random(48)
        x -= x.mean()
        y = chance < special.expit(2.5 * x + rng.normal(0, 1, 12)[clusters])
    priors = {"b": f"normal(0, {scale})", "intercept": f"normal(0, {scale})", "sd": "exponential(1)"}
    data = {"x": x, "y": y, "g": clusters}
    found = [study.fit("y ~ x + (1 | g)", data, family="bernoulli", priors=priors, seed=k).summary() for k in range(6)]
    gaps = [(each.upper[1:] - [6.70, 5.33]) / each.sd[1:] for each in found]
    assert np.sqrt(np.mean(np.square(gaps))) < LIMIT_ERROR * (1 + 3 / np.sqrt(2 * 6))


@pytest.mark.parametrize("number", [45, 154])
def test_a_threshold_far_out_in_a_cauchy_tail_makes_no_plateau(number):
    """1,000 independent draws would put such a tail's limit a fifth off, so the mean of ten fits is judged."""
    case = long_tails.case(number, 11274)
    gaps = long_tails.gaps(case, case.limits()[0], fits_of(case.formula, [case.frame] * 10, **case.options))
    assert np.abs(gaps.mean(axis=0)).max() < 3 * 0.2 / np.sqrt(10)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("recorded", [None, [[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.0, 0.1, 0.5]]])
@pytest.mark.parametrize("count", [3, 300])
def test_a_far_threshold_changes_neither_likelihood_nor_predictions(link, recorded, count):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.normal(size=40), "y": rng.integers(2, 4, 40)})
    sample = sample_of("y ~ x", frame, family="ordinal", link=link, categories=[1, 2, 3], recorded=recorded)
    eta = rng.normal(size=(5, count))
    slopes, upper = rng.normal(0, 0.5, (2, count))

    def values(lowest):
        theta = np.array([slopes, np.resize([lowest, -50.0], count), upper])
        derivatives = sample.likelihood.derivatives(np.zeros(count, int), theta.T.copy())
        family = sample.model.family
        shares = family.probabilities(sample.model.link, eta, theta[1:])
        means = family.mean(sample.model.link, eta, theta[1:], np.arange(3.0))
        return [sample.likelihood.at(0, theta), *derivatives, means, shares]

    for far, near in zip(values(-7000.0), values(-50.0), strict=True):
        np.testing.assert_allclose(far, near, rtol=1e-7, atol=1e-7)


def test_a_point_of_no_weight_does_not_swamp_an_sd():
    draws = np.r_[np.random.default_rng(1).normal(size=999), 200.0][None]
    fits = Fits.collect([Attempt("adaptive", draws, np.r_[np.full(999, 1 / 999), 1e-99])], 1)
    assert fits.summarise(np.exp(fits.draws))["sd"].item() == pytest.approx(np.exp(draws[0, :-1]).std(), rel=1e-3)


def test_the_first_generated_data_sets_agree_with_quadrature():
    for number, answer in enumerate(long_tails.stored()[:40]):
        case = long_tails.case(number)
        assert long_tails.checksum(case) == pytest.approx(answer["checksum"])
        gaps = long_tails.gaps(case, answer["limits"], fits_of(case.formula, case.frame, **case.options))
        assert np.abs(gaps).max() <= 0.35, number


def test_the_quadrature_finds_the_limits_of_a_thin_ridge_with_heavy_tails():
    def log_density(a, b):
        return stats.t.logpdf(a, 3) + stats.norm.logpdf(b, 2 * a, 0.01)

    (lower, upper, sd), _ = quadrature.limits(log_density, [quadrature.line(1e3)] * 2)
    exact = stats.t.ppf(0.975, 3) * np.array([1, 2])
    assert np.abs(np.array([lower + exact, upper - exact]) / sd).max() < quadrature.TOLERANCE


class Echoed(RowLikelihood):
    """A likelihood with a copy of itself, a fifth as high, where every parameter is greater by SHIFT."""

    SHIFT, LOG_HEIGHT = 3.0, np.log(0.2)

    def at(self, r, draws):
        return np.logaddexp(super().at(r, draws), super().at(r, draws - self.SHIFT) + self.LOG_HEIGHT)

    def derivatives(self, which, theta, rough=False):
        """Those of the higher of the two, which lie too far apart to overlap."""
        own, echo = super().derivatives(which, theta), super().derivatives(which, theta - self.SHIFT)
        echo[0][:] += self.LOG_HEIGHT
        nearer = echo[0] > own[0]
        for kept, other in zip(own, echo, strict=True):
            kept[nearer] = other[nearer]
        return own


def test_a_family_that_declares_nothing_is_searched_for_a_second_peak(monkeypatch):
    monkeypatch.setitem(FAMILIES, "bernoulli", replace(FAMILIES["bernoulli"], hazard=Family.hazard))
    frame, options = simulated("bernoulli", 400, seed=1)
    sample = sample_of(
        "y ~ x + z", [frame] * 10, priors={"b": "normal(1.5, 3)", "intercept": "normal(1.5, 3)"}, **options
    )
    plain = engines.solve(sample, EngineOptions(), 1, np.arange(10))
    centred = sample.model.parameters.uncentre(plain.draws.copy(), -sample.means[:1])
    ratios = stats.norm.logpdf(centred + Echoed.SHIFT, 1.5, 3) - stats.norm.logpdf(centred, 1.5, 3)
    share = special.expit(Echoed.LOG_HEIGHT + np.log(np.average(np.exp(ratios.sum(axis=0)), weights=plain.weights)))

    own = sample.likelihood
    vars(sample)["likelihood"] = Echoed(own.sums, own.rows, own.bounds, own.layout)
    fits = engines.solve(sample, EngineOptions(), 1, np.arange(10))
    assert fits.ok.all()
    found = np.add.reduceat(fits.weights * (fits.draws[1] > 2), fits.starts[:-1])
    np.testing.assert_allclose(found, share, atol=4 * np.sqrt(share * (1 - share) / 1000))


@pytest.mark.parametrize(("greatest_slope", "status"), [(np.inf, "ok"), (3.0, "failed")])
def test_chains_that_miss_a_plateau_are_refused(greatest_slope, status):
    case = plateau()
    exact = fits_of(case.formula, case.frame, draws=4000, **case.options)
    weights = exact.weights * (exact.draws[1] < greatest_slope)
    draws = exact.draws.take(np.random.default_rng(1).choice(weights.size, 4000, p=weights / weights.sum()), axis=1)
    chains = Rung(lambda _: Attempt("nuts", draws, np.full(4000, 1 / 4000)))
    records = fits_of(case.formula, [case.frame] * 5, ladder=[chains], **case.options).records
    assert set(records["status"]) == {status}
    assert all(("plateau" in reason) == (status == "failed") for reason in records["reason"])


def test_a_mixture_proposes_points_by_its_own_density():
    parts = [Proposal(np.ones(2), np.eye(2) / 2, 4.0), Proposal(np.zeros(2), np.array([[3.0, 1], [0, 2]]), 4.0)]
    mixture = replace(Mixture.of(parts), shares=np.array([0.3, 0.7])).rounded(2**16)
    u, log_weights = mixture.propose(2**16, 1, 0, 0)
    densities = [stats.multivariate_t(part.centre, part.root @ part.root.T, df=4).pdf(u.T) for part in parts]
    np.testing.assert_allclose(mixture.log_density(u), np.log(mixture.shares @ densities), atol=1e-9)
    weights = np.exp(log_weights - mixture.log_density(u) - (u**2).sum(axis=0) / 2)
    np.testing.assert_allclose(np.average(u, axis=1, weights=weights), 0, atol=4 / np.sqrt(2**14))
    np.testing.assert_allclose(np.cov(u, aweights=weights), np.eye(2), atol=4 * np.sqrt(2 / 2**14))


@pytest.mark.parametrize(
    ("family", "priors"),
    [("gaussian", {"b[z]": "uniform(-2, 5)"}), ("ordinal", {"b[x]": "normal(0, 2, min=0)", "cuts": "normal(0, 3)"})],
)
def test_the_prior_points_follow_the_prior_density_which_integrates_to_one(family, priors):
    """Under any density p, the mean of q / p is 1 for a density q that lies well within it."""
    frame, options = simulated(family, 50, seed=1)
    target = target_of(sample_of("y ~ x + z", frame, priors=priors, **options), cube_root=True)
    u = target.prior_points(0, 100_000, np.random.default_rng(1))
    ratios = np.exp(stats.multivariate_normal(u.mean(axis=1), np.cov(u) / 3).logpdf(u.T) - target.log_prior(0, u))
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / np.sqrt(ratios.size))
    assert ratios.std() < 5


def test_a_negative_binomial_goes_on_falling_where_its_mean_would_overflow():
    likelihood = sample_of("y ~ 1", pd.DataFrame({"y": [3]}), family="negative_binomial").likelihood
    values = likelihood.at(0, np.array([[100.0, 1000.0], [2.0, 2.0]]))
    assert values[1] - values[0] == pytest.approx(-2 * 900)
