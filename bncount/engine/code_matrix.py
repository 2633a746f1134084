"""Complete rows in memory, and the settings that occur in them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bncount.core.layout import Family
from bncount.core.limits import MOST_AXES
from bncount.core.memory import slices_of
from bncount.core.packing import runs_within
from bncount.core.parallel import parallel_map
from bncount.core.reindex import Moves
from bncount.data.batches import Batch
from bncount.data.coding.coded import Column, move_codes
from bncount.engine.totals import count_families

MOST_BYTES = 2**31  # of the rows, or of the table of all pairs, that a search holds

_TABLE_CELLS = 2**18  # up to which one table of all variables beats sorting the rows
_LONG_ROWS = 2**17
_TASK_CELLS = 2**19
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


@dataclass(frozen=True)
class CodeMatrix:
    codes: np.ndarray  # (variables, rows), unsigned and in range
    sizes: tuple[int, ...]
    weights: np.ndarray | None  # positive float64

    def __len__(self) -> int:
        return self.codes.shape[1]

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + (0 if self.weights is None else self.weights.nbytes)

    @property
    def is_long(self) -> bool:
        """Whether a few NumPy calls on a column are worth a thread."""
        return len(self) >= _LONG_ROWS

    @cached_property
    def has_whole_weights(self) -> bool:
        """Whether every count is exact in 32 bits."""
        own = self.weights
        return own is None or bool(own.sum() < 2**31 and (own == own.round()).all())

    def cells(self, variables: Iterable[int]) -> int:
        return math.prod(map(self.sizes.__getitem__, variables))

    def take(self, positions: np.ndarray) -> "CodeMatrix":
        codes = np.empty((len(self.codes), len(positions)), self.codes.dtype)

        def fill(run: slice) -> None:
            self.codes[run].take(positions, 1, codes[run], "clip")  # "raise" would copy `out`

        runs = slices_of(len(codes), max(_TASK_CELLS // max(len(positions), 1), 1))
        list(parallel_map(fill, list(runs)))
        weights = None if self.weights is None else self.weights.take(positions)
        return CodeMatrix(codes, self.sizes, weights)

    def of(self, variables: Sequence[int]) -> "CodeMatrix":
        sizes = tuple(self.sizes[v] for v in variables)
        return CodeMatrix(self.codes[list(variables)], sizes, self.weights)

    def moved(self, moves: Moves) -> "CodeMatrix":
        """Give the rows their final codes, in place."""
        sizes = [size if m is None else m.size for size, m in zip(self.sizes, moves, strict=True)]
        wider = np.promote_types(self.codes.dtype, np.min_scalar_type(max(sizes)))
        codes = self.codes.astype(wider, copy=False)
        for column, move in zip(codes, moves, strict=True):
            if move is not None:
                move_codes(column, move, gaps=False)
        return CodeMatrix(codes, tuple(sizes), self.weights)

    def keys(self, variables: Sequence[int]) -> tuple[np.ndarray, int]:
        """Number each row's setting of `variables`, and give a bound on those numbers.

        They are the mixed-radix index, for as long as that fits in 63 bits.
        """
        if not variables:
            return np.zeros(len(self), np.uint8), 1
        dtype = np.min_scalar_type(min(self.cells(variables), 2**63))
        keys, bound = self.codes[variables[0]].astype(dtype), self.sizes[variables[0]]
        for v in variables[1:]:
            if bound * self.sizes[v] >= 2**63:
                seen, numbers = np.unique(keys, return_inverse=True)
                keys, bound = numbers.astype(np.uint64), len(seen)
            bound *= self.sizes[v]
            keys *= self.sizes[v]
            keys += self.codes[v]
        return keys, bound

    def margin(self, variable: int) -> np.ndarray:
        """The count of each of its states."""
        return np.bincount(self.codes[variable], self.weights, self.sizes[variable])

    def tally(self, keys: np.ndarray, bound: int) -> np.ndarray:
        """The count of each key that occurs.

        Unlike the other counters it needs no table, so `bound` may be far past any memory.
        """
        if bound > 4 * len(self) + 1024:
            if self.weights is None:
                return np.unique(keys, return_counts=True)[1]
            keys = np.unique(keys, return_inverse=True)[1]
        counts = np.bincount(keys.astype(np.intp), self.weights)
        return counts[counts > 0]

    def observed(self, family: Family) -> tuple[np.ndarray, np.ndarray, int, int]:
        """What a score needs of `(*parents, child)`, without its table.

        That is the counts of the cells and of the parent settings that occur, and the numbers of
        all settings and of the child's states.
        """
        keys, bound = self.keys(family)
        states = self.sizes[family[-1]]
        cells, settings = self.tally(keys, bound), self.tally(keys // states, bound // states)
        return cells, settings, self.cells(family[:-1]), states

    def tables(self, families: Iterable[Family]) -> list[np.ndarray]:
        if not len(self):
            return [np.zeros([self.sizes[v] for v in family]) for family in families]
        columns = [Column(codes, 0, None, False) for codes in self.codes]
        batch = Batch(len(self), columns, self.sizes, self.weights, None, None)
        return count_families([batch], tuple(families), range(len(columns)))


def renumbered(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys that occur, and the position of each key among them."""
    if bound > 4 * len(keys) + 2**12:
        seen, positions = np.unique(keys, return_inverse=True)
        return seen.astype(np.intp), positions
    keys = keys.astype(np.intp, copy=False)
    seen = np.bincount(keys).nonzero()[0]
    positions = np.empty(bound, np.min_scalar_type(len(seen)))
    positions[seen] = np.arange(len(seen))
    return seen, positions.take(keys)


