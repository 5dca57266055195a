"""Sampling weights: from an expression, from the design, or from known population shares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from study.data.table import Levels, Table, is_coded, is_labelled, scores
from study.errors import StudyError
from study.jit.vectors import Floats, Integers
from study.regression.design import Context, level_name
from study.regression.likelihood.rows import positions
from study.survey.calibration import Margin, rake


def category_positions(table: Table, name: str, levels: Levels) -> Integers:
    """Each row's position among `levels`, or -1."""
    own = table.levels.get(name)
    if own is not None and is_labelled(own):
        codes = [own.index(label) if label in own else -1 for label in map(level_name, levels)]  # type: ignore[arg-type]
        return positions(table.columns[name], np.array(codes, np.float64))
    return positions(table.columns[name], np.array(levels, np.float64))


class KnownShares(NamedTuple):
    variable: str
    levels: Levels
    shares: Floats


def define_margin(name: str, shares: Any, context: Context) -> KnownShares:
    """`shares` is a list in the order of the variable's categories, or a table by category. Counts will do too."""
    context.require(name)
    levels = context.levels.get(name)
    if levels is None:
        raise StudyError(f"{name} has no fixed set of categories, so it cannot have known shares.")
    labels = [level_name(level) for level in levels]
    if isinstance(shares, Mapping):
        given = {level_name(key): share for key, share in shares.items()}
        if is_coded(levels) and set(given) != set(labels):
            by_code = dict(zip(map(level_name, scores(levels)), labels, strict=True))
            given = {by_code.get(key, key): share for key, share in given.items()}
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
    return KnownShares(name, levels, values / values.sum())


def margins_in(table: Table, known: Sequence[KnownShares]) -> list[Margin]:
    """The margins with each row's category."""
    return [
        Margin(name, list(map(level_name, levels)), shares, category_positions(table, name, levels))
        for name, levels, shares in known
    ]


def raked(weights: Floats, margins: Sequence[Margin], starts: Integers) -> tuple[Floats, dict[int, str]]:
    """The weights scaled to give the margins in each replicate, and the reason for each in which they cannot be."""
    weights, reasons = weights.copy(), {}
    for r in np.flatnonzero(np.diff(starts)).tolist() if margins else ():
        if reason := rake(weights, margins, slice(starts[r], starts[r + 1])):
            reasons[r] = reason
    return weights, reasons
