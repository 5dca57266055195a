"""What least squares says of a sample: its units for the default priors, collinear columns, and where to start."""

from dataclasses import dataclass

import numpy as np

from study.inference.priors import ScaledPriors
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.rows import OFFSET, TRIALS, X, Y, moments, sweep
from study.regression.model import Model
from study.regression.priors import CUT_SPREAD, SPREAD


@dataclass(frozen=True)
class Regression:
    """Each replicate's least-squares fit of the outcome, taken to the link's scale and less the offset.

    `level` and `spread` are that outcome's mean and SD (0 and the root mean square, without an intercept). `units`
    (R, p) is each column's SD given the others. `dependent` is the first column that the earlier ones determine, or
    -1. `outcome_level` and `outcome_spread` are the mean and SD of the outcome itself, and `offset` the offset's mean.
    `inverse` (R, p, p) is that of the columns' second moments, with zeros for a dependent column.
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
    offset: Floats
    inverse: Floats


def _or_else(values: Floats, other: Floats | float) -> Floats:
    return np.where(values > 0, values, other)


def regress(model: Model, rows: Floats, starts: Integers) -> Regression:
    """Weighted least squares of g(y) - offset on the predictors in each replicate, by sweeping their second moments."""
    family, p, working = model.family, rows.shape[0] - X, rows[Y]
    if family.inside is not None:
        working = model.link.apply(family.inside(rows[Y], rows[TRIALS], model.link)) - rows[OFFSET]
    means, products = moments(rows, working, starts, model.design.has_intercept)
    variances = np.einsum("rjj->rj", products).copy()
    dependent = sweep(products, p, means)
    precisions = -np.einsum("rjj->rj", products)[:, :p]
    units = 1 / _or_else(precisions, 1 / _or_else(variances[:, :p], 1.0))
    level, spread = means[:, p], np.sqrt(variances[:, p])
    outcome_level, outcome_spread = level, spread
    if not model.is_linear or not model.design.has_intercept:
        own, squares = moments(rows[:X], rows[Y] / np.maximum(rows[TRIALS], 1), starts, True)
        outcome_level, outcome_spread = own[:, 0], np.sqrt(squares[:, 0, 0])
    residual = np.sqrt(np.maximum(products[:, p, p], 1e-16 * variances[:, p]))
    offset = moments(rows[:X], rows[OFFSET], starts, True)[0][:, 0] if model.design.has_offset else np.zeros(level.size)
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
        offset,
        -products[:, :p, :p],
    )


def _reach(model: Model, fit: Regression, location: Floats) -> Floats:
    """The SD that puts the outcome's mean, on the link's scale and less the offset, two SDs from `location`.

    It is below the usual SD unless events are very rare or there is an offset. A narrower prior would then count
    for several events; this one counts for less than one.
    """
    if model.family.mean_range.low == -np.inf:  # it has no bound to lie near
        return np.zeros(location.size)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.abs(model.link.apply(fit.outcome_level) - fit.offset - location)
    return np.where(np.isfinite(distance), distance, np.abs(fit.offset + location)) / 2


def scale_priors(model: Model, fit: Regression, typical: Floats, inflations: Floats) -> ScaledPriors:
    """Give each default the location and scale that its rule names.

    A slope's unit is its column's SD given the other columns: the plain SD would make the priors on x and x², or on
    x and an interaction with it, far too tight. So would outliers, where they have more than doubled the SD (by the
    factors `inflations`, from the means `typical`). Without an intercept, slopes also carry the outcome's level.
    """
    parameters, count = model.parameters, fit.level.size
    locations, scales = np.zeros((2, count, len(model.names)))
    outcome = _or_else(fit.outcome_spread, _or_else(np.abs(fit.outcome_level), 1.0))
    linear, has_intercept = model.is_linear, model.design.has_intercept
    level = fit.level if model.link.is_logarithm or linear else np.zeros(count)
    unit = np.maximum(fit.spread, 1.0) if model.link.is_logarithm and not has_intercept else np.ones(count)
    if model.link.is_identity and has_intercept and not linear:
        level, unit = fit.outcome_level - fit.offset, outcome
    elif model.link.is_identity:
        unit = _or_else(fit.spread, outcome)
    width = np.maximum(SPREAD * unit, _reach(model, fit, level))
    slopes = (SPREAD * unit if has_intercept else width)[:, None] / fit.units * np.maximum(inflations / 2, 1)
    scales[:, parameters.slopes], scales[:, parameters.sds] = slopes, unit[:, None]
    scales[:, parameters.auxiliary] = (np.maximum(outcome, fit.residual) if linear else outcome)[:, None]
    # Uncentred, or centred where outliers pull the means, an intercept or a threshold also has to cancel the slopes.
    shift = ((slopes * np.where((inflations > 2) & has_intercept, typical, fit.column_means)) ** 2).sum(axis=1)
    locations[:, parameters.intercept] = level[:, None]
    scales[:, parameters.intercept] = np.sqrt(width**2 + shift)[:, None]
    scales[:, parameters.cuts] = np.sqrt(CUT_SPREAD**2 + shift + fit.offset**2)[:, None]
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
    if model.design.cells:
        flat[:, model.design.cells] = (0.9 * fit.outcome_level + 0.05)[:, None] if model.link.is_identity else -1.0
    elif not model.design.has_intercept:
        flat[:, parameters.slopes] = 0.5 * fit.outcome_level[:, None] / max(len(model.design.names), 1)
    sigma = _or_else(fit.residual if model.link.is_identity else fit.outcome_spread, 1.0)
    is_in_outcome_units = model.family.auxiliary is not None and model.family.auxiliary.prior is None
    for start in (fitted, flat):
        start[:, parameters.auxiliary] = sigma[:, None] if is_in_outcome_units else 3.0
        start[:, parameters.sds] = 0.7 * (_or_else(fit.residual, 1.0)[:, None] if model.link.is_identity else 1.0)
    return [fitted, flat]
