"""The ladder: try each rung that applies to a posterior, from the quickest, until one passes the gate."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from study.inference.chains.hmc import HMC
from study.inference.chains.nuts import NUTS
from study.inference.fits import Attempt
from study.inference.importance.sampling import BRIEF_IMPORTANCE, CONDITIONAL, MIXTURE, STUDENT_T
from study.inference.importance.search import search_for_mass
from study.inference.initial import initial_proposals
from study.inference.options import EngineOptions
from study.inference.rung import Posterior, Rung
from study.inference.target import Target
from study.jit.vectors import Integers

_MISSED = "the posterior has a plateau or a second peak that the draws did not reach; try more informative priors"
_WIDE = 10  # parameters; with fewer, even a quarter of a million points cost little more than chains


def _is_wide(posterior: Posterior) -> bool:
    """Importance weights lose a factor with each skewed dimension, and chains do not."""
    return len(posterior.target.names) >= _WIDE and HMC.applies(posterior)


LADDER = (
    BRIEF_IMPORTANCE.when(_is_wide),
    CONDITIONAL.when(lambda posterior: posterior.target.is_normal_given_scale and _is_wide(posterior)),
    HMC.when(_is_wide),
    CONDITIONAL.when(_is_wide),
    STUDENT_T,
    MIXTURE,
    CONDITIONAL,
    HMC,
    NUTS,
)


def _against_search(attempt: Attempt, posterior: Posterior) -> Attempt:
    """The attempt, unless a search finds mass that it has missed."""
    if attempt.draws is None or attempt.weights is None or posterior.is_log_concave:
        return attempt
    with suppress(np.linalg.LinAlgError):
        if search_for_mass(posterior).agrees(attempt.draws, attempt.weights):
            return attempt
    return Attempt(attempt.engine, record=attempt.record, reason=_MISSED)


def _first_accepted(posterior: Posterior, ladder: Sequence[Rung]) -> Attempt:
    """Or else the last refusal. A rung that stands at several places is tried at the first that applies."""
    if not posterior.initial.is_easy and (reason := posterior.target.why_improper(posterior.r)):
        return Attempt(posterior.options.engine, reason=reason)
    attempt = None
    tried = []
    for rung in ladder:
        if rung.attempt not in tried and rung.applies(posterior):
            tried.append(rung.attempt)
            attempt = rung.attempt(posterior)
            attempt = attempt if rung.searches else _against_search(attempt, posterior)
            if attempt.draws is not None:
                break
    return attempt or Attempt(posterior.options.engine, reason="this engine has no way to sample this posterior")


def climb(
    ladder: Sequence[Rung], target: Target, which: Integers, options: EngineOptions, key: int, numbers: Sequence[int]
) -> Iterator[tuple[int, Attempt]]:
    """Each of the replicates `which` with its draws or its failure, but for those whose data are impossible."""
    target = replace(target, cube_root=True)
    for r, initial in initial_proposals(target, which).items():
        yield r, _first_accepted(Posterior(target, r, initial, options, key, numbers[r]), ladder)
