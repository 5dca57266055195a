"""Run a study, or go on with it."""

import re
from typing import Any

from study import limits
from study.api.progress import Display
from study.arguments import Place, checked
from study.errors import StudyError
from study.plan.plan import bind
from study.results.results import Results
from study.results.store.folder import Folder
from study.runner.fill import running
from study.runner.run import run_plan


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
    `jobs` is the number of workers: -1 for one on each core, or the `n_jobs` of `joblib.parallel_config` where that is
    set; -2 for one fewer than the cores. `population` stands in for the spec's [population] file. `part`, as in "2/8",
    does one share of the replicates, for `study.merge` to join. `scheduler` is the address of a Dask scheduler.
    `keep_going` records the failures of a method that never succeeds, where the run would otherwise stop. `figure` also
    saves the results' overview as summary.png.
    """
    number, parts = _read_part(part)
    plan = bind(spec, replications=replications, population_file=population)
    if not (plan.methods and plan.estimands):
        raise StudyError("A run needs at least one [methods.NAME] and one [estimands.NAME].")
    folder = Folder.for_study(plan.name + (f".part-{number}-of-{parts}" if parts > 1 else ""), out)
    targets = plan.spec.precision.targets if replications is None else {}
    with Display(progress) as display, running(folder, plan, jobs, scheduler, display, keep_going) as runner:
        return run_plan(runner, plan, targets, number, parts, figure)


def _read_part(part: str | tuple[int, int] | None) -> tuple[int, int]:
    if part is None:
        return 1, 1
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", part if isinstance(part, str) else "/".join(map(str, part)))
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= limits.PARTS:
        raise StudyError(
            f"part must be I/N, as in 2/8, with I from 1 to N and N at most {limits.PARTS:,}; it got {part}."
        )
    return int(found[1]), int(found[2])
