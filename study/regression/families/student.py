"""Student's t, for outcomes with outliers: y = μ + σ t, where t has ν degrees of freedom."""

from dataclasses import replace

from study.inference.likelihood import Hazard
from study.posterior.ranges import Range
from study.regression.families.family import Auxiliary
from study.regression.families.gaussian import GAUSSIAN

STUDENT = replace(
    GAUSSIAN,  # for its links, its support and its sigma
    name="student",
    terms=None,
    distribution="student_t",
    arguments=lambda mean, sigma, nu: (nu, mean.value, sigma),
    further=(Auxiliary("nu", "gamma(2, 0.1)", range=Range(1.0), start=lambda residual: 8.0),),
    hazard=Hazard.PEAKS,
    concave_links=(),
    is_normal=False,
)
