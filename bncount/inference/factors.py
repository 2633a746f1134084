"""Lines up a step's operands, tables and earlier results, with the step's product."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Family, Layout, strides_of
from bncount.core.sparse import Sparse
from bncount.inference.evidence import to_bits, to_masks
from bncount.inference.plan import EVERY, Operand, Plan, Step, radices

_CELL_BYTES = 8
_FEW_ENTRIES = 256
_MOST_SEARCHES = 2**12  # for more rows, a table of all ranks is faster


class Factor(NamedTuple):
    """`array[..., places]` broadcasts against `product[..., chosen]`."""

    array: np.ndarray
    places: np.ndarray | None  # None where the array is already gathered
    chosen: Any  # EVERY, or some entries


class Runs(NamedTuple):
    """Where each of a step's rows has its entries."""

    step: Step
    starts: np.ndarray | None  # with the end of the last row; None for one entry a row
    strides: Any  # of each ragged variable in each row; 0 where it is not free
    partial: dict[int, int]  # the operands that some rows lack: by source, their place in `bits`
    bits: Any  # their rows


def runs_of(step: Step, plan: Plan) -> Runs:
    if plan.evidence.length == 1:
        return Runs(step, None, None, {}, None)
    partial = [operand for operand in step.operands if operand.rows != step.rows]
    places = {operand.source: i for i, operand in enumerate(partial)}
    bits = to_bits([operand.rows for operand in partial], plan.evidence.length) if partial else None
    if not step.ragged:
        return Runs(step, None, None, places, bits)
    starts = np.zeros(step.length + 1, np.intp)
    np.cumsum(step.widths.astype(np.intp), out=starts[1:])
    strides = np.ones(step.is_free.shape, np.min_scalar_type(-int(step.widths.max())))
    for i, radix in enumerate(radices(step.is_free, step.ragged, plan.layout.sizes)[:-1]):
        np.multiply(strides[i], radix, out=strides[i + 1], casting="unsafe")
    strides *= step.is_free
    return Runs(step, starts, strides, places, bits)


