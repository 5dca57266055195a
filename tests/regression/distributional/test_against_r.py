"""Maximum likelihood of the compiled families against R's clm, VGAM, multinom, zeroinfl and survreg."""

import json
from pathlib import Path

import numpy as np
import pytest

import study
from tests.reference import data_file

ANSWERS = json.loads((Path(__file__).parents[2] / "reference" / "distributional.json").read_text(encoding="utf-8"))
BOTH = {"right": "late", "left": "early == 1"}
MODELS = {
    "scale": (["vote ~ x + z", "scale ~ z"], "ordinal", {}),
    "scale_probit": (["vote ~ x", "scale ~ x + z"], "ordinal", {"link": "probit"}),
    "cs": ("vote ~ x + cs(z)", "ordinal", {}),
    "cs_cloglog": (["vote ~ cs(z)", "scale ~ x"], "ordinal", {"link": "cloglog"}),
    "wine": ("rating ~ temp + cs(contact)", "ordinal", {}),
    "soup": (["SURENESS ~ PROD", "scale ~ PROD"], "ordinal", {}),
    "adjacent": ("vote ~ x + cs(z)", "adjacent", {}),
    "sequential": ("vote ~ cs(z) + x", "sequential", {}),
    "sequential_cloglog": ("vote ~ x + z", "sequential", {"link": "cloglog"}),
    "categorical": ("vote ~ x + z", "categorical", {}),
    "student": ("y ~ x + z", "student", {}),
    "gamma": ("cost ~ x + z", "gamma", {}),
    "sigma": (["y ~ x", "sigma ~ x"], "gaussian", {}),
    "shape": (["count ~ x", "shape ~ x"], "negative_binomial", {}),
    "phi": (["I(logistic(y / 3)) ~ x", "phi ~ x"], "beta", {}),
    "zero_poisson": (["count ~ x + z", "zero ~ z"], "zero_inflated_poisson", {}),
    "zero_constant": ("count ~ x", "zero_inflated_poisson", {}),
    "zero_negative_binomial": (["count ~ x + z", "zero ~ z"], "zero_inflated_negative_binomial", {}),
    "weibull": ("time ~ x + z", "weibull", {"censored": "late"}),
    "weibull_both": ("time ~ x + z", "weibull", {"censored": BOTH}),
    "lognormal": ("time ~ x + z", "lognormal", {"censored": BOTH}),
    "tobit": ("time ~ x + z", "gaussian", {"censored": BOTH}),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_estimates_and_errors_are_rs(name):
    formula, family, options = MODELS[name]
    data = data_file(f"{name}.csv" if name in ("wine", "soup") else "families_200.csv")
    fit = study.fit(formula, data, family=family, engine="mle", **options)
    found, theirs = fit.summary().loc[ANSWERS[name]["names"]], ANSWERS[name]
    np.testing.assert_allclose(found.estimate, theirs["estimate"], rtol=5e-5, atol=5e-5)
    np.testing.assert_allclose(found.se, theirs["se"], rtol=2e-3)
    assert fit.diagnostics["log_likelihood"] == pytest.approx(theirs["log_likelihood"], abs=1e-5)
