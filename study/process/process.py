"""A process as the user states it, bound to one cell's parameters, and the rows drawn from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from study import limits
from study.data.table import Table, is_labelled
from study.data.vectors import stem
from study.distributions.rowwise import Array
from study.errors import Problems, StudyError
from study.expressions.evaluate import PerReplicate, TableSource
from study.expressions.functions import LOOKS_BACK, truth
from study.expressions.nodes import Constant, Node, Noise, category_shares, expectation, explain
from study.process.binder import Binder
from study.process.calls import Call, UserFunction, as_levels, constant_argument
from study.process.frame import Frame, Index, Site
from study.process.graph import ProcessGraph, Variable
from study.process.rows import Rows
from study.process.units import ROW, Hierarchy, Tier, Units
from study.streams import stream_key

_TRIAL_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class Definition:
    """`drawn` holds the parameters that differ by replicate. `size` or `file` makes the population finite."""

    seed: int = 0
    parameters: Mapping[str, Any] = field(default_factory=dict)
    drawn: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str | UserFunction] = field(default_factory=dict)
    observed: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, Units] = field(default_factory=dict)
    size: int | None = None
    file: Table | None = None
    replace: bool = False
    function: UserFunction | None = None


class Process(ProcessGraph):
    """It binds a Definition, and raises one InputError with every fault that shows without data."""

    def __init__(self, definition: Definition) -> None:
        self.parameters, self.seed = definition.parameters, definition.seed
        self.file, self.replace = definition.file, definition.replace
        self.size = definition.size if self.file is None else self.file.rows
        self.integers = frozenset[str]() if self.file is None else self.file.whole_columns
        self.index = next((units.index for units in definition.units.values() if units.index), None)

        problems = Problems()
        _check_kind(definition, problems)
        self.units = Hierarchy.of(definition.units, problems)
        binder = self._binder = Binder(self.parameters, self.units, problems)
        self.tiers, self.vectors = binder.tiers, binder.vectors
        self._drawn = self._bind_drawn(definition.drawn)
        self.drawn = tuple(definition.drawn)
        self._declare_given(definition)
        self._bind_variables(definition)
        self.observed = self._bind_observed(definition.observed)
        problems.raise_any()

        self.levels = {name: binder.levels[name] for name in self.names if name in binder.levels}
        self.visible = tuple(name for name in self.names if not name.startswith("_") and name not in self.vectors)
        makers = [*self.variables.values(), *filter(None, [self.whole]), *self.counts.values(), *self._drawn.values()]
        self.used = self.constants_of([*makers, *self.observed.values()])
        values = {name: self.parameters[name] for name in self.constants_of(makers) - {"n"}}
        self.key = stream_key(self.seed, "process", values)

    def _bind_drawn(self, drawn: Mapping[str, str]) -> dict[str, Variable]:
        binder = self._binder
        for name in drawn:
            binder.declare(name, f"parameters.{name}", ())
        read = [binder.read(name, f"parameters.{name}", text, ()) for name, text in drawn.items()]
        bound = binder.bind_all(read, lists=True)
        for variable in bound.values():
            if is_labelled(variable.node.levels):
                binder.problems.add(variable.place, "a drawn parameter must be a number or a list of numbers.")
        return bound

    def _declare_given(self, definition: Definition) -> None:
        binder, names = self._binder, []
        if self.file is not None:
            names, place = list(self.file.columns), "population.file"
            binder.levels |= self.file.levels
        elif definition.function is not None:
            binder.problems.raise_any()
            with binder.problems.at(place := "process"):
                names = self._try_whole(definition.function)
            binder.problems.raise_any()
        for name in names:
            binder.declare(name, place, self.units.rows)
        for unit, tier in self.units.tiers.items():
            binder.declare(unit, f"units.{unit}", tier)
            names.append(unit)
        for unit, units in definition.units.items():
            binder.has_past |= units.rows is not None
            if units.index:
                binder.declare(units.index, f"units.{unit}.index", self.units.rows)
                names.append(units.index)
        self.given, self.names = set(names), tuple(names)

    def _try_whole(self, user: UserFunction) -> list[str]:
        """Call the function once, to learn its columns."""
        declared = {name: as_levels(categories) for name, categories in (user.categories or {}).items()}
        call = Call.of(user, [*self.parameters, *self.drawn], declared)
        values = {name: constant_argument(self.parameters[name]) for name in call.reads & self.parameters.keys()}
        values |= {name: draws[0] for name, draws in self.draw_parameters(0, np.zeros(1, np.int64)).items()}
        with call.function.isolated():
            answer = call.run(values, int(self.parameters.get("n", _TRIAL_ROWS)), self.seed, 0, cell=self.seed)
        call = call.learning_from(answer)
        self.whole = Variable("(process)", "process", call.reads, self.units.rows, call=call)
        self._binder.levels |= call.levels
        return list(call.table(answer))

    def _bind_variables(self, definition: Definition) -> None:
        binder = self._binder
        sources = [
            (name, f"units.{unit}.variables.{name}", own, tier)
            for unit, tier in self.units.tiers.items()
            for name, own in definition.units[unit].variables.items()
        ]
        sources += [(name, f"variables.{name}", own, self.units.rows) for name, own in definition.variables.items()]
        for name, place, _, tier in sources:
            binder.declare(name, place, tier)
        counts = self._read_counts(definition.units)
        if ROW in counts:
            self._bind_index(counts[ROW])
        self.variables, self.loops = binder.bind_all([binder.read(*source) for source in sources]), binder.loops
        self.names += tuple(each for name, *_ in sources for each in (name, *self.vectors.get(name, ())))
        self.counts = {unit: bound for unit, count in counts.items() if (bound := binder.bind_one(count))}
        for count in self.counts.values():
            if is_labelled(count.node.levels):
                binder.problems.add(count.place, "must be a number, not a label.")

    def _read_counts(self, units: Mapping[str, Units]) -> dict[str, Variable]:
        """How many members each inner unit has in the one that it is within, and how many rows the innermost has."""
        read = {
            unit: self._binder.read(f"(count {unit})", f"units.{unit}.count", count, tier[:-1])
            for unit, tier in self.units.tiers.items()
            if (count := units[unit].count) is not None
        }
        if units:
            unit = next((name for name, own in units.items() if own.rows is not None), self.units.rows[-2])
            rows = "1" if units[unit].rows is None else str(units[unit].rows)
            read[ROW] = self._binder.read("(rows)", f"units.{unit}.rows", rows, self.units.rows[:-1])
        return {unit: count for unit, count in read.items() if count is not None}

    def _bind_index(self, rows: Variable) -> None:
        """The index has categories, 1 to the most rows, where the number of rows is fixed or has categories itself."""
        if not self.index or not rows.reads <= self.parameters.keys():
            return
        node = (self._binder.bind_one(rows) or rows).node
        most: Any = node.value if isinstance(node, Constant) else max(node.levels or [0])
        if not is_labelled(node.levels) and 1 <= most <= limits.CATEGORIES:
            self._binder.levels[self.index] = tuple(map(float, range(1, int(most) + 1)))

    def _bind_observed(self, observed: Mapping[str, str]) -> dict[str, Variable]:
        binder, bound = self._binder, {}
        for name, text in observed.items():
            place = f"observed.{name}"
            if name not in self.names or name in self.vectors:
                if stem(name) not in self.names or stem(name) in self.variables or stem(name) in self.given:
                    with binder.problems.at(place):
                        self.require(name)
            elif name.startswith("_") or name in self.units.tiers:
                binder.problems.add(place, f"{name} is hidden or names the unit, so it cannot be missing.")
            elif variable := self.define(f"(observed {name})", place, text, binder.problems, self.tiers[name]):
                with binder.problems.at(place):
                    bound[name] = replace(variable, node=_as_condition(variable.node))
        return bound

    def define(self, name: str, place: str, text: str, problems: Problems, tier: Tier) -> Variable | None:
        """An expression beside the process's own, such as a weight. It gets `tier`, or a finer one if it reads that."""
        binder = self._binder
        binder.problems = problems
        variable = binder.read(name, place, text, self.units.rows)
        if variable is None or variable.expression is None:
            return None
        if not variable.expression.functions & LOOKS_BACK.keys():
            read = [binder.tiers.get(each, ()) for each in variable.reads]
            variable = replace(variable, tier=self.units.join(tier, *read))
        return binder.bind_one(variable)

    def draw_parameters(self, key: int, replicates: Index) -> dict[str, Array]:
        values: dict[str, Array] = {}
        if self._drawn:
            rows = Rows(self, Frame.leading(key, replicates, 1, parameters=values), known={})
            for name, variable in self._drawn.items():
                values[name] = np.moveaxis(rows.value(variable), -1, 0)
        return values

    def generate(
        self,
        size: int,
        key: int,
        replicates: Sequence[int] | Index = (0,),
        parameters: Mapping[str, Array] | None = None,
        noise: Callable[[Site, int], Array | None] | None = None,
        single: bool = False,
    ) -> Rows:
        """`size` independent outermost units for each replicate, before any selection. So each meets crossed units of
        its own, as in no sample. `noise` may supply a site's uniforms. `single` gives each unit only one row."""
        streams = np.asarray(replicates, np.int64)
        parameters = parameters or self.draw_parameters(key, streams)
        frame = Frame.leading(key, streams, size, parameters=parameters, noise=noise, apart=True, single=single)
        if self.file is not None:
            frame = replace(frame, members=(frame.uniforms(stream_key("member")) * self.file.rows).astype(np.int64))
        return Rows(self, frame)

    def units_for(self, values: int, name: str) -> int:
        """How many outermost units, a power of two if `values` is one, give a variable about so many values."""
        each = self.generate(16, 0).members(self.tiers[name]).size // 16
        return max(values >> int(np.log2(each)), 2)

    def population(self, number: int = 0, parameters: Mapping[str, Array] | None = None) -> Rows:
        """A finite population. For a file, the number is the replicate for which its variables are simulated."""
        assert self.size is not None
        streams = np.array([number], np.int64)
        parameters = parameters or self.draw_parameters(self.key, streams)
        return Rows(self, Frame.leading(self.key, streams, self.size, parameters=parameters, batch=self.size))

    def expected(self, name: str, table: Table, parameters: Mapping[str, Array] | None = None) -> Array | None:
        """A variable's mean in each row of a table of its parents, or None where that has no closed form."""
        return self._given_parents(name, expectation, table, parameters, ())

    def probabilities(self, name: str, table: Table, parameters: Mapping[str, Array] | None = None) -> Array | None:
        """The probability of each of a variable's categories, (rows, K), or None where that has no closed form."""
        shares = self._given_parents(name, category_shares, table, parameters, (len(self.levels.get(name, ())),))
        return None if shares is None else shares.T

    def _given_parents(
        self, name: str, derive: Any, table: Table, parameters: Any, shape: tuple[int, ...]
    ) -> Array | None:
        variable = self.variables.get(name)
        node = None if variable is None or variable.call or variable.looks_back else derive(variable.node)
        if variable is None or node is None:
            return None
        source = TableSource({key: PerReplicate(values) for key, values in (parameters or {}).items()}, table)
        with np.errstate(all="ignore"):
            values = np.broadcast_to(node.evaluate(source), (*shape, table.rows))
            if (wrong := np.isnan(np.atleast_2d(values)[0])).any():
                for parent in self.parents[name]:
                    wrong &= ~np.isnan(table.columns[parent])
                if wrong.any() and name not in self.levels:  # A Cauchy has no mean either, but it can be drawn.
                    wrong &= np.isnan(variable.node.evaluate(_MedianNoise(source.parameters, table)))
                if wrong.any() and (found := explain(node, source, int(wrong.argmax()))):
                    origin = "This row arose in integrating over the process, or under an estimand's `at`."
                    raise variable.fault(f"{found[0]} {origin}", found[1])
        return values


