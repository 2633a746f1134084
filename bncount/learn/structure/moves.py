"""A graph that knows the gain of each move: adding, deleting or reversing an arc."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Family
from bncount.data.progress import Progress
from bncount.learn.structure.neighbours import Neighbours, most_states, toggled
from bncount.learn.structure.orders import Choices
from bncount.learn.structure.table_limits import cells_of

_MOST_KEPT = 2**25  # gains
_STEP = 2**10  # tolerances, to which scores are rounded before they are sorted
_RIVALS = 8  # of the best moves of each family, which later stages keep in view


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
    """No move takes a family past `parents` or `cells`."""

    parents: int
    cells: int
    sizes: tuple[int, ...]  # the variables' numbers of states
    cheap_cells: float  # up to which a table costs little beside what the rows can gain
    price: float  # of a parameter, where the score is a log-likelihood less that; otherwise 0


class _Ranking(NamedTuple):
    """The moves of one family. Python reads a memoryview several times as fast as an array."""

    score: float
    gains: Any  # by parent; -inf for the child itself and where the rules forbid, cycles aside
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
        progress: Progress,
    ) -> None:
        self._free = free  # which arcs may be added or deleted
        self.limits, self.scores, self.tolerance = limits, scores, tolerance
        self._progress, self._scored = progress, 0  # in families
        self._sizes, self._widest = np.array(limits.sizes), max(limits.sizes)
        nodes = range(len(arcs))
        self.families: list[Family] = [(v,) for v in nodes]
        self.children: list[set[int]] = [set() for _ in nodes]
        self.path: list[Move] = []
        self._reaches = [1 << v for v in nodes]  # a bit for the node and for each descendant
        self._barred: set[tuple[int, int]] = set()
        self._known: dict[Family, _Ranking] = {}
        self._unlisted: dict[Family, _Ranking] = {}  # whose best moves `_rivals` lacks as yet
        self._rivals: dict[Family, float] = {}
        self._rankings = [_Ranking(0.0, (), ())] * len(arcs)
        # For each child, a place in its ranking before which no move is legal, and the gain there.
        self._places, self._bounds = [0] * len(arcs), [0.0] * len(arcs)
        self._rising: set[int] = set()  # the children whose bounds are above the tolerance
        # By (child, parent): the gains of all reversals, and of those that lose nothing.
        self._reversal_gains: dict[tuple[int, int], float] = {}
        self._level_gains: dict[tuple[int, int], float] = {}
        self._changed = set(nodes)  # whose rankings are out of date
        for child, parent in np.argwhere(arcs).tolist():
            self._toggle(parent, child)

    def best_move(self, least: float) -> Move | None:
        """Of the moves that gain more than `least` and tie for the best, the first."""
        self._update()
        bounds, most = self._bounds, least
        hopeful = self._rising if least >= self.tolerance else range(len(bounds))
        for child in sorted(hopeful, key=bounds.__getitem__, reverse=True):
            if bounds[child] <= most:
                break
            self._skip_illegal(child, least)
            most = max(most, bounds[child])
        if reversals := list(self.reversals(most + self.tolerance * (most > least))):
            most = max(move.gain for move in reversals)
            return next(move for move in reversals if move.gain >= most - self.tolerance)
        if not most > least:
            return None
        # Taking the last child makes a tied arc point from the earlier column to the later.
        enough = max(most - self.tolerance, least)
        children = sorted(child for child in hopeful if bounds[child] >= enough)
        child, parent = next(
            (child, min(parents))
            for child in reversed(children)
            if (parents := list(self._legal_parents(child, enough)))
        )
        return Move(self._rankings[child].gains[parent], parent, child, False)

    def reversals(self, least: float) -> Iterator[Move]:
        """The legal reversals that gain more than `least`."""
        self._update()
        gains = self._level_gains if least >= -self.tolerance else self._reversal_gains
        chosen = [item for item in gains.items() if item[1] > least]
        for (child, parent), gain in sorted(chosen):
            # Another path from the parent to the child would become a cycle.
            reached = self._reaches[parent]
            if sum(reached >> other & 1 for other in self.families[child][:-1]) == 1:
                yield Move(gain, parent, child, True)

    def apply(self, move: Move) -> None:
        self.path.append(move)
        for parent, child in move.toggles:
            self._toggle(parent, child)

    def force(self, parent: int, child: int) -> bool:
        """Add or delete an arc at any loss, if the rules allow. It must make no cycle."""
        gain = self._ranked([self.families[child]])[0].gains[parent]
        if gain > -math.inf:
            self.apply(Move(gain, parent, child, False))
        return gain > -math.inf

    def jump_to(self, families: Sequence[Family]) -> None:
        """Become another graph. There is no way back."""
        targets = zip(self.families, families, strict=True)
        changed = [(set(old), set(new), new[-1]) for old, new in targets if old != new]
        deleted = [(v, child) for old, new, child in changed for v in old - new]
        added = [(v, child) for old, new, child in changed for v in new - old]
        for parent, child in deleted + added:
            self._toggle(parent, child)
        self.path.clear()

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

    @contextmanager
    def scoring_by(self, narrower: Neighbours) -> Iterator[None]:
        """Meanwhile, new families get their moves from `narrower`, which may leave some out."""
        scores, known = self.scores, self._known
        self.scores, self._known = narrower, dict(known)
        yield
        self.scores, self._known = scores, known
        self._changed.update(range(len(self.families)))

    def rounded_gain(self, parent: int, child: int) -> float:
        """That of adding or deleting an arc, in steps so coarse that rounding settles no tie."""
        self._update()
        return round(self._rankings[child].gains[parent] / (_STEP * self.tolerance), 0)

    def reaches(self, ancestor: int, node: int) -> bool:
        return bool(self._reaches[ancestor] >> node & 1)

    def order(self) -> list[int]:
        """The nodes, with parents before their children."""
        return sorted(range(len(self.families)), key=lambda v: -self._reaches[v].bit_count())

    def family_scores(self) -> list[float]:
        self._update()
        return [ranking.score for ranking in self._rankings]

    def score(self) -> float:
        return sum(self.family_scores())

    def rivals(self) -> dict[Family, float]:
        """The scores of the families met so far, and of the best that are one move from those."""
        self._update()
        self._list_rivals()
        return self._rivals

    def _list_rivals(self) -> None:
        found = self._rivals
        while self._unlisted:
            family, ranking = self._unlisted.popitem()
            found[family] = ranking.score
            for v in *self._best_parents(ranking), *family:
                if ranking.gains[v] > -math.inf:
                    found[toggled(family, v)] = ranking.score + ranking.gains[v]

    def _best_parents(self, ranking: _Ranking) -> list[int]:
        """Those whose moves gain the most. Rounding does not settle a tie for the last place."""
        _, gains, parents = ranking
        least = max(gains[parents[min(_RIVALS, len(parents)) - 1]], 2 * self.tolerance)
        best = list(takewhile(lambda v: gains[v] > least - self.tolerance, parents))
        return sorted(best, key=lambda v: (gains[v] < least + self.tolerance, v))[:_RIVALS]

    def meet_first_parents(self, node: int) -> None:
        """Score the node's likeliest first parents, since its best pair often lacks the best."""
        bare = (*(v for v in self.families[node][:-1] if not self._free[node, v]), node)
        self._ranked([toggled(bare, v) for v in self._best_parents(*self._ranked([bare]))])

    def choices(self) -> list[Choices]:
        """Each node's rival families, but for those that a subset of their parents beats."""
        scores = self.rivals()
        step = _STEP * self.tolerance
        found: list[Choices] = [[] for _ in self.families]
        for family in sorted(scores, key=lambda f: (len(f), f)):
            score, own = round(scores[family] / step) * step, found[family[-1]]
            members = set(family)
            if not any(other >= score and members.issuperset(fewer) for other, fewer in own):
                own.append((score, family[:-1]))
        return [sorted(own, key=lambda choice: -choice[0]) for own in found]

    def _is_legal(self, parent: int, child: int) -> bool:
        return not self._reaches[child] >> parent & 1 and (child, parent) not in self._barred

    def _legal_parents(self, child: int, enough: float) -> Iterator[int]:
        _, gains, parents = self._rankings[child]
        for parent in parents[self._places[child] :]:
            if gains[parent] < enough:
                return
            if self._is_legal(parent, child):
                yield parent

    def _skip_illegal(self, child: int, least: float) -> None:
        """Lower the child's bound to its best legal move, or to `least`."""
        _, gains, parents = self._rankings[child]
        place = self._places[child]
        # The child's own entry is -inf, so this stops within the ranking.
        while gains[parents[place]] > least and not self._is_legal(parents[place], child):
            place += 1
        self._places[child], self._bounds[child] = place, gains[parents[place]]
        if self._bounds[child] <= self.tolerance:
            self._rising.discard(child)

    def _start_over(self, child: int) -> None:
        _, gains, parents = self._rankings[child]
        self._places[child], self._bounds[child] = 0, gains[parents[0]]
        if self._bounds[child] > self.tolerance:
            self._rising.add(child)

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
        self._level_gains.pop((child, parent), None)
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

    def _room(self, family: Family, score: float) -> float:
        """The most states that one more parent may have."""
        limits = self.limits
        if len(family) > limits.parents:
            return 0
        cells, states = cells_of(family, limits.sizes), limits.sizes[family[-1]]
        parameters = cells // states * (states - 1)
        return min(limits.cells // cells, most_states(score, parameters, limits.price))

    def _update(self) -> None:
        """Score and rank the moves of the nodes that changed."""
        if not self._changed:
            return
        families = [self.families[child] for child in sorted(self._changed)]
        for family, ranking in zip(families, self._ranked(families), strict=True):
            self._rankings[family[-1]] = ranking
            self._start_over(family[-1])
        rankings = self._rankings
        for *parents, node in families:
            for arc in [(node, v) for v in parents] + [(v, node) for v in self.children[node]]:
                child, parent = arc
                gain = rankings[child].gains[parent] + rankings[parent].gains[child]
                self._reversal_gains[arc] = gain = -math.inf if arc in self._barred else gain
                if gain > -self.tolerance:
                    self._level_gains[arc] = gain
                else:
                    self._level_gains.pop(arc, None)
        self._changed.clear()

    def _ranked(self, families: list[Family]) -> list[_Ranking]:
        if len(self._known) * len(self.families) > _MOST_KEPT:
            self._list_rivals()
            self._known.clear()
        if new := [family for family in families if family not in self._known]:
            for family, scores in zip(new, self.scores(new, self._likely()), strict=True):
                self._known[family] = self._unlisted[family] = self._ranking(family, scores)
            self._scored += len(new)
            self._progress.update(self._scored, None)
        return [self._known[family] for family in families]

    def _ranking(self, family: Family, scores: np.ndarray) -> _Ranking:
        child = family[-1]
        allowed = self._free[child]
        if (room := self._room(family, scores[child])) < self._widest:
            fits = self._sizes <= room
            fits[list(family)] = True
            allowed = allowed & fits
        gains = np.where(allowed, scores - scores[child], -math.inf)
        parents = gains.argsort()[::-1].astype(np.int32)
        return _Ranking(float(scores[child]), gains.data, parents.data)

    def _likely(self) -> Iterator[Family]:
        """The families that the other nodes' best moves would make, the best first."""
        rising = sorted(self._rising - self._changed)
        for child in rising:
            self._skip_illegal(child, self.tolerance)
        for child in sorted(rising, key=self._bounds.__getitem__, reverse=True):
            if self._bounds[child] > self.tolerance:
                parent = self._rankings[child].parents[self._places[child]]
                yield toggled(self.families[child], parent)
