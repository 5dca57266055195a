"""The maximum of a likelihood, and the directions of its errors, of which some may be flat.

An empty category or cell, or a level whose few rows are predicted perfectly, leaves some parameters infinite or
undetermined. The likelihood still has a limit, and whatever does not move along the flat directions has its usual
estimate and error there (Geyer 2009).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.inference.fits import STEP
from study.inference.newton import CONVERGED, IMPOSSIBLE, Modes, distances, find_modes, find_peaks
from study.inference.target import Target
from study.jit.vectors import Floats, Integers

_TOLERANCE = 1e-13
# Where the maximum lies at infinity, Newton's steps stay long while their gain vanishes. At a true maximum the last
# step is under 1e-6 standard errors. This is its greatest length, in the standard errors of the starting point.
_RUNAWAY = 1e-3
_FLAT = 1e-8  # a curvature, over that where the search began
_SETTLED = 1e-5  # the longest Newton step that may be left along the other directions, in standard errors
_LONGEST = 1e3  # of a direction along a threshold's coordinate, so that a small step keeps them in order
_TIE = 1e-6  # between the log-likelihoods of two maxima
_STEADY = 0.01  # the most that a step may change the curvature, as a share of it
_SINGULAR = 1e-11  # the least eigenvalue of the curvature, scaled to a diagonal of ones
_RIDGE = 1e-4

_TWO_MAXIMA = (
    "the model is not identified: the likelihood has two equal maxima, which differ in {}. Choose one by the priors' "
    "ranges, as in normal(0, 10, min=0)"
)
_NOT_IDENTIFIED = (
    "the model is not identified: the likelihood is flat as {} change. Fix one of them, or use a Bayesian engine"
)
_NO_MAXIMUM = (
    "the likelihood has no smooth maximum: it rises towards a bound or a corner in {}. Use a Bayesian engine or "
    "a simpler model, or widen a range that a prior gives"
)


class Axes(NamedTuple):
    """Directions (M, d, d), one a column, in which the estimates are uncorrelated and of variance 1, or are `flat`."""

    directions: Floats
    flat: NDArray[np.bool_]
    is_maximum: NDArray[np.bool_]


def _flat_axes(target: Target, modes: Modes, which: Integers) -> Axes:
    """The eigenvectors of the curvature where these searches ended, measured against that where they began."""
    _, gradients, hessians = replace(target, held=None).derivatives(which, modes.u[which])
    roots = np.linalg.inv(modes.first_factor[which]).transpose(0, 2, 1)
    curvatures, vectors = np.linalg.eigh(np.nan_to_num(-roots.transpose(0, 2, 1) @ hessians @ roots))
    flat = curvatures < _FLAT
    axes = roots @ vectors / np.sqrt(np.where(flat, 1, curvatures))[:, None]
    is_maximum = (abs(np.einsum("rj,rjk->rk", gradients, axes)) < _SETTLED).all(axis=1) & (curvatures[:, 0] > -_FLAT)
    spreads = abs(axes[:, np.r_[target.scale, target.group_sds]]) * flat[:, None]
    is_maximum &= (spreads < 1e-6).all(axis=(1, 2))  # a spread that runs off takes the other errors with it
    # Nothing curves the gap between two empty categories, so any axis may be endless along it.
    axes[:, target.thresholds] = axes[:, target.thresholds].clip(-_LONGEST, _LONGEST)
    return Axes(axes, flat, is_maximum & flat.any(axis=1) & ~flat.all(axis=1))


def _axes(target: Target, modes: Modes, regular: NDArray[np.bool_], may_be_flat: NDArray[np.bool_]) -> Axes:
    """A maximum that is `regular` only because some parameters are held has flat directions too."""
    regular = regular if target.held is None else regular & ~target.held.any(axis=1)
    axes = Axes(modes.roots, np.zeros(modes.u.shape, bool), regular)
    others = np.flatnonzero(~regular & may_be_flat)
    if others.size:
        for whole, own in zip(axes, _flat_axes(target, modes, others), strict=True):
            whole[others] = own
    return axes


def find_maxima(target: Target, which: Integers) -> tuple[Modes, Axes]:
    """For the replicates `which` of a target of power 0. The axes are by replicate, in the space of the search."""
    modes = find_modes(target, which, _TOLERANCE)
    length = ((modes.first_factor * modes.step[:, :, None]).sum(axis=1) ** 2).sum(axis=1)
    regular = (modes.state == CONVERGED) & (length < _RUNAWAY**2)
    return modes, _axes(target, modes, regular, modes.state != IMPOSSIBLE)


def as_parameters(target: Target, which: Integers, u: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """The parameters (M, d) at points u, and directions (M, d, d) from there as directions among the parameters.

    The likelihood is even in a group's SD, which is taken as positive.
    """
    theta, sds, d = target.parameters(which, u), target.group_sds, u.shape[1]
    steps = STEP * directions.transpose(0, 2, 1)
    up, down = (target.parameters(which.repeat(d), (u[:, None] + own).reshape(-1, d)) for own in (steps, -steps))
    moved = (up - down).reshape(-1, d, d).transpose(0, 2, 1) / (2 * STEP)
    moved[:, sds] *= np.where(theta[:, sds] < 0, -1, 1)[:, :, None]
    theta[:, sds] = abs(theta[:, sds])
    return theta, moved


def find_only_maxima(target: Target, which: Integers) -> tuple[Modes, Axes, dict[int, str]]:
    """As `find_maxima`, for a likelihood of which nothing is known; and why a replicate has no single, regular maximum.

    At such a maximum the curvature is not singular, and one more Newton step leaves it as it is. On a ridge, or on the
    way to a bound, it changes by a large factor with every step.
    """
    climbs, highest = find_peaks(target, which, _TIE / 100)
    modes = find_modes(target, which, _TOLERANCE, [highest])
    which = which[modes.state[which] != IMPOSSIBLE]
    roots = modes.roots
    before, after = (-target.derivatives(which, u[which])[2] for u in (modes.u, modes.u + modes.step))
    change = np.linalg.norm(roots[which].transpose(0, 2, 1) @ (after - before) @ roots[which], axis=(1, 2))
    units = np.sqrt(abs(np.einsum("rjj->rj", before)))[:, :, None] + 1e-150
    curvatures, vectors = np.linalg.eigh(before / units / units.transpose(0, 2, 1))
    apart = distances(climbs, modes) > 1
    ties = apart & (np.array([each.value for each in climbs]) > modes.value - _TIE)
    is_regular = (modes.state[which] == CONVERGED) & (change < _STEADY) & (curvatures[:, 0] > _SINGULAR)
    reasons = {}
    for m in np.flatnonzero(~is_regular | ties[:, which].any(axis=0)).tolist():
        r = which[m]
        if is_regular[m]:
            offsets = (climbs[ties[:, r].argmax()].centre[r] - modes.centre[r]) / np.linalg.norm(roots[r], axis=1)
            reasons[r] = _TWO_MAXIMA.format(_chief(target, offsets))
        elif abs(curvatures[m, 0]) < _RIDGE:
            reasons[r] = _NOT_IDENTIFIED.format(_chief(target, vectors[m, :, 0]))
        else:
            reasons[r] = why_unbounded(target, modes.step[r] * np.maximum(np.linalg.norm(roots[r], axis=1), 1))
    is_maximum = np.zeros(target.rows.size, bool)
    is_maximum[[r for r in which.tolist() if r not in reasons]] = True
    return modes, _axes(target, modes, is_maximum, is_maximum), reasons


def why_unbounded(target: Target, direction: Floats) -> str:
    """The reason to give for a likelihood that keeps rising along a direction (d,)."""
    return _NO_MAXIMUM.format(_chief(target, direction))


def _chief(target: Target, direction: Floats) -> str:
    """The names of the parameters that move most along a direction (d,)."""
    sizes = abs(np.nan_to_num(direction))
    return ", ".join(name for name, size in zip(target.names, sizes, strict=True) if size >= 0.2 * sizes.max())
