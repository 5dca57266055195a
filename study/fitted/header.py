"""The lines above a printed fit: what was fitted, to what, under which priors and by which engine."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from study.data.table import is_labelled
from study.errors import counted
from study.fitted.bound_data import BoundData
from study.inference.fits import Fits
from study.regression.design import level_name
from study.regression.model import variables_read
from study.regression.sample import cluster_codes
from study.regression.written.model import WrittenModel

_ENGINES = {
    "importance": "importance sampling from {points:,.0f} Sobol points",
    "adaptive": "adaptive importance sampling from {points:,.0f} Sobol points",
    "hmc": "Hamiltonian Monte Carlo, {points:,.0f} draws from many short chains",
    "nuts": "NUTS, {points:,.0f} draws in {chains:.0f} chains",
    "pymc": "PyMC, {points:,.0f} draws in {chains:.0f} chains",
    "laplace": "a normal approximation at the mode, whose accuracy nothing checks",
    "grid": "a grid",
    "mle": "maximum likelihood",
}
_RECORDED = {
    "pareto_k": "Pareto k {:.2f}",
    "rhat": "largest R-hat {:.3f}",
    "divergences": "{:.0f} divergences",
    "log_likelihood": "log-likelihood {:.2f}",
}
_SINGULAR = "singular: an SD is 0, or some effects of a term are perfectly correlated"
_LONG_NUMBER = re.compile(r"\d+\.\d{3,}(e[+-]?\d+)?")


def first_record(records: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """What was recorded of a block's first fit, without the blanks."""
    record = {name: column.tolist()[0] for name, column in records.items()}
    return {name: value for name, value in record.items() if value != "" and not pd.isna(value)}


def priors_of(bound: BoundData) -> list[tuple[str, str, bool]]:
    """Each prior's key, its text, and whether it is a default. Default slopes have one each, in their own units."""
    if bound.options.engine == "mle":
        return []
    model, resolved, found = bound.model, bound.sample.resolved_priors, {}
    for prior in model.priors:
        for j in range(prior.span.start, prior.span.stop):
            single = f"b[{model.names[j]}]" if prior.key == "b" else model.names[j]
            key = single if prior.rule and prior.key != "cuts" and prior.span.stop - prior.span.start > 1 else prior.key
            found[key] = (key, str(resolved[j]), prior.is_default)
    return [each for key, each in found.items() if key != "cor"]


def describe(bound: BoundData, fits: Fits) -> dict[str, list[str]]:
    options, sample = bound.options, bound.sample
    groups = [f"{cluster_codes(sample.table, g.by).max() + 1:,} of {g.label}" for g in bound.model.groups]
    return {
        "Outcome" if options.is_written else "Family": _family(bound),
        "Data": _data(bound),
        "Groups": groups,
        "Reference": _references(bound),
        "Weights": _weights(bound),
        "Censored": _censored(bound),
        "Recorded": [] if options.recorded is None else [str(options.recorded)],
        "Priors": _priors(bound) + _weighty_defaults(bound, fits),
        "Engine": _engine(bound, fits),
    }


def _family(bound: BoundData) -> list[str]:
    model = bound.model
    if isinstance(model, WrittenModel):
        return [
            f"{each.name}: {', '.join(map(level_name, each.categories or ()))}"
            for each in model.outcomes
            if is_labelled(each.categories)
        ]
    text = f"{model.family.name}, {model.link.name} link"
    names = [level_name(level) for level in model.categories or ()]
    if model.family.is_polytomous:
        empty = [name for name, weight in zip(names, bound.sample.category_weights[0], strict=True) if not weight]
        return [
            f"{text}: {(', ' if model.family.is_nominal else ' < ').join(names)}",
            *([f"no row has {', '.join(empty)}"] if empty else []),
        ]
    if model.trials is not None:
        text += f", trials {model.trials.label}"
    return [f"{text}, for the chance of {names[1]} rather than {names[0]}" if names else text]


def _data(bound: BoundData) -> list[str]:
    table, sample = bound.table, bound.sample
    lines = [counted(sample.table.rows, "row")]
    lines[0] += f" of {bound.source}" if bound.source else ""
    if sample.frequencies is not None:
        lines[0] += f", which stand for {sample.n_used[0]:,.0f} observations"
    incomplete = int(np.isnan([table.columns[name] for name in bound.gaps]).any(axis=0).sum())
    if incomplete and isinstance(bound.model, WrittenModel):
        needed = [table.columns[name] for name in variables_read(bound.model, with_formula=False)]
        incomplete = int((~bound.model.usable_rows(table) | np.isnan(needed).any(axis=0)).sum())
    if incomplete:
        counts = ", ".join(f"{name} {count:,}" for name, count in bound.gaps.items())
        lines.append(f"{incomplete:,} of {table.rows:,} dropped for missing values ({counts})")
    if zeros := table.rows - incomplete - sample.table.rows:
        lines.append(f"{zeros:,} dropped for a weight or frequency of 0")
    return lines + [f"no row used has {name} = {', '.join(levels)}" for name, levels in bound.unused.items()]


