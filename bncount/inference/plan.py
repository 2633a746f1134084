"""Plans variable elimination for a block of rows, each with its own missing cells.

All rows share one order. The step of a variable takes the rows in which it is missing, and in
each it multiplies the tables and earlier results that hold the variable, and sums it out.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Layout
from bncount.core.parallel import parallel_map
from bncount.inference.evidence import Evidence, RowSet, positions_of, to_bits, to_masks
from bncount.inference.order import SMALL_CELLS, elimination_order

EVERY = slice(None)

_THREADED_ROWS = 2**17


@dataclass(slots=True)
class Operand:
    source: int  # a table of the layout, or counting on from those, a step
    rows: RowSet  # where it is a factor; a source is one for each of its rows in exactly one step


@dataclass(slots=True)
class Step:
    """A product of shape `(*shape, entries)`. Each step but the last sums its first axis out.

    A variable that is free in all of the step's rows is an axis. One that is free in some is
    ragged: each row has a run of entries, one for each setting of its own ragged variables.
    """

    operands: list[Operand]
    rows: RowSet
    positions: Any  # those rows as an index into the block: EVERY, or an array
    length: int  # their number
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    ragged: tuple[int, ...] = ()
    is_free: Any = None  # for each ragged variable, in each of the rows
    widths: Any = 1  # the entries of each row, as floats since they may be far too many; or 1
    entries: float = 1  # of all the rows


class Plan(NamedTuple):
    layout: Layout
    evidence: Evidence
    steps: list[Step]


@dataclass(slots=True)
class _Factor:
    source: int
    waiting: RowSet  # the rows that no step has taken yet
    free: dict[int, RowSet]


def plan_contraction(
    layout: Layout,
    evidence: Evidence,
    tables: Mapping[int, RowSet],
    keep: Sequence[int],
    order: Sequence[int] | None = None,
) -> Plan:
    """Plan the product of `tables`, each in its rows, summed over what is missing but `keep`.

    `order` may list more variables than are summed out. By default one is chosen for these rows.
    """
    if evidence.length == 1:
        return Plan(layout, evidence, _plan_row(layout, evidence, tables, keep, order))
    sizes, missing = layout.sizes, evidence.missing
    factors = [
        _Factor(
            table,
            rows,
            {
                v: where
                for v in layout.families[table]
                if v in missing and sizes[v] > 1 and (where := missing[v] & rows)
            },
        )
        for table, rows in tables.items()
    ]
    holders = defaultdict(list)
    for factor in factors:
        for v in factor.free:
            holders[v].append(factor)
    if order is None:
        order = _own_order((factor.free for factor in factors), sizes, evidence, keep)
    order = [v for v in order if v in holders]
    rank = {v: position for position, v in enumerate((*order, *keep))}

    def outlines() -> Iterator[tuple[list[Operand], RowSet, dict[int, RowSet]]]:
        for source, v in enumerate(order, len(layout.families)):
            operands, free = [], dict[int, RowSet]()
            for factor in holders.pop(v):
                if rows := factor.waiting & factor.free.pop(v):
                    factor.waiting ^= rows
                    operands.append(Operand(factor.source, rows))
                    free[v] = free[v] | rows if v in free else rows
                    for u, where in factor.free.items():
                        if where := where & rows:
                            free[u] = free[u] | where if u in free else where
            scope = {u: free[u] for u in sorted(free, key=rank.__getitem__)}
            yield operands, free[v], scope
            factors.append(_Factor(source, free.pop(v), free))
            for u in free:
                holders[u].append(factors[-1])
        operands = [Operand(factor.source, factor.waiting) for factor in factors if factor.waiting]
        yield operands, evidence.everyone, {v: evidence.everyone for v in keep if sizes[v] > 1}

    pays = bool(order) and evidence.length >= _THREADED_ROWS
    steps = parallel_map(lambda outline: _step(*outline, sizes, evidence), outlines(), pays)
    return Plan(layout, evidence, list(steps))


def _plan_row(
    layout: Layout,
    evidence: Evidence,
    tables: Iterable[int],
    keep: Sequence[int],
    order: Sequence[int] | None,
) -> list[Step]:
    """The same steps for a lone row, which has no sets of rows to keep track of."""
    sizes, families, missing = layout.sizes, layout.families, evidence.missing
    scopes = {t: [v for v in families[t] if v in missing and sizes[v] > 1] for t in tables}
    free = dict.fromkeys(chain.from_iterable(scopes.values()))

    def steps_in(order: Iterable[int], most_cells: float = math.inf) -> list[Step]:
        """No steps at all, if their products have over `most_cells`."""
        ranked = [v for v in order if v in free and v not in keep]
        last, kept = len(ranked), tuple(v for v in keep if sizes[v] > 1)
        rank = dict(zip(ranked, range(last), strict=True)) | dict.fromkeys(kept, last)
        buckets: list[tuple[list[Operand], set[int]]] = [([], set()) for _ in range(last + 1)]
        for table, scope in scopes.items():
            operands, held = buckets[min(map(rank.__getitem__, scope)) if scope else last]
            operands.append(Operand(table, 1))
            held.update(scope)
        steps = []
        for source, (operands, held) in enumerate(buckets[:-1], len(families)):
            axes = tuple(sorted(held, key=rank.__getitem__))
            shape = tuple(map(sizes.__getitem__, axes))
            if (most_cells := most_cells - min(math.prod(shape), 10**30)) < 0:
                return []
            steps.append(Step(operands, 1, EVERY, 1, axes, shape))
            operands, held = buckets[rank[axes[1]] if axes[1:] else last]
            operands.append(Operand(source, 1))
            held.update(axes[1:])
        return [*steps, Step(buckets[-1][0], 1, EVERY, 1, kept, tuple(sizes[v] for v in kept))]

    if order is not None:
        return steps_in(order)
    # A query's tables come nearest first, and working inwards from the farthest usually will do.
    if keep and (steps := steps_in(reversed(free), SMALL_CELLS * len(free))):
        return steps
    return steps_in(_own_order(scopes.values(), sizes, evidence, keep))


def _own_order(
    scopes: Iterable[Iterable[int]], sizes: Sequence[int], evidence: Evidence, keep: Sequence[int]
) -> tuple[int, ...]:
    distinct = frozenset(map(frozenset, scopes))
    means = ((v, _mean_size(v, sizes[v], evidence)) for v in sorted(frozenset().union(*distinct)))
    return elimination_order(distinct, tuple(means), frozenset(keep))


def _mean_size(v: int, size: int, evidence: Evidence) -> float:
    """The states to sum over in a typical row; rough, so that like blocks share an order."""
    if evidence.missing[v] == evidence.everyone:
        return float(size)
    share = evidence.gaps[v] / evidence.length
    return 1 + (size - 1) * (0.1 if share < 0.25 else 0.5)


def _step(
    operands: list[Operand],
    rows: RowSet,
    scope: dict[int, RowSet],
    sizes: Sequence[int],
    evidence: Evidence,
) -> Step:
    positions: Any = EVERY
    length = evidence.length
    if rows != evidence.everyone:
        positions = positions_of(rows, length)
        length = len(positions)
    axes = tuple(v for v, free in scope.items() if free == rows)
    shape = tuple(sizes[v] for v in axes)
    if len(axes) == len(scope):
        return Step(operands, rows, positions, length, axes, shape, entries=length)
    ragged = tuple(v for v in scope if v not in axes)
    bits = to_bits([scope[v] for v in ragged], evidence.length)
    is_free = to_masks(bits, slice(0, length) if positions is EVERY else positions)
    with np.errstate(over="ignore"):
        widths = np.minimum(radices(is_free, ragged, sizes).prod(axis=0, dtype=float), 1e30)
    entries = float(widths.sum())
    return Step(operands, rows, positions, length, axes, shape, ragged, is_free, widths, entries)


def radices(is_free: np.ndarray, ragged: Sequence[int], sizes: Sequence[int]) -> np.ndarray:
    """The states that each ragged variable runs through in each row."""
    own = np.array([[sizes[v]] for v in ragged])
    return is_free * (own - 1).astype(np.min_scalar_type(own.max())) + 1


def cells_by_row(plan: Plan, per_operand: float = 0) -> np.ndarray:
    """The size of each row's products in all, with so many more cells an entry for each operand."""
    cells = np.zeros(plan.evidence.length)
    for step in plan.steps:
        cells[step.positions] += step.widths * _entry_cells(step, per_operand)
    return cells


def cells_of(step: Step, per_operand: float = 0) -> float:
    """The same for one step, in all of its rows together."""
    return step.entries * _entry_cells(step, per_operand)


def _entry_cells(step: Step, per_operand: float) -> float:
    return min(math.prod(step.shape), 10**30) + float(per_operand * len(step.operands))
