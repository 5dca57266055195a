"""Generalised linear mixed models by Laplace's method, which puts a normal about the effects' conditional mode û:

    log-likelihood ≈ Σ log p(yᵢ | ηᵢ) − |û|² / 2 − log |ΛᵀZᵀWZΛ + I| / 2,

where W is each row's observed curvature in η. The search starts from the model without group terms (its maximum or, if
the family has peaks, its posterior mode), in whose directions it measures the fixed parameters. Those that are flat
there, as under separation, are flat here too, and are held.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from study import limits
from study.errors import StudyError
from study.inference.likelihood import Hazard
from study.inference.maximum import Axes, as_parameters, why_unbounded
from study.inference.space import pull_back_gradients
from study.inference.target import Target
from study.jit.lanes import LANES
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.rows import WEIGHT, X
from study.regression.mixed.coordinates import Coordinates
from study.regression.mixed.factor import invert, log_determinant, root_gradient, solve
from study.regression.mixed.maxima import Maxima, batches, covariance_roots, irregular, spreads_at
from study.regression.mixed.mode import Mode, find_mode
from study.regression.mixed.products import outer_sums, row_variances, times_roots, to_effects, to_rows
from study.regression.mixed.rows import CROSS_A, CURVATURE, SLOPE, Rows, rows_of
from study.regression.mixed.search import Peaks, Search
from study.regression.mixed.structure import Grouping, Structure
from study.regression.model import Model
from study.regression.sample import Sample

_TRIALS = np.array([0.03, 0.1, 0.2, 0.4, 0.7, 1, 1.5, 2.5])
_NUDGE = 1e-4  # of η, for the third derivatives
_HUGE = 10.0  # an SD on the scale of a chance's link: nearly every group's outcomes are then all alike
_STILL_GOING = 0.02  # a last Newton step, in the standard errors of the start

TOO_ALIKE = "outcomes hardly vary within groups, so {} is too large to estimate; use a Bayesian engine"


def gradients(structure: Structure, rows: Rows, theta: Floats, roots: Floats, mode: Mode, nudge: float) -> tuple:
    """The approximation's derivatives by theta (f, LANES) and by Λ (K, K, LANES).

    The determinant changes with each row's curvature, by its variance h = zᵀΛM⁻¹Λᵀz. It also changes through û, which
    moves so as to keep its own gradient at 0; the adjoint a = M⁻¹ΛᵀZᵀ(−h W′ / 2) allows for that. With s = ZΛa, a row
    thus counts as ℓ + s ℓ′ + h ℓ″ / 2.
    """
    inverse = invert(structure, mode.factor, np.empty(0))
    by_eta, by_theta = row_variances(structure, roots, inverse), np.zeros(theta.shape)
    parts, alone = [(own, part, part.at(theta)) for own, part in rows.parts], CROSS_A + rows.inputs
    for own, part, derivatives in parts:
        up, down = (derivatives(mode.eta[own] + step, alone)[1][CURVATURE:] for step in (nudge, -nudge))
        bends = (up - down) * (by_eta[own] / (4 * nudge))
        by_eta[own] = -bends[0]
        by_theta += part.by_slot(bends[1:], len(theta))
    adjoint = solve(structure, mode.factor, times_roots(structure, roots, to_effects(structure, by_eta), True))
    shifts = to_rows(structure, times_roots(structure, roots, adjoint, False))
    for own, part, derivatives in parts:
        found = derivatives(mode.eta[own], alone + rows.inputs)[1]
        by_eta[own] += found[SLOPE] - shifts[own] * found[CURVATURE]
        by_theta += part.by_slot(found[alone:] + shifts[own] * found[CROSS_A:alone], len(theta))
    by_theta[rows.slopes] = rows.rows[X:] @ by_eta
    by_roots = outer_sums(structure, to_effects(structure, by_eta), mode.u)
    by_roots += outer_sums(structure, to_effects(structure, mode.derivatives[SLOPE]), adjoint)
    return by_theta, by_roots - root_gradient(structure, mode.products, roots, inverse) / 2


class _Problem(NamedTuple):
    structure: Structure
    mixing: Floats
    unit: float  # of η


@dataclass
class _Objective:
    """Replicate r's, whose fixed coordinates c stand for the point origin + axes c of the `plain` target."""

    problem: _Problem
    coordinates: Coordinates
    rows: Rows
    plain: Target
    r: int
    origin: Floats
    axes: Floats
    start: Floats | None = None  # the last mode

    def __call__(self, points: Floats, is_rough: bool) -> Floats:
        (structure, _, unit), f = self.problem, self.origin.size
        u = self.origin[:, None] + self.axes @ points[:f]
        theta = self.plain.parameters(np.full(LANES, self.r), u.T.copy()).T
        roots = self.coordinates.roots(unit * points[f:])
        within = 1e-3 if is_rough else 1e-10
        mode = find_mode(structure, self.rows, theta, roots, self.start, within)
        if self.start is not None and np.isinf(mode.value[0]):
            mode = find_mode(structure, self.rows, theta, roots, None, within)
        value = mode.value - log_determinant(structure, mode.factor) / 2
        if is_rough:
            return value[None]
        self.start = mode.u[:, :1].repeat(LANES, axis=1) if np.isfinite(value[0]) else None
        by_theta, by_roots = gradients(structure, self.rows, theta, roots, mode, _NUDGE * unit)
        pull_back_gradients(u, self.plain.space, self.plain.anchors[self.r], 0.0, by_theta)
        return np.vstack([value, self.axes.T @ by_theta, unit * by_roots[tuple(self.coordinates.entries)]])


