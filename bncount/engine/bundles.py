"""Counts a key against every variable at once."""

import math
from collections.abc import Sequence

import numpy as np

from bncount.core.memory import slices_of
from bncount.engine.code_matrix import CodeMatrix
from bncount.engine.keyed_rows import KeyedRows
from bncount.kernels.cover import pack

MOST_STATES = 256  # of a variable in a bundle

# Larger products wake the threads of BLAS, which then spin on the cores that the engine needs.
_ONE_THREAD_PRODUCT = 2**18
_RUN_CELLS = 2**15  # that stay in cache
_FEW_ROWS = 2**17  # below this, a call of the kernel costs more than it saves over NumPy


def bundle_members(sizes: Sequence[int], cells: int) -> list[list[int]]:
    """Pack the variables into few bundles, each with at most `cells` codes or one variable."""
    narrow = [v for v, size in enumerate(sizes) if size <= MOST_STATES]
    cells = max([cells, *(sizes[v] for v in narrow)])
    costs = [math.log(max(size, 2), cells) for size in sizes]
    bins = pack([(v,) for v in narrow], costs, [0.0] * len(narrow))
    return [[narrow[position] for position in positions] for positions in bins]


class Bundles:
    """The rows with several variables packed into each column, which then has `cells` codes.

    One update counts a key against all the variables of a bundle. The counts come by *slot*:
    slot `s` of bundle `b` is the state `state[b, s]` of the variable `owner[b, s]`. Spare slots
    have the owner -1 and no counts.
    """

    def __init__(self, rows: CodeMatrix, members: list[list[int]]) -> None:
        shapes = [[rows.sizes[v] for v in variables] for variables in members]
        packed = [rows.keys(variables) for variables in members]
        self.cells = max((bound for _, bound in packed), default=1)
        self._weights, self._keyed = rows.weights, None
        self.codes = np.array([keys for keys, _ in packed], np.uint8)
        if len(rows) >= _FEW_ROWS and members:
            self._keyed = KeyedRows(list(self.codes), self.cells, rows.weights)
        slots = max(map(sum, shapes), default=1)
        self.owner = np.full((len(members), slots), -1)
        self.state = np.zeros_like(self.owner)
        self.in_slot = np.zeros((len(members), self.cells, slots))
        for b, shape in enumerate(shapes):
            starts, used = np.cumsum(shape) - shape, sum(shape)
            self.owner[b, :used] = np.repeat(members[b], shape)
            self.state[b, :used] = np.arange(used) - np.repeat(starts, shape)
            states = np.indices(shape).reshape(len(shape), -1)
            self.in_slot[b, np.arange(states.shape[1]), states + starts[:, None]] = 1

    def counts(self, keys: np.ndarray, bound: int, first: int = 0) -> np.ndarray:
        """Return `[bundle, key, slot]`, for the bundles from `first` on."""
        if self._keyed is None:
            return self._counts_of_few_rows(keys, bound, first)
        step = max(_ONE_THREAD_PRODUCT // self.in_slot[0].size, 1)

        def by_slot(bundle: int, table: np.ndarray) -> np.ndarray:
            if bound <= step:
                return table @ self.in_slot[bundle]
            return np.vstack(
                [table[part] @ self.in_slot[bundle] for part in slices_of(bound, step)]
            )

        return np.array(self._keyed.map_tables(keys, bound, first, by_slot))

    def _counts_of_few_rows(self, keys: np.ndarray, bound: int, first: int) -> np.ndarray:
        """Count in NumPy, which makes a search of 5,000 rows four times as fast as the kernel."""
        size = bound * self.cells
        most = max(_RUN_CELLS // max(size, len(keys)), 1)  # bundles in each call
        offsets = keys * np.intp(self.cells) + np.arange(most)[:, None] * size
        weights = None if self._weights is None else np.tile(self._weights, most)
        codes, in_slot = self.codes[first:], self.in_slot[first:]
        # With the keys outermost in memory, sums over them run along long rows.
        counts = np.empty((bound, len(codes), in_slot.shape[-1])).swapaxes(0, 1)
        for run in slices_of(len(codes), most):
            length = run.stop - run.start
            cells = (offsets[:length] + codes[run]).ravel()
            amounts = None if weights is None else weights[: len(cells)]
            tables = np.bincount(cells, amounts, length * size).astype(np.float64)
            np.matmul(tables.reshape(length, bound, -1), in_slot[run], out=counts[run])
        return counts
