"""EM's one pass over the data. It counts what is observed, and sets aside the rows with gaps."""

import pickle
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from typing import IO, Any, NamedTuple

import numpy as np

from bncount.core.graph import Graph
from bncount.core.labels import Label, Name
from bncount.core.memory import slices_of
from bncount.core.reindex import Move
from bncount.data.batches import Batch, BatchReader
from bncount.data.coding.codebook import Codebook
from bncount.data.coding.coded import staged
from bncount.data.wanted import AllBut
from bncount.data.weights import names_a_column
from bncount.engine.code_matrix import CodeMatrix, collapsed, joined
from bncount.engine.host_rows import complete_rows, variables_with_gaps
from bncount.engine.totals import count_families
from bncount.models.counts import Counts
from bncount.models.from_rows import Tally, Unknown, graph_request

# Limits on a block. A longer one shares more work among its rows.
_BLOCK_ROWS = 2**18
_BLOCK_CELLS = 2**25


class Reading(NamedTuple):
    """How to read the data, as in `count`."""

    graph: Graph
    declared: Mapping[Name, Sequence[Label]]
    hidden: Collection[Name]
    singled_out: Collection[Name]  # by a `states=` that leaves other nodes out
    weights: Any
    unknown: Unknown
    max_cells: int

    def columns(self) -> AllBut:
        """A node with declared states may have no column."""
        names = [node for node in self.graph.nodes if node not in self.hidden]
        named = [self.weights] if names_a_column(self.weights) else []
        wanted, optional = list(dict.fromkeys(names + named)), self.declared.keys() - named
        return AllBut(wanted, [*wanted, *self.hidden], optional, self.singled_out)


class GapRows:
    """Blocks of rows with gaps, kept in `file`. The code 0 is a gap, and the others are 1 higher.

    `check` sees the first rows at once, so that it can refuse them before the pass is over.
    """

    def __init__(self, file: IO[bytes], check: Callable[[CodeMatrix], None]) -> None:
        self._file, self._check = file, check
        self._pending: list[CodeMatrix] = []
        self._places: list[int] = []
        self._moves: list[Move | None] = []
        self._sizes: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, block: int) -> CodeMatrix:
        self._file.seek(self._places[block])
        codes, weights = pickle.load(self._file)
        return CodeMatrix(codes, self._sizes, weights).moved(self._moves)

    def read(self, data: Any, reading: Reading, progress: bool | None) -> Counts:
        """Keep the rows that have gaps. Return each family's counts where it has none."""
        graph, declared, *_, weights, unknown, max_cells = reading
        books = [Codebook(node, declared.get(node), "available", unknown) for node in graph.nodes]
        request = graph_request(graph, declared, weights, "available", unknown, max_cells)
        batches = request.within_limit(_batches(data, reading, books, progress))
        counted = count_families(map(self._add, batches), graph._families, graph.nodes, "available")
        finished = request.finish(Tally(books, *counted))
        counts, counted_moves = request.as_counts(finished), finished.moves
        if self._pending:
            self._write(collapsed(joined(self._pending)))
        self._sizes = tuple(len(book.labels) + 1 for book in books)
        for move in counted_moves:
            self._moves.append(move and Move(np.append(0, move.positions + 1), move.size + 1))
        return counts

    def _add(self, batch: Batch) -> Batch:
        if not (with_gaps := variables_with_gaps(batch, "available", ())):
            return batch
        wanted = ~complete_rows(batch, with_gaps)
        if batch.weights is not None:
            wanted &= batch.weights > 0
        most = max(min(_BLOCK_ROWS, _BLOCK_CELLS // len(batch.columns)), 1)
        for part in slices_of(batch.rows, most):
            if not wanted[part].any():
                continue
            rows = _taken(batch, part, np.flatnonzero(wanted[part]))
            if not (self._pending or self._places) and len(rows) > 1:
                self._check(rows)
            if sum(map(len, self._pending)) + len(rows) > most:
                self._pending = [collapsed(joined(self._pending))]
                if 2 * len(self._pending[0]) > most:
                    self._write(self._pending[0])
            self._pending.append(rows)
        return batch

    def _write(self, rows: CodeMatrix) -> None:
        self._places.append(self._file.tell())
        pickle.dump((rows.codes, rows.weights), self._file, pickle.HIGHEST_PROTOCOL)
        self._pending = []


def _batches(
    data: Any, reading: Reading, books: list[Codebook], progress: bool | None
) -> Iterable[Batch]:
    weights = reading.weights
    is_column = names_a_column(weights)
    reader = BatchReader(
        data,
        reading.columns(),
        {},
        weights=None if is_column else weights,
        missing="available",
        unknown=reading.unknown,
        progress=progress,
        to_host=True,
    )
    with closing(reader.uncoded()) as parts:
        for chunk, given in parts:
            yield reader.batch(chunk, books, chunk.columns[weights] if is_column else given)


def _taken(batch: Batch, part: slice, positions: np.ndarray) -> CodeMatrix:
    sizes = tuple(size + 1 for size in batch.sizes)
    codes = staged(batch.columns, part, np.min_scalar_type(max(sizes)))
    codes += 1  # a gap wraps round to 0
    weights = None if batch.weights is None else batch.weights[part].astype(np.float64)
    rows = CodeMatrix(codes, sizes, weights)
    return rows if len(positions) == len(rows) else rows.take(positions)
