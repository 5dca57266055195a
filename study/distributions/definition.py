"""What defines a distribution, and the draw that every one shares."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from study.distributions.rowwise import LARGEST, Array, Value, lies_within, pick


@dataclass(frozen=True)
class Domain:
    """The values that an argument may take: from `least` to `most`, both included."""

    wording: str
    least: float
    most: float
    whole: bool = False

    def holds(self, value: Value) -> Value:
        inside = (value >= self.least) & (value <= self.most)
        return inside & (value == np.floor(value)) if self.whole else inside

    def holds_throughout(self, value: Value) -> bool:
        if not isinstance(value, np.ndarray):
            return bool(self.holds(value))
        return bool(self.holds(value).all()) if self.whole else lies_within(value, float(self.least), float(self.most))


REAL = Domain("a finite number", -LARGEST, LARGEST)
POSITIVE = Domain("above 0", 1e-300, LARGEST)
SPREAD = Domain("0 or more", 0, LARGEST)  # a spread of 0 makes a constant, with which a grid can switch noise off
CHANCE = Domain("from 0 to 1", 0, 1)
RATE = Domain("from 0 to 1e15", 0, 1e15)
COUNT = Domain("a whole number from 0 to 1e15", 0, 1e15, whole=True)


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """Each function takes the arguments last, in the order of `domains`, as numbers or as one value a row."""

    domains: Mapping[str, Domain]
    quantile: Callable[..., Array]  # of uniforms in (0, 1)
    mean: Callable[..., Value]
    linear: tuple[str, ...] = ()  # the arguments in each of which the mean is linear
    defaults: Mapping[str, float] = field(default_factory=dict)

    def _allows(self, *arguments: Value) -> Value:
        """Whether each row's arguments are allowed; just True if all are."""
        valid: Value = True
        for domain, value in zip(self.domains.values(), arguments, strict=False):
            # An argument that is not finite shows in the result by itself.
            if domain is not REAL and not domain.holds_throughout(value):
                valid = valid & domain.holds(value)
        return valid

    def expected(self, *arguments: Value) -> Value:
        """The mean, with NaN in the rows whose arguments are not allowed."""
        valid, mean = self._allows(*arguments), self.mean(*arguments)
        return mean if valid is True else np.where(valid, mean, np.nan)

    def draw(self, u: Array, *arguments: Value) -> Array:
        """The quantiles at `u`, with NaN in the rows whose arguments are not allowed."""
        if (valid := self._allows(*arguments)) is True:
            return self._quantile(u, *arguments)
        out = np.full(u.size, np.nan)
        if (rows := np.flatnonzero(np.broadcast_to(valid, u.shape))).size:
            out[rows] = self._quantile(*pick(rows, u, *arguments))
        return out

    def _quantile(self, u: Array, *arguments: Value) -> Array:
        return self.quantile(u, *arguments)


@dataclass(frozen=True, kw_only=True)
class Continuous(Distribution):
    """A distribution with a density. Given two more arguments, `draw` truncates it to lie between them."""

    support: Callable[..., tuple[Value, Value]]
    log_tail: Callable[..., Value]  # (x, upper): log P(X > x) if upper, else log P(X ≤ x), for x in the support
    inverse_tail: Callable[..., Value]  # (log_p, upper): the inverse of log_tail
    terms: Callable[..., tuple[float, float, float]]  # inline: the log density less a constant, and two derivatives
    log_constant: Callable[..., float]
    truncated: Callable[..., Array] | None = None  # a faster `_rescaled`

    def _quantile(self, u: Array, *arguments: Value) -> Array:
        if len(arguments) == len(self.domains):
            return self.quantile(u, *arguments)
        out = (self.truncated or self._rescaled)(u, *arguments)
        if not lies_within(out, -math.inf, math.inf):
            rows = np.flatnonzero(np.isnan(out))
            out[rows] = self.between(*pick(rows, u, *arguments))
        return out

    def _rescaled(self, u: Array, *arguments: Value) -> Array:
        """The whole distribution's quantile at F(low) + u (F(high) − F(low)); NaN where that would lose digits."""
        (low, high), own = self.limits(*arguments), arguments[:-2]
        below, upto = (np.exp(self.log_tail(end, False, *own)) for end in (low, high))
        p = below + u * (upto - below)
        accurate = (upto - below > 0.05) & (np.minimum(p, 1 - p) > 1e-7)
        return np.where(accurate, np.clip(self.quantile(np.where(accurate, p, 0.5), *own), low, high), np.nan)

    def limits(self, *arguments: Value) -> tuple[Value, Value]:
        """The ends of the support after truncation."""
        least, most = self.support(*arguments[:-2])
        return np.clip(arguments[-2], least, most), np.clip(arguments[-1], least, most)

    def tails(self, *arguments: Value) -> tuple[Value, Value, Value]:
        """Whether the limits lie in the upper half, and the logs of the larger and smaller tail on that side."""
        (low, high), own = self.limits(*arguments), arguments[:-2]
        above = self.log_tail(low, True, *own)
        upper = above < math.log(0.5)
        larger = np.where(upper, above, self.log_tail(high, False, *own))
        return upper, larger, np.where(upper, self.log_tail(high, True, *own), self.log_tail(low, False, *own))

    def log_mass(self, *arguments: Value) -> Value:
        """The log of the probability between the limits."""
        with np.errstate(all="ignore"):
            _, larger, smaller = self.tails(*arguments)
            return larger + np.log(-np.expm1(smaller - larger))

    def between(self, u: Array, *arguments: Value) -> Array:
        """Truncated quantiles, from logs of the nearer tail so that they stay right far out in it."""
        with np.errstate(all="ignore"):
            upper, larger, smaller = self.tails(*arguments)
            share = np.where(upper, 1 - u, u)
            log_p = larger + np.log(share + (1 - share) * np.exp(smaller - larger))
            out = np.empty(u.size)
            for side in (False, True):
                rows = np.flatnonzero(np.broadcast_to(upper == side, u.shape))
                out[rows] = self.inverse_tail(log_p[rows], side, *pick(rows, *arguments[:-2]))
            return np.where(smaller < larger, np.clip(out, *self.limits(*arguments)), np.nan)
