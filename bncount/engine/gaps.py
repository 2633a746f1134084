"""Finds missing cells, for the policies that allow them."""

from collections.abc import Iterable, Iterator

import numpy as np

from bncount.data.batches import Batch
from bncount.data.coded import PIECE, code_dtype


def _pieces(batch: Batch, variable: int) -> Iterator[tuple[slice, np.ndarray]]:
    buffer = np.empty(min(PIECE, batch.rows), code_dtype(batch.sizes[variable]))
    for start in range(0, batch.rows, PIECE):
        codes = buffer[: batch.rows - start]
        batch.columns[variable].write(start, start + PIECE, codes)
        yield slice(start, start + PIECE), codes


def variables_with_gaps(batch: Batch) -> set[int]:
    return {
        variable
        for variable, column in enumerate(batch.columns)
        if column.gaps and any(codes.min() < 0 for _, codes in _pieces(batch, variable))
    }


def complete_rows(batch: Batch, variables: Iterable[int]) -> np.ndarray | None:
    """Mark the rows in which none of `variables` is missing. None stands for all rows."""
    complete = None
    for variable in variables:
        complete = np.ones(batch.rows, bool) if complete is None else complete
        for rows, codes in _pieces(batch, variable):
            complete[rows] &= codes >= 0
    return complete
