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
from study.inference.chains.verdict import DIVERGENT_SHARE, UNCONVERGED, verdict
from study.inference.fits import Attempt
from study.inference.gate import limit_error
from study.inference.options import EngineOptions
from study.inference.points import Proposal, point_count, propose
from study.inference.rung import Posterior, Rung
from study.inference.target import Target
from study.jit.vectors import Floats
from study.posterior.summary import GROUPS
from study.streams import generator, stream_key

CHAINS = 64
_WINDOWS = (6, 8, 12)  # warm-up transitions; the metric is fitted anew after each window
_ACCEPTANCE = {False: 0.9, True: 0.7}  # by whether there are hard bounds, beyond which some paths end
_DIVERGENT = 1000.0  # a rise in energy, as in Stan
_MOST_STEPS = 64  # in one transition
_GROWTH = (1, 1, 2, 4, 8, 16)  # each attempt's transitions, as a multiple of the first's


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
    acceptance: float
    is_wary: bool  # if so, a quarter of the steps are far shorter, which frees a chain from a narrow place
    step: float = 0.1
    time: float = 1.5
    divergences: int = 0
    values: Floats = field(init=False)
    gradients: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.values, self.gradients = self.target.density(self.r, self.u), self.target.gradients(self.r, self.u)

    def _kick(self, u: Floats, momenta: Floats, gradients: Floats, steps: Floats) -> None:
        """momenta += steps × gradients. Beyond a hard bound, a reflection takes that place (Skilling 2012)."""
        push = steps * (self.root.T @ gradients)
        if self.target.has_hard_bounds:
            normals = self.root.T @ self.target.bound_normals(self.r, u)
            squares = (normals * normals).sum(axis=0)
            push = np.where(squares > 0, -2 * (normals * momenta).sum(axis=0) / squares * normals, push)
        momenta += push

    def _move(self) -> Floats:
        """One transition; gives each chain's rise in energy. Steps differ by chain, so that no orbit repeats."""
        steps = self.step * self.rng.uniform(0.3, 1.3, CHAINS)
        if self.is_wary:
            steps *= np.minimum(self.rng.uniform(0, 4, CHAINS), 1) ** 2
        momenta = self.rng.standard_normal(self.u.shape)
        rise = self.values - (momenta * momenta).sum(axis=0) / 2
        u, gradients, count = self.u, self.gradients, math.ceil(min(_MOST_STEPS, self.time / (0.8 * self.step)))
        momenta += steps / 2 * (self.root.T @ gradients)
        for left in reversed(range(count)):
            u = u + self.root @ (steps * momenta)
            gradients = self.target.gradients(self.r, u)
            self._kick(u, momenta, gradients, steps if left else steps / 2)
        values = self.target.density(self.r, u)
        rise += (momenta * momenta).sum(axis=0) / 2 - values
        rise[np.isnan(rise)] = np.inf
        moved = rise < self.rng.standard_exponential(CHAINS)
        self.u, self.gradients = np.where(moved, u, self.u), np.where(moved, gradients, self.gradients)
        self.values = np.where(moved, values, self.values)
        return rise

    def _diverged(self, rise: Floats) -> int:
        """At a hard bound the energy rises without end, so there it tells nothing."""
        return 0 if self.target.has_hard_bounds else int((rise > _DIVERGENT).sum())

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
        steepness = np.cov(self.root.T @ np.hstack(gradients[late:])) + ridge
        half = _power(spread, -0.5) if self.target.has_hard_bounds else _power(steepness, 0.5)
        between = half @ spread @ half
        self.root = self.root @ np.linalg.solve(half, _power(between, 0.25))
        self.time = 1.5 * np.linalg.eigvalsh(between)[-1] ** 0.25

    def _tune(self, rise: Floats) -> None:
        """Lengthen the step if the mean of min(1, exp(-rise)) is above the acceptance aimed at; shorten it for
        divergences."""
        accepted = np.exp(-np.maximum(rise, 0)).mean()
        self.step *= math.exp(2 * (accepted - self.acceptance) - 5 * self._diverged(rise) / CHAINS)

    def sample(self, length: int) -> Floats:
        """Points (d, CHAINS, length)."""
        points = np.empty((length, *self.u.shape))
        for point in points:
            self.divergences += self._diverged(self._move())
            point[:] = self.u
        return np.ascontiguousarray(points.transpose(1, 2, 0))


