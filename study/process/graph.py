"""A process's variables and the graph among them: what each depends on, and so the order of generation."""

import ast
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from study.data.table import Levels, Table
from study.data.vectors import vector_advice
from study.distributions.rowwise import Array
from study.errors import InputError, Problem, StudyError, suggest
from study.expressions.fuse import fused
from study.expressions.nodes import BalancedNoise, Column, Constant, LookBack, Node, Noise
from study.expressions.parse import Expression
from study.process.calls import Call
from study.process.frame import Site
from study.process.units import Hierarchy, Tier
from study.streams import stream_key

Edges = Mapping[str, Collection[str]]


def reach(edges: Edges, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
    """`names` and all that the edges lead to from them, going no further than `stop`."""
    found = set(names)
    waiting = list(found)
    while waiting:
        if (name := waiting.pop()) not in stop:
            new = set(edges.get(name, ())) - found
            found |= new
            waiting += new
    return found


def reverse(edges: Edges) -> dict[str, list[str]]:
    back: dict[str, list[str]] = {}
    for name, ends in edges.items():
        for end in ends:
            back.setdefault(end, []).append(name)
    return back


def in_order(parents: Edges) -> list[str]:
    """Parents first, whatever the order in which they were given. Raises CycleError."""
    sorter = TopologicalSorter({name: sorted(parents[name]) for name in sorted(parents)})
    return [name for name in sorter.static_order() if name in parents]


def in_groups(parents: Edges) -> list[set[str]]:
    """The sets of names that all lead to each other, parents first."""
    try:
        return [{name} for name in in_order(parents)]
    except CycleError:
        import networkx as nx

        graph = nx.condensation(nx.DiGraph({name: sorted(parents[name]) for name in sorted(parents)}).reverse())
        groups = (graph.nodes[group]["members"] for group in nx.topological_sort(graph))
        return [group for group in groups if not group.isdisjoint(parents)]


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression, or a user's function, with one value for each member of its `tier`."""

    name: str
    place: str
    reads: frozenset[str]  # variables and parameters
    tier: Tier
    expression: Expression | None = None
    call: Call | None = None
    node: Node = field(default_factory=Node)

    @cached_property
    def key(self) -> int:
        return stream_key("variable", self.name)

    @cached_property
    def fused(self) -> Node:
        """What is evaluated. `node` stays as it was written, to explain a fault or derive a mean."""
        return fused(self.node)

    @cached_property
    def noises(self) -> list[Noise]:
        return sorted((node for node in self.node.walk() if isinstance(node, Noise)), key=lambda node: node.number)

    @property
    def is_random(self) -> bool:
        """Whether it has noise of its own. A function has if it asks for `rng`, or reads nothing."""
        return bool(self.noises) if self.call is None else "rng" in self.call.names or not self.reads

    @property
    def assigns(self) -> bool:
        return any(isinstance(noise, BalancedNoise) for noise in self.noises)

    @property
    def fixed_shares(self) -> Array | None:
        """Its groups' shares, if it is one `assign` over the whole sample with the same shares for every row."""
        match self.node.children:
            case BalancedNoise(children=()), Constant() as shares:
                return shares.value
        return None

    @property
    def sites(self) -> list[Site]:
        return [site for noise in self.noises for site in self.sites_of(noise)]

    def sites_of(self, noise: Noise) -> list[Site]:
        return [Site(self.name, noise.number, self.tier, j) for j in range(math.prod(noise.shape))]

    @cached_property
    def looks_back(self) -> list[LookBack]:
        return [node for node in self.node.walk() if isinstance(node, LookBack)]

    def fault(self, message: str, syntax: ast.AST | None = None) -> InputError:
        problem = self.expression.fault(message, syntax).problems[0] if self.expression else Problem(message)
        return InputError([replace(problem, place=self.place)])


def columns_in(node: Node) -> set[str]:
    return {leaf.name for leaf in node.walk() if isinstance(leaf, Column)}


class ProcessGraph:
    """What is known of a process without drawing from it. `Process` fills it in.

    `names` lists the variables as they were declared; `variables` holds those that are generated, parents first.
    The rest are `given`: a file's columns, those of the function that is the `whole`, or a unit's number and index.
    `tiers` has each variable's tier. `counts` says how many there are of each inner unit, and of `ROW`.
    Each of the `vectors` is a variable whose only children are its columns. Others read those, which can be set singly.
    """

    parameters: Mapping[str, Any]
    drawn: tuple[str, ...]
    names: tuple[str, ...]
    given: set[str]
    variables: dict[str, Variable]
    loops: Mapping[str, list[Variable]]
    levels: dict[str, Levels]
    integers: frozenset[str]
    file: Table | None
    size: int | None
    units: Hierarchy
    index: str | None
    tiers: Mapping[str, Tier]
    counts: dict[str, Variable]
    vectors: Mapping[str, tuple[str, ...]]
    whole: Variable | None = None

    @cached_property
    def parents(self) -> dict[str, tuple[str, ...]]:
        return {name: self.parents_of(self.variables[name]) if name in self.variables else () for name in self.names}

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        return reverse(self.parents)

    @cached_property
    def _rank(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate([*self.given, *self.variables])}

    @property
    def unit(self) -> str | None:
        """The outermost unit, which n counts."""
        return next(iter(self.units.tiers), None)

    @cached_property
    def unit_level(self) -> set[str]:
        """The units' own variables."""
        return {name for name in self.names if self.tiers[name] != self.units.rows}

    @cached_property
    def vector_columns(self) -> frozenset[str]:
        return frozenset(self.as_columns(self.vectors))

    def as_columns(self, names: Iterable[str]) -> list[str]:
        """These names, with each vector's replaced by those of its columns."""
        return [column for name in names for column in self.vectors.get(name, (name,))]

    def variables_of(self, units: Iterable[str]) -> list[str]:
        """The variables that have one value in each of these units: their own, those of the units that they are
        within, and all their numbers. Names that are no unit's have none."""
        tiers = [set(self.units.tiers[unit]) for unit in units if unit in self.units.tiers]
        names = (name for name in self.names if name not in self.vectors) if tiers else ()
        return [name for name in names if any(tier.issuperset(self.tiers[name]) for tier in tiers)]

    def fixed_count(self, units: Iterable[str]) -> int | None:
        """The product of these units' counts, in which the outermost has no part; None if one of them varies."""
        nodes = [self.counts[unit].node for unit in units if unit in self.counts]
        values = [int(node.value) for node in nodes if isinstance(node, Constant)]
        return math.prod(values) if len(values) == len(nodes) else None

    def fixed_rows(self, unit: str | None) -> int | None:
        """The number of rows that every one of these units has with an outermost one; None where that varies."""
        return self.fixed_count(name for name in self.units.rows if name not in self.units.tiers.get(unit or "", ()))

    @cached_property
    def count_causes(self) -> set[str]:
        """The variables on which the number of some unit's members or rows depends."""
        return self.ancestors(name for count in self.counts.values() for name in self.parents_of(count))

    @property
    def finite(self) -> bool:
        return self.size is not None

    @property
    def opaque(self) -> bool:
        """Whether one function of the user's makes the rows, so that nothing is known of their causes."""
        return self.whole is not None

    def parents_of(self, variable: Variable) -> tuple[str, ...]:
        return tuple(sorted(name for name in variable.reads if name in self.variables or name in self.given))

    def constants_of(self, variables: Iterable[Variable]) -> set[str]:
        return {name for variable in variables for name in variable.reads if name in self.parameters}

    def ancestors(self, names: Iterable[str], given: Collection[str] = ()) -> set[str]:
        """`names` and their ancestors, as far back as those `given`."""
        return reach(self.parents, names, given)

    def descendants(self, names: Iterable[str]) -> set[str]:
        """`names` and their descendants."""
        return reach(self._children, names)

    def sources(self, names: Iterable[str]) -> set[str]:
        """These variables, with each that is only a formula of others replaced by what it is made from."""
        drawn = self.given.union(self.vector_columns, (name for name, each in self.variables.items() if each.is_random))
        return self.ancestors(set(self.as_columns(names)) & set(self.names), drawn) & drawn

    def steps_to(self, name: str, known: Collection[str]) -> list[str]:
        return sorted(self.ancestors([name], known), key=self._rank.__getitem__)

    def follows_drawn(self, names: Iterable[str]) -> bool:
        """Whether the distribution of these variables differs by replicate."""
        makers = [*map(self.variables.get, self.ancestors(names) | self.count_causes), self.whole]
        makers += self.counts.values()
        return any(not maker.reads.isdisjoint(self.drawn) for maker in makers if maker is not None)

    def calls_user(self, names: Iterable[str]) -> bool:
        """Whether a user's function makes one of these variables or their ancestors."""
        return self.opaque or any(self.variables[name].call for name in self.ancestors(names) - self.given)

    def looks_back(self, names: Iterable[str]) -> bool:
        """Whether one of these variables or their ancestors reads a unit's earlier rows."""
        return any(self.variables[name].looks_back for name in self.ancestors(names) - self.given)

    def sites(self, names: Iterable[str], given: Collection[str] = ()) -> list[Site]:
        """The distributions on which these variables depend while those `given` are set."""
        needed = sorted(self.ancestors(names, given).difference(given) & self.variables.keys())
        return [site for name in needed for site in self.variables[name].sites]

    def require(self, name: str) -> None:
        if name in self.vectors:
            raise StudyError(f"needs a single variable. {vector_advice(name, self.names)}")
        if name not in self.names:
            raise StudyError(
                f"unknown variable {name!r}. {vector_advice(name, self.names) or suggest(name, self.names)}"
            )
