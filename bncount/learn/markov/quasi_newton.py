"""Finds the log-potentials whose marginals equal given targets, by limited-memory BFGS.

The loss ln Z - targets . logs is convex, and its gradient is marginals - targets. Proportional
fitting alone crawls where couplings are strong or the optimum is on the boundary. Here its step
is the first guess at the inverse curvature, which the earlier steps correct.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bncount.learn.curvature import Curvature, dot

_MOST_STEPS = 500  # to remember; sparse data with a small prior needs hundreds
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
    curvature = Curvature(len(start), _MOST_STEPS)
    while point is not None:
        yield point
        scale = _proportional_scale(point.marginals, targets)
        scale *= curvature.stretch(scale) if curvature else 0.25  # a whole step would overshoot
        direction = -curvature.solve(point.marginals - targets, scale)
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
    slope = dot(start.marginals - targets, direction)
    if not slope < 0:
        return None
    length = _LONGEST_STEP / max(np.abs(direction).max(), _LONGEST_STEP)
    for _ in range(_MOST_TRIALS):
        point = evaluate(start.logs + length * direction)
        rise, end_slope = point.loss - start.loss, dot(point.marginals - targets, direction)
        # Near the optimum the loss is level to within rounding, but slopes still tell.
        is_level = abs(rise) <= 1e-12 * (1 + start.loss)
        if (end_slope <= -0.8 * slope) if is_level else (rise <= 1e-4 * length * slope):
            return point
        length *= min(max(slope / min(slope - end_slope, slope), 0.1), 0.7)
    return None
