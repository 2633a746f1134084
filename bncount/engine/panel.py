"""Runs one task: feeds its blocks to the kernel, and sums the families out of the groups."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from bncount.core.memory import scratch
from bncount.data.device.scope import computing_on, wait_for
from bncount.engine.schedule import rows_module
from bncount.engine.sum_out import family_tables
from bncount.engine.task import Task
from bncount.kernels.blocks import add_block, sum_copies
from bncount.kernels.plan import Member, Panel
from bncount.kernels.program import program_on

_LARGE_CELLS = 2**22
_CELLS_PER_FEW_ROW = 64


def count_groups(task: Task) -> tuple[Task, np.ndarray | None]:
    """The cells of the panel's groups. None for few rows, which `tables_of` counts by itself."""
    if task.panel.used >= max(_LARGE_CELLS, _CELLS_PER_FEW_ROW * task.rows):
        return task, None
    if task.panel.tuning.fast_cells:
        from bncount.engine.cuda import panel

        return task, panel.count_groups(task)
    return task, _count_groups(task)


def tables_of(counted: tuple[Task, np.ndarray | None]) -> list[tuple[int, np.ndarray]]:
    """Return the table of each family in the panel, with the family's position."""
    task, cells = counted
    tables = _count_few_rows(task) if cells is None else family_tables(task.panel, cells)
    if not task.gaps:
        return [(task.families[member.family], table) for member, table in tables]
    return [  # without the spare states
        (task.families[member.family], table[tuple(slice(task.sizes[v]) for v in member.variables)])
        for member, table in tables
    ]


@np.errstate(over="ignore")  # Counts refuses an infinite sum
def _count_few_rows(task: Task) -> list[tuple[Member, np.ndarray]]:
    """Add straight into each family's table, where the kernel would fill and copy a second one."""
    panel, dtype = task.panel, np.float64 if task.weighted else np.int64
    sizes = {v: n for g in panel.groups for v, n in zip(g.variables, g.shape, strict=True)}
    members = [member for group in panel.groups for member in group.members]
    tables = [(member, np.zeros([sizes[v] for v in member.variables], dtype)) for member in members]
    with computing_on(task.device):
        for codes, weights, tiles, tile, _ in rows_module(task.spans[0].batch).blocks(task):
            rows = np.flatnonzero(np.asarray(weights)[: tiles * tile])
            block = np.asarray(codes)[: len(panel.variables) * tiles * tile]
            columns = dict(
                zip(panel.variables, block.reshape(-1, tiles * tile)[:, rows], strict=True)
            )
            added = np.asarray(weights)[rows].astype(dtype)
            for member, table in tables:
                cells = np.ravel_multi_index([columns[v] for v in member.variables], table.shape)
                np.add.at(table.reshape(-1), cells, added)
    return tables


def _count_groups(task: Task) -> np.ndarray:
    panel, batch = task.panel, task.spans[0].batch
    # Rows on a device may be 64-bit, and may number more than 32 bits can address.
    with computing_on(task.device, x64=task.weighted or batch.device is not None):
        totals = _zeros(panel, np.float64 if task.weighted else np.int32)
        program, shape = program_on(panel, task.device)
        for codes, weights, tiles, tile, _ in rows_module(batch).blocks(task):
            totals = add_block(
                totals, codes, weights, program, np.uint32(tiles), tile=tile, shape=shape
            )
            # Other threads stage and upload meanwhile. Waiting also bounds the device's memory.
            wait_for(totals)
        return np.asarray(totals if panel.copies == 1 else sum_copies(totals, panel.copies))


def _zeros(panel: Panel, dtype: type) -> Any:
    if panel.copies > 1:
        return jnp.zeros(panel.copies * panel.cells, dtype)
    # This needs no compilation. Unaligned, it would be copied in a queue that all threads share.
    zeros = scratch((panel.cells,), dtype)
    zeros[: panel.used] = 0
    return zeros
