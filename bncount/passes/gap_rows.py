"""The statistic behind EM: each family's counts where it is complete, and the rows with gaps."""

import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Family, flatten
from bncount.core.memory import slices_of
from bncount.core.parallel import parallel_map
from bncount.core.reindex import Moves, add_earlier, reindex
from bncount.data.batches import Batch
from bncount.data.coding.coded import staged
from bncount.engine.code_matrix import CodeMatrix, collapsed, joined
from bncount.passes.family_tables import FamilyTables
from bncount.passes.gap_states import shifted
from bncount.passes.reduce import Statistic

Result = TypeVar("Result")

# Limits on a block. A longer one shares more work among its rows.
_BLOCK_ROWS = 2**18
_BLOCK_CELLS = 2**25
_MEMORY_BYTES = 2**26  # of all the blocks; more go to a temporary file


class GapBlocks:
    """Blocks of rows with gaps. The code 0 is a gap, and the others are 1 higher than usual."""

    def __init__(self, may_spill: bool = True) -> None:
        self.is_whole = True  # false if the rows had to be given up, for want of a file
        self._may_spill = may_spill
        self._blocks: list[CodeMatrix | int] = []  # each one, or its place in the file
        self._pending: list[CodeMatrix] = []
        self._file: IO[bytes] | None = None
        self._bytes = 0
        self._moves: Moves = []  # for those in the file
        self._sizes: tuple[int, ...] = ()  # before those moves

    def __len__(self) -> int:
        return len(self._blocks)

    def __getitem__(self, number: int) -> CodeMatrix:
        block = self._blocks[number]
        if isinstance(block, CodeMatrix):
            return block
        assert self._file
        self._file.seek(block)
        return self._moved(pickle.load(self._file))

    def add(self, rows: CodeMatrix) -> None:
        """`rows` should have had their repeats collapsed."""
        most = _block_rows(len(rows.sizes))
        if self._pending and sum(map(len, self._pending)) + len(rows) > most:
            self.collapse()
            if 2 * len(self._pending[0]) > most:
                self._close(self._pending.pop())
        if self.is_whole:
            self._pending.append(rows)

    def take_all(self) -> list[CodeMatrix]:
        """Hand over the rows, none of which may be in the file."""
        rows = [*map(self.__getitem__, range(len(self))), *self._pending]
        self._blocks, self._pending, self._bytes = [], [], 0
        return rows

    def collapse(self) -> None:
        if self._pending[1:]:
            self._pending = [collapsed(joined(self._pending))]

    def finish(self, sizes: tuple[int, ...], moves: Moves) -> None:
        """`sizes` and `moves` are those of the usual codes."""
        self.collapse()
        if self._pending:
            self._close(self._pending.pop())
        self._sizes, self._moves = tuple(size + 1 for size in sizes), shifted(moves)
        self._blocks = [own if isinstance(own, int) else self._moved(own) for own in self._blocks]

    def give_up(self) -> None:
        self.is_whole, self._blocks, self._pending = False, [], []

    def _moved(self, block: CodeMatrix) -> CodeMatrix:
        return replace(block, sizes=self._sizes).moved(self._moves)

    def _close(self, block: CodeMatrix) -> None:
        self._bytes += block.nbytes
        if self._bytes <= _MEMORY_BYTES:
            self._blocks.append(block)
        elif not self._may_spill:
            self.give_up()
        else:
            if self._file is None:
                self._file = TemporaryFile()  # noqa: SIM115 - it lasts as long as the blocks
                weakref.finalize(self, self._file.close)
            self._blocks.append(self._file.tell())
            pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)


def _block_rows(variables: int) -> int:
    return max(min(_BLOCK_ROWS, _BLOCK_CELLS // variables), 1)


def map_gap_rows(function: Callable[[CodeMatrix], Result], batch: Batch) -> Iterator[Result]:
    """Apply `function` to the rows with gaps that weigh anything, a block for each thread.

    It gets them in the codes of `GapBlocks`.
    """
    sizes = tuple(size + 1 for size in batch.sizes)

    def of_block(part: slice) -> list[Result]:
        codes = staged(batch.columns, part, np.min_scalar_type(max(sizes)))
        codes += 1  # a gap wraps round to 0
        wanted, weights = codes.min(axis=0) == 0, None
        if batch.weights is not None:
            weights = batch.weights[part].astype(np.float64)
            wanted &= weights > 0
        rows, positions = CodeMatrix(codes, sizes, weights), np.flatnonzero(wanted)
        if not len(positions):
            return []
        return [function(rows if len(positions) == len(rows) else rows.take(positions))]

    parts = slices_of(batch.rows, _block_rows(len(sizes))) if batch.gaps else []
    return chain.from_iterable(parallel_map(of_block, parts))


class Incomplete(NamedTuple):
    cells: np.ndarray  # each family's counts in the rows where it has no gap
    seen: np.ndarray  # the weight of each state of each node, end to end, in the rows with gaps
    blocks: GapBlocks


class GapRows(Statistic[Incomplete]):
    """`check` sees the first rows with gaps, so that it can refuse them before the pass is over.

    A cluster has no file that all its processes share, so there `may_spill` is false.
    """

    def __init__(
        self,
        families: tuple[Family, ...],
        check: Callable[[CodeMatrix], None],
        may_spill: bool,
        names: Sequence[Name],
    ) -> None:
        self._tables, self._blocks = FamilyTables(families, names), GapBlocks(may_spill)
        self._check: Callable[[CodeMatrix], None] | None = check
        self._seen = [np.zeros(0)] * len(names)
        self._sizes: tuple[int, ...] = ()

    def add(self, batches: Iterator[Batch]) -> None:
        self._tables.add(map(self._set_aside, batches))

    def shrink(self) -> None:
        self._blocks.collapse()

    def merge(self, later: "GapRows", moves: Moves, sizes: tuple[int, ...]) -> None:
        self._tables.merge(later._tables, moves, sizes)
        self._sizes = sizes
        self._seen = list(map(add_earlier, self._seen, later._moved_seen(moves)))
        if not later._blocks.is_whole:
            self._blocks.give_up()
        with_gaps = tuple(size + 1 for size in later._sizes)
        for rows in later._blocks.take_all():
            self._blocks.add(replace(rows, sizes=with_gaps).moved(shifted(moves)))

    def finish(self, moves: Moves) -> Incomplete:
        self._blocks.finish(self._sizes, moves)
        return Incomplete(
            self._tables.finish(moves), flatten(self._moved_seen(moves)), self._blocks
        )

    def _set_aside(self, batch: Batch) -> Batch:
        self._sizes = batch.sizes
        for rows, seen in map_gap_rows(_with_seen, batch):
            if self._check and batch.rows > 1:
                self._check(rows)
            self._check = None
            self._seen = list(map(add_earlier, self._seen, seen))
            self._blocks.add(rows)
        return batch

    def _moved_seen(self, moves: Moves) -> list[Any]:
        whole = map(add_earlier, self._seen, map(np.zeros, self._sizes))
        return [reindex(seen, [move]) for seen, move in zip(whole, moves, strict=True)]


def _with_seen(rows: CodeMatrix) -> tuple[CodeMatrix, list[np.ndarray]]:
    """The rows with their repeats collapsed, and the weight of each state of each variable."""
    tables = rows.tables((v,) for v in range(len(rows.sizes)))
    return collapsed(rows), [table[1:].astype(np.float64) for table in tables]
