"""The design of a sample, and the one design variance.

An estimate's error is about the sum of its rows' influences. Let z_hi be their total in cluster i of stratum h, which
has n_h clusters. The variance of the sum is

    Σ_h n_h / (n_h − 1) Σ_i (z_hi − z̄_h)²,

as in R's `survey`. A sampled row that is not used, such as a nonrespondent's, has the influence 0 and still counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from study.jit import kernel
from study.jit.sums import weighted_sums
from study.jit.vectors import Floats, Integers, dot

_BY_ROW = ("clusters", "strata", "frequencies", "inclusion", "unit_sizes")


@dataclass(frozen=True)
class Assignment:
    """Groups whose sizes an `assign` fixes at these shares of the rows or, if `of_units`, of the clusters.

    Where it assigns units within the clusters, `sizes` counts the rows of each row's unit.
    """

    variable: str
    groups: Integers
    shares: Floats
    of_units: bool
    sizes: Floats | None = None

    def part(self, rows: slice) -> "Assignment":
        return replace(self, groups=self.groups[rows], sizes=None if self.sizes is None else self.sizes[rows])


@dataclass(frozen=True)
class SurveyDesign:
    """A block of samples, in which replicate r has the rows starts[r] to starts[r + 1]. Each array has a value a row.

    `clusters` labels the primary sampling units; without it, each row is one. `strata` numbers the strata from 0.
    A row counts `frequencies` times: with 0 it is no part of the sample. `inclusion` is its chance of being sampled,
    of which only ratios have meaning if the population is infinite. A finite one is `fixed` (a file) or `redrawn` from
    a process. `weights_by_design` says that estimates are weighted by 1 / inclusion. `unit_sizes` counts the rows of
    the row's unit, sampled or not. `may_cluster` says that a user's function makes the rows, in clusters of its own.
    """

    starts: Integers
    clusters: Floats | None = None
    strata: Integers | None = None
    frequencies: Floats | None = None
    inclusion: Floats | None = None
    unit_sizes: Floats | None = None
    assignments: tuple[Assignment, ...] = ()
    population: Literal["infinite", "fixed", "redrawn"] = "infinite"
    weights_by_design: bool = False
    may_cluster: bool = False

    def part(self, first: int, last: int) -> "SurveyDesign":
        """Replicates first to last - 1."""
        rows = slice(self.starts[first], self.starts[last])
        arrays = {name: own[rows] for name in _BY_ROW if (own := getattr(self, name)) is not None}
        assignments = tuple(each.part(rows) for each in self.assignments)
        return replace(self, starts=self.starts[first : last + 1] - rows.start, assignments=assignments, **arrays)

    @cached_property
    def _units(self) -> Integers | None:
        """Each row's cluster, numbered on through the replicates."""
        return None if self.clusters is None else number_groups(self.starts, [self.clusters])

    @cached_property
    def unit_starts(self) -> Integers:
        """Where each replicate's sampling units start, and where the last ends (R + 1,)."""
        return self.starts if self._units is None else first_groups(self.starts, self._units)

    def _by_unit(self, values: NDArray) -> NDArray:
        """A value that all rows of a cluster share, for each unit."""
        if self._units is None:
            return values
        out = np.empty(self.unit_starts[-1], values.dtype)
        out[self._units] = values
        return out

    def _totals(self, values: Floats) -> Floats:
        """Rows' values (k, rows) summed in each unit (k, units)."""
        if self._units is None:
            return np.ascontiguousarray(values)
        return np.array([np.bincount(self._units, each, self.unit_starts[-1]) for each in values], np.float64)

    @cached_property
    def counts(self) -> Floats:
        """How many times each unit was observed: a row as often as its frequency, and a cluster once."""
        if self.frequencies is None:
            return np.ones(self.unit_starts[-1])
        return self.frequencies if self._units is None else 1.0 * (self._totals(self.frequencies[None])[0] > 0)

    @cached_property
    def unit_counts(self) -> Floats:
        """The number of sampling units in each replicate (R,)."""
        return self.sums(self.counts[None])[0]

    @cached_property
    def _cells(self) -> tuple[Integers, int]:
        """Each unit's stratum, numbered on through the replicates, and how many numbers a replicate takes."""
        owners = _owners(self.unit_starts)
        if self.strata is None:
            return owners, 1
        count = int(self.strata.max(initial=0)) + 1
        return owners * count + self._by_unit(self.strata), count

    def _by_stratum(self, values: Floats) -> Floats:
        """Units' values summed in each stratum (R, H)."""
        cells, count = self._cells
        return np.bincount(cells, values, (self.starts.size - 1) * count).astype(np.float64).reshape(-1, count)

    @cached_property
    def _sizes(self) -> Floats:
        return self._by_stratum(self.counts)

    def sums(self, values: Floats) -> Floats:
        """Units' values (k, units) summed in each replicate (k, R)."""
        return weighted_sums(np.ascontiguousarray(values), np.ones(values.shape[1]), self.unit_starts)

    def _counts_with(self, rows: NDArray[np.bool_]) -> Floats:
        return self.counts * (self._totals(rows[None].astype(np.float64))[0] > 0)

    def count_units(self, rows: NDArray[np.bool_]) -> Floats:
        """The number of sampling units (R,) that hold one of these rows."""
        return self.sums(self._counts_with(rows)[None])[0]

    def degrees_of_freedom(self, used: NDArray[np.bool_] | None = None) -> Floats:
        """Units less strata (R,), among those that hold a used row, as R's `degf` of a subset."""
        sizes = self._sizes if used is None else self._by_stratum(self._counts_with(used))
        return np.maximum(sizes - 1, 0).sum(axis=1)

    def residuals(self, influence: Floats, between: float | None = None) -> Floats:
        """From rows' influences (k, rows) to units' residuals (k, units), whose outer products sum to the variance.

        The part `between` of the variance between strata is left in: 0 where the design fixes their weight, and 1 for
        White's uncentred sum of squares. A redrawn population's strata vary in size, and design weights follow them.
        That leaves n_h / N_h of it (Korn and Graubard 1998), which is the default there.
        """
        if between == 1 and self.frequencies is None:
            return self._totals(influence)
        sizes = self._sizes
        left = np.full(sizes.shape, between or 0.0)
        if between is None and self.strata is not None and self.weights_by_design and self.population == "redrawn":
            assert self.inclusion is not None
            left = sizes / np.maximum(self._by_stratum(self.counts / self._by_unit(self.inclusion)), 1)
        return _centre(self._totals(influence), self._cells[0], self.counts, sizes.ravel(), left.ravel())

    def variance(self, which: Integers, influence: Floats, between: float | None = None) -> Floats:
        """The covariance (M, k, k) of the sums of rows' influences (k, rows), in the replicates `which`."""
        return _outer_sums(self.residuals(influence, between), self.unit_starts, which)

    def balanced(self, influence: Floats) -> Floats:
        """Rows' influences (k, rows) less what groups of fixed size take from their sum's variance.

        Rounding a group's size at random, with the fraction f, leaves the part c = Σ f (1 − f) / size of the variance
        between the groups: exactly for two groups, and at most for more. So a member loses 1 − √c of its group's mean.
        """
        owners, lost = _owners(self.starts), 0
        for each in self.assignments:
            members = np.ones(owners.size) if each.sizes is None else 1 / each.sizes
            if each.of_units and self._units is not None:
                members = 1 / np.bincount(self._units)[self._units]
            cells = owners * each.shares.size + each.groups
            exact = np.outer(np.rint(np.bincount(owners, members, self.starts.size - 1)), each.shares[each.shares > 0])
            left = np.minimum((exact % 1 * (1 - exact % 1) / exact).sum(axis=1), 1)
            pulls = members * (1 - np.sqrt(left))[owners] / np.bincount(cells, members)[cells]
            influence = influence - pulls * np.array([np.bincount(cells, row)[cells] for row in influence])
            lost += exact.shape[1] - 1 if each.of_units or self._units is None else 0
        if not lost:
            return influence
        df = self.degrees_of_freedom()
        return influence * np.sqrt(df / np.maximum(df - lost, 1))[owners]

    def finite_correction(self, influence: Floats, uncalibrated: Floats, truth: Floats) -> Floats:
        """The variance about a finite population's own value, over that about the process's (k, R).

        Each argument is (k, rows). `truth` is a row's influence on the population's value, over its chance π of being
        sampled, and 0 where that is not observed. With z and t the units' residuals, the variance is

            Σ (1 − π) z² + Σ π (z − t)² + max(Σ π t (z − t), 0).

        The first term is R's, and is all of it where a census would give the truth itself. The others are the error
        that a census would keep, as from nonresponse (Shao and Steel 1999); the last is that of the unobserved rows.
        """
        assert self.inclusion is not None
        chances = self._by_unit(self.inclusion)
        # Design weights follow the strata's sizes as the truth does, so the two differ between strata as within them.
        between = float(self.weights_by_design)
        within, z = (self.residuals(influence, own) for own in (0.0, between))
        t, plain = (self.residuals(each, between) for each in (truth, uncalibrated))
        whole_truth = self.residuals(truth, 1.0) if self.population == "redrawn" and self.strata is not None else t
        variance = self.sums((1 - chances) * within**2 + chances * (z - whole_truth) ** 2)
        variance += np.maximum(self.sums(chances * t * (plain - t)), 0)
        whole = self.sums(self.residuals(influence) ** 2)
        return np.divide(variance, whole, np.ones_like(whole), where=whole > 0)


