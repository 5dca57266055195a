"""A process as the user states it, bound to one cell's parameters, and the rows drawn from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from study import limits
from study.data.table import Table, is_labelled
from study.distributions.rowwise import Array
from study.errors import Problems, StudyError, suggest
from study.expressions.evaluate import PerReplicate, TableSource
from study.expressions.functions import LOOKS_BACK, truth
from study.expressions.nodes import Constant, Node, Noise, category_shares, expectation, explain
from study.process.binder import Binder
from study.process.calls import Call, UserFunction, as_levels, constant_argument
from study.process.frame import Frame, Index, Site
from study.process.graph import ProcessGraph, Variable
from study.process.rows import Rows
from study.streams import stream_key

_TRIAL_ROWS = 100


@dataclass(frozen=True)
class Units:
    rows: str
    index: str | None = None
    variables: Mapping[str, str | UserFunction] = field(default_factory=dict)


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
        self.unit = next(iter(definition.units), None)
        self.index = next((units.index for units in definition.units.values()), None)

        problems = Problems()
        _check_kind(definition, problems)
        problems.raise_any()
        binder = self._binder = Binder(self.parameters, problems)
        self._drawn = self._bind_drawn(definition.drawn)
        self.drawn = tuple(definition.drawn)
        self._declare_given(definition)
        self._bind_variables(definition)
        self.observed = self._bind_observed(definition.observed)
        problems.raise_any()

        self.levels = {name: binder.levels[name] for name in self.names if name in binder.levels}
        self.visible = tuple(name for name in self.names if not name.startswith("_"))
        makers = [*self.variables.values(), *filter(None, (self.whole, self.unit_rows)), *self._drawn.values()]
        self.used = self.constants_of([*makers, *self.observed.values()])
        values = {name: self.parameters[name] for name in self.constants_of(makers) - {"n"}}
        self.key = stream_key(self.seed, "process", values)

    def _bind_drawn(self, drawn: Mapping[str, str]) -> dict[str, Variable]:
        binder = self._binder
        for name in drawn:
            binder.declare(name, f"parameters.{name}", of_unit=True)
        read = [binder.read(name, f"parameters.{name}", text, of_unit=True) for name, text in drawn.items()]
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
            binder.declare(name, place)
        for unit, units in definition.units.items():
            binder.unit = unit
            binder.declare(unit, f"units.{unit}", of_unit=True)
            names += [unit, *filter(None, [units.index])]
            if units.index:
                binder.declare(units.index, f"units.{unit}.index")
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
        self.whole = Variable("(process)", "process", call.reads, of_unit=True, call=call)
        self._binder.levels |= call.levels
        return list(call.table(answer))

    def _bind_variables(self, definition: Definition) -> None:
        binder, units = self._binder, next(iter(definition.units.values()), Units("1"))
        sources = [(name, f"units.{self.unit}.variables.{name}", own, True) for name, own in units.variables.items()]
        sources += [(name, f"variables.{name}", own, False) for name, own in definition.variables.items()]
        for name, place, _, of_unit in sources:
            binder.declare(name, place, of_unit)
        self.names += tuple(name for name, *_ in sources)
        self.unit_level = set() if self.unit is None else {self.unit, *units.variables}
        if self.unit is not None:
            self._bind_index(units, binder.read("(rows)", f"units.{self.unit}.rows", units.rows, of_unit=True))
        self.variables, self.loops = binder.bind_all([binder.read(*source) for source in sources]), binder.loops
        self.unit_rows = self.unit_rows and binder.bind_one(self.unit_rows)
        if self.unit_rows is not None and is_labelled(self.unit_rows.node.levels):
            binder.problems.add(self.unit_rows.place, "must be a number of rows, not a label.")

    def _bind_index(self, units: Units, rows: Variable | None) -> None:
        """The index has categories, 1 to the most rows, where the number of rows is fixed or has categories itself."""
        self.unit_rows = rows
        if rows is None or not units.index or not rows.reads <= self.parameters.keys():
            return
        node = (self._binder.bind_one(rows) or rows).node
        most: Any = node.value if isinstance(node, Constant) else max(node.levels or [0])
        if not is_labelled(node.levels) and 1 <= most <= limits.CATEGORIES:
            self._binder.levels[units.index] = tuple(map(float, range(1, int(most) + 1)))

    def _bind_observed(self, observed: Mapping[str, str]) -> dict[str, Variable]:
        binder, bound = self._binder, {}
        for name, text in observed.items():
            place = f"observed.{name}"
            if name not in self.names:
                binder.problems.add(place, f"unknown variable {name!r}. {suggest(name, self.names)}")
            elif name.startswith("_") or name == self.unit:
                binder.problems.add(place, f"{name} is hidden or names the unit, so it cannot be missing.")
            elif variable := self.define(f"(observed {name})", place, text, binder.problems, name in self.unit_level):
                with binder.problems.at(place):
                    bound[name] = replace(variable, node=_as_condition(variable.node))
        return bound

    def define(self, name: str, place: str, text: str, problems: Problems, of_unit: bool) -> Variable | None:
        """An expression beside the process's own, such as a weight. It is `of_unit` only if it reads no single row."""
        binder = self._binder
        binder.problems = problems
        variable = binder.read(name, place, text)
        if variable is None or variable.expression is None:
            return None
        reads_rows = variable.reads & binder.row_level or variable.expression.functions & LOOKS_BACK.keys()
        return binder.bind_one(replace(variable, of_unit=of_unit and not reads_rows))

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
    ) -> Rows:
        """`size` independent units for each replicate, before any selection. `noise` may supply a site's uniforms."""
        streams = np.asarray(replicates, np.int64)
        frame = Frame.leading(
            key, streams, size, parameters=parameters or self.draw_parameters(key, streams), noise=noise
        )
        if self.file is not None:
            frame = replace(frame, members=(frame.uniforms(stream_key("member")) * self.file.rows).astype(np.int64))
        return Rows(self, frame)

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
    if len(definition.units) > 1:
        problems.add("units", f"a process has one kind of unit, which n counts; it has {', '.join(definition.units)}.")
    if definition.units and (definition.file is not None or definition.function is not None):
        problems.add("units", "cannot be used with a file or a process's function, whose rows come ready-made.")
    if definition.file is not None and definition.function is not None:
        problems.add("process", "cannot be used with a file. Let functions stand for single variables.")
    if definition.file is not None and not definition.file.rows:
        problems.add("population.file", "has no rows to sample. Loosen the filter.")
