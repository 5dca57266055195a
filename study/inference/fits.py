"""What every engine returns: the fits of a block of replicates, with a record for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.inference.freedom import Freedom
from study.jit import kernel
from study.jit.sums import weighted_sums
from study.jit.vectors import Floats
from study.posterior.ranges import Range, wald
from study.posterior.summary import describe_block, highest_density

STEP = 1e-4  # of the delta method's central differences, in standard errors
_DRIFT = 1e-3  # in standard errors: a quantity that moves more along a flat direction has no estimate
_ON_BOUND = 1e-9
_STRAY = 1e-16  # a weight, of 1 in all
_SCALES = 256
_MODERATE = 1.5  # a stretch
_FREE = Range()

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
class Attempt:
    """One replicate's weighted draws (d, N) on the original scale or, with no draws, the reason why it failed."""

    engine: str
    draws: Floats | None = None
    weights: Floats | None = None
    record: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""


@kernel
def _drop_stray(draws: Floats, weights: Floats, starts: NDArray[np.int64]) -> None:
    """Drop points of next to no weight, whose exponentials could yet swamp a mean or an SD. They copy another."""
    for r in range(starts.size - 1):
        kept = -1
        for i in range(starts[r], starts[r + 1]):
            if 0 < weights[i] < _STRAY:
                kept = starts[r] + weights[starts[r] : starts[r + 1]].argmax() if kept < 0 else kept
                weights[i] = 0.0
                for j in range(draws.shape[0]):
                    draws[j, i] = draws[j, kept]


def blank_records(count: int, engine: str) -> dict[str, NDArray[Any]]:
    texts = {"status": "ok", "reason": "", "engine": engine}
    records = {name: np.array([text], dtype=object).repeat(count) for name, text in texts.items()}
    return records | dict(zip(NUMBERS, np.full((len(NUMBERS), count), np.nan), strict=True))


