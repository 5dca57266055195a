"""One replicate's rows, bound to their model: the log-likelihood and its derivatives at any η, in lanes."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np

from study.jit import kernel, named
from study.jit.lanes import LANES, add, load, spread, store
from study.jit.vectors import TILE, Floats, Integers, copy
from study.regression.distributional import density as symbols
from study.regression.distributional.model import DistributionalModel
from study.regression.families.family import Family
from study.regression.families.links import Link, misrecorded
from study.regression.likelihood.rows import OFFSET, TRIALS, WEIGHT, X, Y
from study.regression.sample import Sample
from study.symbolic.elementwise import Elementwise
from study.symbolic.program import inputs_of
from study.symbolic.terms import BY_ROW, EFFECT, ZERO, Term, derivatives, leaf, substitute, times

# A row's derivatives: by η, less the second by η, by η and each of its other inputs, and by each of those alone.
# A family's `Terms` have two such inputs, a and b.
SLOPE, CURVATURE, CROSS_A, CROSS_B, BY_A, BY_B = range(6)

_PART = 2048  # rows, whose derivatives fit in the cache
_WEIGHT = leaf("weight", 0, BY_ROW)

AtEta = Callable[[Floats, int], tuple[Floats, Floats]]


@cache
def _row_kernel(family: Family, link: Link, is_recorded: bool) -> Callable[..., tuple[Floats, Floats]]:
    link = misrecorded(link) if is_recorded else link
    assert family.terms is not None
    terms = family.terms(link, f"{family.name}_{link.name}")
    shared, value, slopes, (along_a, along_b) = terms.shared, terms.value, terms.slopes, terms.direction

    @kernel
    @named(terms.tag)
    def row_derivatives(rows: Floats, strata: Integers, pairs: Floats, recorded: Any, eta: Floats, count: int) -> Any:
        """The log-likelihood (LANES,) and the first `count` weighted derivatives (count, n, LANES) at η, given each
        stratum's a and b (strata, 2, LANES)."""
        n, known = eta.shape[0], np.empty((pairs.shape[0], 2, LANES))
        for k in range(pairs.shape[0]):
            for lane in range(LANES):
                known[k, 0, lane], known[k, 1, lane] = shared(pairs[k, 0, lane], pairs[k, 1, lane])
        total, out, work = np.zeros((1, LANES)), np.empty((count, n * LANES)), np.empty((7, TILE))
        flat, step = work.reshape(-1), TILE // LANES  # one array at fixed distances, so that the loop vectorises
        for first in range(0, n, step):
            size = min(step, n - first)
            for i in range(size):
                k, own = 2 * strata[first + i], load(eta, first + i)
                store(work, i, load(pairs, k) + own * along_a)
                store(work, step + i, load(pairs, k + 1) + own * along_b if along_b else load(pairs, k + 1))
                store(work, 2 * step + i, load(known, k))
                store(work, 3 * step + i, load(known, k + 1))
                store(work, 4 * step + i, spread(rows[Y, first + i]))
                store(work, 5 * step + i, spread(rows[TRIALS, first + i]))
                store(work, 6 * step + i, spread(rows[WEIGHT, first + i]))
            for i in range(size * LANES):
                a, b, s, t = flat[i], flat[TILE + i], flat[2 * TILE + i], flat[3 * TILE + i]
                y, trials, w = flat[4 * TILE + i], flat[5 * TILE + i], flat[6 * TILE + i]
                by_a, by_b, aa, ab, bb = slopes(y, trials, a, b, s, t, recorded)
                cross_a, cross_b = w * (along_a * aa + along_b * ab), w * (along_a * ab + along_b * bb)
                flat[i] = w * (along_a * by_a + along_b * by_b)
                flat[TILE + i] = -(along_a * cross_a + along_b * cross_b)
                flat[2 * TILE + i], flat[3 * TILE + i] = cross_a, cross_b
                flat[4 * TILE + i], flat[5 * TILE + i] = w * by_a, w * by_b
                flat[6 * TILE + i] = w * value(y, trials, a, b, s, t, recorded)
            for j in range(count):
                copy(out[j, first * LANES : (first + size) * LANES], work[j])
            for i in range(size):
                add(total, 0, load(work, 6 * step + i))
        return total[0], out.reshape(count, n, LANES)

    return row_derivatives


@dataclass(frozen=True)
class Rows(ABC):
    """`rows` are sorted, as in `likelihood.rows`, and their columns have the coefficients theta[slopes]. `theta`
    (d, LANES) is on the centred scale, and its groups' SDs and correlations are not read."""

    rows: Floats
    slopes: slice | Integers
    inputs: int  # of a row's likelihood, beside η

    @abstractmethod
    def only(self, some: slice | Integers) -> Self: ...

    @abstractmethod
    def at(self, theta: Floats) -> AtEta:
        """`derivatives` for one theta."""

    @abstractmethod
    def by_slot(self, values: Floats, size: int) -> Floats:
        """Rows' derivatives by their inputs (inputs, n, LANES), summed into those by theta (size, LANES)."""

    @cached_property
    def parts(self) -> list[tuple[slice, Self]]:
        """The same rows, a few at a time."""
        spans = [slice(first, first + _PART) for first in range(0, self.rows.shape[1], _PART)]
        return [(own, self.only(own)) for own in spans]

    def predictor(self, theta: Floats) -> Floats:
        """offset + xᵀβ (n, LANES)."""
        return self.rows[X:].T @ theta[self.slopes] + self.rows[OFFSET, :, None]

    def derivatives(self, theta: Floats, eta: Floats, count: int = 2) -> tuple[Floats, Floats]:
        """The log-likelihood (LANES,), and each row's first `count` derivatives from `SLOPE` on (count, n, LANES)."""
        return self.at(theta)(eta, count)


