"""Codes Arrow text that has a few short labels, faster than Arrow's hash table does.

Arrow's view of a cell of up to 12 bytes is two 64-bit words: the length, the text, and
zeros. Comparing those words with each label's is exact, and runs at SIMD speed.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from bncount.core.memory import slices_of
from bncount.data.coding.coded import Coded

_PIECE = 2**17
_LEAST_ROWS = 2**13
_MOST_LABELS = 16
_INLINE_BYTES = 12


def code_short_text(column: Any) -> Coded | None:
    """Return None where the labels turn out too many or too long."""
    if len(column) < _LEAST_ROWS:
        return None
    labels = column[:256].unique().drop_null().to_pylist()
    if len(labels) > _MOST_LABELS or any(len(text.encode()) > _INLINE_BYTES for text in labels):
        return None
    codes = np.zeros(len(column), np.int8)  # one more than the code, or 0 for no match yet
    for rows in slices_of(len(column), _PIECE):
        if not _match(_as_views(column[rows]), labels, codes[rows]):
            return None
    codes -= 1
    return Coded(codes, labels, gaps=column.null_count > 0)


def _as_views(piece: Any) -> Any:
    chunks = piece.chunks if isinstance(piece, pa.ChunkedArray) else [piece]
    if len(chunks) == 1 and pa.types.is_string_view(piece.type):
        return chunks[0]
    # Copy even a lone chunk: casting a slice takes time in proportion to its offset.
    return pa.concat_arrays(chunks).cast(pa.string_view())


def _match(piece: Any, labels: list[str], codes: np.ndarray) -> bool:
    views = np.frombuffer(piece.buffers()[1], np.uint64, 2 * len(piece), 16 * piece.offset)
    heads, tails = views[::2].copy(), None
    if piece.null_count:
        heads[np.asarray(piece.is_null())] = 2**64 - 1  # no text is this long
    unmatched, code = len(piece) - piece.null_count, 0
    while unmatched:
        if code == len(labels):
            row = ((codes == 0) & (heads != 2**64 - 1)).argmax()
            labels.append(piece[row].as_py())
        text = labels[code].encode()
        if code == _MOST_LABELS or len(text) > _INLINE_BYTES:
            return False
        view = np.int32(len(text)).tobytes() + text.ljust(_INLINE_BYTES, b"\0")
        head, tail = np.frombuffer(view, np.uint64)
        matches = heads == head
        if len(text) > 4:
            tails = views[1::2].copy() if tails is None else tails
            matches &= tails == tail
        code += 1
        codes += matches.view(np.int8) * np.int8(code)
        unmatched -= np.count_nonzero(matches)
    return True
