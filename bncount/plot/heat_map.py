"""A table as a heat map, with the rows of data behind each of its rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from bncount.core.aliases import PathLike
from bncount.core.display import GAP, counted, ends, setting_labels, shown
from bncount.core.graph import ByName
from bncount.core.labels import Label, Name
from bncount.core.labels.bins import with_short_ends
from bncount.core.limits import MOST_PARENTS
from bncount.core.sparse import Sparse, as_sparse
from bncount.core.table import Table, stored
from bncount.models.counts import Counts
from bncount.models.model import Model
from bncount.plot.canvas import INK, MUTED, ORANGE, Canvas, Figure, matplotlib

_MOST_ROWS, _MOST_COLUMNS = 48, 24
_LINE, _SPACE = 20, 12
_WIDEST_HEADS = 720

_Positions = Sequence[int | None]


def table(
    source: Model | Counts | Table,
    node: Name = None,
    path: PathLike | None = None,
    *,
    given: ByName[Label] | None = None,
    thin: float = 30,
) -> Figure:
    """Draw a table as a heat map, beside the rows of data that each of its rows rests on.

    It shows up to 48 rows and 24 columns, from both ends. A model without counts has no column for
    the rows of data.

    Args:
        source: A Model or Counts, or a Table by itself.
        node: Whose table to draw, for a Model or Counts.
        path: A file to write as well, whose name ends in .png, .svg or .pdf.
        given: Labels at which to fix some parents, to draw a part of the table.
        thin: A row that rests on fewer rows of data than this is grey and starred.

    Returns:
        The Matplotlib Figure.

    Raises:
        TypeError: `node` is lacking for a Model or Counts, or is given for a Table.
        ValueError: `path` has another suffix, or `given` fixes the node itself.

    Example:
        >>> import bncount as bn
        >>> from bncount import plot
        >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
        >>> model = bn.fit("[rain][wet|rain]", data)
        >>> plot.table(model, "wet", "wet.svg")
        <Figure ...>
    """
    drawn, counts, title = _select(source, node, given or {})
    sheet = _Sheet(drawn, counts, thin, by_row=isinstance(source, Counts))
    canvas = Canvas([title, *sheet.heads, *map("".join, sheet.keys)], path)

    key_widths = (max(map(canvas.width, keys)) + _SPACE for keys in zip(*sheet.keys, strict=True))
    *key_starts, left = accumulate(key_widths, initial=0.0)
    head_width, n_columns = max(map(canvas.width, sheet.heads)) + _SPACE, len(sheet.heads)
    upright = head_width * n_columns > _WIDEST_HEADS
    cell_width = canvas.width(max(chain(*sheet.texts), key=len)) + _SPACE
    step = max(44, cell_width, 0 if upright else head_width, canvas.width(sheet.child) / n_columns)
    top = 2.4 * _LINE + (head_width if upright else _LINE)
    xs, ys = left + step * np.arange(n_columns + 1), top + _LINE * np.arange(len(sheet.texts) + 1)
    end = xs[-1] + max((canvas.width(text) + _SPACE for text, _ in sheet.amounts), default=0)
    width = max(end, 1.15 * canvas.width(title), *(canvas.width(text) for text, _ in sheet.notes))
    axes = canvas.open(width, ys[-1] + _LINE * len(sheet.notes))

    canvas.text(0, 0.4 * _LINE, title, "left", fontsize=11.5)
    canvas.text(xs.mean(), 1.9 * _LINE, sheet.child, color=MUTED)
    centres, middles = xs[1:] - step / 2, ys - _LINE / 2  # the first middle is that of the heads
    for x, head in zip(centres, sheet.heads, strict=True):
        if upright:
            canvas.text(x, top - 5, head, "left", rotation=90, rotation_mode="anchor")
        else:
            canvas.text(x, middles[0], head)
    for y, line in zip(middles, sheet.keys, strict=True):
        for x, key in zip(key_starts, line, strict=True):
            canvas.text(x, y, key, "left", MUTED if y < top else INK)
    axes.pcolormesh(xs, ys, sheet.colors, edgecolor="white", linewidth=1)
    for (i, j), lightness in np.ndenumerate(sheet.colors[..., :3].mean(axis=-1)):
        color = "white" if lightness < 0.55 else INK
        canvas.text(centres.item(j), middles.item(i + 1), sheet.texts[i][j], color=color)
    for y, (text, color) in zip(middles, sheet.amounts, strict=False):
        canvas.text(end, y, text, "right", color)
    for number, (text, color) in enumerate(sheet.notes):
        canvas.text(0, ys[-1] + (number + 0.8) * _LINE, text, "left", color, fontsize=9)
    return canvas.finish()


class _Sheet:
    """The words and colours of a heat map, before they have places."""

    def __init__(self, drawn: Table, counts: Table | None, thin: float, by_row: bool) -> None:
        *parents, child = drawn.names
        length = math.prod(len(drawn.states[name]) for name in parents)
        rows, cells = ends(length, _MOST_ROWS), _first_and_last_rows(drawn)
        columns = ends(cells.shape[1], _MOST_COLUMNS)
        places = [None if row is None else place for place, row in enumerate(rows)]
        self.child = shown(child)
        states = {name: with_short_ends(labels) for name, labels in drawn.states.items()}
        self.heads = [GAP if i is None else shown(states[child][i]) for i in columns]
        self.keys = [list(map(shown, parents)), *(setting_labels(states, i) for i in rows)]
        self.texts = [[_spell(cells, row, column) for column in columns] for row in places]
        shades, palettes = _shades(cells, places, columns, by_row), matplotlib("cm")
        self.colors = palettes.Blues(0.04 + 0.86 * shades)
        self.amounts: list[tuple[str, str]] = []
        self.notes: list[tuple[str, str]] = []
        if counts is not None:
            support = _first_and_last_rows(counts).sum(axis=1)
            self.amounts.append(("data", MUTED))
            for i, row in enumerate(places):
                amount = _spell(support[:, None], row, 0)
                if row is not None and support[row] < thin:
                    self.colors[i] = palettes.Greys(0.08 + 0.36 * shades[i])
                    self.amounts.append((f"* {amount}", ORANGE))
                else:
                    self.amounts.append((amount, MUTED))
            totals = as_sparse(stored(counts, counts.states)).listed_rows.totals[:-1]
            if thin > 0 and (few := length - int((totals >= thin).sum())):
                note = f"* Grey, with under {counted(thin, 'row')} of data: {few:,} of {length:,}"
                self.notes.append((note, ORANGE))
        if None in rows or None in columns:
            size = f"{counted(length, 'row')} x {counted(cells.shape[1], 'column')}"
            self.notes.append((f"Shortened from {size}", MUTED))
        self.colors[np.isnan(shades)] = 1  # the gaps are white


def _select(source: Any, node: Name, given: Mapping[Any, Label]) -> tuple[Table, Table | None, str]:
    """The table to draw, the counts behind it if they are known, and a title."""
    if isinstance(source, Table) and node is None:
        whole, counts, form = source, None, "{family}"
    elif isinstance(source, Model) and node is not None:
        whole, counts = source[node], source.counts
        form = "P({child} | {parents})" if source.graph.parents(node) else "P({child})"
    elif isinstance(source, Counts) and node is not None:
        whole, counts, form = source[node], source, "Counts of {family}"
    else:
        raise TypeError("call table(model, node), table(counts, node) or table(a_table, path=...)")
    if not whole.names or whole.names[-1] in given:
        raise ValueError("the table needs its last axis for the columns; given= fixes only parents")
    terms = [f"{shown(n)} = {shown(given[n])}" if n in given else shown(n) for n in whole.names]
    title = form.format(family=", ".join(terms), parents=", ".join(terms[:-1]), child=terms[-1])
    return whole.sel(given), None if counts is None else counts[node].sel(given), title


def _first_and_last_rows(table: Table) -> np.ndarray:
    """A row for each line of the picture. That of the gap is a copy of the first."""
    cells = stored(table, table.states)
    *settings, states = cells.shape
    rows = [row or 0 for row in ends(math.prod(settings), _MOST_ROWS)]
    if isinstance(cells, Sparse) and math.prod(settings) < 2**63 and len(settings) <= MOST_PARENTS:
        codes = np.unravel_index(rows, settings) if settings else ()
        return cells.slices(dict(enumerate(codes)), len(rows))
    return table.values.reshape(-1, states)[rows]


def _spell(cells: np.ndarray, row: int | None, column: int | None) -> str:
    if row is None or column is None:
        return GAP
    value = cells.item(row, column)
    if value % 1 == 0 or abs(value) >= 100:
        return f"{value:,.0f}" if abs(value) < 1e15 else f"{value:.3g}"
    if 0.9995 <= value < 1:  # only what is certain reads as 1, and only what is impossible as 0
        return ">0.999"
    return f"{value:.3f}" if abs(value) >= 0.0005 else f"{value:.0e}"


def _shades(cells: np.ndarray, rows: _Positions, columns: _Positions, by_row: bool) -> np.ndarray:
    """From 0 to 1, and NaN in the gaps. Counts are shaded as the probabilities that they give."""
    shades = np.full((len(rows), len(columns)), np.nan)
    largest = max(1, np.nanmax(cells))
    for i, row in enumerate(rows):
        if row is not None:
            scale = (cells[row].sum() or 1) if by_row else largest
            shades[i] = [np.nan if j is None else cells[row, j] / scale for j in columns]
    return shades
