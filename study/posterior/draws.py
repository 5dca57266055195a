"""How a fit's draws stand for its posterior, and so how the Monte Carlo error of any summary of them is found.

`Weighted` draws come from independent randomisations of Sobol points, and their errors from how much those differ.
`Chains` come from MCMC, and theirs from autocorrelation. `Exact` points are all that a grid has, with no error.
`x` (N,) is one quantity at the draws, and `values` (Q, N) are several.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.jit.vectors import Floats
from study.posterior.summary import GROUPS, describe_block, highest_density

_MAD_SCALE = 1.4826  # makes the MAD of a normal its SD
_TAILS = (0.05, 0.95)


def diagnose(name: str, chains: NDArray[np.float64], **options: Any) -> Any:
    """arviz-stats' rhat, ess, mcse or autocorr of (chains, draws). Pass the method: defaults differ by version."""
    from arviz_stats.base import array_stats

    return getattr(array_stats, name)(chains, **options)


def rhat(chains: NDArray[np.float64]) -> float:
    """Rank-normalised split R-hat."""
    return float(diagnose("rhat", chains, method="rank"))


def effective_size(chains: NDArray[np.float64]) -> float:
    """Bulk ESS."""
    return float(diagnose("ess", chains, method="bulk"))


def _normal_scores(chains: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each quantity's draws (d, chains, draws) as the normal quantiles of their ranks. Ties share their mean rank."""
    from scipy.special import ndtri

    values = chains.reshape(len(chains), -1)
    count, order = values.shape[1], np.argsort(values)
    is_first = np.ones(values.shape, bool)
    is_first[:, 1:] = np.diff(np.take_along_axis(values, order, axis=1)) != 0
    firsts = np.flatnonzero(is_first)
    ties = np.diff(firsts, append=values.size)
    ranks, scores = firsts % count + (ties + 1) / 2, np.empty(values.shape)
    ascending = ndtri((ranks - 3 / 8) / (count + 1 / 4)).repeat(ties)
    np.put_along_axis(scores, order, ascending.reshape(values.shape), axis=1)
    return scores.reshape(chains.shape)


def convergence(chains: NDArray[np.float64]) -> tuple[float, float]:
    """The largest `rhat` and the least `effective_size` of several quantities (d, chains, draws); NaN unless finite.

    arviz-stats would rank each quantity three times over, which takes as long as a short run of the chains.
    """
    if not np.isfinite(chains).all():
        return np.nan, np.nan
    bulk, tails = _normal_scores(chains), _normal_scores(abs(chains - np.median(chains, axis=(1, 2), keepdims=True)))
    rhats = [diagnose("rhat", scores, method="split") for scores in (bulk, tails)]
    return float(np.max(rhats)), float(np.min(diagnose("ess", bulk, method="mean")))


@dataclass(frozen=True)
class Weighted:
    weights: Floats

    def describe(self, values: Floats, probabilities: Any) -> Floats:
        """The mean, the SD and the quantiles at ascending probabilities, (Q, 2 + P), of values (Q, N)."""
        whole = np.array([0, self.weights.size])
        return describe_block(np.ascontiguousarray(values), self.weights, whole, np.array(probabilities, float))[0]

    def quantiles(self, x: Floats, probabilities: Any) -> Floats:
        return self.describe(x[None], probabilities)[0, 2:]

    def mean(self, x: NDArray[Any]) -> float:
        return float(self.weights @ x)

    def share(self, holds: NDArray[np.bool_]) -> float:
        """The share of the weight for which it holds: exactly 1 for all draws, though the weights' sum may not be."""
        inside = self.mean(holds)
        return inside / (inside + self.mean(~holds))

    @property
    def resolution(self) -> float:
        """The smallest share that the draws can tell from none, by the rule of three."""
        return 3 * float(self.weights @ self.weights)

    def correlation(self, x: Floats, y: Floats) -> float:
        """Pearson's weighted correlation of two quantities' draws (N,)."""
        x, y = x - self.mean(x), y - self.mean(y)
        return self.mean(x * y) / (math.sqrt(self.mean(x * x) * self.mean(y * y)) or math.nan)

    def mean_error(self, x: NDArray[Any]) -> float:
        return float(self.mean_errors(x))

    def mean_errors(self, values: NDArray[Any]) -> Floats:
        """Each mean's error: with eᵦ the sum of w (x - mean) in group b of B, √(B / (B - 1) Σ eᵦ²)."""
        weights = self.weights.reshape(GROUPS, -1)
        shifted = np.subtract(values, values[..., :1], dtype=np.float64)  # so that a constant has no error at all
        sums = np.vecdot(shifted.reshape(*values.shape[:-1], *weights.shape), weights)
        sums -= sums.sum(axis=-1, keepdims=True) * weights.sum(axis=1)
        return np.sqrt(GROUPS / (GROUPS - 1) * np.vecdot(sums, sums))

    def quantile_errors(self, values: Floats, probabilities: Sequence[float]) -> Floats:
        """(P, Q): the error of the share below each quantile, over the density there."""
        errors = []
        for p in probabilities:
            step = 0.4 * min(p, 1 - p, 0.25)
            below, quantile, above = self.describe(values, [p - step, p, p + step])[:, 2:].T
            errors.append(self.mean_errors(values <= quantile[:, None]) * (above - below) / (2 * step))
        return np.array(errors)

    def hdi_errors(self, x: Floats, level: float) -> Floats:
        """The errors of a shortest interval's ends, from the groups' own. They fall only as the cube root of N."""
        groups = zip(np.array_split(x, GROUPS), np.array_split(self.weights, GROUPS), strict=True)
        ends = [highest_density(part, weights / weights.sum(), level) for part, weights in groups]
        gaps = np.subtract(ends, highest_density(x, self.weights, level))  # a small sample's bias shows in these too
        return np.sqrt((gaps**2).sum(axis=0) / (GROUPS - 1)) / GROUPS ** (1 / 3)

    def diagnostics(self, values: Floats) -> dict[str, Floats]:
        """How many independent draws would give the mean, and the 5% and 95% quantiles, as precisely."""

        def worth(each: NDArray[Any], variance: Floats) -> Floats:
            errors = self.mean_errors(each)
            return variance / np.where(errors > 0, errors, np.nan) ** 2

        _, sd, *ends = self.describe(values, _TAILS).T
        below = values <= np.array(ends)[..., None]
        shares = np.vecdot(below, self.weights)
        return {"ess": worth(values, sd**2), "ess_tail": np.fmin(*worth(below, shares * (1 - shares)))}

    def summarise(self, values: Floats, level: float, interval: str) -> dict[str, Floats]:
        """Each statistic, and its Monte Carlo error, of every row of values (Q, N)."""
        tail = (1 - level) / 2
        mean, sd, lower, median, upper = self.describe(values, [tail, 0.5, 1 - tail]).T
        distances = np.abs(values - median[:, None])
        if interval == "hdi":
            lower, upper = np.transpose([highest_density(x, self.weights, level) for x in values])
            errors = np.transpose([self.hdi_errors(x, level) for x in values])
        else:
            errors = self.quantile_errors(values, [tail, 1 - tail])
        return {
            "mean": mean,
            "sd": sd,
            "median": median,
            "mad": _MAD_SCALE * self.describe(distances, [0.5])[:, 2],
            "lower": lower,
            "upper": upper,
            **self.diagnostics(values),
            "mcse_mean": self.mean_errors(values),
            "mcse_sd": self.mean_errors((values - mean[:, None]) ** 2) / np.where(sd > 0, 2 * sd, np.inf),
            "mcse_median": self.quantile_errors(values, [0.5])[0],
            "mcse_mad": _MAD_SCALE * self.quantile_errors(distances, [0.5])[0],
            "mcse_lower": errors[0],
            "mcse_upper": errors[1],
        }

    def resample(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """The positions of `count` equally weighted draws, in random order. Systematic resampling adds least noise.

        The points are shuffled first: every fourth of a Sobol sequence lies in one quarter of the space.
        """
        order = rng.permutation(self.weights.size)
        running = np.cumsum(self.weights[order])
        chosen = np.searchsorted(running, (np.arange(count) + rng.random()) / count * running[-1])
        return rng.permutation(order[chosen])


@dataclass(frozen=True)
class Exact(Weighted):
    @property
    def resolution(self) -> float:
        return 0.0

    def mean_errors(self, values: NDArray[Any]) -> Floats:
        return np.zeros(values.shape[:-1])

    def hdi_errors(self, x: Floats, level: float) -> Floats:
        return np.zeros(2)


@dataclass(frozen=True)
class Chains(Weighted):
    """Equally weighted draws, one chain after another. Diagnostics are those of Vehtari et al. (2021), from ArviZ."""

    count: int

    def _each(self, statistic: Callable[[Floats], Any], values: NDArray[Any], constant: float) -> Floats:
        """A statistic of each quantity's (chains, draws), or `constant` where it does not vary."""

        def one(x: Floats) -> float:
            return float(statistic(x.reshape(self.count, -1))) if x.min() < x.max() else constant

        return np.apply_along_axis(one, -1, values.astype(np.float64))

    def describe(self, values: Floats, probabilities: Any) -> Floats:
        quantiles = np.quantile(values, probabilities, axis=1)
        return np.column_stack([values.mean(axis=1), values.std(axis=1, ddof=1), *quantiles])

    def mean_errors(self, values: NDArray[Any]) -> Floats:
        return self._each(partial(diagnose, "mcse", method="mean"), values, 0.0)

    def quantile_errors(self, values: Floats, probabilities: Sequence[float]) -> Floats:
        errors = (partial(diagnose, "mcse", method="quantile", prob=p) for p in probabilities)
        return np.array([self._each(error, values, 0.0) for error in errors])

    def diagnostics(self, values: Floats) -> dict[str, Floats]:
        tail_size = partial(diagnose, "ess", method="tail", prob=_TAILS)
        statistics: dict[str, Any] = {"ess": effective_size, "ess_tail": tail_size, "rhat": rhat}
        return {name: self._each(statistic, values, math.nan) for name, statistic in statistics.items()}

    def autocorrelation(self, x: Floats) -> Floats:
        """Each chain's autocorrelation (chains, lags)."""
        return diagnose("autocorr", x.reshape(self.count, -1))

    def resample(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """The positions of `count` draws, evenly thinned, in the chains' order."""
        return np.arange(count) * self.weights.size // count
