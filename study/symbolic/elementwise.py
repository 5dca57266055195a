"""Terms at every pair of a row and a draw, by one compiled loop.

What varies only by row or only by draw is worked out with NumPy, and each linear predictor is one product of matrices.
The loop holds the rest, so it is the same however many coefficients there are.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from study.jit import kernel
from study.jit.vectors import TILE, Floats, copy, fill
from study.symbolic.compiling import call, compiled
from study.symbolic.operations import evaluate
from study.symbolic.program import LinearForm, inputs_of, source_of
from study.symbolic.terms import BY_DRAW, BY_ROW, EFFECT, ONE, Term, ordered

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


@lru_cache(maxsize=256)
def _layout(roots: tuple[Term, ...]) -> tuple[list[list[Term]], dict[Term, LinearForm], int, str]:
    """The inputs and their forms, the number of slots, and the source. The slots hold the columns, the scalars and the
    predictors, then `EFFECT`, and then the roots."""
    (constants, *varying), forms = inputs_of(roots, whole_draws=True)
    numbers = itertools.count()
    places = (f"w[{len(constants) + number * TILE} + i]" for number in numbers)
    reads = {term: f"w[{place}]" for place, term in enumerate(constants)}
    reads |= zip([*itertools.chain(*varying), EFFECT], places, strict=False)
    source = source_of({f"{next(places)} =": root for root in roots}, reads, BY_ROW | BY_DRAW, places)
    return [constants, *varying], forms, next(numbers), source


def _stacked(values: Sequence[Any], size: int) -> Floats:
    out = np.empty((len(values), size))
    for row, value in zip(out, values, strict=True):
        row[:] = value
    return out


class Elementwise:
    """The roots in some rows, whose `data` are the leaves that do not vary by draw: numbers, or columns (rows,)."""

    def __init__(self, roots: Sequence[Term], data: Mapping[Term, Any], rows: int) -> None:
        (constants, columns, self._scalars, predictors), forms, self._slots, source = _layout(tuple(roots))
        self._roots, self._address = len(roots), compiled(source).address
        self._constants, self._columns = (
            _stacked(evaluate(terms, data), size) for terms, size in ((constants, 1), (columns, rows))
        )
        self._factors = [_stacked(evaluate([*forms[each].values()], data), rows).T for each in predictors]
        self._places = [[-1 if key is ONE else int(key.value) for key in forms[each]] for each in predictors]
        leaves = [node for node in ordered(self._scalars) if not node.arguments]
        self._known = {node: data[node] for node in leaves if node in data}
        self._unknowns = {node: int(node.value) for node in leaves if node.varies}

    def at(self, draws: Floats) -> Callable[[Any], Floats]:
        """The roots' values (roots, rows, N) at draws (d, N) of the unknowns, as a function of `EFFECT`."""
        shape = self._columns.shape[1], draws.shape[1]
        leaves = self._known | {node: draws[j] for node, j in self._unknowns.items()}
        inputs = self._constants[:, 0].copy(), self._columns, _stacked(evaluate(self._scalars, leaves), shape[1])
        by_both, theta = np.empty((len(self._factors) + 1, *shape)), np.concatenate([draws, np.ones((1, shape[1]))])
        for factors, places, out in zip(self._factors, self._places, by_both, strict=False):
            np.matmul(factors, theta[places], out=out)

        def values(effect: Any) -> Floats:
            by_both[-1], out = effect, np.empty((self._roots, *shape))
            _run(self._address, self._slots, *inputs, by_both.reshape(len(by_both), -1), out.reshape(self._roots, -1))
            return out

        return values