def _censored(bound: BoundData) -> list[str]:
    model, sample = bound.model, bound.sample
    counts = 1 if sample.frequencies is None else sample.frequencies
    return [
        f"{(counts * model.context.values(factor, sample.table)).sum():,.0f} on the {side}, where {factor.label}"
        for side, factor in model.censored.items()
    ]


def _references(bound: BoundData) -> list[str]:
    model, levels = bound.model, bound.table.levels
    names = [f.label for f in model.formula.predictors if f.as_categories or is_labelled(levels.get(f.label))]
    firsts = [(name, level_name(levels[name][0])) for name in dict.fromkeys(names)]
    text = ", ".join(f"{name} = {first}" for name, first in firsts if f"{name}[{first}]" not in model.names)
    return [text] if text else []


def _weights(bound: BoundData) -> list[str]:
    options, sample = bound.options, bound.sample
    if sample.weights is None:
        return []
    counts = 1 if sample.frequencies is None else sample.frequencies
    sources = [options.weights, options.margins and f"the known shares of {', '.join(options.margins)}"]
    effective = (counts * sample.weights).sum() ** 2 / (counts * sample.weights**2).sum()
    return [f"{', raked to '.join(map(str, filter(None, sources)))}; effective sample size {effective:,.0f}"]


def _priors(bound: BoundData) -> list[str]:
    lines = []
    for key, text, is_default in priors_of(bound):
        shown = _LONG_NUMBER.sub(lambda match: f"{float(match[0]):.4g}", text) if is_default else text
        centred = key.lower().endswith(("intercept", "cuts")) and bound.sample.means.size and bound.model.center_priors
        notes = ["default"] * is_default + ["at the predictors' means"] * bool(centred)
        lines.append(f"{key} ~ {shown}" + (f"  ({', '.join(notes)})" if notes else ""))
    correlated = bool(lines) and any(group.correlation_names for group in bound.model.groups)
    return lines + ["correlations ~ LKJ(1)"] * correlated


def _weighty_defaults(bound: BoundData, fits: Fits) -> list[str]:
    """The slopes whose default prior is not weak here: the data narrow it by under half, or lie in its tail."""
    model, scales, names = bound.model, bound.sample.priors.scales[0], list[str]()
    found = fits.summarise(fits.draws)
    for prior in model.priors if fits.is_bayesian else ():
        is_slope = model.parameters.slopes.start <= prior.span.start < model.parameters.slopes.stop
        if is_slope and prior.rule and prior.distribution.name == "normal":
            centre, sd = (found[key][0, prior.span] / scales[prior.span] for key in ("estimate", "sd"))
            names += itertools.compress(model.names[prior.span], (sd > 0.5) | (np.abs(centre) > 2))
    advice = "look for collinear columns or few events, or choose a prior"
    return [f"the default shapes the answer for {', '.join(names)}: {advice}"] if names else []


def _engine(bound: BoundData, fits: Fits) -> list[str]:
    record, options = first_record(fits.records), bound.options
    parts = [_ENGINES[record["engine"]].format(**record)]
    if "singular" in record and bound.model.is_linear and options.reml:
        parts = ["REML"]
    elif "singular" in record and not (bound.model.is_linear or bound.model.integrates_groups):
        parts[0] += " by Laplace's method"
    if record["engine"] == "mle" or bound.model.is_weighted:
        parts.append(f"{options.se or ('robust' if bound.model.is_weighted else 'model')} errors")
    if fits.freedom is not None:
        parts.append("t with Satterthwaite's degrees of freedom")
    elif fits.df is not None and math.isfinite(fits.df[0]):
        parts.append(f"t with {fits.df[0]:,.0f} degrees of freedom")
    parts += [form.format(record[name]) for name, form in _RECORDED.items() if math.isfinite(record.get(name, np.nan))]
    checked = record["engine"] not in ("mle", "laplace") and options.values is None
    if notes := [record["warning"]] if "warning" in record else [_SINGULAR] * bool(record.get("singular")):
        return ["; ".join(parts), *notes]
    return ["; ".join(parts), *[f"limits as precise as from {options.draws:,} independent draws, or more so"] * checked]
