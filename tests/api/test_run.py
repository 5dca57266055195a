import json
import pickle
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import study
from study import limits
from study.parallel import workers
from study.results import fits, gather
from study.results import results as results_module
from tests.runner.studies import LINE, assert_same

MAIN = Path(__file__).parents[2] / "experiments" / "selection_bias.toml"
STORED = Path(__file__).parent / "format_1"


def line(**changes):
    return tomllib.loads(LINE) | changes


def curves():
    """Three dimensions of cells, two of an estimand's own, and a truth that varies by replicate."""
    spec = line(replications=7, grid={"n": [10, 20], "slope": [0, 0.5, 1]})
    spec["parameters"]["base"] = {"draw": "normal(0, 1)"}
    spec["variables"] |= {"Z": "assign(0.5)", "Y": "base + slope*X + Z + normal(0, 1)"}
    spec["methods"]["adjusted"] = {"formula": "Y ~ X + Z", "estimands": ["curve"]}
    spec["methods"]["robust"] = {"formula": "Y ~ X + Z", "engine": "mle", "se": "robust"}
    spec["methods"]["ols"]["formula"] = "Y ~ X + Z"
    spec["estimands"]["curve"] = {"mean": "Y", "at": {"X": [-1, 0, 1], "Z": [0, 1]}}
    return spec


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return study.run(curves(), tmp_path_factory.mktemp("curves"), jobs=1)


def test_each_number_stands_at_its_own_cell_and_replicate(results):
    for n, slope, replicate in ((10, 0.5, 6), (20, 0, 0), (20, 1, 3)):
        rows = study.simulate(curves(), n=n, slope=slope, replicate=replicate)
        b = np.linalg.lstsq(np.c_[np.ones(n), rows.X, rows.Z], rows.Y)[0]
        at = {"selection": "random", "n": n, "slope": slope, "method": "ols", "replicate": replicate}
        assert results.replicates["slope"].estimate.sel(at) == pytest.approx(b[1])
        curve = results.replicates["curve"].sel(at)
        np.testing.assert_allclose(curve.estimate, b[0] + b[1] * curve.X + b[2] * curve.Z, atol=1e-6)
        assert np.ptp((curve.truth - slope * curve.X - curve.Z).values) < 1e-9


def test_the_summary_is_that_of_the_replicates(results):
    assert results.summary["curve"].bias.dims == ("selection", "n", "slope", "method", "X", "Z")
    assert "replicate" in results.replicates["curve"].truth.dims
    assert "replicate" not in results.replicates["slope"].truth.dims
    for name, each in results.replicates.items():
        bias = (each.estimate - each.truth).mean("replicate")
        xr.testing.assert_allclose(results.summary[name].bias, bias)
        xr.testing.assert_allclose(results.summary[name], results.measure(name))
    unasked = results.summary["slope"].sel({"method": "adjusted"})
    assert not unasked.n_ok.any()
    assert not unasked.n_failed.any()


def test_results_gathered_in_small_slabs_are_the_same(results, tmp_path, monkeypatch):
    for values in (16, 200):
        for module in (gather, fits):
            monkeypatch.setattr(module, "SLAB_VALUES", values)
        copy = shutil.copytree(results.folder, tmp_path / str(values), ignore=shutil.ignore_patterns("*.nc"))
        assert_same(study.load(copy), results)


