import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

from study.errors import StudyError
from study.plan.plan import bind

EFFECT = {"mean": "Y", "at": {"X": 1}, "versus": {"X": 0}}
CUTS = np.array([-1.0, 0.5, 2.0])


def planned(variables, estimands, n=50, **sections):
    method = {"function": lambda data: {name: {"estimate": 0.0} for name in estimands}}
    spec = {"variables": variables, "estimands": estimands, "grid": {"n": [n]}, "methods": {"any": method}}
    return bind(spec | sections)


def truth(variables, estimand, **sections):
    plan = planned(variables, {"e": estimand}, **sections)
    return plan.truth(plan.cells[0], "e")


def varying(plan, name, replicates):
    setting, replicates = plan.bound_cell(plan.cells[0]), np.array(replicates)
    assert setting.truths.fixed(name) is None
    drawn = setting.sample(replicates)
    return setting.truths.varying(name, drawn)["truth"], drawn


def over_normal(function):
    return integrate.quad_vec(lambda z: function(z) * stats.norm.pdf(z), -12, 12, epsabs=1e-11)[0]


def shares(eta):
    return np.diff(expit(CUTS - eta), prepend=0, append=1)


def assert_integrated(found, expected, most=1e-4):
    assert (found.error < most).all()
    assert (abs(found.value - expected) <= 6 * found.error + 1e-8).all()


def test_the_thermal_truth_is_exact():
    plan = bind("experiments/selection_bias.toml")
    found = plan.truth(plan.cells[0], "mean_vote")
    assert found.value[[0, 14, 28]] == pytest.approx([2.829169, 4.142881, 5.509183], abs=1e-6)
    assert not found.error.any()


def test_a_confounder_does_not_enter_the_effect():
    variables = {"U": "normal(0, 1)", "X": "bernoulli(logistic(2*U))", "Y": "normal(1.5*X + 3*U + X*U*U, 1)"}
    assert_integrated(truth(variables, EFFECT), 2.5, 4e-4)


def test_a_mediator_carries_the_total_effect_unless_it_is_held():
    variables = {"X": "bernoulli(0.3)", "M": "normal(1 + 2*X, 1)", "Y": "normal(0.5*X + 0.7*M + 0.2*X*M, 1)"}
    assert_integrated(truth(variables, EFFECT), 0.5 + 0.7 * 2 + 0.2 * 3)
    assert_integrated(truth(variables, EFFECT | {"hold": ["M"]}), 0.5 + 0.2 * (1 + 2 * 0.3), 3e-4)


def test_a_collider_has_no_effect_and_changes_none():
    variables = {"_A": "normal(0, 1)", "_B": "normal(0, 1)", "C": "_A + _B", "X": "_B > 0", "Y": "X + _A"}
    assert truth(variables, EFFECT).value == pytest.approx(1, abs=1e-9)
    assert truth(variables, {"mean": "Y", "at": {"C": 1}, "versus": {"C": 0}}).value == 0


def test_a_marginal_odds_ratio_is_nearer_to_one_than_the_conditional():
    variables = {"U": "normal(0, 1)", "X": "bernoulli(0.5)", "Y": "bernoulli(logistic(-1 + X + 2*U))"}
    risks = {f"p{x}": {"mean": "Y", "at": {"X": x}} for x in (0, 1)}
    plan = planned(
        variables, risks | {"odds": {"expression": "p1/(1-p1) / (p0/(1-p0))"}, "rr": EFFECT | {"contrast": "ratio"}}
    )
    p0, p1 = (over_normal(lambda z, x=x: expit(-1 + x + 2 * z)) for x in (0, 1))
    assert_integrated(plan.truth(plan.cells[0], "odds"), p1 / (1 - p1) / (p0 / (1 - p0)))
    assert_integrated(plan.truth(plan.cells[0], "rr"), p1 / p0)


