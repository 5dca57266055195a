import tomllib

import numpy as np
import pytest

import study
from study.estimands.truth.truths import Truth, Truths
from tests.runner.studies import LINE, assert_same


def line(**precision):
    return tomllib.loads(LINE) | {"grid": {"n": [10, 40]}, "precision": precision}


def test_each_cell_gets_the_replicates_that_its_spread_calls_for(tmp_path):
    summary = study.run(line(bias=0.005), tmp_path).summary["slope"].squeeze()
    needed = 1 / (summary.n - 3) / 0.005**2  # the slope's variance is 1 / (n - 3)
    assert (summary.bias_mcse < 0.005 * 1.1).all()
    assert (abs(summary.n_ok / needed - 1.25) < 0.5).all()


def test_a_share_is_met_without_waste(tmp_path):
    summary = study.run(line(coverage=0.005), tmp_path).summary["slope"]
    assert (summary.coverage_mcse <= 0.005).all()
    assert (summary.n_ok < 2 * 0.95 * 0.05 / 0.005**2).all()


def test_a_pilot_without_a_miss_does_not_end_the_run(tmp_path):
    summary = study.run(line(coverage=0.002) | {"level": 0.999999}, tmp_path).summary["slope"]
    assert (summary.coverage == 1).all()
    assert (summary.n_ok >= 2000).all()


def test_the_counts_depend_on_neither_earlier_runs_nor_parts(tmp_path):
    clean = study.run(line(bias=0.01), tmp_path / "clean")
    assert study.run(line(bias=0.01), tmp_path / "used", replications=700).progress == (1400, 1400)
    assert_same(study.run(line(bias=0.01), tmp_path / "used"), clean)
    parts = [study.run(line(bias=0.01), tmp_path / str(i), part=(i, 2)).folder for i in (1, 2)]
    assert_same(study.merge(parts, tmp_path / "merged"), clean)


def test_a_precision_out_of_reach_is_refused(tmp_path):
    with pytest.raises(study.StudyError, match=r"precision\.bias: an error of 1e-09 would take"):
        study.run(line(bias=1e-9), tmp_path)


def with_rough_truth(monkeypatch, error):
    fixed = Truths.fixed
    monkeypatch.setattr(Truths, "fixed", lambda self, name: Truth(fixed(self, name).value, np.array([error])))
    return line(bias=0.01) | {"grid": {"n": [40]}}


def test_the_truths_error_counts_towards_the_target(tmp_path, monkeypatch):
    plain = study.run(with_rough_truth(monkeypatch, 0.0), tmp_path / "exact", jobs=1).summary["slope"]
    results = study.run(with_rough_truth(monkeypatch, 0.008), tmp_path / "rough", jobs=1)
    summary = results.summary["slope"]
    assert summary.n_ok.item() == pytest.approx(plain.n_ok.item() / (1 - 0.8**2), abs=3)
    own = summary.empirical_se.item() / np.sqrt(summary.n_ok.item())
    assert summary.bias_mcse.item() == pytest.approx(np.hypot(own, 0.008))
    assert results.measure().bias_mcse.item() == pytest.approx(summary.bias_mcse.item())


def test_a_target_below_the_truths_error_is_not_chased(tmp_path, monkeypatch, caplog):
    plain = study.run(with_rough_truth(monkeypatch, 0.0), tmp_path / "exact", jobs=1)
    assert "uncertain" not in caplog.text
    assert study.run(with_rough_truth(monkeypatch, 0.02), tmp_path / "rough", jobs=1).progress == plain.progress
    assert "the truth of slope is itself uncertain, which adds an error of 0.02" in caplog.text
