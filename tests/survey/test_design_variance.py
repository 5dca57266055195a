import itertools

import numpy as np
import pandas as pd
import pytest

import study
from study.plan.plan import bind
from study.survey.design import SurveyDesign, collapse_strata, number_groups

FIRST = np.zeros(1, np.int64)


def replicates(spec, count, **method):
    plan = bind(spec | {"methods": {"m": {"formula": "Y ~ 1", "engine": "mle", "weights": "design"} | method}})
    found = plan.compute(plan.cells[0], ["m"], range(count))["m"].estimates["e"]
    errors = found["estimate"] - (found["truth"] if "truth" in found else plan.truth(plan.cells[0], "e").value)
    return errors, found


def assert_right(spec, count=1000, **method):
    errors, found = replicates(spec, count, **method)
    truth = found["estimate"] - errors
    assert abs(errors.mean()) < 4 * errors.std() / count**0.5
    assert np.sqrt((found["sd"] ** 2).mean()) == pytest.approx(errors.std(), rel=4 / np.sqrt(2 * count))
    assert ((found["lower"] < truth) & (truth < found["upper"])).mean() == pytest.approx(0.95, abs=0.9 / count**0.5)


def stratified(count, n, **spec):
    selection = {"s": {"by": "H", "shares": [1 / count] * count}}
    return {"grid": {"n": [n]}, "selection": selection, "estimands": {"e": {"mean": "Y"}}} | spec


def test_the_variance_is_the_textbook_sum_for_any_labels_and_order():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"psu": rng.choice([-3.5, 0, 2, 7, 8, 11, 40], 60), "z": rng.normal(size=60)})
    rows["h"] = (rows.psu > 5).astype(int)
    totals = rows.groupby(["h", "psu"]).z.sum().groupby("h")
    design = SurveyDesign(np.array([0, 60]), rows.psu.to_numpy(), rows.h.to_numpy())
    assert design.variance(FIRST, rows.z.to_numpy()[None]).item() == pytest.approx((totals.size() * totals.var()).sum())
    assert design.degrees_of_freedom() == 5
    assert design.degrees_of_freedom((rows.psu != 0).to_numpy()) == 4


def test_frequencies_count_as_repeated_rows():
    rng = np.random.default_rng(2)
    z, counts, strata = rng.normal(size=20), rng.integers(0, 4, 20), np.arange(20) % 2
    short = SurveyDesign(np.array([0, 20]), strata=strata, frequencies=1.0 * counts)
    long = SurveyDesign(np.array([0, counts.sum()]), strata=strata.repeat(counts))
    assert short.variance(FIRST, (z * counts)[None]) == pytest.approx(long.variance(FIRST, z.repeat(counts)[None]))


def test_the_finite_variance_is_unbiased_over_every_possible_sample():
    y = np.array([1.0, 4, 2, 8, 9, 3, 3.5])
    samples = y[list(itertools.combinations(range(7), 3))]
    z = ((samples - samples.mean(axis=1, keepdims=True)) / 3).reshape(1, -1)
    design = SurveyDesign(np.arange(36) * 3, inclusion=np.full(105, 3 / 7), population="fixed", weights_by_design=True)
    variances = design.variance(np.arange(35), z).ravel() * design.finite_correction(z, z, z)
    assert variances.mean() == pytest.approx(samples.mean(axis=1).var())


@pytest.mark.parametrize("ordered", [True, False])
def test_groups_are_numbered_in_sorted_order_through_the_replicates(ordered):
    rng, starts = np.random.default_rng(3), np.array([0, 10, 10, 30])
    rows = pd.DataFrame({"r": np.repeat([0, 2], [10, 20]), "a": rng.integers(0, 3, 30), "b": rng.integers(0, 3, 30)})
    rows = rows.sort_values(["r", "a", "b"]) if ordered else rows
    found = number_groups(starts, [1.0 * rows.a.to_numpy(), 1.0 * rows.b.to_numpy()])
    assert found.tolist() == rows.groupby(["r", "a", "b"]).ngroup().tolist()


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([3, 2, 5], [0, 1, 2]),
        ([1, 1, 1, 1, 1], [0, 0, 1, 1, 1]),
        ([4, 1, 3], [0, 1, 1]),
        ([4, 0, 1], [0, 0, 0]),
        ([1], [0]),
    ],
)
def test_a_stratum_of_one_unit_joins_its_neighbour(sizes, expected):
    assert collapse_strata(np.array(sizes)).tolist() == expected


@pytest.mark.parametrize("engine", ["mle", "auto"])
def test_two_clusters_a_stratum_cover(engine):
    units = {
        "psu": {"rows": "3 + poisson(4)", "variables": {"H": "choice([1, 2, 3, 4, 5, 6, 7, 8])", "_u": "normal(0, 1)"}}
    }
    assert_right(stratified(8, 16, units=units, variables={"Y": "normal(H/4 + _u, 1)"}), engine=engine)


def test_nonrespondents_count_in_their_stratum():
    variables = {"H": "choice([1, 2, 3])", "Y": "normal(4*H, 1)"}
    assert_right(stratified(3, 300, variables=variables, observed={"Y": "bernoulli(0.6)"}))


def test_one_row_a_stratum_has_the_error_of_collapsed_pairs():
    spec = stratified(30, 30, variables={"H": f"choice({list(range(30))})", "Y": "normal(H/10, 1)"})
    assert_right(spec)
    plan = bind(spec | {"methods": {"m": {"formula": "Y ~ 1"}}})
    y = plan.simulate(plan.cells[0], 0).sort_values("H").Y.to_numpy()
    assert replicates(spec, 1)[1]["sd"].item() == pytest.approx(np.linalg.norm(y[::2] - y[1::2]) / 30, rel=1e-3)