def collapse_strata(sizes: Integers) -> Integers:
    """Each stratum's number for the variance. One with a single unit shows no spread of its own, so it joins its
    neighbours in order until they have two, which can only overstate the variance (Cochran 1977, section 5A.12)."""
    numbers, number, held = np.zeros(sizes.size, np.int64), 0, 0
    for h, size in enumerate(sizes.tolist()):
        numbers[h] = number
        held += size
        if held > 1:
            number, held = number + 1, 0
    return np.minimum(numbers, max(number - 1, 0))


def _owners(starts: Integers) -> Integers:
    return np.arange(starts.size - 1).repeat(np.diff(starts))


def number_groups(starts: Integers, columns: Sequence[Floats]) -> Integers:
    """Number the combinations of these columns in sorted order, and on through the replicates."""
    codes = _owners(starts)
    for column in columns:
        moves, steps = np.diff(codes, prepend=codes[:1]), np.diff(column, prepend=column[:1])
        if ((moves > 0) | ((moves == 0) & (steps >= 0))).all():  # in order already, as a process's units are
            codes = np.cumsum((moves > 0) | (steps > 0))
        else:
            distinct, own = np.unique(column, return_inverse=True)
            codes = np.unique(codes * distinct.size + own, return_inverse=True)[1]
    return codes