class _MedianNoise(TableSource):
    """Rows in which each distribution gives its median."""

    def read(self, leaf: Any) -> Array:
        assert self.table is not None
        return np.full(self.table.rows, 0.5) if isinstance(leaf, Noise) else super().read(leaf)


def _as_condition(node: Node) -> Node:
    condition = truth(node)
    if condition is not node and not (isinstance(node, Constant) and node.value in (0, 1)) and not node.levels:
        raise StudyError("must be true or false in each row. For a chance p of being seen, write bernoulli(p).")
    return condition


def _check_kind(definition: Definition, problems: Problems) -> None:
    count = len(definition.variables) + len(definition.drawn) + sum(len(u.variables) for u in definition.units.values())
    if count > limits.VARIABLES:
        problems.add("variables", f"there are {count:,}; the limit is {limits.VARIABLES:,}.")
    crossed = [name for name, own in definition.units.items() if own.crossed and not own.within]
    if crossed and definition.size is not None:
        problems.add(
            "population.size",
            f"a finite population cannot have a crossed unit, since all its samples would share every {crossed[0]}. "
            f"Remove size, or put {crossed[0]} within the outermost unit.",
        )
    if definition.units and (definition.file is not None or definition.function is not None):
        problems.add("units", "cannot be used with a file or a process's function, whose rows come ready-made.")
    if definition.file is not None and definition.function is not None:
        problems.add("process", "cannot be used with a file. Let functions stand for single variables.")
    if definition.file is not None and not definition.file.rows:
        problems.add("population.file", "has no rows to sample. Loosen the filter.")
