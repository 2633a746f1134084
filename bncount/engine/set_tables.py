"""Rows that are staged once, and then counted into thousands of small tables.

`count_families` runs the same kernel. But it plans each family in Python, which on 5,000 to 20,000
rows takes 15 times as long as counting it.
"""

import jax
import numpy as np
from numpy.typing import ArrayLike

from bncount.core.memory import scratch_zeros
from bncount.core.packing import runs_within
from bncount.data.device.columns import host_device
from bncount.data.device.scope import computing_on
from bncount.engine.code_matrix import CodeMatrix
from bncount.engine.keyed_rows import in_tiles
from bncount.kernels.blocks import add_block
from bncount.kernels.plan import GROUP_WIDTH, PAGE_CELLS
from bncount.kernels.program import AXES_PER_PASS, KernelShape, Program

MOST_SETS, MOST_CELLS = 2**10, 2**17  # in one call

_LANES = 4  # on skewed rows they double the speed, and on others they cost nothing
MOST_SET_CELLS = PAGE_CELLS // _LANES
_MOST_PAGES = 2 * MOST_CELLS // MOST_SET_CELLS  # any two in a row are over half full
_TILE = 2**10  # short, since the rows that pad the last one are counted for every set
_SHAPE = KernelShape("uint16", MOST_SET_CELLS, _LANES, 1, 1, None)


class SetTables:
    def __init__(self, rows: CodeMatrix) -> None:
        view, codes, weights = in_tiles(rows, len(rows.codes), rows.codes.dtype, _TILE)
        view[...] = rows.codes
        self._tiles, self._dtype = -(-len(rows) // _TILE), weights.dtype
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
