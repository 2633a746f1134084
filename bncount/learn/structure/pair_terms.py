"""The score terms of every pair of variables."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bncount.core.errors import DataError
from bncount.core.labels import Name
from bncount.core.reindex import Move, reindex
from bncount.engine.bundles import MOST_STATES
from bncount.engine.code_matrix import MOST_BYTES, CodeMatrix, Moves
from bncount.engine.pair_tiles import (
    Group,
    Tile,
    add_pairs,
    groups_of,
    matrix_tiles,
    positions_of,
    product_tiles,
    starts_of,
    suits_product,
)
from bncount.models.scores import Scorer


class PairTerms:
    """Sums the cell terms of each pair's table, given a class. The diagonal means nothing.

    `add_rows` or `add_matrix` is called once for each of the class's states.
    """

    def __init__(self, sizes: Sequence[int], classes: int, scorer: Scorer) -> None:
        self._sizes, self._classes, self._scorer = sizes, classes, scorer
        self.joint = np.zeros((len(sizes), len(sizes)))
        self.class_counts: list[float] = []
        # Of each class, the states that occur and their counts. States are numbered end to end.
        self._margins: list[tuple[np.ndarray, np.ndarray]] = []

    def add_rows(self, rows: CodeMatrix) -> None:
        most = min(max(math.isqrt(4 * len(rows)), 32), MOST_STATES)  # or tables are mostly empty
        narrow = [v for v, size in enumerate(rows.sizes) if size <= most]
        wide = [v for v, size in enumerate(rows.sizes) if size > most]
        sizes = [rows.sizes[v] for v in narrow]
        starts, margins = starts_of(rows.sizes), np.zeros(sum(rows.sizes))
        if suits_product(sizes, len(rows), rows.weights is not None):
            tiles = product_tiles(rows, groups_of(rows.sizes, narrow))
        else:
            matrix = np.zeros((sum(sizes), sum(sizes)))
            add_pairs(matrix, rows.of(narrow) if wide else rows)
            own = np.zeros_like(starts)
            own[narrow] = starts_of(sizes)
            tiles = matrix_tiles(matrix, own, groups_of(rows.sizes, narrow))
        for a in wide:
            margins[starts[a] :][: rows.sizes[a]] = np.bincount(
                rows.codes[a], rows.weights, rows.sizes[a]
            )
            for b in narrow + wide[: wide.index(a)]:
                keys, cells = rows.keys((a, b))
                terms = self._terms(rows.tally(keys, cells), cells).sum()
                self.joint[[a, b], [b, a]] += terms
        self._add(tiles, margins)

    def add_matrix(self, matrix: np.ndarray) -> None:
        groups = groups_of(self._sizes, range(len(self._sizes)))
        self._add(matrix_tiles(matrix, starts_of(self._sizes), groups), np.zeros(len(matrix)))

    def singles(self, states: int = 1) -> np.ndarray:
        """Each variable's terms as the settings of a child with `states` states, or as cells."""
        seen, counts = map(np.concatenate, zip(*self._margins, strict=True))
        owners = starts_of(self._sizes).searchsorted(seen, "right") - 1
        logs = np.log(self._sizes) + math.log(self._classes)
        terms = self._scorer.setting_terms(counts, logs[owners], states)
        return np.bincount(owners, terms, len(self._sizes))

    def _add(self, tiles: Iterator[Tile], margins: np.ndarray) -> None:
        starts = starts_of(self._sizes)
        for first, second, counts in tiles:
            terms = self._terms(counts, first.size * second.size).sum(axis=0).sum(axis=1)
            self.joint[_block(first, second)] += terms
            if first is second:
                margins[positions_of(first, starts)] = np.einsum("avav->av", counts).ravel()
            else:
                self.joint[_block(second, first)] += terms.T
        seen = margins.nonzero()[0]
        self._margins.append((seen, margins[seen]))
        self.class_counts.append(margins[: self._sizes[0]].sum())

    def _terms(self, counts: np.ndarray, cells: int) -> np.ndarray:
        log_cells = math.log(cells * self._classes)
        if counts.dtype.kind == "i" and (most := self._scorer.n_rows) < counts.size // 2:
            terms = self._scorer.cell_terms(np.arange(int(most) + 1), log_cells)
            return terms.take(counts, mode="clip")
        return self._scorer.cell_terms(counts, log_cells)


