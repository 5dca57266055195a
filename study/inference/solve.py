"""Fit a block of samples with the engine that the settings name."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from study.inference.chains.hmc import can_take, sample_hmc
from study.inference.fits import Attempt, Fits
from study.inference.grid import sample_grid, weigh_values
from study.inference.importance.sampling import sample_importance, sample_slices
from study.inference.importance.search import search_for_mass
from study.inference.initial import InitialProposal, initial_proposals, is_log_concave
from study.inference.mle import maximise
from study.inference.newton import CONVERGED, find_modes
from study.inference.options import EngineOptions
from study.inference.points import Proposal, point_count, propose
from study.inference.sandwich import sandwich_adjust
from study.inference.target import Target
from study.jit.vectors import Integers
from study.regression.sample import Sample
from study.streams import stream_key

_IMPOSSIBLE = "no starting values make these data possible; check the priors' bounds and the link"
_IMPROPER = (
    "the model fits the outcome exactly, so sigma has no posterior; check that the outcome varies (within groups, "
    "if there are any) and that no predictor is made from it"
)
_MISSED = "the posterior has a plateau or a second peak that the draws did not reach; try more informative priors"
_WIDE = 10  # parameters; with fewer, even a quarter of a million points cost little more than chains

Attempts = Iterator[tuple[int, Attempt]]
Rung = Callable[[Target, int, InitialProposal, EngineOptions, int, int], Attempt]


def _pymc_answer(sample: Sample, r: int, settings: EngineOptions, key: int, number: int) -> Attempt:
    from study.pymc.engine import sample_pymc

    return sample_pymc(sample.one(r), settings, stream_key(key, number))


def _pymc(sample: Sample, which: Integers, settings: EngineOptions, key: int, numbers: list[int]) -> Attempts:
    for r in which.tolist():
        yield r, _pymc_answer(sample, r, settings, key, numbers[r])


def _pymc_rung(
    target: Target, r: int, opening: InitialProposal, settings: EngineOptions, key: int, number: int
) -> Attempt:
    return _pymc_answer(target.sample, r, settings, key, number)


def _against_search(
    rung: Rung, target: Target, r: int, opening: InitialProposal, settings: EngineOptions, key: int, number: int
) -> Attempt:
    """The rung's answer, unless the search finds mass that it has missed."""
    answer = rung(target, r, opening, settings, key, number)
    if answer.draws is None:
        return answer
    assert answer.weights is not None
    with suppress(np.linalg.LinAlgError):
        if search_for_mass(target, r, opening, settings, key, number).agrees(answer.draws, answer.weights):
            return answer
    return Attempt(answer.engine, record=answer.record, reason=_MISSED)


def _rungs(target: Target, opening: InitialProposal) -> Iterator[Rung]:
    """The ladder, from the quickest rung that may do. Importance sampling checks for missed mass by itself."""

    def checked(rung: Rung) -> Rung:
        return rung if is_log_concave(target, opening) else partial(_against_search, rung)

    model, hmc = target.model, can_take(target, opening)
    is_wide = hmc and len(model.names) >= _WIDE
    yield partial(sample_importance, patient=False) if is_wide else sample_importance
    if model.groups:
        yield checked(_pymc_rung)  # it samples the intercepts, so needs no quadrature
        return
    slices = [checked(sample_slices)] if model.family.auxiliary else []
    chains = [checked(sample_hmc)] if hmc else []
    yield from chains + slices if is_wide and not model.is_linear else slices + chains
    if is_wide:
        yield sample_importance
    from study.inference.chains.nuts import sample_nuts

    yield checked(sample_nuts)


def _auto(sample: Sample, which: Integers, settings: EngineOptions, key: int, numbers: list[int]) -> Attempts:
    if sample.model.groups and not sample.model.has_one_intercept_term:
        yield from _pymc(sample, which, settings, key, numbers)
        return
    target = Target(sample, walls=True)
    for r, opening in initial_proposals(target, which).items():
        if not opening.is_easy and sample.is_improper(r):
            yield r, Attempt("auto", reason=_IMPROPER)
            continue
        for rung in _rungs(target, opening):
            answer = rung(target, r, opening, settings, key, numbers[r])
            if answer.draws is not None:
                break
        yield r, answer


def _laplace(sample: Sample, which: Integers, settings: EngineOptions, key: int, numbers: list[int]) -> Attempts:
    """A normal at the mode in the unconstrained space. Nothing checks it: it is there to be compared."""
    target = Target(sample)
    modes = find_modes(target, which, 1e-8)
    centres, roots = modes.centre, modes.roots
    for r in which.tolist():
        if modes.state[r] != CONVERGED:
            yield r, Attempt("laplace", reason="the posterior has no mode inside its range; use engine = 'auto'")
            continue
        u, log_weights, _ = propose(
            Proposal(centres[r], roots[r], np.inf), point_count(settings.draws), key, numbers[r], 0
        )
        yield (
            r,
            Attempt("laplace", target.original(r, target.weigh_prior(r, u, log_weights)), None, {"ess": u.shape[1]}),
        )


def _grid(sample: Sample, which: Integers, settings: EngineOptions, key: int, numbers: list[int]) -> Attempts:
    if settings.values is not None:
        return ((r, weigh_values(sample, r, settings.values)) for r in which.tolist())
    target = Target(sample, walls=True)
    return ((r, sample_grid(target, r, opening, settings)) for r, opening in initial_proposals(target, which).items())


_BAYESIAN = {"auto": _auto, "laplace": _laplace, "grid": _grid, "pymc": _pymc}


def solve(sample: Sample, settings: EngineOptions, key: int, replicates: Integers) -> Fits:
    """`replicates` numbers the samples, and with `key` fixes all that is random. A failed fit is only recorded."""
    with np.errstate(all="ignore"):
        fits = (
            maximise(sample, settings) if settings.engine == "mle" else _posteriors(sample, settings, key, replicates)
        )
    fits.records["n_used"] = sample.n_used
    return fits


def _posteriors(sample: Sample, settings: EngineOptions, key: int, replicates: Integers) -> Fits:
    answers = [Attempt(settings.engine, reason=sample.faults.get(r, _IMPOSSIBLE)) for r in range(sample.replicates)]
    which = np.array([r for r in range(sample.replicates) if r not in sample.faults], np.int64)
    if which.size:
        for r, answer in _BAYESIAN[settings.engine](sample, which, settings, key, np.asarray(replicates).tolist()):
            answers[r] = answer
    if sample.model.is_weighted:
        return sandwich_adjust(sample, answers)
    return Fits.collect(answers, len(sample.model.names))
