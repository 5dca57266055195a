"""The families. Each one's log-likelihood for a row, and its derivatives, are written here and nowhere else.

A row's log-likelihood depends on two numbers, a and b. In a cumulative model they are the thresholds above and
below the row's category, less η. In the others a is η with its intercept, and b is the auxiliary parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from study.jit import inline, named
from study.jit.special import LOG_ROOT_2PI, TINY, lgamma, log, log1p, polygammas
from study.regression.links import LARGEST_LOG_MEAN, Link, Mean, gap_terms

Slopes = tuple[float, float, float, float, float]  # by a, b, aa, ab and bb

LARGEST_SHAPE = 1e8  # beyond it a negative binomial is a Poisson, and its log gammas cancel to noise


class Hazard(IntEnum):
    """What a likelihood may hold that its curvature at the mode gives no hint of."""

    NONE = 0  # it is log-concave, so where it has begun to fall it goes on falling
    PLATEAU = 1  # it may level off, or follow a curved ridge, but any lesser peak lies on such a ridge
    ANY = 2


@dataclass(frozen=True)
class Terms:
    """A family under one link. `shared(a, b)` gives two numbers that do not vary with η, so are computed once.

    `value` and `slopes` take (y, trials, a, b, those two numbers, recorded). `direction` is da/dη and db/dη.
    """

    tag: str
    shared: Callable[[float, float], tuple[float, float]]
    value: Callable[..., float]
    slopes: Callable[..., Slopes]
    direction: tuple[float, float]


@dataclass(frozen=True)
class Family:
    """`links` starts with the default. `holds(y, trials)` is true on the support, which `support` puts in words.

    `inside(y, trials)` nudges outcomes to the inside of the mean's range, for starting values. `draw(rng, mean,
    trials, auxiliary)` simulates outcomes. The ordinal family has neither, and takes its terms from its link.
    `hazard` holds for all its links but those in `concave_links`, which have none.
    """

    name: str
    links: tuple[str, ...]
    support: str
    holds: Callable[[Any, Any], Any]
    inside: Any = None
    draw: Any = None
    shared: Any = None
    value: Any = None
    slopes: Any = None
    auxiliary: str | None = None
    is_rate: bool = False
    hazard: Hazard = Hazard.ANY
    concave_links: tuple[str, ...] = ()

    def terms(self, link: Link) -> Terms:
        return _cumulative_terms(link) if self.value is None else _linked_terms(self, link)


def _cumulative_terms(link: Link) -> Terms:
    assert link.latent is not None
    interval, tag = link.latent.interval, f"ordinal_{link.name}"

    @inline
    @named(tag)
    def value(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> float:
        return interval(a, b, s, t)[0]

    @inline
    @named(tag)
    def slopes(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> Slopes:
        _, up, down, bend_a, bend_b = interval(a, b, s, t)
        return up, -down, up * (bend_a - up), up * down, -down * (bend_b + down)

    return Terms(tag, _cumulative_shared, value, slopes, (-1.0, -1.0))


def _linked_terms(family: Family, link: Link) -> Terms:
    mean, value_at, slopes_at, tag = link.mean, family.value, family.slopes, f"{family.name}_{link.name}"

    @inline
    @named(tag)
    def value(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> float:
        return value_at(y, trials, mean(a, recorded), b, s, t)

    @inline
    @named(tag)
    def slopes(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> Slopes:
        return slopes_at(y, trials, mean(a, recorded), b, s, t)

    return Terms(tag, family.shared, value, slopes, (1.0, 0.0))


@inline
def _cumulative_shared(a: float, b: float) -> tuple[float, float]:
    return gap_terms(a - b)


@inline
def _nothing_shared(a: float, b: float) -> tuple[float, float]:
    return 0.0, 0.0


@inline
def _times(count: float, value: float) -> float:
    """No outcomes times an infinite logarithm is 0."""
    return count * value if count != 0 else 0.0


@inline
def _gaussian_shared(a: float, sigma: float) -> tuple[float, float]:
    return 1 / sigma, (-log(sigma) - LOG_ROOT_2PI if sigma > 0 else -np.inf)


@inline
def _gaussian_value(y: float, trials: float, mean: Mean, sigma: float, inverse: float, height: float) -> float:
    z = (y - mean[0]) * inverse
    return height - 0.5 * z * z


@inline
def _gaussian_slopes(y: float, trials: float, mean: Mean, sigma: float, inverse: float, height: float) -> Slopes:
    z, slope = (y - mean[0]) * inverse, mean[4] * inverse
    by_a = z * slope
    return (
        by_a,
        (z * z - 1) * inverse,
        by_a * mean[7] - slope * slope,
        -2 * by_a * inverse,
        (1 - 3 * z * z) * inverse**2,
    )


@inline
def _bernoulli_value(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> float:
    return _times(y, mean[2]) + _times(trials - y, mean[3]) if (mean[0] >= 0) & (mean[1] >= 0) else -np.inf


@inline
def _binomial_value(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> float:
    return _bernoulli_value(y, trials, mean, b, s, t) + (lgamma(trials + 1) - lgamma(y + 1) - lgamma(trials - y + 1))


@inline
def _binomial_slopes(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> Slopes:
    up, down, bend = mean[5], mean[6], mean[7]
    by_aa = _times(y, up * (bend - up)) - _times(trials - y, down * (bend + down))
    return _times(y, up) - _times(trials - y, down), 0.0, by_aa, 0.0, 0.0


@inline
def _poisson_value(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> float:
    return _times(y, mean[2]) - mean[0] - lgamma(y + 1) if mean[0] >= 0 else -np.inf


@inline
def _poisson_slopes(y: float, trials: float, mean: Mean, b: float, s: float, t: float) -> Slopes:
    slope, up, bend = mean[4], mean[5], mean[7]
    return _times(y, up) - slope, 0.0, _times(y, up * (bend - up)) - slope * bend, 0.0, 0.0


@inline
def _negative_binomial_shared(a: float, shape: float) -> tuple[float, float]:
    shape = min(shape, LARGEST_SHAPE)
    return log(shape), lgamma(shape)


@inline
def _negative_binomial_value(y: float, trials: float, mean: Mean, shape: float, s: float, t: float) -> float:
    shape = min(shape, LARGEST_SHAPE)
    log_ratio = log1p(min(mean[0] / shape, 1e300)) + max(mean[2] - LARGEST_LOG_MEAN, 0.0)
    value = lgamma(y + shape) - t + _times(y, mean[2] - s) - (y + shape) * log_ratio
    return value - lgamma(y + 1) if (mean[0] >= 0) & (shape > 0) else -np.inf


@inline
def _negative_binomial_slopes(y: float, trials: float, mean: Mean, shape: float, s: float, t: float) -> Slopes:
    flat = 0.0 if shape > LARGEST_SHAPE else 1.0
    shape, mu, slope, up, bend = min(shape, LARGEST_SHAPE), mean[0], mean[4], mean[5], mean[7]
    total = 1 / (mu + shape)
    first, second = polygammas(y + shape)
    first_alone, second_alone = polygammas(shape)
    by_a = _times(y, up) - (y + shape) * slope * total
    by_aa = by_a * bend - _times(y, up * up) + (y + shape) * (slope * total) ** 2
    by_b = first - first_alone - log1p(mu / shape) + (mu - y) * total
    by_bb = second - second_alone + mu * total / shape - (mu - y) * total * total
    return by_a, flat * by_b, by_aa, flat * slope * (y - mu) * total * total, flat * by_bb


@inline
def _beta_shared(a: float, phi: float) -> tuple[float, float]:
    return lgamma(phi), 0.0


@inline
def _beta_value(y: float, trials: float, mean: Mean, phi: float, s: float, t: float) -> float:
    p, q = max(mean[0] * phi, TINY), max(mean[1] * phi, TINY)
    value = s - lgamma(p) - lgamma(q) + (p - 1) * log(y) + (q - 1) * log1p(-y)
    return value if (mean[0] > 0) & (mean[1] > 0) & (phi > 0) & (phi < 1e12) else -np.inf


@inline
def _beta_slopes(y: float, trials: float, mean: Mean, phi: float, s: float, t: float) -> Slopes:
    mu, rest, slope = mean[0], mean[1], mean[4]
    (psi_p, tri_p), (psi_q, tri_q), (psi, tri) = polygammas(mu * phi), polygammas(rest * phi), polygammas(phi)
    low, high = log(y) - psi_p, log1p(-y) - psi_q
    by_a = phi * (low - high) * slope
    by_aa = by_a * mean[7] - (phi * slope) ** 2 * (tri_p + tri_q)
    by_ab = slope * (low - high - phi * (mu * tri_p - rest * tri_q))
    return by_a, psi + mu * low + rest * high, by_aa, by_ab, tri - mu * mu * tri_p - rest * rest * tri_q


def _is_count(y: Any, trials: Any) -> Any:
    return (y >= 0) & (y == np.floor(y))


def _rate(name: str, support: str, value: Any) -> Family:
    return Family(
        name,
        ("logit", "probit", "cloglog", "identity", "log"),
        support,
        holds=lambda y, trials: _is_count(y, 1) & _is_count(trials, 1) & (y <= trials),
        inside=lambda y, trials: (y + 0.5) / (trials + 1),
        draw=lambda rng, mean, trials, _: rng.binomial(np.asarray(trials, np.int64), np.clip(mean, 0, 1)),
        shared=_nothing_shared,
        value=value,
        slopes=_binomial_slopes,
        is_rate=True,
        hazard=Hazard.NONE,
    )


def _draw_count(rng: np.random.Generator, mean: Any) -> Any:
    return rng.poisson(np.clip(mean, 0, 1e18))  # the largest mean that NumPy takes


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "ordinal",
            ("logit", "probit", "cloglog"),
            "one of the categories",
            holds=lambda y, _: y >= 0,
            hazard=Hazard.NONE,
        ),
        Family(
            "gaussian",
            ("identity", "log"),
            "a finite number",
            holds=lambda y, _: np.isfinite(y),
            inside=lambda y, _: y,
            draw=lambda rng, mean, _, sigma: rng.normal(mean, sigma),
            shared=_gaussian_shared,
            value=_gaussian_value,
            slopes=_gaussian_slopes,
            auxiliary="sigma",
            hazard=Hazard.PLATEAU,
            concave_links=("identity",),  # in β / sigma and 1 / sigma
        ),
        _rate("bernoulli", "0 or 1", _bernoulli_value),
        _rate("binomial", "a whole number from 0 to the number of trials", _binomial_value),
        Family(
            "poisson",
            ("log", "identity"),
            "a whole number from 0 up",
            holds=_is_count,
            inside=lambda y, _: y + 0.5,
            draw=lambda rng, mean, *_: _draw_count(rng, mean),
            shared=_nothing_shared,
            value=_poisson_value,
            slopes=_poisson_slopes,
            hazard=Hazard.NONE,
        ),
        Family(
            "negative_binomial",
            ("log", "identity"),
            "a whole number from 0 up",
            holds=_is_count,
            inside=lambda y, _: y + 0.5,
            draw=lambda rng, mean, _, shape: _draw_count(rng, rng.gamma(shape, np.maximum(mean, 0) / shape)),
            shared=_negative_binomial_shared,
            value=_negative_binomial_value,
            slopes=_negative_binomial_slopes,
            auxiliary="shape",
            hazard=Hazard.PLATEAU,
        ),
        Family(
            "beta",
            ("logit", "probit", "cloglog", "identity"),
            "strictly between 0 and 1",
            holds=lambda y, _: (y > 0) & (y < 1),
            inside=lambda y, _: np.clip(y, 0.01, 0.99),
            draw=lambda rng, mean, _, phi: rng.beta(np.maximum(mean * phi, TINY), np.maximum((1 - mean) * phi, TINY)),
            shared=_beta_shared,
            value=_beta_value,
            slopes=_beta_slopes,
            auxiliary="phi",
            is_rate=True,
            hazard=Hazard.PLATEAU,
        ),
    )
}
