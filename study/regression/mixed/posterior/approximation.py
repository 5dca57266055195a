"""Where to expand the likelihood, and the normal that the expansion gives to the outer coordinates."""

from typing import NamedTuple

import numpy as np

from study.inference.space import CUBE, CUBE_BELOW, FREE
from study.jit.lanes import LANES
from study.jit.vectors import Floats, Integers
from study.regression.mixed.posterior.joint import Joint
from study.regression.mixed.posterior.quadratic import Quadratic, expand, positive
from study.regression.mixed.products import times_roots, to_rows
from study.regression.mixed.rows import CompiledRows, rows_of
from study.regression.mixed.structure import Structure

_PASSES, _NEAR_PASSES = 40, 5
_FULL_STEPS = 2  # a compiled model's later ones are halved, or its location and a small scale may swing ever wider
_LEVEL = 0.3  # in the logarithm of a variance
_TOLERANCE = 0.1  # of a step's squared length, in posterior SDs; the weights mend the rest
_DIFFERENCE = 2e-3
_LENGTHS = np.array([2.0, 1.4, 1.0, 0.7, 0.4, 0.15, 0.03, 0.0])  # of a Newton step, which are tried at once


class Approximation(NamedTuple):
    quadratic: Quadratic
    mode: Floats  # (h,), of the outer coordinates
    root: Floats  # (h, h), of their covariance
    inner_sds: Floats  # given them
    looseness: Floats  # (q,): each effect's SD on the scale of η, as far as the data and not its prior set that
    shifts: Floats  # (n,), as `expand` takes them
    spreads: Floats

    def levels(self, sds: Floats) -> Floats:
        """How far (N,) SDs (K, N) lie from the mode's, in steps over which the quadratic is worth making anew.

        Larger SDs let loose effects move to where the likelihood is flatter. Firm ones stay, and count for little.
        """
        quadratic = self.quadratic
        own = quadratic.joint.at(quadratic.points(self.mode[:, None]), np.zeros(1))[0][quadratic.joint.target.group_sds]
        shares = np.bincount(_places(quadratic.structure), self.looseness**4) + 1e-300
        return np.log(shares / shares.sum() @ (sds / own) ** 2) * min(self.looseness.max() ** 2, 1) / _LEVEL


def _units(joint: Joint, u: Floats) -> Floats:
    """A long step (d,) in each coordinate that is bent."""
    kinds = joint.target.space.kinds
    return np.where((kinds == CUBE) | (kinds == CUBE_BELOW), 0.45 * abs(u), 1.0)


def _climb(quadratic: Quadratic, u: Floats) -> tuple[Floats, Floats, float]:
    """A Newton step in the outer coordinates, by differences: the new ones, their covariance's root, and the gain."""
    outer, units = u[quadratic.outer], _units(quadratic.joint, u)[quadratic.outer]
    h, steps = outer.size, np.diag(_DIFFERENCE * units)
    j, k = np.triu_indices(h, 1)
    values = quadratic.marginal(
        outer[:, None] + np.hstack([np.zeros((h, 1)), steps, -steps, steps[:, j] + steps[:, k]])
    )
    up, down, both = np.split(values[1:] - values[0], [h, 2 * h])
    curvature = np.diag(-up - down)
    curvature[j, k] = curvature[k, j] = up[j] + up[k] - both
    curvature = positive(curvature / _DIFFERENCE**2, 1e-8) + 1e-2 * np.eye(h)
    step = np.linalg.solve(curvature, (up - down) / (2 * _DIFFERENCE))
    gain = float(step @ curvature @ step)
    trials = outer[:, None] + (units * step / max(abs(step).max(), 1.0))[:, None] * _LENGTHS
    best = quadratic.marginal(trials).argmax() if gain > _TOLERANCE else 2
    return trials[:, best], units[:, None] * np.linalg.cholesky(np.linalg.inv(curvature)), gain


def _places(structure: Structure) -> Integers:
    """Each effect's place among the K (q,)."""
    owners = structure.owners[: structure.effects]
    return structure.offsets[owners] + np.arange(owners.size) - structure.firsts[owners]


def approximate(
    joint: Joint, structure: Structure, rng: np.random.Generator, near: tuple[Approximation, Floats] | None = None
) -> Approximation | None:
    """Alternates a step in the outer coordinates with one in the rest. None if it meets a point that is impossible.

    The structure's border has a column for each inner coordinate, and one more. Given an approximation and outer
    coordinates that are `near` it, it starts from the first and keeps to the second.
    """
    target, is_linear, q = joint.target, joint.model.is_linear, structure.effects
    rows, u = rows_of(target.sample, joint.r), joint.point(target.guesses[0])
    shifts, spreads = np.zeros((2, len(structure.nodes)))
    if near:
        (quadratic, _, root, _, _, shifts, spreads), gain = near[0], 0.0
        u = quadratic.points(near[1][:, None])[:, 0]
    signs = np.zeros((q + structure.border - 1, LANES))  # lane 0 gives the mean, and the others the spread about it
    signs[:q, 1:] = rng.choice([-1.0, 1.0], (q, LANES - 1))
    for count in range(_NEAR_PASSES if near else _PASSES):
        if count or not near:
            quadratic = expand(joint, structure, rows, u, shifts, spreads)
        u, inner = u.copy(), quadratic.inner
        for _ in range(0 if near else _PASSES if is_linear else 1):
            u[quadratic.outer], root, gain = _climb(quadratic, u)
            if not gain > _TOLERANCE:
                break
        theta, roots = joint.at(np.repeat(u[:, None], LANES, axis=1), np.zeros(LANES))
        found = quadratic.given(theta, roots, signs, len(signs), q)
        step, corner = found.solved[q:, 0], found.corners[..., 0] / quadratic.scales(theta)[0]
        effects = np.vstack([found.solved[:q], np.zeros((structure.border, LANES))])
        drawn = to_rows(structure, times_roots(structure, roots, effects, False))
        change = drawn[:, 0] - shifts + quadratic.structure.columns[:, len(roots) : -1] @ step
        if not np.isfinite(change).all():
            return None
        is_bent, moved = target.space.kinds[inner] != FREE, ((step @ corner) ** 2).sum()
        if is_linear:
            is_settled = moved < (_TOLERANCE if is_bent.any() else 100)
        else:
            is_settled = max(gain, moved, quadratic.weights @ change**2 / (1 + q / 20)) < _TOLERANCE
        if is_settled:
            break
        reach = (abs(step) / _units(joint, u)[inner])[is_bent | (inner >= joint.model.parameters.slopes.stop)]
        longest = max(reach.max(initial=1.0), 0 if is_linear else (abs(change) / (2 + abs(shifts) / 2)).max())
        longest *= 2 if count >= _FULL_STEPS and isinstance(rows, CompiledRows) else 1
        u[inner] += step / longest
        shifts = shifts + (drawn[:, 0] - shifts) / longest
        spreads = np.minimum(np.sqrt(((drawn[:, 1:] - drawn[:, :1]) ** 2).mean(axis=1)), spreads + 1)
    left = found.blocks[:, 0, 0, 0]  # of each effect's prior SD
    looseness = (roots[..., 0].diagonal() * joint.column_sizes)[_places(structure)] * left * np.sqrt(abs(1 - left**2))
    inner_sds = np.linalg.norm(quadratic.jacobian @ np.linalg.inv(corner.T), axis=1)
    return Approximation(quadratic, u[quadratic.outer], root, inner_sds, looseness, shifts, spreads)
