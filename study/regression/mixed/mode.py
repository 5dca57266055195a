"""The conditional mode of the effects: the u that maximises Σ log p(yᵢ | ηᵢ) − |u|² / 2, for η = Xβ + ZΛu.

Newton's method finds it (penalised iteratively reweighted least squares), in lanes. Shapes are as in `factor`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.jit import kernel, named
from study.jit.lanes import LANES, add, load, spread, store
from study.jit.vectors import TILE, Floats, Integers, copy, dot
from study.regression.families.family import Family
from study.regression.families.links import Link, misrecorded
from study.regression.likelihood.rows import OFFSET, TRIALS, WEIGHT, X, Y
from study.regression.mixed.factor import cross_products, factorise, solve
from study.regression.mixed.products import times_roots, to_effects, to_rows
from study.regression.mixed.structure import Structure
from study.regression.sample import Sample

# A row's derivatives: by η, less the second by η, by η and each of the `Terms`' a and b, and by a and b alone.
SLOPE, CURVATURE, CROSS_A, CROSS_B, BY_A, BY_B = range(6)

_STEPS = 100
_PART = 2048  # rows, whose derivatives fit in the cache
_ROUNDING = 1e-11  # of the objective, as a share of it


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
class Rows:
    """One replicate's sorted rows, bound to their family. `theta` (d, LANES) is on the centred scale, and only its
    intercept, slopes, thresholds and auxiliary parameter are read."""

    kernel: Callable[..., tuple[Floats, Floats]]
    rows: Floats
    strata: Integers  # (n,)
    slopes: slice
    slots: Integers
    fixed: Floats
    recorded: tuple[float, ...]

    @cached_property
    def parts(self) -> list[tuple[slice, "Rows"]]:
        """The same rows, a few at a time."""
        spans = [slice(first, first + _PART) for first in range(0, self.strata.size, _PART)]
        return [(own, replace(self, rows=self.rows[:, own].copy(), strata=self.strata[own])) for own in spans]

    def predictor(self, theta: Floats) -> Floats:
        """offset + xᵀβ (n, LANES), without the intercept."""
        return self.rows[X:].T @ theta[self.slopes] + self.rows[OFFSET, :, None]

    def derivatives(self, theta: Floats, eta: Floats, count: int = 2) -> tuple[Floats, Floats]:
        """The log-likelihood (LANES,), and each row's first `count` derivatives from `SLOPE` on (count, n, LANES)."""
        return self.at(theta)(eta, count)

    def at(self, theta: Floats) -> Callable[[Floats, int], tuple[Floats, Floats]]:
        """`derivatives` for one theta."""
        pairs = np.where(self.slots[..., None] >= 0, theta[self.slots], self.fixed[..., None])
        return partial(self.kernel, self.rows, self.strata, pairs, self.recorded)

    def by_slot(self, values: Floats, size: int) -> Floats:
        """Rows' derivatives by a and by b (2, n, LANES), summed into those by theta (size, LANES)."""
        return _by_slot(values, self.strata, self.slots, size)


@kernel
def _by_slot(values: Floats, strata: Integers, slots: Integers, size: int) -> Floats:
    out = np.zeros((size, LANES))
    for side in range(2):
        for i in range(strata.size):
            if slots[strata[i], side] >= 0:
                add(out, slots[strata[i], side], load(values, side * strata.size + i))
    return out


def rows_of(sample: Sample, r: int) -> Rows:
    """For a family that has `terms`. An ordinal outcome under `recorded` has none."""
    model = sample.model
    assert model.recorded is None or not model.family.has_thresholds
    rows = np.ascontiguousarray(sample.rows[:, sample.table.starts[r] : sample.table.starts[r + 1]])
    strata = rows[Y].astype(np.int64) if model.family.has_thresholds else np.zeros(rows.shape[1], np.int64)
    recorded = tuple((np.eye(2) if model.recorded is None else model.recorded).ravel().tolist())
    own = _row_kernel(model.family, model.link, model.recorded is not None)
    return Rows(own, rows, strata, model.parameters.slopes, *model.parameters.slots(), recorded)


class Mode(NamedTuple):
    """Laplace's approximation of the marginal log-likelihood is value − `log_determinant` / 2."""

    u: Floats  # (q, LANES); the effects are Λu
    value: Floats  # (LANES,): the log-likelihood less |u|² / 2; −inf where no mode was found
    eta: Floats  # (n, LANES), without the intercept
    derivatives: Floats  # (2, n, LANES): each row's SLOPE and CURVATURE
    products: Floats  # ZᵀWZ, where W is the CURVATURE
    factor: Floats


@kernel
def _step_back(u: Floats, step: Floats, value: Floats, best: Floats, is_lost: NDArray[np.bool_], count: int) -> bool:
    """Take |u|² / 2 from the value. If that leaves some lanes below their best, undo half of their steps, and say so.
    A lane that is impossible at the start is lost."""
    has_fallen = False
    for lane in range(LANES):
        value[lane] -= dot(u[:, lane], u[:, lane]) / 2
        is_lost[lane] |= count == 0 and not abs(value[lane]) < np.inf
        if not (is_lost[lane] or value[lane] >= best[lane] - _ROUNDING * abs(best[lane]) or count == _STEPS - 1):
            has_fallen = True
            for j in range(u.shape[0]):
                step[j, lane] /= 2
                u[j, lane] -= step[j, lane]
    return has_fallen


@kernel
def _lengths(step: Floats, is_lost: NDArray[np.bool_]) -> Floats:
    """The greatest size (LANES,) of a step's entries, or NaN. A lost lane's step is set to 0."""
    out = np.zeros(LANES)
    for j in range(step.shape[0]):
        for lane in range(LANES):
            step[j, lane] = 0.0 if is_lost[lane] else step[j, lane]
            out[lane] = np.maximum(out[lane], abs(step[j, lane]))
    return out


def find_mode(
    structure: Structure, rows: Rows, theta: Floats, roots: Floats, start: Floats | None = None, within: float = 1e-9
) -> Mode:
    """For a structure without a border. It stops when no u is to move by `within` of its prior SD.

    A step that loses is halved. Where the curvature is not positive definite, rows of negative curvature count as flat.
    """
    fixed, derivatives_at = rows.predictor(theta), rows.at(theta)
    u = np.zeros((structure.effects, LANES)) if start is None else start
    step, best, is_lost = np.zeros_like(u), np.full(LANES, -np.inf), np.zeros(LANES, bool)
    for count in range(_STEPS):
        eta = to_rows(structure, times_roots(structure, roots, u, False))
        eta += fixed
        value, derivatives = derivatives_at(eta, 2)
        if _step_back(u, step, value, best, is_lost, count):
            continue
        products = cross_products(structure, derivatives[CURVATURE])
        factor = factorise(structure, products, roots)
        gradient = times_roots(structure, roots, to_effects(structure, derivatives[SLOPE]), True) - u
        step = solve(structure, factor, gradient.copy())
        lengths = _lengths(step, is_lost)
        if np.isnan(longest := lengths.max()):
            is_bent = np.isnan(lengths)
            safe = factorise(structure, cross_products(structure, np.maximum(derivatives[CURVATURE], 0)), roots)
            step[:, is_bent] = solve(structure, safe, gradient)[:, is_bent]
            is_lost |= is_bent & ~(_lengths(step, is_lost) > within)
        if longest < within or count == _STEPS - 1:
            break
        u, best = u + step, value
    return Mode(u, np.where((lengths < within) & ~is_lost, value, -np.inf), eta, derivatives, products, factor)
