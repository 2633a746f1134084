"""Refuses tables that are too large, before they are allocated."""

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.graph import Graph
from bncount.core.layout import shared_layout

MAX_CELLS = 2**28
_INDEXABLE_CELLS = 2**30


def check_table_sizes(graph: Graph, sizes: tuple[int, ...], max_cells: int) -> None:
    layout = shared_layout(graph._families, sizes)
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
