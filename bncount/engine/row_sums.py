"""The reverse of counting: for each row, the sum of its cell in every table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Layout, spread
from bncount.core.memory import scratch
from bncount.core.parallel import core_count, parallel_map
from bncount.data.batches import Batch
from bncount.data.device.scope import computing_on, wait_for
from bncount.engine import device_rows, host_rows, schedule
from bncount.engine.task import Span, Task, cut
from bncount.kernels.blocks import gather_block
from bncount.kernels.plan import Group, Panel, plan_panels
from bncount.kernels.program import program_on

_MOST_GROUP_CELLS = 2**14  # float64 tables leave the cache sooner than counts do
_MOST_BLOCKS = 8  # in a run, so that Ctrl-C acts promptly

_Step = tuple[Task, Any]  # a panel, and its tables on the device


class _Run(NamedTuple):
    """All the panels over some rows: one core's work."""

    steps: list[_Step]
    span: Span
    block_rows: int
    sums: np.ndarray  # of the whole batch


class RowSums:
    """Keeps the fused tables of its last plan, which are slow to build for a wide network."""

    def __init__(self, layout: Layout, cells: np.ndarray, names: Sequence[Name]) -> None:
        self._layout, self._cells, self._names = layout, cells, names
        self._last: tuple[Any, list[_Step]] = None, []

    def of(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, np.ndarray, np.ndarray]]:
        """Yield each batch with its sums, and the rows with a missing cell, whose sums are NaN."""
        gaps = []
        runs = self._runs(batches, schedule.default_device())
        for span, sums, with_gaps in parallel_map(_sum_run, runs):
            gaps.append(with_gaps)
            if span.stop == span.batch.rows:
                yield span.batch, sums, np.concatenate(gaps)
                gaps = []

    def _runs(self, batches: Iterable[Batch], default: Any) -> Iterator[_Run]:
        rows = 0
        for batch in batches:
            rows += batch.rows
            device = batch.device or schedule.device_for(default, batch.rows * len(self._names))
            steps = self._steps(min(schedule.group_cells(rows), _MOST_GROUP_CELLS), device)
            sums, block_rows = np.empty(batch.rows), _block_rows(batch, steps)
            blocks = batch.rows // (block_rows * 2 * core_count())
            run_rows = block_rows * min(max(blocks, 1), _MOST_BLOCKS)
            for [span] in cut([Span(batch, 0, batch.rows)], run_rows):
                yield _Run(steps, span, block_rows, sums)

    def _steps(self, group_cells: int, device: Any) -> list[_Step]:
        layout, tuning, (planned, steps) = self._layout, schedule.tuning_for(device), self._last
        if planned != (wanted := (group_cells, device, tuning)):
            panels = plan_panels(layout, group_cells, 1, tuning)
            tables = parallel_map(_on_device(layout, self._cells, device), list(panels))
            gaps = frozenset(range(len(layout.sizes)))
            steps = [
                (Task(panel, (), [], self._names, layout.sizes, gaps, device, True), table)
                for panel, table in zip(panels, tables, strict=True)
            ]
            self._last = wanted, steps
        return steps


def _block_rows(batch: Batch, steps: list[_Step]) -> int:
    """As many rows as are one block for every panel."""
    if batch.device is not None:
        return min(device_rows.block_rows(task.panel, batch) for task, _ in steps)
    tile = steps[0][0].panel.tuning.tile
    most = min(host_rows.block_rows(task.panel) for task, _ in steps)
    return min(most, -(-batch.rows // (core_count() * tile)) * tile)


def _sum_run(run: _Run) -> tuple[Span, np.ndarray, np.ndarray]:
    steps, span, block_rows, out = run
    device, on_host = steps[0][0].device, span.batch.device is None
    # All blocks and panels use the same buffers. The sums may have the shape and type of the
    # weights, so they need a cache of their own.
    allocate, for_sums = cache(scratch), cache(scratch)
    blocks = partial(host_rows.blocks, allocate=allocate) if on_host else device_rows.blocks
    with computing_on(device):
        for [part] in cut([span], block_rows):
            sums: Any = None
            for task, tables in steps:
                [(codes, weights, tiles, tile, first)] = blocks(replace(task, spans=[part]))
                program, shape = program_on(task.panel, device)
                if sums is None and device.platform != "cpu":
                    sums = jnp.zeros(len(weights), np.float64)
                elif sums is None:
                    # JAX copies the whole buffer, which would outweigh the work on a few rows.
                    length = tile if span.batch.rows <= tile else len(weights)
                    sums = for_sums((length,), np.float64)
                    sums[: tiles * tile] = 0
                sums = gather_block(
                    sums, codes, weights, tables, program, np.uint32(tiles), tile=tile, shape=shape
                )
                wait_for(sums)
            if device.platform == "gpu":  # this memory is pooled, where fresh pages are slow
                sums = jax.device_put(sums, sums.sharding.with_memory_kind("pinned_host"))
            out[part.start : part.stop] = np.asarray(sums)[first : first + part.stop - part.start]
    may_have_gaps = any(column.gaps for column in span.batch.columns)
    is_gap = np.isnan(out[span.start : span.stop if may_have_gaps else span.start])
    return span, out, span.start + is_gap.nonzero()[0]


def _on_device(layout: Layout, cells: np.ndarray, device: Any) -> Callable[[Panel], Any]:
    def fused_tables(panel: Panel) -> Any:
        tables = scratch((panel.cells,), np.float64)
        for group in panel.groups:
            tables[group.extent].reshape(group.shape)[...] = _fused(group, layout, cells)
        with computing_on(device):
            return jax.device_put(tables)  # naming the device would make a second panel compile

    return fused_tables


def _fused(group: Group, layout: Layout, cells: np.ndarray) -> np.ndarray:
    """Add the members' tables, starting with those that span the fewest of the group's axes."""
    total: Any = 0.0
    axes = len(group.shape) - sum(member.peeled for member in group.members)
    for member in reversed(group.members):
        total = total + spread(layout.table(cells, member.family), member.axes, axes)
        axes += member.peeled
    return total
