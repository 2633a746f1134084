"""Codes columns of Arrow text in tasks of even size: long ones in pieces, short ones together."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bncount.core.labels import Distinct
from bncount.core.memory import scratch, slices_of
from bncount.core.parallel import core_count, parallel_map
from bncount.data.coding.buffers import numbers_of, text_array
from bncount.data.coding.coded import MISSING, Coded, code_dtype
from bncount.data.coding.guessing import code_text
from bncount.data.coding.ordering import are_increasing, in_order

_SHORT_COLUMN = 2**14
_FEW_LABELS = 10
_TASK_CELLS = 2**17, 2**20


class Cells(NamedTuple):
    """Some rows of columns of text, as positions in one Arrow array of distinct labels."""

    codes: np.ndarray  # (columns, rows); -1 for a null
    labels: Any
    gaps: bool = False


def code_texts(columns: Sequence[Any], expected: Sequence[Sequence[Any]]) -> list[Coded]:
    """The columns have one type and one length. `expected` has the earlier labels of each."""
    rows = len(columns[0])
    size = _task_cells(rows * len(columns))
    step = step_cells()
    if rows < _SHORT_COLUMN:
        groups = [columns[own] for own in slices_of(len(columns), size // max(rows, 1))]
        coded = parallel_map(lambda group: as_columns([code_cells(group, step)]), groups)
        return [column for group in coded for column in group]
    pieces = slices_of(rows, size)
    tasks = list(product(range(len(columns)), pieces))

    def code(task: tuple[int, slice]) -> Cells:
        place, piece = task
        return code_cells([columns[place][piece]], step, expected[place])

    parts = list(parallel_map(code, tasks))
    by_column = [parts[start : start + len(pieces)] for start in range(0, len(parts), len(pieces))]
    return [column for [column] in parallel_map(as_columns, by_column)]


def code_cells(columns: Sequence[Any], step: int, expected: Sequence[Any] = ()) -> Cells:
    """Code all the cells as one array, on this thread, so that a column has no cost of its own."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    if not any(map(len, chunks)):
        return Cells(np.zeros((len(columns), 0), np.int8), text_array([]))
    try:
        cells = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    except pa.ArrowInvalid:  # too much text for 32-bit offsets
        cells = pa.concat_arrays([chunk.cast(pa.large_string()) for chunk in chunks])
    codes, labels = code_text(cells, expected, step)
    return Cells(codes.reshape(len(columns), -1), labels, cells.null_count > 0)


def as_columns(parts: Sequence[Cells]) -> list[Coded]:
    """Join runs of rows. Each column gets its own labels, sorted, as its states will be."""
    codes, labels, gaps = _joined(parts)
    texts = labels.to_pylist()
    if len(codes) == 1:
        return [Coded(codes[0], Distinct(texts), 0, gaps)]
    most = max(min(_task_cells(codes.size), step_cells()) // max(codes.shape[1], 1), 1)
    groups = [codes[own] for own in slices_of(len(codes), most)]
    coded = parallel_map(lambda group: _with_own_labels(group, texts), groups)
    return [column for group in coded for column in group]


def step_cells() -> int:
    """How many cells one NumPy call takes. Fewer stay in cache, and more spare the shared GIL."""
    least, most = _TASK_CELLS
    return min(max(least // 2 * core_count(), least), most)


def _task_cells(cells: int) -> int:
    least, most = _TASK_CELLS
    return min(max(cells // (2 * core_count()), least), most)


def _joined(parts: Sequence[Cells]) -> Cells:
    """The rows of all the parts, with their labels in order."""
    labels, lookups = _united([part.labels for part in parts])
    gaps, dtype = any(part.gaps for part in parts), code_dtype(len(labels))
    if len(parts) == 1 and lookups[0] is None:
        return parts[0]
    starts = [0, *accumulate(part.codes.shape[1] for part in parts)]
    codes = scratch((len(parts[0].codes), starts[-1]), dtype)

    def write(i: int) -> None:
        own, lookup = parts[i].codes, lookups[i]
        if lookup is not None:
            own = np.append(lookup, [MISSING]).astype(dtype).take(own, mode="wrap")
        codes[:, starts[i] : starts[i + 1]] = own

    list(parallel_map(write, list(range(len(parts))), codes.size > _TASK_CELLS[0]))
    return Cells(codes, labels, gaps)


def _united(arrays: list[Any]) -> tuple[Any, list[Any]]:
    """All the labels in order, and where each array's go, or None if they stay in place."""
    first, *others = arrays
    if all(map(first.equals, others)) and are_increasing(first):  # as a guesser's are
        return first, [None] * len(arrays)
    if not others:
        labels, places = in_order(first)
        return labels, [places]
    found = pa.concat_arrays(arrays).dictionary_encode()
    labels, places = in_order(found.dictionary)
    return labels, np.split(places[numbers_of(found.indices)], [*accumulate(map(len, arrays))][:-1])


def _with_own_labels(codes: np.ndarray, labels: list[str]) -> list[Coded]:
    """Leave each column only the labels that it has, or a short range that holds them."""
    if codes.shape[1] >= _SHORT_COLUMN:
        lows, highs = codes.min(axis=1).tolist(), codes.max(axis=1).tolist()
        ends = list(zip(codes, lows, highs, strict=True))
        if all(low >= 0 and high - low < _FEW_LABELS for _, low, high in ends):
            return [Coded(own, Distinct(labels[low : high + 1]), low) for own, low, high in ends]
    # Each column has a run of slots: one for a null, and then one for each label.
    width = len(labels) + 1
    firsts = width * np.arange(len(codes) + 1)
    slots = np.add(codes, firsts[:-1, None] + 1, out=scratch(codes.shape, np.intp))
    if firsts[-1] <= 4 * codes.size:  # few enough to mark; else the used ones are found by sorting
        is_used = np.zeros(firsts[-1], bool)
        is_used[slots] = is_used[firsts[:-1]] = True
        used = places = is_used.nonzero()[0]
    else:
        used = np.union1d(slots, firsts[:-1])
        slots, places = used.searchsorted(slots), np.arange(len(used))
    starts = used.searchsorted(firsts)
    sizes = np.diff(starts)
    lookup = np.empty(places[-1] + 1, code_dtype(sizes.max() - 1))
    lookup[places] = np.arange(len(used)) - starts[:-1].repeat(sizes) - 1
    own = lookup.take(slots, mode="wrap")
    texts = list(map(labels.__getitem__, (used[used % width > 0] % width - 1).tolist()))
    spans = pairwise((starts - np.arange(len(starts))).tolist())
    gaps = (own.min(axis=1, initial=0) < 0).tolist()
    return [
        Coded(column, Distinct(texts[start:stop]), 0, has_gaps)
        for column, (start, stop), has_gaps in zip(own, spans, gaps, strict=True)
    ]
