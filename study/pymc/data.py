"""A sample as PyMC's version of its model takes it: a `Form`, which is compiled, and data by name, which are not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from study.distributions.continuous import CONTINUOUS
from study.distributions.univariate import Univariate
from study.jit.vectors import Floats
from study.regression.sample import Sample, cluster_codes

Arrays = dict[str, Any]

_SPARE_ROWS = 10  # with fewer rows than this beyond its coefficients, a linear model's posterior is a funnel


@dataclass(frozen=True)
class PriorForm:
    """The prior of `size` neighbouring parameters."""

    distribution: str
    size: int
    lower: float
    upper: float
    is_ordered: bool


@dataclass(frozen=True)
class GroupForm:
    groups: int
    effects: int
    correlated: bool


@dataclass(frozen=True)
class Form:
    """The parameters are in the order of a model's names, and `priors` covers all but the correlations.

    `coefficients` counts the intercept and the slopes. `is_saturated` marks a linear model with hardly more rows than
    those, and no bounds on them.
    """

    family: str
    link: str
    coefficients: int
    cuts: int
    is_recorded: bool
    is_saturated: bool
    priors: tuple[PriorForm, ...]
    groups: tuple[GroupForm, ...]


@dataclass(frozen=True)
class Description:
    """`starts` (2, parameters) is the range in which chains start, and `prior_side` the middle of the priors."""

    form: Form
    data: Arrays
    starts: Floats
    prior_side: Floats


def _rows(sample: Sample) -> Arrays:
    """What each row has, along the last axis. `x` is the centred design, with the intercept's ones."""
    model, table = sample.model, sample.table
    x, offset = model.design.matrix(table)
    weights = np.ones(table.rows) if sample.weights is None else sample.weights
    return {
        "x": np.vstack([np.ones((model.parameters.intercept.stop, table.rows)), x - sample.means.T]),
        "offset": offset,
        "y": sample.y.astype(np.int64 if model.family.has_thresholds else np.float64),
        "trials": model.trials_of(table),
        "weights": weights if sample.frequencies is None else weights * sample.frequencies,
    }


def _reliability(rows: Arrays, index: Any) -> float:
    """Roughly how well a group's rows fix its intercept, from 0 to 1: 1 - 1 / F of the least-squares residuals.

    Well-fixed effects mix best when they are sampled as they are, and others in units of their SD.
    """
    y, sizes = rows["y"] / np.maximum(rows["trials"], 1), np.bincount(index)
    columns = np.vstack([np.ones(y.size), rows["x"]]).T
    residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
    means = np.bincount(index, residuals) / sizes
    within = ((residuals - means[index]) ** 2).sum() / (y.size - sizes.size)
    share = 1 - within / (sizes * means**2).mean()
    return float(share) if share > 0.75 else 0.0


def _starting_range(sample: Sample, rows: Arrays, priors: list[Univariate]) -> Floats:
    """About the model in which no predictor matters, and inside the priors' bounds."""
    model, parameters, y = sample.model, sample.model.parameters, rows["y"] / np.maximum(rows["trials"], 1)
    link, count, coefficients = model.link.apply, parameters.sds.stop, slice(parameters.slopes.stop)
    middle, spread = np.ones(count), np.full(count, 0.5)
    unit = (float(np.std(y)) or 1.0) if model.link.is_identity else 1.0
    if model.family.has_thresholds:
        shares = np.cumsum(np.bincount(rows["y"], minlength=len(model.categories or ())) + 0.5)
        middle[parameters.cuts], middle[coefficients] = link(shares[:-1] / shares[-1]) + rows["offset"].mean(), 0
    else:
        mean = np.mean(y) if model.family.is_normal else (np.sum(y) + 0.5) / (y.size + 1)
        target = np.nan_to_num(link(mean), neginf=0.0) - rows["offset"]
        middle[coefficients] = np.linalg.lstsq(rows["x"].T, target)[0]
    sizes = np.sqrt((rows["x"] ** 2).mean(axis=1))
    spread[coefficients] = 0.2 * unit / np.where(sizes > 0, sizes, 1)
    middle[parameters.sds], spread[parameters.sds] = 0.2 * unit, 0.1 * unit
    if model.family.is_normal:
        middle[parameters.auxiliary] = float(np.std(y)) or 1.0
        spread[parameters.auxiliary] = middle[parameters.auxiliary] / 2
    lower, upper = np.array([(prior.lower, prior.upper) for prior in priors[:count]]).T
    width = np.minimum(2 * spread, upper - lower)
    return np.clip(middle - spread, lower, upper - width) + np.outer([0.02, 0.98], width)


def _merged(rows: Arrays) -> Arrays:
    """Equal rows as one, with their total weight."""
    table = np.ascontiguousarray(np.vstack([values for name, values in rows.items() if name != "weights"]).T)
    _, kept, places = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    merged = {name: values.take(kept, axis=-1) for name, values in rows.items()}
    return merged | {"weights": np.bincount(places, rows["weights"])}