@pytest.mark.parametrize("over", ["process", "population"])
@pytest.mark.parametrize("seen", ["1", "bernoulli(0.6)"])
def test_half_of_a_stratified_population(over, seen):
    variables = {"H": "choice([1, 2, 3])", "Y": "normal(2*H, 1)"}
    spec = stratified(3, 150, variables=variables, population={"size": 300}, observed={"Y": seen})
    assert_right(spec | {"estimands": {"e": {"mean": "Y", "over": over}}})


@pytest.mark.parametrize("method", [{}, {"weights": None}, {"engine": "auto"}, {"formula": "Y ~ Z"}])
def test_a_populations_own_mean_has_the_finite_correction(method):
    spec = {
        "variables": {"Z": "bernoulli(0.5)", "Y": "normal(Z, 1)"},
        "population": {"size": 200},
        "grid": {"n": [120]},
    }
    found = replicates(spec | {"estimands": {"e": {"mean": "Y", "over": "population"}}}, 200, **method)[1]
    assert np.sqrt((found["sd"] ** 2).mean()) == pytest.approx(np.sqrt(1.25 * 0.4 / 120), rel=0.02)


def test_a_census_still_has_the_error_of_its_randomisation():
    spec = {
        "variables": {"Z": "bernoulli(0.5)", "Y": "normal(Z, 1)"},
        "population": {"size": 100},
        "grid": {"n": [100]},
    }
    effect = {"mean": "Y", "at": {"Z": 1}, "versus": {"Z": 0}, "over": "population"}
    assert_right(spec | {"estimands": {"e": effect}}, formula="Y ~ Z")


def test_a_posterior_from_a_census_covers_the_mean_that_it_has_seen():
    spec = {"variables": {"Y": "bernoulli(0.3)"}, "population": {"size": 80}, "grid": {"n": [80]}}
    spec["estimands"] = {"e": {"mean": "Y", "over": "population"}}
    found = replicates(spec, 50, engine="auto", family="bernoulli")[1]
    assert ((found["lower"] <= found["truth"]) & (found["truth"] <= found["upper"])).all()
    assert found["sd"].max() < 0.2 * np.sqrt(0.21 / 80)


@pytest.mark.parametrize("method", [{"weights": None, "se": "cluster(c)"}, {"engine": "auto"}])
def test_a_clustered_average_is_tied_to_its_fit(method):
    """A linear model's average is the sample mean, whose variance is (9 + 2 / 10) / 50."""
    spec = {"units": {"c": {"rows": 10, "variables": {"_c": "normal(0, 1)"}}}, "grid": {"n": [50]}}
    spec |= {"variables": {"X": "normal(_c, 1)", "Y": "normal(X + 2*_c, 1e-3) + normal(0, 1)"}}
    found = replicates(spec | {"estimands": {"e": {"mean": "Y"}}}, 400, formula="Y ~ X", **method)[1]
    assert np.sqrt((found["sd"] ** 2).mean()) == pytest.approx(np.sqrt(9.2 / 50), rel=0.03)


def test_rows_are_sampled_in_units_whether_or_not_the_method_says_so():
    spec = {"units": {"c": {"rows": 8, "variables": {"X": "normal(0, 1)"}}}, "variables": {"Y": "normal(X, 1)"}}
    assert_right(spec | {"grid": {"n": [40]}, "estimands": {"e": {"mean": "Y"}}}, formula="Y ~ X", weights=None)


def test_a_census_that_assigns_anew_does_not_know_the_populations_mean():
    spec = {"variables": {"Z": "assign(0.5)", "Y": "normal(3*Z, 1)"}, "population": {"size": 100}, "grid": {"n": [100]}}
    spec["estimands"] = {"e": {"mean": "Y", "over": "population"}}
    assert_right(spec, formula="Y ~ Z")
    errors, found = replicates(spec, 300)
    assert found["sd"].mean() > errors.std()


def test_a_file_is_its_own_population_under_a_stated_truth(tmp_path):
    y = np.random.default_rng(4).normal(size=300)
    pd.DataFrame({"Y": y}).to_csv(tmp_path / "rows.csv", index=False)
    spec = {"population": {"file": str(tmp_path / "rows.csv")}, "grid": {"n": [200]}}
    assert_right(spec | {"estimands": {"e": {"parameter": "Intercept", "truth": y.mean()}}})


def test_a_weighted_posterior_without_events_is_as_wide_as_an_unweighted_one():
    rows = {"y": np.zeros(50), "w": np.ones(50)}
    plain, weighted = (study.fit("y ~ 1", rows, family="bernoulli", weights=w).summary().sd.item() for w in (None, "w"))
    assert weighted == pytest.approx(plain, rel=0.05)


def test_a_rate_ratio_from_four_clusters_has_a_finite_error():
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"g": np.arange(120) // 30, "z": np.arange(120) % 2, "y": rng.poisson(3, 120), "w": 1})
    options = {"family": "poisson", "weights": "w", "se": "cluster(g)"}
    wald, posterior = (study.fit("y ~ z", rows, engine=each, **options).summary("exp(z)") for each in ("mle", "auto"))
    assert posterior.sd.item() == pytest.approx(wald.se.item(), rel=0.05)
    assert posterior["mean"].item() == pytest.approx(wald.estimate.item(), rel=0.02)


def test_a_weighted_model_without_an_intercept_loses_the_same_degrees_of_freedom():
    rng = np.random.default_rng(6)
    rows = pd.DataFrame({"g": np.arange(90) // 10, "k": np.resize(list("abc"), 90), "y": rng.normal(size=90), "w": 2})
    for formula in ("y ~ k", "y ~ 0 + k"):
        assert "t with 6 degrees" in str(study.fit(formula, rows, engine="mle", weights="w", se="cluster(g)"))
