"""The E-step, on one machine or on each partition of a cluster's frame.

A table with nothing observed at or below it sums to 1, so that row is left out of its expected
counts. The textbook adds the row, spread as the table already is. That has the same fixed points,
but where only a share of the rows informs a table, each step goes only that share of the way.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bncount.core.errors import DataError
from bncount.core.graph import Graph, structure_of
from bncount.core.labels import Name
from bncount.core.layout import Family, Layout
from bncount.core.memory import scratch, slices_of
from bncount.core.parallel import parallel_map
from bncount.core.reindex import Moves
from bncount.data.batches import Batch
from bncount.data.coding.coded import code_dtype
from bncount.data.reading import Reading
from bncount.data.sources.distributed import cluster_engine
from bncount.engine.code_matrix import CodeMatrix, collapsed
from bncount.inference.circuit import Circuit, Roots
from bncount.inference.contraction import log
from bncount.inference.evidence import Evidence, RowSet
from bncount.inference.gradient import Sweep, check_plan, circuits
from bncount.inference.plan import plan_contraction
from bncount.inference.pruning import needed_tables, tables_with_gaps
from bncount.models.flat_counts import FlatCounts
from bncount.models.from_rows import remembered
from bncount.passes.gap_rows import GapBlocks, GapRows, map_gap_rows
from bncount.passes.reduce import Statistic, reduce

_WIRED_BLOCKS = 4  # at a time, since more rows share more work and make longer tasks
_CIRCUIT_BYTES = 2**29  # of circuits kept between iterations; the others are wired anew
_THREADED_CELLS = 2**15  # in a mean node; shorter NumPy calls only pass the GIL around
_LONE_CELLS = 2**24  # a larger circuit is swept with no other beside it, to bound the memory


class _Wired(NamedTuple):
    circuit: Circuit
    roots: Roots
    threads_pay: bool  # whether to sweep it beside other circuits


class Steps:
    """Reads the data once. `observed` counts each family in the rows where it has no gap.

    The rows with gaps come to this process, unless they are a cluster's and too many. Then each
    E-step is a job that reads the frame again.
    """

    def __init__(self, graph: Graph, data: Any, reading: Reading) -> None:
        families, may_spill = structure_of(graph).families, not cluster_engine(data)
        statistic = partial(GapRows, families, partial(_check_worst_row, families), may_spill)
        (cells, self.seen, blocks), vocabularies, n_rows = reduce(data, reading, statistic)
        options = remembered(replace(reading, missing="raise"))  # no update can fill gaps in
        self.observed = FlatCounts(graph, vocabularies, cells, n_rows, options)
        self.has_gaps = len(blocks) > 0 or not blocks.is_whole
        self._circuits = _Circuits(self.observed.layout, blocks) if blocks.is_whole else None
        self._data, self._reading = data, replace(reading, states=dict(self.observed.states))

    def expect(self, cells: np.ndarray) -> np.ndarray:
        """The expected counts of the families with gaps, and then their log-likelihood."""
        if self._circuits:
            return self._circuits.expect(cells)
        statistic = partial(_Expectation, self.observed.layout, cells)
        return reduce(self._data, self._reading, statistic).result


class _Expectation(Statistic[np.ndarray]):
    """One E-step, for rows whose states are all declared."""

    def __init__(self, layout: Layout, cells: np.ndarray, names: Sequence[Name]) -> None:
        self._layout, self._values = layout, cells  # the probabilities, and later the result

    def add(self, batches: Iterator[Batch]) -> None:
        blocks = GapBlocks()
        for batch in batches:
            for rows in map_gap_rows(collapsed, batch):
                blocks.add(rows)
        blocks.finish(self._layout.sizes, [None] * len(self._layout.sizes))
        self._values = _Circuits(self._layout, blocks).expect(self._values)

    def merge(self, later: "_Expectation", moves: Moves, sizes: tuple[int, ...]) -> None:
        self._values += later._values

    def finish(self, moves: Moves) -> np.ndarray:
        return self._values


class _Circuits:
    """Wires the blocks on first use, and keeps as many of their circuits as there is room for."""

    def __init__(self, layout: Layout, blocks: GapBlocks) -> None:
        self._layout, self._blocks = layout, blocks
        self._groups = slices_of(len(blocks), _WIRED_BLOCKS)
        # For a group of blocks: the parts that are kept, and the rows that found no room.
        self._kept: dict[int, tuple[list[_Wired], np.ndarray]] = {}
        self._room = _CIRCUIT_BYTES

    def expect(self, cells: np.ndarray) -> np.ndarray:
        logs = log(cells)

        def of_part(wired: _Wired) -> np.ndarray:
            addresses, weights = wired.roots
            sweep = Sweep(wired.circuit, logs)
            log_likelihood = np.sum(sweep.logs.take(addresses) * weights)
            return np.append(sweep.counts(addresses, weights), log_likelihood)

        total = np.zeros(len(cells) + 1)
        for pays, parts in groupby(self._parts(), attrgetter("threads_pay")):
            total = sum(parallel_map(of_part, parts, pays), total)
        return total

    def _parts(self) -> Iterator[_Wired]:
        for group in range(len(self._groups)):
            if group not in self._kept:
                yield from self._keeping(group)
                continue
            kept, left = self._kept[group]
            yield from kept
            if len(left):
                evidence, weights = self._rows(group)
                evidence, weights = evidence[left], None if weights is None else weights[left]
                yield from (wired for _, wired in _wired(self._layout, evidence, weights))

    def _keeping(self, group: int) -> Iterator[_Wired]:
        """Wire a group of blocks, and keep the parts that there is room for."""
        (evidence, weights), kept = self._rows(group), []
        is_left = np.ones(evidence.length, bool)
        for part, wired in _wired(self._layout, evidence, weights):
            size = wired.circuit.nbytes + sum(array.nbytes for array in wired.roots)
            if size <= self._room:
                kept.append(wired)
                self._room, is_left[part] = self._room - size, False
            yield wired
        if kept:
            self._kept[group] = kept, np.flatnonzero(is_left)

    def _rows(self, group: int) -> tuple[Evidence, np.ndarray | None]:
        blocks = [self._blocks[i] for i in range(len(self._blocks))[self._groups[group]]]
        if all(block.weights is None for block in blocks):
            return _evidence(blocks), None
        weights = [np.ones(len(b)) if b.weights is None else b.weights for b in blocks]
        return _evidence(blocks), np.concatenate(weights)


def _wired(
    layout: Layout, evidence: Evidence, weights: np.ndarray | None
) -> Iterator[tuple[np.ndarray, _Wired]]:
    """Each part's rows, and its circuit."""
    tables = partial(_tables_with_gaps, layout)
    with _explaining_size():
        for part, circuit, roots in circuits(layout, evidence, tables, weights):
            pays = _THREADED_CELLS * len(circuit.nodes) <= circuit.cells <= _LONE_CELLS
            yield part, _Wired(circuit, roots, pays and not circuit.is_long)


