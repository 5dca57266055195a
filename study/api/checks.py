"""Check a study before its run, a method by calibration, and a run's fits against PyMC."""

from collections.abc import Mapping
from typing import Annotated, Any

from study import limits
from study.api.results import load, plan_to_repeat
from study.arguments import Place, between, checked
from study.checks.audit import Audit, audit_run
from study.checks.calibration import FEWEST, Calibration, calibrate_method, simulation_of
from study.checks.check import Check
from study.errors import StudyError
from study.plan.grid import locate
from study.plan.inputs import Source
from study.plan.plan import bind
from study.plan.traces import check_samples_differ
from study.results.results import Results


@checked
def check(spec: Source, population: Place | None = None) -> Check:
    """Find a spec's faults, and describe the study: its DAG, truths, samples, priors, large-sample bias and cost.

    `population` replaces the spec's population file.
    """
    plan = bind(spec, population_file=population)
    check_samples_differ(plan.bound_cell(plan.cells[0]))
    return Check(plan)


@checked
def calibrate(
    spec: Any,
    method: str | None = None,
    *,
    replications: Annotated[int, between(FEWEST, limits.CALIBRATIONS)] = 2000,
    false_alarm: Annotated[float, between(1e-6, 0.5)] = 0.01,
    engine: str | None = None,
    priors: Mapping[str, str] | None = None,
    jobs: int = -1,
    where: Mapping[str, Any] | None = None,
    **levels: Any,
) -> Calibration:
    """Draw parameters from a method's priors and outcomes from its model, fit, and test that the ranks are uniform.

    The predictors are those of one cell, chosen by keywords, as in `n=100`, or by `where`; what is left out is at its
    first level. `engine` replaces the method's. `priors` replace those that the parameters are drawn from.
    """
    plan = bind(spec)
    cell = plan.cells[locate(plan.axes, {**(where or {}), **levels})]
    simulation = simulation_of(plan, cell, method, engine, dict(priors or {}))
    return calibrate_method(simulation, replications, false_alarm, jobs)


@checked
def audit(
    source: Results | Place,
    method: str | None = None,
    *,
    random: Annotated[int, between(0, limits.AUDITED_FITS)] = 3,
    worst: Annotated[int, between(0, limits.AUDITED_FITS)] = 3,
    draws: Annotated[int, between(1000, limits.RUN_DRAWS)] = 2000,
    where: Mapping[str, Any] | None = None,
    **levels: Any,
) -> Audit:
    """Fit again with PyMC, for each Bayesian method of a run, `random` replicates and the `worst` by diagnostics.

    `draws` is the accuracy asked of PyMC. Keywords, as in `n=100`, or `where` keep to some of the cells.
    This runs the code that is stored in the folder, so trust it as you would a script.
    """
    if not random + worst:
        raise StudyError("random and worst are both 0, which leaves nothing to audit.")
    results = source if isinstance(source, Results) else load(source)
    plan_to_repeat(results)
    return audit_run(results, method, {**(where or {}), **levels}, random, worst, draws)
