"""Decides which families are counted together.

A scatter costs about the same whatever the table, so families are fused into *groups*: one
joint table is counted, and each family is summed out of it afterwards. Groups that share
columns form a *panel*, the work of one kernel call. Panels have fixed capacities, so one
compiled kernel serves networks of every size.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bncount.core.layout import Family, Layout, strides_of
from bncount.kernels.cover import pack

AXES_PER_PASS = 4
MOST_AXES = 52  # NumPy's einsum has this many subscripts
GROUP_WIDTH = 16
PANEL_COLUMNS = 64
PANEL_GROUPS = 64
PANEL_CELLS = 2**19


class Member(NamedTuple):
    """How to get one family from its group's table, after the members before it."""

    family: int
    variables: Family
    peeled: int  # leading axes that no member needs from here on
    axes: tuple[int, ...]  # the family's axes among those that remain


class Group(NamedTuple):
    offset: int
    lanes: int  # copies of the table, which consecutive rows use in turn
    shape: tuple[int, ...]
    members: tuple[Member, ...]


class Program(NamedTuple):
    """A panel as the kernel reads it: uint32 arrays whose shapes never change."""

    groups: Any  # how many of the rows below are in use
    tables: Any  # for each group: offset, lane mask, lane stride, passes
    axes: Any  # for each group and pass: AXES_PER_PASS columns, then their strides


@dataclass(frozen=True, eq=False)
class Panel:
    variables: tuple[int, ...]  # the columns of a block
    groups: tuple[Group, ...]
    cells: int  # the length of the totals, padded
    program: Program
    index_type: str  # the narrowest type that can index each group's table


@lru_cache(maxsize=16)
def plan_panels(layout: Layout, group_cells: int, lanes: int) -> tuple[Panel, ...]:
    """Cover the layout's families with tables of about `group_cells` cells at most."""
    costs = [max(math.log(size, group_cells), 1 / GROUP_WIDTH) for size in layout.sizes]
    members = list(pack(layout.families, costs, [0.0] * len(layout.families)))
    # Variables that joined last come first, where summing them out is cheapest.
    variables = [
        tuple(dict.fromkeys(v for member in group for v in layout.families[member]))[::-1]
        for group in members
    ]
    fused = Layout(tuple(variables), layout.sizes)
    copies = [lanes if cells * lanes <= PANEL_CELLS // 4 else 1 for cells in fused.cells]
    loads = [
        max(cells * count / PANEL_CELLS, 1 / PANEL_GROUPS)
        for cells, count in zip(fused.cells, copies, strict=True)
    ]
    panels = []
    for chosen in pack(variables, [1 / PANEL_COLUMNS] * len(layout.sizes), loads):
        groups, offset = [], 0
        for g in chosen:
            steps = _members(layout, variables[g], members[g])
            groups.append(Group(offset, copies[g], fused.shapes[g], steps))
            offset += copies[g] * fused.cells[g]
        panels.append(_panel(groups, [variables[g] for g in chosen], offset))
    return tuple(panels)


def _members(layout: Layout, variables: Family, joined: list[int]) -> tuple[Member, ...]:
    needed, members = len(variables), []
    starts = []
    for family in joined:
        needed = min(needed, *map(variables.index, layout.families[family]))
        starts.append(needed)
    done = 0
    for family, start in zip(reversed(joined), reversed(starts), strict=True):
        axes = tuple(variables.index(v) - start for v in layout.families[family])
        members.append(Member(family, layout.families[family], start - done, axes))
        done = start
    return tuple(members)


def _panel(groups: list[Group], variables: list[Family], cells: int) -> Panel:
    columns = {v: None for group in variables for v in group}
    position = {v: column for column, v in enumerate(columns)}
    tables = np.zeros((PANEL_GROUPS, 4), np.uint32)
    axes = np.zeros((PANEL_GROUPS, MOST_AXES, 2), np.uint32)  # padding has the stride 0
    for g, (group, names) in enumerate(zip(groups, variables, strict=True)):
        passes = -(-len(names) // AXES_PER_PASS)
        tables[g] = group.offset, group.lanes - 1, math.prod(group.shape), passes
        axes[g, :, 0] = position[names[0]]
        axes[g, : len(names)].T[:] = [position[v] for v in names], strides_of(group.shape)
    by_pass = axes.reshape(PANEL_GROUPS, -1, AXES_PER_PASS, 2).swapaxes(2, 3)
    program = Program(
        np.uint32(len(groups)), tables, by_pass.reshape(PANEL_GROUPS, -1, 2 * AXES_PER_PASS)
    )
    index_type = "uint16" if tables[:, 2].max() <= 2**16 else "uint32"
    return Panel(
        tuple(columns), tuple(groups), padded_size(cells, PANEL_CELLS), program, index_type
    )


def padded_size(size: int, least: int) -> int:
    """Round up to a power of two, so that similar sizes share a compilation."""
    return max(least, 1 << (size - 1).bit_length())
