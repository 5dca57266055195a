"""Copy shards from one folder to another, and remove what the current run no longer asks for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from study.store.folder import Folder
from study.store.record import Record
from study.store.shard import FITS, Piece, read_pieces


@dataclass(frozen=True)
class Cleaned:
    """`answers` counts one for each fit and estimand."""

    runs: int
    answers: int
    bytes: int


def copy_shards(source: Folder, target: Folder) -> None:
    """A shard keeps its name, so one that is there already is not copied twice."""
    have = {path.name for path in target.shards()}
    for path in dict.fromkeys(piece.source for piece in source.pieces()):
        if isinstance(path, Path) and path.name not in have:
            target.write(target.store / "shards" / path.name, [path.read_bytes()])


def remove_superseded(folder: Folder, record: Record, dry_run: bool) -> Cleaned:
    """Replicates beyond the number now asked for stay, since they are not superseded."""
    current, earlier = record.all_keys(), list(folder.runs().values())[:-1]
    answers = size = 0
    for path in [*earlier, *_leftovers(folder, record)]:
        size += path.stat().st_size
        if not dry_run:
            path.unlink()
    for path in folder.shards():
        pieces = read_pieces(path)
        if pieces is not None and all(piece.parts.keys() <= current | {FITS} for piece in pieces):
            continue
        kept = list(_current_parts(pieces or [], current))
        answers += _answers(pieces or []) - _answers(kept)
        size += sum(piece.size for piece in pieces) - sum(piece.size for piece in kept) if pieces else 0
        if not dry_run:
            if kept:
                folder.add(kept)
            path.unlink()
    return Cleaned(len(earlier), answers, size)


def _leftovers(folder: Folder, record: Record) -> list[Path]:
    plans = [path for path in (folder.store / "plans").glob("*.plan") if re.fullmatch("[0-9a-f]{32}", path.stem)]
    return [*(path for path in plans if path != folder.plan_file(record)), *(folder.store / "shards").glob("*.damaged")]


def _current_parts(pieces: list[Piece], current: set[str]) -> Iterator[Piece]:
    for piece in pieces:
        if piece.parts.keys() & current:
            yield piece.only([key for key in piece.parts if key in current or key == FITS])


def _answers(pieces: list[Piece]) -> int:
    return sum(len(piece.replicates) * (len(piece.parts) - 1) for piece in pieces if FITS in piece.parts)
