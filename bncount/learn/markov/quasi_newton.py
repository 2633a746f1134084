"""Finds the log-potentials whose marginals equal given targets, by limited-memory BFGS.

The loss ln Z - targets . logs is convex, and its gradient is marginals - targets. Proportional
fitting alone crawls where couplings are strong or the optimum is on the boundary. Here its step
is the first guess at the inverse curvature, which the earlier steps correct.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_MOST_STEPS, _LEAST_STEPS = 500, 4  # to remember; sparse data with a small prior needs hundreds
_MEMORY_CELLS = 2**23
_LONGEST_STEP = 3.0  # in any log-potential
_DAMPING = 0.003  # of the greatest gradient, added to each cell's curvature
_MOST_TRIALS = 20
_TINY = 1e-280


class Point(NamedTuple):
    logs: np.ndarray
    loss: float
    marginals: np.ndarray


def descend(
    evaluate: Callable[[np.ndarray], Point], start: np.ndarray, targets: np.ndarray
) -> Iterator[Point]:
    """Yield the start and then each iteration's point, until rounding hides the way down."""
    point: Point | None = evaluate(start)
    curvature = _Curvature(len(start))
    while point is not None:
        yield point
        gradient = point.marginals - targets
        direction = -curvature.solve(gradient, _proportional_scale(point.marginals, targets))
        last, point = point, _line_search(evaluate, point, direction, targets)
        if point is not None:
            curvature.remember(point.logs - last.logs, point.marginals - last.marginals)


def _proportional_scale(marginals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What turns the gradient into ln(marginals / targets), except in cells far below the error.

    The loss hardly feels those, so whole steps there would add up until potentials underflow.
    """
    ours, theirs = np.maximum(marginals, _TINY), np.maximum(targets, _TINY)
    apart = np.abs(ours - theirs) > 1e-6 * theirs
    curvature = np.divide(ours - theirs, np.log(ours / theirs), out=theirs.copy(), where=apart)
    return 1 / (curvature + _DAMPING * np.abs(ours - theirs).max())


def _line_search(
    evaluate: Callable[[np.ndarray], Point],
    start: Point,
    direction: np.ndarray,
    targets: np.ndarray,
) -> Point | None:
    slope = _dot(start.marginals - targets, direction)
    if not slope < 0:
        return None
    length = _LONGEST_STEP / max(np.abs(direction).max(), _LONGEST_STEP)
    for _ in range(_MOST_TRIALS):
        point = evaluate(start.logs + length * direction)
        rise, end_slope = point.loss - start.loss, _dot(point.marginals - targets, direction)
        # Near the optimum the loss is level to within rounding, but slopes still tell.
        is_level = abs(rise) <= 1e-12 * (1 + start.loss)
        if (end_slope <= -0.8 * slope) if is_level else (rise <= 1e-4 * length * slope):
            return point
        length *= min(max(slope / min(slope - end_slope, slope), 0.1), 0.7)
    return None


class _Curvature:
    """The latest steps and the gradient's change along each, in rings.

    BFGS's two loops over the steps are triangular solves. Keeping the inverse of their matrix
    turns each into a few products.
    """

    def __init__(self, size: int) -> None:
        slots = min(max(_MEMORY_CELLS // size, _LEAST_STEPS), _MOST_STEPS)
        self._steps, self._changes = np.zeros((2, slots, size))
        self._bends = np.zeros(slots)  # each step times its change
        self._inverse = np.zeros((slots, slots))  # of each step times each change that is no older
        self._seen = 0

    def remember(self, step: np.ndarray, change: np.ndarray) -> None:
        if not (bend := _dot(step, change)) > _TINY:
            return
        slot, self._seen = self._seen % len(self._bends), self._seen + 1
        self._steps[slot], self._changes[slot], self._bends[slot] = step, change, bend
        inverse = self._inverse[: self._seen, : self._seen]
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = -_times(inverse, _times(self._steps[: self._seen], change)) / bend
        inverse[slot, slot] = 1 / bend

    def solve(self, gradient: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The inverse curvature times `gradient`. Off the steps, it is a multiple of `scale`."""
        if not (seen := self._seen):
            return 0.25 * scale * gradient  # cliques overlap, so a whole step would overshoot
        steps, changes, bends = self._steps[:seen], self._changes[:seen], self._bends[:seen]
        inverse, last = self._inverse[:seen, :seen], (seen - 1) % len(bends)
        along = _times(inverse, _times(steps, gradient))
        rest = scale * (gradient - _times(changes.T, along))
        rest *= bends[last] / _dot(changes[last], scale * changes[last])
        return rest + _times(steps.T, _times(inverse.T, bends * along - _times(changes, rest)))


# `einsum` starts no BLAS threads, which cost more than these products and can change their sums.
def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j->i", matrix, vector)


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i->", first, second))
