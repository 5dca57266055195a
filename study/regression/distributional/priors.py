"""The priors of a distributional regression, their scales in a sample, and where its search starts.

The first formula has those of a plain regression. Another predictor's slopes are normal(0, spread / sd(x given the
other columns)), where the spread is 1 on a log scale and 2.5 on a logit's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from study.errors import Problems, suggest
from study.expressions.priors import parse_prior
from study.inference.likelihood import Hazard
from study.inference.priors import Prior, ScaledPriors
from study.jit.vectors import Floats, Integers
from study.posterior.ranges import Range
from study.regression.distributional.density import SCALE
from study.regression.distributional.design import Place, Predictor, StackedParameters
from study.regression.distributional.model import DistributionalModel
from study.regression.families.family import Auxiliary, Family
from study.regression.likelihood.rows import X, without_outliers
from study.regression.model import Model
from study.regression.priors import CUT_SPREAD, SPREAD, given_prior
from study.regression.scales import Regression, regress, scale_priors, starting_points

_LEAST_UNCENSORED = 0.02
_MOVED = 12  # parameters that get a start on either side
_STEP = 1.5  # of those starts, in residual SDs or on a link's scale, for each SD of a column


class _Entry(NamedTuple):
    """One parameter's keys from the narrowest to the widest, its default, and the range that a prior is cut to."""

    keys: tuple[str, ...]
    default: Prior
    range: Range = Range()


def _second(family: Family, name: str) -> Auxiliary | None:
    """The parameter whose predictor has this name."""
    if family.is_nominal:
        return None
    return next((each for each in (*family.auxiliaries, SCALE) if each.name == name), None)


def _spread(family: Family, predictor: Predictor) -> float:
    own = _second(family, predictor.name)
    return 1.0 if own and own.range.high == np.inf else SPREAD


def _default(key: str, text: str, rule: str = "") -> Prior:
    return Prior(key, slice(0, 0), parse_prior(text, {}), True, rule)


def _intercept_default(family: Family, predictor: Predictor) -> Prior:
    """A second parameter's is centred on the median of the default that it has as a constant."""
    key, own = f"{predictor.prefix}intercept", _second(family, predictor.name)
    centre = "0" if own is None else "log(sd(y))" if own.prior is None else f"{_usual_level(own):.3g}"
    return _default(key, "normal(0, 1)", f"normal({centre}, {CUT_SPREAD if own is None else SPREAD:g})")


def _linked(own: Auxiliary, value: Any) -> Any:
    return np.log(value / (1 - value)) if own.range.high == 1 else np.log(value - own.range.low)


def _usual_level(own: Auxiliary) -> float:
    return float(_linked(own, parse_prior(own.prior or "", {}).quantile([0.5])[0]))


def _entries(plain: Model, parameters: StackedParameters) -> Iterator[tuple[str, _Entry]]:
    family = plain.family
    inherited = {name: prior for prior in plain.priors for name in plain.names[prior.span]}
    for place in parameters.places:
        own = place.predictor
        wider = {kind: (kind,) * family.is_nominal for kind in ("intercept", "b")}
        if own.has_intercept:
            name = f"{own.prefix}Intercept"
            keys = (name, f"{own.prefix}intercept", *wider["intercept"]) if own.name else ("intercept",)
            yield name, _Entry(keys, _intercept_default(family, own) if own.name else inherited[name])
        rule = f"normal(0, {_spread(family, own):g} / sd(x given the other columns))"
        for name, column in zip(own.slope_names, own.design.names, strict=True):
            if not own.name:
                yield name, _Entry((f"b[{column}]", "b"), inherited[name])
            elif own.threshold is None:
                keys = (name, f"{own.prefix}b[{column}]", f"{own.prefix}b", *wider["b"])
                yield name, _Entry(keys, _default(f"{own.prefix}b", "normal(0, 1)", rule))
            else:
                keys = (name, f"{own.name}[{column}]", own.name, "b")
                yield name, _Entry(keys, _default(own.name, "normal(0, 1)", rule))
    for name in parameters.names[parameters.cuts]:
        yield name, _Entry(("cuts",), inherited[name])
    for name in parameters.names[parameters.sds]:
        yield name, _Entry((name, "sd"), inherited[name], Range(0.0))
    for name in parameters.names[parameters.correlations]:
        yield name, _Entry((), inherited[name])
    for each in family.auxiliaries:
        if each.name in parameters.names:
            default = inherited.get(each.name) or _default(each.name, each.prior or "")
            cut = default.distribution.truncated(each.range.low, each.range.high)
            yield each.name, _Entry((each.name,), replace(default, distribution=cut), each.range)


