import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.power import TTestIndPower

import study
from study.results.store.folder import Folder

TRIAL = {
    "parameters": {"d": 0.5},
    "variables": {"Z": "assign(0.5)", "Y": "d*Z + normal(0, 1)"},
    "grid": {"n": [20, 50]},
    "methods": {"t_test": {"formula": "Y ~ Z", "engine": "mle"}},
    "estimands": {"effect": {"coefficient": "Z", "truth": "d", "null": 0}},
}


def test_the_t_tests_n_for_eighty_percent_power(tmp_path):
    found = study.solve(TRIAL, power=0.8, out=tmp_path, jobs=1)
    assert abs(found.value - 128) <= 4
    assert found.upper - found.lower < 12
    assert found.points.n_ok.sum() == found.replicates
    shards = Folder(tmp_path).shards()
    assert study.solve(TRIAL, power=0.8, out=tmp_path) == found
    assert Folder(tmp_path).shards() == shards


def test_a_parameter_is_solved_for_at_a_chosen_cell(tmp_path):
    found = study.solve(TRIAL, "d", (0.1, 2), power=0.9, where={"n": 50}, out=tmp_path, jobs=1)
    exact = TTestIndPower().solve_power(nobs1=25, alpha=0.05, power=0.9)
    assert abs(found.value - exact) < found.upper - found.lower < 0.031 * exact


def test_a_width_is_solved_for_in_steps_at_one_point_of_a_curve(tmp_path):
    spec = TRIAL | {"estimands": {"mean": {"mean": "Y", "at": {"Z": [0, 1]}}}}
    found = study.solve(spec, width=0.5, step=2, where={"Z": 1}, out=tmp_path, jobs=1)
    n = np.arange(10, 400, 2)
    width = 2 * stats.t.ppf(0.975, n - 2) * stats.chi.mean(n - 2) / np.sqrt((n - 2) * n / 2)
    assert found.value % 2 == 0
    assert abs(found.value - n[width <= 0.5][0]) <= 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one target"),
        ({"power": 80}, "between 0 and 1"),
        ({"pwoer": 0.8}, "Did you mean 'power'"),
        ({"power": 0.8, "vary": "d"}, "to search between"),
        ({"power": 0.8, "vary": "e", "between": (0, 1)}, "no parameter 'e'"),
        ({"power": 0.8, "vary": "d", "between": (0, 1)}, "Choose one level of n"),
        ({"power": 0.8, "between": (10, 30)}, "does not clearly cross 0.8"),
        ({"power": 0.8, "method": "z"}, "no method 'z'"),
        ({"power": 0.8, "step": 0.5}, "whole number"),
    ],
)
def test_a_bad_question_is_named(tmp_path, options, message):
    with pytest.raises(study.StudyError, match=message):
        study.solve(TRIAL, out=tmp_path, **options)


def test_the_range_may_be_an_array(tmp_path):
    found = study.solve(TRIAL, between=np.array([20, 500]), power=0.8, tolerance=0.1, out=tmp_path, jobs=1)
    assert found.lower < 128 < found.upper


@pytest.mark.parametrize(
    "options", [{"width": -1}, {"power": 0.8, "step": "2"}, {"power": 0.8, "between": ("20", "500")}]
)
def test_what_is_no_sound_number_is_refused_before_any_work(tmp_path, options):
    with pytest.raises(study.StudyError, match="must be"):
        study.solve(TRIAL, out=tmp_path, **options)
    assert not Folder(tmp_path).shards()
