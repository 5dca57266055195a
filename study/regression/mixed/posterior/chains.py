"""nutpie's NUTS on the joint density of the parameters and the effects.

An effect is Λu, and the chains move z = u √(1 + w λ²), for its rows' information w and its own entry λ of Λ. That is
the non-centred form where the data say little of a group, and the centred one where they say much.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from study.inference.chains.nutpie import CAREFUL, NO_START, NutsSettings, Trace, converge, python_model, run_in_turn
from study.inference.chains.nuts import judge_chains
from study.inference.fits import Attempt
from study.inference.space import FREE
from study.jit import kernel
from study.jit.vectors import Floats, Integers
from study.regression.distributional.model import DistributionalModel
from study.regression.likelihood.block import family_sums
from study.regression.likelihood.rows import OFFSET, X, Y, sort_into_strata
from study.regression.mixed.posterior.joint import Joint
from study.regression.mixed.rows import CROSS_A, SLOPE, Rows, rows_of
from study.regression.model import Model
from study.streams import stream_key

_STEP = 1e-6  # of the differences that give the priors' and the transformations' derivatives
_START = 0.3  # how far from its centre a chain may start, in a coordinate that is bent
_AT_WALLS = (NutsSettings(500, 0.7, 1, 20), CAREFUL[0])  # where shorter steps would only take longer to reach them
_FIRST = np.zeros(1, np.int64)


@kernel
def _effects(z: Floats, places: Integers, information: Floats, roots: Floats, out: Floats) -> tuple[Floats, float]:
    """Write Λu (q,), where `places` are the effects' among the K. Gives u, and the log prior of z."""
    u, total = np.empty(z.size), 0.0
    for c in range(z.size):
        a = places[c]
        shrink = 1 / math.sqrt(1 + information[c] * roots[a, a] ** 2)
        u[c], out[c] = z[c] * shrink, 0.0
        total += math.log(shrink) - u[c] ** 2 / 2
        for back in range(min(a, c) + 1):
            out[c] += roots[a, a - back] * u[c - back]
    return u, total


@kernel
def _pull_back(
    by_effect: Floats, u: Floats, places: Integers, information: Floats, roots: Floats, out: Floats
) -> Floats:
    """From the likelihood's gradient by Λu, write the log posterior's by z. Gives that by Λ's lower triangle (K, K)."""
    by_roots = np.zeros(roots.shape)
    for c in range(u.size - 1, -1, -1):
        a, by_u = places[c], -u[c]
        for on in range(min(len(roots) - a, u.size - c)):
            by_u += roots[a + on, a] * by_effect[c + on]
            by_roots[a + on, a] += by_effect[c + on] * u[c]
        square = 1 / (1 + information[c] * roots[a, a] ** 2)
        out[c] = by_u * math.sqrt(square)
        by_roots[a, a] -= (by_u * u[c] + 1) * information[c] * roots[a, a] * square
    return by_roots


class _FamilyLikelihood:
    """The family's sums see one slope, which is 0, of a column of ones. η is their offset, so that slope's scores are
    the derivatives by η. They take the rows in their own `order`."""

    def __init__(self, model: Model, rows: Floats) -> None:
        parameters, n = model.parameters, rows.shape[1]
        strata = rows[Y].astype(np.int64) * model.family.has_thresholds
        slots, fixed = parameters.slots(1 + X - len(rows))
        self.order, self._bounds = sort_into_strata(strata, np.array([0, n]), len(slots))
        self._slope, self._rows = parameters.slopes.start, np.vstack([rows[:X, self.order], np.ones(n)])
        self._sums = family_sums(model.family, model.link, model.recorded is not None)
        self._layout = (self._slope, slots, fixed, np.eye(2) if model.recorded is None else model.recorded)
        self._own = np.r_[parameters.intercept, 0, parameters.slopes.stop : parameters.sds.start].astype(np.int64)

    def __call__(self, theta: Floats, eta: Floats) -> tuple[float, Floats, Floats]:
        """Its value, its gradient (d,) by the parameters that are not in η, and that by each η."""
        own, scores, gradient = theta[self._own], np.zeros((self._own.size, eta.size)), np.zeros(theta.size)
        own[self._slope], self._rows[OFFSET] = 0.0, eta
        values, gradients, _ = self._sums.derivatives(self._rows, self._bounds, self._layout, _FIRST, own[None], scores)
        gradients[0, self._slope] = 0
        np.add.at(gradient, self._own, gradients[0])
        return values[0], gradient, scores[self._slope]


class _CompiledLikelihood:
    def __init__(self, rows: Rows) -> None:
        self._rows, self.order = rows, np.arange(rows.rows.shape[1])

    def __call__(self, theta: Floats, eta: Floats) -> tuple[float, Floats, Floats]:
        alone = CROSS_A + self._rows.inputs
        value, found = self._rows.derivatives(theta[:, None], eta[:, None], alone + self._rows.inputs)
        return value[0], self._rows.by_slot(found[alone:], theta.size)[:, 0], found[SLOPE, :, 0]


