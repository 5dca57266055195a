"""What least squares says of a sample: its units for the default priors, collinear columns, and where to start."""

from dataclasses import dataclass

import numpy as np

from study.models.families import FAMILIES
from study.models.links import LINKS
from study.models.model import Model
from study.models.priors import SPREAD, ScaledPriors
from study.models.rows import OFFSET, TRIALS, Floats, Integers, X, Y, moments, sweep


@dataclass(frozen=True)
class Regression:
    """Each replicate's least-squares fit of the outcome, taken to the link's scale and less the offset.

    `level` and `spread` are that outcome's mean and SD (0 and the root mean square, without an intercept). `units`
    (R, p) is each column's SD given the others. `dependent` is the first column that the earlier ones determine, or
    -1. `outcome_level` and `outcome_spread` are the mean and SD of the outcome itself.
    """

    slopes: Floats
    column_means: Floats
    level: Floats
    spread: Floats
    residual: Floats
    units: Floats
    dependent: Integers
    outcome_level: Floats
    outcome_spread: Floats


def _or_else(values: Floats, other: Floats | float) -> Floats:
    return np.where(values > 0, values, other)


def regress(model: Model, rows: Floats, starts: Integers) -> Regression:
    family, p, working = FAMILIES[model.family], rows.shape[0] - X, rows[Y]
    if family.inside is not None:
        working = family.inside(rows[Y], rows[TRIALS])
        if model.link == "log" and family.name == "gaussian":  # whose outcomes may be negative
            working = np.where(working == 0, 1.0, np.abs(working))
        working = LINKS[model.link].apply(working) - rows[OFFSET]
    means, products = moments(rows, working, starts, model.design.has_intercept)
    variances = np.einsum("rjj->rj", products).copy()
    dependent = sweep(products, p, means)
    precisions = -np.einsum("rjj->rj", products)[:, :p]
    units = 1 / _or_else(precisions, 1 / _or_else(variances[:, :p], 1.0))
    level, spread = means[:, p], np.sqrt(variances[:, p])
    outcome_level, outcome_spread = level, spread
    if (model.family, model.link) != ("gaussian", "identity") or not model.design.has_intercept:
        own, squares = moments(rows[:X], rows[Y] / np.maximum(rows[TRIALS], 1), starts, True)
        outcome_level, outcome_spread = own[:, 0], np.sqrt(squares[:, 0, 0])
    residual = np.sqrt(np.maximum(products[:, p, p], 1e-16 * variances[:, p]))
    return Regression(
        products[:, :p, p],
        means[:, :p],
        level,
        spread,
        residual,
        np.sqrt(units),
        dependent,
        outcome_level,
        outcome_spread,
    )


def scale_priors(model: Model, fit: Regression) -> ScaledPriors:
    """Give each default the location and scale that its rule names.

    A slope's unit is its column's SD given the other columns: the plain SD would make the priors on x and x², or on
    x and an interaction with it, far too tight. Without an intercept, slopes also carry the outcome's level.
    """
    parameters, count = model.parameters, fit.level.size
    locations, scales = np.zeros((2, count, len(model.names)))
    outcome = _or_else(fit.outcome_spread, _or_else(np.abs(fit.outcome_level), 1.0))
    unit = _or_else(fit.spread, outcome) if model.link == "identity" else np.ones(count)
    if model.link == "log" and not model.design.has_intercept:
        unit = np.maximum(fit.spread, 1.0)
    slopes = SPREAD * unit[:, None] / fit.units
    scales[:, parameters.slopes], scales[:, parameters.sds] = slopes, unit[:, None]
    scales[:, parameters.auxiliary] = outcome[:, None]
    # An uncentred intercept also has to cancel the slopes at the columns' means.
    scales[:, parameters.intercept] = np.sqrt((SPREAD * unit) ** 2 + ((slopes * fit.column_means) ** 2).sum(axis=1))[
        :, None
    ]
    if model.link in ("identity", "log"):
        locations[:, parameters.intercept] = fit.level[:, None]
    for prior in model.priors:
        if not prior.rule:
            locations[:, prior.span], scales[:, prior.span] = 0.0, 1.0
        elif prior.distribution.name == "exponential" and prior.span.start < parameters.slopes.stop:
            locations[:, prior.span] = 0.0
            scales[:, prior.span] = SPREAD * (fit.outcome_level[:, None] + 0.5)
    return ScaledPriors(model.priors, locations, scales)


def starting_points(model: Model, fit: Regression) -> list[Floats]:
    """Parameters (R, d) for any family but ordinal: least squares, then a flat line in case that is impossible."""
    parameters = model.parameters
    fitted, flat = np.zeros((2, fit.level.size, len(model.names)))
    fitted[:, parameters.slopes] = fit.slopes
    fitted[:, parameters.intercept] = (fit.level - (fit.slopes * fit.column_means).sum(axis=1))[:, None]
    flat[:, parameters.intercept] = fit.level[:, None]
    if not model.design.has_intercept:
        flat[:, parameters.slopes] = 0.5 * fit.outcome_level[:, None] / max(len(model.design.names), 1)
    sigma = _or_else(fit.residual if model.link == "identity" else fit.outcome_spread, 1.0)
    for start in (fitted, flat):
        start[:, parameters.auxiliary] = sigma[:, None] if model.family == "gaussian" else 3.0
        start[:, parameters.sds] = 0.7 * (_or_else(fit.residual, 1.0)[:, None] if model.link == "identity" else 1.0)
    return [fitted, flat]
