"""Counts keys against every variable at once."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import strides_of
from bncount.core.memory import slices_of
from bncount.core.packing import runs_within
from bncount.core.parallel import core_count, parallel_map
from bncount.engine.code_matrix import CodeMatrix
from bncount.engine.keyed_rows import MOST_KEYS, FewKeyedRows, KeyedRows, table_cells
from bncount.kernels.cover import pack
from bncount.kernels.keyed import TILE

MOST_STATES = 256  # of a variable in a bundle

_MOST_CELLS = 2**24  # in the counts of one key

# An update adds one row to the table of one bundle.
_FEW_UPDATES = 2**19  # for each key
_NUMPY_UPDATES = 2**16  # in each call of NumPy, so that they stay in cache
_CALL_UPDATES = 2**18  # take about as long as a call of the kernel holds the GIL
_GOOD_UPDATES, _MOST_UPDATES = 2**21, 2**24  # in each call of the kernel


def _members_of(sizes: Sequence[int], cells: int) -> list[list[int]]:
    """Pack the variables into few bundles, each with at most `cells` codes or one variable."""
    narrow = [v for v, size in enumerate(sizes) if size <= MOST_STATES]
    costs = [math.log(max(size, 2), cells) for size in sizes]
    bins = pack([(v,) for v in narrow], costs, [0.0] * len(narrow))
    return [[narrow[position] for position in positions] for positions in bins]


def most_keys(rows: CodeMatrix) -> int:
    """With more keys, the counts are so empty that it is faster to tally each variable in turn."""
    slots = sum(size for size in rows.sizes if size <= MOST_STATES)
    cells = min(len(rows.sizes) * (2 * len(rows) + 2**12), _MOST_CELLS)
    return min(cells // slots, MOST_KEYS) if slots else 0


def keys_at_once(rows: CodeMatrix) -> int:
    """About how many keys it takes to give each core a good task."""
    updates = len(rows) * sum(min(math.log(size, MOST_STATES), 1) for size in rows.sizes)
    return math.ceil(core_count() * _GOOD_UPDATES / updates) if _suits_kernel(rows, updates) else 1


def _suits_kernel(rows: CodeMatrix, updates: float, share: float = 1.0) -> bool:
    """It must repay its calls, its `share` of the compilation, and the rows that pad a tile."""
    return updates >= max(_NUMPY_UPDATES, share * _FEW_UPDATES) and len(rows) >= TILE // 2


class Key(NamedTuple):
    """A number below `bound` for each row, to count against the bundles from `first` on."""

    values: np.ndarray
    bound: int
    first: int = 0


class _Task(NamedTuple):
    keys: Any
    bundles: slice
    rows: slice
    counts: np.ndarray  # of the key, against all the bundles
    own: np.ndarray  # the task's slots in those


class Bundles:
    """The rows with several variables packed into each column, of about `cells` codes.

    One update counts a key against all the variables of a bundle. The counts come by *slot*:
    slot `s` is the state `state[s]` of the variable `owner[s]`. The slots of bundle `b` start at
    `first_slot[b]`. Variables with over `MOST_STATES` states have none.

    `share` is its part of a search, where several work side by side.
    """

    def __init__(self, rows: CodeMatrix, cells: int, share: float = 1.0) -> None:
        members = _members_of(rows.sizes, cells)
        shapes = [[rows.sizes[v] for v in variables] for variables in members]
        self.widths = list(map(math.prod, shapes))
        self._first_code = np.cumsum([0, *self.widths])
        self.first_slot = np.cumsum([0, *map(sum, shapes)]).tolist()
        variables = np.array([v for own in members for v in own], np.intp)
        owners, self.state = _ranges(np.array(rows.sizes)[variables])
        self.owner = variables[owners]
        self._blocks: dict[tuple[int, int], Any] = {}
        self._cuts: dict[tuple[int, int, int], list[tuple[slice, slice]]] = {}

        self._rows = len(rows)
        self._is_large = _suits_kernel(rows, len(rows) * len(members), share)
        counter = KeyedRows if self._is_large else FewKeyedRows
        self._counter = counter(rows, self._first_code)
        self._in_slot = _in_slot(shapes, self._counter.dtype)
        self.codes = self._counter.codes

        def fill(bundle: int) -> None:
            self.codes[bundle] = rows.keys(members[bundle])[0]

        list(parallel_map(fill, range(len(members)), rows.is_long))

    def in_slot(self, bundles: slice) -> Any:
        """The sparse matrix that sums the codes of some bundles into their slots."""
        first, end = bundles.start, bundles.stop
        if (first, end) not in self._blocks:
            slots, codes = self.first_slot, self._first_code
            block = self._in_slot[slots[first] : slots[end], codes[first] : codes[end]]
            self._blocks[first, end] = block
        return self._blocks[first, end]

    def counts(self, keys: Sequence[Key]) -> Iterator[np.ndarray]:
        """Yield `[key, slot]` for each key."""

        def tasks() -> Iterator[_Task]:
            for values, bound, first in keys:
                staged, start = self._counter.staged(values), self.first_slot[first]
                counts = np.empty((bound, len(self.owner) - start), self._counter.dtype)
                for bundles, rows in self.cut(bound, first, len(keys)):
                    low, high = self.first_slot[bundles.start], self.first_slot[bundles.stop]
                    own = counts[:, low - start : high - start]
                    yield _Task(staged, bundles, rows, counts, own)

        def run(task: _Task) -> tuple[_Task, np.ndarray]:
            table = self._counter.table(task.keys, len(task.counts), task.bundles, task.rows)
            part = (self.in_slot(task.bundles) @ table).T
            if task.rows.start == 0:  # later rows are added in order, by the caller's thread
                task.own[...] = part
            return task, part

        for task, part in parallel_map(run, tasks(), self._is_large):
            if task.rows.start:
                task.own[...] += part
            if task.bundles.stop == len(self.codes) and task.rows.stop == self._rows:
                yield task.counts

    def cut(self, bound: int, first: int, keys: int) -> list[tuple[slice, slice]]:
        """Cut the work of one among `keys` keys into tasks: runs of bundles, and of rows."""
        if (found := self._cuts.get((bound, first, keys))) is not None:
            return found
        widths, updates = self.widths[first:], _NUMPY_UPDATES
        # The tables of a run of bundles share the kernel's smallest table that holds any of them.
        room = table_cells(bound * max(widths)) // bound
        if self._is_large:
            # With more tasks than the square root, they would mostly wait for the GIL.
            own = len(widths) * self._rows
            tasks = max(min(core_count(), math.isqrt(keys * own // _CALL_UPDATES)), 1)
            updates = min(own // -(-tasks // keys), _MOST_UPDATES)
        found, tiles = [], -(-self._rows // TILE)
        for run in runs_within(widths, room):
            bundles = run.stop - run.start
            tasks = max(round(bundles * self._rows / updates), 1)
            # A task clears and sums its own table, so it needs more rows than that has cells.
            parts = min(-(-tasks // bundles), max(self._rows // (bound * max(widths)), 1))
            found += [
                (
                    slice(first + run.start + own.start, first + run.start + own.stop),
                    slice(part.start * TILE, min(part.stop * TILE, self._rows)),
                )
                for own in slices_of(bundles, -(-bundles // tasks))
                for part in slices_of(tiles, -(-tiles // parts))
            ]
        self._cuts[bound, first, keys] = found
        return found


def _ranges(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges of these lengths, end to end: the range of each item, and its place there."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]


def _in_slot(shapes: list[list[int]], dtype: Any) -> Any:
    """A sparse `[slot, code]` with a 1 wherever the code has the slot's state."""
    from scipy.sparse import csr_array  # slow to import, and needed only here

    fields, slots, codes = [], 0, 0
    for shape in shapes:
        width = math.prod(shape)
        for size, stride in zip(shape, strides_of(shape), strict=True):
            fields.append((width, size, stride, slots, codes))
            slots += size
        codes += width
    by_variable = np.array(fields, np.intp).reshape(-1, 5).T
    variable, code = _ranges(by_variable[0])
    sizes, strides, first_slot, first_code = by_variable[1:, variable]
    ones = first_slot + code // strides % sizes, first_code + code
    return csr_array((np.ones(len(code), dtype), ones), (slots, codes))
