"""From the store to the three netCDF files that plain xarray opens."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import IO, Any

import h5py
import numpy as np
from threadpoolctl import threadpool_limits

from study.measures.definitions import FAILED, NOT_RUN, OK
from study.paths import without_paths
from study.results.fits import tally, write_fits
from study.results.gather import Gathered, Gatherer
from study.results.netcdf import Group, put
from study.results.store.folder import DATASETS, FIGURE, FITS_FILE, REPLICATES, SUMMARY, Folder
from study.results.store.index import Index
from study.results.store.record import FORMAT, Record

_STATUS = {"flag_values": np.array([NOT_RUN, OK, FAILED], np.int8), "flag_meanings": "not_run ok failed"}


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
    """Write those of summary.nc, replicates.nc and fits.nc for which `files` has an open file."""
    wanted = [range(count) for count in record.counts]
    provenance = record.provenance | {"format_version": FORMAT, "spec": without_paths(record.provenance["spec"])}
    with threadpool_limits(1), ExitStack() as stack:
        roots = {name: stack.enter_context(h5py.File(file, "w", track_order=True)) for name, file in files.items()}
        for root in roots.values():
            root.attrs.update(provenance)
        for estimand in record.estimands if roots.keys() - {FITS_FILE} else ():
            gatherer = Gatherer(record, index, estimand, wanted)
            kinds = ((SUMMARY, _Summary), (REPLICATES, _Replicates))
            groups = [kind(roots[name], gatherer) for name, kind in kinds if name in roots]
            for gathered in gatherer:
                for group in groups:
                    group.write(gathered)
        if FITS_FILE in roots:
            write_fits(roots[FITS_FILE], record, index)
        if SUMMARY in roots:
            roots[SUMMARY].attrs.update(tally(record, index), design=record.design)


class _EstimandGroup:
    def __init__(self, root: h5py.Group, gatherer: Gatherer, **coords: np.ndarray) -> None:
        record, name, reference = gatherer.record, gatherer.estimand, gatherer.question.reference
        own = record.estimands[name]
        attrs = {} if reference is None else {"reference": record.methods[reference]}
        attrs |= {key: root.attrs[key] for key in ("format_version", "title", "seed")}
        self._method = record.method_dim
        self._cells, self._own = list(record.axes), list(own["coords"])
        self._group = Group(
            root.create_group(name, track_order=True),
            {**record.axes, self._method: record.methods, **own["coords"], **coords},
            own["attrs"] | attrs | {"method_dim": self._method},
        )
        self._variables: dict[str, h5py.Dataset] = {}

    def _put(self, name: str, values: np.ndarray, at: Gathered, dims: str, **attrs: Any) -> None:
        """Write a slab of a variable. `dims`, as in "cmqr", picks among cells, method, quantities and replicate."""
        names = {"c": self._cells, "m": [self._method], "q": self._own, "r": ["replicate"]}
        boxes = {"c": at.cells.box, "q": at.quantities.box}
        if name not in self._variables:
            named = [dim for letter in dims for dim in names[letter]]
            self._variables[name] = self._group.variable(name, named, values.dtype, attrs)
        box = tuple(side for letter in dims for side in boxes.get(letter, [slice(None)]))
        put(self._variables[name], box, values)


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
                self._put(name, values, gathered, self._truth_dims if name in ("truth", "truth_error") else "cmqr")
        if "truth_error" not in gathered.columns:
            self._put("truth_error", gathered.truth_error, gathered, "cq")
