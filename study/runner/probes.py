"""Which few fits stand for all of a method's."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from study.plan.grid import Cell
from study.results.store.index import Index, succeeded
from study.results.store.record import CHECK
from study.runner.outcomes import stored_outcome

Evidence = Mapping[int, Sequence[tuple[str, str]]]  # for each cell, estimands with the keys that they are stored under

_POSITIONS = (0, 1, 0.5, 0.25, 0.75)  # of each probe among its cell's replicates: the latest show a change during a run
PROBES = len(_POSITIONS)


class Probe(NamedTuple):
    cell: int
    replicate: int


def varied_cells(cells: Sequence[Cell], count: int) -> list[int]:
    """Cells that take in as many levels of every dimension as so few can, and otherwise lie far apart."""
    chosen: list[int] = []
    seen: set[tuple[str, object]] = set()

    def merit(cell: Cell) -> tuple[int, int]:
        return len(cell.coords.items() - seen), min((abs(cell.index - other) for other in chosen), default=0)

    for _ in range(min(count, len(cells))):
        best = max(cells, key=merit)
        chosen.append(best.index)
        seen |= best.coords.items()
    return chosen


def shared_probes(cells: Sequence[Cell]) -> list[Probe]:
    """Those that every part of a study fits. They leave room for one of them to be fitted twice."""
    chosen = varied_cells(cells, PROBES - 1)
    return [Probe(chosen[i % len(chosen)], i // len(chosen)) for i in range(PROBES - 1)]


def stored_probes(cells: Sequence[Cell], evidence: Evidence, index: Index) -> list[Probe]:
    """Some of the stored fits. One that was kept for checking comes first, and one that failed, if any did, last."""

    def replicates(cell: int, ok: bool, prefix: str = "") -> list[int]:
        pieces = {piece for _, key in evidence[cell] if key.startswith(prefix) for piece in index.pieces(key)}
        found = [piece.replicates.start + np.flatnonzero(succeeded(piece) == ok) for piece in pieces]
        return np.unique(np.concatenate(found)).tolist() if found else []

    def has_success(cell: int) -> bool:
        return any(succeeded(piece).any() for _, key in evidence[cell] for piece in index.pieces(key))

    kept = [Probe(cell, replicate) for cell in evidence for replicate in replicates(cell, True, CHECK)][:1]
    chosen = varied_cells([cells[cell] for cell in evidence if has_success(cell)], PROBES)
    spread = []
    for i, position in enumerate(_POSITIONS if chosen else ()):
        own = replicates(cell := chosen[i % len(chosen)], True)
        spread.append(Probe(cell, own[round(position * (len(own) - 1))]))
    failures = (Probe(cell, replicate) for cell in evidence for replicate in replicates(cell, False))
    failed = next(([each] for each in failures if stored_outcome(index, evidence[each.cell], each.replicate) == {}), [])
    return [*list(dict.fromkeys([*kept, *spread]))[: PROBES - len(failed)], *failed]
