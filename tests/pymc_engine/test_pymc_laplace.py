import numpy as np
import pytest
from scipy import stats

from study.pymc.laplace import find_peaks


def peaks_of(density, starts):
    with np.errstate(all="ignore"):
        return find_peaks(density, np.array(starts, float))


def test_a_normal_is_found_in_any_units():
    units = np.array([1e-6, 1.0, 1e6])
    mean, covariance = 3 * units, 1e-4 * (0.9 + 0.1 * np.eye(3)) * np.outer(units, units)
    precision = np.linalg.inv(covariance)
    starts = units * np.random.default_rng(0).uniform(-1, 1, (4, 3))

    def density(x):
        return -(x - mean) @ precision @ (x - mean) / 2, precision @ (mean - x)

    (found,) = peaks_of(density, starts)
    assert found.centre == pytest.approx(mean, rel=1e-4)
    assert found.root @ found.root.T == pytest.approx(covariance, rel=1e-4)
    assert found.misfit(density, np.random.default_rng(1)) < 0.01


def test_a_skewed_density_is_a_misfit():
    def density(x):
        return (0.3 * x - np.exp(x)).sum(), 0.3 - np.exp(x)

    (found,) = peaks_of(density, [[-2, 1], [0, 0], [1, -1]])
    assert found.centre == pytest.approx(np.log(0.3), abs=0.05)
    assert found.misfit(density, np.random.default_rng(1)) > 1


def test_the_search_steps_back_from_a_wall():
    def gamma(x):
        return (49 * np.log(x[0]) - 1000 * x[0], 49 / x - 1000) if x[0] > 0 else (-np.inf, 0 * x)

    (found,) = peaks_of(gamma, [[0.5], [3], [0.01], [-1]])
    assert found.centre == pytest.approx(0.049, rel=0.01)


def test_peaks_are_ranked_by_their_mass_and_not_their_height():
    means, sds, shares = np.array([-3, 3]), np.array([0.2, 1]), np.array([0.3, 0.7])

    def mixture(x):
        parts = shares * stats.norm.pdf(x, means, sds)
        return np.log(parts.sum()), np.array([parts @ ((means - x) / sds**2) / parts.sum()])

    wide, narrow = peaks_of(mixture, [[-3.1], [-2.8], [2], [4], [-3.3]])
    assert [wide.centre[0], narrow.centre[0]] == pytest.approx([3, -3], abs=0.02)
    assert np.exp(wide.log_mass - narrow.log_mass) == pytest.approx(0.7 / 0.3, rel=0.01)


@pytest.mark.parametrize("density", [lambda x: (x[0], np.ones(1)), lambda x: (-np.inf, np.zeros(1))])
def test_an_endless_slope_and_an_impossible_start_have_no_peak(density):
    assert peaks_of(density, [[0.9], [1.2], [-0.8]]) == []
