"""Means, SDs and shares of a study's variables, in its population and in each scheme's samples."""

import time
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from study.data.table import Table, is_labelled
from study.plan.bound_cell import BoundCell
from study.plan.grid import Cell
from study.plan.plan import Plan
from study.regression.design import level_name
from study.streams import stream_key

_CATEGORIES = 12
_COLUMNS = 3  # the first of each vector
_DESCRIBED_ROWS = 200_000
_FEWEST_ROWS = 10_000
_DESCRIBING = 0.5  # seconds for each scheme's samples from a user's function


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
    bound_cells = [plan.bound_cell(cell) for cell in cells]
    process = bound_cells[0].process
    shown = set(among).difference(process.units.tiers, process.vector_columns)
    shown.update(*(columns[:_COLUMNS] for name, columns in process.vectors.items() if name in among))
    names = [name for name in process.visible if name in shown]
    replicates = [np.arange(count or sample_count(bound)) for bound in bound_cells]
    if process.file is not None:
        population = process.population()
    else:  # as many rows as the samples have, each sample's with its own drawn parameters
        key = stream_key(plan.spec.seed, "check")
        population = process.generate(min(cells[0].n, _DESCRIBED_ROWS), key, replicates[0])
    tables = [population.select(names)]
    tables += [bound.sample(numbers).table for bound, numbers in zip(bound_cells, replicates, strict=True)]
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


def brief_sample_count(plan: Plan, cell: Cell) -> int:
    """How many samples to describe as a run begins, which must take little time beside even a short run."""
    bound_cell = plan.bound_cell(cell)
    count = min(sample_count(bound_cell), max(plan.spec.replications, _FEWEST_ROWS // bound_cell.sampler.rows))
    if bound_cell.process.calls_user(bound_cell.process.names):
        began = time.perf_counter()
        bound_cell.sample(np.arange(1))
        count = min(count, int(_DESCRIBING / (time.perf_counter() - began)))
    return max(count, 1)


def sample_count(bound_cell: BoundCell) -> int:
    """How many samples to describe."""
    most = 200 if any("methods." not in place for place in bound_cell.inputs.functions) else 20_000
    return int(np.clip(_DESCRIBED_ROWS // bound_cell.sampler.rows, 1, most))
