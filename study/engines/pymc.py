"""The engine `pymc`: hand a sample to PyMC's version of its model, compiled once for each form, and run nutpie."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from study.engines.fits import Answer
from study.engines.nutpie_chains import CAREFUL, CHAINS, Care, Run, Trace, converge, run_nutpie
from study.engines.nuts import judge_chains
from study.engines.pymc_compiling import compiled_once, quietly
from study.engines.pymc_data import Form, describe
from study.engines.pymc_laplace import Laplace, approximate
from study.engines.settings import Settings
from study.models.rows import Floats
from study.models.sample import Sample

if TYPE_CHECKING:
    from study.engines.pymc_sampler import Sampler, Start

_OVERDISPERSION = 2.0  # of the starts about the mode, in SDs
_OTHER_CENTRING = CAREFUL[2]  # with this care, what can be centred or not is sampled the other way

_compiled: dict[Form, "Sampler"] = {}


def _shortcuts(laplace: Laplace) -> tuple[Care, ...]:
    """What to try first, in the units of a normal approximation, where there is little to tune.

    The closer that is, the shorter a path can be. Left to itself NUTS goes on to the mirror image of its last draw,
    which does little for the tails. Three steps make about a quarter of an orbit, and in few dimensions single steps
    give more for each gradient, though a draw is worth less. Lengths are such that nine fits in ten need no more.
    """
    size, skewed = laplace.centre.size, (Care(80, 0.87, 0.66, 3, depth=3), Care(150, 0.96, 0.7, 6))
    if laplace.misfit < 0.25 and size <= 16:
        return Care(60, 0.65, 0.58 * size**0.3, 3, depth=1), *skewed
    if laplace.misfit < 1:
        return Care(50, 0.75, 0.54, 1.5, depth=2), *skewed
    return skewed


def chains_of(sample: Sample, seed: int) -> tuple[Run, tuple[Care, ...]]:
    """What runs PyMC's chains on a sample of one replicate, and the levels of care to try. Call both `quietly`."""
    from study.engines.pymc_sampler import compile_sampler, density_of

    description, parameters = describe(sample), sample.model.parameters
    sampler = compiled_once(_compiled, description.form, partial(compile_sampler, description))
    data = description.data
    scattered: Start = partial(sampler.scattered, description.starts)
    rng, laplace = np.random.default_rng(seed), None
    if not sample.model.groups:
        starts = np.array([scattered(own) for own in rng.integers(2**63, size=CHAINS).tolist()])
        laplace = approximate(density_of(sampler.model(data, scattered)), starts, rng)

    def near_mode(seed: int) -> Floats:
        return np.random.default_rng(seed).normal(0, _OVERDISPERSION, sampler.compiled.n_dim)

    def run(care: Care, length: int, seed: int) -> Trace:
        changes, start = {}, scattered
        if laplace is not None and care not in CAREFUL:
            changes, start = {"centre": laplace.centre, "root": laplace.root}, near_mode
        elif care == _OTHER_CENTRING:
            changes = {name: 1 - value.round() for name, value in data.items() if name.endswith("_centred")}
        draws, divergences = run_nutpie(sampler.model(data | changes, start), care, length, seed)
        shift = np.tensordot(sample.means[0], draws[parameters.slopes], 1)
        draws[parameters.intercept] -= shift
        draws[parameters.cuts] += shift
        return Trace(draws, divergences)

    return run, CAREFUL if laplace is None else _shortcuts(laplace) + CAREFUL


def sample_pymc(sample: Sample, settings: Settings, seed: int) -> Answer:
    """The posterior of a sample of one replicate. Chains that do not pass the gate are a failed fit."""

    def judge(draws: Floats, divergences: int) -> Answer:
        # Each path that meets a wall counts as divergent.
        answer = judge_chains("pymc", draws, 0 if sample.model.has_walls else divergences, settings)
        return replace(answer, record={**answer.record, "divergences": divergences})

    with quietly():
        run, ladder = chains_of(sample, seed)
        return converge("pymc", run, judge, ladder, settings.draws, seed)
