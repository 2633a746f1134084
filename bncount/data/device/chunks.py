"""Makes chunks of columns that lie on devices."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded, Column, staged
from bncount.data.coding.columns import Raw
from bncount.data.device.columns import DeviceColumn
from bncount.data.device.scope import computing_on


def on_host(column: Raw) -> Raw:
    if isinstance(column, Coded):
        return column.with_codes(on_host(column.codes))
    return np.asarray(column.values()) if isinstance(column, DeviceColumn) else column


def chunk_on_host(chunk: Chunk) -> Chunk:
    if chunk.device is None:
        return chunk
    columns = {name: on_host(column) for name, column in chunk.columns.items()}
    return replace(chunk, columns=columns, device=None)


def owned(chunk: Chunk) -> Chunk:
    """Copy a chunk on its device. A generator may refill a DLPack tensor, or donate an array."""
    copies: dict[int, jax.Array] = {}

    def own(column: Raw) -> Raw:
        if isinstance(column, Coded):
            return column.with_codes(own(column.codes))
        if id(column.array) not in copies:
            with computing_on(column.device):
                rows = column.array[column.start : column.stop]
                copies[id(column.array)] = rows.copy().block_until_ready()
        return DeviceColumn(copies[id(column.array)], column.position, 0, len(column))

    return replace(chunk, columns={name: own(column) for name, column in chunk.columns.items()})


def device_chunks(columns: dict[Any, DeviceColumn]) -> list[Chunk]:
    """Cut whole columns where their shards end, so that each run of rows is on one device."""
    arrays = {id(column.array): column.array for column in columns.values()}
    device, *others = set().union(*(array.devices() for array in arrays.values()))
    if not others:
        return [Chunk(columns, len(next(iter(columns.values()))), device=device)]
    shards = {
        key: [(_spans(shard.index, array.shape), shard.data) for shard in array.addressable_shards]
        for key, array in arrays.items()
    }
    ends = sorted({0, *(rows.stop for parts in shards.values() for (rows, _), _ in parts)})
    chunks = []
    for start, stop in pairwise(ends):
        run: dict[Any, DeviceColumn] = {}
        fetched: dict[int, jax.Array] = {}
        device = None
        for name, column in columns.items():
            holders = [
                (rows, positions, data)
                for (rows, positions), data in shards[id(column.array)]
                if start in rows and column.position in positions
            ]
            rows, positions, data = min(holders, key=lambda holder: holder[2].devices() != {device})
            device = device or next(iter(data.devices()))
            if id(data) not in fetched:  # moves only what was sharded by column
                with computing_on(device):
                    fetched[id(data)] = (
                        data if data.devices() == {device} else jax.device_put(data, device)
                    )
            position = column.position - positions.start
            run[name] = DeviceColumn(
                fetched[id(data)], position, start - rows.start, stop - rows.start
            )
        chunks.append(Chunk(run, stop - start, device=device, done=stop / ends[-1]))
    return chunks


def in_one_shard(column: DeviceColumn, device: Any) -> DeviceColumn | None:
    """The same rows in a shard that holds them all, on `device` if one is there."""
    shards = sorted(column.array.addressable_shards, key=lambda shard: shard.device != device)
    for shard in shards:
        rows, positions = _spans(shard.index, column.array.shape)
        if rows.start <= column.start and column.stop <= rows.stop and column.position in positions:
            ends = column.start - rows.start, column.stop - rows.start
            return DeviceColumn(shard.data, column.position - positions.start, *ends)
    return None


def _spans(index: tuple[slice, ...], shape: tuple[int, ...]) -> tuple[range, range]:
    """The rows and the columns of a shard."""
    return range(shape[0])[index[0]], range(shape[1])[index[1]] if len(shape) == 2 else range(1)


def codes_on_host(column: Column, rows: slice, dtype: np.dtype) -> np.ndarray:
    """The codes of some rows of a column, wherever it lies."""
    values = on_host(column.values[rows])
    return staged([column._replace(values=values)], slice(0, len(values)), dtype)[0]
