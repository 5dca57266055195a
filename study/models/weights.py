"""Sampling weights: from an expression, from the design, or from known population shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.data.table import Levels, Table, is_labelled
from study.errors import StudyError
from study.jit.vectors import Floats, Integers
from study.models.design import Context, level_name
from study.models.rows import positions

_RAKING_ROUNDS = 500


def category_positions(table: Table, name: str, levels: Levels) -> Integers:
    """Each row's position among `levels`, or -1."""
    own = table.levels.get(name)
    if own is not None and is_labelled(own):
        codes = [own.index(label) if label in own else -1 for label in map(level_name, levels)]  # type: ignore[arg-type]
        return positions(table.columns[name], np.array(codes, np.float64))
    return positions(table.columns[name], np.array(levels, np.float64))


@dataclass(frozen=True)
class Margin:
    variable: str
    levels: Levels
    shares: Floats


def define_margin(name: str, shares: Any, context: Context) -> Margin:
    """`shares` is a list in the order of the variable's categories, or a table by category. Counts will do too."""
    context.require(name)
    levels = context.levels.get(name)
    if levels is None:
        raise StudyError(f"{name} has no fixed set of categories, so it cannot have known shares.")
    labels = [level_name(level) for level in levels]
    if isinstance(shares, Mapping):
        given = {level_name(key): share for key, share in shares.items()}
        shares = [given[label] for label in labels] if set(given) == set(labels) else None
    try:
        values = np.array(shares, np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != (len(levels),):
        raise StudyError(f"needs {len(levels)} shares, one for each category of {name}: {', '.join(labels)}.")
    if not (np.isfinite(values).all() and (values > 0).all()):
        raise StudyError("every share must be a number above 0.")
    if values.max() < 1 and abs(values.sum() - 1) > 0.01:
        raise StudyError(f"the shares must sum to 1; they sum to {values.sum():.4g}.")
    return Margin(name, levels, values / values.sum())


def rake(weights: Floats, frequencies: Floats, margins: tuple[Margin, ...], codes: list[Integers]) -> str:
    """Scale one replicate's weights in place until they give every margin. Returns why they cannot, if so."""
    for _ in range(_RAKING_ROUNDS):
        worst = 0.0
        for margin, code in zip(margins, codes, strict=True):
            totals = np.bincount(code, weights * frequencies, margin.shares.size)
            if not totals.all():
                label = level_name(margin.levels[int(np.argmin(totals))])
                return f"no row has {margin.variable} = {label}, so no weights can give its known share"
            factors = margin.shares * totals.sum() / totals
            weights *= factors[code]
            worst = max(worst, np.abs(factors - 1).max())
        if worst < 1e-9 or len(margins) == 1:
            return ""
    return "no weights give all the margins at once; merge rare categories or use fewer margins"
