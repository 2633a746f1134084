"""Scores a target in complete rows, each under the model of its own fold.

A prediction for each fold would first have to sort the rows into folds, which takes longer than all
of this. Here the fold is one more axis of each table, so the rows stay where they are.
"""

from collections.abc import Iterator
from functools import reduce
from operator import iadd, imul
from typing import NamedTuple

import numpy as np

from bncount.core.layout import Family, Layout
from bncount.core.memory import slices_of
from bncount.core.parallel import parallel_map
from bncount.data.coding.coded import unsigned
from bncount.inference.contraction import log
from bncount.passes.folds import Dealt

_FUSED_CELLS = 2**15
_BLOCK_CELLS = 2**17  # rows x states of the target
_LEAST_PRODUCT = 1e-250  # for less, underflow may have cost digits, and logarithms are used


class _Factor(NamedTuple):
    columns: list[int]  # the lines of the codes that pick a setting
    table: np.ndarray  # (folds, settings, states of the target)


def target_totals(layout: Layout, cells: np.ndarray, joint: Family, rows: Dealt) -> np.ndarray:
    """For each fold, the log-likelihood of the last variable of `joint`, given the others.

    `cells` has each fold's probabilities, and `rows` a line of codes for each variable of `joint`.
    """
    sizes, folds = [layout.sizes[v] for v in joint], len(cells)
    factors, codes = list(_factors(layout, cells, joint)), unsigned(rows.codes)
    fused = _fused(factors)

    def gathered(factor: _Factor, chosen: slice | np.ndarray) -> np.ndarray:
        index = rows.folds[chosen].astype(np.min_scalar_type(factor.table.size))
        for column in factor.columns:
            index *= sizes[column]
            index += codes[column, chosen]
        return factor.table.reshape(-1, sizes[-1]).take(index, axis=0)

    def of_block(block: slice) -> np.ndarray:
        product = reduce(imul, (gathered(factor, block) for factor in fused))
        own = product.take(np.arange(0, product.size, sizes[-1]) + codes[-1, block])
        found = log(own / np.maximum(np.einsum("ij->i", product), _LEAST_PRODUCT))
        if len(unsure := np.flatnonzero(own < _LEAST_PRODUCT)):
            found[unsure] = by_logs(block.start + unsure)
        if rows.weights is not None:
            found *= rows.weights[block]
        return np.bincount(rows.folds[block], found, folds)

    def by_logs(chosen: np.ndarray) -> np.ndarray:
        sums = reduce(iadd, (log(gathered(factor, chosen)) for factor in factors))
        own = sums[np.arange(len(chosen)), codes[-1, chosen]]
        return own - np.where(own > -np.inf, np.logaddexp.reduce(sums, axis=1), 0)

    blocks = slices_of(len(rows.folds), max(_BLOCK_CELLS // sizes[-1], 1))
    return sum(parallel_map(of_block, blocks), np.zeros(folds))


def _factors(layout: Layout, cells: np.ndarray, joint: Family) -> Iterator[_Factor]:
    """The tables that hold the target."""
    target, column_of = joint[-1], {v: column for column, v in enumerate(joint)}
    for v, family in enumerate(layout.families):
        if target in family:
            table = cells[:, layout.offsets[v] : layout.offsets[v + 1]]
            table, axis = table.reshape(-1, *layout.shapes[v]), 1 + family.index(target)
            if v != target:  # each setting's greatest cell becomes 1, so products seldom underflow
                table = table / np.maximum(table.max(axis, keepdims=True), _LEAST_PRODUCT)
            table = np.ascontiguousarray(np.moveaxis(table, axis, -1))
            table = table.reshape(len(cells), -1, layout.sizes[target])
            yield _Factor([column_of[u] for u in family if u != target], table)


def _fused(factors: list[_Factor]) -> list[_Factor]:
    """Join small tables, since each costs a gather."""
    fused = factors[:1]
    for columns, table in factors[1:]:
        if fused[-1].table.size * table.shape[1] <= _FUSED_CELLS:
            last, (folds, _, states) = fused.pop(), table.shape
            columns = last.columns + columns
            table = (last.table[:, :, None] * table[:, None]).reshape(folds, -1, states)
        fused.append(_Factor(columns, table))
    return fused
