"""Fit a block of samples with the engine that the options name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from study.inference.fits import Attempt, Fits
from study.inference.grid import GRID, weigh_values
from study.inference.ladder import LADDER, climb
from study.inference.laplace import sample_laplace
from study.inference.options import EngineOptions
from study.inference.rung import Rung
from study.jit.vectors import Integers
from study.regression.mixed.posterior.importance import sample_by_importance
from study.regression.mixed.posterior.joint import Joint
from study.regression.mixed.structure import grouping_of
from study.regression.mle import maximise
from study.regression.sample import Sample
from study.regression.sandwich import sandwich_adjust
from study.regression.target import target_of
from study.streams import stream_key

_IMPOSSIBLE = "no starting values make these data possible; check the priors' bounds and the link"


def _with_effects(joint: Joint) -> Attempt:
    """The ladder for group terms that quadrature does not integrate out."""
    attempt = sample_by_importance(joint)
    if attempt.draws is None and (reason := joint.target.why_improper(joint.r)):
        return Attempt(joint.options.engine, reason=reason)
    return _by_chains(joint) if attempt.draws is None else attempt


def _by_chains(joint: Joint) -> Attempt:
    from study.regression.mixed.posterior.chains import sample_by_chains  # which loads SciPy's sparse matrices

    return sample_by_chains(joint)


def _attempts(
    sample: Sample, which: Integers, options: EngineOptions, key: int, numbers: list[int], ladder: Sequence[Rung]
) -> Iterator[tuple[int, Attempt]]:
    def by_pymc(r: int) -> Attempt:
        from study.pymc.engine import sample_pymc

        return sample_pymc(sample.one(r), options, stream_key(key, numbers[r]))

    model = sample.model
    if model.groups and options.engine == "pymc":
        return ((r, by_pymc(r)) for r in which.tolist())
    target = target_of(sample)
    if options.values is not None:
        return ((r, weigh_values(target, r, options.values)) for r in which.tolist())
    if options.engine == "laplace":
        return sample_laplace(target, which, options, key, numbers)
    if options.engine != "auto":
        ladder = [GRID if options.engine == "grid" else Rung(lambda posterior: by_pymc(posterior.r))]
    elif model.groups:
        cubed, grouping = replace(target, cube_root=True), grouping_of(sample)
        joints = {r: Joint(cubed, r, grouping, options, key, numbers[r]) for r in which.tolist()}
        if not model.integrates_groups:
            return ((r, _with_effects(joint)) for r, joint in joints.items())
        ladder = [*ladder, Rung(lambda posterior: _by_chains(joints[posterior.r]))]
    return climb(ladder, target, which, options, key, numbers)


def _posteriors(sample: Sample, options: EngineOptions, key: int, numbers: list[int], ladder: Sequence[Rung]) -> Fits:
    impossible = sample.model.why_impossible or _IMPOSSIBLE
    faults = sample.faults
    if any(prior.is_default for prior in sample.model.priors if prior.key == "cuts"):
        faults = sample.model.far_origins(sample.rows, sample.table.starts) | faults
    attempts = [Attempt(options.engine, reason=faults.get(r, impossible)) for r in range(sample.replicates)]
    which = np.array([r for r in range(sample.replicates) if r not in faults], np.int64)
    for r, attempt in _attempts(sample, which, options, key, numbers, ladder) if which.size else ():
        attempts[r] = attempt
    if sample.model.is_weighted:
        return sandwich_adjust(sample, attempts)
    return Fits.collect(attempts, len(sample.model.names))


def solve(
    sample: Sample, options: EngineOptions, key: int, replicates: Integers, ladder: Sequence[Rung] = LADDER
) -> Fits:
    """`replicates` numbers the samples, and with `key` fixes all that is random. A failed fit is only recorded."""
    with np.errstate(all="ignore"):
        if options.engine == "mle":
            fits = maximise(sample, options)
        else:
            fits = _posteriors(sample, options, key, np.asarray(replicates).tolist(), ladder)
    fits.records["n_used"] = sample.n_used
    return fits
