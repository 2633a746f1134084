"""Rows that are already encoded."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pyarrow as pa

from bncount.core.aliases import CodesLike
from bncount.core.errors import DataError, optional_import, preview
from bncount.core.labels import Label, States, StatesLike, declared_states
from bncount.core.table import frozen
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded, code_dtype
from bncount.data.device.columns import as_array
from bncount.data.sources.arrays import column_chunks
from bncount.data.sources.arrow_columns import arrow_labels
from bncount.data.wanted import Names, find_columns

if TYPE_CHECKING:
    import pandas

_ARROW_BATCH_ROWS = 2**18


class Dataset:
    """Rows that are already encoded, as from `encode` or `Model.sample`. It serves as any `data`.

    Args:
        codes: An integer `(rows, columns)` array of NumPy or JAX. `codes[i, j]` is a position among
            the states of column `j`, or -1 for a missing cell. The array is checked here and not
            copied, so leave it unchanged while the dataset is in use.
        states: For each column in order, its name and its labels, or `r` for `range(r)`.

    Raises:
        DataError: The codes are not integers, have another shape, or are out of range.

    Example:
        >>> import bncount as bn
        >>> import numpy as np
        >>> rows = bn.Dataset(np.array([[0], [1], [1]]), {"rain": ["no", "yes"]})
        >>> bn.count("[rain]", rows)["rain"]
        rain=no  rain=yes
              1         2
    """

    def __init__(self, codes: CodesLike, states: StatesLike) -> None:
        declared = declared_states(states)
        if isinstance(codes, np.ma.MaskedArray):
            raise DataError("codes mark a missing cell with -1, not a mask", "use codes.filled(-1)")
        codes = codes if isinstance(codes, jax.Array) else as_array(codes)
        if codes.ndim != 2 or codes.shape[1] != len(declared):
            raise DataError(
                f"states names {len(declared)} columns, so codes must have the shape"
                f" (rows, {len(declared)}), not {codes.shape}"
            )
        if codes.dtype.kind not in "iu":
            raise DataError(f"codes must be integers, not {codes.dtype}; encode() takes labels")
        lows, highs = _extremes(as_array(codes))
        self._gaps = {name for name, low in zip(declared, lows, strict=True) if low < 0}
        for (name, labels), low, high in zip(declared.items(), lows, highs, strict=True):
            if low < -1 or high >= len(labels):
                raise DataError(
                    f"column {name!r} has the code {low if low < -1 else high}, out of range for"
                    f" its {len(labels)} states: use 0 to {len(labels) - 1}, or -1 for missing"
                )
        self._codes = codes
        self._states = {name: tuple(labels) for name, labels in declared.items()}

    @property
    def codes(self) -> np.ndarray | jax.Array:
        """The `(rows, columns)` array, read-only, with -1 for a missing cell."""
        return self._codes if isinstance(self._codes, jax.Array) else frozen(self._codes.view())

    @property
    def states(self) -> States:
        """Each column's labels, by name, in the order of the columns."""
        return MappingProxyType(self._states)

    def __len__(self) -> int:
        """The number of rows."""
        return len(self._codes)

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} rows, columns={preview(self._states)})"

    def to_pandas(self) -> pandas.DataFrame:
        """Decode the rows into pandas.

        Returns:
            A DataFrame of categoricals, with NaN for a missing cell.

        Example:
            >>> import bncount as bn
            >>> bn.encode({"rain": ["yes", None]}).to_pandas()["rain"].tolist()
            ['yes', nan]
        """
        pandas = optional_import("pandas")
        codes = np.asarray(self._codes)

        # pandas is slow to make a dtype. `_types` keeps equal labels, such as 1 and True, apart.
        @cache
        def dtype_of(labels: tuple[Label, ...], _types: tuple[type, ...]) -> Any:
            return pandas.CategoricalDtype(pandas.Index(list(labels), tupleize_cols=False))

        columns = {
            name: pandas.Categorical.from_codes(
                codes[:, j].astype(code_dtype(len(labels))),
                dtype=dtype_of(labels, tuple(map(type, labels))),
                validate=False,
            )
            for j, (name, labels) in enumerate(self._states.items())
        }
        return pandas.DataFrame(columns, copy=False)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Stream the rows as dictionary columns, as for `pyarrow.table(dataset)`."""
        dictionaries = list(map(arrow_labels, self._states.values()))

        def batch(start: int, stop: int) -> Any:
            with jax.enable_x64(True):
                block = np.asarray(self._codes[start:stop]).T
            columns = [
                pa.DictionaryArray.from_arrays(
                    codes.astype(code_dtype(len(labels))), labels, mask=codes < 0
                )
                for codes, labels in zip(block, dictionaries, strict=True)
            ]
            return pa.record_batch(columns, [str(name) for name in self._states])

        starts = range(0, len(self), _ARROW_BATCH_ROWS)
        batches = (batch(start, start + _ARROW_BATCH_ROWS) for start in starts)
        reader = pa.RecordBatchReader.from_batches(batch(0, 0).schema, batches)
        return reader.__arrow_c_stream__(requested_schema)


def trusted_dataset(codes: np.ndarray, states: States) -> Dataset:
    """A Dataset without the checks, for codes that are known to be in range and not missing."""
    dataset = Dataset.__new__(Dataset)
    dataset._codes, dataset._states, dataset._gaps = codes, dict(states), set()
    return dataset


def has_gaps(dataset: Dataset) -> bool:
    return bool(dataset._gaps)


def dataset_chunks(dataset: Dataset, names: Names) -> Iterator[Chunk]:
    states = dataset.states
    for chunk in column_chunks(as_array(dataset.codes), find_columns(list(states), names)):
        for name, codes in chunk.columns.items():
            chunk.columns[name] = Coded(codes, states[name], 0, name in dataset._gaps, True)
        yield chunk


def _extremes(codes: Any) -> tuple[list[int], list[int]]:
    """The least and the greatest code of each column."""
    rows, width = codes.shape
    if isinstance(codes, np.ndarray) and codes.flags.c_contiguous and rows > 4096 > width > 0:
        # NumPy reduces short rows slowly, so fold many into one first.
        fold = 4096 // width
        body = codes[: rows - rows % fold].reshape(-1, fold * width)
        ends = [body.min(axis=0), body.max(axis=0), codes[-fold:]]
        codes = np.concatenate(ends, axis=None).reshape(-1, width)
    with jax.enable_x64(True):
        return codes.min(axis=0, initial=0).tolist(), codes.max(axis=0, initial=0).tolist()
