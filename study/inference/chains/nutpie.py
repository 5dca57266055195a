"""Run nutpie's chains, longer or with more care each time, until they pass a gate."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from study.inference.chains.verdict import DIVERGED, LARGEST_RHAT, least_ess
from study.inference.fits import Attempt
from study.jit.vectors import Floats
from study.streams import stream_key

CHAINS = 4
_NEARLY_CONVERGED = 1.03  # up to this R-hat, chains may only be short
_EXTENSIONS = 3
_SPARE = 1.3  # on the length that an extension seems to need, which is itself an estimate
_SHORTEST = 256
_STEP = 32  # lengths are multiples of this, so that the draws split into equal groups and batches

NO_START = "the chains found no point to start from; check the priors and their bounds against the data"


class NutsSettings(NamedTuple):
    """How chains are run. Each keeps `length` times the draws asked for at first, and at most `longest` times."""

    tune: int
    acceptance: float
    length: float
    longest: float
    is_low_rank: bool = False


# For a posterior of which nothing is known.
CAREFUL = (
    NutsSettings(400, 0.85, 0.7, 20, is_low_rank=True),
    NutsSettings(1000, 0.95, 1, 20, is_low_rank=True),
    NutsSettings(1000, 0.99, 2, 20),
    NutsSettings(2000, 0.995, 4, 20),
)


class Trace(NamedTuple):
    """`draws` is (d, chains, length)."""

    draws: Floats
    divergences: int


Density = Callable[[Floats], tuple[float, Floats]]  # the log density at a point, and its gradient
Run = Callable[[NutsSettings, int, int], Trace]  # CHAINS chains, given their settings, length and seed
Judge = Callable[[Floats, int], Attempt]  # of draws (d, N), one chain after another, and their divergences


def _join(traces: Iterable[Trace], axis: int) -> Trace:
    """As more chains (axis 1), or as longer ones (axis 2)."""
    draws, divergences = zip(*traces, strict=True)
    return Trace(np.concatenate(draws, axis), sum(divergences))


def python_model(density: Density, report: Callable[[Floats], Floats], centre: Floats) -> Any:
    """A model for `run_nutpie`, whose chains start within 1 of `centre` and keep what `report` makes of each point."""
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        centre.size,
        lambda: density,
        lambda *_: lambda point: {"theta": report(point)},
        [np.dtype(np.float64)],
        [report(centre).shape],
        ["theta"],
        make_initial_point_fn=lambda seed: centre + np.random.default_rng(seed).uniform(-1, 1, centre.size),
    )


def run_nutpie(model: Any, settings: NutsSettings, length: int, seed: int, chains: int = CHAINS) -> Trace:
    """The draws of the model's vector `theta`."""
    import nutpie
    import pyarrow as pa

    metric: dict[str, Any] = {"low_rank_modified_mass_matrix": settings.is_low_rank}
    if "adaptation" in inspect.signature(nutpie.sample).parameters:
        metric = {"adaptation": "low_rank" if settings.is_low_rank else "diag"}
    sampler = nutpie.sample(
        model, draws=length, tune=settings.tune, chains=chains, cores=1, seed=seed, target_accept=settings.acceptance,
        progress_bar=False, return_raw_trace=True, blocking=False, **metric,
    )  # fmt: skip
    try:  # nutpie's blocking call would swallow Ctrl-C and return half a trace
        values, statistics = sampler.wait().get_arrow_trace()
    except BaseException:
        sampler.cancel()
        raise
    # A raw trace is a table for each chain, with the warm-up in it. Making it ArviZ's takes longer than a short run.
    draws = [pa.array(each["theta"])[settings.tune :].flatten().to_numpy().reshape(length, -1).T for each in values]
    divergences = sum(pa.array(each["diverging"])[settings.tune :].true_count for each in statistics)
    return Trace(np.ascontiguousarray(np.stack(draws, axis=1)), divergences)


def run_in_turn(models: Sequence[Any], settings: NutsSettings, length: int, seed: int) -> Trace:
    """CHAINS chains that take the models in turn: one for each mode, so that R-hat sees it if they cannot cross."""
    if len(models) == 1:
        return run_nutpie(models[0], settings, length, seed)
    chains = (run_nutpie(models[c % len(models)], settings, length, stream_key(seed, c), 1) for c in range(CHAINS))
    return _join(chains, axis=1)


def _rounded(length: float) -> int:
    return _STEP * math.ceil(length / _STEP)


def _shortfall(refusal: Attempt, draws: int) -> float:
    """How many times as long refused chains should be: infinite if they are unsound, and not merely short."""
    error, rhat = refusal.record["error"], refusal.record["rhat"]
    if refusal.reason == DIVERGED or not (rhat <= _NEARLY_CONVERGED and error < np.inf):
        return np.inf
    lacking = least_ess(draws, CHAINS) / refusal.record["ess"]
    return max(error**2, (rhat - 1) / (LARGEST_RHAT - 1), lacking)  # each falls as 1 / length


def _attempt(run: Run, judge: Judge, settings: NutsSettings, draws: int, seeds: Iterator[int]) -> Attempt:
    """Chains that are only short are kept, and each goes on with the draws of a further, independent run."""
    first = _rounded(max(settings.length * draws, _SHORTEST))
    longest = first * settings.longest / settings.length
    trace = run(settings, first, next(seeds))
    for extensions in itertools.count():
        attempt = judge(trace.draws.reshape(len(trace.draws), -1), trace.divergences)
        if attempt.draws is not None or extensions == _EXTENSIONS:
            break
        length = trace.draws.shape[2]
        needed = length * _shortfall(attempt, draws)
        if needed > longest:
            break
        trace = _join([trace, run(settings, _rounded(_SPARE * needed - length), next(seeds))], axis=2)
    return attempt


def converge(engine: str, run: Run, judge: Judge, ladder: Sequence[NutsSettings], draws: int, seed: int) -> Attempt:
    """The first chains that `judge` accepts, at each level of care in turn, or else its last refusal."""
    seeds = (stream_key(seed, number) for number in itertools.count())
    for settings in ladder:
        try:
            attempt = _attempt(run, judge, settings, draws, seeds)
        except RuntimeError:  # nutpie has no error of its own
            attempt = Attempt(engine, reason=NO_START)
        if attempt.draws is not None:
            break
    return attempt
