"""A network in layers. Graphviz places numbered boxes, so it never sees a name."""

from __future__ import annotations

from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from bncount.core.aliases import GraphLike, PathLike
from bncount.core.display import counted, shown
from bncount.core.errors import optional_import
from bncount.core.graph import Graph, as_graph, structure_of
from bncount.plot.canvas import INSTALL, MUTED, Canvas, Figure, matplotlib

_BOX_HEIGHT, _PADDING = 22, 9
_PAGE_WIDTH = 1000
# Graphviz's time grows fast with the nodes and the bends, which are where edges cross layers.
_CAREFUL_UP_TO, _MOST_POINTS = 1_500, 8_000


def network(graph: GraphLike, path: PathLike | None = None) -> Figure:
    """Draw a graph in layers, from top to bottom or, if it is broad, from left to right.

    Args:
        graph: Any graph that `bncount.fit` takes, a Model or Counts among them.
        path: A file to write as well, whose name ends in .png, .svg or .pdf.

    Returns:
        The Matplotlib Figure.

    Raises:
        ValueError: `path` has another suffix, or the graph is too large to draw.

    Example:
        >>> from bncount import plot
        >>> plot.network("[rain][sprinkler][wet|rain:sprinkler]", "network.svg")
        <Figure ...>
    """
    graph = as_graph(graph)
    names = list(map(shown, graph.nodes))
    canvas, points = Canvas(names, path), _points(graph)
    if points > _MOST_POINTS:
        raise ValueError(
            f"the graph is too large to draw: its {counted(len(names), 'node')} and"
            f" {counted(len(graph.edges), 'edge')} take {points:,} points in layers, over the limit"
            f" of {_MOST_POINTS:,}; draw a part, as a list of some edges"
        )
    widths = [max(canvas.width(name) + 2 * _PADDING, 1.3 * _BOX_HEIGHT) for name in names]
    placed = _layout(graph, widths, "TB", points)
    if _extent(placed)[0] > _PAGE_WIDTH:  # names are wide, so a broad layer is better as a column
        placed = min(placed, _layout(graph, widths, "LR", points), key=lambda p: max(_extent(p)))
    width, height = _extent(placed)
    axes, patches = canvas.open(width, height), matplotlib("patches")

    def position(text: str) -> np.ndarray:
        x, y = map(float, text.split(",")[-2:])
        return np.array([x, height - y])

    curves, heads, boxes = [], [], []
    for edge in placed.edges():
        tip, *controls = map(position, edge.attr["pos"].split())
        curves.append(_curve(controls))
        across = 0.4 * (tip - controls[-1])[::-1] * (1, -1)
        heads.append([tip, controls[-1] + across, controls[-1] - across])
    for number, (name, box_width) in enumerate(zip(names, widths, strict=True)):
        x, y = position(placed.get_node(number).attr["pos"])
        corner = x - box_width / 2, y - _BOX_HEIGHT / 2
        boxes.append(
            patches.FancyBboxPatch(corner, box_width, _BOX_HEIGHT, "round,pad=0,rounding_size=6")
        )
        canvas.text(x, y, name)
    kinds = matplotlib("collections")
    for collection in (
        kinds.PatchCollection(curves, facecolor="none", edgecolor=MUTED, linewidth=0.9),
        kinds.PolyCollection(heads, facecolor=MUTED, edgecolor="none"),
        kinds.PatchCollection(boxes, facecolor="#e6f0fa", edgecolor="#2f6ba8", linewidth=1),
    ):
        axes.add_collection(collection, autolim=False)
    return canvas.finish()


def _points(graph: Graph) -> int:
    """Estimate Graphviz's work: a point for each node, and for each layer that an edge descends.

    Each node is taken to lie in the layer just above its nearest child.
    """
    parents = {node: graph.parents(node) for node in graph.nodes}
    order = list(TopologicalSorter(parents).static_order())
    layer: dict[Any, int] = {}
    for node in order:
        layer[node] = max((layer[parent] + 1 for parent in parents[node]), default=0)
    lowest: dict[Any, int] = {}
    for node in reversed(order):
        layer[node] = lowest.get(node, layer[node])
        for parent in parents[node]:
            lowest[parent] = min(lowest.get(parent, len(order)), layer[node] - 1)
    return len(order) + sum(layer[child] - layer[parent] for parent, child in graph.edges)


def _layout(graph: Graph, widths: list[float], direction: str, points: int) -> Any:
    effort = {"mclimit": 4} if points <= _CAREFUL_UP_TO else {"mclimit": 0.2, "nslimit": 1}
    drawing = optional_import("pygraphviz", INSTALL).AGraph(
        directed=True, rankdir=direction, nodesep=0.2, ranksep=0.45, **effort
    )
    drawing.node_attr.update(shape="box", label="", fixedsize="true", height=_BOX_HEIGHT / 72)
    drawing.edge_attr.update(arrowsize=0.65)
    for number, width in enumerate(widths):
        drawing.add_node(number, width=width / 72)
    drawing.add_edges_from(
        (p, child) for *parents, child in structure_of(graph).families for p in parents
    )
    drawing.layout("dot")
    return drawing


def _extent(placed: Any) -> list[float]:
    return [float(number) for number in placed.graph_attr["bb"].split(",")[2:]]


def _curve(controls: list[np.ndarray]) -> Any:
    path = matplotlib("path").Path
    codes = [path.MOVETO] + [path.CURVE4] * (len(controls) - 1)
    return matplotlib("patches").PathPatch(path(controls, codes))
