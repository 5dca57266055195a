"""One estimand's stored replicates as arrays, a slab at a time, so that memory does not grow with the run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from study.measures.arrays import measure_arrays
from study.measures.definitions import COLUMNS, FAILED, NOT_RUN, OK, Question
from study.results.netcdf import Slab, slabs
from study.results.store.index import Index
from study.results.store.record import Record

SLAB_VALUES = 1 << 20
_ALWAYS = ("estimate", "sd", "lower", "upper")


@dataclass(frozen=True)
class Gathered:
    """One slab. `columns` are (cells, methods, quantities, replicates), with length 1 where they do not vary."""

    cells: Slab
    quantities: Slab
    columns: dict[str, np.ndarray]
    truth_error: np.ndarray  # (cells, quantities): that of the truth or, where it varies, of its mean
    measures: dict[str, np.ndarray]  # (cells, methods, quantities)


@dataclass(frozen=True)
class Gatherer:
    """Iterates over the slabs of the replicates `wanted[cell]`. A cell with fewer than others is padded as not run.

    With `exact_truth`, the measures' errors leave out the truth's, and so are those that more replicates would lessen.
    """

    record: Record
    index: Index
    estimand: str
    wanted: Sequence[range]
    exact_truth: bool = False

    @cached_property
    def replicates(self) -> int:
        return max(map(len, self.wanted))

    @cached_property
    def names(self) -> list[str]:
        """The columns, among which is `truth` only if it varies by replicate."""
        names = dict.fromkeys(_ALWAYS)
        for cell, span in enumerate(self.wanted):
            for _, key in self._keys(cell):
                names |= self.index.columns(key, span)
        return [*_ALWAYS, *sorted(names.keys() - _ALWAYS)]

    @cached_property
    def question(self) -> Question:
        attrs, methods = self.record.estimands[self.estimand]["attrs"], [method for method, _ in self._keys(0)]
        reference = methods[0] if methods and len(self.record.methods) > 1 else None
        return Question(attrs["level"], attrs.get("null"), attrs.get("alternative", "two_sided"), reference)

    def __iter__(self) -> Iterator[Gathered]:
        room = SLAB_VALUES // (len(self.record.methods) * self.replicates)
        for cells in slabs(self.record.shape, room // self.record.size(self.estimand)):
            status = self._status(cells.flat)
            for quantities in slabs(self.record.own_shape(self.estimand), room):
                columns, error = self._columns(cells.flat, quantities.flat)
                columns["status"] = status
                yield Gathered(cells, quantities, columns, error, self._measure(columns, error))
                columns.clear()  # before the next slab is made

    def _keys(self, cell: int) -> list[tuple[int, str]]:
        """The position and key of each method that answers the estimand."""
        keys = (self.record.keys[cell][method].get(self.estimand) for method in self.record.methods)
        return [(position, key) for position, key in enumerate(keys) if key]

    def _status(self, cells: range) -> np.ndarray:
        status = np.full((len(cells), len(self.record.methods), 1, self.replicates), NOT_RUN, np.int8)
        for i, cell in enumerate(cells):
            for method, key in self._keys(cell):
                tried, ok = self.index.outcomes(key, self.wanted[cell])
                status[i, method, 0, : len(tried)] = OK * ok + FAILED * (tried & ~ok)
        return status

    def _columns(self, cells: range, rows: range) -> tuple[dict[str, np.ndarray], np.ndarray]:
        shape = (len(cells), len(self.record.methods), len(rows), self.replicates)
        columns = {name: np.full(shape, np.nan) for name in self.names}
        fixed = {name: np.full((len(cells), len(rows)), np.nan) for name in ("value", "error")}
        for i, cell in enumerate(cells):
            for method, key in self._keys(cell):
                self.index.fill(key, self.wanted[cell], rows, {name: x[i, method] for name, x in columns.items()})
            for name, values in self.index.truth(self.record.truths[cell][self.estimand]).items():
                fixed[name][i] = values[rows.start : rows.stop]
        if "truth" not in columns:
            return columns | {"truth": fixed["value"][:, None, :, None]}, fixed["error"]
        return _with_varying_truth(columns, fixed["value"], fixed["error"])

    def _measure(self, columns: dict[str, np.ndarray], truth_error: np.ndarray) -> dict[str, np.ndarray]:
        """Each measure as (cells, methods, quantities). Cells and quantities are measured as one flat axis."""
        cells, methods, quantities, _ = columns["estimate"].shape
        columns = {"truth_error": truth_error[:, None, :, None], **columns}
        if self.exact_truth:
            del columns["truth_error"]

        def flat(column: np.ndarray) -> np.ndarray:
            wide = np.broadcast_to(column, (cells, column.shape[1], quantities, column.shape[3]))
            return wide.swapaxes(0, 1).reshape(column.shape[1], cells * quantities, -1)

        found = _measure_methods({name: flat(columns[name]) for name in COLUMNS if name in columns}, self.question)
        return {name: values.reshape(methods, cells, quantities).swapaxes(0, 1) for name, values in found.items()}


def _with_varying_truth(
    columns: dict[str, np.ndarray], fixed: np.ndarray, fixed_error: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns with one truth for all methods, and the error of its mean. Some cells' truth may be `fixed`.

    Each method brings the same, but for the replicates that it lost. The replicates' errors are independent.
    """
    truth = np.fmax.reduce(columns["truth"], axis=1, keepdims=True)
    own = np.fmax.reduce(columns.get("truth_error", np.zeros((1, 1, 1, 1))), axis=1, keepdims=True)
    errors = np.where(np.isnan(truth), np.nan, np.nan_to_num(own))
    count = np.count_nonzero(~np.isnan(truth), axis=(1, 3))
    of_mean = np.sqrt(np.nansum(errors**2, axis=(1, 3))) / np.where(count, count, np.nan)
    shared = {"truth": np.fmax(truth, fixed[:, None, :, None])}
    if "truth_error" in columns:
        shared["truth_error"] = np.fmax(errors, fixed_error[:, None, :, None])
    return columns | shared, np.fmax(fixed_error, of_mean)


def _measure_methods(columns: dict[str, np.ndarray], question: Question) -> dict[str, np.ndarray]:
    """The measures. To bound their memory, long columns are measured a method at a time, with the reference."""
    methods, _, replicates = columns["estimate"].shape
    if question.reference is None or methods <= 2 or methods * replicates <= SLAB_VALUES:
        return measure_arrays(columns, question)
    each = []
    for method in range(methods):
        pair = {name: x[[question.reference, method]] if len(x) > 1 else x for name, x in columns.items()}
        each.append(measure_arrays(pair, replace(question, reference=0)))
    return {name: np.stack([found[name][1] for found in each]) for name in each[0]}
