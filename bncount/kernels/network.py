"""Names the cells that the public kernels work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from bncount.core import flat_tables
from bncount.core.aliases import GraphLike
from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import NodeTables, known_states
from bncount.core.graph import as_graph, structure_of
from bncount.core.labels import Label, Name, StatesLike
from bncount.core.layout import Layout

_MOST_CELLS = 2**30

# A NumPy or JAX vector, whose tables are of the same kind.
Cells = TypeVar("Cells", np.ndarray, jax.Array)


@jax.tree_util.register_static
@dataclass(frozen=True)
class NetworkLayout:
    """Where each node's table lies in one flat vector of cells. Made by `layout`.

    JAX takes it as static, so a jitted function may close over it or take it as an argument.

    Attributes:
        nodes: The order of the tables in the vector, and of the columns of codes.

    Example:
        >>> import bncount as bn
        >>> bn.kernels.layout("[rain][wet|rain]", {"rain": 2, "wet": 3})
        NetworkLayout(8 cells, nodes=['rain', 'wet'])
    """

    nodes: tuple[Name, ...]
    _labels: tuple[tuple[Label, ...], ...]
    _layout: Layout

    @property
    def states(self) -> dict[Name, tuple[Label, ...]]:
        """For each node, the labels that its codes stand for."""
        return dict(zip(self.nodes, self._labels, strict=True))

    @property
    def size(self) -> int:
        """The length of the vector."""
        return self._layout.offsets[-1]

    def tables(self, cells: Cells) -> dict[Name, Cells]:
        """Cut a vector into the nodes' tables.

        Args:
            cells: A NumPy or JAX vector of `size` cells.

        Returns:
            For each node, an array of the same kind, with the axes `(*parents, node)`.

        Raises:
            DataError: `cells` has another shape.

        Example:
            >>> import bncount as bn
            >>> import numpy as np
            >>> layout = bn.kernels.layout("[rain][wet|rain]", {"rain": 2, "wet": 2})
            >>> layout.tables(np.arange(6))["wet"].tolist()
            [[2, 3], [4, 5]]
        """
        check_cells(self, cells)
        cut: Any = self._layout.table  # it is typed for NumPy, but only slices and reshapes
        return {node: cut(cells, i) for i, node in enumerate(self.nodes)}

    def cells(self, tables: NodeTables) -> np.ndarray:
        """Lay the tables of a Model or Counts end to end.

        Args:
            tables: A Model or Counts that has this layout.

        Returns:
            A float64 NumPy vector of `size` cells.

        Raises:
            DataError: The tables have other nodes, parents or states, or another order of them.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[coin]", {"coin": ["heads", "tails"]})
            >>> bn.kernels.layout(model).cells(model).tolist()
            [0.5, 0.5]
        """
        if layout(tables) != self:
            raise DataError("the tables have other nodes, parents or states", "use layout(model)")
        # As int64, large counts would be wrapped to 32 bits by JAX.
        return flat_tables.flat(tables).cells.astype(np.float64)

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


def layout(graph: GraphLike, states: StatesLike | None = None) -> NetworkLayout:
    """Lay a graph's tables out in one vector, for the other kernels.

    Args:
        graph: Any graph that `bncount.fit` takes. A Model or Counts also gives its states.
        states: For each node, the labels in order, or `r` for `range(r)`.

    Returns:
        The NetworkLayout.

    Raises:
        DataError: A node has no states, or the tables have over 2^30 cells in all.

    Example:
        >>> import bncount as bn
        >>> bn.kernels.layout("[rain][wet|rain]", {"rain": 2, "wet": 3}).size
        8
    """
    declared, graph = known_states(graph, states), as_graph(graph)
    if absent := [node for node in graph.nodes if node not in declared]:
        raise DataError(f"states has nothing for the nodes {preview(absent)}")
    flat = Layout(structure_of(graph).families, tuple(len(declared[node]) for node in graph.nodes))
    if flat.offsets[-1] > _MOST_CELLS:
        raise DataError(f"the tables have {flat.offsets[-1]:,} cells, over the limit of 2^30")
    return NetworkLayout(graph.nodes, tuple(tuple(declared[node]) for node in graph.nodes), flat)
