"""The peer of every maximum-likelihood fit: statsmodels on arrays, as far as its intervals."""

import warnings

import numpy as np
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from benchmarks.timing import best_seconds


def seconds(family, x, y, link=None, trials=10):
    """Where statsmodels has two models for a family, the quicker."""
    wide = sm.add_constant(x)
    fits = {
        "ordinal": [lambda: OrderedModel(y, x, distr=link or "logit").fit(method="bfgs", disp=0)],
        "gaussian": [lambda: sm.OLS(y, wide).fit()],
        "bernoulli": [lambda: sm.Logit(y, wide).fit(disp=0)],
        "binomial": [lambda: sm.GLM(np.c_[y, trials - y], wide, sm.families.Binomial()).fit()],
        "poisson": [lambda: sm.Poisson(y, wide).fit(disp=0), lambda: sm.GLM(y, wide, sm.families.Poisson()).fit()],
        "negative_binomial": [lambda: sm.NegativeBinomial(y, wide).fit(disp=0)],
        "beta": [lambda: BetaModel(y, wide).fit(disp=0)],
    }[family]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return min(best_seconds(lambda fit=fit: fit().conf_int()) for fit in fits)
