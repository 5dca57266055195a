"""Run a study, or go on with it."""

import logging
import os
import re
from dataclasses import replace
from typing import Any

from study import limits
from study.api.progress import Display
from study.arguments import checked
from study.errors import StudyError, counted
from study.plan.plan import Plan, bind
from study.results.design import StoredDesign, stored_labels
from study.results.results import Results, conclude
from study.results.store.folder import Folder
from study.results.store.ranges import split
from study.results.store.record import Record
from study.runner import precision
from study.runner.describe import describe, is_repeatable
from study.runner.editions import Editions
from study.runner.fill import Runner, running

Place = str | os.PathLike[str]
_log = logging.getLogger("study")


@checked
def run(
    spec: Any,
    out: Place | None = None,
    replications: int | None = None,
    jobs: int = -1,
    *,
    population: Place | None = None,
    part: str | tuple[int, int] | None = None,
    scheduler: str | None = None,
    keep_going: bool = False,
    progress: bool = True,
    figure: bool = False,
) -> Results:
    """Compute whatever the folder `out` lacks of a spec (a TOML file or a dict), and give the results.

    `out` is by default outputs/<the spec's stem>. `replications` stands in for the spec's own and for its [precision].
    `jobs` is the number of processes: -1 for one on each core, -2 for one fewer. `population` stands in for the spec's
    [population] file. `part`, as in "2/8", does one share of the replicates, for `study.merge` to join. `scheduler` is
    the address of a Dask scheduler. `keep_going` records the failures of a method that never succeeds, where the run
    would otherwise stop. `figure` also saves the results' overview as summary.png.
    """
    number, parts = _read_part(part)
    plan = bind(spec, replications=replications, population_file=population)
    if not (plan.methods and plan.estimands):
        raise StudyError("A run needs at least one [methods.NAME] and one [estimands.NAME].")
    folder = Folder.for_study(plan.name + (f".part-{number}-of-{parts}" if parts > 1 else ""), out)
    with Display(progress) as display, running(folder, plan, jobs, scheduler, display, keep_going) as runner:
        editions = Editions(runner, plan)
        editions.settle(latest.editions if (latest := folder.latest()) else {})
        if parts > 1:
            editions.keep_shared_fits()
        record, piloted = _record(plan, runner, editions, plan.spec.precision.targets if replications is None else {})
        record = _begin(folder, record, plan)
        wanted = [split(range(count), parts)[number - 1] for count in record.counts]
        filled = runner.fill(plan, record, wanted)
        _log.info(_account(filled.done + piloted, max(0, filled.reused - piloted), editions.fits))
        results = conclude(folder, record, runner.index, figure, refitted=filled.done > 0)
    results.plan = plan
    return results


def _read_part(part: str | tuple[int, int] | None) -> tuple[int, int]:
    if part is None:
        return 1, 1
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", part if isinstance(part, str) else "/".join(map(str, part)))
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= limits.PARTS:
        raise StudyError(
            f"part must be I/N, as in 2/8, with I from 1 to N and N at most {limits.PARTS:,}; it got {part}."
        )
    return int(found[1]), int(found[2])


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
    if earlier and not earlier.pilot and earlier.all_keys() - record.all_keys():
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