def _block(first: Group, second: Group) -> tuple:
    """Index a matrix by two groups. Slices, where they will do, are far faster."""
    a, b = first.variables, second.variables
    if a[-1] - a[0] < len(a) and b[-1] - b[0] < len(b):
        return slice(a[0], a[-1] + 1), slice(b[0], b[-1] + 1)
    return np.ix_(a, b)


class PairTotals:
    """The counts of all pairs over several rounds of rows, for each state of a `target`."""

    def __init__(self, names: Sequence[Name], target: int | None) -> None:
        self._names, self._target = names, target
        self.features = [v for v in range(len(names)) if v != target]
        self._sizes: tuple[int, ...] = ()
        self._matrices = np.zeros((0, 0, 0))

    def table_bytes(self, sizes: tuple[int, ...]) -> int:
        return min(8 * math.prod(self._shape(sizes)), MOST_BYTES)

    def add(self, rows: CodeMatrix, moves: Moves | None = None) -> None:
        if moves or rows.sizes != self._sizes:
            self._lay_out(rows.sizes, moves or [None] * len(rows.sizes))
        for state, part in self._by_class(rows):
            add_pairs(self._matrices[state], part)

    def terms(self, last: CodeMatrix, moves: Moves, scorer: Scorer) -> PairTerms:
        terms = PairTerms(
            [last.sizes[v] for v in self.features], self._shape(last.sizes)[0], scorer
        )
        if self._sizes:
            self.add(last, moves)
            for matrix in self._matrices:
                terms.add_matrix(matrix)
        else:
            for _, part in self._by_class(last):
                terms.add_rows(part)
        return terms

    def _shape(self, sizes: tuple[int, ...]) -> tuple[int, int, int]:
        states = sum(sizes[v] for v in self.features)
        return 1 if self._target is None else sizes[self._target], states, states

    def _by_class(self, rows: CodeMatrix) -> Iterator[tuple[int, CodeMatrix]]:
        if self._target is None:
            yield 0, rows
            return
        classes, features = rows.codes[self._target], rows.of(self.features)
        ends = np.bincount(classes).cumsum()
        for state, members in enumerate(np.split(classes.argsort(kind="stable"), ends[:-1])):
            if len(members):
                yield state, features.take(members)

    def _lay_out(self, sizes: tuple[int, ...], moves: Moves) -> None:
        """Make room for new states, or go over to the final ones."""
        shape = self._shape(sizes)
        if 8 * math.prod(shape) > MOST_BYTES:
            widest = sizes.index(max(sizes))
            raise DataError(
                f"the counts of all pairs need {math.prod(shape):,} cells, over the limit of"
                f" {MOST_BYTES // 8:,}, and the rows are too many to hold instead. Leave out or"
                f" bin some columns: {self._names[widest]!r} has {sizes[widest]:,} states"
            )
        if not self._sizes:
            self._sizes, self._matrices = sizes, np.zeros(shape)
            return
        new = [
            np.arange(n) if m is None else m.positions[:n]
            for m, n in zip(moves, self._sizes, strict=True)
        ]
        starts = starts_of([sizes[v] for v in self.features])
        states = [
            np.where(new[v] < 0, -1, new[v] + start)
            for v, start in zip(self.features, starts, strict=True)
        ]
        along = Move(np.concatenate(states), shape[1])
        classes = None if self._target is None else Move(new[self._target], shape[0])
        self._sizes, self._matrices = sizes, reindex(self._matrices, [classes, along, along])
