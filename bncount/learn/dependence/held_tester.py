"""Runs tests on rows in memory."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bncount.core.layout import flatten
from bncount.core.packing import runs_within
from bncount.core.parallel import core_count, parallel_map
from bncount.core.reindex import Move
from bncount.engine.bundles import MOST_STATES
from bncount.engine.code_matrix import CodeMatrix
from bncount.engine.pair_tiles import pair_tiles
from bncount.engine.set_tables import MOST_CELLS, MOST_SET_CELLS, MOST_SETS, SetTables
from bncount.learn.dependence import chi_square
from bncount.learn.dependence.chi_square import SUMS
from bncount.learn.dependence.shared_tables import Codes, SharedTables, gathered
from bncount.learn.dependence.tester import Tester

_TASK_UPDATES = 2**20  # that repay a thread
_FUSED_ROWS = 2**19  # from which it pays to plan which tables are counted together
_MOST_TABLE_CELLS = 2**22  # in one table, or in those that are held at once
_PLAN_CELLS = 256  # take about as much memory as a table's place in that plan


class HeldTester(Tester):
    """Small tables come from the staged rows, and others from the usual planner.

    On very many rows, the planner makes them all. A test with more cells than rows gets no table.
    """

    def __init__(self, rows: CodeMatrix, method: str, has_gap_states: bool) -> None:
        seen = list(map(_seen, rows.codes, rows.sizes))
        if not all(map(np.all, seen)):  # unused states would swell each table
            moves = [None if own.all() else Move(own.cumsum() - 1, int(own.sum())) for own in seen]
            rows = replace(rows, codes=rows.codes.copy()).moved(moves)
        self._rows, self.method = rows, method
        self._codes = Codes(rows.sizes, [has_gap_states and own[0] for own in seen])
        self._staged = SetTables(rows) if len(rows) < _FUSED_ROWS else None
        self.states = self._codes.labels[:-1]
        self.n_rows = len(rows) if rows.weights is None else rows.weights.sum()
        self.is_information = method == "g" and not self._codes.gaps.any()

    def __call__(self, tests: np.ndarray) -> np.ndarray:
        codes, rows = self._codes, self._rows
        sums = np.zeros((SUMS, len(tests)))
        varies = (codes.labels[tests[:, :2]] > 1).all(axis=1) & codes.labels[tests].all(axis=1)
        if not varies.any():
            return sums
        tests = np.where(codes.sizes[tests] > 1, tests, -1)[varies]  # a constant needs no axis
        cells = codes.sizes[tests].prod(axis=1, dtype=float)
        has_table = cells <= min(max(len(rows), MOST_SET_CELLS), _MOST_TABLE_CELLS)

        def of_rows(position: int) -> tuple[int, np.ndarray]:
            test = tests[position][tests[position] >= 0]
            return position, chi_square.of_rows(rows.of(test), codes.gaps[test], self.method)

        found = gathered(parallel_map(of_rows, np.flatnonzero(~has_table).tolist()), len(tests))
        if has_table.any():
            found[:, has_table] = gathered(self._of_tables(tests[has_table]), has_table.sum())
        sums[:, varies] = found
        return sums

    def _of_tables(self, tests: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        tables, codes = SharedTables(tests), self._codes
        strides, cells = codes.strides(tables.sets)
        is_staged = (cells <= MOST_SET_CELLS) & (self._staged is not None)

        def of_staged(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            assert self._staged
            counts = self._staged.count(tables.sets[chosen], strides[chosen], cells[chosen])
            return tables.sums(chosen, counts, codes, self.method)

        small, large = np.flatnonzero(is_staged), np.flatnonzero(~is_staged)
        # Tasks are of equal length, and as many as the cores or a multiple of that.
        cores = min(core_count(), max(len(small) * len(self._rows) // _TASK_UPDATES, 1))
        tasks = -(-max(len(small), 1) // (MOST_SETS * cores)) * cores
        parts = [
            part[run]
            for part in np.array_split(small, tasks)
            for run in runs_within(cells[part], MOST_CELLS)
        ]
        yield from parallel_map(of_staged, parts)
        for run in runs_within(cells[large] + _PLAN_CELLS, _MOST_TABLE_CELLS):
            counts = flatten(self._rows.tables(tables.families(large[run])))
            yield tables.sums(large[run], counts, codes, self.method)

    def pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """All pairs at once, as `chow_liu` counts them."""
        rows, sizes, gaps = self._rows, self._codes.sizes[:-1], self._codes.gaps > 0
        is_narrow = (sizes <= min(math.isqrt(4 * len(rows)), MOST_STATES)) & (self.states > 1)
        narrow = np.flatnonzero(is_narrow).tolist()
        by_pair = np.zeros((SUMS, len(sizes), len(sizes)))
        for (a, _), (b, _), counts in pair_tiles(rows, narrow, exact=True):
            counts = counts.swapaxes(1, 2).astype(np.float64, order="C")
            counts[0, :, gaps[a]] = counts[:, 0, :, gaps[b]] = 0
            own = chi_square.of_strata(counts.reshape(*counts.shape[:2], -1), self.method)
            by_pair[:, a[:, None], b] = by_pair[:, b, a[:, None]] = own.reshape(SUMS, len(a), -1)
        sums, is_wide = by_pair[:, x, y], ~(is_narrow[x] & is_narrow[y])
        sums[:, is_wide] = super().pairs(x[is_wide], y[is_wide])
        return sums


def _seen(codes: np.ndarray, size: int) -> np.ndarray:
    """Mark the states that occur. Most often all show in the first rows."""
    seen = np.bincount(codes[:512], minlength=size) > 0
    return seen if seen.all() else np.bincount(codes, minlength=size) > 0
