"""The normal family: log p = -z² / 2 - log σ - log √(2π), for z = (y - μ) / σ."""

import numpy as np

from study.inference.likelihood import Hazard
from study.jit import inline
from study.jit.special import LOG_ROOT_2PI, log
from study.posterior.ranges import Range
from study.regression.families.family import EXACT_FIT, Auxiliary, Family, Slopes, through_link
from study.regression.families.links import IDENTITY, LOG, Mean


@inline
def _shared(a: float, sigma: float) -> tuple[float, float]:
    return 1 / sigma, (-log(sigma) - LOG_ROOT_2PI if sigma > 0 else -np.inf)


@inline
def _value(y: float, trials: float, mean: Mean, sigma: float, inverse: float, height: float) -> float:
    z = (y - mean.value) * inverse
    return height - 0.5 * z * z


@inline
def _slopes(y: float, trials: float, mean: Mean, sigma: float, inverse: float, height: float) -> Slopes:
    z = (y - mean.value) * inverse
    slope = mean.slope * inverse
    by_a = z * slope
    by_b = (z * z - 1) * inverse
    return by_a, by_b, by_a * mean.bend - slope * slope, -2 * by_a * inverse, (1 - 3 * z * z) * inverse**2


GAUSSIAN = Family(
    name="gaussian",
    links=(IDENTITY, LOG),
    terms=through_link(_value, _slopes, _shared),
    mean_range=Range(),
    support="a finite number",
    holds=lambda y, trials: np.isfinite(y),
    inside=lambda y, trials, link: y if link.is_identity else np.where(y == 0, 1.0, np.abs(y)),
    draw=lambda rng, mean, trials, sigma: rng.normal(mean, sigma),
    in_pymc=lambda pm, y, mean, trials, sigma: pm.logp(pm.Normal.dist(mean.value, sigma), y),
    distribution="normal",
    arguments=lambda mean, sigma: (mean.value, sigma),
    auxiliary=Auxiliary("sigma", None, EXACT_FIT),
    hazard=Hazard.PLATEAU,
    concave_links=(IDENTITY,),  # in β / σ and 1 / σ
    is_continuous=True,
    is_normal=True,
)