def first_groups(starts: Integers, codes: Integers) -> Integers:
    """Where each replicate's groups start among `number_groups`, and where the last ends (R + 1,)."""
    return np.concatenate([[0], np.maximum.accumulate(codes) + 1])[starts]


@kernel
def _centre(totals: Floats, cells: Integers, counts: Floats, sizes: Floats, left: Floats) -> Floats:
    """√((n − c) / (n − 1)) (z − z̄) + √c z̄ for totals z (k, units), in strata of n units that keep the part c.

    A unit observed f times stands for f equal ones, so its residual is √f times one of theirs.
    """
    out, sums = np.empty_like(totals), np.empty(sizes.size)
    own, shared = np.zeros(cells.size), np.zeros(cells.size)  # the multiples of a unit's total and of its stratum's
    for i in range(cells.size):
        size, part, root = sizes[cells[i]], left[cells[i]], np.sqrt(counts[i])
        if root > 0:
            scale = 1.0 if part == 1 else np.sqrt((size - part) / (size - 1))
            own[i], shared[i] = scale / root, (np.sqrt(part) - scale) * root / size
    for j in range(totals.shape[0]):
        total, residual, running = totals[j], out[j], 0.0
        sums[:] = 0.0
        for i in range(cells.size):
            running += total[i]
            if i + 1 == cells.size or cells[i + 1] != cells[i]:
                sums[cells[i]] += running
                running = 0.0
        for i in range(cells.size):
            residual[i] = own[i] * total[i] + shared[i] * sums[cells[i]] if counts[i] > 0 else 0.0
    return out


@kernel
def _outer_sums(residuals: Floats, starts: Integers, which: Integers) -> Floats:
    """Σ z zᵀ (M, k, k) over the units of each replicate in `which`, for z (k, units)."""
    out = np.empty((which.size, residuals.shape[0], residuals.shape[0]))
    for m in range(which.size):
        first, last = starts[which[m]], starts[which[m] + 1]
        for j in range(residuals.shape[0]):
            for k in range(j + 1):
                out[m, j, k] = out[m, k, j] = dot(residuals[j, first:last], residuals[k, first:last])
    return out
