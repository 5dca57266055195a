"""The process as a directed graph, flowing from left to right, with the selection node boxed."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import ConnectionStyle, FancyArrowPatch
from matplotlib.path import Path

from study import limits
from study.errors import StudyError
from study.plan.description import Description
from study.report.labels import Labels
from study.report.plots.facets import caption
from study.report.style import INK, MUTED, PALETTE, canvas, plain, styled

_COLUMN, _NODE, _LANE = 2.0, 0.85, 0.3  # inches between layers, and of height for a node and for a passing edge
_LARGEST = 40.0  # inches


@styled()
def dag(described: Description, labels: Labels) -> Figure:
    """Draw the DAG. `hidden` nodes are seen by no method, and the sample is conditional on `boxed` ones."""
    nodes = described.nodes
    if not 0 < len(nodes) <= limits.DRAWN_NODES:
        raise StudyError(f"A DAG is drawn for 1 to {limits.DRAWN_NODES} variables, and this study has {len(nodes)}.")
    routes, places = _layout(nodes, described.edges)
    xs, ys = np.array(list(places.values())).T
    width, height = max(np.ptp(xs) + _COLUMN, 5.0), np.ptp(ys) + _NODE
    shrink = min(1.0, _LARGEST / max(width, height))
    figure = canvas(width * shrink, height * shrink + 0.6)
    axis: Any = figure.add_subplot()
    middle = (xs.min() + xs.max()) / 2
    axis.set(xlim=(middle - width / 2, middle + width / 2), ylim=(ys.max() + _NODE / 2, ys.min() - _NODE / 2))
    axis.set_axis_off()
    texts = {}
    for node in nodes:
        frame: dict[str, Any] = {
            "boxstyle": "round,pad=0.5,rounding_size=0.9",
            "facecolor": "#E5F1F8",
            "edgecolor": "#E5F1F8",
        }
        if node in described.hidden:
            frame |= {"facecolor": "white", "edgecolor": MUTED, "linestyle": "--"}
        if node in described.boxed:
            frame = {"boxstyle": "square,pad=0.6", "facecolor": "white", "edgecolor": PALETTE[1], "linewidth": 1.8}
        name, words = plain(node, 18, lines=2), plain(labels.names.get(node, node), 18, lines=2)
        text = f"{name:^3}" if words == name else f"{name}\n{words}"
        texts[node] = axis.text(
            *places[node], text, ha="center", va="center", fontsize=9 * shrink, bbox=frame, zorder=3
        )
    for route in routes:
        ends = {"patchA": texts[route[0]].get_bbox_patch(), "patchB": texts[route[-1]].get_bbox_patch()}
        start, *stops, end = (places[stop] for stop in route)
        look: dict[str, Any] = {"color": INK, "linewidth": shrink, "arrowstyle": "-|>", "mutation_scale": 12 * shrink}
        axis.add_patch(FancyArrowPatch(start, end, connectionstyle=_Through(axis, stops), zorder=4, **look, **ends))
    box = Line2D([], [], marker="s", linestyle="", markersize=9, markerfacecolor="white", color=PALETTE[1])
    ring = Line2D([], [], linestyle="--", linewidth=1, color=MUTED)
    legend = [(box, "The sample is conditional on this")] * bool(described.boxed)
    legend += [(ring, "Unobserved")] * bool(described.hidden)
    return caption(figure, "How the data arise", legend)


class _Through(ConnectionStyle.Arc3):
    """A curve that runs level through the given points, which are in data coordinates."""

    def __init__(self, axis: Any, stops: Sequence[Any]) -> None:
        super().__init__()
        self.axis, self.stops = axis, stops

    def connect(self, start: Any, end: Any) -> Path:
        if not self.stops:
            return super().connect(start, end)
        points = np.array([start, *self.axis.transData.transform(self.stops), end])
        vertices = [points[0]]
        for index, (a, b) in enumerate(itertools.pairwise(points)):
            level, straight = np.array([(b[0] - a[0]) / 2, 0]), (b - a) / 4
            first, last = index == 0, index == len(self.stops)
            vertices += [a + (straight if first else level), b - (straight if last else level), b]
        return Path(vertices, [Path.MOVETO, *[Path.CURVE4] * (len(vertices) - 1)])


def _layout(nodes: Sequence[str], edges: Sequence[tuple[str, str]]) -> tuple[list[list[Any]], dict[Any, Any]]:
    """Each edge's route and each stop's position, after Sugiyama: a long edge has a stop in each layer it crosses."""
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((tail, head) for tail, head in edges if tail != head)
    depth = {node: index for index, layer in enumerate(nx.topological_generations(graph)) for node in layer}
    for node in nodes:  # a cause with no cause of its own stands next to its first effect
        if not graph.in_degree(node) and graph.out_degree(node):
            depth[node] = min(depth[child] for child in graph[node]) - 1
    routes = [[a, *((a, b, step) for step in range(depth[a] + 1, depth[b])), b] for a, b in graph.edges]
    stops = nx.Graph([pair for route in routes for pair in itertools.pairwise(route)])
    stops.add_nodes_from(nodes)
    depth |= {stop: stop[2] for route in routes for stop in route[1:-1]}
    layers = [[stop for stop in depth if depth[stop] == index] for index in range(max(depth.values()) + 1)]
    y: dict[Hashable, float] = {}
    forward = [(index, index - 1) for index in range(len(layers))]
    for index, beside in [*forward, *((i, i + 1) for i, _ in reversed(forward))] * 3 + forward:
        pull = {
            stop: np.mean([y[other] for other in stops[stop] if depth[other] == beside] or [y.get(stop, 0.0)])
            for stop in layers[index]
        }
        layers[index].sort(key=pull.__getitem__)
        heights = np.array([_LANE if isinstance(stop, tuple) else _NODE for stop in layers[index]])
        y |= dict(zip(layers[index], heights.cumsum() - heights / 2 - heights.sum() / 2, strict=True))
    return routes, {stop: (depth[stop] * _COLUMN, y[stop]) for stop in depth}
