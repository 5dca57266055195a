import numpy as np
import pytest
from scipy import stats

from study.inference.options import EngineOptions
from study.pymc import user_target
from study.pymc.compiling import quietly
from study.pymc.translate import Unsupported
from study.pymc.user_target import climb_model, form_of

SHARES = [0.025, 0.5, 0.975]
ALLOWED = 3 * 2.67 / np.sqrt(1000)  # three times the error of a limit from 1,000 draws, in SDs
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@pytest.fixture
def pm():
    with quietly():
        import pymc

        yield pymc


def climbed(model, *names):
    return climb_model(model, lambda draws: {name: draws[name] for name in names}, EngineOptions(), 1, 0)


def grid_limits(values, log_density):
    weights = np.exp(log_density - log_density.max())
    return np.interp(SHARES, (np.cumsum(weights) - weights / 2) / weights.sum(), values)


def test_models_of_one_form_each_get_their_own_conjugate_posterior(pm, monkeypatch):
    monkeypatch.setattr(user_target, "_forms", {})
    for seed in range(3):
        rng = np.random.default_rng(seed)
        group = rng.integers(0, 3, 40)
        y = rng.poisson(1.0 + group + seed)
        with pm.Model(coords={"group": list("abc")}) as model:
            rates = pm.Gamma("rates", 2.5 + seed, 0.7, dims="group")
            pm.Poisson("y", rates[pm.Data("which", group)], observed=y)
            pm.Deterministic("last", 3 * rates[2])
            pm.Deterministic("is_high", rates[0] > 1.3 + seed)
        draws, _ = climbed(model, "rates", "last", "is_high")
        exact = stats.gamma(2.5 + seed + np.bincount(group, y), scale=1 / (0.7 + np.bincount(group)))
        gaps = np.quantile(draws["rates"], SHARES, axis=0) - exact.ppf(np.c_[SHARES])
        assert (abs(gaps) < ALLOWED * exact.std()).all()
        assert draws["last"] == pytest.approx(3 * draws["rates"][:, 2])
        assert draws["is_high"].mean() == pytest.approx(exact.sf(1.3 + seed)[0], abs=3 * 0.5 / np.sqrt(1000))
    assert len(user_target._forms) == 1


def test_a_normal_prior_may_have_an_unknown_mean(pm):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", pm.Normal("mu", 1, 3), [4, 4]), 5, observed=[11.0, 11.0])
    covariance = np.linalg.inv(np.linalg.inv(9 + 16 * np.eye(2)) + np.eye(2) / 25)
    exact = stats.norm(1 + covariance[0].sum() * 10 / 25, np.sqrt(covariance[0, 0]))
    found = np.quantile(climbed(model, "a")[0]["a"][:, 0], SHARES)
    assert found == pytest.approx(exact.ppf(SHARES), abs=ALLOWED * exact.std())


def test_both_peaks_get_their_share(pm):
    y = np.random.default_rng(1).normal(9, 1, 30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 1, 2) ** 2, 1, observed=y)
    root = climbed(model, "root")[0]["root"]
    assert (root < 0).mean() == pytest.approx(1 / (1 + np.exp(np.sqrt(y.mean()) / 2)), abs=3 * 0.4 / np.sqrt(1000))


def test_every_prior_is_that_of_pymc(pm):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("normal", 0.3, 3), 1, observed=np.zeros(3))
        pm.HalfNormal("half_normal", 3)
        pm.TruncatedNormal("truncated", 0.3, 3, lower=-1, upper=4)
        pm.TruncatedNormal("below", 0.3, 3, upper=4)
        pm.LogNormal("lognormal", 0.3, 3)
        pm.StudentT("student", nu=4, mu=0.3, sigma=3)
        pm.HalfStudentT("half_student", nu=4, sigma=3)
        pm.Cauchy("cauchy", 0.3, 3)
        pm.HalfCauchy("half_cauchy", 3)
        pm.Uniform("uniform", -1, 3)
        pm.Exponential("exponential", 3)
        pm.Gamma("gamma", 4, 3)
        pm.Beta("beta", 4, 3)
    form, known = form_of(model)
    points = np.array([-0.5, 0.2, 0.9, 3.5, 5])
    for variable, ours in zip(model.free_RVs, form.target(known).distributions, strict=True):
        theirs = pm.logp(variable, points).eval(mode="FAST_COMPILE")
        assert ours.log_density(points) == pytest.approx(theirs, abs=1e-5), variable.name


@pytest.mark.parametrize(
    "prior",
    [
        lambda pm: pm.Normal("a", 0, pm.Normal("tau"), shape=2),
        lambda pm: pm.Gamma("a", 2, pm.HalfNormal("tau"), shape=2),
        lambda pm: pm.Flat("a", shape=2),
        lambda pm: pm.Poisson("a", 3, shape=2),
        lambda pm: pm.Dirichlet("a", np.ones(2)),
        lambda pm: pm.Normal("a", shape=2, transform=pm.distributions.transforms.ordered),
        lambda pm: pm.Normal("a", shape=2, default_transform=pm.distributions.transforms.log),
        lambda pm: pm.Uniform("a", 0, 3, shape=2, default_transform=pm.distributions.transforms.Interval(0, 1)),
        lambda pm: pm.Normal("a", shape=21)[:2],
        lambda pm: pm.math.cumsum(pm.Normal("a", shape=2)),
    ],
)
def test_what_the_ladder_cannot_honour_is_left_to_chains(pm, prior):
    with pm.Model() as model:
        pm.Normal("y", prior(pm), 1, observed=np.zeros(2))
    with pytest.raises(Unsupported):
        form_of(model)


