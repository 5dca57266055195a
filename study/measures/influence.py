"""A statistic with each replicate's influence on it, from which every Monte Carlo error follows.

To first order a statistic's error is the sum of its influences, so its variance is the sum of their squares. Two
statistics of the same replicates combine replicate by replicate, which is all that pairing means.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

Z95 = NormalDist().inv_cdf(0.975)
_NORMAL_THEORY_BAND = 0.1


@dataclass(frozen=True)
class Statistic:
    """`value` and `count` have any shape; `influence` adds the replicates as a last axis, and is 0 for unused ones."""

    value: np.ndarray
    influence: np.ndarray
    count: np.ndarray
    normal_error: np.ndarray | None = None

    @property
    def error(self) -> np.ndarray:
        """The Monte Carlo standard error.

        A normal-theory form, where there is one, is the steadier of the two and the one that other software prints,
        but heavy tails make it far too small. It stands only while the influences confirm it to within a tenth.
        """
        error = np.sqrt(np.vecdot(self.influence, self.influence))
        if self.normal_error is not None:
            error = np.where(abs(self.normal_error - error) <= _NORMAL_THEORY_BAND * error, self.normal_error, error)
        return np.where((self.count > 1) & np.isfinite(self.value), error, np.nan)

    def through(self, value: np.ndarray, slope: np.ndarray | float) -> "Statistic":
        """A smooth function of this statistic, given its value and its derivative (the delta method)."""
        return Statistic(value, self.influence * np.asarray(slope)[..., None], self.count)

    def sqrt(self) -> "Statistic":
        root = np.sqrt(self.value)
        return self.through(root, np.where(root > 0, 0.5 / root, 0.0))

    def __getitem__(self, index: int | slice) -> "Statistic":
        return Statistic(self.value[index], self.influence[index], self.count[index])

    def __sub__(self, other: "Statistic") -> "Statistic":
        count = np.minimum(self.count, other.count)
        return Statistic(self.value - other.value, self.influence - other.influence, count)

    def __truediv__(self, other: "Statistic") -> "Statistic":
        below = np.where(other.value == 0, np.nan, other.value)
        ratio = self.value / below
        influence = self.influence - ratio[..., None] * other.influence
        influence /= below[..., None]
        return Statistic(ratio, influence, np.minimum(self.count, other.count))


def mean(values: np.ndarray) -> Statistic:
    """The mean along the last axis of the values that are not NaN, with error sd / √R."""
    total = values.sum(-1)
    if np.isnan(total).any():
        missing = np.isnan(values)
        count = values.shape[-1] - _count(missing)
        value = np.where(missing, 0.0, values).sum(-1) / count
        influence = values - value[..., None]
        influence[missing] = 0.0
    else:
        count = np.full(total.shape, values.shape[-1])
        value = total / count
        influence = values - value[..., None]
    influence *= (1 / np.sqrt(count * (count - 1.0)))[..., None]
    return Statistic(value, influence, count)


def share(hits: np.ndarray, among: np.ndarray) -> Statistic:
    """The share p of `among` that are `hits`, with error √(p (1 − p) / R)."""
    hits = hits & among
    count = _count(among)
    value = _count(hits) / count
    influence = hits * (1 / count)[..., None]
    influence -= (value / count)[..., None]
    if (count < among.shape[-1]).any():
        influence *= among
    return Statistic(value, influence, count)


def standard_deviation(values: np.ndarray) -> Statistic:
    """The sample SD, S, with its error from the fourth moment: √((m₄ − S⁴) / R) / (2 S)."""
    square = mean(np.square(values - mean(values).value[..., None]))
    unbiased = np.where(square.count > 1, square.count / (square.count - 1.0), np.nan)
    return replace(square, value=square.value * unbiased).sqrt()


def median(values: np.ndarray) -> Statistic:
    """The median. Its error is the distance between the quantiles at ½ ± z / (2 √R), over 2 z (McKean and Schrader)."""
    missing = np.isnan(values)
    count = values.shape[-1] - _count(missing)
    reach = np.minimum(Z95 / (2 * np.sqrt(count)), 0.5)
    position = (0.5 + reach[..., None] * [-1, 0, 1]) * np.maximum(count - 1, 0)[..., None]
    ordered = np.sort(values, axis=-1)  # NaN sorts last
    below, above = (np.take_along_axis(ordered, side(position).astype(int), -1) for side in (np.floor, np.ceil))
    low, value, high = np.moveaxis(below + (above - below) * (position % 1), -1, 0)
    influence = np.sign(values - value[..., None])
    influence[missing] = 0.0
    influence *= ((high - low) / (4 * reach * count))[..., None]
    return Statistic(value, influence, count)


def wilson(value: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% Wilson interval of a share of `count` replicates. It has a width even at 0% and 100%."""
    with np.errstate(all="ignore"):
        pull = np.divide(Z95**2, count)
        centre = (value + pull / 2) / (1 + pull)
        half = np.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, value), np.clip(centre + half, value, 1)


def _count(flags: np.ndarray) -> np.ndarray:
    # Eight flags to a byte: several times faster than adding them one by one.
    return np.bitwise_count(np.packbits(flags, axis=-1)).sum(-1, dtype=np.int64)
