"""The shipped experiments against their published results, within four combined Monte Carlo errors and the rounding."""

import tomllib

import numpy as np
import pytest
from scipy import stats

import study
from tests.plan.studies import EXPERIMENTS

pytestmark = pytest.mark.validate


def summary(name, tmp_path, replications=None):
    return study.run(EXPERIMENTS / f"{name}.toml", tmp_path, replications, jobs=1).summary


def with_methods(name, *methods):
    spec = tomllib.loads((EXPERIMENTS / f"{name}.toml").read_text())
    return spec | {"methods": {method: spec["methods"][method] for method in methods}}


def assert_agrees(ours, measure, published, error, rounding):
    margin = 4 * np.hypot(ours[f"{measure}_mcse"].item(), error) + rounding
    assert ours[measure].item() == pytest.approx(published, abs=margin)


def test_brown_and_forsythe(tmp_path):
    """Welch's test in B is SciPy's 5.6% over 200,000 replicates; the published 4.7% does not reproduce."""
    found = summary("unequal_variances", tmp_path, 10_000)["equal_means"]
    table = {"A": (4.9, 4.5), "B": (6.7, 5.6), "D": (3.0, 4.9), "E": (14.4, 6.5), "I": (10.8, 5.5)}
    for scenario, percents in table.items():
        for method, percent in zip(("anova", "welch"), percents, strict=True):
            assert_agrees(found.sel({"scenario": scenario, "method": method}), "power", percent / 100, 0.003, 0.0005)


def test_morris_white_and_crowther(tmp_path):
    found = summary("survival", tmp_path, 6000)
    for shape, method, bias, empirical, model, coverage in (
        (1, "exponential", -0.0029, 0.2093, 0.2079, 0.9544),
        (1, "weibull", -0.0032, 0.2094, 0.2080, 0.9544),
        (1, "cox", -0.0021, 0.2091, 0.2080, 0.9544),
        (1.5, "exponential", 0.0494, 0.1381, 0.1539, 0.9600),
        (1.5, "weibull", 0.0048, 0.1516, 0.1541, 0.9556),
        (1.5, "cox", 0.0062, 0.1511, 0.1542, 0.9575),
    ):
        estimand = "weibull_log_hazard_ratio" if method == "weibull" else "log_hazard_ratio"
        ours = found[estimand].sel({"shape": shape, "method": method})
        assert_agrees(ours, "bias", bias, empirical / 40, 5e-5)
        assert_agrees(ours, "empirical_se", empirical, empirical / np.sqrt(2 * 1599), 5e-5)
        assert_agrees(ours, "model_se", model, ours.model_se_mcse.item() * np.sqrt(6000 / 1600), 5e-5)
        assert_agrees(ours, "coverage", coverage, np.sqrt(coverage * (1 - coverage)) / 40, 5e-5)


def test_adjusting_for_a_collider(tmp_path):
    found = summary("collider", tmp_path)["effect"]
    assert found.truth.min() == found.truth.max() == pytest.approx(1)
    for method, row in {"unadjusted": (0, 0.31, 0.86, 0.95, 0.31), "adjusted": (-1.17, 1.18, 0.14, 0, 0.17)}.items():
        ours = found.sel({"method": method})
        for measure, value in zip(("bias", "rmse", "power", "coverage", "empirical_se"), row, strict=True):
            assert_agrees(ours, measure, value, ours[f"{measure}_mcse"].item(), 0.005)


def test_an_ordinal_outcome_in_an_experiment(tmp_path):
    """The probit's row is that of maximum likelihood with the delta method; the published one does not reproduce."""
    found = summary("ordinal_experiment", tmp_path, 4000)["effect"]
    assert abs(found.truth - 1.35).max() < 0.01
    for method, row, replicates in (
        ("difference_in_means", (0, 0.18, 0.97), 1000),
        ("ordered_probit", (0, 0.18, 0.96), 4000),
    ):
        ours = found.sel({"method": method})
        for measure, value in zip(("bias", "rmse", "coverage"), row, strict=True):
            assert_agrees(ours, measure, value, ours[f"{measure}_mcse"].item() * np.sqrt(4000 / replicates), 0.005)


def test_the_globes_estimator_covers_only_if_it_models_misreading(tmp_path):
    coverage = summary("globe", tmp_path, 4000)["water"].coverage
    assert abs(coverage.sel({"method": "models"}) - 0.95).max() < 4 * np.sqrt(0.95 * 0.05 / 4000)
    assert coverage.sel({"method": "ignores"}).max() < 0.9


def test_a_prior_on_the_strength_of_selection_covers_where_one_guess_does_not(tmp_path):
    spec = tomllib.loads((EXPERIMENTS / "selection_unsure.toml").read_text(encoding="utf-8"))
    shares = study.run(spec | {"grid": {"n": [300]}}, tmp_path, 150, jobs=1).summary["shares"]
    error = np.sqrt(0.95 * 0.05 / 150)
    assert shares.n_failed.max() == 0
    assert abs(shares.coverage.sel({"method": "unsure"}) - 0.95).max() < 4 * error
    assert shares.coverage.sel({"method": "best_guess", "category": 4}) < 0.95 - 4 * error  # the neutral vote


def test_repeated_votes_cover_only_with_a_random_intercept(tmp_path):
    found = summary("repeated_votes", tmp_path, 500)
    for each in found.values():
        assert abs(each.coverage.sel({"method": "random_intercept"}) - 0.95).max() < 4 * np.sqrt(0.95 * 0.05 / 500)
        assert each.n_failed.max() == 0
    for name in ("mean_vote", "sex_gap"):
        assert found[name].coverage.sel({"method": "ignores_people", "between": 1.5}).max() < 0.88


def test_barr_levy_scheepers_and_tily(tmp_path):
    """Their rates are of |t| against the normal at 10%. They are matched within 0.02 by ML; REML's are lower."""
    table = {  # the size and the power with 12 items, and with 24
        "maximal_ml": [[0.143, 0.394], [0.120, 0.490]],
        "intercepts_only_ml": [[0.193, 0.447], [0.189, 0.563]],
    }
    results = study.run(with_methods("subjects_and_items", *table), tmp_path, 4000, jobs=1)
    assert results.summary["condition"].n_failed.max() == 0
    found = results.replicates["condition"]
    rejected = (abs(found.estimate / found.sd) > stats.norm.ppf(0.95)).mean("replicate")
    for method, published in table.items():
        ours = rejected.sel({"method": method}).squeeze().transpose("items", "effect")
        assert ours.values == pytest.approx(np.array(published), abs=0.02)


def test_a_balanced_cluster_trial_has_its_size_with_few_clusters(tmp_path):
    spec = with_methods("cluster_trial", "reml")
    spec["grid"]["effect"] = [0]
    found = study.run(spec, tmp_path, 6000, jobs=1).summary["treatment"]
    assert found.n.values.tolist() == [6, 8, 12]
    assert found.n_failed.max() == 0
    assert abs(found.power - 0.05).max() < 4 * np.sqrt(0.05 * 0.95 / 6000)
