"""What must work on every system, through the real command and in a folder with an awkward name.

`.ci/windows` runs this file alone under Wine, so it imports nothing from the other tests.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import study

SPEC = """
title = "β of a line"
seed = 3
replications = 12

[variables]
X = "normal(0, 1)"
Y = "0.5*X + normal(0, 1)"

[grid]
n = [20]

[estimands.slope]
coefficient = "X"
truth = 0.5
"""
OLS = '[methods.ols]\nformula = "Y ~ X"\nengine = "mle"\n'
OWN = '[methods.own]\nfunction = "own.py:slope"\n'
CODE = """
import os, signal, time
import numpy as np

def slope(data):  # β
    if abs(data["Y"].sum() - {marked!r}) < 1e-9:
        {fault}
    return {{"slope": {{"estimate": np.polyfit(data["X"], data["Y"], 1)[0]}}}}
"""
MARKED = 5  # the replicate in which the function meets its fault


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë's études").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(Path(study.__file__).parents[1]))


def python(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, env=os.environ | environment, input=b"")
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def command(*arguments):
    return python("-m", "study", *arguments).decode("utf-8")


def line(**changes):
    return tomllib.loads(SPEC + OLS) | changes


def slopes(**changes):
    """Least squares on each replicate's rows, by NumPy."""
    samples = (study.simulate(line(**changes), replicate=replicate) for replicate in range(12))
    return np.array([np.polyfit(rows["X"], rows["Y"], 1)[0] for rows in samples])


def estimates(results):
    return results.replicates["slope"].estimate.values.ravel()


def run_own(fault, head=""):
    marked = float(study.simulate(line(), replicate=MARKED)["Y"].sum())
    Path("own.py").write_text(CODE.format(marked=marked, fault=fault), encoding="utf-8")
    Path("own.toml").write_text(head + SPEC + OWN, encoding="utf-8")
    assert "β of a line" in command("run", "own.toml", "--jobs", "2")
    return study.load("outputs/own")


def test_a_new_spec_is_checked_through_a_pipe():
    assert "study check first.toml" in command("new", "first.toml")
    text = command("check", "first.toml")
    assert "outcome  ← " in text
    assert "6 cells × 2 methods × 1,000 replicates = 12,000 fits" in text


def test_a_script_prints_to_a_pipe_in_a_narrow_encoding():
    script = f"import study; print(study.check({line()!a}))"
    assert b"Y  <- X" in python("-c", script, PYTHONIOENCODING="cp1252")


def test_a_function_runs_on_two_jobs_and_is_reported():
    np.testing.assert_allclose(estimates(run_own("pass")), slopes(), rtol=1e-10)
    assert Path("outputs/own/summary.png").read_bytes().startswith(b"\x89PNG")
    command("report")
    page = Path("outputs/own/report.html").read_text(encoding="utf-8")
    assert "β of a line" in page
    assert "<svg" in page or "data:image/" in page


@pytest.mark.parametrize(
    ("fault", "head", "reason"),
    [
        ('os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))', "", "worker|process"),
        ("time.sleep(600)", "timeout = 3\n", "timeout|timed out"),
    ],
    ids=["killed", "timeout"],
)
def test_a_fault_costs_one_fit(fault, head, reason):
    results = run_own(fault, head)
    expected = slopes()
    expected[MARKED] = np.nan
    np.testing.assert_allclose(estimates(results), expected, rtol=1e-10)
    assert results.failures()["count"].tolist() == [1]
    assert results.failures()["reason"].str.contains(reason).all()


def test_results_in_hand_neither_block_a_run_nor_change():
    first = study.run(line(), "out", jobs=1, figure=True)
    second = study.run(line(seed=4), "out", jobs=1, figure=True)
    third = study.run(line(seed=5), "out", jobs=1)
    assert study.clean("out").runs == 2
    for results, seed in ((first, 3), (second, 4), (third, 5)):  # Nothing has been read from their files until now.
        expected = slopes(seed=seed)
        np.testing.assert_allclose(estimates(results), expected, rtol=1e-10)
        assert results.summary["slope"].bias.item() == pytest.approx(expected.mean() - 0.5)
        assert (results.fits.status == "ok").sum() == 12
    assert sorted(os.listdir("out")) == ["fits.nc", "replicates.nc", "store", "summary.nc"]


def test_parts_in_hand_are_merged():
    parts = [study.run(line(), f"part{number}", jobs=1, part=(number, 2)) for number in (1, 2)]
    assert np.isfinite(estimates(parts[0])).sum() == 6
    merged = study.merge([part.folder for part in parts], parts[0].folder)
    np.testing.assert_allclose(estimates(merged), slopes(), rtol=1e-10)


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows will not replace an open file")
def test_a_file_that_another_program_holds_is_named():
    study.run(line(), "out", jobs=1)
    with open("out/summary.nc", "rb"), pytest.raises(study.StudyError, match=r"summary\.nc is open in a program"):
        study.run(line(seed=4), "out", jobs=1)
    np.testing.assert_allclose(estimates(study.run(line(seed=4), "out", jobs=1)), slopes(seed=4), rtol=1e-10)
    with xr.open_dataset("out/summary.nc", group="slope") as summary:
        assert summary.bias.item() == pytest.approx(slopes(seed=4).mean() - 0.5)


def test_a_fit_is_printed_and_saved_over_one_in_hand():
    rows = study.simulate(line(), n=400).rename(columns={"X": "β"})
    rows.to_csv("rows.csv", index=False)
    slope = np.polyfit(rows["β"], rows["Y"], 1)[0]
    assert "β" in command("fit", "Y ~ β", "rows.csv", "--save", "fit.npz")
    bayesian = study.load_fit("fit.npz")
    command("fit", "Y ~ β", "rows.csv", "--engine", "mle", "--save", "fit.npz")
    assert study.load_fit("fit.npz").summary().loc["β"].iloc[0] == pytest.approx(slope)
    assert bayesian.summary().loc["β"].iloc[0] == pytest.approx(slope, abs=0.01)  # a fifth of its posterior SD
