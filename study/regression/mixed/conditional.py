"""Groups' own effects given the parameters: their conditional modes and variances, as lme4's `ranef` gives them."""

from typing import NamedTuple

import numpy as np

from study.jit.lanes import LANES, in_lanes
from study.jit.vectors import Floats
from study.regression.mixed.covariance import correlated_pairs, roots_of
from study.regression.mixed.factor import invert
from study.regression.mixed.maxima import CRITICAL
from study.regression.mixed.mode import find_mode
from study.regression.mixed.products import times_roots
from study.regression.mixed.rows import rows_of
from study.regression.mixed.structure import Grouping
from study.regression.model import Model
from study.regression.sample import Sample


class Effects(NamedTuple):
    """The k effects of each of a term's G groups, in the order of their codes. They are exact in a linear model."""

    modes: Floats  # (G, k, N)
    covariances: Floats  # (G, k, k, N), within each group


def off_bounds(model: Model, points: Floats) -> Floats:
    """The parameters (d,) at which to take the effects' variance, from a fit's 2d + 1 points.

    They are the estimates, but on a bound those would leave some effects no variance at all. So the covariance moves
    1 / 1.96² of each way to a limit, which takes an SD of 0 to its standard error.
    """
    theta, d = points[:, 0].copy(), len(points)
    ends = np.c_[theta, points[:, 1 : d + 1] + points[:, d + 1 :] - theta[:, None]]
    sds, correlations = model.parameters.sds, model.parameters.correlations
    roots = roots_of(model.groups, ends[sds], ends[correlations])
    covariances = np.einsum("ikn,jkn->nij", roots, roots)
    moved = covariances[0] + (covariances - covariances[0]).sum(axis=0) / CRITICAL**2
    theta[sds] = np.sqrt(np.diagonal(moved).clip(0))
    scales = np.outer(theta[sds], theta[sds])
    theta[correlations] = (moved / np.where(scales > 0, scales, np.inf))[correlated_pairs(model.groups)].clip(-1, 1)
    return theta


def conditional_effects(sample: Sample, grouping: Grouping, r: int, points: Floats) -> list[Effects]:
    """Each term's, in replicate r, at parameters (d, N) on the original scale; NaN where no mode is found.

    At a fit's 2d + 1 points the modes give the delta method's error, to which their own variance is to be added.
    """
    model, structure, rows = sample.model, grouping.structure(r), rows_of(sample, r)
    theta = model.parameters.uncentre(points.copy(), -sample.means[r : r + 1])
    roots = roots_of(model.groups, theta[model.parameters.sds], theta[model.parameters.correlations])
    modes, inverses = [], []
    for first in range(0, points.shape[1], LANES):
        own = in_lanes(roots, first)
        mode = find_mode(structure, rows, in_lanes(theta, first), own)
        modes.append(np.where(mode.value > -np.inf, times_roots(structure, own, mode.u, False), np.nan))
        inverses.append(invert(structure, mode.factor, np.empty(0)))
    effects, inverse = (np.hstack(each)[:, : points.shape[1]] for each in (modes, inverses))
    found = []
    terms = zip(grouping.blocks, structure.by_term(effects), structure.by_term(structure.starts[:-1]), strict=True)
    for block, own, starts in terms:
        i, j = np.indices((own.shape[1], own.shape[1]))
        standard, root = inverse[starts[:, np.minimum(i, j)] + abs(i - j)], roots[block, block]
        found.append(Effects(own, np.einsum("ain,gijn,bjn->gabn", root, standard, root)))
    return found