def _evidence(blocks: Sequence[CodeMatrix]) -> Evidence:
    sizes, starts = blocks[0].sizes, [0, *accumulate(map(len, blocks))]
    codes = scratch((len(sizes), starts[-1]), code_dtype(max(sizes)))

    def copy(i: int) -> None:
        out = codes[:, starts[i] : starts[i + 1]]
        np.subtract(blocks[i].codes, 1, out=out, dtype=out.dtype, casting="unsafe")

    list(parallel_map(copy, list(range(len(blocks)))))
    return Evidence(list(range(len(codes))), codes, ())


def _tables_with_gaps(layout: Layout, block: Evidence) -> dict[int, RowSet]:
    """The rows in which each table has a gap, and yet something is observed at or below it."""
    needed, gaps = needed_tables(layout, block), tables_with_gaps(layout, block)
    return {v: rows for v, gap in gaps.items() if (rows := gap & needed.get(v, 0))}


def _check_worst_row(families: tuple[Family, ...], rows: CodeMatrix) -> None:
    """Refuse at once if the early row with the most gaps is out of reach."""
    layout = Layout(families, tuple(max(size - 1, 1) for size in rows.sizes))
    gaps = (rows.codes[:, :4096] == 0).sum(axis=0)
    row = _evidence([rows.take(gaps.argmax(keepdims=True))])
    with _explaining_size():
        check_plan(plan_contraction(layout, row, _tables_with_gaps(layout, row), ()))


@contextmanager
def _explaining_size() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(
            f"the network is too dense for exact EM: for the unobserved nodes of some row,"
            f" {error.cause}",
            "remove arcs or hidden variables",
            "leave out the rows with the most missing cells",
        ) from None
