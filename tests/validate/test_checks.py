"""`study calibrate` and `study audit` pass what is right and catch what is wrong; averaged estimands cover."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import study
from study.regression.families import FAMILIES

pytestmark = pytest.mark.validate

MAIN = tomllib.loads(Path("experiments/selection_bias.toml").read_text())
OUTCOMES = {
    "ordinal": ("ordinal(X, [-1, 0, 1])", {"cuts": "normal(0, 2)"}),
    "gaussian": ("normal(X, 1)", {"sigma": "exponential(1)"}),
    "bernoulli": ("bernoulli(0.5)", {}),
    "binomial": ("binomial(M, 0.5)", {}),
    "poisson": ("poisson(2)", {}),
    "negative_binomial": ("negative_binomial(2, 2)", {"shape": "gamma(3, 1)"}),
    "beta": ("beta(2, 2)", {"phi": "gamma(4, 0.2)"}),
    **dict.fromkeys(("adjacent", "sequential"), ("ordinal(X, [-1, 0, 1])", {"cuts": "normal(0, 1)"})),
    "categorical": ("ordinal(X, [-1, 1])", {}),
    "student": ("normal(X, 1)", {"sigma": "exponential(1)", "nu": "gamma(2, 0.3)"}),
    "gamma": ("gamma(2, 1)", {"shape": "gamma(4, 1)"}),
    "lognormal": ("gamma(2, 1)", {"sigma": "exponential(1)"}),
    "weibull": ("gamma(2, 1)", {"shape": "gamma(4, 2)"}),
    "zero_inflated_poisson": ("poisson(2)", {}),
    "zero_inflated_negative_binomial": ("poisson(2)", {"shape": "gamma(3, 1)"}),
}
SECOND = "normal(0, 0.5)"
VARIANTS = {
    "scale": ("ordinal", {"formula": ["Y ~ X + G", "scale ~ G"]}, {"scale_b": SECOND}),
    "cs": ("ordinal", {"formula": "Y ~ X + cs(G)", "link": "probit"}, {}),
    "cs_sequential": ("sequential", {"formula": "Y ~ G + cs(X)", "link": "cloglog"}, {}),
    "shape": (
        "beta",
        {"formula": ["Y ~ X", "phi ~ X"]},
        {"phi": None, "phi_b": SECOND, "phi_intercept": "normal(3, 0.5)"},
    ),
    "zero": ("zero_inflated_poisson", {"formula": ["Y ~ X", "zero ~ G"]}, {"zero_b": SECOND}),
    "censored": ("weibull", {"censored": {"right": "M > 5", "left": "M < 4"}}, {}),
    "tobit": ("gaussian", {"censored": "M > 3"}, {}),
    "recorded": ("ordinal", {"recorded": "[1, 0.3, 0.5, logistic(X)] ** k"}, {"k": "uniform(0, 1.5)"}),
    "misclassified": ("binomial", {"recorded": "[[k, 1 - k], [0.1, 0.9]]"}, {"k": "beta(18, 2)"}),
}


def spec_of(family, n):
    outcome, priors = OUTCOMES[family]
    priors = {
        "b": "normal(0, 0.7)",
        **({} if FAMILIES[family].has_thresholds else {"intercept": "normal(0, 1)"}),
        **priors,
    }
    method = {"formula": "Y ~ X + G", "family": family, "priors": priors}
    return {
        "variables": {"X": "normal(2, 1)", "G": "bernoulli(0.4)", "M": "1 + poisson(4)", "Y": outcome},
        "grid": {"n": [n]},
        "methods": {"m": method | ({"trials": "M"} if family == "binomial" else {})},
        "estimands": {"slope": {"coefficient": "2_X" if family == "categorical" else "X", "null": 0}},
    }


@pytest.mark.parametrize("family", [name for name, each in FAMILIES.items() if not each.is_partial])
def test_every_family_is_calibrated(family):
    count = 2000 if FAMILIES[family].terms else 600
    found = study.calibrate(spec_of(family, 40), replications=count, false_alarm=0.01 / len(FAMILIES), jobs=1)
    assert found.passed, found
    assert len(found.ranks) >= 0.99 * count


@pytest.mark.parametrize("name", VARIANTS)
def test_so_are_further_formulas_censoring_and_uncertain_recording(name):
    family, options, priors = VARIANTS[name]
    spec = spec_of(family, 60)
    method = spec["methods"]["m"]
    method |= options | {"priors": {key: text for key, text in (method["priors"] | priors).items() if text}}
    spec["estimands"] = {"mean": {"coefficient": "G" if name == "cs_sequential" else "X", "null": 0}}
    found = study.calibrate(spec, replications=400, false_alarm=0.01 / len(VARIANTS), jobs=1)
    assert found.passed, found
    assert len(found.ranks) >= 0.98 * 400


@pytest.mark.parametrize("family", ["ordinal", "gaussian", "bernoulli"])
def test_laplace_is_rejected_at_small_n(family):
    spec = spec_of(family, 10)
    spec["methods"]["m"]["priors"]["b"] = "normal(0, 2.5)"  # tight normal priors would make the posterior normal
    assert not study.calibrate(spec, engine="laplace", jobs=1).table.passed.all()


def test_a_wrong_prior_is_rejected():
    found = study.calibrate(spec_of("bernoulli", 40), priors={"b": "normal(0, 1.2)"}, jobs=1)
    assert not found.table.passed["G"]


def test_only_the_selection_aware_model_is_calibrated_under_selection():
    methods = MAIN["methods"] | {"aware": MAIN["methods"]["ordinal"] | {"recorded": "response"}}
    for method, passed in (("aware", True), ("ordinal", False)):
        found = study.calibrate(MAIN | {"methods": methods}, method, replications=1000, selection="extremes", jobs=1)
        assert found.passed == passed, found


@pytest.mark.parametrize("sd", ["half_normal(2)", "half_normal(0.1)"])
def test_random_intercepts_are_calibrated_also_where_people_hardly_differ(sd):
    spec = tomllib.loads(Path("experiments/repeated_votes.toml").read_text())
    spec["methods"]["random_intercept"]["priors"]["sd"] = sd
    spec["grid"]["n"] = [30]
    found = study.calibrate(spec, "random_intercept", replications=500, false_alarm=0.005, jobs=1)
    assert found.passed, found


def test_the_audit_passes_the_main_study_and_flags_laplace(tmp_path):
    results = study.run(MAIN, out=tmp_path / "main", replications=100, jobs=1, figure=False)
    for n, count in ((100, 2), (1000, 1), (10_000, 0)):
        found = study.audit(results, random=1, worst=count, draws=1000, n=n)
        assert found.passed, found
        assert len(found.worst) == 1 + count
    rough = MAIN | {"grid": {"n": [20]}, "methods": {"ordinal": MAIN["methods"]["ordinal"] | {"engine": "laplace"}}}
    found = study.audit(study.run(rough, out=tmp_path / "rough", replications=20, jobs=1, figure=False))
    assert found.worst.flagged.mean() > 0.5, found


def test_averages_over_rows_cover_also_under_the_cures(tmp_path):
    model = MAIN["methods"]["ordinal"]
    spec = MAIN | {
        "grid": {"n": [1000]},
        "methods": {
            "plain": model,
            "weighted": model | {"weights": "design"},
            "aware": model | {"recorded": "response"},
        },
        "estimands": {"mean": {"mean": "V"}, "effect": {"mean": "V", "at": {"T": 25}, "versus": {"T": 21}}},
    }
    spec["estimands"]["effect"]["hold"] = ["C"]
    results = study.run(spec, out=tmp_path, replications=2000, jobs=1, figure=False)
    for summary in results.summary.values():
        for selection, method in (("random", "plain"), ("extremes", "weighted"), ("extremes", "aware")):
            coverage = summary.coverage.sel({"selection": selection, "method": method}).item()
            assert coverage == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / 2000))
