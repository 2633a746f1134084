"""Moves the cells of tables to other states, without holding a large table twice."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bncount.core.labels import Label, LabelIndex
from bncount.core.layout import Family, flatten, strides_of

_LARGE_CELLS = 2**22
_SPARSE_SHARE = 1 / 32  # up to this share of a table, a list of its filled cells is small


class Move(NamedTuple):
    """Where the states of one axis go. Position -1 drops a state, and repeats add up."""

    positions: np.ndarray
    size: int

    def of_first(self, states: int) -> "Move":
        """For a table from the time when there were only so many states."""
        return Move(self.positions[:states], self.size)

    def is_still(self) -> bool:
        return np.array_equal(self.positions, np.arange(self.size))


Moves: TypeAlias = Sequence[Move | None]  # one for each variable; None where nothing moves


@np.errstate(over="ignore")  # an infinite sum is refused later
def add_earlier(earlier: np.ndarray | None, table: np.ndarray) -> np.ndarray:
    """Add in place to `table`, whose variables may have gained states since."""
    if earlier is not None:
        table[tuple(map(slice, earlier.shape))] += earlier
    return table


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


def reindex(values: np.ndarray, moves: Moves) -> np.ndarray:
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


class _Filled(NamedTuple):
    """The cells of a table that are not zero. Values at the same position add up."""

    positions: np.ndarray
    values: np.ndarray
    size: int


def assemble(tables: list[Any], families: Sequence[Family], moves: Moves) -> np.ndarray:
    """Reindex the tables by each variable's move, and lay them end to end. It uses up `tables`."""
    dtype, is_small = tables[0].dtype, sum(table.size for table in tables) < _LARGE_CELLS
    if any(moves) or not is_small:
        for position, family in enumerate(families):
            tables[position] = _moved(tables[position], [moves[v] for v in family])
    if is_small:
        return flatten(tables)
    # A page of zeros takes no memory until it is written, so this grows as the tables are freed.
    stop = sum(table.size for table in tables)
    cells = np.zeros(stop, dtype)
    while tables:
        table = tables.pop()
        place, stop = cells[stop - table.size : stop], stop - table.size
        if isinstance(table, _Filled):
            np.add.at(place, table.positions, table.values)
        else:
            place.reshape(table.shape)[...] = table
    return cells


def _moved(table: np.ndarray, moves: list[Move | None]) -> np.ndarray | _Filled:
    if table.size < _LARGE_CELLS or np.count_nonzero(table) > _SPARSE_SHARE * table.size:
        return reindex(table, moves)
    old = np.flatnonzero(table)
    if not any(moves):
        return _Filled(old, table.flat[old], table.size)
    shape = [move.size if move else size for move, size in zip(moves, table.shape, strict=True)]
    new, kept = np.zeros_like(old), np.ones(len(old), bool)
    for axis, (move, stride) in enumerate(zip(moves, strides_of(table.shape), strict=True)):
        codes = old // stride % table.shape[axis]
        codes = move.positions[codes] if move else codes
        new, kept = new * shape[axis] + codes, kept & (codes >= 0)
    return _Filled(new[kept], table.flat[old[kept]], math.prod(shape))
