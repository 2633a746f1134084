"""Joins the small chunks of a stream, so that each column's fixed cost is paid once for many."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bncount.core.memory import cell_bytes, scratch, scratch_copy
from bncount.core.optional import is_instance
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded
from bncount.data.coding.columns import Raw
from bncount.data.sources.arrow_columns import find_fields, wanted_range_index
from bncount.data.sources.frames import arrow_chunk, polars_select
from bncount.data.wanted import Names

_SMALL_ROWS = 2**16
_JOINED_BYTES = 2**26
_JOINED_CHUNKS = 512
_OTHER_BYTES = 16  # a guess at the size of a cell of text


def join_small(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    return _joined(
        (chunk for chunk in chunks if chunk.rows), lambda c: _Pile(c) if _is_small(c) else None
    )


def join_small_tables(sources: Iterable[Any], names: Names, borrowed: bool) -> Iterator[Any]:
    """Arrow and Polars data is far faster to hold whole than column by column.

    Joined Arrow data comes as a Chunk that is not borrowed. Other sources pass through.
    """

    def start(source: Any) -> Any:
        if _is_small_arrow(source) and not wanted_range_index(source.schema, names):
            return _ArrowPile(source, names, borrowed)
        if _is_small_polars(source) and sys.modules["polars"].Object not in source.dtypes:
            return _PolarsPile(source, names)
        return None

    return _joined(sources, start)


def _joined(items: Iterable[Any], start: Callable[[Any], Any]) -> Iterator[Any]:
    """A pile copies what it takes, since a generator may refill its arrays for the next item."""
    pile, held = None, 0
    for item in items:
        if pile is not None and held < _JOINED_CHUNKS and pile.add(item):
            held += 1
            continue
        if pile is not None:
            yield pile.joined()
        pile, held = start(item), 1
        if pile is None or not pile.add(item):
            pile = None
            yield item
    if pile is not None:
        yield pile.joined()


def _is_small(chunk: Chunk) -> bool:
    return chunk.rows < _SMALL_ROWS and chunk.origin is None and chunk.device is None


def _is_small_arrow(source: Any) -> bool:
    return isinstance(source, pa.RecordBatch | pa.Table) and 0 < len(source) < _SMALL_ROWS


def _is_small_polars(source: Any) -> bool:
    return is_instance(source, "polars", "DataFrame") and 0 < len(source) < _SMALL_ROWS


class _Pile:
    """Chunks with columns of the same kinds. Numbers go straight into their joined arrays."""

    def __init__(self, first: Chunk) -> None:
        self._last, self._rows = first, 0
        self._names, self._kinds = list(first.columns), list(map(_kind, first.columns.values()))
        types = [_number_type(column) for column in first.columns.values()]
        row_bytes = sum(_OTHER_BYTES if dtype is None else dtype.itemsize for dtype in types)
        self._room = min(
            max(_JOINED_BYTES // max(row_bytes, 1), first.rows), _JOINED_CHUNKS * first.rows
        )
        self._stores: list[Any] = [[] if t is None else scratch((self._room,), t) for t in types]

    def add(self, chunk: Chunk) -> bool:
        rows = slice(self._rows, self._rows + chunk.rows)
        if not (
            rows.stop <= self._room and _is_small(chunk) and list(chunk.columns) == self._names
        ):
            return False
        if list(map(_kind, chunk.columns.values())) != self._kinds:
            return False
        for store, column in zip(self._stores, chunk.columns.values(), strict=True):
            if type(store) is list:
                store.append(_copy(column))
            else:
                store[rows] = column.codes if type(column) is Coded else column
        self._last, self._rows = chunk, rows.stop
        return True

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


class _ArrowPile:
    def __init__(self, first: Any, names: Names, borrowed: bool) -> None:
        self._schema, self._names, self._borrowed = first.schema, names, borrowed
        self._wanted = list(find_fields(first.schema, names).values())
        types = (first.schema.field(position).type for position in self._wanted)
        self._room = _JOINED_BYTES // max(sum(cell_bytes(t, _OTHER_BYTES) for t in types), 1)
        self._batches: list[Any] = []
        fields = map(first.schema.field, self._wanted)
        self._by_column = any(_has_numbers_as_labels(field.type) for field in fields)

    def add(self, source: Any) -> bool:
        if not (self._room > 0 and _is_small_arrow(source) and source.schema.equals(self._schema)):
            return False
        source = source if len(self._wanted) == source.num_columns else source.select(self._wanted)
        for batch in source.to_batches() if isinstance(source, pa.Table) else [source]:
            self._batches.append(_copy_batch(batch, self._by_column) if self._borrowed else batch)
        self._room -= len(source)
        return True

    def joined(self) -> Chunk:
        return arrow_chunk(pa.Table.from_batches(self._batches), self._names)


class _PolarsPile:
    def __init__(self, first: Any, names: Names) -> None:
        # `extend` copies, except into an empty frame, so the pile begins with a spare row.
        self._names, self._frame = names, polars_select(first, names)[[0]]
        self._decimals = [pair for pair in self._frame.schema.items() if pair[1].is_decimal()]

    def add(self, source: Any) -> bool:
        if not _is_small_polars(source) or self._frame.estimated_size() >= _JOINED_BYTES:
            return False
        source = polars_select(source, self._names)
        try:
            self._frame.vstack(source)  # far faster than comparing the types of enums
        except sys.modules["polars"].exceptions.PolarsError:
            return False
        if any(source[name].dtype != kind for name, kind in self._decimals):
            return False  # Polars would join them, and put nulls for the values that do not fit
        self._frame.extend(source)
        return True

    def joined(self) -> Any:
        return self._frame[1:]


def _kind(column: Raw) -> Any:
    """Columns of one kind can be joined."""
    if type(column) is Coded:
        return column.codes.dtype, column.labels, column.low, column.gaps, column.are_states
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
        return list(map(_copy_array, getattr(column, "chunks", [column])))
    return list(column)


def _has_numbers_as_labels(kind: Any) -> bool:
    """Arrow's copies share a dictionary, and one of numbers may be a view of a NumPy array."""
    return pa.types.is_dictionary(kind) and pa.types.is_primitive(kind.value_type)


def _copy_batch(batch: Any, by_column: bool) -> Any:
    if not by_column:
        return pa.concat_batches([batch])
    return pa.RecordBatch.from_arrays(list(map(_copy_array, batch.columns)), schema=batch.schema)


def _copy_array(array: Any) -> Any:
    if not _has_numbers_as_labels(array.type):
        return pa.concat_arrays([array])
    parts = map(_copy_array, (array.indices, array.dictionary))
    return pa.DictionaryArray.from_arrays(*parts, ordered=array.type.ordered, safe=False)


def _join(model: Raw, copies: list[Any]) -> Raw:
    if isinstance(model, np.ndarray):
        return (np.ma if isinstance(model, np.ma.MaskedArray) else np).concatenate(copies)
    values = list(chain.from_iterable(copies))
    return pa.chunked_array(values) if isinstance(model, pa.Array | pa.ChunkedArray) else values
