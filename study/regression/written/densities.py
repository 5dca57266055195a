"""The log densities of the process's distributions, as terms. Their arguments are in the order of a call."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from study.expressions.draws import DISTRIBUTIONS
from study.jit.special import LOG_2, LOG_ROOT_2PI
from study.posterior.ranges import Range
from study.symbolic.terms import (
    IMPOSSIBLE,
    ONE,
    ZERO,
    Operand,
    Term,
    apply,
    exp,
    lgamma,
    log,
    log1mexp,
    log1p,
    log_normal_cdf,
    softplus,
    times,
    where,
)

_LARGEST_SHAPE = 1e8  # beyond it a t is a normal and a negative binomial a Poisson, and log gammas cancel to noise


class Support(NamedTuple):
    """The values that an outcome can have, and the range of its mean."""

    wording: str
    mean_range: Range
    holds: Callable[..., Term]  # of the outcome and the distribution's arguments
    is_continuous: bool = True


def _is_count(y: Term, *_: Term) -> Term:
    return (y >= 0) * (apply("floor", y) >= y)


REAL = Support("a finite number", Range(), lambda y, *_: ONE)
_POSITIVE = Support("above 0", Range(0.0), lambda y, *_: y > 0)
_FROM_ZERO = Support("0 or more", Range(0.0), lambda y, *_: y >= 0)
_SHARE = Support("strictly between 0 and 1", Range(0.0, 1.0), lambda y, *_: (y > 0) * (y < 1))
_COUNT = Support("a whole number from 0 up", Range(0.0), _is_count, False)
_SUCCESSES = _COUNT._replace(
    wording="a whole number from 0 to the trials", holds=lambda y, n, p: _is_count(y) * _is_count(n) * (y <= n)
)


def _capped(shape: Term) -> Term:
    return where(shape > _LARGEST_SHAPE, _LARGEST_SHAPE, shape)


def _normal(y: Term, mean: Operand, sd: Term) -> Term:
    """-z² / 2 - log(sd √(2π)), for z = (y - mean) / sd."""
    z = (y - mean) / sd
    return -0.5 * (z * z) - (log(sd) + LOG_ROOT_2PI)


def _student(y: Term, df: Term, location: Term, scale: Term) -> Term:
    """log Γ((ν + 1) / 2) - log Γ(ν / 2) - log(scale √(νπ)) - (ν + 1) / 2 log(1 + z² / ν)."""
    df = _capped(df)
    z = (y - location) / scale
    height = lgamma(0.5 * (df + 1)) - lgamma(0.5 * df) - 0.5 * log(math.pi * df) - log(scale)
    return height - 0.5 * (df + 1) * log1p(z * z / df)


def _cauchy(y: Term, location: Term, scale: Term) -> Term:
    """-log(π scale) - log(1 + z²)."""
    z = (y - location) / scale
    return -log(math.pi * scale) - log1p(z * z)


def _weibull(y: Term, shape: Term, scale: Term) -> Term:
    """log(shape / y) + h - exp(h), for the log cumulative hazard h = shape log(y / scale)."""
    log_hazard = shape * (log(y) - log(scale))
    return log(shape) - log(y) + log_hazard - exp(log_hazard)


def _negative_binomial(y: Term, mean: Term, shape: Term) -> Term:
    """log Γ(y + k) - log Γ(k) - log y! + y log(μ / k) - (y + k) log(1 + μ / k)."""
    k = _capped(shape)
    return lgamma(y + k) - lgamma(k) - lgamma(y + 1) + times(y, log(mean) - log(k)) - (y + k) * log1p(mean / k)


def _binomial(y: Term, n: Term, p: Term) -> Term:
    """log C(n, y) + y log p + (n - y) log(1 - p)."""
    return lgamma(n + 1) - lgamma(y + 1) - lgamma(n - y + 1) + times(y, log(p)) + times(n - y, log(1 - p))


DENSITIES: dict[str, tuple[Support, Callable[..., Term]]] = {
    "normal": (REAL, _normal),
    "student_t": (REAL, _student),
    "cauchy": (REAL, _cauchy),
    "uniform": (REAL, lambda y, low, high: where((y >= low) * (y <= high), -log(high - low), IMPOSSIBLE)),
    "lognormal": (_POSITIVE, lambda y, mean, sd: _normal(log(y), mean, sd) - log(y)),
    "half_normal": (_FROM_ZERO, lambda y, sd: _normal(y, 0, sd) + LOG_2),
    "exponential": (_FROM_ZERO, lambda y, rate: log(rate) - rate * y),
    "gamma": (_POSITIVE, lambda y, shape, rate: shape * log(rate) - lgamma(shape) + (shape - 1) * log(y) - rate * y),
    "weibull": (_POSITIVE, _weibull),
    "beta": (_SHARE, lambda y, a, b: lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1) * log(y) + (b - 1) * log1p(-y)),
    "poisson": (_COUNT, lambda y, mean: times(y, log(mean)) - mean - lgamma(y + 1)),
    "negative_binomial": (_COUNT, _negative_binomial),
    "binomial": (_SUCCESSES, _binomial),
}


# log P(Y > y) and log P(Y < y), for an outcome that is censored on the right or on the left.
TAILS: dict[str | None, dict[str, Callable[..., Term]]] = {
    "normal": {
        "right": lambda y, mean, sd: log_normal_cdf((mean - y) / sd),
        "left": lambda y, mean, sd: log_normal_cdf((y - mean) / sd),
    },
    "lognormal": {
        "right": lambda y, mean, sd: log_normal_cdf((mean - log(y)) / sd),
        "left": lambda y, mean, sd: log_normal_cdf((log(y) - mean) / sd),
    },
    "weibull": {
        "right": lambda y, shape, scale: -exp(shape * (log(y) - log(scale))),
        "left": lambda y, shape, scale: _cloglog_interval(ZERO, shape * (log(y) - log(scale)), ZERO, ONE),
    },
}


def provided(conditions: Sequence[Term], density: Term) -> Term:
    """The log density where all the conditions hold, and -∞ elsewhere."""
    return where(reduce(Term.__mul__, conditions), density, IMPOSSIBLE) if conditions else density


def in_domain(name: str, arguments: Sequence[Term]) -> list[Term]:
    """The conditions on a distribution's arguments, but for those that hold by their form."""
    found = []
    for domain, argument in zip(DISTRIBUTIONS[name].domains.values(), arguments, strict=True):
        if domain.least >= 0 and argument.operation not in ("exp", "logistic"):
            found.append(argument >= 0)
        is_chance = argument.operation == "logistic" or any(
            each.operation == "log_normal_cdf" for each in argument.arguments[:1] if argument.operation == "exp"
        )
        if domain.most == 1 and not is_chance:
            found.append(argument <= 1)
    return found


