"""Refuses tables that are too large, before they are allocated."""

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.graph import Graph, structure_of
from bncount.core.layout import shared_layout
from bncount.core.machine import memory_limit

MAX_CELLS = 2**28
MOST_AXES = 52  # NumPy's einsum has this many subscripts
MOST_PARENTS = MOST_AXES - 2
_INDEXABLE_CELLS = 2**30
_CELL_BYTES = 16  # a count and a probability
_SURE_BYTES = 2**26  # so little is not worth reading the limits for


def check_table_sizes(graph: Graph, sizes: tuple[int, ...], max_cells: int) -> None:
    layout = shared_layout(structure_of(graph).families, sizes)
    cells = max(layout.cells)
    if cells > min(max_cells, _INDEXABLE_CELLS):
        position = layout.cells.index(cells)
        shape = layout.shapes[position]
        limit = f"max_cells={max_cells:,}" if cells > max_cells else "the limit of 2^30"
        raise DataError(
            f"the table of {graph.nodes[position]!r} needs at least {cells:,} cells"
            f" (2^{np.log2(np.array(shape, float).clip(1)).sum():.3g}), over {limit}: it has"
            f" {shape[-1]:,} states, and parents with {preview(shape[:-1])}. Remove parents or"
            f" merge states{', or raise max_cells=' if cells <= _INDEXABLE_CELLS else ''}"
        )
    total = layout.offsets[-1]
    if _CELL_BYTES * total > _SURE_BYTES and _CELL_BYTES * total > (memory := memory_limit()):
        raise DataError(
            f"the tables need at least {total:,} cells in all, or {_CELL_BYTES * total / 1e9:,.1f}"
            f" GB as counts and probabilities, but this process may use {memory / 1e9:,.1f} GB."
            f" The largest is that of {graph.nodes[layout.cells.index(cells)]!r}, with {cells:,}."
            " Remove parents or merge states"
        )
