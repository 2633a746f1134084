"""Parquet files."""

from collections.abc import Callable, Collection, Iterator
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
from bncount.data.coding.ordering import MANY_LABELS
from bncount.data.sources.ahead import Part
from bncount.data.sources.arrow_columns import range_index, visible_columns
from bncount.data.wanted import AnyOf, Names, find_columns

_INDEX_BYTES = 4  # Arrow reads text as 32-bit dictionary indices
_MOST_ROWS = 2**20  # the usual row group; a batch that spans two is copied again
_THREADED_BYTES = 2**20
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary())
_DELTAS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow makes no dictionary of these
_DICTIONARIES = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}


def parquet_chunks(
    source: IO[bytes], names: Names, groups: list[int] | None, in_task: bool
) -> Iterator[Chunk]:
    """Read some row `groups`. A cluster's task does so on one thread, and in few requests."""
    for part in ParquetReader(source, names, (), groups, in_task).parts(lambda: None):
        yield from part.chunks


class ParquetReader:
    """Reads the footer of a file, which may lack those `names` that are `optional`."""

    def __init__(
        self,
        source: Path | IO[bytes],
        names: Names,
        optional: Collection[Name],
        groups: list[int] | None = None,
        in_task: bool = False,
    ) -> None:
        with pq.ParquetFile(source) as file:
            metadata, schema = file.metadata, file.schema_arrow
        self._source, self._metadata = source, metadata
        self._groups = {i: metadata.row_group(i) for i in groups or range(metadata.num_row_groups)}
        self._rows = sum(group.num_rows for group in self._groups.values())
        if not groups and metadata.num_rows not in (0, self._rows):  # some writers leave it at 0
            raise _lost_rows_error(self._rows, metadata.num_rows)

        ranges = range_index(schema, names, self._rows)
        ranges = {name: labels for name, labels in ranges.items() if name not in optional}
        if names is None:
            names = visible_columns(schema, None)
        elif isinstance(names, AnyOf):
            visible = visible_columns(schema, list(map(str, names)))
            names = names.among([*visible, *ranges, *map(str, optional)], str)
        by_text = {str(name): name for name in names}
        positions = find_columns([*schema.names, *ranges], list(by_text), optional)
        self._names = {text: name for text, name in by_text.items() if text in positions}
        self._ranges = {name: labels for name, labels in ranges.items() if name in positions}
        fields = {name: schema.field(positions[name]) for name in self._names if name not in ranges}
        self._stored = list(fields)

        leaves = {column.path: i for i, column in enumerate(metadata.schema)}

        def encodings(name: str) -> set[tuple[str, ...]]:
            return {group.column(leaves[name]).encodings for group in self._groups.values()}

        text = [name for name, field in fields.items() if field.type in _TEXT]
        self._text = [name for name in text if all(map(_DELTAS.isdisjoint, encodings(name)))]
        self._categoricals = [
            name
            for name in _categoricals(fields, schema.pandas_metadata or {})
            # Without a stored dictionary, the categories are lost.
            if not any(map(_DICTIONARIES.isdisjoint, encodings(name)))
        ]
        times = [name for name, field in fields.items() if pa.types.is_timestamp(field.type)]
        self._int96 = [n for n in times if metadata.schema[leaves[n]].physical_type == "INT96"]
        self._row_bytes = sum(cell_bytes(field.type, _INDEX_BYTES) for field in fields.values())
        self._batch_rows = min(rows_per_copy(self._row_bytes), _MOST_ROWS)
        self._threads_pay = not in_task and self._rows * self._row_bytes > _THREADED_BYTES

    def parts(self, check_unchanged: Callable[[], None]) -> list[Part]:
        """A part for each run of row groups.

        The footer may well fit a newer file of the same name, so each part ends with the check.
        """
        lengths = {i: group.num_rows for i, group in self._groups.items()}
        return [
            Part(
                self._chunks(run, start, stop, check_unchanged),
                self._row_bytes * min(stop - start, self._batch_rows),
            )
            for run, start, stop in _runs(lengths, self._batch_rows)
        ]

    def _batches(self, run: list[int], columns: list[str], **options: Any) -> Iterator[Any]:
        with pq.ParquetFile(
            self._source,
            metadata=self._metadata,
            pre_buffer=not isinstance(self._source, Path),  # one request for neighbouring columns
            buffer_size=2**20,
            page_checksum_verification=True,
            **options,
        ) as file:
            yield from file.iter_batches(self._batch_rows, run, columns, self._threads_pay)

    def _chunks(
        self, run: list[int], row: int, stop: int, check_unchanged: Callable[[], None]
    ) -> Iterator[Chunk]:
        micros = {name: pa.array([], pa.timestamp("us")) for name in self._int96}
        in_micros = {n: self._batches(run, [n], coerce_int96_timestamp_unit="us") for n in micros}
        for batch in self._batches(run, self._stored, read_dictionary=self._text):
            columns: dict[str, Raw] = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name in self._categoricals:
                columns[name] = from_dictionary(columns[name], are_states=True)
            for name in self._text:
                if len(columns[name].dictionary) > MANY_LABELS:  # slow, so done on this thread
                    columns[name] = from_dictionary(columns[name])
            for name in self._int96:
                while len(micros[name]) < len(batch):  # the two readers may cut their batches apart
                    micros[name] = pa.concat_arrays([micros[name], next(in_micros[name])[0]])
                columns[name] = _int96_times(columns[name], micros[name][: len(batch)])
                micros[name] = micros[name][len(batch) :]
            for name, labels in self._ranges.items():
                own = labels[row : row + len(batch)]
                columns[name] = np.arange(own.start, own.stop, own.step)
            row += len(batch)
            if row == stop:  # before the yield, as the thread that reads ahead stops there
                check_unchanged()
            named = {name: columns[text] for text, name in self._names.items()}
            yield Chunk(named, len(batch), done=row / max(self._rows, 1))
        if row != stop:
            raise _lost_rows_error(self._rows - stop + row, self._rows)


def _runs(lengths: dict[int, int], most: int) -> Iterator[tuple[list[int], int, int]]:
    """Yield row groups that make one batch, or else a lone one, with their first and end rows."""
    run: list[int] = []
    start = stop = 0
    for group, length in lengths.items():
        if run and stop + length - start > most:
            yield run, start, stop
            run, start = [], stop
        run.append(group)
        stop += length
    if run:
        yield run, start, stop


def _lost_rows_error(read: int, total: int) -> DataError:
    return DataError(f"only {read:,} of its {total:,} rows could be read")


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
