"""What a fitted model says of given rows: the outcome's mean, its categories' chances, and new outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.data.table import Table
from study.errors import StudyError
from study.jit.vectors import Floats, Integers
from study.regression.group_effects import codes_among, effects_at, new_effects, why_no_effects
from study.regression.mixed.conditional import off_bounds
from study.regression.mixed.posterior.effects import error_roots
from study.regression.mixed.structure import grouping_of
from study.regression.response import response_of
from study.regression.sample import Sample
from study.regression.written.symbolic_model import SymbolicModel

_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True)
class Prediction:
    """For the rows of `table` at the parameters `points` (d, N), by the model that was fitted to `sample`.

    With group terms, `unit` is "average", which integrates over new groups, or "typical", whose effects are 0, or
    "own". That gives a row the effects of those of its groups that were fitted, and integrates over the others.
    They are drawn with `rng`, or without one are conditional modes. `shifts` (rows,) are added to η.
    """

    sample: Sample
    table: Table
    points: Floats
    unit: str = "average"
    rng: np.random.Generator | None = None
    shifts: Floats | None = None

    def __post_init__(self) -> None:
        if reason := self.sample.model.family.why_no_outcome:
            raise StudyError(f"Cannot predict: {reason}")

        if self.unit == "own" and self.sample.model.groups:
            if reason := why_no_effects(self.sample.model):
                raise StudyError(f"Cannot predict with unit = 'own': {reason}")
            if not (self._codes >= 0).any():
                names = ", ".join(self.sample.model.formula.grouping)
                raise StudyError(f"unit = 'own' needs rows in groups that were fitted. Give them the columns {names}.")

    @cached_property
    def _codes(self) -> Integers:
        """Each row's own group in each term (T, rows), or -1."""
        groups, table = self.sample.model.groups, self.table
        if self.unit != "own" or not groups:
            return np.full((len(groups), table.rows), -1)
        return np.array([codes_among(table, self.sample.table, group.by) for group in groups])

    @cached_property
    def _columns(self) -> list[Floats]:
        """Each term's (k, rows)."""
        table, ones = self.table, [np.ones(self.table.rows)]
        designs = (group.design for group in self.sample.model.groups)
        return [np.array(ones * each.has_intercept + each.columns(table, self.sample.table)) for each in designs]

    @cached_property
    def _new_columns(self) -> list[Floats]:
        """Each effect's column (rows,), with 0 where a row has that effect of its own group."""
        return [column * (codes < 0) for own, codes in zip(self._columns, self._codes, strict=True) for column in own]

    @cached_property
    def _own(self) -> list[tuple[Floats, Integers, Floats]]:
        """For each own effect: its column, each row's place, and its values (places, N)."""
        if not (self._codes >= 0).any():
            return []
        kept, places = zip(*(np.unique(codes.clip(0), return_inverse=True) for codes in self._codes), strict=True)
        effects = effects_at(self.sample, grouping_of(self.sample), 0, self.points, kept, self.rng)
        terms = zip(self._columns, self._codes, places, effects, strict=True)
        return [(own[a] * (codes >= 0), at, values[:, a]) for own, codes, at, values in terms for a in range(len(own))]

    def own_errors(self) -> Floats | None:
        """The SD (rows,) of η given a fit's estimates, if any row has effects of its own."""
        if not self._own:
            return None
        theta = off_bounds(self.sample.model, self.points)
        given = (self.sample, grouping_of(self.sample), 0, theta, self._codes, np.vstack(self._columns))
        return np.concatenate([np.linalg.norm(vectors, axis=0) for vectors in error_roots(*given)])

    def _parts(self) -> Iterator[tuple[slice, Floats]]:
        """η for a few rows at a time."""
        model = self.sample.model
        x, offset = model.design.matrix(self.table, self.sample.table)
        step = max(_CHUNK_VALUES // (self.points.shape[1] * len(model.categories or [0])), 1)
        for first in range(0, self.table.rows, step):
            rows = slice(first, first + step)
            eta = model.predictor(x[:, rows], offset[rows], self.points)
            if self.shifts is not None:
                eta += self.shifts[rows, None]
            for column, places, effects in self._own:
                eta += column[rows, None] * effects[places[rows]]
            yield rows, eta

    def _response(self, by_category: bool) -> Floats:
        model = self.sample.model
        response = response_of(
            model, by_category, self.unit != "typical" and not (self._own and self._codes.min() >= 0)
        )
        tables = self.table, self.sample.table
        effects = response.inputs(*tables) + self._new_columns if self._own else response.effects(*tables)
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
        """Draws of y (rows, N) as they would be recorded. Rows that share a new group share its effects."""
        model = self.sample.model
        out = np.empty((self.table.rows, self.points.shape[1]))
        trials = model.trials_of(self.table)
        fitted = self.sample.table
        effects = (
            [each[1:] for each in new_effects(model, self.table, fitted, self.points, rng)]
            if self.unit != "typical"
            else []
        )
        for rows, eta in self._parts():
            for column, (codes, drawn) in zip(self._new_columns, effects, strict=False):
                eta += column[rows, None] * drawn[codes[rows]]
            if isinstance(model, SymbolicModel):
                out[rows] = eta
                continue
            good = np.isfinite(eta).all(axis=1) & (trials[rows] >= 0)
            out[rows] = np.nan
            out[rows][good] = model.simulate_at(eta[good], self.points, rng, trials[rows][good])
        if isinstance(model, SymbolicModel):
            return model.counted(model.simulate(self.table, fitted, self.points, rng, out))
        return out
