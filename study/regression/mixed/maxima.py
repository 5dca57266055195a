"""From the peaks of a marginal likelihood to estimates of the SDs and correlations, or to the cause of a failure."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from study.errors import StudyError
from study.jit.vectors import Floats, Integers
from study.regression.mixed.coordinates import Coordinates
from study.regression.mixed.search import Peaks, Search
from study.regression.mixed.structure import Structure

Problem = TypeVar("Problem", bound=tuple)  # whose first field is its Structure

CRITICAL = 1.96  # how many standard errors a parameter's `reaches` stand for

RAY = CRITICAL * np.array([0, 0.05, 0.2, 0.5, 1, 1.8, 4, 20])  # in standard errors
_TURN = np.cos(np.pi * np.array([0, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1]))  # multiples of correlations
_BATCH = 500_000  # entries and rows of the replicates that are searched together
_SPOKES = 32  # pairs of opposite points on the edge of a region
_ON_BOUND = 1 - 1e-12

_NOT_IDENTIFIED = (
    "the model is not identified: the likelihood is flat as {} change. Drop a group term that repeats another or a "
    "predictor, or a slope that does not vary within its groups"
)
_NO_MAXIMUM = "the search found no maximum of the likelihood; drop a slope or a group term, or use a Bayesian engine"


class Maxima(NamedTuple):
    """The estimates of the replicates `which`, on the centred scale, with their errors as `Fits` holds them."""

    which: Integers
    theta: Floats  # (M, d)
    values: Floats  # (M,): the log-likelihood
    directions: Floats  # (M, d, d), one a column
    covariance: Floats  # (M, d, d), in units of those
    flat: NDArray[np.bool_]  # (M, d)
    reaches: Floats  # (M, d, d): for a direction that leads off a bound, the way to its 95% limit
    least_errors: Floats  # (M, d): as in `Fits`
    is_singular: NDArray[np.bool_]  # (M,): some term's covariance is not of full rank
    changes: Floats | None = None  # as in `Satterthwaite`

    @classmethod
    def join(cls, parts: list["Maxima"], d: int) -> "Maxima":
        if len(parts) == 1:
            return parts[0]
        if not parts:
            vectors, matrices = np.empty((0, d)), np.empty((0, d, d))
            none = np.empty(0)
            parts = [cls(np.arange(0), vectors, none, matrices, matrices, vectors > 0, matrices, vectors, none > 0)]
        return cls._make(None if own[0] is None else np.concatenate(own) for own in zip(*parts, strict=True))

    def only(self, kept: NDArray[np.bool_]) -> "Maxima":
        return Maxima._make(None if own is None else np.asarray(own)[kept] for own in self)


def batches(
    which: Integers, problem_of: Callable[[int], Problem], reasons: dict[int, str]
) -> Iterator[tuple[Integers, list[Problem]]]:
    """As many replicates' problems at a time as take little memory. One that raises a StudyError joins `reasons`."""
    found: dict[int, Problem] = {}
    size = 0
    for r in which.tolist():
        try:
            found[r] = problem_of(r)
        except StudyError as error:
            reasons[r] = str(error)
        else:
            structure: Structure = found[r][0]
            size += structure.rows.size + len(structure.nodes)
        if found and (size > _BATCH or r == which[-1]):
            yield np.array(list(found)), list(found.values())
            found, size = {}, 0


