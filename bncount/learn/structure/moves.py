"""A graph that knows the gain of each move: adding, deleting or reversing an arc."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Family
from bncount.learn.structure.neighbours import toggled
from bncount.learn.structure.table_limits import cells_of

# For each family, its score with each variable added or removed. The child's entry is its own.
# It is also told of families that may be needed soon.
Neighbours = Callable[[Sequence[Family], Iterable[Family]], list[np.ndarray]]

_MOST_KEPT = 2**24  # gains


class Move(NamedTuple):
    """Adds the arc if it is absent. Otherwise deletes it, or reverses it."""

    gain: float
    parent: int
    child: int
    reverses: bool

    @property
    def toggles(self) -> list[tuple[int, int]]:
        """The arcs that it switches off or on, in an order that makes no cycle."""
        return [(self.parent, self.child), (self.child, self.parent)][: 1 + self.reverses]


class Limits(NamedTuple):
    """No move takes a family past these. `sizes` are the variables' numbers of states."""

    parents: int
    cells: int
    sizes: tuple[int, ...]


class _Ranking(NamedTuple):
    """The moves of one family. Python reads a memoryview several times as fast as an array."""

    gains: Any  # by parent; -inf where the rules forbid, cycles aside
    parents: Any  # the best first


class Climber:
    """Matrices of arcs are indexed `[child, parent]`. Gains within `tolerance` are equal.

    A move changes little, so the bookkeeping is in plain Python, which starts faster than NumPy.
    """

    def __init__(
        self,
        arcs: np.ndarray,
        free: np.ndarray,
        limits: Limits,
        scores: Neighbours,
        tolerance: float,
    ) -> None:
        self._free = free  # which arcs may be added or deleted
        self._limits, self._scores, self.tolerance = limits, scores, tolerance
        self._sizes, self._widest = np.array(limits.sizes), max(limits.sizes)
        nodes = range(len(arcs))
        self.families: list[Family] = [(v,) for v in nodes]
        self.children: list[set[int]] = [set() for _ in nodes]
        self.path: list[Move] = []
        self._reaches = [1 << v for v in nodes]  # a bit for the node and for each descendant
        self._barred: set[tuple[int, int]] = set()
        self._known: dict[Family, _Ranking] = {}
        self._rankings = [_Ranking((), ())] * len(arcs)
        # For each child, a place in its ranking before which no move is legal, and the gain there.
        self._places, self._bounds = [0] * len(arcs), [0.0] * len(arcs)
        self._reversal_gains: dict[tuple[int, int], float] = {}  # by (child, parent)
        self._changed = set(nodes)  # whose rankings are out of date
        for child, parent in np.argwhere(arcs).tolist():
            self._toggle(parent, child)

    def best_move(self, least: float) -> Move | None:
        """Of the moves that gain more than `least` and tie for the best, the first."""
        self._update()
        bounds = self._bounds
        while (most := max(bounds)) > least and self._skip_illegal(bounds.index(most), least):
            pass
        if reversals := list(self.reversals(max(most + self.tolerance, least))):
            most = max(move.gain for move in reversals)
            return next(move for move in reversals if move.gain >= most - self.tolerance)
        if not most > least:
            return None
        # Taking the last child makes a tied arc point from the earlier column to the later.
        enough = max(most - self.tolerance, least)
        children = [child for child, bound in enumerate(bounds) if bound >= enough]
        child, parent = next(
            (child, min(parents))
            for child in reversed(children)
            if (parents := list(self._legal_parents(child, enough)))
        )
        return Move(self._rankings[child].gains[parent], parent, child, False)

    def reversals(self, least: float) -> Iterator[Move]:
        """The legal reversals that gain more than `least`."""
        self._update()
        chosen = [item for item in self._reversal_gains.items() if item[1] > least]
        for (child, parent), gain in sorted(chosen):
            # Another path from the parent to the child would become a cycle.
            reached = self._reaches[parent]
            if sum(reached >> other & 1 for other in self.families[child][:-1]) == 1:
                yield Move(gain, parent, child, True)

    def apply(self, move: Move) -> None:
        self.path.append(move)
        for parent, child in move.toggles:
            self._toggle(parent, child)

    def go_back(self, length: int) -> None:
        """Undo all but the first `length` moves of the path."""
        while len(self.path) > length:
            for parent, child in reversed(self.path.pop().toggles):
                self._toggle(parent, child)

    def rose_since(self, length: int) -> bool:
        """Whether the later moves of the path gained more than their rounding could explain."""
        return sum(move.gain - self.tolerance for move in self.path[length:]) > 0

    @contextmanager
    def barring(self, moves: Iterable[Move]) -> Iterator[None]:
        """Meanwhile, no move touches the same pair of nodes as one of `moves`."""
        pairs = {(move.parent, move.child) for move in moves}
        pairs = (pairs | {pair[::-1] for pair in pairs}) - self._barred
        nodes = {node for node, _ in pairs}
        self._barred |= pairs
        self._changed |= nodes
        yield
        self._barred -= pairs
        self._changed |= nodes

    def _is_legal(self, parent: int, child: int) -> bool:
        return not self._reaches[child] >> parent & 1 and (child, parent) not in self._barred

    def _legal_parents(self, child: int, enough: float) -> Iterator[int]:
        gains, parents = self._rankings[child]
        for parent in parents[self._places[child] :]:
            if gains[parent] < enough:
                return
            if self._is_legal(parent, child):
                yield parent

    def _skip_illegal(self, child: int, least: float) -> bool:
        """Lower the child's bound to its best legal move, or to `least`. Tell if it moved on."""
        gains, parents = self._rankings[child]
        place = first = self._places[child]
        # The child's own entry is -inf, so this stops within the ranking.
        while gains[parents[place]] > least and not self._is_legal(parents[place], child):
            place += 1
        self._places[child], self._bounds[child] = place, gains[parents[place]]
        return place > first

    def _start_over(self, child: int) -> None:
        gains, parents = self._rankings[child]
        self._places[child], self._bounds[child] = 0, gains[parents[0]]

    def _toggle(self, parent: int, child: int) -> None:
        reaches = self._reaches
        self.families[child] = toggled(self.families[child], parent)
        self.children[parent] ^= {child}
        self._changed.add(child)
        if child in self.children[parent]:
            gainers = [parent]
            for node in gainers:
                if not reaches[node] >> child & 1:
                    reaches[node] |= reaches[child]
                    gainers += self.families[node][:-1]
            return
        self._reversal_gains.pop((child, parent), None)
        # Only the parents of a node that lost descendants can lose any. The lowest go first.
        waiting = [(0, parent)]
        while waiting:
            _, node = heappop(waiting)
            below = 1 << node
            for other in self.children[node]:
                below |= reaches[other]
            if below != reaches[node]:
                reaches[node] = below
                self._start_over(node)
                for above in self.families[node][:-1]:
                    heappush(waiting, (reaches[above].bit_count(), above))

    def _room(self, family: Family) -> int:
        """The most states that one more parent may have."""
        parents, cells, sizes = self._limits
        return 0 if len(family) > parents else cells // cells_of(family, sizes)

    def _update(self) -> None:
        """Score and rank the moves of the nodes that changed."""
        if not self._changed:
            return
        if len(self._known) * len(self.families) > _MOST_KEPT:
            self._known.clear()
        families = [self.families[child] for child in sorted(self._changed)]
        if new := [family for family in families if family not in self._known]:
            for family, scores in zip(new, self._scores(new, self._likely()), strict=True):
                self._known[family] = self._ranking(family, scores)
        for family in families:
            self._rankings[family[-1]] = self._known[family]
            self._start_over(family[-1])
        rankings = self._rankings
        for *parents, node in families:
            for arc in [(node, v) for v in parents] + [(v, node) for v in self.children[node]]:
                child, parent = arc
                gain = rankings[child].gains[parent] + rankings[parent].gains[child]
                self._reversal_gains[arc] = -math.inf if arc in self._barred else gain
        self._changed.clear()

    def _ranking(self, family: Family, scores: np.ndarray) -> _Ranking:
        child = family[-1]
        allowed = self._free[child]
        if (room := self._room(family)) < self._widest:
            fits = self._sizes <= room
            fits[list(family)] = True
            allowed = allowed & fits
        gains = np.where(allowed, scores - scores[child], -math.inf)
        return _Ranking(gains.data, gains.argsort()[::-1].astype(np.int32).data)

    def _likely(self) -> Iterator[Family]:
        """The families that the other nodes' best moves would make, the best first."""
        rising = [v for v, bound in enumerate(self._bounds) if bound > self.tolerance]
        rising = [child for child in rising if child not in self._changed]
        for child in rising:
            self._skip_illegal(child, self.tolerance)
        for child in sorted(rising, key=self._bounds.__getitem__, reverse=True):
            if self._bounds[child] > self.tolerance:
                parent = self._rankings[child].parents[self._places[child]]
                yield toggled(self.families[child], parent)
