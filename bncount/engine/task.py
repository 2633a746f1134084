"""The unit of counting work: one panel over some rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bncount.core.labels import Name
from bncount.data.batches import Batch
from bncount.kernels.plan import Panel


class Span(NamedTuple):
    """Some rows of a batch."""

    batch: Batch
    start: int
    stop: int


class Block(NamedTuple):
    """What one call of the kernel reads."""

    codes: Any
    weights: Any
    tiles: int
    tile: int
    first: int  # where its own rows begin. A short block may reach back, to fill its tiles.


@dataclass(frozen=True)
class Task:
    panel: Panel
    families: Sequence[int]  # for each family that the plan numbers, its position in the request
    spans: list[Span]
    names: Sequence[Name]
    sizes: Sequence[int]
    gaps: frozenset[int]  # variables that may have missing cells
    device: Any
    skips_gaps: bool = False  # a row with a missing cell gets the weight 0
    is_last: bool = True  # of the tasks that share their panel's totals

    @property
    def rows(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    @property
    def weighted(self) -> bool:
        return self.spans[0].batch.weights is not None

    @cached_property
    def limits(self) -> np.ndarray:
        """The size of each of the panel's variables, in the type that holds their codes."""
        sizes = [self.sizes[v] for v in self.panel.variables]
        return np.array(sizes, np.min_scalar_type(max(sizes)))


def cut(spans: Sequence[Span], most_rows: int) -> Iterator[list[Span]]:
    """Regroup spans into runs of `most_rows` rows; the last may be shorter."""
    run, room = [], most_rows
    for span in spans:
        start = span.start
        while start < span.stop:
            stop = min(span.stop, start + room)
            run.append(Span(span.batch, start, stop))
            start, room = stop, room - (stop - start)
            if not room:
                yield run
                run, room = [], most_rows
    if run:
        yield run
