"""Joins the small chunks of a stream, so that each column's fixed cost is paid once for many."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bncount.data.chunk import Chunk, Names, find_columns
from bncount.data.chunk_sizes import cell_bytes
from bncount.data.coded import Coded
from bncount.data.columns import Raw

_SMALL_ROWS = 2**16
_JOINED_BYTES = 2**25
_JOINED_CHUNKS = 512


def join_small(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Copy what is held back, since a generator may refill its arrays for the next chunk."""
    held: list[list[Any]] = []
    kinds: list[Any] = []
    last, rows, size = Chunk({}, 0), 0, 0

    def joined() -> Iterator[Chunk]:
        nonlocal held, rows, size
        if held:
            parts = zip(last.columns.items(), zip(*held, strict=True), strict=True)
            columns = {name: _join(column, copies) for (name, column), copies in parts}
            chunk = Chunk(columns, rows, done=last.done)
            held, rows, size = [], 0, 0
            yield chunk

    for chunk in chunks:
        if not chunk.rows:
            continue
        if chunk.rows >= _SMALL_ROWS or chunk.origin is not None or chunk.device is not None:
            yield from joined()
            yield chunk
            continue
        if (new_kinds := list(map(_kind, chunk.columns.values()))) != kinds:
            yield from joined()
        held.append(list(map(_copy, chunk.columns.values())))
        last, kinds, rows = chunk, new_kinds, rows + chunk.rows
        size += sum(len(copy) if type(copy) is bytes else 16 * chunk.rows for copy in held[-1])
        if size >= _JOINED_BYTES or len(held) >= _JOINED_CHUNKS:
            yield from joined()
    yield from joined()


def join_small_batches(sources: Iterable[Any], names: Names, borrowed: bool) -> Iterator[Any]:
    """The same for Arrow data, which Arrow joins far faster whole than column by column."""
    held: list[Any] = []
    schema, wanted, row_bytes, size = None, [], 0, 0
    for source in sources:
        small = isinstance(source, pa.RecordBatch | pa.Table) and len(source) < _SMALL_ROWS
        alike = small and schema is not None and source.schema.equals(schema)
        if held and not (alike and size < _JOINED_BYTES and len(held) < _JOINED_CHUNKS):
            yield pa.Table.from_batches(held)
            held, size = [], 0
        if not small:
            yield source
            continue
        if not alike:
            schema = source.schema
            wanted = list(find_columns(schema.names, names).values())
            row_bytes = sum(cell_bytes(schema.field(position).type, 16) for position in wanted)
        source = source if len(wanted) == source.num_columns else source.select(wanted)
        for batch in source.to_batches() if isinstance(source, pa.Table) else [source]:
            held.append(pa.concat_batches([batch]) if borrowed else batch)
            size += len(batch) * row_bytes
    if held:
        yield pa.Table.from_batches(held)


def _kind(column: Raw) -> Any:
    """Columns of one kind can be joined."""
    if type(column) is Coded:
        return column.codes.dtype, column.labels, column.gaps
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return [column.type]
    return type(column), getattr(column, "dtype", None)


def _copy(column: Raw) -> Any:
    if type(column) is Coded:
        return column.codes.tobytes()
    if isinstance(column, np.ndarray):
        is_plain = type(column) is np.ndarray and column.dtype.kind in "iubf"
        return column.tobytes() if is_plain else column.copy()
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return [pa.concat_arrays([chunk]) for chunk in getattr(column, "chunks", [column])]
    return list(column)


def _join(model: Raw, copies: tuple[Any, ...]) -> Raw:
    if type(model) is Coded:
        return model.with_codes(_join(model.codes, copies))
    if isinstance(copies[0], bytes):
        return np.frombuffer(b"".join(copies), model.dtype)
    if isinstance(model, np.ndarray):
        return (np.ma if isinstance(model, np.ma.MaskedArray) else np).concatenate(copies)
    values = list(chain.from_iterable(copies))
    return pa.chunked_array(values) if isinstance(model, pa.Array | pa.ChunkedArray) else values
