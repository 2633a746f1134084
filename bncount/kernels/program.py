"""A panel as arrays of fixed shape, so that one compiled kernel serves every network."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bncount.core.layout import strides_of
from bncount.core.limits import MOST_AXES
from bncount.core.packing import runs_within
from bncount.kernels.plan import GROUP_WIDTH, PAGE_CELLS, PANEL_GROUPS, Panel, once_per_panel

AXES_PER_PASS = 4
NOWHERE = 2**31  # an offset past every table, for the groups that pad a step


class Program(NamedTuple):
    steps: Any  # how many steps cover the groups in use
    offsets: Any  # for each group
    axes: Any  # for each group and pass: AXES_PER_PASS columns, then their strides
    passes: Any  # for each group
    pages: Any  # for each page: its first cell, its first step, and the step after its last
    page_count: Any


class KernelShape(NamedTuple):
    """What a compiled kernel depends on, besides the shapes of its arrays."""

    index_type: str  # the narrowest type that can index each group's table
    page_cells: int  # the part of the totals that one scatter can reach
    lanes: int
    copies: int
    groups_per_step: int
    passes: int | None  # None loops as often as each group needs


def program_on(panel: Panel, device: Any) -> tuple[Program, KernelShape]:
    """Call it with `device` as the default. A NumPy program would be sent for every block."""
    placed = _placed(panel)
    if device not in placed:
        program, shape = _program_of(panel)
        placed[device] = jax.device_put(program), shape
    return placed[device]


@once_per_panel
def _placed(panel: Panel) -> dict[Any, tuple[Program, KernelShape]]:
    return {}


def _program_of(panel: Panel) -> tuple[Program, KernelShape]:
    groups, lanes, width = panel.groups, panel.lanes, panel.tuning.groups_per_step
    position = {v: column for column, v in enumerate(panel.variables)}
    terms = [
        ([position[v] for v in group.variables], strides_of((*group.shape, lanes))[:-1])
        for group in groups
    ]
    axes, passes = axes_by_pass(terms, PANEL_GROUPS)
    offsets = np.full(PANEL_GROUPS, NOWHERE, np.uint32)
    offsets[: len(groups)] = [group.offset for group in groups]
    steps = -(-len(groups) // width)

    narrow = math.prod(groups[-1].shape) <= PAGE_CELLS
    if narrow and width == panel.copies == 1:
        page_cells = PAGE_CELLS // lanes
        pages = _pages(panel, page_cells)
    else:
        page_cells, pages = panel.copies * panel.cells, [[0, 0, steps]]
    padded = np.array(pages + [[0, 0, 0]] * (PANEL_GROUPS - len(pages)), np.uint32)
    # A loop of unknown length makes an accelerator stop and ask the host at each turn.
    fixed = max(int(passes.max()), GROUP_WIDTH // AXES_PER_PASS) if width > 1 else None
    return (
        Program(np.uint32(steps), offsets, axes, passes, padded, np.uint32(len(pages))),
        KernelShape(
            "uint16" if narrow else "uint32", page_cells, lanes, panel.copies, width, fixed
        ),
    )


def _pages(panel: Panel, page_cells: int) -> list[list[int]]:
    """Each page's first cell, first group and end of groups. The last may start early, to fit."""
    groups, last_start = panel.groups, panel.cells - page_cells
    runs = runs_within([math.prod(group.shape) for group in groups], page_cells)
    return [[min(groups[run.start].offset, last_start), run.start, run.stop] for run in runs]


def axes_by_pass(
    tables: Sequence[tuple[Sequence[int], Sequence[int]]], length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pad each table's columns and strides into passes, and count those that it needs."""
    longest = max(MOST_AXES, *(len(columns) for columns, _ in tables))
    axes = np.zeros((length, 2, longest + -longest % AXES_PER_PASS), np.uint32)
    passes = np.zeros(length, np.uint32)
    for position, (columns, strides) in enumerate(tables):
        axes[position, 0] = columns[0] if columns else 0  # padding, with the stride 0
        axes[position, :, : len(columns)] = columns, strides
        passes[position] = -(-len(columns) // AXES_PER_PASS)
    by_pass = axes.reshape(length, 2, -1, AXES_PER_PASS).swapaxes(1, 2)
    return by_pass.reshape(length, -1, 2 * AXES_PER_PASS), passes
