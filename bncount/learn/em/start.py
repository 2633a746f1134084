"""The tables that EM starts from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import flat
from bncount.core.graph import Graph, in_only_one
from bncount.core.labels import Label, LabelIndex, Name
from bncount.core.layout import Layout, flatten
from bncount.engine.normalize import normalized
from bncount.inference.pruning import children_of
from bncount.models.flat_counts import FlatCounts
from bncount.models.model import Model

_SMOOTHING = 0.5  # added to each row, which sums to 1; less leads to poorer maxima in sparse tables
_NOISE_SHAPE = 2.0  # of a gamma distribution; milder noise starts too near the saddle
_COUPLING = 5.0  # roughly the odds that a hidden child's state matches its parent's


def check_start(start: Any, graph: Graph, declared: Mapping[Name, Sequence[Label]]) -> None:
    if not isinstance(start, Model):
        hint = "; pass its .model" if hasattr(start, "model") else ""
        raise TypeError(f"start= must be a Model, not {type(start).__name__}{hint}")
    if start.graph != graph:
        odd = in_only_one(start.graph, graph)
        raise DataError(f"start= is a model of another graph: only one has {preview(odd)}")
    for node, labels in start.states.items():
        given = declared.get(node, labels)
        if len(given) != len(labels) or not LabelIndex(given).holds(labels):
            raise DataError(
                f"start= gives {node!r} the states {preview(labels)}, but they are declared as"
                f" {preview(given)}"
            )


def starting_cells(
    start: Model | None, observed: FlatCounts, seen_with_gaps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`start`, or else the estimate from each family's complete rows; but never symmetric."""
    layout, cells = observed.layout, observed.cells
    seen = np.split(seen_with_gaps, np.cumsum(layout.sizes)[:-1])
    for v, size in enumerate(layout.sizes):
        seen[v] += layout.table(cells, v).reshape(-1, size).sum(axis=0)
    if start is None:
        totals = np.repeat(layout.row_sums(cells), layout.row_lengths)
        shares = cells / np.where(totals > 0, totals, 1)
        cells = normalized(layout, shares + _SMOOTHING * _spread(layout, seen))
    else:
        cells = flat(start).aligned(flat(start).cells, observed.structure, observed.states).copy()
    tied = list(_ties(observed, cells, seen, start is None))
    # A longer chain needs stronger links, or its ends would not feel each other.
    coupling = max(_COUPLING, sum(is_hidden for *_, is_hidden in tied) / 3)
    for table, states, is_hidden in tied:
        table[states] *= _noise(table[states].shape, coupling if is_hidden else 0, rng)
    return normalized(layout, cells) if tied else cells


def _spread(layout: Layout, seen: list[np.ndarray]) -> np.ndarray:
    """About 1 over each row of each table, mostly by how often the node's states are seen."""
    tables = []
    for weights, shape in zip(seen, layout.shapes, strict=True):
        shares = 0.1 + (weights / weights.mean() if weights.any() else 0.9)
        tables.append(np.broadcast_to(shares / shape[-1], shape))
    return flatten(tables)


def _ties(
    observed: FlatCounts, cells: np.ndarray, seen: list[np.ndarray], is_estimate: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """EM cannot part states that have the same effects, unless the data shows their effects.

    If it shows the same effects, they are tied in an estimate from the complete rows too.
    Yield each child's table with its parent's axis first, those states, and whether it is hidden.
    """
    layout = observed.layout
    for v, children in sorted(children_of(layout).items()):
        is_apart = (  # it could explain how its neighbours are linked, but is never seen with them
            len(children) + len(layout.families[v]) > 2
            and any(seen[c].any() for c in children)
            and not any(layout.table(observed.cells, c).any() for c in children)
        )
        is_rare = is_estimate and 2 * seen[v].sum() < observed.n_rows
        if len(doubtful := np.flatnonzero((seen[v] == 0) | is_apart | is_rare)) < 2 or not children:
            continue
        tables = [layout.table(cells, c).swapaxes(0, layout.families[c].index(v)) for c in children]
        effects = np.hstack([table[doubtful].reshape(len(doubtful), -1) for table in tables])
        _, kinds, times = np.unique(
            effects.astype(np.float32), return_inverse=True, return_counts=True, axis=0
        )
        if len(states := doubtful[times[kinds] > 1]):
            for child, table in zip(children, tables, strict=True):
                yield table, states, not seen[child].any()


def _noise(shape: tuple[int, ...], coupling: float, rng: np.random.Generator) -> np.ndarray:
    """Along a chain of hidden variables, the product of random links would pass on no signal."""
    noise = rng.gamma(_NOISE_SHAPE, size=shape)
    if coupling:
        kinds = min(shape[0], shape[-1])
        parent, *_, child = np.indices(shape, sparse=True)
        noise *= np.where((parent - child) % kinds, 1, coupling * kinds)
    return noise
