"""The reverse of counting: for each row, the sum of its cell in every table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Layout, spread
from bncount.core.memory import scratch
from bncount.core.parallel import core_count, parallel_map
from bncount.data.batches import Batch
from bncount.data.device.scope import computing_on
from bncount.engine import device_rows, host_rows, schedule
from bncount.engine.task import Span, Task, cut
from bncount.kernels.blocks import gather_block
from bncount.kernels.plan import Group, Panel, plan_panels
from bncount.kernels.program import program_on

_MOST_GROUP_CELLS = 2**14  # float64 tables leave the cache sooner than counts do

_Step = tuple[Task, Any]  # a panel over some rows, and its tables on the device
_Run = tuple[list[_Step], np.ndarray]  # all panels over the same rows, and their batch's sums


class RowSums:
    """Keeps the fused tables of its last plan, which are slow to build for a wide network."""

    def __init__(self, layout: Layout, cells: np.ndarray, names: Sequence[Name]) -> None:
        self._layout, self._cells, self._names = layout, cells, names
        self._last: tuple[Any, list[_Step]] = None, []

    def of(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield each batch with its sums. A row with a missing cell gets NaN."""
        for span, sums in parallel_map(_sum_run, self._runs(batches, schedule.default_device())):
            if span.stop == span.batch.rows:
                yield span.batch, sums

    def _runs(self, batches: Iterable[Batch], default: Any) -> Iterator[_Run]:
        rows = 0
        for batch in batches:
            rows += batch.rows
            device = batch.device or schedule.device_for(default, batch.rows * len(self._names))
            steps = self._steps(min(schedule.group_cells(rows), _MOST_GROUP_CELLS), device)
            sums = np.empty(batch.rows)
            for spans in cut([Span(batch, 0, batch.rows)], _run_rows(batch, steps)):
                yield [(replace(task, spans=spans), table) for task, table in steps], sums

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


def _run_rows(batch: Batch, steps: list[_Step]) -> int:
    """A run is one block for every panel."""
    if batch.device is not None:
        return min(device_rows.block_rows(task.panel, batch) for task, _ in steps)
    tile = steps[0][0].panel.tuning.tile
    most = min(host_rows.block_rows(task.panel) for task, _ in steps)
    return min(most, -(-batch.rows // (core_count() * tile)) * tile)


def _sum_run(run: _Run) -> tuple[Span, np.ndarray]:
    steps, out = run
    [span] = steps[0][0].spans
    sums: Any = None
    held, rows = host_rows if span.batch.device is None else device_rows, span.stop - span.start
    with computing_on(steps[0][0].device):
        for task, tables in steps:
            [(codes, weights, tiles, tile, first)] = held.blocks(task)
            program, shape = program_on(task.panel, task.device)
            sums = _zeros(len(weights), tiles * tile, task.device) if sums is None else sums
            sums = gather_block(
                sums, codes, weights, tables, program, np.uint32(tiles), tile=tile, shape=shape
            ).block_until_ready()
        if task.device.platform == "gpu":  # this memory is pooled, where fresh pages are slow
            sums = jax.device_put(sums, sums.sharding.with_memory_kind("pinned_host"))
    out[span.start : span.stop] = np.asarray(sums)[first : first + rows]
    return span, out


def _zeros(length: int, used: int, device: Any) -> Any:
    if device.platform != "cpu":
        return jnp.zeros(length, np.float64)
    zeros = scratch((length,), np.float64)
    zeros[:used] = 0
    return zeros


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
