"""Open, join and clean the folders that runs wrote."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from study.arguments import Place, checked
from study.errors import StudyError
from study.results.results import Results, open_results
from study.results.store.folder import Folder
from study.results.store.upkeep import Cleaned, remove_superseded

if TYPE_CHECKING:
    from study.plan.plan import Plan


@checked
def load(folder: Place, run: int | None = None) -> Results:
    """The results in a folder that `study.run` wrote, or is still writing. `run` picks an earlier run by its number."""
    return open_results(Folder(folder), run)


@checked
def merge(folders: Place | Iterable[Place], out: Place | None = None, *, figure: bool = False) -> Results:
    """Copy the results of runs of one spec into `out`, by default outputs/<the spec's stem>. The parts are kept.

    If a part is absent or unfinished, so are the results; `study.run` on `out` then computes the rest.
    """
    from study.runner.merge import merge_parts

    paths = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    if not paths:
        raise StudyError("There is nothing to merge: name the parts' folders.")
    return merge_parts(map(Folder, paths), out, figure)


@checked
def clean(folder: Place, *, dry_run: bool = False) -> Cleaned:
    """Remove the earlier runs of a folder, and every stored number that its current run does not rest on."""
    place = Folder(folder)
    place.record()
    with place.locked():
        return remove_superseded(place, place.record(), dry_run)


def plan_to_repeat(results: Results) -> "Plan":
    """The plan of a run whose replicates are to be made again."""
    from study.runner.describe import is_repeatable

    if not is_repeatable(results.provenance):
        raise StudyError(
            f"{results.folder} was run by a version of study whose random numbers or fits differ from this one's, so "
            "its replicates cannot be made again. Use that version, or run the study again."
        )
    return results.plan
