"""A plan with its index arithmetic done, to be run again and again on other tables.

Every number has an address in one vector: the tables' cells, then each node's result. Running
the plan's gathers on addresses, in place of numbers, shows what each product reads. Entries that
read the same addresses are computed once, however their rows differ elsewhere.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bncount.inference.factors import Entries, Factor
from bncount.inference.nodes import (
    FIRST_CELL,
    ONE,
    Dense,
    Draft,
    Link,
    Node,
    dense,
    draft,
    levels_of,
)
from bncount.inference.plan import EVERY, Plan
from bncount.inference.schedule import Earlier, run_steps

LONG_ROWS = 2**16  # fewer would not repay the import of SciPy's sparse matrices

# A sparse node has an index for each setting, where a dense one shares it. So the more factors its
# cells have in all, the fewer settings it may have.
_SPARSE_LIMITS = (2**13, math.inf), (2**20, 32), (2**22, 8)
_JOINED_ENTRIES = 2**14  # with fewer, joining small factors costs more than it saves


class Circuit(NamedTuple):
    levels: list[list[Node]]  # each reads only the tables and the results of earlier levels
    size: int  # of the vector
    is_long: bool  # then it may have sparse nodes, and the threads share its sweeps

    @property
    def nodes(self) -> list[Node]:
        return [node for level in self.levels for node in level]

    @property
    def cells(self) -> int:
        """Of all the products."""
        return sum(math.prod(node.shape) for node in self.nodes)

    @property
    def nbytes(self) -> int:
        return sum(node.nbytes for node in self.nodes)


class Roots(NamedTuple):
    """A row's sum-product is the product of the numbers at some of these addresses."""

    addresses: np.ndarray
    rows: np.ndarray  # how many have each, or their weight; never 0


class _Output(NamedTuple):
    """A table or a step's result. The addresses of its numbers are `addresses[numbers]`.

    Threads claim addresses in any order. So that this cannot change the rounding, entries are
    compared and sorted by `numbers`, which do not depend on it.
    """

    numbers: np.ndarray
    addresses: np.ndarray
    depth: int


def wire(plan: Plan, weights: np.ndarray | None) -> tuple[Circuit, Roots]:
    # Each step finds its own roots, which leaves only tables to the last.
    *steps, last = plan.steps
    if tables := [o for o in last.operands if o.source < len(plan.layout.families)]:
        steps.append(replace(last, operands=tables))
    wiring = _Wiring(plan, weights)
    if steps:
        run_steps(plan._replace(steps=steps), wiring.run, _joined)
    spans = [wiring.spans[key] for key in sorted(wiring.spans)]
    levels = levels_of([product for span in spans for product in span.products])
    none = Roots(np.zeros(0, np.intp), np.zeros(0))
    roots = zip(none, *(roots for span in spans for roots in span.roots), strict=True)
    return Circuit(levels, wiring.size, wiring.is_long), Roots(*map(np.concatenate, roots))


class _Span(NamedTuple):
    """What some of a step's rows add to the circuit."""

    products: list[tuple[int, Dense | Draft]]  # with their depths
    roots: list[Roots]