def _rotated(rows: Arrays) -> Arrays:
    """A linear model's rows as the triangle of their QR decomposition, which has the same sums of squares."""
    columns = np.vstack([rows["x"], rows["y"] - rows["offset"]]) * np.sqrt(rows["weights"])
    triangle = np.asarray(np.linalg.qr(columns.T, mode="r"))
    count = len(triangle)
    return {"x": triangle[:, :-1].T, "y": triangle[:, -1], "offset": np.zeros(count), "weights": np.ones(count)}


def _principal_axes(rows: Arrays, priors: list[Univariate]) -> Arrays:
    """Axes along which a linear model's coefficients would be independent given sigma, if their priors were normal.

    With coefficients `origin` + `axes` v, v has a standard normal prior, and a log-likelihood of
    (2 `pull` v - `stiffness` v²) / 2σ².
    """
    low, origin, high = np.array([prior.quantile(ndtr([-1, 0, 1])) for prior in priors]).T
    scales = (high - low)[:, None] / 2
    scaled = scales * rows["x"]
    directions, singular, _ = np.linalg.svd(scaled)
    return {
        "origin": origin,
        "axes": scales * directions,
        "stiffness": np.pad(singular**2, (0, origin.size - singular.size)),
        "pull": directions.T @ scaled @ (rows["y"] - origin @ rows["x"]),
    }


def _outcome_summaries(form: Form, rows: Arrays) -> Arrays:
    """What a likelihood needs of the outcome alone, so that no gradient has to find it again."""
    y, weights = rows["y"], rows["weights"]
    if form.family == "ordinal":
        cuts = {"low_cut": np.maximum(y - 1, 0), "high_cut": np.minimum(y, form.cuts - 1)}
        return cuts | {"tallies": np.bincount(y, weights, form.cuts + 1)}
    if form.family == "negative_binomial":
        counts, places = np.unique(y, return_inverse=True)
        return {"counts": counts, "tallies": np.bincount(places, weights)}
    if form.family == "beta":
        return {"log_y": np.log(y), "log_rest": np.log1p(-y)}
    return {}


def _priors(sample: Sample, priors: list[Univariate]) -> tuple[tuple[PriorForm, ...], Arrays]:
    """The forms of the priors, and their arguments."""
    parameters, forms, arguments = sample.model.parameters, [], {}
    for k, span in enumerate(prior.span for prior in sample.model.priors if prior.span.start < parameters.sds.stop):
        own, is_ordered = priors[span], span == parameters.cuts and span.stop - span.start > 1
        forms.append(PriorForm(own[0].name, len(own), own[0].lower, own[0].upper, is_ordered))
        for j, key in enumerate(CONTINUOUS[own[0].name].domains):
            arguments[f"prior{k}_{j}"] = np.array([prior.arguments[key] for prior in own], np.float64)
    return tuple(forms), arguments


def _groups(sample: Sample, rows: Arrays) -> tuple[tuple[GroupForm, ...], Arrays, Arrays]:
    """The forms of the group terms, what they add to each row, and how far each effect is centred."""
    table, forms, columns, centring = sample.table, [], {}, {}
    for k, group in enumerate(sample.model.groups):
        index = columns[f"group{k}_index"] = cluster_codes(table, group.by)
        effects = [np.ones(table.rows)] * group.design.has_intercept + group.design.columns(table)
        columns |= {f"group{k}_{j}": np.asarray(column, np.float64) for j, column in enumerate(effects)}
        centring[f"group{k}_centred"] = np.zeros(len(effects))
        centring[f"group{k}_centred"][0] = group.design.has_intercept * _reliability(rows, index)
        forms.append(GroupForm(int(index.max()) + 1, len(effects), group.correlated))
    return tuple(forms), columns, centring


def describe(sample: Sample) -> Description:
    """For a sample of one replicate."""
    model, rows, priors = sample.model, _rows(sample), sample.resolved_priors
    coefficients, cuts = model.parameters.slopes.stop, model.parameters.cuts
    starts, total = _starting_range(sample, rows, priors), rows["weights"].sum()
    prior_forms, arguments = _priors(sample, priors)
    group_forms, columns, centring = _groups(sample, rows)
    is_linear = model.is_linear and not model.groups
    is_unbounded = all((prior.lower, prior.upper) == (-np.inf, np.inf) for prior in priors[:coefficients])
    form = Form(
        model.family.name,
        model.link.name,
        coefficients,
        cuts.stop - cuts.start,
        is_recorded=model.recorded is not None,
        is_saturated=bool(is_linear and is_unbounded and coefficients and total < coefficients + _SPARE_ROWS),
        priors=prior_forms,
        groups=group_forms,
    )
    rows = _rotated(rows) if is_linear else _merged(rows | columns)
    data = {"recorded": model.recorded, "total": np.array(total)} | arguments | centring | rows
    if form.is_saturated:
        data |= _principal_axes(rows, priors[:coefficients]) | {"coefficients_centred": np.zeros(1)}
    prior_side = np.array([prior.quantile([0.4, 0.6]) for prior in priors[: starts.shape[1]]]).T
    return Description(form, data | _outcome_summaries(form, rows), starts, prior_side)
