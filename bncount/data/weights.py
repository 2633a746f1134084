"""Reads and checks row weights."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from bncount.core.errors import DataError
from bncount.core.optional import is_instance
from bncount.data.coding.coded import Coded
from bncount.data.coding.columns import Raw
from bncount.data.device.chunks import in_one_shard, on_host
from bncount.data.device.columns import DeviceColumn
from bncount.data.device.scope import computing_on


def check_index(weights: Any, data: Any) -> None:
    """We match rows by position and pandas by index, so the two must agree."""
    both = is_instance(weights, "pandas", "Series") and is_instance(data, "pandas", "DataFrame")
    if both and len(weights) == len(data) and not weights.index.equals(data.index):
        raise DataError(
            "the weights have another index than the frame",
            "pass weights.loc[frame.index] to match them by index, or weights.to_numpy() to"
            " match them by position",
        )


def checked_weights(column: Raw) -> np.ndarray:
    """Return the weights as a NumPy array of finite numbers, none negative."""
    try:
        weights = _as_numbers(on_host(column))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise DataError(f"each weight must be a number: {error}") from None
    if not (weights.min() >= 0 and np.isfinite(weights.max())):
        bad = weights[~(np.isfinite(weights) & (weights >= 0))][0]
        raise DataError(f"each weight must be finite and not negative or missing, but one is {bad}")
    return weights


def checked_weights_on(device: Any, column: Raw) -> jax.Array:
    """The same, as float64 on `device`."""
    with computing_on(device):
        if isinstance(column, DeviceColumn) and (shard := in_one_shard(column, device)):
            weights, good = _widened(shard.array, shard.position, shard.start, len(shard))
            if good:
                return jax.device_put(weights, device)
        return jax.device_put(np.array(checked_weights(column), np.float64), device)


@partial(jax.jit, static_argnames="rows")
def _widened(array: jax.Array, position: int, start: int, rows: int) -> tuple[jax.Array, jax.Array]:
    weights = jax.lax.dynamic_slice_in_dim(array, start, rows).reshape(rows, -1)[:, position]
    weights = weights.astype(np.float64)
    return weights, (jax.numpy.isfinite(weights) & (weights >= 0)).all()


def _as_numbers(column: Raw) -> np.ndarray:
    if isinstance(column, Coded):
        numbers = np.full(len(column.labels), np.nan)
        used = column.used(range(len(column.labels)))
        numbers[used] = np.array([column.labels[code] for code in used], np.float64)
        return column.by_row(numbers)
    if isinstance(column, pa.Array | pa.ChunkedArray):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        return np.asarray(column.cast(pa.float64(), safe=False))
    if isinstance(column, np.ma.MaskedArray):
        return np.ma.filled(column.astype(np.float64), np.nan)
    weights = np.asarray(column)
    if weights.ndim != 1 or weights.dtype.kind in "cmM":
        raise TypeError(f"got {weights.dtype} values of shape {weights.shape}")
    return weights if weights.dtype.kind in "iubf" else weights.astype(np.float64)
