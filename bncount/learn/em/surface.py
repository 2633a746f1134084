"""EM's objective as a function of the tables. One E-step gives its value and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bncount.core.errors import DataError
from bncount.models.flat_counts import FlatCounts
from bncount.models.scores import log_likelihood


@dataclass(frozen=True)
class Point:
    """Tables, and what the E-step says of them. Each array has a value for each cell."""

    cells: np.ndarray  # the probabilities
    roots: np.ndarray  # their square roots; a step through 0 leaves one negative
    expected: np.ndarray  # the counts, observed and filled in
    log_likelihood: float
    objective: float
    # These include the prior, and are in units of the surface's weight.
    totals: np.ndarray  # the counts of the cell's row
    excess: np.ndarray  # the cell's count, less the share of `totals` that `cells` predicts
    plain: np.ndarray  # the probabilities after a plain EM step

    @cached_property
    def gradient(self) -> np.ndarray:
        """Of the objective, by the roots."""
        return ratio(2 * self.excess, self.roots)


class Surface:
    """`expect` is the E-step for the rows with gaps, and `observed` counts all else."""

    def __init__(
        self,
        expect: Callable[[np.ndarray], np.ndarray],
        observed: FlatCounts,
        pseudo: np.ndarray | float,
    ) -> None:
        self._expect, self._observed = expect, observed.cells
        self._pseudo = np.broadcast_to(pseudo, self._observed.shape)
        self._lengths = observed.layout.row_lengths
        self._rows = np.cumsum(self._lengths) - self._lengths
        self._tables = np.array(observed.layout.offsets[:-1])
        # Dividing by this makes the climb the same at any scale of the weights.
        self.weight = observed.n_rows + float(self._pseudo.max())

    def at(self, cells: np.ndarray, signs: np.ndarray | float = 1.0) -> Point:
        filled = self._expect(cells)
        if filled[-1] == -np.inf:  # no later step can make a row impossible
            raise DataError(
                "some row is impossible under start= however its gaps are filled",
                "start from a model without zeros, such as one that is fitted with prior=",
            )
        expected = self._observed + filled[:-1]
        total = log_likelihood(self._observed, cells) + float(filled[-1])
        objective = total + log_likelihood(self._pseudo, cells)
        counts = (expected + self._pseudo) / self.weight
        totals = self.row_sums(counts)
        plain = np.divide(counts, totals, out=cells.copy(), where=totals > 0)
        roots = np.copysign(np.sqrt(cells), signs)
        return Point(
            cells, roots, expected, total, objective, totals, counts - totals * cells, plain
        )

    def shift(self, point: Point) -> float:
        """The most that a plain step would move into or out of a cell, as a share of its table."""
        moved = np.maximum.reduceat(np.abs(point.excess), self._tables)
        return float(ratio(moved, np.add.reduceat(point.totals * point.plain, self._tables)).max())

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """For each cell, the sum over its row."""
        return np.repeat(np.add.reduceat(values, self._rows), self._lengths)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """`above / below`, and 0 where `below` is 0."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below != 0)
