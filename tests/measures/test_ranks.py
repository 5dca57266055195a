import numpy as np
import pytest

from study.measures.ranks import band, counts_below, p_value


@pytest.mark.parametrize("count", [30, 500])
def test_uniform_ranks_leave_the_band_at_its_stated_rate(count):
    lower, upper = band(count, 0.1)
    counts = np.array([counts_below(ranks) for ranks in np.random.default_rng(1).random((8000, count))])
    rate = ((counts < lower) | (counts > upper)).any(axis=1).mean()
    assert 0.08 < rate < 0.1 + 4 * np.sqrt(0.1 * 0.9 / 8000)  # counts are whole, so the band is a little wide


def test_p_is_small_exactly_when_the_band_is_left():
    lower, upper = band(200, 0.3)
    for ranks in np.random.default_rng(2).random((25, 200)):
        counts = counts_below(ranks)
        assert (p_value(ranks) <= 0.3) == ((counts < lower) | (counts > upper)).any()


def test_intervals_that_are_too_narrow_are_found():
    assert p_value(np.random.default_rng(3).beta(0.8, 0.8, 2000)) < 1e-3
    assert p_value(np.zeros(2000)) < 1e-10
