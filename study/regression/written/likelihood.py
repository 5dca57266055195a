"""A written log-likelihood summed over rows, by kernels that call its compiled loops.

After the usual ones, `rows` holds a `Program`'s columns and then its factors. That class lays out the loops' array.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from study.inference.likelihood import Density, Derivatives
from study.jit import inline, kernel
from study.jit.vectors import TILE, Floats, Integers, add_combination, add_dots, copy, fill
from study.regression.likelihood.block import RowLikelihood
from study.regression.likelihood.rows import WEIGHT, X
from study.regression.likelihood.sums import Sums
from study.symbolic.compiling import call, compiled
from study.symbolic.operations import evaluate
from study.symbolic.program import program_of
from study.symbolic.terms import Term

# The loops' addresses; the sizes head, slots, scalars and columns; the constants; unknowns; starts; pairs.
Layout = tuple[Integers, tuple[int, int, int, int], Floats, Integers, Integers, Integers]


@inline
def _whole(size: int) -> int:
    """Loops run on to a multiple of 32, so that they have no scalar end and round every place alike."""
    return -(-size // 32) * 32


@kernel
def _over_draws(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
    """Σᵢ wᵢ f(rowᵢ, θ) at draws (d, N). Where that is not defined, θ is impossible."""
    loops, (head, count, scalars, columns), constants, unknowns, starts, _ = layout
    work = np.zeros(head + count * TILE)
    slots = work[head:].reshape(count, TILE)
    copy(work[: constants.size], constants)
    inputs = starts.size - 1
    gathered = np.ones((unknowns.size, TILE))
    factors = np.empty(unknowns.size)
    out = np.empty(draws.shape[1])
    for first in range(0, out.size, TILE):
        size = min(TILE, out.size - first)
        for e in range(unknowns.size):
            if unknowns[e] >= 0:
                copy(gathered[e, :size], draws[unknowns[e], first:])
        for j in range(scalars):
            copy(slots[j], gathered[j])
        fill(slots[inputs], 0.0)
        call(loops[0], work, _whole(size))
        for i in range(bounds[0], bounds[-1]):
            for c in range(columns):
                work[constants.size + c] = rows[X + c, i]
            work[constants.size + columns] = rows[WEIGHT, i]
            for j in range(scalars, inputs):
                for e in range(starts[j], starts[j + 1]):
                    factors[e] = rows[X + columns + e, i]
                predictor = slots[j, : _whole(size)]
                fill(predictor, 0.0)
                add_combination(predictor, factors[starts[j] : starts[j + 1]], gathered, starts[j], 0)
            call(loops[1], work, _whole(size))
        for r in range(size):
            out[first + r] = slots[inputs, r] if abs(slots[inputs, r]) < np.inf else -np.inf
    return out


@kernel
def _derivatives(
    rows: Floats, bounds: Integers, layout: Layout, segments: Integers, theta: Floats, scores: Floats
) -> Derivatives:
    """The same sum at theta (M, d), with its gradient Σ f′ⱼ xⱼ and its Hessian Σ f″ⱼₖ xⱼ xₖᵀ, for inputs xⱼᵀθ."""
    loops, (head, count, scalars, columns), constants, unknowns, starts, pairs = layout
    work = np.zeros(head + count * TILE)
    slots = work[head:].reshape(count, TILE)
    copy(work[: constants.size], constants)
    inputs = starts.size - 1
    value = inputs + columns + 1  # its slot, which the derivatives follow
    top = X + columns  # the first factor's row
    values = np.zeros(segments.size)
    gradients = np.zeros(theta.shape)
    hessians = np.zeros((segments.size, theta.shape[1], theta.shape[1]))
    point, sums, product = np.empty(unknowns.size), np.empty(unknowns.size), np.empty(TILE)
    for m in range(segments.size):
        for e in range(unknowns.size):
            point[e] = theta[m, unknowns[e]] if unknowns[e] >= 0 else 1.0
        copy(work[constants.size : constants.size + scalars], point)
        last = bounds[segments[m], -1]
        for first in range(bounds[segments[m], 0], last, TILE):
            size = min(TILE, last - first)
            for j in range(scalars, inputs):
                fill(slots[j, :size], 0.0)
                add_combination(slots[j, :size], point[starts[j] : starts[j + 1]], rows, top + starts[j], first)
            for c in range(columns):
                copy(slots[inputs + c, :size], rows[X + c, first:])
            copy(slots[value - 1, :size], rows[WEIGHT, first:])
            call(loops[2], work, _whole(size))
            values[m] += slots[value, :size].sum()
            for j in range(inputs):
                slope = slots[value + 1 + j, :size]
                _dots(sums, slope, rows, top, first, starts[j], starts[j + 1], j < scalars)
                for e in range(starts[j], starts[j + 1]):
                    if unknowns[e] >= 0:
                        gradients[m, unknowns[e]] += sums[e]
                        for i in range(size if scores.size else 0):
                            scores[unknowns[e], first + i] += slope[i] * rows[top + e, first + i]
            for p in range(pairs.shape[0]):
                j, k = pairs[p, 0], pairs[p, 1]
                curve = slots[value + 1 + inputs + p, :size]
                for e in range(starts[j], starts[j + 1]):
                    if unknowns[e] < 0:
                        continue
                    factor = rows[top + e, first:]
                    for i in range(size if j >= scalars else 0):
                        product[i] = curve[i] * factor[i]
                    weighted = product[:size] if j >= scalars else curve
                    _dots(sums, weighted, rows, top, first, starts[k], starts[k + 1], k < scalars)
                    for f in range(starts[k], starts[k + 1]):
                        if unknowns[f] >= 0:
                            hessians[m, unknowns[e], unknowns[f]] += sums[f]
                            hessians[m, unknowns[f], unknowns[e]] += sums[f] if j != k else 0.0
    return values, gradients, hessians


@inline
def _dots(sums: Floats, a: Floats, rows: Floats, top: int, first: int, start: int, stop: int, is_scalar: bool) -> None:
    """sums[e] = Σᵢ a[i] × factor e of row first + i, for e from `start` to `stop`. A scalar's one factor is 1."""
    if is_scalar:
        sums[start] = a.sum()
    else:
        fill(sums[start:stop], 0.0)
        add_dots(sums[start:stop], a, rows, top + start, first)


