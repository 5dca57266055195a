"""What a fitted model says of given rows: the outcome's mean, its categories' chances, and new outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from study.data.table import Table
from study.errors import StudyError
from study.jit.vectors import Floats
from study.regression.group_effects import new_effects
from study.regression.response import response_of
from study.regression.sample import Sample
from study.regression.written.symbolic_model import SymbolicModel

_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True)
class Prediction:
    """For the rows of `table` at the parameters `points` (d, N), by the model that was fitted to `sample`.

    With group terms, `unit` is "average", which integrates over new groups, or "typical", whose effects are 0.
    """

    sample: Sample
    table: Table
    points: Floats
    unit: str = "average"

    def __post_init__(self) -> None:
        if reason := self.sample.model.family.why_no_outcome:
            raise StudyError(f"Cannot predict: {reason}")

    def _parts(self) -> Iterator[tuple[slice, Floats]]:
        """η for a few rows at a time."""
        model = self.sample.model
        x, offset = model.design.matrix(self.table, self.sample.table)
        step = max(_CHUNK_VALUES // (self.points.shape[1] * len(model.categories or [0])), 1)
        for first in range(0, self.table.rows, step):
            rows = slice(first, first + step)
            yield rows, model.predictor(x[:, rows], offset[rows], self.points)

    def _response(self, by_category: bool) -> Floats:
        model = self.sample.model
        response = response_of(model, by_category, self.unit == "average")
        effects = response.effects(self.table, self.sample.table)
        out = np.empty((self.table.rows, response.width, self.points.shape[1]))
        for rows, eta in self._parts():
            out[rows] = response.at(eta, self.points, [column[rows, None] for column in effects])
            out[rows][np.isnan(eta[:, 0])] = np.nan
        return out

    def mean(self) -> Floats:
        """E[y | x, θ] (rows, N); for one trial, if the outcome is binomial."""
        return self._response(False)[:, 0]

    def expected(self) -> Floats:
        """The mean times the trials (rows, N)."""
        out = self.mean()
        out *= self.sample.model.trials_of(self.table)[:, None]
        return out

    def probabilities(self) -> Floats:
        """P(y = k | x, θ) (rows, K, N)."""
        return self._response(True)

    def outcomes(self, rng: np.random.Generator) -> Floats:
        """Draws of y (rows, N) as they would be recorded, in new groups: rows that share a group share its effects."""
        model = self.sample.model
        if isinstance(model, SymbolicModel):
            return model.counted(model.simulate(self.table, self.sample.table, self.points, rng))
        out = np.empty((self.table.rows, self.points.shape[1]))
        trials = model.trials_of(self.table)
        fitted = self.sample.table
        effects = list(new_effects(model, self.table, fitted, self.points, rng)) if self.unit == "average" else []
        for rows, eta in self._parts():
            for column, codes, drawn in effects:
                eta += column[rows, None] * drawn[codes[rows]]
            good = np.isfinite(eta).all(axis=1) & (trials[rows] >= 0)
            out[rows] = np.nan
            out[rows][good] = model.simulate_at(eta[good], self.points, rng, trials[rows][good])
        return out
