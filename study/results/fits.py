"""The fits' records: laid out for fits.nc, and counted by reason."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import h5py
import numpy as np

from study.paths import without_paths
from study.results.gather import SLAB_VALUES
from study.results.netcdf import Group, Slab, put, put_text, slabs
from study.results.store.index import Cover, Index, fill_fits
from study.results.store.record import Record
from study.results.store.shard import FITS

_TEXTS = {"status": "not run", "engine": "", "reason": "", "warning": ""}  # with their values before a fit has run
_TEXT_BYTES = 200_000_000  # of a column when it is read whole. Past them its texts are cut, to no less than:
_LEAST_WIDTH = 120
_SLAB_FITS = SLAB_VALUES // 8
_KINDS = {"reason": "failure", "warning": "warning"}
_REASONS = 100  # of each method and kind that are counted by name


def write_fits(root: h5py.Group, record: Record, index: Index) -> None:
    """Write fits.nc. A column that is blank throughout is never written, and so takes no room."""
    covers = [
        index.fit_cover(list(keys[method].values()), range(count))
        for keys, count in zip(record.keys, record.counts, strict=True)
        for method in record.methods
    ]
    stored = [item for cover in covers for piece, _ in cover for item in piece.parts[FITS].items()]
    numbers = sorted({name for name, column in stored if column.rows})
    coords = {**record.axes, record.method_dim: record.methods, "replicate": np.arange(max(record.counts))}
    group = Group(root, coords, {"method_dim": record.method_dim})
    widest = max(_LEAST_WIDTH, _TEXT_BYTES // (len(covers) * max(record.counts)))
    variables = {name: group.text(name, list(coords), min(_width(covers, name), widest)) for name in _TEXTS}
    variables |= {name: group.variable(name, list(coords), float, fillvalue=np.nan) for name in numbers}
    used = {"status", *(name for name, column in stored if not column.is_blank)}
    blanks = {name: np.array(_TEXTS[name], object) if name in _TEXTS else np.nan for name in variables if name in used}
    for slab, columns in _slabs(record, covers, blanks):
        for name, values in columns.items():
            if name not in _TEXTS:
                put(variables[name], slab.box, values)
            elif name == "status" or values.any():
                put_text(variables[name], slab.box, _without_paths(values) if name in _KINDS else values)


def _without_paths(texts: np.ndarray) -> np.ndarray:
    """The texts without absolute paths, which shards of format 1 still hold."""
    return np.frompyfunc(cache(without_paths), 1, 1)(texts)


def _width(covers: list[Cover], name: str) -> int:
    width = max(1, len(_TEXTS[name]))
    for piece in (piece for cover in covers for piece, _ in cover if name in piece.parts[FITS]):
        column = piece.parts[FITS][name]
        texts = set(piece.read(FITS, name)[0]) if column.size else {str(column.value)}
        width = max(width, *(len(text.encode(errors="replace")) for text in texts))
    return width


def _slabs(record: Record, covers: list[Cover], blanks: Mapping[str, Any]) -> Iterator[tuple[Slab, dict]]:
    """The records, as arrays over the cells, method and replicate. `covers` has one for each cell and method."""
    replicates = max(record.counts)
    for slab in slabs((*record.shape, len(record.methods), replicates), _SLAB_FITS):
        span = range(replicates)[slab.box[-1]]
        shape = (math.prod(slab.shape[:-1]), len(span))
        columns = {name: np.full(shape, blank) for name, blank in blanks.items()}
        for row in range(shape[0]):
            cover = covers[slab.flat.start // replicates + row]
            fill_fits(cover, span, {name: column[row] for name, column in columns.items()})
        yield slab, {name: column.reshape(slab.shape) for name, column in columns.items()}


def tally(record: Record, index: Index) -> dict[str, Any]:
    """How many fits were asked for and are stored; and the failures and warnings by method and reason, as JSON."""
    asked = stored = 0
    for cell, count in zip(record.keys, record.counts, strict=True):
        for keys in cell.values():
            asked += count * bool(keys)
            stored += index.stored(keys.values(), range(count))
    rows = [[method, *row] for method in record.methods for row in _reasons(record, index, method)]
    return {"fits_asked": asked, "fits_stored": stored, "failures": json.dumps(rows)}


def _reasons(record: Record, index: Index, method: str) -> Iterator[list[Any]]:
    """Why a method's fits failed or warned: the kind, reason, count and traceback, commonest first."""
    counters = {name: Counter[str]() for name in _KINDS}
    tracebacks: dict[str, str] = {}
    for keys, span in zip(record.keys, map(range, record.counts), strict=True):
        cover = index.fit_cover(list(keys[method].values()), span)
        if all(column.is_blank for piece, _ in cover for name, column in piece.parts[FITS].items() if name in _KINDS):
            continue
        for part in (span[i : i + _SLAB_FITS] for i in range(0, len(span), _SLAB_FITS)):
            notes = {name: np.full(len(part), "", object) for name in (*_KINDS, "traceback")}
            fill_fits(cover, part, notes)
            notes = {name: _without_paths(texts) if texts.any() else texts for name, texts in notes.items()}
            for name, counts in counters.items():
                counts.update(filter(None, notes[name]))
            for i in np.flatnonzero(notes["traceback"])[:_REASONS]:
                tracebacks.setdefault(notes["reason"][i], notes["traceback"][i])
    for name, counts in counters.items():
        common = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_REASONS]
        if others := counts.total() - sum(count for _, count in common):
            common.append(("other reasons", others))
        for reason, count in common:
            yield [_KINDS[name], reason, count, tracebacks.get(reason, "") if name == "reason" else ""]
