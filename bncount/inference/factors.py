"""Lines up a step's operands, tables and earlier results, with the step's product."""

from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import strides_of
from bncount.inference.evidence import RowSet, to_mask
from bncount.inference.plan import EVERY, Plan, Step

_FEW_ENTRIES = 256


class Factor(NamedTuple):
    """`array[..., places]` broadcasts against `product[..., chosen]`."""

    array: np.ndarray
    places: np.ndarray | None  # None where the array is already gathered
    chosen: Any  # EVERY, or some entries


class Runs(NamedTuple):
    """Where each of a step's rows has its entries."""

    step: Step
    starts: np.ndarray | None  # None for one entry a row
    strides: dict[int, np.ndarray]  # of each ragged variable; 0 in rows where it is not free


class Entries:
    """The last axis of a step's product: each entry's row, and its state of each variable."""

    def __init__(self, step: Step, plan: Plan) -> None:
        self._step, self._sizes, self._evidence = step, plan.layout.sizes, plan.evidence
        self._states: dict[int, np.ndarray] = {}
        self._rows, self.count = step.positions, step.length
        self.runs = self._enumerate() if step.ragged else Runs(step, None, {})

    def _enumerate(self) -> Runs:
        step, codes = self._step, self._evidence.codes
        widths = step.widths.astype(np.intp)
        starts = np.cumsum(widths) - widths
        owners = np.repeat(np.arange(step.length), widths)
        self._rows = owners if step.positions is EVERY else step.positions[owners]
        self.count = len(owners)
        digits = (np.arange(self.count) - starts[owners]).astype(np.int32)
        stride, strides = np.ones(step.length, np.int32), {}
        for v, is_free in step.ragged.items():
            strides[v] = stride * is_free
            stride += strides[v] * (self._sizes[v] - 1)
            free = np.flatnonzero(is_free[owners])
            self._states[v] = codes[v][self._rows] if v in codes else np.zeros_like(digits)
            digits[free], self._states[v][free] = np.divmod(digits[free], self._sizes[v])
        return Runs(step, starts, strides)

    def of_table(self, table: np.ndarray, family: tuple[int, ...], rows: RowSet) -> Factor:
        array, given = self._aligned(table, family)
        chosen: Any = EVERY
        mask = None if rows == self._step.rows else self._mask(rows)
        is_small = max(table.size, _FEW_ENTRIES) < self.count  # so that a copy of it is cheap
        if mask is not None and (not is_small or 4 * np.count_nonzero(mask) < self.count):
            chosen, mask = np.flatnonzero(mask), None
        if not is_small or (not given and mask is None):
            states: list[Any] = [self._state(v)[chosen] for v in given] or [None]
            return Factor(array[..., *states], None, chosen)
        index = self._index(given, chosen, np.int16 if table.size < 2**15 else np.int32)
        array = array.reshape(*array.shape[: len(self._step.axes)], -1)
        if mask is not None:  # picking most entries is slower than giving the others a 1
            array = np.concatenate([np.ones_like(array[..., :1]), array], axis=-1)
            index = (index + 1) * mask
        return Factor(array, index, chosen)

    def of_result(self, result: np.ndarray, runs: Runs, rows: RowSet) -> Factor:
        step, earlier = self._step, runs.step
        if result.shape[-1] == 1:  # it is the same in all its rows
            return self.of_table(result[..., 0], earlier.axes[1:], rows)
        array, given = self._aligned(result, earlier.axes[1:])
        if earlier.rows == rows == step.rows and not (earlier.ragged or step.ragged):
            return Factor(array, None, EVERY)
        chosen = EVERY if rows == step.rows else np.flatnonzero(self._mask(rows))
        owners = (np.arange(self.count) if self._rows is EVERY else self._rows)[chosen]
        if earlier.positions is not EVERY:
            ranks = np.empty(self._evidence.length, np.intp)
            ranks[earlier.positions] = np.arange(earlier.length)
            owners = ranks[owners]
        index = owners if runs.starts is None else runs.starts[owners]
        for v in runs.strides.keys() & step.ragged.keys():
            index = index + self._state(v)[chosen] * runs.strides[v][owners]
        index = index + self._index(given, chosen, np.intp) * result.shape[-1]
        array = array.reshape(*array.shape[: len(step.axes)], -1)
        if runs.strides.keys().isdisjoint(step.axes):
            return Factor(array, index, chosen)
        # A variable that was ragged is an axis here, so the index runs along that axis too.
        grid = np.ogrid[*map(slice, step.shape), :1]
        for v, states, length, stride in zip(
            step.axes, grid, array.shape, strides_of(array.shape), strict=False
        ):
            if v in runs.strides or length > 1:
                index = index + states * (runs.strides[v][owners] if v in runs.strides else stride)
        return Factor(array.take(index), None, chosen)

    def _aligned(
        self, array: np.ndarray, variables: tuple[int, ...]
    ) -> tuple[np.ndarray, list[int]]:
        """View `array` with the step's axes first, and return the variables that come next."""
        axes = self._step.axes
        given = [v for v in variables if v not in axes and self._sizes[v] > 1]
        order = [variables.index(v) for v in (*axes, *given) if v in variables]
        shape = [self._sizes[v] if v in variables else 1 for v in (*axes, *given)]
        order += [axis for axis in range(array.ndim) if axis not in order]
        return array.transpose(order).reshape((*shape, *array.shape[len(variables) :])), given

    def _index(self, variables: list[int], chosen: Any, dtype: type) -> np.ndarray:
        if not variables:
            return np.zeros(1, dtype)
        index = self._state(variables[0])[chosen].astype(dtype)
        for v in variables[1:]:
            index *= self._sizes[v]
            index += self._state(v)[chosen]
        return index

    def _state(self, v: int) -> np.ndarray:
        if v not in self._states:
            self._states[v] = self._evidence.codes[v][self._rows]
        return self._states[v]

    def _mask(self, rows: RowSet) -> np.ndarray:
        return to_mask(rows, self._evidence.length)[self._rows]
