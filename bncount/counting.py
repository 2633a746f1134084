"""From a graph and data to Counts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from bncount.core.errors import DataError, check_choice, preview
from bncount.core.graph import Graph, as_graph
from bncount.core.labels import Label, Name, StatesLike, declared_states
from bncount.core.layout import flatten, occurring, shared_layout
from bncount.core.reindex import move_between, reindex
from bncount.core.tables import NodeTables
from bncount.counts import Counts
from bncount.data.batches import Batch, BatchReader
from bncount.engine.totals import count_families
from bncount.kernels.plan import MOST_AXES

Missing: TypeAlias = Literal["raise", "drop", "available"]
Unknown: TypeAlias = Literal["raise", "missing"]

MAX_CELLS = 2**28
_INDEXABLE_CELLS = 2**30
_MOST_PARENTS = MOST_AXES - 2


class NoRowsError(DataError):
    """Nothing was counted."""


def count(
    graph: Any,
    data: Any,
    *,
    states: StatesLike | None = None,
    weights: Any = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    max_cells: int = MAX_CELLS,
    progress: bool | None = None,
) -> Counts:
    """Count each node with its parents, in one pass over `data`.

    Args:
        graph: A Graph, an edge list, a model string, a networkx DiGraph, or a Model, which
            also gives its states.
        data: A frame, a mapping of columns, a 2-D array, a Dataset, an Arrow stream, a path,
            folder or glob, or an iterable of these.
        states: For some or all nodes, the labels in order, or `r` for `range(r)`.
        weights: A column name, or an array for a table in memory.
        missing: `"raise"`, `"drop"` to skip rows with a missing cell, or `"available"` to
            count each family on the rows where it is complete.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        max_cells: The largest table allowed.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.
    """
    check_choice("missing", missing, "raise", "drop", "available")
    check_choice("unknown", unknown, "raise", "missing")
    declared: dict[Name, Sequence[Label]] = (
        dict(graph.states) if isinstance(graph, NodeTables) else {}
    )
    declared |= declared_states(states)
    graph = as_graph(graph)
    _check_declared(graph, declared)
    _check_sizes(graph, tuple(len(declared.get(node, "?")) for node in graph.nodes), max_cells)

    reader = BatchReader(
        data,
        graph.nodes,
        declared,
        weights=weights,
        missing=missing,
        unknown=unknown,
        progress=progress,
    )
    batches = _within_limit(reader, graph, max_cells)
    tables, n_rows = count_families(batches, graph._families, graph.nodes, missing)
    if not n_rows:
        raise NoRowsError(_why_no_rows(bool(tables), weights is not None, missing))

    final, moves = {}, []
    for position, book in enumerate(reader.codebooks):
        # With "drop" it is as if the dropped rows were never there.
        found, labels = book.states(occurring(tables[position]) if missing == "drop" else None)
        final[book.name] = found
        moves.append(move_between(labels, found))
    if any(moves):
        for position, family in enumerate(graph._families):
            tables[position] = reindex(tables[position], [moves[v] for v in family])
    closed = frozenset(book.name for book in reader.codebooks if book.is_closed)
    return Counts(graph, final, flatten(tables), n_rows, closed)


def _check_declared(graph: Graph, declared: Mapping[Name, Any]) -> None:
    """States may cover more than the graph, but a near miss of a node is a typo."""
    spare = [name for name in declared if name not in graph._positions]
    if spare and any(node not in declared for node in graph.nodes):
        raise DataError(
            f"states= names {preview(spare)}, not among the graph's nodes {preview(graph.nodes)}"
        )


def _within_limit(batches: Iterable[Batch], graph: Graph, max_cells: int) -> Iterator[Batch]:
    checked = None
    for batch in batches:
        if batch.sizes != checked:
            _check_sizes(graph, batch.sizes, max_cells)
            _check_parents(graph)
            checked = batch.sizes
        yield batch


def _check_sizes(graph: Graph, sizes: tuple[int, ...], max_cells: int) -> None:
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


def _check_parents(graph: Graph) -> None:
    """Only parents with one state get this far."""
    *parents, node = max(graph._families, key=len)
    if len(parents) > _MOST_PARENTS:
        raise DataError(
            f"{graph.nodes[node]!r} has {len(parents)} parents, over the limit of {_MOST_PARENTS};"
            " remove those that have only one state"
        )


def _why_no_rows(any_read: bool, weighted: bool, missing: str) -> str:
    if not any_read:
        return "the data has no rows"
    causes = ["a missing cell"] * (missing == "drop") + ["the weight 0"] * weighted
    return f"no rows are left to count: each has {' or '.join(causes)}"
