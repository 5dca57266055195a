"""Draws of the groups' effects given the parameters, from p(u | θ, y), and the errors of their conditional modes.

With a draw of θ from any engine, such a draw is one from the joint posterior.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from study.jit.lanes import LANES, in_lanes
from study.jit.vectors import Floats, Integers
from study.regression.mixed.covariance import roots_of
from study.regression.mixed.factor import solve_lower, solve_upper
from study.regression.mixed.mode import Mode, find_mode
from study.regression.mixed.products import times_roots, to_effects, to_rows
from study.regression.mixed.rows import SLOPE, Rows, rows_of
from study.regression.mixed.structure import Grouping, Structure
from study.regression.sample import Sample

_WITHIN = 0.05  # of the mode, in prior SDs; the moves mend the rest
_ACCEPTANCE = 0.85
_MOST_STEPS = 32


@dataclass(frozen=True)
class _Given:
    """The effects' density at `LANES` values of the parameters, in x = Lᵀ (u - mode), where it is nearly a standard
    normal."""

    structure: Structure
    rows: Rows
    theta: Floats
    roots: Floats
    fixed: Floats  # η without the effects
    mode: Mode

    def effects(self, x: Floats) -> Floats:
        return self.mode.u + solve_upper(self.structure, self.mode.factor, x.copy())

    def excess(self, x: Floats) -> tuple[Floats, Floats]:
        """The log density less a standard normal's, and its gradient."""
        structure, u = self.structure, self.effects(x)
        eta = to_rows(structure, times_roots(structure, self.roots, u, False)) + self.fixed
        value, derivatives = self.rows.derivatives(self.theta, eta, 1)
        gradient = times_roots(structure, self.roots, to_effects(structure, derivatives[SLOPE]), True) - u
        return value + (x * x - u * u).sum(axis=0) / 2, solve_lower(structure, self.mode.factor, gradient) + x

    def moved(self, x: Floats, moves: int, steps: int, rng: np.random.Generator) -> tuple[Floats, float]:
        """After moves of split Hamiltonian Monte Carlo (Shahbaba and others 2014), which follows the normal exactly for
        a quarter turn, and the mean chance that they were accepted."""
        (value, gradient), accepted = self.excess(x), 0.0
        for _ in range(moves):
            angle, momenta = rng.uniform(0.35, 0.55, LANES) * math.pi / steps, rng.standard_normal(x.shape)
            trial, push, cos, sin = x, gradient, np.cos(angle), np.sin(angle)
            gain = (x * x + momenta * momenta).sum(axis=0) / 2 - value
            for _ in range(steps):
                momenta = momenta + angle / 2 * push
                trial, momenta = cos * trial + sin * momenta, cos * momenta - sin * trial
                height, push = self.excess(trial)
                momenta += angle / 2 * push
            gain = np.fmax(gain + height - (trial * trial + momenta * momenta).sum(axis=0) / 2, -np.inf)
            moves_on = gain > -rng.standard_exponential(LANES)
            x, value, gradient = (np.where(moves_on, *pair) for pair in ((trial, x), (height, value), (push, gradient)))
            accepted += np.exp(np.minimum(gain, 0)).mean() / moves
        return x, accepted


def _batches(sample: Sample, grouping: Grouping, r: int, points: Floats, within: float) -> Iterator[_Given]:
    model, structure, rows = sample.model, grouping.structure(r), rows_of(sample, r)
    thetas = model.parameters.uncentre(points.copy(), -sample.means[r : r + 1])
    every = roots_of(model.groups, thetas[model.parameters.sds], thetas[model.parameters.correlations])
    for first in range(0, points.shape[1], LANES):
        theta, roots = in_lanes(thetas, first), in_lanes(every, first)
        mode = find_mode(structure, rows, theta, roots, within=within)
        yield _Given(structure, rows, theta, roots, rows.predictor(theta), mode)


def draw_effects(
    sample: Sample, grouping: Grouping, r: int, points: Floats, codes: Sequence[Integers], rng: np.random.Generator
) -> list[Floats]:
    """For each term, a draw (groups, k, N) of the groups with these codes, at original-scale parameters (d, N).

    A draw starts from the normal about the mode, which is exact in a linear model. In others it then makes a few moves.
    Those have as many steps as the earlier points needed.
    """
    size = points.shape[1] + -points.shape[1] % LANES
    out = [np.empty((own.size, width, size)) for own, width in zip(codes, grouping.widths, strict=True)]
    steps = 3.0
    for batch, given in enumerate(_batches(sample, grouping, r, points, _WITHIN)):
        x = rng.standard_normal(given.mode.u.shape)
        if not sample.model.is_linear:
            x, accepted = given.moved(x, min(1 + round(steps), 5), round(steps), rng)
            steps = min(max(steps * math.exp(_ACCEPTANCE - accepted), 1.0), _MOST_STEPS)
        effects = given.structure.by_term(times_roots(given.structure, given.roots, given.effects(x), False))
        for kept, own, drawn in zip(out, codes, effects, strict=True):
            kept[..., batch * LANES : (batch + 1) * LANES] = drawn[own]
    return [kept[..., : points.shape[1]] for kept in out]


def error_roots(
    sample: Sample, grouping: Grouping, r: int, theta: Floats, codes: Integers, columns: Floats
) -> Iterator[Floats]:
    """Vectors (q, a few) whose products are the covariances of sums of effects, given the parameters theta (d,).

    Sum i takes from each term the group codes[t, i], unless that is -1, with its effects times columns[:, i] (K, Q).
    """
    given = next(_batches(sample, grouping, r, theta[:, None], 1e-6))
    structure = given.structure
    for first in range(0, codes.shape[1], LANES):
        own, loadings = slice(first, first + LANES), np.zeros((structure.effects, LANES))
        for term, group, block in zip(structure.by_term(loadings), codes[:, own], grouping.blocks, strict=True):
            term[group, :, np.arange(group.size)] = np.where(group >= 0, columns[block, own], 0).T
        vectors = solve_lower(structure, given.mode.factor, times_roots(structure, given.roots, loadings, True))
        yield vectors[:, : codes.shape[1] - first]