def test_probabilities_follow_the_grid_and_then_the_categories():
    variables = {"S": "categorical(a=0.5, b=0.5)", "T": "normal(0, 1)", "U": "normal(0, 1)"}
    variables["Y"] = f"ordinal(T + (S == 'b') + 0.5*U, {CUTS.tolist()})"
    plan = planned(variables, {"e": {"probabilities": "Y", "at": {"S": ["b", "a"], "T": [-1, 0, 2]}}})
    assert plan.estimands["e"].coords == {"S": ["b", "a"], "T": [-1, 0, 2], "category": [1, 2, 3, 4]}
    expected = [over_normal(lambda z, eta=t + s: shares(eta + 0.5 * z)) for s in (1, 0) for t in (-1, 0, 2)]
    assert_integrated(plan.truth(plan.cells[0], "e"), np.ravel(expected))


def test_an_outcome_without_a_closed_form_is_integrated_with_its_own_noise():
    found = truth({"X": "normal(0, 1)", "Y": "minimum(exponential(exp(X)), 2)"}, {"mean": "Y", "at": {"X": [0, 1]}})
    assert_integrated(found, [(1 - np.exp(-2 * rate)) / rate for rate in (1, np.e)])


def test_the_stated_error_is_the_real_one():
    variables = dict.fromkeys("ABC", "bernoulli(0.3)") | {"D": "normal(A, 1)", "Y": "A + B + C + D > 1"}
    weights = [(stats.binom.pmf(a, 1, 0.3) * stats.binom.pmf(k, 2, 0.3), 2 * a + k) for a in (0, 1) for k in range(3)]
    expected = sum(weight * stats.norm.sf(1 - shift) for weight, shift in weights)
    found = [truth(variables, {"mean": "Y"}, seed=seed) for seed in range(8)]
    errors = np.array([each.error[0] for each in found])
    assert 0.4 < np.sqrt(np.mean([(each.value - expected) ** 2 for each in found]) / np.mean(errors**2)) < 2
    assert errors.max() < 1e-4


@pytest.mark.parametrize("rows", [4, "1 + poisson(3)"])
def test_a_typical_unit_differs_from_the_average_over_units(rows):
    units = {"person": {"rows": rows, "variables": {"_u": "normal(0, 2)"}}}
    variables, at = {"X": "normal(0, 1)", "Y": "bernoulli(logistic(X + _u))"}, {"mean": "Y", "at": {"X": 1}}
    plan = planned(
        variables, {"a": at, "t": at | {"unit": "typical"}, "s": at | {"at": {"X": 1, "_u": 0}}}, units=units
    )
    assert [each.unit for each in plan.estimands.values()] == ["average", "typical", "typical"]
    assert_integrated(plan.truth(plan.cells[0], "a"), over_normal(lambda z: expit(1 + 2 * z)))
    for name in "ts":
        assert plan.truth(plan.cells[0], name).value == pytest.approx(expit(1))


def test_an_effect_carries_on_through_lags():
    units = {"person": {"rows": 3, "index": "visit"}}
    found = truth({"X": "bernoulli(0.5)", "Y": "normal(X + 0.5*lag(Y, 0), 1)"}, EFFECT, units=units)
    assert found.value == pytest.approx((1 + 1.5 + 1.75) / 3)


def test_the_truth_follows_drawn_parameters():
    variables = {"U": "normal(0, 1)", "X": "bernoulli(0.5)", "Y": "bernoulli(logistic(b*X + U))"}
    estimands = {
        "exact": {"mean": "Y", "at": {"X": [0, 1], "U": 1}},
        "averaged": {"mean": "Y", "at": {"X": 1}},
        "stated": {"coefficient": "X", "truth": "2*b"},
        "mixed": {"expression": "exact - b"},
    }
    plan = planned(variables, estimands, parameters={"b": {"draw": "normal(1, 1)"}})
    found = {name: varying(plan, name, range(6))[0] for name in estimands}
    b = varying(plan, "stated", range(6))[1].parameters["b"][:, None]
    assert found["exact"] == pytest.approx(expit(b * [0, 1] + 1))
    assert found["averaged"] == pytest.approx(over_normal(lambda z: expit(b + z)), abs=0.002)
    assert found["stated"] == pytest.approx(2 * b)
    assert found["mixed"] == pytest.approx(found["exact"] - b)
    assert (varying(plan, "averaged", [4])[0] == found["averaged"][4]).all()


