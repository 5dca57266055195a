import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.data.scales import to_frame
from study.errors import StudyError
from study.process.calls import UserFunction
from tests.processes import assert_mean, sample, sampler

CAUSES = {"S": "categorical(f=0.5, m=0.5)", "X": "normal(0, 1)"}


def test_a_function_gets_what_its_signature_names():
    def outcome(S, X, slopes, shift, n, rng, unused=None):
        return slopes[1] * X + (S == "m") + shift + rng.normal(size=n)

    options = {"parameters": {"slopes": [1.0, 2.5]}, "drawn": {"shift": "normal(0, 9)"}}
    drawn = sample(CAUSES | {"Y": UserFunction(outcome)}, 500, 4, **options)
    s, x, y = drawn.table.columns.values()
    assert stats.kstest(y - 2.5 * x - s - np.repeat(drawn.parameters["shift"], 500), "norm").pvalue > 1e-3
    np.testing.assert_allclose(drawn.rows.under({"X": 0.0}, ["Y"]).columns["Y"], y - 2.5 * x)


def test_selection_on_a_functions_outcome_keeps_its_noise_for_interventions():
    drawn = sample(CAUSES | {"Y": UserFunction(lambda X, rng: rng.normal(X))}, 700, 3, weight="Y > 0")
    _, x, y = drawn.table.columns.values()
    assert_mean(y, 2 / np.sqrt(np.pi))
    np.testing.assert_allclose(drawn.rows.under({"X": 1.0}, ["Y"]).columns["Y"], y - x + 1)


def test_a_function_may_return_labels_and_cannot_harm_its_parents():
    def sign(X):
        X -= 1
        return np.where(X > -1, "up", "down")

    frame = to_frame(sample(CAUSES | {"D": UserFunction(sign, ["up", "down"])}, 50).table)
    assert ((frame.D == "up") == (frame.X > 0)).all()


def test_a_whole_process_may_return_any_rows_and_have_variables_added():
    def visits(n, rng):
        size = n + rng.integers(5)
        return pd.DataFrame(
            {"arm": rng.choice(["b", "a"], size), "x": rng.normal(size=size), "_ill": rng.random(size) < 0.5}
        )

    drawn = sample({"Y": "normal(x + (arm == 'b'), 0)"}, 30, 20, function=UserFunction(visits), observed={"x": "_ill"})
    whole = drawn.rows.table.columns
    assert drawn.table.levels == {"arm": ("a", "b")}
    assert len(set(np.diff(drawn.table.starts))) > 1
    assert np.array_equal(whole["Y"], whole["x"] + whole["arm"])
    assert np.array_equal(np.isnan(drawn.table.columns["x"]), whole["_ill"] == 0)
    with pytest.raises(StudyError, match="x cannot be set"):
        drawn.rows.under({"x": 1.0}, ["Y"])


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (UserFunction(lambda x: x), "asks for 'x', which is no variable or parameter. Did you mean 'X'?"),
        (UserFunction(lambda X: X[:3]), "returned 3 values"),
        (UserFunction(lambda X: 1.0), "one value a row"),
        (UserFunction(lambda X: X * np.nan), "returned NaN"),
        (UserFunction(lambda S: S), "List its labels in `categories`"),
        (UserFunction(lambda S: S, ["f", "x"]), "returned 'm'"),
        (UserFunction(lambda X: X, [0, 1]), "not among its `categories`"),
        (UserFunction(lambda X: {}["key"]), "raised KeyError at line"),
    ],
)
def test_a_functions_fault_names_its_variable(user, words):
    with pytest.raises(StudyError, match=f"variables.Y: .*{re.escape(words)}"):
        sampler(CAUSES | {"Y": user}, 10)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda n: [1] * n, "a DataFrame or a dict"),
        (lambda n: {"a": [1], "b": [1, 2]}, "same length"),
        (lambda: {"a": [1]}, "return n"),
    ],
)
def test_a_whole_process_must_return_a_table(function, words):
    with pytest.raises(StudyError, match=f"process: .*{words}"):
        sample({}, 10, function=UserFunction(function), weight="0.5")
