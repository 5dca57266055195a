"""The contract of a rung of the ladder, and the posterior that it is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from study.inference.fits import Attempt
from study.inference.initial import InitialProposal, has_concave_priors
from study.inference.likelihood import Hazard
from study.inference.newton import find_modes
from study.inference.options import EngineOptions
from study.inference.points import Proposal
from study.inference.target import Target


class Posterior(NamedTuple):
    """The posterior of the target's replicate r. `key` and the replicate's own `number` fix all that is random."""

    target: Target
    r: int
    initial: InitialProposal
    options: EngineOptions
    key: int
    number: int

    @property
    def is_log_concave(self) -> bool:
        """Whether the likelihood and the coefficients' priors are. All mass is then joined to the mode, by no neck."""
        return self.target.hazard == Hazard.NONE and not self.initial.modes and has_concave_priors(self.target)

    def for_chains(self) -> tuple[Target, list[Proposal]]:
        """The target in a space without cube roots, and its normal approximation at each mode."""
        target = replace(self.target, cube_root=False)
        found = []
        for mode in self.initial.modes or (self.initial.proposal,):
            starts = [self.target.start_at(self.r, mode.centre), *target.starts()]
            modes = find_modes(target, np.array([self.r]), 0.01, starts)
            found.append(Proposal(modes.centre[self.r], modes.roots[self.r], np.inf))
        return target, found


@dataclass(frozen=True)
class Rung:
    """One way to sample a posterior. An `attempt` that has no draws hands over to the next rung.

    Unless the rung `searches` for missed mass by itself, the ladder checks its draws against such a search.
    """

    attempt: Callable[[Posterior], Attempt]
    applies: Callable[[Posterior], bool] = lambda posterior: True
    searches: bool = False

    def when(self, condition: Callable[[Posterior], bool]) -> "Rung":
        return replace(self, applies=lambda posterior: condition(posterior) and self.applies(posterior))
