"""The range that a quantity can take, and Wald's limits and test on the scale on which it is unbounded."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.jit.vectors import Floats

_PROBES = 2048
_NEAR, _FAR, _FURTHER = 2.0, 60.0, 120.0  # on the unbounded scale


class Range(NamedTuple):
    """If `is_closed`, the quantity can be on a bound, as an SD between groups can."""

    low: float = -np.inf
    high: float = np.inf
    is_closed: bool = False

    @property
    def is_free(self) -> bool:
        return self.low == -np.inf and self.high == np.inf

    def holds(self, values: Floats | float) -> NDArray[np.bool_]:
        """Whether each lies strictly inside."""
        return np.logical_and(values > self.low, values < self.high)

    def link(self, values: Floats | float) -> Floats:
        """log(x − low) − log(high − x), without the term of a bound that is infinite."""
        below = np.log(values - self.low) if self.low > -np.inf else 0.0
        above = np.log(self.high - values) if self.high < np.inf else 0.0
        return np.subtract(below, above)

    def inverse(self, linked: Floats) -> Floats:
        if self.high == np.inf:
            return self.low + np.exp(linked)
        if self.low == -np.inf:
            return self.high - np.exp(-linked)
        return self.low + (self.high - self.low) / (1 + np.exp(-linked))

    def probes(self, places: Floats, reach: float) -> Floats:
        """Values at places from -1 to 1 of the way out to `reach`, on the unbounded scale."""
        if self.is_free:
            return np.sinh(reach * places)
        values = self.inverse(reach * places)
        return np.where(places == -1, self.low, values) if self.is_closed and self.low > -np.inf else values


def range_of(function: Callable[[list[Floats]], Floats], inputs: Sequence[Range]) -> Range:
    """The range of a function of quantities, found by trying points and corners of their ranges.

    An extreme that stays put when the inputs go twice as far out is a bound. It is closed if moderate inputs reach it.
    """
    places = np.random.default_rng(0).uniform(-2.5, 2.5, (len(inputs), _PROBES)).clip(-1, 1) ** 5
    places[:, :3] = [-1, 0, 1]

    def extremes(reach: float) -> Floats:
        values = function([own.probes(row, reach) for own, row in zip(inputs, places, strict=True)])
        return np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)])

    with np.errstate(all="ignore"):
        near, far, further = map(extremes, (_NEAR, _FAR, _FURTHER))
        is_bound = abs(further - far) < 1e-9 * np.minimum(1 + abs(far), 1e6)
        low, high = np.where(is_bound, np.where(abs(further) < 1e-12, 0, further), [-np.inf, np.inf]).tolist()
        is_closed = bool((is_bound & (abs(near - further) < 1e-12)).any())
    return Range(low, high, is_closed) if low < high else Range()


def wald(
    estimate: Floats, sd: Floats, critical: Floats, bounds: Range, null: float | None
) -> tuple[Floats, Floats, Floats]:
    """The limits g⁻¹(g(x) ∓ critical g′(x) sd) and the statistic (g(x) − g(null)) / (g′(x) sd), for g = `bounds.link`.

    g is the identity for an estimate outside the range, and in a test of a null that is not inside it. So it is where
    the plain interval reaches a closed bound, which then cuts it off.
    """
    lower, upper = estimate - critical * sd, estimate + critical * sd
    with np.errstate(all="ignore"):
        statistic = (estimate - (null or 0.0)) / sd
        if bounds.is_free:
            return lower, upper, statistic
        linked = bounds.holds(estimate)
        if bounds.is_closed:
            linked &= bounds.holds(lower) & bounds.holds(upper)
            lower, upper = (each.clip(bounds.low, bounds.high) for each in (lower, upper))
        centre = bounds.link(estimate)
        error = sd * (1 / (estimate - bounds.low) + 1 / (bounds.high - estimate))
        lower = np.where(linked, bounds.inverse(centre - critical * error), lower)
        upper = np.where(linked, bounds.inverse(centre + critical * error), upper)
        if null is not None and bounds.holds(null):
            statistic = np.where(linked, (centre - bounds.link(null)) / error, statistic)
    return lower, upper, statistic
