"""Look at a study before running it."""

import itertools
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from study.arguments import checked, checked_methods
from study.checks import check_text as checkup
from study.checks import forecast
from study.data.table import Table, is_labelled
from study.errors import encodable
from study.plan.description import Description, describe
from study.plan.grid import Cell
from study.plan.inputs import Source
from study.plan.plan import Plan, bind
from study.plan.traces import check_samples_differ
from study.regression.design import level_name
from study.report.labels import Labels, point_names
from study.report.sheet import Sheet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SETTINGS = 12  # of the parameters, where the grid has more
_CATEGORIES = 12
_SECONDS = 8  # for all the large samples of slow methods


@checked_methods
@dataclass(frozen=True, repr=False)
class Check:
    """What can be known of a study in seconds. Each part is computed when it is first asked for; `print` shows all."""

    plan: Plan

    @cached_property
    def description(self) -> Description:
        return describe(self.plan)

    @cached_property
    def _groups(self) -> list[list[Cell]]:
        return described_cells(self.plan)

    @cached_property
    def truths(self) -> pd.DataFrame:
        """Each quantity's truth and its error. One that varies by replicate has its mean and `sd` over 200 of them."""
        rows = []
        for (cell, *_), (name, estimand) in itertools.product(
            forecast.spread(self._groups, _SETTINGS), self.plan.estimands.items()
        ):
            if (truth := self.plan.truth(cell, name)) is not None:
                values = zip(truth.value, truth.error, np.zeros(estimand.size), strict=True)
            else:
                each = forecast.varying_truths(self.plan, cell, name)
                sd = each.std(axis=0, ddof=1)
                values = zip(each.mean(axis=0), sd / np.sqrt(len(each)), sd, strict=True)
            rows += [
                (*parameters_of(cell).values(), name, at, *own)
                for at, own in zip(point_names(estimand.coords), values, strict=True)
            ]
        return pd.DataFrame(
            rows, columns=[*parameters_of(self.plan.cells[0]), "estimand", "at", "truth", "truth_error", "sd"]
        )

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Means, SDs and shares in the population and in each scheme's samples, at the grid's last parameter values."""
        process = self.plan.process(self.plan.cells[0])
        names = process.names if process.file is None else self.description.nodes
        return describe_samples(self.plan, self._groups[-1], names)

    def samples_sheet(self, labels: Labels) -> Sheet:
        return checkup.samples(self.samples, parameters_of(self._groups[-1][0]), labels)

    @cached_property
    def bias(self) -> pd.DataFrame:
        """Each method's `bias` in large samples, of size `n`: the part that a simple random sample would have too
        (`bias_random`), and the part that selection adds (`bias_selection`), each with its Monte Carlo error."""
        rows, plan = [], self.plan
        trials = list(itertools.product(itertools.chain(*forecast.spread(self._groups, _SETTINGS)), plan.methods))
        for cell, method in trials:
            if not any(plan.estimands[name].has_truth for name in plan.estimands_of(method)):
                continue
            own, random = forecast.large_sample_bias(plan, cell, method, min(max(_SECONDS / len(trials), 0.3), 2))
            for name, (bias, error, shared) in own.estimands.items():
                base, base_error, _ = random.estimands.get(name, np.full((3, bias.size), np.nan))
                added = bias - base, np.hypot(error, base_error) * (own is not random)
                error, base_error = np.hypot(error, shared), np.hypot(base_error, shared)
                place = (cell.selection, *parameters_of(cell).values(), method, name)
                quantities = zip(
                    point_names(plan.estimands[name].coords), bias, error, base, base_error, *added, strict=True
                )
                rows += [(*place, at, own.n, *values) for at, *values in quantities]
        measures = [name + twin for name in ("bias", "bias_random", "bias_selection") for twin in ("", "_mcse")]
        return pd.DataFrame(
            rows, columns=["selection", *parameters_of(plan.cells[0]), "method", "estimand", "at", "n", *measures]
        )

    @cached_property
    def cost(self) -> forecast.Cost:
        """The run's `seconds` on one core and its `bytes` on disk, and the `failures` of the trial that timed it."""
        return forecast.estimate_cost(self.plan)

    def dag(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        from study.report.design import draw_dag
        from study.report.style import saved

        names = {name: label for name, label in self.plan.spec.labels.items() if isinstance(label, str)}
        return saved(draw_dag(self.description, Labels(names)), path)

    def sections(self, width: int = 80) -> Iterator[str]:
        """The text, a part at a time."""
        plan, count = self.plan, len(self._groups)
        some = f"Of the grid's {count:,} settings of the parameters, {_SETTINGS} are shown." * (count > _SETTINGS)
        yield checkup.design(plan, self.description, width)
        if len(self.samples):
            yield self.samples_sheet(Labels()).text(width) + "\n"
        if self.truths["truth"].notna().any():
            yield checkup.truths(self.truths, some, width)
        if not (plan.methods and plan.estimands):
            yield "There is nothing to run yet: a study needs a method and an estimand.\n"
            return
        cost = self.cost
        if len(self.bias):
            yield checkup.bias(self.bias, some, width)
        yield checkup.cost(plan, cost, width)

    def __repr__(self) -> str:
        return encodable("\n".join(self.sections()))


def parameters_of(cell: Cell) -> dict[str, Any]:
    return {dim: level for dim, level in cell.coords.items() if dim not in ("selection", "n")}


def described_cells(plan: Plan) -> list[list[Cell]]:
    """For each setting of the parameters, each scheme's cell at the largest n."""
    groups: dict[tuple[Any, ...], dict[str, Cell]] = {}
    for cell in sorted(plan.cells, key=lambda cell: cell.n):
        groups.setdefault(tuple(parameters_of(cell).values()), {})[cell.selection] = cell
    return sorted((list(cells.values()) for cells in groups.values()), key=lambda cells: cells[0].index)


def describe_samples(plan: Plan, cells: list[Cell], among: Collection[str], count: int | None = None) -> pd.DataFrame:
    """The visible variables among these, in the population and in `count` samples of each cell."""
    process = plan.process(cells[0])
    names = [name for name in process.visible if name in among and name != process.unit]
    tables = [forecast.population_rows(plan, cells[0], names, count)]
    tables += [forecast.sample_rows(plan, cell, count) for cell in cells]
    columns = [dict(_statistics(table, names)) for table in tables]
    rows = dict.fromkeys(row for column in columns for row in column)
    kept = [row for row in rows if row[1] != "missing" or any(column[row] for column in columns)]
    return pd.DataFrame(
        [[float(column.get(row, np.nan)) for column in columns] for row in kept],
        pd.MultiIndex.from_tuples(kept, names=["variable", "statistic"]),
        ["population", *(cell.selection for cell in cells)],
    )


def _statistics(table: Table, names: list[str]) -> Iterator[tuple[tuple[str, str], float]]:
    """Many labels are only counted: they tell little, and may be the names of people."""
    for name in names:
        column = table.columns[name]
        levels: tuple[Any, ...] = table.levels.get(name) or ()
        present = column[~np.isnan(column)]
        if present.size and 0 < len(levels) <= _CATEGORIES:
            for k, level in enumerate(levels):
                yield (name, f"= {level_name(level)}"), np.mean(present == (k if isinstance(level, str) else level))
        elif present.size and is_labelled(levels):
            yield (name, "labels"), np.unique(present).size
        elif present.size:
            yield from (((name, "mean"), present.mean()), ((name, "sd"), present.std()))
        yield (name, "missing"), 1 - present.size / column.size


@checked
def check(spec: Source, population: str | os.PathLike[str] | None = None) -> Check:
    """Find a spec's faults, and describe the study: its DAG, truths, samples, priors, large-sample bias and cost.

    `population` replaces the spec's population file.
    """
    plan = bind(spec, population_file=population)
    check_samples_differ(plan.bound_cell(plan.cells[0]))
    return Check(plan)
