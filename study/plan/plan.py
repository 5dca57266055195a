"""A Plan: a spec that is known to be sound, and the way to compute any of its replicates."""

import os
import pickle
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from study import limits
from study.errors import Problems, StudyError, suggest
from study.estimands.estimand import Estimand
from study.estimands.truth.truths import Truth
from study.methods.formula import FittedFormula, FormulaMethod
from study.methods.method import Estimates, Method
from study.plan import archive, grid, keys
from study.plan.bound_cell import BoundCell
from study.plan.grid import Cell
from study.plan.inputs import Inputs, Source, read_inputs, subject_of
from study.plan.privacy import Censor
from study.plan.validation.faults import find_faults
from study.process.process import Process
from study.spec.document import plain
from study.spec.read import sound_spec

if TYPE_CHECKING:
    import pandas as pd

_KEPT_ROWS = 10_000_000


def _kept_cells(inputs: Inputs) -> int:
    """How many cells stay bound. One takes tens of kB, but a scheme that selects from a file keeps a table as long."""
    selects = any(scheme.weight or scheme.by for scheme in inputs.spec.selection.values())
    return max(_KEPT_ROWS // inputs.file.rows, 16) if inputs.file is not None and selects else limits.CELLS


class Plan:
    """It pickles as its inputs alone: text and data, never a path that must exist."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.spec = inputs.spec
        self.name = inputs.name
        self.text = inputs.text
        self.methods = list(self.spec.methods)
        self.axes, self.cells = grid.lay_out(self.spec)
        self._bound_cells: dict[int, BoundCell] = {}
        self.censor = Censor(inputs)
        self._kept = _kept_cells(inputs)
        self._fit_keys: dict[tuple[int, str], keys.Key] = {}
        self._truths: dict[str, Truth | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, (self.inputs.pickled(),)

    def bound_cell(self, cell: Cell) -> BoundCell:
        found = self._bound_cells.pop(cell.index) if cell.index in self._bound_cells else BoundCell(self.inputs, cell)
        self._bound_cells[cell.index] = found
        if len(self._bound_cells) > self._kept:
            del self._bound_cells[next(iter(self._bound_cells))]
        return found

    def cell(self, /, **levels: Any) -> Cell:
        """The cell at these levels. An axis that is left out is at its first level."""
        return self.cells[grid.locate(self.axes, levels)]

    @cached_property
    def estimands(self) -> dict[str, Estimand]:
        """As in the first cell. Their dimensions are the same in all."""
        return self.bound_cell(self.cells[0]).estimands

    @cached_property
    def _estimands_of(self) -> dict[str, list[str]]:
        return {method: self.bound_cell(self.cells[0]).estimands_of(method) for method in self.methods}

    def estimands_of(self, method: str) -> list[str]:
        """The estimands that a method answers: those that it lists, or else all that it can."""
        if method not in self._estimands_of:
            raise StudyError(f"The spec has no method {method!r}. {suggest(method, self.methods)}")
        return self._estimands_of[method]

    def process(self, cell: Cell) -> Process:
        return self.bound_cell(cell).process

    def method(self, cell: Cell, name: str) -> Method:
        self.estimands_of(name)
        return self.bound_cell(cell).method(name)

    def regression(self, cell: Cell, name: str) -> FormulaMethod:
        """Raises a StudyError for a method that has no likelihood and priors of ours."""
        if not isinstance(method := self.method(cell, name), FormulaMethod):
            raise StudyError(f"{name} is a method of your own, and this needs one that is given by a formula.")
        return method

    def key(self, cell: Cell, method: str, estimand: str | None = None) -> keys.Key:
        """A hash of all that a method's fits in a cell depend on, or its estimates of one estimand."""
        if (cell.index, method) not in self._fit_keys:
            self._fit_keys[cell.index, method] = keys.fit_key(self.bound_cell(cell), method)
        fit = self._fit_keys[cell.index, method]
        return fit if estimand is None else keys.estimate_key(self.bound_cell(cell), method, estimand, fit)

    def truth_key(self, cell: Cell, estimand: str) -> keys.Key:
        return keys.truth_key(self.bound_cell(cell), estimand)

    def truth(self, cell: Cell, estimand: str) -> Truth | None:
        """None where it varies by replicate: it then comes with the estimates."""
        if (key := self.truth_key(cell, estimand)) not in self._truths:
            self._truths[key] = self.bound_cell(cell).truths.fixed(estimand)
        return self._truths[key]

    def simulate(self, cell: Cell, replicate: int) -> "pd.DataFrame":
        """The rows that the methods see."""
        from study.data.scales import to_frame

        return to_frame(self.bound_cell(cell).sample(_numbers([replicate])).table)

    def compute(
        self,
        cell: Cell,
        methods: Iterable[str],
        replicates: ArrayLike,
        strict: bool = False,
        estimands: Collection[str] | None = None,
        with_truths: bool = True,
    ) -> dict[str, Estimates]:
        """Each method's answers. A failed fit is only recorded, unless `strict` asks for its exception.

        `with_truths` adds the truths that vary by replicate, which may take fits of their own.
        """
        wanted = {m: [name for name in self.estimands_of(m) if estimands is None or name in estimands] for m in methods}
        bound = self.bound_cell(cell)
        numbers = _numbers(replicates)
        size = bound.block_size()
        parts = (numbers[i : i + size] for i in range(0, numbers.size, size))
        blocks = [bound.compute(wanted, part, strict, with_truths) for part in parts]
        return {method: Estimates.join([block[method] for block in blocks]) for method in wanted}

    def refit(self, cell: Cell, method: str, replicate: int, **settings: Any) -> FittedFormula:
        """One replicate's fit with its draws. `settings`, such as engine or draws, replace the method's own."""
        regression = self.regression(cell, method).with_engine(**settings)
        bound = self.bound_cell(cell)
        return regression.fit(bound.block(bound.sample(_numbers([replicate])), method, self.estimands_of(method)))

    def varied(self, levels: Mapping[str, Sequence[Any]]) -> "Plan":
        """The same study with other levels of n or of parameters, in place of any that its scenarios set."""
        known = grid.places(self.spec)
        if unknown := sorted(levels.keys() - known.keys()):
            raise StudyError(f"The spec has no parameter {unknown[0]!r}. {suggest(unknown[0], known)}")
        factors = {
            dim: {label: {k: v for k, v in level.items() if k not in levels} for label, level in factor.items()}
            if isinstance(factor, dict)
            else factor
            for dim, factor in self.spec.grid.items()
        }
        checked = sound_spec(plain({"grid": factors | dict(levels)}, "The grid"), "The grid")
        spec = self.spec.model_copy(update={"grid": checked.grid})
        return _checked(replace(self.inputs, spec=spec), "The spec", Problems())

    def reach(self, levels: Mapping[str, Any]) -> tuple["Plan", Cell]:
        """The cell at these levels, in a Plan of its own if n or a parameter is to take a value that the grid lacks."""
        settable = grid.places(self.spec)
        outside = {
            name: [grid.as_number(value)]
            for name, value in levels.items()
            if name in settable and not any(grid.is_level(value, level) for level in self.axes.get(name, ()))
        }
        plan = self.varied(outside) if outside else self
        return plan, plan.cell(**{name: value for name, value in levels.items() if name not in outside})

    def pack(self, results: Path | None = None) -> bytes:
        """What `unpack` makes this Plan from again. It is to be stored in the folder `results`."""
        seen = {name for method in self.methods for name in self.method(self.cells[0], method).variables}
        return archive.pack(self.inputs, seen, results)


def unpack(packed: bytes, results: Path | None = None) -> Plan:
    """This may unpickle, and so run, what is stored."""
    return Plan(archive.unpack_inputs(packed, results))


def unpickle(inputs: bytes) -> Plan:
    return Plan(pickle.loads(inputs))


def _numbers(replicates: ArrayLike) -> NDArray[np.int64]:
    numbers = np.asarray(replicates)
    are_whole = numbers.ndim == 1 and numbers.size and numbers.dtype.kind in "iu"
    if not are_whole or numbers.min() < 0 or numbers.max() >= limits.REPLICATIONS:
        raise StudyError(f"A replicate's number is a whole number from 0 to {limits.REPLICATIONS - 1:,}.")
    return np.ascontiguousarray(numbers, np.int64)


def _checked(inputs: Inputs, subject: str, problems: Problems, dropped: Collection[Any] = ()) -> Plan:
    bound_cells = find_faults(inputs, dropped, problems, _kept_cells(inputs))
    problems.raise_any(subject)
    plan = Plan(inputs)
    plan._bound_cells = bound_cells
    return plan


def bind(
    spec: "Source | Plan", replications: int | None = None, population_file: str | os.PathLike[str] | None = None
) -> Plan:
    """Read a spec from a TOML file or a dict. Raises one InputError with all its faults."""
    if isinstance(spec, Plan):
        return spec
    problems = Problems()
    inputs, dropped = read_inputs(spec, problems, replications, population_file)
    return _checked(inputs, subject_of(spec), problems, dropped)