class _Density:
    def __init__(self, joint: Joint) -> None:
        model, sample, grouping = joint.model, joint.target.sample, joint.grouping
        own = slice(grouping.starts[joint.r], grouping.starts[joint.r + 1])
        rows, n = sample.rows[:, own], own.stop - own.start
        self._slopes: slice | Integers = model.parameters.slopes
        self._likelihood: _FamilyLikelihood | _CompiledLikelihood
        if isinstance(model, DistributionalModel):
            compiled = rows_of(sample, joint.r)
            rows, self._slopes, self._likelihood = compiled.rows, compiled.slopes, _CompiledLikelihood(compiled)
        else:
            self._likelihood = _FamilyLikelihood(model, rows)
        order = self._likelihood.order
        self._joint, self._offset = joint, rows[OFFSET, order]
        parts, places = [], []
        for codes, block in zip(grouping.codes[:, own], grouping.blocks, strict=True):
            width = block.stop - block.start
            entries = np.arange(n).repeat(width), (codes[:, None] * width + np.arange(width)).ravel()
            parts.append(sparse.csr_array((grouping.columns[own, block].ravel(), entries)))
            places.append(np.tile(np.arange(block.start, block.stop), codes.max() + 1))
        self._places = np.concatenate(places)
        self._design = sparse.hstack([*parts, sparse.csr_array(rows[X:].T)], format="csr")[order]
        self._transposed = self._design.T.tocsr()
        self._information = np.zeros(self._places.size)
        self._units = np.full(len(model.names), _START)

    def scale_at(self, u: Floats) -> None:
        """Take the information, and the coefficients' units, from the rows' curvature at u without effects."""
        parameters, q = self._joint.model.parameters, self._places.size
        theta = self._joint.at(u[:, None].copy(), np.zeros(1))[0][:, 0]
        eta = self._offset + self._design @ np.r_[np.zeros(q), theta[self._slopes]]
        step = 1e-4 * theta[parameters.sds].max()
        below, above = (self._likelihood(theta, eta + shift)[2] for shift in (0.0, step))
        weights = np.nan_to_num(abs(below - above) / step, posinf=0)
        information = self._transposed.power(2) @ weights
        self._information, precisions = information[:q], self._joint.target.priors.scales[self._joint.r] ** -2.0
        precisions[self._slopes] += information[q:]
        precisions[parameters.locations] += weights.sum()
        self._units = np.where(self._joint.target.space.kinds == FREE, precisions**-0.5, _START)

    def __call__(self, u: Floats, z: Floats) -> tuple[float, Floats]:
        """The log posterior, and its gradient by u / units and by z."""
        d, q, slopes = u.size, z.size, self._slopes
        log_priors, gradient = np.zeros(d + 1), np.empty(d + q)
        thetas, all_roots = self._joint.at(
            u[:, None] + np.eye(d, d + 1, 1) * (_STEP * self._units)[:, None], log_priors
        )
        theta, roots, coefficients = thetas[:, 0], all_roots[..., 0].copy(), np.empty(self._design.shape[1])
        coefficients[q:] = theta[slopes]
        standard, log_prior = _effects(z, self._places, self._information, roots, coefficients)
        value, by_theta, by_eta = self._likelihood(theta, self._offset + self._design @ coefficients)
        by_coefficient = self._transposed @ by_eta
        by_theta[slopes] = by_coefficient[q:]
        by_roots = _pull_back(by_coefficient, standard, self._places, self._information, roots, gradient[d:])
        linear = by_theta @ (thetas - thetas[:, :1]) + by_roots.ravel() @ all_roots.reshape(-1, d + 1) + log_priors
        gradient[:d] = (linear[1:] - linear[0]) / _STEP
        return value + log_prior + log_priors[0], gradient

    def is_possible(self, u: Floats) -> bool:
        return bool(np.isfinite(self(u, np.zeros(self._places.size))[0]))

    def about(self, centre: Floats) -> Any:
        """A model for nutpie whose chains start near this point, with small effects. It reports u."""
        d = centre.size

        def point(x: Floats) -> Floats:
            return centre + self._units * x[:d]

        def density(x: Floats) -> tuple[float, Floats]:
            with np.errstate(all="ignore"):  # nutpie's thread does not inherit the caller's setting
                value, gradient = self(point(x), 0.1 * x[d:])
            gradient[d:] *= 0.1
            return value, gradient

        return python_model(density, point, np.zeros(d + self._places.size))


def sample_by_chains(joint: Joint) -> Attempt:
    """Every other chain starts at the priors' centre, so that R-hat sees it if they and the data each have a mode."""
    joint = replace(joint, target=replace(joint.target, cube_root=False))
    density, target, options = _Density(joint), joint.target, joint.options
    starts = [u for u in map(joint.point, target.guesses) if density.is_possible(u)][:1]
    starts += filter(density.is_possible, target.unconstrain(np.array([joint.r]), target.prior_centre()[[joint.r]]))
    if not starts:
        return Attempt("nuts", reason=NO_START)
    density.scale_at(starts[0])
    models = [density.about(u) for u in starts]

    def run(settings: NutsSettings, length: int, seed: int) -> Trace:
        points, divergences = run_in_turn(models, settings, length, seed)
        return Trace(joint.draws(points.reshape(len(points), -1)).reshape(points.shape), divergences)

    def judge(draws: Floats, divergences: int) -> Attempt:
        # Each path that meets a bound of the predictor counts as divergent.
        attempt = judge_chains("nuts", draws, 0 if target.has_hard_bounds else divergences, options)
        return replace(attempt, record={**attempt.record, "divergences": divergences})

    return converge(
        "nuts",
        run,
        judge,
        _AT_WALLS if target.has_hard_bounds else CAREFUL,
        options.draws,
        stream_key(joint.key, joint.number),
    )