def rows_of(table: np.ndarray) -> CodeMatrix:
    """A weighted row for each cell that has a count."""
    cells = np.nonzero(table)
    codes = np.array(cells, np.min_scalar_type(max(table.shape)))
    return CodeMatrix(codes, table.shape, table[cells].astype(np.float64))


def joined(parts: Sequence[CodeMatrix]) -> CodeMatrix:
    if len(parts) == 1:
        return parts[0]
    sizes = tuple(map(max, *(part.sizes for part in parts)))
    codes = np.concatenate([part.codes for part in parts], axis=1)
    if all(part.weights is None for part in parts):
        return CodeMatrix(codes, sizes, None)
    weights = [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
    return CodeMatrix(codes, sizes, np.concatenate(weights))


def collapsed(rows: CodeMatrix) -> CodeMatrix:
    """Turn repeated rows into weights, if that saves a third of them."""
    is_narrow = len(rows.sizes) < MOST_AXES and math.prod(rows.sizes) <= _TABLE_CELLS
    if is_narrow and len(rows) >= 4 * _TABLE_CELLS:
        return rows_of(*rows.tables([tuple(range(len(rows.sizes)))]))
    runs = runs_within(np.log(rows.sizes), math.log(2**16 - 1))
    variables = [range(run.start, run.stop) for run in runs]
    words = [word for word, _ in parallel_map(rows.keys, variables, rows.is_long)]
    # With its position in the low bits of a row's hash, a plain sort does the work of the far
    # slower argsort. A collision only leaves some repeats apart.
    hashes = np.zeros(len(rows), np.uint64)
    for word in words:
        hashes += word
        hashes *= _MIXER
    low = np.uint64((1 << len(rows).bit_length()) - 1)
    hashes &= ~low
    hashes |= np.arange(len(rows), dtype=np.uint64)
    hashes.sort()
    is_first = np.append(True, (hashes[1:] ^ hashes[:-1]) > low)
    if 3 * np.count_nonzero(is_first) > 2 * len(rows):
        return rows
    order = (hashes & low).view(np.int64)

    def differs(word: np.ndarray) -> np.ndarray:
        in_order = word.take(order)
        return in_order[1:] != in_order[:-1]

    for marked in parallel_map(differs, words, rows.is_long):
        is_first[1:] |= marked
    starts = np.flatnonzero(is_first)
    if rows.weights is None:
        weights = np.diff(starts, append=len(rows)).astype(np.float64)
    else:
        weights = np.add.reduceat(rows.weights.take(order), starts)
    # In the order of the data, the gather reads memory forwards.
    by_row = np.zeros(len(rows))
    by_row[order.take(starts)] = weights
    return replace(rows, weights=by_row).take(np.flatnonzero(by_row > 0))


class Store:
    """Gathers rows, in memory that grows only with the distinct ones."""

    def __init__(self) -> None:
        self.parts: list[CodeMatrix] = []
        self.nbytes = 0  # when repeats were last collapsed

    def add(self, rows: CodeMatrix) -> None:
        self.parts.append(rows)
        if sum(part.nbytes for part in self.parts) > min(2 * self.nbytes, self.nbytes + 2**29):
            self.parts = [joined(self.parts)]
            self.parts = [collapsed(self.parts[0])]
            self.nbytes = self.parts[0].nbytes

    def move(self, moves: Moves) -> None:
        self.parts = [part.moved(moves) for part in self.parts]
