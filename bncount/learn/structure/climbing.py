"""Hill climbing: its arguments, and the rows that it holds."""

from collections.abc import Iterable
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.graph import Graph, as_edge, as_graph
from bncount.core.labels import Name, StatesLike
from bncount.core.layout import Family
from bncount.data.chunk import find_columns
from bncount.data.sources.any_source import can_read_again
from bncount.engine.code_matrix import MOST_BYTES, CodeMatrix, Store, collapsed, joined
from bncount.learn.structure.moves import Climber, Limits, Neighbours
from bncount.learn.structure.neighbours import HeldRows, RereadRows
from bncount.learn.structure.search import search
from bncount.learn.structure.search_data import Missing, Options, Source, chosen
from bncount.learn.structure.table_limits import check_given, most_cells, within_total
from bncount.models.from_rows import MOST_PARENTS, Unknown
from bncount.models.scores import Score, check_score

Arcs = Iterable[tuple[Name, Name]]

_LEAST_COLLAPSED = 2**14  # rows


def hill_climb(
    data: Any,
    *,
    columns: Iterable[Name] | None = None,
    score: Score = "bic",
    start: Any = None,
    max_parents: int | None = None,
    required: Arcs = (),
    forbidden: Arcs = (),
    tabu: int = 0,
    states: StatesLike | None = None,
    weights: Any = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Graph:
    """Return a graph over `columns`, by default all, that no change of one arc improves.

    The rows are read once and held as codes. Past 2 GiB of distinct rows, the data is read
    again for each move, and a one-shot iterator is refused. No move makes a table that is too
    large to fit, or far larger than the data. An ID-like column gets a warning and no arcs,
    unless it is named in `columns` or `states`, or has an arc in `start` or `required`.

    Args:
        start: The graph to begin with. It may leave out columns, and gains the required arcs.
        max_parents: The most parents of any node.
        required: `(parent, child)` arcs that the result must have.
        forbidden: `(parent, child)` arcs that it must not have. The reverse arc stays allowed.
        tabu: From each optimum, take up to this many moves that lose the least, no two on the
            same pair of nodes, in the hope of a better graph beyond.

    The other options are those of `count`.
    """
    check_score(score)
    _check_count("tabu", tabu)
    required, forbidden = _arcs(required, "required"), _arcs(forbidden, "forbidden")
    first = _first_graph(start, required, forbidden, max_parents)

    options = Options(states, weights, missing, unknown, progress)
    source = Source(data, chosen(columns, weights), options, chain(*first.edges))
    names = source.names
    position = find_columns(names, [*first.nodes, *(name for arc in forbidden for name in arc)])

    def matrix(arcs: Arcs) -> np.ndarray:
        marked = np.zeros((len(names), len(names)), bool)
        for parent, child in arcs:
            marked[position[child], position[parent]] = True
        return marked

    free = ~matrix(required + forbidden) & ~np.eye(len(names), dtype=bool)
    arcs = matrix(first.edges)
    most_parents = MOST_PARENTS if max_parents is None else min(max_parents, MOST_PARENTS)
    scores, tolerance = _neighbours(data, source, options, score)
    check_given([(*row.nonzero()[0], v) for v, row in enumerate(arcs)], source.sizes, names)
    source.warn()
    free[list(source.id_like)] = free[:, list(source.id_like)] = False

    def climb(cells: int) -> list[Family]:
        limits = Limits(most_parents, cells, source.sizes)
        return search(Climber(arcs, free, limits, scores, tolerance), int(tabu))

    found = within_total(climb, source.sizes, most_cells(source.observations))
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


def _neighbours(
    data: Any, source: Source, options: Options, score: Score
) -> tuple[Neighbours, float]:
    """Hold the rows if they fit, or else arrange to read them again."""
    store: Store | None = Store()

    def hold(rows: CodeMatrix) -> None:
        nonlocal store
        if store is None:
            return
        store.add(rows)
        if store.nbytes > MOST_BYTES:
            store = None
            if not can_read_again(data, None):
                raise DataError(
                    f"hill_climb holds at most {MOST_BYTES / 2**30:g} GiB of distinct rows, and"
                    " this data has more and can be read only once. Write it to Parquet files and"
                    " pass their path, or pass a sample"
                )

    last = source.fold(lambda _: 0, hold)
    scorer, tolerance = source.scorer(score)
    if store is None:
        return RereadRows(lambda: Source(data, source.names, options), score), tolerance
    rows = joined([*store.moved(source.moves), last])
    return HeldRows(collapsed(rows) if len(rows) >= _LEAST_COLLAPSED else rows, scorer), tolerance
