"""Boxes and their links, in layers. Graphviz places numbered boxes, so it never sees a name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from bncount.core.display import counted
from bncount.core.errors import optional_import
from bncount.core.graph import Structure
from bncount.plot.canvas import INSTALL, MUTED, matplotlib

_PAGE_WIDTH = 1000
_FEW_POINTS = 60
# Graphviz's time grows fast with the nodes and the bends, which are where edges cross layers.
_CAREFUL_UP_TO, _MOST_POINTS = 1_500, 8_000


class Link(NamedTuple):
    """An edge between two numbered boxes. Taken from upper to lower, links form no cycle."""

    upper: int
    lower: int
    arrow: str = "forward"  # or "back" or "none", as Graphviz has it
    width: float = 0.9
    color: str = MUTED


def links_of(structure: Structure) -> list[Link]:
    """The arcs of a graph, or a line between each two nodes of a clique."""
    if structure.is_directed:
        return [Link(p, child) for *parents, child in structure.families for p in parents]
    near: list[set[int]] = [set() for _ in structure.nodes]
    for clique in structure.families:
        for a, b in combinations(clique, 2):
            near[a].add(b)
            near[b].add(a)
    # In breadth-first order, neighbours lie in layers that are close.
    turn: dict[int, int] = {}
    for start in range(len(near)):
        waiting = [start]
        for node in waiting:
            if node not in turn:
                turn[node] = len(turn)
                waiting += sorted(near[node])
    return [Link(a, b, "none") for a in turn for b in sorted(near[a]) if turn[a] < turn[b]]


class Layers:
    """Where the boxes and links lie: from top to bottom or, if that is broad, from left to right.

    `remedy` ends the error for a graph that is too large.
    """

    def __init__(
        self, sizes: Sequence[tuple[float, float]], links: Sequence[Link], remedy: str
    ) -> None:
        self._sizes, self._links, self._points = sizes, links, _points(len(sizes), links)
        if self._points > _MOST_POINTS:
            raise ValueError(
                f"the graph is too large to draw: its {counted(len(sizes), 'node')} and"
                f" {counted(len(links), 'edge')} take {self._points:,} points in layers, over the"
                f" limit of {_MOST_POINTS:,}; {remedy}"
            )
        placed = self._layout("TB")
        if _extent(placed)[0] > _PAGE_WIDTH:  # names are wide, so a broad layer is better upright
            placed = min(placed, self._layout("LR"), key=lambda p: max(_extent(p)))
        self._placed, self._left = placed, 0.0
        self.width, self.height = _extent(placed)

    def centre_in(self, width: float) -> None:
        self._left = (width - self.width) / 2

    @property
    def corners(self) -> list[np.ndarray]:
        """The top left of each box."""
        return [
            self._position(self._placed.get_node(number).attr["pos"]) - np.divide(size, 2)
            for number, size in enumerate(self._sizes)
        ]

    def draw_links(self, axes: Any) -> None:
        path, kinds = matplotlib("path").Path, matplotlib("collections")
        curves, heads = [], []
        for link in self._links:
            spline = self._placed.get_edge(link.upper, link.lower).attr["pos"]
            points = list(map(self._position, spline.split()))
            if link.arrow != "none":
                tip = points.pop(0)
                points = points[::-1] if link.arrow == "back" else points
                across = 0.4 * (tip - points[-1])[::-1] * (1, -1)
                heads.append([tip, points[-1] + across, points[-1] - across])
            curves.append(path(points, [path.MOVETO] + [path.CURVE4] * (len(points) - 1)))
        lines = kinds.PathCollection(
            curves,
            facecolor="none",
            edgecolor=[link.color for link in self._links],
            linewidth=[link.width for link in self._links] or 0,
        )
        colors = [link.color for link in self._links if link.arrow != "none"]
        for collection in lines, kinds.PolyCollection(heads, facecolor=colors, edgecolor="none"):
            axes.add_collection(collection, autolim=False)

    def draw_boxes(self, axes: Any, **style: Any) -> None:
        draw_rounded(axes, zip(self.corners, self._sizes, strict=True), **style)

    def _position(self, text: str) -> np.ndarray:
        x, y = map(float, text.split(",")[-2:])
        return np.array([self._left + x, self.height - y])

    def _layout(self, direction: str) -> Any:
        is_small = self._points <= _CAREFUL_UP_TO
        effort = {"mclimit": 4} if is_small else {"mclimit": 0.2, "nslimit": 1}
        # Large arrows need room. But edges keep this gap too, so it would swell a dense graph.
        is_roomy = self._points <= _FEW_POINTS and any(link.width > 1 for link in self._links)
        gap = 0.5 if is_roomy else 0.2
        drawing = optional_import("pygraphviz", INSTALL).AGraph(
            directed=True, rankdir=direction, nodesep=gap, ranksep=0.45, **effort
        )
        drawing.node_attr.update(shape="box", label="", fixedsize="true")
        for number, (width, height) in enumerate(self._sizes):
            drawing.add_node(number, width=width / 72, height=height / 72)
        for link in self._links:
            size = 0.5 + link.width / 6
            drawing.add_edge(link.upper, link.lower, dir=link.arrow, arrowsize=size)
        drawing.layout("dot")
        return drawing


def draw_rounded(axes: Any, boxes: Iterable[tuple[Any, Any]], **style: Any) -> None:
    """Each box is its corner and its size."""
    box = matplotlib("patches").FancyBboxPatch
    shapes = [box(corner, *size, "round,pad=0,rounding_size=6") for corner, size in boxes]
    axes.add_collection(matplotlib("collections").PatchCollection(shapes, **style), autolim=False)


def _points(n_nodes: int, links: Sequence[Link]) -> int:
    """Estimate Graphviz's work: a point for each node, and for each layer that an edge descends.

    Each node is taken to lie in the layer just above its nearest child.
    """
    parents: dict[int, list[int]] = {node: [] for node in range(n_nodes)}
    for link in links:
        parents[link.lower].append(link.upper)
    order = list(TopologicalSorter(parents).static_order())
    layer: dict[int, int] = {}
    for node in order:
        layer[node] = max((layer[parent] + 1 for parent in parents[node]), default=0)
    lowest: dict[int, int] = {}
    for node in reversed(order):
        layer[node] = lowest.get(node, layer[node])
        for parent in parents[node]:
            lowest[parent] = min(lowest.get(parent, n_nodes), layer[node] - 1)
    return n_nodes + sum(layer[link.lower] - layer[link.upper] for link in links)


def _extent(placed: Any) -> list[float]:
    return [float(number) for number in placed.graph_attr["bb"].split(",")[2:]]
