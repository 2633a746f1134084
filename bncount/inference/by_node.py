"""Splits each row's log-probability among its nodes, by the chain rule.

A cell whose parents are observed has its term in its table. Any other observed cell is *unsure*.
The tables that gaps link to it, summed over those gaps, give its joint probability with some
earlier unsure cells. Its term is the log of that, less their terms.

A step of a sum costs the same NumPy calls however few rows it has, so the unsure cells of many
nodes are summed as one block.
"""

from functools import lru_cache, partial, reduce
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from operator import or_

import numpy as np

from bncount.core.flat_tables import FlatTables
from bncount.core.layout import Layout, strides_of
from bncount.core.packing import runs_within
from bncount.data.coding.coded import MISSING
from bncount.inference.evidence import Evidence, RowSet, positions_of
from bncount.inference.plan import EVERY
from bncount.inference.pruning import needed_tables, tables_reached
from bncount.inference.slicing import log_sums

_BLOCK_ROWS, _BLOCK_CELLS = 2**17, 2**27  # of the codes that are copied for some unsure cells


def node_terms(model: FlatTables, logs: np.ndarray, block: Evidence) -> np.ndarray:
    """As `(variables, rows)`: ln P(cell | the row's observed cells of earlier variables).

    A missing cell has 0, and so has one that hangs on earlier cells that are impossible. `logs` are
    those of the `dense_factors`, and the block has a line of codes for each variable in turn.
    """
    layout, terms, unsure = model.layout, np.empty(block.table.shape), dict[int, RowSet]()
    for v in _parents_first(layout):
        family = layout.families[v]
        if table := model.sparse.get(v):
            keys = table.packing.keys((block.codes[u].clip(0) for u in family), block.length)
            terms[v] = table.logs_at(keys)
        else:
            index = np.zeros(block.length, np.intp)
            for u, stride in zip(family, strides_of(layout.shapes[v]), strict=True):
                index += np.multiply(block.codes[u], stride, dtype=np.intp)
            model.held_layout.table(logs, v).take(index, out=terms[v], mode="clip")
        if v in block.gaps:
            terms[v, block.codes[v] < 0] = 0
        lack_a_parent = reduce(or_, (block.missing.get(u, 0) for u in family[:-1]), 0)
        if rows := lack_a_parent & ~block.missing.get(v, 0):
            unsure[v] = rows
    pairs, counts = list(unsure.items()), [rows.bit_count() for rows in unsure.values()]
    for run in runs_within(counts, min(_BLOCK_ROWS, _BLOCK_CELLS / len(terms))):
        _fill_unsure(model, block, dict(pairs[run]), terms)
    return terms


def _fill_unsure(
    model: FlatTables, block: Evidence, unsure: dict[int, RowSet], terms: np.ndarray
) -> None:
    """Give each unsure cell a copy of its row, in which all later cells are missing."""
    layout, order = model.layout, _parents_first(model.layout)
    earlier = order[: order.index(next(reversed(unsure))) + 1]
    # Only the columns that gaps link to those cells are copied, or the work would be quadratic.
    near = tables_reached(layout, block, unsure, dict.fromkeys(earlier, block.everyone))
    wanted = {u for table in near for u in layout.families[table]}
    columns = [v for v in earlier if v in wanted]
    rows = np.concatenate([positions_of(own, block.length) for own in unsure.values()])
    codes = np.full((len(columns), len(rows)), MISSING, block.table.dtype)
    spans, start = {}, 0  # the copies for each node's unsure cells
    for v, out in zip(columns, codes, strict=True):
        block.codes[v].take(rows[start:], out=out[start:], mode="clip")
        spans[v] = slice(start, start := start + unsure.get(v, 0).bit_count())

    copies, tables = Evidence(columns, codes, ()), lru_cache(1)(partial(_linked_to_last, layout))
    linked, joint = tables(copies), log_sums(model, tables, copies)
    others = np.zeros(len(rows))  # for each copy, the sum of the earlier terms that are in `joint`
    for v, own in spans.items():
        zeros, is_possible = np.zeros_like(joint[own]), others[own] > -np.inf
        terms[v, rows[own]] = np.subtract(joint[own], others[own], out=zeros, where=is_possible)
        users = linked.get(v, 0)
        later = EVERY if users == copies.everyone else positions_of(users, len(rows))
        others[later] += terms[v].take(rows[later])


def _linked_to_last(layout: Layout, copies: Evidence) -> dict[int, RowSet]:
    """The tables that gaps link to each row's last observed cell."""
    lasts, left = {}, copies.everyone
    for v in reversed(copies.codes):
        if rows := left & ~copies.missing.get(v, 0):
            lasts[v], left = rows, left ^ rows
    return tables_reached(layout, copies, lasts, needed_tables(layout, copies))


@lru_cache(maxsize=8)
def _parents_first(layout: Layout) -> tuple[int, ...]:
    """Each time, the first variable whose parents have all been taken."""
    sorter = TopologicalSorter({family[-1]: family[:-1] for family in layout.families})
    sorter.prepare()
    order, ready = list[int](), list[int]()
    while sorter.is_active():
        for v in sorter.get_ready():
            heappush(ready, v)
        order.append(heappop(ready))
        sorter.done(order[-1])
    return tuple(order)
