"""The truth of `at` on a grouping variable: that group's own, in each replicate."""

import numpy as np
import pytest
from scipy.special import expit

from study.plan.plan import bind
from tests.estimands.test_truth import over_normal, planned, varying
from tests.plan.studies import edited, faults

UNITS = {
    "site": {"variables": {"Z": "assign(0.5)", "_e": "normal(0, 1)", "_b": "_e + 0.5*Z"}},
    "person": {"within": "site", "count": "1 + poisson(2)", "variables": {"_u": "mvnormal(sd=[1.5, 1])"}},
    "item": {"crossed": "site", "count": 4, "variables": {"_w": "normal(0, 2)"}},
}
VARIABLES = {"X": "assign(counts=[2, 2], within=person)", "Y": "bernoulli(logistic(X + _b + _u[1] + _w))"}
SPEC = {
    "units": {"site": {"rows": 5, "variables": {"_b": "normal(0, 1)"}}},
    "variables": {"Y": "normal(_b, 1)"},
    "grid": {"n": [8]},
    "methods": {"any": {"function": lambda data: {"e": {"estimate": 0.0}}}},
    "estimands": {"e": {"mean": "Y", "at": {"site": [2, 8]}}},
}


def of_unit(drawn, unit, number, name):
    """A variable's value in that unit of each replicate, read from the rows."""
    parts = (drawn.rows.table.part(r, r + 1).columns for r in range(drawn.replicates.size))
    return np.array([part[name][part[unit] == number][0] for part in parts])


def averaged(eta, sd):
    return over_normal(lambda z: expit(eta + sd * z))


def test_a_named_unit_keeps_its_own_effects_and_the_others_are_integrated():
    def mean(**at):
        return {"mean": "Y", "at": {"X": 1, **at}}

    estimands = {
        "site": mean(site=[3, 1]),
        "typical": mean(site=3) | {"unit": "typical"},
        "treated": mean(site=3, Z=1),
        "person": mean(person=5),
        "pair": mean(person=5, item=2),
        "gap": mean(item=2) | {"versus": {"item": 4}, "unit": "typical", "at": {"X": 1, "item": 2, "_b": 0}},
        "effect": {"mean": "_b", "at": {"site": 3}},
    }
    plan = planned(VARIABLES, estimands, 6, units=UNITS)
    drawn = varying(plan, "site", [0, 1, 2])[1]
    b, w = (lambda k: of_unit(drawn, "site", k, "_b")), (lambda k: of_unit(drawn, "item", k, "_w"))
    person = 1 + of_unit(drawn, "person", 5, "_b") + of_unit(drawn, "person", 5, "_u[1]")
    expected = {
        "site": averaged(1 + np.column_stack([b(3), b(1)]), 2.5),
        "typical": expit(1 + b(3)),
        "treated": averaged(1.5 + of_unit(drawn, "site", 3, "_e"), 2.5),
        "person": averaged(person, 2),
        "pair": expit(person + w(2)),
        "gap": expit(1 + w(2)) - expit(1 + w(4)),
        "effect": b(3),
    }
    for name, values in expected.items():
        assert varying(plan, name, [0, 1, 2])[0].ravel() == pytest.approx(values.ravel(), abs=5e-4), name
    assert np.array_equal(varying(plan, "site", [2])[0], varying(plan, "site", [0, 1, 2])[0][2:])


@pytest.mark.parametrize(
    "sections", [{}, {"selection": {"s": {"weight": "logistic(Y)"}}}, {"population": {"size": 50}}]
)
def test_the_named_unit_is_the_samples_own(sections):
    found, drawn = varying(bind(SPEC | sections), "e", [0, 1, 2])
    assert found == pytest.approx(np.column_stack([of_unit(drawn, "site", k, "_b") for k in (2, 8)]))


def test_over_the_sample_every_row_moves_to_the_named_unit():
    found, drawn = varying(bind(edited(SPEC, estimands__e__over="sample")), "e", [0, 1])
    columns = drawn.rows.table.columns
    noise = (columns["Y"] - columns["_b"]).reshape(2, -1).mean(axis=1)
    assert found[:, 0] == pytest.approx(of_unit(drawn, "site", 2, "_b") + noise)


