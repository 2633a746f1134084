"""One pass over any data, as complete rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bncount.core.errors import DataError, check_choice, naming, warn_of_data
from bncount.core.graph import as_names
from bncount.core.labels import Name, StatesLike, declared_states, plain
from bncount.core.memory import slices_of
from bncount.core.reindex import Move
from bncount.data.batches import Batch, BatchReader
from bncount.data.chunk import find_columns
from bncount.data.coding.codebook import Codebook, missing_cell_error
from bncount.data.coding.coded import Coded, staged
from bncount.data.dropped_rows import warn_if_few_kept
from bncount.data.weights import names_a_column
from bncount.engine.code_matrix import CodeMatrix, Moves, joined
from bncount.learn.structure.table_limits import most_labels
from bncount.models.counts import check_finite
from bncount.models.from_rows import NoRowsError, Unknown, no_rows_error, without_available
from bncount.models.priors import BDeu
from bncount.models.scores import Score, Scorer, check_weights_for

Missing: TypeAlias = Literal["raise", "drop"]

_ROUND_BYTES = 2**27
_MOST_UNASKED_LABELS = 2**22  # of one column; they take about half a GB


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
    """Reads `names`, or every column but the weights. It starts at once, to learn their names.

    A column may have any number of labels if it is in `names`, in `meant` or in the states.
    """

    def __init__(
        self, data: Any, names: Sequence[Name] | None, options: Options, meant: Iterable[Name] = ()
    ) -> None:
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
        asked = {*(names or ()), *self._declared}
        asked.update(self.names[v] for v in find_columns(self.names, [*map(plain, meant)]).values())
        self._unasked = [v for v, name in enumerate(self.names) if name not in asked]
        self._length = 0  # of the rows that were kept, whatever their weights
        self._dropped, self._gaps = 0.0, dict.fromkeys(self.names, 0.0)
        self.n_rows: float = 0
        self.moves: Moves = []
        self.sizes: tuple[int, ...] = ()  # the final numbers of states
        self.id_like: dict[int, int] = {}  # the columns that get no arcs, and their labels in use

    def fold(
        self, table_bytes: Callable[[tuple[int, ...]], int], add: Callable[[CodeMatrix], None]
    ) -> CodeMatrix:
        """Hand rows to `add` whenever they outweigh the tables that it would keep.

        Return the last rows, in their final codes. Often they are all the rows. In those codes an
        ID-like column has one state, so that it costs the search nothing.
        """
        pending: list[CodeMatrix] = []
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
        moves = list(map(_final_move, self._books, self._counted))
        sizes = tuple(len(book.labels) for book in self._books)  # later rows may all have gaps
        last = replace(joined(pending), sizes=sizes).moved(moves)
        self.sizes, self.id_like = last.sizes, self._id_like(last)
        self.moves = _to_one_state(self.id_like, moves, sizes)
        return last.moved(_to_one_state(self.id_like, [None] * len(sizes), last.sizes))

    @property
    def observations(self) -> float:
        """The sum of the weights, unless they were scaled down to less than one a row."""
        return max(self.n_rows, self._length)

    def warn(self, remedy: str = "leave such columns out (a search takes columns=)") -> None:
        """Tell of the rows and columns that `fold` left out. `remedy` is for columns with gaps."""
        warn_if_few_kept(self.n_rows, self.n_rows + self._dropped, self._gaps, remedy)
        if self.id_like:
            listed = ", ".join(f"{self.names[v]!r} has {n:,}" for v, n in self.id_like.items())
            warn_of_data(
                f"{self.observations:,.0f} rows are too few to relate a column to others if it has"
                f" so many labels: {listed}. The search looks for no arcs of such a column; leave"
                " it out or bin it, or name it in columns= or states= if it is meant"
            )

    def scorer(self, score: Score) -> tuple[Scorer, float]:
        """The scorer, and the gap below which a search takes two scores as equal."""
        weighted = self._options.weights is not None
        if weighted:
            check_weights_for(score, self.n_rows)
        prior = score.ess if isinstance(score, BDeu) else float(score == "k2")
        return Scorer(score, self.n_rows), (self.n_rows + prior) * 2.0 ** (-33 if weighted else -38)

    def _id_like(self, last: CodeMatrix) -> dict[int, int]:
        most = most_labels(self.observations)
        labels = {v: last.sizes[v] for v in self._unasked if last.sizes[v] > most}
        if len(last) == self._length:  # with all rows at hand, unused categories need not count
            labels = {v: len(last.tally(*last.keys([v]))) for v in labels}
        return {v: count for v, count in labels.items() if count > most}

    def _check_labels(self, sizes: tuple[int, ...]) -> None:
        for v in self._unasked:
            if sizes[v] > _MOST_UNASKED_LABELS:
                raise DataError(
                    f"column {self.names[v]!r} has over {_MOST_UNASKED_LABELS:,} labels; leave it"
                    " out or bin it, or name it in columns= or states= if it is meant"
                )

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

    def _pieces(self) -> Iterator[CodeMatrix]:
        for batch in self._batches:
            self._check_labels(batch.sizes)
            for part in slices_of(batch.rows, max(_ROUND_BYTES // (len(self.names) + 8), 1)):
                with np.errstate(over="ignore"):
                    rows = self._complete(batch, part)
                    self.n_rows += len(rows) if rows.weights is None else float(rows.weights.sum())
                self._length += len(rows)
                if self._options.missing == "drop":
                    self._note_states(rows)
                yield rows

    def _note_states(self, rows: CodeMatrix) -> None:
        """A label that only dropped rows have is no state."""
        for counted, codes, size in zip(self._counted, rows.codes, rows.sizes, strict=True):
            if len(counted) < size:
                unseen = [code for code in range(size) if code not in counted]
                counted.update(Coded(codes, range(size)).used(unseen))

    def _complete(self, batch: Batch, part: slice) -> CodeMatrix:
        codes = staged(batch.columns, part, np.min_scalar_type(max(batch.sizes)))
        weights = None if batch.weights is None else batch.weights[part].astype(np.float64)
        keep = np.ones(codes.shape[1], bool) if weights is None else weights > 0
        for v in np.flatnonzero(codes.max(axis=1) >= batch.sizes).tolist():
            if self._options.missing == "raise":
                with naming(batch.origin):
                    raise without_available(missing_cell_error(self.names[v], "null"))
            is_gap = codes[v] >= batch.sizes[v]
            self._gaps[self.names[v]] += _amount(is_gap, weights)
            keep &= ~is_gap
        rows = CodeMatrix(codes, batch.sizes, weights)
        if keep.all():
            return rows
        self._dropped += _amount(~keep, weights)
        return rows.take(np.flatnonzero(keep))


def _amount(marked: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.count_nonzero(marked) if weights is None else np.einsum("i,i", marked, weights))


def _to_one_state(variables: Collection[int], moves: Moves, sizes: Sequence[int]) -> Moves:
    return [
        Move(np.zeros(size, np.intp), 1) if v in variables else move
        for v, (move, size) in enumerate(zip(moves, sizes, strict=True))
    ]


def _final_move(book: Codebook, counted: set[int]) -> Move | None:
    """Merge labels that proved equal, and drop those of dropped rows. Order changes no score."""
    vocabulary, move = book.finish(np.bincount(list(counted)) if counted else None)
    return None if len(vocabulary.states) == len(book.labels) else move
