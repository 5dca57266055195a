"""The search alone, on measures whose crossings are known in closed form."""

import numpy as np
import pytest
from scipy import special

from study.errors import StudyError
from study.runner.search import Point, Search

Z = special.ndtri(0.975) + special.ndtri(0.8)


def power(shift):
    return special.ndtr(shift - special.ndtri(0.975))


def coverage(n):
    return special.ndtr(1.96 - np.sqrt(n) / 20) - special.ndtr(-1.96 - np.sqrt(n) / 20)


def search(curve, name, measure, target, seed, budget=1_000_000):
    rng, share = np.random.default_rng(seed), measure in ("power", "coverage")

    def point(x, count):
        if share:
            rate = rng.binomial(count, curve(x)) / count
            return Point(x, rate, np.sqrt(rate * (1 - rate) / count), count)
        error = 0.3 * abs(curve(x)) / np.sqrt(count) if name == "n" else 1 / np.sqrt(count)
        return Point(x, rng.normal(curve(x), error), error, count)

    def evaluate(xs, count):
        return [point(x, count) for x in xs]

    return Search(evaluate, name, measure, target, share, float(name == "n"), 0.015, budget, 0.95)


CASES = {
    "n for power": (lambda n: power(0.25 * np.sqrt(n)), "n", "power", 0.8, (20, 400, None), (4 * Z) ** 2),
    "from too small an n": (lambda n: power(0.05 * np.sqrt(n)), "n", "power", 0.8, (10, 20, 4), (20 * Z) ** 2),
    "from too large an n": (lambda n: power(0.5 * np.sqrt(n)), "n", "power", 0.8, (5000, 10000, 4), (2 * Z) ** 2),
    "n for width": (lambda n: 4 / np.sqrt(n), "n", "width", 0.2, (10, 20, 4), 400),
    "n at which coverage is lost": (coverage, "n", "coverage", coverage(700), (10, 20, 4), 700),
    "an effect": (lambda d: power(5 * d), "d", "power", 0.8, (0, 3, None), Z / 5),
    "a steep curve far from zero": (lambda m: power(5 * (m - 100)), "m", "power", 0.8, (100, 102, None), 100 + Z / 5),
    "a falling, bent curve": (lambda x: 5 * np.exp(-x), "x", "bias", 1.0, (-1, 4, None), np.log(5)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_interval_covers_the_crossing(case):
    *question, ends, truth = CASES[case]
    found = [search(*question, seed).solve(*ends) for seed in range(200)]
    assert all(precise for _, precise in found)
    assert max(crossing.upper - crossing.lower for crossing, _ in found) <= max(0.032 * truth, 1)
    covered = np.mean([crossing.lower <= truth <= crossing.upper for crossing, _ in found])
    assert covered > 0.95 - 3.5 * np.sqrt(0.95 * 0.05 / 200)


def test_a_small_budget_gives_a_wider_interval_and_says_so():
    *question, ends, truth = CASES["n for power"]
    limited = search(*question, 0, budget=5000)
    crossing, precise = limited.solve(*ends)
    assert not precise
    assert limited.spent <= 5000
    assert crossing.upper - crossing.lower > 0.03 * truth


@pytest.mark.parametrize("ends", [(10, 20, None), (10, 20, 4)])
def test_a_target_out_of_reach_is_refused(ends):
    with pytest.raises(StudyError, match="does not clearly cross"):
        search(lambda n: 0.05, "n", "power", 0.8, 0).solve(*ends)


def exact_power(effect, tried):
    def evaluate(sizes, replicates):
        tried.extend(sizes)
        powers = power(effect * np.sqrt(sizes))
        return [Point(n, p, np.sqrt(p * (1 - p) / replicates), replicates) for n, p in zip(sizes, powers, strict=True)]

    return Search(evaluate, "n", "power", 0.8, True, 1, 0.015, 10**6, 0.95)


def test_huge_samples_are_tried_only_while_the_power_rises():
    found, _ = exact_power(0.005, []).solve(20, 40, 4)
    assert found.x == pytest.approx((Z / 0.005) ** 2, rel=0.01)
    with pytest.raises(StudyError, match="does not clearly cross"):
        exact_power(0, tried := []).solve(20, 40, 4)
    assert max(tried) < 100_000