def prior_keys(plain: Model, parameters: StackedParameters) -> list[str]:
    return list(dict.fromkeys(key for _, entry in _entries(plain, parameters) for key in reversed(entry.keys)))


def define_priors(given: Mapping[str, Any], plain: Model, parameters: StackedParameters) -> tuple[Prior, ...]:
    """Each parameter takes the narrowest of its keys that is given. Neighbours with the same key share a `Prior`."""
    problems = Problems()
    entries = dict(_entries(plain, parameters))
    known = prior_keys(plain, parameters) + [name for name in parameters.names if name not in entries]
    for extra in (str(each) for each in given if each not in (*known, "b")):
        problems.add(extra, f"this model has no such parameter. {suggest(extra, known)}")
    values = {name: value for name, value in plain.context.parameters.items() if name not in parameters.names}
    priors: list[Prior] = []
    for j, name in enumerate(parameters.names):
        entry = entries.get(name) or _Entry((name,), _default(name, "normal(0, 1)"))
        key = next((key for key in entry.keys if key in given), None)
        prior = entry.default
        if priors and (priors[-1].key, priors[-1].is_default) == (key or prior.key, key is None):
            priors[-1] = replace(priors[-1], span=slice(priors[-1].span.start, j + 1))
            continue
        with problems.at(key or ""):
            if key is not None:
                prior = Prior(key, prior.span, given_prior(given[key], values, entry.range), False)
        priors.append(replace(prior, span=slice(j, j + 1)))
    problems.raise_any()
    return tuple(priors)


def regress_each(model: DistributionalModel, rows: Floats, starts: Integers) -> Regression:
    """Least squares on each linear predictor's columns, side by side. What is not by column is that of η."""
    count, size = starts.size - 1, len(model.design.names)
    slopes, means, units = np.empty((3, count, size))
    inverse = np.zeros((count, size, size))
    dependent = np.full(count, -1)
    fits = {}
    for columns, design in model.design.blocks:
        if design not in fits:
            fits[design] = regress(replace(model.plain, design=design), rows[np.r_[:X, X + columns]], starts)
        fit = fits[design]
        slopes[:, columns], means[:, columns], units[:, columns] = fit.slopes, fit.column_means, fit.units
        inverse[:, columns[:, None], columns] = fit.inverse
        dependent = np.where(dependent >= 0, dependent, np.append(columns, -1)[fit.dependent])
    main = fits[model.plain.design]
    return replace(main, slopes=slopes, column_means=means, units=units, inverse=inverse, dependent=dependent)


def _part(fit: Regression, place: Place) -> Regression:
    """With one predictor's columns only."""
    own = place.columns
    by_column = {name: getattr(fit, name)[:, own] for name in ("slopes", "column_means", "units")}
    return replace(fit, inverse=fit.inverse[:, own, own], **by_column)


def _inherit(model: DistributionalModel, values: Floats, fill: float) -> Floats:
    """Values (R, d) of the model's parameters, from those of the plain model's that it shares."""
    out = np.full((len(values), len(model.names)), fill)
    for j, name in enumerate(model.plain.names):
        if name in model.names and not model.family.is_nominal:
            out[:, model.names.index(name)] = values[:, j]
    return out


