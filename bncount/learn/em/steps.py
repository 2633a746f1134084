"""The E-step, on one machine or on each partition of a cluster's frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import groupby
from operator import add, attrgetter, or_
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bncount.core.errors import DataError
from bncount.core.graph import Graph
from bncount.core.labels.vocabulary import Vocabulary
from bncount.core.layout import Family, Layout, flatten
from bncount.core.limits import check_table_sizes
from bncount.core.parallel import parallel_map
from bncount.data.coding.coded import code_dtype
from bncount.data.sources.distributed import cluster_engine
from bncount.engine.code_matrix import CodeMatrix
from bncount.inference.circuit import Circuit
from bncount.inference.evidence import Evidence, RowSet
from bncount.inference.gradient import Sweep, check_plan, circuits
from bncount.inference.plan import plan_contraction
from bncount.inference.pruning import needed_tables
from bncount.models.counts import Counts
from bncount.models.from_rows import NoRowsError, count
from bncount.passes.clusters import columns_to_read, reduce_partitions, visible_names
from bncount.passes.gap_rows import GapRows, Reading

_ROW_BYTES = 2**26  # of rows with gaps in memory; more go to a temporary file
_CIRCUIT_BYTES = 2**29  # of circuits kept between iterations; the others are wired anew
_THREADED_CELLS = 2**15  # in a mean node; shorter NumPy calls only pass the GIL around
_LONE_CELLS = 2**24  # a larger circuit is swept with no other beside it, to bound the memory


class _Wired(NamedTuple):
    circuit: Circuit
    roots: np.ndarray
    weights: np.ndarray  # of all the rows that share each root
    threads_pay: bool


class LocalSteps:
    """`observed` counts each family in the rows where it has no gap. Those counts never change."""

    def __init__(self, observed: Counts, blocks: GapRows) -> None:
        self.observed, self._blocks = observed, blocks
        self.has_gaps = len(blocks) > 0
        self._kept: dict[int, list[_Wired]] = {}
        self._left: dict[int, np.ndarray] = {}  # the rows of those blocks that found no room
        self._room = _CIRCUIT_BYTES

    def seen(self) -> np.ndarray:
        """The weight of each state of each node, end to end, in the rows with gaps."""
        sizes = self.observed._layout.sizes
        total = np.zeros(sum(sizes))
        for rows in map(self._blocks.__getitem__, range(len(self._blocks))):
            tables = rows.tables((v,) for v in range(len(sizes)))
            total += flatten(table[1:] for table in tables)
        return total

    def expect(self, cells: np.ndarray) -> np.ndarray:
        """The expected counts of the families with gaps, and then their log-likelihood."""

        def of_part(wired: _Wired) -> np.ndarray:
            sweep = Sweep(wired.circuit, cells, wired.roots)
            logs = sweep.logs(wired.roots)
            return np.append(sweep.counts(wired.roots, wired.weights), np.sum(logs * wired.weights))

        total = np.zeros(len(cells) + 1)
        for pays, parts in groupby(self._parts(), attrgetter("threads_pay")):
            total = sum(parallel_map(of_part, parts, pays), total)
        return total

    def _parts(self) -> Iterator[_Wired]:
        for block in range(len(self._blocks)):
            if block not in self._kept:
                yield from self._keeping(block)
                continue
            yield from self._kept[block]
            if len(left := self._left[block]):
                rows = self._blocks[block].take(left)
                yield from (wired for _, wired in _wired(self.observed._layout, rows))

    def _keeping(self, block: int) -> Iterator[_Wired]:
        """Wire a block, and keep the parts that there is room for."""
        rows, kept = self._blocks[block], []
        is_left = np.ones(len(rows), bool)
        for part, wired in _wired(self.observed._layout, rows):
            size = wired.circuit.nbytes + wired.roots.nbytes + wired.weights.nbytes
            if size <= self._room:
                kept.append(wired)
                self._room, is_left[part] = self._room - size, False
            yield wired
        if kept:
            self._kept[block], self._left[block] = kept, np.flatnonzero(is_left)


class ClusterSteps:
    """Each step is a job that reads the whole frame, so no rows leave their workers."""

    def __init__(self, frame: Any, reading: Reading) -> None:
        graph, declared, *_, weights, unknown, max_cells = reading
        present = set(reading.columns().among(visible_names(frame, graph.nodes)))
        nodes = [node for node in graph.nodes if node in present]
        self._frame, self._columns = frame, columns_to_read(nodes, weights)
        found = count(
            Graph(nodes=nodes),
            frame,
            states={node: declared[node] for node in nodes if node in declared},
            weights=weights,
            missing="available",
            unknown=unknown,
        )
        states = {node: found.states.get(node) or tuple(declared[node]) for node in graph.nodes}
        check_table_sizes(graph, tuple(map(len, states.values())), max_cells)
        self._reading = reading._replace(declared=states)
        cells, self._seen = self._sum(_summary)
        known = {
            node: found._vocabularies.get(node) or Vocabulary.of(states[node], found.n_rows, True)
            for node in graph.nodes
        }
        self.observed = Counts(graph, known, cells[:-1], found.n_rows, found._options)
        self.has_gaps = bool(cells[-1])

    def seen(self) -> np.ndarray:
        return self._seen

    def expect(self, cells: np.ndarray) -> np.ndarray:
        if not self.has_gaps:
            return np.zeros(len(cells) + 1)
        return self._sum(partial(_expectation, cells))[0]

    def _sum(self, function: Callable[[LocalSteps], list[np.ndarray]]) -> list[np.ndarray]:
        apply = partial(_of_partition, self._reading, function)
        return reduce_partitions(self._frame, self._columns, apply, _added)


Steps: TypeAlias = LocalSteps | ClusterSteps


@contextmanager
def steps_on(data: Any, reading: Reading, progress: bool | None) -> Iterator[Steps]:
    if cluster_engine(data):
        yield ClusterSteps(data, reading)
        return
    with SpooledTemporaryFile(_ROW_BYTES) as file:
        blocks = GapRows(file, partial(_check_worst_row, reading.graph._families))
        yield LocalSteps(blocks.read(data, reading, progress), blocks)


def _of_partition(
    reading: Reading, function: Callable[[Any], list[np.ndarray]], rows: Any
) -> list[np.ndarray]:
    try:
        with steps_on(rows, reading, False) as steps:
            return function(steps)
    except NoRowsError:
        return []


def _summary(steps: LocalSteps) -> list[np.ndarray]:
    return [np.append(steps.observed._cells, steps.has_gaps), steps.seen()]


def _expectation(cells: np.ndarray, steps: LocalSteps) -> list[np.ndarray]:
    return [steps.expect(cells)]


def _added(first: list[np.ndarray], later: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(add, first, later)) if first and later else first or later


def _wired(layout: Layout, rows: CodeMatrix) -> Iterator[tuple[np.ndarray, _Wired]]:
    """Each part's rows, and its circuit."""
    with _explaining_size():
        for part, circuit, roots in circuits(
            layout, _evidence(rows), partial(_tables_with_gaps, layout)
        ):
            weights = None if rows.weights is None else rows.weights[part][roots.rows]
            totals = np.bincount(roots.addresses, weights).astype(np.float64)
            addresses = np.flatnonzero(totals)
            pays = _THREADED_CELLS * len(circuit.nodes) <= circuit.cells <= _LONE_CELLS
            yield part, _Wired(circuit, addresses, totals[addresses], pays)


