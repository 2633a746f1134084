"""What is observed in each row of a block."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from bncount.core.memory import slices_of
from bncount.core.parallel import parallel_map

# A set of rows, as the bits of an integer. One operation then serves all rows of a block,
# and costs next to nothing where the block is the single row of a query.
RowSet: TypeAlias = int

_TASK_CELLS = 2**22
_BITS = 1 << np.arange(8, dtype=np.uint8)


def to_bits(sets: Sequence[RowSet], length: int) -> np.ndarray:
    """A row of bytes for each set of a block's rows."""
    size = -(-length // 8)
    packed = b"".join([rows.to_bytes(size, "little") for rows in sets])
    return np.frombuffer(packed, np.uint8).reshape(-1, size)


def to_masks(bits: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    """For each set, whether it has each of `rows`."""
    if isinstance(rows, slice):
        first, skipped = divmod(rows.start, 8)
        masks = np.unpackbits(bits[:, first:], 1, rows.stop - 8 * first, "little")
        return masks[:, skipped:].view(bool)
    masks = bits.take(rows >> 3, axis=1)
    masks &= _BITS[rows & 7]
    return masks != 0


def row_set(mask: np.ndarray) -> RowSet:
    return int.from_bytes(np.packbits(mask, bitorder="little").data, "little")


def positions_of(rows: RowSet, length: int) -> np.ndarray:
    return np.flatnonzero(to_masks(to_bits([rows], length), slice(0, length)))


def column_groups(columns: int, length: int) -> list[slice]:
    """Cut the columns of a block into tasks."""
    return slices_of(columns, max(_TASK_CELLS // max(length, 1), 1))


class Evidence:
    """`table` has a row of codes for each of `variables`, with -1 for a missing cell.

    The variables in `absent` are missing throughout. Any other counts as observed, and must be
    out of the contraction's reach.
    """

    def __init__(self, variables: list[int], table: np.ndarray, absent: Collection[int]) -> None:
        self.table, self.absent = table, absent
        self.length: int = table.shape[1]
        self.everyone: RowSet = (1 << self.length) - 1
        self.codes = dict(zip(variables, table, strict=True))
        self.missing: dict[int, RowSet] = dict.fromkeys(absent, self.everyone)
        self.gaps: dict[int, int] = {}  # how many cells each column lacks, if any
        # A lone row is planned and run on plain integers, since it does not repay NumPy calls.
        self.row: dict[int, int] = {}
        if self.length == 1:
            self.row = dict(zip(variables, table[:, 0].tolist(), strict=True))
            if -1 not in self.row.values():
                return
        groups = column_groups(*table.shape)
        for group, found in zip(groups, parallel_map(self._gaps_in, groups), strict=True):
            for i, rows, gaps in found:
                self.missing[variables[group.start + i]] = rows
                self.gaps[variables[group.start + i]] = gaps

    def _gaps_in(self, group: slice) -> list[tuple[int, RowSet, int]]:
        """Each of those columns that has gaps, their rows, and their number."""
        if self.table[group].min() >= 0:
            return []
        bits = np.packbits(self.table[group] < 0, axis=1, bitorder="little")
        counts = np.bitwise_count(bits).sum(axis=1, dtype=np.uint32).tolist()
        return [(i, int.from_bytes(bits[i].data, "little"), n) for i, n in enumerate(counts) if n]

    def __getitem__(self, rows: np.ndarray) -> "Evidence":
        return Evidence(list(self.codes), self.table.take(rows, axis=1), self.absent)

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each kind, and each row's kind."""
        rows = np.ascontiguousarray(self.table.T if self.codes else np.zeros((self.length, 1)))
        keys = rows.view(f"V{rows[0].nbytes}").ravel()
        return np.unique(keys, return_index=True, return_inverse=True)[1:]


# For some rows, those of them that need each table. A block may be cut up, and then asks again.
Tables: TypeAlias = Callable[[Evidence], Mapping[int, RowSet]]


def one_row(observed: Mapping[int, int], variables: int) -> Evidence:
    """The evidence of a query: the codes of some variables, with all the others missing."""
    column = np.fromiter(observed.values(), np.int32)[:, None]
    return Evidence(list(observed), column, [v for v in range(variables) if v not in observed])
