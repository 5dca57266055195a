"""The negative binomial family, with variance μ + μ² / k for the shape k:

log p = log Γ(y + k) - log Γ(k) - log y! + y log(μ / k) - (y + k) log(1 + μ / k).
"""

from dataclasses import replace

import numpy as np

from study.inference.likelihood import Hazard
from study.jit import inline
from study.jit.special import lgamma, log, log1p, polygammas
from study.regression.families.family import Auxiliary, Slopes, through_link, times
from study.regression.families.links import LARGEST_LOG_MEAN, Mean
from study.regression.families.poisson import POISSON

_LARGEST_SHAPE = 1e8  # beyond it a negative binomial is a Poisson, and its log gammas cancel to noise
_POISSON = "the counts are not overdispersed, so shape has no finite estimate; use the poisson family"


@inline
def _shared(a: float, shape: float) -> tuple[float, float]:
    shape = min(shape, _LARGEST_SHAPE)
    return log(shape), lgamma(shape)


@inline
def _value(y: float, trials: float, mean: Mean, shape: float, log_shape: float, log_gamma: float) -> float:
    shape = min(shape, _LARGEST_SHAPE)
    log_ratio = log1p(min(mean.value / shape, 1e300)) + max(mean.log_value - LARGEST_LOG_MEAN, 0.0)
    value = lgamma(y + shape) - log_gamma + times(y, mean.log_value - log_shape) - (y + shape) * log_ratio
    return value - lgamma(y + 1) if (mean.value >= 0) & (shape > 0) else -np.inf


@inline
def _slopes(y: float, trials: float, mean: Mean, shape: float, log_shape: float, log_gamma: float) -> Slopes:
    flat = 0.0 if shape > _LARGEST_SHAPE else 1.0
    shape = min(shape, _LARGEST_SHAPE)
    mu = mean.value
    total = 1 / (mu + shape)
    first, second = polygammas(y + shape)
    first_alone, second_alone = polygammas(shape)
    by_a = times(y, mean.up) - (y + shape) * mean.slope * total
    by_aa = by_a * mean.bend - times(y, mean.up * mean.up) + (y + shape) * (mean.slope * total) ** 2
    by_b = first - first_alone - log1p(mu / shape) + (mu - y) * total
    by_bb = second - second_alone + mu * total / shape - (mu - y) * total * total
    return by_a, flat * by_b, by_aa, flat * mean.slope * (y - mu) * total * total, flat * by_bb


NEGATIVE_BINOMIAL = replace(
    POISSON,
    name="negative_binomial",
    terms=through_link(_value, _slopes, _shared),
    draw=lambda rng, mean, trials, shape: POISSON.draw(rng, rng.gamma(shape, np.maximum(mean, 0) / shape)),
    in_pymc=lambda pm, y, mean, trials, shape: pm.logp(pm.NegativeBinomial.dist(mean.value, shape), y),
    distribution="negative_binomial",
    arguments=lambda mean, shape: (mean.value, shape),
    auxiliary=Auxiliary("shape", "lognormal(1, 1.5)", _POISSON, runs_off_at=1e4),
    hazard=Hazard.PLATEAU,
)