@dataclass(frozen=True)
class WrittenLikelihood(RowLikelihood):
    """It takes no shortcuts: any one row may rule a draw out, and nothing says which."""

    @classmethod
    def of(cls, density: Term, leaves: Mapping[Term, Any], rows: Floats, bounds: Integers, **more: Any) -> Self:
        """`leaves` has the values of the density's data, and `rows` the rows' weights in their usual place."""
        program = program_of(density)
        terms = (*program.columns, *program.factors)
        found = evaluate([*program.constants, *terms], leaves)
        extended = np.empty((X + len(terms), rows.shape[1]))
        extended[:X] = rows[:X]
        for row, column in zip(extended[X:], found[len(program.constants) :], strict=True):
            row[:] = column
        factors = extended[X + len(program.columns) :]
        factors[~np.isfinite(factors)] = 0  # They lie in branches that are not taken, whose derivatives are 0.
        loops = np.array([compiled(source).address for source in program.sources])
        sizes = (program.head, program.slots, program.scalars, len(program.columns))
        constants = np.array(found[: len(program.constants)], np.float64)
        layout: Any = (loops, sizes, constants, program.unknowns, program.starts, program.pairs)
        return cls(Sums(_over_draws, _over_draws, _derivatives), extended, bounds, layout, **more)

    def gradients(self, r: int, draws: Floats) -> Floats:
        return np.ascontiguousarray(self.derivatives(np.full(draws.shape[1], r), np.ascontiguousarray(draws.T))[1].T)

    def shortcuts(self, *_: Any) -> Iterator[Density]:
        return iter(())

    def coarse(self, which: Integers, step: int) -> None:
        return None
