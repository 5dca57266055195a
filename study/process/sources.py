"""Generating a variable: all its rows at once, or one row of each unit at a time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from study.distributions.categorical import stratify
from study.distributions.rowwise import LARGEST, Array, Value, lies_within
from study.errors import InputError
from study.expressions.nodes import BalancedNoise, Column, Constant, LookBack, Node, Noise, explain
from study.process.frame import Index, Site
from study.process.variables import Variable, columns_in

if TYPE_CHECKING:
    from study.process.rows import Rows

_SITE_STRIDE = 0x9E3779B9  # sets apart the keys of one variable's distributions


def _sortable(column: Value) -> Value:
    """Small whole numbers as 16-bit ones, which NumPy sorts in linear time. Missing values come together last."""
    small = column.astype(np.int16)
    return small if np.array_equal(small, column) else np.nan_to_num(column, nan=LARGEST)


class AllRows:
    def __init__(self, rows: "Rows", variable: Variable) -> None:
        self.rows, self.variable = rows, variable
        self.starts = rows.frame.starts if variable.of_unit else rows.starts
        self.size = int(self.starts[-1])

    def column(self, name: str) -> Array:
        if (drawn := self.rows.frame.parameters.get(name)) is not None:
            return np.repeat(np.moveaxis(drawn, 0, -1), np.diff(self.starts), axis=-1)
        return self.rows.own(name) if self.variable.of_unit else self.rows.column(name)

    def read(self, leaf: Node) -> Array:
        if isinstance(leaf, Column):
            return self.column(leaf.name)
        if isinstance(leaf, BalancedNoise):
            return self._balance(leaf, self._uniforms(leaf))
        if isinstance(leaf, Noise):
            return self._uniforms(leaf)
        layout, x = self.rows.layout, self.full(leaf.children[0])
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
        frame, variable = self.rows.frame, self.variable
        if frame.noise is not None:
            given = frame.noise(Site(variable.name, noise.number, variable.of_unit), self.size)
            if given is not None:
                return np.ascontiguousarray(given, np.float64)
        of_rows = self.rows.process.unit is not None and not variable.of_unit
        return (self.rows.layout if of_rows else frame).uniforms(
            variable.key ^ noise.number * _SITE_STRIDE, noise.coarse
        )

    def _balance(self, noise: BalancedNoise, u: Array) -> Array:
        """Sizes are fixed in a sample, and within a unit anywhere. Elsewhere each row is assigned on its own."""
        if self.variable.name not in self.rows.frame.balanced and self.rows.process.unit not in columns_in(noise):
            return u
        if not noise.children:
            return self._stratify(noise, u, self.starts)
        within = noise.children[0].evaluate(self).reshape(-1, u.size)
        runs = np.repeat(np.arange(self.starts.size - 1), np.diff(self.starts))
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

    def __init__(self, whole: AllRows, loop: Mapping[str, Array]) -> None:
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


def _fault(source: AllRows | _OneStep, wrong: Value) -> InputError:
    found = explain(source.variable.node, source, int(wrong.argmax()))
    return source.variable.fault(*(found or ("has no finite value in some rows.",)))


def generate(rows: "Rows", variable: Variable) -> Array:
    """A value may be missing only where a parent's is."""
    source = AllRows(rows, variable)
    with np.errstate(all="ignore"):
        values = source.full(variable.fused)
        if lies_within(values.ravel(), -LARGEST, LARGEST):
            return values
        wrong = ~np.isfinite(values).reshape(-1, source.size).all(axis=0)
        for name in rows.process.parents_of(variable):
            wrong &= ~(np.isnan(source.column(name)) & np.isnan(values))
        if wrong.any():
            raise _fault(source, wrong)
    return values


def generate_loop(rows: "Rows", loop: Sequence[Variable]) -> dict[str, Array]:
    """Variables that read their own earlier rows."""
    columns = {variable.name: np.zeros(rows.layout.starts[-1]) for variable in loop}
    sources = [_OneStep(AllRows(rows, variable), columns) for variable in loop]
    with np.errstate(all="ignore"):
        for present in rows.layout.rows_by_step():
            for source in sources:
                source.rows, source.size = present, rows.frame.size if isinstance(present, slice) else present.size
                columns[source.variable.name][present] = values = source.full(source.variable.fused)
                if not lies_within(values, -LARGEST, LARGEST):
                    raise _fault(source, ~np.isfinite(values))
            for source in sources:
                source.remember()
    return columns
