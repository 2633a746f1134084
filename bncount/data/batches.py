"""The one batch source: any data in, batches of codes out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from bncount.core.errors import DataError, naming
from bncount.core.labels import Label, Name
from bncount.core.memory import scratch_copy
from bncount.core.parallel import core_count, parallel_map
from bncount.data.chunk import Chunk, Names
from bncount.data.chunk_sizes import even_slices, rows_per_copy, slices_of
from bncount.data.codebook import Codebook, Column
from bncount.data.coded import Coded
from bncount.data.columns import Raw, code_column, is_free_to_code
from bncount.data.frames import raw_column
from bncount.data.progress import Progress
from bncount.data.sources import stream_chunks, table_chunks
from bncount.data.weights import checked_weights, names_a_column

# A batch is short enough for Ctrl-C to act promptly, and for its copies to stay small.
_MOST_ROWS = 2**24
_MOST_CELLS = 2**29
_THREADED_CELLS = 2**17


@dataclass(frozen=True)
class Batch:
    rows: int
    columns: list[Column]
    sizes: tuple[int, ...]  # each variable's number of states so far
    weights: np.ndarray | None
    origin: str | None


class BatchReader:
    """Reads `names` from `data` once. `codebooks` then holds what the codes stand for."""

    def __init__(
        self,
        data: Any,
        names: Names,
        declared: Mapping[Name, Sequence[Label]],
        *,
        weights: Any = None,
        missing: str,
        unknown: str,
        progress: bool | None = None,
    ) -> None:
        self._data, self._names, self._weights = data, names, weights
        self._declared, self._missing, self._unknown = declared, missing, unknown
        self._progress = progress
        self.codebooks: list[Codebook] = []

    def __iter__(self) -> Iterator[Batch]:
        rows, done = 0, 0.0
        with closing(Progress(self._progress)) as progress:
            for chunk, weights in self._weighted_chunks():
                if not self.codebooks:
                    self.codebooks = [
                        Codebook(name, self._declared.get(name), self._missing, self._unknown)
                        for name in self._names or chunk.columns
                    ]
                parts = _parts(chunk, self._weights is not None)
                for part in parts:
                    with naming(chunk.origin):
                        batch = self._batch(
                            chunk[part] if len(parts) > 1 else chunk,
                            None if weights is None else checked_weights(weights[part]),
                        )
                    yield batch
                    rows += batch.rows
                    share = chunk.done and done + (chunk.done - done) * part.stop / chunk.rows
                    progress.update(rows, share)
                done = chunk.done or 0.0

    def _weighted_chunks(self) -> Iterator[tuple[Chunk, Raw]]:
        names, weights = self._names, self._weights
        if weights is None:
            yield from ((chunk, None) for chunk in self._chunks(names))
        elif names_a_column(weights):
            wanted = list(dict.fromkeys([*(names or ()), weights]))
            yield from ((chunk, chunk.columns[weights]) for chunk in self._chunks(wanted))
        else:
            yield from _beside(table_chunks(self._data, names), raw_column("weights", weights))

    def _chunks(self, names: Names) -> Iterable[Chunk]:
        chunks = table_chunks(self._data, names)
        return stream_chunks(self._data, names) if chunks is None else chunks

    def _batch(self, chunk: Chunk, weights: np.ndarray | None) -> Batch:
        def admit(share: slice) -> list[Column]:
            return [
                book.admit(code_column(book.name, chunk.columns[book.name]))
                for book in self.codebooks[share]
            ]

        width = len(self.codebooks)
        if not _repays_threads(chunk):
            columns = admit(slice(None))
        else:
            shares = even_slices(width, min(width, 4 * core_count()))
            columns = [column for share in parallel_map(admit, shares) for column in share]
        if chunk.borrowed:  # counting goes on while the next chunk is made
            columns = [column._replace(values=scratch_copy(column.values)) for column in columns]
            weights = None if weights is None else scratch_copy(weights)
        sizes = tuple(len(book.labels) for book in self.codebooks)
        return Batch(chunk.rows, columns, sizes, weights, chunk.origin)


def _parts(chunk: Chunk, weighted: bool) -> list[slice]:
    most = min(max(_MOST_CELLS // max(len(chunk.columns), 1), 1), _MOST_ROWS)
    copied = sum(chunk.borrowed or not is_free_to_code(column) for column in chunk.columns.values())
    if copied or weighted:
        most = min(most, rows_per_copy(copied + 8 * weighted))
    return slices_of(chunk.rows, most)


def _repays_threads(chunk: Chunk) -> bool:
    """Threads that make only short NumPy calls spend their time passing the GIL around."""
    uncoded = [column for column in chunk.columns.values() if type(column) is not Coded]
    if all(map(is_free_to_code, uncoded)):
        return bool(uncoded) and chunk.rows >= 2**19
    return chunk.rows >= 2**12 and chunk.rows * len(uncoded) >= _THREADED_CELLS


def _beside(chunks: Iterable[Chunk] | None, weights: Raw) -> Iterator[tuple[Chunk, Raw]]:
    if chunks is None:
        raise DataError("an array of weights needs one table in memory; name a column instead")
    rows = 0
    for chunk in chunks:
        rows += chunk.rows
        if rows <= len(weights):
            yield chunk, weights[rows - chunk.rows : rows]
    if rows != len(weights):
        raise DataError(f"there are {len(weights):,} weights for {rows:,} rows")
