"""Sandwich covariances: robust errors for maximum likelihood, and the right spread for a weighted posterior."""

from dataclasses import replace

import numpy as np

from study.engines.fits import Answer
from study.engines.newton import CONVERGED, find_modes
from study.engines.space import constrain_each, pull_back
from study.engines.target import Target
from study.jit import kernel
from study.jit.vectors import Floats, Integers, dot
from study.models.likelihood import RowLikelihood
from study.models.rows import WEIGHT, X
from study.models.sample import Sample, cluster_codes, first_clusters

_TOO_FEW = "too few rows or clusters to find the spread of a weighted fit"
_NO_MODE = "the posterior has no peak at which to find the spread of a weighted fit; try more informative priors"


@kernel
def _outer_sums(scores: Floats, factors: Floats, starts: Integers, which: Integers) -> Floats:
    out = np.empty((which.size, scores.shape[0], scores.shape[0]))
    for m in range(which.size):
        first, last = starts[which[m]], starts[which[m] + 1]
        scaled, own = np.empty(last - first), factors[first:last]
        for j in range(scores.shape[0]):
            score = scores[j, first:last]
            for i in range(scaled.size):
                scaled[i] = score[i] * own[i]
            for k in range(j + 1):
                out[m, j, k] = out[m, k, j] = dot(scaled, scores[k, first:])
    return out


@kernel
def leverages(rows: Floats, starts: Integers, which: Integers, inverses: Floats, slope: int) -> Floats:
    """xᵀ A x for each row, where A is (XᵀWX)⁻¹ and x starts with a 1 if `slope` is 1."""
    out = np.zeros(rows.shape[1])
    for m in range(which.size):
        first, last = starts[which[m]], starts[which[m] + 1]
        own, ones = out[first:last], np.ones(last - first)
        for j in range(slope + rows.shape[0] - X):
            left = ones if j < slope else rows[X + j - slope, first:last]
            for k in range(j + 1):
                right = ones if k < slope else rows[X + k - slope, first:last]
                factor = inverses[m, j, k] * (1 if j == k else 2)
                for i in range(own.size):
                    own[i] += factor * left[i] * right[i]
    return out


def score_variance(
    sample: Sample, which: Integers, theta: Floats, factors: Floats | None = None
) -> tuple[Floats, Floats]:
    """The variance (M, d, d) of the summed scores, from the independent units, and how many units there are (M,).

    The units are the clusters of `se = "cluster(...)"`, else the groups, else the rows, each times its factor.
    """
    model, scores = sample.model, sample.likelihood.scores(which, theta)
    sample.remove_margins(which, scores)
    if sample.clusters is None:
        factors = np.ones(sample.table.rows) if factors is None else factors
        factors = factors if sample.frequencies is None else factors / sample.sorted(sample.frequencies)
        return _outer_sums(scores, factors, sample.table.starts, which), sample.n_used[which]
    codes = cluster_codes(sample.table, (model.cluster,)) if model.cluster and model.groups else sample.clusters
    starts = first_clusters(sample.table, codes)
    sums = np.array([np.bincount(sample.sorted(codes), score) for score in scores], np.float64)
    return _outer_sums(sums, np.ones(sums.shape[1]), starts, which), np.diff(starts)[which].astype(np.float64)


def _absorbed_variance(sample: Sample, which: Integers, theta: Floats) -> Floats:
    """What fitting takes from the scores' variance (M, d, d): Σ h w² I over the rows, by the model's information I.

    A row of leverage h draws the fit towards itself, so its score shows only 1 - h of its variance. The only row of
    a category shows none, and its coefficient would seem certain.
    """
    likelihood, rows, starts = sample.likelihood, sample.rows.copy(), sample.table.starts
    assert isinstance(likelihood, RowLikelihood)
    assert sample.weights is not None
    fit, constant, weights = sample.regression, int(sample.model.design.has_intercept), sample.sorted(sample.weights)
    if not sample.model.center_priors:
        rows[X:] -= fit.column_means[sample.table.owners()].T
    inverses = np.pad(fit.inverse[which], ((0, 0), (constant, 0), (constant, 0)))
    inverses[:, :constant, :constant] = 1.0
    own = leverages(rows, starts, which, inverses / sample.n_used[which, None, None], constant)
    rows[X:] = sample.rows[X:]
    rows[WEIGHT] *= own * weights**2
    return -replace(likelihood, rows=rows).derivatives(which, theta)[2]


def _moved(target: Target, r: int, draws: Floats, weights: Floats | None, move: Floats) -> Floats:
    """Centred draws moved about their mean, on the original scale. One that would cross a wall stops short of it."""
    points = np.ascontiguousarray(target.unconstrain(np.full(draws.shape[1], r), np.ascontiguousarray(draws.T)).T)
    offsets = points - np.average(points, axis=1, weights=weights)[:, None]
    steps = move @ offsets - offsets
    for factor in (0.7, 0.5, 0.5, 0.0) if target.model.has_walls else ():
        steps[:, target.wall_normals(r, points + steps).any(axis=0)] *= factor
    return target.draws(r, points + steps)


def widen(sample: Sample, answers: list[Answer]) -> list[Answer]:
    """Give the draws of each weighted likelihood the covariance H⁻¹ (J + P) H⁻¹ in place of H⁻¹.

    H is the posterior's curvature, P the prior's part of it and J the variance of the weighted scores. The draws
    are moved linearly about their mean in the unconstrained space, so they keep their skew and their bounds.
    """
    target, parameters = Target(sample), sample.model.parameters
    which = np.array([r for r, answer in enumerate(answers) if answer.draws is not None], np.int64)
    if not which.size:
        return answers
    centred, start = {}, np.zeros((len(answers), len(parameters.names)))
    for r in which.tolist():
        draws = centred[r] = parameters.uncentre(np.array(answers[r].draws), -sample.means[r : r + 1])
        start[r] = np.average(draws, axis=1, weights=answers[r].weights)
    modes = find_modes(target, which, np.inf if sample.model.has_walls else 0.3, [start])  # a mode may lie on a wall
    u, anchors, roots = modes.u[which], target.anchors[which], modes.roots
    between, theta, _ = constrain_each(u, target.space, anchors)
    variance, units = score_variance(sample, which, theta)
    excess = variance * (units / np.maximum(units - 1, 1))[:, None, None] + target.latest[3][which]
    excess += _absorbed_variance(sample, which, theta)
    pull_back(u, between, target.space, anchors, 0.0, np.zeros_like(u), excess)
    answers = list(answers)
    for m, r in enumerate(which.tolist()):
        if modes.state[r] != CONVERGED or units[m] <= u.shape[1]:
            reason = _TOO_FEW if units[m] <= u.shape[1] else _NO_MODE
            answers[r] = Answer(answers[r].engine, record=answers[r].record, reason=reason)
            continue
        ratios, axes = np.linalg.eigh(np.eye(u.shape[1]) + roots[r].T @ excess[m] @ roots[r])
        move = roots[r] @ (axes * np.sqrt(np.maximum(ratios, 0))) @ axes.T @ modes.factor[r].T
        answers[r] = replace(answers[r], draws=_moved(target, r, centred[r], answers[r].weights, move))
    return answers
