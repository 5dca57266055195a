"""A block's rows bound to their family: what the engines evaluate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from study.inference.likelihood import Density, Derivatives, Likelihood
from study.jit.vectors import Floats, Integers
from study.regression.families.family import Family
from study.regression.families.links import Link, misrecorded
from study.regression.likelihood.logistic import logistic_over_draws, logistic_over_rows
from study.regression.likelihood.recorded import sum_recorded
from study.regression.likelihood.rows import OFFSET, WEIGHT, X, every_nth
from study.regression.likelihood.series import ORDER, logistic_series
from study.regression.likelihood.subsample import predictor_variances, thin
from study.regression.likelihood.sums import Layout, Sums, bound_normals, sum_terms
from study.regression.likelihood.taylor import add_quadratic, cubic, linear_likelihood, mend_gaps

_NO_SCORES = np.empty((0, 0))
_SINGLE_PRECISION = 2e5  # the rows' total weight; each unit may be rounded the same way, by up to 2e-7
_MANY = 64  # draws, from which on the inner loop is better run over them than over rows
_FIRM = 0.2  # the largest variance of a threshold or a row's predictor over which a cubic is worth a try
_CLEAR = 14.0  # SDs of a row's xᵀβ or of the intercept, so at least 7 of their sum
_FEW = 120  # rows, which are seldom as firm as that
_FIRST = np.zeros(1, np.int64)


@cache
def family_sums(family: Family, link: Link, is_recorded: bool) -> Sums:
    if is_recorded and family.has_thresholds:
        return sum_recorded(link)
    link = misrecorded(link) if is_recorded else link
    assert family.terms is not None
    return sum_terms(family.terms(link, f"{family.name}_{link.name}"))


def _cubic_work(n: int, p: int, d: int, draws: int, is_logistic: bool) -> float:
    """Roughly how many rows could be evaluated at every draw in the time that making and using a cubic takes."""
    if is_logistic:
        return math.comb(p + ORDER, p) * (n / draws + 1) / 4
    return d * (3 + p * p / 30) * n / draws + d**3 / 200


@dataclass(frozen=True)
class RowLikelihood(Likelihood):
    """Independent rows, with a segment for each replicate. `is_logistic` allows the `logistic` kernels.

    There are `predictor_bounds` where the link lets a mean leave its range. Any one row may then rule a draw
    out, so none can be skipped unless all lie far inside.
    """

    sums: Sums
    rows: Floats
    bounds: Integers
    layout: Layout
    is_logistic: bool = False
    predictor_bounds: tuple[float, float] | None = None
    is_linear: bool = False
    is_recorded: bool = False

    def derivatives(self, which: Integers, theta: Floats, rough: bool = False) -> Derivatives:
        return self.sums.derivatives(self.rows, self.bounds, self.layout, which, theta, _NO_SCORES)

    def scores(self, which: Integers, theta: Floats) -> Floats:
        """The weighted gradient of each sorted row (d, total), which is 0 outside the replicates `which`."""
        scores = np.zeros((theta.shape[1], self.rows.shape[1]))
        self.sums.derivatives(self.rows, self.bounds, self.layout, which, theta, scores)
        return scores

    def at(self, r: int, draws: Floats) -> Floats:
        total = self.sums.over_draws if draws.shape[1] >= _MANY else self.sums.over_rows
        return total(self.rows, self.bounds[r], self.layout, draws)

    def gradients(self, r: int, draws: Floats) -> Floats:
        assert self.sums.gradients is not None
        return self.sums.gradients(self.rows, self.bounds[r], self.layout, draws)

    def bound_normals(self, r: int, draws: Floats) -> Floats:
        assert self.predictor_bounds is not None
        return bound_normals(self.rows, self.bounds[r], self.layout, draws, *self.predictor_bounds)

    def pointwise(self, r: int, draws: Floats) -> Floats:
        """Each sorted row's log-likelihood (rows, N)."""
        edges = self.bounds[r]
        rows = range(edges[0], edges[-1])
        return np.array([self.sums.over_draws(self.rows, edges.clip(i, i + 1), self.layout, draws) for i in rows])

    def shortcuts(
        self, r: int, centre: Floats, known: Derivatives, draws: int, key: int, number: int
    ) -> Iterator[Density]:
        """A cubic where that is the cheaper, subsamples of the rows, then all of them in single precision.

        A linear model needs none of them. In others the orders beyond the second sum to O((p + 1)^1.5 / √n), and m rows
        estimate them to 1 / √m of that, so m falls as n grows.
        """
        edges = self.bounds[r]
        if self.is_linear:
            yield partial(linear_likelihood, self.rows[WEIGHT, edges[0] : edges[-1]], centre, known)
            return
        n, p, quick = int(edges[-1] - edges[0]), self.rows.shape[0] - X, self._is_quick[r]
        size = max(3 * edges.size, int((2.5 if quick else 1.0) * (p + 1) ** 2.5 * draws / n))
        tries_cubic = n > _FEW and not self.is_recorded and _cubic_work(n, p, centre.size, draws, quick) < min(size, n)
        if tries_cubic or size < 0.6 * n:
            variances, loosest = predictor_variances(self.rows, edges, self.layout, centre, known[2])
            if self.predictor_bounds and not self._room(r, centre, *self.predictor_bounds) > _CLEAR * math.sqrt(
                loosest
            ):
                return
            if tries_cubic and loosest < _FIRM:
                series = partial(logistic_series, self.rows, edges, self.layout, centre, known[0][0])
                yield series if quick else self._cubic(r, centre, known)
            while size < 0.6 * variances.size:
                rows, bounds = thin(self.rows, edges, variances, p, size, key, number)
                few = RowLikelihood(self.sums, rows, bounds, self.layout, quick)
                yield partial(few._corrected, centre, known, few.derivatives(_FIRST, centre[None]))
                size *= 3
        if quick:
            yield partial(self.quickly_at, r)

    def _room(self, r: int, centre: Floats, low: float, high: float) -> float:
        """How near any row's predictor comes to its bounds."""
        rows, slope = self.rows[:, self.bounds[r, 0] : self.bounds[r, -1]], self.layout[0]
        eta = rows[OFFSET] + centre[:slope].sum() + centre[slope : slope + len(rows) - X] @ rows[X:]
        return min(eta.min() - low, high - eta.max())

    def _cubic(self, r: int, centre: Floats, known: Derivatives) -> Density:
        """The third-order expansion. Its third derivatives are differences of Hessians, 0.001 SDs apart."""
        steps = 1e-3 / np.sqrt(-known[2][0].diagonal())
        thirds = (self.derivatives(np.full(steps.size, r), centre + np.diag(steps))[2] - known[2]) / steps[
            :, None, None
        ]
        return lambda draws: mend_gaps(
            cubic(centre, known, thirds, draws), self.rows, self.bounds[r], self.layout[1], centre, draws
        )

    def coarse(self, which: Integers, step: int) -> "RowLikelihood | None":
        if self.is_linear or self.predictor_bounds:
            return None
        return RowLikelihood(self.sums, *every_nth(self.rows, self.bounds, which, step), self.layout)

    def checker(self, r: int) -> Density:
        return partial(self.quickly_at if self._is_quick[r] else self.at, r)

    @cached_property
    def _is_quick(self) -> list[bool]:
        """Whether each segment may be summed in single precision."""
        weights = (self.rows[WEIGHT, first:last] for first, last in self.bounds[:, [0, -1]].tolist())
        return [self.is_logistic and weight.sum() <= _SINGLE_PRECISION for weight in weights]

    def quickly_at(self, r: int, draws: Floats) -> Floats:
        """`at`, in single precision where the model and the draws' range allow it."""
        if not self.is_logistic:
            return self.at(r, draws)
        total = logistic_over_draws if draws.shape[1] >= _MANY else logistic_over_rows
        values = total(self.rows, self.bounds[r], self.layout, draws)
        if math.isnan(values.dot(values)):
            beyond = np.flatnonzero(np.isnan(values))
            values[beyond] = self.sums.over_draws(self.rows, self.bounds[r], self.layout, draws.take(beyond, axis=1))
        return values

    def _corrected(self, centre: Floats, known: Derivatives, own: Derivatives, draws: Floats) -> Floats:
        return add_quadratic(self.quickly_at(0, draws), draws, centre, known, own)
