"""Values in a replicate's rows that a model cannot take, each with its reason."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from study.data.table import Table, is_labelled
from study.jit.vectors import Floats, Integers
from study.regression.design import level_name
from study.regression.distributional.model import DistributionalModel
from study.regression.model import Model
from study.regression.weights import category_positions
from study.regression.written.model import WrittenModel

ROW = "(row)"  # the column, in real data, of each row's number in its file


class RowFaults:
    """The first fault of each replicate."""

    def __init__(self) -> None:
        self.found: dict[int, str] = {}

    def require(self, table: Table, good: NDArray[np.bool_], reason: Callable[[int], str]) -> None:
        if not good.all():
            bad = np.flatnonzero(~good)
            owners, firsts = np.unique(np.searchsorted(table.starts, bad, side="right") - 1, return_index=True)
            for r, i in zip(owners.tolist(), bad[firsts].tolist(), strict=True):
                place = f" (row {table.columns[ROW][i]:.0f})" if ROW in table.columns else ""
                self.found.setdefault(r, reason(i) + place)

    def require_finite(self, table: Table, name: str, column: Floats) -> None:
        if not np.isfinite(column @ column):  # four times as fast as a sum
            self.require(table, np.isfinite(column), lambda i: f"{name} is {column[i]} in some row; it must be finite")


def _broken(rule: str, shown: Floats, row: int) -> str:
    return f"{rule}; it is {shown[row]:g} in some row"


def checked_outcome(model: Model, table: Table, trials: Floats | float, faults: RowFaults) -> NDArray:
    """The outcome's values, or its positions if it has categories."""
    if isinstance(model, WrittenModel):
        for is_met, rule, shown in model.requirements(table):
            faults.require(table, is_met, partial(_broken, rule, shown))
        return model.outcome_values(table)
    values, name, family = model.context.values(model.formula.outcome, table), model.outcome, model.family
    y: NDArray = values
    support = family.support
    own = None if model.categories is None else table.levels.get(name)
    if model.categories is not None:
        y = category_positions(Table({name: values}, table.levels, table.starts), name, model.categories)
        support = "one of the categories " + ", ".join(map(level_name, model.categories))

    def reason(i: int) -> str:
        shown = own[int(values[i])] if own is not None and is_labelled(own) else level_name(values[i])
        return f"the outcome {name} must be {support} for the {family.name} family; it holds {shown}"

    faults.require(table, family.holds(y, trials), reason)
    return y


def require_nesting(model: Model, table: Table, codes: Integers, faults: RowFaults) -> None:
    """Clusters are independent only if no group's shared intercept reaches across two of them. `codes` number the
    groups."""
    group, own = model.groups[0], table.columns[model.cluster or ""]
    firsts = np.unique(codes, return_index=True)[1]
    reason = f"se = 'cluster({model.cluster})' needs each {group.label} to lie within one {model.cluster}; one does not"
    faults.require(table, own == own[firsts[codes]], lambda _: reason)


def require_flags(model: Model, table: Table, faults: RowFaults) -> None:
    """A row is censored on one side at most, and its chances of being recorded are known."""
    flags = [model.context.values(factor, table) for factor in model.censored.values()]
    for own in flags:
        rule = "censored must be true or false, as in censored = 'status == 1'"
        faults.require(table, (own == 0) | (own == 1), partial(_broken, rule, own))
    if len(flags) == 2:
        faults.require(table, flags[0] + flags[1] < 2, lambda _: "a row cannot be censored on both sides")
    for values in model.recording_values(table).values() if isinstance(model, DistributionalModel) else ():
        faults.require_finite(table, "a part of recorded", values)
