"""Families of positive outcomes, such as times and costs. Effects multiply the outcome."""

from dataclasses import replace

import numpy as np

from study.inference.likelihood import Hazard
from study.posterior.ranges import Range
from study.regression.families.family import EXACT_FIT, Auxiliary, Family
from study.regression.families.links import LOG

# η is the log of the mean, and the variance is mean² / shape.
GAMMA = Family(
    name="gamma",
    links=(LOG,),
    mean_range=Range(0.0),
    support="above 0",
    holds=lambda y, trials: (y > 0) & (y < np.inf),
    inside=lambda y, trials, link: y,
    distribution="gamma",
    arguments=lambda mean, shape: (shape, shape / mean.value),
    auxiliary=Auxiliary("shape", "lognormal(1, 2)", EXACT_FIT, start=lambda residual: 1 / residual + 1 / residual**2),
    hazard=Hazard.PLATEAU,
    is_continuous=True,
)

# η is the mean of log y. The likelihood is log-concave in β / σ and 1 / σ.
LOGNORMAL = replace(
    GAMMA,
    name="lognormal",
    distribution="lognormal",
    arguments=lambda median, sigma: (median.log_value, sigma),
    auxiliary=Auxiliary("sigma", "exponential(0.5)", EXACT_FIT, start=lambda residual: residual),
    hazard=Hazard.NONE,
)

# η is the log of the scale. The likelihood is log-concave in shape × β and shape.
WEIBULL = replace(
    GAMMA,
    name="weibull",
    distribution="weibull",
    arguments=lambda scale, shape: (shape, scale.value),
    auxiliary=Auxiliary("shape", "lognormal(0, 1.5)", EXACT_FIT, start=lambda residual: 1 / residual),
    hazard=Hazard.NONE,
)
