"""What version 0.2.0 stored, in format 1. Those files are never to be made again: they stand for what users have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import study
from study.results.store.record import FORMAT

STORED = Path(__file__).parent / "stored_by_0_2_0"
SPEC = {
    "replications": 3,
    "variables": {"X": "normal(0, 1)", "Y": "analysis*X + normal(0, 1)"},
    "grid": {"n": [30], "analysis": [0, 1]},
    "methods": {"crude": {"formula": "Y ~ 1", "engine": "mle"}, "line": {"formula": "Y ~ X", "engine": "mle"}},
    "estimands": {"level": {"mean": "Y"}},
}


def stored_run(tmp_path, left_out="nothing"):
    return shutil.copytree(STORED / "run", tmp_path / "run", ignore=shutil.ignore_patterns(left_out))


@pytest.mark.parametrize("left_out", ["nothing", "store", "*.nc"])
def test_a_run_with_an_axis_called_analysis_opens_whole(tmp_path, left_out):
    results = study.load(stored_run(tmp_path, left_out))
    assert results.provenance["format_version"] == 1
    assert results.fits.equals(xr.load_dataset(STORED / "run" / "fits.nc"))
    for name in ("level", "kink"):
        assert results.replicates[name].equals(xr.load_dataset(STORED / "run" / "replicates.nc", group=name))
        summary = xr.load_dataset(STORED / "run" / "summary.nc", group=name)
        assert left_out == "*.nc" or results.summary[name].identical(summary)
    kink = results.summary["kink"].mean_estimate.sel(method="kinked")
    np.testing.assert_allclose(kink.sel(analysis=[0, 1]).squeeze(), [0.68616287, 0.62199448])
    assert "kinked" in results.text()


def test_a_further_run_brings_the_folder_to_this_format_and_keeps_the_earlier_one(tmp_path):
    folder = stored_run(tmp_path)
    before = study.load(folder).replicates["level"]
    study.clean(folder, dry_run=True)
    assert json.loads((folder / "store" / "format.json").read_text()) == {"study_format": 1}
    results = study.run(SPEC, folder, jobs=1)
    assert json.loads((folder / "store" / "format.json").read_text()) == {"study_format": FORMAT}
    assert results.provenance["format_version"] == FORMAT
    assert not list(folder.glob("*kept*"))
    assert study.load(folder, run=1).replicates["level"].equals(before)


def test_merged_parts_of_format_1_give_files_of_this_format(tmp_path):
    merged = study.merge([stored_run(tmp_path)], tmp_path / "merged")
    plain = xr.load_dataset(tmp_path / "merged" / "fits.nc")
    assert plain.attrs["format_version"] == FORMAT
    assert merged.fits.equals(plain.rename(analysis_="method"))
    assert merged.fits.equals(study.load(tmp_path / "run").fits)


def test_an_axis_called_analysis_keeps_its_name_in_the_files(tmp_path):
    results = study.run(SPEC, tmp_path, jobs=1)
    plain = xr.load_dataset(tmp_path / "summary.nc", group="level")
    assert plain.bias.dims == ("selection", "n", "analysis", "analysis_")
    assert plain.bias.sel(analysis=1, analysis_="line") == results.summary["level"].bias.sel(analysis=1, method="line")
    assert plain.study.text(where={"method": "line"}) == results.summary["level"].study.text(where={"method": "line"})


def test_a_stored_spec_keeps_its_meaning(tmp_path):
    results = study.load(stored_run(tmp_path))
    plan = results.plan
    assert plan.regression(plan.cells[0], "crude").model.names == ["Intercept", "X", "sigma"]
    assert plan.regression(plan.cells[0], "kinked").model.names == ["Intercept", "X", "I(X > 0):Z", "sigma"]
    assert plan.estimands_of("kinked") == ["level", "kink"]


def test_saved_fits_keep_their_meaning(tmp_path):
    """The formula is y ~ t/x + I(x > 0):z + z^2 + g, and g holds "no" and "Yes"."""
    rows = pd.read_csv(STORED / "rows.csv")
    study.load_fit(STORED / "mle.fit").save(tmp_path / "again.fit")
    for path in (STORED / "mle.fit", tmp_path / "again.fit"):
        fit = study.load_fit(path, rows)
        assert fit.names == ["Intercept", "t", "z", "g[no]", "t:x", "I(x > 0):z", "sigma"]
        np.testing.assert_allclose(fit.predict(rows.head(2)).expected, [1.03533266, 0.39191411])
        assert "z^2" in fit.text()
    with pytest.raises(study.StudyError, match="other data"):
        study.load_fit(STORED / "mle.fit", rows.assign(g=rows.g[::-1].to_numpy()))
    with pytest.raises(study.StudyError, match="lose its power"):
        study.fit("y ~ t/x + I(x > 0):z + z^2 + g", rows, engine="mle")
    assert study.load_fit(STORED / "bayes.fit", rows).summary()["mean"].to_dict() == {"t": pytest.approx(0.30136855)}
