"""What only the process's numbers can say of a truth: whether it exists or is ambiguous, and what is typical."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from study.errors import InputError, StudyError
from study.estimands.truth.interventions import Outcome, unit_effects
from study.jit.vectors import Floats
from study.process.integration import SHIFTS, Integral, jackknife
from study.process.process import Process
from study.process.rows import Rows

_RANKS = np.array([16, 128, 1024])  # from the top, of the values that show a tail's weight
_HEAVY = 0.85  # a Pareto shape: there is no mean from 1 on, and from here none that integration can reach
_MEDIAN_UNITS = 2**17


def require_defined(outcome: Outcome, pilot: Rows) -> None:
    """Refuse settings at which the outcome cannot be drawn, though the formula of its mean may have a value there."""
    estimand, drawn = outcome.estimand, replace(outcome, conditional=False, summed=None)
    for side in estimand.sides if outcome.conditional else ():
        for point in sorted({0, estimand.points - 1}):
            try:
                drawn.values(pilot, side, point)
            except InputError as error:
                advice = f"It arises at a setting of the estimand {estimand.name}; change that, or state the truth."
                raise InputError(
                    [replace(each, message=f"{each.message} {advice}") for each in error.problems]
                ) from None


def require_mean(outcome: Outcome, integral: Integral) -> None:
    """Refuse an outcome, or an individual difference, whose tail is too heavy for a mean.

    In a Pareto tail of shape k the value at rank j falls as j^−k. Both of two stretches must show that, since one may
    only span the gap to a rare group of outliers.
    """
    estimand = outcome.estimand
    if estimand.target in outcome.process.levels:
        return
    ends = sorted({0, estimand.points - 1})
    for parameters in integral.pilots:
        rows = integral.rows(integral.largest, np.zeros(1, np.int64), parameters)
        sides = np.array([[outcome.values(rows, side, point)[0][0] for point in ends] for side in estimand.sides])
        is_difference = len(sides) == 2 and estimand.contrast == "difference"
        for values in sides[0] - sides[1] if is_difference else sides.reshape(-1, sides.shape[2]):
            sizes = np.sort(abs(values - np.median(values[::16])))[-_RANKS.clip(max=values.size)]
            shapes = -np.diff(np.log(sizes)) / np.diff(np.log(_RANKS))
            if sizes[-1] > 1e-9 * abs(values).max() and shapes.min() > 0.8 * _HEAVY and shapes.mean() > _HEAVY:
                raise StudyError(
                    f"estimands.{estimand.name}: {estimand.target} has a tail so heavy (Pareto shape about "
                    f"{shapes.mean():.1f}) that its mean is infinite, or beyond the reach of integration. State the "
                    "truth, or ask about a variable that has a mean, such as its logarithm."
                )


def require_per(outcome: Outcome, integral: Integral) -> None:
    """Refuse a mean that does not say what counts once in it, if that makes a difference."""
    estimand, process = outcome.estimand, outcome.process
    if estimand.per or process.rows_per_unit or estimand.reaches[0].visit or not _size_may_matter(outcome):
        return
    by_unit = replace(integral, totals=replace(outcome, estimand=replace(estimand, per="unit")).totals)
    for parameters in integral.pilots:
        rows, units = (estimand.compare(list(own.shifted(own.first, 1, parameters)[0])) for own in (integral, by_unit))
        gaps = abs(rows - units)[:, 0] - 8 * jackknife(rows - units) - 1e-9 * abs(rows[:, 0])
        if (gaps > 1e-12).any():
            q = np.nanargmax(gaps)
            raise StudyError(
                f"estimands.{estimand.name}.per: is needed, since a {process.unit}'s number of rows is related to "
                f"{estimand.target}. The truth is about {rows[q, 0]:.3g} if each row counts once, and "
                f'{units[q, 0]:.3g} if each {process.unit} does. Write per = "row" or per = "{process.unit}".'
            )


def _size_may_matter(outcome: Outcome) -> bool:
    """Whether a unit's size shares a cause with the outcome, or the outcome depends on a row's place in its unit."""
    process, estimand = outcome.process, outcome.estimand
    assert process.unit_rows is not None
    causes = process.ancestors([estimand.target])
    return process.looks_back([estimand.target]) or not causes.isdisjoint(
        {process.index, *process.ancestors(process.parents_of(process.unit_rows))}
    )


def typical_unit(outcome: Outcome, key: int) -> tuple[frozenset[str], Mapping[str, float]]:
    """How to hold a unit's hidden effects at their medians: the variables whose noise is held at its own, and values
    for those that this would not bring to theirs, such as a mixture or a square."""
    estimand, process = outcome.estimand, outcome.process
    effects = frozenset(unit_effects(process, estimand.target, estimand.sides[0]))
    between = process.ancestors([estimand.target], effects) - effects
    values = {}
    for name in sorted(effects.intersection(parent for child in between for parent in process.parents[child])):
        integral = Integral(process, process.sites([name]), outcome.totals, key)
        if process.ancestors([name]) <= effects and not process.follows_drawn([name]):
            if (median := _median(integral, name, effects)) is not None:
                values[name] = median
        elif not _noise_gives_median(process, integral, name, effects):
            raise StudyError(
                f"estimands.{estimand.name}.unit: the median of {name} follows other variables or drawn parameters, "
                f"and has no formula. Say what is typical, as in at = {{ {name} = 0 }}, or state the truth."
            )
    return effects, values


def _median(integral: Integral, name: str, effects: frozenset[str]) -> float | None:
    """A variable's median; None if noise at its own median gives it, as far as lattices can tell."""
    each: Floats = np.array([integral.rows(_MEDIAN_UNITS, np.array([shift])).own(name) for shift in range(SHIFTS)])
    median = float(np.quantile(each, 0.5, method="inverted_cdf"))
    held = replace(integral, at_median=effects).rows(2, np.zeros(1, np.int64)).own(name)
    error = np.median(each, axis=1).std(ddof=1) + each[0].std() / _MEDIAN_UNITS
    return None if (abs(held - median) <= 4 * error).all() and not integral.process.calls_user([name]) else median


def _noise_gives_median(process: Process, integral: Integral, name: str, effects: frozenset[str]) -> bool:
    """Whether at most half of the units lie on either side of the value that they would have with median noise."""
    if any(process.variables[each].call for each in process.ancestors([name]) & effects):
        return False
    for parameters in integral.pilots:
        natural, held = (
            own.rows(_MEDIAN_UNITS, np.zeros(1, np.int64), parameters).own(name)
            for own in (integral, replace(integral, at_median=effects))
        )
        if max((natural < held).mean(), (natural > held).mean()) > 0.5 + 2 / np.sqrt(_MEDIAN_UNITS):
            return False
    return True