def pick(position: Term, options: Sequence[Term]) -> Term:
    """options[position], counting from 0."""
    chosen = options[-1]
    for k in reversed(range(len(options) - 1)):
        chosen = where(position < k + 0.5, options[k], chosen)
    return chosen


def _logit_interval(low: Term, high: Term, has_low: Term, has_high: Term) -> Term:
    """F(high) - F(low) = F(high) F(-low) (1 - exp(low - high))."""
    gap = where(has_low * has_high, log1mexp(low - high), 0)
    return gap - where(has_high, softplus(-high), 0) - where(has_low, softplus(low), 0)


def normal_interval(low: Term, high: Term, has_low: Term, has_high: Term) -> Term:
    """Φ(high) - Φ(low), mirrored into the lower tail, where it keeps its digits."""
    is_mirrored = where(has_low, where(has_high, low + high > 0, 1), 0)
    near = log_normal_cdf(where(is_mirrored, -low, high))
    far = log_normal_cdf(where(is_mirrored, -high, low))
    return near + where(has_low * has_high, log1mexp(far - near), 0)


def _cloglog_interval(low: Term, high: Term, has_low: Term, has_high: Term) -> Term:
    """exp(-exp(low)) - exp(-exp(high)). Where high > 50 the second part is 0."""
    lower = where(has_low, exp(low), 0)
    return where(has_high * (high < 50), log1mexp(lower - exp(high)), 0) - lower


# The logarithm of the chance between two bounds, either of which may be absent, for each link of `ordinal`.
INTERVALS = {"logit": _logit_interval, "probit": normal_interval, "cloglog": _cloglog_interval}
