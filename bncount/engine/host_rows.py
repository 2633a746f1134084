"""Rows in the host's memory: their gaps, their weight, and their staging into blocks."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bncount.core.errors import missing_cell_error, naming
from bncount.core.memory import scratch
from bncount.data.batches import Batch
from bncount.data.coding.coded import PIECE, code_dtype
from bncount.engine.task import Block, Span, Task, cut
from bncount.kernels.plan import Panel


def block_rows(panel: Panel) -> int:
    tile = panel.tuning.tile
    return min(
        panel.tuning.block_rows, panel.tuning.block_cells // len(panel.variables) // tile * tile
    )


def blocks(task: Task, allocate: Callable[..., np.ndarray] = scratch) -> Iterator[Block]:
    """Every block reuses the same buffers, so the kernel must finish before the next is made."""
    tuning = task.panel.tuning
    codes = allocate((tuning.block_cells,), task.limits.dtype)
    weights = allocate((tuning.block_rows,), np.float64 if task.weighted else np.uint8)
    for spans in cut(task.spans, block_rows(task.panel)):
        yield Block(codes, weights, _stage(task, spans, codes, weights), tuning.tile)


def _stage(task: Task, spans: list[Span], codes: np.ndarray, weights: np.ndarray) -> int:
    """Fill the buffers, and return the number of tiles. Rows that pad them weigh nothing."""
    variables, limits, tile = task.panel.variables, task.limits, task.panel.tuning.tile
    rows = sum(span.stop - span.start for span in spans)
    tiles = -(-rows // tile)
    block = codes[: len(variables) * tiles * tile].reshape(len(variables), -1)
    at = 0
    for batch, start, stop in spans:
        part = slice(at, at + stop - start)
        at = part.stop
        staged = block[:, part]
        for v, out in zip(variables, staged, strict=True):
            batch.columns[v].write(start, stop, out)
        weights[part] = 1 if batch.weights is None else batch.weights[start:stop]
        if batch.keep is not None:
            weights[part] *= batch.keep[start:stop]
        # No scatter mode guards a mixed-radix index, so each column is checked by itself.
        for column in np.flatnonzero(staged.max(axis=1) >= limits).tolist():
            if variables[column] not in task.gaps:
                with naming(batch.origin):
                    raise missing_cell_error(task.names[variables[column]])
            np.minimum(staged[column], limits[column], out=staged[column])
            if task.skips_gaps:
                weights[part] *= staged[column] < limits[column]
    weights[rows : tiles * tile] = 0
    return tiles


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


def complete_rows(batch: Batch, variables: Iterable[int]) -> np.ndarray:
    """Mark the rows in which none of `variables` is missing."""
    complete = np.ones(batch.rows, bool)
    for variable in variables:
        for rows, codes in _pieces(batch, variable):
            complete[rows] &= codes >= 0
    return complete


def weight(batch: Batch) -> int | float:
    weights, keep = batch.weights, batch.keep
    if weights is None:
        return batch.rows if keep is None else int(np.count_nonzero(keep))
    with np.errstate(over="ignore"):
        return float((weights if keep is None else weights[keep]).sum(dtype=np.float64))
