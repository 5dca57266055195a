"""Posteriors of one or two parameters, by evaluating the density on a grid."""

from collections.abc import Mapping, Sequence

import numpy as np

from study.inference.fits import Attempt
from study.inference.gate import limit_error, normalise, replace_zero_weight_points
from study.inference.rung import Posterior, Rung
from study.inference.target import Target
from study.jit.vectors import Floats
from study.posterior.summary import GROUPS

_ATTEMPTS = ((1, 4.0), (4, 8.0), (16, 14.0))  # multiples of the points, and the reach: sinh(4) is 27 SDs
_LATTICES = {2**14: 6915, 2**16: 25015, 2**18: 99375}  # points, and a rank-1 lattice's generator near the golden ratio


def _lattice(d: int, growth: int) -> Floats:
    """Points in (-1, 1)ᵈ with distinct coordinates, ordered as GROUPS coarser grids that interleave."""
    count = growth * (2**12 if d == 1 else 2**14)
    index = np.arange(count).reshape(-1, GROUPS).T.ravel()
    steps = [index] if d == 1 else [index, index * _LATTICES[count] % count]
    return (np.array(steps) + 0.5) * (2 / count) - 1


def sample_grid(posterior: Posterior) -> Attempt:
    """On the points mode + root sinh(reach × lattice). No mass may lie at the edge, and the parts must agree."""
    target, r, options = posterior.target, posterior.r, posterior.options
    proposal = posterior.initial.proposal
    for growth, reach in _ATTEMPTS:
        square = _lattice(proposal.centre.size, growth)
        u = proposal.centre[:, None] + proposal.root @ np.sinh(reach * square)
        log_weights = np.log(np.cosh(reach * square)).sum(axis=0)
        theta = target.weigh_prior(r, u, log_weights)
        weights, ess, _ = normalise(log_weights, target.likelihood.at(r, theta))
        draws = target.original(r, replace_zero_weight_points(weights, theta))
        record = {"ess": ess, "error": limit_error(draws, weights, options.draws, options.level)}
        if record["error"] <= 1 and weights[np.abs(square).max(axis=0) > 0.9].sum() < 1e-4:
            return Attempt("grid", draws, weights, record)
    return Attempt("grid", record=record, reason="no grid held the whole posterior finely enough; use engine = 'auto'")


GRID = Rung(sample_grid)


def listed_points(target: Target, r: int, values: Mapping[str, Sequence[float]]) -> tuple[Floats, Floats, Floats]:
    """Every combination (d, N) of the listed values, the same on the centred scale, and their log prior densities."""
    names = target.names
    draws = np.array(np.meshgrid(*(values[name] for name in names), indexing="ij"), np.float64).reshape(len(names), -1)
    theta = target.centred(r, draws.copy())
    log_priors = np.zeros(draws.shape[1])
    target.priors.add_log_density(r, theta, log_priors)
    return draws, theta, log_priors


def weigh_values(target: Target, r: int, values: Mapping[str, Sequence[float]]) -> Attempt:
    """The posterior among listed values, each with a prior chance in proportion to the prior's density there."""
    draws, theta, log_priors = listed_points(target, r, values)
    weights, ess, _ = normalise(log_priors, target.likelihood.at(r, theta))
    if not ess >= 1 - 1e-9:
        return Attempt("grid", reason="none of the listed values is possible under these data and priors")
    return Attempt("grid", np.tile(draws, GROUPS), np.tile(weights / GROUPS, GROUPS), {"error": 0.0})
