import numpy as np
import pytest
from scipy import stats

from study.posterior.summary import describe_block, quantile_errors

PROBABILITIES = np.array([0.025, 0.5, 0.975])


@pytest.mark.parametrize(
    "shape", [stats.norm(1e6, 1), stats.cauchy(), stats.lognorm(4), stats.beta(0.1, 3), stats.binom(4, 0.3)]
)
@pytest.mark.parametrize("size", [40, 4096])
def test_each_quantile_has_its_share_of_the_weight_below_it(shape, size):
    rng = np.random.default_rng(size)
    x, weights = shape.rvs(size, random_state=rng).astype(float), rng.dirichlet(np.full(size, 3.0))
    mean, sd, *quantiles = describe_block(x[None], weights, np.array([0, size]), PROBABILITIES)[0, 0]
    assert mean == pytest.approx(weights @ x)
    assert sd == pytest.approx(np.sqrt(np.cov(x, aweights=weights, bias=True)))
    slack = 0.5 * np.sqrt(PROBABILITIES * (1 - PROBABILITIES) / size)  # half the draws' own error
    low, high = (
        np.quantile(x, PROBABILITIES + side * slack, weights=weights, method="inverted_cdf") for side in (-1, 1)
    )
    assert np.all((low <= quantiles) & (quantiles <= high))


def test_nan_and_missing_draws_give_nan():
    out = describe_block(np.array([[1.0, np.nan]]), np.full(2, 0.5), np.array([0, 0, 2]), PROBABILITIES)
    assert np.isnan(out).all()


def test_independent_draws_have_the_error_of_their_number():
    errors = quantile_errors(np.random.default_rng(1).normal(size=(400, 4096)), np.full(4096, 1 / 4096), 0.95)
    np.testing.assert_allclose(np.sqrt((errors**2).mean(axis=0) * 4096), 1, rtol=0.07)
