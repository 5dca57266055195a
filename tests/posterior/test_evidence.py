import math

import numpy as np
import pytest
from scipy import stats

from study.posterior.density import density_at
from study.posterior.draws import Weighted
from study.posterior.evidence import Evidence, against_region

SIZE = 8192
EQUAL = Weighted(np.full(SIZE, 1 / SIZE))


@pytest.mark.parametrize(
    ("distribution", "point"),
    [
        (stats.norm(1e6, 1e-3), 1e6),
        (stats.norm(), 3),
        (stats.expon(), 0),
        (stats.uniform(), 1),
        (stats.beta(8, 4), 0.5),
        (stats.cauchy(), 0),
        (stats.cauchy(), 4),
        (stats.gamma(3), 7),
    ],
)
def test_the_density_at_a_point(distribution, point):
    found = [density_at(distribution.rvs(SIZE, random_state=seed), EQUAL, point) for seed in range(30)]
    logs, errors = np.array([each.log for each in found]), np.array([each.error for each in found])
    assert logs.mean() == pytest.approx(distribution.logpdf(point), abs=0.03 + 3 * logs.std() / np.sqrt(30))
    assert np.sqrt(np.mean(errors**2)) / logs.std() == pytest.approx(1, abs=0.45)  # 30 values: ±13%
    assert not any(each.extrapolated for each in found)


@pytest.mark.parametrize("seed", range(5))
def test_the_density_holds_through_the_tail_and_beyond_the_draws(seed):
    x = stats.t(30).rvs(SIZE, random_state=seed) * 1.2
    weights = stats.norm.pdf(x) / stats.t(30, scale=1.2).pdf(x)
    for point in np.arange(-14, 14, 0.5):
        found = density_at(x, Weighted(weights / weights.sum()), point)
        allowed = 0.03 * point**2 if found.extrapolated else 5 * found.error + 0.01
        assert found.log == pytest.approx(stats.norm.logpdf(point), abs=allowed)
        assert found.extrapolated or abs(point) < 9


@pytest.mark.parametrize(
    ("factor", "scale", "words"),
    [
        (2, "jeffreys", "anecdotal evidence against"),
        (1 / 15, "jeffreys", "strong evidence for"),
        (15, "raftery", "positive evidence against"),
        (120, "jeffreys", "extreme evidence against"),
        (120, "raftery", "strong evidence against"),
    ],
)
def test_wording(factor, scale, words):
    assert Evidence(math.log(factor), 0).wording(scale) == f"{words} the null"


@pytest.mark.parametrize("region", [(-1, 1), (2, 3), (6, 7), (-7, -6), (-6, 7), (-np.inf, -8), (-8, np.inf)])
def test_odds_against_a_region_near_or_far(region):
    x = stats.norm.ppf((np.random.default_rng(0).permutation(SIZE) + 0.5) / SIZE)
    outside = stats.norm.cdf(region[0]) + stats.norm.sf(region[1])
    expected = np.log(outside / np.diff(stats.norm.cdf(region)).item() / 4)
    assert against_region(x, EQUAL, region, 0.2, 0).log == pytest.approx(expected, abs=0.02)
