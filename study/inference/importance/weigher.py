"""Importance weights by the shortcuts to a likelihood, each of which is checked on the points that it weighs."""

import numpy as np

from study.inference.gate import Weighed, largest_gap, normalise, outermost, replace_zero_weight_points, shortcut_share
from study.inference.rung import Posterior
from study.jit.vectors import Floats, Integers

_SHORTCUT_SHARE = 0.4  # of the allowed error; errors add in squares, so it leaves 0.92 for the points
_TAILS = np.array([0.002, 0.006, 0.02, 0.98, 0.994, 0.998])
_SORTED = 4096  # points, which are enough to find those quantiles


def _in_tails(theta: Floats, weights: Floats) -> Integers:
    """The points at a few quantiles in each tail of each parameter (d, N), however small their own weights."""
    order = np.argsort(theta[:, :_SORTED], axis=1)
    masses = np.cumsum(weights[order], axis=1)
    places = (np.searchsorted(mass, _TAILS * mass[-1]).clip(max=mass.size - 1) for mass in masses)
    return np.unique([row[own] for row, own in zip(order, places, strict=True)])


class Weigher:
    """Weighs one replicate's points, by the cheapest shortcut to its likelihood that passes its check on them.

    Shortcuts are made about the mode, so unless the posterior `is_local` only those that keep every row are used.
    """

    def __init__(self, posterior: Posterior, is_local: bool = True) -> None:
        target, r, initial, options, key, number = posterior
        self._target = target
        self._r = r
        self._draws = options.draws
        self._likelihood = target.likelihood
        if is_local or not self._likelihood.is_exact:
            self._shortcuts = self._likelihood.shortcuts(
                r, initial.theta, initial.derivatives, self._draws, key, number
            )
        else:
            self._shortcuts = iter([self._likelihood.everywhere(r, initial.theta)])
        self._shortcut = next(self._shortcuts, None)
        self._checker = self._likelihood.checker(r)

    def weigh(
        self, u: Floats, log_weights: Floats, radii: Floats | None, expected: Floats | None = None
    ) -> tuple[Weighed, Floats]:
        """Weights ∝ exp(log_weights) × prior × likelihood at points (d, N), and the log-likelihoods (N,).

        The weights are NaN if no shortcut passes and the likelihood itself is not exact.

        A shortcut that cuts off a tail gives its points no weight, so it is also checked where `expected` weights lie.
        Points without `radii` from one centre, as a mixture's are, have it checked in each parameter's tails.
        """
        theta, error = self._target.weigh_prior(self._r, u, log_weights), 0.0
        while self._shortcut is not None:
            values = self._shortcut(theta)
            weights, ess, peak = normalise(log_weights, values)
            if radii is None:
                chosen = _in_tails(theta, weights)
                points, found, relevance = theta.take(chosen, axis=1), values[chosen], np.ones(chosen.size)
            else:
                heeded = weights if expected is None else np.where(log_weights > -np.inf, np.fmax(weights, expected), 0)
                points, found, relevance = outermost(heeded, radii, theta, values)
            error = largest_gap(self._checker(points), found, relevance)
            if shortcut_share(error, self._draws) <= _SHORTCUT_SHARE:
                break
            self._shortcut = next(self._shortcuts, None)
        else:
            values = self._likelihood.at(self._r, theta) if self._likelihood.is_exact else np.full(u.shape[1], np.nan)
            (weights, ess, peak), error = normalise(log_weights, values), 0.0
        draws = self._target.original(self._r, replace_zero_weight_points(weights, theta))
        return Weighed(draws, weights, ess, peak, error), values
