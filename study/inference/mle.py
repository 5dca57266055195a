"""Maximum likelihood, with model, robust or cluster-robust errors."""

import numpy as np
from numpy.typing import NDArray

from study.inference.fits import STEP, Fits, blank_records
from study.inference.flat import Axes, HeldLikelihood, find_axes
from study.inference.newton import CONVERGED, IMPOSSIBLE, Modes, find_modes
from study.inference.options import EngineOptions
from study.inference.sandwich import score_variance
from study.inference.target import Target
from study.jit.vectors import Floats, Integers
from study.regression.design import level_name
from study.regression.likelihood.rows import X
from study.regression.sample import Sample

_TOLERANCE = 1e-13
# Where the maximum lies at infinity, Newton's steps stay long while their gain vanishes. At a true maximum the last
# step is under 1e-6 standard errors. This is its greatest length, in the standard errors of the starting point.
_RUNAWAY = 1e-3
_LARGE_SD = 5.0  # between groups, on a link's scale; beyond it the quadrature may be too coarse to converge


def _collinear(sample: Sample, r: int) -> str:
    name = sample.model.design.names[sample.regression.dependent[r]]
    return f"the column {name} is constant or collinear with others; drop it"


def _empty_categories(sample: Sample) -> NDArray[np.bool_]:
    """(R, K), where K is 0 but for an ordinal outcome."""
    return (
        sample.category_weights == 0 if sample.model.family.has_thresholds else np.zeros((sample.replicates, 0), bool)
    )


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
    if model.groups:
        label, counts = model.groups[0].label, np.diff(sample.cluster_starts)
        for r in np.flatnonzero(counts == 1).tolist():
            found[r] = f"all rows have the same {label}, so sd[{label}] has no estimate; drop the group term"
        if model.family.is_normal or model.family.has_categories:
            for r in np.flatnonzero(counts == sample.n_used).tolist():
                found[r] = f"each {label} has one row, so sd[{label}] cannot be told from noise; drop the group term"
    return found | sample.faults


def _failure(target: Target, modes: Modes, r: int) -> str:
    model = target.model
    if modes.state[r] == IMPOSSIBLE:
        return "no starting values make these data possible; try the family's default link"
    if target.sample.regression.dependent[r] >= 0:
        return _collinear(target.sample, r)
    if (own := model.family.auxiliary) and not target.latest[0][r, model.parameters.auxiliary] <= own.runs_off_at:
        return own.no_maximum
    if model.predictor_bounds:
        return "the estimate lies on the edge of the mean's range, where it has no errors; use a Bayesian engine"
    if model.groups and abs(target.latest[0][r, -1]) > _LARGE_SD:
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
        return f"no row has {model.outcome} = {labels}, so some thresholds are infinite or equal"
    return "separation: some outcomes are predicted perfectly, so some coefficients have no estimate"


def _axes(target: HeldLikelihood, modes: Modes, usable: NDArray[np.bool_]) -> Axes:
    """Those of each replicate's maximum, in the space of the search.

    Flat directions are allowed while empty categories and fewer than all of the slopes account for them.
    """
    sample, slopes, d = target.sample, len(target.model.design.names), modes.u.shape[1]
    length = ((modes.first_factor * modes.step[:, :, None]).sum(axis=1) ** 2).sum(axis=1)
    regular = (modes.state == CONVERGED) & (length < _RUNAWAY**2) & ~target.held.any(axis=1)
    axes = Axes(modes.roots, np.zeros(modes.u.shape, bool), regular)
    others = np.flatnonzero(usable & ~regular & (modes.state != IMPOSSIBLE))
    if others.size:
        for whole, own in zip(axes, find_axes(sample, modes, others), strict=True):
            whole[others] = own
        lost = axes.flat[others].sum(axis=1)
        unexplained = lost - _empty_categories(sample)[others].sum(axis=1)
        axes.is_maximum[others] &= (lost > 0) & (lost < d) & (unexplained < max(slopes, 1))
    return axes


def _on_centred_scale(target: Target, which: Integers, u: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """The parameters (M, d) at points u, and directions (M, d, d) from there as directions among the parameters.

    The likelihood is even in a group's SD, which is taken as positive.
    """
    theta, sds, d = target.parameters(which, u), target.model.parameters.sds, u.shape[1]
    steps = STEP * directions.transpose(0, 2, 1)
    up, down = (target.parameters(which.repeat(d), (u[:, None] + own).reshape(-1, d)) for own in (steps, -steps))
    moved = (up - down).reshape(-1, d, d).transpose(0, 2, 1) / (2 * STEP)
    moved[:, sds] *= np.where(theta[:, sds] < 0, -1, 1)[:, :, None]
    theta[:, sds] = abs(theta[:, sds])
    return theta, moved


def _errors(
    sample: Sample, which: Integers, theta: Floats, directions: Floats, flat: NDArray[np.bool_], se: str | None
) -> tuple[Floats, Floats, Floats]:
    """The covariance in units of the directions, the matrix from a score to those units, and the degrees of freedom.

    A gaussian model gets least squares' sigma, which is written to theta.
    """
    model, n = sample.model, sample.n_used[which]
    bread = (directions * ~flat[:, None]).transpose(0, 2, 1)
    ranks = model.parameters.slopes.stop - (flat.sum(axis=1) - _empty_categories(sample)[which].sum(axis=1))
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


def maximise(sample: Sample, settings: EngineOptions) -> Fits:
    target, count, d = HeldLikelihood(sample), sample.replicates, len(sample.model.names)
    reasons, usable = _obstacles(sample), np.ones(count, bool)
    usable[list(reasons)] = False
    modes = find_modes(target, np.flatnonzero(usable), _TOLERANCE)
    axes = _axes(target, modes, usable)
    ok = axes.is_maximum
    reasons |= {r: _failure(target, modes, r) for r in np.flatnonzero(usable & ~ok).tolist()}

    which, df, (covariance, bread) = np.flatnonzero(ok), np.full(count, np.inf), np.zeros((2, count, d, d))
    u = np.where(axes.flat.any(axis=1, keepdims=True), modes.u, modes.centre)[which]
    theta, directions = _on_centred_scale(target, which, u, axes.directions[which])
    covariance[which], bread[which], df[which] = _errors(
        sample, which, theta, directions, axes.flat[which], settings.se
    )
    sound = np.isfinite(covariance[which]).all(axis=(1, 2)) & (df[which] > 0)
    reasons |= dict.fromkeys(which[~sound].tolist(), "robust errors need two or more rows or clusters to compare")
    ok[which[~sound]], df[which[~sound]] = False, np.inf
    np.einsum("rjj->rj", covariance)[axes.flat] = np.inf

    records = blank_records(count, "mle")
    records["log_likelihood"][ok] = modes.value[ok]
    for r, text in reasons.items():
        records["status"][r], records["reason"][r] = "failed", text
    if (partial := np.flatnonzero(ok & axes.flat.any(axis=1))).size:
        records["warning"], empty = np.full(count, "", object), _empty_categories(sample)
        records["warning"][partial] = [_warning(sample, empty[r], r) for r in partial.tolist()]
    points = _delta_points(sample, which[sound], theta[sound], directions[sound])
    starts = np.concatenate([[0], np.cumsum(ok)]) * (2 * d + 1)
    held = target.held.sum(axis=1)
    is_separated = ok & (axes.flat.sum(axis=1) > held + _empty_categories(sample).sum(axis=1))
    weights = np.full(points.shape[1], 1 / (2 * d + 1))
    return Fits(points, weights, starts, records, covariance, df, bread, is_separated, held > 0)
