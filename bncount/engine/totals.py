"""Counts families over all the batches of a source, in 64 bits."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Family
from bncount.core.parallel import parallel_map
from bncount.data.batches import Batch
from bncount.engine.panel import count_panel
from bncount.engine.schedule import default_device, round_tasks, rounds
from bncount.engine.task import Task


def count_families(
    batches: Iterable[Batch], families: tuple[Family, ...], names: Sequence[Name], missing: str
) -> tuple[list[np.ndarray], int | float]:
    """Return a table for each family, by code, and the number or weight of the rows counted.

    Without batches there are no tables.
    """
    device = default_device()
    total: int | float = 0

    def tasks() -> Iterator[Task]:
        nonlocal total
        for gathered in rounds(batches, families):
            found, weight = round_tasks(gathered, families, names, missing, device)
            total += weight
            yield from found

    tables: dict[int, np.ndarray] = {}
    coming = tasks()
    first = list(islice(coming, 2))  # a lone task needs no thread
    counted = parallel_map(count_panel, chain(iter(first), coming), len(first) > 1)
    del first  # or its batches would stay in memory to the end
    for results in counted:
        for family, table in results:
            tables[family] = add_earlier(tables.get(family), table)
    return [tables[family] for family in range(len(tables))], total


def add_earlier(earlier: np.ndarray | None, table: np.ndarray) -> np.ndarray:
    """Add in place to `table`, whose variables may have gained states since."""
    if earlier is not None:
        table[tuple(map(slice, earlier.shape))] += earlier
    return table
