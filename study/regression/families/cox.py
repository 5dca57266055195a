"""Cox's proportional hazards: h(t) = h₀(t) exp(η), with h₀ left free. `likelihood.partial` has its likelihood."""

import numpy as np

from study.inference.likelihood import Hazard
from study.posterior.ranges import Range
from study.regression.families.family import Family
from study.regression.families.links import LOG

COX = Family(
    name="cox",
    links=(LOG,),
    mean_range=Range(0.0),
    support="a finite time from 0 up",
    holds=lambda y, trials: (y >= 0) & (y < np.inf),
    hazard=Hazard.NONE,
    is_continuous=True,
    is_partial=True,
)
