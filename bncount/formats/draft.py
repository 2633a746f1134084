"""A network as a model file gives it, checked piece by piece so that errors have a line."""

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from bncount.core.errors import DataError, naming, preview
from bncount.core.graph import Graph
from bncount.core.labels import declared_labels
from bncount.core.labels.bins import words_as_intervals
from bncount.core.limits import MAX_CELLS, MOST_PARENTS
from bncount.formats.numbers import numbers, probability_rows, word_count
from bncount.formats.spans import NOT_UTF8, UNDECODED, Span, fault
from bncount.models.given_tables import ROW_SUM_TOLERANCE
from bncount.models.model import Model


def unsupported(line: int, node: str, kind: str) -> DataError:
    """`kind` is the file's word for a node that is not a discrete one with a table."""
    article = "an" if kind.startswith(("a", "e", "i", "o")) else "a"
    whole = ", so this is an influence diagram" if kind in ("decision", "utility", "mau") else ""
    return fault(
        line,
        f"{node!r} is {article} {kind} node{whole}; bncount reads only discrete chance nodes"
        " with full tables",
    )


def check_size(line: int, node: str, size: int, labels: Sequence[str]) -> None:
    if len(labels) != size:
        raise fault(
            line, f"{node!r} declares {size:,} states, but lists {len(labels):,}: {preview(labels)}"
        )


def second_table(line: int, node: str, first_line: int) -> DataError:
    return fault(line, f"{node!r} already has a table, on line {first_line}")


class Draft:
    """Takes all the nodes, then all the families, then the tables."""

    def __init__(self) -> None:
        self.states: dict[str, tuple[str, ...]] = {}
        self.parents: dict[str, Sequence[str]] = {}
        self.shapes: dict[str, list[int]] = {}
        self._tables: dict[str, np.ndarray] = {}
        self._lines: dict[str, int] = {}  # of each node's family or, until then, of the node
        self._table_lines: dict[str, tuple[int, Mapping[int, int]]] = {}
        self._cells = 0

    def add_node(self, node: str, labels: Sequence[str], line: int) -> None:
        if UNDECODED.search("".join((node, *labels))):
            raise fault(line, NOT_UTF8)
        if node in self.states:
            raise fault(line, f"{node!r} was already declared on line {self._lines[node]}")
        if not labels or len(set(labels)) < len(labels):
            with naming(f"line {line}"):
                declared_labels(node, labels)
        self.states[node], self._lines[node] = tuple(labels), line

    def add_family(self, node: str, parents: Sequence[str], line: int) -> None:
        for name in (node, *parents):
            if name not in self.states:
                raise fault(line, f"{name!r} is not among the nodes {preview(self.states)}")
        if node in self.parents:
            raise second_table(line, node, self._lines[node])
        if len(set(parents)) < len(parents):
            raise fault(line, f"the parents of {node!r} hold a repeat: {preview(parents)}")
        if len(parents) > MOST_PARENTS:
            raise fault(
                line, f"{node!r} has {len(parents)} parents, over the limit of {MOST_PARENTS}"
            )
        self.parents[node], self._lines[node] = parents, line
        self.shapes[node] = [len(self.states[name]) for name in (*parents, node)]
        cells = math.prod(self.shapes[node])
        self._cells += cells
        if self._cells > MAX_CELLS:
            raise fault(
                line,
                f"the table of {node!r} has {cells:,} cells, which takes the file over its limit"
                f" of {MAX_CELLS:,}",
            )

    def cells(self, node: str, span: Span) -> np.ndarray:
        """The numbers in `span`, which must be one for each cell of the node's table."""
        size = math.prod(shape := self.shapes[node])
        if len(cells := numbers([span], most=size + 1)) != size:
            raise fault(
                span.line,
                f"the table of {node!r} has {word_count(span.text):,} numbers, but needs"
                f" {size:,}, for {shape[-1]:,} states and parents with {preview(shape[:-1])}",
            )
        return cells

    def probabilities(self, node: str, span: Span, by_column: bool = False) -> np.ndarray:
        return probability_rows(self.cells(node, span), [span], len(self.states[node]), by_column)

    def add_table(
        self,
        node: str,
        cells: np.ndarray,
        line: int,
        row_lines: Mapping[int, int] | None = None,
        first_fastest: bool = False,
    ) -> None:
        """`cells` are rows, with the last parent varying fastest unless `first_fastest`.

        `row_lines` is for rows that have lines of their own.
        """
        *sizes, width = self.shapes[node]
        if first_fastest:
            cells = np.moveaxis(cells.reshape(*sizes[::-1], width).T, 0, -1)
        self._tables[node] = cells.reshape(*sizes, width)
        self._table_lines[node] = line, row_lines or {}

    def row_name(self, node: str, row: int) -> str:
        codes = np.unravel_index(row, self.shapes[node][:-1])
        setting = {p: self.states[p][i] for p, i in zip(self.parents[node], codes, strict=True)}
        return f"the row of {node!r} for {setting}" if setting else f"the table of {node!r}"

    def model(self) -> Model:
        if not self.states:
            raise fault(1, "the file declares no nodes")
        for node in self.states:
            if node not in self._tables:
                raise fault(self._lines[node], f"{node!r} has no table")
        try:
            graph = Graph.from_parents({node: self.parents[node] for node in self.states})
            states = {node: words_as_intervals(labels) for node, labels in self.states.items()}
            return Model(graph, states, self._tables)
        except ValueError:
            self._locate_fault()
            raise

    def _locate_fault(self) -> None:
        """Repeat the checks of Graph and Model, to find the line."""
        try:
            TopologicalSorter(self.parents).prepare()
        except CycleError as error:
            cycle = error.args[1]
            line = max(self._lines[node] for node in cycle)
            raise fault(line, f"the graph has a cycle: {' -> '.join(cycle)}") from None
        for node, table in self._tables.items():
            rows, (line, row_lines) = table.reshape(-1, table.shape[-1]), self._table_lines[node]
            least, sums = rows.min(axis=1), rows.sum(axis=1)
            sound = (least >= 0) & (np.abs(sums - 1) <= ROW_SUM_TOLERANCE)
            for row in np.flatnonzero(~sound)[:1].tolist():
                low, total = least[row], sums[row]
                cause = f"sums to {total:.6g}, not 1" if low >= 0 else f"holds {low}"
                raise fault(
                    row_lines.get(row, line), f"{self.row_name(node, row)} {cause}"
                ) from None
