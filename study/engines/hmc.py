"""Hamiltonian Monte Carlo with many short chains in step, for posteriors of many skewed dimensions.

Importance weights lose a factor with each such dimension, and gradients do not. One chain's gradient is too small a
job for a vector unit, so all chains take the same number of steps, and they share what they learn of the metric.
They run in GROUPS nests, each from one starting point, so that whatever they still owe to their start shows as a
difference between nests (Margossian, Hoffman, Sountsov, Riou-Durand, Vehtari and Gelman 2024).
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from study import limits
from study.engines.fits import Answer
from study.engines.gate import DIVERGENT_SHARE, LARGEST_RHAT, LEAST_ESS_SHARE, limit_error
from study.engines.opening import Opening, without_walls
from study.engines.points import Proposal, point_count, propose
from study.engines.settings import Settings
from study.engines.target import Target
from study.models.rows import Floats
from study.posterior.summary import GROUPS
from study.streams import generator, stream_key

CHAINS = 64
_WINDOWS = (6, 8, 12)  # warm-up transitions; the metric is fitted anew after each window
_ACCEPTANCE = 0.9
_DIVERGENT = 1000.0  # a rise in energy, as in Stan
_MOST_STEPS = 100  # in one transition
_GROWTH = (1, 1, 2, 4, 8)  # each attempt's transitions, as a multiple of the first's
_LEAST_ESS = 6 * CHAINS  # so each chain has forgotten its past several times over
_UNPROVEN = "Hamiltonian Monte Carlo could not prove its answer"


def _power(matrix: Floats, exponent: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return (axes * values**exponent) @ axes.T


@dataclass
class _Chains:
    """Points u (d, CHAINS) with their log densities and gradients. Momenta are in units of `root`."""

    target: Target
    r: int
    rng: np.random.Generator
    root: Floats
    u: Floats
    step: float = 0.1
    time: float = 1.5
    acceptance: float = _ACCEPTANCE
    divergences: int = 0
    values: Floats = field(init=False)
    gradients: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.values, self.gradients = self.target.density(self.r, self.u), self.target.gradients(self.r, self.u)

    def _move(self) -> Floats:
        """One transition; gives each chain's rise in energy. Steps differ by chain, so that no orbit repeats."""
        steps = self.step * self.rng.uniform(0.3, 1.3, CHAINS)
        momenta = self.rng.standard_normal(self.u.shape)
        rise = self.values - (momenta * momenta).sum(axis=0) / 2
        u, gradients, kick = self.u, self.gradients, steps / 2
        for _ in range(math.ceil(min(_MOST_STEPS, self.time / (0.8 * self.step)))):
            momenta += kick * (self.root.T @ gradients)
            u = u + self.root @ (steps * momenta)
            gradients, kick = self.target.gradients(self.r, u), steps
        momenta += steps / 2 * (self.root.T @ gradients)
        values = self.target.density(self.r, u)
        rise += (momenta * momenta).sum(axis=0) / 2 - values
        rise[np.isnan(rise)] = np.inf
        moved = rise < self.rng.standard_exponential(CHAINS)
        self.u, self.gradients = np.where(moved, u, self.u), np.where(moved, gradients, self.gradients)
        self.values = np.where(moved, values, self.values)
        return rise

    def warm_up(self) -> None:
        for length in _WINDOWS:
            self._fit_metric(length)
        for _ in range(_WINDOWS[0]):
            self._tune(self._move())
        self.divergences = 0

    def _fit_metric(self, length: int) -> None:
        """Tune the step, then fit the metric to the later half of the points and their gradients.

        It is the geometric mean of the points' covariance and the inverse of the gradients', which is exact for a
        normal however few the points. The time of a transition then follows the widest direction that is left.
        """
        points, gradients = [], []
        for _ in range(length):
            self._tune(self._move())
            points.append(self.u)
            gradients.append(self.gradients)
        d, late = self.u.shape[0], length // 2
        ridge = np.eye(d) * 0.1 * d / (late * CHAINS)
        spread = np.cov(np.linalg.solve(self.root, np.hstack(points[late:]))) + ridge
        half = _power(np.cov(self.root.T @ np.hstack(gradients[late:])) + ridge, 0.5)
        between = half @ spread @ half
        self.root = self.root @ np.linalg.solve(half, _power(between, 0.25))
        self.time = 1.5 * np.linalg.eigvalsh(between)[-1] ** 0.25

    def _tune(self, rise: Floats) -> None:
        accepted = np.exp(-np.maximum(rise, 0)).mean()
        self.step *= math.exp(2 * (accepted - self.acceptance) - 5 * (rise > _DIVERGENT).mean())

    def sample(self, length: int) -> Floats:
        """Points (d, CHAINS, length)."""
        points = np.empty((length, *self.u.shape))
        for point in points:
            self.divergences += int((self._move() > _DIVERGENT).sum())
            point[:] = self.u
        return np.ascontiguousarray(points.transpose(1, 2, 0))


