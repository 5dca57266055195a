"""The order in which variables can be generated."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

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
