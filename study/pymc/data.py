"""A sample as PyMC's version of its model takes it: a `Form`, which is compiled, and data by name, which are not."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from study.distributions.continuous import CONTINUOUS
from study.regression.distributional.model import DistributionalModel
from study.regression.families.family import Family
from study.regression.families.links import Link
from study.regression.likelihood.rows import WEIGHT
from study.regression.sample import Sample, cluster_codes
from study.regression.written.symbolic_model import SymbolicModel
from study.symbolic.terms import BY_ROW, Term

Arrays = dict[str, Any]

_RELIABLE = 0.75  # less reliable group intercepts are not centred at all


@dataclass(frozen=True)
class PriorForm:
    """The prior of the parameters from `start` to `stop`, in the order of a model's names."""

    name: str
    distribution: str
    start: int
    stop: int
    lower: float
    upper: float
    is_ordered: bool


@dataclass(frozen=True)
class GroupForm:
    name: str
    groups: int
    effects: int
    is_correlated: bool


@dataclass(frozen=True)
class Form:
    """All that a compiled model depends on. `priors` covers every parameter but the groups' correlations."""

    family: Family
    link: Link
    predictor_bounds: tuple[float, float] | None
    coefficients: int  # the intercept and the slopes
    family_parameters: int  # the thresholds, or the auxiliary parameter
    is_recorded: bool
    priors: tuple[PriorForm, ...]
    groups: tuple[GroupForm, ...]


@dataclass(frozen=True)
class WrittenForm:
    density: Term
    priors: tuple[PriorForm, ...]
    groups: tuple[GroupForm, ...]


def _rows(sample: Sample) -> Arrays:
    """What each row has. `x` (rows, coefficients) is the centred design, with the intercept's ones."""
    model = sample.model
    table = sample.table
    x, offset = model.design.matrix(table)
    weights = np.ones(table.rows) if sample.weights is None else sample.weights
    return {
        "x": np.hstack([np.ones((table.rows, model.parameters.intercept.stop)), x.T - sample.means]),
        "offset": offset,
        "y": sample.y.astype(np.int64 if model.family.has_thresholds else np.float64),
        "trials": model.trials_of(table),
        "weights": weights if sample.frequencies is None else weights * sample.frequencies,
    }


def _priors(sample: Sample) -> tuple[tuple[PriorForm, ...], Arrays]:
    """The forms of the priors, and their arguments."""
    parameters = sample.model.parameters
    resolved = sample.resolved_priors
    forms = []
    arguments = {}
    for k, span in enumerate(prior.span for prior in sample.model.priors if prior.span != parameters.correlations):
        first = resolved[span.start]
        is_ordered = span == parameters.ordered and span.stop - span.start > 1
        forms.append(PriorForm(f"prior{k}", first.name, span.start, span.stop, first.lower, first.upper, is_ordered))
        for j, key in enumerate(CONTINUOUS[first.name].domains):
            arguments[f"prior{k}_{j}"] = np.array([prior.arguments[key] for prior in resolved[span]], np.float64)
    return tuple(forms), arguments


def _reliability(rows: Arrays, index: Any) -> float:
    """Roughly how well a group's rows fix its intercept, from 0 to 1: 1 - 1 / F of the least-squares residuals."""
    y = rows["y"] / np.maximum(rows["trials"], 1)
    columns = np.column_stack([np.ones(y.size), rows["x"]])
    residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
    sizes = np.bincount(index)
    means = np.bincount(index, residuals) / sizes
    within = ((residuals - means[index]) ** 2).sum() / (y.size - sizes.size)
    return float(1 - within / (sizes * means**2).mean())


def _groups(sample: Sample, rows: Arrays) -> tuple[tuple[GroupForm, ...], Arrays]:
    """The forms of the group terms, and for each its rows' groups, its columns, and how far its effects are centred.

    Effects that the data fix well mix best when they are sampled as they are, and others in units of their SD.
    """
    table = sample.table
    forms = []
    data: Arrays = {}
    for k, group in enumerate(sample.model.groups):
        index = cluster_codes(table, group.by)
        columns = [np.ones(table.rows)] * group.design.has_intercept + group.design.columns(table)
        centred = np.zeros(len(columns))
        if group.design.has_intercept and (reliability := _reliability(rows, index)) > _RELIABLE:
            centred[0] = reliability
        forms.append(GroupForm(f"group{k}", int(index.max()) + 1, len(columns), group.correlated))
        data |= {f"group{k}_index": index, f"group{k}_centred": centred}
        data |= {f"group{k}_{j}": np.asarray(column, np.float64) for j, column in enumerate(columns)}
    return tuple(forms), data


def leaf_name(leaf: Term) -> str:
    return f"{leaf.operation}{leaf.value}"


def _leaves(model: SymbolicModel, sample: Sample) -> Arrays:
    """A value that no branch reads takes another row's, since PyTensor's gradients multiply it by 0."""
    found = {}
    for leaf, values in model.density_data(sample.table, sample.rows, sample.order).items():
        is_finite = np.isfinite(values)
        filled = np.where(is_finite, values, values[is_finite.argmax()]) if leaf.varies & BY_ROW else values
        found[leaf_name(leaf)] = np.asarray(filled, np.float64)
    return found


def describe(sample: Sample) -> tuple[Form | WrittenForm, Arrays]:
    """The form and the data of a sample of one replicate."""
    model = sample.model
    priors, arguments = _priors(sample)
    if isinstance(model, SymbolicModel):
        data = {"weights": sample.rows[WEIGHT]} | arguments | _leaves(model, sample)
        if not (isinstance(model, DistributionalModel) and model.groups):
            return WrittenForm(model.density, priors, ()), data
        groups, group_data = _groups(sample, _rows(sample))
        return WrittenForm(model.density_given_effects, priors, groups), data | group_data | {"order": sample.order}
    rows = _rows(sample)
    groups, group_data = _groups(sample, rows)
    form = Form(
        family=model.family,
        link=model.link,
        predictor_bounds=model.predictor_bounds,
        coefficients=model.parameters.slopes.stop,
        family_parameters=model.parameters.sds.start - model.parameters.slopes.stop,
        is_recorded=model.recorded is not None,
        priors=priors,
        groups=groups,
    )
    return form, rows | arguments | group_data | ({"recorded": model.recorded} if form.is_recorded else {})
