"""A plan with its index arithmetic done, to be run again and again on other tables.

Every number has an address in one vector: the tables' cells, then each node's result. Running
the plan's gathers on addresses, in place of numbers, shows what each product reads. Entries that
read the same addresses are computed once, however their rows differ elsewhere.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bncount.inference.factors import Entries, Factor, Runs
from bncount.inference.plan import EVERY, Plan

ONE = 1  # the address of the number 1, since that is what `Entries` pads a table with
FIRST_CELL = 2

_MANY_ENTRIES = 2**11  # enough to repay a NumPy call for each setting of a node's axes


class Node(NamedTuple):
    """A product of the shape `shape`, whose factors hold addresses."""

    factors: list[Factor]
    shape: tuple[int, ...]
    sums: bool  # whether the first axis is summed out
    result: slice


class Circuit(NamedTuple):
    nodes: list[Node]
    size: int  # of the vector

    @property
    def cells(self) -> int:
        """Of all the products."""
        return sum(math.prod(node.shape) for node in self.nodes)

    @property
    def nbytes(self) -> int:
        parts = (part for node in self.nodes for factor in node.factors for part in factor)
        return sum(getattr(part, "nbytes", 0) + 128 for part in parts)


class Roots(NamedTuple):
    """A row's sum-product is the product of the numbers at its addresses."""

    addresses: np.ndarray
    rows: np.ndarray


class _Link(NamedTuple):
    """Entry `i` reads the addresses `columns[..., ids[i]]`. The columns are all different."""

    columns: np.ndarray
    ids: np.ndarray


def wire(plan: Plan) -> tuple[Circuit, Roots]:
    layout, wiring = plan.layout, _Wiring(FIRST_CELL + plan.layout.offsets[-1])
    results: dict[int, tuple[np.ndarray, Runs]] = {}

    def factors(entries: Entries) -> Iterator[Factor]:
        for source, rows, is_last in entries.runs.step.operands:
            if source in results:
                yield entries.of_result(*results[source], rows)
                if is_last:
                    del results[source]
            else:
                addresses = FIRST_CELL + np.arange(*layout.offsets[source : source + 2])
                table = addresses.reshape(layout.shapes[source])
                yield entries.of_table(table, layout.families[source], rows)

    for source, step in enumerate(plan.steps[:-1], len(layout.families)):
        entries = Entries(step, plan)
        links = [_link(factor, entries.count) for factor in factors(entries)]
        columns, ids = wiring.add(links, step.shape, sums=True)
        results[source] = columns.take(ids, axis=-1), entries.runs

    everyone = np.arange(plan.evidence.length)
    addresses, rows = [everyone[:0]], [everyone[:0]]
    for array, places, chosen in factors(Entries(plan.steps[-1], plan)):
        rows.append(everyone[chosen])
        addresses.append(np.broadcast_to(array if places is None else array[places], len(rows[-1])))
    roots = Roots(np.concatenate(addresses), np.concatenate(rows))
    return Circuit(wiring.nodes, wiring.size), roots


