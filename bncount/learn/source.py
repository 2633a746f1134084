"""One pass over any data, as complete rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bncount.core.errors import DataError, check_choice, naming
from bncount.core.graph import as_names
from bncount.core.labels import Name, StatesLike, declared_states, plain
from bncount.core.reindex import Move
from bncount.counting import NoRowsError, Unknown, no_rows_error, without_available
from bncount.counts import check_finite
from bncount.data.batches import Batch, BatchReader
from bncount.data.chunk import find_columns
from bncount.data.chunk_sizes import slices_of
from bncount.data.codebook import Codebook, missing_cell_error
from bncount.data.coded import Coded
from bncount.data.recoding import staged
from bncount.data.weights import names_a_column
from bncount.learn.rows import Moves, Rows, joined
from bncount.priors import BDeu
from bncount.scores import Score, Scorer

Missing: TypeAlias = Literal["raise", "drop"]

_ROUND_BYTES = 2**27


class Options(NamedTuple):
    """How to read the data, as in `count`."""

    states: StatesLike | None
    weights: Any
    missing: Missing
    unknown: Unknown
    progress: bool | None


def chosen(columns: Iterable[Name] | None, weights: Any, *also: Name) -> list[Name] | None:
    if columns is None:
        return None
    if not (names := as_names(columns, "columns=")):
        raise ValueError("columns= is empty; leave it out to learn from every column")
    if names_a_column(weights) and weights in names:
        raise ValueError(f"{weights!r} holds the weights, so leave it out of columns=")
    return list(dict.fromkeys([*names, *map(plain, also)]))


class Source:
    """Reads `names`, or every column but the weights. It starts at once, to learn their names."""

    def __init__(self, data: Any, names: Sequence[Name] | None, options: Options) -> None:
        if str(options.missing) == "available":
            raise ValueError(
                "missing='available' would score each family on different rows, and such scores"
                " cannot be compared; pass missing='drop'"
            )
        check_choice("missing", options.missing, "raise", "drop")
        check_choice("unknown", options.unknown, "raise", "missing")
        self._options, self._declared = options, declared_states(options.states)
        self._books: list[Codebook] = []
        batches = self._read(data, names)
        if (first := next(batches, None)) is None:
            raise NoRowsError("the data has no rows")
        self._batches = chain(iter([first]), batches)
        self.names = [book.name for book in self._books]
        if self._declared.keys() < {*self._declared, *self.names}:  # else spare names are no typos
            find_columns(self.names, list(self._declared))
        self._counted: list[set[int]] = [set() for _ in self.names]
        self.n_rows: float = 0
        self.moves: Moves = []

    def fold(
        self, table_bytes: Callable[[tuple[int, ...]], int], add: Callable[[Rows], None]
    ) -> Rows:
        """Hand rows to `add` whenever they outweigh the tables that it would keep.

        Return the last rows, in their final codes. Often they are all the rows.
        """
        pending: list[Rows] = []
        held = 0
        for rows in filter(len, self._pieces()):
            if held + rows.nbytes > _ROUND_BYTES and pending and held >= table_bytes(rows.sizes):
                pending = [joined(pending)]
                add(pending.pop())
                held = 0
            pending.append(rows)
            held += rows.nbytes
        if not pending:
            weighted = self._options.weights is not None
            raise no_rows_error(True, weighted, self._options.missing)
        check_finite(self.n_rows * 1000.0)  # room for its logarithm
        self.moves = list(map(_final_move, self._books, self._counted))
        sizes = tuple(len(book.labels) for book in self._books)  # later rows may all have gaps
        return replace(joined(pending), sizes=sizes).moved(self.moves)

    def scorer(self, score: Score) -> tuple[Scorer, float]:
        """For a search: the scorer, and the gap below which two scores count as equal."""
        weighted = self._options.weights is not None
        if weighted and score == "bic" and self.n_rows < 1 + 1e-6:
            raise DataError(
                f"the weights sum to {self.n_rows:.3g}, for which BIC has no penalty; scale them"
                " so that they sum to the number of observations"
            )
        prior = score.ess if isinstance(score, BDeu) else float(score == "k2")
        return Scorer(score, self.n_rows), (self.n_rows + prior) * 2.0 ** (-33 if weighted else -38)

    def _read(self, data: Any, names: Sequence[Name] | None) -> Iterator[Batch]:
        _, weights, missing, unknown, progress = self._options
        reader = BatchReader(
            data,
            names,
            self._declared,
            weights=weights,
            missing=missing,
            unknown=unknown,
            progress=progress,
            to_host=True,
        )
        try:
            with closing(reader.uncoded()) as parts:
                for chunk, given in parts:
                    if names is None and (name := getattr(weights, "name", None)) in chunk.columns:
                        raise DataError(
                            f"the weights are the column {name!r}, which would also be a node;"
                            f" pass weights={name!r}"
                        )
                    self._books = reader.codebooks
                    if not self._books:
                        raise DataError("the data has no columns to learn from")
                    yield reader.batch(chunk, self._books, given)
        except DataError as error:
            raise without_available(error) from None

    def _pieces(self) -> Iterator[Rows]:
        for batch in self._batches:
            for part in slices_of(batch.rows, max(_ROUND_BYTES // (len(self.names) + 8), 1)):
                rows = self._complete(batch, part)
                with np.errstate(over="ignore"):
                    self.n_rows += len(rows) if rows.weights is None else float(rows.weights.sum())
                if self._options.missing == "drop":
                    self._note_states(rows)
                yield rows

    def _note_states(self, rows: Rows) -> None:
        """A label that only dropped rows have is no state."""
        for counted, codes, size in zip(self._counted, rows.codes, rows.sizes, strict=True):
            if len(counted) < size:
                unseen = [code for code in range(size) if code not in counted]
                counted.update(Coded(codes, range(size)).used(unseen))

    def _complete(self, batch: Batch, part: slice) -> Rows:
        codes = staged(batch.columns, part, np.min_scalar_type(max(batch.sizes)))
        weights = None if batch.weights is None else batch.weights[part].astype(np.float64)
        keep = np.ones(codes.shape[1], bool) if weights is None else weights > 0
        for v in np.flatnonzero(codes.max(axis=1) >= batch.sizes).tolist():
            if self._options.missing == "raise":
                with naming(batch.origin):
                    raise without_available(missing_cell_error(self.names[v], "null"))
            keep &= codes[v] < batch.sizes[v]
        rows = Rows(codes, batch.sizes, weights)
        return rows if keep.all() else rows.take(np.flatnonzero(keep))


def _final_move(book: Codebook, counted: set[int]) -> Move | None:
    """Merge labels that proved equal, and drop those of dropped rows. Order changes no score."""
    vocabulary, move = book.finish(np.bincount(list(counted)) if counted else None)
    return None if len(vocabulary.states) == len(book.labels) else move
