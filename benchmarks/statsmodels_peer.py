"""The peer of every maximum-likelihood fit: statsmodels, as far as its intervals."""

import warnings

import numpy as np
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from benchmarks.timing import best_seconds

# Each family's models: the class, its options, and those of its fit.
MODELS = {
    "ordinal": [(OrderedModel, {"distr": "logit"}, {"method": "bfgs", "disp": 0})],
    "gaussian": [(sm.OLS, {}, {})],
    "bernoulli": [(sm.Logit, {}, {"disp": 0})],
    "binomial": [(sm.GLM, {"family": sm.families.Binomial()}, {})],
    "poisson": [(sm.Poisson, {}, {"disp": 0}), (sm.GLM, {"family": sm.families.Poisson()}, {})],
    "negative_binomial": [(sm.NegativeBinomial, {}, {"disp": 0})],
    "beta": [(BetaModel, {}, {"disp": 0})],
}
TRIALS = 10


def _quickest(family, make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return min(
            best_seconds(lambda kind=kind, own=own, fit=fit: make(kind, own).fit(**fit).conf_int())
            for kind, own, fit in MODELS[family]
        )


def seconds(family, x, y):
    """On arrays, as a simulation would call it."""
    x, y = x if family == "ordinal" else sm.add_constant(x), np.c_[y, TRIALS - y] if family == "binomial" else y
    return _quickest(family, lambda kind, options: kind(y, x, **options))


def formula_seconds(family, formula, frame):
    """From a formula and a DataFrame, as `study.fit` is called."""
    formula = formula.replace("y ~", f"y + I({TRIALS} - y) ~") if family == "binomial" else formula
    return _quickest(family, lambda kind, options: kind.from_formula(formula, frame, **options))
