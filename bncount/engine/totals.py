"""Counts families over all the batches of a source, in 64 bits."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Family
from bncount.core.parallel import parallel_map
from bncount.core.reindex import add_earlier
from bncount.data.batches import Batch
from bncount.engine.panel import count_panel
from bncount.engine.schedule import default_device, round_tasks, rounds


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
    counted = parallel_map(count_panel, chain(iter(first), coming), len(first) > 1)
    del first  # or its batches would stay in memory to the end
    for results in counted:
        for family, table in results:
            tables[family] = add_earlier(tables.get(family), table)
    return [tables[family] for family in range(len(tables))]
