"""The memory of limited-memory BFGS, for EM and for Markov networks."""

import numpy as np

_LEAST_STEPS = 4
_MEMORY_CELLS = 2**23
_LEAST_BEND = 1e-200


class Curvature:
    """The latest steps and the gradient's change along each, in rings.

    BFGS's two loops over the steps are triangular solves. Keeping the inverse of their matrix
    turns each into a few products.
    """

    def __init__(self, size: int, most_steps: int) -> None:
        slots = min(max(_MEMORY_CELLS // size, _LEAST_STEPS), most_steps)
        self._steps, self._changes = np.zeros((2, slots, size))
        self._bends = np.zeros(slots)  # each step times its change
        self._inverse = np.zeros((slots, slots))  # of each step times each change that is no older
        self._seen = 0

    def __bool__(self) -> bool:
        return self._seen > 0

    def forget(self) -> None:
        self._seen = 0

    def remember(self, step: np.ndarray, change: np.ndarray) -> None:
        if not (bend := dot(step, change)) > _LEAST_BEND:
            return
        slot, self._seen = self._seen % len(self._bends), self._seen + 1
        self._steps[slot], self._changes[slot], self._bends[slot] = step, change, bend
        inverse = self._inverse[: self._seen, : self._seen]
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = -_times(inverse, _times(self._steps[: self._seen], change)) / bend
        inverse[slot, slot] = 1 / bend

    def stretch(self, scale: np.ndarray) -> float:
        """The multiple of a diagonal guess at the inverse curvature that suits the last step."""
        last = (self._seen - 1) % len(self._bends)
        change, bend = self._changes[last], self._bends[last]
        return float(bend / max(dot(change, scale * change), 1e-12 * bend))

    def solve(self, gradient: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The inverse curvature times `gradient`. Off the steps, it is the diagonal `scale`."""
        seen = self._seen
        steps, changes, bends = self._steps[:seen], self._changes[:seen], self._bends[:seen]
        inverse = self._inverse[:seen, :seen]
        along = _times(inverse, _times(steps, gradient))
        rest = scale * (gradient - _times(changes.T, along))
        return rest + _times(steps.T, _times(inverse.T, bends * along - _times(changes, rest)))


# `einsum` starts no BLAS threads, which cost more than these products and can change their sums.
def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j->i", matrix, vector)


def dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i->", first, second))
