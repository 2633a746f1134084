"""Says which tables are sparse, and refuses dense ones that are too large before they are made."""

import math
from collections.abc import Sequence

from bncount.core.display import spelled
from bncount.core.errors import DataError, Remedy, preview
from bncount.core.graph import Graph, structure_of
from bncount.core.labels import Name
from bncount.core.layout import Layout, shared_layout
from bncount.core.machine import memory_limit

MAX_CELLS = 2**28
MOST_AXES = 52  # NumPy's einsum has this many subscripts
MOST_PARENTS = MOST_AXES - 2
_INDEXABLE_CELLS = 2**30
_SMALL_CELLS = 2**22  # a table of up to so many is dense, however empty
_CELLS_PER_FILLED = 8  # with more, a larger one counts as mostly empty
_CELL_BYTES = 16  # a count and a probability
_LABEL_BYTES = 64  # a Python object, and its places in lists
_SURE_BYTES = 2**26  # so little is not worth reading the limits for


def fits(shape: Sequence[int], max_cells: int) -> bool:
    """Whether a table can be dense at all."""
    return math.prod(shape) <= min(max_cells, _INDEXABLE_CELLS) and len(shape) <= MOST_PARENTS + 1


def is_large(shape: Sequence[int], max_cells: int) -> bool:
    """Whether a table may be sparse. A single row never is."""
    return len(shape) > 1 and not fits(shape, min(max_cells, _SMALL_CELLS))


def is_sparse(shape: Sequence[int], filled: int, max_cells: int) -> bool:
    """The rule depends only on the counts, so it gives the same kind however they were reached."""
    return is_large(shape, max_cells) and not fits(
        shape, min(max_cells, _CELLS_PER_FILLED * filled)
    )


def large_tables(layout: Layout, max_cells: int) -> list[int]:
    cells, axes = layout.extremes
    if cells <= min(max_cells, _SMALL_CELLS) and axes <= MOST_PARENTS + 1:
        return []
    return [i for i, shape in enumerate(layout.shapes) if is_large(shape, max_cells)]


def check_dense(node: Name, shape: Sequence[int], max_cells: int, *remedies: str | Remedy) -> None:
    """Refuse to make one table dense."""
    if fits(shape, max_cells):
        return
    if (cells := math.prod(shape)) <= min(max_cells, _INDEXABLE_CELLS):
        raise DataError(
            f"{node!r} has {len(shape) - 1} parents, over the limit of {MOST_PARENTS} for a dense"
            " table",
            *remedies,
            "remove those that have only one state",
        )
    limit = f"max_cells={max_cells:,}" if cells > max_cells else "the limit of 2^30"
    parents = f", and parents with {preview(shape[:-1])}" * (len(shape) > 1)
    raise DataError(
        f"the dense table of {node!r} needs at least {spelled(cells)} cells"
        f"{f' (2^{math.log2(cells):.3g})' * (cells < 2**64)}, over {limit}: it has"
        f" {shape[-1]:,} states{parents}",
        *remedies,
        "remove parents or merge states" if parents else "merge states",
        *["raise max_cells="] * (cells <= _INDEXABLE_CELLS),
    )


def check_layout(nodes: Sequence[Name], layout: Layout, max_cells: int) -> None:
    """Refuse to make all the tables of a directed network dense."""
    cells, axes = layout.extremes
    largest = layout.cells.index(cells)
    check_dense(nodes[largest], layout.shapes[largest], max_cells)
    if axes > MOST_PARENTS + 1:
        widest = list(map(len, layout.families)).index(axes)
        check_dense(nodes[widest], layout.shapes[widest], max_cells)
    total = layout.offsets[-1]
    check_memory(
        _CELL_BYTES * total,
        f"the tables need at least {total:,} cells in all",
        f". The largest is that of {nodes[largest]!r}, with {cells:,}",
    )


def check_memory(needed: int, what: str, detail: str = "") -> None:
    if needed > _SURE_BYTES and needed > (memory := memory_limit()):
        raise DataError(
            f"{what}, or {needed / 1e9:,.1f} GB, but this process may use {memory / 1e9:,.1f} GB"
            f"{detail}",
            "remove parents or merge states",
        )


def check_table_sizes(
    graph: Graph, sizes: tuple[int, ...], max_cells: int, may_be_sparse: bool = True
) -> None:
    layout = shared_layout(structure_of(graph).families, sizes)
    large = large_tables(layout, max_cells) if may_be_sparse else []
    check_layout(graph.nodes, layout.without(set(large)), max_cells)
    if large:
        check_memory(_LABEL_BYTES * sum(sizes), f"the nodes have {sum(sizes):,} labels in all")
