"""The engine `pymc`: hand a sample to PyMC's version of its model, compiled once for each form, and run nutpie."""

from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from study.inference.chains.nutpie import CAREFUL, NutsSettings, Run, Trace, converge, run_in_turn
from study.inference.chains.nuts import judge_chains
from study.inference.fits import Attempt
from study.inference.options import EngineOptions
from study.jit.vectors import Floats
from study.pymc.compiling import compiled_once, quietly
from study.pymc.data import describe
from study.pymc.starts import among_priors, near_data
from study.regression.sample import Sample

_OTHER_CENTRING = CAREFUL[2]  # with these settings, group effects that were centred are not, and the others are
_TRIES_AMONG_PRIORS = 20  # if the data are impossible at so many points there, a chain starts near the data instead

_compiled: dict[Any, Any] = {}


def chains_of(sample: Sample) -> Run:
    """What runs PyMC's chains on a sample of one replicate. Call both `quietly`.

    Every other chain starts among the priors, so that R-hat sees it if they and the data each have a mode.
    """
    from study.pymc.sampler import Sampler

    form, data = describe(sample)
    sampler = compiled_once(_compiled, form, partial(Sampler, form, data))
    data_side = near_data(sample, data)
    prior_side = among_priors(sample, np.ptp(data_side, axis=0))
    other_centring = {name: 1 - value.round() for name, value in data.items() if name.endswith("_centred")}
    parameters = sample.model.parameters

    def run(settings: NutsSettings, length: int, seed: int) -> Trace:
        given = data | other_centring if settings == _OTHER_CENTRING else data
        models = [
            sampler.bind(given, chain(repeat(prior_side, tries), repeat(data_side)))
            for tries in (0, _TRIES_AMONG_PRIORS, 0, _TRIES_AMONG_PRIORS)
        ]
        draws, divergences = run_in_turn(models, settings, length, seed)
        original = parameters.uncentre(np.ascontiguousarray(draws).reshape(len(draws), -1), sample.means)
        return Trace(original.reshape(draws.shape), divergences)

    return run


def sample_pymc(sample: Sample, settings: EngineOptions, seed: int) -> Attempt:
    """The posterior of a sample of one replicate. Chains that do not pass the gate are a failed fit."""

    def judge(draws: Floats, divergences: int) -> Attempt:
        # Each path that meets a bound of the predictor counts as divergent.
        attempt = judge_chains("pymc", draws, 0 if sample.model.predictor_bounds else divergences, settings)
        return replace(attempt, record={**attempt.record, "divergences": divergences})

    with quietly():
        return converge("pymc", chains_of(sample), judge, CAREFUL, settings.draws, seed)