class _Wiring:
    def __init__(self, size: int) -> None:
        self.nodes: list[Node] = []
        self.size = size

    def add(self, links: list[_Link], shape: tuple[int, ...], sums: bool) -> _Link:
        """Add the node that multiplies `links`, and return the link to its result."""
        firsts, ids = _distinct_entries(links)
        links = [_Link(columns, places.take(firsts)) for columns, places in links]
        if sums:
            links = [
                self.add(run, run[0].columns.shape[:-1], sums=False) if run[1:] else run[0]
                for run in _small_runs(links, len(firsts) // 4)
            ]
        kept = (*shape[sums:], len(firsts))
        start, self.size = self.size, self.size + math.prod(kept)
        factors = sorted(map(_factor, links), key=lambda factor: factor.chosen is not EVERY)
        self.nodes.append(Node(factors, (*shape, len(firsts)), sums, slice(start, self.size)))
        return _Link(np.arange(start, self.size).reshape(kept), ids)


def _link(factor: Factor, count: int) -> _Link:
    array, places, chosen = factor
    if count == 1:
        return _Link(array if places is None else array[..., places], np.zeros(1, np.uint8))
    # A column's first address settles the others.
    heads = array[(0,) * (array.ndim - 1)]
    if places is not None and len(places) < len(heads):
        array, heads, places = array.take(places, axis=-1), heads.take(places), None
    keys = np.maximum(heads - heads.min(where=heads > ONE, initial=heads.max()) + 1, 0)
    firsts, ids = _distinct(keys, int(keys.max()) + 1)
    columns, ids = array.take(firsts, axis=-1), ids if places is None else ids.take(places)
    if chosen is EVERY:
        return _Link(columns, np.broadcast_to(ids, count))
    padded = np.zeros(count, np.min_scalar_type(len(firsts)))
    padded[chosen] = ids + 1
    return _Link(np.concatenate([np.full_like(columns[..., :1], ONE), columns], axis=-1), padded)


def _small_runs(links: Sequence[_Link], most: int) -> list[list[_Link]]:
    """Join small factors, as counting does, since a gather costs the same whatever the table."""
    runs: list[list[_Link]] = []
    last: dict[tuple[int, ...], list[_Link]] = {}
    room: dict[tuple[int, ...], int] = defaultdict(int)
    for link in sorted(links, key=lambda link: link.columns.shape[-1]):
        axes, width = link.columns.shape[:-1], link.columns.shape[-1]
        if width > room[axes]:
            last[axes], room[axes] = [], most
            runs.append(last[axes])
        last[axes].append(link)
        room[axes] //= width
    return runs


def _factor(link: _Link) -> Factor:
    """The cheapest way to read a link."""
    columns, ids = link
    width = columns.shape[-1]
    if width == 1:
        return Factor(columns, None, EVERY)
    if len(ids) >= _MANY_ENTRIES:
        if columns.flat[0] == ONE and 4 * np.count_nonzero(ids) < len(ids):
            chosen = np.flatnonzero(ids)
            return Factor(columns.take(ids[chosen], axis=-1), None, chosen)
        if 4 * width < len(ids) and columns.size > width:
            return Factor(columns, ids.astype(np.intp), EVERY)
    return Factor(columns.take(ids, axis=-1), None, EVERY)


def _distinct_entries(links: Sequence[_Link]) -> tuple[np.ndarray, np.ndarray]:
    count = len(links[0].ids)
    keys, bound = np.zeros(count, np.int64), 1
    for columns, ids in links:
        width = columns.shape[-1]
        if bound * width << count.bit_length() >= 2**63:
            firsts, ranks = _distinct(keys, bound)
            keys, bound = ranks.astype(np.int64), len(firsts)
        if width > 1:
            keys *= width
            keys += ids
            bound *= width
    return _distinct(keys, bound)


def _distinct(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """A position of each distinct key, in the keys' order, and the rank of each key.

    `np.unique` gives the same, several times more slowly.
    """
    count, bits = len(keys), len(keys).bit_length()
    positions = np.arange(count)
    if bound <= 8 * count + 1024:
        seen = np.zeros(bound, bool)
        seen[keys] = True
        found = np.flatnonzero(seen)
        lookup = np.empty(bound, np.min_scalar_type(len(found)))
        lookup[found] = positions[: len(found)]
        ranks, firsts = lookup.take(keys), np.empty_like(found)
        firsts[ranks] = positions
        return firsts, ranks
    if bound << bits >= 2**63:
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    marked = keys << bits | positions
    marked.sort()
    order, marked = marked & ((1 << bits) - 1), marked >> bits
    is_first = np.append(True, marked[1:] != marked[:-1])
    ranks = np.empty(count, np.min_scalar_type(count))
    ranks[order] = np.cumsum(is_first, dtype=ranks.dtype) - 1
    return order[is_first], ranks
