"""Which models each engine can take, and with which options."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from study import limits
from study.errors import Problems
from study.inference.options import EngineOptions
from study.regression.model import Model


def check_settings(model: Model, settings: EngineOptions) -> None:
    """Raises one InputError with each option that is sound alone, but that this model or engine cannot honour."""
    problems = Problems()
    engine = settings.engine
    d = len(model.names)
    if model.groups and not model.has_one_intercept_term and engine not in ("auto", "pymc"):
        problems.add(
            "engine", f"{engine} takes one random intercept at most. Slopes and several groups need engine = 'pymc'."
        )
    elif engine == "grid" and model.groups:
        problems.add("engine", "grid takes no group terms. Use engine = 'auto'.")
    elif engine == "grid" and d > 2:
        problems.add("engine", f"grid takes one or two parameters, and this model has {d}. Use engine = 'auto'.")
    if settings.draws > (most := limits.FIT_VALUES // (4 * d)):
        problems.add("draws", f"must be at most {most:,}, which is the limit for {d} parameters; got {settings.draws}.")
    if settings.se is not None and engine != "mle" and not (model.is_weighted and settings.se != "model"):
        problems.add(
            "se", "is for engine = 'mle'. A Bayesian fit allows for clusters by a group term, as in (1 | person)."
        )
    elif settings.se == "model" and model.is_weighted:
        problems.add(
            "se", "model errors are wrong under sampling weights. Leave se out, or use frequencies for counts."
        )
    if engine == "mle" and not all(prior.is_default for prior in model.priors):
        problems.add("priors", "engine = 'mle' uses no priors. Remove them, or choose another engine.")
    if settings.values is not None and (engine != "grid" or model.is_weighted):
        problems.add("values", "are for engine = 'grid', without weights.")
    elif settings.values is not None:
        _check_values(problems, model, settings.values)
    problems.raise_any()


def _check_values(problems: Problems, model: Model, values: Mapping[str, Sequence[float]]) -> None:
    """Their expressions have been evaluated, which the record of options cannot do."""
    if set(values) != set(model.names):
        problems.add("values", f"needs a list for each parameter, and no others: {', '.join(model.names)}.")
        return
    for name, listed in values.items():
        numbers = np.asarray(listed)
        if numbers.dtype.kind not in "iuf" or numbers.ndim != 1 or not numbers.size or not np.isfinite(numbers).all():
            problems.add(f"values.{name}", "must be a list of finite numbers.")
    if not problems and math.prod(map(len, values.values())) > limits.RUN_DRAWS:
        problems.add("values", f"make more than {limits.RUN_DRAWS:,} combinations; list fewer.")
