"""Where the outer coordinates are drawn: a Student-t, with more points in the two tails that an SD may have."""

import numpy as np

from study.inference.points import Proposal, propose
from study.inference.space import CUBE
from study.jit.vectors import Floats, Integers
from study.posterior.summary import GROUPS
from study.regression.mixed.covariance import correlated_pairs
from study.regression.mixed.posterior.approximation import Approximation
from study.regression.mixed.posterior.quadratic import Quadratic

_LEAN, _MOST_LEAN = 2.2, 1.1  # in SDs of the proposal: over the number of groups to the power ¾, and for all terms
_MISSED = 0.002  # of the mass
_SCOUTS = 128
_NEAR_ZERO = 0.4  # of an SD's cube root at the mode
_SHELF = 11.0  # a drop in the log density
_PART = 8  # one point in so many goes to a shelf


def _root(covariance: Floats) -> Floats:
    return np.asarray(np.linalg.cholesky(covariance), np.float64)


def leaning(proposal: Proposal, quadratic: Quadratic) -> Proposal:
    """Moved and widened towards the large values of each SD that has few groups. Few groups give an SD a
    long upper tail, which sets its limit and the intercept's, and so needs more than its share of the points."""
    centre, covariance, target = proposal.centre, proposal.root @ proposal.root.T, quadratic.joint.target
    counts, leans = np.zeros((2, len(target.names)))
    counts[target.group_sds] = quadratic.structure.counts.repeat(quadratic.joint.grouping.widths)
    leans[target.group_sds] = _LEAN / counts[target.group_sds] ** 0.75
    leans = (leans * (target.space.kinds == CUBE))[quadratic.outer]
    for j in np.flatnonzero(leans):
        along = covariance[j] / np.sqrt(covariance[j, j])
        lean = leans[j] / max(np.linalg.norm(leans) / _MOST_LEAN, 1)
        centre, covariance = centre + lean * along, covariance + lean**2 * np.outer(along, along)
    return Proposal(centre, _root(covariance), proposal.df)


def _with_correlations(quadratic: Quadratic, effects: Integers) -> tuple[Integers, Integers]:
    """The places, among the outer coordinates, of these effects' SDs and of their correlations."""
    model, first = quadratic.joint.model, quadratic.outer[0]
    pairs = np.flatnonzero(np.isin(correlated_pairs(model.groups), effects).any(axis=0))
    return model.parameters.sds.start - first + effects, model.parameters.correlations.start - first + pairs


def shelves(approximation: Approximation) -> Integers:
    """The effects whose SD peaks clear of 0, but is not ruled out there. The density then levels off towards 0, where
    the effect's correlations are free."""
    quadratic, mode = approximation.quadratic, approximation.mode
    effects = np.arange(quadratic.joint.column_sizes.size)
    points, places = np.repeat(mode[:, None], effects.size + 1, axis=1), _with_correlations(quadratic, effects)[0]
    points[places, effects] *= _NEAR_ZERO
    values = quadratic.marginal(points)
    is_clear = np.linalg.norm(approximation.root[places], axis=1) < 0.15 * mode[places]
    is_cube = quadratic.joint.target.space.kinds[quadratic.outer[places]] == CUBE
    return effects[is_clear & is_cube & (values[:-1] > values[-1] - _SHELF)]


def points_of(
    proposal: Proposal, quadratic: Quadratic, shelved: Integers, count: int, lane: int
) -> tuple[Floats, Floats, Floats]:
    """As `propose`. The last part of each group of points comes from a second Student-t, which covers the shelves."""
    v, log_weights, radii = propose(proposal, count, quadratic.joint.key, quadratic.joint.number, lane)
    if not shelved.size:
        return v, log_weights, radii
    (sds, correlations), (centre, root, df) = _with_correlations(quadratic, shelved), proposal
    other, spreads, factors = centre.copy(), np.linalg.norm(root, axis=1), np.ones(centre.size)
    other[sds], factors[sds] = 0.7 * centre[sds], np.maximum(0.22 * centre[sds] / spreads[sds], 1)
    other[correlations], factors[correlations] = centre[correlations] / 2, np.maximum(1 / spreads[correlations], 1)
    moved = np.arange(count) * GROUPS * _PART // count % _PART == _PART - 1
    v[:, moved] = other[:, None] + factors[:, None] * (v[:, moved] - centre[:, None])
    distances = radii, proposal.distances(v), Proposal(other, factors[:, None] * root, df).distances(v)
    drawn, first, second = (-(df + centre.size) / 2 * np.log1p(each / df) for each in distances)
    return v, log_weights + drawn - np.logaddexp(first + np.log(_PART - 1), second - np.log(factors).sum()), radii


def misses_mass(approximation: Approximation, proposal: Proposal, count: int, rng: np.random.Generator) -> bool:
    """Whether, by the quadratic, there is mass where the proposal is too thin for so many points. Scouts come from
    the prior: in all the outer coordinates, or in one with the others at the mode."""
    quadratic, mode, h = approximation.quadratic, approximation.mode, approximation.mode.size
    joint, root = quadratic.joint, _root(proposal.root[:h] @ proposal.root[:h].T)
    prior = joint.target.prior_points(joint.r, _SCOUTS, rng)[quadratic.outer]
    is_moved = (np.arange(_SCOUTS) % (h + 1) == np.arange(h)[:, None]) | (np.arange(_SCOUTS) % (h + 1) == h)
    scouts = np.column_stack([mode, np.where(is_moved, prior, mode[:, None])])
    values = quadratic.marginal(scouts)
    radii = Proposal(proposal.centre[:h], root, proposal.df).distances(scouts)
    ratios = values + (proposal.df + h) / 2 * np.log1p(radii / proposal.df)
    return bool(((values - values[0] > np.log(_MISSED)) & (ratios - ratios[0] > np.log(count / 20))).any())
