"""Among many variables, trial moves look only at those that lie near the child."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bncount.core.layout import Family
from bncount.learn.structure.neighbours import Neighbours

# In states of all the variables, which is about what counting against them costs.
WIDE = 600
_VIEW = 160
_MOST_OPEN = 16  # views, which share the memory of a search

View = tuple[int, ...]  # of variables


class Nearby:
    """Two variables are near if they share one of the `rivals`.

    Children that are near to each other share a view: the variables near to any of them.
    """

    def __init__(self, scores: Neighbours, rivals: Iterable[Family], sizes: Sequence[int]) -> None:
        near = np.eye(len(sizes), dtype=bool)
        for family in rivals:
            for v in family:
                near[v, family] = True
        groups = list(_groups(near, np.array(sizes, np.float64)))
        self._everywhere, self._share = scores, 1 / min(len(groups), _MOST_OPEN)
        self._views = {child: view for children, view in groups for child in children}
        self.order = list(self._views)  # of the children, in which each view is opened only once
        self._open: dict[View, Neighbours] = {}  # the last to be used comes last

    def __call__(self, families: Sequence[Family], likely: Iterable[Family]) -> list[np.ndarray]:
        found = []
        for family in families:
            view = self._views[family[-1]]
            if all(v in view for v in family):
                found.append(np.full(len(self._views), -math.inf))
                found[-1][[*view]] = self._opened(view)([tuple(map(view.index, family))], ())[0]
            else:
                found += self._everywhere([family], ())
        return found

    def _opened(self, view: View) -> Neighbours:
        is_open = view in self._open
        self._open[view] = self._open.pop(view) if is_open else self.among([*view], self._share)
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]
        return self._open[view]

    def among(self, variables: list[int], share: float) -> Neighbours:
        return self._everywhere.among(variables, share)


def _groups(near: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[list[int], View]]:
    """Each group of children, and its view."""
    waiting, own = np.ones(len(near), bool), (near * sizes).sum(axis=1)
    while waiting.any():
        children, view = [], np.zeros(len(near), bool)
        lacking = np.where(waiting, own, math.inf)  # the states that each child would add
        child = int(np.where(waiting, own, -1).argmax())
        room = max(_VIEW, 1.25 * own[child])
        while lacking[child] <= room:
            room -= lacking[child]
            new = near[child] & ~view
            lacking -= (near[new] * sizes[new, None]).sum(axis=0)
            view |= new
            children.append(child)
            waiting[child], lacking[child] = False, math.inf
            # The share that is lacking, unlike the amount, favours children near to the group.
            child = int((lacking / own).argmin())
        yield children, tuple(np.flatnonzero(view).tolist())
