"""A method's value in the whole population, for `truth = { method = ... }`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.estimands.truth.truths import Truth
from study.jit.vectors import Floats
from study.methods.block import Block
from study.methods.formula import FormulaMethod
from study.methods.function_method import OwnMethod
from study.plan import grid, names_used
from study.process.process import Process
from study.process.rows import Rows
from study.regression.formula import Factor
from study.spec.values import as_text
from study.streams import stream_key
from study.survey.design import SurveyDesign

if TYPE_CHECKING:
    from study.plan.bound_cell import BoundCell

_PARTS = 16  # independent populations, whose spread gives the error of their mean
_ROWS = 500_000  # of each, for our own models without group terms
_FEWER_ROWS = 25_000  # for the others, which may be far slower
_FILE_DRAWS = 100_000  # so that the Monte Carlo error of a fit to a whole file is a 300th of its posterior SD
_POPULATION_DRAWS = 4000  # a simulated population's errors are independent, and average out


def sampling_causes(setting: "BoundCell") -> set[str]:
    """The variables that decide, under any scheme of the spec, whether a row is sampled or a value observed."""
    spec = setting.inputs.spec
    names = {name for scheme in grid.schemes(spec).values() for name in names_used.scheme_names(scheme)}
    return setting.process.sources(names.union(*(each.names for each in names_used.parsed(spec.observed.values()))))


def corrections(setting: "BoundCell", method: str) -> dict[str, Any]:
    """What to change in a method so that it corrects for no selection, since a population has had none.

    Weights that read nothing by which rows are selected, such as those of a treatment, are a part of the question.
    """
    bound = setting.method(method)
    if not isinstance(bound, FormulaMethod):
        return {}
    process, model, changes = setting.process, bound.model, dict[str, Any](margins=None)
    if isinstance(model.weights, Factor):
        read, causes = process.sources(model.weights.names), sampling_causes(setting)
        predictors = read & process.sources(model.design.variables)
        treatments = {name for name in predictors if read & process.ancestors(process.parents[name])}
        if read & causes and (others := (read - causes) | treatments):
            raise StudyError(
                f"the weights of {method} read {min(read & causes)}, by which rows are sampled or observed, but may "
                f"also balance {min(others)}, so it is not known what they would be in the whole population. Name a "
                "method without the weights for selection, or state the truth."
            )
    if model.weights == "design" or (isinstance(model.weights, Factor) and read & causes):
        changes["weights"] = None
    if model.selects and model.recorded is not None:
        chances = model.recorded / model.recorded.sum(axis=1, keepdims=True)
        changes["recorded"] = as_text(chances.tolist()) if model.misclassifies else None
    return changes


def _uncorrected(setting: "BoundCell", method: str) -> FormulaMethod | OwnMethod:
    bound = setting.method(method)
    if not isinstance(bound, FormulaMethod):
        return bound
    changed = bound.method.model_copy(update=corrections(setting, method))
    if changed.engine != "mle" and changed.weights is None:
        changed = changed.model_copy(update={"se": None})
    return FormulaMethod(changed, setting.process, {}, bound.settings.level, bound.key, lambda _: {})


def _units(process: Process, rows: int) -> int:
    """How many units have about that many rows."""
    return rows if process.unit is None else max(rows * 64 // process.generate(64, 0).table.rows, 100)


def whole_population(setting: "BoundCell", estimand: Estimand, number: int | None) -> Truth:
    """A file, or the finite population `number`, is fitted once, and the process in several large parts."""
    assert estimand.truth_method is not None
    process, bound = setting.process, _uncorrected(setting, estimand.truth_method)
    is_quick = isinstance(bound, FormulaMethod) and not bound.model.groups
    is_file = process.file is not None and process.sources(bound.variables) <= process.given
    draws, options = _FILE_DRAWS if is_file else 1000 if number is None else _POPULATION_DRAWS, dict[str, Any]()
    if isinstance(bound, FormulaMethod) and bound.settings.engine != "mle":
        is_changed = is_quick and bound.settings.engine != "grid"
        options = {"engine": "auto", "draws": draws} if is_changed else {"draws": bound.settings.draws}

    def fitted(rows: Rows, part: int) -> tuple[Floats, Floats]:
        table = rows.select(bound.variables)
        design = SurveyDesign(table.starts, unit_sizes=None if process.rows_per_unit else rows.unit_sizes)
        block = Block(table, np.array([part]), {}, lambda _: rows, design)
        answers = bound.answer(block, {estimand.name: estimand}, **options)
        found = answers.estimates[estimand.name]
        if np.isnan(found["estimate"]).any():
            reason = answers.fits["reason"][0] or "it gave no estimate"
            raise StudyError(
                f"The truth of {estimand.name} needs {estimand.truth_method} fitted to the whole population, which "
                f"failed: {reason}."
            )
        return found["estimate"][0], found["sd"][0]

    if is_file or number is not None:
        value, sd = fitted(process.population(number or 0), number or 0)
        return Truth(value, sd / np.sqrt(options["draws"]) if options else np.zeros_like(sd))
    key, size = stream_key(process.seed, "whole"), _units(process, _ROWS if is_quick else _FEWER_ROWS)
    values = [
        fitted(process.generate(size, key, [part]) if process.file is None else process.population(part), part)[0]
        for part in range(_PARTS)
    ]
    return Truth(np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / np.sqrt(_PARTS))
