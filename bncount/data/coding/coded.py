"""A column as integer codes: first with its own labels, and then on its way to shared codes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bncount.core.labels import Label
from bncount.core.labels.spelling import Dialect
from bncount.core.memory import scratch
from bncount.core.reindex import Move

PIECE = 2**17  # rows that stay in cache between two NumPy passes
MISSING = -1
UNMET = -2  # in place of a code, for a label that no row has had
SHORT_RANGE = 256  # of labels, which Python may look at one by one

_HEAD = 4096
_MOST_SEARCHES = 8
_WORD_BYTES = 8
_FEW_ROWS = 2**13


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
        if len(self.labels) <= SHORT_RANGE:
            # Most labels show in the first rows, and a search for a rare one runs at SIMD speed.
            head = self.codes[:_HEAD]  # `in` on bytes is memchr
            as_bytes = head.itemsize == 1 and 0 <= self.low <= 255 - len(self.labels)
            early = head.tobytes() if as_bytes else set(head[:512].tolist())
            rare = [p for p in candidates if p + self.low not in early]
            if len(rare) <= _MOST_SEARCHES:
                return [p for p in candidates if p not in rare or self._has(p)]
        return self._marked(np.array(candidates, np.intp)).tolist()

    def used_among(self, positions: np.ndarray) -> np.ndarray:
        """The same from and to an array, which spares a long list."""
        if len(self.labels) > SHORT_RANGE and isinstance(self.codes, np.ndarray):
            return self._marked(positions)
        return np.array(self.used(positions.tolist()), np.intp)

    def by_row(self, numbers: np.ndarray) -> np.ndarray:
        """Each row's number, given each label's. A missing cell gets NaN."""
        return np.append(numbers, np.nan).take(np.subtract(self.codes, self.low, dtype=np.intp))

    def rows_with(self, positions: np.ndarray) -> int:
        """How many rows have one of the labels at `positions`."""
        codes = self.codes if isinstance(self.codes, np.ndarray) else self.codes.values()
        return int(np.isin(np.asarray(codes), positions + self.low).sum())

    def _marked(self, wanted: np.ndarray) -> np.ndarray:
        seen = np.zeros(len(self.labels) + 1, bool)  # -1 marks the extra slot
        step = max(PIECE, len(wanted))
        for start in range(0, len(self), step):
            seen[np.subtract(self.codes[start : start + step], self.low, dtype=np.intp)] = True
            if seen[wanted].all():
                break
        return wanted[seen[wanted]]

    def _has(self, position: int) -> bool:
        pieces = (self.codes[start : start + PIECE] for start in range(0, len(self), PIECE))
        return any((piece == position + self.low).any() for piece in pieces)


def code_dtype(size: int) -> np.dtype:
    """The narrowest type for the codes of `size` states and -1."""
    return np.min_scalar_type(-max(size, 1))


def unsigned(values: np.ndarray) -> np.ndarray:
    """View integers so that negative ones are huge, and one `max` checks both ends."""
    return values.view(f"u{values.itemsize}")


class Column(NamedTuple):
    """One batch of a variable. Its codes are `values + shift`, put through `lookup` if any."""

    values: Any  # a NumPy array; or a DeviceColumn, which is recoded on its device
    shift: int
    lookup: np.ndarray | None
    gaps: bool  # whether a cell may be missing

    def write(self, start: int, stop: int, out: np.ndarray) -> None:
        """Store the codes of some rows. In an unsigned `out`, -1 becomes the largest value."""
        values = self.values[start:stop]
        lookup = self.lookup
        if lookup is not None and (len(values) < _FEW_ROWS or not _fits_a_word(lookup)):
            out[:] = lookup.take(np.add(values, self.shift, dtype=np.intp), mode="wrap")
        elif lookup is not None:
            # A short lookup fits in one integer, and shifting that is faster than a gather.
            entries = (np.roll(lookup, 1) if self.gaps else lookup[:-1]).astype(np.int8).tobytes()
            word = (np.uint32 if len(entries) <= 4 else np.uint64)(
                int.from_bytes(entries, "little")
            )
            bits = out.view(np.uint8) if out.itemsize == 1 else np.empty(len(values), np.uint8)
            np.multiply(values, 8, out=bits, casting="unsafe")
            if first := self.shift + self.gaps:
                bits += 8 * first % 256  # both steps wrap alike
            np.right_shift(word, bits, out=bits, casting="unsafe")
            if out.itemsize > 1:
                out[:] = bits.view(np.int8)
        else:
            out[:] = values
            if self.shift:
                out += np.array(self.shift).astype(out.dtype)  # both steps wrap alike

    def write_all(self, out: np.ndarray) -> None:
        for start in range(0, len(out), PIECE):
            self.write(start, start + PIECE, out[start : start + PIECE])


def _fits_a_word(lookup: np.ndarray) -> bool:
    return len(lookup) <= _WORD_BYTES and max(lookup.tolist()) < 2**7


def staged(columns: Collection[Column], rows: slice, dtype: DTypeLike) -> np.ndarray:
    """The codes of some rows, as a new array of (columns, rows)."""
    codes = scratch((len(columns), rows.stop - rows.start), dtype)
    for column, out in zip(columns, codes, strict=True):
        column.write(rows.start, rows.stop, out)
    return codes


def move_codes(codes: np.ndarray, move: Move, gaps: bool) -> None:
    """Take a vector of codes to other states, in place."""
    lookup = np.append(move.positions, [MISSING]).astype(codes.dtype)
    Column(codes, 0, lookup, gaps).write_all(codes)


def recoded(coded: Coded, codes: np.ndarray, size: int) -> Column:
    """The cheapest way to give label `i` of `coded` the code `codes[i]`, one of `size`."""
    met = (codes != UNMET).nonzero()[0]
    any_missing = MISSING in codes
    shifts = codes[met] - met
    gaps = coded.gaps or any_missing
    if len(met) and not any_missing and (shifts == (0 if gaps else shifts[0])).all():
        return Column(coded.codes, int(shifts[0]) - coded.low, None, gaps)
    lookup = np.concatenate([codes, [MISSING]]).astype(code_dtype(size))
    return Column(coded.codes, -coded.low, lookup, gaps)