def test_the_samples_own_effect_shares_its_noise():
    variables = {"X": "assign(0.5)", "W": "normal(0, 1)", "Y": "normal(X*W, 5)"}
    plan = planned(variables, {"effect": EFFECT | {"over": "sample"}, "mean": {"mean": "Y", "over": "sample"}})
    frames = [plan.simulate(plan.cells[0], r) for r in range(3)]
    assert varying(plan, "effect", range(3))[0][:, 0] == pytest.approx([frame.W.mean() for frame in frames])
    assert varying(plan, "mean", range(3))[0][:, 0] == pytest.approx([frame.Y.mean() for frame in frames])


def test_a_census_has_its_populations_mean():
    plan = planned({"Y": "normal(0, 1)"}, {"e": {"mean": "Y", "over": "population"}}, population={"size": 50})
    expected = [plan.simulate(plan.cells[0], r).Y.mean() for r in range(3)]
    assert varying(plan, "e", range(3))[0][:, 0] == pytest.approx(expected)


@pytest.fixture
def survey(tmp_path):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"T": rng.normal(size=300), "V": rng.integers(1, 4, 300).astype(float)})
    frame.loc[:9, "V"] = np.nan
    frame.to_csv(tmp_path / "survey.csv", index=False)
    return frame, {"file": str(tmp_path / "survey.csv"), "categories": {"V": [1, 2, 3]}}


def test_a_files_truth_is_that_of_all_its_rows(survey):
    frame, population = survey
    assert truth({}, {"mean": "V"}, population=population).value == pytest.approx(frame.V.mean())
    found = truth({}, {"probabilities": "V"}, population=population)
    assert found.value == pytest.approx(frame.V.value_counts(normalize=True).sort_index())
    assert not found.error.any()


def test_an_outcome_simulated_on_a_file_is_averaged_over_its_rows(survey):
    frame, population = survey
    found = truth({"X": "bernoulli(0.5)", "Y": "bernoulli(logistic(X + T))"}, EFFECT, population=population)
    assert found.value == pytest.approx((expit(1 + frame["T"]) - expit(frame["T"])).mean(), rel=1e-9)


def test_a_file_cannot_say_what_an_intervention_would_do(survey):
    with pytest.raises(StudyError, match=r"estimands\.e\.truth: a file cannot say how V would respond to setting T"):
        truth({}, {"mean": "V", "at": {"T": 1}}, population=survey[1])


def test_a_users_function_is_integrated_by_random_rows():
    found = truth({"X": "bernoulli(0.5)", "Y": lambda X, rng: rng.exponential(1 + X)}, EFFECT)
    assert_integrated(found, 1, 2e-3)


def test_a_null_alone_has_no_truth():
    assert np.isnan(truth({"Y": "normal(0, 1)"}, {"null": 0}).value).all()


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ("bernoulli(0.2*X)", "p must be from 0 to 1"),
        ("bernoulli(0.2*X*U)", "p must be from 0 to 1"),
        ("bernoulli(X*uniform(0, 0.15))", "p must be from 0 to 1"),
        ("bernoulli(1 - 0.2*X) * poisson(2)", "p must be from 0 to 1"),
        ("poisson(5 - X)", "mean must be from 0"),
        ("normal(1, 5 - X)", "sd must be 0 or more"),
        ("uniform(X, 5)", "above its upper end"),
    ],
)
def test_a_setting_at_which_the_outcome_cannot_be_drawn_has_no_truth(outcome, cause):
    with pytest.raises(StudyError, match=f"(?s)variables.Y.*{cause}.*setting of the estimand e"):
        truth({"X": "uniform(0, 4)", "U": "uniform(0, 1)", "Y": outcome}, {"mean": "Y", "at": {"X": [1, 10]}})


