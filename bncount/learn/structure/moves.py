"""A graph that knows the gain of each move: adding, deleting or reversing an arc."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from bncount.core.layout import Family
from bncount.learn.structure.neighbours import toggled
from bncount.learn.structure.table_limits import cells_of

# For each family, its score with each variable added or removed. The child's entry is its own.
Neighbours = Callable[[Sequence[Family]], list[np.ndarray]]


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


class Climber:
    """Matrices of arcs are indexed `[child, parent]`. Gains within `tolerance` are equal."""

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
        self.families: list[Family] = [(v,) for v in range(len(arcs))]
        self.arcs = np.zeros_like(arcs)
        self.path: list[Move] = []
        self._reaches = np.eye(len(arcs), dtype=bool)  # [ancestor, descendant], itself included
        self._gains = np.empty(arcs.shape)  # -inf where the rules forbid, cycles aside
        self._best = np.empty(len(arcs))  # for each child, of the moves that close no cycle
        self._stale = np.ones(len(arcs), bool)  # where `_best` is out of date
        self._changed = set(range(len(arcs)))  # where `_gains` is
        for child, parent in np.argwhere(arcs).tolist():
            self._toggle(parent, child)

    def best_move(self, least: float) -> Move | None:
        """Of the moves that gain more than `least` and tie for the best, the first."""
        self._update()
        most = self._best.max()
        if reversals := self.reversals(max(most + self.tolerance, least)):
            most = max(move.gain for move in reversals)
            return next(move for move in reversals if move.gain >= most - self.tolerance)
        if not most > least:
            return None
        # Taking the last child makes a tied arc point from the earlier column to the later.
        enough = max(most - self.tolerance, least)
        child = int((self._best >= enough).nonzero()[0][-1])
        parent = int(((self._gains[child] >= enough) & ~self._reaches[child]).argmax())
        return Move(self._gains[child, parent], parent, child, False)

    def reversals(self, least: float) -> list[Move]:
        """The legal reversals that gain more than `least`."""
        self._update()
        children, parents = np.divmod(self.arcs.ravel().nonzero()[0], len(self.arcs))
        gains = self._gains[children, parents] + self._gains[parents, children]
        chosen = (gains > least).nonzero()[0]
        if not len(chosen):
            return []
        # Another path from the parent to the child would become a cycle.
        paths = (self._reaches[parents[chosen]] & self.arcs[children[chosen]]).sum(axis=1)
        fields = (values[chosen[paths == 1]].tolist() for values in (gains, parents, children))
        return [
            Move(gain, parent, child, True) for gain, parent, child in zip(*fields, strict=True)
        ]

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
        pairs = [(move.parent, move.child) for move in moves]
        saved = {cell: self._free[cell] for pair in pairs for cell in (pair, pair[::-1])}

        def set_free(restore: bool) -> None:
            for cell, was_free in saved.items():
                self._free[cell] = restore and was_free
                self._changed.add(cell[0])

        set_free(False)
        yield
        set_free(True)

    def _toggle(self, parent: int, child: int) -> None:
        reaches = self._reaches
        self.families[child] = toggled(self.families[child], parent)
        self._changed.add(child)
        self.arcs[child, parent] = added = not self.arcs[child, parent]
        if added:
            gainers = (reaches[:, parent] > reaches[:, child]).nonzero()[0]
            reaches[gainers] |= reaches[child]
            self._stale[gainers] = True
            return
        # Only the parents of a node that lost descendants can lose any. The lowest go first.
        waiting = [(0, parent)]
        while waiting:
            _, node = heappop(waiting)
            below = reaches[self.arcs[:, node]].any(axis=0)
            below[node] = True
            if np.count_nonzero(below) < np.count_nonzero(reaches[node]):
                reaches[node], self._stale[node] = below, True
                for above in self.families[node][:-1]:
                    heappush(waiting, (int(np.count_nonzero(reaches[above])), above))

    def _room(self, family: Family) -> int:
        """The most states that one more parent may have."""
        parents, cells, sizes = self._limits
        return 0 if len(family) > parents else cells // cells_of(family, sizes)

    def _update(self) -> None:
        """Score and rank the moves of the nodes that changed."""
        if not self._changed:
            return
        families = [self.families[child] for child in sorted(self._changed)]
        for family, scores in zip(families, self._scores(families), strict=True):
            child = family[-1]
            allowed = self._free[child]
            if (room := self._room(family)) < self._widest:
                allowed = allowed & (self.arcs[child] | (self._sizes <= room))
            self._gains[child] = np.where(allowed, scores - scores[child], -math.inf)
            self._stale[child] = True
        stale = self._stale.nonzero()[0]
        self._best[stale] = np.where(self._reaches[stale], -math.inf, self._gains[stale]).max(
            axis=1
        )
        self._changed.clear()
        self._stale[:] = False
