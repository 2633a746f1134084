"""From a graph and data to Counts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np

from bncount.core.alignment import Vocabularies
from bncount.core.cliques import Cliques
from bncount.core.errors import DataError, check_choice, preview, warn_of_data
from bncount.core.flat_tables import known_states
from bncount.core.graph import Graph, as_graph
from bncount.core.labels import Label, Name, StatesLike
from bncount.core.layout import occurring
from bncount.core.limits import MAX_CELLS, check_table_sizes
from bncount.core.reindex import Move, assemble, move_between, reindex
from bncount.data.batches import Batch, BatchReader
from bncount.data.coding.codebook import Codebook
from bncount.data.sources.distributed import cluster_engine
from bncount.data.wanted import AllBut
from bncount.data.weights import names_a_column
from bncount.engine.totals import count_families
from bncount.kernels.plan import MOST_AXES
from bncount.models.counts import Counts, check_finite
from bncount.passes.clusters import columns_to_read, reduce_partitions

Missing: TypeAlias = Literal["raise", "drop", "available"]
Unknown: TypeAlias = Literal["raise", "missing"]

MOST_PARENTS = MOST_AXES - 2
_DEFAULTS: set[tuple[str, Any]] = {("missing", "raise"), ("unknown", "raise")}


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
            folder or glob, or an iterable of these. A Dask or Spark frame is counted where
            it lies.
        states: For some or all nodes, the labels in order, or `r` for `range(r)`.
        weights: A column name, or an array for a table in memory.
        missing: `"raise"`, `"drop"` to skip rows with a missing cell, or `"available"` to
            count each family on the rows where it is complete.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        max_cells: The largest table allowed.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.
    """
    check_choice("missing", missing, "raise", "drop", "available")
    declared = known_states(graph, states)
    graph = as_graph(graph)
    request = graph_request(graph, declared, weights, missing, unknown, max_cells)
    return request.as_counts(request.run(data, progress))


class Counted(NamedTuple):
    vocabularies: Vocabularies
    cells: np.ndarray
    n_rows: int | float
    moves: list[Move | None]  # from the codes of the pass to the final states


class Tally(NamedTuple):
    """Counts by code. Which labels are states, and their types and order, depend on all rows."""

    codebooks: list[Codebook]
    tables: list[np.ndarray]  # none if there were no rows
    n_rows: int | float

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(book.labels) for book in self.codebooks)


