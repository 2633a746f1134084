"""Cuts 2-D arrays into columns."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.forks import jax_can_run
from bncount.core.labels import Name
from bncount.core.memory import rows_per_copy, scratch, slices_of
from bncount.core.parallel import parallel_map
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import unsigned
from bncount.data.device.chunks import device_chunks
from bncount.data.device.columns import DeviceColumn, as_array, host_device
from bncount.data.device.scope import computing_on
from bncount.data.sources.frames import mapping_chunks
from bncount.data.wanted import AllBut, AnyOf, Names, find_columns

_PIECE_BYTES = 2**21
_FEW_CELLS = 2**12


def array_chunks(array: Any, names: Names) -> Iterator[Chunk]:
    array = as_array(array)
    if array.dtype.names:
        yield from mapping_chunks({name: array[name] for name in array.dtype.names}, names)
        return
    if array.ndim != 2:
        raise DataError(f"an array of data must be 2-D, (rows, columns), not {array.shape}")
    if isinstance(names, AllBut) and any(isinstance(name, int) for name in names):
        names = names.among(range(array.shape[1]))
    if named := [name for name in names or () if not isinstance(name, int)]:
        raise DataError(
            f"the columns of an array are named 0, 1, ..., so it has no {preview(named)}",
            "pass a mapping of columns, or Dataset(codes, states) to name them",
        )
    if isinstance(names, AnyOf):  # columns go by position, so leaving one out shifts the others
        needed = 1 + max(
            (n for n in names.known if isinstance(n, int) and n != names.ignored), default=-1
        )
        if array.shape[1] < needed:
            raise DataError(
                f"the array has {array.shape[1]} columns, but the model needs {needed}, by"
                " position",
                "keep a column of any values for the target, or pass a mapping",
            )
    yield from column_chunks(array, find_columns(range(array.shape[1]), names))


def column_chunks(array: Any, positions: dict[Name, int]) -> Iterator[Chunk]:
    """Yield the given columns as contiguous arrays, where copying them pays."""
    rows, width = array.shape
    if isinstance(array, jax.Array):
        yield from device_chunks({n: DeviceColumn(array, i, 0, rows) for n, i in positions.items()})
        return
    row_major = abs(array.strides[0]) > abs(array.strides[1]) and width > 1
    if (
        not row_major
        or rows * len(positions) < _FEW_CELLS
        or type(array) is not np.ndarray
        or array.dtype.kind not in "iubf"
    ):
        yield Chunk({name: array[:, i] for name, i in positions.items()}, rows)
        return
    few = 4 * len(positions) < width
    columns = list(positions.values()) if few else slice(None)
    row_bytes = (len(positions) if few else width) * array.itemsize
    for part in slices_of(rows, rows_per_copy(row_bytes)):
        block = _transposed(array[part], columns, row_bytes)
        where = enumerate(positions) if few else ((i, name) for name, i in positions.items())
        yield Chunk({name: block[i] for i, name in where}, block.shape[1], done=part.stop / rows)


def _transposed(array: np.ndarray, columns: list[int] | slice, row_bytes: int) -> np.ndarray:
    step = max(64, _PIECE_BYTES // row_bytes // 64 * 64)
    pieces = [slice(start, start + step) for start in range(0, len(array), step)]
    dtype = array.dtype
    if dtype.kind in "iu" and dtype.itemsize > 1 and dtype.isnative:
        highs = parallel_map(lambda rows: unsigned(array[rows, columns]).max(), pieces)
        dtype = np.dtype(np.int8) if max(highs) < 128 else dtype
    out = scratch((array[:0, columns].shape[1], len(array)), dtype)
    # JAX lays out bytes with SIMD shuffles, several times faster than NumPy.
    device = host_device() if dtype.itemsize == 1 and jax_can_run() else None

    def transpose(rows: slice) -> None:
        piece = array[rows, columns].astype(dtype, copy=False).T
        if device is None:
            out[:, rows] = piece
        else:
            with computing_on(device):
                out[:, rows] = jax.device_put(piece, device)

    list(parallel_map(transpose, pieces))
    return out
