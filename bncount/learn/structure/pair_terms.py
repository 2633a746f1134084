"""The score terms of every pair of variables."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bncount.engine.bundles import MOST_STATES
from bncount.engine.code_matrix import CodeMatrix
from bncount.engine.pair_tiles import (
    Group,
    Tile,
    groups_of,
    matrix_tiles,
    pair_tiles,
    positions_of,
    starts_of,
)
from bncount.models.scores import Scorer
from bncount.passes.pair_counts import PairCounts
from bncount.passes.rounds import complete_rows


class PairTerms:
    """Sums the cell terms of each pair's table, given a class. The diagonal means nothing."""

    def __init__(self, sizes: Sequence[int], classes: int, scorer: Scorer) -> None:
        self._sizes, self._classes, self._scorer = sizes, classes, scorer
        self.joint = np.zeros((len(sizes), len(sizes)))
        self._class_counts: list[float] = []
        # Of each class, the states that occur and their counts. States are numbered end to end.
        self._margins: list[tuple[np.ndarray, np.ndarray]] = []

    def add_rows(self, rows: CodeMatrix, target: int | None, parts: Iterable[CodeMatrix]) -> None:
        """`rows` may have the class too, as the column `target`. `parts` has each class's own."""
        sizes, starts = self._sizes, starts_of(self._sizes)
        # With more states, a pair's tables would be mostly empty, so its rows are tallied.
        most = min(max(math.isqrt(4 * len(rows) // max(self._classes, 1)), 32), MOST_STATES)
        narrow = [v for v, size in enumerate(sizes) if size <= most]
        wide = [v for v, size in enumerate(sizes) if size > most]
        for part in parts:
            margins = np.zeros(sum(sizes))
            for a in wide:
                margins[starts[a] :][: sizes[a]] = part.margin(a)
            self._add(pair_tiles(part, narrow), margins)
        given = [] if target is None else [target]
        columns = [v for v in range(len(rows.sizes)) if v != target]
        for at, a in enumerate(wide):
            for b in narrow + wide[:at]:
                self._add_wide(rows.of([columns[a], columns[b], *given]), a, b)

    def add_matrices(self, matrices: np.ndarray) -> None:
        """One for each class, as `add_pairs` fills it."""
        groups, starts = groups_of(self._sizes, range(len(self._sizes))), starts_of(self._sizes)
        for matrix in matrices:
            self._add(matrix_tiles(matrix, starts, groups), np.zeros(len(matrix)))

    def singles(self, states: int = 1) -> np.ndarray:
        """Each variable's terms as the settings of a child with `states` states, or as cells."""
        seen, counts = map(np.concatenate, zip(*self._margins, strict=True))
        owners = starts_of(self._sizes).searchsorted(seen, "right") - 1
        logs = np.log(self._sizes) + math.log(self._classes)
        terms = self._scorer.setting_terms(counts, logs[owners], states)
        return np.bincount(owners, terms, len(self._sizes))

    def gains(self) -> np.ndarray:
        """What an arc between each pair adds to the score. Call it last."""
        gains, singles = self.joint, self.singles()
        gains -= singles
        gains -= (singles - self._terms(np.array(self._class_counts), 1).sum())[:, None]
        if self._scorer.score != "loglik":
            gains -= self._scorer.penalty(self._parameters(np.array(self._sizes, np.float64)))
        return gains

    def _parameters(self, states: np.ndarray) -> np.ndarray:
        return np.outer(self._classes * (states - 1), states - 1)

    def _add_wide(self, rows: CodeMatrix, a: int, b: int) -> None:
        """`rows` has the pair's columns, and then the class if there is one."""
        counts = rows.tally(*rows.keys(range(len(rows.sizes))))
        self.joint[a, b] = self.joint[b, a] = self._terms(counts, rows.cells((0, 1))).sum()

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
        self._class_counts.append(margins[: self._sizes[0]].sum())

    def _terms(self, counts: np.ndarray, cells: int) -> np.ndarray:
        log_cells = math.log(cells * self._classes)
        if counts.dtype.kind == "i" and (most := self._scorer.n_rows) < counts.size // 2:
            terms = self._scorer.cell_terms(np.arange(int(most) + 1), log_cells)
            return terms.take(counts, mode="clip")
        return self._scorer.cell_terms(counts, log_cells)


class AvailablePairs(PairTerms):
    """The same where the code 0 is a gap. Each pair has its own rows, and so its own margins."""

    def __init__(self, sizes: Sequence[int], classes: int, scorer: Scorer) -> None:
        super().__init__(sizes, classes, scorer)
        self._shared = np.zeros_like(self.joint)  # the rows that are complete in each pair

    @np.errstate(divide="ignore", invalid="ignore")
    def gains(self) -> np.ndarray:
        """Each is scaled up to all the rows.

        That also scales up what a pair gains by chance. So even the plain likelihood pays BIC's
        price for the rows that are lacking, or a column with a few cells would become the hub.
        """
        total, parameters = self._scorer.n_rows, self._parameters(np.array(self._sizes) - 1.0)
        scale = total / self._shared
        gains = scale * (self.joint - self._scorer.penalty(parameters))
        if self._scorer.score == "loglik":
            gains -= (scale - 1) * parameters * math.log(max(total, 1)) / 2
        return np.where(self._shared > total * 1e-12, gains, -math.inf)

    def _add_wide(self, rows: CodeMatrix, a: int, b: int) -> None:
        rows = complete_rows(rows)
        for variables, sign in ((0, 1), 1), ((0,), -1), ((1,), -1), ((), 1):
            counts = rows.tally(*rows.keys([*variables, *range(2, len(rows.sizes))]))
            self.joint[[a, b], [b, a]] += sign * self._terms(counts, rows.cells(variables)).sum()
        self._shared[[a, b], [b, a]] += counts.sum()

    def _add(self, tiles: Iterator[Tile], margins: np.ndarray) -> None:
        for first, second, counts in tiles:
            counts = counts[1:, :, 1:]
            shared = counts.sum(axis=(0, 2))
            terms = self._terms(counts, (first.size - 1) * (second.size - 1)).sum(axis=(0, 2))
            terms -= self._terms(counts.sum(axis=2), first.size - 1).sum(axis=0)
            terms -= self._terms(counts.sum(axis=0), second.size - 1).sum(axis=1)
            for total, own in (self.joint, terms + self._terms(shared, 1)), (self._shared, shared):
                total[_block(first, second)] += own
                if first is not second:
                    total[_block(second, first)] += own.T


def _block(first: Group, second: Group) -> tuple:
    """Index a matrix by two groups. Slices, where they will do, are far faster."""
    a, b = first.variables, second.variables
    if a[-1] - a[0] < len(a) and b[-1] - b[0] < len(b):
        return slice(a[0], a[-1] + 1), slice(b[0], b[-1] + 1)
    return np.ix_(a, b)


def pair_gains(counts: PairCounts, scorer: Scorer, has_gap_states: bool) -> np.ndarray:
    """What an arc between each pair of features adds to the score."""
    first = int(has_gap_states and counts.target is not None)  # of the classes that are no gap
    classes = 1 if counts.target is None else counts.sizes[counts.target] - first
    kind = AvailablePairs if has_gap_states else PairTerms
    terms = kind([counts.sizes[v] for v in counts.features], classes, scorer)
    if (matrices := counts.matrices()) is None:
        parts = (part for state, part in counts.by_class(counts.rest()) if state >= first)
        terms.add_rows(counts.rest(), counts.target, parts)
    else:
        terms.add_matrices(matrices[first:])
    return terms.gains()
