"""Normalizes counts on JAX's default device, in 64 bits."""

from bisect import bisect_left, bisect_right

import numpy as np

from bncount.core.layout import Layout
from bncount.data.device.scope import computing_on
from bncount.engine.schedule import default_device
from bncount.kernels.cells import normalize_rows
from bncount.kernels.plan import padded_size

# Cells go in windows of whole rows, so that all networks share one compilation.
_WINDOW = 2**15


def normalized(layout: Layout, cells: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Divide each row by its sum. `out` may be `cells`."""
    lengths, offsets = layout.row_shapes[0], layout.offsets
    window = padded_size(int(lengths.max()), _WINDOW)
    probabilities = np.empty(len(cells)) if out is None else out
    start = 0
    with computing_on(default_device()):
        while start < len(cells):
            stop = min(start + window, len(cells))
            first, last = bisect_right(offsets, start) - 1, bisect_left(offsets, stop) - 1
            stop -= (stop - offsets[last]) % int(lengths[last])
            # The window holds rows of the tables from `first` to `last`, and then padding.
            edges = np.array([start, *offsets[first + 1 : last + 1], stop])
            own = lengths[first : last + 1]
            runs = own.repeat((edges[1:] - edges[:-1]) // own)
            # Each cell of padding is a row, since in one long row each sum would wait for the last.
            rows = np.arange(window, dtype=np.int32)
            rows[: stop - start] = rows[: len(runs)].repeat(runs)
            padded = np.zeros(window)
            padded[: stop - start] = cells[start:stop]
            probabilities[start:stop] = np.asarray(normalize_rows(padded, rows))[: stop - start]
            start = stop
    return probabilities