def test_a_missing_predictor_is_not_taken_for_zero(pm):
    x = np.random.default_rng(1).normal(size=(20, 3))
    for is_missing in (False, True):
        x[0, 0] = np.nan if is_missing else 1.0
        with pm.Model() as model:
            pm.Normal("y", x.copy() @ pm.Normal("b", shape=3), 1, observed=np.ones(20))
        assert bool(climbed(model, "b")[0]) != is_missing


def test_a_mask_may_leave_another_number_of_rows(pm):
    for count in (5, 8):
        y = np.where(np.arange(10) < count, 3.0, -1.0)
        with pm.Model() as model:
            data = pm.Data("data", y)
            pm.Potential("kept", pm.logp(pm.Normal.dist(pm.Normal("mean"), 1), data[data > 0]))
        mean = climbed(model, "mean")[0]["mean"].mean()
        assert mean == pytest.approx(3 * count / (count + 1), abs=3 / np.sqrt(1000 * (count + 1)))


def test_the_gate_covers_what_is_reported(pm):
    with pm.Model() as model:
        mean = pm.Normal("mean")
        pm.Normal("y", mean, 1, observed=np.zeros(3))
        pm.Deterministic("undefined", pm.math.log(mean))
    assert climbed(model, "mean")[0]
    assert not climbed(model, "undefined")[0]
    rng = np.random.default_rng(1)
    weights = np.full(256, 1 / 256)
    assert user_target._reported_error({"few": rng.normal(size=(256, 9))}, weights, EngineOptions()) > 1


@pytest.mark.validate
@pytest.mark.parametrize("is_centred", [False, True])
def test_eight_schools_agree_with_quadrature(pm, is_centred):
    with pm.Model() as model:
        mean = pm.Normal("mu", 0, 5)
        sd = pm.HalfCauchy("tau", 5)
        if is_centred:
            effects = pm.Normal("effects", mean, sd, shape=8)
        else:
            effects = pm.Deterministic("effects", mean + sd * pm.Normal("z", shape=8))
        pm.Normal("y", effects, ERRORS, observed=EFFECTS)
    draws, _ = climbed(model, "mu", "tau", "effects")
    mu = np.linspace(-20, 30, 400)
    tau = (np.arange(2000) + 0.5) / 20
    joint = stats.norm.pdf(EFFECTS, mu[:, None, None], np.hypot(ERRORS, tau[:, None])).prod(axis=2)
    joint *= stats.norm.pdf(mu, 0, 5)[:, None] * stats.cauchy.pdf(tau, 0, 5)
    shrunk = (EFFECTS[0] * tau**2 + mu[:, None] * ERRORS[0] ** 2) / (tau**2 + ERRORS[0] ** 2)
    first = draws["effects"][:, 0]
    assert first.mean() == pytest.approx(np.average(shrunk, weights=joint), abs=3 * first.std() / np.sqrt(1000))
    for name, values, axis in (("mu", mu, 1), ("tau", tau, 0)):
        exact = grid_limits(values, np.log(joint.sum(axis=axis)))
        assert np.quantile(draws[name], SHARES) == pytest.approx(exact, abs=ALLOWED * draws[name].std())


@pytest.mark.validate
def test_censoring_mixtures_and_potentials_agree_with_quadrature(pm):
    rng = np.random.default_rng(1)
    y, z, x = rng.normal(0.5, 1, (3, 40))
    with pm.Model() as model:
        a = pm.Normal("a", 0, 3)
        pm.Censored("y", pm.Normal.dist(a, 1), lower=None, upper=1, observed=np.minimum(y, 1))
        pm.NormalMixture("z", w=[0.3, 0.7], mu=pm.math.stack([-a, a]), sigma=1, observed=z)
        pm.Potential("probit", pm.math.log(pm.math.invprobit(a * x)).sum() - abs(a) ** 3)
    grid = np.linspace(-2, 3, 2000)
    a = grid[:, None]
    rows = np.where(y < 1, stats.norm.logpdf(y, a), stats.norm.logsf(1, a)) + stats.norm.logcdf(a * x)
    rows += np.log(0.3 * stats.norm.pdf(z, -a) + 0.7 * stats.norm.pdf(z, a))
    exact = grid_limits(grid, rows.sum(axis=1) - abs(grid) ** 3 + stats.norm.logpdf(grid, 0, 3))
    draws = climbed(model, "a")[0]["a"]
    assert np.quantile(draws, SHARES) == pytest.approx(exact, abs=ALLOWED * draws.std())