def test_an_argument_is_checked_at_each_point_and_in_each_replicate():
    variables = {"X": "uniform(0, 1)", "Y": "poisson(5 - b*X)"}
    with pytest.raises(StudyError, match="mean must be from 0"):
        truth(variables, {"mean": "Y", "at": {"X": [0, 10, 1]}}, parameters={"b": 1})
    estimands, drawn = {"e": {"mean": "Y", "at": {"X": 10}}}, {"b": {"draw": "uniform(0, 0.505)"}}
    with pytest.raises(StudyError, match="mean must be from 0"):
        varying(planned(variables, estimands, parameters=drawn), "e", range(2000))


def test_a_mean_is_exact_beside_a_branch_that_is_not_taken_and_with_random_trials():
    variables = {"X": "normal(0, 1)", "Y": "where(X > 0, poisson(X), binomial(poisson(2.5), 0.2))"}
    assert truth(variables, {"mean": "Y", "at": {"X": [-1, 3]}}).value == pytest.approx([0.5, 3])


def test_a_ratio_to_zero_is_refused():
    with pytest.raises(StudyError, match="not a finite number"):
        truth({"X": "bernoulli(0.5)", "Y": "normal(X, 1)"}, EFFECT | {"contrast": "ratio"})


@pytest.mark.parametrize(
    ("variables", "expected", "most"),
    [
        ({"X": "normal(0, 1)", "Y": "X > 4"}, stats.norm.sf(4), 2e-6),
        ({"X": "normal(0, 1)", "Y": "maximum(X - 3.8, 0)"}, stats.norm.pdf(3.8) - 3.8 * stats.norm.sf(3.8), 2e-6),
        ({"X": "bernoulli(0.001)", "Y": "bernoulli(0.01 + 0.9*X)"}, 0.0109, 8e-6),
        ({"X": "bernoulli(0.3)", "Y": "normal(X, 1)"}, 0.3, 2e-5),
    ],
)
def test_steps_and_rare_events_do_not_slip_between_the_lattices_points(variables, expected, most):
    for seed in range(4):
        assert truth(variables, {"mean": "Y"}, seed=seed).value == pytest.approx(expected, abs=most)


def test_a_replicates_own_truth_sees_a_rare_cause():
    variables, drawn = {"X": "bernoulli(0.001)", "Y": "normal(b*X, 0.01)"}, {"b": {"draw": "uniform(5, 6)"}}
    for seed in range(4):
        plan = planned(variables, {"e": {"mean": "Y"}}, n=2000, parameters=drawn, seed=seed)
        found, rows = varying(plan, "e", range(20))
        errors = found[:, 0] / rows.parameters["b"] - 0.001
        assert np.sqrt(np.mean(errors**2)) < 0.15 * np.sqrt(0.001 / 2000)


def test_a_varying_truth_comes_with_its_error():
    spec = {
        "parameters": {"b": {"draw": "uniform(-1, 1)"}},
        "variables": {"X": "normal(0, 1)", "W": "normal(0, 1)", "Y": "X + W > b"},
        "grid": {"n": [20]},
        "methods": {"m": {"formula": "Y ~ 1", "engine": "mle"}},
        "estimands": {"share": {"mean": "Y"}, "percent": {"expression": "100*share"}},
    }
    plan, numbers = bind(spec), np.arange(1000)
    found = plan.compute(plan.cells[0], ["m"], numbers)["m"].estimates
    exact = stats.norm.sf(plan.bound_cell(plan.cells[0]).sample(numbers).parameters["b"], scale=np.sqrt(2))
    gaps = (found["share"]["truth"][:, 0] - exact) ** 2 - found["share"]["truth_error"][:, 0] ** 2
    assert abs(gaps.mean()) < 4 * stats.sem(gaps) < 0.4 * np.mean(found["share"]["truth_error"] ** 2)
    assert found["percent"]["truth_error"] == pytest.approx(100 * found["share"]["truth_error"])
