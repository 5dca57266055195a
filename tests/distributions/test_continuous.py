import numpy as np
import pytest
from scipy import integrate, stats

from study.distributions.continuous import CONTINUOUS
from study.distributions.univariate import Univariate
from study.errors import StudyError
from study.expressions.draws import DISTRIBUTIONS
from tests.processes import draw

CASES = {
    "normal": ((23, 2), stats.norm(23, 2)),
    "lognormal": ((0.3, 0.6), stats.lognorm(0.6, scale=np.exp(0.3))),
    "student_t": ((3.5, 1, 2), stats.t(3.5, 1, 2)),
    "cauchy": ((1, 2), stats.cauchy(1, 2)),
    "uniform": ((-1, 4), stats.uniform(-1, 5)),
    "half_normal": ((2,), stats.halfnorm(scale=2)),
    "exponential": ((0.1,), stats.expon(scale=10)),
    "gamma": ((2.5, 4), stats.gamma(2.5, scale=0.25)),
    "beta": ((0.7, 3), stats.beta(0.7, 3)),
    "weibull": ((1.5, 3), stats.weibull_min(1.5, scale=3)),
}
U = np.concatenate([[1e-12, 1e-6], np.linspace(0.001, 0.999, 101), [1 - 1e-6]])
each = pytest.mark.parametrize("name", CONTINUOUS)


def frozen(name, *limits):
    return Univariate(name, dict(zip(CONTINUOUS[name].domains, CASES[name][0], strict=True)), *limits)


