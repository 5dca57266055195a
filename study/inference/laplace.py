"""Laplace's approximation. Nothing checks it: it is there to be compared."""

from collections.abc import Iterator, Sequence

import numpy as np

from study.inference.fits import Attempt
from study.inference.gate import replace_zero_weight_points
from study.inference.likelihood import Hazard
from study.inference.newton import CONVERGED, find_modes, find_peaks
from study.inference.options import EngineOptions
from study.inference.points import Proposal, point_count, propose
from study.inference.target import Target
from study.jit.vectors import Integers


def sample_laplace(
    target: Target, which: Integers, options: EngineOptions, key: int, numbers: Sequence[int]
) -> Iterator[tuple[int, Attempt]]:
    """Draws from N(mode, (-Hessian)⁻¹) in the unconstrained space, within any walls, for the replicates `which`."""
    starts = [find_peaks(target, which, 1e-3)[1]] if target.hazard == Hazard.PEAKS else None
    modes = find_modes(target, which, 1e-8, starts)
    centres, roots = modes.centre, modes.roots
    count = point_count(options.draws)
    for r in which.tolist():
        attempt = Attempt("laplace", reason="the posterior has no mode inside its range; use engine = 'auto'")
        if modes.state[r] == CONVERGED:
            u, _, _ = propose(Proposal(centres[r], roots[r], np.inf), count, key, numbers[r], 0)
            if not target.has_walls:
                attempt = Attempt("laplace", target.draws(r, u), None, {"ess": count})
            elif (ess := int((is_inside := target.density(r, u) > -np.inf).sum())) >= count / 10:
                u = replace_zero_weight_points(weights := is_inside / ess, u)
                attempt = Attempt("laplace", target.draws(r, u), weights, {"ess": ess})
        yield r, attempt
