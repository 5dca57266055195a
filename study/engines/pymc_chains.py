"""Run nutpie on a compiled PyMC model, longer or more carefully each time, until the chains pass a gate."""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from study.engines.fits import Answer
from study.engines.nuts import CHAINS, LARGEST_RHAT, await_trace
from study.models.rows import Floats

T = TypeVar("T")
Run = Callable[[int, int, int], tuple[Floats, int]]  # (length, seed, care) to draws (d, CHAINS × length), divergences

# By care: tuning steps, target acceptance rate, and whether the metric is low-rank.
CARE = ((400, 0.85, True), (1000, 0.95, True), (1000, 0.99, False), (2000, 0.995, False))
_KEPT = 32  # compiled forms
_ATTEMPTS = 5
_LONGEST = 32  # times the first length
_STEP = 256  # lengths are multiples of this


def compiled_once(kept: dict[Any, T], form: Any, compile_form: Callable[[], T]) -> T:
    """What is kept for this form, or else newly compiled. The least recently used of too many is dropped."""
    found = kept[form] = kept.pop(form) if form in kept else compile_form()
    if len(kept) > _KEPT:
        del kept[next(iter(kept))]
    return found


@contextmanager
def quietly() -> Iterator[None]:
    """Work with PyMC without its notices, and without a C compiler: numba runs the graphs."""
    import pytensor

    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def run_nutpie(compiled: Any, name: str, length: int, seed: int, care: int) -> tuple[Floats, int]:
    """The draws of the vector `name`, one chain after another, and the number of divergences."""
    import nutpie

    tune, acceptance, low_rank = CARE[care]
    metric: dict[str, Any] = {"low_rank_modified_mass_matrix": low_rank}
    if "adaptation" in inspect.signature(nutpie.sample).parameters:
        metric = {"adaptation": "low_rank" if low_rank else "diag"}
    sampler = nutpie.sample(
        compiled, draws=length, tune=tune, chains=CHAINS, cores=1, seed=seed, target_accept=acceptance,
        progress_bar=False, save_warmup=False, blocking=False, **metric,
    )  # fmt: skip
    trace = await_trace(sampler)
    draws = np.asarray(trace.posterior[name]).reshape(CHAINS * length, -1)
    return np.ascontiguousarray(draws.T), int(trace.sample_stats["diverging"].sum())


def converge(run: Run, judge: Callable[[Floats, int], Answer], draws: int, seed: int) -> Answer:
    """The first chains that `judge(draws, divergences)` accepts, or else its last refusal.

    Chains that are sound but too short (the record's `error` is above 1) are run longer; others with more care.
    """
    first, growth, care = max(0.6 * draws, _STEP), 1.0, 0
    for attempt in range(_ATTEMPTS):
        length = _STEP * int(np.ceil(first * growth / _STEP))
        try:
            answer = judge(*run(length, (seed + attempt) % 2**63, care))
        except RuntimeError:
            return Answer("pymc", reason="the chains found no point to start from; check the priors against the data")
        if answer.draws is not None:
            break
        error = np.nan_to_num(answer.record["error"], nan=1.0)
        only_short = error > 1 and answer.record["rhat"] <= LARGEST_RHAT and "diverged" not in answer.reason
        growth = min(growth * np.clip(1.4 * error**2, 1, 6 if only_short else 2), _LONGEST)
        care += not only_short
        if care == len(CARE):
            break
    return answer
