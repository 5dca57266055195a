"""Binding definitions to variables: their parents, their order, and every fault that needs no data."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError
from typing import Any

from study import limits
from study.data.table import Levels, is_labelled
from study.data.vectors import split_element, stem
from study.errors import Problems, StudyError
from study.expressions.bind import Scope, bind, names_now
from study.expressions.functions import LOOKS_BACK, recoded
from study.expressions.nodes import BalancedNoise, Column, Node
from study.expressions.parse import Expression, parse
from study.expressions.vectors import element, with_columns
from study.process.calls import Call, UserFunction, as_levels
from study.process.graph import Variable, columns_in, in_groups, in_order, reach
from study.process.units import Hierarchy, Tier


class Binder:
    """Gathers variables, binds each after its parents, and notes their faults in `problems`.

    A variable's children are still checked when it has a fault, as far as they can be without its categories.
    """

    def __init__(self, constants: Mapping[str, Any], units: Hierarchy, problems: Problems) -> None:
        self.constants = constants
        self.units = units
        self.problems = problems
        self.has_past = False  # whether a unit has `rows`, over which to look back
        self.columns: dict[str, tuple[int, ...]] = {}
        self.levels: dict[str, Levels] = {}
        self.tiers: dict[str, Tier] = {}
        self.vectors: dict[str, tuple[str, ...]] = {}
        self.loops: dict[str, list[Variable]] = {}  # the variables that reach themselves through earlier rows
        self._unknown: set[str] = set()
        self._meant_as_vectors: set[str] = set()

    def declare(self, name: str, place: str, tier: Tier) -> None:
        if name in self.columns or name in self.constants:
            other = "a parameter" if name in self.constants else "another variable, a drawn parameter or a column"
            self.problems.add(place, f"{name!r} is also the name of {other}. Rename one of them.")
        self.columns[name] = ()
        self.tiers[name] = tier

    def read(self, name: str, place: str, source: str | UserFunction, tier: Tier) -> Variable | None:
        if isinstance(source, str) and "mvnormal" in source:
            self._meant_as_vectors.add(name)
        with self.problems.at(place):
            if isinstance(source, UserFunction):
                call = Call.of(source, {**self.columns, **self.constants}, {name: as_levels(source.categories)})
                return Variable(name, place, call.reads, tier, call=call, node=Node(levels=call.levels.get(name)))
            expression = parse(source)
            return Variable(name, place, expression.names, tier, expression)
        self._unknown.add(name)
        return None

    def bind_all(self, read: Collection[Variable | None], lists: bool = False) -> dict[str, Variable]:
        """Bind the variables, and return those without a fault, parents first."""
        variables = {variable.name: variable for variable in read if variable is not None}
        parents = {name: self._declared(variable.reads) & variables.keys() for name, variable in variables.items()}
        bound: dict[str, Variable] = {}
        for group in in_groups(parents):
            members = [variables[name] for name in sorted(group)]
            if len(group) > 1 or members[0].name in parents[members[0].name]:
                bound |= self._bind_loop(members)
            elif variable := self.bind_one(members[0], lists=lists or _draws_vector(members[0])):
                bound[variable.name] = variable
                if variable.node.shape and not lists:
                    bound |= self._bind_columns(variable)
        return bound

    def _declared(self, names: Iterable[str]) -> set[str]:
        """The names, but a vector's for those of its columns while it is not bound."""
        return {name if name in self.columns or name in self.constants else stem(name) for name in names}

    def _bind_columns(self, vector: Variable) -> dict[str, Variable]:
        """Make each of a vector's columns a variable."""
        name, node, bound = vector.name, vector.node, {}
        if len(node.shape) > 1 or len(self.columns) + node.shape[0] > limits.VARIABLES:
            limit = f"a process has at most {limits.VARIABLES:,} variables, and each column of a vector is one."
            self.problems.add(vector.place, "gives a list of lists; make each a variable." if node.shape[1:] else limit)
            self._unknown.add(name)
            return {}
        whole = Column(name=name, shape=node.shape, levels=self.levels.pop(name, None))
        for position in range(1, node.shape[0] + 1):
            column, own = f"{name}[{position}]", element(whole, name, position)
            self.declare(column, vector.place, vector.tier)
            self.levels |= {column: own.levels} if own.levels else {}
            bound[column] = Variable(column, vector.place, frozenset([name]), vector.tier, node=own)
        self.vectors[name] = tuple(bound)
        return bound

    def with_columns(self, variable: Variable) -> Variable:
        """The variable, reading the columns of each vector that it names."""
        reads = frozenset(column for name in variable.reads for column in self.vectors.get(name, (name,)))
        expression = variable.expression and with_columns(variable.expression, self.vectors)
        return replace(variable, reads=reads, expression=expression)

    def bind_one(self, variable: Variable, ahead: Collection[str] = (), lists: bool = False) -> Variable | None:
        if not self._declared(variable.reads).isdisjoint(self._unknown & self._meant_as_vectors):
            self._unknown.add(variable.name)  # nothing can be checked without the vector's length
            return None
        variable = self.with_columns(variable)
        with self.problems.at(variable.place):
            self._check_tiers(variable)
            if variable.expression is not None:
                variable = replace(variable, node=self._node(variable, variable.expression, ahead, lists))
            if variable.name in self.columns:
                self.columns[variable.name] = variable.node.shape
                self.levels.pop(variable.name, None)
                if variable.node.levels:
                    self.levels[variable.name] = variable.node.levels
            if variable.reads.isdisjoint(self._unknown):
                return variable
        self._unknown.add(variable.name)
        return None

    def _check_tiers(self, variable: Variable) -> None:
        for name in sorted(variable.reads & self.tiers.keys()):
            if not set(self.tiers[name]) <= set(variable.tier):
                own, other = self.units.describe(variable.tier), self.units.describe(self.tiers[name])
                raise StudyError(
                    f"has one value {own}, so it cannot read {name}, which has one {other}. Move one of the two."
                )

    def _node(self, variable: Variable, expression: Expression, ahead: Collection[str], lists: bool) -> Node:
        looks_back = self.has_past and variable.tier == self.units.rows
        node = bind(
            expression, Scope(self.constants, self.columns, self.levels, True, looks_back, ahead, self._unknown)
        )
        earlier = self.levels.get(variable.name, ())
        if is_labelled(earlier) and set(earlier) == set(node.levels or ()):
            node = recoded(node, earlier)  # each pass round a loop keeps the labels' order
        if not variable.tier and (place := split_element(variable.name)) and variable.reads == {place[0]}:
            node = element(node, *place)  # an entry of a drawn list
        if node.shape and not lists:
            names = [name for name, columns in self.vectors.items() if variable.reads.issuperset(columns)]
            if names:
                advice = f"Pick one of {names[0]}'s columns, as in {names[0]}[1], or sum them with dot({names[0]}, b)."
                raise expression.fault(f"gives a vector of {node.shape[0]}, and one number is needed. {advice}")
            raise expression.fault("gives a list, and one value a row is needed. Pick one with lookup(variable, list).")
        for unit in sorted(variable.reads & self.units.tiers.keys()):
            if _computes_with(node, unit):
                message = f"{unit} only names the unit, for `within=`. To form groups, use assign among its variables."
                raise expression.fault(message)
        return node

    def _bind_loop(self, members: list[Variable]) -> dict[str, Variable]:
        """Variables that read each other are generated row by row, which needs every cycle to pass a lag or an ever."""
        names = {member.name for member in members}
        vector = next(filter(_draws_vector, members), None)
        if vector is not None:
            self.problems.add(vector.place, "a vector cannot depend on itself. Draw it alone, and lag what reads it.")
        ordered = None if vector else self._order_in_row(members, names)
        if ordered is None:
            self._unknown |= names
            return {}
        now = {m.name: names_now(m.expression.tree) & names for m in ordered if m.expression}
        ahead = {name: {other for other in names if name in reach(now, [other])} for name in names}
        by_name = {member.name: member for member in ordered}
        ordered = [by_name[name] for name in _order_with_ever(ordered, ahead, names)]
        loop = self._bind_until_settled(ordered, ahead)
        for variable in loop:
            if any(columns_in(noise) & names for noise in variable.noises):
                self.problems.add(variable.place, "assign's `within` cannot depend on the assignment's earlier rows.")
        self.loops |= dict.fromkeys(names, loop)
        return {variable.name: variable for variable in loop}

    def _bind_until_settled(self, members: list[Variable], ahead: Mapping[str, set[str]]) -> list[Variable]:
        """Categories may come round the loop, so bind it until they stop changing. The first pass knows none."""
        faults, unknown, before = len(self.problems), set(self._unknown), None
        while True:
            self._unknown = unknown.union(ahead if before is None else ())
            bound = [self.bind_one(member, ahead[member.name]) for member in members]
            levels = [self.levels.get(member.name) for member in members]
            if len(self.problems) > faults or levels == before:
                return [variable for variable in bound if variable is not None]
            before = levels

    def _order_in_row(self, members: list[Variable], names: set[str]) -> list[Variable] | None:
        by_name = {member.name: member for member in members}
        now = {m.name: (names_now(m.expression.tree, LOOKS_BACK) if m.expression else m.reads) & names for m in members}
        try:
            ordered = [by_name[name] for name in in_order(now)]
        except CycleError as error:
            cycle = error.args[1]
            lag = "For the value in the row before, write lag(x, first)."
            advice = lag if self.has_past else "Remove one of these links."
            self.problems.add(by_name[cycle[0]].place, f"depends on itself, in the cycle {' → '.join(cycle)}. {advice}")
            return None
        for member in members:
            if member.call is not None:
                self.problems.add(member.place, "a function cannot depend on its own earlier rows. Use an expression.")
                return None
        return ordered


def _draws_vector(variable: Variable) -> bool:
    return variable.expression is not None and "mvnormal" in variable.expression.functions


def _order_with_ever(members: list[Variable], ahead: Mapping[str, set[str]], names: set[str]) -> list[str]:
    """A loop's order within a row, in which an `ever` that sees the present row comes after what it reads."""
    parents = {}
    for member in members:
        assert member.expression is not None
        tree = member.expression.tree
        parents[member.name] = (names_now(tree, LOOKS_BACK) | (names_now(tree) - ahead[member.name])) & names
    return in_order(parents)


def _computes_with(node: Node, unit: str) -> bool:
    blocks = {leaf for noise in node.walk() if isinstance(noise, BalancedNoise) for leaf in noise.walk()}
    return any(isinstance(leaf, Column) and leaf.name == unit for leaf in node.walk() if leaf not in blocks)
