"""The Poisson family: log p = y log μ - μ - log y!."""

from typing import Any

import numpy as np

from study.inference.likelihood import Hazard
from study.jit import inline
from study.jit.special import lgamma
from study.posterior.ranges import Range
from study.regression.families.family import Family, Slopes, through_link, times
from study.regression.families.links import IDENTITY, LOG, Mean


@inline
def _value(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> float:
    return times(y, mean.log_value) - mean.value - lgamma(y + 1) if mean.value >= 0 else -np.inf


@inline
def _slopes(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> Slopes:
    by_aa = times(y, mean.up * (mean.bend - mean.up)) - mean.slope * mean.bend
    return times(y, mean.up) - mean.slope, 0.0, by_aa, 0.0, 0.0


def is_count(y: Any) -> Any:
    return (y >= 0) & (y == np.floor(y))


POISSON = Family(
    name="poisson",
    links=(LOG, IDENTITY),
    terms=through_link(_value, _slopes),
    mean_range=Range(0.0),
    support="a whole number from 0 up",
    holds=lambda y, trials: is_count(y),
    inside=lambda y, trials, link: y + 0.5,
    draw=lambda rng, mean, *_: rng.poisson(np.clip(mean, 0, 1e18)),  # the largest mean that NumPy takes
    in_pymc=lambda pm, y, mean, *_: pm.logp(pm.Poisson.dist(mean.value), y),
    distribution="poisson",
    arguments=lambda mean: (mean.value,),
    hazard=Hazard.NONE,
)
