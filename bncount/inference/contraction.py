"""Runs a plan. Each step gathers its operands, multiplies them, and sums a variable out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bncount.core.layout import Layout
from bncount.core.sparse import Sparse
from bncount.inference.factors import Entries, Factor, row_factors, sparse_slices
from bncount.inference.plan import EVERY, Plan, Step
from bncount.inference.schedule import Earlier, run_steps

_MOST_FACTORS = 256  # a longer product would most likely underflow
_FUSED_CELLS = 2**14


class Network(NamedTuple):
    """The tables that a plan runs on. A sparse one has only a placeholder among the `cells`."""

    layout: Layout
    cells: np.ndarray
    sparse: Mapping[int, Sparse] = {}


class Values(NamedTuple):
    """Numbers that are not negative, or their logarithms once float64 cannot hold them."""

    array: np.ndarray
    are_logs: bool

    def logs(self) -> np.ndarray:
        return self.array if self.are_logs else log(self.array)


class Semiring(NamedTuple):
    """How a step multiplies its operands, and how it sums the first axis of their product."""

    times: np.ufunc
    total: Callable[[np.ndarray], np.ndarray]


def _log_of_sum(logs: np.ndarray) -> np.ndarray:
    weights, peaks = from_logs(logs)
    return log(weights.sum(axis=0)) + peaks


_NUMBERS = Semiring(np.multiply, np.add.reduce)
_LOGS = Semiring(np.add, _log_of_sum)
_GREATEST = Semiring(np.add, np.maximum.reduce)

# For a backward pass. It gets a step, the first of the rows that were run, their product and its
# totals. After an underflow it gets them again, as logarithms. A lone row has no axis for entries.
Watch: TypeAlias = Callable[[Step, int, np.ndarray, np.ndarray], None]


def contract(
    plan: Plan, network: Network, watch: Watch | None = None, maximize: bool = False
) -> Values:
    """Return an array with an axis for each kept variable of several states, and one for rows.

    To `maximize` is to take the greatest term in place of each sum. The `cells` must then be logs.
    """
    held = network._replace(layout=network.layout.without(network.sparse))
    if plan.evidence.length > 1:
        parts = run_steps(plan, partial(_run, plan, held, watch, maximize), _joined)
        return _joined(parts) if parts[1:] else parts[0]
    if not maximize and not any(table.logs for table in held.sparse.values()):
        with suppress(FloatingPointError), np.errstate(under="raise", over="raise"):
            return Values(_run_row(plan, held, watch, _NUMBERS), False)
    return Values(_run_row(plan, held, watch, _GREATEST if maximize else _LOGS), True)


def _run_row(plan: Plan, held: Network, watch: Watch | None, semiring: Semiring) -> np.ndarray:
    (times, total), cells = semiring, np.ascontiguousarray(held.cells, np.float64)
    results: dict[int, tuple[np.ndarray, tuple[int, ...]]] = {}  # arrays, and their variables
    first, last, codes = len(plan.layout.families), plan.steps[-1], plan.evidence.row
    for source, step in enumerate(plan.steps, first):
        for v in held.sparse and held.sparse.keys() & {o.source for o in step.operands}:
            table, family = held.sparse[v], plan.layout.families[v]
            array, free = sparse_slices(
                table.logs or table, family, step.axes, codes.__getitem__, 1
            )
            results[v] = array if semiring is _NUMBERS or table.logs else log(array), free
        factors = row_factors(step, held.layout, codes, cells, results)
        if semiring is _LOGS:
            pairs = zip(factors, (operand.source for operand in step.operands), strict=True)
            factors = [log(own) if v < first and v not in held.sparse else own for own, v in pairs]
        terms = factors[0] if factors else np.full(step.shape, times.identity, np.float64)
        for factor in factors[1:]:
            terms = times(terms, factor, order="C")
        if step is not last:
            totals = total(terms)
            results[source] = np.ascontiguousarray(totals), step.axes[1:]
            if watch:
                watch(step, 0, terms, totals)
    return (terms if terms.shape == last.shape else np.full(last.shape, terms))[..., None]


def _joined(parts: list[Values]) -> Values:
    are_logs = any(part.are_logs for part in parts)
    arrays = [part.logs() if are_logs else part.array for part in parts]
    return Values(np.concatenate(arrays, axis=-1), are_logs)


def _run(
    plan: Plan,
    held: Network,
    watch: Watch | None,
    maximize: bool,
    entries: Entries,
    earlier: Earlier[Values],
) -> Values:
    """Multiply if nothing underflows, and otherwise add logarithms.

    Rescaling would not do: cells of one table may be too far apart, and yet the least may win.
    """
    step, layout = entries.step, plan.layout
    sums, shape = step is not plan.steps[-1], (*step.shape, entries.count)
    results = {
        o.source: earlier(o.source) for o in step.operands if o.source >= len(layout.families)
    }

    def factors(in_logs: bool) -> Iterator[Factor]:
        for operand in step.operands:
            if (source := operand.source) in results:
                (array, are_logs), runs = results[source]
                factor = entries.of_result(array, runs, operand, one=not are_logs)
            elif source in held.sparse:
                sparse = held.sparse[source]
                are_logs = sparse.logs is not None
                factor = entries.of_sparse(sparse.logs or sparse, layout.families[source], operand)
            else:
                table, are_logs = held.layout.table(held.cells, source), maximize
                factor = entries.of_table(table, layout.families[source], operand, not are_logs)
            yield factor._replace(array=log(factor.array)) if in_logs and not are_logs else factor

    def values(semiring: Semiring) -> Values:
        times, in_logs = semiring.times, semiring is not _NUMBERS
        # Fusing makes the rounding depend on the other rows, which must not settle a tie.
        most_fused = 0 if maximize else min(_FUSED_CELLS, entries.count // 4)
        array = combined(_fused(factors(in_logs), times, most_fused), times, shape)
        if sums:
            terms, array = array, semiring.total(array)
            if watch:
                watch(step, entries.span.start, np.broadcast_to(terms, shape), array)
        # One entry may stand for all the rows of a step, but not for those of a span or the answer.
        if array.shape != shape[sums:] and not (sums and entries.count == step.entries):
            array = np.full(shape[sums:], array)
        return Values(array, in_logs)

    if maximize:
        return values(_GREATEST)
    has_logs = any(r.are_logs for r, _ in results.values()) or any(
        held.sparse[o.source].logs for o in step.operands if o.source in held.sparse
    )
    if len(step.operands) <= _MOST_FACTORS and not has_logs:
        with suppress(FloatingPointError), np.errstate(under="raise", over="raise"):
            return values(_NUMBERS)
    return values(_LOGS)


def from_logs(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `exp(logs - peaks)` and `peaks`, the greatest values along the first axis."""
    peaks = np.maximum(logs.max(axis=0), np.finfo(float).min)
    shifted = logs - peaks
    with np.errstate(under="ignore"):
        return np.exp(shifted, out=shifted), peaks


