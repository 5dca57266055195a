"""The columns of `ns(x, df)` and `poly(x, degree)` for a block of replicates, each from its own fitted values of x."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.jit import kernel
from study.jit.vectors import Floats, Integers


@dataclass(frozen=True)
class Basis:
    """`size` columns that are fixed by the values `x` (rows,), of which replicate r has starts[r] to starts[r + 1].

    A row counts as often as its frequency says. A replicate that has a fault, or no rows, gets columns of NaN.
    """

    size: int
    x: Floats
    starts: Integers
    frequencies: Floats | None

    def at(self, x: Floats, starts: Integers) -> Floats:
        """The columns (size, rows) at any values of the same replicates."""
        raise NotImplementedError

    def faults(self) -> dict[int, str]:
        """By replicate, why its values fix no such columns."""
        needs = f"needs at least {self.size + 1} distinct values"
        return {
            r: f"{needs}, and the rows used have {self._distinct[r]}" if self._is_finite[r] else "needs finite values"
            for r in np.flatnonzero(~self._has_values & (np.diff(self.starts) > 0)).tolist()
        }

    @cached_property
    def _is_row(self) -> np.ndarray:
        counts = np.diff(self.starts)
        return np.arange(counts.max(initial=1)) < counts[:, None]

    def _padded(self, values: Floats, filler: float) -> Floats:
        """A row for each replicate (R, the most rows)."""
        out = np.full(self._is_row.shape, filler)
        out[self._is_row] = values
        return out

    @cached_property
    def _sorted(self) -> Floats:
        return np.sort(self._padded(self.x, np.inf), axis=1)

    @cached_property
    def _distinct(self) -> Integers:
        return 1 + np.count_nonzero((self._sorted[:, 1:] != self._sorted[:, :-1]) & self._is_row[:, 1:], axis=1)

    @cached_property
    def _is_finite(self) -> np.ndarray:
        return np.count_nonzero(np.isfinite(self._sorted), axis=1) == np.diff(self.starts)

    @cached_property
    def _has_values(self) -> np.ndarray:
        return self._is_finite & (self._distinct > self.size)


class Polynomials(Basis):
    """R's `poly`: the polynomials q₁ … q_size that are orthonormal over the fitted rows, and orthogonal to a constant.

    With frequencies w, q₀ = 1/√Σw and b[k+1] q[k+1] = (x − a[k]) q[k] − b[k] q[k−1], where a[k] = Σ w x q[k]² and
    b[k+1] makes Σ w q[k+1]² = 1 (Stieltjes's recurrence).
    """

    def at(self, x: Floats, starts: Integers) -> Floats:
        count = self.starts.size - 1
        fitted = np.arange(count).repeat(np.diff(self.starts))
        weights = np.ones(self.x.size) if self.frequencies is None else self.frequencies
        # Other values go through the recurrence after the fitted ones, and stay out of its sums.
        is_fitted = x is self.x and starts is self.starts
        owners = fitted if is_fitted else np.concatenate([fitted, np.arange(count).repeat(np.diff(starts))])
        values = x if is_fitted else np.concatenate([self.x, x])

        def total(terms: Floats) -> Floats:
            return np.bincount(fitted, weights * terms[: fitted.size], count).astype(np.float64, copy=False)

        out = np.empty((self.size, x.size))
        with np.errstate(all="ignore"):
            norm = np.where(self._has_values, np.sqrt(np.bincount(fitted, weights, count)), np.nan)[owners]
            previous = np.zeros(values.size)
            current = 1 / norm
            for k in range(self.size):
                following = (values - total(values * current**2)[owners]) * current - norm * previous
                norm = np.sqrt(total(following**2))[owners]
                previous = current
                current = following / norm
                out[k] = current[values.size - x.size :]
        return out


class NaturalSplines(Basis):
    """R's `splines::ns`: cubic between `size` + 1 knots, linear beyond them, and 0 at the first.

    The columns are B Q. B holds the cubic B-splines but the first, and Q (size + 2, size) completes the QR
    decomposition of their second derivatives at the two boundary knots, so that those of B Q are 0.
    """

    @cached_property
    def knots(self) -> Floats:
        """The quantiles 0, 1/size, …, 1 (R, size + 1), by linear interpolation (R's type 7)."""
        counts: np.ndarray = np.diff(self.starts)
        running = None
        if self.frequencies is not None:
            order = np.argsort(self._padded(self.x, np.inf), axis=1)
            running = np.take_along_axis(self._padded(self.frequencies, 0.0), order, axis=1).cumsum(axis=1)
            counts = running[:, -1]

        def ranked(ranks: np.ndarray) -> Floats:
            if running is not None:
                ranks = np.column_stack([np.count_nonzero(running <= rank[:, None], axis=1) for rank in ranks.T])
            return np.take_along_axis(self._sorted, ranks.clip(0, self._sorted.shape[1] - 1), axis=1)

        with np.errstate(invalid="ignore"):
            below, rest = np.divmod((counts[:, None] - 1) * np.arange(self.size + 1), self.size)
            low = ranked(below)
            return low + rest / self.size * (ranked(below + (rest > 0)) - low)

    @cached_property
    def _is_sound(self) -> np.ndarray:
        return self._has_values & (self.knots[:, 1:] > self.knots[:, :-1]).all(axis=1)

    def faults(self) -> dict[int, str]:
        # The text names no value, so that a run counts all such replicates under one reason.
        tied = np.flatnonzero(self._has_values & ~self._is_sound).tolist()
        reason = "has tied knots, since too many rows share one value; lower its df, or use poly()"
        return super().faults() | dict.fromkeys(tied, reason)

    def at(self, x: Floats, starts: Integers) -> Floats:
        knots = np.where(self._is_sound[:, None], self.knots, np.arange(self.size + 1.0))
        knots = np.pad(knots, ((0, 0), (3, 3)), mode="edge")
        curvatures = np.zeros((len(knots), self.size + 3, 2))  # each up to a positive factor
        for side, (end, inward) in enumerate([(0, 1), (-1, -1)]):
            ratio = (knots[:, end + 4 * inward] - knots[:, end]) / (knots[:, end + 5 * inward] - knots[:, end])
            curvatures[:, end, side] = 1
            curvatures[:, end + inward, side] = -1 - ratio
            curvatures[:, end + 2 * inward, side] = ratio
        combinations = np.zeros((len(knots), self.size + 3, self.size))
        combinations[:, 1:] = np.linalg.qr(curvatures[:, 1:], mode="complete").Q[:, :, 2:]
        combinations[~self._is_sound] = np.nan
        out = np.empty((self.size, x.size))
        _combine_b_splines(out, np.array(x, np.float64), np.array(starts, np.int64), knots, combinations)
        return out


@kernel
def _combine_b_splines(out: Floats, x: Floats, starts: Integers, knots: Floats, combinations: Floats) -> None:
    """out[j, i] = Σ_m B_m(x[i]) combinations[r, m, j], by de Boor's recurrence, and along the tangent beyond the ends.

    `knots` (R, size + 7) hold each boundary knot four times. Between knots k and k + 1 only B[k−3] … B[k] are not 0.
    """
    size = out.shape[0]
    for r in range(starts.size - 1):
        t = knots[r]
        c = combinations[r]
        for i in range(starts[r], starts[r + 1]):
            value = x[i]
            k = 3
            for m in range(4, size + 3):
                k += value >= t[m]
            if value < t[k]:
                b1 = 3 * (value - t[k]) / (t[k + 1] - t[k])
                b0 = 1 - b1
                b2 = b3 = 0.0
            elif value > t[k + 1]:
                b2 = 3 * (t[k + 1] - value) / (t[k + 1] - t[k])
                b3 = 1 - b2
                b0 = b1 = 0.0
            else:
                linear = (value - t[k]) / (t[k + 1] - t[k])
                left = (value - t[k - 1]) / (t[k + 1] - t[k - 1])
                right = (value - t[k]) / (t[k + 2] - t[k])
                q0 = (1 - linear) * (1 - left)
                q2 = linear * right
                q1 = 1 - q0 - q2
                first = (value - t[k - 2]) / (t[k + 1] - t[k - 2])
                second = (value - t[k - 1]) / (t[k + 2] - t[k - 1])
                third = (value - t[k]) / (t[k + 3] - t[k])
                b0 = q0 * (1 - first)
                b1 = q0 * first + q1 * (1 - second)
                b2 = q1 * second + q2 * (1 - third)
                b3 = q2 * third
            for j in range(size):
                out[j, i] = b0 * c[k - 3, j] + b1 * c[k - 2, j] + b2 * c[k - 1, j] + b3 * c[k, j]


BASES: dict[str, type[Basis]] = {"ns": NaturalSplines, "poly": Polynomials}
