import numpy as np
import pytest
from scipy import stats

from study.errors import StudyError
from study.plan.description import describe
from study.plan.plan import bind, unpack
from tests.plan.studies import EXPERIMENTS, LINE, THERMAL, edited


def test_cells_cross_schemes_sizes_and_parameters():
    grid = {"b": {"from": 0, "to": 0.3, "points": 4}, "n": np.array([10, 20]), "sds": ([1, 2], [3, 4])}
    spec = edited(LINE, grid=grid, variables__X="normal(0, choice(sds))", selection={"a": {}, "z": {"weight": 0.5}})
    plan = bind(spec)
    assert plan.axes == {"selection": ["a", "z"], "n": [10, 20], "b": [0, 0.1, 0.2, 0.3], "sds": ["[1, 2]", "[3, 4]"]}
    cell = plan.cell(selection="z", n="20", b=0.1, sds=[3, 4])
    assert cell.index == np.ravel_multi_index((1, 1, 1, 1), (2, 2, 4, 2))
    assert plan.process(cell).parameters == {"n": 20, "b": 0.1, "sds": [3, 4]}
    with pytest.raises(StudyError, match=r"n has no level 15\. Choose from 10, 20"):
        plan.cell(n=15)


def test_scenarios_set_several_parameters_and_derived_ones_follow():
    scenarios = {"small": {"n": 16}, "large": {"n": 64, "c": 4}}
    plan = bind(edited(LINE, grid={"case": scenarios}, parameters={"b": "c / sqrt(n)", "c": 1}))
    assert plan.axes == {"selection": ["random"], "case": ["small", "large"]}
    assert [(cell.n, plan.truth(cell, "slope").value[0]) for cell in plan.cells] == [(16, 0.25), (64, 0.5)]
    other = plan.varied({"n": [4]})
    assert [other.truth(cell, "slope").value[0] for cell in other.cells] == [0.5, 2]


@pytest.mark.parametrize("name", sorted({path.stem for path in EXPERIMENTS.glob("*.toml")} - {"real_survey"}))
def test_an_experiments_replicate_is_the_same_in_any_block_and_after_packing(name):
    plan = bind(EXPERIMENTS / f"{name}.toml")
    cell = min(reversed(plan.cells), key=lambda cell: cell.n)
    count = 4 if plan.spec.units else 35
    block = plan.compute(cell, plan.methods, np.arange(count), strict=True)
    again = unpack(plan.pack())
    for method, single in again.compute(again.cells[cell.index], plan.methods, [count - 1]).items():
        for estimand, fields in single.estimates.items():
            assert plan.key(cell, method, estimand) == again.key(cell, method, estimand)
            np.testing.assert_equal({k: v[-1:] for k, v in block[method].estimates[estimand].items()}, fields)


def test_simulated_rows_are_those_that_were_fitted():
    plan = bind(edited(LINE, selection={"keen": {"weight": "logistic(Y)"}}, observed__X="bernoulli(0.8)"))
    answers = plan.compute(plan.cells[0], ["ols"], np.arange(3000))["ols"]
    for r in (0, 2999):
        rows = plan.simulate(plan.cells[0], r).dropna()
        assert answers.fits["n_used"][r] == len(rows) < 30
        assert answers.estimates["slope"]["estimate"][r, 0] == pytest.approx(stats.linregress(rows.X, rows.Y).slope)


@pytest.mark.parametrize("by", ["Y", "_case"])
def test_weights_under_quotas_allow_for_the_fixed_sizes_of_the_groups(by):
    method = {"formula": "Y ~ X", "family": "bernoulli", "engine": "mle", "weights": "design"}
    spec = edited(
        LINE,
        variables={"X": "normal(0, 1)", "Y": "bernoulli(logistic(b*X - 3))", "_case": "Y == 1"},
        grid__n=400,
        selection={"cases": {"by": by, "shares": [0.5, 0.5]}},
        methods={"weighted": method},
        estimands={"risk": {"mean": "Y", "at": {"X": 0}}},
    )
    plan = bind(spec)
    found = plan.compute(plan.cells[0], ["weighted"], np.arange(1000))["weighted"].estimates["risk"]
    assert np.sqrt(np.mean(found["sd"] ** 2)) == pytest.approx(found["estimate"].std(), rel=0.12)


def test_a_prior_follows_a_drawn_parameter():
    spec = edited(
        LINE,
        parameters={"b": {"draw": "normal(0, 3)"}, "guess": "b + 1"},
        methods={"sure": {"formula": "Y ~ X", "priors": {"b": "normal(guess, 0.001)"}}},
    )
    plan = bind(spec)
    found = plan.compute(plan.cells[0], ["sure"], np.arange(5))["sure"].estimates["slope"]
    assert plan.truth(plan.cells[0], "slope") is None
    np.testing.assert_allclose(found["estimate"], found["truth"] + 1, atol=5e-4)
    assert found["truth"].std() > 1


def test_the_four_sided_globe_on_a_grid_of_values():
    method = {"formula": "W ~ 1", "family": "bernoulli", "link": "identity", "engine": "grid", "estimate": "mean"}
    spec = {
        "parameters": {"sides": [0, 0.25, 0.5, 0.75, 1]},
        "variables": {"W": "assign(counts=[1, 2])"},
        "grid": {"n": 3},
    }
    spec["methods"] = {"count": method | {"values": {"Intercept": "sides"}}}
    plan = bind(spec | {"estimands": {"p": {"parameter": "Intercept", "truth": 0.75}}})
    found = plan.compute(plan.cells[0], ["count"], [0], strict=True)["count"].estimates["p"]
    assert found["estimate"].item() == pytest.approx(np.average(spec["parameters"]["sides"], weights=[0, 3, 8, 9, 0]))


def test_a_methods_value_in_the_whole_population_is_its_projection():
    """The least-squares slope of exp(X) on a standard normal X is E[X exp(X)] = √e."""
    plan = bind(edited(LINE, variables__Y="normal(exp(X), 1)", estimands__slope__truth={"method": "ols"}))
    truth = plan.truth(plan.cells[0], "slope")
    assert 0 < truth.error[0] < 0.003
    assert truth.value[0] == pytest.approx(np.exp(0.5), abs=4 * truth.error[0])


def test_a_method_answers_what_it_can_or_what_it_lists():
    methods = {"mean": {"formula": "Y ~ 1"}, "listed": {"formula": "Y ~ X", "estimands": ["slope"]}}
    plan = bind(edited(LINE, methods=LINE["methods"] | methods, estimands__level={"mean": "Y"}))
    assert list(map(plan.estimands_of, plan.methods)) == [["slope", "level"], ["level"], ["slope"]]


def test_the_description_has_the_selection_node_and_the_priors_as_run():
    found = describe(bind(edited(THERMAL, methods__ordinal__priors={"b": "normal(0, 2*b_temp)"})))
    assert {cause + effect for cause, effect in found.edges} == {"SC", "TC", "SV", "TV", "CV", "Vselected"}
    assert found.boxed == ["selected"]
    assert found.methods["ordinal"].priors == {
        "b": "normal(0, 0.74)",
        "cuts": "normal(0, 5), wider if the linear predictor lies far from 0 (default, at the predictors' means)",
    }


@pytest.mark.parametrize("population", [{}, {"size": 1_000_000}])
def test_each_cell_is_bound_once(population):
    plan = bind(edited(LINE, population=population, grid__b={"from": 0, "to": 1, "points": 300}))
    bound = [plan.bound_cell(cell) for cell in plan.cells]
    assert all(plan.bound_cell(cell) is setting for cell, setting in zip(plan.cells, bound, strict=True))