def log(array: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(array)


def _fused(factors: Iterable[Factor], combine: np.ufunc, most_cells: int) -> Iterator[Factor]:
    """Join small tables, as counting does, since a gather costs the same whatever the table."""
    last: Any = None
    for factor in factors:
        array, index, chosen = factor
        if index is None or chosen is not EVERY or array.size > most_cells:
            yield factor
        elif last is None:
            last = factor
        elif last.array.shape[:-1] == array.shape[:-1] and (
            last.array.size * array.shape[-1] <= most_cells
        ):
            joint = combine(array[..., :, None], last.array[..., None, :])
            index = index * last.array.shape[-1] + last.places
            last = Factor(joint.reshape(*array.shape[:-1], -1), index, EVERY)
        else:
            yield last
            last = factor
    if last is not None:
        yield last


def combined(factors: Iterable[Factor], combine: np.ufunc, shape: tuple[int, ...]) -> np.ndarray:
    """The product has the given shape, but only one entry if it is the same in all rows."""
    product: Any = None
    is_ours = False  # whether `product` has its full shape, and may be written to
    for array, index, chosen in factors:
        values = array if index is None else array.take(index, axis=-1)
        if chosen is not EVERY:
            if not is_ours:
                product, is_ours = _filled(shape, product, combine), True
            product[..., chosen] = combine(product.take(chosen, axis=-1), values)
        elif is_ours:
            combine(product, values, out=product)
        elif product is None:
            product, is_ours = values, index is not None and values.shape == shape
        else:
            product = combine(product, values, order="C")
            is_ours = product.shape == shape
    return _filled(shape, None, combine) if product is None else product


def _filled(shape: tuple[int, ...], start: np.ndarray | None, combine: np.ufunc) -> np.ndarray:
    return np.full(shape, combine.identity if start is None else start, np.float64)
