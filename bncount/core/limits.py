"""Refuses tables that are too large, before they are allocated."""

import math
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.graph import Graph, structure_of
from bncount.core.layout import shared_layout

MAX_CELLS = 2**28
MOST_AXES = 52  # NumPy's einsum has this many subscripts
MOST_PARENTS = MOST_AXES - 2
_INDEXABLE_CELLS = 2**30
_CELL_BYTES = 16  # a count and a probability
_SURE_BYTES = 2**26  # so little is not worth reading the limits for


def check_table_sizes(graph: Graph, sizes: tuple[int, ...], max_cells: int) -> None:
    layout = shared_layout(structure_of(graph).families, sizes)
    cells = max(layout.cells)
    if cells > min(max_cells, _INDEXABLE_CELLS):
        position = layout.cells.index(cells)
        shape = layout.shapes[position]
        limit = f"max_cells={max_cells:,}" if cells > max_cells else "the limit of 2^30"
        raise DataError(
            f"the table of {graph.nodes[position]!r} needs at least {cells:,} cells"
            f" (2^{np.log2(np.array(shape, float).clip(1)).sum():.3g}), over {limit}: it has"
            f" {shape[-1]:,} states, and parents with {preview(shape[:-1])}. Remove parents or"
            f" merge states{', or raise max_cells=' if cells <= _INDEXABLE_CELLS else ''}"
        )
    total = layout.offsets[-1]
    if _CELL_BYTES * total > _SURE_BYTES and _CELL_BYTES * total > (memory := memory_limit()):
        raise DataError(
            f"the tables need at least {total:,} cells in all, or {_CELL_BYTES * total / 1e9:,.1f}"
            f" GB as counts and probabilities, but this process may use {memory / 1e9:,.1f} GB."
            f" The largest is that of {graph.nodes[layout.cells.index(cells)]!r}, with {cells:,}."
            " Remove parents or merge states"
        )


def memory_limit(root: Path = Path("/")) -> float:
    """The bytes of physical memory or, if fewer, those that the process's cgroups allow."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):  # Windows has none, but refuses an allocation that it cannot back
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _cgroup_limit_files(root: Path) -> list[Path]:
    """A group's ancestors limit it too, and a container may see its own group as the top one."""
    mount, files = root / "sys/fs/cgroup", []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for folder in group, *group.parents:
                if not controllers:  # version 2
                    files.append(mount / folder / "memory.max")
                elif "memory" in controllers.split(","):
                    files.append(mount / "memory" / folder / "memory.limit_in_bytes")
    return files
