"""Run one replicate again, in the foreground."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from study.api.results import load, plan_to_repeat
from study.arguments import checked
from study.checks.replay import Replay, choose_replicate
from study.parallel.guard import DIED, TIMED_OUT
from study.plan.plan import bind
from study.results.results import Results

_log = logging.getLogger("study")


@checked
def replay(
    source: Any,
    replicate: int | None = None,
    method: str | None = None,
    *,
    failed: bool = False,
    where: Mapping[str, Any] | None = None,
    **levels: Any,
) -> Replay:
    """Fit one replicate again, of a run (its folder or Results) or of a spec.

    Its cell is chosen by keywords, as in `n=100`, or by `where`. A dimension or method that is left out is at its first
    level, unless `failed` asks for the run's first failed fit among those that fit the choice.

    This runs the code that is stored in the folder, so trust it as you would a script.
    """
    found = choose(source, replicate, method, failed, {**(where or {}), **levels})
    if found.stored.startswith((DIED, TIMED_OUT)):
        _log.warning(f"In the run, {found.stored}. So it is fitted only once you ask for more than its `data`.")
    else:
        found.warn_of_change()
    return found


def choose(source: Any, replicate: int | None, method: str | None, failed: bool, levels: Mapping[str, Any]) -> Replay:
    """A Replay that has not fitted anything yet."""
    is_folder = isinstance(source, str | os.PathLike) and not Path(source).is_file() and Path(source).suffix != ".toml"
    results = load(source) if is_folder else source if isinstance(source, Results) else None
    plan = plan_to_repeat(results) if results else bind(source)
    return choose_replicate(plan, results, replicate, method, failed, levels)
