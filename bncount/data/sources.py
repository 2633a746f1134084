"""Recognizes what the caller passed as data, and reads it as chunks."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from bncount.data.arrays import array_chunks
from bncount.data.chunk import Chunk, Names
from bncount.data.dataset import Dataset, dataset_chunks
from bncount.data.frames import arrow_chunk, is_instance, mapping_chunk, pandas_chunk, polars_chunk


def table_chunks(data: Any, names: Names) -> Iterable[Chunk] | None:
    """Read one table that is in memory. Anything else gives None."""
    if is_instance(data, "pandas", "DataFrame"):
        return [pandas_chunk(data, names)]
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [arrow_chunk(data, names)]
    if is_instance(data, "polars", "DataFrame"):
        return [polars_chunk(data, names)]
    if isinstance(data, Dataset):
        return dataset_chunks(data, names)
    if isinstance(data, np.ndarray | jax.Array):
        return array_chunks(data, names)
    if isinstance(data, Mapping):
        return [mapping_chunk(data, names)]
    return None


def stream_chunks(data: Any, names: Names) -> Iterator[Chunk]:
    raise TypeError(f"cannot read data from a {type(data).__name__}")
