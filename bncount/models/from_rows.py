"""From rows to Counts: a first count, and an update that reads its rows in the same way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bncount.core.aliases import Data, GraphLike, Weights
from bncount.core.errors import DataError, NoRowsError, Remedy, preview, warn_of_data
from bncount.core.flat_tables import known_states
from bncount.core.graph import Graph, as_graph, structure_of
from bncount.core.labels import Label, Name, OpenStates, StatesLike
from bncount.core.layout import shared_layout
from bncount.core.limits import MAX_CELLS, check_table_sizes
from bncount.core.sparse import margin
from bncount.data.reading import Missing, Reading, Unknown, names_a_column
from bncount.data.wanted import AllBut
from bncount.models.counts import Counts
from bncount.models.flat_counts import AS_IN_FIT, ROUNDING, FlatCounts, Options
from bncount.passes.reduce import reduce
from bncount.passes.sparse_tables import SparseOrDense

_POLICIES = "raise", "drop", "available"
_UNWEIGHTED = Remedy("pass weights=None", "pass --unweighted")


def count(
    graph: GraphLike,
    data: Data,
    *,
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    max_cells: int = MAX_CELLS,
    progress: bool | None = None,
) -> Counts:
    """Count each node with its parents, in one pass over `data`.

    Args:
        graph: A Graph, `(parent, child)` pairs, a model string such as `"[a][b][c|a:b]"`, a
            networkx DiGraph, or a Model or Counts, which also gives its states.
        data: A pandas or Polars frame, a mapping of columns, a 2-D array, a Dataset, an Arrow table
            or stream, a DuckDB relation, a path, folder or glob of Parquet or CSV files, or an
            iterable of these. A Dask or Spark frame is counted on its cluster.
            Nodes find their columns by name; an array's columns are named 0, 1, ...
        states: For some or all nodes, the labels in order, `r` for `range(r)`, or `Bins`. Any
            other node has its column's categories, or else the labels seen, sorted.
        weights: The name of a column or, for one table in memory, an array. A row of weight 3
            counts as three rows. Weights must be finite and not negative.
        missing: For a missing cell (null, None or NaN), `"raise"`, `"drop"` to skip its row, or
            `"available"` to count each family on the rows where that family is complete.
        unknown: For a label outside the declared states, `"raise"`, or `"missing"` to treat it as
            a missing cell, to which `missing` then applies.
        max_cells: The largest dense table, up to 2^30. A larger one is sparse: it holds only what
            occurs, and has no `.values`. Smaller ones that are mostly empty may be sparse too.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        Counts, to add to others, to score, or to turn into a Model with `estimate`.

    Raises:
        DataError: A column is absent or has fractions that are not declared, `missing` or `unknown`
            refuses a cell, there are no rows, or memory is short. The message has the remedy.
        ValueError: The graph has a cycle or no nodes, or an option has a value that it cannot take.

    Warns:
        DataWarning: Labels may not mean what they seem to, such as `good` beside `GOOD`.

    Notes:
        These rules hold for every call that reads rows. For labels see `encode`, and for CSV
        `scan_csv`.

        - A named pandas index, also in Parquet or on Dask, serves for a node that has no column. A
          search leaves it out.
        - The columns of a mapping match by position, as does an array of weights. A pandas Series
          of weights must have the frame's index.
        - A stream is anything with `__arrow_c_stream__`. An iterable is read once, in order, and a
          generator may refill its arrays between batches.
        - With `missing="drop"`, a label that no counted row has does not become a state. With
          `"available"`, `n_rows` counts all rows.
        - With `unknown="missing"`, a column with 50 or more unknown cells and no known one is
          refused.
        - Files are read in the order of their paths as text. Links are followed, and a file that
          they repeat counts once. A path that matches nothing is a FileNotFoundError, and a failed
          read from an object store is an OSError.
        - In a folder, `_SUCCESS`, `_temporary`, `.ipynb_checkpoints` and the like are skipped, as
          are READMEs and `.md`, `.json`, `.yaml`, `.crc` and `.log` files. In a hive folder's name,
          `__HIVE_DEFAULT_PARTITION__` and `NULL` are missing cells.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
        >>> bn.count([("rain", "wet")], data)["wet"]
        rain  wet=no  wet=yes
          no       2        1
         yes       0        1
    """
    declared, graph = known_states(graph, states), as_graph(graph)
    reading = graph_reading(graph, declared, weights, missing, unknown, max_cells, progress)
    return Counts(_counted(graph, data, reading, max_cells, remembered(reading)))


def graph_reading(
    graph: Graph,
    states: Mapping[Name, Sequence[Label]],
    weights: Any,
    missing: str,
    unknown: str,
    max_cells: int,
    progress: bool | None,
    may_be_sparse: bool = True,
) -> Reading:
    check = partial(_check_sizes, graph, max_cells, may_be_sparse)
    return Reading(
        graph.nodes, states, weights, missing, unknown, progress, _POLICIES, check_sizes=check
    )


def _counted(
    graph: Graph,
    data: Any,
    reading: Reading,
    max_cells: int,
    options: Options,
    needs_rows: bool = True,
) -> FlatCounts:
    families, nodes = structure_of(graph).families, graph.nodes
    # With missing="available", a row with a missing parent is not in the child's table, though its
    # label still becomes a state. A subtraction drops a state only when no row with it is left,
    # so each child whose states are not declared is also counted by itself.
    watched = [
        v
        for v, node in enumerate(nodes if reading.missing == "available" else ())
        if len(families[v]) > 1 and isinstance(reading.states.get(node, OpenStates()), OpenStates)
    ]
    every = (*families, *((v,) for v in watched)) if watched else families
    statistic = partial(SparseOrDense, every, max_cells, needs_rows)
    (cells, sparse), found, n_rows = reduce(data, reading, statistic)
    if watched:
        layout = shared_layout(every, tuple(len(own.states) for own in found.values()))
        layout = layout.without(sparse)
        totals, found = np.add.reduceat(cells, layout.offsets[:-1]), dict(found)
        for alone, v in enumerate(watched, len(families)):
            if totals[alone] > (sparse[v].values.sum() if v in sparse else totals[v]):
                seen, own = layout.table(cells, alone), found[nodes[v]]
                uncounted = seen - margin(sparse.get(v) or layout.table(cells, v), -1)
                uncounted *= uncounted > (ROUNDING * seen if cells.dtype.kind == "f" else 0)
                found[nodes[v]] = own._replace(listed=own.listed + uncounted)
        cells = cells[: layout.offsets[len(families)]]
    return FlatCounts(graph, found, cells, n_rows, options, sparse=sparse, max_cells=max_cells)


def remembered(reading: Reading) -> Options:
    """What a later update needs in order to read its rows in the same way."""
    policies = {"missing": reading.missing, "unknown": reading.unknown}
    options: set[tuple[str, Any]] = {pair for pair in policies.items() if pair[1] != "raise"}
    if reading.weights is not None:
        options.add(("weights", reading.weights if names_a_column(reading.weights) else None))
    return frozenset(options)


def _check_sizes(
    graph: Graph, max_cells: int, may_be_sparse: bool, _: Sequence[Name], sizes: tuple[int, ...]
) -> None:
    sizes = tuple(size or 1 for size in sizes) if 0 in sizes else sizes
    check_table_sizes(graph, sizes, max_cells, may_be_sparse)


def more_counts(
    counts: FlatCounts,
    data: Any,
    weights: Any,
    missing: str,
    unknown: str,
    max_cells: int,
    progress: bool | None,
) -> Counts | None:
    """Count the rows of an update, if there are any. Options that are given hold only for these."""
    missing = _earlier_policy(counts, "missing") if missing is AS_IN_FIT else missing
    unknown = _earlier_policy(counts, "unknown") if unknown is AS_IN_FIT else unknown
    max_cells = counts.max_cells if max_cells is AS_IN_FIT else max_cells
    is_remembered, graph = weights is AS_IN_FIT, counts.graph
    weights = _earlier_weights(counts) if is_remembered else weights
    states = counts.states_so_far()
    reading = graph_reading(graph, states, weights, missing, unknown, max_cells, progress)
    if missing == "available":
        remedy = "rename its column or, if there is none, leave those out or add one of nulls"
        known = [*graph.nodes, *_earlier(counts, "weights")]
        reading = replace(reading, columns=AllBut(graph.nodes, known, states, remedy=remedy))
    try:
        more = _counted(graph, data, reading, max_cells, frozenset(), needs_rows=False)
    except NoRowsError:
        return None
    except DataError as error:
        if is_remembered and weights is not None and error.absent == (weights,):
            cause = f"{error.cause}. The fit took its weights from it"
            error.reworded(cause, _UNWEIGHTED)
        raise
    # Rows of weight 0 add no count, but their labels become states unless missing="drop".
    return Counts(more) if more.n_rows or more.states != counts.states else None


def _earlier(counts: FlatCounts, option: str) -> list[Any]:
    return sorted((value for name, value in counts.options if name == option), key=repr)


def _earlier_policy(counts: FlatCounts, option: str) -> str:
    """The policy that the earlier rows were read with, or "raise" if they do not agree on one."""
    policies = _earlier(counts, option)
    return policies[0] if len(policies) == 1 else "raise"


def _earlier_weights(counts: FlatCounts) -> Any:
    earlier = _earlier(counts, "weights")
    columns = [name for name in earlier if name is not None]
    if len(columns) > 1:
        raise DataError(
            f"the earlier rows were weighted by the columns {preview(columns)}",
            "name one in weights=",
            _UNWEIGHTED,
        )
    if earlier and not columns:
        warn_of_data(
            "the earlier rows had an array of weights, and each new row is counted once",
            "give their weights in weights=",
            _UNWEIGHTED,
        )
    return columns[0] if columns else None
