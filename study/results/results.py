"""A run's results, as they stood when they were loaded."""

import json
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import h5py
import pandas as pd
import xarray as xr

from study.errors import StudyError, suggest
from study.files import open_shared
from study.measures.selecting import selecting
from study.paths import without_paths
from study.report.labels import Labels
from study.results.export import export, publish, published
from study.results.netcdf import read_group
from study.results.store.folder import DATASETS, FIGURE, FITS_FILE, REPLICATES, SUMMARY, Folder, check_format
from study.results.store.index import Index
from study.results.store.record import Record
from study.results.views import ResultViews, attach, from_file

if TYPE_CHECKING:
    from study.plan.plan import Plan
    from study.results.design import StoredDesign

_IN_MEMORY = 256 << 20  # bytes of replicates or fits, beyond which their values are read only as they are selected
_REPORTED_NODES = 30  # of a DAG that can be read at the width of a page
_TALLY = ("fits_asked", "fits_stored", "failures")


def open_results(folder: Folder, run: int | None = None) -> "Results":
    """The results of a folder's current run or of an earlier one; without a store, those in its netCDF files."""
    if not folder.has_store() and run is None and (folder.path / SUMMARY).is_file():
        files = {name: open_shared(path) for name in DATASETS if (path := folder.path / name).exists()}
        return Results(folder, None, files)
    record = folder.record(run)
    return Results(folder, record, published(folder, record) or {})


def conclude(folder: Folder, record: Record, index: Index, figure: bool, refitted: bool = True) -> "Results":
    """The results in a locked folder. If its run is finished, the files above the store are brought up to date."""
    finished = index.holds(record) and not record.pilot
    if finished and (refitted or not all(folder.is_published(name, record.identity) for name in DATASETS)):
        publish(folder, record, index)
    results = open_results(folder)
    if finished and figure and not folder.is_published(FIGURE, record.identity):
        from study.report.style import render

        with folder.publishing(FIGURE, record.identity) as file:
            file.write(render(results.plot(), "png"))
    return results


def _as_in_format_1(plan: "Plan") -> "Plan":
    """A plan whose formulas mean what they did when its run was stored."""
    from study.regression.formula import Format1Formula

    methods = {
        name: method.model_copy(update={"formula": Format1Formula(method.formula)}) if method.formula else method
        for name, method in plan.spec.methods.items()
    }
    return type(plan)(replace(plan.inputs, spec=plan.spec.model_copy(update={"methods": methods})))


class Results(ResultViews):
    """A run's results. `summary[estimand]`, `replicates[estimand]` and `fits` are xarray Datasets.

    The files of a finished run are held open, so that a later run in the folder, which replaces them, changes nothing
    here. Those of an unfinished one are made when first needed, from the shards that were there at the start.
    """

    def __init__(self, folder: Folder, record: Record | None, files: dict[str, IO[bytes]]) -> None:
        self.folder: Path = folder.shown
        self._source = _OpenFiles(folder, record, files)
        try:
            with h5py.File(self._source.file(SUMMARY)) as root:
                attrs = dict(root.attrs)
                names = list(root)
            check_format(attrs["format_version"], folder.shown)
        except (OSError, KeyError):
            raise StudyError(f"{folder.shown / SUMMARY} is damaged, or was not written by `study run`.") from None
        attrs = {name: value if isinstance(value, str) else value.item() for name, value in attrs.items()}
        if not files:  # they were made just now, in this version's format
            attrs["format_version"] = self._source.record_format
        self._tally = {name: attrs.pop(name) for name in _TALLY}
        self._described: str = attrs.pop("design", "")
        self.provenance: dict[str, Any] = attrs
        self.summary: Mapping[str, xr.Dataset] = _ByEstimand(names, self._source.summary)
        self.replicates: Mapping[str, xr.Dataset] = _ByEstimand(names, self._source.replicates)

    @cached_property
    def fits(self) -> xr.Dataset:
        """Each fit's status, reason for a failure, warning, engine and diagnostics."""
        return self._source.dataset(FITS_FILE)

    @cached_property
    def plan(self) -> "Plan":
        """The study as it ran, rebuilt from the spec, code and data in the folder. That runs the study's own code."""
        from study.plan.plan import unpack

        if not self._source.plan:
            raise StudyError(f"This needs the spec as it ran, which is missing from {self.folder / 'store'}.")
        plan = unpack(self._source.plan, self._source.folder.path)
        return _as_in_format_1(plan) if self._source.record_format == 1 else plan

    def _design(self) -> "StoredDesign":
        """The stored design. Format 1 has none, so it is then made from the spec, without the user's functions."""
        from study.plan.archive import inert_inputs
        from study.plan.plan import Plan
        from study.results.design import StoredDesign

        if self._described:
            return StoredDesign.from_json(self._described)
        plan = _as_in_format_1(Plan(inert_inputs(self._source.plan, self.provenance["spec"])))
        return StoredDesign.from_json(StoredDesign.of_inert(plan).to_json())

    def _about_the_run(self, labels: Labels) -> dict[str, Any]:
        """What the report's template is told of the run, besides its measures."""
        from study.report.design import design, engines_sheet, failures_sheet
        from study.report.plots.dag import dag

        spec = without_paths(self.provenance["spec"])  # Format 1 has them.
        about: dict[str, Any] = {"provenance": self.provenance, "progress": self.progress, "spec": spec}
        about |= {"engines": engines_sheet(self.fits, labels), "failures": failures_sheet(self.failures(), labels)}
        try:
            stored = self._design()
        except StudyError as error:  # the numbers outlive a spec that can no longer be read
            return about | {"undescribed": without_paths(str(error))}
        described = stored.description
        if described.edges and len(described.nodes) <= _REPORTED_NODES:
            about["dag"] = dag(described, labels)
        return about | {"design": design(described, labels, stored.samples_sheet(labels), spec)}

    @property
    def progress(self) -> tuple[int, int]:
        """How many fits are stored, and how many the run asks for."""
        return self._tally["fits_stored"], self._tally["fits_asked"]

    def failures(self) -> pd.DataFrame:
        """The number of failed fits, and of fits that warned, by method and reason, with a traceback of each."""
        columns = ["method", "kind", "reason", "count", "traceback"]
        return pd.DataFrame(json.loads(self._tally["failures"]), columns=columns)

    def __repr__(self) -> str:
        stored, asked = self.progress
        return f"<Results in {self.folder}: {stored:,} of {asked:,} fits; estimands {', '.join(self.summary)}>"

    def __getstate__(self) -> dict[str, Any]:
        """Open files cannot be pickled, so a copy holds the numbers themselves. Its plan stays packed."""
        held = {name: {e: data.load() for e, data in getattr(self, name).items()} for name in ("summary", "replicates")}
        state = {name: value for name, value in vars(self).items() if name != "plan"}
        return {**state, **held, "fits": self.fits.load()}