@each
def test_quantiles_and_means_match_scipy(name):
    arguments, peer = CASES[name]
    np.testing.assert_allclose(draw(name, U, *arguments), peer.ppf(U), rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(DISTRIBUTIONS[name].mean(*arguments), peer.mean())


@each
def test_density_derivatives_and_cdf_match_scipy(name):
    prior, peer = frozen(name), CASES[name][1]
    x = peer.ppf(np.linspace(0.05, 0.95, 12)).reshape(3, 4)
    np.testing.assert_allclose(prior.log_density(x), peer.logpdf(x), atol=1e-11)
    np.testing.assert_allclose(prior.cdf(x), peer.cdf(x), rtol=1e-10)
    step = 1e-3 * np.abs(x).min()
    left, middle, right = (peer.logpdf(x + k * step) for k in (-1, 0, 1))
    first, second = prior.derivatives(x)
    np.testing.assert_allclose(first, (right - left) / (2 * step), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(second, (right - 2 * middle + left) / step**2, rtol=1e-4, atol=1e-6)
    assert prior.log_density([prior.lower - 1, prior.upper + 1]).tolist() == [-np.inf, -np.inf]
    assert np.isnan(prior.log_density(np.nan))


@each
@pytest.mark.parametrize(("low", "high"), [(0.1, 0.6), (0.7, 1), (0, 0.01), (0.9999, 0.99999), (0.5, 0.50001)])
def test_truncation_rescales_the_distribution(name, low, high):
    peer = CASES[name][1]
    prior, u = frozen(name, *peer.ppf([low, high])), U[2:-1]
    x = prior.quantile(u)
    np.testing.assert_allclose((peer.cdf(x) - low) / (high - low), u, atol=1e-6)
    np.testing.assert_allclose(prior.cdf(x), u, atol=1e-6)
    np.testing.assert_allclose(prior.log_density(x), peer.logpdf(x) - np.log(high - low), atol=1e-7)


@pytest.mark.parametrize(("low", "high"), [(8, np.inf), (24, 26), (40, np.inf), (-np.inf, -300), (-1, 60)])
def test_a_normal_is_truncated_rightly_far_out_in_its_tails(low, high):
    np.testing.assert_allclose(
        draw("normal", U, 0, 1, low, high), stats.truncnorm(low, high).ppf(U), rtol=3e-9, atol=1e-9
    )
    prior = Univariate("normal", {"mean": 0, "sd": 1}, low, high)
    assert integrate.quad(lambda x: np.exp(prior.log_density(x)), *prior.quantile([1e-12, 1 - 1e-12]))[
        0
    ] == pytest.approx(1)


def test_each_row_has_its_own_side_of_the_truncation():
    means = np.linspace(-60, 60, U.size)
    expected = stats.truncnorm(-1 - means, 1 - means, means).ppf(U)
    np.testing.assert_allclose(draw("normal", U, means, 1, -1, 1), expected, atol=1e-7)
    np.testing.assert_allclose(draw("lognormal", U, means, 1, 1 / np.e, np.e), np.exp(expected), rtol=1e-7)


def test_an_exponential_forgets_how_far_out_it_starts():
    np.testing.assert_allclose(draw("exponential", U, 1, 5000, np.inf) - 5000, stats.expon.ppf(U), atol=1e-9)


@pytest.mark.parametrize("name", ["gamma", "beta", "student_t"])
@pytest.mark.parametrize("varying", [False, True])
def test_shapes_of_every_size_match_scipy(name, varying):
    rng = np.random.default_rng(1)
    for _ in range(2 if varying else 25):
        u = stats.norm.cdf(rng.normal(0, 1.8, 3000).clip(-7, 7))
        a, b = 10 ** rng.uniform(-1.3, 4, (2, u.size) if varying else 2)
        peers = {
            "gamma": (stats.gamma(a), (a, 1)),
            "beta": (stats.beta(a, b), (a, b)),
            "student_t": (stats.t(a), (a, 0, 1)),
        }
        peer, arguments = peers[name]
        x = draw(name, u, *arguments)
        scores = np.where(u < 0.5, stats.norm.ppf(peer.cdf(x)), stats.norm.isf(peer.sf(x)))
        representable = (x > 1e-290) & (x < 1 - 1e-7) if name == "beta" else np.abs(x) < 1e100
        np.testing.assert_allclose(scores[representable], stats.norm.ppf(u)[representable], rtol=0, atol=1e-7)


def test_a_beta_never_reaches_the_ends_that_a_beta_model_refuses():
    x = draw("beta", U, 0.001, 0.001)
    assert ((x > 0) & (x < 1)).all()


@each
@pytest.mark.parametrize("truncated", [False, True])
def test_a_rows_bits_do_not_depend_on_the_rows_beside_it(name, truncated):
    rng = np.random.default_rng(2)
    (first, *rest), peer = CASES[name]
    limits = peer.ppf([0.1, 0.8]) if truncated else ()
    u = rng.random(301)
    for own in (first * rng.uniform(0.9, 1.1, u.size), first):
        whole = draw(name, u, own, *rest, *limits)
        for part in (slice(0, 1), slice(3, 40), slice(100, 299)):
            assert np.array_equal(draw(name, u[part], own[part] if np.ndim(own) else own, *rest, *limits), whole[part])


def test_only_the_rows_with_a_bad_argument_are_nan():
    assert np.isnan(draw("normal", np.full(3, 0.4), 0, [1, -1, np.nan])).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("name", "arguments", "limits"),
    [
        ("normal", {"mean": 0, "sd": 0}, ()),
        ("beta", {"a": 1, "b": 1}, (2, 3)),
        ("uniform", {"lower": 1, "upper": 1}, ()),
    ],
)
def test_a_prior_without_a_density_is_refused(name, arguments, limits):
    with pytest.raises(StudyError, match=name):
        Univariate(name, arguments, *limits)


def test_a_normal_truncated_at_zero_is_a_half_normal():
    prior = Univariate("normal", {"mean": 0, "sd": 2}).truncated(0, np.inf)
    assert str(prior) == "normal(0, 2, min=0)"
    np.testing.assert_allclose(prior.log_density([0, 1, 5]), stats.halfnorm(scale=2).logpdf([0, 1, 5]))


def test_a_tail_is_left_out_of_a_truncation_only_where_it_changes_nothing():
    u = stats.norm.cdf(np.linspace(-7.5, 7.5, 301))
    for limit in np.linspace(5, 11, 13):
        expected = stats.truncnorm(-limit, 20).ppf(u[:150])
        np.testing.assert_allclose(draw("normal", u[:150], 0, 1, -limit, 20), expected, rtol=3e-9)
        expected = -stats.truncnorm(-limit, 20).ppf(1 - u[151:])
        np.testing.assert_allclose(draw("normal", u[151:], 0, 1, -20, limit), expected, rtol=3e-9)
