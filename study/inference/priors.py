"""Independent priors on a block's parameters, with their densities and derivatives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from study.distributions.univariate import Univariate
from study.inference.likelihood import Derivatives
from study.jit.vectors import Floats, Integers


@dataclass(frozen=True)
class Prior:
    """The prior of the parameters in `span`. If `rule` is set, it is a default for (θ - location) / scale, where
    those two come from each sample and `rule` says how.
    """

    key: str
    span: slice
    distribution: Univariate
    is_default: bool
    rule: str = ""

    def __str__(self) -> str:
        return self.rule or str(self.distribution)


@dataclass(frozen=True)
class ScaledPriors:
    """Priors with the locations and scales (R, d) that a block's samples give the defaults; 0 and 1 for the rest."""

    priors: tuple[Prior, ...]
    locations: Floats
    scales: Floats

    @cached_property
    def _calls(self) -> list[tuple[Any, tuple[int, int, Any]]]:
        return [(p.distribution.loops, (p.span.start, p.span.stop, p.distribution.limits)) for p in self.priors]

    def add_log_density(self, r: int, draws: Floats, total: Floats) -> None:
        """Add the log density of draws (d, N), up to a constant."""
        locations, scales = self.locations[r], self.scales[r]
        for loops, own in self._calls:
            loops.log_density(total, draws, locations, scales, *own)

    def add_gradients(self, r: int, draws: Floats, gradients: Floats) -> None:
        """Add the log density's gradients (d, N) at draws (d, N)."""
        for loops, own in self._calls:
            loops.slopes(gradients, draws, self.locations[r], self.scales[r], *own)

    def add_derivatives(self, which: Integers, theta: Floats, power: float, found: Derivatives) -> None:
        """Add `power` times the log density and its derivatives, for the replicates `which` at theta (M, d)."""
        for loops, own in self._calls:
            loops.expansion(found, theta, which, self.locations, self.scales, *own, power)

    def quantiles(self, share: float) -> Floats:
        """Each parameter's quantile at `share` (R, d)."""
        standard = np.empty(self.scales.shape[1])
        for prior in self.priors:
            standard[prior.span] = prior.distribution.quantile(np.array([share]))
        return self.locations + self.scales * standard
