"""Maximum likelihood, with model, robust or cluster-robust errors. Group terms are integrated out in `mixed`, or by
quadrature if there is one intercept and the model is not linear."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from study.inference.fits import STEP, Fits, blank_records
from study.inference.freedom import Freedom, Satterthwaite
from study.inference.likelihood import Hazard
from study.inference.maximum import Axes, as_parameters, find_maxima, find_only_maxima
from study.inference.newton import CONVERGED, IMPOSSIBLE, Modes, find_modes, find_peaks
from study.inference.options import EngineOptions, is_cr2
from study.inference.target import Target
from study.jit.vectors import Floats, Integers
from study.regression.cr2 import bias_reduced
from study.regression.design import level_name
from study.regression.likelihood.rows import X
from study.regression.mixed.laplace import TOO_ALIKE, laplace_maxima
from study.regression.mixed.linear import linear_maxima
from study.regression.mixed.maxima import CRITICAL, RAY, Maxima
from study.regression.mixed.structure import Grouping, grouping_of
from study.regression.sample import Sample, prepare
from study.regression.sandwich import score_variance
from study.regression.target import target_of

_LARGE_SD = 5.0  # between groups, on a link's scale; beyond it the quadrature may be too coarse to converge
_ZERO = 1e-4  # an SD between groups, in its standard errors
_ROUGHLY = 1e-4  # squared standard errors from a mode that is only a start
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
    return found | sample.faults


def _group_obstacles(sample: Sample, grouping: Grouping) -> dict[int, str]:
    """The replicates in which a term has too few groups, or too many."""
    family, found = sample.model.family, {}
    for group, counts in zip(sample.model.groups, grouping.counts, strict=True):
        label, name = group.label, group.sd_names[0]
        for r in np.flatnonzero(counts == 1).tolist():
            found[r] = f"all rows have the same {label}, so {name} has no estimate; drop the group term"
        if group.design.has_intercept and (family.is_normal or family.has_categories):
            for r in np.flatnonzero(counts == sample.n_used).tolist():
                found[r] = f"each {label} has one row, so {name} cannot be told from noise; drop the group term"
    return found


def _usable(sample: Sample, reasons: dict[int, str]) -> Integers:
    return np.delete(np.arange(sample.replicates), list(reasons))


def _aliased(sample: Sample) -> NDArray[np.bool_]:
    """The slopes (R, d) whose columns the earlier ones determine."""
    aliased = np.zeros((sample.replicates, len(sample.model.names)), bool)
    aliased[:, sample.model.parameters.slopes] = np.einsum("rjj->rj", sample.regression.inverse) == 0
    return aliased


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
        return TOO_ALIKE.format(model.names[-1])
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


def _search(sample: Sample, reasons: dict[int, str]) -> tuple[Integers, Target, Floats, Floats, Axes]:
    """The replicates that have a maximum, the target, and each one's point (R, d), value and axes. The others join
    `reasons`. Flat directions are allowed while empty categories and fewer than all of the slopes account for them."""
    model, aliased = sample.model, _aliased(sample)
    target = replace(target_of(sample, power=0.0), held=aliased if aliased.any() else None)
    usable = _usable(sample, reasons)
    if target.hazard == Hazard.PEAKS:
        modes, axes, irregular = find_only_maxima(target, usable)
        reasons |= irregular
    else:
        modes, axes = find_maxima(target, usable)
    unexplained = axes.flat.sum(axis=1) - _empty_categories(sample).sum(axis=1)
    ok = axes.is_maximum & (unexplained < max(len(model.design.names), 1))
    if lost := usable[~ok[usable]].tolist():
        far = model.far_origins(sample.rows, sample.table.starts)
        reasons |= {r: reasons.get(r) or _failure(sample, modes, r) for r in lost}
        reasons |= {r: f"{reasons[r]}. Also, {far[r]}" for r in lost if r in far}
    u = np.where(axes.flat.any(axis=1, keepdims=True), modes.u, modes.centre)
    return np.flatnonzero(ok), target, u, modes.value, axes


def _start_without_groups(sample: Sample, reasons: dict[int, str]) -> tuple[Integers, Target, Floats, Axes]:
    """As `_search`, for Laplace's method to start from.

    Pooling the groups hides heavy tails and extra zeros, so a likelihood with peaks may have a maximum only with its
    groups. It starts from the posterior's mode, unless collinear columns need the flat axes.
    """
    plain, failures = prepare(sample.model.without_groups, sample.table), dict(reasons)
    which, target, u, _, axes = _search(plain, failures)
    if target.hazard == Hazard.PEAKS:
        posterior, usable = replace(target, power=1.0), _usable(plain, reasons)
        usable = usable[plain.regression.dependent[usable] < 0]
        modes = find_modes(posterior, usable, _ROUGHLY, [find_peaks(posterior, usable, _ROUGHLY)[1]])
        found = usable[modes.state[usable] == CONVERGED]
        u[found], axes.directions[found], axes.flat[found] = modes.u[found], modes.roots[found], False
        which = np.union1d(which, found)
    reasons |= {r: failures[r] for r in failures.keys() - set(which.tolist())}
    return which, target, u, axes


def _put_on_bound(found: Maxima, target: Target, u: Floats) -> None:
    """Give one intercept's SD of 0 the last direction, and its reach to where the log-likelihood has fallen by
    1.96² / 2. The likelihood is even in that SD, so at 0 no other parameter moves with it."""
    some = np.flatnonzero(found.is_singular)
    errors = np.linalg.norm(found.directions[some, -1], axis=1)
    drops = np.zeros((some.size, RAY.size))
    for k, step in enumerate(RAY[1:], 1):
        points = np.c_[u[some, :-1], step * errors]
        drops[:, k] = found.values[some] - target.derivatives(found.which[some], points)[0]
    distances = np.sqrt(2 * np.maximum.accumulate(np.nan_to_num(drops, nan=np.inf).clip(0, 1e6), axis=1))
    found.reaches[some, -1, -1] = errors * [np.interp(CRITICAL, own, RAY) for own in distances]
    places = abs(found.directions[some, -1]).argmax(axis=1)
    found.directions[some, :, places], found.flat[some, places] = found.directions[some, :, -1], found.flat[some, -1]
    found.theta[some, -1] = found.directions[some, -1] = found.directions[some, :, -1] = 0
    found.flat[some, -1] = False


def _maxima(sample: Sample, reml: bool, reasons: dict[int, str]) -> Iterator[Maxima]:
    """The estimates of some replicates at a time. Those that have none join `reasons`."""
    model = sample.model
    if model.groups:
        grouping = grouping_of(sample)
        reasons |= _group_obstacles(sample, grouping) | sample.faults
    if model.groups and model.is_linear:
        aliased = _aliased(sample)
        for r in np.flatnonzero(aliased.sum(axis=1) >= max(len(model.design.names), 1)).tolist():
            reasons.setdefault(r, _collinear(sample, r))
        yield from linear_maxima(sample, grouping, _usable(sample, reasons), aliased, reml, reasons)
    elif not model.integrates_groups:
        yield from laplace_maxima(sample, grouping, *_start_without_groups(sample, reasons), reasons)
    else:
        which, target, u, values, axes = _search(sample, reasons)
        theta, directions = as_parameters(target, which, u[which], axes.directions[which])
        sds, covariance = model.parameters.sds, np.tile(np.eye(u.shape[1]), (which.size, 1, 1))
        is_singular = (theta[:, sds] < _ZERO * np.linalg.norm(directions[:, sds], axis=2)).any(axis=1)
        flat, reaches, least = axes.flat[which], np.zeros(directions.shape), np.zeros(theta.shape)
        found = Maxima(which, theta, values[which], directions, covariance, flat, reaches, least, is_singular)
        if is_singular.any():
            _put_on_bound(found, target, u[which])
        yield found


def _errors(sample: Sample, found: Maxima, se: str | None) -> tuple[Floats, Floats, Floats, Freedom | None]:
    """The covariance in units of the directions, the matrix from a score to those units, and the degrees of freedom:
    the fits', and any by quantity.

    A gaussian model without groups gets least squares' sigma, which is written to theta.
    """
    model, which, theta, flat = sample.model, found.which, found.theta, found.flat
    n, directions = sample.n_used[which], found.directions * ~flat[:, None]
    bread = found.covariance @ directions.transpose(0, 2, 1) if model.groups else directions.transpose(0, 2, 1)
    ranks = model.parameters.coefficients - (flat.sum(axis=1) - _empty_categories(sample)[which].sum(axis=1))
    is_classical = model.family.is_normal and not model.groups
    df = n - ranks if is_classical else np.full(which.size, np.inf)
    unbiased = (n / df if is_classical else np.ones(which.size))[:, None, None]
    freedom: Freedom | None = None
    if se in (None, "model") and not model.is_weighted:
        covariance = unbiased * found.covariance
        if found.changes is not None:
            freedom = Satterthwaite(np.zeros((sample.replicates, *found.changes.shape[1:])))
            freedom.changes[which] = found.changes
    else:
        variance, df = score_variance(sample, which, theta, ranks)
        covariance = bread @ variance @ bread.transpose(0, 2, 1)
    if is_cr2(se) and which.size:
        covariance, freedom = bias_reduced(sample, which, theta, directions, covariance, unbiased[:, 0, 0])
    theta[:, model.parameters.auxiliary] *= np.sqrt(unbiased[:, 0])
    return covariance, bread * unbiased, df, freedom


def _delta_points(sample: Sample, found: Maxima) -> Floats:
    """The 2d + 1 points of each fit, as `Fits` describes them. The steps are taken on the centred scale."""
    (count, d), steps = found.theta.shape, STEP * found.directions
    ups = steps + found.reaches
    points = found.theta[:, :, None] + np.concatenate([np.zeros((count, d, 1)), ups, -steps], axis=2)
    points = np.ascontiguousarray(points.transpose(1, 0, 2)).reshape(d, -1)
    return sample.model.parameters.uncentre(points, sample.means[found.which], np.arange(count + 1) * (2 * d + 1))


def maximise(sample: Sample, options: EngineOptions) -> Fits:
    model, count, d = sample.model, sample.replicates, len(sample.model.names)
    reasons = _obstacles(sample)
    found = Maxima.join(list(_maxima(sample, options.reml, reasons)), d)
    which, df = found.which, np.full(count, np.inf)
    covariance, bread = np.zeros((2, count, d, d))
    covariance[which], bread[which], df[which], freedom = _errors(sample, found, options.se)
    sound = np.isfinite(covariance[which]).all(axis=(1, 2)) & (df[which] > 0)
    if not sound.all():
        reasons |= dict.fromkeys(which[~sound].tolist(), "robust errors need two or more rows or clusters to compare")
        df[which[~sound]], found = np.inf, found.only(sound)
    which, ok, flat = found.which, np.zeros(count, bool), np.zeros((count, d), bool)
    ok[which], flat[which] = True, found.flat
    variances = np.einsum("rjj->rj", covariance)
    variances[which] = np.where(found.reaches.any(axis=1), (2 * STEP / CRITICAL) ** 2, variances[which])
    variances[flat] = np.inf

    records, empty = blank_records(count, "mle"), _empty_categories(sample)
    records["log_likelihood"][which] = found.values
    least = None
    if model.groups:
        least = np.zeros((count, d))
        least[which] = found.least_errors
        records["singular"] = np.full(count, np.nan)
        records["singular"][which] = found.is_singular
    for r, text in reasons.items():
        records["status"][r], records["reason"][r] = "failed", text
    if (partial := np.flatnonzero(flat.any(axis=1))).size:
        records["warning"] = np.full(count, "", object)
        records["warning"][partial] = [_warning(sample, empty[r], r) for r in partial.tolist()]
    points = _delta_points(sample, found)
    starts = np.concatenate([[0], np.cumsum(ok)]) * (2 * d + 1)
    held = _aliased(sample).sum(axis=1)
    is_separated = ok & (flat.sum(axis=1) - empty.sum(axis=1) > held)
    weights = np.full(points.shape[1], 1 / (2 * d + 1))
    return Fits(points, weights, starts, records, covariance, df, bread, is_separated, held > 0, freedom, least)
