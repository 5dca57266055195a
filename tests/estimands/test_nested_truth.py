"""Truths through several kinds of unit, and what methods are then refused."""

import numpy as np
import pytest
from scipy.special import expit

from study.errors import StudyError
from study.plan import keys
from study.plan.plan import bind
from tests.estimands.test_truth import EFFECT, assert_integrated, over_normal, planned, truth, varying
from tests.plan.studies import edited, faults

PERSON = {"within": "building", "count": 3, "rows": 2, "variables": {"_u": "normal(0, 1.2)"}}
NESTED = {"building": {"variables": {"_b": "normal(0, 1.6)"}}, "person": PERSON}
ITEM = {"crossed": "building", "count": 4, "variables": {"_u": "normal(0, 1.2)"}}
CROSSED = {"building": NESTED["building"], "item": ITEM}
BINARY = {"X": "bernoulli(0.5)", "Y": "bernoulli(logistic(X + _b + _u))"}
# Half of the buildings have one person and Y = 0, and half have three, with two rows and Y = 1 or one row and Y = 2.
UNEVEN = {
    "units": {
        "building": {"variables": {"big": "bernoulli(0.5)"}},
        "person": {
            "within": "building",
            "count": "1 + 2*big",
            "rows": "1 + keen",
            "variables": {"keen": "bernoulli(0.5*big)"},
        },
    },
    "variables": {"Y": "normal(2*big - keen, 0.1)"},
    "grid": {"n": [2000]},
    "methods": {"ols": {"formula": "Y ~ big + keen", "engine": "mle"}},
}
ITEMS = {
    "units": edited(CROSSED, item__variables={"_u": "normal(0, 1)", "X": "assign(0.5)", "F": "normal(0, 1)"}),
    "variables": {"Y": "normal(X + F + _b + _u, 1)"},
    "grid": {"n": [20]},
    "methods": {"ols": {"formula": "Y ~ X + F", "engine": "mle"}},
    "estimands": {"e": EFFECT},
}


@pytest.mark.parametrize("units", [NESTED, CROSSED, edited(NESTED, person__count="1 + poisson(2)")])
def test_the_average_integrates_over_every_kind_of_unit_and_the_typical_over_none(units):
    at = {"mean": "Y", "at": {"X": 1}}
    estimands = {"average": at, "typical": at | {"unit": "typical"}, "one": at | {"at": {"X": 1, "_b": 0}}}
    plan = planned(BINARY, estimands, units=units)
    assert_integrated(plan.truth(plan.cells[0], "average"), over_normal(lambda z: expit(1 + 2 * z)))
    assert_integrated(plan.truth(plan.cells[0], "one"), over_normal(lambda z: expit(1 + 1.2 * z)))
    assert plan.truth(plan.cells[0], "typical").value == pytest.approx(expit(1))


def test_setting_an_outer_units_variable_reaches_the_inner_ones():
    units = edited(NESTED, building__variables__X="assign(0.5)", person__variables__M="normal(2*X, 1)")
    variables = {"Y": "normal(0.5*X + M + _u, 1)"}
    assert truth(variables, EFFECT, units=units).value == pytest.approx(2.5)
    assert truth(variables, EFFECT | {"hold": ["M"]}, units=units).value == pytest.approx(0.5)


def test_the_truth_follows_a_crossed_units_drawn_spread():
    units = edited(CROSSED, item__variables___u="normal(0, sd)")
    estimands, parameters = {"e": {"mean": "Y"}}, {"sd": {"draw": "uniform(0, 1)"}}
    found, drawn = varying(planned({"Y": "exp(_u)"}, estimands, 5000, units=units, parameters=parameters), "e", [0, 1])
    assert found[:, 0] == pytest.approx(np.exp(drawn.parameters["sd"] ** 2 / 2), rel=0.005)


@pytest.mark.validate
@pytest.mark.parametrize(
    ("per", "expected"),
    [("row", 6 / 5.5), ("person", 4.5 / 4), ("building", (2 + 3 * 6 / 4 + 3 * 6 / 5 + 1) / 8 / 2)],
)
def test_any_unit_may_count_once_in_the_truth_and_in_the_estimate(per, expected):
    plan = bind(UNEVEN | {"estimands": {"e": {"mean": "Y", "per": per}}})
    assert_integrated(plan.truth(plan.cells[0], "e"), expected, 3e-4)
    found = plan.bound_cell(plan.cells[0]).compute({"ols": ["e"]}, np.arange(40), True)["ols"].estimates["e"]
    assert abs(found["estimate"].mean() - expected) < 4 * found["sd"].mean() / np.sqrt(40)


def test_per_is_required_where_sizes_matter():
    with pytest.raises(StudyError, match=r'per = "row" or per = "building"'):
        truth(UNEVEN["variables"], {"mean": "Y"}, units=UNEVEN["units"])


def test_assigning_inner_units_takes_their_share_out_of_an_averages_error():
    units = edited(NESTED, person__count="1 + poisson(3)", person__variables={"X": "assign(0.5)"})
    spec = {"units": units, "variables": {"Y": "normal(5*X, 1)"}, "grid": {"n": [40]}}
    plan = bind(spec | {"methods": {"ols": {"formula": "Y ~ X", "engine": "mle"}}, "estimands": {"e": {"mean": "Y"}}})
    found = plan.bound_cell(plan.cells[0]).compute({"ols": ["e"]}, np.arange(800), True)["ols"].estimates["e"]
    assert found["sd"].mean() == pytest.approx(found["estimate"].std(), rel=4 / np.sqrt(1600))


def test_what_crossed_units_would_make_wrong_is_refused():
    bind(ITEMS)
    bind(edited(ITEMS, estimands__e={"mean": "Y", "at": {"F": 0}}))
    bind(edited(ITEMS, estimands__e={"mean": "Y", "at": {"item": 2}}, methods__ols__formula="Y ~ X + F + (1 | item)"))
    bind(edited(ITEMS, estimands__e={"mean": "Y", "over": "sample"}))
    assert "Set F in at" in faults(edited(ITEMS, estimands__e={"mean": "Y"}))["estimands.e"]
    assert "Set F in at" in faults(edited(ITEMS, methods__ols__formula="Y ~ X * F"))["estimands.e"]
    assert "share every item" in faults(edited(ITEMS, methods__ols__weights="design"))["methods.ols.weights"]
    by_method = {"coefficient": "X", "truth": {"method": "ols"}}
    spec = edited(ITEMS, estimands__e=by_method, methods__ols__formula="Y ~ X + (1 | item)")
    assert "does not grow with n" in faults(spec)["estimands.e.truth"]
    spec = edited(ITEMS, estimands__e__per="item", units__item__rows="1 + poisson(1)")
    assert "follows the whole sample" in faults(spec)["estimands.e.per"]


def test_the_keys_tell_arrangements_apart():
    changes = [
        {},
        {"units__item__count": 6},
        {"units__item__rows": 2},
        {"units__item__crossed": None, "units__item__within": "building"},
        {"units__item__variables___u": None, "units__building__variables___u": "normal(0, 1)"},
        {"units__item__variables___u": None, "variables___u": "normal(0, 1)"},
    ]
    plans = [bind(edited(ITEMS, **each)) for each in changes]
    assert len({keys.fit_key(plan.bound_cell(plan.cells[0]), "ols") for plan in plans}) == len(changes)
