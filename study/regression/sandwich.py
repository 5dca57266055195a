"""Sandwich covariances: robust errors for maximum likelihood, and the right spread for a weighted posterior."""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from study.inference.fits import Attempt, Fits, student_scales
from study.inference.newton import CONVERGED, find_modes
from study.inference.space import constrain_each, pull_back
from study.inference.target import Target
from study.jit import kernel
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.block import RowLikelihood
from study.regression.likelihood.rows import WEIGHT, X
from study.regression.sample import Sample
from study.regression.target import target_of
from study.survey.design import SurveyDesign

_TOO_FEW = "too few rows or clusters to find the spread of a weighted fit"
_NO_MODE = "the posterior has no peak at which to find the spread of a weighted fit; try more informative priors"
_ALONE = 1 - 1e-7  # the leverage from which a row fixes a coefficient by itself
_UNSEEN = 0.1  # of the variance that the model expects of the scores


@kernel
def _quadratic_forms(
    rows: Floats, starts: Integers, which: Integers, columns: Integers, means: Floats, inverses: Floats
) -> Floats:
    """(x − mean)ᵀ A (x − mean) in some columns, for each row of the replicates `which`: means (R, p), A (R, p, p)."""
    out = np.zeros(rows.shape[1])
    for r in which:
        own = out[starts[r] : starts[r + 1]]
        for place, j in enumerate(columns):
            left = rows[X + j, starts[r] :]
            for k in columns[: place + 1]:
                right, factor = rows[X + k, starts[r] :], inverses[r, j, k] * (1 if j == k else 2)
                for i in range(own.size):
                    own[i] += factor * (left[i] - means[r, j]) * (right[i] - means[r, k])
    return out


def _leverages(sample: Sample, which: Integers) -> Floats:
    """w xᵀ (XᵀWX)⁻¹ x for each sorted row, or for one of those that it stands for: the greatest of any predictor."""
    fit, starts = sample.regression, sample.table.starts
    means = np.ascontiguousarray(fit.column_means)
    forms = (
        _quadratic_forms(sample.rows, starts, which, columns, means, fit.inverse) + design.has_intercept
        for columns, design in sample.model.design.blocks
    )
    leverages = reduce(np.maximum, forms) / np.repeat(sample.n_used, np.diff(starts))
    return leverages if sample.weights is None else leverages * sample.sorted(sample.weights)


def score_variance(sample: Sample, which: Integers, theta: Floats, ranks: Floats) -> tuple[Floats, Floats]:
    """The variance (M, d, d) of the summed scores at theta (M, d), and its degrees of freedom (M,).

    With sampling weights they are the design's, less one for each slope, as in R's `svyglm`. Without, they are CR1
    for clusters, HC2 for a linear model and else HC0, as in `sandwich`. `ranks` counts the coefficients.

    A row that fixes a coefficient by itself has no residual, so its variance is taken from the model.
    """
    model, design, n = sample.model, sample.design, sample.n_used[which]
    scores, leverages = sample.likelihood.scores(which, theta), _leverages(sample, which)
    is_classical = model.family.is_normal and not model.groups
    if model.is_weighted:
        df = design.degrees_of_freedom(sample.is_used)[which]
        df = np.where(df > 0, np.maximum(df - ranks + (not model.family.has_thresholds), 1), 0)
        variance = design.variance(which, sample.calibrated(sample.unsorted(scores)))
    elif design.clusters is not None:
        df = design.degrees_of_freedom()[which]
        variance = design.variance(which, sample.unsorted(scores))
        variance *= ((n - 1) / (n - ranks))[:, None, None] if is_classical else 1
    else:
        df = n - ranks if is_classical else np.full(which.size, np.inf)
        if model.is_linear:
            scores /= np.sqrt(np.where(leverages < _ALONE, 1 - leverages, 1))
        variance = design.variance(which, sample.unsorted(scores), between=1.0)
    if isinstance(sample.likelihood, RowLikelihood) and (alone := leverages >= _ALONE).any():
        rows = sample.likelihood.rows.copy()
        rows[WEIGHT] = alone * rows[WEIGHT] ** 2
        information = -replace(sample.likelihood, rows=rows).derivatives(which, theta)[2]
        information[:, model.parameters.auxiliary] = information[:, :, model.parameters.auxiliary] = 0
        variance += information
    return variance, df


def _unseen_variance(sample: Sample, which: Integers, theta: Floats) -> Floats:
    """What to add to the scores' variance (M, d, d) in directions where the rows show next to none, as without events.

    There Σ s sᵀ is far below the model's Σ w² I, which takes its place. `score_variance` has seen to lone rows.
    """
    likelihood, starts = sample.likelihood, sample.table.starts
    assert isinstance(likelihood, RowLikelihood)
    rows = likelihood.rows.copy()
    assert sample.weights is not None
    counts = None if sample.frequencies is None else sample.sorted(sample.frequencies)
    shown = SurveyDesign(starts, frequencies=counts).variance(which, likelihood.scores(which, theta), between=1.0)
    rows[WEIGHT] *= sample.sorted(sample.weights) * (_leverages(sample, which) < _ALONE)
    expected = np.nan_to_num(-replace(likelihood, rows=rows).derivatives(which, theta)[2])
    units = np.sqrt(abs(np.einsum("rjj->rj", expected)))[:, :, None] + 1e-150
    values, axes = np.linalg.eigh(expected / units / units.transpose(0, 2, 1))
    roots = np.sqrt(np.where(values > 1e-9, values, 0))[:, None]
    whitening = axes * np.divide(1, roots, np.zeros_like(roots), where=roots > 0) / units
    ratios, directions = np.linalg.eigh(np.nan_to_num(whitening.transpose(0, 2, 1) @ shown @ whitening))
    lacking = (units * axes * roots) @ directions * np.sqrt(np.where(ratios < _UNSEEN, 1 - ratios, 0))[:, None]
    return lacking @ lacking.transpose(0, 2, 1)


