"""Which population and which outcome a model estimates, given its weights and its `recorded`.

A weight `1 / p` may undo the selection, and then belongs to every sampled row. It may also undo nonresponse, and then
a nonrespondent who kept that weight in an average would be counted twice.

`name` is the method's. `causes` are the variables that decide whether a row is sampled or a value observed.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.estimands.estimate.obstacles import lacks_true_outcome
from study.expressions.evaluate import PerReplicate
from study.jit.vectors import Floats, Integers
from study.process.process import Process
from study.process.sampler import Drawn
from study.regression.distributional.model import DistributionalModel
from study.regression.formula import Factor
from study.regression.model import Model
from study.spec.values import as_text

_TRIAL_ROWS = 50_000
_TRIAL_SAMPLES = 500


def undoing(
    name: str, model: Model, priors: Mapping[str, str], process: Process, causes: Collection[str]
) -> dict[str, Any]:
    """The changes to a method's options after which it corrects for no selection.

    Weights that read nothing by which rows are selected, such as those of a treatment, are a part of the question.
    """
    changes: dict[str, Any] = {"margins": None}
    if model.weights == "design":
        changes["weights"] = None
    if isinstance(model.weights, Factor):
        read = process.sources(model.weights.names)
        predictors = read & process.sources(model.design.variables)
        treatments = {each for each in predictors if read & process.ancestors(process.parents[each])}
        if selecting := read.intersection(causes):
            if others := (read - selecting) | treatments:
                raise StudyError(
                    f"the weights of {name} read {min(selecting)}, by which rows are sampled or observed, but may "
                    f"also balance {min(others)}, so it is not known what they would be in the whole population. Name "
                    "a method without the weights for selection, or state the truth."
                )
            changes["weights"] = None
    if model.selects and isinstance(model, DistributionalModel):
        if model.misclassifies:
            raise StudyError(f"{name} has a recorded that both selects and misclassifies. State the truth.")
        changes["recorded"] = None
        changes["priors"] = {key: text for key, text in priors.items() if key not in model.recorded_unknowns}
    elif model.selects and model.recorded is not None:
        chances = model.recorded / model.recorded.sum(axis=1, keepdims=True)
        changes["recorded"] = as_text(chances.tolist()) if model.misclassifies else None
    return changes


def truth_faults(
    name: str, model: Model, estimand: Estimand, process: Process, causes: Collection[str]
) -> dict[str, str]:
    """By place, why the estimand's derived truth is of another outcome or of other rows than the model estimates."""
    faults = {}
    if lacks_true_outcome(estimand, model):
        y = estimand.target
        option, alike = ("censored", "") if model.censored else ("recorded", " with the same categories")
        faults[f"estimands.{estimand.name}"] = (
            f"under {option}, {name} estimates the true {y}, and the process has {y} only as it is recorded. "
            f'Make {y} from a hidden variable _{y}{alike} and write {estimand.kind} = "_{y}", '
            "or state the truth."
        )
    is_derived = estimand.sides and estimand.truth is None and estimand.truth_method is None
    if is_derived and (column := _given_weights(model, process, causes)):
        faults[f"estimands.{estimand.name}.truth"] = (
            f"{name} weights the rows by {column}, which comes with them, so they stand for a population of "
            f"which nothing else is known. State the truth, or write truth = {{ method = {name!r} }}."
        )
    return faults


def _given_weights(model: Model, process: Process, causes: Collection[str]) -> str | None:
    """A column of a file or a function by which the model weights rows, though no scheme selects by it."""
    if not (process.opaque or process.file is not None):
        return None
    counts = model.context.frequencies
    if counts in process.given:
        return counts
    if not isinstance(model.weights, Factor) or (process.file is not None and model.weights.label not in process.names):
        return None
    columns = process.sources(model.weights.names) & process.given
    return min(columns.difference(causes, model.formula.names), default=None)


def complete_rows_gain(
    model: Model, process: Process, rows: int, sample: Callable[[Integers], Drawn]
) -> dict[str, float]:
    """For each predictor, how much nearer to the population's its weighted mean and mean square are over the complete
    rows than over all rows, in squared SDs, in trial samples. An average takes the complete rows alone if that sums to
    more than 0 over the predictors that it leaves unset. `sample` makes samples of about so many `rows`."""
    if model.selects and (rule := process.observed.get(model.outcome)):
        outcomes = process.sources([model.outcome, f"_{model.outcome}"])
        if outcomes & process.sources(process.parents_of(rule)):
            return dict.fromkeys(model.variables, np.inf)  # `recorded` then describes who answers
    if not isinstance(model.weights, Factor):
        return {}
    drawn = sample(np.arange(min(_TRIAL_ROWS // rows + 1, _TRIAL_SAMPLES)))
    table = drawn.table
    parameters = {name: PerReplicate(values) for name, values in drawn.parameters.items()}
    context = replace(model.context, parameters={**model.context.parameters, **parameters})
    with np.errstate(all="ignore"):
        given = np.nan_to_num(context.values(model.weights, table))
        is_complete = ~np.isnan([table.columns[name] for name in model.variables]).any(axis=0)
        weights = np.array([1 / drawn.inclusion, given, given * is_complete])
        return {name: _gain(column, weights) for name, column in drawn.rows.select(model.variables).columns.items()}


def _gain(column: Floats, weights: Floats) -> float:
    """`weights` (3, rows) are the design's, the method's, and the method's for complete rows."""
    is_known = ~np.isnan(column)
    x = column[is_known] - column[is_known].mean()
    weights = weights[:, is_known]
    gain = 0.0
    for term in (x, x**2):
        if term.std() > 1e-6 * abs(term).max():
            population, everyone, complete = weights @ term / weights.sum(axis=1) / term.std()
            gain += (everyone - population) ** 2 - (complete - population) ** 2
    return gain
