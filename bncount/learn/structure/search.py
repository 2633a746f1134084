"""Greedy search, and the ways that it gets past a poor optimum.

An arc that joins two nodes with the same parents scores the same in either direction, so many
directions are guesses. Wrong ones leave plain hill climbing up to 10% short.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from random import Random

import numpy as np

from bncount.core.layout import Family
from bncount.learn.structure.moves import Climber, Move
from bncount.learn.structure.nearby import WIDE, Nearby
from bncount.learn.structure.orders import annealed, best_of_both
from bncount.learn.structure.table_limits import cells_of

Trial = tuple[Family, Family]  # at the ends of an arc that was reversed

# Shares of the score.
_RUGGED = 0.02  # if repairs gain this much, larger faults are likely to be left
_WORTH_A_ROUND = 0.001

_SWEEPS = 25, 50, 100, 200, 400, 400, 400  # in each round of annealing
_HEAT = 0.2  # the first temperature, as a share of what the parents of a node gain on average
_WORTH_A_TRIAL = 0.003  # as a share of the score of an average node
_FREE_TRIALS = 24
_MOSTLY = 0.6  # the share of costly arcs from which repairs miss most faults


def search(climber: Climber, tabu: int) -> list[Family]:
    """Return the families of the best local optimum found."""
    tried: set[Trial] = set()
    _ascend(climber)
    first, costly = climber.score(), [_is_costly(climber, *arc) for arc in _arcs(climber)]
    with _nearby_only(climber):
        _repair(climber, tried)
    if sum(costly) > _MOSTLY * len(costly):
        _anneal(climber, _SWEEPS[2:])
    elif _rose(climber, first, _RUGGED):
        _anneal(climber, _SWEEPS)
    while _wander(climber, tabu):
        _repair(climber, tried)
    return climber.families


def _rose(climber: Climber, before: float, share: float) -> bool:
    return climber.score() - before > share * abs(before) + climber.tolerance


@contextmanager
def _nearby_only(climber: Climber) -> Iterator[Iterable[int]]:
    """Among many states, let a stage see only nearby parents, and then climb on with all.

    It gives the nodes in the order in which they are fastest to score.
    """
    if sum(sizes := climber.limits.sizes) <= WIDE:
        yield range(len(sizes))
        return
    with climber.scoring_by(nearby := Nearby(climber.scores, climber.rivals(), sizes)):
        yield nearby.order
    _ascend(climber)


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


def _repair(climber: Climber, tried: set[Trial]) -> None:
    """Reverse each arc of a triangle, though it costs, and see if climbing makes up for it.

    The strongest arcs go first, and the trials end when their gains no longer pay for them.
    `tried` spares a second trial between the same two families.
    """
    _cross_plateaus(climber)
    price = _WORTH_A_TRIAL * abs(climber.score()) / len(climber.families)
    credit, earlier = _FREE_TRIALS * price, -1
    while len(tried) > earlier:
        earlier = len(tried)
        doubtful = [arc for arc in _arcs(climber) if _in_triangle(climber, *arc)]
        for parent, child in sorted(doubtful, key=lambda arc: climber.rounded_gain(*arc)):
            trial = climber.families[parent], climber.families[child]
            if trial in tried or parent not in trial[1] or not _in_triangle(climber, parent, child):
                continue
            if credit <= 0:
                return
            tried.add(trial)
            credit += _try_reversing(climber, parent, child) - price


def _arcs(climber: Climber) -> list[tuple[int, int]]:
    return [(parent, family[-1]) for family in climber.families for parent in family[:-1]]


def _in_triangle(climber: Climber, a: int, b: int) -> bool:
    """A climb mends a wrong direction with a further arc, so the fault shows as a triangle."""
    around = {*climber.families[a][:-1], *climber.children[a]}
    return not around.isdisjoint((*climber.families[b][:-1], *climber.children[b]))


def _is_costly(climber: Climber, a: int, b: int) -> bool:
    """Whether mending a wrong direction here takes a large table, and so may leave no triangle."""
    both = tuple({*climber.families[a], *climber.families[b]})
    return cells_of(both, climber.limits.sizes) > climber.limits.cheap_cells


def _try_reversing(climber: Climber, parent: int, child: int) -> float:
    """Return what that gained."""
    start = len(climber.path)
    # Any other path to the child would become a cycle.
    cut = [v for v in climber.families[child][:-1] if climber.reaches(parent, v)]
    if all(climber.force(v, child) for v in cut) and climber.force(child, parent):
        with climber.barring([Move(0.0, parent, child, True)]):
            _ascend(climber)
    _kept_if_higher(climber, start)
    return sum(move.gain for move in climber.path[start:])


def _cross_plateaus(climber: Climber) -> None:
    """Walk depth first through the reversals that cost nothing, and climb wherever a move pays."""
    tried: set[frozenset[int]] = set()
    base = len(climber.path)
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
            return


def _anneal(climber: Climber, rounds: Sequence[int]) -> None:
    """Reorder the nodes, with more sweeps in each round, for as long as that pays."""
    with _nearby_only(climber) as nodes:
        for node in nodes:
            climber.meet_first_parents(node)
    random = Random(0)
    for sweeps in rounds:
        before = climber.score()
        _reorder(climber, min(sweeps, 4 * len(climber.families)), random)
        if not _rose(climber, before, _WORTH_A_ROUND):
            return


def _reorder(climber: Climber, sweeps: int, random: Random) -> None:
    """Climb from another order, in which a long chain of wrong directions may have turned."""
    before, scores, choices = list(climber.families), climber.family_scores(), climber.choices()
    heat = _HEAT * np.mean([score - own[-1][0] for score, own in zip(scores, choices, strict=True)])
    if heat > climber.tolerance:
        climber.jump_to(annealed(choices, climber.order(), float(heat), sweeps, random))
        _ascend(climber)
        gains = np.subtract(climber.family_scores(), scores)
        climber.jump_to(best_of_both(before, climber.families, gains, climber.tolerance))
        _ascend(climber)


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
