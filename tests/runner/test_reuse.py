"""Each kind of edit to a spec recomputes exactly what depends on it, and gives a clean run's numbers."""

import logging
import shutil
from collections import Counter

import numpy as np
import pytest
import xarray as xr

import study
from study.runner.schedule import Schedule
from tests.runner.studies import assert_same

FILES = {
    "study.toml": """
seed = 5
replications = 4

[parameters]
slope = 0.5
prior_sd = 2

[population]
file = "people.csv"

[variables]
Y = "slope*X + normal(0, 1)"

[grid]
n = [10, 20]

[selection.random]

[methods.ols]
formula = "Y ~ X"
engine = "mle"

[methods.bayes]
formula = "Y ~ X"
priors = { b = "normal(0, prior_sd)" }

[methods.own]
function = "own.py:slope"
estimands = ["slope"]

[estimands.slope]
coefficient = "X"
truth = "slope"
""",
    "own.py": """
def slope(data):
    return {"slope": {"estimate": (data.X * data.Y).sum() / (data.X * data.X).sum(), "sd": 0.3}}
""",
    "people.csv": "X\n" + "".join(f"{x:.3f}\n" for x in np.linspace(-2, 2, 100)),
}
ALL = ("ols", "bayes", "own")
OLS = '[methods.ols]\nformula = "Y ~ X"\nengine = "mle"\n'


def fits(methods=ALL, sizes=(10, 20), replicates=range(4), selection="random"):
    return Counter((selection, n, method, r) for n in sizes for method in methods for r in replicates)


def edit(old, new, file="study.toml"):
    return [(file, old, new)]


def addition(text):
    return edit("[estimands.slope]", f"{text}\n[estimands.slope]")


EDITS = {
    "nothing": ([], Counter()),
    "a comment": (edit("[grid]", "# sizes\n[grid]"), Counter()),
    "a title": (edit("seed", 'title = "New"\nseed'), Counter()),
    "a label": (addition('[labels]\nslope = "The slope"'), Counter()),
    "spaces in an expression": (edit("slope*X + ", "slope * X+"), Counter()),
    "a whole number as a decimal": (edit("prior_sd = 2", "prior_sd = 2.0"), Counter()),
    "the order of levels": (edit("[10, 20]", "[20, 10]"), Counter()),
    "the order of methods": (edit(OLS, "") + addition(OLS), Counter()),
    "a method's name": (edit("methods.ols", "methods.least_squares"), Counter()),
    "a comment in the code": (edit("def slope", "# Through the origin.\ndef slope", "own.py"), Counter()),
    "a timeout": (edit("seed", "timeout = 60\nseed"), Counter()),
    "fewer replicates": (edit("replications = 4", "replications = 2"), Counter()),
    "fewer levels": (edit("[10, 20]", "[20]"), Counter()),
    "more replicates": (edit("replications = 4", "replications = 7"), fits(replicates=range(4, 7))),
    "a new level": (edit("[10, 20]", "[10, 15, 20]"), fits(sizes=[15])),
    "a parameter put in the grid": (edit("[grid]", "[grid]\nprior_sd = [2, 3]"), fits(["bayes"])),
    "a new scheme": (addition('[selection.high]\nweight = "logistic(X)"'), fits(selection="high")),
    "a new method": (addition(OLS.replace("ols", "robust") + 'se = "robust"'), fits(["robust"])),
    "a new estimand": (addition('[estimands.at_one]\nmean = "Y"\nat = { X = 1 }'), fits(["ols", "bayes"])),
    "a prior": (edit("normal(0, prior_sd)", "normal(1, prior_sd)"), fits(["bayes"])),
    "a prior's parameter": (edit("prior_sd = 2", "prior_sd = 3"), fits(["bayes"])),
    "a user's code": (edit("0.3", "0.4", "own.py"), fits(["own"])),
    "the process": (edit("normal(0, 1)", "normal(0, 2)"), fits()),
    "the process's parameter": (edit("slope = 0.5", "slope = 0.6"), fits()),
    "the data file": (edit("\n2.000", "\n2.500", "people.csv"), fits()),
    "the seed": (edit("seed = 5", "seed = 6"), fits()),
    "the intervals' level": (edit("seed", "level = 0.9\nseed"), fits()),
}


def write(folder, edits=()):
    texts = dict(FILES)
    for file, old, new in edits:
        assert texts[file].count(old) == 1
        texts[file] = texts[file].replace(old, new)
    for file, text in texts.items():
        (folder / file).write_text(text)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return study.run(write(folder), folder / "out", jobs=1)


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original.folder, tmp_path / "out")


@pytest.fixture
def rerun(out, tmp_path, monkeypatch):
    """Runs the edited spec, from another place, in a copy of the original's folder; and tells which fits it made."""
    tasks, finished = [], Schedule.finished
    monkeypatch.setattr(Schedule, "finished", lambda self, task, done: (tasks.append(task), finished(self, task, done)))

    def run(edits=()):
        tasks.clear()
        results = study.run(write(tmp_path, edits), out, jobs=1)
        cells = [(results.plan.cells[task.cell], task) for task in tasks]
        return results, Counter((c.selection, c.n, m, r) for c, t in cells for m in t.wanted for r in t.replicates)

    return run


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_recomputes_exactly_what_depends_on_it(name, rerun, tmp_path):
    edits, expected = EDITS[name]
    results, made = rerun(edits)
    assert made == expected
    # What was reused or made stands where the edited spec itself would put it.
    plan, stored = results.plan, results.replicates["slope"]
    for cell in plan.cells:
        for method, answers in plan.compute(cell, plan.methods, stored.replicate.values).items():
            for name in ("estimate", "lower"):
                found = stored[name].sel({**cell.coords, "method": method})
                np.testing.assert_array_equal(found, answers.estimates["slope"][name][:, 0])


def test_a_new_estimand_changes_no_other(rerun, original):
    results, _ = rerun(EDITS["a new estimand"][0])
    xr.testing.assert_equal(results.replicates["slope"], original.replicates["slope"])


def test_a_run_says_what_it_reused(rerun, caplog):
    caplog.set_level(logging.INFO, "study")
    rerun(EDITS["more replicates"][0])
    assert "Made 18 fits and reused 24." in caplog.text


def test_superseded_results_stay_until_they_are_cleaned(rerun, original, out):
    rerun(EDITS["a new estimand"][0] + EDITS["more replicates"][0])
    changed, _ = rerun(EDITS["a prior"][0])
    assert_same(study.load(out, run=1), original)
    (out / "store" / "shards" / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    foreseen = study.clean(out, dry_run=True)
    assert before == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert study.clean(out) == foreseen
    assert (foreseen.runs, foreseen.answers) == (2, 2 * 7 + 2 * 2 * 7)  # the old prior's slope, and at_one
    assert (out / "store" / "shards" / "notes.txt").exists()
    (out / "summary.nc").unlink()
    assert_same(study.load(out), changed)
    assert rerun(EDITS["more replicates"][0])[1] == fits(["bayes"], replicates=range(7))


def test_going_back_to_an_earlier_spec_fits_nothing(rerun, original):
    rerun(EDITS["the process"][0])
    results, made = rerun()
    assert not made
    assert_same(results, original)
