"""Rows of a process, whose columns are generated when they are first asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study import limits
from study.data.table import Table
from study.distributions.categorical import stratify
from study.distributions.rowwise import LARGEST, Array, Value, lies_within
from study.errors import InputError, StudyError
from study.expressions.nodes import BalancedNoise, Column, Constant, LookBack, Node, Noise, explain
from study.process.calls import as_argument, constant_argument
from study.process.frame import Frame, Index, Layout, Site, starts_of
from study.process.graph import ProcessGraph, Variable, columns_in
from study.process.nesting import Nesting
from study.process.units import ROW, Tier

_SITE_STRIDE = 0x9E3779B9  # sets apart the keys of one variable's distributions


class Rows(Nesting):
    """`known` holds columns that need not be generated. `kept` lists the rows that remain where units lose some."""

    def __init__(self, process: ProcessGraph, frame: Frame, known: Mapping[str, Array] | None = None) -> None:
        super().__init__(process, frame)
        self.kept: Index | None = None
        self._own = dict(known or {})
        self._spread: dict[tuple[str, Tier], Array] = {}
        self._settings: Mapping[str, Value] = {}
        self._natural: Rows | None = None
        self._changed: set[str] = set()
        if process.whole is not None and known is None:
            self._own = self._whole(process.whole)

    @property
    def parameters(self) -> Mapping[str, Array]:
        return self.frame.parameters

    @property
    def natural(self) -> "Rows":
        """These rows before any intervention."""
        return self if self._natural is None else self._natural.natural

    def layout(self, tier: Tier) -> Layout:
        """An intervention changes no unit's size."""
        return super().layout(tier) if self._natural is None else self._natural.layout(tier)

    @property
    def starts(self) -> Index:
        """Each run's first row, before any are dropped."""
        return self.members(self.process.units.rows).starts

    @cached_property
    def table(self) -> Table:
        """Every variable, hidden ones too, with nothing masked."""
        return self.select(name for name in self.process.names if name not in self.process.vectors)

    def select(self, names: Iterable[str]) -> Table:
        columns = {name: self.thinned(self.column(name)) for name in names}
        starts = self.starts if self.kept is None else np.searchsorted(self.kept, self.starts)
        levels = self.process.levels
        return Table(columns, {name: levels[name] for name in columns if name in levels}, starts, self.process.integers)

    def thinned(self, column: NDArray[Any]) -> NDArray[Any]:
        return column if self.kept is None else column.take(self.kept, axis=-1)

    def unit_sizes(self, unit: str) -> Array:
        """For each row, how many rows its unit of this kind has, kept or not."""
        owners = self.owners(self.process.units.tiers[unit])
        return self.thinned(np.bincount(owners).astype(np.float64)[owners])

    def under(self, settings: Mapping[str, Value], names: Iterable[str]) -> Table:
        """These rows, with the same noise, had some variables been set: to a number, or to a value for each row."""
        return self.intervened(settings).select(names)

    def intervened(self, settings: Mapping[str, Value]) -> "Rows":
        """To set a unit's name to a number gives every row the variables of that unit of its own run."""
        process, sizes = self.process, np.diff(self.starts)
        own = {name: self.thinned(values.repeat(sizes)) for name, values in self.of_named_units(settings).items()}
        settings = {**settings, **own}
        if process.whole is not None and (made := sorted(process.given & settings.keys())):
            raise StudyError(f"{made[0]} cannot be set: the process's function does not say what depends on it.")
        rows = Rows(process, self.frame, known={})
        rows._own = {name: self._set(name, value) for name, value in settings.items()}
        rows.kept, rows._natural, rows._settings = self.kept, self, settings
        rows._changed = process.descendants(settings.keys() - process.units.tiers.keys())
        return rows

    def of_named_units(self, settings: Mapping[str, Value]) -> dict[str, Array]:
        """For each run, the variables of the units whose numbers `settings` give, under the other settings."""
        process = self.process
        found: dict[str, Array] = {}
        named = [unit for unit in process.units.tiers if unit in settings and np.ndim(settings[unit]) == 0]
        if named:
            rows = self.intervened({name: value for name, value in settings.items() if name not in named})
        for unit in named:
            tier = process.units.tiers[unit]
            places = self.members(tier).starts[:-1] + int(settings[unit]) - 1
            found |= {name: rows.column(name, tier)[places] for name in process.variables_of([unit])}
        return found

    def _set(self, name: str, value: Value) -> Array:
        tier = self.process.tiers[name]
        size = self.members(tier).size
        if np.ndim(value) == 0:
            return np.full(size, value, np.float64)
        if self.kept is None and tier == self.process.units.rows:
            return np.ascontiguousarray(value, np.float64)
        column = np.empty(size) if self.kept is None else self.own(name).copy()
        column[self.thinned(self.owners(tier))] = value
        return column

    def column(self, name: str, tier: Tier | None = None) -> Array:
        """A value for each row, or for each member of a tier."""
        tier = self.process.units.rows if tier is None else tier
        if self.process.tiers[name] == tier:
            return self.own(name)
        if (name, tier) not in self._spread:
            self._spread[name, tier] = self.spread(self.own(name), self.process.tiers[name], tier)
        return self._spread[name, tier]

    def own(self, name: str) -> Array:
        """A value for each member of the variable's own tier."""
        if name not in self._own:
            if self._natural is not None and name not in self._changed:
                return self._natural.own(name)
            for needed in self.process.steps_to(name, self._own):
                if needed not in self._own and (self._natural is None or needed in self._changed):
                    self._own |= self._generate(needed)
        return self._own[name]

    def _generate(self, name: str) -> dict[str, Array]:
        process, frame = self.process, self.frame
        if name in process.loops:
            return _evaluate_loop(self, [member for member in process.loops[name] if member.name not in self._own])
        if name in process.variables:
            return {name: self.value(process.variables[name])}
        if process.file is not None:
            return {name: process.file.columns[name][frame.positions if frame.members is None else frame.members]}
        return {name: self.numbers(ROW if name == process.index else name)}

    def value(self, variable: Variable) -> Array:
        """The values of a variable, which may be one that the process does not hold, such as a weight."""
        if variable.call is None:
            return _evaluate(self, variable)
        if variable.name in self.frame.batched and not self.process.units.is_shared(variable.tier):
            whole, units = self._batches
            return whole.own(variable.name)[self.among(whole, units, variable.tier)]
        return np.concatenate(self._each_run(variable, partial(self._answer, variable)))

    @cached_property
    def _batches(self) -> tuple["Rows", Index]:
        """A function's noise has no addresses, so chosen units are found again in the batches that they came from."""
        if self._natural is None:
            frame, units = self.frame.batches()
            return Rows(self.process, frame), units
        whole, units = self._natural._batches
        settings = dict(self._settings)
        for name in [name for name, value in settings.items() if np.ndim(value)]:
            settings[name] = whole.column(name).copy()
            settings[name][self.among(whole, units, self.process.units.rows)] = self.column(name)
        return whole.intervened(settings), units

    def _each_run(self, variable: Variable, read: Callable[[Any, int], Any]) -> list[Any]:
        assert variable.call is not None
        with variable.call.function.isolated():
            return self._call_each(variable, read)

    def _call_each(self, variable: Variable, read: Callable[[Any, int], Any]) -> list[Any]:
        process, frame, source, call = self.process, self.frame, _AllRows(self, variable), variable.call
        assert call is not None
        parents = {name: source.column(name) for name in process.parents_of(variable)}
        constants, answers = {name: process.parameters[name] for name in process.constants_of([variable])}, []
        for run, (start, end) in enumerate(pairwise(source.starts.tolist())):
            values = {name: constant_argument(value) for name, value in constants.items()}
            values |= {name: frame.parameters[name][run].copy() for name in call.reads & frame.parameters.keys()}
            for name, own in parents.items():
                values[name] = as_argument(own[start:end], process.levels.get(name), name in process.integers)
            for name in call.reads & process.vectors.keys():
                values[name] = np.column_stack([values[column] for column in process.vectors[name]])
            first = 0 if process.units.is_shared(variable.tier) else int(frame.firsts[run])
            key = frame.key ^ variable.key ^ first
            try:
                answer = call.run(values, end - start, key, int(frame.streams[run]), cell=frame.key)
                answers.append(read(answer, end - start))
            except InputError:
                raise
            except StudyError as error:
                raise variable.fault(str(error)) from error
        return answers

    def _answer(self, variable: Variable, answer: Any, size: int) -> Array:
        assert variable.call is not None
        column = variable.call.column(variable.name, answer)
        if column.size != size:
            raise StudyError(f"the function returned {column.size} values for {size} rows. Its `n` says how many.")
        if self.process.file is None and self.process.whole is None and np.isnan(column).any():
            raise StudyError("the function returned NaN. To make values missing, use [observed].")
        return column

    def _whole(self, variable: Variable) -> dict[str, Array]:
        """The columns of a process that is one function, which may return any rows unless they are selected from."""
        given, frame, call = self.process.given, self.frame, variable.call
        assert call is not None
        if frame.chosen is not None:
            whole, units = self._batches
            return {name: whole.own(name)[units] for name in given}

        def read(answer: Any, size: int) -> dict[str, Array]:
            columns = call.table(answer)
            if columns.keys() != given:
                raise StudyError(f"the function must always return the same columns: {', '.join(sorted(given))}.")
            if frame.batch and (length := next(iter(columns.values())).size) != size:
                raise StudyError(f"the function returned {length} rows for n = {size}. To select from them, return n.")
            return columns

        tables = self._each_run(variable, read)
        self.frame = replace(frame, starts=starts_of(np.array([next(iter(table.values())).size for table in tables])))
        return {name: np.concatenate([table[name] for table in tables]) for name in given}


