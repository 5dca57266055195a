"""Join the folders of a run made in parts, and clear a folder of superseded results."""

import os
from collections.abc import Iterable
from dataclasses import replace

from study.api.results import Results, conclude
from study.arguments import checked
from study.errors import StudyError
from study.store.folder import Folder
from study.store.index import Index
from study.store.record import Record
from study.store.upkeep import Cleaned, copy_shards, remove_superseded

Place = str | os.PathLike[str]


@checked
def merge(folders: Place | Iterable[Place], out: Place | None = None, *, figure: bool = False) -> Results:
    """Copy the results of runs of one spec into `out`, by default outputs/<the spec's stem>. The parts are kept.

    If a part is absent or unfinished, so are the results; `study.run` on `out` then computes the rest.
    """
    parts = [Folder(path) for path in ([folders] if isinstance(folders, str | os.PathLike) else folders)]
    if not parts:
        raise StudyError("There is nothing to merge: name the parts' folders.")
    records = [part.record() for part in parts]
    for part, other in zip(parts, records, strict=True):
        if other.numbers != records[0].numbers:
            raise StudyError(
                f"{part.shown} and {parts[0].shown} are not runs of one study: {_difference(records[0], other)}. "
                "Run every part from the same spec, code and data."
            )
    part, record = max(zip(parts, records, strict=True), key=lambda pair: not pair[1].pilot)
    record = replace(record, counts=[max(counts) for counts in zip(*(each.counts for each in records), strict=True)])
    plan, folder = part.plan(record), Folder.for_study(record.name, out)
    with folder.locked():
        for part in parts:
            copy_shards(part, folder)
        record = folder.begin(record, plan)
        return conclude(folder, record, Index(folder.pieces(mend=True), record.timeout), figure)


def _difference(first: Record, other: Record) -> str:
    if first.provenance["seed"] != other.provenance["seed"]:
        return "their seeds differ"
    for name, told in (("axes", "grids"), ("methods", "methods"), ("estimands", "estimands")):
        if getattr(first, name) != getattr(other, name):
            return f"their {told} differ"
    return "their processes, methods, code, data or versions differ"


@checked
def clean(folder: Place, *, dry_run: bool = False) -> Cleaned:
    """Remove the earlier runs of a folder, and every stored number that its current run does not rest on."""
    place = Folder(folder)
    place.record()
    with place.locked():
        return remove_superseded(place, place.record(), dry_run)
