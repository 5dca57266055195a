"""A model's priors: those given, and weakly informative defaults that follow the data's units."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from study.distributions.univariate import Univariate
from study.errors import Problems, StudyError, suggest
from study.expressions.priors import parse_prior
from study.inference.priors import Prior, ScaledPriors
from study.posterior.ranges import Range
from study.regression.design import Design
from study.regression.families.family import Family
from study.regression.families.links import Link
from study.regression.parameters import Parameters

SPREAD = 2.5  # a default's SD, in units of the outcome's spread
CUT_SPREAD = 5.0

_OTHER_NAMES = {"Intercept": "intercept", "cut": "cuts", "beta": "b"}
_FIXED_DEFAULTS = {"cuts": f"normal(0, {CUT_SPREAD})", "cor": "uniform(-1, 1)"}


def _is_mean(key: str, design: Design, centred: bool) -> bool:
    """Whether, under the identity link, these parameters are themselves means of the outcome, so have its range."""
    if key == "intercept":
        return not design.has_offset and (centred or not design.names)
    return key == "b" and not design.has_offset and len(design.cells) == len(design.names)


def _default(key: str, family: Family, link: Link, design: Design, centred: bool) -> tuple[str, str]:
    """A default's text and its rule, which `study.regression.scales.scale_priors` carries out."""
    if key == "cuts" and (design.has_offset or design.names):
        return "normal(0, 1)", f"normal(0, {CUT_SPREAD:g}), wider if the linear predictor lies far from 0"
    if key in _FIXED_DEFAULTS:
        return _FIXED_DEFAULTS[key], ""
    if family.auxiliary and key == family.auxiliary.name:
        return (family.auxiliary.prior, "") if family.auxiliary.prior else ("exponential(1)", "exponential(1 / sd(y))")
    low, high = family.mean_range.low, family.mean_range.high
    if link.is_identity and low > -np.inf and _is_mean(key, design, centred):
        rule = f"exponential(1 / ({SPREAD} (mean(y) + 0.5)))"
        return (f"uniform({low:g}, {high:g})", "") if high < np.inf else ("exponential(1)", rule)
    scale = f"{SPREAD} sd(y)" if link.is_identity else str(SPREAD)
    if key == "b":
        return "normal(0, 1)", f"normal(0, {scale} / sd(x given the other columns))"
    if key == "intercept":
        if link.is_identity:
            return "normal(0, 1)", f"normal(mean(y), {scale})"
        level = "mean(log(y))" if link.is_logarithm else "0"
        return "normal(0, 1)", f"normal({level}, {scale}), wider if mean(y) lies far out"
    return "exponential(1)", "exponential(1 / sd(y))" if link.is_identity else "exponential(1)"


def _keys(parameters: Parameters) -> list[tuple[str, str]]:
    """Each parameter's own key and the key of its kind."""
    names, keys = parameters.names, []
    for kind, span in (("intercept", parameters.intercept), ("b", parameters.slopes), ("cuts", parameters.cuts)):
        keys += [(f"b[{name}]" if kind == "b" else kind, kind) for name in names[span]]
    keys += [(name, name) for name in names[parameters.auxiliary]]
    return keys + [(name, "sd") for name in names[parameters.sds]] + [("", "cor")] * len(names[parameters.correlations])


def given_prior(text: Any, values: Mapping[str, Any], within: Range) -> Univariate:
    if not isinstance(text, str):
        raise StudyError("a prior is text, such as 'normal(0, 1)'.")
    prior = parse_prior(text, values)
    lower, upper = within.low, within.high
    if prior.upper <= lower or prior.lower >= upper:
        raise StudyError(f"{prior} leaves nothing of this parameter's range, which is {lower:g} to {upper:g}.")
    return prior.truncated(lower, upper)


def define_priors(
    given: Mapping[str, Any],
    parameters: Parameters,
    values: Mapping[str, Any],
    family: Family,
    link: Link,
    centred: bool = True,
) -> tuple[Prior, ...]:
    """Priors in the parameters' order. One that reaches beyond its parameter's range is cut to it, as in brms."""
    keys, problems, priors = _keys(parameters), Problems(), []
    known = list(dict.fromkeys(key for pair in keys for key in reversed(pair) if key not in ("", "cor")))
    for key in given:
        if key not in known and key != "b":
            near = _OTHER_NAMES.get(key, f"b[{key}]")
            hint = f"Did you mean {near!r}?" if near in known else suggest(str(key), known)
            problems.add(str(key), f"this model has no such parameter. {hint}")
    ranges = dict.fromkeys(("b", "intercept", "cuts"), Range())
    if link.is_identity and _is_mean("intercept", parameters.design, False):
        ranges["intercept"] = family.mean_range
    chosen = [own if own in given else kind for own, kind in keys]
    starts = [j for j, key in enumerate(chosen) if j == 0 or key != chosen[j - 1]]
    for start, stop in zip(starts, [*starts[1:], len(keys)], strict=True):
        key, kind = chosen[start], keys[start][1]
        with problems.at(key):
            if key in given:
                prior = given_prior(given[key], values, ranges.get(kind, Range(0.0)))
                priors.append(Prior(key, slice(start, stop), prior, False))
            else:
                text, rule = _default(kind, family, link, parameters.design, centred)
                priors.append(Prior(key, slice(start, stop), parse_prior(text, {}), True, rule))
    problems.raise_any()
    return tuple(priors)


def resolve_priors(priors: ScaledPriors, r: int) -> list[Univariate]:
    """Replicate r's prior for each parameter, on the centred scale."""
    found = []
    for prior in priors.priors:
        own = prior.distribution
        for location, scale in zip(priors.locations[r, prior.span], priors.scales[r, prior.span], strict=True):
            arguments = f"{float(location)!r}, {float(scale)!r}" if own.name == "normal" else repr(1 / float(scale))
            found.append(parse_prior(f"{own.name}({arguments})", {}) if prior.rule else own)
    return found
