"""Applies `missing=` to each batch, for all statistics."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bncount.core.errors import missing_cell_error
from bncount.core.labels import Name
from bncount.data.batches import Batch
from bncount.data.coding.codebook import Codebook
from bncount.data.coding.coded import PIECE, code_dtype
from bncount.data.device.chunks import codes_on_host
from bncount.engine.schedule import rows_module

_FIRST_ROWS = 2**10  # most labels show this early


def with_gaps_marked(batch: Batch, missing: str, names: Sequence[Name]) -> Batch:
    """Fill in the batch's `gaps`, and for `"drop"` which rows to `keep`."""
    # On the host, "raise" needs no search: whatever stages the codes has to check their range.
    if missing == "sum" or (missing == "raise" and batch.device is None):
        return batch
    if not (gaps := rows_module(batch).variables_with_gaps(batch)):
        return batch
    if missing == "raise":
        raise missing_cell_error(names[min(gaps)])
    keep = rows_module(batch).complete_rows(batch, gaps) if missing == "drop" else None
    return replace(batch, gaps=frozenset(gaps), keep=keep)


def weight_of(batch: Batch) -> int | float:
    """The number or the weight of the rows that are kept."""
    return rows_module(batch).weight(batch)


class UncountedLabels:
    """The labels that only dropped rows have. It is as if those rows were never there."""

    def __init__(self, books: list[Codebook]) -> None:
        self._books = books
        self._sizes = (0,) * len(books)  # when the last batch came
        self.codes: dict[int, set[int]] = {}  # by variable

    def note(self, batch: Batch) -> None:
        new = {}
        if batch.sizes != self._sizes and (batch.keep is not None or batch.weights is not None):
            grown = enumerate(map(range, self._sizes, batch.sizes))
            new = {v: codes for v, added in grown if (codes := self._books[v].unlisted(added))}
        self._sizes = batch.sizes
        if not (new or self.codes):
            return
        keep = None if batch.keep is None else np.asarray(batch.keep)
        if batch.weights is not None:
            keep = (np.asarray(batch.weights) > 0) & (True if keep is None else keep)
        for v in new.keys() | self.codes.keys():
            doubtful = self.codes.pop(v, set()) | new.get(v, set())
            if unseen := _without_seen(doubtful, batch, v, keep):
                self.codes[v] = unseen

    def merge(self, later: "UncountedLabels", codes: Sequence[Sequence[int]]) -> None:
        """`codes` has our code for each of the later part's."""
        for v in self.codes.keys() | later.codes.keys():
            theirs = {codes[v][code] for code in later.codes.get(v, ())}
            ours = self.codes.get(v, set()) - (set(codes[v]) - theirs)
            self.codes[v] = ours | {code for code in theirs if code >= self._sizes[v]}
        self._sizes = tuple(len(book.labels) for book in self._books)


def _without_seen(codes: set[int], batch: Batch, v: int, keep: np.ndarray | None) -> set[int]:
    is_unseen = np.zeros(batch.sizes[v] + 1, bool)  # the last is for the code -1
    is_unseen[list(codes)] = True
    start, step = 0, _FIRST_ROWS
    while start < batch.rows and is_unseen.any():
        rows = slice(start, min(start + step, batch.rows))
        found = codes_on_host(batch.columns[v], rows, code_dtype(batch.sizes[v]))
        is_unseen[found if keep is None else found[keep[rows]]] = False
        start, step = rows.stop, max(PIECE, batch.sizes[v])
    return set(np.flatnonzero(is_unseen).tolist())
