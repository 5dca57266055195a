"""A written log-likelihood, as its compiled loops and the rows that they read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from study.inference.likelihood import Density
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.block import RowLikelihood
from study.regression.likelihood.rows import X
from study.regression.written.sums import SUMS
from study.symbolic.compiling import compiled
from study.symbolic.operations import evaluate
from study.symbolic.program import program_of
from study.symbolic.terms import Term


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
        return cls(SUMS, extended, bounds, layout, **more)

    def gradients(self, r: int, draws: Floats) -> Floats:
        return np.ascontiguousarray(self.derivatives(np.full(draws.shape[1], r), np.ascontiguousarray(draws.T))[1].T)

    def shortcuts(self, *_: Any) -> Iterator[Density]:
        return iter(())

    def coarse(self, which: Integers, step: int) -> None:
        return None
