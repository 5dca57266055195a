"""An estimate answers the question that its truth does, or the spec is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit

from study.errors import StudyError
from study.plan.plan import bind
from tests.plan.studies import faults

EFFECT = {"mean": "Y", "at": {"Z": 1}, "versus": {"Z": 0}}


def spec_of(variables, estimand, formula="Y ~ 1", n=300, method=(), **sections):
    methods = {"m": {"formula": formula, "engine": "mle", **dict(method)}}
    return {"variables": variables, "grid": {"n": [n]}, "methods": methods, "estimands": {"e": estimand}} | sections


def truth(spec):
    plan = bind(spec)
    return plan.truth(plan.cells[0], "e").value


def assert_unbiased(spec, expected, count=300):
    plan = bind(spec)
    found = plan.compute(plan.cells[0], ["m"], range(count))["m"].estimates["e"]
    spread = found["estimate"].std(axis=0)
    assert plan.truth(plan.cells[0], "e").value == pytest.approx(expected, abs=3e-3)
    assert (abs(found["estimate"].mean(axis=0) - expected) < 4 * spread / count**0.5).all()
    assert np.sqrt((found["sd"] ** 2).mean(axis=0)) == pytest.approx(spread, rel=4 / np.sqrt(2 * count))


MODIFIED = {"Z": "bernoulli(0.5)", "X": "normal(0, 1)", "Y": "normal(Z + X + Z*X, 1)"}
RESPONSE, SELECTION = "(0.25 + 0.7*logistic(-2*X))", "(0.3 + 0.6*logistic(X))"


@pytest.mark.parametrize(
    ("method", "scheme"),
    [
        ({}, {}),
        ({"engine": "auto"}, {}),
        ({"weights": "design"}, {"weight": SELECTION}),
        ({"weights": f"1 / {SELECTION}"}, {"weight": SELECTION}),
        ({"weights": f"1 / {RESPONSE}"}, {}),
        ({"weights": f"1 / ({RESPONSE} * {SELECTION})"}, {"weight": SELECTION}),
    ],
)
def test_outcomes_missing_at_random_bias_no_average(method, scheme):
    sections = {"observed": {"Y": f"bernoulli{RESPONSE}"}, "selection": {"s": scheme}}
    assert_unbiased(spec_of(MODIFIED, EFFECT, "Y ~ Z*X", 500, method, **sections), 1)


def test_a_row_counts_in_an_average_though_it_lacks_what_is_set():
    assert_unbiased(spec_of(MODIFIED, EFFECT, "Y ~ Z*X", observed={"Z": f"bernoulli{RESPONSE}"}), 1)


def test_recorded_may_describe_who_answers():
    variables = {"X": "normal(0, 1)", "Y": "bernoulli(logistic(1.5*X))"}
    method, seen = {"family": "bernoulli", "recorded": [0.3, 0.9]}, {"Y": "bernoulli(lookup(Y, [0.3, 0.9]))"}
    assert_unbiased(spec_of(variables, {"mean": "Y"}, "Y ~ X", 600, method, observed=seen), 0.5)


def test_a_files_rows_without_an_outcome_are_outside_its_mean(tmp_path):
    x = np.linspace(-2, 2, 4000)
    rows = pd.DataFrame({"X": x, "Y": np.where(x < 1, x + np.resize([-0.5, 0.5], 4000), np.nan)})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert_unbiased(spec_of({}, {"mean": "Y"}, "Y ~ X", 2000, population={"file": str(tmp_path / "rows.csv")}), -0.5)


@pytest.mark.parametrize(
    "formula", ["Y ~ Z + X + ZX", "Y ~ Zc*X", "Y ~ arm*X", "Y ~ Zc + X + twice", "Y ~ center(Zc)*X"]
)
def test_a_setting_reaches_the_columns_that_recode_it(formula):
    variables = {"Z": "assign(0.5)", "X": "normal(2, 1)", "Y": "normal(Z + Z*X, 1)", "Zc": "Z - 0.5", "ZX": "Z*X"}
    variables |= {"arm": "where(Z, 'new', 'old')", "_product": "Zc*X", "twice": "2*_product"}
    assert_unbiased(spec_of(variables, EFFECT, formula), 3)


def test_a_recoding_that_is_held_or_reads_a_mediator_keeps_that():
    variables = {"Z": "assign(0.5)", "M": "normal(Z, 1)", "ZM": "Z*M", "Y": "normal(Z + M + ZM, 1)"}
    assert_unbiased(spec_of(variables, EFFECT | {"hold": ["M"]}, "Y ~ Z + M + ZM"), 1.5)
    assert_unbiased(spec_of(variables, EFFECT | {"hold": ["M", "ZM"]}, "Y ~ Z + M + ZM"), 1)


def test_a_setting_reaches_its_own_lag():
    units = {"p": {"rows": 4}}
    variables = {"Z": "bernoulli(0.5)", "before": "lag(Z, 0)", "Y": "normal(Z + 2*before, 1)"}
    assert_unbiased(spec_of(variables, EFFECT, "Y ~ Z + before", 60, units=units), 2.5)


VISITS = {"p": {"rows": 4, "index": "visit", "variables": {"Z": "assign(0.5)"}}}


def test_a_visit_picks_its_rows_under_lag():
    estimand = {"mean": "Y", "at": {"Z": 1, "visit": [1, 3]}, "versus": {"Z": 0}}
    variables = {"Y": "0.5*lag(Y, 0) + Z + normal(0, 1)"}
    spec = spec_of(variables, estimand, "Y ~ Z*C(visit)", 100, {"se": "cluster(p)"}, units=VISITS)
    assert_unbiased(spec, np.array([1, 1.75]))


@pytest.mark.parametrize("engine", ["mle", "auto"])
def test_a_visit_picks_the_rows_of_an_average(engine):
    estimand = {"mean": "Y", "at": {"visit": 4}, "versus": {"visit": 1}}
    variables = {"X": "lag(X, 0) + normal(0.2, 0.3)", "Y": "poisson(exp(X))"}
    spec = spec_of(variables, estimand, "Y ~ X", 150, {"family": "poisson", "engine": engine}, units=VISITS)
    assert_unbiased(spec, np.exp(0.245 * 4) - np.exp(0.245), 200)


SITES = {"site": {"rows": "2 + 6*big", "variables": {"big": "bernoulli(0.5)", "Z": "assign(0.5)"}}}


@pytest.mark.parametrize(("per", "expected"), [("site", 3), ("row", 4.2)])
def test_per_says_what_counts_once(per, expected):
    variables = {"Y": "normal((1 + 4*big)*Z, 1)"}
    assert_unbiased(spec_of(variables, EFFECT | {"per": per}, "Y ~ Z*big", 80, units=SITES), expected)


def test_per_is_needed_only_where_it_matters():
    with pytest.raises(StudyError, match=r'about 4\.2 if each row.* 3 if each site.*per = "site"'):
        truth(spec_of({"Y": "normal((1 + 4*big)*Z, 1)"}, EFFECT, "Y ~ Z", units=SITES))
    assert truth(spec_of({"Y": "normal(4*big + Z, 1)"}, EFFECT, "Y ~ Z", units=SITES)) == pytest.approx(1)
    longer = {"p": {"rows": "1 + poisson(2)"}}
    assert truth(spec_of({"Y": "normal(2, 1)"}, {"mean": "Y"}, units=longer)) == pytest.approx(2)
    with pytest.raises(StudyError, match="per: is needed"):
        truth(spec_of({"Y": "lag(Y, 0) + normal(1, 1)"}, {"mean": "Y"}, units=longer))
    assert (
        '"row" or "p"'
        in faults(spec_of({"Y": "normal(2, 1)"}, {"mean": "Y", "per": "q"}, units=longer))["estimands.e.per"]
    )


MIXED = optimize.brentq(lambda u: 0.7 * stats.norm.cdf(u + 1) + 0.3 * stats.norm.cdf(u - 2) - 0.5, -3, 3)


@pytest.mark.parametrize(
    ("hidden", "median"),
    [
        ({"_u": "where(bernoulli(0.7), normal(-1, 1), normal(2, 1))"}, MIXED),
        ({"_v": "normal(0, 1)", "_u": "_v**2"}, stats.chi2.median(1)),
        ({"_u": "exponential(1) + exponential(1)"}, stats.gamma.median(2)),
        ({"W": "bernoulli(0.5)", "_u": "lognormal(W, 1)"}, (1 + np.e) / 2),
    ],
)
def test_a_typical_unit_has_the_hidden_variables_median(hidden, median):
    spec = spec_of(
        {"Y": "normal(_u, 1)"}, {"mean": "Y", "unit": "typical"}, units={"p": {"rows": 3, "variables": hidden}}
    )
    assert truth(spec) == pytest.approx(median, abs=1e-3)


def test_a_median_without_a_formula_is_asked_for():
    units = {"p": {"rows": 3, "variables": {"W": "bernoulli(0.5)", "_u": "normal(W, 1)**2"}}}
    with pytest.raises(StudyError, match="Say what is typical"):
        truth(spec_of({"Y": "normal(_u, 1)"}, {"mean": "Y", "unit": "typical"}, units=units))


BY_METHOD = {"coefficient": "X", "truth": {"method": "m"}}


@pytest.mark.parametrize(
    "cure",
    [
        {"weights": "1 / lookup(Y, [1, 0.2, 0.8])"},
        {"weights": "w"},
        {"weights": "design"},
        {"recorded": [1, 0.2, 0.8]},
        {"margins": {"Y": [0.1, 0.1, 0.8]}},
    ],
)
def test_a_methods_value_corrects_the_population_for_no_selection(cure, monkeypatch):
    monkeypatch.setattr("study.plan.bound_cell._ROWS", 30_000)
    variables = {"X": "normal(0, 1)", "Y": "ordinal(X, [-1, 1])", "w": "1 / lookup(Y, [1, 0.2, 0.8])"}
    selection = {"s": {"weight": "lookup(Y, [1, 0.2, 0.8])"}}
    spec = spec_of(variables, BY_METHOD, "Y ~ X", method={"family": "ordinal", **cure}, selection=selection)
    assert truth(spec) == pytest.approx(1, abs=0.015)


def test_a_methods_value_keeps_the_weights_of_a_treatment(monkeypatch):
    monkeypatch.setattr("study.plan.bound_cell._ROWS", 30_000)
    variables = {"U": "normal(0, 1)", "p": "logistic(U)", "X": "bernoulli(p)", "Y": "normal(X + U, 1)"}
    spec = spec_of(variables, BY_METHOD, "Y ~ X", method={"weights": "X/p + (1 - X)/(1 - p)"})
    assert truth(spec) == pytest.approx(1, abs=0.025)
    assert "may also balance X" in faults(spec | {"selection": {"s": {"weight": "p"}}})["estimands.e.truth"]


def test_a_methods_value_over_the_population_is_that_populations_own():
    spec = spec_of(MODIFIED, BY_METHOD | {"over": "population"}, "Y ~ X", 100, population={"size": 150})
    plan = bind(spec)
    found = plan.compute(plan.cells[0], ["m"], range(400))["m"].estimates["e"]
    rows = plan.process(plan.cells[0]).population(7).table.columns
    assert found["truth"][7] == pytest.approx(np.polyfit(rows["X"], rows["Y"], 1)[0])
    assert np.sqrt((found["sd"] ** 2).mean()) == pytest.approx((found["estimate"] - found["truth"]).std(), rel=0.15)


@pytest.mark.parametrize("y", ["exp(exponential(1))", "1 / normal(0, 1)", "normal(1 / uniform(0, 1)**2, 1)"])
def test_an_infinite_mean_is_refused(y):
    with pytest.raises(StudyError, match="its mean is infinite"):
        truth(spec_of({"X": y, "Y": "X + normal(0, 1)"}, {"mean": "Y"}))


@pytest.mark.parametrize(
    ("x", "mean"),
    [("exp(exponential(2))", 2), ("exp(normal(0, 2))", np.exp(2)), ("bernoulli(0.001)*1000 + uniform(0, 1)", 1.5)],
)
def test_a_long_tail_with_a_mean_is_not(x, mean):
    assert truth(spec_of({"X": x, "Y": "X + normal(0, 1)"}, {"mean": "Y"})) == pytest.approx(mean, rel=0.02)


def test_an_effect_may_have_a_mean_where_the_outcome_has_none():
    variables = {"Z": "bernoulli(0.5)", "U": "cauchy(0, 1)", "Y": "normal(2*Z + U, 1)"}
    assert truth(spec_of(variables, EFFECT, "Y ~ Z")) == pytest.approx(2)


def _weighted_rows(n, rng):
    return {"Y": rng.normal(size=n), "X": rng.normal(size=n), "w": rng.uniform(1, 2, n)}


def _rows_with_gaps(n, rng):
    return {"Y": np.where(rng.random(n) < 0.3, np.nan, 1.0)}


def test_a_function_that_samples_for_itself_has_no_derived_truth():
    spec = spec_of({}, {"mean": "Y"}, method={"weights": "w"}, process=_weighted_rows)
    assert "weights the rows by w" in faults(spec)["estimands.e.truth"]
    assert truth(spec | {"estimands": {"e": {"mean": "Y", "truth": 0.5}}}) == 0.5
    assert "missing in some rows" in faults(spec_of({}, {"mean": "Y"}, process=_rows_with_gaps))["estimands.e.truth"]
    selected = {"selection": {"s": {"weight": "logistic(X)"}}, "process": _weighted_rows}
    assert bind(spec_of({}, {"mean": "Y"}, method={"weights": "1 / logistic(X)"}, **selected)).estimands_of("m") == [
        "e"
    ]


@pytest.mark.parametrize(
    ("formula", "estimand", "reason"),
    [
        ("Y ~ Z + (1 | p:G)", {"at": {"G": 1}}, "not all that makes a group of p:G"),
        ("Y ~ 1 + (Z | G)", {"at": {"G": 1}}, "whose Z has no coefficient"),
        ("Y ~ Z + (1 | p)", {"at": {"_u": 1}}, "no method sees _u"),
        ("Y ~ M", {"at": {"Z": 1}}, "reads only through M"),
        ("Y ~ G", {"at": {"Z": 1}, "versus": {"Z": 0}}, "it does not read Z"),
    ],
)
def test_a_setting_that_the_model_cannot_see_is_refused(formula, estimand, reason):
    variables = {"G": "choice([0, 1, 2])", "Z": "bernoulli(0.5)", "M": "normal(Z, 1)", "Y": "normal(G + M + _u, 1)"}
    units = {"p": {"rows": 3, "variables": {"_u": "normal(0, 1)"}}}
    assert reason in faults(spec_of(variables, {"mean": "Y", **estimand}, formula, units=units))["estimands.e"]


@pytest.mark.parametrize("weight", [None, "0.2 + 0.5*Y*logistic(X)"])
def test_a_rare_stratum_has_its_exact_share(weight):
    variables = {"X": "normal(0, 1)", "Y": "bernoulli(logistic(X - 7))", "W": "normal(Y, 1e-6)"}
    selection = {"s": {"by": "Y", "shares": [0.5, 0.5]} | ({"weight": weight} if weight else {})}
    spec = spec_of(variables, {"mean": "W"}, "W ~ 1", 2000, {"weights": "design"}, selection=selection)
    share = integrate.quad(lambda x: expit(x - 7) * stats.norm.pdf(x), -10, 14)[0]
    plan = bind(spec)
    found = plan.compute(plan.cells[0], ["m"], range(20))["m"].estimates["e"]["estimate"]
    assert truth(spec) == pytest.approx(share, rel=3e-4)
    assert found.mean() == pytest.approx(share, abs=3e-4 * share + 4 * found.std() / 20**0.5)


def test_a_treatments_weights_are_not_taken_for_those_of_nonresponse():
    variables = {"X": "normal(0, 1)", "p": "logistic(1 + 0.7*X)", "Z": "bernoulli(p)", "Y": "normal(Z + X + Z*X, 1)"}
    seen = {"Y": "bernoulli(logistic(1.5 - 2*Z + X))"}
    spec = spec_of(variables, EFFECT, "Y ~ Z*X", 1500, {"weights": "Z/p + (1 - Z)/(1 - p)"}, observed=seen)
    assert_unbiased(spec, 1, 150)
    assert "may also balance Z" in faults(spec | {"estimands": {"e": BY_METHOD}})["estimands.e.truth"]


def _product(Z, X):
    return Z * X


def test_a_recoding_may_be_a_function_or_be_missing_with_what_is_set():
    variables = MODIFIED | {"ZX": _product, "_seen": f"bernoulli{RESPONSE}"}
    assert_unbiased(spec_of(variables, EFFECT, "Y ~ Z + X + ZX", observed={"Z": "_seen", "ZX": "_seen"}), 1)


def test_setting_a_recoding_of_a_predictor_is_refused():
    variables = {"S": "categorical(a=0.5, b=0.5)", "Z": "S == 'b'", "Y": "normal(Z, 1)"}
    assert "only through S" in faults(spec_of(variables, {"mean": "Y", "at": {"Z": 1}}, "Y ~ S"))["estimands.e"]


def test_a_visit_that_few_reach_has_the_limits_of_so_few_rows():
    units = {"p": {"rows": "1 + bernoulli(0.1)", "index": "visit"}}
    variables = {"X": "normal(0, 1)", "Y": "normal(X, 1e-4)"}
    plan = bind(spec_of(variables, {"mean": "Y", "at": {"visit": 2}}, "Y ~ X", 30, units=units))
    found = plan.compute(plan.cells[0], ["m"], range(12))["m"].estimates["e"]
    for r in range(12):
        y = plan.simulate(plan.cells[0], r).query("visit == 2").Y
        limits = stats.t.interval(0.95, len(y) - 1, y.mean(), stats.sem(y)) if len(y) > 1 else (np.nan, np.nan)
        assert (found["lower"][r, 0], found["upper"][r, 0]) == pytest.approx(limits, abs=5e-3, nan_ok=True)


def _clustered_rows(n, rng):
    return {"g": np.arange(n) // 5, "X": rng.normal(size=n // 5 + 1).repeat(5)[:n]}


def test_a_group_term_names_the_clusters_that_a_function_makes():
    estimand = {"mean": "Y", "truth": 0}
    assert_unbiased(spec_of({"Y": "normal(X, 0.5)"}, estimand, "Y ~ X + (1 | g)", 150, process=_clustered_rows), 0, 150)


def test_a_variable_beside_a_process_function_can_be_set():
    variables = {"Z": "bernoulli(0.5)", "Y": "normal(X + 2*Z, 1)"}
    assert truth(spec_of(variables, EFFECT, "Y ~ Z + X", process=_clustered_rows)) == pytest.approx(2)