def _evidence(rows: CodeMatrix) -> Evidence:
    codes = rows.codes.astype(code_dtype(max(rows.sizes)))
    codes -= 1
    return Evidence(list(range(len(codes))), codes, ())


def _tables_with_gaps(layout: Layout, block: Evidence) -> dict[int, RowSet]:
    """The rows in which each table has a gap, and yet something is observed at or below it."""
    needed = needed_tables(layout, block)
    gaps = (reduce(or_, (block.missing.get(v, 0) for v in family)) for family in layout.families)
    return {v: rows for v, gap in enumerate(gaps) if (rows := gap & needed.get(v, 0))}


def _check_worst_row(families: tuple[Family, ...], rows: CodeMatrix) -> None:
    layout = Layout(families, tuple(max(size - 1, 1) for size in rows.sizes))
    row = _evidence(rows.take((rows.codes[:, :4096] == 0).sum(axis=0).argmax(keepdims=True)))
    with _explaining_size():
        check_plan(plan_contraction(layout, row, _tables_with_gaps(layout, row), ()))


@contextmanager
def _explaining_size() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(
            f"the network is too dense for exact EM: for the unobserved nodes of some row,"
            f" {str(error).partition(';')[0]}. Remove arcs or hidden variables, or leave out the"
            " rows with the most missing cells"
        ) from None