def _sortable(column: Value) -> Value:
    """Small whole numbers as 16-bit ones, which NumPy sorts in linear time. Missing values come together last."""
    small = column.astype(np.int16)
    return small if np.array_equal(small, column) else np.nan_to_num(column, nan=LARGEST)


class _AllRows:
    """The source of an expression's leaves, in all the rows or units of a variable at once."""

    def __init__(self, rows: Rows, variable: Variable) -> None:
        self.rows, self.variable = rows, variable
        self.members = rows.members(variable.tier)
        self.starts = self.members.starts
        self.size = int(self.starts[-1])

    def column(self, name: str) -> Array:
        if (drawn := self.rows.frame.parameters.get(name)) is not None:
            return np.repeat(np.moveaxis(drawn, 0, -1), np.diff(self.starts), axis=-1)
        # A unit's number only forms blocks of rows, which stay as they are.
        rows = self.rows.natural if name in self.rows.process.units.tiers else self.rows
        return rows.column(name, self.variable.tier)

    def read(self, leaf: Node) -> Array:
        if isinstance(leaf, Column):
            return self.column(leaf.name)
        if isinstance(leaf, BalancedNoise):
            return self._balance(leaf, self._uniforms(leaf))
        if isinstance(leaf, Noise):
            return self._uniforms(leaf)
        layout, x = self.rows.layout(self.variable.tier), self.full(leaf.children[0])
        if len(leaf.children) == 2:
            return np.where(layout.steps == 0, self.full(leaf.children[1]), np.roll(x, 1))

        def so_far(flags: Value) -> Value:
            total = np.cumsum(flags)
            return total > layout.spread((total - flags)[layout.starts[:-1]])

        return np.where(so_far(x == 1), 1.0, np.where(so_far(np.isnan(x)), np.nan, 0.0))

    def full(self, node: Node) -> Array:
        if isinstance(node, Constant):
            return np.repeat(node.value[..., None], self.size, axis=-1)
        return node.evaluate(self)

    def _uniforms(self, noise: Noise) -> Array:
        sites = self.variable.sites_of(noise)
        if not noise.shape:
            return self._uniforms_at(sites[0], noise.coarse)
        if (values := len(sites) * self.size) > limits.VECTOR_VALUES:
            raise self.variable.fault(f"gives {values:,} values at once; the limit is {limits.VECTOR_VALUES:,}.")
        out = np.empty((len(sites), self.size))
        for site in sites:
            out[site.column] = self._uniforms_at(site, noise.coarse)
        return out

    def _uniforms_at(self, site: Site, coarse: bool) -> Array:
        supplied = self.rows.frame.noise
        if supplied is not None and (given := supplied(site, self.size)) is not None:
            return np.ascontiguousarray(given, np.float64)
        return self.members.uniforms(self.variable.key ^ site.number * _SITE_STRIDE ^ site.column << 32, coarse)

    def _balance(self, noise: BalancedNoise, u: Array) -> Array:
        """Uniforms for `assign`, which fix groups' sizes in a sample, in a set of crossed units, or within an outermost
        unit. Elsewhere they stay plain."""
        rows, units, starts = self.rows, self.rows.process.units, self.starts
        if rows.frame.single:
            return u
        if units.is_shared(self.variable.tier):
            starts = rows.bounds(self.variable.tier) if rows.frame.apart else starts
        elif self.variable.name not in rows.frame.balanced and columns_in(noise).isdisjoint(units.nested):
            return u
        if not noise.children:
            return self._stratify(noise, u, starts)
        within = noise.children[0].evaluate(self).reshape(-1, u.size)
        runs = np.repeat(np.arange(starts.size - 1), np.diff(starts))
        keys = [_sortable(each) for each in (*within, runs)]
        order = np.lexsort(keys)
        changes = np.flatnonzero(np.logical_or.reduce([np.diff(each[order]) != 0 for each in keys])) + 1
        out = np.empty(u.size)
        out[order] = self._stratify(noise, u[order], np.concatenate([[0], changes, [u.size]]))
        return out

    def _stratify(self, noise: BalancedNoise, u: Array, starts: Index) -> Array:
        if noise.total is not None and (other := np.diff(starts)[np.diff(starts) != noise.total]).size:
            block = "a block of `within`" if noise.children else "the sample"
            raise self.variable.fault(
                f"assign's counts add up to {noise.total}, and {block} has {other[0]} to assign. "
                "Make them equal, or give shares, as in assign([0.25, 0.75])."
            )
        return stratify(u, starts)


