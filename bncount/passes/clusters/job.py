"""What a worker runs, on either engine."""

import os
import pickle
import socket
import uuid
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import jax
import pyarrow as pa

from bncount.core.parallel import limited_to


class Job:
    """Made by the caller and sent to the workers. Results travel between them packed."""

    def __init__(self, apply: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> None:
        self._apply, self._combine = apply, combine
        self._caller, self._id = _this_process(), uuid.uuid4().hex
        # `jax.default_device` holds for one thread, and a device does not pickle.
        chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
        self._platform = getattr(chosen, "platform", chosen)
        self._device_id = getattr(chosen, "id", None)

    def __dask_tokenize__(self) -> str:
        return self._id

    def run(self, rows: Any, cores: int = 1) -> bytes:
        """The engine already runs a task on each core, so this one keeps to its own `cores`."""
        if _this_process() != self._caller:
            # Or the first worker on a GPU takes three quarters of its memory.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        with limited_to(cores), jax.default_device(self._device()):
            return pack(self._apply(rows))

    def fold(self, results: Iterable[bytes]) -> bytes:
        return pack(reduce(self._combine, map(unpack, results)))

    def _device(self) -> Any:
        """The caller's device in its own process, and one of that kind elsewhere."""
        if self._device_id is None or _this_process() != self._caller:
            return self._platform or jax.config.jax_default_device  # type: ignore[attr-defined]
        return next(d for d in jax.local_devices(backend=self._platform) if d.id == self._device_id)


def pack(result: Any) -> bytes:
    """Counts are small numbers in 64 bits, and in large tables mostly zeros."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        pickle.dump(result, stream, protocol=5)
    return sink.getvalue().to_pybytes()


def unpack(packed: bytes) -> Any:
    return pickle.load(pa.CompressedInputStream(pa.BufferReader(packed), "zstd"))


def _this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()
