"""Names the cells that the public kernels work on."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bncount.core import flat_tables
from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import NodeTables, known_states
from bncount.core.graph import as_graph, structure_of
from bncount.core.labels import Label, Name, StatesLike
from bncount.core.layout import Layout

_MOST_CELLS = 2**30


@jax.tree_util.register_static
@dataclass(frozen=True)
class NetworkLayout:
    """Where each node's table lies in one flat vector. To JAX it is a static argument."""

    nodes: tuple[Name, ...]
    _labels: tuple[tuple[Label, ...], ...]
    _layout: Layout

    @property
    def states(self) -> dict[Name, tuple[Label, ...]]:
        return dict(zip(self.nodes, self._labels, strict=True))

    @property
    def size(self) -> int:
        """The length of the vector."""
        return self._layout.offsets[-1]

    def tables(self, cells: Any) -> dict[Name, Any]:
        """Cut a vector into one array for each node, with the axes `(*parents, node)`."""
        check_cells(self, cells)
        return {node: self._layout.table(cells, i) for i, node in enumerate(self.nodes)}

    def cells(self, tables: NodeTables) -> np.ndarray:
        """The vector of a Model or Counts that has this layout, as float64."""
        if layout(tables) != self:
            raise DataError("the tables have other nodes, parents or states", "use layout(model)")
        return flat_tables.flat(tables).cells.astype(
            np.float64
        )  # JAX would wrap int64 counts to 32 bits

    def __repr__(self) -> str:
        return f"NetworkLayout({self.size:,} cells, nodes={preview(self.nodes)})"


def tables_layout(network: NetworkLayout) -> Layout:
    return network._layout


def check_cells(network: NetworkLayout, cells: Any) -> None:
    if np.shape(cells) != (network.size,):
        raise DataError(
            f"the layout needs a vector of {network.size:,} cells, not the shape {np.shape(cells)};"
            " jax.vmap takes a batch of vectors"
        )


def layout(graph: Any, states: StatesLike | None = None) -> NetworkLayout:
    """Lay out a graph with the given states, or a Model or Counts with its own."""
    declared, graph = known_states(graph, states), as_graph(graph)
    if absent := [node for node in graph.nodes if node not in declared]:
        raise DataError(f"states has nothing for the nodes {preview(absent)}")
    flat = Layout(structure_of(graph).families, tuple(len(declared[node]) for node in graph.nodes))
    if flat.offsets[-1] > _MOST_CELLS:
        raise DataError(f"the tables have {flat.offsets[-1]:,} cells, over the limit of 2^30")
    return NetworkLayout(graph.nodes, tuple(tuple(declared[node]) for node in graph.nodes), flat)
