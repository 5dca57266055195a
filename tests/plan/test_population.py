import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.errors import StudyError
from study.plan.plan import bind, unpack
from tests.plan.studies import EXPERIMENTS, edited, faults


@pytest.fixture
def survey(tmp_path):
    """Like the public download: more columns, gaps, fractional votes and a third gender."""
    rng, size = np.random.default_rng(1), 5000
    ta = rng.normal(24, 3, size).round(1)
    frame = pd.DataFrame({"note": rng.choice(["1", "2", "3", "x"], size), "ta": ta, "clo": rng.uniform(0.3, 1, size)})
    frame["gender"] = rng.choice(["female", "male", "undefined", ""], size, p=[0.46, 0.46, 0.04, 0.04])
    frame["thermal_sensation"] = np.clip(np.rint(0.2 * (ta - 24) + rng.normal(0, 1.3, size)), -3, 3)
    frame.loc[:99, "thermal_sensation"], frame.loc[100:199, "ta"] = 0.5, np.nan
    frame.to_csv(tmp_path / "votes.csv.gz", index=False)
    return frame[200:].query("gender in ['female', 'male']")


def test_the_shipped_survey_filters_a_raw_download(tmp_path, survey):
    plan = bind(EXPERIMENTS / "real_survey.toml", population_file=tmp_path / "votes.csv.gz")
    assert plan.inputs.file.rows == len(survey)
    rows = plan.simulate(plan.cell(selection="extremes"), 0)
    assert list(rows) == ["ta", "clo", "gender", "thermal_sensation"]
    assert rows.clo.is_unique
    assert rows.clo.isin(survey.clo).all()
    (tmp_path / "votes.csv.gz").unlink()
    assert unpack(plan.pack()).simulate(plan.cell(selection="extremes"), 0).equals(rows)


def test_without_its_file_the_survey_says_where_to_get_it():
    [message] = faults(EXPERIMENTS / "real_survey.toml").values()
    assert "github.com/CenterForTheBuiltEnvironment" in message
    assert "--population" in message


SPEC = """
population = { file = "data/people.csv", filter = "age >= adult" }
parameters = { adult = 18 }
grid = { n = 20 }
methods.ols = { formula = "`body weight` ~ age", engine = "mle" }
estimands.slope = { coefficient = "age", truth = { method = "ols" } }
"""


def people(tmp_path, **changes):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"age": np.arange(100), "body weight": rng.normal(70, 9, 100), "town": "A"}).assign(**changes)
    (tmp_path / "data").mkdir(exist_ok=True)
    frame.to_csv(tmp_path / "data" / "people.csv", index=False, sep=";", decimal=",")
    (tmp_path / "a.toml").write_text(SPEC)
    return frame, bind(tmp_path / "a.toml")


def test_the_truth_is_the_fit_to_the_whole_file_beside_the_spec(tmp_path):
    frame, plan = people(tmp_path)
    truth = plan.truth(plan.cells[0], "slope")
    assert truth.value[0] == pytest.approx(stats.linregress(frame.age[18:], frame["body weight"][18:]).slope)
    assert truth.error[0] == 0


def test_keys_follow_the_columns_that_are_used(tmp_path):
    def keys(**changes):
        plan = people(tmp_path, **changes)[1]
        return plan.key(plan.cells[0], "ols"), plan.truth_key(plan.cells[0], "slope")

    assert keys() == keys(town="B")
    assert set(keys()).isdisjoint(keys(age=np.arange(100) + 0.5))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"population__filter": "aeg > 1"}, "population.filter: unknown name 'aeg'"),
        ({"population__filter": "age > 100"}, "keeps none of the file's 100 rows"),
        ({"population__filter": "age > least", "grid__least": [1, 2]}, "same throughout, and least is not"),
        ({"population__filter": "age"}, "true or false"),
        ({"population__categories": {"twon": ["A"]}}, "Did you mean 'town'"),
        ({"methods__m": {"formula": "agee ~ 1"}}, "Did you mean 'age'"),
        ({"grid__n": 101}, "100"),
    ],
)
def test_faults_of_a_population(tmp_path, change, words):
    people(tmp_path)
    spec = {"population": {"file": tmp_path / "data" / "people.csv"}, "grid": {"n": 5}}
    spec |= {"methods": {"m": {"formula": "`body weight` ~ 1"}}}
    with pytest.raises(StudyError, match=words):
        bind(edited(spec, **change))


@pytest.mark.parametrize("formula", ["y ~ . - a", "y~.-a", "y ~ (.) - a"])
def test_a_dot_stands_for_the_columns_that_nothing_names(tmp_path, formula):
    pd.DataFrame(np.random.default_rng(2).normal(size=(40, 4)), columns=list("yabc")).to_csv(
        tmp_path / "rows.csv", index=False
    )
    spec = {"population": {"file": tmp_path / "rows.csv"}, "grid": {"n": [20]}, "methods": {"m": {"formula": formula}}}
    plan = bind(spec | {"estimands": {"level": {"mean": "y"}}})
    assert plan.regression(plan.cells[0], "m").model.names == ["Intercept", "b", "c", "sigma"]
