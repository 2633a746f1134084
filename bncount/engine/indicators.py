"""Counts a key against every variable at once, by adding up rows of indicators.

That takes a few vector instructions a row where the variables are few, or have few states. It is
then several times as fast as `Bundles`, and more so where most rows have the same key.
"""

import math

import numpy as np

from bncount.core.memory import slices_of
from bncount.engine.bundles import MOST_STATES
from bncount.engine.code_matrix import CodeMatrix

_MOST_BYTES = 2**28
_CACHED_BYTES = 3 * 2**22  # that a key can add up from the cache
# The bytes that can be added up in the time of one update of a bundle, from there and from memory.
_FAST_BYTES, _SLOW_BYTES = 27, 6
_BLOCK_CELLS = 2**18  # that are turned into indicators at once
_PART = 2**15  # rows; with one more of less weight, they still fit in 16 bits
_SAMPLED = 256  # rows, to find what is commonest
_VECTOR = 8  # numbers that are added at once


def _dtype(rows: CodeMatrix) -> np.dtype | None:
    """The narrowest type that adds up exactly, so that subtraction leaves true zeros."""
    if rows.weights is None:
        return np.dtype(np.uint16)
    if rows.weights.sum() > 2**24 or not rows.has_whole_weights:
        return None
    return np.dtype(np.uint16 if rows.weights.max() < _PART else np.float32)


def suits_indicators(rows: CodeMatrix, share: float = 1.0) -> bool:
    """Whether they beat bundles, within a `share` of the memory for them."""
    if (dtype := _dtype(rows)) is None:
        return False
    each = (sum(rows.sizes) - len(rows.sizes)) * dtype.itemsize
    if len(rows) * each > _MOST_BYTES * share or max(rows.sizes) > MOST_STATES:
        return False
    # The chance that two rows differ in a variable is about the share that a key has to add up.
    sample = _sample(rows.codes)
    added = each * np.mean(sample != np.roll(sample, len(sample.T) // 2, axis=1))
    updates = sum(math.log(size, MOST_STATES) for size in rows.sizes)
    speed = _FAST_BYTES if added * len(rows) <= _CACHED_BYTES else _SLOW_BYTES
    return bool(added <= speed * updates)


def _sample(codes: np.ndarray) -> np.ndarray:
    return codes[..., :: codes.shape[-1] // _SAMPLED + 1]


def _commonest(codes: np.ndarray) -> int:
    return int(np.bincount(_sample(codes)).argmax())


class Indicators:
    """Slot `s` of the counts is the state `state[s]` of the variable `owner[s]`, as in `Bundles`.

    Counts are integers, by `[key, slot]`. Those of first states, and of the commonest keys, follow
    by subtraction.
    """

    def __init__(self, rows: CodeMatrix) -> None:
        from scipy.sparse import csr_array  # slow to import, and needed only here

        self._sparse, dtype = csr_array, _dtype(rows)
        variables, later = np.arange(len(rows.sizes)), np.array(rows.sizes) - 1
        self._ends = np.append(0, later.cumsum())
        owner = variables.repeat(later)
        state = np.arange(1, len(owner) + 1) - self._ends[owner]
        self.owner = np.append(variables, owner)
        self.state = np.append(np.zeros_like(variables), state)
        # The first column counts the rows.
        self._width = 1 + len(owner)
        self._ones = np.zeros((len(rows), -(-self._width // _VECTOR) * _VECTOR), dtype)
        self._ones[:, 0] = 1
        codes = state[:, None].astype(rows.codes.dtype)
        for block in slices_of(len(rows), max(_BLOCK_CELLS // self._width, 1)):
            self._ones[block, 1 : self._width] = (rows.codes[owner, block] == codes).T
        self._weights = np.ones(len(rows), dtype)
        self._weights[:] = 1 if rows.weights is None else rows.weights
        self._total = int(self._weights.sum(dtype=np.float64))
        self._totals = self._of_rows(np.zeros(len(rows), np.uint8), 1, np.arange(len(rows)))[0]
        self._rows = rows
        self._rare: dict[int, tuple[int, np.ndarray]] = {}

    def counts(self, keys: np.ndarray, bound: int) -> np.ndarray:
        commonest = _commonest(keys)
        counts = self._of_rows(keys, bound, (keys != commonest).nonzero()[0])
        counts[commonest] = self._totals - counts.sum(axis=0)
        return counts

    def rare_rows(self, variable: int) -> tuple[int, np.ndarray]:
        """A variable's commonest state, and the positions of the rows that have another."""
        if variable not in self._rare:
            codes = self._rows.codes[variable]
            commonest = _commonest(codes)
            self._rare[variable] = commonest, (codes != commonest).nonzero()[0]
        return self._rare[variable]

    def split(self, variables: tuple[int, ...], variable: int, whole: np.ndarray) -> np.ndarray:
        """The counts of all cells of `variables`, given the `whole` ones without `variable`."""
        sizes, (commonest, others) = self._rows.sizes, self.rare_rows(variable)
        counts = self._of_rows(*self._rows.keys(variables), others)
        before = self._rows.cells(variables[: variables.index(variable)])
        by_state = counts.reshape(before, sizes[variable], -1)
        by_state[:, commonest] = whole.reshape(before, -1) - by_state.sum(axis=1)
        return counts

    def _of_rows(self, keys: np.ndarray, bound: int, positions: np.ndarray) -> np.ndarray:
        keys = keys.take(positions)
        order = keys.argsort(kind="stable")
        starts = keys.searchsorted(np.arange(bound, dtype=keys.dtype), sorter=order)
        sums = self._sums(positions.take(order), np.concatenate([starts, [len(order)]]))
        running = sums.cumsum(axis=1).take(self._ends, axis=1)
        first = sums[:, :1] - (running[:, 1:] - running[:, :-1])
        return np.concatenate([first, sums[:, 1:]], axis=1)

    def _sums(self, positions: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Add up each run of the rows at `positions`."""
        weights, parts = self._weights.take(positions), starts
        if self._total >= 2 * _PART:
            running = weights.cumsum(dtype=np.intp)
            cuts = running.searchsorted(np.arange(_PART, self._total, _PART))
            parts = np.sort(np.concatenate([[0], starts, cuts]))
        runs = self._sparse((weights, positions, parts), (len(parts) - 1, len(self._ones)))
        sums = (runs @ self._ones)[:, : self._width].astype(np.intp)
        if parts is starts:
            return sums
        return np.diff(sums.cumsum(axis=0)[parts[1:].searchsorted(starts)], axis=0)
