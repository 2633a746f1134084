"""Sums the families out of their groups' tables, in few NumPy calls.

A large group is first cut down to *parts*: small tables that hold several families each. Then one
call sums the families of all parts and all small groups, as runs of reordered cells.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bncount.core.layout import Family
from bncount.kernels.plan import Group, Member, Panel, once_per_panel

SMALL_TABLE = 512  # cells, below which a NumPy call costs more than its work


class _Part(NamedTuple):
    """A table to take from a large group, after the parts before it."""

    members: list[Member]
    source_shape: tuple[int, ...]  # of the group's last axes, which are all that is still needed
    axes: list[int]  # among those
    shape: tuple[int, ...]
    place: slice | None  # among the small tables; None for a family that is large itself


class _Steps(NamedTuple):
    small_groups: int  # their cells, which come first among the small tables
    small_cells: int
    large: list[tuple[slice, list[_Part]]]
    order: np.ndarray
    starts: np.ndarray
    results: list[tuple[Member, slice, tuple[int, ...]]]


@np.errstate(over="ignore")  # Counts refuses an infinite sum
def family_tables(panel: Panel, cells: np.ndarray) -> list[tuple[Member, np.ndarray]]:
    """Return new int64 or float64 tables."""
    steps, tables = _steps(panel), []
    wide = np.float64 if cells.dtype.kind == "f" else np.int64
    small = np.empty(steps.small_cells, cells.dtype)
    small[: steps.small_groups] = cells[: steps.small_groups]
    for extent, parts in steps.large:
        table = cells[extent]
        for members, source_shape, axes, shape, place in parts:
            table = table.reshape(-1, *source_shape)
            table = np.add.reduce(table, 0, table.dtype) if len(table) > 1 else table[0]
            if place:
                np.einsum(table, range(table.ndim), axes, out=small[place].reshape(shape))
            else:
                family = np.einsum(table, range(table.ndim), axes)
                tables.append((members[0], family.astype(wide, order="C")))
    sums = np.add.reduceat(small.take(steps.order), steps.starts, dtype=wide)
    return tables + [(member, sums[place].reshape(shape)) for member, place, shape in steps.results]


@once_per_panel
def _steps(panel: Panel) -> _Steps:
    small = [group for group in panel.groups if math.prod(group.shape) <= SMALL_TABLE]
    sources = [(g.extent, g.variables, g.shape, g.members) for g in small]
    small_groups = used = small[-1].extent.stop if small else 0
    large: list[tuple[slice, list[_Part]]] = []
    for group in panel.groups[len(small) :]:
        large.append((group.extent, []))
        for members, variables, peeled in _runs(group):
            axes = [group.variables.index(v) - peeled for v in variables]
            shape = tuple(group.shape[peeled + axis] for axis in axes)
            place = None
            if math.prod(shape) <= SMALL_TABLE:
                place = slice(used, used := used + math.prod(shape))
                sources.append((place, variables, shape, tuple(members)))
            large[-1][1].append(_Part(members, group.shape[peeled:], axes, shape, place))

    orders, lengths, sizes, results, done = [np.zeros(0, np.intp)], [], [], [], 0
    for place, variables, shape, inside in sources:
        positions = np.arange(place.start, place.stop).reshape(shape)
        for member in inside:
            kept = [variables.index(v) for v in member.variables]
            moved = positions.transpose(kept + [a for a in range(len(shape)) if a not in kept])
            size = math.prod(moved.shape[: len(kept)])
            results.append((member, slice(done, done := done + size), moved.shape[: len(kept)]))
            orders.append(moved.ravel())
            lengths.append(positions.size // size)
            sizes.append(size)
    runs = np.repeat(np.array(lengths, np.intp), sizes)
    return _Steps(
        small_groups, used, large, np.concatenate(orders), np.cumsum(runs) - runs, results
    )


def _runs(group: Group) -> Iterator[tuple[list[Member], Family, int]]:
    """Consecutive members that fit a small table, its variables, and the axes peeled before it.

    Members share variables, so `runs_within` cannot add their costs up. With a part for each
    member, a count of a million rows would hand the GIL over about 15% more often.
    """
    size = dict(zip(group.variables, group.shape, strict=True))
    members: list[Member] = []
    variables: Family = ()
    peeled = start = 0
    for member in group.members:
        peeled += member.peeled
        joined = tuple(v for v in group.variables if v in variables or v in member.variables)
        if members and math.prod(map(size.__getitem__, joined)) <= SMALL_TABLE:
            members.append(member)
            variables = joined
            continue
        if members:
            yield members, variables, start
        members, variables, start = [member], member.variables, peeled
    yield members, variables, start
