"""The statistic behind `score_families`: any number of families, of which some may be huge."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from bncount.core.labels import Name
from bncount.core.layout import Family, Layout, flatten, shared_layout
from bncount.core.limits import MOST_AXES
from bncount.core.packing import runs_within
from bncount.core.reindex import Moves, add_earlier, reindex
from bncount.engine.code_matrix import CodeMatrix, Store, joined, rows_of
from bncount.passes.rounds import InRounds

_MOST_CELLS = 2**22  # in a table that is kept between rounds, or in the tables of one share
_PLAN_CELLS = 256  # take about as much memory as a family's place in the plan


class CandidateCounts(InRounds):
    """Of each round it keeps a family's table or, if that is huge, the rows of its columns."""

    def __init__(self, families: tuple[Family, ...], names: Sequence[Name]) -> None:
        super().__init__(names)
        self._families = families
        self._tables: dict[int, np.ndarray] = {}
        self._stores: dict[tuple[int, ...], Store] = {}  # by the families that were huge then

    def tables(self) -> Iterator[tuple[list[int], Layout, np.ndarray]]:
        """Some families at a time: their positions, their layout and their cells."""
        rest = self.rest()
        for share in self._shares(self._final_split()[0]):
            layout = Layout(tuple(self._families[f] for f in share), self.sizes)
            earlier = (self._tables.pop(f, None) for f in share)
            yield share, layout, flatten(map(add_earlier, earlier, rest.tables(layout.families)))

    def rows(self) -> Iterator[tuple[int, CodeMatrix, Family]]:
        """Each of the other families: its position, rows that hold it, and its columns there."""
        rest, stored = self.rest(), defaultdict[int, list](list)
        for huge, store in self._stores.items():
            column = {v: at for at, v in enumerate(self._columns(huge))}
            for f in huge:
                stored[f] += [(part, column) for part in store.parts]
        for f in self._final_split()[1]:
            family = self._families[f]
            parts = [part.of([column[v] for v in family]) for part, column in stored[f]]
            parts += [rows_of(self._tables[f])] if f in self._tables else []
            if parts:
                yield f, joined([*parts, rest.of(family)]), tuple(range(len(family)))
            else:
                yield f, rest, family

    def table_bytes(self) -> int:
        cells = shared_layout(self._families, self.sizes).cells
        return 8 * sum(count for count in cells if count <= _MOST_CELLS)

    def fold(self, rows: CodeMatrix) -> None:
        dense, huge = self._split(_MOST_CELLS)
        if huge:
            self._stores.setdefault(huge, Store()).add(rows.of(self._columns(huge)))
        for share in self._shares(dense):
            tables = rows.tables(self._families[f] for f in share)
            for f, table in zip(share, tables, strict=True):
                self._tables[f] = add_earlier(self._tables.get(f), table)

    def move_folded(self, moves: Moves, sizes: tuple[int, ...]) -> None:
        for huge, store in self._stores.items():
            store.move([moves[v] for v in self._columns(huge)])
        for f, table in list(self._tables.items()):
            own = [moves[v] for v in self._families[f]]
            if not any(own):
                continue
            if np.prod([sizes[v] for v in self._families[f]], dtype=float) > _MOST_CELLS:
                self._stores.setdefault((f,), Store()).add(self._as_rows(f, own))
            else:
                fitted = zip(own, table.shape, strict=True)
                self._tables[f] = reindex(table, [move and move.of_first(n) for move, n in fitted])

    def merge_folded(self, later: "CandidateCounts") -> None:
        for huge, store in later._stores.items():
            for rows in store.parts:
                self._stores.setdefault(huge, Store()).add(rows)
        is_huge = set(self._split(_MOST_CELLS)[1])
        for f in list(later._tables):
            family, table = self._families[f], later._tables[f]
            if f in is_huge:
                self._stores.setdefault((f,), Store()).add(later._as_rows(f, [None] * len(family)))
            else:
                total = add_earlier(table, np.zeros([self.sizes[v] for v in family], table.dtype))
                self._tables[f] = add_earlier(self._tables.get(f), total)

    def _as_rows(self, f: int, moves: Moves) -> CodeMatrix:
        """Give up a family's table, for rows whose columns are in the order of a store's."""
        family = self._families[f]
        order = sorted(range(len(family)), key=family.__getitem__)
        return rows_of(self._tables.pop(f)).moved(moves).of(order)

    def _columns(self, families: tuple[int, ...]) -> list[int]:
        return sorted({v for f in families for v in self._families[f]})

    def _final_split(self) -> tuple[list[int], tuple[int, ...]]:
        # A table is not worth making if it has more cells than there are rows.
        is_folded = self.length > len(self.rest())
        most = _MOST_CELLS if is_folded else min(max(self.length, 2**11), 2**18)
        return self._split(most, *self._stores)

    def _split(self, most: int, *also_huge: tuple[int, ...]) -> tuple[list[int], tuple[int, ...]]:
        """The families whose tables have at most `most` cells, and the others."""
        cells = shared_layout(self._families, self.sizes).cells
        huge = {
            f for f, own in enumerate(self._families) if cells[f] > most or len(own) >= MOST_AXES
        }
        huge = huge.union(*also_huge)
        return [f for f in range(len(cells)) if f not in huge], tuple(sorted(huge))

    def _shares(self, chosen: list[int]) -> list[list[int]]:
        cells = shared_layout(self._families, self.sizes).cells
        costs = [cells[f] + _PLAN_CELLS for f in chosen]
        return [chosen[run] for run in runs_within(costs, _MOST_CELLS)]
