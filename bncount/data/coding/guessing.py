"""Codes Arrow text whose labels recur, faster than Arrow's hash table does.

Earlier rows or a sample give the usual labels, and a small table guesses one for each cell. Each
guess is compared with the whole cell, and the cells that differ go to Arrow. So codes are exact.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bncount.core.memory import scratch, slices_of
from bncount.data.coding.buffers import (
    lone_bytes,
    number_array,
    numbers_of,
    offsets_and_bytes,
    text_array,
    views_of,
)
from bncount.data.coding.coded import MISSING, code_dtype

_LEAST_CELLS = 2**14
_SAMPLE_CELLS = 2**11
_FEW_LABELS = 2**7
_MOST_EXPECTED = 2**9
_INLINE_BYTES = 12  # that fit in a view
_LONGEST = 255
_NEARLY_ALL = 0.98  # a guess by byte saves too little to pay for more misses
_SLOT_BITS = 14
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xA0761D6478BD642F], np.uint64)
_BINARY_TYPES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}


def code_text(cells: Any, expected: Sequence[Any], step: int) -> tuple[np.ndarray, Any]:
    """Return each cell's code, or -1 for a null, and an Arrow array of the distinct labels.

    The labels of earlier rows may be `expected`, to save the sample. Some labels may be unused.
    Guesses are made for `step` cells at a time.
    """
    if len(cells) < _LEAST_CELLS:
        return _hashed(cells)
    guess = _expecting(tuple(expected)) if len(expected) <= _MOST_EXPECTED else None
    if not (guess := guess or _guesser(_sampled(cells))):
        return _hashed(cells)
    labels = guess.labels
    codes, wrong = np.empty(len(cells), code_dtype(len(labels))), []
    for piece in slices_of(len(cells), step):
        own = cells[piece]
        is_wrong = guess(own, codes[piece])
        if own.null_count:
            is_null = np.asarray(own.is_null())
            codes[piece] |= -is_null.view(np.int8)
            is_wrong = None if is_wrong is None else is_wrong & ~is_null
        if is_wrong is not None:
            wrong.append(piece.start + is_wrong.nonzero()[0])
    if wrong and len(rows := np.concatenate(wrong)):
        others = _with_offsets(cells).take(number_array(rows)).cast(labels.type)
        found, labels = _hashed(pa.concat_arrays([labels, others]))
        codes = codes.astype(found.dtype, copy=False)
        codes[rows] = found[-len(rows) :]
    return codes, labels


def _hashed(cells: Any) -> tuple[np.ndarray, Any]:
    found = cells.dictionary_encode()
    codes = numbers_of(found.indices.fill_null(MISSING) if cells.null_count else found.indices)
    return codes.astype(code_dtype(len(found.dictionary))), found.dictionary.cast(pa.large_string())


def _with_offsets(cells: Any) -> Any:
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells


@lru_cache(64)
def _expecting(labels: tuple[Any, ...]) -> "_ByView | _ByByte | None":
    return _guesser({text.encode(errors="replace"): 1 for text in labels if type(text) is str})


def _sampled(cells: Any) -> dict[bytes | None, int]:
    """How often each label is in a sample. Where there are many, the rare ones count as None."""
    step = len(cells) // _SAMPLE_CELLS
    if cells.type == pa.string_view():  # which older Arrow cannot `take`
        starts = range(0, len(cells), 128 * step)
        sample = pa.concat_arrays([cells.slice(start, 128) for start in starts])
    else:
        sample = cells.take(number_array(np.arange(0, len(cells), step | 1)))
    texts, counts = sample.value_counts().flatten()
    as_bytes = texts.view(_BINARY_TYPES[texts.type]).to_pylist()  # it may not be UTF-8
    least = 1 if len(texts) <= _FEW_LABELS else 3
    pairs = zip(as_bytes, counts.to_pylist(), strict=True)
    usual = {text: count for text, count in pairs if count >= least and text is not None}
    return usual | {None: len(sample) - sample.null_count - sum(usual.values())}


def _guesser(counts: dict[bytes | None, int]) -> "_ByView | _ByByte | None":
    """None unless most guesses would be right."""
    total, usual = sum(counts.values()), {t: n for t, n in counts.items() if t is not None}
    short = {text: count for text, count in usual.items() if len(text) <= _INLINE_BYTES}
    if sum(short.values()) > max(total / 2, 0.8 * sum(usual.values())):
        return _by_view(frozenset(short))
    if sum(usual.values()) <= _NEARLY_ALL * total:
        return None
    by_byte = _by_byte(frozenset(text for text in usual if len(text) < _LONGEST))
    return by_byte if sum(map(usual.__getitem__, by_byte.found)) > _NEARLY_ALL * total else None


class _ByView:
    """Guesses a short label by a hash of the two words of its view."""

    def __init__(self, texts: frozenset[bytes]) -> None:
        ordered = sorted(texts)
        self.labels = text_array(ordered)
        views = (np.int32(len(t)).tobytes() + t.ljust(_INLINE_BYTES, b"\0") for t in ordered)
        self._views = np.frombuffer(b"".join(views), np.uint64).reshape(-1, 2)
        self._multiplier = max(_MULTIPLIERS, key=lambda m: len(set(self._slots(self._views, m))))
        self._codes = np.zeros(2**_SLOT_BITS, code_dtype(len(ordered)))
        self._codes[self._slots(self._views, self._multiplier)] = np.arange(len(ordered))
        self._views = self._views[self._codes]
        self._by_byte = np.full(256, MISSING, self._codes.dtype)
        self._by_byte[[text[0] for text in ordered if len(text) == 1]] = [
            code for code, text in enumerate(ordered) if len(text) == 1
        ]

    def __call__(self, cells: Any, codes: np.ndarray) -> np.ndarray | None:
        """Fill in `codes`, and mark those that are wrong, if any are."""
        if (text := lone_bytes(cells)) is not None:
            self._by_byte.take(text, out=codes, mode="wrap")
            return codes < 0 if codes.min() < 0 else None
        views, words = views_of(cells), scratch((3 * len(cells),), np.uint64)
        slots = self._slots(views, self._multiplier, words[: len(cells)])
        guessed = self._views.take(slots, 0, words[len(cells) :].reshape(-1, 2), "wrap")
        self._codes.take(slots, out=codes, mode="wrap")
        differs = guessed != views
        return differs.view(np.uint16).ravel() != 0 if differs.any() else None

    @staticmethod
    def _slots(
        views: np.ndarray, multiplier: np.uint64, out: np.ndarray | None = None
    ) -> np.ndarray:
        slots = np.add(views[:, 0], views[:, 1], out=out)
        slots *= multiplier
        slots >>= 64 - _SLOT_BITS
        return slots.view(np.int64)


class _ByByte:
    """Guesses a label by the byte that best tells them apart, and by its length if need be."""

    def __init__(self, texts: frozenset[bytes]) -> None:
        self._place = place = _best_place(texts)
        if len({text[place : place + 1] for text in texts} - {b""}) == len(texts):
            self._places, by_slot = None, {text[place]: text for text in texts}
        else:
            self._places, by_slot = np.zeros(_LONGEST + 1, np.int64), {}
            for length, group in groupby(sorted(sorted(texts), key=len), len):
                own = list(group)
                self._places[length] = place = _best_place(own)
                by_slot |= {256 * length + (text[place] if text else 0): text for text in own}
        self.found = sorted(by_slot.values())
        self.labels = text_array(self.found)
        self._codes = np.zeros(256 * (_LONGEST + 1), code_dtype(len(by_slot)))
        # An empty cell reads its neighbour's byte, and finds the code 0, which is that of "".
        self._codes[sorted(by_slot, key=by_slot.__getitem__)] = np.arange(len(by_slot))

    def __call__(self, cells: Any, codes: np.ndarray) -> np.ndarray | None:
        cells = _with_offsets(cells)
        self._codes.take(self._slots(*offsets_and_bytes(cells)), out=codes, mode="clip")
        guessed = pc.take(self.labels.cast(cells.type), number_array(codes), boundscheck=False)
        if pa.chunked_array([guessed]).equals(pa.chunked_array([cells])):  # arrays hold the GIL
            return None
        return np.asarray(pc.not_equal(guessed, cells).fill_null(False))

    def _slots(self, offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
        if len(text) <= self._place:
            return np.zeros(len(offsets) - 1, np.intp)
        if self._places is None:
            return text[self._place :].take(offsets[:-1], mode="clip")
        slots, places = scratch((2, len(offsets) - 1), np.int64)
        np.subtract(offsets[1:], offsets[:-1], out=slots)
        self._places.take(slots, out=places, mode="clip")
        places += offsets[:-1]
        slots <<= 8
        slots += text.take(places, mode="clip")
        return slots


def _best_place(texts: Collection[bytes]) -> int:
    """Where the texts have the most different bytes, within the shortest."""
    kinds = [len(set(column)) for column in zip(*texts, strict=False)] or [1]
    return kinds.index(max(kinds))


_by_view, _by_byte = lru_cache(32)(_ByView), lru_cache(32)(_ByByte)
