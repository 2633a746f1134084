"""Sorts labels while they are in Arrow. States end up sorted, and Python is slow to sort many."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bncount.data.coding.buffers import number_array, numbers_of, offsets_and_bytes
from bncount.data.coding.coded import code_dtype

MANY_LABELS = 2**11


def are_increasing(labels: Any) -> bool:
    """Whether they are both in order and distinct."""
    return len(labels) < 2 or pc.less(labels[:-1], labels[1:]).false_count == 0


def in_order(labels: Any) -> tuple[Any, np.ndarray]:
    """Sort integers or large strings, of which none is null. Also return where each one goes."""
    is_long_text = len(labels) > MANY_LABELS and labels.type == pa.large_string()
    order = _order_of_text(labels) if is_long_text else numbers_of(pc.array_sort_indices(labels))
    places = np.empty(len(order), code_dtype(len(order)))
    places[order] = np.arange(len(order))
    return labels.take(number_array(order)), places


def _order_of_text(labels: Any) -> np.ndarray:
    """Sort by the eight bytes after those that all begin with, read as one integer.

    That is several times as fast as Arrow's sort, which is needed only if two of these are equal.
    """
    least, most = pc.min_max(labels.view(pa.large_binary())).as_py().values()
    shared = next((i for i, byte in enumerate(least) if byte != most[i]), len(least))
    offsets, text = offsets_and_bytes(labels)
    padded = np.append(text, np.zeros(8, np.uint8))
    words = np.ndarray(len(padded) - 7, ">u8", padded, strides=1)[offsets[:-1] + shared]
    bits_past_end = 8 * np.maximum(8 + shared - np.diff(offsets), 0).astype(np.uint64)
    keys = words >> bits_past_end << bits_past_end
    order = keys.argsort()
    if np.diff(keys[order]).all():
        return order
    return order[numbers_of(pc.array_sort_indices(labels.take(number_array(order))))]
