"""A network in which each node shows its posterior as bars."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np

from bncount.core.aliases import OneOrMoreNames, PathLike
from bncount.core.display import counted, shown
from bncount.core.flat_tables import FlatTables, flat
from bncount.core.labels.bins import with_short_ends
from bncount.core.table import Table
from bncount.models.distribution import Distribution
from bncount.models.evidence import EvidenceLike, coded_evidence, position_of
from bncount.models.markov import MarkovNetwork
from bncount.models.model import Model
from bncount.plot.canvas import BLUE, INK, MUTED, ORANGE, PALE_BLUE, Canvas, Figure, matplotlib
from bncount.plot.layered import Layers, draw_rounded, links_of

_HEAD, _LINE, _PADDING, _SPACE, _INSET = 20, 14, 7, 5, 4
_BAR_LENGTH, _BAR_HEIGHT = 56, 9
_SMALL = 0.9  # the size of a state's text, beside that of a name
_MOST_BARS = 6_000
_PALE_ORANGE, _TRACK = "#fdebd7", "#eef1f4"
_PICK_SOME = "pick some with nodes="


class _Card(NamedTuple):
    """What one node's box says."""

    name: str
    tag: str  # the kind of evidence on it, if any
    labels: list[str]
    shares: list[float]
    has_rest: bool  # whether the last bar stands for several states


def posteriors(
    model: Model | MarkovNetwork,
    evidence: EvidenceLike | None = None,
    path: PathLike | None = None,
    *,
    nodes: OneOrMoreNames | None = None,
    bars: int = 10,
) -> Figure:
    """Draw the network, with each node's exact distribution given the evidence as bars.

    A node with evidence is orange, and says "observed" or, for a set of labels or likelihoods,
    "soft evidence". Only what is certain reads as 100%, and only what is impossible as 0%.

    Args:
        model: A Model or a MarkovNetwork.
        evidence: As in `query`: a label, a set of labels or likelihoods for each of some nodes.
        path: A file to write as well, whose name ends in .png, .svg or .pdf.
        nodes: Draw only these and the nodes with evidence, and the edges among them. The bars
            are still those of the whole network.
        bars: The most bars of a node, 2 or more. With more states, the least probable ones share
            the last bar.

    Returns:
        The Matplotlib Figure.

    Raises:
        KeyError: A name is not a node.
        DataError: A label is not among its node's states, the evidence is impossible, or the
            network is too wide for exact answers.
        ValueError: `path` has another suffix, or the picture would have over 6,000 bars.

    Example:
        >>> import bncount as bn
        >>> from bncount import plot
        >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
        >>> model = bn.fit("[rain][wet|rain]", data)
        >>> plot.posteriors(model, {"wet": "yes"}, "posteriors.svg")
        <Figure ...>
    """
    if not isinstance(model, Distribution):
        raise TypeError(
            f"posteriors need a Model or a MarkovNetwork, not a {type(model).__name__}; call fit or"
            " estimate first"
        )
    if not isinstance(bars, int | np.integer) or bars < 2:
        raise ValueError(f"bars= must be an integer of 2 or more, not {bars!r}")
    if isinstance(evidence, str) or hasattr(evidence, "__fspath__"):
        raise TypeError("the second argument is the evidence; name the file with path=")
    inside: FlatTables = flat(cast(Any, model))
    observed, soft = coded_evidence(inside, evidence)
    tags = dict.fromkeys(observed, "observed") | dict.fromkeys(soft, "soft evidence")
    drawn = list(range(len(inside.nodes)))
    if nodes is not None:
        is_one = isinstance(nodes, str) or not np.iterable(nodes)
        is_one |= isinstance(nodes, tuple) and nodes in model.states
        picked = [nodes] if is_one else list(nodes)  # type: ignore[arg-type]
        if not (drawn := sorted({*(position_of(inside, node) for node in picked), *tags})):
            raise ValueError("nodes= is empty, so there is nothing to draw")
    names = [inside.nodes[v] for v in drawn]
    if (total := sum(min(len(model.states[name]), bars) for name in names)) > _MOST_BARS:
        raise ValueError(
            f"the network is too large to draw: its {counted(len(names), 'node')} take {total:,}"
            f" bars, over the limit of {_MOST_BARS:,}; {_PICK_SOME}"
        )

    # A query leaves out what does not bear on it, so it may work where `marginals` is too wide.
    is_part = len(drawn) < len(inside.nodes)
    found = {n: model.query([n], evidence) for n in names} if is_part else model.marginals(evidence)
    cards = [_card(found[inside.nodes[v]], tags.get(v, ""), bars) for v in drawn]
    number = {v: i for i, v in enumerate(drawn)}
    links = [
        link._replace(upper=number[link.upper], lower=number[link.lower])
        for link in links_of(inside.structure)
        if link.upper in number and link.lower in number
    ]
    note = f"{len(drawn):,} of {len(inside.nodes):,} nodes; the rest are summed out"

    canvas = Canvas((text for card in cards for text in (card.name, *card.labels)), path)
    layers = Layers([_size(canvas, card) for card in cards], links, _PICK_SOME)
    note_width, note_height = (canvas.width(note), _HEAD) if is_part else (0, 0)
    axes = canvas.open(max(layers.width, note_width), layers.height + note_height)
    layers.draw_links(axes)
    _draw_cards(canvas, axes, layers, cards)
    if is_part:
        canvas.text(0, layers.height + 0.8 * _HEAD, note, "left", MUTED, fontsize=9)
    return canvas.finish()


