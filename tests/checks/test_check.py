import io
import tomllib

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import study
from study.api.new import experiments
from study.cli import main
from study.report.files import rows_text
from tests.plan.studies import EXPERIMENTS, LINE, THERMAL, edited

# Half of a standard normal has the mean √(2/π), and leaving out a confounder adds cov(X, U) / var(X) = 1/2 to a slope.
HALF = np.sqrt(2 / np.pi)


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_bias_is_split_into_a_random_samples_and_what_selection_adds():
    spec = {
        "variables": {"_U": "normal(0, 1)", "X": "normal(_U, 1)", "Y": "normal(_U, 1)", "Z": "normal(0, 1)"},
        "grid": {"n": 50},
        "selection": {"upper": {"weight": "Z > 0"}},
        "methods": {"ols": {"formula": "Y ~ X", "engine": "mle"}, "mean": {"formula": "Z ~ 1", "engine": "mle"}},
        "estimands": {"effect": {"mean": "Y", "at": {"X": 1}, "versus": {"X": 0}}, "level": {"mean": "Z"}},
    }
    found = study.check(spec)
    assert found.truths.truth.tolist() == pytest.approx([0, 0], abs=1e-4)
    assert found.samples.loc["Z", "mean"].tolist() == pytest.approx([0, HALF], abs=0.01)
    parts = found.bias[["bias", "bias_random", "bias_selection"]]
    np.testing.assert_allclose(parts, [[0.5, 0.5, 0], [HALF, 0, HALF]], atol=0.01)
    assert "[selected]  ← Z" in repr(found)


def test_check_prints_default_priors_and_draws_the_dag(tmp_path):
    spec = tmp_path / "globe.toml"
    spec.write_text((EXPERIMENTS / "globe.toml").read_text().replace('priors = { intercept = "beta(1, 1)" }', ""))
    done = cli("check", spec, "--dag", tmp_path / "dag.svg")
    assert done.exit_code == 0
    for words in ("intercept ~ uniform(0, 1) (default)", "varies by replicate", "3 cells × 3 methods"):
        assert words in " ".join(done.output.split())
    assert max(map(len, done.output.splitlines()[:-1])) <= 80
    assert "_water" in (tmp_path / "dag.svg").read_text()


def test_check_fails_with_the_traceback_of_a_method_that_always_does(tmp_path):
    study.new(tmp_path / "a.toml", "unequal_variances")
    code = tmp_path / "unequal_variances.py"
    code.write_text(code.read_text().replace("size / variance", "size / varance"))
    done = cli("check", tmp_path / "a.toml")
    assert done.exit_code == 1
    assert "size / varance" in done.output
    assert "Every trial fit of welch failed" in done.output


def test_simulate_takes_levels_in_or_out_of_the_grid():
    rows = study.simulate(THERMAL, n=1000, selection="extremes", replicate=7)
    assert list(rows) == ["S", "T", "C", "V"]
    assert rows.equals(study.simulate(edited(THERMAL, grid__n=[5]), n=1000, selection="extremes", replicate=7))
    steep = study.simulate(LINE, n=5000, b=3)
    assert np.polyfit(steep.X, steep.Y, 1)[0] == pytest.approx(3, abs=0.06)
    for wrong, words in (
        ({"selection": "x"}, "Choose from random"),
        ({"c": 1}, "no 'c'"),
        ({"replicate": -1}, "from 0"),
    ):
        with pytest.raises(study.StudyError, match=words):
            study.simulate(LINE, **wrong)


def test_the_command_writes_every_digit_and_no_formula(tmp_path):
    spec = tmp_path / "a.toml"
    spec.write_text("""grid.n = 9\ngrid.m = [0, 5]\nvariables = { Y = "normal(m, 1)", G = "choice(['=1+1', 'b'])" }""")
    done = cli("simulate", spec, "--where", "m=5", "--n", "20", "--replicate", 2)
    written = pd.read_csv(io.StringIO(done.output), converters={"Y": float})
    assert written.Y.equals(study.simulate(spec, 20, replicate=2, m=5).Y)
    assert set(written.G) == {"'=1+1", "b"}
    assert cli("simulate", spec, "--out", tmp_path / "rows.parquet").exit_code == 0
    assert pd.read_parquet(tmp_path / "rows.parquet").equals(study.simulate(spec))
    assert cli("simulate", spec, "--out", spec).exit_code == 1


def test_counts_with_gaps_are_written_as_whole_numbers(tmp_path):
    spec = tmp_path / "a.toml"
    spec.write_text('grid.n = 40\nvariables = { K = "poisson(3)", B = "K > 2" }\nobserved.B = "K > 1"')
    assert {line.split(",")[1] for line in cli("simulate", spec).output.splitlines()[1:]} == {"", "0", "1"}
    assert "." not in cli("simulate", spec).output


def test_new_copies_an_experiment_with_its_code_and_overwrites_nothing(tmp_path):
    spec = tmp_path / "deep" / "mine.toml"
    assert cli("new", spec, "--from", "unequal_variances").exit_code == 0
    assert len(study.simulate(spec, scenario="A")) == 16
    spec.write_text("mine")
    assert "exists already" in cli("new", spec).output
    assert spec.read_text() == "mine"
    spec.with_name("unequal_variances.py").write_text("mine")
    assert cli("new", spec.with_name("other.toml"), "--from", "unequal_variances").exit_code == 1
    assert not spec.with_name("other.toml").exists()
    assert "Did you mean 'globe'?" in cli("new", tmp_path / "b.toml", "--from", "glob").output


def test_the_wheel_holds_every_package_and_the_tutorial_lists_every_experiment():
    root = EXPERIMENTS.parent
    packages = {".".join(file.parent.relative_to(root).parts) for file in root.glob("study/**/__init__.py")}
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == packages | {"study.experiments"}
    assert all(f"`{name}" in (root / "docs" / "tutorial.md").read_text() for name in experiments())


def test_simulate_takes_one_replicate():
    with pytest.raises(study.StudyError, match="a whole number"):
        study.simulate(LINE, replicate=[1, 2])


def test_whole_numbers_are_written_without_a_point():
    rows = pd.DataFrame({"count": [2.0, np.nan], "real": [2.0, 0.5], "huge": [1e300, 1], "endless": [np.inf, 1]})
    assert rows_text(rows) == "count,real,huge,endless\n2,2.0,1e+300,inf\n,0.5,1.0,1.0\n"


def test_a_units_number_is_in_the_dag_only_if_something_reads_it():
    spec = {"units": {"ward": {"rows": 3, "index": "month"}}, "variables": {"Y": "normal(month, 1)"}}
    assert study.check(spec | {"grid": {"n": [5]}}).description.nodes == ["month", "Y"]
