"""Reports and figures of real runs."""

import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import study
from study.cli import main
from tests.browser import assert_opens_cleanly, opened

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
HOSTILE = '<script>console.error("ran")</script> $x_{$'


def broken(data):
    raise ValueError(HOSTILE)


@pytest.fixture(scope="module")
def thermal(tmp_path_factory):
    spec = tomllib.loads((EXPERIMENTS / "selection_bias.toml").read_text())
    spec |= {"grid": {"n": [1000, 3000]}, "labels": {"T": "Air temperature", "V": list("ABCDEFG")}}
    return study.run(spec, out=tmp_path_factory.mktemp("thermal"), replications=30, jobs=1)


@pytest.fixture(scope="module")
def thermal_report(thermal):
    return thermal.report()


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """One cell, a factor called p, a first method that always fails, and markup wherever text may stand."""
    spec = {
        "title": HOSTILE,
        "aims": HOSTILE,
        "parameters": {"p": 0.5},
        "variables": {"X": "bernoulli(p)", "Y": "X + normal(0, 1)"},
        "grid": {"n": [40], "p": [0.4]},
        "methods": {
            "broken": {"function": broken},
            "plain": {"formula": "Y ~ X", "engine": "mle"},
            "robust": {"formula": "Y ~ X", "engine": "mle", "se": "robust"},
        },
        "estimands": {"slope": {"coefficient": "X", "truth": 1, "null": 0}},
        "labels": {"slope": HOSTILE, "X": HOSTILE, "plain": "=1+1", "broken": HOSTILE},
    }
    return study.run(spec, out=tmp_path_factory.mktemp("awkward"), replications=50, jobs=1, keep_going=True)


def test_the_report_has_findings_first_and_then_the_usual_order(thermal_report):
    page = thermal_report.read_text()
    sections = ["findings", "aims", "mechanisms", "estimands", "methods", "performance", "failures", "reproduce"]
    assert re.findall(r'<h2 id="(\w+)"', page) == sections
    assert "Coverage is too low in 2 of 4 cells (all with extremes)" in page
    for fact in ("normal(0, 4)", "lookup(V, response)", "How the data arise", "replications=30", "<dd>2023</dd>"):
        assert fact in page
    assert re.search(r"(?i)<th[^>]*>population</th><th[^>]*>random</th><th[^>]*>extremes</th>", page)
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_the_main_studys_report_opens_in_a_browser(thermal_report, tmp_path):
    assert_opens_cleanly(thermal_report, tmp_path)


def test_the_browser_check_would_notice_an_error(tmp_path):
    (page := tmp_path / "page.html").write_text("<script>missing()</script>")
    assert "missing is not defined" in opened(page, tmp_path)[1][0]


def test_markup_stays_text_and_a_failing_method_is_named(awkward, tmp_path):
    page = awkward.report(tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "Every one of its 50 fits failed." in page
    assert "robust against =1+1, paired by replicate" in page
    assert "<script" not in assert_opens_cleanly(tmp_path / "report.html", tmp_path)


def test_a_comparison_passes_over_a_method_that_always_fails(awkward):
    comparison = awkward.compare(measures="width", contrast="ratio")
    widths = awkward.summary["slope"].width.values.ravel()
    assert comparison.width.item() == pytest.approx(widths[2] / widths[1])


def test_measuring_again_gives_the_stored_summary(thermal, awkward):
    for results, name in ((thermal, "vote_shares"), (awkward, "slope")):
        again = results.measure(name)
        for variable, stored in results.summary[name].items():
            np.testing.assert_allclose(again[variable], stored, err_msg=variable)


def test_the_overview_is_the_curve_by_size_and_scheme_with_coverage_beside_it(thermal):
    axes = thermal.plot().axes
    assert [axis.get_title() for axis in axes[3:]] == ["random, n = 3,000", "extremes, n = 3,000", "n = 3,000"]
    cell = thermal.summary["mean_vote"].sel({"selection": "extremes", "n": 3000, "method": "ordinal"})
    drawn = [*axes[4].lines, axes[5].lines[1]]
    np.testing.assert_array_equal([line.get_ydata() for line in drawn], [cell.mean_estimate, cell.truth, cell.coverage])
    assert axes[4].get_xlabel() == "Air temperature"


def test_one_replicates_probabilities_have_a_panel_for_each_vote_and_sample(thermal):
    axes = thermal.plot("curve", "vote_shares", where={"n": 1000}, replicate=7).axes
    titles = [axis.get_title().replace("\n", ", ") for axis in axes]
    assert titles == [f"{scheme}, {vote}" for scheme in ("random", "extremes") for vote in "ABCDEFG"]
    place = {"selection": "extremes", "n": 1000, "method": "ordinal", "category": 7, "replicate": 7}
    np.testing.assert_array_equal(axes[-1].lines[0].get_ydata(), thermal.replicates["vote_shares"].estimate.sel(place))


def test_a_notebook_shows_the_table_and_the_figure(awkward):
    assert "<table>" in awkward._repr_html_()
    assert "<script" not in awkward._repr_html_()
    assert awkward.plot("lollipop")._repr_png_().startswith(b"\x89PNG")


def test_the_commands_find_the_only_run_and_report_even_without_its_plan(awkward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "There is none in outputs" in CliRunner().invoke(main, ["report"]).stderr
    folder = Path("outputs", "one")
    shutil.copytree(awkward.folder, folder)
    assert CliRunner().invoke(main, ["plot", "one.toml", "dag"]).exit_code == 0
    assert (folder / "dag.png").exists()
    shutil.rmtree(folder / "store")
    assert CliRunner().invoke(main, ["report"]).exit_code == 0
    assert "How the data arise" in (folder / "report.html").read_text()


@pytest.mark.parametrize("option", [["--compare", "difference"], ["--complete"]])
def test_show_measures_every_estimand_again(option, tmp_path):
    spec = {
        "variables": {"X": "normal(0, 1)", "Y": "X + normal(0, 1)"},
        "grid": {"n": [20]},
        "methods": {
            "crude": {"formula": "Y ~ 1", "engine": "mle", "estimands": ["middle", "level"]},
            "adjusted": {"formula": "Y ~ X", "engine": "mle"},
        },
        "estimands": {
            "slope": {"coefficient": "X", "truth": 1},
            "middle": {"mean": "Y"},
            "level": {"parameter": "Intercept", "truth": 0},
        },
    }
    study.run(spec, out=tmp_path, replications=10, jobs=1)
    shown = CliRunner().invoke(main, ["show", str(tmp_path), "--format", "csv", *option]).stdout
    names = {line.split(",")[0] for line in shown.splitlines()[1:]}
    assert names == {"middle", "level"} | ({"slope"} if option == ["--complete"] else set())


def test_a_level_with_a_comma_is_chosen_in_quotation_marks(tmp_path):
    (tmp_path / "fits.csv").write_text('method,b\n"Cox, robust",1\n"Cox, robust",3\nCox,7\nCox,9\n')
    words = ["summarize", str(tmp_path / "fits.csv"), "--estimate", "b", "--by", "method", "--format", "csv"]
    shown = CliRunner().invoke(main, [*words, "--measure", "mean_estimate", "--where", 'method="Cox, robust"']).stdout
    assert shown.splitlines()[1:] == ['b,"Cox, robust",2.0,1.0']