@pytest.mark.parametrize(
    ("changes", "place", "words"),
    [
        ({"estimands__e__at": {"site": 9}}, "at.site", "from 1 to 8"),
        ({"estimands__e__versus": {"site": 1.5}}, "versus.site", "must be whole"),
        ({"units": UNITS, "estimands__e__at": {"person": 9}}, "at.person", "from 1 to 8"),
        ({"units": UNITS, "estimands__e__at": {"item": 5}}, "at.item", "from 1 to 4"),
        ({"units": UNITS, "estimands__e__at": {"site": 1, "person": 2}}, "at", "Name only one"),
        ({"estimands__e__over": "population", "population__size": 50}, "over", "its place in one sample"),
        ({"estimands__e__truth": {"method": "any"}}, "truth", "its place in one sample"),
        ({"variables__Y": lambda site, rng: rng.normal(size=10**4)[site.astype(int) % 10**4]}, "truth", "[units.site]"),
    ],
)
def test_a_unit_without_a_truth_of_its_own_is_refused(changes, place, words):
    assert words in faults(edited(SPEC, **changes))[f"estimands.e.{place}"]


def test_a_model_recovers_a_named_persons_mean_with_the_variables_of_their_site():
    units = {
        "site": {"variables": {"W": "normal(0, 1)", "_b": "normal(0, 1)"}},
        "person": {"within": "site", "count": 4, "rows": 5, "variables": {"_u": "normal(0, 1)"}},
    }
    method = {"formula": "Y ~ W + (1 | site) + (1 | person)", "engine": "mle"}
    spec = edited(SPEC, units=units, variables__Y="normal(W + _b + _u, 0.01)", methods={"m": method})
    plan = bind(edited(spec, estimands__e__at={"person": [3, 30]}))
    found = plan.bound_cell(plan.cells[0]).compute({"m": ["e"]}, np.arange(5), True)["m"].estimates["e"]
    assert found["estimate"] == pytest.approx(found["truth"], abs=4 * 0.01 / np.sqrt(5))


def test_a_group_whose_effect_a_function_draws_has_a_truth_only_in_the_sample():
    variables = {"g": "choice([0, 1, 2])", "_u": lambda g, rng: rng.normal(size=3)[g], "Y": "normal(_u, 1)"}
    spec = edited(SPEC, units=None, variables=variables, methods={"m": {"formula": "Y ~ 1 + (1 | g)"}})
    assert 'over = "sample"' in faults(edited(spec, estimands__e__at={"g": 1}))["estimands.e"]
    bind(edited(spec, estimands__e__at={"g": 1}, estimands__e__over="sample"))


def test_a_predictor_that_differs_by_unit_must_be_set_or_held():
    variables = {"X": "normal(_b, 1)", "W": "assign(0.4, within=site)", "Y": "normal(X + W + _b, 1)"}
    spec = edited(SPEC, variables=variables, methods={"m": {"formula": "Y ~ X + W + (1 | site)"}})
    assert 'Set X in at, or write hold = ["X"]' in faults(spec)["estimands.e"]
    found, drawn = varying(bind(edited(spec, estimands__e__hold=["X"])), "e", [0, 1])
    assert found[:, 0] == pytest.approx(of_unit(drawn, "site", 2, "_b") + 0.4, abs=0.005)


@pytest.mark.parametrize("group", ["area", "region"])
def test_so_must_one_that_differs_by_a_grouping_variable_that_is_no_unit(group):
    variables = {"area": "choice([0, 1, 2, 3])", "region": "area > 1", "X": "normal(area, 1)", "Y": "normal(X, 1)"}
    spec = edited(SPEC, units=None, variables=variables, methods={"m": {"formula": f"Y ~ X + (1 | {group})"}})
    spec = edited(spec, estimands__e__at={"area": 3})
    assert 'Set X in at, or write hold = ["X"]' in faults(spec)["estimands.e"]
    bind(edited(spec, estimands__e__hold=["X"]))
