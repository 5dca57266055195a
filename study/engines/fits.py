"""What every engine returns: the fits of a block of replicates, with a record for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.jit.vectors import Floats
from study.posterior.summary import describe_block, highest_density

STEP = 1e-4  # of the delta method's central differences, in standard errors

# `error` is the Monte Carlo error of the parameters' limits as a multiple of what `draws` allows; `points` is how
# many draws the answer has; `shortcut_error` is the largest error found in a shortcut's log-likelihood.
NUMBERS = (
    "n_used",
    "points",
    "ess",
    "pareto_k",
    "error",
    "shortcut_error",
    "rhat",
    "divergences",
    "chains",
    "log_likelihood",
)


@dataclass(frozen=True)
class Answer:
    """One replicate's weighted draws (d, N) on the original scale or, with no draws, the reason why it failed."""

    engine: str
    draws: Floats | None = None
    weights: Floats | None = None
    record: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""


def blank_records(count: int, engine: str) -> dict[str, NDArray[Any]]:
    texts = {"status": "ok", "reason": "", "engine": engine}
    records = {name: np.array([text], dtype=object).repeat(count) for name, text in texts.items()}
    return records | dict(zip(NUMBERS, np.full((len(NUMBERS), count), np.nan), strict=True))


@dataclass(frozen=True)
class Fits:
    """Draws (d, total) on the original scale; fit r has those from starts[r] to starts[r + 1], and none if it failed.

    Each fit's weights sum to 1, and its draws are 8 equal runs that are independent: randomisations of the Sobol
    points, or the halves of 4 chains (then the record's `chains` is 4).

    A maximum-likelihood fit has 2d + 1 "draws" instead: the estimate, then d points a small step above it and d
    below, in directions whose `correlation` is (R, d, d). Any function of draws thus gives its own delta method.
    `df` is then the t distribution's degrees of freedom, infinite for a normal.
    """

    draws: Floats
    weights: Floats
    starts: NDArray[np.int64]
    records: dict[str, NDArray[Any]]
    correlation: Floats | None = None
    df: Floats | None = None

    @classmethod
    def collect(cls, answers: Sequence[Answer], dimension: int) -> "Fits":
        records = blank_records(len(answers), "")
        draws, weights, sizes = [np.empty((dimension, 0))], [np.empty(0)], np.zeros(len(answers) + 1, np.int64)
        for r, answer in enumerate(answers):
            records["engine"][r] = answer.engine
            for name, value in answer.record.items():
                records[name][r] = value
            if answer.draws is None:
                records["status"][r], records["reason"][r] = "failed", answer.reason
                continue
            size = sizes[r + 1] = records["points"][r] = answer.draws.shape[1]
            draws.append(answer.draws)
            weights.append(np.full(size, 1 / size) if answer.weights is None else answer.weights)
        return cls(np.concatenate(draws, axis=1), np.concatenate(weights), np.cumsum(sizes), records)

    @property
    def is_bayesian(self) -> bool:
        return self.correlation is None

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.starts[1:] > self.starts[:-1]

    def summarise(
        self,
        values: Floats,
        level: float = 0.95,
        estimate: str = "median",
        interval: str = "equal_tailed",
        null: float | Floats | None = None,
        alternative: str = "two_sided",
        extra_variance: Floats | None = None,
    ) -> dict[str, Floats]:
        """Estimate, sd, lower and upper (R, Q) of values (Q, total) of the draws; NaN for a failed fit.

        Maximum likelihood adds `df` where it is finite, `p` where there is a null, and `extra_variance` (R, Q).
        """
        if not self.is_bayesian:
            return self._delta_method(values, level, null, alternative, extra_variance)
        values = np.ascontiguousarray(values, np.float64)
        out = describe_block(values, self.weights, self.starts, np.array([(1 - level) / 2, 0.5, (1 + level) / 2]))
        if interval == "hdi":
            for r in np.flatnonzero(self.ok):
                own = slice(self.starts[r], self.starts[r + 1])
                out[r, :, 2::2] = [highest_density(row[own], self.weights[own], level) for row in values]
        centre = out[..., 3 if estimate == "median" else 0]
        return {"estimate": centre, "sd": out[..., 1], "lower": out[..., 2], "upper": out[..., 4]}

    def covariance(self, values: Floats) -> Floats:
        """The delta method's covariance (fits that are ok, Q, Q) of values (Q, total)."""
        assert self.correlation is not None
        slopes = self._slopes(values)[1].transpose(1, 0, 2)
        return slopes @ self.correlation[self.ok] @ slopes.transpose(0, 2, 1)

    def _slopes(self, values: Floats) -> tuple[Floats, Floats]:
        d = self.draws.shape[0]
        points = values.reshape(values.shape[0], -1, 2 * d + 1)
        return points[..., 0], (points[..., 1 : d + 1] - points[..., d + 1 :]) / (2 * STEP)

    def _delta_method(
        self, values: Floats, level: float, null: float | Floats | None, alternative: str, extra: Floats | None
    ) -> dict[str, Floats]:
        from scipy.special import stdtr, stdtrit

        assert self.correlation is not None
        assert self.df is not None
        ok, (centre, slopes) = self.ok, self._slopes(values)
        correlation, total = self.correlation[ok], np.zeros(centre.shape)
        for j in range(slopes.shape[2]):
            total += slopes[..., j] * (slopes * correlation[:, j]).sum(axis=2)
        estimate, variance = np.full((2, ok.size, values.shape[0]), np.nan)
        estimate[ok], variance[ok] = centre.T, total.T
        sd = np.sqrt(np.maximum(variance if extra is None else variance + extra, 0))
        distinct, which = np.unique(self.df, return_inverse=True)
        margin = stdtrit(distinct, (1 + level) / 2)[which, None] * sd
        out = {"estimate": estimate, "sd": sd, "lower": estimate - margin, "upper": estimate + margin}
        if not np.isinf(distinct).all():
            out["df"] = np.where(ok, self.df, np.nan)[:, None].repeat(sd.shape[1], axis=1)
        if null is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                t = (estimate - null) / sd
            sided = {"less": t, "greater": -t}.get(alternative)
            out["p"] = 2 * stdtr(self.df[:, None], -abs(t)) if sided is None else stdtr(self.df[:, None], sided)
        return out