class _OneStep:
    """One row of each unit that is long enough. The longest units come first, so those still going are a prefix."""

    def __init__(self, whole: _AllRows, loop: Mapping[str, Array]) -> None:
        self.whole, self.variable, self._loop = whole, whole.variable, loop
        self.rows: Index | slice = slice(0)
        self.size = 0
        self.memory: dict[Node, Array] = {}
        self._leaves: dict[Node, Array] = {}

    def read(self, leaf: Node) -> Array:
        if not isinstance(leaf, LookBack):
            if leaf not in self._leaves:
                in_loop = isinstance(leaf, Column) and leaf.name in self._loop
                self._leaves[leaf] = self._loop[leaf.name] if in_loop else self.whole.read(leaf)  # type: ignore[attr-defined]
            return np.ascontiguousarray(self._leaves[leaf][..., self.rows])
        if len(leaf.children) == 2:
            return self.memory[leaf][: self.size] if self.memory else self.full(leaf.children[1])
        x = self.full(leaf.children[0])
        return np.maximum(self.memory[leaf][: self.size], x) if self.memory else x

    def full(self, node: Node) -> Array:
        return np.full(self.size, node.value) if isinstance(node, Constant) else node.evaluate(self)

    def remember(self) -> None:
        looks = self.variable.looks_back
        self.memory = {node: self.full(node.children[0] if len(node.children) == 2 else node) for node in looks}


