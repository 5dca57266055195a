"""Links: the latent distributions of cumulative models, and the inverse links of the other families."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from study.jit import inline, kernel, named
from study.jit.special import LOG_ROOT_2PI, TINY, exp, expm1, log, mills
from study.jit.vectors import Floats
from study.posterior.ranges import Range

FAR = 1e100  # stands for an infinite threshold; its square is still finite
LARGEST_LOG_MEAN = 300.0  # a log link's mean stops rising here, so that its square is finite

Interval = tuple[float, float, float, float, float]


class Mean(NamedTuple):
    """The inverse link μ(η) with its derivatives. Each is found so that it keeps its digits in the tails."""

    value: float  # μ
    rest: float  # 1 - μ
    log_value: float
    log_rest: float
    slope: float  # μ′
    up: float  # μ′ / μ
    down: float  # μ′ / (1 - μ)
    bend: float  # μ″ / μ′


class PymcMean(NamedTuple):
    """The inverse link as PyMC's graphs, for the independent check. The logarithms keep their digits in the tails."""

    value: Any  # μ
    log_value: Any
    log_rest: Any  # log(1 - μ)


@dataclass(frozen=True)
class Latent:
    """A distribution F with density f, as a cumulative model needs it. Each function stays exact far into the tails.

    `interval(a, b, shrink, log_rest)` gives log P, then f / P and f' / f at a and at b, for P = F(a) - F(b). shrink is
    exp(b - a) and log_rest is log(1 - shrink): both are the same for all rows of a category.
    `tails(split(τ), split(-η))` gives F(τ - η) and 1 - F(τ - η), so that work on τ or η alone is done once.
    """

    interval: Callable[[float, float, float, float], Interval]
    split: Callable[[float], float]
    tails: Callable[[float, float], tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Link:
    """A function g from a mean to the linear predictor η."""

    name: str
    apply: Callable[[Any], Any]  # g, on arrays
    mean: Callable[[float, Any], Mean]  # g⁻¹, an `inline` function of (η, recorded)
    mean_range: Range  # of g⁻¹
    latent: Latent | None = None
    in_pymc: Any = None  # (pm, η): g⁻¹ as a PymcMean
    cdf: str = ""  # where g⁻¹ is a distribution function, its name in the process's language
    is_identity: bool = False  # η is the mean, so has the outcome's units
    is_logarithm: bool = False  # effects multiply the mean
    is_logistic: bool = False  # its cumulative model has kernels of its own


@inline
def safe_log(x: float) -> float:
    return log(x) if x > 0 else -np.inf


@inline
def gap_terms(gap: float) -> tuple[float, float]:
    """The `shrink` and `log_rest` of two thresholds that lie `gap` apart."""
    return (exp(-gap) if gap < 700 else 0.0), safe_log(-expm1(-gap))


@inline
def between(below: float, above: float, last_below: float, last_above: float) -> float:
    """A category's probability, from whichever tails are small."""
    return max(below - last_below, 0.0) if below < 0.5 else max(last_above - above, 0.0)


@inline
def _logit_interval(a: float, b: float, shrink: float, log_rest: float) -> Interval:
    """P = F(a) (1 - F(b)) (1 - exp(b - a)), with one exponential: that of the threshold nearer to η."""
    near = exp(-min(abs(a), abs(b)))
    far = shrink / near if (a > 0) & (b < 0) else shrink * near
    at_a, at_b = (near, far) if abs(a) < abs(b) else (far, near)
    value = min(a, 0.0) - max(b, 0.0) + log_rest - log((1 + near) * (1 + far))
    pull, both = shrink / max(1 - shrink, 1e-100), 1 / ((1 + near) * (1 + far))
    above, below = (at_a if a > 0 else 1.0) * (1 + at_b) * both, (1.0 if b > 0 else at_b) * (1 + at_a) * both
    return value, above + pull, below + pull, 2 * above - 1, 1 - 2 * below


@inline
def _logit_tails(cut: float, eta: float) -> tuple[float, float]:
    """F = odds / (1 + odds) and 1 - F, for odds = exp(τ) exp(-η)."""
    odds = min(cut * eta, 1e300)
    above = 1 / (1 + odds)
    return odds * above, above


@inline
def _logit_mean(eta: float, recorded: Any) -> Mean:
    """μ = 1 / (1 + exp(-η))."""
    odds = exp(-abs(eta))
    likely, log_sum = 1 / (1 + odds), log(1 + odds)
    value, rest = (likely, odds * likely) if eta > 0 else (odds * likely, likely)
    log_value, log_rest = min(eta, 0.0) - log_sum, -max(eta, 0.0) - log_sum
    return Mean(value, rest, log_value, log_rest, value * rest, rest, value, rest - value)


@inline
def _probit_interval(a: float, b: float, shrink: float, log_rest: float) -> Interval:
    """Mirrored so that the interval leans to the left, and with exp(-high² / 2) taken out where it is in the tail."""
    mirrored = a + b > 0
    high, low = (-b, -a) if mirrored else (a, b)
    power = 0.5 * (high - low) * (high + low)
    ratio, kernel = (exp(power) if power > -700 else 0.0), exp(-0.5 * high * high)
    near, far = mills(high), mills(low) * ratio
    rest = max(near - far if high < 0 else 1 - kernel * (near + far), TINY)
    density = (1.0 if high < 0 else kernel) * math.exp(-LOG_ROOT_2PI) / rest
    value = log(rest) - (0.5 * high * high if high < 0 else 0.0)
    return value, density * (ratio if mirrored else 1.0), density * (1.0 if mirrored else ratio), -a, -b


@inline
def _same(x: float) -> float:
    return x


@inline
def _probit_tails(cut: float, eta: float) -> tuple[float, float]:
    """Φ(τ - η) and 1 - Φ(τ - η), by Mills' ratio."""
    x = cut + eta
    tail = mills(x) * exp(-0.5 * x * x)
    return (tail, 1 - tail) if x < 0 else (1 - tail, tail)


@inline
def _probit_mean(eta: float, recorded: Any) -> Mean:
    """μ = Φ(η)."""
    ratio, kernel, height = mills(eta), exp(-0.5 * eta * eta), math.exp(-LOG_ROOT_2PI)
    tail, log_tail, log_bulk = ratio * kernel, log(ratio) - 0.5 * eta * eta, log(1 - ratio * kernel)
    steep, flat = height / ratio, height * kernel / (1 - tail)
    if eta < 0:
        return Mean(tail, 1 - tail, log_tail, log_bulk, height * kernel, steep, flat, -eta)
    return Mean(1 - tail, tail, log_bulk, log_tail, height * kernel, flat, steep, -eta)


@inline
def _cloglog_interval(a: float, b: float, shrink: float, log_rest: float) -> Interval:
    """P = exp(-exp(b)) (1 - exp(-(exp(a) - exp(b)))). Where a > 50 the second factor is 1."""
    power = exp(min(b, 200.0) if a > 50 else a)
    upper, lower = (math.exp(50.0), power) if a > 50 else (power, power * shrink)
    rest = max(-expm1(-upper * (1 - shrink)), TINY)
    return log(rest) - lower + min(a + 690, 0.0), upper * (1 - rest) / rest, lower / rest, 1 - upper, 1 - lower


@inline
def _cloglog_tails(cut: float, eta: float) -> tuple[float, float]:
    """F = 1 - exp(-exp(τ) exp(-η)) and 1 - F."""
    return -expm1(-cut * eta), exp(-cut * eta)


@inline
def _cloglog_mean(eta: float, recorded: Any) -> Mean:
    """μ = 1 - exp(-exp(η))."""
    power = exp(min(eta, 200.0))
    value, rest = _cloglog_tails(power, 1.0)
    log_value = log(value) if eta > -40 else eta
    return Mean(value, rest, log_value, -power, power * rest, power * rest / value, power, 1 - power)


@inline
def _identity_mean(eta: float, recorded: Any) -> Mean:
    """μ = η."""
    return Mean(eta, 1 - eta, safe_log(eta), safe_log(1 - eta), 1.0, 1 / eta, 1 / (1 - eta), 0.0)


@inline
def _log_mean(eta: float, recorded: Any) -> Mean:
    """μ = exp(η)."""
    value, rest = exp(min(eta, LARGEST_LOG_MEAN)), -expm1(eta)
    return Mean(value, rest, eta, safe_log(rest), value, 1.0, value / rest, 1.0)


def misrecorded(link: Link) -> Link:
    """The link of a rate p whose outcomes pass through a 2 × 2 matrix m (true by recorded) and are renormalised:

    μ = ((1 - p) m₀₁ + p m₁₁) / ((1 - p) (m₀₀ + m₀₁) + p (m₁₀ + m₁₁)).
    """
    true_mean = link.mean

    @inline
    @named(f"recorded_{link.name}")
    def mean(eta: float, recorded: Any) -> Mean:
        rate, others, _, _, slope, _, _, bend = true_mean(eta, recorded)
        m00, m01, m10, m11 = recorded
        total = others * (m00 + m01) + rate * (m10 + m11)
        possible = (rate >= 0) & (others >= 0)
        value, rest = (others * m01 + rate * m11) / total, (others * m00 + rate * m10) / total
        value = value if possible else -1.0
        steepness = slope * (m00 * m11 - m01 * m10) / (total * total)
        bend -= 2 * slope * (m10 + m11 - m00 - m01) / total
        return Mean(value, rest, safe_log(value), safe_log(rest), steepness, steepness / value, steepness / rest, bend)

    return Link(f"recorded_{link.name}", link.apply, mean, link.mean_range)


def _normal_quantile(p: Any) -> Any:
    from scipy.special import ndtri

    return ndtri(p)


@cache
def inverse_link(link: Link) -> Callable[[Floats], Floats]:
    """The kernel for g⁻¹ of η (rows, N)."""
    mean = link.mean

    @kernel
    @named(link.name)
    def apply(eta: Floats) -> Floats:
        out = np.empty_like(eta)
        for i in range(eta.shape[0]):
            source, target = eta[i], out[i]
            for r in range(source.size):
                target[r] = mean(source[r], 0.0).value
        return out

    return apply


def _logit_in_pymc(pm: Any, eta: Any) -> PymcMean:
    latent = pm.Logistic.dist()
    return PymcMean(pm.math.invlogit(eta), pm.logcdf(latent, eta), pm.logcdf(latent, -eta))


def _probit_in_pymc(pm: Any, eta: Any) -> PymcMean:
    latent = pm.Normal.dist()
    return PymcMean(pm.math.invprobit(eta), pm.logcdf(latent, eta), pm.logcdf(latent, -eta))


def _cloglog_in_pymc(pm: Any, eta: Any) -> PymcMean:
    log_rest = -pm.math.exp(pm.math.clip(eta, -700, 700))
    log_value = pm.math.log1mexp(log_rest)
    return PymcMean(pm.math.exp(log_value), log_value, log_rest)


def _identity_in_pymc(pm: Any, eta: Any) -> PymcMean:
    return PymcMean(eta, pm.math.log(eta), pm.math.log(1 - eta))


def _log_in_pymc(pm: Any, eta: Any) -> PymcMean:
    return PymcMean(pm.math.exp(eta), eta, pm.math.log1mexp(eta))


_RATE = Range(0.0, 1.0)
_LOGISTIC = Latent(_logit_interval, exp, _logit_tails)
_NORMAL = Latent(_probit_interval, _same, _probit_tails)
_GUMBEL = Latent(_cloglog_interval, exp, _cloglog_tails)

LOGIT = Link(
    "logit", lambda p: np.log(p / (1 - p)), _logit_mean, _RATE, _LOGISTIC, _logit_in_pymc, "logit", is_logistic=True
)
PROBIT = Link("probit", _normal_quantile, _probit_mean, _RATE, _NORMAL, _probit_in_pymc, "probit")
CLOGLOG = Link("cloglog", lambda p: np.log(-np.log1p(-p)), _cloglog_mean, _RATE, _GUMBEL, _cloglog_in_pymc, "cloglog")
IDENTITY = Link("identity", np.asarray, _identity_mean, Range(), in_pymc=_identity_in_pymc, is_identity=True)
LOG = Link("log", np.log, _log_mean, Range(0.0), in_pymc=_log_in_pymc, is_logarithm=True)
