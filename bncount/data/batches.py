"""The one batch source: any data in, batches of codes out."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bncount.core.errors import DataError, naming, preview
from bncount.core.labels import Name
from bncount.core.memory import rows_per_copy, scratch_copy, slices_of
from bncount.core.parallel import core_count, parallel_map
from bncount.data.chunk import Chunk
from bncount.data.coding.codebook import Codebook
from bncount.data.coding.coded import MISSING, Coded, Column
from bncount.data.coding.columns import Raw, coded_in_bulk, is_free_to_code, is_slow_to_code
from bncount.data.device.chunks import chunk_on_host, owned
from bncount.data.device.coding import binned_on_device, code_on_device
from bncount.data.progress import Progress
from bncount.data.reading import Reading, names_a_column
from bncount.data.sources.any_source import stream_chunks, table_chunks
from bncount.data.sources.frames import raw_column
from bncount.data.wanted import Names, find_columns
from bncount.data.weights import check_index, checked_weights, checked_weights_on

# A batch is short enough for Ctrl-C to act promptly, and for its copies to stay small.
_ROWS_PER_CORE = 2**23
_CELLS_PER_CORE = 2**29
_MOST_DEVICE_ROWS = 2**28
_PROBE_CELLS = 2**20
_THREADED_CELLS = 2**17


@dataclass(frozen=True)
class Batch:
    rows: int
    columns: list[Column]
    sizes: tuple[int, ...]  # each variable's number of states so far
    weights: Any  # an array beside the columns, or None
    origin: str | None
    device: Any  # where the columns lie; None for the host
    gaps: frozenset[int] = frozenset()  # the variables with missing cells that `missing=` allows
    keep: Any = None  # a boolean array of the rows that count; None for all
    lent: dict[Any, Any] = field(default_factory=dict)  # Arrow's views of the columns, once made


class BatchReader:
    """Reads `data` once. `codebooks` then holds what the codes stand for.

    Where the reading allows a column to be absent, it has only missing cells.
    """

    def __init__(self, data: Any, reading: Reading) -> None:
        self._data, self._reading = data, reading
        self.codebooks: list[Codebook] = []

    def __iter__(self) -> Generator[Batch, None, None]:
        with closing(self.uncoded()) as parts:
            for chunk, weights in parts:
                yield self.batch(chunk, self.codebooks, weights)

    def review(self) -> None:
        """Once all rows are read, tell of doubtful cells. `Codebook.finish` does that too."""
        for book in self.codebooks:
            book.review_cells()

    def uncoded(self) -> Generator[tuple[Chunk, Raw], None, None]:
        """Each batch's rows and weights, for a caller that codes only some columns."""
        reading, rows, done = self._reading, 0, 0.0
        with closing(Progress(reading.progress)) as progress:
            for chunk, weights in self._weighted_chunks():
                if not self.codebooks:
                    self.codebooks = [
                        Codebook(name, reading.states.get(name), reading.missing, reading.unknown)
                        for name in reading.columns or chunk.columns
                    ]
                    if not self.codebooks:
                        raise DataError("the data has no columns")
                elif reading.columns is None:
                    with naming(chunk.origin):
                        _check_same_columns(chunk, [book.name for book in self.codebooks])
                parts = _parts(chunk, reading.weights is not None, is_first=not rows)
                for part in parts:
                    own = chunk[part] if len(parts) > 1 else chunk
                    yield own, None if weights is None else weights[part]
                    rows += part.stop - part.start
                    share = chunk.done and done + (chunk.done - done) * part.stop / chunk.rows
                    progress.update(rows, share)
                done = chunk.done or 0.0

    def _weighted_chunks(self) -> Iterator[tuple[Chunk, Raw]]:
        names, weights = self._reading.columns, self._reading.weights
        if weights is None:
            yield from ((chunk, None) for chunk in self._chunks(names))
        elif not names_a_column(weights):
            check_index(weights, self._data)
            yield from _beside(table_chunks(self._data, names), raw_column("weights", weights))
        elif names is not None:
            wanted = self._reading.with_weights()
            yield from ((chunk, chunk.columns[weights]) for chunk in self._chunks(wanted))
        else:
            for chunk in self._chunks(None):
                with naming(chunk.origin):
                    find_columns(list(chunk.columns), [weights])
                yield chunk, chunk.columns.pop(weights)

    def _chunks(self, names: Names) -> Iterable[Chunk]:
        chunks = table_chunks(self._data, names)
        chunks = stream_chunks(self._data, names) if chunks is None else chunks
        chunks = map(self._without_blank_rows, chunks)
        return map(chunk_on_host, chunks) if self._reading.to_host else chunks

    def _without_blank_rows(self, chunk: Chunk) -> Chunk:
        """A blank row of a CSV file is no row, unless it needs an answer or may hold labels."""
        if chunk.blank is None and not chunk.has_empty_lines:
            return chunk
        states = (self._reading.states.get(name, ()) for name in chunk.columns)
        if self._reading.answers_rows or any("" in own for own in states if type(own) is not range):
            if chunk.has_empty_lines:
                raise DataError(
                    f"{chunk.origin}: an empty line in a file of one column may be a cell or not",
                    'write NA for a missing cell and "" for an empty label',
                    "remove the line",
                )
        elif chunk.blank is not None:
            columns = {n: c[~chunk.blank] for n, c in chunk.columns.items()}
            return replace(chunk, columns=columns, rows=chunk.rows - int(chunk.blank.sum()))
        return chunk

    def batch(self, chunk: Chunk, books: list[Codebook], weights: Raw = None) -> Batch:
        """Code the columns of `books`."""
        if chunk.device is not None and any(book.name not in chunk.columns for book in books):
            chunk = chunk_on_host(chunk)
        for book in books if chunk.origin else ():
            book.origin = chunk.origin
        with naming(chunk.origin):
            if chunk.device is None:
                weights = None if weights is None else checked_weights(weights)
                columns = _admit_on_host(chunk, books)
                if chunk.borrowed:  # counting goes on while the next chunk is made
                    columns = [c._replace(values=scratch_copy(c.values)) for c in columns]
                    weights = None if weights is None else scratch_copy(weights)
            else:
                chunk = owned(chunk) if chunk.borrowed else chunk
                weights = None if weights is None else checked_weights_on(chunk.device, weights)
                columns = _admit_on_device(chunk, books)
        sizes = tuple(len(book.labels) for book in books)
        return Batch(chunk.rows, columns, sizes, weights, chunk.origin, chunk.device)


