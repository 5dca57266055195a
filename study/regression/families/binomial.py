"""The binomial family: log p = y log μ + (n - y) log(1 - μ) + log C(n, y), for n trials."""

from dataclasses import replace

from study.jit import inline
from study.jit.special import lgamma
from study.regression.families.bernoulli import BERNOULLI, rate_slopes, rate_value
from study.regression.families.family import through_link
from study.regression.families.links import Mean


@inline
def _value(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> float:
    return rate_value(y, trials, mean, b, s, t) + (lgamma(trials + 1) - lgamma(y + 1) - lgamma(trials - y + 1))


BINOMIAL = replace(
    BERNOULLI,
    name="binomial",
    terms=through_link(_value, rate_slopes),
    support="a whole number from 0 to the number of trials",
    has_categories=False,
    has_trials=True,
)
