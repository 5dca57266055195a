"""A statistic with each replicate's influence on it, from which every Monte Carlo error follows.

To first order a statistic's error is the sum of its influences, so its variance is the sum of their squares. Two
statistics of the same replicates combine replicate by replicate, which is all that pairing means.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

Z95 = NormalDist().inv_cdf(0.975)
_NORMAL_THEORY_BAND = 0.1
_SCORES = np.array([NormalDist().inv_cdf((k + 0.5) / 200) for k in range(200)])  # equally likely normal values


@dataclass(frozen=True)
class Statistic:
    """`value` and `count` have any shape; `influence` adds the replicates as a last axis, and is 0 for unused ones.

    `shared` is the influence of the truth's own error, which is the same in every replicate and for every method.
    """

    value: np.ndarray
    influence: np.ndarray
    count: np.ndarray
    normal_error: np.ndarray | None = None
    shared: np.ndarray | float = 0.0

    @property
    def error(self) -> np.ndarray:
        """The Monte Carlo standard error.

        A normal-theory form, where there is one, is the steadier of the two and the one that other software prints,
        but heavy tails make it far too small. It stands only while the influences confirm it to within a tenth.
        """
        error = np.hypot(np.sqrt(np.vecdot(self.influence, self.influence)), self.shared)
        if self.normal_error is not None:
            error = np.where(abs(self.normal_error - error) <= _NORMAL_THEORY_BAND * error, self.normal_error, error)
        return np.where((self.count > 1) & np.isfinite(self.value), error, np.nan)

    def through(self, value: np.ndarray, slope: np.ndarray | float) -> "Statistic":
        """A smooth function of this statistic, given its value and its derivative (the delta method)."""
        return Statistic(value, self.influence * np.asarray(slope)[..., None], self.count, shared=self.shared * slope)

    def sqrt(self) -> "Statistic":
        root = np.sqrt(self.value)
        return self.through(root, np.where(root > 0, 0.5 / root, 0.0))

    def __getitem__(self, index: int | slice) -> "Statistic":
        shared = np.broadcast_to(self.shared, self.value.shape)[index]
        return Statistic(self.value[index], self.influence[index], self.count[index], shared=shared)

    def __sub__(self, other: "Statistic") -> "Statistic":
        count = np.minimum(self.count, other.count)
        return Statistic(
            self.value - other.value, self.influence - other.influence, count, shared=self.shared - other.shared
        )

    def __truediv__(self, other: "Statistic") -> "Statistic":
        """The ratio a / b, whose influence is (that of a - a / b × that of b) / b."""
        below = np.where(other.value == 0, np.nan, other.value)
        ratio = self.value / below
        influence = self.influence - ratio[..., None] * other.influence
        influence /= below[..., None]
        shared = (self.shared - ratio * other.shared) / below
        return Statistic(ratio, influence, np.minimum(self.count, other.count), shared=shared)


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
    square.influence[square.count == 2] = np.nan  # two values lie equally far from their mean, whatever their spread
    unbiased = np.where(square.count > 1, square.count / (square.count - 1.0), np.nan)
    return replace(square, value=square.value * unbiased).sqrt()


def median(values: np.ndarray) -> Statistic:
    """The median, with the error that an endless bootstrap would give it (Maritz and Jarrett), which allows for ties.

    That is the SD of the sample's quantile at a level that is normal about ½, with an SD of 1 / (2 √(R + 2)).
    """
    missing = np.isnan(values)
    count = values.shape[-1] - _count(missing)
    ordered, size = np.sort(values, axis=-1), np.maximum(count, 1)[..., None]  # NaN sorts last
    value = np.take_along_axis(ordered, (size - [1, 0]) // 2, -1).mean(-1)
    ranks = np.clip(size * (0.5 + _SCORES / (2 * np.sqrt(size + 2))), 0, size - 1)
    error = np.take_along_axis(ordered, ranks.astype(int), -1).std(-1)
    sides = np.sign(values - value[..., None])
    sides[missing] = 0.0
    norm = np.sqrt(np.vecdot(sides, sides))
    sides *= np.where(norm > 0, error / norm, 0.0)[..., None]
    return Statistic(value, sides, count)


def skewness(statistic: Statistic) -> np.ndarray:
    """The skewness of the values behind a mean, m₃ / m₂^1.5; 0 where they are all alike."""
    squares = np.square(statistic.influence)
    spread = squares.sum(-1) ** 1.5
    found = np.where(spread > 0, np.sqrt(statistic.count) * np.vecdot(squares, statistic.influence) / spread, 0.0)
    return np.where(statistic.count > 1, found, np.nan)


def wilson(value: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% Wilson interval of a share of `count` replicates. It has a width even at 0% and 100%."""
    with np.errstate(all="ignore"):
        pull = np.divide(Z95**2, count)
        centre = (value + pull / 2) / (1 + pull)
        half = np.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, value), np.clip(centre + half, value, 1)


def wilson_count(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The count behind a share and its Wilson interval, whose ends have the product p² / (1 + z² / count)."""
    with np.errstate(all="ignore"):
        return np.round(Z95**2 / ((value**2 + (1 - value) ** 2) / (low * high + (1 - low) * (1 - high)) - 1))


def _count(flags: np.ndarray) -> np.ndarray:
    # Eight flags to a byte: several times faster than adding them one by one.
    return np.bitwise_count(np.packbits(flags, axis=-1)).sum(-1, dtype=np.int64)
