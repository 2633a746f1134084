"""How a bin's probability is spread over its numbers, which turns it into a density.

Without this, fewer bins would always score higher, and an outlier as high as its bin's other rows.
"""

from typing import Any

import numpy as np

from bncount.core.labels import Name
from bncount.core.labels.bins import Bins
from bncount.core.labels.intervals import Intervals
from bncount.data.coding.binning import code_binned
from bncount.data.coding.columns import code_column
from bncount.data.coding.numbers import as_numbers, numbers_of_labels
from bncount.data.sources.frames import raw_column


class WithinBins:
    """Even within an inner bin. The outer ones are exponential tails, fitted to `column`."""

    def __init__(self, name: Name, bins: Bins, column: Any, weights: np.ndarray | None) -> None:
        self._name, self._bins = name, bins
        self._edges = edges = np.array(bins.edges, np.float64)
        values, codes = self._read(column)
        weights = np.ones(len(values)) if weights is None else weights
        # An infinity has no density. Its chance is the share seen, with one more row for it.
        self._log_infinite = np.log1p(weights[np.isinf(values)].sum()) - np.log1p(weights.sum())
        counts = np.isfinite(values) & (weights > 0)
        values, codes, weights = values[counts], codes[counts], weights[counts]

        def tail(edge: float, code: int) -> float:
            distances, own = np.abs(values - edge), codes == code
            if distances[own].any():
                return float(np.average(distances[own], weights=weights[own]))
            # All its rows lie on the edge, as a column's zeros may. Take the step to the next.
            return float(distances[distances > 0].min()) if distances.any() else 1.0

        self._widths = np.array([tail(edges[0], 0), *np.diff(edges), tail(edges[-1], len(edges))])

    def log_density(self, column: Any) -> np.ndarray:
        """That of each cell given its bin; 0 for a cell that is no number."""
        values, codes = self._read(column)
        beyond = np.abs(values - values.clip(self._edges[0], self._edges[-1]))
        widths = self._widths.take(codes)
        with np.errstate(over="ignore"):
            logs = -np.log(widths) - beyond / widths
        return np.select([np.isnan(values), np.isinf(values)], [0, self._log_infinite], logs)

    def _read(self, column: Any) -> tuple[np.ndarray, np.ndarray]:
        """The cells as floats, with NaN for any that is no number, and their bins."""
        numbers = as_numbers(raw := raw_column(self._name, column))
        if numbers is None:
            coded = code_column(self._name, raw)
            numbers = coded.by_row(numbers_of_labels(coded, keeps_codes=False)[0])
        binned = code_binned(numbers, Intervals(self._bins), self._bins)
        assert binned is not None
        values = np.ma.filled(numbers.astype(np.float64), np.nan)
        if numbers.dtype.kind == "f":  # float32(0.1) lies on the edge 0.1
            for edge in self._edges[[0, -1]]:
                values[np.asarray(numbers) == numbers.dtype.type(edge)] = edge
        return values, binned.codes
