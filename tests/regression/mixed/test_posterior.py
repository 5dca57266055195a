"""`auto` with several group terms or with slopes."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import study
from study.fitted.bound_data import bind_keywords
from study.inference.fits import Attempt
from study.inference.options import EngineOptions
from study.regression.formula import Format1Formula
from study.regression.mixed.posterior.chains import _Density
from study.regression.mixed.posterior.joint import Joint
from study.regression.mixed.posterior.lattice import lattice
from study.regression.mixed.structure import grouping_of
from study.regression.target import target_of
from tests.blocks import fits_of, sample_of, simulated
from tests.reference.multilevel import CASES, gaps_of

MISREAD = [[0.9, 0.1], [0.2, 0.8]]


@pytest.fixture
def no_chains(monkeypatch):
    monkeypatch.setattr("study.methods.engines._by_chains", lambda joint: Attempt("nuts", reason="it came to chains"))


@pytest.mark.parametrize(("size", "width", "noise"), [(3, 1, 0.1), (8, 1, 0.002), (25, 2, 0.03), (64, 3, 0.1)])
def test_a_lattice_is_unbiased_and_soon_precise(size, width, noise):
    def skewed(x):
        return stats.norm.pdf(x, 0, 1.5) * special.expit(2 * x + 1)

    rule = lattice(size, width, np.float64)
    values = (np.exp(rule.log_weights) * skewed(rule.nodes + 0.8).prod(axis=1)).sum(axis=0)[: rule.shifts]
    values /= integrate.quad(skewed, -20, 20)[0] ** width
    assert values.mean() == pytest.approx(1, abs=3e-3)
    assert values.std() < noise


@pytest.mark.usefixtures("no_chains")
@pytest.mark.parametrize("case", [CASES[k] for k in (3, 7, 16, 18)], ids=lambda case: case.name)
def test_limits_agree_with_pymc(case):
    assert abs(gaps_of(case)).max() < 0.35


@pytest.mark.usefixtures("no_chains")
def test_a_slope_on_its_bound_and_nested_sds_agree_with_a_grid():
    """The design is balanced and x is centred within groups, so the likelihood reads only four sums of squares."""
    rng, (a, b, x) = np.random.default_rng(2), np.indices((6, 3, 2))
    y = rng.normal(size=(6, 1, 1)) + 0.7 * rng.normal(size=(6, 3, 1)) + rng.normal(size=x.shape) - 0.2 * (x - 0.5)
    frame = pd.DataFrame({"a": a.ravel(), "b": b.ravel(), "x": x.ravel() - 0.5, "y": y.ravel()})
    priors = {"intercept": "normal(0, 2)", "b": "half_normal(1)", "sigma": "exponential(1)", "sd": "exponential(1)"}
    found = study.fit("y ~ x + (1 | a/b)", frame, priors=priors, seed=1).summary()[1:]
    axes = [(np.arange(56) + 0.5) / 56 * top for top in (1.8, 2.4, 6.0, 3.0)]
    slope, sigma, outer, inner = np.meshgrid(*axes, indexing="ij", sparse=True)
    cells, tops, differences = y.mean(axis=2), y.mean(axis=(1, 2)), np.diff(y).ravel()
    middle, upper = sigma**2 + 2 * inner**2, sigma**2 + 2 * inner**2 + 6 * outer**2
    strata = [
        (18, (differences @ differences - 2 * slope * differences.sum() + 18 * slope**2) / 2, sigma**2),
        (12, 2 * ((cells - tops[:, None]) ** 2).sum(), middle),
        (5, 6 * ((tops - y.mean()) ** 2).sum(), upper),
        (1, 36 * y.mean() ** 2, upper + 36 * 4),
    ]
    mass = np.exp(
        -sum(df * np.log(v) + squares / v for df, squares, v in strata) / 2 - slope**2 / 2 - sigma - outer - inner
    )
    for j, axis in enumerate(axes):
        shares = np.cumsum(np.r_[0, mass.sum(axis=tuple({0, 1, 2, 3} - {j}))]) / mass.sum()
        expected = np.interp([0.025, 0.5, 0.975], shares, np.r_[0, axis + axis[0]])
        np.testing.assert_allclose(found.iloc[j][["lower", "median", "upper"]], expected, atol=0.15 * found.sd.iloc[j])


def test_a_replicate_does_not_depend_on_its_block():
    frames = [CASES[k].frame() for k in (14, 15)]
    both, alone = (fits_of(CASES[14].formula, frames[k:], first=k, **CASES[14].options) for k in (0, 1))
    np.testing.assert_array_equal(both.draws[:, both.starts[1] :], alone.draws)


def test_the_chains_density_and_its_gradient():
    frame, options = simulated("bernoulli", 60, seed=1, groups=5)
    sample = sample_of("y ~ x + (x + z | g) + (1 | m)", frame, recorded=MISREAD, center_priors=False, **options)
    joint = Joint(target_of(sample), 0, grouping_of(sample), EngineOptions(), 0, 0)
    density, (u, z) = _Density(joint), np.split(np.random.default_rng(0).normal(0, 0.5, 9 + 15 + 8), [9])

    def by_scipy(z):
        theta = joint.draws(u[:, None].copy())[:, 0]
        correlations = np.eye(3)
        correlations[np.tril_indices(3, -1)] = correlations[np.triu_indices(3, 1)] = theta[6:]
        effects = z[:15].reshape(5, 3) @ np.linalg.cholesky(correlations).T * theta[2:5]
        eta = theta[0] + theta[1] * frame.x + (effects[frame.g] * np.c_[np.ones(60), frame.x, frame.z]).sum(axis=1)
        chance = 0.1 + 0.7 * special.expit(eta + theta[5] * z[15:][frame.m - 1])
        return stats.bernoulli.logpmf(frame.y, chance).sum() - z @ z / 2

    assert density(u, z)[0] - density(u, -z / 2)[0] == pytest.approx(by_scipy(z) - by_scipy(-z / 2))
    density.scale_at(u)
    steps = 1e-5 * np.diag(np.r_[density._units, np.ones(z.size)])
    slopes = [density(u + step[:9], z + step[9:])[0] - density(u - step[:9], z - step[9:])[0] for step in steps]
    np.testing.assert_allclose(density(u, z)[1], np.array(slopes) / 2e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "recorded"),
    [("bernoulli", [1, 0.2]), ("binomial", [[0.9, 0.1], [0.1, 0.3]]), ("ordinal", [1, 1, 0.5, 1, 1])],
)
def test_selection_on_the_outcome_is_refused_with_group_terms(family, recorded):
    frame, options = simulated(family, 60, seed=1, groups=5)
    with pytest.raises(study.StudyError, match=r"(?s)recorded.*also selects groups.*cluster\(g\)"):
        study.fit("y ~ x + (1 | g)", frame, recorded=recorded, **options)
    assert bind_keywords(Format1Formula("y ~ x + (1 | g)"), frame, options | {"recorded": recorded}).model.groups


@pytest.mark.usefixtures("no_chains")
def test_effects_that_fit_the_outcome_exactly_leave_no_posterior():
    frame = CASES[8].frame()
    with pytest.raises(study.StudyError, match="fits the outcome exactly"):
        study.fit(CASES[8].formula, frame.assign(y=frame.a**2 - frame.b + frame.x))
    assert target_of(sample_of(CASES[8].formula, frame)).why_improper(0) is None


def test_laplace_is_refused_with_the_remedy():
    with pytest.raises(study.StudyError, match="'auto'"):
        study.fit(CASES[8].formula, CASES[8].frame(), engine="laplace")
