import tomllib
import traceback

import pandas as pd
import pytest
import xarray as xr

import study
from tests.runner.studies import LINE, Disturbances, write_own


@pytest.mark.parametrize("method", ["ols", "bayes"])
def test_a_replay_gives_the_rows_and_numbers_of_the_run(tmp_path, method):
    spec = tomllib.loads(LINE)
    spec["methods"]["bayes"] = {"formula": "Y ~ X"}
    results = study.run(spec, tmp_path)
    stored = results.replicates["slope"].sel({"n": 20, "method": method, "replicate": 7}).squeeze().reset_coords()
    for source in (tmp_path, results, spec):
        again = study.replay(source, 7, method, n=20)
        pd.testing.assert_frame_equal(again.data, study.simulate(spec, n=20, replicate=7))
        names = ["estimate", "sd", "lower", "upper", "truth"]
        xr.testing.assert_equal(again.estimates["slope"][names], stored[names])
        assert (again.error, again.record["status"]) == (None, "ok")
        assert again.fit.summary().loc["X", "lower"] == pytest.approx(stored.lower.item(), abs=0.05 * stored.sd.item())


def test_a_failure_is_replayed_with_its_traceback_from_the_code_as_it_ran(tmp_path, monkeypatch):
    spec, disturbances = write_own(tmp_path), Disturbances(tmp_path / "disturbances")
    monkeypatch.setenv("DISTURBANCES", str(disturbances.folder))
    disturbances.at(spec, 20, 4, "1 / 0")
    disturbances.at(spec, 20, 9, "os._exit(1)")
    study.run(spec, tmp_path / "out")
    (tmp_path / "own.py").unlink()
    again = study.replay(tmp_path / "out", failed=True)
    assert (again.cell.n, again.replicate, again.method, len(again.data)) == (20, 4, "own", 20)
    assert isinstance(again.error, ZeroDivisionError)
    assert "disturb(os.environ" in "".join(traceback.format_exception(again.error))
    assert (again.fit, again.estimates, again.record["status"]) == (None, {}, "failed")
    assert len(study.replay(tmp_path / "out", 9, "own", n=20).data) == 20  # without the fit that would end us
    with pytest.raises(study.StudyError, match=r"No fit .* failed there"):
        study.replay(tmp_path / "out", failed=True, n=10)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({}, "which replicate"),
        ({"replicate": -1}, "whole number"),
        ({"replicate": 0, "n": 11}, "no level 11"),
        ({"replicate": 0, "method": "olss"}, "Did you mean 'ols'"),
        ({"failed": True}, "Only a run knows"),
    ],
)
def test_a_bad_choice_is_named(choice, message):
    with pytest.raises(study.StudyError, match=message):
        study.replay(tomllib.loads(LINE), **choice)
