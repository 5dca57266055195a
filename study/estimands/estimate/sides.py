"""One side of a mean in a block of fits: the rows that it averages over, and their values under its setting."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from study.data.table import Table
from study.estimands.estimand import Estimand
from study.estimands.estimate.averages import Average
from study.estimands.estimate.fitted import FittedBlock
from study.estimands.estimate.rows import AveragedRows, Counting, normalised
from study.estimands.reach import Reach
from study.jit.sums import combinations
from study.jit.vectors import Floats, Integers
from study.regression.response import Response
from study.survey.design import SurveyDesign


@dataclass(frozen=True)
class Side:
    """Side `number` of `estimand`. Its methods take a point of the `at` grid."""

    estimand: Estimand
    number: int
    response: Response
    block: FittedBlock

    @property
    def _reach(self) -> Reach:
        return self.estimand.reaches[self.number]

    def _setting(self, point: int) -> dict[str, float]:
        """What is set by intervention."""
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

    @cached_property
    def _rows_by_visit(self) -> dict[float, AveragedRows]:
        return {}

    def rows(self, point: int) -> AveragedRows:
        """Both sides need what the first leaves unset, so that a contrast compares the same rows."""
        estimand, visit = self.estimand, self._reach.visit
        key = 0.0 if visit is None else estimand.sides[self.number][visit][point]
        if key not in self._rows_by_visit:
            first, read = estimand.reaches[0], self.response.variables
            inputs = first.inputs.intersection(self.response.model.variables) if first.recoded & read else ()
            needed = frozenset(read.union(inputs).difference(estimand.sides[0], first.recoded))
            counting = Counting(self._factors(point), estimand.over != "sample")
            self._rows_by_visit[key] = AveragedRows(self.block, needed, counting)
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
            factors = (each for each in (rows.counting.factors, finite.frequencies) if each is not None)
            shares = normalised(reduce(np.multiply, factors, 1 / finite.inclusion), finite.starts)
            distance = np.zeros((width, shares.size)) + (self._noise(point, compares) if has_noise else 0)
            if average.influence is not None and rows.counting.for_population:
                distance += rows.among_sampled(
                    rows.of(average.influence[k * width : (k + 1) * width].T).T / rows.shares
                )
            terms.append(shares * distance)
        return replace(average, truth=np.concatenate(terms))

    @cached_property
    def _residuals(self) -> Floats:
        """Each sampled row's outcome less its fitted mean (C, rows); 0 for a row that was not used."""
        block, sample, response = self.block, self.block.sample, self.response
        model, table = sample.model, sample.table
        eta = combinations(response.design(table, None), block.central_slopes, table.starts)
        fitted = response.of_rows(eta, block.centre, table.starts, response.effects(table, None)) * model.trials_of(
            table
        )
        if response.by_category:
            return sample.among_sampled((sample.y == np.arange(response.width)[:, None]) - fitted)
        return sample.among_sampled(sample.outcomes - fitted)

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
        if model.misclassifies or model.outcome != self.estimand.target:
            return 0.0
        if model.family.is_normal and model.outcome not in model.context.levels:
            return self._residuals
        return 0.0 if compares else self._residuals * np.all([columns[name] == own for name, own in changes.items()], 0)
