"""Plans variable elimination for a block of rows, each with its own missing cells.

All rows share one order. The step of a variable takes the rows in which it is missing, and in
each it multiplies the tables and earlier results that hold the variable, and sums it out.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Layout
from bncount.core.parallel import parallel_map
from bncount.inference.evidence import Evidence, RowSet, to_bits, to_masks
from bncount.inference.order import elimination_order

EVERY = slice(None)

_THREADED_ROWS = 2**17
_NONE_FREE = np.zeros((0, 1), bool)


class Operand(NamedTuple):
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
    ragged: tuple[int, ...]
    is_free: np.ndarray  # for each ragged variable, in each of the rows
    widths: Any  # the entries of each row, as floats since they may be far too many; or 1
    entries: float  # of all the rows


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
        tuple((v, _mean_size(v, sizes[v], evidence)) for v in sorted(holders)),
        frozenset(keep),
    )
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
        positions = np.flatnonzero(to_masks(to_bits([rows], length), slice(0, length)))
        length = len(positions)
    axes = tuple(v for v, free in scope.items() if free == rows)
    shape = tuple(sizes[v] for v in axes)
    if len(axes) == len(scope):
        return Step(operands, rows, positions, length, axes, shape, (), _NONE_FREE, 1, length)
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


def cells_per_row(step: Step) -> Any:
    """The size of the step's product: one number for all of its rows, or one for each."""
    return float(min(math.prod(step.shape), 10**30)) * step.widths


def cells_of(step: Step) -> float:
    """The size of the step's product in all of its rows together."""
    return float(min(math.prod(step.shape), 10**30)) * step.entries
