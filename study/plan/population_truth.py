"""A method's value in the whole population, for `truth = { method = ... }`."""

import numpy as np

from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.estimands.truth.truths import Truth
from study.jit.vectors import Floats
from study.methods.block import Block
from study.methods.method import Method
from study.process.process import Process
from study.process.rows import Rows
from study.streams import stream_key
from study.survey.design import SurveyDesign

_PARTS = 16  # independent populations, whose spread gives the error of their mean
_ROWS = 500_000  # of each, for our own models without group terms
_FEWER_ROWS = 25_000  # for the others, which may be far slower
_FILE_DRAWS = 100_000  # so that the Monte Carlo error of a fit to a whole file is a 300th of its posterior SD
_POPULATION_DRAWS = 4000  # a simulated population's errors are independent, and average out


def _units(process: Process, rows: int) -> int:
    """How many units have about that many rows."""
    return rows if process.unit is None else max(rows * 64 // process.generate(64, 0).table.rows, 100)


def population_truth(method: Method, process: Process, estimand: Estimand, number: int | None) -> Truth:
    """A file, or the finite population `number`, is fitted once, and the process in several large parts."""
    is_file = process.file is not None and process.sources(method.variables) <= process.given
    method, draws = method.with_draws(_FILE_DRAWS if is_file else 1000 if number is None else _POPULATION_DRAWS)

    def fitted(rows: Rows, part: int) -> tuple[Floats, Floats]:
        table = rows.select(method.variables)
        design = SurveyDesign(table.starts, unit_sizes=None if process.rows_per_unit else rows.unit_sizes)
        block = Block(table, np.array([part]), {}, lambda _: rows, design)
        estimates = method.answer(block, {estimand.name: estimand})
        found = estimates.estimates[estimand.name]
        if np.isnan(found["estimate"]).any():
            reason = estimates.fits["reason"][0] or "it gave no estimate"
            raise StudyError(
                f"The truth of {estimand.name} needs {estimand.truth_method} fitted to the whole population, which "
                f"failed: {reason}."
            )
        return found["estimate"][0], found["sd"][0]

    if is_file or number is not None:
        value, sd = fitted(process.population(number or 0), number or 0)
        return Truth(value, sd / np.sqrt(draws) if draws else np.zeros_like(sd))
    key = stream_key(process.seed, "whole")
    size = _units(process, _ROWS if method.is_quick else _FEWER_ROWS)
    values = [
        fitted(process.generate(size, key, [part]) if process.file is None else process.population(part), part)[0]
        for part in range(_PARTS)
    ]
    return Truth(np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / np.sqrt(_PARTS))
