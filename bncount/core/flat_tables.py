"""Tables over sets of variables: what counts, models and Markov networks have in common.

Each public class wraps a `FlatTables`, which is what the rest of the library works on.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Generic, TypeVar

import numpy as np

from bncount.core.display import GAP, MOST_ROWS, Grid, counted, ends, escaped, listing, shown
from bncount.core.errors import preview
from bncount.core.graph import Graph, Structure
from bncount.core.labels import Label, Name, States, StatesLike, declared_states
from bncount.core.layout import Layout, flatten, shared_layout
from bncount.core.reindex import move_between, reindex
from bncount.core.table import Table, frozen, wrapped


class FlatTables:
    """Keeps all cells in one vector, so that estimating and scoring need no loop over tables."""

    # The log of the tables' product, summed over all settings. A Model's product sums to 1.
    log_total = 0.0

    def __init__(self, structure: Structure, states: States, cells: np.ndarray) -> None:
        self.structure, self.nodes, self.cells = structure, structure.nodes, frozen(cells)
        self.states = {node: states[node] for node in structure.nodes}

    @cached_property
    def layout(self) -> Layout:
        return shared_layout(self.structure.families, tuple(map(len, self.states.values())))

    def position(self, node: Name) -> int:
        if node not in self.states:
            raise KeyError(f"{node!r} is not among the nodes {preview(self.states)}")
        return self.structure.positions[node]

    def table(self, position: int) -> Table:
        names = map(self.nodes.__getitem__, self.structure.families[position])
        states = {name: self.states[name] for name in names}
        return wrapped(self.layout.table(self.cells, position), states)

    def aligned(self, cells: np.ndarray, other: Structure, states: States) -> np.ndarray:
        """Rearrange a vector that is laid out like our cells, to follow `other` and `states`.

        `other` is the same graph, though its nodes and parents may come in another order.
        """
        ours = self.structure
        if (ours.nodes, ours.families) == (other.nodes, other.families) and states == self.states:
            return cells
        moves = [move_between(self.states[node], states[node]) for node in other.nodes]
        own = [ours.positions[node] for node in other.nodes]
        tables = []
        for v, family in enumerate(other.families):
            axes = [ours.families[own[v]].index(own[member]) for member in family]
            table = self.layout.table(cells, own[v]).transpose(axes)
            tables.append(reindex(table, [moves[member] for member in family]))
        return flatten(tables)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "layout"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        frozen(self.cells)


Flat = TypeVar("Flat", bound=FlatTables)


class Tables(Generic[Flat]):
    """The base of Counts, Model and MarkovNetwork: their states, and how they are displayed."""

    _HEADS: Sequence[str]  # of the columns that `_describe` fills
    _flat: Flat

    @property
    def states(self) -> States:
        """Each node's labels, in the order of its axis in the tables."""
        return MappingProxyType(self._flat.states)

    __iter__ = None  # or Python would iterate by asking for the items 0, 1, ...

    def _summary(self) -> str:
        raise NotImplementedError

    def _describe(self, position: int) -> list[str]:
        raise NotImplementedError

    def _overview(self) -> tuple[str, Grid, list[int]]:
        """A headline, a grid with a line for each table that fits, and those tables' positions."""
        positions = ends(len(self._flat.structure.families), 2 * MOST_ROWS)
        rows = [[GAP] * len(self._HEADS) if i is None else self._describe(i) for i in positions]
        return (
            f"{type(self).__name__}: {counted(len(self.states), 'node')}, {self._summary()}",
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
            f"{self._flat.table(i)._repr_html_()}</details>"
            for i in positions
        )
        folded = f"<details><summary>Tables</summary><blockquote>{tables}</blockquote></details>"
        return f"<div><p><b>{escaped(headline)}</b></p>{grid.html()}{folded}</div>"


class NodeTables(Tables[Flat]):
    """One table for each node of a graph."""

    _HEADS = "node", "parents", "states"
    _graph: Graph

    @property
    def graph(self) -> Graph:
        """The Graph, whose order of nodes and of parents is that of the tables."""
        return self._graph

    def __getitem__(self, node: Name) -> Table:
        """The node's Table, with the axes `(*parents, node)`. An unknown node is a KeyError."""
        return self._flat.table(self._flat.position(node))

    def _size(self) -> str:
        return counted(self._flat.layout.n_parameters, "parameter")

    def _summary(self) -> str:
        return f"{counted(len(self._graph.edges), 'edge')}, {self._size()}"

    def _describe(self, position: int) -> list[str]:
        node = self._flat.nodes[position]
        return [shown(node), listing(self._graph.parents(node)), listing(self.states[node])]


def flat(tables: Tables[Flat]) -> Flat:
    """The inside of a Model, a MarkovNetwork or Counts."""
    return tables._flat


def known_states(source: Any, states: StatesLike | None) -> dict[Name, Sequence[Label]]:
    """The states that a model brings, overridden by those of `states=`."""
    return {**(source.states if isinstance(source, Tables) else {}), **declared_states(states)}
