"""Lays the counts of several batches out over the states that they have together."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from bncount.core.graph import Graph, structure_of
from bncount.core.labels import Name
from bncount.core.labels.vocabulary import Positions, Vocabulary, joined, remaining, rows_left
from bncount.core.layout import Layout, flatten, holders_of, occurring, shared_layout
from bncount.core.limits import check_table_sizes
from bncount.core.reindex import Move, add_at, reindex

Vocabularies: TypeAlias = Mapping[Name, Vocabulary]


class Alignment:
    """A *vector* here is all the cells and then the number of rows, which adds up as they do."""

    def __init__(self, graph: Graph, parts: Sequence[Vocabularies]) -> None:
        self.graph, self._parts = graph, parts
        self.vocabularies: dict[Name, Vocabulary] = {}
        self._moves: list[dict[Name, Positions]] = [{} for _ in parts]
        for node in graph.nodes:
            self.vocabularies[node], moves = joined([part[node] for part in parts])
            for own, positions in zip(self._moves, moves, strict=False):
                if positions is not None:
                    own[node] = positions
        sizes = tuple(len(own.states) for own in self.vocabularies.values())
        if any(self._moves):
            check_table_sizes(graph, sizes, max_cells=2**63)
        self.layout = shared_layout(structure_of(graph).families, sizes)

    def zeros(self, dtype: np.dtype) -> np.ndarray:
        return np.zeros(self.layout.offsets[-1] + 1, dtype)

    def add(self, vector: np.ndarray, part: int, cells: np.ndarray, n_rows: float) -> None:
        """Add cells that lie over the states of one part, in the order of our graph."""
        moves, nodes, families = self._moves[part], self.graph.nodes, self.layout.families
        with np.errstate(over="ignore"):  # Counts refuses an infinite sum
            vector[-1] += n_rows
            if not moves:
                vector[:-1] += cells
                return
            own = Layout(families, tuple(len(self._parts[part][node].states) for node in nodes))
            for position, family in enumerate(families):
                places = [moves.get(nodes[v]) for v in family]
                add_at(self.layout.table(vector, position), places, own.table(cells, position))

    def left_of_first(self, difference: np.ndarray) -> tuple[Vocabularies, list[Move | None]]:
        """The first part's states that the second did not take away, and the moves to them."""
        vocabularies, moves = {}, list[Move | None]()
        first, second = self._parts
        for v, node in enumerate(self.graph.nodes):
            whole, taken = first[node], second[node].listed
            if not any(node in own for own in self._moves):
                left = whole._replace(listed=rows_left(whole.listed, taken))
                if left.is_listed() or occurring(self.layout.table(difference, v)).all():
                    vocabularies[node] = left
                    moves.append(None)
                    continue
            every = np.arange(self.layout.sizes[v])
            ours, theirs = (every if (p := own.get(node)) is None else p for own in self._moves)
            listed = np.zeros(len(every), np.result_type(taken))
            np.add.at(listed, theirs, taken)
            is_emptied = np.isin(ours, theirs) & ~self._counted(difference, v)[ours]
            vocabularies[node], kept = remaining(whole, listed[ours], is_emptied)
            positions = np.full(len(every), -1)
            positions[ours] = np.arange(len(ours)) if kept is None else kept
            move = Move(positions, len(vocabularies[node].states))
            moves.append(None if move.is_still() else move)
        return vocabularies, moves

    def moved(self, vector: np.ndarray, moves: list[Move | None]) -> np.ndarray:
        if not any(moves):
            return vector
        tables = (
            reindex(self.layout.table(vector, position), [moves[v] for v in family])
            for position, family in enumerate(self.layout.families)
        )
        return flatten([*tables, vector[-1:]])

    @cached_property
    def _holders(self) -> dict[int, set[int]]:
        return holders_of(self.layout.families)

    def _counted(self, vector: np.ndarray, v: int) -> np.ndarray:
        """Mark a node's states that any table counts. Its own may not, where parents had gaps."""
        marks = np.zeros(self.layout.sizes[v], bool)
        for position in self._holders[v]:
            axis = self.layout.families[position].index(v)
            marks |= occurring(self.layout.table(vector, position).swapaxes(axis, -1))
        return marks
