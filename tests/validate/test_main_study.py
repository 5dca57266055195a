"""The selection-bias study against an independent script, and its cures."""

import numpy as np
import pandas as pd
import pytest

import study
from tests.plan.studies import EXPERIMENTS, THERMAL, edited
from tests.reference import FOLDER, data_file

pytestmark = pytest.mark.validate

REFERENCE = pd.read_csv(FOLDER / "selection_bias.csv")
THREE = edited(THERMAL, estimands__mean_vote__at__T=[16, 23, 30], estimands__vote_shares=None)


def summary(spec, tmp_path, replications=None, **options):
    results = study.run(spec, tmp_path, replications, jobs=1, **options)
    assert (results.fits.status == "ok").all()
    return results.summary


def test_bias_coverage_and_width_match_the_reference(tmp_path):
    found = summary(EXPERIMENTS / "selection_bias.toml", tmp_path)
    for row in REFERENCE.itertuples():
        place = {"selection": row.selection, "n": row.n} | ({} if np.isnan(row.T) else {"T": row.T})
        ours = found[row.estimand].sel(place).squeeze()
        ours = pd.Series({name: values.item() for name, values in ours.items()})
        assert ours.truth == pytest.approx(row.truth, abs=1e-6)
        assert ours.bias == pytest.approx(row.bias, abs=4 * np.hypot(ours.bias_mcse, row.bias_mcse))
        counts = np.array([int(ours.n_ok), row.replications])
        pooled = np.average([ours.coverage, row.coverage], weights=counts)
        assert ours.coverage == pytest.approx(row.coverage, abs=4 * np.sqrt(pooled * (1 - pooled) * (1 / counts).sum()))
        assert ours.width == pytest.approx(row.width, rel=0.015)


@pytest.mark.parametrize(("size", "n"), [(1_000_000, 10_000), (4000, 2000)])
def test_random_samples_of_a_finite_population_cover(tmp_path, size, n):
    spec = edited(THREE, population__size=size, grid__n=[n], selection__extremes=None)
    for found in summary(spec, tmp_path, 3000).values():
        assert abs(found.coverage - 0.95).max() < 4 * np.sqrt(0.95 * 0.05 / 3000)


@pytest.mark.parametrize("response", [THERMAL["parameters"]["response"], [0.15, 0.2, 0.25, 0.35, 0.6, 0.85, 1]])
def test_both_cures_cover_where_the_naive_model_does_not(tmp_path, response):
    naive = THERMAL["methods"]["ordinal"]
    methods = {"weighted": naive | {"weights": "1 / lookup(V, response)"}, "aware": naive | {"recorded": "response"}}
    spec = edited(THREE, parameters__response=response, grid__n=[10_000], selection__random=None)
    assert summary(spec, tmp_path, 300)["mean_vote"].coverage.max() < 0.01
    coverage = summary(edited(spec, methods=methods), tmp_path, 4000)["mean_vote"].coverage
    assert 0.935 <= coverage.min() <= coverage.max() <= 0.965


def test_check_predicts_the_bias():
    bias = study.check(EXPERIMENTS / "selection_bias.toml").bias.set_index(["selection", "estimand", "at"]).sort_index()
    for row in REFERENCE.query("n == 10000").itertuples():
        ours = bias.loc[row.selection, row.estimand, "" if np.isnan(row.T) else f"T = {row.T:g}"]
        assert ours.bias == pytest.approx(row.bias, abs=0.02)
        assert ours.bias_random == pytest.approx(0, abs=0.02)


def test_among_real_votes_weights_restore_what_selection_wrecks(tmp_path):
    file = data_file("ashrae_db2_tsv_subset.csv")
    coverage = summary(EXPERIMENTS / "real_survey.toml", tmp_path, 1000, population=file)["mean_vote"].coverage
    coverage = coverage.sel(selection="extremes", n=3000)
    assert coverage.sel({"method": "naive", "ta": [18, 30]}).max() < 0.5
    assert abs(coverage.sel({"method": "weighted"}) - 0.95).max() < 4 * np.sqrt(0.95 * 0.05 / 1000)
