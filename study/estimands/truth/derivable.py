"""What only the process's numbers can say of a truth: whether it exists or is ambiguous, and what is typical."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from study.errors import InputError, StudyError
from study.estimands.truth.interventions import Outcome, fixed_by, unit_effects
from study.process.integration import SHIFTS, Integral, jackknife
from study.process.process import Process
from study.process.rows import Rows

_RANKS = np.array([16, 128, 1024])  # from the top, of the values that show a tail's weight
_HEAVY = 0.85  # a Pareto shape: there is no mean from 1 on, and from here none that integration can reach
_MEDIAN_VALUES = 2**17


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
    uneven = [unit for unit in process.units.nested if not process.fixed_rows(unit)]
    if estimand.per or not uneven or estimand.reaches[0].visit or not outcome.size_may_matter:
        return
    for unit, parameters in itertools.product(uneven, integral.pilots):
        by_unit = replace(integral, totals=replace(outcome, estimand=replace(estimand, per_unit=unit)).totals)
        rows, units = (estimand.compare(list(own.shifted(own.first, 1, parameters)[0])) for own in (integral, by_unit))
        gaps = abs(rows - units)[:, 0] - 8 * jackknife(rows - units) - 1e-9 * abs(rows[:, 0])
        if (gaps > 1e-12).any():
            q = np.nanargmax(gaps)
            raise StudyError(
                f"estimands.{estimand.name}.per: is needed, since a {unit}'s number of rows is related to "
                f"{estimand.target}. The truth is about {rows[q, 0]:.3g} if each row counts once, and "
                f'{units[q, 0]:.3g} if each {unit} does. Write per = "row" or per = "{unit}".'
            )


def typical_unit(outcome: Outcome, key: int) -> tuple[frozenset[str], Mapping[str, float]]:
    """How to hold a unit's hidden effects at their medians: the variables whose noise is held at its own, and values
    for those that this would not bring to theirs, such as a mixture or a square."""
    estimand, process = outcome.estimand, outcome.process
    effects = frozenset(unit_effects(process, estimand.target, fixed_by(process, estimand.sides[0])))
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
    size = integral.process.units_for(_MEDIAN_VALUES, name)
    each = [integral.rows(size, np.array([shift])).own(name) for shift in range(SHIFTS)]
    median = float(np.quantile(np.concatenate(each), 0.5, method="inverted_cdf"))
    held = replace(integral, at_median=effects).rows(2, np.zeros(1, np.int64)).own(name)
    error = np.std([np.median(own) for own in each], ddof=1) + each[0].std() / _MEDIAN_VALUES
    return None if (abs(held - median) <= 4 * error).all() and not integral.process.calls_user([name]) else median


def _noise_gives_median(process: Process, integral: Integral, name: str, effects: frozenset[str]) -> bool:
    """Whether at most half of the units lie on either side of the value that they would have with median noise."""
    if any(process.variables[each].call for each in process.ancestors([name]) & effects):
        return False
    size = process.units_for(_MEDIAN_VALUES, name)
    for parameters in integral.pilots:
        natural, held = (
            own.rows(size, np.zeros(1, np.int64), parameters).own(name)
            for own in (integral, replace(integral, at_median=effects))
        )
        if natural.size != held.size:  # the unit's effects decide how many there are of it
            return False
        if max((natural < held).mean(), (natural > held).mean()) > 0.5 + 2 / np.sqrt(_MEDIAN_VALUES):
            return False
    return True
