"""A table that lists only the cells that occur. A *row* runs along its last axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bncount.core.keys import PIECE_KEYS, KeyIndex, Packing, packing_of, pieces, run_starts, tallied
from bncount.core.memory import scratch, slices_of
from bncount.core.parallel import parallel_map
from bncount.core.reindex import Moves, reindex

_LEAST_REST = 1e-6  # a smaller difference from 1 would have lost too many digits
_WIDE_SLICE = 2**12  # in rows: enough to repay some NumPy calls for each slice
_SEARCHES = 2**13  # for one thread at a time


class Formula(NamedTuple):
    """Works a cell out from counts, as the cells that are not listed differ from row to row.

    `function(count, row's count, pseudo-count, row's pseudo-count, states)` gets arrays that
    broadcast. It must pickle.
    """

    function: Callable[..., np.ndarray]
    pseudo: np.ndarray  # for each state of the last axis
    log_tiny: float = -math.inf  # the log of a pseudo-count so small that `pseudo` has 0 for it


def posterior_mean(count: Any, total: Any, pseudo: Any, strength: float, states: int) -> np.ndarray:
    above, below = count + pseudo, total + strength
    uniform = np.full(np.broadcast_shapes(np.shape(above), np.shape(below)), 1 / states)
    return np.divide(above, below, out=uniform, where=below > 0)


def _log_mean(count: Any, total: Any, log_tiny: Any, strength: float, states: int) -> np.ndarray:
    """The log of `posterior_mean`, where the pseudo-count adds nothing to a count."""
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log(count), log_tiny) - np.log(total)
    return np.where(total > 0, logs, -math.log(states))


def _topped_up(share: Any, total: Any, unseen: Any, strength: float, states: int) -> np.ndarray:
    """What the listed shares of a row leave of 1 is spread as in a row that has no data."""
    return share + np.where(total > 1 - _LEAST_REST, 0, 1 - total) * unseen


class Rows(NamedTuple):
    """The rows that have a listed cell. The extra last item of `totals` serves the position -1."""

    keys: np.ndarray
    starts: np.ndarray  # of each among the cells, and then the end
    totals: np.ndarray
    lookup: KeyIndex


@dataclass(frozen=True, eq=False)
class Sparse:
    """With a `formula`, `values` are the counts that the cells are worked out from."""

    shape: tuple[int, ...]
    keys: np.ndarray  # sorted and distinct
    values: np.ndarray
    fill: Any = 0  # the value of the other cells
    formula: Formula | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def packing(self) -> Packing:
        return packing_of(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64) if self.formula else self.values.dtype

    @cached_property
    def listed_rows(self) -> Rows:
        keys = self.packing.row_keys(self.keys)
        starts = np.flatnonzero(run_starts(keys))
        totals = np.zeros(len(starts), np.result_type(self.values, np.int64))
        np.add.reduceat(self.values, starts[:-1], out=totals[:-1])
        keys = keys.take(starts[:-1])
        return Rows(keys, starts, totals, KeyIndex(keys))

    @cached_property
    def strength(self) -> float:
        """The pseudo-counts of a row. An exact sum does not depend on the order of the states."""
        return math.fsum(self.formula.pseudo.tolist()) if self.formula else 0.0

    @cached_property
    def logs(self) -> Sparse | None:
        """The table of the cells' logarithms, if some cells are too small for a float."""
        if not self.formula or self.formula.log_tiny == -math.inf:
            return None
        log_pseudo = np.full(self.shape[-1], self.formula.log_tiny)
        return replace(self, formula=Formula(_log_mean, log_pseudo))

    def codes(self, axis: int) -> np.ndarray:
        """Each listed cell's position along an axis."""
        return self.packing.codes(self.keys, axis)

    def with_values(self, values: np.ndarray) -> Sparse:
        """Other counts for the listed cells, of which those with 0 go."""
        kept: Any = slice(None) if values.all() else values != 0
        return Sparse(self.shape, self.keys[kept], values[kept])

    def at(self, keys: np.ndarray) -> np.ndarray:
        """The cells that have these keys, listed or not."""
        cells, listed, index = np.empty(len(keys), self.dtype), self._cells, self._index

        def fill(piece: slice) -> None:
            found = index.find(keys[piece])
            cells[piece] = listed.take(found)
            if self.formula and len(others := np.flatnonzero(found < 0)):
                own = keys[piece].take(others)
                cells[piece][others] = self._worked_out(
                    0, self._totals_at(own), self.packing.codes(own, -1)
                )

        list(parallel_map(fill, pieces(len(keys))))
        return cells

    def prepare(self, wanted: int) -> None:
        """Make what so many look-ups need, side by side, so that no thread later waits for it."""
        if "_cells" not in vars(self):
            steps = [lambda: self._index.prepare(wanted), lambda: self._cells]
            list(parallel_map(operator.call, steps, len(self.keys) > PIECE_KEYS))

    def logs_at(self, keys: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return self.logs.at(keys) if self.logs else np.log(self.at(keys))

    def rows(self, keys: np.ndarray) -> np.ndarray:
        """The whole rows that have these keys, as `(rows, states)`."""
        rows, cells = self.listed_rows, np.empty((len(keys), self.shape[-1]), self.dtype)

        def fill(piece: slice) -> None:
            found, out = rows.lookup.find(keys[piece]), cells[piece]
            out[:] = self._worked_out(self.fill, rows.totals.take(found)[:, None], slice(None))
            starts = rows.starts.take(found)
            lengths = (rows.starts.take(found + 1) - starts) * (found >= 0)
            owners = np.repeat(np.arange(len(found)), lengths)
            listed = np.arange(len(owners)) + (starts - lengths.cumsum() + lengths).take(owners)
            out[owners, self.packing.codes(self.keys.take(listed), -1)] = self._cells.take(listed)

        list(parallel_map(fill, slices_of(len(keys), max(PIECE_KEYS // self.shape[-1], 1))))
        return cells

    def slices(
        self, fixed: Mapping[int, Any], count: int, some: Mapping[int, np.ndarray] | None = None
    ) -> np.ndarray:
        """For each of `count` settings of some axes, the cells of the others, as a flat row.

        `some` has the codes to take along those of the others that are not wanted whole.
        """
        last, packing, some = len(self.shape) - 1, self.packing, some or {}
        free = [axis for axis in range(last + 1) if axis not in fixed]
        width = math.prod(self.shape[axis] for axis in free if axis != last)
        if width >= _WIDE_SLICE and not some and 2 * count * width > len(self.keys):
            return self._scattered(fixed, count, width)
        keys = packing.keys((fixed.get(axis, 0) for axis in range(last + 1)), count)
        in_rows = last not in fixed and last not in some
        for axis in free[:-1] if in_rows else free:
            keys = packing.crossed(keys, axis, some.get(axis, np.arange(self.shape[axis])))
        return (self.rows(keys) if in_rows else self.at(keys)).reshape(count, -1)

    def averaged(self, chances: Mapping[int, np.ndarray]) -> Sparse | None:
        """A model's table with some parents summed out, each by its own distribution.

        The settings with no data share what the others leave. None if rounding would spoil that.
        """
        keys, starts, totals, _ = self.listed_rows
        weights = 1 / (totals[:-1] + self.strength)
        with np.errstate(under="ignore"):
            for axis, own in chances.items():
                weights *= own.take(self.packing.codes(keys, axis))
            shares = Sparse(self.shape, self.keys, self.values * weights.repeat(np.diff(starts)))
        axes = [axis for axis in range(len(self.shape)) if axis not in chances]
        shares = shares.moved([None] * len(axes), axes)
        if (is_near_one := shares.listed_rows.totals[:-1] > 1 - _LEAST_REST).any():
            # Then it must be exactly 1: there is no prior, and every possible setting has data.
            seen = Sparse(self.shape, keys, (weights > 0) * 1).moved([None] * len(axes), axes)
            possible = math.prod(int(np.count_nonzero(own)) for own in chances.values())
            if self.strength or self.logs or int(seen.values[is_near_one].min()) < possible:
                return None
        return replace(shares, formula=Formula(_topped_up, self._worked_out(0, 0, slice(None))))

    def selected(self, fixed: Mapping[int, int]) -> Sparse:
        """Fix some axes, but not all, at a code each."""
        if not fixed:
            return self
        source, last = self, len(self.shape) - 1
        if self.formula and last in fixed:  # no rows will be left to work the cells out from
            keys = self.packing.crossed(self.listed_rows.keys, last, [fixed[last]])
            fill = self._worked_out(0, 0, fixed[last]).item()
            source = Sparse(self.shape, keys, self.at(keys), fill)
        free = [axis for axis in range(last + 1) if axis not in fixed]
        shape = tuple(self.shape[axis] for axis in free)
        kept = self.packing.kept(
            source.keys,
            [
                (np.arange(size) == fixed[axis]) - 1 if axis in fixed else None
                for axis, size in enumerate(self.shape)
            ],
        )
        axes = [None if axis in fixed else free.index(axis) for axis in range(last + 1)]
        keys = self.packing.repacked(source.keys[kept], packing_of(shape), axes, [None] * len(axes))
        return replace(source, shape=shape, keys=keys, values=source.values[kept])

    def moved(self, moves: Moves, axes: Sequence[int] | None = None) -> Sparse:
        """Take our `axes`, in that order, and apply a move to each. Any other is summed out.

        A table with a formula must keep its last axis last, and its states apart.
        """
        every = list(range(len(self.shape)))
        axes = every if axes is None else list(axes)
        if axes == every and not any(moves):
            return self
        own = dict(zip(axes, moves, strict=True))
        shape = tuple(move.size if move else self.shape[axis] for axis, move in own.items())
        positions = [move.positions if (move := own.get(axis)) else None for axis in every]
        drops = any(move and (move.positions < 0).any() for move in moves)
        kept: Any = self.packing.kept(self.keys, positions) if drops else slice(None)
        places = [axes.index(axis) if axis in own else None for axis in every]
        keys = self.packing.repacked(self.keys[kept], packing_of(shape), places, positions)
        keys, values = tallied(keys, self.values[kept])
        formula = self.formula and self.formula._replace(
            pseudo=reindex(self.formula.pseudo, moves[-1:])
        )
        return Sparse(shape, keys, values, self.fill, formula)

    def positions(self) -> np.ndarray:
        """Of the listed cells in the flat dense table."""
        return self.packing.positions(self.keys)

    def flat(self) -> np.ndarray:
        """All the cells in C order. The caller checks that they fit."""
        cells = np.zeros(self.size, self.dtype)
        rows = cells.reshape(-1, self.shape[-1])
        if self.formula or self.fill:
            rows[:] = self._worked_out(self.fill, 0, slice(None))
        if self.formula:
            keys, _, totals, _ = self.listed_rows
            for part in slices_of(len(keys), max(PIECE_KEYS // self.shape[-1], 1)):
                places = self.packing.positions(keys[part]) // self.shape[-1]
                rows[places] = self._worked_out(0, totals[part, None], slice(None))
        cells[self.positions()] = self._cells[:-1] if self.formula else self.values
        return cells

    @cached_property
    def whole(self) -> np.ndarray:
        """The dense table. It is kept, as a program may ask for `.values` cell by cell."""
        cells = self.flat().reshape(self.shape)
        cells.flags.writeable = False
        return cells

    def equals(self, other: Sparse) -> bool:
        """Whether all the cells of two tables of one shape are equal."""
        ours, theirs = ((t.keys, t.values, t.fill, *(t.formula or [None])) for t in (self, other))
        if all(map(np.array_equal, ours, theirs)):
            return True
        keys = np.union1d(self.keys, other.keys)
        if not np.array_equal(self.at(keys), other.at(keys)):
            return False
        if not (self.formula or other.formula):
            return len(keys) == self.size or bool(self.fill == other.fill)
        rows = np.union1d(self.listed_rows.keys, other.listed_rows.keys)
        unseen = [table._worked_out(table.fill, 0, slice(None)) for table in (self, other)]
        if len(rows) < self.size // self.shape[-1] and np.any(unseen[0] != unseen[1]):
            return False
        rows = rows[self._may_differ(other, rows)]
        parts = slices_of(len(rows), max(PIECE_KEYS // self.shape[-1], 1))
        return all(np.array_equal(self.rows(rows[part]), other.rows(rows[part])) for part in parts)

    def _may_differ(self, other: Sparse, rows: np.ndarray) -> np.ndarray:
        """Mark the rows whose unlisted cells differ. Only totals and pseudo-counts decide those."""
        both = self, other
        totals, kinds = np.unique([t._totals_at(rows) for t in both], axis=1, return_inverse=True)
        pseudo = [t.formula.pseudo for t in both if t.formula]
        states, marks = np.unique(pseudo, axis=1, return_index=True)[1], np.empty(len(rows), bool)
        for part in slices_of(totals.shape[1], max(PIECE_KEYS // len(states), 1)):
            ours, theirs = (
                t._worked_out(t.fill, own[part, None], states)
                for t, own in zip(both, totals, strict=True)
            )
            marks[part] = (ours != theirs).any(axis=1)
        return marks[kinds.ravel()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Sparse, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    @cached_property
    def _cells(self) -> np.ndarray:
        """The listed cells, and then `fill` for the position -1."""
        cells = scratch((len(self.keys) + 1,), self.dtype)
        cells[:-1], cells[-1] = self.values, self.fill
        if self.formula:
            _, starts, totals, _ = self.listed_rows

            def fill(rows: slice) -> None:
                edges = starts[rows.start : rows.stop + 1]
                own = slice(edges[0], edges[-1])
                states = self.packing.codes(self.keys[own], -1)
                cells[own] = self._worked_out(
                    cells[own], totals[rows].repeat(np.diff(edges)), states
                )

            list(parallel_map(fill, pieces(len(starts) - 1)))
        return cells

    def _scattered(self, fixed: Mapping[int, Any], count: int, width: int) -> np.ndarray:
        """`slices`, by one pass over the listed rows in place of a look-up for each row wanted."""
        last, packing, keys = len(self.shape) - 1, self.packing, self.listed_rows.keys
        wanted = packing.keys([*(fixed.get(axis, 0) for axis in range(last)), 0], count)
        wanted, copies = np.unique(wanted, return_inverse=True)
        index, axes = KeyIndex(wanted), [axis for axis in fixed if axis != last]
        found = np.concatenate(
            [
                index.find(packing.only(keys[piece], axes))
                for piece in pieces(len(keys)) or [slice(0)]
            ]
        )
        keys, found = keys[found >= 0], found[found >= 0]
        places = np.zeros(len(keys), np.intp)
        for axis in (axis for axis in range(last) if axis not in fixed):
            places = places * self.shape[axis] + packing.codes(keys, axis)
        states = np.broadcast_to(fixed[last], count) if last in fixed else [slice(None)] * count
        cells = np.empty((count, width, 1 if last in fixed else self.shape[-1]), self.dtype)
        for out, kind, state in zip(cells, copies, states, strict=True):
            own = np.flatnonzero(found == kind)
            out[:] = self._worked_out(self.fill, 0, state)
            if last in fixed:
                out[places[own], 0] = self.at(packing.crossed(keys[own], last, [state]))
            else:
                out[places[own]] = self.rows(keys[own])
        return cells.reshape(count, -1)

    def _totals_at(self, keys: np.ndarray) -> np.ndarray:
        rows = self.listed_rows
        return rows.totals.take(rows.lookup.find(self.packing.row_keys(keys)))

    def _worked_out(self, values: Any, totals: Any, states: Any) -> Any:
        if not (formula := self.formula):
            return values
        pseudo = formula.pseudo[states]
        return formula.function(values, totals, pseudo, self.strength, self.shape[-1])


Stored: TypeAlias = np.ndarray | Sparse  # a table of either kind


def as_sparse(table: Stored) -> Sparse:
    if isinstance(table, Sparse):
        return table
    cells = table.reshape(-1)
    filled = np.flatnonzero(cells != 0)
    return Sparse(table.shape, packing_of(table.shape).keys_at(filled), cells.take(filled))


def as_dense(table: Stored) -> np.ndarray:
    """The caller checks that it fits."""
    return table.flat().reshape(table.shape) if isinstance(table, Sparse) else table


@np.errstate(over="ignore")  # Counts refuses an infinite sum
def margin(counts: Stored, axis: int) -> np.ndarray:
    """The sum for each state of an axis."""
    if not isinstance(counts, Sparse):
        return counts.swapaxes(axis, -1).sum(axis=tuple(range(counts.ndim - 1)))
    sums, packing = np.zeros(counts.shape[axis], counts.dtype), counts.packing
    if axis == 0:  # each state's cells lie together
        firsts = packing.crossed(np.zeros(1, packing.dtype), 0, np.arange(len(sums)))
        parts = [firsts[part] for part in slices_of(len(firsts), _SEARCHES)]
        starts = np.concatenate(
            [*parallel_map(counts.keys.searchsorted, parts), [len(counts.keys)]]
        )
        seen = np.flatnonzero(np.diff(starts))
        sums[seen] = np.add.reduceat(counts.values, starts[seen])
        return sums

    @np.errstate(over="ignore")
    def of_share(share: slice) -> np.ndarray:
        own, keys, values = np.zeros_like(sums), counts.keys[share], counts.values[share]
        for piece in pieces(len(keys)):
            np.add.at(own, packing.codes(keys[piece], axis), values[piece])
        return own

    return sum(parallel_map(of_share, slices_of(len(counts.keys), 8 * PIECE_KEYS)), sums)


def filled_cells(table: Stored) -> int:
    return len(table.keys) if isinstance(table, Sparse) else int(np.count_nonzero(table))
