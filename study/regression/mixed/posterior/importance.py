"""Importance sampling: the outer coordinates from a Student-t, and the rest from the quadratic's normal given those.

A point v of the Student-t also holds the standard scores of the last few inner coordinates, so that refitting it
mends what the quadratic has wrong about them. The weights are by the exact likelihood.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from study import limits
from study.errors import StudyError
from study.inference.fits import Attempt
from study.inference.gate import Weighed, judge, normalise, replace_zero_weight_points
from study.inference.importance.sampling import UNEVEN, refit
from study.inference.initial import is_doubtful
from study.inference.points import Proposal, point_count
from study.jit.lanes import LANES
from study.jit.vectors import Floats
from study.posterior.summary import GROUPS
from study.regression.mixed.posterior.approximation import Approximation, approximate
from study.regression.mixed.posterior.joint import Joint
from study.regression.mixed.posterior.lattice import POINTS, Lattice, sizes
from study.regression.mixed.posterior.leaves import Leaves, leaves_of
from study.regression.mixed.posterior.proposal import leaning, misses_mass, points_of, shelves
from study.regression.mixed.posterior.quadratic import inner_of
from study.streams import generator, stream_key

_GROWTH = (1, 2, 2, 4, 8, 16, 32, 64)  # of the number of points, attempt by attempt
_PILOT = 256  # points
_SETTLED = (1.0, 0.4, 0.25, 0.15, 0.1, 0.1)  # pilot by pilot, the share of effective points that makes it needless
_EASY = 0.75  # a share from which a linear model makes the first and smallest attempt
_FUTILE = 0.02  # a share with which chains are the quicker
_LONG_TAIL = 0.6  # a Pareto k, after which the lattice is made finer and the outer coordinates _WIDER
_WIDER = 1.25
_LEVELS = (-2, 6)  # the lowest and the highest that get a quadratic of their own
_DF = 6.0
_REFITTED = 16  # inner coordinates; any others are plain normals
_NOISE = 0.25  # the variance that the lattice may add to a log weight
_FAR = 100.0  # a squared radius, beyond which a point whose weight cannot be computed has none
_MOST_WORK = 4e7  # multiplications in one point's factor; beyond it chains are the quicker
_CORNER_VALUES = 2**20


@dataclass(frozen=True)
class _Weigher:
    joint: Joint
    approximation: Approximation
    rng: np.random.Generator
    _by_level: dict[int, Approximation] = field(default_factory=dict)

    @cached_property
    def leaves(self) -> Leaves:
        quadratic = self.approximation.quadratic
        return leaves_of(self.joint, quadratic.structure, quadratic.theta)

    def _scores(self, given: Floats, log_weights: Floats) -> Floats:
        """The inner coordinates' standard scores, which end with those `given`."""
        plain = self.rng.standard_normal((self.approximation.quadratic.inner.size - len(given), given.shape[1]))
        log_weights += np.einsum("jn,jn->n", plain, plain) / 2
        return np.vstack([plain, given])

    def _linear(self, u: Floats, theta: Floats, roots: Floats, scores: Floats) -> Floats:
        """The effects are integrated out exactly. The quadratic is one in θ, which a bound bends away from u."""
        quadratic = self.approximation.quadratic
        inner, log_weights = quadratic.inner, np.zeros(u.shape[1])
        found = quadratic.given(theta, roots, scores, inner.size)
        u[inner] += found.solved
        theta, _ = self.joint.at(u, log_weights)
        offsets = (theta[inner] - quadratic.theta[inner, None]) / quadratic.jacobian.diagonal()[:, None]
        scores = scores + np.einsum("jkn,jn->kn", found.corners, offsets - found.solved) / quadratic.scales(theta)
        offsets = np.vstack([offsets, -np.ones(u.shape[1])])
        penalty = np.einsum("jn,jn->n", quadratic.penalty @ offsets, offsets)
        return log_weights + found.height + (penalty - np.einsum("jn,jn->n", scores, scores)) / 2

    def _near(self, levels: Floats, outer: Floats) -> Approximation:
        """The approximation for points (h, N) in order of their levels, which is made when first needed."""
        base, level = self.approximation, int(np.clip(np.nan_to_num(levels[levels.size // 2]), *_LEVELS).round())
        if level and level not in self._by_level:
            near = base, np.median(outer, axis=1)
            self._by_level[level] = approximate(self.joint, base.quadratic.structure, self.rng, near) or base
        return self._by_level.get(level, base)

    def _curved(
        self, u: Floats, theta: Floats, roots: Floats, scores: Floats, levels: Floats, rule: Lattice, twins: bool
    ) -> Floats:
        """An effect that the data leave loose may have a long tail, so its normal z becomes sinh(δ z) / δ."""
        approximation = self._near(levels, u[self.approximation.quadratic.outer])
        quadratic, leaves = approximation.quadratic, self.leaves
        first, q = leaves.count * leaves.width, quadratic.structure.effects
        z = self.rng.standard_normal((q - first, POINTS))
        z = z[:, ::2].repeat(2, axis=1) if twins else z
        delta = np.clip(approximation.looseness[first:, None] / 2, 1e-3, 0.5)
        stretched = np.sinh(delta * z)
        normals = np.vstack([stretched / delta, scores])
        found = quadratic.given(theta, roots, normals, q + len(scores), leaves.count, leaves.width)
        log_weights = (z * z + np.log1p(stretched**2) - found.solved[first:q] ** 2).sum(axis=0) / 2 - found.log_root
        u[quadratic.inner] = quadratic.centre[quadratic.inner, None] + found.solved[q:]
        theta, _ = self.joint.at(u, log_weights)
        values = leaves.log_likelihood(theta, roots, found.solved[:q], found.blocks, rule, self.rng)
        return np.where(log_weights == -np.inf, log_weights, log_weights + values)

    def at(self, v: Floats, rule: Lattice | None, twins: bool = False) -> tuple[Floats, Floats]:
        """The points u (d, N) that v stands for, and their log posterior over the density of all that v leaves to
        chance. `twins` are neighbours that differ only in the lattice's shifts."""
        quadratic, h = self.approximation.quadratic, self.approximation.mode.size
        u, values, unused = quadratic.points(v[:h]), np.zeros(v.shape[1]), np.zeros(v.shape[1])
        theta, roots = self.joint.at(u, unused)
        scores = self._scores(v[h:], values)
        if twins:
            scores, values = scores[:, ::2].repeat(2, axis=1), values[::2].repeat(2)
        step = LANES * max(_CORNER_VALUES // (LANES * len(scores) ** 2 + 1), 1) if rule is None else POINTS
        levels = self.approximation.levels(theta[self.joint.target.group_sds])
        for own in np.split(np.argsort(levels, kind="stable"), range(step, values.size, step)):
            given = (u.take(own, 1), theta.take(own, 1), roots.take(own, 2), scores.take(own, 1))
            values[own] += self._linear(*given) if rule is None else self._curved(*given, levels[own], rule, twins)
            u[:, own] = given[0]
        return u, np.where(unused == -np.inf, unused, values)

    def rule_for(self, v: Floats, least: int) -> Lattice | None:
        """The first lattice of `least` nodes or more that adds little noise at `POINTS` / 2 points, or the finest."""
        rule = None
        for size in () if self.joint.model.is_linear else sizes(self.leaves.width):
            if size >= least:
                rule = self.leaves.rule(size)
                values = self.at(v.repeat(2, axis=1), rule, twins=True)[1]
                variances = np.nan_to_num((values[::2] - values[1::2]) ** 2 / 2)
                if np.minimum(variances, 20 * _NOISE).mean() < _NOISE:
                    break
        return rule


def _has_doubtful_priors(approximation: Approximation) -> bool:
    quadratic = approximation.quadratic
    joint, sds = quadratic.joint, np.ones(quadratic.theta.size)
    sds[quadratic.inner] = approximation.inner_sds
    theta = joint.at(quadratic.points(approximation.mode[:, None]), np.zeros(1))[0]
    return bool(is_doubtful(joint.target, np.array([joint.r]), theta.T, sds[None])[0])


def _counts(joint: Joint) -> Iterator[int]:
    """The numbers of points that can be afforded."""
    for growth in _GROWTH:
        count = point_count(joint.options.draws) * growth
        if growth > 2 and count * len(joint.target.names) > limits.FIT_VALUES / 4:
            return
        yield count


def _pooled(one: Weighed, other: Weighed) -> Weighed:
    """Two sets of draws as one, group by group. Each counts by its effective number."""
    share = one.ess / (one.ess + other.ess)
    draws = np.concatenate([each.draws.reshape(len(one.draws), GROUPS, -1) for each in (one, other)], axis=2)
    weights = np.hstack([share * one.weights.reshape(GROUPS, -1), (1 - share) * other.weights.reshape(GROUPS, -1)])
    return Weighed(draws.reshape(len(draws), -1), weights.ravel(), one.ess + other.ess, weights.max() * weights.size)


def _sample(joint: Joint, approximation: Approximation, rng: np.random.Generator) -> Attempt:
    """Small pilots move the proposal. So does each attempt that fails, whose draws are kept if they were only few."""
    weigher, h, options = _Weigher(joint, approximation, rng), approximation.mode.size, joint.options
    d = h + min(approximation.quadratic.inner.size, _REFITTED)
    root = np.eye(d)
    root[:h, :h] = approximation.root
    fitted = Proposal(np.r_[approximation.mode, np.zeros(d - h)], root, max(_DF, d / 2))
    rule = weigher.rule_for(fitted.centre[:, None] + root @ rng.standard_normal((d, POINTS // 2)), 0)
    record: dict[str, float] = {}
    shelved = shelves(approximation)
    share, tries, wider, kept = 0.0, 0, 1.0, None
    for lane, count in enumerate([_PILOT] * len(_SETTLED) + list(_counts(joint))):
        is_pilot, has_long_tail = lane < len(_SETTLED), False
        is_easy = joint.model.is_linear and share > _EASY
        if (is_pilot and share > _SETTLED[lane]) or (lane == len(_SETTLED) and not is_easy):
            continue
        proposal = leaning(fitted, approximation.quadratic)
        v, log_weights, radii = points_of(proposal, approximation.quadratic, shelved, count, lane)
        u, values = weigher.at(v, rule)
        weights, ess, peak = normalise(np.where(np.isnan(values) & (radii > _FAR), -np.inf, log_weights), values)
        share = ess / count
        if not ess >= 1 or (tries > 1 and share < _FUTILE):
            break
        if not is_pilot:
            weighed = Weighed(joint.draws(replace_zero_weight_points(weights, u)), weights, ess, peak)
            weighed = weighed if kept is None else _pooled(kept, weighed)
            passed, record = judge(weighed, options.draws, options.level)
            if passed and not misses_mass(approximation, proposal, count, rng):
                return Attempt("adaptive" if tries else "importance", weighed.draws, weighed.weights, record)
            has_long_tail, tries = record.get("pareto_k", 0) > _LONG_TAIL, tries + 1
            kept = weighed if "error" in record and not has_long_tail else None
        wider *= _WIDER**has_long_tail
        fitted = refit(proposal, replace_zero_weight_points(weights, v), weights, ess, 0)
        fitted.root[:h] *= wider
        if tries and rule and kept is None:
            chosen = rng.choice(count, POINTS // 2, p=weights**2 * ess)
            rule = weigher.rule_for(v[:, chosen], len(rule.nodes) + has_long_tail) or rule
    return Attempt("adaptive", record=record, reason=UNEVEN)


def sample_by_importance(joint: Joint) -> Attempt:
    """It leaves to chains a likelihood with a floor, priors that may make a second mode, and too large a factor."""
    refusal, rng = Attempt("adaptive", reason=UNEVEN), generator(stream_key(joint.key, "effects"), joint.number)
    if joint.model.recorded is not None:
        return refusal
    with suppress(np.linalg.LinAlgError, StudyError):
        structure = joint.grouping.structure(joint.r, np.zeros((joint.target.rows[joint.r], inner_of(joint).size + 1)))
        has_rule = joint.model.is_linear or sizes(int(structure.firsts[1]))
        if has_rule and (np.diff(structure.starts) ** 2.0).sum() / 2 < _MOST_WORK:
            approximation = approximate(joint, structure, rng)
            if approximation and not _has_doubtful_priors(approximation):
                return _sample(joint, approximation, rng)
    return refusal
