"""Runs tests by a pass over the data."""

from functools import partial
from typing import Any

import numpy as np

from bncount.data.reading import Reading
from bncount.learn.dependence import chi_square
from bncount.learn.dependence.held_tester import HeldTester
from bncount.learn.dependence.shared_tables import Codes, SharedTables, gathered
from bncount.learn.dependence.tester import Tester
from bncount.learn.structure.search_data import SearchData
from bncount.passes.candidate_counts import CandidateCounts


class PassTester(Tester):
    """Each call reads the data, and sets `read`, `states` and `n_rows`."""

    def __init__(self, data: Any, reading: Reading, method: str) -> None:
        self._data, self._reading, self.method = data, reading, method

    def __call__(self, tests: np.ndarray) -> np.ndarray:
        reading, method, tables = self._reading, self.method, SharedTables(tests)
        singles = [(v,) for v in range(len(reading.columns or ()))]
        families = (*tables.families(), *singles)
        self.read = SearchData(self._data, reading, partial(CandidateCounts, families))
        kept, has_gap_states = self.read.kept, self.read.has_gap_states
        self.n_rows = self.read.n_rows
        if len(kept.rest()) == kept.length:  # all rows are at hand
            held = HeldTester(kept.rest(), method, has_gap_states)
            self.states = held.states
            return held(tests)
        # The families from `sets` on are the single variables, which tell the states that occur.
        codes, sets = Codes(kept.sizes, has_gap_states), len(tables.sets)
        self.states, parts = np.zeros(len(singles), np.intp), []
        for f, rows, family in kept.rows():
            if f >= sets:
                self.states[f - sets] = (np.unique(rows.codes[family[0]]) >= has_gap_states).sum()
                continue
            column = dict(zip(families[f], family, strict=True))
            for position in tables.positions(f):
                own = rows.of([column[v] for v in tests[position] if v >= 0])
                parts.append((position, chi_square.of_rows(own, has_gap_states, method)))
        for share, layout, cells in kept.tables():
            for position, f in enumerate(share):
                if f >= sets:
                    margin = layout.table(cells, position)[int(has_gap_states) :]
                    self.states[f - sets] = np.count_nonzero(margin)
            if chosen := [f for f in share if f < sets]:
                parts.append(tables.sums(np.array(chosen), cells, codes, method))
        return gathered(parts, len(tests))
