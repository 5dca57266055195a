"""How a fit's draws stand for its posterior, and so how the Monte Carlo error of any summary of them is found.

`Weighted` draws come from independent randomisations of Sobol points, and their errors from how much those differ.
`Chains` come from MCMC, and theirs from autocorrelation. `Exact` points are all that a grid has, with no error.
Each takes the values (N,) of one quantity at the draws.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.posterior.chains import diagnose, effective_size, rhat
from study.posterior.summary import GROUPS, Floats, describe_block, highest_density

_MAD_SCALE = 1.4826  # makes the MAD of a normal its SD
_TAILS = (0.05, 0.95)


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
        """Exactly 1 where it holds for every draw, though the weights' sum may not be."""
        inside = self.mean(holds)
        return inside / (inside + self.mean(~holds))

    @property
    def resolution(self) -> float:
        """The smallest share that the draws can tell from none, by the rule of three."""
        return 3 * float(self.weights @ self.weights)

    def correlation(self, x: Floats, y: Floats) -> float:
        x, y = x - self.mean(x), y - self.mean(y)
        return self.mean(x * y) / (math.sqrt(self.mean(x * x) * self.mean(y * y)) or math.nan)

    def mean_error(self, x: NDArray[Any]) -> float:
        """That of a ratio of sums: with eᵦ the sum of w (x - mean) in group b of B, √(B / (B - 1) Σ eᵦ²)."""
        if x.min() == x.max():
            return 0.0
        sums = (self.weights * (x - self.mean(x))).reshape(GROUPS, -1).sum(axis=1)
        return math.sqrt(GROUPS / (GROUPS - 1) * (sums @ sums))

    def quantile_error(self, x: Floats, p: float) -> float:
        """The error of the share below the quantile, over the density there."""
        step = 0.4 * min(p, 1 - p, 0.25)
        below, quantile, above = self.quantiles(x, [p - step, p, p + step])
        return self.mean_error(x <= quantile) * (above - below) / (2 * step)

    def hdi_errors(self, x: Floats, level: float) -> Floats:
        """From the groups' own intervals. The ends of a shortest interval converge only as the cube root of N."""
        groups = zip(np.array_split(x, GROUPS), np.array_split(self.weights, GROUPS), strict=True)
        ends = [highest_density(part, weights / weights.sum(), level) for part, weights in groups]
        gaps = np.subtract(ends, highest_density(x, self.weights, level))  # a small sample's bias shows in these too
        return np.sqrt((gaps**2).sum(axis=0) / (GROUPS - 1)) / GROUPS ** (1 / 3)

    def diagnostics(self, x: Floats) -> dict[str, float]:
        """How many independent draws would give the mean, and the 5% and 95% quantiles, as precisely."""

        def worth(values: NDArray[Any]) -> float:
            error = self.mean_error(values)
            return self.mean((values - self.mean(values)) ** 2) / error**2 if error else math.nan

        return {"ess": worth(x), "ess_tail": min(worth(x <= end) for end in self.quantiles(x, _TAILS))}

    def summarise(self, x: Floats, level: float, interval: str) -> dict[str, float]:
        tail = (1 - level) / 2
        mean, sd, lower, median, upper = self.describe(x[None], [tail, 0.5, 1 - tail])[0]
        distance = np.abs(x - median)
        if interval == "hdi":
            (lower, upper), errors = highest_density(x, self.weights, level), tuple(self.hdi_errors(x, level))
        else:
            errors = self.quantile_error(x, tail), self.quantile_error(x, 1 - tail)
        return {
            "mean": mean,
            "sd": sd,
            "median": median,
            "mad": _MAD_SCALE * self.quantiles(distance, [0.5])[0],
            "lower": lower,
            "upper": upper,
            **self.diagnostics(x),
            "mcse_mean": self.mean_error(x),
            "mcse_sd": self.mean_error((x - mean) ** 2) / (2 * sd) if sd else 0.0,
            "mcse_median": self.quantile_error(x, 0.5),
            "mcse_mad": _MAD_SCALE * self.quantile_error(distance, 0.5),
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

    def mean_error(self, x: NDArray[Any]) -> float:
        return 0.0

    def hdi_errors(self, x: Floats, level: float) -> Floats:
        return np.zeros(2)


@dataclass(frozen=True)
class Chains(Weighted):
    """Equally weighted draws, one chain after another. Diagnostics are those of Vehtari et al. (2021), from ArviZ."""

    count: int

    def _statistic(self, name: str, x: NDArray[Any], **options: Any) -> float:
        return float(diagnose(name, x.astype(np.float64).reshape(self.count, -1), **options))

    def describe(self, values: Floats, probabilities: Any) -> Floats:
        quantiles = np.quantile(values, probabilities, axis=1)
        return np.column_stack([values.mean(axis=1), values.std(axis=1, ddof=1), *quantiles])

    def mean_error(self, x: NDArray[Any]) -> float:
        return self._statistic("mcse", x, method="mean") if x.min() < x.max() else 0.0

    def quantile_error(self, x: Floats, p: float) -> float:
        return self._statistic("mcse", x, method="quantile", prob=p) if x.min() < x.max() else 0.0

    def diagnostics(self, x: Floats) -> dict[str, float]:
        if x.min() == x.max():
            return dict.fromkeys(("ess", "ess_tail", "rhat"), math.nan)
        return {
            "ess": effective_size(x.reshape(self.count, -1)),
            "ess_tail": self._statistic("ess", x, method="tail", prob=_TAILS),
            "rhat": rhat(x.reshape(self.count, -1)),
        }

    def autocorrelation(self, x: Floats) -> Floats:
        """(chains, lags)."""
        return diagnose("autocorr", x.reshape(self.count, -1))

    def resample(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Evenly thinned, in the chains' order."""
        return np.arange(count) * self.weights.size // count
