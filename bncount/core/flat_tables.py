"""Tables over sets of variables: what counts, models and Markov networks have in common."""

from collections.abc import Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from bncount.core.cliques import Cliques
from bncount.core.display import GAP, MOST_ROWS, Grid, counted, ends, escaped, listing, shown
from bncount.core.errors import preview
from bncount.core.graph import Graph
from bncount.core.labels import Label, Name, States, StatesLike, declared_states
from bncount.core.layout import Layout, flatten, shared_layout
from bncount.core.reindex import move_between, reindex
from bncount.core.table import Table, frozen


class Tables:
    """Keeps all cells in one vector, so that estimating and scoring need no loop over tables."""

    _HEADS: Sequence[str]  # of the columns that `_describe` fills
    _log_total = 0.0  # of the tables' product over all settings, where they are a distribution

    def __init__(self, structure: Graph | Cliques, states: States, cells: np.ndarray) -> None:
        self._structure = structure
        self._states = {node: states[node] for node in structure.nodes}
        self._cells = frozen(cells)

    @property
    def states(self) -> States:
        return MappingProxyType(self._states)

    @cached_property
    def _layout(self) -> Layout:
        return shared_layout(self._structure._families, tuple(map(len, self._states.values())))

    def _position(self, node: Name) -> int:
        if node not in self._states:
            raise KeyError(f"{node!r} is not among the nodes {preview(self._states)}")
        return self._structure._positions[node]

    def _table(self, position: int) -> Table:
        names = map(self._structure.nodes.__getitem__, self._structure._families[position])
        states = {name: self._states[name] for name in names}
        return Table._wrap(self._layout.table(self._cells, position), states)

    __iter__ = None  # or Python would iterate by asking for the items 0, 1, ...

    def _summary(self) -> str:
        raise NotImplementedError

    def _describe(self, position: int) -> list[str]:
        raise NotImplementedError

    def _overview(self) -> tuple[str, Grid, list[int]]:
        """A headline, a line for each table that there is room for, and those tables."""
        positions = ends(len(self._structure._families), 2 * MOST_ROWS)
        rows = [[GAP] * len(self._HEADS) if i is None else self._describe(i) for i in positions]
        return (
            f"{type(self).__name__}: {counted(len(self._states), 'node')}, {self._summary()}",
            Grid(self._HEADS, rows, keys=1, left=True),
            [i for i in positions if i is not None],
        )

    def __repr__(self) -> str:
        headline, grid, _ = self._overview()
        return f"{headline}\n{grid.text()}"

    def _repr_html_(self) -> str:
        headline, grid, positions = self._overview()
        tables = "".join(
            f"<details><summary>{escaped(self._describe(i)[0])}</summary>"
            f"{self._table(i)._repr_html_()}</details>"
            for i in positions
        )
        folded = f"<details><summary>Tables</summary><blockquote>{tables}</blockquote></details>"
        return f"<div><p><b>{escaped(headline)}</b></p>{grid.html()}{folded}</div>"

    def __getstate__(self) -> dict[str, Any]:
        derived = "_layout", "_sampler"
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        frozen(self._cells)


class NodeTables(Tables):
    """One table for each node of a graph."""

    _HEADS = "node", "parents", "states"

    def __init__(self, graph: Graph, states: States, cells: np.ndarray) -> None:
        super().__init__(graph, states, cells)
        self._graph = graph

    @property
    def graph(self) -> Graph:
        return self._graph

    def __getitem__(self, node: Name) -> Table:
        return self._table(self._position(node))

    def _aligned(self, cells: np.ndarray, graph: Graph, states: States) -> np.ndarray:
        """Lay out `cells`, which are in our order, for an equal graph with other states."""
        same_order = graph.nodes == self._graph.nodes and graph.edges == self._graph.edges
        if same_order and states == self._states:
            return cells
        moves = {node: move_between(self._states[node], states[node]) for node in graph.nodes}
        tables = []
        for node in graph.nodes:
            ours, theirs = (*self._graph.parents(node), node), (*graph.parents(node), node)
            table = self._layout.table(cells, self._graph._positions[node])
            table = table.transpose([ours.index(name) for name in theirs])
            tables.append(reindex(table, [moves[name] for name in theirs]))
        return flatten(tables)

    def _size(self) -> str:
        return counted(self._layout.n_parameters, "parameter")

    def _summary(self) -> str:
        return f"{counted(len(self._graph.edges), 'edge')}, {self._size()}"

    def _describe(self, position: int) -> list[str]:
        node = self._graph.nodes[position]
        return [shown(node), listing(self._graph.parents(node)), listing(self._states[node])]


def known_states(source: Any, states: StatesLike | None) -> dict[Name, Sequence[Label]]:
    """The states that a model brings, overridden by those of `states=`."""
    return {**(source.states if isinstance(source, Tables) else {}), **declared_states(states)}
