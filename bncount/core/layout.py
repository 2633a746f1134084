"""Where each table lies in one flat vector of cells."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

Family = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Tables over sets of variables, in C order, end to end.

    Variable `v` has `sizes[v]` states. A "row" runs along a table's last axis.
    """

    families: tuple[Family, ...]
    sizes: tuple[int, ...]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        size = self.sizes.__getitem__
        return [tuple(map(size, family)) for family in self.families]

    @cached_property
    def cells(self) -> list[int]:
        return list(map(math.prod, self.shapes))

    @cached_property
    def offsets(self) -> list[int]:
        return [0, *accumulate(self.cells)]

    @cached_property
    def row_lengths(self) -> np.ndarray:
        lengths = np.array([shape[-1] for shape in self.shapes])
        return np.repeat(lengths, np.array(self.cells) // lengths)

    @property
    def n_parameters(self) -> int:
        return self.offsets[-1] - len(self.row_lengths)

    def table(self, flat: np.ndarray, position: int) -> np.ndarray:
        start, stop = self.offsets[position : position + 2]
        return flat[start:stop].reshape(self.shapes[position])

    def row_sums(self, flat: np.ndarray) -> np.ndarray:
        return np.add.reduceat(flat, np.cumsum(self.row_lengths) - self.row_lengths)


def flatten(tables: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(tables), axis=None)


def strides_of(shape: Sequence[int]) -> list[int]:
    """The mixed-radix place value of each axis."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
