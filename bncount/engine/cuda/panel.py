"""Runs a task on the shared-memory histogram, on an NVIDIA GPU with CuPy."""

import math
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bncount.data.batches import Batch
from bncount.data.device.scope import computing_on
from bncount.engine import device_rows, host_rows
from bncount.engine.cuda import launch
from bncount.engine.cuda.launch import Card, CardRows
from bncount.engine.sum_out import SMALL_TABLE
from bncount.engine.task import Block, Task
from bncount.kernels.plan import ACCELERATOR, Tuning

# Each running task holds a block, in pinned memory or on the card, and more would be no faster.
_running = threading.Semaphore(8)


def tuning_for(device: Any, sizes: tuple[int, ...], batch: Batch) -> Tuning | None:
    """None where the histogram cannot run."""
    card = launch.card_of(device)
    if card is None:
        return None
    cell_bytes = 4 if batch.weights is None else 8
    if batch.device is None:  # the host sets the pace, so spare it calls
        fast_cells = card.shared_bytes // cell_bytes
        return ACCELERATOR._replace(
            block_cells=2**26, group_cells=SMALL_TABLE, fast_cells=fast_cells
        )
    width = min(len(sizes), card.widest_row)
    return ACCELERATOR._replace(
        panel_columns=card.widest_row,
        panel_groups=card.widest_row,  # which leaves room for the plan
        fast_cells=(card.shared_bytes - max(card.small_tile, 128 * width) - 24 * width)
        // cell_bytes,
    )


def count_groups(task: Task) -> np.ndarray:
    import cupy

    card, panel = launch.card_of(task.device), task.panel
    assert card is not None
    with _running, cupy.cuda.Device(task.device.local_hardware_id), computing_on(task.device):
        totals = cupy.zeros((panel.copies, panel.used), np.float64 if task.weighted else np.int32)
        if task.spans[0].batch.device is None:
            runs = _uploaded(task)
        else:
            runs = _in_place(task, card) or _staged(task)
        for rows in runs:
            launch.add_rows(totals, rows, panel, task.device, card)
        return totals.sum(axis=0, dtype=totals.dtype).get()


def _in_place(task: Task, card: Card) -> Iterator[CardRows] | None:
    """The caller's own array, if it lies row by row and needs no recoding."""
    [(batch, start, stop)] = task.spans
    variables, keep = task.panel.variables, batch.keep
    columns = [batch.columns[v] for v in variables]
    array, first = columns[0].values.array, columns[0].values.start + start
    width = math.prod(array.shape[1:]) * array.dtype.itemsize
    if (
        (task.weighted if keep is not None else not task.gaps.isdisjoint(variables))
        or any(c.values.array is not array or c.lookup is not None for c in columns)
        or any(
            c.shift and not task.sizes[v] - 256 <= c.shift < 0
            for c, v in zip(columns, variables, strict=True)
        )
        or array.dtype.kind not in "iub"
        or not array.dtype.itemsize < width <= card.widest_row
        or array.format.layout.major_to_minor[0] != 0
        or _address(array) % 8
    ):
        return None
    weights = batch.weights if keep is None else keep
    rows = CardRows(
        _address(array) + first * width,
        stop - start,
        width,
        array.dtype.itemsize,
        tuple(column.values.position for column in columns),
        tuple(column.shift for column in columns),
        0 if weights is None else _address(weights) + start * weights.dtype.itemsize,
    )
    return iter([rows])


def _staged(task: Task) -> Iterator[CardRows]:
    for block in device_rows.blocks(task):
        yield _rows_of(task, block, _address(block.codes), _address(block.weights))


def _uploaded(task: Task) -> Iterator[CardRows]:
    """Blocks are staged in pinned memory, which the card reads without a second copy."""
    import cupy
    import cupyx

    for block in host_rows.blocks(task, cupyx.empty_pinned):
        rows = block.tiles * block.tile
        parts = block.codes[: rows * len(task.panel.variables)], block.weights[:rows]
        codes, weights = (cupy.asarray(part) for part in parts)
        yield _rows_of(task, block, codes.data.ptr, weights.data.ptr)


def _rows_of(task: Task, block: Block, codes: int, weights: int) -> CardRows:
    rows, columns, size = block.tiles * block.tile, len(task.panel.variables), block.codes.itemsize
    positions = tuple(range(0, columns * rows, rows))
    return CardRows(codes, rows, size, size, positions, (0,) * columns, weights)


def _address(array: jax.Array) -> int:
    return array.block_until_ready().unsafe_buffer_pointer()
