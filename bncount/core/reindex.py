"""Moves a table's cells to other states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bncount.core.labels import Label, LabelIndex


class Move(NamedTuple):
    """Where the states of one axis go. Position -1 drops a state, and repeats add up."""

    positions: np.ndarray
    size: int

    def is_still(self) -> bool:
        return np.array_equal(self.positions, np.arange(self.size))


def add_at(total: np.ndarray, places: Sequence[np.ndarray | None], values: np.ndarray) -> None:
    """Add a table to a larger one. `places` says where each axis's states lie, if they moved."""
    if all(positions is None for positions in places):
        total += values
        return
    axes = [np.arange(n) if p is None else p for p, n in zip(places, values.shape, strict=True)]
    if all(len(np.unique(positions)) == len(positions) for positions in axes):
        total[np.ix_(*axes)] += values
    else:
        np.add.at(total, np.ix_(*axes), values)


def move_between(old: Sequence[Label], new: Sequence[Label]) -> Move | None:
    """Match states by label. None means that nothing moves."""
    return None if old == new else Move(LabelIndex(new).positions(old), len(new))


def reindex(values: np.ndarray, moves: Sequence[Move | None]) -> np.ndarray:
    """Apply one move to each axis. Cells that nothing moves into are zero."""
    for axis, move in enumerate(moves):
        if move is None:
            continue
        source = values.swapaxes(0, axis)
        # The extra last slot takes what is dropped.
        moved = np.zeros((move.size + 1, *source.shape[1:]), values.dtype)
        if np.bincount(move.positions + 1)[1:].max(initial=0) > 1:
            np.add.at(moved, move.positions, source)
        else:
            moved[move.positions] = source
        values = moved[:-1].swapaxes(0, axis)
    return values
