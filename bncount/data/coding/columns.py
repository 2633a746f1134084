"""Turns the values of one column into codes.

A raw column is a 1-D NumPy array (masked or not), a list, an Arrow array, `NumberCells`, or
already `Coded`.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bncount.core.errors import DataError
from bncount.core.labels import Distinct, Label, Name, plain
from bncount.core.memory import slices_of
from bncount.data.coding.buffers import number_array, numbers_of
from bncount.data.coding.coded import PIECE, Coded, code_dtype, unsigned
from bncount.data.coding.number_cells import NumberCells
from bncount.data.coding.ordering import MANY_LABELS, are_increasing, in_order
from bncount.data.coding.text import code_texts

Raw: TypeAlias = Any

_SAMPLE_ROWS = 2**11
_HASHED_BYTES = 2**25
_BYTE_TYPES = (pa.int8(), pa.uint8())
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def is_free_to_code(column: Raw) -> bool:
    """Whether `code_column` needs no memory for each row."""
    if type(column) is np.ndarray:
        return column.dtype.kind in "iub" and column.itemsize == 1
    if isinstance(column, pa.Array | pa.ChunkedArray):
        in_one_piece = getattr(column, "num_chunks", 1) == 1 and not column.null_count
        return in_one_piece and (pa.types.is_dictionary(column.type) or column.type in _BYTE_TYPES)
    return isinstance(column, Coded)


def is_slow_to_code(column: Raw) -> bool:
    """Whether `code_column` has to hash or sort the values."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return not (pa.types.is_integer(column.type) or pa.types.is_dictionary(column.type))
    return (
        column.dtype.kind not in "iub"
        if isinstance(column, np.ndarray)
        else not isinstance(column, Coded)
    )


def coded_in_bulk(columns: Sequence[Raw], expected: Sequence[Sequence[Label]]) -> list[Raw]:
    """Code those of a chunk's columns that gain by being coded together, and leave the rest.

    Text is cut into tasks for all the cores, and short columns share the fixed cost of a call.
    `expected` has each column's labels so far, which only make it faster.
    """
    texts, integers = defaultdict(list), defaultdict(list)
    for place, column in enumerate(columns):
        if type(column) is np.ndarray:
            if column.dtype.kind in "iu" and 0 < len(column) < _SAMPLE_ROWS:
                integers[column.dtype].append(place)
        elif type(column) is not Coded and getattr(column, "type", None) in _TEXT_TYPES:
            texts[column.type.id].append(place)
    done: dict[int, Raw] = {}
    for places in texts.values():
        coded = code_texts([columns[p] for p in places], [expected[p] for p in places])
        done.update(zip(places, coded, strict=True))
    for places in integers.values():
        done.update(zip(places, _code_short_integers([columns[p] for p in places]), strict=True))
    return list(map(done.get, range(len(columns)), columns))


def _code_short_integers(columns: Sequence[Raw]) -> list[Raw]:
    """Columns of only the integers from 0 to 127 are their own codes."""
    done = []
    for own in slices_of(len(columns), PIECE // len(columns[0])):
        values = np.array(columns[own])
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        highs, narrow = unsigned(values).max(axis=1).tolist(), values.astype(np.int8)
        done += [
            Coded(codes, range(high + 1)) if high < 128 else column
            for codes, high, column in zip(narrow, highs, columns[own], strict=True)
        ]
    return done


def code_column(name: Name, column: Raw) -> Coded:
    if isinstance(column, Coded):
        return column
    if isinstance(column, np.ndarray):
        return _code_numpy(name, np.asarray(column), np.ma.getmask(column))
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _code_arrow(name, column)
    return column.coded() if isinstance(column, NumberCells) else _code_objects(name, column)


def _code_numpy(name: Name, values: np.ndarray, mask: Any) -> Coded:
    kind = values.dtype.kind
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder())
    if kind == "f":
        if mask is np.ma.nomask and (coded := _code_small_floats(values)) is not None:
            return coded
        mask = np.isnan(values) | mask
    if mask is not np.ma.nomask and mask.any():
        if mask.all():
            return Coded(np.full(len(mask), -1, np.int8), [], gaps=True)
        # A copy of a present value adds no label.
        filled = np.where(mask, values[mask.argmin(), None], values)
        return _with_gaps(_code_numpy(name, filled, np.ma.nomask), mask)
    if kind == "b":
        return Coded((values.view(np.uint8) != 0).view(np.uint8), [False, True])
    if kind in "iu":
        return _code_integers(values)
    if kind == "f":
        return _code_floats(values)
    if kind in "mM":
        labels, codes = np.unique(values, return_inverse=True)
        return Coded(codes, list(labels))
    if kind in "OSU" and values.itemsize and len(values) >= _SAMPLE_ROWS:
        return _code_by_bytes(name, values)
    return _code_objects(name, values.tolist())


