"""Join the folders of a run made in parts, and clear a folder of superseded results."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import replace

from study.api.results import Results, conclude
from study.arguments import checked
from study.errors import StudyError
from study.results.store.folder import Folder
from study.results.store.index import Index
from study.results.store.record import Record, tagged, untagged
from study.results.store.upkeep import Cleaned, copy_pieces, remove_superseded
from study.runner.parts import Part, disagreement

Place = str | os.PathLike[str]
_log = logging.getLogger("study")


@checked
def merge(folders: Place | Iterable[Place], out: Place | None = None, *, figure: bool = False) -> Results:
    """Copy the results of runs of one spec into `out`, by default outputs/<the spec's stem>. The parts are kept.

    If a part is absent or unfinished, so are the results; `study.run` on `out` then computes the rest.
    """
    paths = [folders] if isinstance(folders, str | os.PathLike) else folders
    parts = [Part(folder, folder.record()) for folder in map(Folder, paths)]
    if not parts:
        raise StudyError("There is nothing to merge: name the parts' folders.")
    _check_alike(parts)
    leading = max(parts, key=lambda part: not part.record.pilot)
    counts = [max(counts) for counts in zip(*(part.record.counts for part in parts), strict=True)]
    plan = leading.folder.plan(leading.record)
    folder = Folder.for_study(leading.record.name, out)
    with folder.locked():
        index = Index(folder.pieces(mend=True), leading.record.timeout)
        record = _in_editions_of(folder, replace(leading.record, counts=counts), parts)
        for part in parts:
            copy_pieces(part.folder.pieces(), _retagging(part.record, record), folder, index)
        return conclude(folder, folder.begin(record, plan), index, figure)


def _check_alike(parts: list[Part]) -> None:
    first = parts[0]
    for part in parts:
        if part.record.study != first.record.study:
            raise StudyError(
                f"{part.folder.shown} and {first.folder.shown} are not runs of one study: "
                f"{_difference(first.record, part.record)}. Run every part from the same spec, code and data."
            )
    if news := disagreement(parts):
        raise StudyError(
            f"{news}. Something that it uses differed, such as a file, an environment variable or a library. Run the "
            "part that is out of date again, or merge the others and let `study run` compute the rest."
        )


def _in_editions_of(folder: Folder, record: Record, parts: list[Part]) -> Record:
    """The record under the keys of what the folder already holds of this study, if that agrees with the parts."""
    held = folder.latest()
    if held is None or held.study != record.study or not record.editions:
        return record
    if news := disagreement([Part(folder, held), *parts]):
        _log.warning(
            f"{news}. What the folder held is kept apart: see `study show {folder.shown} --run {max(folder.runs())}`."
        )
        return record
    return replace(record, keys=held.keys, truths=held.truths, editions=held.editions)


def _retagging(source: Record, target: Record) -> Callable[[str], str]:
    tags = {tag: target.editions[place] for place, tag in source.editions.items()}

    def rename(stored: str) -> str:
        key, own = untagged(stored)
        return tagged(key, [tags.get(tag, tag) for tag in own])

    return rename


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