def _is_outside(target: Target, r: int, u: Floats) -> NDArray[np.bool_]:
    """Whether (N,) points (d, N) lie beyond a bound or a wall."""
    if target.has_hard_bounds:
        return np.asarray(target.bound_normals(r, u).any(axis=0))
    return ~(target.density(r, u) > -np.inf)


def _moved(target: Target, r: int, draws: Floats, weights: Floats, move: Floats, df: float) -> tuple[Floats, Floats]:
    """Centred draws (d, N) moved about their mean: without Student's tails, and with. One that would cross a bound
    stops short of it."""
    points = np.ascontiguousarray(target.unconstrain(np.full(draws.shape[1], r), np.ascontiguousarray(draws.T)).T)
    offsets = points - (points @ weights)[:, None]
    moved = []
    for scales in (1.0, student_scales(df, weights.size)):
        steps, outside = move @ offsets * scales - offsets, np.arange(weights.size)
        for factor in (0.7, 0.5, 0.5, 0.0) if target.has_hard_bounds or target.has_walls else ():
            if outside.size:
                outside = outside[_is_outside(target, r, (points + steps).take(outside, axis=1))]
                steps[:, outside] *= factor
        moved.append(target.draws(r, points + steps))
    return moved[0], moved[1]


def _bread(before: Floats, after: Floats, weights: Floats) -> Floats:
    """Σ_after⁻¹ Σ_before of two sets of draws (d, N): it turns covariances with the one into those with the other."""
    offsets = (each - (each @ weights)[:, None] for each in (before, after))
    earlier, later = ((each * weights) @ each.T for each in offsets)
    units = np.outer(*[np.sqrt(earlier.diagonal())] * 2)
    if not np.isfinite(later / units).all():
        return np.zeros_like(later)
    return np.linalg.pinv(later / units, 1e-12, hermitian=True) / units @ earlier


def sandwich_adjust(sample: Sample, attempts: list[Attempt]) -> Fits:
    """Give the draws of each weighted likelihood the covariance H⁻¹ (J + P) H⁻¹ in place of H⁻¹.

    H is the posterior's curvature, P the prior's part of it and J the variance of the weighted scores. The draws
    are moved linearly about their mean in the unconstrained space, so they keep their skew and their bounds. J is
    itself an estimate, so they also get the tails of Student's t with the design's degrees of freedom.
    """
    target, parameters, d = target_of(sample), sample.model.parameters, len(sample.model.names)
    which = np.array([r for r, attempt in enumerate(attempts) if attempt.draws is not None], np.int64)
    fits = Fits.collect(attempts, d)
    if not which.size:
        return fits
    centred, start = parameters.uncentre(fits.draws, -sample.means, fits.starts), np.zeros((len(attempts), d))
    spans = [slice(*fits.starts[r : r + 2]) for r in range(len(attempts))]
    start[which] = [centred[:, spans[r]].copy() @ fits.weights[spans[r]].copy() for r in which]
    modes = find_modes(target, which, np.inf if target.has_hard_bounds else 0.3, [start])  # a mode may lie on a bound
    u, anchors, roots = modes.u[which], target.anchors[which], modes.roots
    between, theta, _ = constrain_each(u, target.space, anchors)
    df, bread = np.full(len(attempts), np.inf), np.zeros((len(attempts), d, d))
    variance, df[which] = score_variance(sample, which, theta, np.full(which.size, parameters.coefficients))
    excess = variance + _unseen_variance(sample, which, theta) + modes.expansion.hessians[which]
    pull_back(u, between, target.space, anchors, 0.0, np.zeros_like(u), excess)
    attempts, too_few = list(attempts), (sample.design.unit_counts <= d) | (df == 0)
    for m, r in enumerate(which.tolist()):
        if modes.state[r] != CONVERGED or too_few[r]:
            attempts[r] = Attempt(
                attempts[r].engine, record=attempts[r].record, reason=_TOO_FEW if too_few[r] else _NO_MODE
            )
            continue
        ratios, axes = np.linalg.eigh(np.eye(d) + roots[r].T @ excess[m] @ roots[r])
        move = roots[r] @ (axes * np.sqrt(np.maximum(ratios, 0))) @ axes.T @ modes.factor[r].T
        before, weights = centred[:, spans[r]].copy(), fits.weights[spans[r]].copy()
        after, draws = _moved(target, r, before, weights, move, df[r])
        bread[r] = _bread(before, parameters.uncentre(after, -sample.means[r : r + 1]), weights)
        attempts[r] = replace(attempts[r], draws=draws)
    return replace(Fits.collect(attempts, d), df=np.where(df > 0, df, np.inf), bread=bread)
