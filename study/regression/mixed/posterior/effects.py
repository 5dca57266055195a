"""Draws of the groups' effects given the parameters, from p(u | θ, y), and the errors of their conditional modes.

With a draw of θ from any engine, such a draw is one from the joint posterior.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from study.inference.likelihood import Hazard
from study.jit.lanes import LANES, in_lanes
from study.jit.vectors import Floats, Integers
from study.regression.mixed.covariance import roots_of
from study.regression.mixed.factor import cross_products, factorise, solve_lower, solve_upper
from study.regression.mixed.mode import Mode, find_mode
from study.regression.mixed.products import times_roots, to_effects, to_rows
from study.regression.mixed.rows import CURVATURE, SLOPE, CompiledRows, Rows, rows_of
from study.regression.mixed.structure import Grouping, Structure
from study.regression.sample import Sample

_WITHIN = 0.05  # of the mode, in prior SDs; the moves mend the rest
_ACCEPTANCE = 0.85
_MOST_STEPS = 32
_SPACINGS, _REACH = (0.3, 0.13), 8.0  # of the lattices along an effect, in prior SDs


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

    def steadied(self) -> "_Given":
        """With rows of negative curvature counted as flat, so that the normal is never wider than the prior."""
        if (curvature := self.mode.derivatives[CURVATURE]).min() >= 0:
            return self
        factor = factorise(self.structure, cross_products(self.structure, np.maximum(curvature, 0)), self.roots)
        return replace(self, mode=self.mode._replace(factor=factor))

    def shifts(self, u: Floats) -> Floats:
        """ZΛu (n, LANES)."""
        return to_rows(self.structure, times_roots(self.structure, self.roots, u, False))

    def excess(self, x: Floats) -> tuple[Floats, Floats]:
        """The log density less a standard normal's, and its gradient."""
        structure, u = self.structure, self.effects(x)
        value, derivatives = self.rows.derivatives(self.theta, self.shifts(u) + self.fixed, 1)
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

    def cross_peaks(self, u: Floats, members: Sequence[sparse.csc_array], rng: np.random.Generator) -> None:
        """Gibbs steps, in place, that draw each effect from a lattice through its value, so that it can reach another
        peak. Given the other terms a term's groups are independent. `members` (groups, n) marks each term's rows."""
        assert isinstance(self.rows, CompiledRows)
        for spacing, (t, own) in itertools.product(_SPACINGS, enumerate(self.structure.by_term(u))):
            nodes = np.arange(-_REACH, _REACH, spacing)[:, None]
            for a in range(own.shape[1]):
                along = np.zeros_like(u)
                self.structure.by_term(along)[t][:, a] = 1
                values, eta, slopes = own[:, a, None], self.shifts(u) + self.fixed, self.shifts(along)[:, None]
                offsets = (values + _REACH) % spacing
                moves, heights = nodes + offsets - values, -((nodes + offsets) ** 2) / 2
                for span, part in self.rows.parts:
                    trials = eta[span, None] + slopes[span] * moves[members[t].indices[span]]
                    found = part.loop(np.tile(self.theta, nodes.size), 0)(trials.reshape(len(trials), -1))[0]
                    heights += (members[t][:, span] @ np.fmax(found, -np.inf)).reshape(heights.shape)
                shares = np.exp(heights - heights.max(axis=1, keepdims=True)).cumsum(axis=1)
                chosen = (shares < rng.random(values.shape) * shares[:, -1:]).sum(axis=1, keepdims=True)
                values += np.where(abs(values) < _REACH, np.take_along_axis(moves, chosen, axis=1), 0)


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
    Those have as many steps as the earlier points needed. Where the family has peaks, it then crosses between them.
    """
    size = points.shape[1] + -points.shape[1] % LANES
    out = [np.empty((own.size, width, size)) for own, width in zip(codes, grouping.widths, strict=True)]
    steps, has_peaks = 3.0, sample.model.family.hazard == Hazard.PEAKS
    groups = grouping.codes[:, grouping.starts[r] : grouping.starts[r + 1]] if has_peaks else ()
    members = [sparse.csc_array((np.ones(own.size), own, np.arange(own.size + 1))) for own in groups]
    for batch, given in enumerate(map(_Given.steadied, _batches(sample, grouping, r, points, _WITHIN))):
        x = rng.standard_normal(given.mode.u.shape)
        if not sample.model.is_linear:
            x, accepted = given.moved(x, min(1 + round(steps), 5), round(steps), rng)
            steps = min(max(steps * math.exp(_ACCEPTANCE - accepted), 1.0), _MOST_STEPS)
        u = given.effects(x)
        if has_peaks:
            given.cross_peaks(u, members, rng)
        effects = given.structure.by_term(times_roots(given.structure, given.roots, u, False))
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
