"""The conditional mode of the effects: the u that maximises Σ log p(yᵢ | ηᵢ) − |u|² / 2, for η = Xβ + ZΛu.

Newton's method finds it (penalised iteratively reweighted least squares), in lanes. Shapes are as in `factor`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.jit import kernel
from study.jit.lanes import LANES
from study.jit.vectors import Floats, dot
from study.regression.mixed.factor import cross_products, factorise, solve
from study.regression.mixed.products import times_roots, to_effects, to_rows
from study.regression.mixed.rows import CURVATURE, SLOPE, Rows
from study.regression.mixed.structure import Structure

_STEPS = 100
_ROUNDING = 1e-11  # of the objective, as a share of it


class Mode(NamedTuple):
    """Laplace's approximation of the marginal log-likelihood is value − `log_determinant` / 2."""

    u: Floats  # (q, LANES); the effects are Λu
    value: Floats  # (LANES,): the log-likelihood less |u|² / 2; −inf where no mode was found
    eta: Floats  # (n, LANES), as `Rows` take it
    derivatives: Floats  # (2, n, LANES): each row's SLOPE and CURVATURE
    products: Floats  # ZᵀWZ, where W is the CURVATURE
    factor: Floats


@kernel
def _step_back(u: Floats, step: Floats, value: Floats, best: Floats, is_lost: NDArray[np.bool_], count: int) -> bool:
    """Take |u|² / 2 from the value. If that leaves some lanes below their best, undo half of their steps, and say so.
    A lane that is impossible at the start is lost."""
    has_fallen = False
    for lane in range(LANES):
        value[lane] -= dot(u[:, lane], u[:, lane]) / 2
        is_lost[lane] |= count == 0 and not abs(value[lane]) < np.inf
        if not (is_lost[lane] or value[lane] >= best[lane] - _ROUNDING * abs(best[lane]) or count == _STEPS - 1):
            has_fallen = True
            for j in range(u.shape[0]):
                step[j, lane] /= 2
                u[j, lane] -= step[j, lane]
    return has_fallen


@kernel
def _lengths(step: Floats, is_lost: NDArray[np.bool_]) -> Floats:
    """The greatest size (LANES,) of a step's entries, or NaN. A lost lane's step is set to 0."""
    out = np.zeros(LANES)
    for j in range(step.shape[0]):
        for lane in range(LANES):
            step[j, lane] = 0.0 if is_lost[lane] else step[j, lane]
            out[lane] = np.maximum(out[lane], abs(step[j, lane]))
    return out


def find_mode(
    structure: Structure, rows: Rows, theta: Floats, roots: Floats, start: Floats | None = None, within: float = 1e-9
) -> Mode:
    """For a structure without a border. It stops when no u is to move by `within` of its prior SD.

    A step that loses is halved. Where the curvature is not positive definite, each row counts by the size of its own.
    From far in a Student's t tail, that steps straight to the row.
    """
    fixed, derivatives_at = rows.predictor(theta), rows.at(theta)
    u = np.zeros((structure.effects, LANES)) if start is None else start
    step, best, is_lost = np.zeros_like(u), np.full(LANES, -np.inf), np.zeros(LANES, bool)
    for count in range(_STEPS):
        eta = to_rows(structure, times_roots(structure, roots, u, False))
        eta += fixed
        value, derivatives = derivatives_at(eta, 2)
        if _step_back(u, step, value, best, is_lost, count):
            continue
        products = cross_products(structure, derivatives[CURVATURE])
        factor = factorise(structure, products, roots)
        gradient = times_roots(structure, roots, to_effects(structure, derivatives[SLOPE]), True) - u
        step = solve(structure, factor, gradient.copy())
        lengths = _lengths(step, is_lost)
        if np.isnan(longest := lengths.max()):
            is_bent = np.isnan(lengths)
            safe = factorise(structure, cross_products(structure, abs(derivatives[CURVATURE])), roots)
            step[:, is_bent] = solve(structure, safe, gradient)[:, is_bent]
            is_lost |= is_bent & ~(_lengths(step, is_lost) > within)
        if longest < within or count == _STEPS - 1:
            break
        u, best = u + step, value
    return Mode(u, np.where((lengths < within) & ~is_lost, value, -np.inf), eta, derivatives, products, factor)
