"""One side of a mean in a block of fits: the rows that its intervention sets in full, or those that it averages."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from study.data.table import Table
from study.distributions.rowwise import LANES
from study.estimands.estimand import Estimand, Intervention, Reach
from study.estimands.estimate.averages import Average
from study.estimands.estimate.fitted import FittedBlock
from study.estimands.estimate.rows import AveragedRows, normalised
from study.jit.sums import combinations
from study.jit.vectors import Floats, Integers
from study.regression.response import Response
from study.regression.written.model import WrittenModel
from study.survey.design import SurveyDesign


def _padded(values: Floats) -> Floats:
    """(k, total) to whole vectors of draws, so that a draw is rounded alike in any block."""
    spare = -values.shape[1] % LANES
    return np.concatenate([values, values[:, -1:].repeat(spare, axis=1)], axis=1) if spare else values


class SetRows:
    """The design at each point of a setting that leaves nothing to the sample but its means, SDs and knots."""

    def __init__(self, response: Response, setting: Intervention, points: int) -> None:
        self._response, self._model = response, response.model
        self._table = Table(setting, self._model.context.levels, np.array([0, points]))
        designs = [self._model.design, *(group.design for group in self._model.groups if response.has_slopes)]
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
        """The response at these points and at each draw (points × C, total)."""
        draws, total = _padded(block.draws), block.starts[-1]
        if self.follows_sample:
            eta, effects = self._standardised(points, block)
            eta, effects = _padded(eta), list(map(_padded, effects))
        else:
            eta = self._model.predictor(self._x[:, points], self._offset[points], draws)
            effects = [column[points, None] for column in self._effects]
        values = self._response.at(eta, draws, effects)[..., :total]
        values = values if self._trials is None else values * self._trials[points, None, None]
        return np.ascontiguousarray(values.reshape(-1, total))


@dataclass(frozen=True)
class Side:
    """Side `number` of `estimand`. Its methods take a point of the `at` grid."""

    estimand: Estimand
    number: int
    response: Response
    block: FittedBlock
    _rows_by_visit: dict[float, AveragedRows] = field(default_factory=dict)

    @property
    def _reach(self) -> Reach:
        return self.estimand.reaches[self.number]

    def _setting(self, point: int) -> dict[str, float]:
        """The value of each variable that is set by intervention."""
        side = self.estimand.sides[self.number]
        return {name: float(values[point]) for name, values in side.items() if name != self._reach.visit}

    def _factors(self, point: int) -> Floats | None:
        """How much each sampled row counts in the question, as it does in the truth."""
        estimand, block, factors = self.estimand, self.block, []
        if (visit := self._reach.visit) is not None:
            factors.append(
                block.process_rows.select([visit]).columns[visit] == estimand.sides[self.number][visit][point]
            )
        elif estimand.per == "unit" and block.sample.sampling.unit_sizes is not None:
            factors.append(1 / block.sample.sampling.unit_sizes)
        if estimand.lacks_outcomes:
            outcomes = block.process_rows.under(self._setting(point), [estimand.target]).columns[estimand.target]
            factors.append(~np.isnan(outcomes))
        return np.prod(factors, axis=0, dtype=np.float64) if factors else None

    def rows(self, point: int) -> AveragedRows:
        """The rows to average. Both sides need what the first leaves unset, so a contrast compares the same rows."""
        estimand, visit = self.estimand, self._reach.visit
        key = 0.0 if visit is None else estimand.sides[self.number][visit][point]
        if key not in self._rows_by_visit:
            first, read = estimand.reaches[0], self.response.variables
            inputs = first.inputs.intersection(self.response.model.variables) if first.recoded & read else ()
            needed = frozenset(read.union(inputs).difference(estimand.sides[0], first.recoded))
            self._rows_by_visit[key] = AveragedRows(self.block, needed, self._factors(point), estimand.over != "sample")
        return self._rows_by_visit[key]

    def _changes(self, point: int) -> dict[str, Floats | float]:
        """The model's variables that the setting changes: each a number, or a value for each sampled row."""
        read, setting = self.response.variables, self._setting(point)
        changes: dict[str, Floats | float] = {name: value for name, value in setting.items() if name in read}
        if recoded := sorted(self._reach.recoded & read):
            rows = self.block.process_rows
            natural = rows.select(self._reach.inputs & rows.process.descendants(setting)).columns
            changes |= rows.under({**natural, **setting}, recoded).columns
        return changes

    def table(self, point: int) -> Table:
        """The averaged rows under the setting."""
        rows = self.rows(point)
        natural, changes = rows.table, self._changes(point)
        if (visit := self._reach.visit) in self.response.variables:
            changes[str(visit)] = float(self.estimand.sides[self.number][str(visit)][point])
        columns = {
            name: np.full(natural.rows, own) if isinstance(own, float) else rows.of(own)
            for name, own in changes.items()
        }
        return Table({**natural.columns, **columns}, natural.levels, natural.starts)

    def with_truth(
        self, average: Average, points: Integers, finite: SurveyDesign, has_noise: bool, compares: bool
    ) -> Average:
        """The average at these points, with each sampled row's influence on the finite truth, over its chance of being
        sampled: its share in the mean, times its outcome's distance from that. The outcomes count if `has_noise`."""
        assert finite.inclusion is not None
        width, terms = self.response.width, []
        for k, point in enumerate(points):
            rows = self.rows(point)
            factors = (each for each in (rows.factors, finite.frequencies) if each is not None)
            shares = normalised(reduce(np.multiply, factors, 1 / finite.inclusion), finite.starts)
            distance = np.zeros((width, shares.size)) + (self._noise(point, compares) if has_noise else 0)
            if average.influence is not None and rows.for_population:
                influence = average.influence[k * width : (k + 1) * width]
                distance += rows.among_sampled(rows.of(influence.T).T / rows.shares)
            terms.append(shares * distance)
        return replace(average, truth=np.concatenate(terms))

    @cached_property
    def _residuals(self) -> Floats:
        """Each sampled row's outcome less its fitted mean (C, rows); 0 for a row that was not used."""
        block, sample, response = self.block, self.block.sample, self.response
        model, table = sample.model, sample.table
        eta = combinations(response.design(table, None), block.central_slopes, table.starts)
        means = response.of_rows(eta, block.centre, table.starts, response.effects(table, None))
        fitted = means * model.trials_of(table)
        if response.by_category:
            residuals = (sample.y == np.arange(response.width)[:, None]) - fitted
        else:
            residuals = sample.outcomes - fitted
        if isinstance(model, WrittenModel):  # A row may be used for another outcome's sake.
            residuals = np.where(np.isnan(sample.y + residuals), 0, residuals)
        return sample.among_sampled(residuals)

    @property
    def intervenes(self) -> bool:
        """Whether its setting changes anything that the model reads."""
        return not self.response.variables.isdisjoint({*self._setting(0), *self._reach.recoded})

    def _noise(self, point: int, compares: bool) -> Floats | float:
        """The noise in each sampled row's outcome under the setting (C, rows), where the data show it; else 0.

        Additive noise is the same under any setting. Other noise is seen only in rows that the setting leaves as they
        are. That is of no help if the estimand `compares` settings, since how their outcomes go together is never seen.
        """
        sample, changes = self.block.sample, self._changes(point)
        model, columns = sample.model, sample.sampled.columns
        if model.misclassifies or model.censored or model.outcome != self.estimand.target:
            return 0.0
        if model.family.is_normal and model.outcome not in model.context.levels:
            return self._residuals
        return 0.0 if compares else self._residuals * np.all([columns[name] == own for name, own in changes.items()], 0)