@dataclass(frozen=True)
class Fits:
    """Draws (d, total) on the original scale; fit r has those from starts[r] to starts[r + 1], and none if it failed.

    Each fit's weights sum to 1, and its draws are 8 equal runs that are independent: randomisations of the Sobol
    points, or the halves of 4 chains (then the record's `chains` is 4).

    A maximum-likelihood fit has 2d + 1 "draws" instead: the estimate, then a small step up and a small step down each
    of d directions. Any function of draws thus gives its own delta method. `correlation` (R, d, d) is the estimate's
    covariance in units of those directions, and is infinite on the diagonal where the likelihood is flat along one.
    `is_separated` (R,) says that a slope has run off along one, and `is_aliased` that a column is determined by others.
    A direction that leads off a bound has one step, which reaches a 95% limit: the slope is a secant's.
    `least_errors` (R, d) widen the errors of the parameters themselves, and of no function of them.

    `df` (R,) are the degrees of freedom of the errors, infinite for a normal. A weighted posterior has them too: its
    draws are stretched by `student_scales`. `bread` (R, d, d) is for `sensitivity`. `freedom` gives each quantity
    degrees of freedom of its own.
    """

    draws: Floats
    weights: Floats
    starts: NDArray[np.int64]
    records: dict[str, NDArray[Any]]
    correlation: Floats | None = None
    df: Floats | None = None
    bread: Floats | None = None
    is_separated: NDArray[np.bool_] | None = None
    is_aliased: NDArray[np.bool_] | None = None
    freedom: Freedom | None = None
    least_errors: Floats | None = None

    @classmethod
    def collect(cls, answers: Sequence[Attempt], dimension: int) -> "Fits":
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
        fits = cls(np.concatenate(draws, axis=1), np.concatenate(weights), np.cumsum(sizes), records)
        _drop_stray(fits.draws, fits.weights, fits.starts)
        return fits

    @property
    def is_bayesian(self) -> bool:
        return self.correlation is None

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.starts[1:] > self.starts[:-1]

    @cached_property
    def scales(self) -> Floats | None:
        """The factor by which each draw of a weighted posterior was stretched (total,), to give it Student's tails."""
        if self.df is None or not self.is_bayesian:
            return None
        return np.concatenate(
            [student_scales(df, count) for df, count in zip(self.df, np.diff(self.starts), strict=True)]
        )

    def summarise(
        self,
        values: Floats,
        level: float = 0.95,
        estimate: str = "median",
        interval: str = "equal_tailed",
        null: float | None = None,
        alternative: str = "two_sided",
        bounds: Range = _FREE,
        error: tuple[Floats, Floats] | None = None,
    ) -> dict[str, Floats]:
        """Estimate, sd, lower and upper (R, Q) of values (Q, total) of the draws; NaN for a failed fit.

        `df` is added where it is finite. `p` is added where there is a null: for a posterior only if the test is
        one-sided, as the chance that the alternative is false. For maximum likelihood the values lie within `bounds`,
        and `error` replaces their variance and its degrees of freedom, each (Q, R).
        """
        if not self.is_bayesian:
            return self._wald(values, level, null, alternative, bounds, error)
        values = np.ascontiguousarray(values, np.float64)
        out = describe_block(values, self.weights, self.starts, np.array([(1 - level) / 2, 0.5, (1 + level) / 2]))
        if interval == "hdi":
            for r in np.flatnonzero(self.ok):
                own = slice(self.starts[r], self.starts[r + 1])
                out[r, :, 2::2] = [highest_density(row[own], self.weights[own], level) for row in values]
        centre = out[..., 3 if estimate == "median" else 0]
        found = {"estimate": centre, "sd": out[..., 1], "lower": out[..., 2], "upper": out[..., 4]}
        if self.df is not None:
            found["sd"] = np.sqrt(self.variance(values)).T
            found["estimate"] = centre if estimate == "median" else np.where(self.ok, self.means(values), np.nan).T
            found["df"] = np.where(np.isnan(centre), np.nan, self.df[:, None])
        if null is not None and alternative != "two_sided":
            against = values <= null if alternative == "greater" else values >= null
            found["p"] = np.where(
                np.isnan(centre),
                np.nan,
                weighted_sums(against.astype(np.float64), self.weights, self.starts).T.clip(0, 1),
            )
        return found

    @cached_property
    def _moment_weights(self) -> Floats:
        """Under Student's tails a rate or a ratio has no moments, so those come from the draws stretched least."""
        if self.scales is None:
            return self.weights
        kept = self.weights * (self.scales < _MODERATE)
        return kept / np.repeat(weighted_sums(kept[None], np.ones(kept.size), self.starts)[0], np.diff(self.starts))

    def means(self, values: Floats) -> Floats:
        """The posterior means (Q, R) of values (Q, total)."""
        if self.scales is not None:
            values = np.where(self.scales < _MODERATE, values, 0)
        return weighted_sums(np.ascontiguousarray(values), self._moment_weights, self.starts)

    def _deviations(self, values: Floats) -> Floats:
        """From each posterior's mean (Q, total), without the stretch of Student's tails."""
        deviations = values - np.repeat(self.means(values), np.diff(self.starts), axis=1)
        return deviations if self.scales is None else deviations / self.scales

    def variance(self, values: Floats) -> Floats:
        """The squared standard error (Q, R) of values (Q, total); NaN for a failed fit."""
        out = np.full((values.shape[0], self.ok.size), np.nan)
        if self.is_bayesian:
            return np.where(self.ok, self.means(self._deviations(values) ** 2), out)
        slopes, (covariance, _) = self._slopes(values), self._covariances
        out[:, self.ok] = sum(slopes[..., j] * (slopes * covariance[:, j]).sum(axis=2) for j in range(slopes.shape[2]))
        return np.maximum(out, 0)

    def degrees_of_freedom(self, values: Floats, variance: Floats) -> Floats:
        """Those (Q, R) of the `variance` of values (Q, total)."""
        assert self.df is not None
        df = np.broadcast_to(self.df, variance.shape)
        if self.freedom is None:
            return df
        own = np.full(variance.shape, np.inf)
        own[:, self.ok] = self.freedom.df(np.flatnonzero(self.ok), self._slopes(values), variance[:, self.ok])
        return np.where(own < np.inf, own, df)

    def error_with(self, values: Floats, further: Floats) -> tuple[Floats, Floats]:
        """The `error` of `summarise`, where values (Q, total) have a further variance (Q, R) given the parameters."""
        variance = self.variance(values) + further
        return variance, self.degrees_of_freedom(values, variance)

    def covariance(self, values: Floats) -> Floats:
        """The delta method's covariance (fits that are ok, Q, Q) of values (Q, total)."""
        slopes = self._slopes(values).transpose(1, 0, 2)
        return slopes @ self._covariances[0] @ slopes.transpose(0, 2, 1)

    def sensitivity(self, values: Floats, centred: Floats) -> Floats:
        """Vectors a (Q, d, R) such that a row with the score s moves the estimate of values (Q, total) by aᵀs.

        Scores are by the parameters on the centred scale, on which the draws are `centred` (d, total). For a posterior,
        a is the covariance of the values with those (Giordano, Broderick and Jordan 2018), as it was before weights
        moved the draws.
        """
        d = self.draws.shape[0]
        if self.is_bayesian:
            weighted = self._deviations(centred) * self._moment_weights
            own = self._deviations(values)
            slopes = np.stack([weighted_sums(own, row, self.starts) for row in weighted], axis=1)
        else:
            slopes = np.zeros((values.shape[0], d, self.ok.size))
            slopes[..., self.ok] = self._slopes(values).transpose(0, 2, 1)
        if self.bread is None:
            return slopes
        return sum(slopes[:, j, None] * self.bread[:, j].T for j in range(d))  # type: ignore[return-value]

    @cached_property
    def _covariances(self) -> tuple[Floats, NDArray[np.bool_]]:
        """The covariances (M, d, d) of the fits that are ok, less their flat directions, and those (M, d)."""
        assert self.correlation is not None
        own = self.correlation[self.ok]
        return np.where(np.isinf(own), 0, own), np.isinf(np.einsum("rjj->rj", own))

    def _slopes(self, values: Floats) -> Floats:
        """The derivatives (Q, fits that are ok, d) of values (Q, total) along each direction."""
        d = self.draws.shape[0]
        points = values.reshape(values.shape[0], -1, 2 * d + 1)
        return (points[..., 1 : d + 1] - points[..., d + 1 :]) / (2 * STEP)

    def _point_estimates(self, values: Floats, bounds: Range) -> tuple[Floats, NDArray[np.bool_]]:
        """The estimates (R, Q), and which lie on a bound. One that moves where the likelihood is flat is NaN, unless it
        has run to a bound, as the chance of an empty category does."""
        ok, (_, flat) = self.ok, self._covariances
        estimate = np.full((ok.size, values.shape[0]), np.nan)
        on_bound = np.zeros(estimate.shape, bool)
        own = values[:, :: 2 * self.draws.shape[0] + 1]
        if flat.any():
            drift = (abs(self._slopes(values)) * flat).max(axis=2)
            nearest = np.where(own - bounds.low < bounds.high - own, bounds.low, bounds.high)
            arrived = (abs(own - nearest) < _ON_BOUND) & flat.any(axis=1)
            moves = drift > _DRIFT * np.sqrt(self.variance(values)[:, ok]) + 1e-9 * abs(own)
            if self.is_separated is not None and self.is_aliased is not None:
                hidden = arrived & (self.is_separated & self.is_aliased)[ok]  # A saturated link hides an empty cell.
                arrived, moves = arrived & ~hidden, moves | hidden
            own = np.where(arrived, nearest, np.where(moves, np.nan, own))
            on_bound[ok] = arrived.T
        estimate[ok] = np.where(np.isfinite(own), own, np.nan).T
        return estimate, on_bound

    def saturated(self, values: Floats, bounds: Range) -> NDArray[np.bool_]:
        """Where (R, Q) separation has driven values (Q, total) to a bound, at which the delta method sees no error."""
        if self.is_separated is None or not self.is_separated.any():
            return np.zeros((self.ok.size, values.shape[0]), bool)
        estimate, on_bound = self._point_estimates(values, bounds)
        return (on_bound | np.isnan(estimate)) & self.is_separated[:, None]

    def _widened(self, values: Floats, errors: Floats) -> Floats:
        """The errors (R, Q) of values (Q, total), raised to `least_errors` where those are a parameter's own."""
        if self.least_errors is None or not self.least_errors.any():
            return errors
        least, width = np.zeros(errors.shape), 2 * self.draws.shape[0] + 1
        for j in np.flatnonzero(self.least_errors.any(axis=0)):
            is_same = (values == self.draws[j]).reshape(len(values), -1, width).all(axis=2)
            least[self.ok] = np.maximum(least[self.ok], is_same.T * self.least_errors[self.ok, j, None])
        return np.maximum(errors, least)

    def _wald(
        self,
        values: Floats,
        level: float,
        null: float | None,
        alternative: str,
        bounds: Range,
        error: tuple[Floats, Floats] | None,
    ) -> dict[str, Floats]:
        """An estimate on a bound has an error of 0, and neither limits nor a test."""
        from scipy.special import stdtr, stdtrit

        estimate, on_bound = self._point_estimates(values, bounds)
        variance = self.variance(values) if error is None else error[0]
        df = self.degrees_of_freedom(values, variance) if error is None else error[1]
        sd = np.where(np.isnan(estimate) | on_bound, np.nan, self._widened(values, np.sqrt(variance.T)))
        distinct, which = np.unique(df.T, return_inverse=True)
        critical = stdtrit(distinct, (1 + level) / 2)[which.reshape(df.T.shape)]
        lower, upper, t = wald(estimate, sd, critical, bounds, null)
        out = {"estimate": estimate, "sd": np.where(on_bound, 0.0, sd), "lower": lower, "upper": upper}
        if not np.isinf(distinct).all():
            out["df"] = np.where(np.isnan(estimate), np.nan, df.T)
        if null is not None:
            sided = {"less": t, "greater": -t}.get(alternative)
            out["p"] = 2 * stdtr(df.T, -abs(t)) if sided is None else stdtr(df.T, sided)
        return out


@lru_cache(maxsize=256)
def student_scales(df: float, count: int) -> Floats:
    """√(df / χ²) for each of `count` draws, which turns a normal into Student's t. They are spread evenly over the
    distribution in any run of draws."""
    from scipy.special import chdtri

    steps = np.sqrt(df / chdtri(df, (np.arange(_SCALES) + 0.5) / _SCALES)) if df < np.inf else np.ones(_SCALES)
    return steps[(np.arange(count) * np.sqrt(2) % 1 * _SCALES).astype(np.int64)]
