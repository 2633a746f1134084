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

_NOWHERE = 2**31  # an offset past every table, for the groups that pad a step


class Tuning(NamedTuple):
    """What suits one kind of device."""

    tile: int  # rows in each step of the kernel, for data from the host
    block_rows: int  # the most rows in each call, for data from the host
    resident_rows: int  # rows in each call, for data that lies on the device
    groups_per_step: int
    copies: int  # of a panel's tables, which consecutive rows use in turn


# A CPU core works through small tiles, which stay in its cache.
CPU = Tuning(tile=2**14, block_rows=2**18, resident_rows=2**17, groups_per_step=1, copies=1)
# An accelerator wants few and large launches, and its atomic adds spread over many addresses.
ACCELERATOR = Tuning(
    tile=2**17, block_rows=2**20, resident_rows=2**22, groups_per_step=4, copies=16
)


class KernelShape(NamedTuple):
    """What a compiled kernel depends on, besides the shapes of its arrays."""

    index_type: str  # the narrowest type that can index each group's table
    groups_per_step: int
    passes: int | None  # None loops as often as each group needs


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

    steps: Any  # how many steps cover the groups in use
    tables: Any  # for each group: offset, lane mask, lane stride, passes
    axes: Any  # for each group and pass: AXES_PER_PASS columns, then their strides


@dataclass(frozen=True, eq=False)
class Panel:
    variables: tuple[int, ...]  # the columns of a block
    groups: tuple[Group, ...]
    cells: int  # the length of its tables, padded
    copies: int  # of all its tables, on top of each group's lanes; summed on the device
    program: Program
    shape: KernelShape


@lru_cache(maxsize=16)
def plan_panels(layout: Layout, group_cells: int, lanes: int, tuning: Tuning) -> tuple[Panel, ...]:
    """Cover the layout's families with tables of about `group_cells` cells at most."""
    costs = [max(math.log(size, group_cells), 1 / GROUP_WIDTH) for size in layout.sizes]
    members = list(pack(layout.families, costs, [0.0] * len(layout.families)))
    # Variables that joined last come first, where summing them out is cheapest.
    variables = [
        tuple(dict.fromkeys(v for member in group for v in layout.families[member]))[::-1]
        for group in members
    ]
    fused = Layout(tuple(variables), layout.sizes)
    lanes = lanes if tuning.copies == 1 else 1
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
        panels.append(_panel(groups, [variables[g] for g in chosen], offset, tuning))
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


def _panel(groups: list[Group], variables: list[Family], used: int, tuning: Tuning) -> Panel:
    cells = padded_size(used, PANEL_CELLS)
    copies = tuning.copies if cells == PANEL_CELLS else 1
    columns = {v: None for group in variables for v in group}
    position = {v: column for column, v in enumerate(columns)}
    tables = np.zeros((PANEL_GROUPS, 4), np.uint32)
    tables[:, 0] = _NOWHERE
    axes = np.zeros((PANEL_GROUPS, MOST_AXES, 2), np.uint32)  # padding has the stride 0
    for g, (group, names) in enumerate(zip(groups, variables, strict=True)):
        lanes = (group.lanes - 1, math.prod(group.shape)) if copies == 1 else (copies - 1, cells)
        tables[g] = group.offset, *lanes, -(-len(names) // AXES_PER_PASS)
        axes[g, :, 0] = position[names[0]]
        axes[g, : len(names)].T[:] = [position[v] for v in names], strides_of(group.shape)
    by_pass = axes.reshape(PANEL_GROUPS, -1, AXES_PER_PASS, 2).swapaxes(2, 3)
    steps = np.uint32(-(-len(groups) // tuning.groups_per_step))
    program = Program(steps, tables, by_pass.reshape(PANEL_GROUPS, -1, 2 * AXES_PER_PASS))

    narrow = max(math.prod(group.shape) for group in groups) <= 2**16
    # A loop of unknown length makes an accelerator stop and ask the host at each turn.
    passes = max(int(tables[:, 3].max()), GROUP_WIDTH // AXES_PER_PASS)
    shape = KernelShape(
        "uint16" if narrow else "uint32",
        tuning.groups_per_step,
        passes if tuning.groups_per_step > 1 else None,
    )
    return Panel(tuple(columns), tuple(groups), cells, copies, program, shape)


def padded_size(size: int, least: int) -> int:
    """Round up to a power of two, so that similar sizes share a compilation."""
    return max(least, 1 << (size - 1).bit_length())
