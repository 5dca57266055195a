"""A continuous distribution with fixed arguments, as a prior."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from study.distributions.continuous import CONTINUOUS
from study.distributions.definition import POSITIVE, SPREAD
from study.distributions.rowwise import Array
from study.errors import StudyError
from study.jit import inline, kernel, named

Limits = tuple[tuple[float, ...], float, float, float]  # the arguments, the support's ends, and the log constant


class _Loops(NamedTuple):
    """Kernels for a prior on (θⱼ - locations[j]) / scales[j], for j from `first` to `last` - 1. Each adds to `out`.

    log_density: at draws (d, N); out is (N,). slopes: likewise, but out is the gradients (d, N).
    expansion: at points (M, d), whose locations and scales are the rows `which`; out is values, gradients, Hessians.
    """

    log_density: Callable[..., None]
    slopes: Callable[..., None]
    expansion: Callable[..., None]


@cache
def _loops(name: str) -> _Loops:
    terms = CONTINUOUS[name].terms

    @inline
    @named(name)
    def limited(x: float, own: tuple[float, ...], low: float, high: float, constant: float) -> tuple[float, ...]:
        """The log density and its two derivatives at x, if that lies from `low` to `high`."""
        value, first, second = terms(x, *own)
        inside, other = (x >= low) & (x <= high) & (abs(x) < np.inf), 0.0 if x == x else np.nan
        return (value + constant, first, second) if inside else (other - np.inf, other, other)

    @kernel
    @named(name)
    def log_density(
        out: Array, draws: Array, locations: Array, scales: Array, first: int, last: int, limits: Limits
    ) -> None:
        for j in range(first, last):
            x, location, scale = draws[j], locations[j], scales[j]
            for i in range(x.size):
                out[i] += limited((x[i] - location) / scale, *limits)[0]

    @kernel
    @named(name)
    def slopes(
        out: Array, draws: Array, locations: Array, scales: Array, first: int, last: int, limits: Limits
    ) -> None:
        """Add to out (d, N) the derivative of log p((x - location) / scale), for these parameters."""
        for j in range(first, last):
            x, gradient, location, scale = draws[j], out[j], locations[j], scales[j]
            for i in range(x.size):
                gradient[i] += limited((x[i] - location) / scale, *limits)[1] / scale

    @kernel
    @named(name)
    def expansion(
        out: tuple[Array, Array, Array], points: Array, which: Any, locations: Array, scales: Array, first: int,
        last: int, limits: Limits, power: float,
    ) -> None:  # fmt: skip
        """Add `power` times log p((x - location) / scale) and its derivatives to `out`, at points (M, d)."""
        for m in range(which.size):
            for j in range(first, last):
                scale = scales[which[m], j]
                value, slope, curve = limited((points[m, j] - locations[which[m], j]) / scale, *limits)
                out[0][m] += power * value
                out[1][m, j] += power * slope / scale
                out[2][m, j, j] += power * curve / scale / scale

    return _Loops(log_density, slopes, expansion)


@dataclass(frozen=True)
class Univariate:
    """`min` and `max` truncate it; `lower` and `upper` are the ends of what is left of its support."""

    name: str
    arguments: Mapping[str, float]
    min: float = -math.inf
    max: float = math.inf

    def __post_init__(self) -> None:
        for key, domain in CONTINUOUS[self.name].domains.items():
            domain = POSITIVE if domain is SPREAD else domain
            if not domain.holds(self.arguments[key]):
                raise StudyError(f"{self.name}'s {key} must be {domain.wording}; it is {self.arguments[key]:g}.")
        if not self.lower < self.upper or not math.isfinite(self.log_mass):
            raise StudyError(f"{self} has no probability between its limits. Check their order, or widen them.")

    def __hash__(self) -> int:
        return hash((self.name, self._own, self.min, self.max))

    def __str__(self) -> str:
        limits = [f"{key}={value:g}" for key, value in (("min", self.min), ("max", self.max)) if math.isfinite(value)]
        return f"{self.name}({', '.join([*(f'{value:g}' for value in self._own), *limits])})"

    @cached_property
    def _own(self) -> tuple[float, ...]:
        return tuple(float(self.arguments[key]) for key in CONTINUOUS[self.name].domains)

    @cached_property
    def lower(self) -> float:
        return float(max(self.min, CONTINUOUS[self.name].support(*self._own)[0]))

    @cached_property
    def upper(self) -> float:
        return float(min(self.max, CONTINUOUS[self.name].support(*self._own)[1]))

    @property
    def is_truncated(self) -> bool:
        return (self.lower, self.upper) != CONTINUOUS[self.name].support(*self._own)

    @cached_property
    def log_mass(self) -> float:
        """The log of the probability that truncation leaves."""
        return float(CONTINUOUS[self.name].log_mass(*self._own, self.min, self.max)) if self.is_truncated else 0.0

    @cached_property
    def _constant(self) -> float:
        return CONTINUOUS[self.name].log_constant(*self._own) - self.log_mass

    def truncated(self, lower: float = -math.inf, upper: float = math.inf) -> "Univariate":
        """The distribution truncated further, as a prior is to the range of its parameter."""
        low, high = lower if lower > self.lower else self.min, upper if upper < self.upper else self.max
        return Univariate(self.name, self.arguments, low, high)

    @cached_property
    def limits(self) -> Limits:
        return self._own, self.lower, self.upper, self._constant

    @property
    def loops(self) -> _Loops:
        return _loops(self.name)

    def _expand(self, x: ArrayLike) -> list[Array]:
        x = np.asarray(x, np.float64)
        out = np.zeros(x.size), np.zeros((x.size, 1)), np.zeros((x.size, 1, 1))
        standard = np.zeros(x.size, np.int64), np.zeros((1, 1)), np.ones((1, 1))
        self.loops.expansion(out, x.reshape(-1, 1).copy(), *standard, 0, 1, self.limits, 1.0)
        return [each.reshape(x.shape) for each in out]

    def log_density(self, x: ArrayLike) -> Array:
        return self._expand(x)[0]

    def derivatives(self, x: ArrayLike) -> list[Array]:
        """The first and second derivatives of the log density."""
        return self._expand(x)[1:]

    def quantile(self, u: ArrayLike) -> Array:
        u = np.asarray(u, np.float64)
        limits = (self.lower, self.upper) if self.is_truncated else ()
        with np.errstate(all="ignore"):
            inside = CONTINUOUS[self.name].draw(np.where((u > 0) & (u < 1), u, 0.5).ravel(), *self._own, *limits)
        return np.select([u <= 0, u < 1, u >= 1], [self.lower, inside.reshape(u.shape), self.upper], np.nan)

    def cdf(self, x: ArrayLike) -> Array:
        x = np.asarray(x, np.float64)
        below = CONTINUOUS[self.name].log_mass(*self._own, self.lower, np.clip(x, self.lower, self.upper))
        share = np.minimum(np.exp(np.where(np.isnan(below), -np.inf, below) - self.log_mass), 1.0)
        return np.where(np.isnan(x), np.nan, share)
