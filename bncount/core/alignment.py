"""Lays the counts of several batches out over the states that they have together."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from bncount.core.flat_tables import FlatTables, split
from bncount.core.graph import Graph, structure_of
from bncount.core.keys import packing_of, run_starts, tallied
from bncount.core.labels import Name
from bncount.core.labels.vocabulary import Positions, Vocabulary, joined, remaining, rows_left
from bncount.core.layout import holders_of, occurring, shared_layout
from bncount.core.limits import check_table_sizes, is_sparse, large_tables
from bncount.core.reindex import Move, add_at
from bncount.core.sparse import Sparse, Stored, as_sparse, margin
from bncount.core.table import rearranged

Vocabularies: TypeAlias = Mapping[Name, Vocabulary]


class Alignment:
    """One layout for the counts of all the parts, so that they can be added as vectors.

    A *vector* has the cells of the full tables, then those that any part lists in each sparse
    table, and last the number of rows.
    """

    def __init__(
        self, graph: Graph, parts: Sequence[Vocabularies], counts: Sequence[FlatTables]
    ) -> None:
        self.graph, self._parts, self._structure = graph, parts, structure_of(graph)
        self.max_cells = max(own.max_cells for own in counts)
        self.vocabularies: dict[Name, Vocabulary] = {}
        self._moves: list[dict[Name, Positions]] = [{} for _ in parts]
        for node in graph.nodes:
            self.vocabularies[node], moves = joined([part[node] for part in parts])
            for own, positions in zip(self._moves, moves, strict=False):
                if positions is not None:
                    own[node] = positions
        sizes = tuple(len(own.states) for own in self.vocabularies.values())
        if any(self._moves):
            check_table_sizes(graph, sizes, max(self.max_cells, *sizes))
        self._whole = whole = shared_layout(self._structure.families, sizes)
        self._counts = [own.arranged(self._structure, own.states) for own in counts]

        def most_filled(v: int) -> int:
            tables = (own.stored(v) for own in self._counts)
            return sum(len(t.keys) if isinstance(t, Sparse) else t.size for t in tables)

        self._listed = {
            v: [self._moved(part, own, v) for part, own in enumerate(self._counts)]
            for v in large_tables(whole, self.max_cells)
            if is_sparse(whole.shapes[v], most_filled(v), self.max_cells)
        }
        self.layout = whole.without(self._listed)
        self._keys: dict[int, np.ndarray] = {}
        self._extents: dict[int, slice] = {}
        self._length = self.layout.offsets[-1]
        for v, tables in self._listed.items():
            self._keys[v] = tallied(np.concatenate([table.keys for table in tables]))[0]
            self._extents[v] = slice(self._length, self._length + len(self._keys[v]))
            self._length = self._extents[v].stop

    def zeros(self, dtype: np.dtype) -> np.ndarray:
        return np.zeros(self._length + 1, dtype)

    @np.errstate(over="ignore")  # Counts refuses an infinite sum
    def add(
        self, vector: np.ndarray, part: int, n_rows: float, errors: FlatTables | None = None
    ) -> None:
        """Add a part's counts, or else the errors of its cells that are not 0."""
        moves, nodes = self._moves[part], self.graph.nodes
        own = errors.arranged(self._structure, errors.states) if errors else self._counts[part]
        vector[-1] += n_rows
        for v, tables in self._listed.items():
            table = self._moved(part, own, v) if errors else tables[part]
            vector[self._extents[v]][self._keys[v].searchsorted(table.keys)] += table.values
        own = own.with_sparse(self._listed)
        if not moves:
            vector[: len(own.held)] += own.held
            return
        for position, family in enumerate(self.layout.families):
            places = [moves.get(nodes[v]) for v in family]
            cells = own.held_layout.table(own.held, position)
            add_at(self.layout.table(vector, position), places, cells)

    def tables(
        self,
        vector: np.ndarray,
        vocabularies: Vocabularies | None = None,
        moves: Sequence[Move | None] = (),
    ) -> FlatTables:
        """The tables in a vector: as they lie, or with `moves` to other `vocabularies`."""
        states = {node: own.states for node, own in (vocabularies or self.vocabularies).items()}
        if not any(moves) and not self._listed:
            return FlatTables(self._structure, states, vector[:-1], None, self.max_cells)
        tables = [self._table(vector, v) for v in range(len(states))]
        for v, family in enumerate(self._whole.families if any(moves) else ()):
            tables[v] = rearranged(tables[v], range(len(family)), [moves[u] for u in family])
        return FlatTables(self._structure, states, *split(tables), self.max_cells)

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The length of each table's rows as they lie in a vector, and the table of each."""
        lengths = [self.layout.row_lengths]
        owners = [np.arange(len(self.layout.families)).repeat(self.layout.row_shapes[1])]
        for v, keys in self._keys.items():
            starts = run_starts(packing_of(self._whole.shapes[v]).row_keys(keys))
            lengths.append(np.diff(np.flatnonzero(starts)))
            owners.append(np.full(len(lengths[-1]), v))
        return np.concatenate(lengths), np.concatenate(owners)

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

    def _moved(self, part: int, counts: FlatTables, v: int) -> Sparse:
        places = (self._moves[part].get(self.graph.nodes[u]) for u in self._whole.families[v])
        own = zip(places, self._whole.shapes[v], strict=True)
        return as_sparse(counts.stored(v)).moved([p if p is None else Move(p, n) for p, n in own])

    def _table(self, vector: np.ndarray, v: int) -> Stored:
        if v not in self._listed:
            return self.layout.table(vector, v)
        values = vector[self._extents[v]]
        return Sparse(self._whole.shapes[v], self._keys[v], values).with_values(values)

    @cached_property
    def _holders(self) -> dict[int, set[int]]:
        return holders_of(self._whole.families)

    def _counted(self, vector: np.ndarray, v: int) -> np.ndarray:
        """Mark a node's states that any table counts. Its own may not, where parents had gaps."""
        marks = np.zeros(self.layout.sizes[v], bool)
        for position in self._holders[v]:
            axis = self._whole.families[position].index(v)
            marks |= margin(self._table(vector, position), axis) > 0
        return marks