def _fault(source: _AllRows | _OneStep, wrong: Value) -> InputError:
    found = explain(source.variable.node, source, int(wrong.argmax()))
    return source.variable.fault(*(found or ("has no finite value in some rows.",)))


def _evaluate(rows: Rows, variable: Variable) -> Array:
    """An expression's value in all rows at once. It may be missing only where a parent's is."""
    source = _AllRows(rows, variable)
    with np.errstate(all="ignore"):
        values = source.full(variable.fused)
        if lies_within(values.ravel(), -LARGEST, LARGEST):
            return values
        wrong = ~np.isfinite(values).reshape(-1, source.size).all(axis=0)
        for name in rows.process.parents_of(variable):
            wrong &= ~(np.isnan(source.column(name)) & np.isnan(values)).reshape(-1, source.size).any(axis=0)
        if wrong.any():
            raise _fault(source, wrong)
    return values


def _evaluate_loop(rows: Rows, loop: Sequence[Variable]) -> dict[str, Array]:
    """The columns of variables that read their own earlier rows, generated one row of each unit at a time."""
    layout = rows.layout(rows.process.units.rows)
    columns = {variable.name: np.zeros(layout.starts[-1]) for variable in loop}
    sources = [_OneStep(_AllRows(rows, variable), columns) for variable in loop]
    with np.errstate(all="ignore"):
        for present in layout.rows_by_step():
            for source in sources:
                source.rows, source.size = present, layout.frame.size if isinstance(present, slice) else present.size
                columns[source.variable.name][present] = values = source.full(source.variable.fused)
                if not lies_within(values, -LARGEST, LARGEST):
                    raise _fault(source, ~np.isfinite(values))
            for source in sources:
                source.remember()
    return columns