def _check_same_columns(chunk: Chunk, names: list[Name]) -> None:
    wanted = find_columns(list(chunk.columns), names)
    if spare := [name for name in chunk.columns if name not in wanted]:
        raise DataError(
            f"earlier rows lack the columns {preview(spare)}",
            "give every file or batch the same columns",
        )


def _admit_on_device(chunk: Chunk, books: list[Codebook]) -> list[Column]:
    binned = {b.name: binned_on_device(chunk.columns[b.name], b.bins, b.labels) for b in books}
    coded = code_on_device(binned)
    return [book.admit(coded[book.name]) for book in books]


def _admit_on_host(chunk: Chunk, books: list[Codebook]) -> list[Column]:
    columns = coded_in_bulk(
        [chunk.columns.get(book.name) for book in books], [book.labels for book in books]
    )

    def admit(share: slice) -> list[Column]:
        return [
            book.admit_values(column)
            if column is not None
            else Column(np.broadcast_to(np.int8(MISSING), chunk.rows), 0, None, True)
            for book, column in zip(books[share], columns[share], strict=True)
        ]

    if not _repays_threads(chunk.rows, columns, books):
        return admit(slice(None))
    shares = slices_of(len(books), -(-len(books) // (4 * core_count())))
    return [column for share in parallel_map(admit, shares) for column in share]


def _parts(chunk: Chunk, weighted: bool, is_first: bool) -> list[slice]:
    """The rows of each batch."""
    if chunk.device is not None:
        return slices_of(chunk.rows, _MOST_DEVICE_ROWS)
    most = min(max(_CELLS_PER_CORE // max(len(chunk.columns), 1), 1), _ROWS_PER_CORE) * core_count()
    copied = sum(chunk.borrowed or not is_free_to_code(column) for column in chunk.columns.values())
    if copied or weighted:
        most = min(most, rows_per_copy(copied + 8 * weighted))
    # Text is slow to code, so a short first batch lets a request be refused quickly.
    slow = sum(map(is_slow_to_code, chunk.columns.values())) if is_first and copied else 0
    probe = _PROBE_CELLS // slow if chunk.rows * slow > 8 * _PROBE_CELLS else 0
    rest = [
        slice(probe + part.start, probe + part.stop) for part in slices_of(chunk.rows - probe, most)
    ]
    return [slice(0, probe), *rest] if probe else rest


def _repays_threads(rows: int, columns: list[Raw], books: list[Codebook]) -> bool:
    """Threads that make only short NumPy calls spend their time passing the GIL around."""
    uncoded = [column for column in columns if column is not None and type(column) is not Coded]
    if all(map(is_free_to_code, uncoded)):
        return bool(uncoded) and rows >= 2**19
    arrays = [book for book, c in zip(books, columns, strict=True) if type(c) is np.ndarray]
    if len(arrays) == len(uncoded) and all(book.bins for book in arrays):
        return rows >= 2**17
    return rows >= 2**12 and rows * len(uncoded) >= _THREADED_CELLS


def _beside(chunks: Iterable[Chunk] | None, weights: Raw) -> Iterator[tuple[Chunk, Raw]]:
    if chunks is None:
        raise DataError("an array of weights needs one table in memory", "name a column instead")
    rows = 0
    for chunk in chunks:
        rows += chunk.rows
        if rows <= len(weights):
            yield chunk, weights[rows - chunk.rows : rows]
    if rows != len(weights):
        raise DataError(f"there are {len(weights):,} weights for {rows:,} rows")
