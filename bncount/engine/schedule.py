"""Turns a stream of batches into independent tasks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import jax
import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Family, Layout, shared_layout
from bncount.core.parallel import core_count
from bncount.data.batches import Batch
from bncount.data.device.columns import host_device, is_host
from bncount.engine import device_rows, host_rows
from bncount.engine.task import Span, Task, cut
from bncount.kernels.plan import ACCELERATOR, CPU, PANEL_CELLS, Panel, Tuning, plan_panels

_ROUND_CELLS = 2**25
_ROUND_BATCHES = 256
_LEAST_UPLOAD = 2**24  # cells
_LEAST_TASK_ROWS = 2**17  # each task clears and sums its own tables
_MOST_TASK_ROWS = 2**30  # a task counts in int32
# Rounding error grows with the length of a float sum, and `Counts.__sub__` relies on its bound.
_MOST_WEIGHTED_ROWS = 2**20


def rounds(batches: Iterable[Batch], families: tuple[Family, ...]) -> Iterator[list[Batch]]:
    """Gather batches until they repay the cost of clearing and summing the tables."""
    pending: list[Batch] = []
    cells = 0
    for batch in batches:
        if batch.device is not None:
            yield from filter(None, [pending, [batch]])
            pending, cells = [], 0
            continue
        pending.append(batch)
        cells += batch.rows * len(batch.columns)
        if len(pending) == _ROUND_BATCHES or (
            cells >= _ROUND_CELLS and cells >= 2 * shared_layout(families, batch.sizes).offsets[-1]
        ):
            yield pending
            pending, cells = [], 0
    if pending:
        yield pending


def round_tasks(
    batches: list[Batch], families: tuple[Family, ...], names: Sequence[Name], device: Any
) -> list[Task]:
    """Each family counts the rows that a batch keeps, and in which it has no gap."""
    sizes = batches[-1].sizes
    held = rows_module(batches[0])
    gaps = frozenset().union(*(batch.gaps for batch in batches))
    rows = sum(batch.rows for batch in batches)
    device = batches[0].device or device_for(device, rows * len(sizes))
    lanes = _lanes(batches[-1], families)

    def spans(required: frozenset[int] = frozenset()) -> list[Span]:
        kept = (
            replace(b, keep=held.complete_rows(b, required)) if required else b for b in batches
        )
        return [Span(batch, 0, batch.rows) for batch in kept]

    def tasks(chosen: Sequence[int], spare: frozenset[int], over: list[Span]) -> Iterator[Task]:
        layout = Layout(tuple(families[f] for f in chosen), _with_spare(sizes, spare))
        tuning = _histogram_tuning(device, layout.sizes, batches[0])
        panels = plan_panels(layout, group_cells(rows), lanes, tuning or tuning_for(device))
        for panel in panels:
            runs = list(cut(over, _task_rows(rows, panel, len(panels), batches[0])))
            for run in runs:
                yield Task(panel, chosen, run, names, sizes, gaps, device, is_last=run is runs[-1])

    everything = range(len(families))
    if not any(batch.gaps and batch.keep is None for batch in batches):
        return list(tasks(everything, frozenset(), spans()))
    # Missing cells go to a spare state. Where that would swell a large table, the family
    # is counted apart, on its complete rows.
    swollen = Layout(families, _with_spare(sizes, gaps)).cells
    apart = {f for f in everything if swollen[f] > PANEL_CELLS and gaps.intersection(families[f])}
    found = list(tasks([f for f in everything if f not in apart], gaps, spans()))
    for f in apart:
        found += tasks([f], frozenset(), spans(gaps.intersection(families[f])))
    return found


def rows_module(batch: Batch) -> ModuleType:
    """The two modules have the same functions, each for rows that lie in its place."""
    return host_rows if batch.device is None else device_rows


def default_device() -> Any:
    """`jax.default_device` holds for one thread, so it is read here for the workers."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def device_for(default: Any, cells: int) -> Any:
    """Where to work on rows from the host. A few are done before an accelerator would have them."""
    return default if default.platform == "cpu" or cells >= _LEAST_UPLOAD else host_device()


def tuning_for(device: Any) -> Tuning:
    return CPU if device.platform == "cpu" else ACCELERATOR


def _histogram_tuning(device: Any, sizes: tuple[int, ...], batch: Batch) -> Tuning | None:
    if is_host(device):
        return None
    from bncount.engine.cuda import panel

    return panel.tuning_for(device, sizes, batch)


def _with_spare(sizes: tuple[int, ...], spare: frozenset[int]) -> tuple[int, ...]:
    if not spare and all(sizes):
        return sizes
    return tuple(max(size + (v in spare), 1) for v, size in enumerate(sizes))


def group_cells(rows: int) -> int:
    """Larger groups need fewer scatters, but only many rows repay summing them out."""
    return min(max(1 << rows.bit_length() >> 6, 2**7), CPU.group_cells)


def _lanes(batch: Batch, families: tuple[Family, ...]) -> int:
    """Where a row tends to repeat the last, each update waits for the one before it.

    Copies of the table break that chain, at the price of cache.
    """
    if batch.rows < 2**12 or batch.device is not None:
        return 1
    sample = np.array([c.values[:512] for c in batch.columns[:: len(batch.columns) // 32 + 1]])
    repeats, width = np.mean(sample[:, 1:] == sample[:, :-1]), 8.0
    firsts = {family[0] for family in families}
    if len(firsts) == 1 and batch.sizes[first := firsts.pop()] > 1:
        # A variable that is in every group, as in `count_by`, leaves room for fewer others.
        width *= max(1 - math.log(batch.sizes[first], CPU.group_cells), 1 / 8)
        values = batch.columns[first].values[:512]
        repeats *= np.mean(values[1:] == values[:-1]) ** (1 / width)
    return 4 if repeats ** min(len(batch.columns), width) > 0.1 else 1


def _task_rows(rows: int, panel: Panel, panels: int, batch: Batch) -> int:
    cores = core_count() if batch.device is None else 1
    most = (
        _MOST_TASK_ROWS
        if batch.weights is None
        else max(_MOST_WEIGHTED_ROWS * panel.copies, panel.cells)
    )
    parts = -(-rows // most)
    if panels * parts < 4 * cores:  # too few tasks to even out by themselves
        share = min(cores, -(-4 * cores // panels))
        worthwhile = rows // (_LEAST_TASK_ROWS if panel.cells == PANEL_CELLS else panel.cells)
        parts = max(parts, min(-(-parts // share) * share, worthwhile))
    tile = panel.tuning.tile
    return min(-(-rows // (parts * tile)) * tile, max(most, 1))
