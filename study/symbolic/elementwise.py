"""Terms at every pair of a row and a draw, by one compiled loop.

What varies only by row or only by draw is worked out with NumPy, and each linear predictor is one product of matrices.
The loop holds the rest, so it is the same however many coefficients there are.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from study.jit import kernel
from study.jit.vectors import TILE, Floats, copy, fill
from study.symbolic.compiling import call, compiled
from study.symbolic.operations import evaluate
from study.symbolic.program import LinearForm, inputs_of, source_of
from study.symbolic.terms import BY_DRAW, BY_ROW, EFFECT, Term

_RUN = 32  # the loop runs on to a multiple of this, so that it rounds every place alike


@kernel
def _run(
    address: int, slots: int, constants: Floats, by_row: Floats, by_draw: Floats, by_both: Floats, out: Floats
) -> None:
    """Write out (roots, rows × N), given the inputs (a, rows), (b, N) and (c, rows × N)."""
    work, width = np.zeros(constants.size + slots * TILE), by_draw.shape[1]
    copy(work[: constants.size], constants)
    tiles = work[constants.size :].reshape(slots, TILE)
    a, b, c = by_row.shape[0], by_draw.shape[0], by_both.shape[0]
    for first in range(0, out.shape[1], TILE):
        size, done = min(TILE, out.shape[1] - first), 0
        while done < size:
            row, draw = divmod(first + done, width)
            end = min(size, done + width - draw)
            for j in range(a):
                fill(tiles[j, done:end], by_row[j, row])
            for j in range(b):
                copy(tiles[a + j, done:end], by_draw[j, draw:])
            done = end
        for j in range(c):
            copy(tiles[a + b + j, :size], by_both[j, first:])
        call(address, work, -(-size // _RUN) * _RUN)
        for j in range(out.shape[0]):
            copy(out[j, first : first + size], tiles[a + b + c + j])


@dataclass(frozen=True)
class Elementwise:
    """The loop's slots hold its `columns`, `scalars` and `predictors`, then `EFFECT`, and then the roots."""

    constants: list[Term]
    columns: list[Term]
    scalars: list[Term]
    predictors: list[LinearForm]
    roots: int
    slots: int
    source: str

    def given(self, leaves: Mapping[Term, Any], rows: int, count: int) -> Callable[[Any], Floats]:
        """The roots' values (roots, rows, count) as a function of `EFFECT`. The other leaves' are numbers, columns of
        rows or rows of draws."""
        parts = [term for form in self.predictors for pair in form.items() for term in pair]
        terms = list(dict.fromkeys([*self.constants, *self.columns, *self.scalars, *parts]))
        found = dict(zip(terms, evaluate(terms, leaves), strict=True))

        def stacked(some: Any, size: int) -> Floats:
            out = np.empty((len(some), size))
            for row, term in zip(out, some, strict=True):
                row[:] = np.ravel(found[term])
            return out

        fixed = stacked(self.constants, 1)[:, 0], stacked(self.columns, rows), stacked(self.scalars, count)
        by_both = np.empty((len(self.predictors) + 1, rows, count))
        for form, out in zip(self.predictors, by_both, strict=False):
            np.matmul(stacked(form.values(), rows).T, stacked(form, count), out=out)
        address = compiled(self.source).address

        def values(effect: Any) -> Floats:
            by_both[-1], out = effect, np.empty((self.roots, rows * count))
            _run(address, self.slots, *fixed, by_both.reshape(len(by_both), -1), out)
            return out.reshape(-1, rows, count)

        return values


@lru_cache(maxsize=256)
def elementwise(*roots: Term) -> Elementwise:
    (constants, columns, scalars, predictors), forms = inputs_of(roots, whole_draws=True)
    numbers = itertools.count()
    places = (f"w[{len(constants) + number * TILE} + i]" for number in numbers)
    reads = {term: f"w[{place}]" for place, term in enumerate(constants)}
    reads |= zip([*columns, *scalars, *predictors, EFFECT], places, strict=False)
    source = source_of({f"{next(places)} =": root for root in roots}, reads, BY_ROW | BY_DRAW, places)
    forms_read = [forms[each] for each in predictors]
    return Elementwise(constants, columns, scalars, forms_read, len(roots), next(numbers), source)