def diagnose(points: Floats) -> tuple[float, float]:
    """The largest nested R-hat and the least effective sample size of points (d, CHAINS, length).

    Both look at each coordinate and at its distance from the mean; the size comes from how the chains' means differ.
    """
    offsets = points - points.mean(axis=(1, 2), keepdims=True)
    both = np.concatenate([offsets, np.abs(offsets)])
    means, total = both.mean(axis=2), both.reshape(len(both), -1).var(axis=1)
    between = means.reshape(len(both), GROUPS, -1).mean(axis=2).var(axis=1, ddof=1)
    within = total - between * (GROUPS - 1) / GROUPS
    return float(np.sqrt(1 + between / within).max()), float((CHAINS * total / means.var(axis=1, ddof=1)).min())


def _starts(target: Target, r: int, mode: Proposal, key: int, number: int) -> Floats:
    """A point for each nest: the weightiest of some from the normal approximation, so where that is too thin."""
    u, log_weights, _ = propose(mode, 256, key, number, 0)
    weights = np.nan_to_num(log_weights + target.density(r, u), nan=-np.inf).reshape(GROUPS, -1)
    return u.take((weights.argmax(axis=1) + np.arange(GROUPS) * weights.shape[1]).repeat(CHAINS // GROUPS), axis=1)


def can_take(target: Target, opening: Opening) -> bool:
    """These chains cannot cross from one mode to another, nor follow a wall, nor integrate out group effects."""
    return not (opening.modes or target.model.has_walls or target.model.groups)


def _judge(target: Target, r: int, points: Floats, divergences: int, settings: Settings) -> Answer:
    u = points.reshape(len(points), -1)
    draws, count = target.original(r, target.weigh_prior(r, u, np.zeros(u.shape[1]))), u.shape[1]
    weights, (rhat, ess) = np.full(count, 1 / count), diagnose(points)
    error = limit_error(draws, weights, settings.draws, settings.level)
    record = {"rhat": rhat, "ess": ess, "divergences": divergences, "error": error}
    mixed = rhat <= LARGEST_RHAT and ess >= max(LEAST_ESS_SHARE * settings.draws, _LEAST_ESS)
    if mixed and error <= 1 and divergences <= DIVERGENT_SHARE * count:
        return Answer("hmc", draws, weights, record)
    return Answer("hmc", record=record, reason=_UNPROVEN)


def sample_hmc(walled: Target, r: int, opening: Opening, settings: Settings, key: int, number: int) -> Answer:
    """Chains that are only short run on; ones that diverge start again with shorter steps. Failure hands over."""
    (target, (mode,)), key = without_walls(walled, r, opening), stream_key(key, "hmc")
    chains = _Chains(target, r, generator(key, number), mode.root, _starts(target, r, mode, key, number))
    first, answer = 4 * point_count(max(settings.draws, 1000)) // CHAINS, Answer("hmc", reason=_UNPROVEN)
    parts: list[Floats] = []
    with suppress(np.linalg.LinAlgError):
        for growth in _GROWTH:
            if not parts:
                chains.warm_up()
            length = first * growth
            if (length + sum(part.shape[2] for part in parts)) * chains.u.size > limits.FIT_VALUES / 4:
                break
            parts.append(chains.sample(length))
            points = np.concatenate(parts, axis=2)
            answer = _judge(target, r, points, chains.divergences, settings)
            if answer.draws is not None:
                break
            if chains.divergences > DIVERGENT_SHARE * points[0].size:
                chains.acceptance, parts = 1 - (1 - chains.acceptance) / 3, []
    return answer
