"""Which rows a method's weights make stand for the population: all that were sampled, or only the complete ones.

`1 / p` may undo the selection, and then belongs to every sampled row. It may also undo nonresponse, and then a
nonrespondent who kept that weight in an average would be counted twice.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from study.expressions.evaluate import PerReplicate
from study.models.formula import Factor
from study.models.model import Model

if TYPE_CHECKING:
    from study.plan.setting import Setting

_TRIAL_ROWS = 50_000
_TRIAL_SAMPLES = 500


def undoes_nonresponse(setting: "Setting", model: Model) -> bool:
    process = setting.process
    if model.selects and (rule := process.observed.get(model.outcome)):
        outcomes = process.sources([model.outcome, f"_{model.outcome}"])
        if outcomes & process.sources(process.parents_of(rule)):
            return True  # `recorded` then describes who answers
    return isinstance(model.weights, Factor) and _complete_rows_are_nearer(setting, model, model.weights)


def _complete_rows_are_nearer(setting: "Setting", model: Model, weights: Factor) -> bool:
    """Whether, in trial samples, the weighted means of the predictors and of their squares are nearer to the
    population's over the complete rows than over all rows."""
    drawn = setting.sample(np.arange(min(_TRIAL_ROWS // setting.sampler.rows + 1, _TRIAL_SAMPLES)))
    table, own = drawn.table, {name: PerReplicate(values) for name, values in drawn.parameters.items()}
    context = replace(model.context, parameters={**model.context.parameters, **own})
    with np.errstate(all="ignore"):
        given = np.nan_to_num(context.values(weights, table))
        truly = drawn.rows.select(model.variables)
        x = np.array([truly.columns[name] for name in model.design.variables]).reshape(-1, table.rows)
        is_known = ~np.isnan(x).any(axis=0)
        is_complete = ~np.isnan([table.columns[name] for name in model.variables]).any(axis=0)
        x = x[:, is_known] - x[:, is_known].mean(axis=1, keepdims=True)
        x = np.vstack([x, x**2])
        spreads = x.std(axis=1)
        varies = spreads > 1e-6 * abs(x).max(axis=1, initial=0)
        x = x[varies] / spreads[varies, None]
        population, everyone, complete = (
            x @ w[is_known] / w[is_known].sum() for w in (1 / drawn.inclusion, given, given * is_complete)
        )
    return bool(np.linalg.norm(complete - population) < np.linalg.norm(everyone - population))