class Entries:
    """The last axis of a product, for a span of the step's rows: each entry's row and states."""

    def __init__(self, runs: Runs, plan: Plan, span: slice) -> None:
        self.step, self._sizes, self._evidence = runs.step, plan.layout.sizes, plan.evidence
        self._states: dict[int, np.ndarray] = {}
        self.span, self._partial, self.count = span, runs.partial, span.stop - span.start
        self._rows: Any = span if self.step.positions is EVERY else self.step.positions[span]
        self._starts: np.ndarray | None = None
        masks = to_masks(runs.bits, self._rows) if runs.partial else None
        if runs.starts is not None:
            owners = self._enumerate(runs.starts[span.start : span.stop + 1], runs.strides[:, span])
            masks = None if masks is None else masks.take(owners, axis=1)
        self._masks: Any = masks

    def _enumerate(self, starts: np.ndarray, strides: np.ndarray) -> np.ndarray:
        """Give each row an entry for each setting of its free variables. Return each one's row."""
        ragged, codes = self.step.ragged, self._evidence.codes
        self._starts = starts = starts - starts[0]
        self.count = int(starts[-1])
        owners = np.zeros(self.count, np.intp)  # `repeat` would hold the GIL
        owners[starts[1:-1]] = 1
        owners = owners.cumsum()
        self._rows = self.rows(owners)
        sizes = np.array([self._sizes[v] for v in ragged])
        states = np.zeros((len(ragged), self.count), np.min_scalar_type(-int(sizes.max())))
        for v, out in zip(ragged, states, strict=True):
            self._states[v] = out
            if v in codes:
                out[:] = codes[v][self._rows]
        strides = strides.take(owners, axis=1)
        free = np.flatnonzero(strides != 0)
        variable, entry = np.divmod(free, self.count)
        digits = np.arange(self.count) - starts[owners]
        digits = digits[entry] // strides.ravel()[free]
        states.ravel()[free] = digits % sizes[variable]
        return owners

    @property
    def lone(self) -> slice | np.ndarray:
        """The entries that are the only ones of their rows."""
        if self._starts is None:
            return EVERY
        return self._starts.take(np.flatnonzero(self.step.widths[self.span] == 1))

    def rows(self, chosen: Any) -> np.ndarray:
        """The row of each chosen entry, as a position in the block."""
        if not isinstance(self._rows, slice):
            return self._rows[chosen]
        return (np.arange(self.count) if chosen is EVERY else chosen) + self._rows.start

    def of_table(
        self, table: np.ndarray, family: tuple[int, ...], operand: Operand, one: int = 1
    ) -> Factor:
        """`one` is the factor that changes nothing, which among logarithms is 0."""
        array, given = self._aligned(table, family)
        chosen: Any = EVERY
        mask = self._mask(operand)
        if mask is None and not given:
            return Factor(array[..., None], None, EVERY)
        is_small = max(table.size, _FEW_ENTRIES) < self.count  # so that a copy of it is cheap
        if mask is not None and (not is_small or 4 * np.count_nonzero(mask) < self.count):
            chosen, mask = np.flatnonzero(mask), None
        if not is_small:
            states: list[Any] = [self._state(v)[chosen] for v in given] or [None]
            return Factor(array[..., *states], None, chosen)
        index = self._index(given, chosen, np.int16 if table.size < 2**15 else np.int32)
        array = array.reshape(*array.shape[: len(self.step.axes)], -1)
        if mask is not None:  # picking most entries is slower than giving the others a 1
            array = np.concatenate([np.full_like(array[..., :1], one), array], axis=-1)
            index = (index + 1) * mask
        return Factor(array, index, chosen)

    def of_sparse(self, table: Sparse, family: Family, operand: Operand) -> Factor:
        mask = self._mask(operand)
        chosen = EVERY if mask is None else np.flatnonzero(mask)
        count = self.count if mask is None else np.count_nonzero(mask)
        array, free = sparse_slices(
            table, family, self.step.axes, lambda v: self._state(v)[chosen], int(count)
        )
        return Factor(self._aligned(np.moveaxis(array, 0, -1), free)[0], None, chosen)

    def of_result(self, result: np.ndarray, runs: Runs, operand: Operand, one: int = 1) -> Factor:
        step, earlier = self.step, runs.step
        if result.shape[-1] == 1:  # it is the same in all its rows
            return self.of_table(result[..., 0], earlier.axes[1:], operand, one)
        array, given = self._aligned(result, earlier.axes[1:])
        mask = self._mask(operand)
        if mask is None and earlier.length == step.length and not (earlier.ragged or step.ragged):
            return Factor(array[..., self.span], None, EVERY)
        chosen = EVERY if mask is None else np.flatnonzero(mask)
        owners = _ranks(earlier, self.rows(chosen))
        index = owners if runs.starts is None else runs.starts[owners]
        if given:
            index = index + self._index(given, chosen, np.intp) * result.shape[-1]
        array = array.reshape(*array.shape[: len(step.axes)], -1)
        if not earlier.ragged:
            return Factor(array, index, chosen)
        strides = dict(zip(earlier.ragged, runs.strides.take(owners, axis=1), strict=True))
        if shared := [v for v in step.ragged if v in strides]:
            states = np.array([self._states[v][chosen] for v in shared])
            index += np.einsum("vn,vn->n", states, np.array([strides[v] for v in shared]))
        if strides.keys().isdisjoint(step.axes):
            return Factor(array, index, chosen)
        # A variable that was ragged is an axis here, so the index runs along that axis too.
        for axis, (v, stride) in enumerate(zip(step.axes, strides_of(array.shape), strict=False)):
            if v in strides or array.shape[axis] > 1:
                states = np.arange(step.shape[axis]).reshape(-1, *[1] * (len(step.axes) - axis))
                index = index + states * strides.get(v, stride)
        index = index.reshape((1,) * (array.ndim - index.ndim) + index.shape)
        return Factor(array.take(index), None, chosen)

    def _aligned(
        self, array: np.ndarray, variables: tuple[int, ...]
    ) -> tuple[np.ndarray, list[int]]:
        """View `array` with the step's axes first, and return the variables that come next."""
        axes = self.step.axes
        given = [v for v in variables if v not in axes and self._sizes[v] > 1]
        order = [variables.index(v) for v in (*axes, *given) if v in variables]
        shape = [self._sizes[v] if v in variables else 1 for v in (*axes, *given)]
        if len(order) < array.ndim:
            order += [axis for axis in range(array.ndim) if axis not in order]
        return array.transpose(order).reshape((*shape, *array.shape[len(variables) :])), given

    def _index(self, variables: list[int], chosen: Any, dtype: type) -> np.ndarray:
        if not variables:
            return np.zeros(1, dtype)
        index = self._state(variables[0])[chosen]
        for v in variables[1:]:
            index = np.multiply(index, self._sizes[v], dtype=dtype)
            index += self._state(v)[chosen]
        return index if variables[1:] else index.astype(dtype)

    def _state(self, v: int) -> np.ndarray:
        if v not in self._states:
            self._states[v] = self._evidence.codes[v][self._rows]
        return self._states[v]

    def _mask(self, operand: Operand) -> np.ndarray | None:
        """The entries that have the operand, unless all do."""
        place = self._partial.get(operand.source)
        return None if place is None else self._masks[place]


