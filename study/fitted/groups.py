"""The table of a fit's groups' own effects."""

import numpy as np
import pandas as pd

from study import limits
from study.errors import StudyError
from study.fitted.draws import Draws
from study.inference.fits import Fits
from study.jit.vectors import Floats
from study.regression.group_effects import draw_intercepts, effects_at, group_names, why_no_effects
from study.regression.mixed.conditional import conditional_effects, off_bounds
from study.regression.mixed.structure import grouping_of
from study.regression.sample import Sample

_DRAWS = 1000


def _index(sample: Sample) -> pd.Index:
    groups = sample.model.groups
    names = [group_names(sample.table, group.by)[0] for group in groups]
    if sample.model.has_one_intercept_term:
        return pd.Index(names[0], name=groups[0].label)
    rows = [
        (g.label, effect, name) for g, own in zip(groups, names, strict=True) for name in own for effect in g.effects
    ]
    return pd.MultiIndex.from_tuples(rows, names=["term", "effect", "group"])


def _of_draws(effects: Floats, level: float) -> dict[str, Floats]:
    sd, (lower, median, upper) = (
        effects.std(axis=1, ddof=1),
        np.quantile(effects, [0.5 - level / 2, 0.5, 0.5 + level / 2], 1),
    )
    columns = {"mean": effects.mean(axis=1), "sd": sd, "median": median, "lower": lower, "upper": upper}
    return columns | {"mcse_mean": sd / _DRAWS**0.5}


def _of_modes(sample: Sample, fits: Fits, level: float) -> dict[str, Floats]:
    """The variance given the parameters, plus the delta method's for those."""
    points = np.c_[off_bounds(sample.model, fits.draws), fits.draws]
    terms = conditional_effects(sample, grouping_of(sample), 0, points)
    modes = np.vstack([term.modes[..., 1:].reshape(-1, fits.draws.shape[1]) for term in terms])
    given = np.concatenate([np.einsum("gaa->ga", term.covariances[..., 0]).ravel() for term in terms])
    found = fits.summarise(modes, level, error=fits.error_with(modes, given[:, None]))
    names = {"mean": "estimate", "sd": "sd", "median": "estimate", "lower": "lower", "upper": "upper"}
    return {name: found[key][0] for name, key in names.items()} | {"mcse_mean": np.zeros(len(modes))}


def effects_table(draws: Draws, fits: Fits, level: float) -> pd.DataFrame:
    sample, rng = draws.bound.sample, draws.rng("groups")
    reason = why_no_effects(sample.model)
    if reason and not sample.model.has_one_intercept_term:
        raise StudyError(f"Cannot give group effects: {reason}")
    index = _index(sample)
    if index.size * _DRAWS > limits.PREDICTED_VALUES:
        raise StudyError(
            f"Cannot give {index.size:,} group effects; the limit is {limits.PREDICTED_VALUES // _DRAWS:,}."
        )
    points = draws.equally_weighted(_DRAWS) if fits.is_bayesian else np.repeat(fits.draws[:, :1], _DRAWS, axis=1)
    with np.errstate(all="ignore"):
        if reason:
            columns = _of_draws(draw_intercepts(sample, points, rng), level)
        elif fits.is_bayesian:
            grouping = grouping_of(sample)
            terms = effects_at(sample, grouping, 0, points, list(map(np.arange, grouping.counts[:, 0])), rng)
            columns = _of_draws(np.vstack([term.reshape(-1, _DRAWS) for term in terms]), level)
        else:
            columns = _of_modes(sample, fits, level)
    table = pd.DataFrame(columns, index)
    return table.sort_index(level=[0, 1], sort_remaining=False, kind="stable") if index.nlevels > 1 else table
