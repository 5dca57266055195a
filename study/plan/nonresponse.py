"""Which rows a method's weights make stand for the population: all that were sampled, or only the complete ones.

`1 / p` may undo the selection, and then belongs to every sampled row. It may also undo nonresponse, and then a
nonrespondent who kept that weight in an average would be counted twice.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from study.expressions.evaluate import PerReplicate
from study.jit.vectors import Floats, Integers
from study.process.process import Process
from study.process.sampler import Drawn
from study.regression.formula import Factor
from study.regression.model import Model

_TRIAL_ROWS = 50_000
_TRIAL_SAMPLES = 500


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
