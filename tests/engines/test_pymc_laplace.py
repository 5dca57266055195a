import numpy as np
import pytest

from study.engines.pymc_laplace import approximate


def approximated(density, starts):
    with np.errstate(all="ignore"):
        return approximate(density, np.array(starts, float), np.random.default_rng(1))


def test_a_normal_is_found_in_any_units():
    units = np.array([1e-6, 1.0, 1e6])
    mean, covariance = 3 * units, 1e-4 * (0.9 + 0.1 * np.eye(3)) * np.outer(units, units)
    precision = np.linalg.inv(covariance)
    starts = units * np.random.default_rng(0).uniform(-1, 1, (4, 3))
    found = approximated(lambda x: (-(x - mean) @ precision @ (x - mean) / 2, precision @ (mean - x)), starts)
    assert found.centre == pytest.approx(mean, rel=1e-4)
    assert found.root @ found.root.T == pytest.approx(covariance, rel=1e-4)
    assert found.misfit < 0.01


def test_a_skewed_density_is_a_misfit():
    found = approximated(lambda x: ((0.3 * x - np.exp(x)).sum(), 0.3 - np.exp(x)), [[-2, 1], [0, 0], [1, -1]])
    assert found.centre == pytest.approx(np.log(0.3), abs=0.05)
    assert found.misfit > 1


def test_the_search_steps_back_from_a_wall():
    def gamma(x):
        return (49 * np.log(x[0]) - 1000 * x[0], 49 / x - 1000) if x[0] > 0 else (-np.inf, 0 * x)

    assert approximated(gamma, [[0.5], [3], [0.01]]).centre == pytest.approx(0.049, rel=0.01)


@pytest.mark.parametrize(
    "density",
    [
        pytest.param(lambda x: (-((x[0] ** 2 - 1) ** 2), -4 * x * (x**2 - 1)), id="two peaks"),
        pytest.param(lambda x: (x[0], np.ones(1)), id="no peak"),
        pytest.param(lambda x: (-np.inf, np.zeros(1)), id="impossible"),
    ],
)
def test_there_is_no_approximation_without_a_single_peak(density):
    assert approximated(density, [[0.9], [1.2], [-0.8]]) is None
