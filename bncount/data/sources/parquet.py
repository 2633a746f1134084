"""Parquet files."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bncount.core.errors import DataError
from bncount.core.labels import Name
from bncount.core.memory import cell_bytes, rows_per_copy
from bncount.data.chunk import Chunk
from bncount.data.coding.columns import Raw, from_dictionary
from bncount.data.sources.arrow_columns import range_index, visible_columns
from bncount.data.wanted import AnyOf, Names, find_columns

_INDEX_BYTES = 4  # Arrow reads text as 32-bit dictionary indices
_MOST_ROWS = 2**20  # the usual row group; a batch that spans two is copied again
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary())
_DELTAS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow makes no dictionary of these
_DICTIONARIES = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}


def parquet_chunks(
    source: Path | IO[bytes],
    names: Names,
    optional: Collection[Name] = (),
    groups: list[int] | None = None,
    in_task: bool = False,
) -> Iterator[Chunk]:
    """Read `names`, of which the file may lack those that are `optional`.

    A cluster's task reads some row `groups`, on one thread and in few requests.
    """
    with pq.ParquetFile(source) as file:
        metadata, schema = file.metadata, file.schema_arrow
    parts = [metadata.row_group(i) for i in groups or range(metadata.num_row_groups)]
    # Some writers leave the footer's total at 0.
    total = (not groups and metadata.num_rows) or sum(part.num_rows for part in parts)
    ranges = range_index(schema, names, total)
    ranges = {name: labels for name, labels in ranges.items() if name not in optional}
    present = [*schema.names, *ranges]
    if names is None:
        names = visible_columns(schema, None)
    elif isinstance(names, AnyOf):
        visible = visible_columns(schema, list(map(str, names)))
        names = names.among([*visible, *ranges, *map(str, optional)], str)
    by_text = {str(name): name for name in names}
    positions = find_columns(present, list(by_text), optional)
    fields = {str(name): schema.field(i) for name, i in positions.items() if name not in ranges}

    leaves = {column.path: i for i, column in enumerate(metadata.schema)}

    def encodings(name: str) -> set[tuple[str, ...]]:
        return {part.column(leaves[name]).encodings for part in parts}

    text = [name for name, field in fields.items() if field.type in _TEXT]
    text = [name for name in text if all(map(_DELTAS.isdisjoint, encodings(name)))]
    # Without a stored dictionary, the categories are lost.
    states = _categoricals(fields, schema.pandas_metadata or {})
    states = [name for name in states if not any(map(_DICTIONARIES.isdisjoint, encodings(name)))]
    times = [name for name, field in fields.items() if pa.types.is_timestamp(field.type)]
    int96 = [name for name in times if metadata.schema[leaves[name]].physical_type == "INT96"]
    row_bytes = sum(cell_bytes(field.type, _INDEX_BYTES) for field in fields.values())

    def batches(columns: list[str], **options: Any) -> Iterator[Any]:
        with pq.ParquetFile(
            source,
            metadata=metadata,
            pre_buffer=in_task,
            buffer_size=2**20,
            page_checksum_verification=True,
            **options,
        ) as file:
            size = min(rows_per_copy(row_bytes), _MOST_ROWS)
            yield from file.iter_batches(size, groups, columns, use_threads=not in_task)

    rows, micros = 0, {name: pa.array([], pa.timestamp("us")) for name in int96}
    in_micros = {name: batches([name], coerce_int96_timestamp_unit="us") for name in int96}
    for batch in batches(list(fields), read_dictionary=text):
        columns: dict[str, Raw] = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in states:
            columns[name] = from_dictionary(columns[name])
            columns[name].are_states = True
        for name in int96:
            while len(micros[name]) < len(batch):  # the two readers may cut their batches apart
                micros[name] = pa.concat_arrays([micros[name], next(in_micros[name])[0]])
            columns[name] = _int96_times(columns[name], micros[name][: len(batch)])
            micros[name] = micros[name][len(batch) :]
        for name in ranges.keys() & positions:
            labels = ranges[name][rows : rows + len(batch)]
            columns[name] = np.arange(labels.start, labels.stop, labels.step)
        rows += len(batch)
        named = {by_text[name]: columns[name] for name in map(str, positions)}
        yield Chunk(named, len(batch), done=rows / max(total, 1))
    if rows != total:
        raise DataError(f"only {rows:,} of its {total:,} rows could be read")


def _categoricals(fields: dict[str, Any], pandas: dict[str, Any]) -> list[str]:
    """pandas' categoricals and Polars' enums of text, whose dictionaries hold every category."""
    kinds = {
        column.get("field_name"): column["pandas_type"] for column in pandas.get("columns", [])
    }
    return [
        name
        for name, field in fields.items()
        if pa.types.is_dictionary(field.type)
        and (
            kinds.get(name) == "categorical"
            or any(key.startswith(b"_PL_ENUM_VALUES") for key in field.metadata or ())
        )
    ]


def _int96_times(nanos: Any, micros: Any) -> Raw:
    """INT96 holds more than either unit: nanoseconds wrap around outside the years 1677 to 2262."""
    ns, us = (np.asarray(times.cast(pa.int64()).fill_null(0)) for times in (nanos, micros))
    # Older Arrow wrote times before 1970 so that it is the microseconds that wrap, and unevenly.
    is_early = (us > 0) & (us <= 2**64 // 1000) & (us * 1000 != ns)
    is_far = (us != ns // 1000) & ~is_early
    if not is_far.any():
        return nanos
    if (ns[~is_far] % 1000).any():
        pairs = zip(micros, nanos, is_far, strict=True)
        return [(coarse if far else fine).as_py() for coarse, fine, far in pairs]
    gaps = np.asarray(nanos.is_null())
    return pa.array(np.where(is_far, us, ns // 1000), pa.timestamp("us"), mask=gaps)