@dataclass(frozen=True)
class FamilyRows(Rows):
    """Through a family's `Terms`, whose a and b hold the intercept."""

    kernel: Callable[..., tuple[Floats, Floats]]
    strata: Integers  # (n,)
    slots: Integers
    fixed: Floats
    recorded: tuple[float, ...]

    def only(self, some: slice | Integers) -> Self:
        return replace(self, rows=self.rows[:, some].copy(), strata=self.strata[some])

    def pairs(self, theta: Floats) -> Floats:
        """Each stratum's a and b, less η (strata, 2, N)."""
        return np.where(self.slots[..., None] >= 0, theta[self.slots], self.fixed[..., None])

    def at(self, theta: Floats) -> AtEta:
        return partial(self.kernel, self.rows, self.strata, self.pairs(theta), self.recorded)

    def by_slot(self, values: Floats, size: int) -> Floats:
        return _by_slot(values, self.strata, self.slots, size)


@cache
def _weighted_derivatives(density: Term, others: tuple[int, ...]) -> list[Term]:
    """The density and then its derivatives from `SLOPE` on, where `EFFECT` is η."""
    (_, _, scalars, predictors), forms = inputs_of([density])
    inputs = {leaf("cut", k, each.varies): each for k, each in enumerate(scalars + predictors)}
    value = substitute(density, {each: stand_in for stand_in, each in inputs.items()})
    (slope,) = derivatives([value], EFFECT)
    by_input = [(forms[each], derivatives([slope, value], stand_in)) for stand_in, each in inputs.items()]
    terms = [value, slope, -derivatives([slope], EFFECT)[0]]
    for k, unknown in itertools.product(range(2), map(symbols.unknown, others)):
        terms.append(sum((times(form.get(unknown, ZERO), pair[k]) for form, pair in by_input), ZERO))
    return [_WEIGHT * substitute(term, inputs) for term in terms]


@dataclass(frozen=True)
class CompiledRows(Rows):
    """Through a model's log density, for any number of lanes. The intercept has a column, and a row's inputs are the
    `others` among the parameters. `data` has the values of the density's leaves."""

    model: DistributionalModel
    others: Integers
    terms: list[Term]
    data: Mapping[Term, Floats]

    def only(self, some: slice | Integers) -> Self:
        return replace(self, rows=self.rows[:, some], data={term: own[some] for term, own in self.data.items()})

    @cached_property
    def _loops(self) -> Callable[[int], Elementwise]:
        terms, data, rows = self.terms, self.data, self.rows.shape[1]
        return cache(lambda count: Elementwise(terms[: 1 + count], data, rows))

    def loop(self, theta: Floats, count: int) -> Callable[[Floats], Floats]:
        """From η (n, N) to each row's log-likelihood and its first `count` derivatives, (1 + count, n, N)."""
        return self._loops(count).at(theta)

    def at(self, theta: Floats) -> AtEta:
        loops: dict[int, Callable[[Floats], Floats]] = {}

        def found(eta: Floats, count: int) -> tuple[Floats, Floats]:
            size = 2 if count <= 2 else len(self.terms) - 1
            loops[size] = loops.get(size) or self.loop(theta, size)
            out = loops[size](eta)
            return out[0].sum(axis=0), out[1 : 1 + count]

        return found

    def by_slot(self, values: Floats, size: int) -> Floats:
        out = np.zeros((size, values.shape[2]))
        out[self.others] = values.sum(axis=1)
        return out


@kernel
def _by_slot(values: Floats, strata: Integers, slots: Integers, size: int) -> Floats:
    out = np.zeros((size, LANES))
    for side in range(2):
        for i in range(strata.size):
            if slots[strata[i], side] >= 0:
                add(out, slots[strata[i], side], load(values, side * strata.size + i))
    return out


def _compiled_rows(model: DistributionalModel, sample: Sample, r: int) -> CompiledRows:
    own, main = slice(*sample.table.starts[r : r + 2]), model.parameters.places[0]
    table, order = sample.table.part(r, r + 1), sample.sorted(np.arange(sample.table.rows))[own] - own.start
    rows, has_intercept = sample.rows[:, own], int(main.predictor.has_intercept)
    slopes = np.r_[:has_intercept, main.slopes].astype(np.int64)
    others = np.delete(np.arange(model.parameters.sds.start), slopes)
    held = dict.fromkeys([symbols.OFFSET, *map(symbols.unknown, slopes.tolist())], ZERO)
    terms = _weighted_derivatives(substitute(model.density_given_effects, held), tuple(others.tolist()))
    data = model.density_data(table, rows, order) | {_WEIGHT: rows[WEIGHT]}
    columns = np.vstack([rows[:X], np.ones((has_intercept, table.rows)), rows[X:][main.columns]])
    return CompiledRows(columns, slopes, others.size, model, others, terms, data)


def rows_of(sample: Sample, r: int) -> Rows:
    """An ordinal outcome under `recorded` has none."""
    model = sample.model
    if isinstance(model, DistributionalModel):
        return _compiled_rows(model, sample, r)
    assert model.recorded is None or not model.family.has_thresholds
    rows = np.ascontiguousarray(sample.rows[:, sample.table.starts[r] : sample.table.starts[r + 1]])
    strata = rows[Y].astype(np.int64) if model.family.has_thresholds else np.zeros(rows.shape[1], np.int64)
    recorded = tuple((np.eye(2) if model.recorded is None else model.recorded).ravel().tolist())
    own = _row_kernel(model.family, model.link, model.recorded is not None)
    return FamilyRows(rows, model.parameters.slopes, 2, own, strata, *model.parameters.slots(), recorded)
