import numpy as np
import pytest
from scipy import stats

from study.distributions.categorical import draw_category, draw_ordinal, ordinal_shares, stratify
from tests.processes import draw

RNG = np.random.default_rng(3)
U, SIZES, CHANCES = RNG.random(3000), 10 ** RNG.uniform(-3, 7, 3000), RNG.beta(0.4, 0.4, 3000)


def test_counts_of_every_size_match_scipy():
    trials, shapes = np.floor(SIZES), 10 ** (4 * CHANCES - 1.5)
    assert np.array_equal(draw("poisson", U, SIZES), stats.poisson(SIZES).ppf(U))
    assert np.array_equal(draw("binomial", U, trials, CHANCES), stats.binom(trials, CHANCES).ppf(U))
    assert np.array_equal(
        draw("negative_binomial", U, SIZES, shapes), stats.nbinom(shapes, shapes / (shapes + SIZES)).ppf(U)
    )
    assert np.array_equal(draw("bernoulli", U, CHANCES), stats.bernoulli(CHANCES).ppf(U))


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [
        ("poisson", [0], 0),
        ("binomial", [9, 1], 9),
        ("binomial", [9, 0], 0),
        ("binomial", [0, 0.5], 0),
        ("negative_binomial", [0, 2], 0),
    ],
)
def test_degenerate_counts_are_constant(name, arguments, value):
    assert (draw(name, np.array([2.0**-52, 0.5, 1 - 2.0**-52]), *arguments) == value).all()


def test_the_poisson_series_never_lands_on_the_wrong_side_of_a_step():
    means = 10 ** (1.3 + 3 * U)
    counts = np.floor(means + np.sqrt(means) * (8 * CHANCES - 4))
    below, upto = stats.poisson(means).cdf([counts - 1, counts])
    for share in (1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.97, 0.99, 0.997, 0.999, 0.9999):
        assert np.array_equal(draw("poisson", below + share * (upto - below), means), counts)


def test_the_largest_uniform_gives_a_count_in_the_tail():
    assert 20 < draw("poisson", np.array([1 - 2.0**-52]), 3)[0] < 30


@pytest.mark.parametrize(
    ("link", "peer"), [("logit", stats.logistic), ("probit", stats.norm), ("cloglog", stats.gumbel_l)]
)
def test_ordinal_draws_invert_their_cumulative_probabilities(link, peer):
    eta, fixed = 3 * CHANCES - 1, np.array([-1, 0.2, 0.2, 1, 2.5])
    for cuts in (fixed, fixed[:, None] * (1 + CHANCES)):
        below = peer.cdf(cuts.reshape(5, -1) - eta)
        assert np.array_equal(draw_ordinal(U, eta, cuts, link=link), (below < U).sum(axis=0))
        np.testing.assert_allclose(ordinal_shares(eta, cuts, link=link).cumsum(axis=0)[:-1], below, atol=1e-14)


@pytest.mark.parametrize("count", [1, 2, 7, 200])
def test_an_even_grid_of_uniforms_gives_each_category_its_share(count):
    sizes = np.arange(count) % 5 + (count == 1)
    u = (np.arange(sizes.sum()) + 0.5) / sizes.sum()
    assert np.array_equal(np.bincount(draw_category(u, sizes / sizes.sum()).astype(int), minlength=count), sizes)


def test_stratified_uniforms_take_every_order_equally_often():
    blocks = 24_000
    ranks = (stratify(np.random.default_rng(4).random(4 * blocks), np.arange(blocks + 1) * 4) * 4).astype(int)
    orders, counts = np.unique(ranks.reshape(-1, 4), axis=0, return_counts=True)
    assert (np.sort(orders, axis=1) == np.arange(4)).all()
    assert len(orders) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("name", ["binomial", "negative_binomial"])
def test_large_counts_whose_arguments_differ_by_row_match_scipy(name):
    rng = np.random.default_rng(8)
    u, size = stats.norm.cdf(rng.normal(0, 1.5, 5000)), 10 ** rng.uniform(1, 5.3, 5000)
    if name == "binomial":
        arguments = np.rint(size), rng.uniform(0, 1, u.size)
        peer = stats.binom(*arguments)
    else:
        arguments = size, 10 ** rng.uniform(-1, 3, u.size)
        peer = stats.nbinom(arguments[1], arguments[1] / (arguments[1] + size))
    found = draw(name, u, *arguments)
    assert ((peer.cdf(found - 1) < u + 1e-9) & (u - 1e-9 <= peer.cdf(found))).all()
    assert np.array_equal(draw(name, u[5:70], *(each[5:70] for each in arguments)), found[5:70])
