"""One table for each node of a graph: what counts and models have in common."""

from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from bncount.core.graph import Graph
from bncount.core.labels import Name, States
from bncount.core.layout import Layout, flatten, shared_layout
from bncount.core.reindex import move_between, reindex
from bncount.core.table import Table, frozen


class NodeTables:
    """Keeps all cells in one vector, so that estimating and scoring need no loop over nodes."""

    def __init__(self, graph: Graph, states: States, cells: np.ndarray) -> None:
        self._graph = graph
        self._states = {node: states[node] for node in graph.nodes}
        self._cells = frozen(cells)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def states(self) -> States:
        return MappingProxyType(self._states)

    @cached_property
    def _layout(self) -> Layout:
        return shared_layout(self._graph._families, tuple(map(len, self._states.values())))

    def __getitem__(self, node: Name) -> Table:
        states = {name: self._states[name] for name in (*self._graph.parents(node), node)}
        return Table._wrap(self._layout.table(self._cells, self._graph._positions[node]), states)

    __iter__ = None  # or Python would iterate by asking for the nodes 0, 1, ...

    def _aligned(self, cells: np.ndarray, graph: Graph, states: States) -> np.ndarray:
        """Lay out `cells`, which are in our order, for an equal graph with other states."""
        moves = {node: move_between(self._states[node], states[node]) for node in graph.nodes}
        same_order = graph.nodes == self._graph.nodes and graph.edges == self._graph.edges
        if same_order and not any(moves.values()):
            return cells
        tables = []
        for node in graph.nodes:
            ours, theirs = (*self._graph.parents(node), node), (*graph.parents(node), node)
            table = self._layout.table(cells, self._graph._positions[node])
            table = table.transpose([ours.index(name) for name in theirs])
            tables.append(reindex(table, [moves[name] for name in theirs]))
        return flatten(tables)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_layout"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        frozen(self._cells)
