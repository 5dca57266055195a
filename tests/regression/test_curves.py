import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import study
from study.errors import StudyError
from study.plan.plan import bind
from tests.blocks import sample_of, table_of
from tests.plan.studies import faults

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "curves.json").read_text())
ROWS = pd.read_csv(REFERENCE / "data" / "glm_60.csv").assign(g=np.resize(["b", "c", "a"], 60))
NEW = pd.DataFrame(R["new"])


@pytest.mark.parametrize("term", R["columns"])
@pytest.mark.parametrize("kind", ["columns", "repeated"])
def test_the_columns_are_rs_in_each_replicate_and_beyond_its_range(term, kind):
    rows = ROWS.assign(m=1 + ROWS["count"])
    others = rows.assign(x=rows.x**3)
    frequencies = "m" if kind == "repeated" else None
    sample = sample_of(f"share ~ {term}", [others[:25], rows, pd.concat([others, rows])], frequencies=frequencies)
    x = np.concatenate([(rows.x.repeat(rows.m) if frequencies else rows.x)[:5], NEW.x])
    found, _ = sample.model.design.matrix(table_of([pd.DataFrame({"x": x})] * 3), sample.table)
    np.testing.assert_allclose(found[:, 9:18].T, R[kind][term], rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("model", R["models"], ids=lambda model: model["formula"])
def test_coefficients_and_predictions_are_rs(model):
    fit = study.fit(model["formula"], ROWS, family=model["family"].replace("binomial", "bernoulli"), engine="mle")
    ours = fit.summary().rename(lambda name: frozenset(re.sub(r"[][]", "", name).split(":")))
    ours = ours.loc[[frozenset(name.replace("(Intercept)", "Intercept").split(":")) for name in model["names"]]]
    np.testing.assert_allclose(ours.estimate, model["estimate"], rtol=1e-5)
    np.testing.assert_allclose(ours.se, model["se"], rtol=1e-4)
    predicted = fit.predict(NEW)
    np.testing.assert_allclose(predicted.expected, model["expected"], rtol=1e-4)
    np.testing.assert_allclose(predicted.expected_se, model["expected_se"], rtol=1e-3)


def test_a_saved_fit_keeps_the_knots_of_its_complete_rows(tmp_path):
    gaps = pd.DataFrame({"x": [50.0, np.nan], "share": [np.nan, 0.5]})
    fit = study.fit("share ~ ns(x, df=3)", pd.concat([gaps, ROWS], ignore_index=True), engine="mle")
    assert fit.names[1:4] == ["ns(x, 3)[1]", "ns(x, 3)[2]", "ns(x, 3)[3]"]
    for each in (study.load_fit(fit.save(tmp_path / "fit.nc")), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(each.predict(NEW).expected, R["models"][0]["expected"], rtol=1e-8)


def test_a_replicate_without_a_basis_fails_alone_with_its_cause():
    few = ROWS.assign(x=np.resize([1.0, 2.0, 3.0], 60))
    tied = ROWS.assign(x=ROWS.x.clip(lower=0.5))
    frames = [few, ROWS, tied, ROWS.assign(x=ROWS.x.replace(0.328, -9)), ROWS.assign(x=np.nan)]
    splines, powers = (sample_of(f"share ~ {term}", frames) for term in ("ns(x, 3)", "poly(log(x + 9), 3)"))
    assert splines.faults[0] == "ns(x, 3) needs at least 4 distinct values, and the rows used have 3"
    assert splines.faults[2].startswith("ns(x, 3) has tied knots")
    assert powers.faults[3] == "poly(log(x + 9), 3) needs finite values"
    assert powers.faults[4].startswith("no row is complete")
    assert (sorted(splines.faults), sorted(powers.faults)) == ([0, 2, 4], [0, 3, 4])
    np.testing.assert_array_equal(splines.rows[:, :60], sample_of("share ~ ns(x, 3)", ROWS).rows)
    assert sample_of("share ~ (poly(x, 3) | g)", few).faults[0].startswith("poly(x, 3) needs at least 4")


def spec_of(formula, estimand, **grid):
    return {
        "variables": {"Z": "bernoulli(0.5)", "X": "normal(0, 1)", "Y": "normal(Z + X**2, 1)"},
        "grid": {"n": [80], **grid},
        "methods": {"m": {"formula": formula, "engine": "mle"}},
        "estimands": {"e": estimand},
    }


def estimates_of(spec, cell=0):
    plan = bind(spec)
    return plan.compute(plan.cells[cell], ["m"], range(4))["m"].estimates["e"]


@pytest.mark.parametrize("at", [{"X": [-5, 0.5]}, {"X": [-5, 0.5], "Z": 1}, {"Z": 1}])
def test_a_setting_keeps_each_samples_basis(at):
    curve, powers = (
        estimates_of(spec_of(f"Y ~ Z * ({terms})", {"mean": "Y", "at": at})) for terms in ("poly(X, 2)", "X + I(X**2)")
    )
    np.testing.assert_allclose([curve["estimate"], curve["sd"]], [powers["estimate"], powers["sd"]], rtol=1e-6)


def test_an_average_over_a_spline_is_rs():
    spec = {
        "population": {"file": str(REFERENCE / "data" / "glm_60.csv")},
        "grid": {"n": [60]},
        "methods": {"m": {"formula": "yes ~ z + ns(x, 3)", "family": "bernoulli", "engine": "mle"}},
        "estimands": {"e": {"mean": "yes", "at": {"x": [-4, 0.5]}, "truth": {"method": "m"}}},
    }
    np.testing.assert_allclose(estimates_of(spec)["estimate"][0], R["models"][-1]["averages"], rtol=1e-5)


def test_df_may_be_in_the_grid():
    estimand = {"mean": "Y", "at": {"X": 1}}
    for cell, df in enumerate([2, 4]):
        varied = estimates_of(spec_of("Y ~ ns(X, k)", estimand, k=[2, 4]), cell)
        fixed = estimates_of(spec_of(f"Y ~ ns(X, {df})", estimand))
        np.testing.assert_array_equal(varied["estimate"], fixed["estimate"])


def test_other_curves_are_stored_apart(tmp_path):
    found = []
    for term in ("X", "poly(X, 2)", "poly(X, 3)", "ns(X, 3)"):
        spec = spec_of(f"Y ~ {term}", {"mean": "Y", "at": {"X": 1}})
        results = study.run(spec, out=tmp_path, replications=3, jobs=1, progress=False)
        found.append(float(results.replicates["e"]["estimate"].mean()))
    assert len(set(found)) == 4


@pytest.mark.parametrize(
    ("formula", "name", "is_refused"),
    [
        ("Y ~ Z + poly(X, 2)", "poly(X, 2)[2]", True),
        ("Y ~ Z + ns(X, 3)", "Intercept", True),
        ("Y ~ Z * ns(X, 3)", "Z", True),
        ("Y ~ 0 + C(Z) + ns(X, 3)", "Z[1]", True),
        ("Y ~ Z + ns(X, 3)", "Z", False),
        ("Y ~ C(Z) + ns(X, 3)", "Z[1]", False),
        ("Y ~ Z + Z:ns(X, 3)", "Intercept", False),
        ("Y ~ Z * poly(X, 2)", "Z", False),
    ],
)
def test_a_coefficient_that_follows_the_basis_has_no_truth_but_zero(formula, name, is_refused):
    for asked in ({"coefficient": name}, {"expression": f"2 * `{name}`"}):
        for truth in (1, {"method": "m"}):
            spec = spec_of(formula, asked | {"truth": truth})
            if is_refused:
                assert "has no one truth" in " ".join(faults(spec).values())
            elif truth == 1:
                bind(spec)
    for test in ({"null": 0}, {"truth": 0}):
        assert np.isfinite(estimates_of(spec_of(formula, {"coefficient": name} | test))["estimate"]).all()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("share ~ ns(x)", "one variable and its df"),
        ("share ~ ns(x, knots=[0, 1])", "always at the sample's quantiles"),
        ("share ~ poly(x, 2, raw=TRUE)", "x + I(x**2)"),
        ("share ~ poly(x, z)", "z is a variable"),
        ("share ~ ns(x, 2.5)", "whole number from 1"),
        ("share ~ ns(x, k)", "no parameter 'k'"),
        ("share ~ ns(x, 0)", "whole number from 1"),
        ("share ~ ns(g, 2)", "a number is needed"),
        ("share ~ ns(x, 30):poly(count, 30)", "more than 500 columns"),
        ("share ~ log(ns(x, 2))", "a term of its own"),
        ("share ~ offset(poly(x, 2))", "a term of its own"),
        ("poly(share, 2) ~ x", "after the ~"),
        ("share ~ splines::ns(x, 2)", "ns(...) without splines::"),
        ("Surv(share, yes) ~ x", 'censored = "not event"'),
        ("survival::Surv(share, yes) ~ x", 'censored = "not event"'),
        ("share | cens(yes) ~ x", 'censored = "not event"'),
        ("yes | trials(count) ~ x", 'trials = "n"'),
        ("share | weights(count) ~ x + (1 | g)", 'weights = "w"'),
        ("cbind(yes, count - yes) ~ x", 'trials = "n"'),
        ("share ~ z * mo(count)", "C(x)"),
        ("share ~ (s(x) | g)", "ns(x, 4)"),
        ("share ~ I(2 * bs(x, df=4))", "ns(x, 4)"),
        ("share ~ rcs(x, 4)", "ns(x, k - 1)"),
        ("share ~ x + strata(g)", "each stratum"),
    ],
)
def test_what_we_lack_is_answered_with_what_to_write(formula, advice):
    with pytest.raises(StudyError) as caught:
        study.fit(formula, ROWS, engine="mle")
    assert advice in " ".join(str(caught.value).split())


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"family": "multinomial"}, "Write 'categorical'"),
        ({"family": "exponential"}, "Write 'weibull'"),
        ({"priors": {"b": "flat"}}, "Write a wide one"),
        ({"family": "bernoulli", "recorded": "[1, k]"}, "'k' is no variable, and has no prior"),
    ],
)
def test_an_option_that_we_lack_is_answered_with_what_to_write(options, advice):
    with pytest.raises(StudyError, match=advice):
        study.fit("yes ~ x", ROWS, **options)


def test_a_column_may_have_the_name_of_a_function():
    rows = ROWS.rename(columns={"x": "s", "z": "mo(z)", "share": "ns"})
    assert study.fit("ns ~ ns(s, 1) + `mo(z)`", rows, engine="mle").names[1:3] == ["ns(s, 1)[1]", "mo(z)"]
