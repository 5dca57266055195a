"""Newton's method with a line search, on all the replicates of a block in step."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from study.inference.target import Expansion, Target
from study.jit import inline, kernel
from study.jit.vectors import Floats, Integers, copy, dot

SEARCHING, CONVERGED, STALLED, IMPOSSIBLE = range(4)
_EVALUATIONS = 300
_LARGE = 6000  # rows


@dataclass(frozen=True)
class Modes:
    """Where each search ended: the point `u` (R, d) with its log density, the next Newton `step` from it, and the
    lower Cholesky `factor` of the negative Hessian there (damped, where the search did not converge).
    `first_factor` is that factor at the start, and `expansion` the likelihood's at the last point tried.
    """

    state: NDArray[np.int64]
    u: Floats
    value: Floats
    step: Floats
    factor: Floats
    first_factor: Floats
    expansion: Expansion

    @property
    def centre(self) -> Floats:
        return np.where((self.state == CONVERGED)[:, None], self.u + self.step, self.u)

    @property
    def roots(self) -> Floats:
        """Roots of the normal approximations' covariances (R, d, d)."""
        return inverse_roots(self.factor)


@inline
def cholesky(hessian: Floats, damping: float, factor: Floats) -> bool:
    """Write the lower factor of -hessian + damping |its diagonal|; false if that is not positive definite."""
    for j in range(hessian.shape[0]):
        for m in range(j + 1):
            rest = -hessian[j, m] + (damping * abs(hessian[j, j]) + 1e-100 * damping if m == j else 0.0)
            for k in range(m):
                rest -= factor[j, k] * factor[m, k]
            if m == j and not rest > 1e-14 * abs(hessian[j, j]):
                return False
            factor[j, m] = math.sqrt(rest) if m == j else rest / factor[m, m]
    return True


@inline
def solve_factored(factor: Floats, x: Floats) -> None:
    """Replace x by (factor factorᵀ)⁻¹ x."""
    for j in range(x.size):
        for k in range(j):
            x[j] -= factor[j, k] * x[k]
        x[j] /= factor[j, j]
    for j in range(x.size - 1, -1, -1):
        for k in range(j + 1, x.size):
            x[j] -= factor[k, j] * x[k]
        x[j] /= factor[j, j]


@kernel
def inverse_roots(factors: Floats) -> Floats:
    """For each lower factor L of a precision, the upper triangular L⁻ᵀ: a root of the covariance."""
    roots = np.zeros_like(factors)
    for r in range(factors.shape[0]):
        factor, root = factors[r], roots[r]
        for m in range(factor.shape[0]):
            for j in range(m, -1, -1):
                rest = 1.0 if j == m else 0.0
                for k in range(j + 1, m + 1):
                    rest -= factor[k, j] * root[k, m]
                root[j, m] = rest / factor[j, j]
    return roots


@kernel
def _advance(
    which: Integers, trial: Floats, values: Floats, gradients: Floats, hessians: Floats, tolerance: float,
    state: Integers, u: Floats, best: Floats, step: Floats, factor: Floats, first_factor: Floats, size: Floats,
    gain: Floats,
) -> tuple[Integers, Floats]:  # fmt: skip
    """Accept each trial (M, d) that is no lower, and find the next step (-H)⁻¹ g; or else shorten the last step.

    The arrays from `state` on are by replicate, and are updated. Returns the replicates that go on, and their trials.
    """
    going, trials, count = np.empty_like(which), np.empty_like(trial), 0
    for m in range(which.size):
        r = which[m]
        fresh = best[r] == -np.inf
        # Not math.isfinite: numba tests x - x, which reassociation folds to 0.
        usable = abs(values[m] + gradients[m].sum() + hessians[m].sum()) < np.inf
        slack = 0.01 if gain[r] < 0.01 else 0.0  # this near, the gradient is a better guide than the last digits
        if usable and (fresh or values[m] >= best[r] - slack):
            damping = 0.0
            while not cholesky(hessians[m], damping, factor[r]) and damping < 1e200:
                damping = max(4 * damping, 1e-3)
            copy(u[r], trial[m])
            copy(step[r], gradients[m])
            solve_factored(factor[r], step[r])
            best[r], size[r] = values[m], min(4 * size[r], 1.0)
            gain[r] = dot(step[r], gradients[m])
            for j in range(u.shape[1] if fresh else 0):
                copy(first_factor[r, j], factor[r, j])
            if gain[r] < (tolerance if damping == 0 else 1e-12):
                state[r] = CONVERGED if damping == 0 else STALLED
        else:
            size[r] *= 0.4 if size[r] > 0.01 else 0.1
            if fresh or size[r] < 1e-30:
                state[r] = IMPOSSIBLE if fresh else STALLED
        if state[r] == SEARCHING:
            going[count] = r
            for j in range(u.shape[1]):
                trials[count, j] = u[r, j] + size[r] * step[r, j]
            count += 1
    return going[:count], trials[:count]