class _OpenFiles:
    """The open files behind a Results."""

    def __init__(self, folder: Folder, record: Record | None, files: dict[str, IO[bytes]]) -> None:
        self.folder = folder
        self._record = record
        self._files = {name: _held(file) for name, file in files.items()}
        self._index = Index(folder.pieces(), record.timeout) if record and not files else None
        self.record_format = record.provenance["format_version"] if record else None
        self.plan = b""
        with suppress(StudyError):
            self.plan = folder.plan(record) if record else b""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_files": {}, "_index": None}

    def file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            if not (self._record and self._index):
                raise StudyError(f"{self.folder.shown / name} is not among these results.")
            file = tempfile.TemporaryFile()  # noqa: SIM115
            try:
                export(self._record, self._index, {name: file})
            except FileNotFoundError:
                file.close()
                raise StudyError(
                    f"Stored replicates have been removed from {self.folder.shown} since these results were loaded."
                ) from None
            self._files[name] = _held(file)
        return self._files[name]

    def dataset(self, name: str, group: str | None = None) -> xr.Dataset:
        lazy = xr.open_dataset(self.file(name), engine="h5netcdf", group=group, decode_timedelta=False)
        # An encoding would cut longer labels to these ones' width, if the Dataset were joined with others and saved.
        for variable in lazy.variables.values():  # `drop_encoding` reads all the values, in xarray of 2025
            variable.encoding = {}
        dataset = selecting(from_file(lazy))
        if lazy.nbytes > _IN_MEMORY:
            return dataset
        with lazy:
            return dataset.load()

    def summary(self, estimand: str) -> xr.Dataset:
        with h5py.File(self.file(SUMMARY)) as root:
            summary = xr.Dataset(read_group(root[estimand]), attrs=dict(root[estimand].attrs))
        return attach(from_file(summary), partial(self.replicates, estimand))

    def replicates(self, estimand: str) -> xr.Dataset:
        return self.dataset(REPLICATES, estimand)


def _held(file: IO[bytes]) -> IO[bytes]:
    """The same file, to be closed when the last Results or Dataset that reads from it is gone."""
    with file:
        descriptor = os.dup(file.fileno())
    held = open(descriptor, "rb", closefd=False)  # noqa: SIM115
    weakref.finalize(held, os.close, descriptor)
    return held


class _ByEstimand(Mapping[str, xr.Dataset]):
    """A Dataset for each estimand, read when it is first asked for."""

    def __init__(self, names: list[str], read: Callable[[str], xr.Dataset]) -> None:
        self._read = read
        self._names = names
        self._datasets: dict[str, xr.Dataset] = {}

    def __getitem__(self, name: str) -> xr.Dataset:
        if name not in self._names:
            raise KeyError(f"There is no estimand {name!r}. {suggest(str(name), self._names)}")
        if name not in self._datasets:
            self._datasets[name] = self._read(name)
        return self._datasets[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<A Dataset for each of {', '.join(self)}>"