def diagnose(points: Floats) -> tuple[float, float]:
    """The largest R-hat and the least effective sample size of points (d, CHAINS, length).

    Both look at each coordinate and at its distance from the mean. R-hat compares the nests, and also the first half
    of the run with the second, which shows a drift that all nests share. The size comes from how chains' means differ.
    """
    offsets = points - points.mean(axis=(1, 2), keepdims=True)
    both = np.concatenate([offsets, np.abs(offsets)])
    halves, total = both.reshape(len(both), CHAINS, 2, -1).mean(axis=3), both.var(axis=(1, 2))
    chains = halves.mean(axis=2)
    rhats = [
        np.sqrt(1 + means.var(axis=1, ddof=1) / (total - means.var(axis=1)))
        for means in (chains.reshape(len(both), GROUPS, -1).mean(axis=2), halves.mean(axis=1))
    ]
    return float(np.max(rhats)), float(np.min(CHAINS * total / chains.var(axis=1, ddof=1)))


def _starts(target: Target, r: int, origin: Proposal, key: int, number: int) -> Floats:
    """A point for each nest: the weightiest of some from a normal, so where that is too thin.

    The normal is narrowed until no such point lies far lower than it expects.
    """
    least = target.density(r, origin.centre[:, None].copy())[0] - 10 * (origin.centre.size + 5)
    for shrink in 0.5 ** np.arange(30):
        u, log_weights, _ = propose(origin._replace(root=shrink * origin.root), 256, key, number, 0)
        values = np.fmax(target.density(r, u), -np.inf)
        chosen = (log_weights + values).reshape(GROUPS, -1).argmax(axis=1) + np.arange(0, 256, 256 // GROUPS)
        if values[chosen].min() > least:
            break
    return u.take(chosen.repeat(CHAINS // GROUPS), axis=1)


def _plain_origin(target: Target, r: int) -> Proposal:
    """Where no predictor matters, if that is possible, with the spread of each coordinate given the others."""
    which, (first, *others) = np.array([r]), target.starts()
    for start in (*others, first):
        u = target.unconstrain(which, start[which])
        values, _, hessians = target.derivatives(which, u)
        if np.isfinite(values[0]):
            break
    return Proposal(u[0], np.diag(np.abs(np.diag(hessians[0])) ** -0.5), np.inf)


def _judge(chains: _Chains, points: Floats, options: EngineOptions) -> Attempt:
    draws, divergences = chains.target.draws(chains.r, points.reshape(len(points), -1)), chains.divergences
    count = draws.shape[1]
    weights, (rhat, ess) = np.full(count, 1 / count), diagnose(points)
    across = draws.reshape(len(draws), GROUPS, CHAINS // GROUPS, -1).swapaxes(1, 2).reshape(draws.shape)
    # By nests, and by groups of one chain from each nest: two estimates are seldom both low by luck.
    error = float(np.max([limit_error(each, weights, options.draws, options.level) for each in (draws, across)]))
    record = {"rhat": rhat, "ess": ess, "divergences": divergences, "error": error}
    return verdict("hmc", draws, record, options.draws, CHAINS)


def _run(chains: _Chains, options: EngineOptions) -> Attempt:
    """Chains that are only short run on, and a quarter of what they add counts as warm-up. Ones that diverge start
    again with shorter steps.
    """
    first, attempt = 4 * point_count(max(options.draws, 1000)) // CHAINS, Attempt("hmc", reason=UNCONVERGED)
    points = np.empty((*chains.u.shape, 0))
    for growth in _GROWTH:
        if points.size + first * growth * chains.u.size > limits.FIT_VALUES / 4:
            break
        if not points.size:
            chains.warm_up()
        points = np.concatenate([points, chains.sample(first * growth)], axis=2)
        attempt = _judge(chains, points[:, :, (points.shape[2] - first) // 4 :], options)
        if attempt.draws is not None or not attempt.record["rhat"] < (1.2 if chains.is_wary else 1.02):
            break
        if points.shape[2] * attempt.record["error"] ** 2 > 2 * first * sum(_GROWTH):  # the longest run would not do
            break
        if chains.divergences > DIVERGENT_SHARE * points[0].size:
            chains.acceptance, points = 1 - (1 - chains.acceptance) / 3, points[:, :, :0]
    return attempt


def sample_hmc(posterior: Posterior) -> Attempt:
    """From the mode; then, since that may lie on a bound or far down a funnel, warily from a plain start."""
    _, r, _, options, key, number = posterior
    target, (mode,) = posterior.for_chains()
    key = stream_key(key, "hmc")
    rng = generator(key, number)
    inside = _plain_origin(target, r)
    acceptance = _ACCEPTANCE[target.has_hard_bounds]
    attempt = Attempt("hmc", reason=UNCONVERGED)
    for origin, is_wary in ((inside if target.has_hard_bounds else mode, False), (inside, True)):
        starts = _starts(target, r, origin, key, number)
        with suppress(np.linalg.LinAlgError):
            attempt = _run(_Chains(target, r, rng, origin.root, starts, acceptance, is_wary), options)
        if attempt.draws is not None:
            break
    return attempt


HMC = Rung(sample_hmc, lambda posterior: posterior.target.allows_hmc and not posterior.initial.modes)
