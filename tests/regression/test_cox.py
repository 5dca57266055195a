"""Cox's model against R's `coxph` and `svycoxph`, and against its partial likelihood written as the textbook has it."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import study
from study.plan.plan import bind
from study.regression.likelihood.partial import partial_likelihood
from tests.reference.cox import CASES, DATA, STORED

ROWS = pd.read_csv(DATA)
ANSWERS = json.loads(STORED.read_text())
COX = {"family": "cox", "engine": "mle", "censored": "not event"}
SPEC = {
    "seed": 1,
    "grid": {"n": 25},
    "variables": {
        "x": "bernoulli(0.2)",
        "_t": "weibull(1, exp(x))",
        "time": "minimum(floor(5*_t), 3)",
        "event": "_t < 0.6",
    },
    "methods": {"cox": {"formula": "time ~ x"} | COX},
    "estimands": {"b": {"coefficient": "x", "truth": -1}},
}


def cox(formula, rows=ROWS, **options):
    return study.fit(formula, rows, **COX | options)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_r(name):
    formula, options, call = CASES[name]
    fit = cox(formula, **options)
    found = fit.summary()
    expected = ANSWERS[name]
    clusters = ROWS.site.nunique()
    factor = np.sqrt(clusters / (clusters - 1)) if "cluster = " in call else 1  # which coxph leaves out
    np.testing.assert_allclose(found.estimate, expected["estimate"], atol=1e-7)
    np.testing.assert_allclose(found.se, factor * np.array(expected["se"]), rtol=1e-6)
    if "weights" in options:
        np.testing.assert_allclose(found.upper - found.estimate, stats.t.ppf(0.975, expected["df"]) * found.se)
    else:
        assert fit.diagnostics["log_likelihood"] == pytest.approx(expected["log_likelihood"], abs=1e-7)


def efron(time, event, eta):
    total = eta[event].sum()
    for t in np.unique(time[event]):
        tied = event & (time == t)
        for k in range(tied.sum()):
            total -= special.logsumexp(eta, b=(time >= t) - tied * k / tied.sum())
    return total


@pytest.mark.parametrize("slope", [0.3, -900.0])
def test_the_partial_likelihood_and_its_derivatives_hold_where_risks_overflow(slope):
    part = ROWS[:40]
    time = part.month.to_numpy()
    event = part.event.to_numpy() == 1
    x = part[["z", "x"]].to_numpy().T
    rows = np.vstack([time, np.ones(40), np.zeros(40), np.ones(40), x])
    likelihood = partial_likelihood(np.ascontiguousarray(rows), np.array([0, 40]), event.astype(float))
    step = 1e-4
    points = np.array([slope, 0.5]) + step * np.vstack([np.zeros(2), np.eye(2), -np.eye(2)])
    values, gradients, hessians = likelihood.derivatives(np.zeros(5, np.int64), points)
    expected = np.array([efron(time, event, point @ x) for point in points])
    np.testing.assert_allclose(values, expected, rtol=1e-12)
    np.testing.assert_allclose(gradients[0], (expected[1:3] - expected[3:]) / (2 * step), atol=1e-6)
    np.testing.assert_allclose(hessians[0], (gradients[1:3] - gradients[3:]) / (2 * step), atol=1e-6)


def test_only_the_order_of_times_and_differences_of_predictors_matter():
    start = np.random.default_rng(0).uniform(2000, 2020, len(ROWS))
    moved = ROWS.assign(month=(start + ROWS.month / 12) - start, z=ROWS.z + 1e5)
    moved.loc[::2, "month"] *= 1 + 1e-13
    found = cox("month ~ x + z + g", moved, se="robust", center_priors=False).summary()
    np.testing.assert_allclose(found.estimate, ANSWERS["robust"]["estimate"], atol=1e-7)
    np.testing.assert_allclose(found.se, ANSWERS["robust"]["se"], rtol=1e-6)


@pytest.mark.parametrize("time", ["time", "month"])
def test_a_group_without_events_has_no_estimate_and_the_others_are_those_without_it(time):
    rows = pd.concat([ROWS.assign(event=ROWS.event * (ROWS.g != "c"))] * 20)  # enough for rounding errors to mount
    fit = cox(f"{time} ~ x + z + g", rows)
    assert "monotone likelihood" in fit.diagnostics["warning"]
    assert np.isnan(fit.summary().estimate["g[c]"])
    without = cox(f"{time} ~ x + z + g", rows[rows.g != "c"]).summary()
    pd.testing.assert_frame_equal(fit.summary()[:3], without, rtol=1e-5)


def test_a_collinear_column_is_treated_as_in_other_models():
    rows = ROWS.assign(same=ROWS.x, twice=2 * ROWS.z)
    with pytest.raises(study.StudyError, match="twice is constant or collinear"):
        cox("month ~ z + twice", rows)
    fit = cox("month ~ x + z + g + same", rows)
    assert "same is constant or collinear" in fit.diagnostics["warning"]
    np.testing.assert_allclose(fit.summary().se[1:4], ANSWERS["ties"]["se"][1:], rtol=1e-6)


def test_a_replicate_fails_just_where_it_has_no_maximum_and_does_not_depend_on_its_block():
    plan = bind(SPEC)
    block = plan.compute(plan.cells[0], ["cox"], np.arange(60))["cox"]
    has_maximum = []
    for r in range(60):
        rows = study.simulate(SPEC, replicate=r)
        events = rows[rows.event == 1]
        has_maximum.append(all(events.time[events.x == k].min() <= rows.time[rows.x != k].max() for k in (0, 1)))
    assert 5 < sum(has_maximum) < 55
    assert (block.fits["status"] == "ok").tolist() == has_maximum
    r = np.flatnonzero(has_maximum)[-1]
    alone = plan.compute(plan.cells[0], ["cox"], np.array([r]))["cox"]
    for name in ("estimate", "sd"):
        assert alone.estimates["b"][name][0] == block.estimates["b"][name][r]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("time ~ x", {"engine": "auto"}, "Write engine = 'mle'"),
        ("time ~ x", {"engine": "pymc"}, "Write engine = 'mle'"),
        ("time ~ x + (1 | site)", {}, r"se = 'cluster\(site\)'"),
        ("time ~ 0 + g", {}, "remove the 0"),
        ("time ~ 1", {}, "needs a predictor"),
        (["time ~ x", "shape ~ z"], {}, "one formula"),
        ("time ~ x", {"recorded": [1, 0.5]}, "recorded"),
        ("time ~ x", {"censored": {"left": "not event"}}, "only right censoring"),
        ("time ~ x", {"priors": {"b": "normal(0, 1)"}}, "uses no priors"),
        ("time ~ x", {"censored": "time > 0"}, "every row is censored"),
        ("I(time - 1) ~ x", {}, "a finite time from 0 up"),
        ("time ~ log(time)", {}, "monotone likelihood"),
        ("time ~ event", {}, "monotone likelihood"),
    ],
)
def test_is_refused(formula, options, message):
    with pytest.raises(study.StudyError, match=message):
        cox(formula, **options)


def test_gives_coefficients_only(tmp_path):
    fit = cox("time ~ x + z")
    for ask in (fit.predict, *(lambda kind=kind: fit.plot(kind) for kind in ("check", "lines", "categories"))):
        with pytest.raises(study.StudyError, match="baseline hazard unknown"):
            ask()
    with pytest.raises(study.StudyError, match="baseline hazard unknown"):
        bind(SPEC | {"estimands": {"mean": {"mean": "time"}}})
    with pytest.raises(study.StudyError, match="partial likelihood has no posterior"):
        study.calibrate(SPEC, engine="auto")
    for copy in (pickle.loads(pickle.dumps(fit)), study.load_fit(fit.save(tmp_path / "cox.fit"))):
        assert copy.text() == fit.text()
