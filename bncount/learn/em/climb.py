"""EM's iterations: plain steps while they are long, and then quasi-Newton steps.

Limited-memory BFGS takes the plain step as its first guess, and corrects it by the earlier steps.
It moves the square roots of the probabilities, in which a maximum at 0 is like any other.

Let `n` be a cell's expected count plus its pseudo-count, `N` the sum of its row, and `p` its
probability. The objective's gradient by `u = sqrt(p)` is `g = 2 * (n - N * p) / u`, and a short
plain step is about `g / (4 * N)`. At a maximum `n = N * p`, and `tol` bounds the difference as a
share of the table's counts. Any `p` near 0 passes that test, so it must also have `n / p <= N`. If
not, it is still growing, and is lifted.

The first and last iterations are plain steps. Where no leaf is missing, they are the textbook's.
"""

import numpy as np

from bncount.learn.curvature import Curvature, dot
from bncount.learn.em.surface import Point, Surface, ratio

_ROUNDING = 1e-13  # of the objective and of a table's counts, relative to their sizes
_FLOOR = 1e-30  # of a probability, since one that underflowed to 0 could never grow again
_LONG_SHIFT = 1e-3  # plain steps go on down to this, so that it is they that choose the hill
_SHORT_SHIFT = 1e-6  # below this, tiny probabilities are tried at each of the `_LIFTS`
_LIFTS = 1e-2, 1e-4, 1e-6, 1e-8, 1e-10
_LONGEST_MOVE = 0.3  # of the roots of one row, in one step
_DAMPING = 0.003  # of the greatest excess, added to each row's counts in the curvature
_MOST_TRIALS = 8
_MOST_STEPS = 40  # to remember


class Climb:
    """Moves `point` uphill. It `has_settled` once no step or lift is left that `tol` asks for."""

    def __init__(self, surface: Surface, cells: np.ndarray, tol: float) -> None:
        start = surface.at(cells)
        self._surface, self._tol = surface, max(tol, _ROUNDING)
        self._floor = _FLOOR * (start.plain * start.totals > 0)  # what nothing fills stays 0
        self._curvature = Curvature(len(start.cells), _MOST_STEPS)
        self._is_early, self._lift_below = True, _SHORT_SHIFT
        self._lifted: Point | None = None
        self.point, self.shift, self.has_settled = start, np.inf, False
        self.height = -np.inf  # the objective, without the dips that rounding makes

    def step(self) -> None:
        if self._lifted:
            self._curvature.forget()
            self._arrive(self._lifted)
            return
        last, found = self.point, None
        if self._curvature and not self._is_early and self.shift >= _ROUNDING:
            found = self._searched(self._direction())
        if found is None:
            self._curvature.forget()
            found = self._at(_plain_roots(last))
        self._curvature.remember(found.roots - last.roots, last.gradient - found.gradient)
        self._arrive(found)

    def go_to(self, cells: np.ndarray) -> None:
        """Take a plain step that the caller has worked out."""
        self._arrive(self._surface.at(cells, self.point.roots))

    def _arrive(self, point: Point) -> None:
        self.point, self.shift, self._lifted = point, self._surface.shift(point), None
        if not 0 < self.height - point.objective < 10 * self._noise() * self._surface.weight:
            self.height = point.objective
        self._is_early &= self.shift > _LONG_SHIFT
        if self.shift < max(self._tol, self._lift_below):
            self._lifted = self._lift()
            self._lift_below = _SHORT_SHIFT if self._lifted else self.shift / 100
        self.has_settled = self.shift < self._tol and not self._lifted

    def _direction(self) -> np.ndarray:
        """BFGS's correction of the diagonal scale that turns the gradient into a plain step."""
        point, plain = self.point, _plain_roots(self.point)
        damped = point.totals + _DAMPING * np.abs(point.excess).max()
        scale = ratio(point.roots, 2 * damped * (point.roots + plain))
        scale *= max(self._curvature.stretch(scale), 1)  # a plain step never overshoots
        direction = self._curvature.solve(point.gradient, scale)
        # The objective hardly feels a row with next to no counts, so that takes the plain step.
        direction += (1 - point.totals / damped) * (plain - point.roots)
        direction -= point.roots * self._surface.row_sums(direction * point.roots)
        lengths = np.sqrt(self._surface.row_sums(direction**2))
        return direction / np.maximum(lengths / _LONGEST_MOVE, 1)

    def _searched(self, direction: np.ndarray) -> Point | None:
        """A higher point along `direction`, where the slope has eased if that is within reach."""
        start, best, length = self.point, None, 1.0
        if not (slope := dot(start.gradient, direction)) > 0:
            return None
        longest = _LONGEST_MOVE / np.abs(direction).max()
        for _ in range(_MOST_TRIALS):
            point = self._at(start.roots + length * direction)
            rise, end_slope = self._rise(best or start, point), dot(point.gradient, direction)
            # Near the maximum the objective is level to within rounding, but slopes still tell.
            if rise > 0 or (rise == 0 and end_slope >= -0.8 * slope):
                best = point
                if end_slope < 0.9 * slope or length >= longest:
                    break
                length = min(4 * length, longest)
            elif best:
                break
            else:
                length *= min(max(slope / max(slope - end_slope, slope), 0.1), 0.5)
        return best

    def _lift(self) -> Point | None:
        """A higher point, at which tiny probabilities that are growing have done so.

        Such a probability makes a plateau: for many steps it grows with no effect.
        """
        start = self.point
        slopes = ratio(start.excess, np.maximum(start.cells, self._floor))
        for lift in _LIFTS:
            if (wanted := (start.cells < lift / 10) & (slopes * lift > self._noise())).any():
                point = self._at(np.where(wanted, np.sqrt(lift), start.roots))
                if self._rise(start, point) > 0:
                    return point
        return None

    def _rise(self, start: Point, end: Point) -> float:
        """0 if rounding could explain it."""
        rise = (end.objective - start.objective) / self._surface.weight
        return 0 if abs(rise) <= self._noise() else rise

    def _noise(self) -> float:
        return _ROUNDING * (1 - self.point.objective / self._surface.weight)

    def _at(self, roots: np.ndarray) -> Point:
        cells = np.maximum(roots**2, self._floor)
        return self._surface.at(cells / self._surface.row_sums(cells), roots)


def _plain_roots(point: Point) -> np.ndarray:
    return np.copysign(np.sqrt(point.plain), point.roots)
