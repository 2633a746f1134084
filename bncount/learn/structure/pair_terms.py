"""The score terms of every pair of variables."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bncount.engine.bundles import MOST_STATES
from bncount.engine.code_matrix import CodeMatrix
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
from bncount.passes.pair_counts import PairCounts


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


def pair_terms(counts: PairCounts, scorer: Scorer) -> PairTerms:
    classes = 1 if counts.target is None else counts.sizes[counts.target]
    terms = PairTerms([counts.sizes[v] for v in counts.features], classes, scorer)
    if (matrices := counts.matrices()) is None:
        for _, rows in counts.by_class(counts.rest()):
            terms.add_rows(rows)
    else:
        for matrix in matrices:
            terms.add_matrix(matrix)
    return terms
