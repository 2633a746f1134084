"""Takes the needed columns out of frames and mappings, without copying them."""

import sys
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from bncount.core.errors import DataError
from bncount.core.labels import Label, Name
from bncount.core.memory import rows_per_copy, slices_of
from bncount.core.optional import is_instance
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded
from bncount.data.coding.columns import Raw, from_dictionary, from_indices
from bncount.data.device.chunks import device_chunks, on_host
from bncount.data.device.columns import DeviceColumn, as_array, is_tensor
from bncount.data.sources.arrow_columns import find_fields, with_range_index
from bncount.data.sources.distributed import refuse_distributed
from bncount.data.wanted import Names, find_columns

_known_labels: dict[int, tuple[weakref.ref[Any], list[Label]]] = {}


def pandas_chunk(frame: Any, names: Names) -> Chunk:
    named = [level for level in frame.index.names if level is not None and level in (names or ())]
    if levels := [level for level in named if level not in frame.columns]:
        frame = frame.reset_index(levels)
    positions = find_columns(_labels_of(frame.columns), names)
    columns = _pandas_columns_at(frame, positions.values())
    return Chunk(dict(zip(positions, columns, strict=True)), len(frame))


def pandas_columns(frame: Any) -> list[Raw]:
    return _pandas_columns_at(frame, range(frame.shape[1]))


def _pandas_columns_at(frame: Any, positions: Collection[int]) -> list[Raw]:
    try:
        # The public way builds a Series, which takes longer than counting 50,000 of its cells.
        arrays = list(map(frame._get_column_array, positions))
    except Exception:  # it is private to pandas, which may change it in any way
        arrays = [frame.iloc[:, position].array for position in positions]
    return list(map(_pandas_column, arrays))


def _pandas_column(array: Any) -> Raw:
    if type(array) is sys.modules["pandas"].Categorical:
        return Coded(array.codes, _labels_of(array.dtype.categories), 0, True, True)
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, sys.modules["pandas"].arrays.ArrowExtensionArray):
        return array.__arrow_array__()
    if hasattr(array.dtype, "numpy_dtype") and hasattr(array, "__arrow_array__"):
        return pa.array(array)  # nullable numbers and booleans
    return np.asarray(array)


def _labels_of(index: Any) -> list[Label]:
    """The labels of a pandas Index, remembered while it lives: a stream's frames share them."""
    if (known := _known_labels.get(id(index))) is not None:
        return known[1]
    in_arrow = getattr(index.dtype, "storage", None) == "pyarrow"  # then `tolist` is slow
    labels = index.array.__arrow_array__().to_pylist() if in_arrow else index.tolist()
    labels = list(index.to_numpy()) if index.dtype == np.float32 else labels  # so 0.1 stays 0.1
    forget = partial(_known_labels.pop, id(index))
    _known_labels[id(index)] = weakref.ref(index, forget), labels
    return labels


def _require_polars(least: tuple[int, int], fault: str) -> None:
    """Polars is optional, so pip does not enforce its version."""
    if _release(version := sys.modules["polars"].__version__) < least:
        raise ImportError(f"Polars {version} {fault}; upgrade it with pip install -U polars")


@cache
def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def polars_select(frame: Any, names: Names) -> Any:
    positions = find_columns(frame.columns, names)
    return frame if len(positions) == frame.width else frame[:, list(positions.values())]


def polars_chunks(frame: Any, names: Names) -> Iterator[Chunk]:
    frame = polars_select(frame, names)
    for rows in slices_of(frame.height, rows_per_copy(frame.width)):
        part = frame if rows.stop - rows.start == frame.height else frame[rows]
        columns = dict(zip(part.columns, map(_polars_column, part.get_columns()), strict=True))
        yield Chunk(columns, part.height, done=rows.stop / frame.height)


def lazy_polars_chunks(query: Any, names: Names) -> Iterator[Chunk]:
    _require_polars((1, 37), "hides an error in the middle of a LazyFrame, which would lose rows")
    positions = find_columns(query.collect_schema().names(), names)
    query = query.select(sys.modules["polars"].nth(list(positions.values())))
    frames = query.collect_batches(chunk_size=rows_per_copy(16 * len(positions)))
    return (replace(chunk, done=None) for frame in frames for chunk in polars_chunks(frame, names))


def _polars_column(series: Any) -> Raw:
    _require_polars((1, 34), "gives its columns in forms that bncount cannot read")
    polars, kind = sys.modules["polars"], type(series.dtype)
    if kind in (polars.Object, polars.Int128):
        return series.to_list()
    if kind is polars.Categorical and hasattr(series.dtype.categories, "to_series"):
        # Its export to Arrow is slow. Its codes are process-wide, so labels may be unused.
        codes = series.to_physical()
        if (highest := codes.max() or 0) < len(series):
            labels = series.dtype.categories.to_series()[: highest + 1]
            return from_indices(pa.chunked_array(codes), pa.chunked_array(labels).combine_chunks())
    column = pa.chunked_array(series)
    return from_dictionary(column, are_states=True) if kind is polars.Enum else column


def arrow_chunk(table: Any, names: Names) -> Chunk:
    table = with_range_index(table, names)
    positions = find_fields(table.schema, names)
    return Chunk({name: table.column(i) for name, i in positions.items()}, table.num_rows)


def mapping_chunks(mapping: Mapping[Name, Any], names: Names) -> list[Chunk]:
    columns = {name: raw_column(name, mapping[name]) for name in find_columns(list(mapping), names)}
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        (rows, name), (other_rows, other), *_ = lengths.items()
        raise DataError(
            f"columns differ in length: {name!r} has {rows:,} rows and {other!r} has {other_rows:,}"
        )
    if columns and all(isinstance(column, DeviceColumn) for column in columns.values()):
        return device_chunks(columns)
    return [
        Chunk({name: on_host(column) for name, column in columns.items()}, next(iter(lengths), 0))
    ]


def raw_column(name: Name, values: Any) -> Raw:
    if type(values) is Coded or (type(values) is np.ndarray and values.ndim == 1):
        return values
    refuse_distributed(values)
    if is_tensor(values):
        values = as_array(values)
        if values.ndim != 1:
            raise DataError(f"column {name!r} must be 1-D, but has the shape {values.shape}")
        return values if isinstance(values, np.ndarray) else DeviceColumn(values, 0, 0, len(values))
    if isinstance(values, list | tuple | pa.Array | pa.ChunkedArray):
        return values
    if is_instance(values, "pandas", "Series", "Index"):
        return _pandas_column(values.array)
    if is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        return _pandas_column(values)
    if is_instance(values, "polars", "Series"):
        return _polars_column(values)
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return list(values)
    if hasattr(values, "__array__"):
        return raw_column(name, np.asarray(values))
    raise DataError(
        f"column {name!r} must be a list or array of values, not {type(values).__name__}",
        "put the value of one row in a list, and make a DataFrame of a list of records",
    )
