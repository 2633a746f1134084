"""Cuts a sequence into runs that each fit a limit."""

import numpy as np
from numpy.typing import ArrayLike


def runs_within(costs: ArrayLike, most: float) -> list[slice]:
    """The fewest runs of items that each cost at most `most`. A dearer item is a run by itself.

    To limit a product of sizes, pass their logarithms.
    """
    # Without the cap, one huge cost would round away those that follow it.
    totals = np.append([0], np.cumsum(np.minimum(costs, 2 * most)))
    ends = [0]
    while (start := ends[-1]) < len(totals) - 1:
        ends.append(max(int(totals.searchsorted(totals[start] + most, "right")) - 1, start + 1))
    return list(map(slice, ends, ends[1:]))