def _with_gaps(coded: Coded, mask: np.ndarray) -> Coded:
    codes = coded.codes.astype(code_dtype(len(coded.labels)))
    codes -= np.array(coded.low).astype(codes.dtype)  # wraps just as the line above did
    codes |= -mask.astype(np.int8)
    return Coded(codes, coded.labels, gaps=True)


def _code_integers(values: np.ndarray) -> Coded:
    """Integers in a short range are their own codes."""
    if values.itemsize > 1 and (narrow := _as_bytes(values)) is not None:
        values = narrow
    high = int(np.maximum.reduce(unsigned(values)))
    if values.itemsize == 1 and high < 128 and 0 in values[:256].tobytes():
        return Coded(values, range(high + 1))
    low = int(values.min())
    high = int(values.max()) if low < 0 else high
    if high - low <= max(4 * len(values), 256) and high < 2**63:
        return Coded(values, range(low, high + 1), low)
    return _by_hashing(pa.array(values))


def _as_bytes(values: np.ndarray) -> np.ndarray | None:
    """Narrow to bytes if all fit, reading memory once."""
    narrow = np.empty(len(values), np.uint8)
    for start in range(0, len(values), PIECE):
        piece = values[start : start + PIECE]
        if unsigned(piece).max() > 255:
            return None
        narrow[start : start + PIECE] = piece
    return narrow


def _code_small_floats(values: np.ndarray) -> Coded | None:
    """Code whole numbers from 0 to 127, and NaN, reading memory once."""
    codes = np.empty(len(values), np.int8)
    for rows in slices_of(len(values), PIECE):
        with np.errstate(invalid="ignore"):
            codes[rows] = filled = np.fmax(values[rows], -1)
            if np.fmin.reduce(values[rows]) < 0 or (codes[rows] != filled).any():
                return None
    return Coded(codes, range(int(codes.max()) + 1), gaps=bool(codes.min() < 0))


def _code_floats(values: np.ndarray) -> Coded:
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int32)
    if (whole == values).all():
        return _code_integers(whole)
    labels, codes = np.unique(values, return_inverse=True)
    return Coded(codes, labels.tolist() if values.dtype == np.float64 else list(labels))


