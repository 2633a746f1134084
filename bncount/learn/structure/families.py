"""Scores of any number of candidate families, in one pass."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bncount.core.graph import as_names
from bncount.core.labels import Name, StatesLike, plain
from bncount.core.layout import Family, Layout, flatten, shared_layout
from bncount.core.reindex import Move, reindex
from bncount.engine.code_matrix import CodeMatrix, Moves, Store, joined, rows_of
from bncount.engine.totals import add_earlier
from bncount.kernels.plan import MOST_AXES
from bncount.learn.structure.search_data import Missing, Options, Source
from bncount.models.from_rows import Unknown
from bncount.models.scores import Score, Scorer, check_score

_MOST_CELLS = 2**22  # in a table that is kept between rounds, or in the tables of one share


def score_families(
    families: Iterable[tuple[Name, Iterable[Name]]],
    data: Any,
    *,
    score: Score = "bic",
    states: StatesLike | None = None,
    weights: Any = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> np.ndarray:
    """Return a float64 score for each `(child, parents)` pair, from one pass over `data`.

    A family whose table would be huge is scored from the settings that occur. With
    `missing="drop"`, all families skip the rows that have a gap in any of their columns.
    The other options are those of `count`.
    """
    check_score(score)
    positions: dict[Name, int] = {}
    numbered = [
        tuple(positions.setdefault(name, len(positions)) for name in _members(family))
        for family in families
    ]
    if not numbered:
        return np.zeros(0)
    options = Options(states, weights, missing, unknown, progress)
    source = Source(data, list(positions), options)
    scores = scores_in_one_pass(numbered, source, score)
    source.warn("score the families that have such columns in another call")
    return scores


def _members(family: Any) -> list[Name]:
    if not isinstance(family, tuple | list) or len(family) != 2:
        raise TypeError(
            f"a family is a (child, parents) pair such as ('c', ['a', 'b']), not {family!r};"
            " for a dict, pass its items()"
        )
    child = plain(family[0])
    members = [*as_names(family[1], f"the parents of {child!r}"), child]
    if len(set(members)) < len(members):
        repeated = max(members, key=members.count)
        raise ValueError(f"the family of {child!r} names {repeated!r} twice")
    return members


def scores_in_one_pass(families: Sequence[Family], source: Source, score: Score) -> np.ndarray:
    position: dict[Family, int] = {}
    asked = [position.setdefault((*sorted(f[:-1]), f[-1]), len(position)) for f in families]
    totals = _Totals(tuple(position))
    rows = source.fold(totals.table_bytes, totals.add)
    return totals.scores(rows, source.moves, source.scorer(score)[0])[asked]


class _Totals:
    """What must be kept of earlier rounds: a family's table or, if that is huge, its rows."""

    def __init__(self, families: tuple[Family, ...]) -> None:
        self._families = families
        self._tables: dict[int, np.ndarray] = {}
        self._dense = list(range(len(families)))
        # The families that outgrew their tables in the same round share a store.
        self._stores: list[tuple[list[int], list[int], Store]] = []

    def table_bytes(self, sizes: tuple[int, ...]) -> int:
        cells = shared_layout(self._families, sizes).cells
        return 8 * sum(count for count in cells if count <= _MOST_CELLS)

    def add(self, rows: CodeMatrix) -> None:
        self._dense, huge = self._split(rows.sizes, _MOST_CELLS)
        if huge:
            variables = sorted({v for f in huge for v in self._families[f]})
            self._stores.append((huge, variables, Store()))
        for _, variables, store in self._stores:
            store.add(rows.of(variables))
        for share in self._shares(self._dense, rows.sizes):
            tables = rows.tables(self._families[f] for f in share)
            for f, table in zip(share, tables, strict=True):
                self._tables[f] = add_earlier(self._tables.get(f), table)

    def scores(self, last: CodeMatrix, moves: Moves, scorer: Scorer) -> np.ndarray:
        """Count the last rows, and score a share of the families at a time."""
        scores = np.empty(len(self._families))
        # A table is not worth having if it has more cells than there are rows.
        most = _MOST_CELLS if self._tables else min(max(len(last), 2**11), 2**18)
        dense, huge = self._split(last.sizes, most)
        for share in self._shares(dense, last.sizes):
            layout = Layout(tuple(self._families[f] for f in share), last.sizes)
            tables = last.tables(layout.families)
            cells = flatten(map(add_earlier, (self._earlier(f, moves) for f in share), tables))
            scores[share] = scorer.of_tables(layout, cells)

        for f in huge:
            scores[f] = self._observed_score(f, range(len(last.sizes)), last, moves, scorer)
        for chosen, variables, store in self._stores:
            rows = joined([*store.moved([moves[v] for v in variables]), last.of(variables)])
            for f in chosen:
                scores[f] = self._observed_score(f, variables, rows, moves, scorer)
        return scores

    def _earlier(self, f: int, moves: Moves) -> np.ndarray | None:
        """Hand over a family's table so far, in the final codes."""
        if (table := self._tables.pop(f, None)) is None:
            return None
        own = zip((moves[v] for v in self._families[f]), table.shape, strict=True)
        return reindex(table, [m and Move(m.positions[:size], m.size) for m, size in own])

    def _observed_score(
        self, f: int, variables: Sequence[int], rows: CodeMatrix, moves: Moves, scorer: Scorer
    ) -> float:
        """Score a family from `rows` of `variables`, and from any table that it once had."""
        family = tuple(map(variables.index, self._families[f]))
        if (table := self._tables.pop(f, None)) is None:
            return rows.observed_score(family, scorer)
        earlier = rows_of(table).moved([moves[v] for v in self._families[f]])
        whole = joined([earlier, rows.of(family)])
        return whole.observed_score(tuple(range(len(family))), scorer)

    def _split(self, sizes: tuple[int, ...], most: int) -> tuple[list[int], list[int]]:
        """Of the families that had tables so far, those that still do, and the others."""
        cells = shared_layout(self._families, sizes).cells
        huge = {f for f in self._dense if cells[f] > most or len(self._families[f]) >= MOST_AXES}
        return [f for f in self._dense if f not in huge], sorted(huge)

    def _shares(self, chosen: list[int], sizes: tuple[int, ...]) -> Iterator[list[int]]:
        cells, share, room = shared_layout(self._families, sizes).cells, [], _MOST_CELLS
        for f in chosen:
            share.append(f)
            room -= cells[f] + 256  # for its place in the plan
            if room < 0 or f == chosen[-1]:
                yield share
                share, room = [], _MOST_CELLS
