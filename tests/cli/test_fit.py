import pandas as pd
import pytest
from click.testing import CliRunner

import study
from study.cli import main
from tests.reference import data_file

VOTES = data_file("thermal_biased_1000.csv")
GLM = data_file("glm_60.csv")
RESPONSE = [0.9, 0.8, 0.3, 0.2, 0.3, 0.8, 0.9]
ORDINAL = {"family": "ordinal"}


def run(*arguments):
    return CliRunner().invoke(main, ["fit", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("formula", "file", "flags", "options"),
    [
        (
            "V ~ S + T",
            VOTES,
            "--family ordinal --link probit --categories 1,2,3,4,5,6,7,8 --levels S=male,female"
            " --prior b[T]=normal(0,1) --no-center-priors --draws 500 --seed 3 --level 0.9 --interval hdi",
            ORDINAL
            | {"link": "probit", "categories": {"V": range(1, 9), "S": ["male", "female"]}, "center_priors": False}
            | {"priors": {"b[T]": "normal(0, 1)"}, "draws": 500, "seed": 3, "level": 0.9, "interval": "hdi"},
        ),
        ("V ~ T", VOTES, "--family ordinal --recorded .9,.8,.3,.2,.3,.8,.9", ORDINAL | {"recorded": RESPONSE}),
        (
            "V ~ T",
            VOTES,
            "--family ordinal --weights 1/lookup(V,r) --parameter r=.9,.8,.3,.2,.3,.8,.9",
            ORDINAL | {"weights": "1 / lookup(V, r)", "parameters": {"r": RESPONSE}},
        ),
        ("T ~ C", VOTES, "--margins S=male:0.2,female:0.8", {"margins": {"S": [0.8, 0.2]}}),
        ("share ~ x", GLM, "--engine mle --se cluster(count)", {"engine": "mle", "se": "cluster(count)"}),
        ("share ~ x", GLM, "--engine laplace --frequencies count", {"engine": "laplace", "frequencies": "count"}),
        (
            "count ~ 1",
            GLM,
            "--family binomial --trials 9 --link identity --engine grid --values Intercept=0.1,0.15,0.2",
            {"family": "binomial", "trials": 9, "link": "identity", "engine": "grid"}
            | {"values": {"Intercept": [0.1, 0.15, 0.2]}},
        ),
    ],
)
def test_the_command_gives_what_python_does(tmp_path, formula, file, flags, options):
    result = run(formula, file, *flags.split(), "--out", tmp_path / "summary.csv")
    assert result.exit_code == 0, result.output
    expected = study.fit(formula, file, **options).summary()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "summary.csv", index_col=0), expected, check_dtype=False)


def test_a_european_file_gives_the_clean_files_fit(tmp_path):
    frame = pd.read_csv(VOTES).rename(columns={"T": "température air"})
    (tmp_path / VOTES.name).write_text("Enquête\n\n" + frame.to_csv(sep=";", decimal=","), encoding="utf-8-sig")
    clean = study.fit("V ~ S + T", VOTES, family="ordinal").summary()
    assert (
        study.fit("V ~ S + température air", tmp_path / VOTES.name, family="ordinal").summary().values == clean.values
    ).all()
    assert "température air" in run("V ~ S + température air", tmp_path / VOTES.name, "--family", "ordinal").stdout


def test_indices_plots_and_a_saved_fit(tmp_path):
    arguments = ["yes ~ x + z", GLM, "--family", "bernoulli", "--derive", "gap=x - z", "--probability", "gap > 0"]
    arguments += ["--direction", "--rope", "-0.1,0.1", "--bayes-factor", "0", "--save", tmp_path / "a.fit"]
    first = run(*arguments, "--plot", "lines", tmp_path / "a.svg", "--at", "z=1")
    above = study.load_fit(tmp_path / "a.fit").probability("x > z")
    assert f"P(gap > 0) = {above!r}" in first.stdout
    assert first.stdout.count("\ngap ") == 4
    assert "rests on a default prior" in " ".join(first.stdout.split())
    assert "at z = 1" in (tmp_path / "a.svg").read_text()
    second = run(*arguments)
    assert "Reusing" in second.stderr
    assert second.stdout == first.stdout


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    pd.read_csv(GLM).rename(columns={"x": "=1+1"}).to_csv(tmp_path / "a.csv")
    run("share ~ `=1+1`", tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    assert "\n'=1+1," in (tmp_path / "b.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--family", "ordnal"], "Did you mean 'ordinal'"),
        (["--prior", "normal(0, 1)"], "KEY=PRIOR"),
        (["--engine", "mle", "--direction"], "no posterior"),
        (["--rope", "0.1"], "two numbers"),
        (["--plot", "check", "a.jpg"], ".png, .svg or .pdf"),
        (["--out", GLM], "itself"),
    ],
)
def test_a_fault_ends_with_its_message(flags, message):
    result = run("share ~ x", GLM, *flags)
    assert result.exit_code
    assert message in result.stderr
