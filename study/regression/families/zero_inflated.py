"""Counts that are 0 with the chance `zero`, and otherwise follow a Poisson or a negative binomial of mean μ."""

from dataclasses import replace

from study.inference.likelihood import Hazard
from study.posterior.ranges import Range
from study.regression.families.family import Auxiliary
from study.regression.families.links import LOG
from study.regression.families.negative_binomial import NEGATIVE_BINOMIAL
from study.regression.families.poisson import POISSON

_ZERO = Auxiliary("zero", "uniform(0, 1)", range=Range(0.0, 1.0), start=lambda residual: 0.2, inflates_zeros=True)

ZERO_INFLATED_POISSON, ZERO_INFLATED_NEGATIVE_BINOMIAL = (
    replace(count, name=f"zero_inflated_{count.name}", links=(LOG,), terms=None, further=(_ZERO,), hazard=Hazard.PEAKS)
    for count in (POISSON, NEGATIVE_BINOMIAL)
)
