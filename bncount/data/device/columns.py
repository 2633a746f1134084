"""Columns that lie on an accelerator, or on several devices, and are counted there."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bncount.core.errors import DataError
from bncount.data.device.scope import computing_on

_DLPACK_HOST = (1, 3)  # ordinary and pinned memory
_ALIGNMENT = 16


@dataclass(slots=True, eq=False)
class DeviceColumn:
    """Some rows of a 1-D array, or of column `position` of a 2-D one. Slicing copies nothing."""

    array: jax.Array
    position: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, rows: slice) -> "DeviceColumn":
        kept = range(self.start, self.stop)[rows]
        return DeviceColumn(self.array, self.position, kept.start, kept.stop)

    @property
    def device(self) -> Any:
        return next(iter(self.array.devices()))

    def values(self) -> Any:
        """Those of an array that spans several devices come to the host."""
        with computing_on(self.device):
            array = self.array if len(self.array.devices()) == 1 else np.asarray(self.array)
            rows = slice(self.start, self.stop)
            return array[rows] if array.ndim == 1 else array[rows, self.position]


def is_host(device: Any) -> bool:
    return bool(device.platform == "cpu")


def host_device() -> Any:
    """The CPU, unless JAX has been told to leave it out."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    return jax.local_devices(backend="cpu" if not platforms or "cpu" in platforms else None)[0]


def as_array(values: Any) -> Any:
    """A JAX array if `values` is to be counted where it lies, else a NumPy array."""
    if isinstance(values, np.ndarray):
        return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    if isinstance(values, jax.core.Tracer):
        raise TypeError("the data is being traced; call bncount outside jit, vmap and grad")
    if not isinstance(values, jax.Array):
        if not is_tensor(values):
            return np.asarray(values)
        if values.__dlpack_device__()[0] in _DLPACK_HOST:
            return np.from_dlpack(values)
        with computing_on(None):  # or 64-bit values would be cut short
            values = jax.numpy.from_dlpack(values)
            if values.unsafe_buffer_pointer() % _ALIGNMENT:  # a slice, which XLA would refuse
                values = jax.device_put(values, may_alias=False)
    if not values.is_fully_addressable:
        raise DataError(
            "part of the array is on other hosts", "count each host's shards and add up"
        )
    first, *others = values.devices()
    if others:
        return values
    # An array on a mesh of one device has the mesh in its type, and its shard does not.
    return np.asarray(values) if is_host(first) else values.addressable_data(0)


def is_tensor(values: Any) -> bool:
    return hasattr(values, "__dlpack_device__") and hasattr(values, "shape")
