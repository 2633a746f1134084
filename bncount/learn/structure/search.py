"""Greedy search, and the ways that it gets past a poor optimum.

An arc that joins two nodes with the same parents scores the same in either direction, so many
directions are guesses. A wrong one leaves plain hill climbing up to 1% short.
"""

import math
from collections.abc import Iterator

from bncount.core.layout import Family
from bncount.learn.structure.moves import Climber, Move


def search(climber: Climber, tabu: int) -> list[Family]:
    """Return the families of the best local optimum found."""
    turned: set[tuple[Family, Family]] = set()
    while True:
        _ascend(climber)
        while _cross_plateaus(climber) or _turn_triangles(climber, turned):
            pass
        if not _wander(climber, tabu):
            return climber.families


def _ascend(climber: Climber) -> None:
    while (move := climber.best_move(climber.tolerance)) is not None:
        climber.apply(move)


def _kept_if_higher(climber: Climber, start: int) -> bool:
    """Climb on if the moves since `start` have paid, and otherwise undo them."""
    if rose := climber.rose_since(start):
        _ascend(climber)
    else:
        climber.go_back(start)
    return rose


def _cross_plateaus(climber: Climber) -> bool:
    """Walk depth first through the reversals that cost nothing, and climb wherever a move pays."""
    tried: set[frozenset[int]] = set()
    first = base = len(climber.path)
    while True:
        level = climber.reversals(-climber.tolerance)
        move = next((m for m in level if frozenset((m.parent, m.child)) not in tried), None)
        if move is not None:
            tried.add(frozenset((move.parent, move.child)))
            climber.apply(move)
            length = len(climber.path)
            _ascend(climber)
            if len(climber.path) > length and _kept_if_higher(climber, base):
                base = len(climber.path)
        elif len(climber.path) > base:
            climber.go_back(len(climber.path) - 1)
        else:
            return base > first


def _turn_triangles(climber: Climber, turned: set[tuple[Family, Family]]) -> bool:
    """Reverse each arc of a triangle, though it costs, and see whether climbing makes up for it.

    A wrong direction shows as a triangle, since a further arc is needed to mend it. A dense
    graph is full of them, so the tries are limited to the number of nodes.
    """
    first = len(climber.path)

    def families(move: Move) -> tuple[Family, Family]:
        return climber.families[move.parent], climber.families[move.child]

    def candidates() -> Iterator[Move]:
        for move in climber.reversals(-math.inf):
            if len(turned) == len(climber.families):
                return
            if move.gain < -climber.tolerance and families(move) not in turned:
                around = [
                    {*climber.families[v][:-1], *climber.children[v]}
                    for v in (move.parent, move.child)
                ]
                if around[0] & around[1]:
                    turned.add(families(move))
                    yield move

    def pays(move: Move) -> bool:
        start = len(climber.path)
        climber.apply(move)
        with climber.barring([move]):
            _ascend(climber)
        return _kept_if_higher(climber, start)

    while any(map(pays, candidates())):
        pass
    return len(climber.path) > first


def _wander(climber: Climber, tabu: int) -> bool:
    """Take the best move that is not tabu, however bad, until the graph is better than it was."""
    start = len(climber.path)
    for _ in range(tabu):
        with climber.barring(climber.path[start:]):
            move = climber.best_move(-math.inf)
        if move is None:
            break
        climber.apply(move)
        if climber.rose_since(start):
            break
    return _kept_if_higher(climber, start)
