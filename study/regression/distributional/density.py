"""A family's log density as a term, from its predictors."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from study.posterior.ranges import Range
from study.regression.distributional.design import Place, StackedParameters
from study.regression.distributional.formula import SPECIFIC
from study.regression.distributional.recording import Recording
from study.regression.families.family import Auxiliary, Family
from study.regression.families.links import Link
from study.regression.written import ordinal
from study.regression.written.densities import DENSITIES, TAILS, provided
from study.symbolic.terms import (
    BY_DRAW,
    BY_ROW,
    EFFECT,
    ZERO,
    Term,
    exp,
    leaf,
    lgamma,
    log,
    logistic,
    softplus,
    times,
    where,
)

SCALE = Auxiliary("scale", None)  # of a cumulative model's latent variable. It is 1 where its columns are 0.

Y, TRIALS, OFFSET, RIGHT, LEFT = (leaf(name, 0, BY_ROW) for name in ("y", "trials", "offset", "right", "left"))


class Mean(NamedTuple):
    """g⁻¹(η), for a family's `arguments`."""

    value: Term

    @property
    def log_value(self) -> Term:
        return log(self.value)


class Distribution(NamedTuple):
    """One row's. `arguments` are those of the process's distribution, or each category's chance. It is impossible
    unless all the `walls` are at least 0."""

    density: Term
    arguments: Sequence[Term]
    zero: Term = ZERO
    walls: Sequence[Term] = ()


def column(j: int) -> Term:
    return leaf("design", j, BY_ROW)


def unknown(j: int) -> Term:
    return leaf("unknown", j, BY_DRAW)


def _linear(place: Place) -> Term:
    """Intercept + xᵀβ, with the offset if it is η."""
    predictor = place.predictor
    parts = [unknown(place.locations.start)] if predictor.has_intercept else []
    for k in range(len(predictor.design.names)):
        parts.append(column(place.columns.start + k) * unknown(place.slopes.start + k))
    return reduce(Term.__add__, parts, OFFSET if predictor.design.has_offset else ZERO)


def _eta(parameters: StackedParameters) -> Term:
    return _linear(parameters.places[0]) + (EFFECT if parameters.names[parameters.sds] else ZERO)


def _inverse(link: Link, eta: Term) -> Term:
    return eta if link.is_identity else exp(eta) if link.is_logarithm else ordinal.CDFS[link.cdf](eta)


def within(allowed: Range, predictor: Term) -> Term:
    """The inverse of a second parameter's link: the logit between two bounds, or else the log above one."""
    return logistic(predictor) if allowed.high == 1 else allowed.low + exp(predictor)


def _of_categories(family: Family, link: Link, parameters: StackedParameters) -> Distribution:
    places = parameters.places
    if family.is_nominal:
        return Distribution(*ordinal.multinomial(Y, [ZERO, *map(_linear, places)]))
    eta = _eta(parameters)
    if not family.has_thresholds:
        rate = _inverse(link, eta)
        walls = [rate, 1 - rate] if link.is_identity else [-eta] if link.is_logarithm else []
        return Distribution(times(Y, log(rate)) + times(TRIALS - Y, log(1 - rate)), [1 - rate, rate], walls=walls)
    cuts = [unknown(j) for j in range(parameters.cuts.start, parameters.cuts.stop)]
    specific = [_linear(place) for place in places if place.predictor.name == SPECIFIC]
    cuts = list(map(Term.__sub__, cuts, specific)) or cuts
    thresholds = [cut - eta for cut in cuts]
    for place in places:
        if place.predictor.name == SCALE.name:
            thresholds = [each * exp(-_linear(place)) for each in thresholds]
    gaps = [high - low for low, high in itertools.pairwise(cuts)] if specific and family.is_cumulative else []
    density, shares = family.arguments(ordinal, Y, thresholds, link.cdf)
    return Distribution(density, shares, walls=gaps)


def _of_numbers(family: Family, link: Link, parameters: StackedParameters, sides: Sequence[str]) -> Distribution:
    """With structural zeros, p(0) = zero + (1 - zero) f(0). A censored row has its tail's chance."""
    predictors = {place.predictor.name: _linear(place) for place in parameters.places}
    values = {
        each: within(each.range, predictors[each.name])
        if each.name in predictors
        else unknown(parameters.names.index(each.name))
        for each in family.auxiliaries
    }
    zero = next((values.pop(each) for each in list(values) if each.inflates_zeros), ZERO)
    mean = _inverse(link, _eta(parameters))
    assert family.distribution is not None
    arguments = family.arguments(Mean(mean), *values.values())
    density = DENSITIES[family.distribution][1](Y, *arguments)
    if zero is not ZERO:
        counted = log(1 - zero) + density
        gap = counted - log(zero)  # the sum starts from its greater part, which a vast gap would otherwise round away
        density = where(Y > 0, counted, where(gap > 0, counted, log(zero)) + softplus(where(gap > 0, -gap, gap)))
    for side in sides:
        density = where(RIGHT if side == "right" else LEFT, TAILS[family.distribution][side](Y, *arguments), density)
    low, high = family.mean_range.low, family.mean_range.high
    walls = [mean - low] * (low > link.mean_range.low) + [high - mean] * (high < link.mean_range.high)
    return Distribution(density, arguments, zero, walls)


def distribution_of(family: Family, link: Link, parameters: StackedParameters, sides: Sequence[str]) -> Distribution:
    """That of the true outcome, but that its density allows for censoring on these `sides`."""
    if family.has_categories or family.has_trials:
        return _of_categories(family, link, parameters)
    return _of_numbers(family, link, parameters, sides)


def row_density(family: Family, true: Distribution, recording: Recording | None) -> Term:
    """The log-likelihood of a row as it is recorded."""
    density, conditions = true.density, [wall >= 0 for wall in true.walls]
    if recording is not None:
        conditions += in_range(recording)
        if family.has_trials:
            no, yes = (
                log(each / recording.chance(true.arguments)) for each in recording.recorded_shares(true.arguments)
            )
            density = times(Y, yes) + times(TRIALS - Y, no)
        else:
            density = recording.density(Y, density, true.arguments)
    if family.has_trials:
        density += lgamma(TRIALS + 1) - lgamma(Y + 1) - lgamma(TRIALS - Y + 1)
    return provided(conditions, density)


def in_range(recording: Recording) -> list[Term]:
    """The conditions that no entry is negative."""
    return [entry >= 0 for entry in dict.fromkeys(recording.entries) if entry.varies and entry.operation != "exp"]
