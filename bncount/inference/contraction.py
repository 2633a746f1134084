"""Runs a plan. Each step gathers its operands, multiplies them, and sums a variable out."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bncount.inference.factors import Entries, Factor, Runs
from bncount.inference.plan import EVERY, Plan, Step

_MOST_FACTORS = 256  # a longer product would most likely underflow
_FUSED_CELLS = 2**14


class Values(NamedTuple):
    """Numbers that are not negative, or their logarithms once float64 cannot hold them."""

    array: np.ndarray
    are_logs: bool

    def logs(self) -> np.ndarray:
        return self.array if self.are_logs else log(self.array)


Results = dict[int, tuple[Values, Runs]]


def contract(plan: Plan, cells: np.ndarray) -> Values:
    """Return an array with an axis for each kept variable of several states, and one for rows."""
    results: Results = {}
    for source, step in enumerate(plan.steps, len(plan.layout.families)):
        entries = Entries(step, plan)
        values = _run(step, entries, plan, cells, results)
        for operand in step.operands:
            if operand.is_last:
                results.pop(operand.source, None)
        results[source] = values, entries.runs
    shape = (*step.shape, step.length)
    return (
        values
        if values.array.shape == shape
        else values._replace(array=np.full(shape, values.array))
    )


def _run(step: Step, entries: Entries, plan: Plan, cells: np.ndarray, results: Results) -> Values:
    """Multiply if nothing underflows, and otherwise add logarithms.

    Rescaling would not do: cells of one table may be too far apart, and yet the least may win.
    """

    def product(in_logs: bool) -> np.ndarray:
        combine = np.add if in_logs else np.multiply
        factors = _factors(step, entries, plan, cells, results, in_logs)
        factors = _fused(factors, combine, min(_FUSED_CELLS, entries.count // 4))
        return combined(factors, combine, (*step.shape, entries.count))

    sums = step is not plan.steps[-1]
    earlier = (results[o.source][0] for o in step.operands if o.source in results)
    if len(step.operands) <= _MOST_FACTORS and not any(values.are_logs for values in earlier):
        try:
            with np.errstate(under="raise", over="raise"):
                return Values(product(False).sum(axis=0) if sums else product(False), False)
        except FloatingPointError:
            pass
    if not sums:
        return Values(product(True), True)
    weights, peaks = from_logs(product(True))
    return Values(log(weights.sum(axis=0)) + peaks, True)


def from_logs(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `exp(logs - peaks)` and `peaks`, the greatest values along the first axis."""
    peaks = np.maximum(logs.max(axis=0), np.finfo(float).min)
    shifted = logs - peaks
    with np.errstate(under="ignore"):
        return np.exp(shifted, out=shifted), peaks


def log(array: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(array)


def _factors(
    step: Step, entries: Entries, plan: Plan, cells: np.ndarray, results: Results, in_logs: bool
) -> Iterator[Factor]:
    layout = plan.layout
    for source, rows, _ in step.operands:
        if source in results:
            (array, are_logs), runs = results[source]
            factor = entries.of_result(array, runs, rows)
        else:
            factor = entries.of_table(layout.table(cells, source), layout.families[source], rows)
            are_logs = False
        yield factor._replace(array=log(factor.array)) if in_logs and not are_logs else factor


def _fused(factors: Iterable[Factor], combine: np.ufunc, most_cells: int) -> Iterator[Factor]:
    """Join small tables, as counting does, since a gather costs the same whatever the table."""
    held: Any = None
    for factor in factors:
        array, index, chosen = factor
        if index is None or chosen is not EVERY or array.size > most_cells:
            yield factor
        elif held is None:
            held = factor
        elif held.array.shape[:-1] == array.shape[:-1] and (
            held.array.size * array.shape[-1] <= most_cells
        ):
            joint = combine(array[..., :, None], held.array[..., None, :])
            index = index * held.array.shape[-1] + held.places
            held = Factor(joint.reshape(*array.shape[:-1], -1), index, EVERY)
        else:
            yield held
            held = factor
    if held is not None:
        yield held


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
