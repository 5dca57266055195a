"""Join the folders of a run made in parts."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

from study.arguments import Place
from study.errors import StudyError
from study.results.results import Results, conclude
from study.results.store.folder import Folder
from study.results.store.index import Index
from study.results.store.record import Record, tagged, untagged
from study.results.store.upkeep import copy_pieces
from study.runner.parts import Part, disagreement

_log = logging.getLogger("study")


def merge_parts(folders: Iterable[Folder], out: Place | None, figure: bool) -> Results:
    """Copy the parts' pieces into one folder, whose run then asks for as many replicates as any of them does."""
    parts = [Part(folder, folder.record()) for folder in folders]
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