class _Wiring:
    def __init__(self, plan: Plan, weights: np.ndarray | None) -> None:
        self._plan, self._weights, self._lock = plan, weights, threading.Lock()
        self.is_long = plan.evidence.length >= LONG_ROWS
        self.size = FIRST_CELL + plan.layout.offsets[-1]
        self.spans: dict[tuple[tuple[int, ...], int], _Span] = {}

    def run(self, entries: Entries, earlier: Earlier[_Output]) -> _Output:
        step = entries.step
        span = self.spans[step.axes, entries.span.start] = _Span([], [])
        links = self._links(entries, earlier)
        if not step.axes:
            span.roots.extend(self._roots(link, entries, EVERY) for link in links)
            return _output(np.zeros(0, np.intp), 0)
        link = self._add(span, links, step.shape, sums=True)
        if len(step.axes) == 1:  # the rows with nothing else free end here
            span.roots.append(self._roots(link, entries, entries.lone))
        output = _output(link.columns, link.depth)
        return output._replace(numbers=output.numbers.take(link.ids, axis=-1))

    def _links(self, entries: Entries, earlier: Earlier[_Output]) -> list[Link]:
        layout, links = self._plan.layout, []
        for operand in entries.step.operands:
            if is_table := (source := operand.source) < len(layout.families):
                cells = FIRST_CELL + np.arange(*layout.offsets[source : source + 2])
                output = _output(cells.reshape(layout.shapes[source]), 0)
                factor = entries.of_table(output.numbers, layout.families[source], operand)
            else:
                output, runs = earlier(source)
                factor = entries.of_result(output.numbers, runs, operand)
            if factor.chosen is EVERY or len(factor.chosen):
                links.append(_link(factor, entries.count, output, is_table))
        return links

    def _roots(self, link: Link, entries: Entries, chosen: slice | np.ndarray) -> Roots:
        weights = None if self._weights is None else self._weights[entries.rows(chosen)]
        totals = np.bincount(link.ids[chosen], weights).astype(np.float64, copy=False)
        used = np.flatnonzero(totals != 0)
        return Roots(link.columns.take(used), totals.take(used))

    def _add(self, span: _Span, links: list[Link], shape: tuple[int, ...], sums: bool) -> Link:
        """Add the product of `links`, and return the link to its result."""
        firsts, ids = _distinct_entries(links)
        links = [link._replace(ids=link.ids.take(firsts)) for link in links]
        count = len(firsts)
        if sums and (count >= _JOINED_ENTRIES or not self._is_sparse(links, shape)):
            links = [
                self._add(span, run, run[0].columns.shape[:-1], sums=False) if run[1:] else run[0]
                for run in _small_runs(links, count // 4)
            ]
        form = draft if self._is_sparse(links, shape) else dense
        kept, depth = (*shape[sums:], count), 1 + max(link.depth for link in links)
        with self._lock:
            result = slice(self.size, self.size + math.prod(kept))
            self.size = result.stop
        span.products.append((depth, form(links, shape, sums, result)))
        return Link(np.arange(result.start, result.stop).reshape(kept), ids, depth)

    def _is_sparse(self, links: list[Link], shape: tuple[int, ...]) -> bool:
        if not self.is_long:
            return False
        settings, count = math.prod(shape), len(links[0].ids)
        # Few entries have a padded link, so those count for little.
        factors = settings * count * sum(1 / 4 if link.is_padded else 1 for link in links)
        return any(
            factors <= most_factors and settings <= most_settings
            for most_factors, most_settings in _SPARSE_LIMITS
        )


def _output(addresses: np.ndarray, depth: int) -> _Output:
    numbers = np.arange(FIRST_CELL, FIRST_CELL + addresses.size, dtype=np.int32)
    lookup = np.concatenate([np.arange(FIRST_CELL), addresses.ravel()])
    return _Output(numbers.reshape(addresses.shape), lookup, depth)


def _joined(parts: list[_Output]) -> _Output:
    shifts = accumulate((len(part.addresses) for part in parts), initial=0)
    numbers = [part.numbers + shift for part, shift in zip(parts, shifts, strict=False)]
    addresses = np.concatenate([part.addresses for part in parts])
    return _Output(np.concatenate(numbers, axis=-1), addresses, max(part.depth for part in parts))


def _link(factor: Factor, count: int, output: _Output, is_table: bool) -> Link:
    columns, ids, chosen = factor
    if ids is not None and (not is_table or len(ids) < columns.shape[-1]):
        columns, ids = columns.take(ids, axis=-1), None
    if ids is None and columns.shape[-1] == 1:
        ids = np.zeros(1, np.uint8)
    elif ids is None:  # a column's first number settles the others
        firsts, ids = _distinct(columns[(0,) * (columns.ndim - 1)], len(output.addresses))
        columns = columns.take(firsts, axis=-1)
    columns = output.addresses.take(columns)
    if chosen is EVERY:
        return Link(columns, ids if len(ids) == count else ids.repeat(count), output.depth)
    padded = np.zeros(count, np.min_scalar_type(columns.shape[-1]))
    padded[chosen] = ids + 1
    ones = np.full_like(columns[..., :1], ONE)
    return Link(np.concatenate([ones, columns], axis=-1), padded, output.depth)


def _small_runs(links: Sequence[Link], most: int) -> list[list[Link]]:
    """Join small factors, as counting does, since a gather costs the same whatever the table."""
    runs: list[list[Link]] = []
    last: dict[tuple[int, ...], list[Link]] = {}
    room: dict[tuple[int, ...], int] = defaultdict(int)
    for link in sorted(links, key=lambda link: link.columns.shape[-1]):
        axes, width = link.columns.shape[:-1], link.columns.shape[-1]
        if width > room[axes]:
            last[axes], room[axes] = [], most
            runs.append(last[axes])
        last[axes].append(link)
        room[axes] //= width
    return runs


def _distinct_entries(links: Sequence[Link]) -> tuple[np.ndarray, np.ndarray]:
    count = len(links[0].ids)
    keys, bound = np.zeros(count, np.int64), 1
    for columns, ids, _ in links:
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
    marked = np.left_shift(keys, bits, dtype=np.int64) | positions
    marked.sort()
    order, marked = marked & ((1 << bits) - 1), marked >> bits
    is_first = np.append(True, marked[1:] != marked[:-1])
    ranks = np.empty(count, np.min_scalar_type(count))
    ranks[order] = np.cumsum(is_first, dtype=ranks.dtype) - 1
    return order[is_first], ranks
