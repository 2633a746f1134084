"""Plans variable elimination for a block of rows, each with its own missing cells.

All rows share one order. The step of a variable takes the rows in which it is missing, and in
each it multiplies the tables and earlier results that hold the variable, and sums it out.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Layout
from bncount.inference.evidence import Evidence, RowSet, to_mask
from bncount.inference.order import elimination_order

EVERY = slice(None)


class Operand(NamedTuple):
    source: int  # a table of the layout, or counting on from those, a step
    rows: RowSet  # where it is a factor; a source is one for each of its rows in exactly one step
    is_last: bool  # whether no later step reads the source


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
    ragged: dict[int, np.ndarray]  # marks the rows in which the variable is free
    widths: Any  # the entries of each row, as floats since they may be far too many; or 1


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
    layout: Layout, evidence: Evidence, tables: Mapping[int, RowSet], keep: Sequence[int]
) -> Plan:
    """Plan the product of `tables`, each in its rows, summed over what is missing but `keep`."""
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
    order = elimination_order(
        frozenset(frozenset(factor.free) for factor in factors),
        tuple((v, _mean_size(sizes[v], missing[v], evidence)) for v in sorted(holders)),
        frozenset(keep),
    )
    rank = {v: position for position, v in enumerate((*order, *keep))}

    steps = []
    for source, v in enumerate(order, len(layout.families)):
        operands, free = [], defaultdict[int, RowSet](int)
        for factor in holders.pop(v):
            if rows := factor.waiting & factor.free[v]:
                factor.waiting ^= rows
                operands.append(Operand(factor.source, rows, not factor.waiting))
                for u, where in factor.free.items():
                    free[u] |= where & rows
        scope = {u: free[u] for u in sorted(free, key=rank.__getitem__) if free[u]}
        steps.append(_step(operands, free[v], scope, sizes, evidence))
        factors.append(_Factor(source, scope.pop(v), scope))
        for u in scope:
            holders[u].append(factors[-1])
    operands = [
        Operand(factor.source, factor.waiting, True) for factor in factors if factor.waiting
    ]
    scope = {v: evidence.everyone for v in keep if sizes[v] > 1}
    steps.append(_step(operands, evidence.everyone, scope, sizes, evidence))
    return Plan(layout, evidence, steps)


def _mean_size(size: int, missing: RowSet, evidence: Evidence) -> float:
    """The states to sum over in a typical row; rough, so that like blocks share an order."""
    if missing == evidence.everyone:
        return float(size)
    share = missing.bit_count() / evidence.length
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
        positions = np.flatnonzero(to_mask(rows, length))
        length = len(positions)
    axes = tuple(v for v, free in scope.items() if free == rows)
    ragged = {
        v: to_mask(free, evidence.length)[positions] for v, free in scope.items() if free != rows
    }
    widths: Any = 1
    for v, mask in ragged.items():
        widths = np.minimum(widths * (1 + mask * (sizes[v] - 1.0)), 1e30)
    shape = tuple(sizes[v] for v in axes)
    return Step(operands, rows, positions, length, axes, shape, ragged, widths)


def cells_per_row(step: Step) -> Any:
    """The size of the step's product: one number for all of its rows, or one for each."""
    return float(min(math.prod(step.shape), 10**30)) * step.widths
