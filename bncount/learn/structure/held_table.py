"""Rows that are read once, and then searched under one set of weights after another."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bncount.core.labels import Name
from bncount.data.batches import Batch
from bncount.data.coding.coded import Column
from bncount.engine.code_matrix import CodeMatrix
from bncount.passes.distinct_rows import SettledRows
from bncount.passes.reduce import MakeStatistic


@dataclass(eq=False)
class HeldTable:
    """Any search takes this in place of its data.

    The first search reads `source` with its own options, and fills in the other fields. From then
    on, `reweighted` gives tables for further searches with the same options.
    """

    source: Any
    progress: bool | None = None  # of the first search
    # Each distinct row once, with its weight. Rows are sorted, and columns are in the order of
    # `by_name`, so the same table always gives the same matrix.
    rows: CodeMatrix | None = None
    names: Sequence[Name] = ()  # the columns, in the order in which the search sees them
    observations: float = 0.0  # see `SearchData`
    id_like: Collection[Name] | None = None
    allowed: np.ndarray | None = None  # the arcs that the search could use, as [child, parent]
    draw_weight: float = 0.0  # of each draw, if the weights are a resample with replacement

    def hold(self, kept: SettledRows) -> None:
        rows = kept.rows()
        assert rows is not None
        position = {name: v for v, name in enumerate(kept.names)}
        order = [position[name] for name in by_name(kept.names)]
        _, first, numbers = np.unique(rows.keys(order)[0], return_index=True, return_inverse=True)
        weights = np.bincount(numbers, rows.weights).astype(np.float64)
        self.rows = replace(rows.take(first).of(order), weights=weights)
        self.names = kept.names

    def reweighted(self, weights: np.ndarray, names: Sequence[Name] = ()) -> "HeldTable":
        """`weights` replace those of `rows`, and may be 0. `names` put the columns in an order."""
        assert self.rows is not None
        rows = replace(self.rows, weights=weights).take(np.flatnonzero(weights))
        return replace(self, progress=False, rows=rows, names=names or self.names, allowed=None)

    def reduce(self, statistic: MakeStatistic[Any]) -> tuple[Any, float]:
        """What a pass over these rows would give: the statistic's result, and their weight."""
        rows = self.rows
        assert rows is not None
        assert rows.weights is not None
        position = {name: v for v, name in enumerate(by_name(self.names))}
        order = [position[name] for name in self.names]
        columns = [Column(rows.codes[v], 0, None, False) for v in order]
        sizes = tuple(rows.sizes[v] for v in order)
        own = statistic(list(self.names))
        own.add(iter([Batch(len(rows), columns, sizes, rows.weights, None, None)]))
        return own.finish([None] * len(order)), float(rows.weights.sum())


def by_name(names: Sequence[Name]) -> list[Name]:
    return sorted(names, key=repr)
