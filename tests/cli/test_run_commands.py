import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import study
from study.cli import main
from tests.runner.studies import LINE, Disturbances, write_own


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.toml").write_text(LINE)


def command(line, code=0):
    done = CliRunner().invoke(main, line, catch_exceptions=False, env={"COLUMNS": "80"})
    assert done.exit_code == code, done.output
    return done.output


def test_help_imports_nothing_heavy():
    script = "import sys; from study.cli import main\n"
    script += "for name in ['', *main.list_commands(None)]: main([*name.split(), '--help'], standalone_mode=False)\n"
    script += "assert not {'numpy', 'numba', 'pandas', 'rich'} & sys.modules.keys()"
    assert "replay" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_a_run_ends_with_a_table_that_fits_and_a_figure():
    printed = command("run line.toml")
    assert "Made 60 fits." in printed
    assert "overage" in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert Path("outputs/line/summary.png").read_bytes().startswith(b"\x89PNG")
    assert "Fitted nothing" in command("run line.toml")
    assert command("show outputs/line") in printed
    study.run("line.toml", replications=40)
    assert not Path("outputs/line/summary.png").exists()  # It showed the earlier run.
    assert command("show outputs/line --run 1") in printed
    assert "Removed 1 earlier run " in command("clean outputs/line")
    assert "no run 1" in command("show outputs/line --run 1", 1)


def test_parts_are_shown_as_unfinished_until_all_are_merged():
    assert "study merge" in command("run line.toml --part 1/2")
    assert "30 of 60 fits" in command("show outputs/line.part-1-of-2")
    command("run line.toml --part 2/2")
    assert "Unfinished" not in command("merge outputs/line.part-1-of-2 outputs/line.part-2-of-2")


def test_the_population_file_can_be_replaced():
    Path("line.toml").write_text(LINE.replace('X = "normal(0, 1)"\n', "") + '[population]\nfile = "absent.csv"\n')
    pd.DataFrame({"X": range(100, 200)}).to_csv("mine.csv", index=False)
    assert "absent.csv" in command("run line.toml", 1)
    command("run line.toml --population mine.csv --part 1/2 --out out")
    Path("mine.csv").unlink()
    command("replay out --replicate 3 --data rows.csv")
    assert pd.read_csv("rows.csv").X.between(100, 199).all()


def test_failures_are_counted_and_can_be_replayed(tmp_path, monkeypatch):
    spec, disturbances = write_own(tmp_path), Disturbances(tmp_path / "disturbances")
    monkeypatch.setenv("DISTURBANCES", str(disturbances.folder))
    disturbances.at(spec, 20, 4, "1 / 0")
    study.run(spec)
    assert "own: 1 fit failed\n        1  ZeroDivisionError" in command("show outputs/own")
    printed = command("replay outputs/own --failed", 1)
    assert all(part in printed for part in ("replicate 4", "[20 rows x 2 columns]", "Traceback", "own.py"))


def test_solve_prints_its_answer_with_an_interval():
    assert "rmse reaches 0.2 at n = 2" in command("solve line.toml --target rmse 0.2 --tolerance 0.03")


@pytest.mark.parametrize(
    ("line", "message"),
    [("run absent.toml", "absent.toml"), ("show absent", "does not exist"), ("clean .", "holds no results")],
)
def test_a_fault_is_a_message_and_an_exit_code(line, message):
    assert message in command(line, 1)
    assert [path.name for path in Path().iterdir()] == ["line.toml"]


def test_showing_results_imports_nothing_that_computes_or_draws():
    script = "import sys; from study.cli import main; main(['show', sys.argv[1]], standalone_mode=False); "
    script += "assert not {'numba', 'pydantic', 'formulaic', 'matplotlib', 'joblib'} & sys.modules.keys()"
    stored = Path(__file__).parents[1] / "api" / "format_1"
    subprocess.run([sys.executable, "-c", script, stored], check=True, capture_output=True)


def test_a_file_that_a_users_code_leaves_open_is_written_at_the_end():
    Path("mine.py").write_text(
        'log = open("log.txt", "w")\ndef ones(n):\n    log.write("called")\n    return [1] * n\n'
    )
    Path("ones.toml").write_text('variables.X = "mine.py:ones"\ngrid.n = [3]')
    subprocess.run([sys.executable, "-m", "study", "simulate", "ones.toml"], check=True, capture_output=True)
    assert "called" in Path("log.txt").read_text()