@dataclass(frozen=True)
class Request:
    """The steps of a count, which a cluster runs in different processes."""

    structure: Graph | Cliques
    declared: Mapping[Name, Sequence[Label]]
    weights: Any
    missing: str
    unknown: str
    check_sizes: Callable[[tuple[int, ...]], None] | None = None  # refuses too many states
    columns: AllBut | None = None  # if some nodes may have none

    def run(self, data: Any, progress: bool | None) -> Counted:
        check_choice("unknown", self.unknown, "raise", "missing")
        nodes = self.structure.nodes
        check_declared(self.structure, self.declared)
        self._check(tuple(len(self.declared.get(node, "?")) for node in nodes))
        if cluster_engine(data) is None:
            return self.finish(self.tally(data, progress))
        present = nodes if self.columns is None else self.columns.among(list(data.columns))
        columns = columns_to_read([node for node in nodes if node in present], self.weights)
        return self.finish(reduce_partitions(data, columns, self.tally, self.merge))

    def tally(self, data: Any, progress: bool | None = False) -> Tally:
        nodes, families = self.structure.nodes, self.structure._families
        reader = BatchReader(
            data,
            self.columns or nodes,
            self.declared,
            weights=self.weights,
            missing=self.missing,
            unknown=self.unknown,
            progress=progress,
        )
        tables, n_rows = count_families(self.within_limit(reader), families, nodes, self.missing)
        return Tally(reader.codebooks, tables, n_rows)

    def merge(self, first: Tally, later: Tally) -> Tally:
        """The tally that reading both in turn would give. It uses up both."""
        if not (first.tables and later.tables):
            return first if first.tables else later
        kept = [list(range(size)) for size in first.sizes]
        added = list(map(Codebook.absorb, first.codebooks, later.codebooks))
        self._check(first.sizes)
        every = [list(range(size)) for size in first.sizes]
        ours = self._moved(first.tables, list(map(move_between, kept, every)))
        theirs = self._moved(later.tables, list(map(move_between, added, every)))
        with np.errstate(over="ignore"):  # Counts refuses an infinite sum
            tables = list(map(iadd, ours, theirs))
        return Tally(first.codebooks, tables, first.n_rows + later.n_rows)

    def finish(self, tally: Tally) -> Counted:
        books, tables, n_rows = tally
        if not n_rows:
            raise no_rows_error(bool(tables), self.weights is not None, self.missing)
        check_finite(n_rows)
        final, moves = {}, []
        # With "drop" it is as if the dropped rows were never there.
        counted = self._occurring(tables) if self.missing == "drop" else {}
        for v, book in enumerate(books):
            final[book.name], move = book.finish(counted.get(v))
            moves.append(move)
        return Counted(final, assemble(tables, self.structure._families, moves), n_rows, moves)

    def as_counts(self, counted: Counted) -> Counts:
        """The counts remember how they were read, for a later update."""
        options: set[tuple[str, Any]] = {
            ("missing", self.missing),
            ("unknown", self.unknown),
        } - _DEFAULTS
        if self.weights is not None:
            options.add(("weights", self.weights if names_a_column(self.weights) else None))
        return Counts(cast(Graph, self.structure), *counted[:3], frozenset(options))

    def _check(self, sizes: tuple[int, ...]) -> None:
        if self.check_sizes:
            self.check_sizes(sizes)

    def within_limit(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        checked = None
        for batch in batches:
            if batch.sizes != checked:
                self._check(checked := batch.sizes)
                if isinstance(self.structure, Graph):
                    _check_parents(self.structure)
            yield batch

    def _occurring(self, tables: list[np.ndarray]) -> dict[int, np.ndarray]:
        """For each variable, mark the codes that were counted."""
        marks = {}
        for family, table in zip(self.structure._families, tables, strict=True):
            for axis, v in enumerate(family):
                if v not in marks:
                    marks[v] = occurring(np.moveaxis(table, axis, -1))
        return marks

    def _moved(self, tables: list[np.ndarray], moves: list[Move | None]) -> list[np.ndarray]:
        """Replaces each table in turn, so that only one is held twice."""
        if any(moves):
            for position, family in enumerate(self.structure._families):
                tables[position] = reindex(tables[position], [moves[v] for v in family])
        return tables


def graph_request(
    graph: Graph,
    declared: Mapping[Name, Sequence[Label]],
    weights: Any,
    missing: str,
    unknown: str,
    max_cells: int,
) -> Request:
    check_sizes = partial(check_table_sizes, graph, max_cells=max_cells)
    return Request(graph, declared, weights, missing, unknown, check_sizes)


def check_declared(graph: Graph | Cliques, declared: Mapping[Name, Any]) -> None:
    """States may cover more than the graph, but a near miss of a node is a typo."""
    spare = [name for name in declared if name not in graph._positions]
    if spare and any(node not in declared for node in graph.nodes):
        raise DataError(
            f"states= names {preview(spare)}, not among the graph's nodes {preview(graph.nodes)}"
        )


def _check_parents(graph: Graph) -> None:
    """Only parents with one state get this far."""
    *parents, node = max(graph._families, key=len)
    if len(parents) > MOST_PARENTS:
        raise DataError(
            f"{graph.nodes[node]!r} has {len(parents)} parents, over the limit of {MOST_PARENTS};"
            " remove those that have only one state"
        )


def no_rows_error(any_read: bool, weighted: bool, missing: str) -> NoRowsError:
    if not any_read:
        return NoRowsError("the data has no rows")
    causes = ["a missing cell"] * (missing == "drop") + ["the weight 0"] * weighted
    return NoRowsError(f"no rows are left to count: each has {' or '.join(causes)}")


def without_available(error: DataError) -> DataError:
    """The readers suggest remedies for missing cells that only `count` and `fit` can use."""
    error.args = (str(error).partition(", or missing='available'")[0],)
    return error


class _AsInFit:
    def __repr__(self) -> str:
        return "<as in the fit>"


AS_IN_FIT: Any = _AsInFit()


def updated(
    counts: Counts,
    data: Any,
    weights: Any,
    missing: str,
    unknown: str,
    max_cells: int,
    progress: bool | None,
) -> Counts:
    """The options that are given hold for these rows only. With no rows, it is `counts` itself."""
    missing = _earlier_policy(counts, "missing") if missing is AS_IN_FIT else missing
    unknown = _earlier_policy(counts, "unknown") if unknown is AS_IN_FIT else unknown
    check_choice("missing", missing, "raise", "drop", "available")
    is_remembered, graph = weights is AS_IN_FIT, counts.graph
    weights = _earlier_weights(counts) if is_remembered else weights
    request = graph_request(graph, counts._states_so_far(), weights, missing, unknown, max_cells)
    if missing == "available":
        remedy = "rename its column or, if there is none, leave those out or add one of nulls"
        known = [*graph.nodes, *(value for name, value in counts._options if name == "weights")]
        columns = AllBut(graph.nodes, known, graph._positions, (), remedy)
        request = replace(request, columns=columns)
    try:
        return counts + Counts(graph, *request.run(data, progress)[:3])
    except NoRowsError:
        return counts
    except DataError as error:
        if is_remembered and weights is not None and error.absent == (weights,):
            error.args = (
                f"{error}. The fit took its weights from it; to go without, pass weights=None",
            )
        raise


def _earlier(counts: Counts, option: str) -> list[Any]:
    return sorted((value for name, value in counts._options if name == option), key=repr)


def _earlier_policy(counts: Counts, option: str) -> str:
    """If the earlier rows were read in several ways, the caller has to choose when it matters."""
    policies = _earlier(counts, option)
    return policies[0] if len(policies) == 1 else "raise"


def _earlier_weights(counts: Counts) -> Any:
    earlier = _earlier(counts, "weights")
    columns = [name for name in earlier if name is not None]
    if len(columns) > 1:
        raise DataError(
            f"the earlier rows were weighted by the columns {preview(columns)}; name one in"
            " weights=, or pass weights=None"
        )
    if earlier and not columns:
        warn_of_data(
            "the earlier rows had an array of weights, and each new row is counted once; give"
            " their weights in weights=, or pass weights=None"
        )
    return columns[0] if columns else None
