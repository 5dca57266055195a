"""A run's files hold nothing private, and looking at a folder runs none of its code."""

import io
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import study
from study.cli import main
from study.paths import without_paths
from study.plan.plan import bind, unpack
from study.report import page
from study.results.store.folder import Folder

FORMAT_1 = Path(__file__).parent / "code_in_format_1"  # made by version 0.2.0, and never to be made again
CODE = """
import warnings
from pathlib import Path

Path("ran").touch()


def score(age, rng):
    return age / 10 + rng.normal(size=age.size)


def mean(data):
    if data.age.iloc[0] > 70:
        float(data.patient.iloc[0])
    if data.age.iloc[0] < 25:
        warnings.warn(f"call {data.phone.iloc[0]:.0f} or see {__file__}")
    shift = float(Path(__file__).with_name("shift.txt").read_text())
    return {"level": {"estimate": data.score.mean() + shift}}
"""
PRIVATE = (b"Patient No", b"5550100", b"patient<", b"phone<", b"confidential")


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They take most of a report's time, and show none of a study's text."""
    monkeypatch.setattr(page, "_plots", lambda *arguments: [])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("confidential")
    people = {"patient": [f"Patient No. {i}" for i in range(60)], "age": 20 + np.arange(60)}
    people |= {"phone": 555010000 + np.arange(60), "ward": [f"Ward {i % 20}" for i in range(60)]}
    pd.DataFrame(people).to_csv(folder / "people.csv", index=False)
    (folder / "mine.py").write_text(CODE)
    (folder / "shift.txt").write_text("2")
    return folder


def spec_in(project):
    return {
        "replications": 30,
        "population": {"file": project / "people.csv"},
        "variables": {"score": f"{project}/mine.py:score"},
        "grid": {"n": [8]},
        "methods": {
            "mine": {"function": f"{project}/mine.py:mean"},
            "line": {"formula": "score ~ age", "engine": "mle", "se": "cluster(ward)"},
        },
        "estimands": {"level": {"mean": "score"}},
    }


@pytest.fixture(scope="module")
def results(project):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        return study.run(spec_in(project), project / "outputs" / "study", jobs=1)


def unzipped(packed):
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_a_table_in_an_exception_gives_nothing_away_though_it_is_rounded_and_cut_short(tmp_path):
    def strict(data):
        raise ValueError(f"outliers: {data.round(-2).to_string(max_colwidth=12)} {data.home.iloc[0].upper()}")

    people = {"y": np.arange(9.0), "home": ["Acacia Boulevard", "Hawthorn Crescent", "Élan Row"] * 3}
    pd.DataFrame(people | {"salary": 71234.5, "hiv_status": "no"}).to_csv(tmp_path / "people.csv", index=False)
    spec = {"population": {"file": tmp_path / "people.csv"}, "grid": {"n": [6]}, "replications": 3}
    spec |= {"methods": {"strict": {"function": strict}}, "estimands": {"level": {"mean": "y"}}}
    fits = study.run(spec, tmp_path / "out", jobs=1, keep_going=True).failures()
    told = [*fits.reason, *(text.rpartition("ValueError:")[2] for text in fits.traceback)]
    assert set(re.findall(r"\w+", " ".join(told))) == {"ValueError", "outliers", "y"}


def look_at(folder):
    """Do all that someone who was sent the folder would, and give the report."""
    for words in (["show"], ["report"], ["merge", "--out", "merged"]):
        assert CliRunner().invoke(main, [words[0], str(folder), *words[1:]], catch_exceptions=False).exit_code == 0
    pickle.loads(pickle.dumps(study.load(folder))).plot("dag")
    assert not Path("ran").exists()
    return (folder / "report.html").read_bytes()


def test_nothing_above_the_store_holds_a_path_or_a_column_that_the_spec_does_not_name(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = look_at(shutil.copytree(results.folder, tmp_path / "sent"))
    reasons = set(results.failures().reason)
    assert {"ValueError: could not convert string to float: '…'", "UserWarning: call … or see mine.py"} <= reasons
    assert 'File "mine.py", line 14, in mean' in "".join(results.failures().traceback)
    stored = [
        piece.read("fits", name) for piece in Folder(results.folder).pieces() for name in piece.parts.get("fits", ())
    ]
    texts = [
        *(column.tolist() for column in stored),
        results.fits.reason.values.tolist(),
        results.fits.warning.values.tolist(),
    ]
    everything = b"".join([report, str(texts).encode(), *(file.read_bytes() for file in results.folder.glob("*.nc"))])
    assert [word for word in (*PRIVATE, b"Ward 1") if word in everything] == []
    for fact in (b"How the data arise", b"the function mine.py:score", b">age<", b">ward<", b">labels<"):
        assert fact in report


def test_the_store_holds_no_path_and_a_replay_finds_its_files_after_a_move(results, project, tmp_path, monkeypatch):
    files = [file for file in (results.folder / "store").rglob("*") if file.is_file()]
    contents = [unzipped(file.read_bytes()) if file.suffix == ".plan" else file.read_bytes() for file in files]
    assert not any(b"confidential" in content for content in contents)
    monkeypatch.chdir(tmp_path)
    moved = shutil.copytree(project, tmp_path / "moved")
    (moved / "shift.txt").write_text("3")
    good = results.replicates["level"].estimate.sel(method="mine").squeeze().dropna("replicate")[0]
    again = study.replay(moved / "outputs" / "study", good.replicate.item(), "mine")
    assert again.estimates["level"].estimate.item() == pytest.approx(good.item() + 1)


@pytest.mark.parametrize(
    ("method", "kept"),
    [
        ({"formula": "score ~ age"}, ["age"]),
        ({"formula": "score ~ . - patient - ward"}, ["age", "phone"]),
        ({"function": lambda data: {"level": {"estimate": 0}}}, ["patient", "age", "phone", "ward"]),
    ],
)
def test_the_store_holds_only_the_columns_that_can_be_read(project, tmp_path, monkeypatch, method, kept):
    monkeypatch.chdir(tmp_path)
    plan = bind(spec_in(project) | {"methods": {"m": method}})
    packed = plan.pack(project / "outputs" / "study")
    assert str(project).encode() not in unzipped(packed)
    assert __file__.encode() not in unzipped(packed)
    again = unpack(packed, project / "outputs" / "study")
    assert list(again.inputs.file.columns) == kept
    answers = [each.compute(each.cells[0], ["m"], [0], strict=True)["m"].estimates for each in (plan, again)]
    np.testing.assert_equal(*answers)


def test_results_with_a_notebooks_function_are_unpickled_and_reported_without_it(tmp_path, monkeypatch):
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    def rows(n, rng):
        return {"Y": rng.normal(size=n), "initials": rng.choice(["Q.Z.", "X.Y."], n)}

    monkeypatch.chdir(tmp_path)
    method = {"function": lambda data, options: {"level": {"estimate": data.Y.mean()}}}
    method["options"] = {"marker": Marker(), "people": pd.DataFrame({"name": ["Patient No. 1"]})}
    spec = {"process": rows, "grid": {"n": [50]}, "methods": {"m": method}, "estimands": {"level": {"mean": "Y"}}}
    made = study.run(spec, "out", 3, 1)
    Path("ran").unlink(missing_ok=True)
    report = pickle.loads(pickle.dumps(made)).report().read_bytes()
    assert not Path("ran").exists()
    assert b"people = &lt;DataFrame&gt;" in report
    assert [word for word in (b"Patient No", b"initials", b"Q.Z.") if word in report] == []
    study.load("out").plan  # noqa: B018
    assert Path("ran").exists()


@pytest.mark.parametrize(("name", "fact"), [("from_files", b"prior of sigma"), ("pickled", b"normal(0.1*pay, 1)</dd>")])
def test_format_1_is_reported_without_its_code_paths_or_unnamed_columns(tmp_path, monkeypatch, name, fact):
    monkeypatch.chdir(tmp_path)
    report = look_at(shutil.copytree(FORMAT_1 / name, tmp_path / "sent"))
    assert fact in report
    assert study.load("sent")._design().description.edges == [("pay", "bonus")]
    merged = (tmp_path / "merged" / "summary.nc").read_bytes() + str(
        xr.load_dataset("merged/fits.nc").reason.values
    ).encode()
    assert [word for word in (b"Employee", b"/ann/") if word in report + merged] == []
    assert name == "pickled" or b"absent.txt" in report


@pytest.mark.parametrize("command", ["check", "simulate", "run", "replay", "audit", "calibrate", "solve"])
def test_a_command_that_runs_code_says_so(command):
    assert "This runs the" in CliRunner().invoke(main, [command, "--help"]).output


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('file = "/srv/Jane Doe/2024 wave/x.csv"  # from /home/jd/raw/x.sav', 'file = "x.csv"  # from x.sav'),
        ('"function": "C:\\\\Users\\\\jd\\\\m.py:f"', '"function": "m.py:f"'),
        ("No such file: 'D:\\Jane Doe\\k.ini' or \\\\server\\jd\\k.ini.", "No such file: 'k.ini' or k.ini."),
        ('File "/home/jd/.venv/lib/site-packages/pandas/core/frame.py", line 4', 'File "pandas/core/frame.py", line 4'),
        ("cannot write to /Users/jd, or /Users/Jane Doe/a.txt", "cannot write to ~, or a.txt"),
        ('"a /b/c + (x)/var/n" data/x.csv ../x/y.py https://example.org/home/x "m/s" "/day"', None),
    ],
)
def test_only_absolute_paths_are_shortened(text, expected):
    assert without_paths(text) == (expected or text)
