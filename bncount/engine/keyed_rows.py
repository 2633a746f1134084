"""Columns that are staged once, and then counted against one key after another.

`count_families` would plan and stage them anew for each key, which takes longer than counting.
"""

from collections.abc import Callable
from functools import reduce
from itertools import islice, product

import numpy as np

from bncount.core.memory import scratch
from bncount.core.parallel import parallel_map
from bncount.data.device.columns import host_device
from bncount.data.device.scope import computing_on
from bncount.kernels.keyed import TILE, count_keyed

MOST_KEYS = 2**16

_BLOCK = 2**20  # rows in each call. Sums do not depend on the cores, since this does not.


class KeyedRows:
    """Each of `columns` has codes below `size`, which is at most 256."""

    def __init__(self, columns: list[np.ndarray], size: int, weights: np.ndarray | None) -> None:
        self._count, self._size, self._rows = len(columns), size, len(columns[0])
        self._padded = self._rows + -self._rows % TILE
        self._codes = self._staged(columns, np.uint8)
        self._keys = self._staged([0], np.uint16)
        self._padded_weights = self._staged([1 if weights is None else weights], np.float64)

    def _staged(self, columns: list, dtype: type) -> np.ndarray:
        """End to end, with room for a whole block to start at any tile. Padding weighs nothing."""
        flat = scratch((len(columns) * self._padded + _BLOCK,), dtype)
        for out, column in zip(flat[:-_BLOCK].reshape(len(columns), -1), columns, strict=True):
            out[: self._rows], out[self._rows :] = column, 0
        return flat

    def map_tables(
        self,
        keys: np.ndarray,
        bound: int,
        first: int,
        finish: Callable[[int, np.ndarray], np.ndarray],
    ) -> list[np.ndarray]:
        """Give `finish(position, table[key, code])` for each column from `first` on.

        `finish` must be linear, since it is applied to each block and the results are added.
        """
        chosen, used = range(first, self._count), bound * self._size
        self._keys[: self._rows] = keys
        cells = next(4**power for power in range(8, 13) if 4**power >= used)  # each compiles anew

        def count(job: tuple[int, int]) -> np.ndarray:
            column, start = job
            with computing_on(host_device()):
                table = count_keyed(
                    self._keys[start:][:_BLOCK],
                    self._codes[column * self._padded + start :][:_BLOCK],
                    self._padded_weights[start:][:_BLOCK],
                    np.uint32(self._size),
                    np.uint32(min(self._padded - start, _BLOCK) // TILE),
                    cells=cells,
                )
            return finish(column, np.asarray(table)[:used].reshape(bound, -1))

        starts = range(0, self._rows, _BLOCK)
        counted = parallel_map(count, product(chosen, starts))
        return [reduce(np.add, islice(counted, len(starts))) for _ in chosen]