def irregular(search: Search, peaks: Peaks) -> dict[int, str]:
    """Why some of the searches did not end at a maximum that is the only one nearby."""
    reasons = dict.fromkeys(np.flatnonzero(~peaks.is_settled).tolist(), _NO_MAXIMUM)
    which, f = np.flatnonzero(peaks.is_settled), search.fixed
    curvature = -peaks.hessians[which]
    if f:
        is_curved = np.linalg.eigvalsh(curvature[:, :f, :f])[:, 0] > 1e-12
        reasons |= dict.fromkeys(which[~is_curved].tolist(), _NO_MAXIMUM)
        which, curvature = which[is_curved], curvature[is_curved]
        curvature = curvature[:, f:, f:] - curvature[:, f:, :f] @ np.linalg.solve(
            curvature[:, :f, :f], curvature[:, :f, f:]
        )
    scales = np.maximum(search.coordinates.scales(peaks.stencil[which, f:, 0]), 1)
    values, vectors = np.linalg.eigh(curvature * scales[:, :, None] * scales[:, None])
    for m in np.flatnonzero(values[:, 0] < np.minimum(1e-5 + 1e-7 * values[:, -1], 1e-2)).tolist():
        moves = abs(vectors[m, :, 0])
        names = [name for name, own in zip(search.coordinates.names, moves, strict=True) if own > 0.1 * moves.max()]
        reasons[int(which[m])] = _NOT_IDENTIFIED.format(", ".join(names)) if values[m, 0] > -1e-2 else _NO_MAXIMUM
    return reasons


class Spreads(NamedTuple):
    """The SDs and correlations (M, v), with a root (M, v, v) of their covariance, and as in `Maxima`.

    The root's columns are their directions: a step in one parameter alone may make a singular covariance impossible.
    """

    estimates: Floats
    roots: Floats
    reaches: Floats
    least_errors: Floats
    is_singular: NDArray[np.bool_]


def _extremes(search: Search, which: Integers, points: Floats, roots: Floats, mixing: Floats) -> Floats:
    """The SDs and correlations (2, M, v, N) at points that span two 95% regions about singular maxima (M, k).

    There is one on each side of each coordinate, on the line along which the others follow it best; the same, moved to
    the limits of the diagonal entries that are 0; and one for each term where its correlations alone have turned.
    For a correlation the likelihood ratio is too lenient with few groups, so the second has Student's radius.
    """
    from scipy.special import stdtrit

    coordinates, f, size = search.coordinates, search.fixed, search.coordinates.terms.size
    rays = roots @ standardised(roots[:, f:])[1].transpose(0, 2, 1)
    lines = points[:, :, None, None] + np.concatenate([rays, -rays], axis=2)[..., None] * RAY
    terms, width = coordinates.terms[coordinates.entries[0]], lines.shape[2]
    turning = np.unique(terms[size:])
    turns = np.tile(points[:, :, None, None], (1, 1, turning.size, _TURN.size))
    for place, term in enumerate(turning):
        turns[:, f:, place] = coordinates.turned(points[:, f:], np.where(terms[size:, None] == term, _TURN, 1))
    radii = stdtrit(search.groups[which][:, np.r_[terms, terms, turning]] - 1.0, 0.975)
    criticals = np.array([np.full(radii.shape, CRITICAL), radii])
    is_lost = (points[:, f : f + size] == 0) @ (coordinates.terms[:, None] == np.r_[terms, terms, turning])
    centre, found = points[:, f:, None], []
    for limits in search.limits(which, np.concatenate([lines, turns], axis=2), is_lost, criticals)[:, :, f:]:
        moves, is_zero = limits[..., :width] - centre, centre.transpose(0, 2, 1) == 0
        inwards = (moves[..., :size] * is_zero[..., :size]).sum(axis=2, keepdims=True)
        corners = centre + moves * ~np.tile(is_zero, 2) + inwards
        found.append(coordinates.spreads(mixing, np.concatenate([limits, corners], axis=2)))
    return np.array(found)


def _correlation_distances(
    coordinates: Coordinates, points: Floats, roots: Floats, mixing: Floats, estimates: Floats
) -> Floats:
    """How far correlations (M, C) move on the edge of their term's 95% Wald region about points (M, v), whose
    covariance has the roots (M, v, k). They are far from linear there if an SD is uncertain or a slope is not centred.

    Limits that stay inside ±1 are found on Fisher's scale, which allows for a part of that.
    """
    terms = coordinates.terms[coordinates.entries[0]]
    is_shared, spokes = terms[:, None] == terms, np.random.default_rng(0).standard_normal((terms.size, _SPOKES))
    spokes *= CRITICAL / np.sqrt(is_shared @ spokes**2)
    moves = np.linalg.cholesky(roots @ roots.transpose(0, 2, 1) * is_shared) @ np.hstack([spokes, -spokes])
    edge = coordinates.spreads(mixing, points[..., None] + moves)[:, coordinates.terms.size :]
    centre = estimates[..., None]
    plain = abs(edge - centre)
    with np.errstate(all="ignore"):
        linked = np.fmin(plain, abs(np.arctanh(edge) - np.arctanh(centre)) * (1 - centre**2)).max(axis=2)
    return np.where(abs(estimates) + plain.max(axis=2) < 1, linked, plain.max(axis=2))


