import pandas as pd
import pytest
from click.testing import CliRunner

import study
from study.cli import main
from tests.reference import data_file
from tests.replicates import estimates

USUAL = "summarize e.csv --estimate b --se se --truth 1 --by method --replicate rep"


@pytest.fixture(autouse=True)
def _file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    estimates().to_csv("e.csv", index=False)


def run(line, *more):
    return CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False)


def test_rsimsums_table_to_four_decimals():
    line = "summarize --estimate b --se se --truth 0.5 --by method --replicate dataset --decimals 4 --format markdown"
    printed = run(line, str(data_file("MIsim.csv"))).stdout
    assert "| Precision gain (%) | 0.0000 | 31.0463 (3.9375) | 26.3682 (3.8424) |" in printed


def test_a_file_from_a_european_spreadsheet_gives_the_clean_files_table():
    clean = run(USUAL).stdout
    estimates().to_csv("e.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    assert "bias_eliminated_coverage" in clean
    assert run(USUAL).stdout == clean


def test_table_plot_and_report_are_written(tmp_path):
    assert run(f"{USUAL} --compare ratio --measure rmse --out t.csv --plot zip z.svg --report r.html").exit_code == 0
    expected = study.summarize("e.csv", estimate="b", truth=1, by="method").rmse.values
    assert pd.read_csv("t.csv").rmse.item() == pytest.approx(expected[1] / expected[0], abs=0.005)
    assert "<svg" in (tmp_path / "z.svg").read_text()
    assert "paired by replicate" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--out e.csv", "the data file itself"),
        ("--truth theta", "no such column"),
        ("--where method", "not like DIM=LEVELS"),
        ("--reference c", "no level 'c'"),
        ("--report r.txt", "end the name"),
        ("--out e.csv/t.md", "Cannot write"),
    ],
)
def test_bad_options_end_with_a_message_and_harm_nothing(more, message):
    result = run(f"{USUAL} {more}")
    assert result.exit_code
    assert message in result.stderr
    assert len(pd.read_csv("e.csv")) == 120


def test_variances_in_a_column_for_each_method():
    wide = estimates().assign(v=lambda x: x.se**2).pivot(index="rep", columns="method", values=["b", "v"])
    wide.set_axis(map(" ".join, wide.columns), axis=1).to_csv("w.csv")
    found = run("summarize w.csv --truth 1", "--estimate", "a=b a, b=b b", "--variance", "V A,V B")
    assert found.stdout.splitlines()[1:] == run(USUAL).stdout.splitlines()[1:]
    assert "coverage" in found.stdout.lower()
