"""Maximum likelihood, with model, robust or cluster-robust errors."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from study.inference.fits import STEP, Fits, blank_records
from study.inference.likelihood import Hazard
from study.inference.maximum import as_parameters, find_maxima, find_only_maxima
from study.inference.newton import IMPOSSIBLE, Modes
from study.inference.options import EngineOptions
from study.jit.vectors import Floats, Integers
from study.regression.design import level_name
from study.regression.likelihood.rows import X
from study.regression.sample import Sample
from study.regression.sandwich import score_variance
from study.regression.target import target_of

_LARGE_SD = 5.0  # between groups, on a link's scale; beyond it the quadrature may be too coarse to converge
_MONOTONE = "monotone likelihood: a group has no events, or a predictor puts the events in order"


def _collinear(sample: Sample, r: int) -> str:
    name = sample.model.design.names[sample.regression.dependent[r]]
    return f"the column {name} is constant or collinear with others; drop it"


def _empty_categories(sample: Sample) -> NDArray[np.bool_]:
    """(R, K), where K is 0 but for an ordinal outcome."""
    return sample.category_weights == 0 if sample.model.family.is_polytomous else np.zeros((sample.replicates, 0), bool)


def _obstacles(sample: Sample) -> dict[int, str]:
    """Why a replicate has no estimate, where that shows before any search."""
    model, found = sample.model, {}
    for r in np.flatnonzero(sample.regression.dependent >= 0).tolist():
        j = sample.regression.dependent[r]
        column = sample.rows[X + j, sample.table.starts[r] : sample.table.starts[r + 1]] + sample.means[r, j]
        if not (np.isclose(column, 0, atol=1e-12 * abs(column).max(initial=0)).any() or np.allclose(column, 1)):
            found[r] = _collinear(sample, r)  # it is no indicator, so no empty cell is to blame
    if model.family.is_normal:
        for r in np.flatnonzero(sample.n_used <= model.parameters.slopes.stop).tolist():
            found[r] = "there are no more rows than coefficients, so sigma has no estimate"
    if model.family.is_partial:
        for r in np.flatnonzero(sample.event_counts == 0).tolist():
            found[r] = "every row is censored, so there is no event to learn from"
    if model.groups:
        label, counts = model.groups[0].label, np.diff(sample.cluster_starts)
        for r in np.flatnonzero(counts == 1).tolist():
            found[r] = f"all rows have the same {label}, so sd[{label}] has no estimate; drop the group term"
        if model.family.is_normal or model.family.has_categories:
            for r in np.flatnonzero(counts == sample.n_used).tolist():
                found[r] = f"each {label} has one row, so sd[{label}] cannot be told from noise; drop the group term"
    return found | sample.faults


def _failure(sample: Sample, modes: Modes, r: int) -> str:
    """Why a search found no maximum."""
    model, theta = sample.model, modes.expansion.theta[r]
    if modes.state[r] == IMPOSSIBLE:
        return model.why_impossible or "no starting values make these data possible; try the family's default link"
    if sample.regression.dependent[r] >= 0:
        return _collinear(sample, r)
    if (own := model.family.auxiliary) and not (theta[model.parameters.auxiliary] <= own.runs_off_at).all():
        return own.no_maximum
    if model.why_no_maximum:
        return model.why_no_maximum
    if model.family.is_partial:
        return f"{_MONOTONE}, so an estimate is infinite or undetermined; merge rare groups, or get more events"
    if model.predictor_bounds:
        return "the estimate lies on the edge of the mean's range, where it has no errors; use a Bayesian engine"
    if model.groups and abs(theta[-1]) > _LARGE_SD:
        return (
            f"outcomes hardly vary within groups, so {model.names[-1]} is too large to estimate; use a Bayesian engine"
        )
    return "separation: some outcomes are predicted perfectly, so an estimate is infinite; use a Bayesian engine"


def _warning(sample: Sample, empty: NDArray[np.bool_], r: int) -> str:
    """Why a fit leaves some parameters without an estimate."""
    model = sample.model
    if sample.regression.dependent[r] >= 0:
        name = model.design.names[sample.regression.dependent[r]]
        return f"the column {name} is constant or collinear with others, so some coefficients have no estimate"
    if empty.any():
        labels = ", ".join(level_name((model.categories or ())[k]) for k in np.flatnonzero(empty))
        result = "coefficients have no estimate" if model.family.is_nominal else "thresholds are infinite or equal"
        return f"no row has {model.outcome} = {labels}, so some {result}"
    if model.family.is_partial:
        return f"{_MONOTONE}, so some coefficients have no estimate"
    return "separation: some outcomes are predicted perfectly, so some coefficients have no estimate"


def _errors(
    sample: Sample, which: Integers, theta: Floats, directions: Floats, flat: NDArray[np.bool_], se: str | None
) -> tuple[Floats, Floats, Floats]:
    """The covariance in units of the directions, the matrix from a score to those units, and the degrees of freedom.

    A gaussian model gets least squares' sigma, which is written to theta.
    """
    model, n = sample.model, sample.n_used[which]
    bread = (directions * ~flat[:, None]).transpose(0, 2, 1)
    ranks = model.parameters.coefficients - (flat.sum(axis=1) - _empty_categories(sample)[which].sum(axis=1))
    is_classical = model.family.is_normal and not model.groups
    df = n - ranks if is_classical else np.full(which.size, np.inf)
    unbiased = (n / df if is_classical else np.ones(which.size))[:, None, None]
    if se in (None, "model") and not model.is_weighted:
        covariance = unbiased * np.eye(theta.shape[1])
    else:
        variance, df = score_variance(sample, which, theta, ranks)
        covariance = bread @ variance @ bread.transpose(0, 2, 1)
    theta[:, model.parameters.auxiliary] *= np.sqrt(unbiased[:, 0])
    return covariance, bread * unbiased, df


def _delta_points(sample: Sample, which: Integers, theta: Floats, directions: Floats) -> Floats:
    """The 2d + 1 points of each fit, as `Fits` describes them. The steps are taken on the centred scale."""
    d, steps = theta.shape[1], STEP * directions
    points = theta[:, :, None] + np.concatenate([np.zeros((which.size, d, 1)), steps, -steps], axis=2)
    points = np.ascontiguousarray(points.transpose(1, 0, 2)).reshape(d, -1)
    return sample.model.parameters.uncentre(points, sample.means[which], np.arange(which.size + 1) * (2 * d + 1))


def maximise(sample: Sample, options: EngineOptions) -> Fits:
    """Flat directions are allowed while empty categories and fewer than all of the slopes account for them."""
    model, count, d = sample.model, sample.replicates, len(sample.model.names)
    aliased = np.zeros((count, d), bool)  # the slopes whose columns the earlier ones determine
    aliased[:, model.parameters.slopes] = np.einsum("rjj->rj", sample.regression.inverse) == 0
    target = replace(target_of(sample, power=0.0), held=aliased if aliased.any() else None)
    reasons = _obstacles(sample)
    usable = np.ones(count, bool)
    usable[list(reasons)] = False
    if target.hazard == Hazard.PEAKS:
        modes, axes, irregular = find_only_maxima(target, np.flatnonzero(usable))
        reasons |= irregular
    else:
        modes, axes = find_maxima(target, np.flatnonzero(usable))
    empty = _empty_categories(sample)
    unexplained = axes.flat.sum(axis=1) - empty.sum(axis=1)
    ok = axes.is_maximum & (unexplained < max(len(model.design.names), 1))
    reasons |= {r: _failure(sample, modes, r) for r in np.flatnonzero(usable & ~ok).tolist() if r not in reasons}
    if not ok.all():
        far = model.far_origins(sample.rows, sample.table.starts)
        reasons |= {r: f"{reasons[r]}. Also, {why}" for r, why in far.items() if usable[r] and not ok[r]}

    which = np.flatnonzero(ok)
    df = np.full(count, np.inf)
    covariance, bread = np.zeros((2, count, d, d))
    u = np.where(axes.flat.any(axis=1, keepdims=True), modes.u, modes.centre)[which]
    theta, directions = as_parameters(target, which, u, axes.directions[which])
    covariance[which], bread[which], df[which] = _errors(sample, which, theta, directions, axes.flat[which], options.se)
    sound = np.isfinite(covariance[which]).all(axis=(1, 2)) & (df[which] > 0)
    reasons |= dict.fromkeys(which[~sound].tolist(), "robust errors need two or more rows or clusters to compare")
    ok[which[~sound]], df[which[~sound]] = False, np.inf
    np.einsum("rjj->rj", covariance)[axes.flat] = np.inf

    records = blank_records(count, "mle")
    records["log_likelihood"][ok] = modes.value[ok]
    for r, text in reasons.items():
        records["status"][r], records["reason"][r] = "failed", text
    if (partial := np.flatnonzero(ok & axes.flat.any(axis=1))).size:
        records["warning"] = np.full(count, "", object)
        records["warning"][partial] = [_warning(sample, empty[r], r) for r in partial.tolist()]
    points = _delta_points(sample, which[sound], theta[sound], directions[sound])
    starts = np.concatenate([[0], np.cumsum(ok)]) * (2 * d + 1)
    held = aliased.sum(axis=1)
    is_separated = ok & (unexplained > held)
    weights = np.full(points.shape[1], 1 / (2 * d + 1))
    return Fits(points, weights, starts, records, covariance, df, bread, is_separated, held > 0)
