"""Follow a posterior outwards, to find mass that the curvature at its mode gives no hint of.

Weights cannot warn of a tail in which no point falls. A rare category leaves such a tail, a misread outcome a plateau,
and an outlying predictor a long ridge: its row bends the density sharply at the mode, and nowhere else. All of them
show near the mode as skew or width, so only such coordinates are followed, with the others at their regression on each.
"""

import numpy as np

from study.engines.newton import CONVERGED, find_modes
from study.engines.opening import HEAVY_DF
from study.engines.points import Proposal
from study.engines.target import Target
from study.jit import kernel
from study.jit.vectors import Floats, Integers, dot

_SKEWED = 0.3  # as the logarithm of a rate with 11 events, whose mean lies half as many SDs from its mode
_WIDE = 1.12
_RIDGE = 4.0  # refits mend a proposal that is too narrow by less than this factor
_LONG = 1.25  # a tail counts as long if a normal must be this many times as wide to fall as little
_STEPS = np.sinh(np.arange(-45, 46) / 3) / 2  # in SDs: fine near the mode, and out to a million


@kernel
def unlike_normal(points: Floats, weights: Floats, ess: float, mode: Floats, root: Floats) -> Integers:
    """The coordinates in which points (d, N) are skewed or wider than the mode's normal; all, if ess is low."""
    found, count = np.empty(mode.size, np.int64), 0
    for j in range(mode.size):
        x, middle, first, second, third = points[j], mode[j], 0.0, 0.0, 0.0
        for i in range(x.size):
            term = weights[i] * (x[i] - middle)
            first, second, third = first + term, second + term * (x[i] - middle), third + term * (x[i] - middle) ** 2
        offset, skew = first / second**0.5, (third - 3 * first * second) / second**1.5
        is_normal = abs(offset) < _SKEWED / 2 and abs(skew) < _SKEWED and second < _WIDE**2 * dot(root[j], root[j])
        found[count] = j
        count += not (is_normal and ess > weights.size / 4)
    return found[:count]


def _lines(root: Floats, columns: Integers) -> Floats:
    """A step (d, columns) of one SD in each of these coordinates."""
    return root @ (root[columns] / np.linalg.norm(root[columns], axis=1, keepdims=True)).T


def _drops(target: Target, r: int, centre: Floats, lines: Floats, steps: Floats = _STEPS) -> Floats:
    """How far the log density lies below its greatest on each line, at each of the steps."""
    values = target.density(r, (centre[:, None, None] + lines[:, :, None] * steps).reshape(centre.size, -1))
    values = np.fmax(values, -np.inf).reshape(-1, steps.size)
    return values.max(axis=1, keepdims=True) - values


def _moments(drops: Floats) -> tuple[Floats, Floats]:
    weights = np.exp(-drops) * np.gradient(_STEPS)
    means, squares = (weights @ _STEPS**power / weights.sum(axis=1) for power in (1, 2))
    return means, np.sqrt(squares - means**2)


def _along_ridge(target: Target, r: int, centre: Floats, root: Floats, column: Integers) -> Proposal:
    """At `centre`, well out on a ridge, the curvature shows its true direction; its own mean and SD give its length."""
    there = find_modes(Target(target.sample, walls=True), np.array([r]), np.inf, [target.start_at(r, centre)])
    root = there.roots[r] if there.state[r] == CONVERGED and np.allclose(there.u[r], centre) else root
    line = _lines(root, column)
    (mean,), (sd,) = _moments(_drops(target, r, centre, line))
    stretch = (sd - 1) * line @ root[column] / np.linalg.norm(root[column]) if sd > 0 else 0.0
    return Proposal(centre + np.nan_to_num(mean) * line[:, 0], root + stretch, HEAVY_DF)


def follow_tails(target: Target, r: int, mode: Proposal, columns: Integers) -> tuple[Proposal | None, Floats | None]:
    """A proposal along a ridge, if there is one; and if any tail is long, the variances (d,) that reach them, or 0."""
    centre, root, _ = mode
    if columns.size:
        near = _drops(target, r, centre, _lines(root, columns), np.array([-4.0, 0.0, 4.0]))
        columns = columns[near[:, ::2].min(axis=1) < 8 / _LONG**2]
    if not columns.size:
        return None, None
    lines, distance, least = _lines(root, columns), np.abs(_STEPS), np.zeros(centre.size)
    drops = _drops(target, r, centre, lines)
    matters = (distance > 3) & (drops < 2 + 2 * np.log1p(distance))  # far out, the others are often freer too
    widths = np.where(matters, distance / np.sqrt(2 * np.maximum(drops, 1)), 0).max(axis=1)
    least[columns] = widths**2 * (root[columns] ** 2).sum(axis=1)
    means, sds = _moments(drops)
    j = np.argmax(sds)
    is_ridge = sds[j] > _RIDGE and drops[j, np.searchsorted(_STEPS, means[j])] < 2
    return (_along_ridge(target, r, centre + means[j] * lines[:, j], root, columns[[j]]) if is_ridge else None), least


def widened(proposal: Proposal, least: Floats) -> Proposal:
    """With at least these variances."""
    covariance = proposal.root @ proposal.root.T
    for j in np.argsort(np.diag(covariance) / (least + 1e-300))[: np.count_nonzero(least)]:
        covariance += (
            max(least[j] - covariance[j, j], 0) * np.outer(covariance[j], covariance[j]) / covariance[j, j] ** 2
        )
    return Proposal(proposal.centre, np.linalg.cholesky(covariance).astype(np.float64), proposal.df)
