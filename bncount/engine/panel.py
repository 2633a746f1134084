"""Counts one panel over some rows: stages blocks, runs the kernel, and sums out the families."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from bncount.core.errors import naming
from bncount.core.labels import Name
from bncount.core.memory import scratch
from bncount.data.batches import Batch
from bncount.data.codebook import missing_cell_error
from bncount.kernels.count import add_block
from bncount.kernels.plan import Group, Member, Panel

TILE_ROWS = 2**14
_BLOCK_CELLS = 2**24  # long copies, since each one hands the GIL over
_BLOCK_ROWS = 2**18


class Span(NamedTuple):
    """Some rows of a batch."""

    batch: Batch
    start: int
    stop: int
    keep: np.ndarray | None  # which of the batch's rows count; None for all


@dataclass(frozen=True)
class Task:
    panel: Panel
    families: Sequence[int]  # for each family that the plan numbers, its position in the request
    spans: list[Span]
    names: Sequence[Name]
    sizes: Sequence[int]
    gaps: frozenset[int]  # variables that may have missing cells
    device: Any


def cut(spans: Sequence[Span], most_rows: int) -> Iterator[list[Span]]:
    """Regroup spans into runs of `most_rows` rows; the last may be shorter."""
    run, room = [], most_rows
    for span in spans:
        start = span.start
        while start < span.stop:
            stop = min(span.stop, start + room)
            run.append(Span(span.batch, start, stop, span.keep))
            start, room = stop, room - (stop - start)
            if not room:
                yield run
                run, room = [], most_rows
    if run:
        yield run


def count_panel(task: Task) -> list[tuple[int, np.ndarray]]:
    """Return the table of each family in the panel, with the family's position."""
    panel = task.panel
    weighted = task.spans[0].batch.weights is not None
    largest = max(task.sizes[v] for v in panel.variables)
    codes = scratch((_BLOCK_CELLS,), np.min_scalar_type(largest))
    weights = scratch((_BLOCK_ROWS,), np.float64 if weighted else np.int32)
    block_rows = min(_BLOCK_ROWS, _BLOCK_CELLS // len(panel.variables) // TILE_ROWS * TILE_ROWS)
    with jax.enable_x64(weighted), jax.default_device(task.device):
        totals = np.zeros(panel.cells, weights.dtype)
        program = jax.device_put(panel.program)
        for spans in cut(task.spans, block_rows):
            tiles = _stage(task, spans, codes, weights)
            totals = add_block(
                totals,
                codes,
                weights,
                program,
                np.uint32(tiles),
                tile=TILE_ROWS,
                index_type=panel.index_type,
            )
            totals.block_until_ready()  # the kernel reads our buffers in place
        cells = np.asarray(totals)
    tables = []
    for group in panel.groups:
        for member, table in _family_tables(group, cells):
            if task.gaps:  # cut the spare states off
                table = table[tuple(slice(task.sizes[v]) for v in member.variables)]
            tables.append((task.families[member.family], table))
    return tables


def _stage(task: Task, spans: list[Span], codes: np.ndarray, weights: np.ndarray) -> int:
    """Fill the buffers, and return the number of tiles. Rows that pad them weigh nothing."""
    variables = task.panel.variables
    rows = sum(span.stop - span.start for span in spans)
    tiles = -(-rows // TILE_ROWS)
    block = codes[: len(variables) * tiles * TILE_ROWS].reshape(len(variables), -1)
    limits = np.array([task.sizes[v] for v in variables], codes.dtype)
    at = 0
    for batch, start, stop, keep in spans:
        part = slice(at, at + stop - start)
        at = part.stop
        staged = block[:, part]
        for v, out in zip(variables, staged, strict=True):
            batch.columns[v].write(start, stop, out)
        # No scatter mode guards a mixed-radix index, so each column is checked by itself.
        for column in np.flatnonzero(staged.max(axis=1) >= limits).tolist():
            if variables[column] not in task.gaps:
                with naming(batch.origin):
                    raise missing_cell_error(task.names[variables[column]], "null")
            np.minimum(staged[column], limits[column], out=staged[column])
        weights[part] = 1 if batch.weights is None else batch.weights[start:stop]
        if keep is not None:
            weights[part] *= keep[start:stop]
    weights[rows : tiles * TILE_ROWS] = 0
    return tiles


def _family_tables(group: Group, cells: np.ndarray) -> Iterator[tuple[Member, np.ndarray]]:
    table = cells[group.offset : group.offset + group.lanes * math.prod(group.shape)]
    shape = group.shape
    for member in group.members:
        shape = shape[member.peeled :]
        table = table.reshape(-1, *shape)
        table = np.add.reduce(table, 0, table.dtype) if len(table) > 1 else table[0]
        yield member, np.einsum(table, range(len(shape)), member.axes)
