"""Rows that are staged once, and then counted into thousands of small tables.

`count_families` runs the same kernel. But it plans each family in Python, which on 5,000 to 20,000
rows takes 15 times as long as counting it.
"""

import jax
import numpy as np
from numpy.typing import ArrayLike

from bncount.core.memory import scratch, scratch_zeros
from bncount.core.packing import runs_within
from bncount.data.device.columns import host_device
from bncount.data.device.scope import computing_on
from bncount.engine.code_matrix import CodeMatrix
from bncount.kernels.blocks import add_block
from bncount.kernels.plan import GROUP_WIDTH, PAGE_CELLS, padded_size
from bncount.kernels.program import AXES_PER_PASS, KernelShape, Program

MOST_SETS, MOST_CELLS = 2**10, 2**17  # in one call

_LANES = 4  # on skewed rows they double the speed, and on others they cost nothing
MOST_SET_CELLS = PAGE_CELLS // _LANES
_MOST_PAGES = 2 * MOST_CELLS // MOST_SET_CELLS  # any two in a row are over half full
_TILE = 2**10  # short, since the rows that pad the last one are counted for every set
_SHAPE = KernelShape("uint16", MOST_SET_CELLS, _LANES, 1, 1, None)


class SetTables:
    def __init__(self, rows: CodeMatrix) -> None:
        self._tiles = -(-len(rows) // _TILE)
        self._dtype = np.int32 if rows.has_whole_weights else np.float64
        # Arrays of similar sizes share a compilation, and memory that is never touched is free.
        length = self._tiles * _TILE
        used = len(rows.codes) * length
        codes = scratch((padded_size(used, 2**24),), rows.codes.dtype)
        codes[:used].reshape(-1, length)[:, : len(rows)] = rows.codes
        # Rows that pad the last tile weigh nothing, so their codes may be anything.
        weights = scratch((padded_size(length, 2**20),), self._dtype)
        weights[: len(rows)] = 1 if rows.weights is None else rows.weights
        weights[len(rows) : length] = 0
        with computing_on(host_device()):
            self._lent = jax.device_put((codes, weights))

    def count(self, sets: np.ndarray, strides: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The tables, end to end. Each set is a row of variables, and ends in any number of -1."""
        length, width = len(sets), min(sets.shape[1], GROUP_WIDTH)
        is_used = sets[:, :width] >= 0
        terms = np.zeros((2, length, GROUP_WIDTH), np.uint32)
        terms[:, :, :width] = sets[:, :width] * is_used, strides[:, :width] * is_used * _LANES
        offsets, pages = cells.cumsum() - cells, runs_within(cells, MOST_SET_CELLS)
        axes = np.concatenate(terms.reshape(2, length, -1, AXES_PER_PASS), axis=2)
        program = Program(
            steps=None,
            offsets=_padded(offsets, MOST_SETS),
            axes=_padded(axes, MOST_SETS),
            passes=_padded(-(-is_used.sum(axis=1) // AXES_PER_PASS), MOST_SETS),
            pages=_padded([[offsets[p.start], p.start, p.stop] for p in pages], _MOST_PAGES),
            page_count=np.uint32(len(pages)),
        )
        totals = scratch_zeros(MOST_CELLS + MOST_SET_CELLS, self._dtype)
        with computing_on(host_device()):
            tiles = np.uint32(self._tiles)
            totals = add_block(totals, *self._lent, program, tiles, tile=_TILE, shape=_SHAPE)
            return np.asarray(totals)[: cells.sum()]


def _padded(values: ArrayLike, length: int) -> np.ndarray:
    values = np.asarray(values)
    padded = np.zeros((length, *values.shape[1:]), np.uint32)
    padded[: len(values)] = values
    return padded
