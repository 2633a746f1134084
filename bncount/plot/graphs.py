"""A graph, a pattern, a Markov network or the strengths of arcs, as named boxes and their links."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Any

from bncount.core.aliases import GraphLike, PathLike
from bncount.core.display import counted, shown
from bncount.core.flat_tables import flat
from bncount.core.graph import Graph, Pattern, as_graph, structure_of
from bncount.core.labels import Name
from bncount.core.optional import is_instance
from bncount.models.markov import MarkovNetwork
from bncount.plot.canvas import BLUE, MUTED, PALE_BLUE, Canvas, Figure
from bncount.plot.layered import Layers, Link, links_of

if TYPE_CHECKING:  # importing it would load JAX
    from bncount.learn.structure.strength import ArcStrength

_BOX_HEIGHT, _PADDING = 22, 9
_LINE, _KEY_STEP = 16, 66
_WIDEST, _FAINT = 4.0, "#b9c1ca"
_SURE_DIRECTION = 2 / 3
_KEY_STRENGTHS = (1, 0.75, 0.5, 0.25)


def network(
    graph: GraphLike | Pattern | MarkovNetwork | ArcStrength,
    path: PathLike | None = None,
    *,
    threshold: float = 0.25,
) -> Figure:
    """Draw a graph in layers, from top to bottom or, if it is broad, from left to right.

    An undirected edge has no arrow. For the result of `arc_strength`, an edge's width is in
    proportion to its strength. It is pale below 0.5, and has an arrow if one direction has a share
    of at least two thirds.

    A picture may have 8,000 points: one for each node, and one for each layer that an edge
    descends. The munin network, with 1,041 nodes, has 2,910. A PNG has at most 25 million pixels.

    Args:
        graph: Any graph that `bncount.fit` takes, a Model or Counts among them; a Pattern; a
            MarkovNetwork; or the result of `arc_strength`.
        path: A file to write as well, whose name ends in .png, .svg or .pdf.
        threshold: For the result of `arc_strength`, the least strength that is drawn.

    Returns:
        The Matplotlib Figure.

    Raises:
        ValueError: `path` has another suffix, `threshold` is not above 0 and at most 1, or the
            graph is too large to draw.

    Example:
        >>> from bncount import plot
        >>> plot.network("[rain][sprinkler][wet|rain:sprinkler]", "network.svg")
        <Figure ...>
    """
    source: Any = graph
    notes, remedy = [], "draw a part, as a list of some edges"
    if is_instance(source, "bncount.learn.structure.strength", "ArcStrength"):
        nodes, links = source.nodes, _strength_links(source, threshold)
        remedy = "raise threshold="
        notes = [
            f"Width: the share of {counted(source.resamples, 'resample')} with the edge,"
            f" from {threshold:g} up",
            "No arrow: neither direction has two thirds of those",
        ]
    elif isinstance(source, Pattern):
        nodes = source.nodes
        links = _along(source.to_graph(), nodes, source.edges, source.undirected)
    else:
        is_markov = isinstance(source, MarkovNetwork)
        structure = flat(source).structure if is_markov else structure_of(as_graph(source))
        nodes, links = structure.nodes, links_of(structure)

    names = list(map(shown, nodes))
    canvas = Canvas(names, path)
    widths = [max(canvas.width(name) + 2 * _PADDING, 1.3 * _BOX_HEIGHT) for name in names]
    layers = Layers([(width, _BOX_HEIGHT) for width in widths], links, remedy)
    key_height = _LINE * (len(notes) + 1.8) if notes else 0
    page_width = max([layers.width, *(0.9 * canvas.width(note) for note in notes)])
    layers.centre_in(page_width)
    axes = canvas.open(page_width, layers.height + key_height)
    layers.draw_links(axes)
    layers.draw_boxes(axes, facecolor=PALE_BLUE, edgecolor=BLUE, linewidth=1)
    for (x, y), name, width in zip(layers.corners, names, widths, strict=True):
        canvas.text(x + width / 2, y + _BOX_HEIGHT / 2, name)
    if notes:
        _draw_key(canvas, axes, layers.height + 1.4 * _LINE, notes, threshold)
    return canvas.finish()


def _along(
    guide: Graph, nodes: Sequence[Name], arcs: Sequence[Any], lines: Sequence[Any]
) -> list[Link]:
    """Links for `arcs` and then for `lines`, in the layers of `guide`. Arcs may form a cycle."""
    order = TopologicalSorter({node: guide.parents(node) for node in nodes}).static_order()
    turn, number = ({node: i for i, node in enumerate(each)} for each in (order, nodes))
    links = []
    for edges, down, up in (arcs, "forward", "back"), (lines, "none", "none"):
        for a, b in edges:
            upper, lower, arrow = (a, b, down) if turn[a] < turn[b] else (b, a, up)
            links.append(Link(number[upper], number[lower], arrow))
    return links


def _strength_links(found: ArcStrength, threshold: float) -> list[Link]:
    from bncount.learn.structure.strength import every_arc

    guide, arcs, lines = found.to_graph(threshold), list[Any](), list[Any]()
    for a, b, strength, direction in every_arc(found):
        if strength >= threshold:
            (arcs if direction >= _SURE_DIRECTION else lines).append((a, b))
    links = _along(guide, found.nodes, arcs, lines)
    styles = (_style(found.strength(*edge)) for edge in arcs + lines)
    styled = [link._replace(**style) for link, style in zip(links, styles, strict=True)]
    return sorted(styled, key=lambda link: link.width)  # so that strong ones lie on top


def _style(strength: float) -> dict[str, Any]:
    return {"width": _WIDEST * strength, "color": MUTED if strength >= 0.5 else _FAINT}


def _draw_key(canvas: Canvas, axes: Any, y: float, notes: list[str], threshold: float) -> None:
    for step, strength in enumerate(s for s in _KEY_STRENGTHS if s >= threshold):
        x, style = step * _KEY_STEP, _style(strength)
        axes.plot([x, x + 24], [y, y], style["color"], lw=style["width"], solid_capstyle="butt")
        canvas.text(x + 29, y, f"{strength:g}", "left", MUTED, fontsize=9)
    for number, note in enumerate(notes, 1):
        canvas.text(0, y + number * _LINE, note, "left", MUTED, fontsize=9)
