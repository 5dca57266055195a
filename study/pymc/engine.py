"""The engine `pymc`: hand a sample to PyMC's version of its model, compiled once for each form, and run nutpie."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from study.inference.chains.nutpie import CAREFUL, CHAINS, NutsSettings, Run, Trace, converge, run_in_turn
from study.inference.chains.nuts import judge_chains
from study.inference.fits import Attempt
from study.inference.options import EngineOptions
from study.jit.vectors import Floats
from study.pymc.compiling import compiled_once, quietly
from study.pymc.data import Arrays, Description, Form, describe
from study.pymc.laplace import Laplace, find_peaks
from study.regression.sample import Sample

if TYPE_CHECKING:
    from study.pymc.sampler import Sampler

_OVERDISPERSION = 2.0  # of the starts about the mode, in SDs
_LEAST_SHARE = 1e-4  # of the heaviest mode's mass, for a mode at which chains start
_OTHER_CENTRING = CAREFUL[2]  # with this care, what can be centred or not is sampled the other way

_compiled: dict[Form, "Sampler"] = {}


def _shortcuts(misfit: float, size: int) -> tuple[NutsSettings, ...]:
    """What to try first, in the units of a normal approximation, where there is little to tune.

    The closer that is, the shorter a path can be. Left to itself NUTS goes on to the mirror image of its last draw,
    which does little for the tails. Three steps make about a quarter of an orbit, and in few dimensions single steps
    give more for each gradient, though a draw is worth less. Lengths are such that most fits need no more.
    """
    skewed = (NutsSettings(80, 0.87, 0.66, 3, depth=3), NutsSettings(150, 0.96, 0.7, 6))
    if misfit < 0.25 and size <= 16:
        return NutsSettings(60, 0.65, 0.58 * size**0.3, 3, depth=1), *skewed
    if misfit < 1:
        return NutsSettings(50, 0.75, 0.54, 1.5, depth=2), *skewed
    return skewed


def _survey(sampler: "Sampler", description: Description, seed: int) -> tuple[list[Laplace], tuple[NutsSettings, ...]]:
    """The posterior's peaks, and the shortcuts that they allow.

    Searches start where careful chains would, and among the priors, where a conflict with the data puts a mode.
    """
    from study.pymc.sampler import density_of

    rng, ranges = np.random.default_rng(seed), [description.starts] * CHAINS + [description.prior_side]
    density = density_of(sampler.model(description.data))
    peaks = find_peaks(density, np.array([sampler.scattered(each, int(rng.integers(2**63))) for each in ranges]))
    if len(_heavy(peaks)) != 1:
        return peaks, ()
    return peaks, _shortcuts(peaks[0].misfit(density, rng), peaks[0].centre.size)


def _heavy(peaks: list[Laplace]) -> list[Laplace]:
    return [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass + np.log(_LEAST_SHARE)]


def _about(peak: Laplace, sampler: "Sampler", data: Arrays) -> Any:
    """The model whose chains start around a peak, and move in its units."""

    def start(seed: int) -> Floats:
        return np.random.default_rng(seed).normal(0, _OVERDISPERSION, peak.centre.size)

    return sampler.model(data | {"centre": peak.centre, "root": peak.root}, start)


def chains_of(sample: Sample, seed: int) -> tuple[Run, tuple[NutsSettings, ...]]:
    """What runs PyMC's chains on a sample of one replicate, and the levels of care to try. Call both `quietly`."""
    from study.pymc.sampler import compile_sampler

    description, parameters = describe(sample), sample.model.parameters
    sampler, data = compiled_once(_compiled, description.form, partial(compile_sampler, description)), description.data
    peaks, shortcuts = ([], ()) if sample.model.groups else _survey(sampler, description, seed)

    def models(care: NutsSettings) -> list[Any]:
        if care in shortcuts or len(peaks) > 1:  # chains from the usual starts might all settle in a lesser mode
            return [_about(peak, sampler, data) for peak in _heavy(peaks)]
        centring = [name for name in data if name.endswith("_centred")] if care == _OTHER_CENTRING else []
        switched = {name: 1 - data[name].round() for name in centring}
        return [sampler.model(data | switched, partial(sampler.scattered, description.starts))]

    def run(care: NutsSettings, length: int, seed: int) -> Trace:
        draws, divergences = run_in_turn(models(care), care, length, seed)
        shift = np.tensordot(sample.means[0], draws[parameters.slopes], 1)
        draws[parameters.intercept] -= shift
        draws[parameters.cuts] += shift
        return Trace(draws, divergences)

    return run, shortcuts + CAREFUL


def sample_pymc(sample: Sample, settings: EngineOptions, seed: int) -> Attempt:
    """The posterior of a sample of one replicate. Chains that do not pass the gate are a failed fit."""

    def judge(draws: Floats, divergences: int) -> Attempt:
        # Each path that meets a wall counts as divergent.
        answer = judge_chains("pymc", draws, 0 if sample.model.predictor_bounds else divergences, settings)
        return replace(answer, record={**answer.record, "divergences": divergences})

    with quietly():
        run, ladder = chains_of(sample, seed)
        return converge("pymc", run, judge, ladder, settings.draws, seed)
