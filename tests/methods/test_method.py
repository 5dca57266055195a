"""Every kind of method meets one contract."""

import numpy as np
import pytest

import study
from study.data.table import Table
from study.plan.plan import bind
from tests.plan.studies import LINE, edited


def slope(data):
    return {"slope": {"estimate": np.polyfit(data.X, data.Y, 1)[0]}}


PLAN = bind(edited(LINE, methods__mine={"function": slope}))
CELL = PLAN.bound_cell(PLAN.cells[0])
ROWS = Table({"X": np.array([-1.0, 2.0])}, {}, np.array([0, 2]))


def fitted(name):
    return CELL.method(name).fit(CELL.block(CELL.sample(np.arange(3)), name))


@pytest.mark.parametrize("name", PLAN.methods)
def test_a_fitted_method_answers(name):
    expected = [slope(PLAN.simulate(CELL.cell, r))["slope"]["estimate"] for r in range(3)]
    assert fitted(name).answer(CELL.estimands).estimates["slope"]["estimate"][:, 0] == pytest.approx(expected)


def test_a_fitted_formula_predicts_from_each_replicates_fit():
    for r in range(3):
        data = PLAN.simulate(CELL.cell, r)
        expected = np.polyval(np.polyfit(data.X, data.Y, 1), ROWS.columns["X"])
        assert fitted("ols").predict(ROWS, r).mean()[:, 0] == pytest.approx(expected)


def test_a_function_says_what_it_cannot_do():
    with pytest.raises(study.StudyError, match="cannot predict"):
        fitted("mine").predict(ROWS)
    with pytest.raises(study.StudyError, match="mine is a method of your own"):
        PLAN.refit(CELL.cell, "mine", 0)


def test_a_replayed_fit_whose_margins_name_a_parameter_is_saved_and_opened(tmp_path):
    method = {"formula": "Y ~ X", "engine": "mle", "margins": {"G": ["1 - b", "b"]}}
    fit = study.replay(edited(LINE, variables__G="bernoulli(0.4)", methods__ols=method), 0).fit
    assert study.load_fit(fit.save(tmp_path / "a.fit")).summary().equals(fit.summary())
