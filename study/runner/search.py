"""Find where a measure that is known only with Monte Carlo error reaches a target.

Bisection gets near. Then points on either side of the estimate get ever more replicates, and a weighted line through
them gives the crossing, with Fieller's interval. The points close in as the interval does, so that curvature fades.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from study.errors import StudyError

_FIRST = 200  # replicates of each point until the crossing is near
_CLEAR = 2.5  # standard errors from the target at which a point is known to lie on one side
_WIDENINGS = 10
_LARGE_N = 30_000
_REACH = 2.5  # the distance of new points from the estimate, in half-widths of its interval
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Point:
    x: float
    value: float
    mcse: float
    replicates: int  # that gave a value


@dataclass(frozen=True)
class Crossing:
    x: float
    lower: float
    upper: float
    rising: bool


Evaluate = Callable[[Sequence[float], int], list[Point]]


@dataclass
class Search:
    """`evaluate(xs, replicates)` must use fresh replicates for each point. `step` is 0 where x may take any value."""

    evaluate: Evaluate
    name: str
    measure: str
    target: float
    is_share: bool
    step: float
    tolerance: float
    budget: int
    level: float

    def __post_init__(self) -> None:
        self.points: list[Point] = []
        self.spent = 0

    def solve(self, low: float, high: float, least: float | None) -> tuple[Crossing, bool]:
        """The crossing, and whether it is as precise as asked. Given `least`, the range may widen down to that."""
        ends = self._bracket(low, high, least)
        low, high = ends[0].x, ends[1].x
        rising = ends[1].value > ends[0].value
        near = self._bisect(*ends)
        found = Crossing((near[0].x + near[1].x) / 2, near[0].x, near[1].x, rising)
        reach, replicates = (found.upper - found.lower) / 2, 2 * _FIRST
        while True:
            sides = {min(max(self._snap(found.x + side * reach), low), high) for side in (-1, 1)}
            self._try(sorted(sides), replicates)
            fitted = self._fit([p for p in self.points if abs(p.x - found.x) <= 1.5 * reach + self.step], rising)
            scale = found.x if self.name == "n" else min(max(abs(found.x), (high - low) / 100), high - low)
            wanted = max(self.tolerance * scale, self.step / 2)
            if fitted and fitted.upper >= low and fitted.lower <= high:
                found = Crossing(min(max(fitted.x, low), high), fitted.lower, fitted.upper, rising)
                half = (found.upper - found.lower) / 2
                if half <= wanted and reach <= 1.3 * _REACH * wanted:
                    return found, True
                reach = max(min(reach, _REACH * half), min(reach, _REACH * wanted), self.step)
            else:
                reach = min(1.5 * reach, high - low)
            if self.spent + 4 * replicates > self.budget:
                return found, False
            replicates = math.ceil(1.5 * replicates)

    def _snap(self, x: float) -> float:
        return round(x / self.step) * self.step if self.step else float(f"{x:.12g}")

    def _try(self, xs: Sequence[float], replicates: int) -> list[Point]:
        points = self.evaluate(xs, replicates)
        self.spent += len(xs) * replicates
        for point in points:
            if math.isnan(point.value) or math.isnan(point.mcse):
                raise StudyError(
                    f"There is no {self.measure} at {self.name} = {point.x:g}: its fits failed, or do not give one. "
                    "Search between other values."
                )
        self.points += points
        return points

    def _side(self, point: Point) -> int:
        """1 or -1 if the point is clearly above or below the target, else 0."""
        share = self.is_share
        error = math.sqrt(self.target * (1 - self.target) / point.replicates) if share else point.mcse
        return int(np.sign(point.value - self.target)) * (abs(point.value - self.target) > _CLEAR * error)

    def _bracket(self, low: float, high: float, least: float | None) -> tuple[Point, Point]:
        """Two points on either side of the target."""
        a, b = self._try([self._snap(low), self._snap(high)], _FIRST)
        replicates = _FIRST
        widenings = 0
        while self._side(a) * self._side(b) >= 0:
            unsure = [point for point in (a, b) if not self._side(point)]
            if unsure and replicates < 64 * _FIRST and self.spent + 8 * replicates < self.budget and least is None:
                replicates *= 4
                a, b = (self._try([point.x], replicates)[0] if point in unsure else point for point in (a, b))
            elif least is not None and widenings < _WIDENINGS and self._may_widen(a, b):
                widenings += 1
                a, b = self._widen(a, b, least)
            else:
                raise StudyError(
                    f"The {self.measure} does not clearly cross {self.target:g}: it is {a.value:.3g} at {self.name} = "
                    f"{a.x:,.10g} and {b.value:.3g} at {b.x:,.10g}. "
                    "Give values to search between, on either side of it."
                )
        return a, b

    def _may_widen(self, a: Point, b: Point) -> bool:
        """Large samples are dear, so they are not tried for a measure that stays level short of its target."""
        is_level = abs(a.value - b.value) <= _CLEAR * math.hypot(a.mcse, b.mcse)
        return b.x < _LARGE_N or not is_level or (self.measure == "power" and b.value > self.target)

    def _widen(self, a: Point, b: Point, least: float) -> tuple[Point, Point]:
        """Move the end that is nearer to the target; power and coverage that are level have come to a bound."""
        gaps = [abs(point.value - self.target) for point in (a, b)]
        saturated = self.measure == "power" and min(a.value, b.value) > self.target
        lower = self._snap(max(least, a.x / 3))
        if (saturated or (gaps[0] < gaps[1] and self.measure != "power") or not self._side(a)) and lower < a.x:
            return self._try([lower], _FIRST)[0], b
        return (a, b) if saturated else (a, self._try([self._snap(3 * b.x)], _FIRST)[0])

    def _bisect(self, a: Point, b: Point) -> tuple[Point, Point]:
        """Close in from each end, for as long as the points are clearly on that end's side."""
        for _ in range(12):
            middle = self._snap(math.sqrt(a.x * b.x) if 0 < 4 * a.x < b.x else (a.x + b.x) / 2)
            if not a.x < middle < b.x:
                break
            [point] = self._try([middle], _FIRST)
            if not self._side(point):
                break
            a, b = (point, b) if self._side(point) == self._side(a) else (a, point)
        return a, b

    def _fit(self, points: Sequence[Point], rising: bool) -> Crossing | None:
        """The crossing of the weighted line y = a + b (x − x̄), or None while its slope is in doubt.

        With d = x − x̄, Fieller's interval holds the d at which (a + b d)² ≤ z² (var a + d² var b).
        """
        if len({point.x for point in points}) < 2:
            return None
        root = 0.5 if self.is_share and self.name == "n" else 1  # a test statistic grows as √n
        x = np.array([point.x for point in points]) ** root
        y, variance = np.array([self._straightened(point) for point in points]).T
        weight = 1 / np.maximum(variance, 1e-24 * np.ptp(y) ** 2 + 1e-300)
        centre = np.average(x, weights=weight)
        var_a, var_b = 1 / weight.sum(), 1 / (weight * (x - centre) ** 2).sum()
        a, b = var_a * (weight * y).sum(), var_b * (weight * y * (x - centre)).sum()
        z2 = _NORMAL.inv_cdf((1 + self.level) / 2) ** 2
        steep = b**2 - z2 * var_b
        if steep <= 0 or (b > 0) != rising:
            return None
        half = math.sqrt(z2 * (var_b * a**2 + var_a * steep)) / steep
        middle = centre - a * b / steep
        best, lower, upper = (
            math.copysign(abs(at) ** (1 / root), at) for at in (centre - a / b, middle - half, middle + half)
        )
        return Crossing(best, lower, upper, rising)

    def _straightened(self, point: Point) -> tuple[float, float]:
        """The distance from the target and its variance, on a scale on which the measure is nearly linear in x."""
        if self.is_share:
            rate = (point.value * point.replicates + 0.5) / (point.replicates + 1)
            probit = _NORMAL.inv_cdf(rate)
            variance = rate * (1 - rate) / point.replicates / _NORMAL.pdf(probit) ** 2
            return probit - _NORMAL.inv_cdf(self.target), variance
        if self.name == "n" and self.measure != "bias" and min(point.value, self.target) > 0:
            power = -1 if self.measure == "mse" else -2  # widths and errors fall as 1 / √n
            ratio = (point.value / self.target) ** power
            return (ratio - 1) / power, (ratio * point.mcse / point.value) ** 2
        return point.value - self.target, point.mcse**2
