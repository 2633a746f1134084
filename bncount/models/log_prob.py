"""The log-probability of each row of some data."""

from collections.abc import Iterator
from functools import partial
from operator import add
from typing import Any

import numpy as np

from bncount.core.errors import DataError, check_choice
from bncount.core.flat_tables import Tables
from bncount.core.graph import Graph
from bncount.core.memory import slices_of
from bncount.data.batches import Batch, BatchReader
from bncount.data.coding.coded import code_dtype
from bncount.data.device.chunks import on_host
from bncount.data.sources.distributed import cluster_engine
from bncount.data.wanted import EachRow
from bncount.engine.row_sums import row_sums
from bncount.inference.blocks import log_evidence
from bncount.inference.pruning import needed_tables
from bncount.inference.undirected import every_table
from bncount.passes.clusters import columns_to_read, reduce_partitions

_GAP_CELLS = 2**26  # of the rows whose gaps are summed out in one call


def log_prob(model: Tables, data: Any, unknown: str, progress: bool | None) -> np.ndarray:
    parts = [logs for _, logs in scored_batches(model, data, None, unknown, progress)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def total_log_prob(
    model: Tables, data: Any, weights: Any, unknown: str, progress: bool | None = False
) -> float:
    if cluster_engine(data):
        tables = Tables(model._structure, model.states, model._cells)  # without a model's counts
        tables._log_total = model._log_total
        of_rows = partial(total_log_prob, tables, weights=weights, unknown=unknown)
        return reduce_partitions(
            data, columns_to_read(model._structure.nodes, weights), of_rows, add
        )
    batches = scored_batches(model, data, weights, unknown, progress)
    return sum((weighted_total(logs, batch.weights) for batch, logs in batches), 0.0)


def weighted_total(logs: np.ndarray, weights: Any) -> float:
    if weights is None:
        return float(logs.sum())
    weights = np.asarray(weights)
    return float((np.where(weights > 0, logs, 0) * weights).sum())  # 0 x -inf is 0


def scored_batches(
    model: Tables, data: Any, weights: Any, unknown: str, progress: bool | None
) -> Iterator[tuple[Batch, np.ndarray]]:
    """Yield each batch with the log-probabilities of its rows, in bounded memory."""
    check_choice("unknown", unknown, "raise", "missing")
    nodes = model._structure.nodes
    reader = BatchReader(
        data,
        EachRow(nodes),
        model.states,
        weights=weights,
        missing="available",
        unknown=unknown,
        progress=progress,
    )
    with np.errstate(divide="ignore"):
        log_cells = np.log(model._cells)
    log_cells[: model._layout.offsets[1]] -= model._log_total  # each row has one of these cells
    done = 0
    for batch, logs in row_sums(reader, model._layout, log_cells, nodes):
        if any(column.gaps for column in batch.columns):
            _sum_gaps_out(model, batch, logs, done)
        done += batch.rows
        yield batch, logs
    reader.review()


def _sum_gaps_out(model: Tables, batch: Batch, logs: np.ndarray, first_row: int) -> None:
    tables = needed_tables if isinstance(model._structure, Graph) else every_table
    with_gaps = np.flatnonzero(np.isnan(logs))
    for part in slices_of(len(with_gaps), max(_GAP_CELLS // len(batch.columns), 1)):
        rows = with_gaps[part]
        codes = np.empty((len(batch.columns), len(rows)), code_dtype(max(batch.sizes)))
        span, within = slice(rows[0], rows[-1] + 1), rows - rows[0]
        for column, out in zip(batch.columns, codes, strict=True):
            column._replace(values=on_host(column.values[span])[within]).write(0, len(rows), out)
        try:
            logs[rows] = log_evidence(model._layout, model._cells, codes, tables) - model._log_total
        except DataError as error:
            most = rows[(codes < 0).sum(axis=0).argmax()] + first_row
            raise DataError(
                f"some row has too many linked gaps, most likely row {most:,} (counting from 0):"
                f" {str(error).partition(';')[0]}. Leave such rows out; log_likelihood takes"
                " missing='drop'"
            ) from None
