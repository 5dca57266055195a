"""The steps of a run: check users' functions, fix the number of replicates, fill the store, and export the results."""

import logging
from dataclasses import replace

from study.errors import counted
from study.plan.plan import Plan
from study.results.design import StoredDesign, stored_labels
from study.results.results import Results, conclude
from study.results.store.folder import Folder
from study.results.store.ranges import split
from study.results.store.record import Record
from study.runner import precision
from study.runner.describe import describe, is_repeatable
from study.runner.editions import Editions
from study.runner.fill import Runner

_log = logging.getLogger("study")


def run_plan(runner: Runner, plan: Plan, targets: dict[str, float], number: int, parts: int, figure: bool) -> Results:
    """Part `number` of `parts`, with the replicates that give the Monte Carlo errors in `targets`, if there are any."""
    folder = runner.folder
    editions = Editions(runner, plan)
    editions.settle(latest.editions if (latest := folder.latest()) else {})
    if parts > 1:
        editions.keep_shared_fits()
    record, piloted = _record(plan, runner, editions, targets)
    record = _begin(folder, record, plan)
    wanted = [split(range(count), parts)[number - 1] for count in record.counts]
    filled = runner.fill(plan, record, wanted)
    _log.info(_account(filled.done + piloted, max(0, filled.reused - piloted), editions.fits))
    results = conclude(folder, record, runner.index, figure, refitted=filled.done > 0)
    results.plan = plan
    return results


def _record(plan: Plan, runner: Runner, editions: Editions, targets: dict[str, float]) -> tuple[Record, int]:
    """The run's record with each cell's number of replicates, and how many fits it took to find those."""
    count = precision.pilot_size(targets) if targets else plan.spec.replications
    labels = {name: stored_labels(plan, name) for name in plan.estimands}
    record = describe(plan, [count] * len(plan.cells), labels, editions.tags)
    if not targets:
        return record, 0
    pilot = replace(record, pilot=True)
    if not runner.index.holds(pilot):
        _begin(runner.folder, pilot, plan)
    fitted = runner.fill(plan, pilot, [range(count)] * len(plan.cells)).done
    counts = precision.counts_for(targets, pilot, runner.index)
    chosen = f"{min(counts):,}" + (f" to {max(counts):,}" if max(counts) > min(counts) else "")
    _log.info(f"From a pilot of {count:,} replicates, the precision asked for takes {chosen} in a cell.")
    return replace(record, counts=counts), fitted


def _begin(folder: Folder, record: Record, plan: Plan) -> Record:
    if current := folder.current(record):
        return current
    earlier = folder.latest()
    record = folder.begin(replace(record, design=StoredDesign.of(plan).to_json()), plan.pack(folder.path))
    if earlier and not earlier.pilot and earlier.all_keys - record.all_keys:
        number = max(folder.runs()) - 1
        news = "The spec, its code or its data has changed. What it no longer asks for is kept"
        if not is_repeatable(earlier.provenance):
            news = "This version of study gives other numbers, so all is computed anew. The earlier results are kept"
        elif earlier.study == record.study:
            news = "The earlier results are kept"
        _log.info(f"{news}: see `study show {folder.shown} --run {number}`.")
    return record


def _account(fitted: int, reused: int, checks: int) -> str:
    checked = f" Checking your methods took {counted(checks, 'more fit')}." if checks else ""
    if not fitted:
        return (
            f"All {reused:,} fits were stored.{checked}"
            if checks
            else f"Fitted nothing: all {reused:,} fits were stored."
        )
    return f"Made {counted(fitted, 'fit')}" + (f" and reused {reused:,}." if reused else ".") + checked
