import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.posterior.draws import Chains, Weighted
from tests.reference import FOLDER, data_file

R = json.loads((FOLDER / "draws_summary.json").read_text())


def summarise(draws, x, interval="equal_tailed"):
    """Beside another quantity, which must make no difference."""
    return {name: both[1] for name, both in draws.summarise(np.array([np.exp(x), x]), 0.95, interval).items()}


def test_chains_match_posterior_and_bayestestr():
    x = pd.read_csv(data_file("draws.csv")).sort_values(["chain", "draw"]).theta.to_numpy()
    chains = Chains(np.full(x.size, 1 / x.size), 4)
    ours, hdi = summarise(chains, x), summarise(chains, x, "hdi")
    ours |= {
        "equal_tailed": [ours["lower"], ours["upper"]],
        "hdi": [hdi["lower"], hdi["upper"]],
        "ess_bulk": ours["ess"],
        "mcse_q5_q95": chains.quantile_errors(x[None], [0.05, 0.95]).ravel(),
        "p_direction": chains.share(x > 0),
        "share_within_0.1_of_zero": chains.share(abs(x) <= 0.1),
        "p_above_1": chains.share(x > 1),
        "p_above_1_mcse": chains.mean_error(x > 1),
    }
    for name, expected in R.items():
        assert ours[name] == pytest.approx(expected, abs=1e-8), name


def importance_sample(seed, size=2048):
    """Gamma(4) from a wider gamma, on 8 scrambled Sobol sets."""
    rng = np.random.default_rng(seed)
    u = np.concatenate([stats.qmc.Sobol(2, rng=rng).random(size // 8) for _ in range(8)])
    parts = stats.gamma.ppf(u, 2, scale=1.3)
    weights = np.exp((stats.gamma.logpdf(parts, 2) - stats.gamma.logpdf(parts, 2, scale=1.3)).sum(axis=1))
    return parts.sum(axis=1), Weighted(weights / weights.sum())


def test_weighted_summaries_are_right_and_their_errors_are_the_real_spread():
    samples = [importance_sample(seed) for seed in range(150)]
    table = pd.DataFrame([summarise(draws, x) for x, draws in samples])
    exact = stats.gamma(4)
    truths = {"mean": 4, "sd": 2, "median": exact.median(), "lower": exact.ppf(0.025), "upper": exact.ppf(0.975)}
    for name, truth in truths.items():
        assert table[name].mean() == pytest.approx(truth, abs=0.01)
    for name in (*truths, "mad"):  # the SD of 150 values has an error of 6%
        assert np.sqrt((table[f"mcse_{name}"] ** 2).mean()) / table[name].std() == pytest.approx(1, abs=0.3), name
    assert table.mcse_mean.mean() < 0.2 * 2 / np.sqrt(2048)  # far below the formula for independent draws

    shortest = pd.DataFrame([summarise(draws, x, "hdi") for x, draws in samples])
    for name, truth in (("lower", 0.7125), ("upper", 7.948)):
        assert 0.7 < shortest[f"mcse_{name}"].mean() / np.sqrt(((shortest[name] - truth) ** 2).mean()) < 2


def test_resampling_keeps_the_weights():
    x, draws = importance_sample(0)
    chosen = draws.resample(4000, np.random.default_rng(0))
    assert np.abs(np.bincount(chosen, minlength=x.size) - 4000 * draws.weights).max() < 1
    assert abs(np.corrcoef(chosen, np.arange(4000))[0, 1]) < 4 / np.sqrt(4000)


def test_resampling_does_not_resonate_with_sobol_points():
    points = stats.qmc.Sobol(4, rng=0).random(4096)
    chosen = Weighted(np.full(4096, 1 / 4096)).resample(1024, np.random.default_rng(0))
    assert all(stats.kstest(column, "uniform").pvalue > 0.001 for column in points[chosen].T)
