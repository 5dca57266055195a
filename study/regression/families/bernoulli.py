"""The Bernoulli family: log p = y log μ + (n - y) log(1 - μ), for n = 1 trial."""

import numpy as np

from study.inference.likelihood import Hazard
from study.jit import inline
from study.posterior.ranges import Range
from study.regression.families.family import Family, Slopes, through_link, times
from study.regression.families.links import CLOGLOG, IDENTITY, LOG, LOGIT, PROBIT, Mean
from study.regression.families.poisson import is_count


@inline
def rate_value(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> float:
    is_possible = (mean.value >= 0) & (mean.rest >= 0)
    return times(y, mean.log_value) + times(trials - y, mean.log_rest) if is_possible else -np.inf


@inline
def rate_slopes(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> Slopes:
    by_aa = times(y, mean.up * (mean.bend - mean.up)) - times(trials - y, mean.down * (mean.bend + mean.down))
    return times(y, mean.up) - times(trials - y, mean.down), 0.0, by_aa, 0.0, 0.0


BERNOULLI = Family(
    name="bernoulli",
    links=(LOGIT, PROBIT, CLOGLOG, IDENTITY, LOG),
    terms=through_link(rate_value, rate_slopes),
    mean_range=Range(0.0, 1.0),
    support="0 or 1",
    holds=lambda y, trials: is_count(y) & is_count(trials) & (y <= trials),
    inside=lambda y, trials, link: (y + 0.5) / (trials + 1),
    draw=lambda rng, mean, trials, _: rng.binomial(np.asarray(trials, np.int64), np.clip(mean, 0, 1)),
    # pm.Binomial takes μ itself, which rounds to 1 from η = 3.7 under the cloglog link.
    in_pymc=lambda pm, y, mean, trials, _: y * mean.log_value + (trials - y) * mean.log_rest,
    distribution="bernoulli",
    hazard=Hazard.NONE,
    has_categories=True,
)
