"""Hill climbing: its arguments, and the rows that it holds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, Literal

import numpy as np

from bncount.core.aliases import Data, GraphLike, Weights
from bncount.core.errors import preview
from bncount.core.graph import Graph, as_edge, as_graph
from bncount.core.labels import Name, StatesLike
from bncount.core.layout import Family
from bncount.core.limits import MOST_PARENTS
from bncount.data.reading import Unknown
from bncount.data.sources.any_source import can_read_again
from bncount.data.sources.distributed import cluster_engine
from bncount.data.wanted import find_columns
from bncount.engine.code_matrix import MOST_BYTES
from bncount.learn.structure.moves import Climber, Limits, Neighbours
from bncount.learn.structure.neighbours import HeldRows, RereadRows
from bncount.learn.structure.search import search
from bncount.learn.structure.search_data import SearchData, check_weights_apart, search_reading
from bncount.learn.structure.table_limits import check_given, most_cells, within_total
from bncount.models.scores import Score, check_score
from bncount.passes.distinct_rows import DistinctRows

Arcs = Iterable[tuple[Name, Name]]

_MOST_SENT_BYTES = 2**28  # of distinct rows from a cluster; Spark refuses a result of 1 GB


def hill_climb(
    data: Data,
    *,
    columns: Iterable[Name] | None = None,
    score: Score = "bic",
    start: GraphLike | None = None,
    max_parents: int | None = None,
    required: Arcs = (),
    forbidden: Arcs = (),
    tabu: int = 0,
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Literal["raise", "drop"] = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Graph:
    """Learn a graph by adding, deleting or reversing the arc that gains most, until none gains.

    The result is a local optimum, and an arc's direction need not be causal. No move makes a table
    that is too large to fit, or far larger than the data.

    The rows are read once, and the distinct ones are held as codes. Past 2 GiB of those, or 256 MiB
    from a cluster, the data is read again for each move.

    Args:
        data: A pandas or Polars frame, a mapping of columns, a 2-D array, a Dataset, an Arrow table
            or stream, a DuckDB relation, a path, folder or glob of Parquet or CSV files, or an
            iterable of these. A Dask or Spark frame is counted on its cluster.
        columns: The nodes of the graph. By default, all columns but that of the weights.
        score: What to maximize: `"bic"`, `"aic"`, `"k2"`, `"loglik"` or a `BDeu`.
        start: The graph to begin with, in any form that `fit` takes; by default one with no arcs.
            It may leave out columns, and it gains the required arcs.
        max_parents: The most parents of any node. By default, only the size of tables limits them.
        required: `(parent, child)` arcs that the result must have.
        forbidden: `(parent, child)` arcs that it must not have. The reverse arc stays allowed.
        tabu: From each optimum, take up to this many moves that lose the least, no two on the
            same pair of nodes. They are kept only if they reach a better graph.
        states: For some or all nodes, the labels in order, or `r` for `range(r)`. Any other node
            has its column's categories, or else the labels seen, sorted.
        weights: The name of a column or, for one table in memory, an array. A row of weight 3
            counts as three rows. Weights must be finite and not negative.
        missing: For a missing cell (null, None or NaN), `"raise"`, or `"drop"` to use only the rows
            that are complete in all of `columns`.
        unknown: For a label outside the declared states, `"raise"`, or `"missing"` to treat it as
            a missing cell, to which `missing` then applies.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        A Graph, to pass to `fit`. It does not depend on the order of the rows.

    Raises:
        ValueError: `start`, `required`, `forbidden` and `max_parents` contradict each other.
        DataError: A column is absent or has fractions, `missing` or `unknown` refuses a cell, there
            are no rows, or an iterator would have to be read again.

    Warns:
        DataWarning: Labels are doubtful, `missing="drop"` keeps under half of the rows, or a column
            has so many labels that it looks like an ID. Such a column gets no arcs, unless it is
            named in `columns` or `states`, or has an arc in `start` or `required`.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": [0, 0, 1, 1] * 25, "wet": [0, 0, 1, 1] * 25, "coin": [0, 1] * 50}
        >>> bn.hill_climb(data).to_string()
        '[rain][wet|rain][coin]'
        >>> bn.hill_climb(data, forbidden=[("rain", "wet")]).edges
        (('wet', 'rain'),)
    """
    check_score(score)
    _check_count("tabu", tabu)
    required, forbidden = _arcs(required, "required"), _arcs(forbidden, "forbidden")
    first = _first_graph(start, required, forbidden, max_parents)

    reading = search_reading(columns, states, weights, missing, unknown, progress)
    check_weights_apart(reading)
    on_cluster = cluster_engine(data) is not None
    most_bytes = _MOST_SENT_BYTES if on_cluster else MOST_BYTES
    rows = partial(DistinctRows, most_bytes, on_cluster or can_read_again(data))
    named = [*first.nodes, *chain(*forbidden)]
    read = SearchData(data, reading, rows, [*chain(*first.edges)], named)
    names, position = read.names, find_columns(read.names, named)

    def matrix(arcs: Arcs) -> np.ndarray:
        marked = np.zeros((len(names), len(names)), bool)
        for parent, child in arcs:
            marked[position[child], position[parent]] = True
        return marked

    free = ~matrix(required + forbidden) & ~np.eye(len(names), dtype=bool)
    arcs = matrix(first.edges)
    most_parents = MOST_PARENTS if max_parents is None else min(max_parents, MOST_PARENTS)
    scorer, tolerance = read.scorer(score)
    held, again = read.kept.rows(), replace(reading, columns=names)
    scores: Neighbours = RereadRows(data, again, score) if held is None else HeldRows(held, scorer)
    check_given([(*row.nonzero()[0], v) for v, row in enumerate(arcs)], read.sizes, names)
    read.warn()
    free[list(read.id_like)] = free[:, list(read.id_like)] = False

    def climb(cells: int) -> list[Family]:
        limits = Limits(most_parents, cells, read.sizes)
        return search(Climber(arcs, free, limits, scores, tolerance), int(tabu))

    found = within_total(climb, read.sizes, most_cells(read.observations))
    return Graph([(names[p], names[f[-1]]) for f in found for p in f[:-1]], nodes=names)


def _check_count(option: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(f"{option}= must be a whole number, 0 or more, not {value!r}")


def _arcs(given: Any, option: str) -> list[tuple[Name, Name]]:
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise TypeError(f"{option}= must be a list of (parent, child) pairs, not {given!r}")
    return [as_edge(arc, f"each arc in {option}=") for arc in given]


def _first_graph(start: Any, required: Arcs, forbidden: Arcs, max_parents: int | None) -> Graph:
    """`start` with the required arcs, if that obeys the rules."""
    if not isinstance(start, Graph):
        start = Graph(start or ()) if isinstance(start, list | tuple | None) else as_graph(start)
    if max_parents is not None:
        _check_count("max_parents", max_parents)
    banned = set(forbidden)
    for what, arcs in {
        "required=": list(required),
        "start=": list(start.edges),
        "start= together with required=": [*start.edges, *required],
    }.items():
        if both := [arc for arc in arcs if arc in banned]:
            raise ValueError(f"{what} has the arcs {preview(both)}, which are also in forbidden=")
        try:
            graph = Graph(arcs, nodes=start.nodes)
        except ValueError as error:
            raise ValueError(f"in {what}, {error}") from None
        for node in graph.nodes:
            if max_parents is not None and len(parents := graph.parents(node)) > max_parents:
                raise ValueError(
                    f"{what} gives {node!r} the parents {preview(parents)}, more than"
                    f" max_parents={max_parents}"
                )
    return graph
