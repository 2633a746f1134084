"""Counts families over all the batches of a source, in 64 bits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Family
from bncount.core.memory import scratch
from bncount.core.parallel import parallel_map
from bncount.core.reindex import add_earlier
from bncount.data.batches import Batch
from bncount.engine.panel import count_groups, tables_of
from bncount.engine.schedule import default_device, round_tasks, rounds
from bncount.engine.task import Task

_INT32_ROWS = 2**31


def count_families(
    batches: Iterable[Batch], families: tuple[Family, ...], names: Sequence[Name]
) -> list[np.ndarray]:
    """Return a table for each family, by code. `names` are for the error at a missing cell."""
    device = default_device()
    tables: dict[int, np.ndarray] = {}
    coming = (
        task
        for own in rounds(batches, families)
        for task in round_tasks(own, families, names, device)
    )
    first = list(islice(coming, 2))  # a lone task needs no thread
    threads_pay = len(first) > 1
    counted = parallel_map(count_groups, chain(iter(first), coming), threads_pay)
    del first  # or its batches would stay in memory to the end
    for results in parallel_map(tables_of, _added_by_panel(counted), threads_pay):
        for family, table in results:
            tables[family] = add_earlier(tables.get(family), table)
    return [tables[family] for family in range(len(tables))]


def _added_by_panel(counted: Iterable[tuple[Task, Any]]) -> Iterator[tuple[Task, Any]]:
    """Summing families out is mostly Python, so it is done once for all the tasks of a panel."""
    total, rows = None, 0
    for task, cells in counted:
        if cells is None:
            yield task, None
        else:
            cells, rows = cells[: task.panel.used], rows + task.rows
            total = cells if total is None else _sum(total, cells, rows)
        if task.is_last and total is not None:
            yield replace(task, spans=[]), total
            total, rows = None, 0


@np.errstate(over="ignore")  # Counts refuses an infinite sum
def _sum(total: np.ndarray, cells: np.ndarray, rows: int) -> np.ndarray:
    """Whole counts stay in 32 bits for as long as `rows`, their sum, fits there."""
    dtype = np.int64 if cells.dtype.kind == "i" and rows >= _INT32_ROWS else cells.dtype
    return np.add(total, cells, out=scratch(cells.shape, dtype), dtype=dtype)
