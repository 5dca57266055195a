"""From the store to the three netCDF files that plain xarray opens."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import h5py
import numpy as np
from threadpoolctl import threadpool_limits

from study.measures.definitions import FAILED, NOT_RUN, OK
from study.runner.gather import SLAB_VALUES, Gathered, Gatherer
from study.store.folder import DATASETS, FIGURE, FITS_FILE, REPLICATES, SUMMARY, Folder
from study.store.index import Cover, Index, fill_fits
from study.store.netcdf import TEXT, Group, Slab, slabs
from study.store.record import Record
from study.store.shard import FITS

_STATUS = {"flag_values": np.array([NOT_RUN, OK, FAILED], np.int8), "flag_meanings": "not_run ok failed"}
_WORDS = {"status": "not run", "engine": ""}  # short, and set for every fit; with their values before it has run
_WORD_WIDTH = 12
_NOTES = {"reason": "failure", "warning": "warning"}
_REASONS = 100  # of each method and kind that are counted by name


def published(folder: Folder, record: Record) -> dict[str, IO[bytes]] | None:
    """The open files of a finished run, if all three are as they were written from this record."""
    with ExitStack() as stack:
        files = {}
        for name in DATASETS:
            if not (file := folder.published(name, record.identity)):
                return None
            files[name] = stack.enter_context(file)
        stack.pop_all()
        return files


def publish(folder: Folder, record: Record, index: Index) -> None:
    with ExitStack() as stack:
        files = {name: stack.enter_context(folder.publishing(name, record.identity)) for name in DATASETS}
        export(record, index, files)
        if folder.is_published(FIGURE):
            folder.withdraw(FIGURE)


def export(record: Record, index: Index, files: Mapping[str, IO[bytes]]) -> None:
    """Write any of the three, each to its open file."""
    wanted = [range(count) for count in record.counts]
    with threadpool_limits(1), ExitStack() as stack:
        roots = {name: stack.enter_context(_root(file, record)) for name, file in files.items()}
        for estimand in record.estimands if roots.keys() - {FITS_FILE} else ():
            gatherer = Gatherer(record, index, estimand, wanted)
            kinds = ((SUMMARY, _Summary), (REPLICATES, _Replicates))
            groups = [kind(roots[name], gatherer) for name, kind in kinds if name in roots]
            for gathered in gatherer:
                for group in groups:
                    group.write(gathered)
        if FITS_FILE in roots:
            _write_fits(roots[FITS_FILE], record, index)
        if SUMMARY in roots:
            roots[SUMMARY].attrs.update(_tally(record, index))


@contextmanager
def _root(file: IO[bytes], record: Record) -> Iterator[h5py.Group]:
    with h5py.File(file, "w", track_order=True) as root:
        root.attrs.update(record.provenance)
        yield root


class _EstimandGroup:
    def __init__(self, root: h5py.Group, gatherer: Gatherer, **coords: np.ndarray) -> None:
        record, name, reference = gatherer.record, gatherer.estimand, gatherer.question.reference
        own = record.estimands[name]
        attrs = {} if reference is None else {"reference": record.methods[reference]}
        self._cells, self._own = list(record.axes), list(own["coords"])
        self._group = Group(
            root.create_group(name, track_order=True),
            {**record.axes, "method": record.methods, **own["coords"], **coords},
            own["attrs"] | attrs | {key: record.provenance[key] for key in ("format_version", "title", "seed")},
        )
        self._variables: dict[str, h5py.Dataset] = {}

    def _put(self, name: str, values: np.ndarray, at: Gathered, dims: str, **attrs: Any) -> None:
        """`dims` says which of the cells, method, quantities and replicate the variable has, as in "cmqr"."""
        names = {"c": self._cells, "m": ["method"], "q": self._own, "r": ["replicate"]}
        boxes = {"c": at.cells.box, "q": at.quantities.box}
        if name not in self._variables:
            named = [dim for letter in dims for dim in names[letter]]
            self._variables[name] = self._group.variable(name, named, values.dtype, **attrs)
        variable = self._variables[name]
        box = tuple(side for letter in dims for side in boxes.get(letter, [slice(None)]))
        shape = [len(range(size)[side]) for size, side in zip(variable.shape, box, strict=True)]
        variable[box] = values.reshape(shape)


class _Summary(_EstimandGroup):
    def write(self, gathered: Gathered) -> None:
        for name, values in gathered.measures.items():
            self._put(name, values, gathered, "cmq")
        self._put("truth_error", gathered.truth_error, gathered, "cq")


class _Replicates(_EstimandGroup):
    def __init__(self, root: h5py.Group, gatherer: Gatherer) -> None:
        super().__init__(root, gatherer, replicate=np.arange(gatherer.replicates))
        self._truth_dims = "cqr" if "truth" in gatherer.names else "cq"

    def write(self, gathered: Gathered) -> None:
        for name, values in gathered.columns.items():
            if name == "status":
                if not gathered.quantities.flat.start:
                    self._put(name, values, gathered, "cmr", **_STATUS)
            else:
                self._put(name, values, gathered, self._truth_dims if name == "truth" else "cmqr")
        self._put("truth_error", gathered.truth_error, gathered, "cq")


def _fit_covers(record: Record, index: Index) -> list[Cover]:
    """One for each cell and method, in that order."""
    return [
        index.fit_cover(list(keys[method].values()), range(count))
        for keys, count in zip(record.keys, record.counts, strict=True)
        for method in record.methods
    ]


def _fit_slabs(record: Record, covers: list[Cover], blanks: Mapping[str, Any]) -> Iterator[tuple[Slab, dict]]:
    """The records of the fits, as arrays over the cells, method and replicate."""
    replicates = max(record.counts)
    for slab in slabs((*record.shape, len(record.methods), replicates), SLAB_VALUES // 8):
        span = range(replicates)[slab.box[-1]]
        shape = (math.prod(slab.shape[:-1]), len(span))
        columns = {
            name: np.full(shape, np.array(x, object if isinstance(x, str) else float)) for name, x in blanks.items()
        }
        for row in range(shape[0]):
            cover = covers[slab.flat.start // replicates + row]
            fill_fits(cover, span, {name: column[row] for name, column in columns.items()})
        yield slab, {name: column.reshape(slab.shape) for name, column in columns.items()}


def _write_fits(root: h5py.Group, record: Record, index: Index) -> None:
    covers = _fit_covers(record, index)
    stored = [item for cover in covers for piece, _ in cover for item in piece.parts[FITS].items()]
    others = dict(sorted({name: np.nan if column.rows else "" for name, column in stored}.items()))
    blanks: dict[str, Any] = {**_WORDS, **dict.fromkeys(_NOTES, ""), **others} | _WORDS
    coords = {**record.axes, "method": record.methods, "replicate": np.arange(max(record.counts))}
    group, dims, variables = Group(root, coords, {}), list(coords), {}
    for name, blank in blanks.items():
        if name in _WORDS:
            variables[name] = group.words(name, dims, _WORD_WIDTH)
        else:
            variables[name] = group.variable(name, dims, *((TEXT,) if blank == "" else (float, blank)))
    used = {*_WORDS, *(name for name, column in stored if not column.is_blank)}
    for slab, columns in _fit_slabs(record, covers, {name: blanks[name] for name in blanks if name in used}):
        for name, values in columns.items():
            if name in _WORDS:
                variables[name][slab.box] = values.astype(f"S{_WORD_WIDTH}")[..., None].view("S1")
            elif values.dtype != object or values.any():
                variables[name][slab.box] = values


def _tally(record: Record, index: Index) -> dict[str, Any]:
    """How many fits were asked for and are stored, and the failures and warnings by method and reason."""
    covers, asked, stored = _fit_covers(record, index), 0, 0
    counts: dict[tuple[str, str], Counter[str]] = {(m, kind): Counter() for m in record.methods for kind in _NOTES}
    for position, cover in enumerate(covers):
        cell, method = position // len(record.methods), record.methods[position % len(record.methods)]
        span, keys = range(record.counts[cell]), record.keys[cell][method].values()
        asked += len(span) * bool(keys)
        stored += min((sum(len(part) for _, part in index.cover(key, span)) for key in keys), default=0)
        for name in _NOTES:
            if any((c := piece.parts[FITS].get(name)) and not c.is_blank for piece, _ in cover):
                notes = np.full(len(span), "", object)
                fill_fits(cover, span, {name: notes})
                counts[method, name].update(filter(None, notes))
    rows = []
    for (method, name), counter in counts.items():
        common = sorted(counter.items(), key=lambda item: (-item[1], item[0]))[:_REASONS]
        others = counter.total() - sum(count for _, count in common)
        rows += [[method, _NOTES[name], *row] for row in [*common, ("other reasons", others)] if row[1]]
    return {"fits_asked": asked, "fits_stored": stored, "failures": json.dumps(rows)}
