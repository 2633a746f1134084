"""Which tables of a Bayesian network each row needs. Table `v` is that of variable `v`."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache, reduce
from graphlib import TopologicalSorter
from operator import or_

from bncount.core.layout import Layout
from bncount.inference.evidence import Evidence, RowSet


@lru_cache(maxsize=8)
def children_of(layout: Layout) -> dict[int, list[int]]:
    """Each variable's children. A variable comes after them."""
    children: dict[int, list[int]] = {v: [] for v in range(len(layout.sizes))}
    for *parents, child in layout.families:
        for parent in parents:
            children[parent].append(child)
    return {v: children[v] for v in TopologicalSorter(children).static_order()}


def markov_blanket(layout: Layout, variables: Collection[int]) -> set[int]:
    """The other variables that share a table with any of `variables`."""
    children = children_of(layout)
    tables = (table for v in variables for table in (v, *children[v]))
    return {u for table in tables for u in layout.families[table]}.difference(variables)


def needed_tables(
    layout: Layout, evidence: Evidence, targets: Collection[int] = ()
) -> dict[int, RowSet]:
    """Leave out each table that sums to 1: nothing at or below it is observed or asked for.

    A table comes after those of its children.
    """
    below = {v: evidence.everyone ^ evidence.missing.get(v, 0) for v in evidence.codes}
    below |= dict.fromkeys(targets, evidence.everyone)
    needed = {}
    for v in children_of(layout):
        if rows := below.get(v):
            needed[v] = rows
            for parent in layout.families[v][:-1]:
                below[parent] = below.get(parent, 0) | rows
    return needed


def every_table(layout: Layout, evidence: Evidence) -> dict[int, RowSet]:
    return dict.fromkeys(range(len(layout.families)), evidence.everyone)


def tables_with_gaps(layout: Layout, evidence: Evidence) -> dict[int, RowSet]:
    """The rows in which each table has a missing variable."""
    gaps = (reduce(or_, (evidence.missing.get(v, 0) for v in own)) for own in layout.families)
    return {table: rows for table, rows in enumerate(gaps) if rows}


def linked_tables(
    layout: Layout,
    evidence: Evidence,
    targets: Collection[int],
    needed: Mapping[int, RowSet] | None = None,
) -> dict[int, RowSet]:
    """The needed tables that missing cells link to the targets. The rest cancel in a posterior.

    The nearest come first.
    """
    needed = needed or needed_tables(layout, evidence, targets)
    return tables_reached(layout, evidence, dict.fromkeys(targets, evidence.everyone), needed)


def tables_reached(
    layout: Layout, evidence: Evidence, targets: Mapping[int, RowSet], needed: Mapping[int, RowSet]
) -> dict[int, RowSet]:
    """`linked_tables`, where each target is one only in some rows."""
    children, linked = children_of(layout), dict[int, RowSet]()
    reached, grown = dict(targets), targets
    while grown:
        offers = ((table, rows) for v, rows in grown.items() for table in (v, *children[v]))
        grown = _grow(linked, offers, needed)
        offers = ((v, rows) for table, rows in grown.items() for v in layout.families[table])
        grown = _grow(reached, offers, evidence.missing)
    return linked


def _grow(
    sets: dict[int, RowSet], offers: Iterable[tuple[int, RowSet]], allowed: Mapping[int, RowSet]
) -> dict[int, RowSet]:
    """Add the rows that are offered and allowed to each set, and return them where any was new."""
    offered: dict[int, RowSet] = {}
    for key, rows in offers:
        if key in allowed:
            offered[key] = offered[key] | rows if key in offered else rows
    grown = {}
    for key, rows in offered.items():
        rows &= allowed[key]
        if key not in sets:
            if rows:
                sets[key] = grown[key] = rows
        elif (after := sets[key] | rows) != sets[key]:
            sets[key], grown[key] = after, rows
    return grown
