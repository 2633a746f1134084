"""A column whose change of codes is put off until its one copy is made."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bncount.core.memory import scratch
from bncount.core.reindex import Move
from bncount.data.coded import PIECE, Coded, code_dtype

MISSING = -1
UNMET = -2  # in place of a code, for a label that no row has had

_MOST_STEPS = 7
_FEW_ROWS = 2**13


class Column(NamedTuple):
    """One batch of a variable. Its codes are `values + shift`, put through `lookup` if any."""

    values: Any  # a NumPy array; or a DeviceColumn, which is recoded on its device
    shift: int
    lookup: np.ndarray | None
    gaps: bool  # whether a cell may be missing

    def write(self, start: int, stop: int, out: np.ndarray) -> None:
        """Store the codes of some rows. In an unsigned `out`, -1 becomes the largest value."""
        values = self.values[start:stop]
        if self.lookup is not None and (len(self.lookup) > _MOST_STEPS or len(values) < _FEW_ROWS):
            out[:] = self.lookup.take(np.add(values, self.shift, dtype=np.intp), mode="wrap")
        elif self.lookup is not None:
            # A short lookup is a staircase, and its few SIMD passes beat one gather.
            values = values if self.shift else values.astype(np.int8, copy=False)
            levels = np.roll(self.lookup, 1) if self.gaps else self.lookup[:-1]
            levels = levels.astype(out.dtype)
            first = -self.shift - self.gaps
            result = np.full(len(values), levels[0])
            for value, rise in enumerate(np.diff(levels), first + 1):
                result += (values >= value).view(np.uint8) * rise
            out[:] = result
        else:
            out[:] = values
            if self.shift:
                out += np.array(self.shift).astype(out.dtype)  # both steps wrap alike

    def write_all(self, out: np.ndarray) -> None:
        for start in range(0, len(out), PIECE):
            self.write(start, start + PIECE, out[start : start + PIECE])


def staged(columns: Collection[Column], rows: slice, dtype: DTypeLike) -> np.ndarray:
    """The codes of some rows, as a new array of (columns, rows)."""
    codes = scratch((len(columns), rows.stop - rows.start), dtype)
    for column, out in zip(columns, codes, strict=True):
        column.write(rows.start, rows.stop, out)
    return codes


def move_codes(codes: np.ndarray, move: Move, gaps: bool) -> None:
    """Take a vector of codes to other states, in place."""
    lookup = np.append(move.positions, MISSING).astype(codes.dtype)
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