def spreads_at(search: Search, which: Integers, peaks: Peaks, roots: Floats, mixing: Floats, units: Floats) -> Spreads:
    """For the regular `peaks` of the searches `which`, with their `covariance_roots`, given T (M, K, K) and the SDs'
    unit on the stencil (M, N).

    Where a term is singular, derivatives miss the way back from the bound, so each column that Λ̃ has lost is grown to
    the likelihood's own limit. All the term's parameters move together on that way, and so the variance at given
    values of the slopes does not depend on their origin. Each parameter's own error is made to reach its furthest
    limit. A correlation may be anything if an SD's limits reach 0, and is given as 0 if that SD is.
    """
    coordinates, f, size = search.coordinates, search.fixed, search.coordinates.terms.size
    values = coordinates.spreads(mixing, peaks.stencil[:, f:])
    values[:, :size] *= units[:, None]
    estimates, distances = values[..., 0].copy(), np.zeros(values.shape[:2])
    is_zero, is_whole = estimates[:, :size] == 0, abs(estimates[:, size:]) > _ON_BOUND
    is_void = is_zero[:, coordinates.entries[:, size:]].any(axis=1)
    estimates[:, size:] = np.where(is_whole, np.sign(estimates[:, size:]), estimates[:, size:])
    on_bound = np.hstack([is_zero, is_void | is_whole])
    is_gone = peaks.stencil[:, f : f + size, 0] == 0
    is_lost, reaches = is_gone @ coordinates.ties, np.zeros((*estimates.shape, estimates.shape[1]))
    reaches[:, size:, size:] = (is_void & is_gone[:, coordinates.entries[1, size:]])[:, None] * np.eye(is_void.shape[1])
    if (some := np.flatnonzero(is_lost.any(axis=1))).size:
        far = _extremes(search, which[some], peaks.stencil[some, :, 0], roots[some], mixing[some])
        far[:, :, :size] *= units[some, :1, None]
        moves = (far - estimates[some, :, None]) * is_lost[some, :, None]
        distances[some] = abs(np.concatenate([moves[0, :, :size], moves[1, :, size:]], axis=1)).max(axis=2)
        reaches[some, :, :size] = moves[0, ..., :size] * is_gone[some, None] * coordinates.ties.T
    delta = peaks.derivatives(values) * ~on_bound[..., None] @ roots[..., f:]
    if is_void.size:
        may_vanish = estimates <= np.maximum(CRITICAL * standardised(delta)[0], distances)
        edge = _correlation_distances(coordinates, peaks.stencil[:, f:, 0], roots[:, f:], mixing, estimates[:, size:])
        is_open = may_vanish[:, coordinates.entries[:, size:]].any(axis=1)
        distances[:, size:] = np.where(is_open, 2, np.maximum(distances[:, size:], edge))
    return Spreads(estimates, delta, reaches, distances / CRITICAL, is_lost.any(axis=1))


def standardised(roots: Floats) -> tuple[Floats, Floats]:
    """Parameters' standard errors (M, j), from a root (M, j, k) of their covariance, and the root in those units."""
    errors = np.sqrt((roots * roots).sum(axis=2))
    return errors, roots / np.where(errors > 0, errors, 1)[..., None]


def covariance_roots(peaks: Peaks) -> Floats:
    """Upper triangular roots (M, k, k) of the coordinates' covariances."""
    return np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(-peaks.hessians)).transpose(0, 2, 1))
