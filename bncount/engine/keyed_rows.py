"""Columns that are staged once, and then counted against one key after another."""

from typing import Any

import jax
import numpy as np

from bncount.core.memory import scratch
from bncount.data.device.columns import host_device
from bncount.data.device.scope import computing_on
from bncount.engine.code_matrix import CodeMatrix
from bncount.kernels.keyed import TILE, count_keyed
from bncount.kernels.plan import padded_size

MOST_KEYS = 2**16


def table_cells(used: int) -> int:
    """The size of the kernel's table. Each size compiles anew, so there are few."""
    return next(4**power for power in range(8, 13) if 4**power >= used)


def in_tiles(rows: CodeMatrix, columns: int, dtype: Any, tile: int) -> tuple[np.ndarray, ...]:
    """A `[column, row]` view for the caller to fill, and the codes and weights for a kernel."""
    length = -(-len(rows) // tile) * tile
    # Arrays of similar sizes share a compilation, and memory that is never touched is free.
    codes = scratch((padded_size(columns * length, 2**24),), dtype)
    # Where most rows fall in one cell, each sum waits for the last. Integers halve that wait.
    kind = np.int32 if rows.has_whole_weights else np.float64
    weights = scratch((padded_size(length, 2**20),), kind)
    weights[: len(rows)] = 1 if rows.weights is None else rows.weights
    weights[len(rows) : length] = 0  # so the codes and keys that pad the last tile may be anything
    return codes[: columns * length].reshape(-1, length)[:, : len(rows)], codes, weights


class FewKeyedRows:
    """Counts in NumPy, which spares a search of milliseconds the kernel's compilation.

    Column `c` has the codes `starts[c]` to `starts[c + 1]`, and at most 256. The caller fills
    `codes`, in which each column counts from 0.
    """

    dtype: Any = np.float64  # of the tables

    def __init__(self, rows: CodeMatrix, starts: np.ndarray) -> None:
        self.codes = np.empty((len(starts) - 1, len(rows)), np.uint8)
        self._starts, self._weights = starts, rows.weights

    def staged(self, keys: np.ndarray) -> Any:
        return keys.astype(np.uint16, copy=False)

    def table(self, keys: Any, bound: int, columns: slice, rows: slice) -> np.ndarray:
        """Return `[code, key]` for some columns and rows. `keys` comes from `staged`."""
        starts = self._starts[columns.start : columns.stop + 1] - self._starts[columns.start]
        table = np.zeros(int(starts[-1]) * bound)
        firsts = starts[:-1, None].astype(np.min_scalar_type(len(table)))
        cells = self.codes[columns, rows] + firsts
        cells *= bound
        cells += keys[rows]
        weights = 1.0 if self._weights is None else np.tile(self._weights[rows], len(cells))
        np.add.at(table, cells.ravel(), weights)
        return table.reshape(-1, bound)


class KeyedRows:
    """The same, by a kernel, for runs of rows that start at a whole tile.

    `count_families` could do this too, but it plans and stages the columns anew for each key, so
    a climb on many rows would take 1.4 to 1.9 times as long.
    """

    def __init__(self, rows: CodeMatrix, starts: np.ndarray) -> None:
        self._rows, self._tiles, self._starts = len(rows), -(-len(rows) // TILE), starts.tolist()
        self.codes, codes, weights = in_tiles(rows, len(starts) - 1, np.uint8, TILE)
        self.dtype, self._length = weights.dtype, len(weights)
        self._arrays = codes, weights, np.resize(starts, padded_size(len(starts), 2**10))
        self._lent: Any = None

    def staged(self, keys: np.ndarray) -> Any:
        if self._lent is None:  # by now `codes` is filled
            with computing_on(host_device()):
                self._lent = jax.device_put(self._arrays)
        padded = scratch((self._length,), np.uint16)
        padded[: self._rows] = keys
        return padded

    def table(self, keys: Any, bound: int, columns: slice, rows: slice) -> np.ndarray:
        used = (self._starts[columns.stop] - self._starts[columns.start]) * bound
        tiles = rows.start // TILE, -(-rows.stop // TILE), self._tiles
        numbers = np.array([bound, columns.start, columns.stop, *tiles], np.int64)
        with computing_on(host_device()):
            table = count_keyed(keys, *self._lent, numbers, cells=table_cells(used))
        return np.asarray(table)[:used].reshape(-1, bound)
