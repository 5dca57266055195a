"""Copy pieces into a folder, and remove what the current run no longer asks for."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from study.results.store.folder import Folder
from study.results.store.index import Index, succeeded
from study.results.store.record import CHECK, Record
from study.results.store.shard import FITS, SHARD_BYTES, Piece, read_pieces


@dataclass(frozen=True)
class Cleaned:
    """What `study.clean` removed. `answers` counts one for each fit and estimand."""

    runs: int
    answers: int
    bytes: int


def copy_pieces(
    pieces: Iterable[Piece], rename: Callable[[str], str | None], folder: Folder, index: Index, only_good: bool = False
) -> None:
    """Add the parts that `rename` gives a key for to a folder and its index, unless it has them already."""
    copies: list[Piece] = []
    size = 0
    for piece in pieces:
        renamed = {key: rename(key) for key in piece.parts if key != FITS}
        keys = {key: new for key, new in renamed.items() if new and index.missing(new, piece.replicates)}
        has_fits = FITS in piece.parts
        for span in [] if not keys else _good_spans(piece) if only_good and has_fits else [piece.replicates]:
            copies.append(piece.only({FITS: FITS, **keys} if has_fits else keys, span))
            size += copies[-1].size
        if size > SHARD_BYTES:
            index.add(folder.add(copies))
            copies = []
            size = 0
    if copies:
        index.add(folder.add(copies))


def _good_spans(piece: Piece) -> list[range]:
    edges = piece.replicates.start + np.flatnonzero(np.diff(succeeded(piece), prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def remove_superseded(folder: Folder, record: Record, dry_run: bool) -> Cleaned:
    """Remove earlier runs and all that `record` does not rest on. Replicates beyond the number now asked for stay."""
    earlier = list(folder.runs().values())[:-1]
    answers = size = 0
    for path in [*earlier, *_leftovers(folder, record)]:
        size += path.stat().st_size
        if not dry_run:
            folder.remove(path)
    for path in folder.shards():
        pieces = read_pieces(path)
        if pieces is not None and all(key == FITS or record.rests_on(key) for p in pieces for key in p.parts):
            continue
        kept = list(_current_parts(pieces or [], record))
        answers += _answers(pieces or []) - _answers(kept)
        size += sum(piece.size for piece in pieces) - sum(piece.size for piece in kept) if pieces else 0
        if not dry_run:
            if kept:
                folder.add(kept)
            folder.remove(path)
    return Cleaned(len(earlier), answers, size)


def _leftovers(folder: Folder, record: Record) -> list[Path]:
    plans = [path for path in (folder.store / "plans").glob("*.plan") if re.fullmatch("[0-9a-f]{32}", path.stem)]
    return [*(path for path in plans if path != folder.plan_file(record)), *(folder.store / "shards").glob("*.damaged")]


def _current_parts(pieces: list[Piece], record: Record) -> Iterator[Piece]:
    for piece in pieces:
        if any(map(record.rests_on, piece.parts)):
            yield piece.only({key: key for key in piece.parts if key == FITS or record.rests_on(key)})


def _answers(pieces: list[Piece]) -> int:
    fitted = (piece for piece in pieces if FITS in piece.parts)
    return sum(len(piece.replicates) for piece in fitted for key in piece.parts if key != FITS and CHECK not in key)
