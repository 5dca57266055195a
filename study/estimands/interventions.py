"""The outcome of a process's rows when variables are set, with the same noise under every setting."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from study.data.table import Table, is_labelled
from study.estimands.estimand import Estimand
from study.estimands.sums import weighted_sums
from study.jit.vectors import Floats
from study.process.process import Process
from study.process.rows import Rows


@dataclass(frozen=True)
class Totals:
    """Sums over each replicate's rows (sides, Q, R): of the outcome, of its square, and of the rows that have one."""

    sums: Floats
    squares: Floats
    counts: Floats

    @property
    def means(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.sums / self.counts


@dataclass(frozen=True)
class Outcome:
    """The target of a mean or of probabilities. Its values are (C, rows), where C is the estimand's width."""

    estimand: Estimand
    process: Process

    @cached_property
    def parents(self) -> list[str]:
        return list(self.process.parents.get(self.estimand.target, ()))

    @cached_property
    def _is_labelled(self) -> bool:
        return is_labelled(self.process.levels.get(self.estimand.target))

    def realised(self, table: Table) -> Floats:
        """Named categories count as 1 to K in a mean."""
        column = table.columns[self.estimand.target]
        if self.estimand.kind == "mean":
            return (column + self._is_labelled)[None]
        codes = np.arange(self.estimand.width) if self._is_labelled else np.array(self.estimand.coords["category"])
        return np.where(np.isnan(column), np.nan, column == codes[:, None])

    def expected(self, table: Table, parameters: Mapping[str, Any]) -> Floats | None:
        """Given the parents in `table`, where that has a closed form."""
        if self.estimand.kind == "mean" and not self._is_labelled:
            means = self.process.expected(self.estimand.target, table, parameters)
            return None if means is None else means[None]
        shares = self.process.probabilities(self.estimand.target, table, parameters)
        if shares is None or self.estimand.kind == "probabilities":
            return None if shares is None else shares.T
        return (shares * np.arange(1, shares.shape[1] + 1)).sum(axis=1)[None]

    def exactly(self, parameters: Mapping[str, Any], replicates: int) -> Floats | None:
        """The means (sides, Q, R), if every parent is set and the mean given them is known."""
        estimand, points, sides = self.estimand, self.estimand.points, []
        for side in estimand.sides:
            if not set(self.parents) <= set(side):
                return None
            columns = {name: np.tile(side[name], replicates) for name in self.parents}
            values = self.expected(Table(columns, self.process.levels, np.arange(replicates + 1) * points), parameters)
            if values is None:
                return None
            sides.append(values.reshape(-1, replicates, points).transpose(2, 0, 1).reshape(-1, replicates))
        return np.array(sides)

    def _each_setting(self, rows: Rows, conditional: bool) -> Iterator[tuple[Floats, Table]]:
        estimand = self.estimand
        held = rows.select(estimand.hold).columns
        for side in estimand.sides:
            for point in range(estimand.points):
                setting = {**held, **{name: float(values[point]) for name, values in side.items()}}
                table = rows.under(setting, self.parents if conditional else [estimand.target])
                values = self.expected(table, rows.parameters) if conditional else self.realised(table)
                assert values is not None
                yield np.ascontiguousarray(values), table

    def has_closed_form(self, rows: Rows) -> bool:
        return self.expected(rows.select(self.parents), rows.parameters) is not None

    def totals(self, rows: Rows, conditional: bool) -> Totals:
        """Of the outcome itself or, if `conditional`, of its mean given its parents, which varies less."""
        parts = []
        for values, table in self._each_setting(rows, conditional):
            present = np.ones(table.rows)
            if self.process.file is not None or self.process.opaque:  # elsewhere a NaN is a fault, and must show
                present = (~np.isnan(values[0])).astype(np.float64)
                values = np.where(present, values, 0.0)
            sums, squares, counts = (
                weighted_sums(each, present, table.starts) for each in (values, values**2, present[None])
            )
            parts.append((sums, squares, np.broadcast_to(counts, sums.shape)))
        shape = (len(self.estimand.sides), self.estimand.size, -1)
        return Totals(*(np.reshape(each, shape) for each in zip(*parts, strict=True)))
