"""Which stored pieces answer for which replicates, and their columns joined into arrays."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from study.results.store.ranges import overlap, without
from study.results.store.record import Record
from study.results.store.shard import FITS, Piece

Cover = list[tuple[Piece, range]]


class Index:
    """Pieces by key. `timeout` is the time that a fit is now allowed: one stopped sooner counts as not run."""

    def __init__(self, pieces: Iterable[Piece] = (), timeout: float | None = None) -> None:
        self._pieces: dict[str, list[Piece]] = defaultdict(list)
        self._timeout = timeout
        self.add(pieces)

    def add(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if piece.timeout is None or (self._timeout is not None and self._timeout <= piece.timeout):
                for key in piece.parts.keys() - {FITS}:
                    self._pieces[key].append(piece)

    def __iter__(self) -> Iterator[str]:
        """The keys, in the order in which they were first stored."""
        return iter(self._pieces)

    def pieces(self, key: str) -> Sequence[Piece]:
        return self._pieces.get(key, ())

    def missing(self, key: str, wanted: range) -> list[range]:
        return without(wanted, (piece.replicates for piece in self._pieces.get(key, ())))

    def stored(self, keys: Iterable[str], wanted: range) -> int:
        """How many of a method's fits are stored: the fewest under any of its keys."""
        return min((len(wanted) - sum(map(len, self.missing(key, wanted))) for key in keys), default=0)

    def holds(self, record: Record) -> bool:
        """Whether nothing that a run asks for is missing."""
        cells = zip(record.keys, record.counts, strict=True)
        asked = [(key, count) for cell, count in cells for keys in cell.values() for key in keys.values()]
        asked += [(key, 1) for cell in record.truths for key in cell.values()]
        return not any(self.missing(key, range(count)) for key, count in asked)

    def cover(self, key: str, wanted: range) -> Cover:
        """One piece for each stored replicate of `wanted`. A fit that was stopped gives way to one that finished."""
        pieces = self._pieces.get(key, [])
        cover: Cover = []
        reached = wanted.start
        for piece in sorted((p for p in pieces if p.timeout is None), key=lambda piece: piece.replicates.start):
            if span := overlap(piece.replicates, range(reached, wanted.stop)):
                cover.append((piece, span))
                reached = span.stop
        for piece in pieces:
            if piece.timeout is not None:
                gaps = without(overlap(piece.replicates, wanted), (span for _, span in cover))
                cover += [(piece, gap) for gap in gaps]
        return cover

    def columns(self, key: str, wanted: range) -> dict[str, None]:
        """The names of the columns that any piece has under `key`, in order."""
        return {name: None for piece, _ in self.cover(key, wanted) for name in piece.parts[key]}

    def truth(self, key: str) -> dict[str, np.ndarray]:
        """The `value` and `error` of a truth that all replicates share; nothing if it varies or is not known yet."""
        return {name: p.read(key, name)[:, 0] for p in self._pieces.get(key, [])[:1] for name in p.parts[key]}

    def fill(self, key: str, wanted: range, rows: range, columns: Mapping[str, np.ndarray]) -> None:
        """Write what is stored into arrays of shape (rows, replicates), leaving the rest as it is."""
        for piece, span in self.cover(key, wanted):
            into, taken = _within(span, wanted), _within(span, piece.replicates)
            for name in piece.parts[key].keys() & columns.keys():
                columns[name][:, into] = piece.read(key, name, rows)[:, taken]

    def outcomes(self, key: str, wanted: range) -> tuple[np.ndarray, np.ndarray]:
        """For each replicate, whether it has been tried and whether its fit succeeded."""
        tried, ok = np.zeros((2, len(wanted)), bool)
        for piece, span in self.cover(key, wanted):
            tried[_within(span, wanted)] = True
            ok[_within(span, wanted)] = succeeded(piece)[_within(span, piece.replicates)]
        return tried, ok

    def fit_cover(self, keys: Sequence[str], wanted: range) -> Cover:
        """The pieces behind any of a method's estimands, oldest first. They overlap where one was added later."""
        cover = dict.fromkeys(found for key in keys for found in self.cover(key, wanted))
        return sorted(cover, key=lambda found: str(found[0].source))


def succeeded(piece: Piece) -> np.ndarray:
    status = piece.parts[FITS]["status"]
    return (
        piece.read(FITS, "status")[0] == "ok" if status.size else np.full(len(piece.replicates), status.value == "ok")
    )


def fill_fits(cover: Cover, wanted: range, columns: Mapping[str, np.ndarray]) -> None:
    """Write the fits' records into arrays of shape (replicates,). Of two records of one fit, a failure stands."""
    open_ = np.ones(len(wanted), bool)
    for piece, whole in cover:
        if span := overlap(whole, wanted):
            into, taken = _within(span, wanted), _within(span, piece.replicates)
            for name in piece.parts[FITS].keys() & columns.keys():
                np.copyto(columns[name][into], piece.read(FITS, name)[0, taken], where=open_[into])
            open_[into] &= succeeded(piece)[taken]


def _within(span: range, whole: range) -> slice:
    return slice(span.start - whole.start, span.stop - whole.start)