def sparse_slices(
    table: Sparse, family: Family, axes: Family, codes_of: Callable[[int], Any], count: int
) -> tuple[np.ndarray, Family]:
    """For each of `count` settings of the other variables, a dense table over those in `axes`."""
    shape = dict(zip(family, table.shape, strict=True))
    free = tuple(v for v in family if v in axes)
    fixed = {i: codes_of(v) if shape[v] > 1 else 0 for i, v in enumerate(family) if v not in axes}
    with np.errstate(under="ignore"):
        cells = table.slices(fixed, count, {}) if count else np.zeros(0)
    return cells.reshape(count, *(shape[v] for v in free)), free


def row_factors(
    step: Step,
    layout: Layout,
    codes: Mapping[int, int],
    cells: np.ndarray,
    results: dict[int, tuple[np.ndarray, Family]],
) -> list[np.ndarray]:
    """The operands of a lone row, as views that broadcast. It uses up its `results`.

    One row needs no gather: its observed codes only shift the start of each table.
    """
    axes, factors = step.axes, []
    for operand in step.operands:
        shape, strides, stride = [1] * len(axes), [0] * len(axes), _CELL_BYTES
        if (source := operand.source) in results:
            (array, variables), start = results.pop(source), 0
        else:
            array, variables = cells, layout.families[source]
            start = layout.offsets[source] * stride
        for v in reversed(variables):
            if v in axes:
                axis = axes.index(v)
                shape[axis], strides[axis] = layout.sizes[v], stride
            elif v in codes and codes[v] > 0:
                start += codes[v] * stride
            stride *= layout.sizes[v]
        factors.append(np.ndarray(shape, np.float64, array, start, strides))
    return factors


def _ranks(step: Step, rows: np.ndarray) -> np.ndarray:
    """Where some of the step's rows, which are in order, come among all of them."""
    if step.positions is EVERY or not len(rows):
        return rows
    if len(rows) < _MOST_SEARCHES:
        return step.positions.searchsorted(rows)
    start, stop = step.positions.searchsorted([rows[0], rows[-1] + 1]).tolist()
    ranks = np.empty(rows[-1] + 1, np.intp)
    ranks[step.positions[start:stop]] = np.arange(start, stop)
    return ranks[rows]
