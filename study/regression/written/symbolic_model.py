"""A model whose log density is a graph of terms, from which its likelihood, means and simulations all follow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.data.table import Table
from study.errors import StudyError
from study.jit.vectors import Floats, Integers
from study.regression.model import Model
from study.regression.written.likelihood import WrittenLikelihood
from study.regression.written.outcome import Outcome
from study.symbolic.terms import BY_DRAW, Term, leaf


@dataclass(frozen=True)
class SymbolicModel(Model, ABC):
    """Parameter j is the leaf "unknown" j, and `constants` are the leaves that stand for known numbers."""

    constants: Mapping[Term, float]

    @property
    @abstractmethod
    def predicted(self) -> Outcome: ...

    @property
    @abstractmethod
    def density(self) -> Term:
        """A row's log-likelihood."""

    @abstractmethod
    def density_data(self, table: Table, rows: Floats, order: Integers | None) -> dict[Term, Any]:
        """The values of all the density's leaves but the unknowns, for a `Sample`'s table, rows and order."""

    @property
    @abstractmethod
    def inputs(self) -> list[Term]:
        """The columns that the outcome's distribution reads."""

    @abstractmethod
    def input_values(self, table: Table, reference: Table | None) -> list[Floats]:
        """Their values in any rows. `reference` is the sample that was fitted."""

    @abstractmethod
    def simulate(
        self, table: Table, reference: Table | None, draws: Floats, rng: np.random.Generator, eta: Any = 0.0
    ) -> Floats:
        """Draws (rows, N) of the outcome's values or positions; NaN where the draw makes no distribution."""

    def predictor(self, x: Floats, offset: Floats, draws: Floats) -> Floats:
        """Its terms read the columns themselves, so its η is only their `EFFECT`: 0, or NaN in an incomplete row."""
        return np.repeat(0 * (x.sum(axis=0) + offset)[:, None], draws.shape[1], axis=1)

    def likelihood_of(self, table: Table, rows: Floats, order: Integers | None, bounds: Integers) -> WrittenLikelihood:
        return WrittenLikelihood.of(self.density, self.density_data(table, rows, order), rows, bounds)

    def require_mean(self) -> None:
        if not self.predicted.has_mean:
            raise StudyError(f"The distribution of {self.outcome} has no mean in closed form. Try the check plot.")

    def at_draws(self, columns: Mapping[Term, Any], draws: Floats) -> dict[Term, Any]:
        """The values of all leaves, given the columns' and draws (d, N) of the unknowns."""
        return {**self.constants, **columns, **{leaf("unknown", j, BY_DRAW): row for j, row in enumerate(draws)}}

    def leaves_at(self, table: Table, reference: Table | None, draws: Floats) -> dict[Term, Any]:
        """Those that the outcome's distribution reads, in shapes that broadcast to (rows, N)."""
        columns = (column[:, None] for column in self.input_values(table, reference))
        return self.at_draws(dict(zip(self.inputs, columns, strict=True)), draws)

    def counted(self, observed: Floats) -> Floats:
        """Positions among its categories as their values; any other outcome as it is."""
        if self.categories is None:
            return observed
        return self.values[np.nan_to_num(observed).astype(np.intp)] + 0 * observed