def _warm_starts(target: Target, which: Integers) -> Iterator[Floats]:
    """The target's starts; but a large sample first tries where a tenth of its rows lead, which saves a pass or two.

    A rare category may be separated, if only among those rows. So that search is short, and is set aside if it ends
    where the density has grown flat: `mle` tells separation by the curvature at the start.
    """
    starts = target.starts()
    large = which[target.rows[which] >= max(_LARGE, 300 * len(target.names))]
    if large.size and (coarse := target.likelihood.coarse(large, 10)):
        first = next(starts)
        modes = _search(replace(target, likelihood=coarse), large, 100.0, [first], 4)
        is_curved = np.einsum("rjj->rj", modes.factor - 0.3 * modes.first_factor).min(axis=1) > 0
        found = np.flatnonzero((modes.state == CONVERGED) & is_curved)
        warm = first.copy()
        warm[found] = target.parameters(found, modes.centre[found])
        yield from (warm, first)
    yield from starts


def find_modes(target: Target, which: Integers, tolerance: float, starts: Iterable[Floats] | None = None) -> Modes:
    """Search for the replicates `which`, from the first of `starts` (parameters, each (R, d)) that is possible.

    A search ends when its next step is under √tolerance, in posterior SDs.
    """
    return _search(target, which, tolerance, _warm_starts(target, which) if starts is None else starts, _EVALUATIONS)


def find_peaks(target: Target, which: Integers, tolerance: float) -> tuple[list[Modes], Floats]:
    """A search from each of the target's guesses, and the parameters (R, d) at the highest point that any reached."""
    searches = [find_modes(target, which, tolerance, [start]) for start in target.guesses]
    best = np.argmax([modes.value for modes in searches], axis=0)
    everyone = np.arange(best.size)
    highest = target.parameters(everyone, np.array([modes.u for modes in searches])[best, everyone])
    return searches, np.where(
        (np.array([modes.state for modes in searches]) == IMPOSSIBLE).all(axis=0)[:, None], target.guesses[0], highest
    )


def distances(searches: list[Modes], peak: Modes) -> Floats:
    """How far (searches, R) each search ended from the peak, in the peak's own SDs: |Lᵀ (u - peak)|."""
    offsets = np.array([modes.centre for modes in searches]) - peak.centre
    return np.linalg.norm(np.einsum("rjk,srj->srk", peak.factor, offsets), axis=2)


def _search(target: Target, which: Integers, tolerance: float, starts: Iterable[Floats], evaluations: int) -> Modes:
    count, d = target.rows.size, len(target.names)
    state = np.full(count, IMPOSSIBLE)
    best = np.full(count, -np.inf)
    size, gain = np.ones((2, count))
    u, step, theta, gradients = np.zeros((4, count, d))
    factor, first_factor, hessians = np.zeros((3, count, d, d))
    expansion = Expansion(theta, np.zeros(count), gradients, hessians)
    for start in starts:
        state[which] = SEARCHING
        size[which] = 1.0
        going = which
        trial = target.unconstrain(going, start[going])
        for _ in range(evaluations):
            found, latest = target.expand(going, trial)
            for kept, new in zip(expansion, latest, strict=True):
                kept[going] = new
            search: tuple[NDArray, ...] = (state, u, best, step, factor, first_factor, size, gain)
            going, trial = _advance(going, trial, *found, tolerance, *search)
            if not going.size:
                break
        state[going] = STALLED
        which = which[state[which] == IMPOSSIBLE]
        if not which.size:
            break
    return Modes(state, u, best, step, factor, first_factor, expansion)
