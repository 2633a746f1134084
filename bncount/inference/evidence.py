"""What is observed in each row of a block."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np

# A set of rows, as the bits of an integer. One operation then serves all rows of a block,
# and costs next to nothing where the block is the single row of a query.
RowSet: TypeAlias = int


def to_mask(rows: RowSet, length: int) -> np.ndarray:
    packed = np.frombuffer(rows.to_bytes(-(-length // 8), "little"), np.uint8)
    return np.unpackbits(packed, count=length, bitorder="little").view(bool)


class Evidence:
    """`table` has a row of codes for each of `variables`, with -1 for a missing cell.

    The variables in `absent` are missing throughout. Any other counts as observed, and must be
    out of the contraction's reach.
    """

    def __init__(self, variables: list[int], table: np.ndarray, absent: Collection[int]) -> None:
        self._table, self._absent = table, absent
        self.length: int = table.shape[1]
        self.everyone: RowSet = (1 << self.length) - 1
        self.codes = dict(zip(variables, table, strict=True))
        self.missing: dict[int, RowSet] = dict.fromkeys(absent, self.everyone)
        for i in np.flatnonzero(table.min(axis=1) < 0).tolist():
            bits = np.packbits(table[i] < 0, bitorder="little")
            self.missing[variables[i]] = int.from_bytes(bits.tobytes(), "little")

    @property
    def gaps(self) -> int:
        """The number of missing cells among the codes."""
        return sum(self.missing.get(v, 0).bit_count() for v in self.codes)

    def __getitem__(self, rows: np.ndarray) -> "Evidence":
        return Evidence(list(self.codes), self._table.take(rows, axis=1), self._absent)

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each kind, and each row's kind."""
        rows = np.ascontiguousarray(self._table.T if self.codes else np.zeros((self.length, 1)))
        keys = rows.view(f"V{rows[0].nbytes}").ravel()
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
