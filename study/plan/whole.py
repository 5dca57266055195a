"""A method's value in the whole population, for `truth = { method = ... }`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from study.data.table import Table
from study.errors import StudyError
from study.estimands.truth import Truth
from study.plan.block import Block
from study.plan.formula import FormulaMethod
from study.process.process import Process
from study.streams import stream_key

if TYPE_CHECKING:
    from study.plan.setting import Setting

_PARTS = 16  # independent populations, whose spread gives the error of their mean
_ROWS = 500_000  # of each, for our own models without group terms
_FEWER_ROWS = 25_000  # for the others, which may be far slower
_DRAWS = 100_000  # so that the Monte Carlo error of a fit to a whole file is a 300th of its posterior SD


def _units(process: Process, rows: int) -> int:
    """How many units have about that many rows."""
    return rows if process.unit is None else max(rows * 64 // process.generate(64, 0).table.rows, 100)


def whole_population(setting: "Setting", method: str, estimand: str) -> Truth:
    """A file's rows are fitted once. Simulated ones are fitted in several large parts, with nothing missing."""
    process, bound = setting.process, setting.method(method)
    options: dict[str, Any] = {}
    is_quick = isinstance(bound, FormulaMethod) and not bound.model.groups
    is_fixed = process.file is not None and set(bound.variables) <= set(process.file.columns)
    if isinstance(bound, FormulaMethod) and is_quick and bound.settings.engine in ("auto", "pymc", "laplace"):
        options = {"engine": "auto", "draws": _DRAWS if is_fixed else 1000}
    values, key = [], stream_key(process.seed, "whole")
    for part in range(1 if is_fixed else _PARTS):
        if process.file is not None:
            rows = process.population(part).table
        else:
            rows = process.generate(_units(process, _ROWS if is_quick else _FEWER_ROWS), key, [part]).table
        table = Table({name: rows.columns[name] for name in bound.variables}, rows.levels, rows.starts)
        block = Block(table, np.array([part]), {}, lambda size=table.rows: np.ones(size))  # type: ignore[misc]
        answers = bound.answer(block, {estimand: setting.estimands[estimand]}, **options)
        values.append(answers.estimates[estimand]["estimate"][0])
        if np.isnan(values[-1]).any():
            reason = answers.fits["reason"][0] or "it gave no estimate"
            raise StudyError(
                f"The truth of {estimand} needs {method} fitted to the whole population, which failed: {reason}."
            )
    if is_fixed:
        sd = answers.estimates[estimand]["sd"][0]
        return Truth(values[0], sd / np.sqrt(_DRAWS) if options else np.zeros_like(sd))
    return Truth(np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / np.sqrt(_PARTS))