def _code_by_bytes(name: Name, values: np.ndarray) -> Coded:
    """Let Arrow find the cells that are the same text or object, so Python sees each only once."""

    def encoded(cells: np.ndarray) -> Any:
        kind = pa.uint64() if cells.itemsize == 8 else pa.binary(cells.itemsize)
        buffer = pa.py_buffer(cells.tobytes())  # of objects, their addresses
        return pa.Array.from_buffers(kind, len(cells), [None, buffer]).dictionary_encode()

    def share_objects(head: np.ndarray) -> bool:
        """Whether most cells repeat an object, or at least all that repeat a label do."""
        objects = len(encoded(head).dictionary)
        if objects <= len(head) / 2:
            return True
        return len(_code_objects(name, head.tolist()).labels) == objects < len(head)

    if values.dtype == object and not share_objects(values[:_SAMPLE_ROWS]):
        return _code_objects(name, values.tolist())
    parts = []
    for rows in slices_of(len(values), max(_HASHED_BYTES // values.itemsize, 1)):
        found = encoded(values[rows])
        same, examples = np.asarray(found.indices), np.empty(len(found.dictionary), np.intp)
        examples[same] = np.arange(len(same))
        coded = _code_objects(name, values[rows][examples].tolist())
        parts.append(coded.with_codes(coded.codes.take(same)))
    return parts[0] if len(parts) == 1 else _merged(parts)


def _code_objects(name: Name, values: Sequence[Any]) -> Coded:
    if _are_many_texts(values):
        with suppress(UnicodeEncodeError):  # Arrow holds no lone surrogate
            return code_texts([pa.array(values, pa.large_string())], [()])[0]
    index: dict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        codes = np.fromiter(map(index.__getitem__, values), np.int32, len(values))
    except TypeError as error:
        if any(value is np.ma.masked for value in values):
            return _code_objects(name, [None if v is np.ma.masked else v for v in values])
        raise DataError(f"column {name!r} holds values that cannot be labels ({error})") from None
    if datetime in set(map(type, index)) and any(getattr(value, "fold", 0) for value in values):
        return _code_objects(name, list(map(plain, values)))  # the hour that comes twice is two
    return Coded(codes.astype(code_dtype(len(index))), list(index))


def _are_many_texts(values: Sequence[Any]) -> bool:
    """Arrow repays a copy of the text only where it has many labels to hash and sort."""
    head = values[:_SAMPLE_ROWS] if len(values) > MANY_LABELS else ()
    has_many = set(map(type, head)) == {str} and len(set(head)) > _SAMPLE_ROWS / 2
    return has_many and set(map(type, values)) == {str}


def _code_arrow(name: Name, column: Any) -> Coded:
    kind = column.type
    if pa.types.is_run_end_encoded(kind):
        return _code_arrow(name, _without_runs(column))
    if pa.types.is_nested(kind.value_type if pa.types.is_dictionary(kind) else kind):
        raise DataError(f"column {name!r} holds values that cannot be labels ({kind})")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_floating(kind):
        if not column.null_count or pa.types.is_floating(kind):  # whose nulls become NaN
            return _code_numpy(name, numbers_of(column), np.ma.nomask)
        filled = column.fill_null(pa.scalar(False).cast(kind))
        return _code_numpy(name, np.asarray(filled), np.asarray(column.is_null()))
    if kind in _TEXT_TYPES and len(column) >= _SAMPLE_ROWS:
        return code_texts([column], [()])[0]
    if pa.types.is_null(kind) or isinstance(kind, pa.BaseExtensionType):
        return _code_objects(name, _python_values(column))
    if pa.types.is_dictionary(kind):
        return from_dictionary(column)
    if pa.types.is_decimal(kind) and kind.bit_width < 128:  # Arrow hashes only the wider ones
        column = column.cast(pa.decimal128(kind.precision, kind.scale))
    return _by_hashing(column)


def _without_runs(column: Any) -> Any:
    """Arrow's own decoder lacks some types of value, so only the positions go through it."""

    def decoded(runs: Any) -> Any:
        positions = pa.RunEndEncodedArray.from_arrays(runs.run_ends, np.arange(len(runs.values)))
        values = runs.values.cast(pa.large_string()) if kind in _TEXT_TYPES else runs.values
        return values.take(pc.run_end_decode(positions.slice(runs.offset, len(runs))))

    kind = column.type.value_type
    return pa.chunked_array(list(map(decoded, getattr(column, "chunks", [column]))))


def _by_hashing(column: Any) -> Coded:
    coded = from_dictionary(column.dictionary_encode())
    return coded.with_codes(coded.codes.astype(code_dtype(len(coded.labels)), copy=False))


def _python_values(array: Any) -> list[Any]:
    if getattr(array.type, "extension_name", "").startswith("pandas."):  # intervals, periods
        present = iter(array.drop_null().to_pandas())  # pandas would make an interval of a null
        return [next(present) if valid else None for valid in array.is_valid().to_pylist()]
    if pa.types.is_timestamp(array.type):
        return list(map(plain, array.to_pylist()))
    return list(np.asarray(array)) if array.type == pa.float32() else array.to_pylist()


def from_dictionary(column: Any, are_states: bool = False) -> Coded:
    if isinstance(column, pa.ChunkedArray):
        try:
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            # Arrow cannot merge dictionaries that hold a null, or outgrow their index type.
            return _merged([from_dictionary(chunk, are_states) for chunk in column.chunks])
    return from_indices(column.indices, column.dictionary, are_states)


def from_indices(indices: Any, labels: Any, are_states: bool = False) -> Coded:
    """Both are Arrow's: some positions, and the labels that they point at."""
    codes = numbers_of(indices.fill_null(0) if indices.null_count else indices)
    if len(labels) > MANY_LABELS and not are_states and _can_sort(labels):
        coded = _with_sorted_labels(codes, labels)
    else:
        coded = Coded(codes, _python_values(labels))
    coded = _with_gaps(coded, np.asarray(indices.is_null())) if indices.null_count else coded
    coded.are_states = are_states
    return coded


def _can_sort(labels: Any) -> bool:
    return not labels.null_count and (
        labels.type in _TEXT_TYPES or pa.types.is_integer(labels.type)
    )


def _with_sorted_labels(codes: np.ndarray, labels: Any) -> Coded:
    labels = labels.cast(pa.large_string()) if labels.type in _TEXT_TYPES else labels
    if len(codes) < len(labels):  # a slice keeps the dictionary of the whole table
        used, codes = np.unique(codes, return_inverse=True)
        labels = labels.take(number_array(used))
    if not are_increasing(labels):
        labels, places = in_order(labels)
        codes = places[codes]
    values = labels.to_pylist()
    return Coded(codes, Distinct(values) if are_increasing(labels) else values)


def _merged(parts: list[Coded]) -> Coded:
    index: dict[Label, int] = defaultdict(itertools.count().__next__)
    lookups = [np.array([*map(index.__getitem__, part.labels), -1]) for part in parts]
    dtype = code_dtype(len(index))
    codes = [to.astype(dtype).take(part.codes) for to, part in zip(lookups, parts, strict=True)]
    gaps = any(part.gaps for part in parts)
    return Coded(np.concatenate(codes), list(index), 0, gaps, parts[0].are_states)