def _runaways(model: Model, theta: Floats, points: Floats, coordinates: Coordinates) -> dict[int, str]:
    """The searches that ended with the auxiliary parameter or an SD on its way to infinity, and why."""
    reasons, own = {}, model.family.auxiliary
    if (model.family.has_categories or model.family.has_trials) and not model.link.is_identity:
        for m, j in zip(*np.nonzero(abs(points) > _HUGE), strict=True):
            reasons[int(m)] = TOO_ALIKE.format(coordinates.names[coordinates.entries[0, j]])
    if own and own.runs_off_at > -np.inf:
        is_far = (theta[:, model.parameters.auxiliary] > own.runs_off_at).any(axis=1)
        reasons |= dict.fromkeys(np.flatnonzero(is_far).tolist(), own.no_maximum)
    return reasons


def _unbounded(plain: Target, peaks: Peaks, axes: Floats, errors: Floats) -> dict[int, str]:
    """The searches whose steps stay long while their gain vanishes, as where `nu` runs to infinity. Their coordinates
    have the `axes` (M, f, f), and their starts had the standard `errors` (M, f)."""
    which, f = np.flatnonzero(peaks.is_settled), errors.shape[1]
    steps = np.linalg.pinv(-peaks.hessians[which, :f, :f], 0) @ peaks.outputs[which, 1 : f + 1, :1]
    moves = zip(which.tolist(), (axes[which] @ steps)[..., 0] / errors[which], strict=True)
    return {m: why_unbounded(plain, move) for m, move in moves if abs(move).max() > _STILL_GOING}


def laplace_maxima(
    sample: Sample, grouping: Grouping, which: Integers, plain: Target, u: Floats, axes: Axes, reasons: dict[int, str]
) -> Iterator[Maxima]:
    """For the replicates `which`, a batch at a time, given the starts u (R, f) in the `plain` target, which has no
    group terms, and their axes. Failures join `reasons`."""
    model, f = sample.model, u.shape[1]
    coordinates, groups = Coordinates(model.groups), grouping.counts.T
    sizes = np.sqrt(sample.n_used)
    scaled = axes.directions * ~axes.flat[:, None] * sizes[:, None, None]

    def problem_of(r: int) -> _Problem:
        weights = sample.rows[WEIGHT, grouping.starts[r] : grouping.starts[r + 1]]
        if weights.size > limits.LAPLACE_ROWS:
            raise StudyError(
                f"Laplace's method takes at most {limits.LAPLACE_ROWS:,} rows; count equal rows with frequencies"
            )
        unit = sample.regression.outcome_spread[r] if model.link.is_identity else 1.0
        return _Problem(*coordinates.structure(grouping, r, weights, np.empty((0, weights.size))), unit)

    for some, problems in batches(which, problem_of, reasons):
        objectives = [
            _Objective(problem, coordinates, rows_of(sample, r), plain, r, u[r], scaled[r])
            for r, problem in zip(some.tolist(), problems, strict=True)
        ]
        search = Search(objectives, coordinates, axes.flat[some], _TRIALS, groups[some])
        peaks = search.peaks()
        ends = u[some] + (scaled[some] @ peaks.stencil[:, :f, :1].copy())[..., 0]
        theta, directions = as_parameters(plain, some, ends, axes.directions[some])
        failures = irregular(search, peaks)
        if plain.hazard == Hazard.PEAKS:
            failures |= _unbounded(plain, peaks, scaled[some], np.linalg.norm(axes.directions[some], axis=2))
        failures |= _runaways(model, theta, peaks.stencil[:, f:, 0], coordinates)
        reasons |= {int(some[m]): why for m, why in failures.items()}
        if not (ok := np.delete(np.arange(some.size), list(failures))).size:
            continue
        peaks, own = peaks.only(ok), some[ok]
        mixing, units = (np.array([problems[m][k] for m in ok]) for k in (1, 2))
        roots = covariance_roots(peaks)
        spreads = spreads_at(search, ok, peaks, roots, mixing, units[:, None])
        v = spreads.estimates.shape[1]
        sources = np.where(spreads.reaches.any(axis=1), 0, 1)[..., None] * np.eye(v, f + v, f)
        sources = np.concatenate([roots[:, :f] * (~axes.flat[own] * sizes[own, None])[..., None], sources], axis=1)
        whole = np.zeros(sources.shape)
        whole[:, :f, :f], whole[:, f:, f:] = directions[ok], spreads.roots
        yield Maxima(
            own,
            np.hstack([theta[ok], spreads.estimates]),
            peaks.outputs[:, 0, 0],
            whole,
            sources @ sources.transpose(0, 2, 1),
            np.pad(axes.flat[own], ((0, 0), (0, v))),
            np.pad(spreads.reaches, ((0, 0), (f, 0), (f, 0))),
            np.pad(spreads.least_errors, ((0, 0), (f, 0))),
            spreads.is_singular,
        )
