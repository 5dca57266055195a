"""What each engine can take."""

import re
from collections.abc import Mapping

import numpy as np

from study import limits
from study.errors import Problems, suggest
from study.inference.options import EngineOptions
from study.regression.model import Model

ENGINES = ("auto", "mle", "laplace", "grid", "pymc")


def cluster_of(se: str | None) -> str | None:
    """The variable in "cluster(name)", which `define_model` takes as `cluster`."""
    match = re.fullmatch(r"\s*cluster\(\s*`?(.+?)`?\s*\)\s*", se) if isinstance(se, str) else None
    return match[1] if match else None


def check_settings(model: Model, settings: EngineOptions) -> None:
    """Raises one InputError with each option that this model or this engine cannot honour."""
    problems, engine, d = Problems(), settings.engine, len(model.names)
    if engine not in ENGINES:
        problems.add("engine", f"unknown engine {engine!r}. {suggest(str(engine), ENGINES)}")
    elif model.groups and not model.has_one_intercept_term and engine not in ("auto", "pymc"):
        problems.add(
            "engine", f"{engine} takes one random intercept at most. Slopes and several groups need engine = 'pymc'."
        )
    elif engine == "grid" and model.groups:
        problems.add("engine", "grid takes no group terms. Use engine = 'auto'.")
    elif engine == "grid" and d > 2:
        problems.add("engine", f"grid takes one or two parameters, and this model has {d}. Use engine = 'auto'.")
    most = min(limits.RUN_DRAWS, limits.FIT_VALUES // (4 * d))
    if not (isinstance(settings.draws, int | np.integer) and 10 <= settings.draws <= most):
        problems.add("draws", f"must be a whole number from 10 to {most:,}; got {settings.draws!r}.")
    if not (isinstance(settings.level, float) and 0 < settings.level < 1):
        problems.add("level", f"must lie between 0 and 1, as in 0.95; got {settings.level!r}.")
    if settings.se is not None and settings.se not in ("model", "robust") and not cluster_of(settings.se):
        problems.add("se", f"must be 'model', 'robust' or 'cluster(variable)'; got {settings.se!r}.")
    elif settings.se is not None and engine != "mle" and not (model.is_weighted and settings.se != "model"):
        problems.add(
            "se", "is for engine = 'mle'. A Bayesian fit allows for clusters by a group term, as in (1 | person)."
        )
    elif settings.se == "model" and model.is_weighted:
        problems.add(
            "se", "model errors are wrong under sampling weights. Leave se out, or use frequencies for counts."
        )
    if engine == "mle" and not all(prior.is_default for prior in model.priors):
        problems.add("priors", "engine = 'mle' uses no priors. Remove them, or choose another engine.")
    if settings.values is not None:
        _check_values(problems, model, settings)
    problems.raise_any()


def _check_values(problems: Problems, model: Model, settings: EngineOptions) -> None:
    values = settings.values
    if settings.engine != "grid" or model.is_weighted:
        problems.add("values", "are for engine = 'grid', without weights.")
    elif not isinstance(values, Mapping) or set(values) != set(model.names):
        problems.add("values", f"needs a list for each parameter, and no others: {', '.join(model.names)}.")
    else:
        for name, listed in values.items():
            numbers = np.asarray(listed)
            if (
                numbers.dtype.kind not in "iuf"
                or numbers.ndim != 1
                or not numbers.size
                or not np.isfinite(numbers).all()
            ):
                problems.add(f"values.{name}", "must be a list of finite numbers.")
        if not problems and np.prod([len(listed) for listed in values.values()]) > limits.RUN_DRAWS:
            problems.add("values", f"make more than {limits.RUN_DRAWS:,} combinations; list fewer.")
