"""Decides which nodes are drawn together, and in what order.

A draw costs about the same whatever the number of states, so nodes are fused into *broods*: one
draw picks the states of all its members, given the parents outside it. That makes sampling two to
three times as fast. `cover.pack` cannot form broods, since a brood must come after its parents.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Family, Layout, strides_of
from bncount.kernels.plan import GROUP_WIDTH
from bncount.kernels.program import axes_by_pass

_CANDIDATES = 8  # of the nodes that are ready, to keep the cost linear


class Brood(NamedTuple):
    parents: Family
    members: Family


class Ancestry(NamedTuple):
    """Broods as uint32 arrays. A draw packs its members' codes into bits, the last lowest."""

    broods: Any  # how many
    tables: Any  # for each brood: offset, length of a row, first member, last member + 1
    members: Any  # for each: column, shift, mask
    axes: Any  # each brood's parents, as in a Program
    passes: Any


def code_bits(size: int) -> int:
    return (size - 1).bit_length()


@lru_cache(maxsize=8)
def broods_of(layout: Layout, most_cells: int) -> tuple[Brood, ...]:
    """Broods, parents first, whose tables have `most_cells` at most or only one member."""
    broods = []
    sorter = TopologicalSorter({family[-1]: family[:-1] for family in layout.families})
    sorter.prepare()
    ready = list(sorter.get_ready())
    parents: list[int] = []
    members: list[int] = []
    cells = 1

    def new_parents(node: int) -> list[int]:
        return [v for v in layout.families[node][:-1] if v not in members and v not in parents]

    def growth(node: int) -> int:
        return math.prod(layout.sizes[v] for v in new_parents(node)) << code_bits(
            layout.sizes[node]
        )

    while ready:
        node = min(ready[: -_CANDIDATES - 1 : -1], key=growth) if members else ready[-1]
        width = len(parents) + len(members) + len(new_parents(node))
        if members and (cells * growth(node) > most_cells or width >= GROUP_WIDTH):
            broods.append(Brood(tuple(parents), tuple(members)))
            parents, members, cells = [], [], 1
            continue
        cells *= growth(node)
        parents += new_parents(node)
        members.append(node)
        ready.remove(node)
        sorter.done(node)
        ready += sorter.get_ready()
    return *broods, Brood(tuple(parents), tuple(members))


def ancestry_of(
    broods: Sequence[Brood],
    sizes: Sequence[int],
    rows: Sequence[tuple[int, int]],
    length: int,
) -> Ancestry:
    """`rows` gives each table's offset and the length of its rows. Arrays have `length` items."""
    tables, terms = [], []
    members: list[tuple[int, int, int]] = []
    for brood, (offset, row) in zip(broods, rows, strict=True):
        tables.append((offset, row, len(members), len(members) + len(brood.members)))
        shift = 0
        for v in reversed(brood.members):
            members.append((v, shift, (1 << code_bits(sizes[v])) - 1))
            shift += code_bits(sizes[v])
        terms.append((brood.parents, strides_of([*(sizes[v] for v in brood.parents), row])[:-1]))
    return Ancestry(
        np.uint32(len(broods)),
        np.resize(np.array(tables, np.uint32), (length, 4)),
        np.resize(np.array(members, np.uint32), (length, 3)),
        *axes_by_pass(terms, length),
    )
