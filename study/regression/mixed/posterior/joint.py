"""One replicate's posterior over its parameters and its groups' effects, as the samplers are given it.

Points are in the target's space, but a correlation's place holds a partial correlation, given the earlier effects.
Any such values make a valid matrix, and under LKJ(1) they are independent (Lewandowski, Kurowicka and Joe 2009).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.inference.options import EngineOptions
from study.jit import kernel
from study.jit.special import log
from study.jit.vectors import Floats, Integers
from study.regression.mixed.covariance import spreads_of
from study.regression.mixed.structure import Grouping
from study.regression.model import Model
from study.regression.target import RegressionTarget


@kernel
def _roots(theta: Floats, first_sd: int, earliest: Integers, log_priors: Floats) -> Floats:
    """Λ (K, K, N) of parameters (d, N), where effect b is correlated with those from earliest[b] on.

    Λ[b, a] is the partial correlation p times what is left of b's SD. With m effects after a in its term, LKJ(1) gives
    p the density (1 - p²)^((m - 1) / 2), whose logarithm is added to `log_priors`.
    """
    size, count = earliest.size, theta.shape[1]
    roots, place = np.zeros((size, size, count)), first_sd + size
    for b in range(size):
        for i in range(count):
            roots[b, b, i] = theta[first_sd + b, i]
    for a in range(size):
        later = 0
        for b in range(a + 1, size):
            later += earliest[b] <= a
        for b in range(a + 1, a + 1 + later):
            for i in range(count):
                rest = 1 - theta[place, i] ** 2
                roots[b, a, i] = theta[place, i] * roots[b, b, i]
                roots[b, b, i] *= math.sqrt(rest)
                log_priors[i] += (later - 1) / 2 * log(rest)
            place += 1
    return roots


@dataclass(frozen=True)
class Joint:
    """`key` and the replicate's own `number` fix all that is random."""

    target: RegressionTarget
    r: int
    grouping: Grouping
    options: EngineOptions
    key: int
    number: int

    @property
    def model(self) -> Model:
        return self.target.sample.model

    @cached_property
    def _earliest(self) -> Integers:
        terms = zip(self.model.groups, self.grouping.blocks, strict=True)
        return np.array([own.start if g.correlated else b for g, own in terms for b in range(own.start, own.stop)])

    @cached_property
    def column_sizes(self) -> Floats:
        """The root mean square (K,) of each effect's column."""
        columns = self.grouping.columns[self.grouping.starts[self.r] : self.grouping.starts[self.r + 1]]
        sizes = np.sqrt(np.einsum("ik,ik->k", columns, columns) / len(columns))
        return np.where(sizes > 0, sizes, 1.0)

    def point(self, guess: Floats) -> Floats:
        """The point (d,) of a guess (R, d) whose SDs are on the scale of η."""
        theta = guess[self.r : self.r + 1].copy()
        theta[:, self.model.parameters.sds] /= self.column_sizes
        return self.target.unconstrain(np.array([self.r]), theta)[0]

    def at(self, u: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
        """θ (d, N) and Λ (K, K, N) of points (d, N). Adds the log prior, with its Jacobian, to `log_weights` (N,)."""
        theta = self.target.weigh_prior(self.r, u, log_weights)
        return theta, _roots(theta, self.model.parameters.sds.start, self._earliest, log_weights)

    def draws(self, u: Floats) -> Floats:
        """Points (d, N) as the parameters that are reported."""
        theta, roots = self.at(u, np.zeros(u.shape[1]))
        theta[self.model.parameters.correlations] = spreads_of(self.model.groups, roots)[1]
        return self.target.original(self.r, theta)
