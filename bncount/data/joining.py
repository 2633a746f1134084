"""Joins the small chunks of a stream, so that each column's fixed cost is paid once for many."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bncount.core.memory import scratch, scratch_copy
from bncount.data.chunk import Chunk, Names, find_columns
from bncount.data.chunk_sizes import cell_bytes
from bncount.data.coded import Coded
from bncount.data.columns import Raw
from bncount.data.frames import arrow_chunk, is_instance, polars_as_arrow

_SMALL_ROWS = 2**16
_JOINED_BYTES = 2**26
_JOINED_CHUNKS = 512
_OTHER_BYTES = 16  # a guess at the size of a cell of text


def join_small(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Copy what is held back, since a generator may refill its arrays for the next chunk."""
    pile = None
    for chunk in chunks:
        if not chunk.rows:
            continue
        small = chunk.rows < _SMALL_ROWS and chunk.origin is None and chunk.device is None
        if pile is not None and not (small and pile.takes(chunk)):
            yield pile.joined()
            pile = None
        if small:
            pile = pile or _Pile(chunk)
            pile.add(chunk)
        else:
            yield chunk
    if pile is not None:
        yield pile.joined()


class _Pile:
    """Chunks with columns of the same kinds. Numbers go straight into their joined arrays."""

    def __init__(self, first: Chunk) -> None:
        self._last, self._rows, self._chunks = first, 0, 0
        self._names, self._kinds = list(first.columns), list(map(_kind, first.columns.values()))
        types = [_number_type(column) for column in first.columns.values()]
        row_bytes = sum(_OTHER_BYTES if dtype is None else dtype.itemsize for dtype in types)
        self._room = min(
            max(_JOINED_BYTES // max(row_bytes, 1), first.rows), _JOINED_CHUNKS * first.rows
        )
        self._stores: list[Any] = [[] if t is None else scratch((self._room,), t) for t in types]

    def takes(self, chunk: Chunk) -> bool:
        fits = self._rows + chunk.rows <= self._room and self._chunks < _JOINED_CHUNKS
        alike = fits and list(chunk.columns) == self._names
        return alike and list(map(_kind, chunk.columns.values())) == self._kinds

    def add(self, chunk: Chunk) -> None:
        rows = slice(self._rows, self._rows + chunk.rows)
        for store, column in zip(self._stores, chunk.columns.values(), strict=True):
            if type(store) is list:
                store.append(_copy(column))
            else:
                store[rows] = column.codes if type(column) is Coded else column
        self._last, self._rows, self._chunks = chunk, rows.stop, self._chunks + 1

    def joined(self) -> Chunk:
        columns = {}
        for (name, model), store in zip(self._last.columns.items(), self._stores, strict=True):
            if type(store) is list:
                values = _join(model, store)
            elif 4 * self._rows < self._room:  # a few rows must not keep the whole store alive
                values = scratch_copy(store[: self._rows])
            else:
                values = store[: self._rows]
            columns[name] = model.with_codes(values) if type(model) is Coded else values
        return Chunk(columns, self._rows, done=self._last.done)


def join_small_batches(sources: Iterable[Any], names: Names, borrowed: bool) -> Iterator[Any]:
    """The same for Arrow and Polars data, which is far faster to hold whole than by column.

    What it joins comes as a Chunk, and any other source as it is.
    """
    held: list[Any] = []
    schema, wanted, row_bytes, size, was_polars = None, [], 0, 0, False
    for source in sources:
        is_polars = is_instance(source, "polars", "DataFrame")  # whose enums are in the metadata
        if is_polars and 0 < len(source) < _SMALL_ROWS:
            source = polars_as_arrow(source, names)
        small = isinstance(source, pa.RecordBatch | pa.Table) and len(source) < _SMALL_ROWS
        alike = (
            small and schema is not None and source.schema.equals(schema, is_polars or was_polars)
        )
        was_polars = is_polars
        if held and not (alike and size < _JOINED_BYTES and len(held) < _JOINED_CHUNKS):
            yield arrow_chunk(pa.Table.from_batches(held), names)
            held, size = [], 0
        if not small:
            yield source
            continue
        if not alike:
            schema = source.schema
            wanted = list(find_columns(schema.names, names).values())
            row_bytes = sum(
                cell_bytes(schema.field(position).type, _OTHER_BYTES) for position in wanted
            )
        source = source if len(wanted) == source.num_columns else source.select(wanted)
        for batch in source.to_batches() if isinstance(source, pa.Table) else [source]:
            held.append(pa.concat_batches([batch]) if borrowed else batch)
            size += len(batch) * row_bytes
    if held:
        yield arrow_chunk(pa.Table.from_batches(held), names)


def _kind(column: Raw) -> Any:
    """Columns of one kind can be joined."""
    if type(column) is Coded:
        return column.codes.dtype, column.labels, column.gaps
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return [column.type]
    return type(column), getattr(column, "dtype", None)


def _number_type(column: Raw) -> np.dtype | None:
    values = column.codes if type(column) is Coded else column
    return values.dtype if type(values) is np.ndarray and values.dtype.kind in "iubf" else None


def _copy(column: Raw) -> Any:
    if isinstance(column, np.ndarray):
        return column.copy()
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return [pa.concat_arrays([chunk]) for chunk in getattr(column, "chunks", [column])]
    return list(column)


def _join(model: Raw, copies: list[Any]) -> Raw:
    if isinstance(model, np.ndarray):
        return (np.ma if isinstance(model, np.ma.MaskedArray) else np).concatenate(copies)
    values = list(chain.from_iterable(copies))
    return pa.chunked_array(values) if isinstance(model, pa.Array | pa.ChunkedArray) else values