def scale_each(
    model: DistributionalModel, whole: Regression, rows: Floats, starts: Integers, uncensored: Floats | float
) -> ScaledPriors:
    """Give each default the location and scale that its rule names.

    Where a share q of the rows is `uncensored`, a normal outcome's SD shrinks at worst to about q times its own, and a
    time's log scale lies log(1 / q) / shape beyond the limit. So sd(y) is divided by q, and under a log link the
    intercept's SD is multiplied by 1 + log(1 / q).
    """
    places = model.parameters.places
    share = np.maximum(uncensored, _LEAST_UNCENSORED)
    whole = replace(whole, spread=whole.spread / share, outcome_spread=whole.outcome_spread / share)
    typical, inflations = without_outliers(rows, starts)
    first = places[0].columns
    inherited = scale_priors(model.plain, _part(whole, places[0]), typical[:, first], inflations[:, first])
    if model.link.is_logarithm:
        inherited.scales[:, model.plain.parameters.intercept] *= np.reshape(1 - np.log(share), (-1, 1))
    locations, scales = _inherit(model, inherited.locations, 0.0), _inherit(model, inherited.scales, 1.0)
    for place in places:
        if not place.predictor.name:
            continue
        fit = _part(whole, place)
        own = _second(model.family, place.predictor.name)
        slopes = _spread(model.family, place.predictor) / fit.units * np.maximum(inflations[:, place.columns] / 2, 1)
        shift = ((slopes * fit.column_means) ** 2).sum(axis=1, keepdims=True)
        scales[:, place.slopes] = slopes
        if place.predictor.has_intercept:
            scales[:, place.locations] = np.sqrt((CUT_SPREAD if own is None else SPREAD) ** 2 + shift)
            spread = np.where(whole.outcome_spread > 0, whole.outcome_spread, 1.0)[:, None]
            locations[:, place.locations] = 0.0 if own is None else _usual_level(own) if own.prior else np.log(spread)
        else:
            scales[:, place.locations] = np.sqrt(scales[:, place.locations] ** 2 + shift)
        if own and not place.predictor.design.has_intercept:  # its slopes carry the parameter's level too
            level = _usual_level(own) if own.prior else np.log(np.maximum(whole.outcome_spread, 1e-300))[:, None]
            scales[:, place.slopes] = np.hypot(SPREAD, level) / fit.units
    for prior in model.priors:
        if not prior.rule:
            locations[:, prior.span], scales[:, prior.span] = 0.0, 1.0
    return ScaledPriors(model.priors, locations, scales)


def first_guess(model: DistributionalModel, whole: Regression, thresholds: Floats | None) -> list[Floats]:
    """Parameters (R, d): least squares, and then a flat line. `thresholds` are a cumulative model's."""
    family, names, residual = model.family, model.names, np.where(whole.residual > 0, whole.residual, 1.0)
    count = residual.size
    main = _part(whole, model.parameters.places[0])
    lines = [np.zeros((count, len(model.plain.names)))]
    lines[0][:, model.plain.parameters.sds] = 0.7
    guesses = []
    for line in lines if family.is_polytomous else starting_points(model.plain, main):
        guess = _inherit(model, line, 0.0)
        if thresholds is not None:
            guess[:, model.parameters.cuts] = thresholds
        for own in family.auxiliaries:
            value = own.start(residual) if own.start else line[:, model.plain.parameters.auxiliary.start]
            if own.name in names:
                guess[:, names.index(own.name)] = value
            for place in model.parameters.places:
                if place.predictor.name == own.name:
                    cells = [place.slopes.start + j for j in place.predictor.design.cells]
                    guess[:, np.r_[place.locations, cells].astype(int)] = np.reshape(_linked(own, value), (-1, 1))
        for prior in model.priors:
            if prior.key in model.recorded_unknowns:
                guess[:, prior.span] = prior.distribution.quantile([0.5])
        guesses.append(guess)
    return guesses


def further_guesses(model: DistributionalModel, whole: Regression, first: Floats) -> list[Floats]:
    """The first guess with one parameter moved to either side, for each that may have a second peak beyond it.

    Those are the second parameters' coefficients and the unknowns of `recorded`. Where the family itself has peaks, as
    outliers give Student's t, they are also η's.
    """
    family = model.family
    steps: dict[int, Floats] = {}
    for place in model.parameters.places:
        own = place.predictor
        if _second(family, own.name) or (not own.name and family.hazard == Hazard.PEAKS):
            fit = _part(whole, place)
            unit = _STEP * (np.ones_like(fit.residual) if own.name else fit.residual)
            steps |= {place.locations.start: unit} if own.has_intercept else {}
            is_free = np.einsum("rjj->jr", fit.inverse) != 0  # a dependent column only leads along a ridge
            steps |= dict(enumerate(is_free * unit / fit.units.T, place.slopes.start))
    values = [(j, first[:, j] + sign * step) for j, step in list(steps.items())[:_MOVED] for sign in (-1, 1)]
    for prior in model.priors:
        if prior.key in model.recorded_unknowns:
            values += [(prior.span.start, value) for value in prior.distribution.quantile([0.1, 0.9])]
    guesses = []
    for j, value in values:
        guesses.append(first.copy())
        guesses[-1][:, j] = value
    return guesses
