"""A method that fails on every one of its first replicates stops the run."""

from collections import Counter
from collections.abc import Mapping, Sequence

from study.errors import StudyError
from study.results.store.index import Index, succeeded
from study.results.store.record import Record
from study.results.store.shard import FITS, Piece

_FAILURES = 20  # in all, before a method is given up
_IN_EACH_CELL = 2  # since it may be only some cells that it cannot do


class FailFast:
    """Holds back a method's failures until it first succeeds.

    Those of a method that is given up are never stored, as their cause often lies outside the spec: once a missing
    package is installed, say, they must not be reused.
    """

    def __init__(
        self, record: Record, wanted: Sequence[range], index: Index, planned: Mapping[str, Counter[int]]
    ) -> None:
        def has_succeeded(method: str) -> bool:
            covers = (index.fit_cover(list(k[method].values()), s) for k, s in zip(record.keys, wanted, strict=True))
            return any(succeeded(piece).any() for cover in covers for piece, _ in cover)

        self._held: dict[str, list[Piece]] = {method: [] for method in planned if not has_succeeded(method)}
        self._owed = {m: {cell: min(n, _IN_EACH_CELL) for cell, n in planned[m].items()} for m in self._held}
        self._failures: Counter[str] = Counter()
        self._enough = min(_FAILURES, sum(record.counts))

    def judge(self, method: str, cell: int, piece: Piece) -> list[Piece]:
        """The pieces that may be stored now."""
        if method not in self._held:
            return [piece]
        self._held[method].append(piece)
        if succeeded(piece).any():
            return self._held.pop(method)
        self._failures[method] += len(piece.replicates)
        owed = self._owed[method]
        if (left := owed.pop(cell, 0) - len(piece.replicates)) > 0:
            owed[cell] = left
        if not owed and self._failures[method] >= self._enough:
            raise StudyError(_verdict(method, self._failures[method], self._held[method][0]))
        return []

    def release(self) -> list[Piece]:
        return [piece for pieces in self._held.values() for piece in pieces]


def _verdict(method: str, count: int, piece: Piece) -> str:
    told = (piece.read(FITS, name)[0, 0] for name in ("traceback", "reason") if name in piece.parts[FITS])
    return (
        f"methods.{method}: {'its first fit' if count == 1 else f'each of its first {count} fits'} failed, so the run "
        f"has stopped. The first failure:\n\n{next(filter(None, told), 'no reason was given').rstrip()}\n\n"
        "Mend the method and run again; the other methods' work is kept. "
        "To record the failures and go on, run with --keep-going (keep_going=True)."
    )
