"""The beta family, with precision φ and the shapes p = μφ and q = (1 - μ)φ:

log p(y) = log Γ(φ) - log Γ(p) - log Γ(q) + (p - 1) log y + (q - 1) log(1 - y).
"""

import numpy as np

from study.inference.likelihood import Hazard
from study.jit import inline
from study.jit.special import TINY, lgamma, log, log1p, polygammas
from study.posterior.ranges import Range
from study.regression.families.family import EXACT_FIT, Auxiliary, Family, Slopes, through_link
from study.regression.families.links import CLOGLOG, IDENTITY, LOGIT, PROBIT, Mean


@inline
def _shared(a: float, phi: float) -> tuple[float, float]:
    return lgamma(phi), 0.0


@inline
def _value(y: float, trials: float, mean: Mean, phi: float, log_gamma: float, _: float) -> float:
    p = max(mean.value * phi, TINY)
    q = max(mean.rest * phi, TINY)
    value = log_gamma - lgamma(p) - lgamma(q) + (p - 1) * log(y) + (q - 1) * log1p(-y)
    return value if (mean.value > 0) & (mean.rest > 0) & (phi > 0) & (phi < 1e12) else -np.inf


@inline
def _slopes(y: float, trials: float, mean: Mean, phi: float, log_gamma: float, _: float) -> Slopes:
    mu, rest = mean.value, mean.rest
    psi_p, tri_p = polygammas(mu * phi)
    psi_q, tri_q = polygammas(rest * phi)
    psi, tri = polygammas(phi)
    low = log(y) - psi_p
    high = log1p(-y) - psi_q
    by_a = phi * (low - high) * mean.slope
    by_aa = by_a * mean.bend - (phi * mean.slope) ** 2 * (tri_p + tri_q)
    by_ab = mean.slope * (low - high - phi * (mu * tri_p - rest * tri_q))
    return by_a, psi + mu * low + rest * high, by_aa, by_ab, tri - mu * mu * tri_p - rest * rest * tri_q


BETA = Family(
    name="beta",
    links=(LOGIT, PROBIT, CLOGLOG, IDENTITY),
    terms=through_link(_value, _slopes, _shared),
    mean_range=Range(0.0, 1.0),
    support="strictly between 0 and 1",
    holds=lambda y, trials: (y > 0) & (y < 1),
    inside=lambda y, trials, link: np.clip(y, 0.01, 0.99),
    draw=lambda rng, mean, trials, phi: rng.beta(np.maximum(mean * phi, TINY), np.maximum((1 - mean) * phi, TINY)),
    in_pymc=lambda pm, y, mean, trials, phi: pm.logp(pm.Beta.dist(mean.value * phi, (1 - mean.value) * phi), y),
    distribution="beta",
    arguments=lambda mean, phi: (mean.value * phi, (1 - mean.value) * phi),
    auxiliary=Auxiliary("phi", "lognormal(2.5, 2)", EXACT_FIT),
    hazard=Hazard.PLATEAU,
    is_continuous=True,
)