def test_plain_xarray_opens_everything(results):
    script = f"""
import os, sys, xarray
sys.modules["study"] = None
os.chdir({str(results.folder)!r})
summary, replicates, fits = map(xarray.open_datatree, ("summary.nc", "replicates.nc", "fits.nc"))
assert list(summary.children) == list(replicates.children) == ["slope", "curve"]
assert all(tree.attrs["format_version"] == 2 and tree.attrs["seed"] == 11 for tree in (summary, replicates, fits))
assert "slope*X" in summary.attrs["spec"] and "numpy" in summary.attrs["versions"]
assert (fits.status == "ok").all() and (fits.reason == "").all()
assert (fits.engine.sel(analysis="ols") == "mle").all()
assert not any("method" in node.variables for tree in (summary, replicates, fits) for node in tree.subtree)
print(float(summary["curve"].coverage.mean()), float(replicates["curve"].estimate.mean()))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    means = results.summary["curve"].coverage.mean(), results.replicates["curve"].estimate.mean()
    assert list(map(float, printed.split())) == list(map(float, means))


def test_one_job_and_two_give_identical_numbers(tmp_path, monkeypatch):
    spec = tomllib.loads(MAIN.read_text()) | {"replications": 40}
    alone = study.run(spec, tmp_path / "1", jobs=1)
    monkeypatch.setattr(workers.Workers, "_pays", lambda self, seconds_left: True)
    assert_same(study.run(spec, tmp_path / "2", jobs=2), alone)


def test_a_tiny_run_starts_no_worker_and_a_finished_one_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(workers.Workers, "_local", None)
    study.run(line(), tmp_path, jobs=2)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
    study.run(line(), tmp_path, jobs=2)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}


def test_a_function_from_a_notebook_runs_in_parallel_on_one_blas_thread(tmp_path):
    def slope(data):
        from threadpoolctl import threadpool_info

        threads = max(pool["num_threads"] for pool in threadpool_info())
        return {"slope": {"estimate": stats.linregress(data.X, data.Y).slope * threads}}

    spec = line(replications=5)
    spec["methods"]["own"] = {"function": slope}
    estimate = study.run(spec, tmp_path, jobs=2).replicates["slope"].estimate
    np.testing.assert_allclose(estimate.sel({"method": "own"}), estimate.sel({"method": "ols"}))


@pytest.mark.parametrize("part", [None, "1/2"])
def test_results_in_hand_do_not_change_when_the_folder_is_run_again(tmp_path, monkeypatch, part):
    monkeypatch.setattr(results_module, "_IN_MEMORY", 0)
    expected = study.run(line(), tmp_path / "apart", part=part)
    study.run(line(), tmp_path / "out", part=part)
    in_hand = study.load(tmp_path / "out")
    study.run(line(replications=40), tmp_path / "out")
    study.run(line(seed=12), tmp_path / "out")
    assert_same(in_hand, expected)
    assert in_hand.plan.spec.seed == 11


def test_results_can_be_pickled(results):
    assert_same(pickle.loads(pickle.dumps(study.load(results.folder))), results)


def test_a_factor_may_be_named_like_a_column(tmp_path):
    spec = line(parameters={"slope": 1, "sd": 1, "p": 0.5}, grid={"n": [20], "sd": [1, 100], "p": [0.5, 0.6]})
    spec["variables"] = {"X": "bernoulli(p)", "Y": "slope*X + normal(0, sd)"}
    results = study.run(spec, tmp_path)
    assert results.replicates["slope"].sd.values.tolist() == [1, 100]
    assert (results.replicates["slope"].sd_.sel(sd=100) > 10).all()
    xr.testing.assert_allclose(results.measure("slope"), results.summary["slope"])


@pytest.mark.parametrize("name", ["summary.nc", "fits.nc", "summary.png", "store", "store/mine.txt"])
def test_a_foreign_file_of_one_of_our_names_is_not_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(study.StudyError, match="would overwrite"):
        study.run(line(), tmp_path)
    assert set(tmp_path.rglob("*")) == before
    assert (tmp_path / name).read_text() == "mine"


def test_other_files_and_a_changed_summary_are_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    expected = study.run(line(), tmp_path).summary["slope"]
    (tmp_path / "summary.nc").write_text("edited")
    xr.testing.assert_equal(study.load(tmp_path).summary["slope"], expected)
    study.run(line(), tmp_path)
    assert expected.equals(xr.load_dataset(tmp_path / "summary.nc", group="slope").rename(analysis="method"))
    assert [(tmp_path / name).read_text() for name in ("notes.txt", "summary.kept-1.nc")] == ["mine", "edited"]


def test_the_netcdf_files_load_without_the_store(results, tmp_path):
    copy = shutil.copytree(results.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("store"))
    assert_same(study.load(copy), results)
    assert study.load(copy).text() == results.text()


@pytest.mark.parametrize("left_out", ["nothing", "store", "*.nc"])
def test_a_run_stored_in_format_1_opens(tmp_path, left_out):
    """The folder is never to be made again: it stands for the results that users have."""
    stored = study.load(shutil.copytree(STORED, tmp_path / "copy", ignore=shutil.ignore_patterns(left_out)))
    assert (stored.provenance["format_version"], stored.provenance["seed"], stored.progress) == (1, 11, (8, 8))
    assert stored.fits.status.values.ravel().tolist() == ["failed"] * 4 + ["ok"] * 4
    assert stored.failures()["count"].sum() == 4
    estimates = stored.replicates["slope"].estimate.sel(n=20).values.ravel()
    np.testing.assert_allclose(estimates, [0.47567, 0.380485, 0.425793, 0.674349], atol=1e-6)
    assert stored.summary["slope"].bias.sel(n=20).item() == pytest.approx(estimates.mean() - 0.5)
    assert "A line" in stored.text()
    assert left_out == "store" or stored.plan.axes["n"] == [1, 20]


def test_a_run_of_another_algorithm_is_kept_but_not_repeated(tmp_path, monkeypatch, caplog):
    first = study.run(line(), tmp_path, 3, 1).replicates["slope"]
    for module in ("plan.keys", "runner.describe"):
        monkeypatch.setattr(f"study.{module}.ALGORITHM", -1)
    for attempt in (study.audit, lambda folder: study.replay(folder, 0)):
        for folder in (tmp_path, STORED):
            with pytest.raises(study.StudyError, match="cannot be made again"):
                attempt(folder)
    with caplog.at_level("INFO", "study"):
        study.run(line(), tmp_path, 3, 1)
    assert "gives other numbers" in caplog.text
    assert "reused" not in caplog.text
    assert study.replay(tmp_path, 0).record["status"] == "ok"
    xr.testing.assert_identical(study.load(tmp_path, 1).replicates["slope"], first)


def test_a_newer_format_is_refused(results, tmp_path):
    copy = shutil.copytree(results.folder, tmp_path / "copy")
    (copy / "store" / "format.json").write_text(json.dumps({"study_format": 3}))
    for attempt in (study.load, study.clean, lambda folder: study.run(line(), folder)):
        with pytest.raises(study.StudyError, match="format 3, from a newer version"):
            attempt(copy)
    shutil.rmtree(copy / "store")
    with h5py.File(copy / "summary.nc", "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(study.StudyError, match="format 3, from a newer version"):
        study.load(copy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": 0}, "jobs: must be"),
        ({"jobs": 1.5}, "jobs: must be"),
        ({"jobs": limits.JOBS + 1}, "jobs: must be"),
        ({"part": "0/3"}, "part must be"),
        ({"part": "4/3"}, "part must be"),
        ({"part": "half"}, "part must be"),
        ({"part": (1, limits.PARTS + 1)}, "part must be"),
        ({"replications": 0}, "replications"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(study.StudyError, match=message):
        study.run(line(), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_place_without_results_is_named(tmp_path):
    (tmp_path / "file").touch()
    for place, message in (("absent", "does not exist"), ("file", "is a file"), (".", "holds no results")):
        with pytest.raises(study.StudyError, match=message):
            study.load(tmp_path / place)
    with pytest.raises(study.StudyError, match="is a file"):
        study.run(line(), tmp_path / "file")


def test_a_wrong_folder_is_answered_with_the_right_one(tmp_path):
    shutil.copytree(STORED, tmp_path / "line")
    for use in (study.load, study.clean, study.merge):
        with pytest.raises(study.StudyError, match=r"holds no results.* such as .*line\.$"):
            use(tmp_path)
        with pytest.raises(study.StudyError, match="does not exist"):
            use(tmp_path / "lien")
        with pytest.raises(study.StudyError, match=": must be a path"):
            use(100)


def test_a_varying_truth_keeps_each_replicates_error_and_that_of_their_mean(tmp_path):
    spec = {
        "parameters": {"s": {"draw": "uniform(0.5, 1.2)"}},
        "variables": {"X": "normal(0, 1)", "Y": "lognormal(0.3*X, s)"},
        "grid": {"n": [10]},
        "methods": {"a": {"formula": "Y ~ 1", "engine": "mle"}, "b": {"formula": "Y ~ X", "engine": "mle"}},
        "estimands": {"average": {"mean": "Y"}},
    }
    results = study.run(spec, tmp_path, 9, 1)
    each = results.plan.compute(results.plan.cells[0], ["a"], np.arange(9))["a"].estimates["average"]["truth_error"]
    assert (each > 0).all()
    np.testing.assert_array_equal(results.replicates["average"].truth_error.values.ravel(), each.ravel())
    for summary in (results.summary["average"], results.measure()):
        assert summary.truth_error.item() == pytest.approx(np.linalg.norm(each) / 9)


def test_a_summary_is_read_as_xarray_reads_it(tmp_path):
    for name, summary in study.run(curves(), tmp_path, 3, 1).summary.items():
        plain = xr.load_dataset(tmp_path / "summary.nc", group=name)
        assert summary.identical(plain.rename({plain.attrs.pop("method_dim"): "method"}))
