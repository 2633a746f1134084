"""The log-probability of each row of some data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bncount.core.errors import DataError, NoRowsError
from bncount.core.flat_tables import FlatTables
from bncount.core.labels import Name
from bncount.core.memory import slices_of
from bncount.core.parallel import parallel_map
from bncount.core.reindex import Moves
from bncount.data.batches import Batch
from bncount.data.coding.coded import Column, code_dtype
from bncount.data.device.chunks import on_host
from bncount.data.reading import Reading
from bncount.data.sources.dataset import Dataset, has_gaps
from bncount.engine.row_sums import RowSums
from bncount.engine.tally import keys_of_rows, row_pieces
from bncount.inference.blocks import map_blocks
from bncount.inference.contraction import log
from bncount.inference.pruning import every_table, needed_tables
from bncount.inference.slicing import log_sums
from bncount.models.scores import log_likelihood_of
from bncount.passes.reduce import Statistic, each_batch, reduce
from bncount.passes.sparse_tables import SparseOrDense

_GAP_CELLS = 2**26  # of the rows whose gaps are summed out in one call
_MOST_KEPT_CELLS = 2**21

# A pipeline scores batch after batch with one model. Keeping only one bounds the memory.
_last_scored: WeakKeyDictionary[FlatTables, RowSums] = WeakKeyDictionary()


def log_prob(model: FlatTables, data: Any, unknown: str, progress: bool | None) -> np.ndarray:
    parts = list(log_probs(model, data, unknown, progress))
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def log_probs(
    model: FlatTables, data: Any, unknown: str, progress: bool | None
) -> Iterator[np.ndarray]:
    """Yield the log-probabilities of some rows at a time, in bounded memory."""
    nodes, states = model.nodes, model.states
    reading = Reading(nodes, states, unknown=unknown, progress=progress, answers_rows=True)
    return (logs for _, logs in _scored(model, each_batch(data, reading)))


def total_log_prob(model: FlatTables, data: Any, reading: Reading) -> tuple[float, int | float]:
    """Return the log-likelihood, and the number or weight of the rows."""
    # Counting is faster, above all on a GPU, but it cannot sum gaps out.
    has_no_gaps = isinstance(data, Dataset) and not has_gaps(data) and reading.unknown == "raise"
    try:
        if reading.missing == "sum" and not has_no_gaps:
            total, _, n_rows = reduce(data, reading, partial(_Total, model))
            return total, n_rows
        counting = replace(reading, missing="raise") if reading.missing == "sum" else reading
        statistic = partial(SparseOrDense, model.structure.families, model.max_cells, True)
        counted, _, n_rows = reduce(data, counting, statistic)
    except NoRowsError:
        if reading.missing == "sum":
            return 0.0, 0
        raise
    counts = FlatTables(model.structure, model.states, *counted)
    return log_likelihood_of(counts, model) - n_rows * model.log_total, n_rows


class _Total(Statistic[float]):
    """The weighted sum of the rows' log-probabilities."""

    def __init__(self, model: FlatTables, names: Sequence[Name]) -> None:
        self._model, self._total = model, 0.0

    def add(self, batches: Iterator[Batch]) -> None:
        scored = _scored(self._model, batches)
        self._total = sum((weighted_total(logs, batch.weights) for batch, logs in scored), 0.0)
        del self._model  # a cluster need not send it back

    def merge(self, later: "_Total", moves: Moves, sizes: tuple[int, ...]) -> None:
        self._total += later._total

    def finish(self, moves: Moves) -> float:
        return self._total


def weighted_total(logs: np.ndarray, weights: Any) -> float:
    if weights is None:
        return float(logs.sum())
    weights = np.asarray(weights)
    return float((np.where(weights > 0, logs, 0) * weights).sum())  # 0 x -inf is 0


def _sums_of_logs(model: FlatTables) -> RowSums:
    if (sums := _last_scored.get(model)) is None:
        log_cells, layout = log(model.dense_factors), model.held_layout
        log_cells[: layout.offsets[1]] -= model.log_total  # each row has one of these cells
        sums = RowSums(layout, log_cells, model.nodes)
        if len(log_cells) <= _MOST_KEPT_CELLS:
            _last_scored.clear()
            _last_scored[model] = sums
    return sums


def _scored(model: FlatTables, batches: Iterator[Batch]) -> Iterator[tuple[Batch, np.ndarray]]:
    done = 0
    for batch, logs, with_gaps in _sums_of_logs(model).of(batches):
        if model.sparse:
            _add_sparse(model, batch, logs)
        if len(with_gaps):
            _sum_gaps_out(model, batch, logs, with_gaps, done)
        done += batch.rows
        yield batch, logs


def _add_sparse(model: FlatTables, batch: Batch, logs: np.ndarray) -> None:
    """A row with a gap has NaN already, and keeps it."""

    def add(rows: slice) -> None:
        for v, table in model.sparse.items():
            columns = [batch.columns[u] for u in model.structure.families[v]]
            logs[rows] += table.logs_at(keys_of_rows(columns, table.shape, rows)[0])

    for table in model.sparse.values():
        table.prepare(batch.rows)
    list(parallel_map(add, row_pieces(batch)))


def summed_logs(model: FlatTables, codes: np.ndarray) -> np.ndarray:
    """The log-probabilities of `(variables, rows)` codes, in which -1 is a cell to sum out."""
    columns = {v: Column(row, 0, None, True) for v, row in enumerate(codes)}
    tables = partial(needed_tables if model.structure.is_directed else every_table, model.layout)
    blocks = map_blocks(partial(log_sums, model, tables), model.layout, codes.shape[1], columns)
    return np.concatenate([np.zeros(0), *blocks]) - model.log_total


def _sum_gaps_out(
    model: FlatTables, batch: Batch, logs: np.ndarray, with_gaps: np.ndarray, first_row: int
) -> None:
    for part in slices_of(len(with_gaps), max(_GAP_CELLS // len(batch.columns), 1)):
        rows = with_gaps[part]
        codes = np.empty((len(batch.columns), len(rows)), code_dtype(max(batch.sizes)))
        span, within = slice(rows[0], rows[-1] + 1), rows - rows[0]
        for column, out in zip(batch.columns, codes, strict=True):
            column._replace(values=on_host(column.values[span])[within]).write(0, len(rows), out)
        try:
            logs[rows] = summed_logs(model, codes)
        except DataError as error:
            most = rows[(codes < 0).sum(axis=0).argmax()] + first_row
            raise DataError(
                f"some row has too many linked gaps, most likely row {most:,} (counting from 0):"
                f" {error.cause}",
                "leave such rows out; log_likelihood takes missing='drop'",
            ) from None
