"""A column as integer codes with its own list of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bncount.core.labels import Label
from bncount.core.labels.spelling import Dialect

PIECE = 2**17  # rows that stay in cache between two NumPy passes
_HEAD = 4096
_MOST_SEARCHES = 8


@dataclass(slots=True)
class Coded:
    """Row `i` has the label `labels[codes[i] - low]`. Some labels may be unused."""

    codes: Any  # a NumPy array, or a DeviceColumn
    labels: Sequence[Label]
    low: int = 0
    gaps: bool = False  # the code -1 may occur, for a missing cell; `low` is then 0
    are_states: bool = False  # the labels are the variable's states, used or not, in order
    dialect: Dialect | None = None  # set where the labels are cells of a text file

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> "Coded":
        return self.with_codes(self.codes[rows])

    def with_codes(self, codes: Any) -> "Coded":
        return Coded(codes, self.labels, self.low, self.gaps, self.are_states, self.dialect)

    def used(self, candidates: Sequence[int]) -> list[int]:
        """Those of the given positions in `labels` that some row has."""
        if len(self.labels) <= 256:
            # Most labels show in the first rows, and a search for a rare one runs at SIMD speed.
            head = self.codes[:_HEAD]  # `in` on bytes is memchr
            as_bytes = head.itemsize == 1 and 0 <= self.low <= 255 - len(self.labels)
            early = head.tobytes() if as_bytes else set(head[:512].tolist())
            rare = [p for p in candidates if p + self.low not in early]
            if len(rare) <= _MOST_SEARCHES:
                return [p for p in candidates if p not in rare or self._has(p)]
        seen = np.zeros(len(self.labels) + 1, bool)  # -1 marks the extra slot
        wanted = np.array(candidates, np.intp)
        step = max(PIECE, len(wanted))
        for start in range(0, len(self), step):
            seen[np.subtract(self.codes[start : start + step], self.low, dtype=np.intp)] = True
            if seen[wanted].all():
                break
        return wanted[seen[wanted]].tolist()

    def rows_with(self, positions: np.ndarray) -> int:
        """How many rows have one of the labels at `positions`."""
        codes = self.codes if isinstance(self.codes, np.ndarray) else self.codes.values()
        return int(np.isin(np.asarray(codes), positions + self.low).sum())

    def _has(self, position: int) -> bool:
        pieces = (self.codes[start : start + PIECE] for start in range(0, len(self), PIECE))
        return any((piece == position + self.low).any() for piece in pieces)


def code_dtype(size: int) -> np.dtype:
    """The narrowest type for the codes of `size` states and -1."""
    return np.min_scalar_type(-max(size, 1))


def unsigned(values: np.ndarray) -> np.ndarray:
    """View integers so that negative ones are huge, and one `max` checks both ends."""
    return values.view(f"u{values.itemsize}")
