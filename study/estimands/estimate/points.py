"""A response at each draw, for rows that `at` sets in full."""

import numpy as np

from study.data.table import Table
from study.estimands.estimand import Setting
from study.estimands.estimate.fitted import FittedBlock
from study.jit.sums import combinations
from study.jit.vectors import Floats, Integers
from study.regression.response import Response


class SetRows:
    """The design at each point of a setting that leaves nothing to the sample but what `center` and `scale` mean."""

    def __init__(self, response: Response, setting: Setting, points: int) -> None:
        self._response, self._model = response, response.model
        self._table = Table(setting, self._model.context.levels, np.array([0, points]))
        designs = [self._model.design, *(group.design for group in self._model.groups if response.has_random_slopes)]
        self.follows_sample = any(design.is_standardised for design in designs)
        self._trials = None if self._model.trials is None else self._model.trials_of(self._table)
        if not self.follows_sample:
            self._x, self._offset = self._model.design.matrix(self._table)
            self._effects = response.effects(self._table, None)

    def _standardised(self, points: Integers, block: FittedBlock) -> tuple[Floats, list[Floats]]:
        count, reference = block.sample.replicates, block.sample.table
        columns = {name: np.tile(column[points], count) for name, column in self._table.columns.items()}
        table = Table(columns, self._table.levels, np.arange(count + 1) * points.size)
        x = self._response.design(table, reference).reshape(-1, count, points.size)
        eta = [combinations(block.slopes, np.ascontiguousarray(x[..., i]), block.starts) for i in range(points.size)]
        effects = [block.by_draw(column.reshape(count, -1).T) for column in self._response.effects(table, reference)]
        return np.array(eta), effects

    def values(self, points: Integers, block: FittedBlock) -> Floats:
        """(points × C, total)."""
        if self.follows_sample:
            eta, effects = self._standardised(points, block)
        else:
            eta = self._model.predictor(self._x[:, points], self._offset[points], block.draws)
            effects = [column[points, None] for column in self._effects]
        values = self._response.at(eta, block.draws, effects)
        values = values if self._trials is None else values * self._trials[points, None, None]
        return values.reshape(-1, eta.shape[1])
