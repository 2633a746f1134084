"""Scratch memory, and how rows are cut into runs that fit in it."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

_COPY_BYTES = 80 * 2**20
_COPY_ROWS = 2**21


def scratch(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`np.empty` from Arrow's pool.

    The pool recycles large blocks, where fresh pages would cost more than filling them.
    It also aligns to 64 bytes, so JAX takes the array without a copy.
    """
    buffer = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype).reshape(shape)


def scratch_zeros(length: int, dtype: DTypeLike) -> np.ndarray:
    zeros = scratch((length,), dtype)
    zeros.fill(0)
    return zeros


def scratch_copy(values: np.ndarray) -> np.ndarray:
    copy = scratch(values.shape, values.dtype)
    copy[...] = values
    return copy


def rows_per_copy(row_bytes: int) -> int:
    """How many rows to copy at a time: enough to repay each column's fixed cost."""
    return min(max(_COPY_BYTES // max(row_bytes, 1), 1), _COPY_ROWS)


def cell_bytes(kind: pa.DataType, otherwise: int) -> int:
    """The width of an Arrow type, if it has a fixed one."""
    fixed = pa.types.is_primitive(kind) or pa.types.is_dictionary(kind)
    return -(-kind.bit_width // 8) if fixed and not pa.types.is_null(kind) else otherwise


def slices_of(length: int, most: int) -> list[slice]:
    """The fewest runs of at most `most` items, of nearly equal length."""
    parts = -(-length // most)
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]
