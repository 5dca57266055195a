"""The outcome of a process's rows when variables are set, with the same noise under every setting."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from study.data.table import Table, is_labelled, scores
from study.estimands.estimand import Estimand, Intervention
from study.expressions.functions import take
from study.jit.vectors import Floats
from study.process.integration import Integral, Totals
from study.process.process import Process
from study.process.rows import Rows

_RARE = 0.01
_MOST_SUMMED = 4  # categories


def unit_effects(process: Process, target: str, given: Collection[str] = ()) -> set[str]:
    """The hidden variables of a unit that reach the target through no visible one, nor any that is `given`: what group
    terms stand for."""
    reached = process.ancestors([target], {*process.visible, *given} - {target})
    return {name for name in reached & process.unit_level if name.startswith("_") and name not in given}


def fixed_by(process: Process, side: Intervention) -> set[str]:
    """The variables that a setting fixes: those that it names, and those of a unit whose number it gives."""
    return {*side, *process.variables_of(side)}


@dataclass(frozen=True)
class Outcome:
    """The target of a mean or of probabilities. Its values are (C, rows), where C is the estimand's width.

    If `conditional` they are its mean given its parents, which varies less. `typical` is set beside every setting.
    `summed` names a cause whose categories are all tried and weighted by their chances, in place of the one drawn.
    """

    estimand: Estimand
    process: Process
    conditional: bool = False
    typical: Mapping[str, float] = field(default_factory=dict)
    summed: str | None = None

    @cached_property
    def parents(self) -> list[str]:
        return list(self.process.parents.get(self.estimand.target, ()))

    @cached_property
    def own_variables(self) -> list[str]:
        """Those of the units that `at` names by their numbers, which keep the values that they have in each sample."""
        return self.process.variables_of(self.estimand.sides[-1])

    def own_values(self, rows: Rows, is_trial: bool = False) -> dict[str, Floats]:
        """The own variables' values (R,) at each side and point, as parameters of an integral. In a trial, any unit's
        will do."""
        estimand = self.estimand
        found: dict[str, Floats] = {}
        for side, point in itertools.product(estimand.sides, range(estimand.points)):
            setting = self._setting(rows, side, point)
            setting |= dict.fromkeys(self.process.units.tiers.keys() & side.keys() if is_trial else (), 1.0)
            found |= {self._label(side, point, name): own for name, own in rows.of_named_units(setting).items()}
        return found

    def _label(self, side: Intervention, point: int, name: str) -> str:
        return f"({'at' if side is self.estimand.sides[0] else 'versus'} {point} {name})"

    def _setting(self, rows: Rows, side: Intervention, point: int) -> dict[str, Any]:
        setting = {name: float(values[point]) for name, values in side.items() if name != self.process.index}
        return {**rows.select(self.estimand.hold).columns, **setting}

    @cached_property
    def _is_labelled(self) -> bool:
        return is_labelled(self.process.levels.get(self.estimand.target))

    @cached_property
    def _scores(self) -> Floats:
        return scores(self.process.levels[self.estimand.target])

    def realised(self, table: Table) -> Floats:
        """The target's values as drawn (C, rows). Named categories count as their `scores` in a mean."""
        column = table.columns[self.estimand.target]
        if self.estimand.kind == "mean":
            return (take(self._scores, column) if self._is_labelled else column)[None]
        codes = np.arange(self.estimand.width) if self._is_labelled else np.array(self.estimand.coords["category"])
        return np.where(np.isnan(column), np.nan, column == codes[:, None])

    def expected(self, table: Table, parameters: Mapping[str, Any]) -> Floats | None:
        """The target's mean (C, rows) given the parents in `table`; None where that has no closed form."""
        if self.estimand.kind == "mean" and not self._is_labelled:
            means = self.process.expected(self.estimand.target, table, parameters)
            return None if means is None else means[None]
        shares = self.process.probabilities(self.estimand.target, table, parameters)
        if shares is None or self.estimand.kind == "probabilities":
            return None if shares is None else shares.T
        return (shares * self._scores).sum(axis=1)[None]

    def exactly(self, parameters: Mapping[str, Any], replicates: int) -> Floats | None:
        """The means (sides, Q, R), if every parent is set and the mean given them is known."""
        estimand, points, sides = self.estimand, self.estimand.points, []
        for side in estimand.sides:
            if not set(self.parents) <= set(side) or estimand.target in self.own_variables:
                return None
            columns = {name: np.tile(side[name], replicates) for name in self.parents}
            values = self.expected(Table(columns, self.process.levels, np.arange(replicates + 1) * points), parameters)
            if values is None:
                return None
            sides.append(values.reshape(-1, replicates, points).transpose(2, 0, 1).reshape(-1, replicates))
        return np.array(sides)

    def values(self, rows: Rows, side: Intervention, point: int) -> tuple[Floats, Table]:
        """The values under one intervention, and the table that they come from. A visit only picks rows."""
        whole = {**self.typical, **self._setting(rows, side, point)}
        for own in self.own_variables:  # a sample has the named units among its own rows, and an integral is given them
            if (values := rows.parameters.get(self._label(side, point, own))) is not None:
                whole[own] = values.repeat(np.diff(rows.starts))
        if (name := self.summed) is None:
            return self._under(rows, whole)
        table, levels = rows.under(whole, self.process.parents[name]), self.process.levels[name]
        shares = self.process.probabilities(name, table, rows.parameters)
        assert shares is not None
        codes = range(len(levels)) if is_labelled(levels) else levels
        each = (self._under(rows, {**whole, name: float(code)})[0] for code in codes)
        return np.sum([share * values for share, values in zip(shares.T, each, strict=True)], axis=0), table

    def _under(self, rows: Rows, setting: Mapping[str, Any]) -> tuple[Floats, Table]:
        table = rows.under(setting, self.parents if self.conditional else [self.estimand.target])
        values = self.expected(table, rows.parameters) if self.conditional else self.realised(table)
        assert values is not None
        return np.ascontiguousarray(values), table

    def rare_cause(self, rows: Rows) -> str | None:
        """The cause with the rarest category, if that is too rare for lattices and its chances have a closed form."""
        estimand, process = self.estimand, self.process
        causes = process.ancestors(self.parents, estimand.sides[0]).intersection(process.variables)
        if estimand.hold or process.calls_user([estimand.target]) or process.looks_back([estimand.target]):
            return None
        rarest = {}
        for name in sorted(causes.difference(process.unit_level, estimand.sides[-1])):
            if len(process.levels.get(name, ())) in range(2, _MOST_SUMMED + 1):
                shares = process.probabilities(name, rows.select(process.parents[name]), rows.parameters)
                if shares is not None and (shares > 0).all() and shares.mean(axis=0).min() < _RARE:
                    rarest[name] = shares.mean(axis=0).min()
        return min(rarest, key=rarest.__getitem__, default=None)

    def has_closed_form(self, rows: Rows) -> bool:
        if self.process.opaque or self.estimand.target in self.own_variables:
            return False
        return self.expected(rows.select(self.parents), rows.parameters) is not None

    def _weights(self, rows: Rows, side: Intervention, point: int, count: int) -> Floats:
        """How much each row counts: only those of a visit that is named, and a unit's together as one if `per` says."""
        if (visit := self.process.index) in side:
            return 1.0 * (rows.select([str(visit)]).columns[str(visit)] == side[str(visit)][point])
        return np.ones(count) if self.estimand.per_unit is None else 1 / rows.unit_sizes(self.estimand.per_unit)

    def totals(self, rows: Rows) -> Totals:
        parts = []
        for side, point in itertools.product(self.estimand.sides, range(self.estimand.points)):
            values, table = self.values(rows, side, point)
            weights = self._weights(rows, side, point, table.rows)
            if self.process.file is not None:  # elsewhere a NaN is a fault, and must show
                weights = weights * ~np.isnan(values[0])
                values = np.where(weights > 0, values, 0.0)
            parts.append(Totals.of(values, weights, table.starts))
        shape = (len(self.estimand.sides), self.estimand.size, -1)
        return Totals(*(np.reshape(each, shape) for each in zip(*parts, strict=True)))

    @cached_property
    def size_may_matter(self) -> bool:
        """Whether a unit's size shares a cause with the outcome, or that depends on a row's place in its unit."""
        process, target = self.process, self.estimand.target
        causes = process.ancestors([target])
        return process.looks_back([target]) or not causes.isdisjoint({process.index, *process.count_causes})

    @property
    def needs_whole_units(self) -> bool:
        """Whether its mean may differ from that in units of one row. A user's function may read a unit's other rows."""
        estimand, process = self.estimand, self.process
        return self.size_may_matter or process.index in estimand.sides[-1] or process.calls_user([estimand.target])

    def integral(self, key: int, at_median: frozenset[str]) -> Integral:
        """The integral over all the noise that the settings leave, with that of `at_median` held at its median."""
        estimand, process = self.estimand, self.process
        wanted = self.parents if self.conditional else [estimand.target]
        sites = [
            *process.sites(wanted, {*fixed_by(process, estimand.sides[0]), *estimand.hold, *self.typical}),
            *process.sites(estimand.hold),
        ]
        sites = [site for site in sites if site.variable != self.summed]
        # With one kind of unit the rows are few, and stored truths rest on lattices over all of them.
        single = (len(process.units.tiers) > 1 or bool(self.own_variables)) and not self.needs_whole_units
        for count in () if single else process.counts.values():
            sites += [*process.sites(process.parents_of(count)), *count.sites]
        passes, is_dear = len(estimand.sides) * estimand.points, process.calls_user([estimand.target])
        conditions = partial(self.own_values, is_trial=True) if self.own_variables else None
        sites = list(dict.fromkeys(sites))
        return Integral(process, sites, self.totals, key, passes, is_dear, at_median, single, conditions)
