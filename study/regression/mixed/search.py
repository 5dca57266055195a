"""The maximum of a marginal likelihood, for a batch of replicates in step.

An objective gives exact gradients in lanes, so one or two calls give a Hessian by differences. A point has any f
coordinates of the fixed parameters, and then the v of `Coordinates`: k in all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.jit.lanes import LANES
from study.jit.vectors import Floats, Integers
from study.regression.mixed.coordinates import Coordinates

# From points (k, LANES) to the value, the gradient and any more (1 + k + …, LANES), or else to a rough value.
Objective = Callable[[Floats, bool], Floats]

_STEPS = 200
_FORWARD, _CENTRAL = 1e-5, 1e-4  # the steps of differences, in each coordinate's scale
_RADIUS = 0.7  # the longest step, likewise
_SETTLED, _NEARLY = 1e-9, 1e-4  # squared standard errors to go: the aim, and what will do if rounding is in the way
_IN_SIGHT = 0.01  # likewise
_BETTER = 1e-6  # in the log-likelihood


class Peaks(NamedTuple):
    """Where M searches ended, with a stencil of N = 2k + 1 points: the end, a step up each coordinate, and one down."""

    stencil: Floats  # (M, k, N)
    outputs: Floats  # (M, 1 + k + …, N): the objective's there
    hessians: Floats  # (M, k, k)
    is_settled: NDArray[np.bool_]

    def only(self, which: Integers) -> "Peaks":
        return Peaks._make(each[which] for each in self)

    def derivatives(self, values: Floats) -> Floats:
        """The derivatives (M, ·, k) of values (M, ·, N) on the stencil."""
        size = self.stencil.shape[1]
        widths = np.einsum("rjj->rj", self.stencil[..., 1 : size + 1] - self.stencil[..., size + 1 :])
        return (values[..., 1 : size + 1] - values[..., size + 1 :]) / widths[:, None]


@dataclass(frozen=True)
class Search:
    """`held` (R, f) marks the fixed coordinates that the objectives ignore. `trials` (LANES,) are multiples of the
    identity for Λ̃, from the best of which the search starts. `groups` (R, T) counts each term's."""

    objectives: Sequence[Objective]
    coordinates: Coordinates
    held: NDArray[np.bool_]
    trials: Floats
    groups: Integers

    @property
    def fixed(self) -> int:
        return self.held.shape[1]

    def evaluate(self, which: Integers, points: Floats, is_rough: bool = False) -> Floats:
        """The objectives `which` (M, 1 + k + …, N) at their points (M, k, N)."""
        count, size, width = points.shape
        padded = points.take(np.arange(width + -width % LANES), axis=2, mode="clip").reshape(count, size, -1, LANES)
        chunks = np.ascontiguousarray(padded.transpose(0, 2, 1, 3))
        pairs = zip(which.tolist(), chunks, strict=True)
        found = np.array([[self.objectives[r](chunk, is_rough) for chunk in own] for r, own in pairs])
        return found.transpose(0, 2, 1, 3).reshape(count, found.shape[2], -1)[..., :width]

    def _scales(self, points: Floats) -> Floats:
        fixed, spreads = np.hsplit(points, [self.fixed])
        return np.hstack([np.maximum(abs(fixed), 1), self.coordinates.scales(spreads)])

    def _symmetric(self, which: Integers, hessians: Floats) -> Floats:
        hessians = (hessians + hessians.transpose(0, 2, 1)) / 2
        m, j = np.nonzero(self.held[which])
        hessians[m, j, j] = -1
        return hessians

    def climb(self, which: Integers, starts: Floats, rivals: Floats) -> tuple[Floats, Floats, Floats]:
        """Newton's method in a trust region. Returns the points (M, k), their values, and the squared distances to go.

        A step is taken along each of the Hessian's axes. Where that curves upwards, as at a saddle, it is the longest.
        A search gives up when its top is in sight, and is no higher than its rival's (M,).
        """
        count, size = starts.shape
        points, trials, going = starts.copy(), starts.copy(), np.arange(count)
        best, gains, radii = np.full(count, -np.inf), np.full(count, np.inf), np.full(count, _RADIUS)
        axes, newton = np.zeros((count, size, size)), np.zeros((count, size))
        for _ in range(_STEPS):
            scales = self._scales(trials[going])
            stencil = trials[going, :, None] + _FORWARD * scales[:, :, None] * np.eye(size, size + 1, 1)
            found = self.evaluate(which[going], stencil)[:, : size + 1]
            values, slopes = found[:, 0, 0], found[:, 1:] * scales[:, :, None]
            is_better = np.isfinite(found).all(axis=(1, 2)) & (values >= best[going] - 1e-12 * abs(values))
            moved, stayed, slopes = going[is_better], going[~is_better], slopes[is_better]
            points[moved], best[moved] = trials[moved], values[is_better]
            hessians = self._symmetric(which[moved], (slopes[..., 1:] - slopes[..., :1]) / _FORWARD)
            curvatures, vectors = np.linalg.eigh(-hessians)
            along = (vectors.transpose(0, 2, 1) @ slopes[..., :1].copy())[..., 0]
            is_saddle = curvatures < -1e-6 - 1e-4 * abs(curvatures[:, -1:])
            newton[moved] = np.where(is_saddle, np.copysign(np.inf, along), along / np.maximum(abs(curvatures), 1e-8))
            axes[moved] = vectors * scales[is_better, :, None]
            gains[moved] = np.where(is_saddle, np.inf, along * newton[moved]).sum(axis=1)
            radii[moved] = np.minimum(2 * radii[moved], _RADIUS)
            radii[stayed] = np.minimum(radii[stayed], abs(newton[stayed]).max(axis=1)) / 4
            steps = newton[going].clip(-radii[going, None], radii[going, None])
            trials[going] = points[going] + (axes[going] @ steps[..., None])[..., 0]
            is_beaten = (gains < _IN_SIGHT) & (best + gains / 4 < rivals)
            going = going[((gains > _SETTLED) & (radii > 1e-7) & ~is_beaten)[going]]
            if not going.size:
                break
        return np.where(gains[:, None] > _SETTLED, points, trials), best, gains

    def _first_starts(self, which: Integers) -> Floats:
        line = np.concatenate([np.zeros(self.fixed), self.coordinates.identity])[:, None] * self.trials
        values = self.evaluate(which, np.broadcast_to(line, (which.size, *line.shape)), is_rough=True)[:, 0]
        return line.T[np.nan_to_num(values, nan=-np.inf).argmax(axis=1)]

    def peaks(self) -> Peaks:
        """A maximum on a bound may hide a higher one inside, so a second search then comes from far on that side."""
        which, f = np.arange(len(self.objectives)), self.fixed
        points, values, gains = self.climb(which, self._first_starts(which), np.full(which.size, -np.inf))
        is_singular = (self.coordinates.snapped(points[:, f:]) == 0).any(axis=1)
        if (again := np.flatnonzero(is_singular | (gains > _NEARLY))).size:
            far = np.tile(self.trials[-2] * self.coordinates.identity, (again.size, 1))
            rivals = np.where(gains > _NEARLY, -np.inf, values)[again]
            ends, heights, rest = self.climb(again, np.hstack([points[again, :f], far]), rivals)
            is_higher = heights > np.maximum(rivals + _BETTER, values[again] - _BETTER)
            points[again[is_higher]], gains[again[is_higher]] = ends[is_higher], rest[is_higher]
        points[:, f:] = self.coordinates.snapped(points[:, f:])
        size = points.shape[1]
        steps = _CENTRAL * np.hstack([np.zeros((size, 1)), np.eye(size), -np.eye(size)])
        stencil = points[:, :, None] + self._scales(points)[:, :, None] * steps
        outputs = self.evaluate(which, stencil)
        peaks = Peaks(stencil, outputs, np.empty(0), (gains < _NEARLY) & np.isfinite(outputs).all(axis=(1, 2)))
        return peaks._replace(hessians=self._symmetric(which, peaks.derivatives(outputs[:, 1 : size + 1])))

    def limits(self, which: Integers, paths: Floats, wanted: NDArray[np.bool_], criticals: Floats) -> Floats:
        """The points (L, M, k, P) on paths (M, k, P, LANES) from the maxima at which the log-likelihood has first
        fallen by criticals² / 2 (L, M, P), or else their ends. Paths that are not `wanted` (M, P) give their starts."""
        (m, path), values = np.nonzero(wanted), np.full((*wanted.shape, LANES), np.nan)
        values[m, path] = self.evaluate(which[m], paths[m, :, path], is_rough=True)[:, 0]
        drops = np.nan_to_num(values[..., :1] - values, nan=np.inf).clip(0, 1e6)
        distances = np.sqrt(2 * np.maximum.accumulate(drops, axis=2))
        shares = ((criticals[..., None] - distances[..., :-1]) / np.maximum(np.diff(distances), 1e-100)).clip(0, 1)
        return paths[..., 0] + (np.diff(paths) * (shares * wanted[..., None])[:, :, None]).sum(axis=4)