def _card(posterior: Table, tag: str, bars: int) -> _Card:
    [(name, states)], shares = posterior.states.items(), posterior.values
    has_rest = len(states) > bars
    kept = np.sort(np.argsort(-shares, kind="stable")[: bars - has_rest])
    short = with_short_ends(states)
    card = _Card(shown(name), tag, [shown(short[i]) for i in kept], shares[kept].tolist(), has_rest)
    if has_rest:
        card.labels.append(f"{len(states) - len(kept):,} others")
        card.shares.append(float(np.delete(shares, kept).sum()))
    return card


def _percent(card: _Card, share: float) -> str:
    """Rounding may make a share 1 although another state is possible, so this counts those."""
    if share == 0 or np.count_nonzero(card.shares) == 1:
        return "100%" if share else "0%"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _columns(canvas: Canvas, card: _Card) -> tuple[float, float]:
    """The widths to the left of the bars, and to the right."""
    texts = card.labels, ["00.0%", *(_percent(card, share) for share in card.shares)]
    left, right = (_PADDING + _SMALL * max(map(canvas.width, each)) + _SPACE for each in texts)
    return left, right


def _size(canvas: Canvas, card: _Card) -> tuple[float, float]:
    tag = 2 * _SPACE + _SMALL * canvas.width(card.tag) if card.tag else 0
    head = canvas.width(card.name) + tag + 2 * _PADDING
    width = max(head, sum(_columns(canvas, card)) + _BAR_LENGTH)
    return width, _HEAD + _LINE * len(card.labels) + 2 * _INSET


def _draw_cards(canvas: Canvas, axes: Any, layers: Layers, cards: list[_Card]) -> None:
    strong = [ORANGE if card.tag else BLUE for card in cards]
    bodies, shapes, colors = [], [], []

    def add_bar(x: float, y: float, length: float, height: float, color: str) -> None:
        shapes.append([(x, y), (x + length, y), (x + length, y + height), (x, y + height)])
        colors.append(color)

    for card, (x, y), color in zip(cards, layers.corners, strong, strict=True):
        (width, height), (_, right) = _size(canvas, card), _columns(canvas, card)
        bodies.append(((x, y + _HEAD), (width, height - _HEAD)))
        add_bar(x, y + _HEAD, width, _LINE / 2, "white")  # the body's upper corners are square
        canvas.text(x + _PADDING, y + _HEAD / 2, card.name, "left")
        end, start, small = x + width - _PADDING, x + width - right - _BAR_LENGTH, 10 * _SMALL
        if card.tag:
            canvas.text(end, y + _HEAD / 2, card.tag, "right", color, fontsize=small)
        for row, (label, share) in enumerate(zip(card.labels, card.shares, strict=True), 1):
            middle = y + _HEAD + _INSET + (row - 0.5) * _LINE
            is_rest = card.has_rest and row == len(card.labels)
            top, ink = middle - _BAR_HEIGHT / 2, MUTED if is_rest else INK
            add_bar(start, top, _BAR_LENGTH, _BAR_HEIGHT, _TRACK)
            add_bar(start, top, _BAR_LENGTH * share, _BAR_HEIGHT, MUTED if is_rest else color)
            canvas.text(x + _PADDING, middle, label, "left", ink, fontsize=small)
            canvas.text(end, middle, _percent(card, share), "right", ink, fontsize=small)

    pale = [_PALE_ORANGE if card.tag else PALE_BLUE for card in cards]
    layers.draw_boxes(axes, facecolor=pale, edgecolor="none")
    draw_rounded(axes, bodies, facecolor="white", edgecolor="none")
    filled = matplotlib("collections").PolyCollection(shapes, facecolor=colors, edgecolor="none")
    axes.add_collection(filled, autolim=False)
    outlines = [1.8 if card.tag else 1 for card in cards]
    layers.draw_boxes(axes, facecolor="none", edgecolor=strong, linewidth=outlines)
