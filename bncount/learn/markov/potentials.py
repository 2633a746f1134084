"""From clique marginals to the potentials that reproduce them."""

from collections import Counter
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from bncount.core.layout import Layout, flatten, holders_of
from bncount.inference.evidence import one_row
from bncount.inference.gradient import Sweep, circuits
from bncount.inference.pruning import every_table
from bncount.learn.markov.quasi_newton import Point, descend

_LEAST_LOG = -700.0  # so that no cell with data gets the potential 0
_ROUNDING = 1e-14  # of a marginal


class Fit(NamedTuple):
    cells: np.ndarray
    distance: float  # the largest total variation between a clique's marginal and its target
    iterations: int


def fit_potentials(layout: Layout, targets: np.ndarray, max_iter: int, tol: float) -> Fit:
    """What hangs off the cycles is a conditional distribution. Only the rest needs iteration."""
    given, core = _peeled(layout)
    tables, margins = [], []
    for i, family in enumerate(layout.families):
        table = layout.table(targets, i)
        own = tuple(axis for axis, v in enumerate(family) if v not in given[i])
        margins.append(margin := table.sum(axis=own, keepdims=True))
        tables.append(np.divide(table, margin, out=np.zeros(table.shape), where=margin > 0))
    if not core:
        return Fit(flatten(tables), 0.0, 0)
    families = tuple(tuple(v for v in layout.families[i] if v in given[i]) for i in core)
    cyclic = Layout(families, layout.sizes)
    fit = _iterate(cyclic, flatten(margins[i] for i in core), max_iter, tol)
    for position, i in enumerate(core):
        tables[i] *= cyclic.table(fit.cells, position).reshape(margins[i].shape)
    return fit._replace(cells=flatten(tables))


def _peeled(layout: Layout) -> tuple[list[set[int]], list[int]]:
    """Take away variables that one clique alone holds, and cliques that lie within another.

    Return what is left of each clique, and those that remain. None does in a decomposable model.
    """
    left = [{v for v in family if layout.sizes[v] > 1} for family in layout.families]
    holders, core, pending = holders_of(left), set(range(len(left))), list(range(len(left)))
    while pending:
        if (i := pending.pop()) not in core:
            continue
        left[i] = {v for v in left[i] if len(holders[v]) > 1}
        near = min((holders[v] for v in left[i]), key=len, default=())
        if not left[i] or any(j != i and left[i] <= left[j] for j in near):
            core.remove(i)
            for v in left[i]:
                holders[v].remove(i)
                pending += holders[v] if len(holders[v]) == 1 else ()
    return left, sorted(core)


def _iterate(layout: Layout, targets: np.ndarray, max_iter: int, tol: float) -> Fit:
    """An empty cell has the potential 0. The logarithms of the others are the unknowns."""
    filled = np.flatnonzero(targets)
    wanted, starts = targets[filled], filled.searchsorted(layout.offsets[:-1])
    lengths = np.diff(starts, append=len(filled))
    nothing = one_row({}, len(layout.sizes))
    [(_, circuit, roots)] = circuits(layout, nothing, partial(every_table, layout))

    def lowered(logs: np.ndarray) -> np.ndarray:
        """The logarithms of all the cells, with 0 for the greatest of each table."""
        peaks = np.maximum.reduceat(logs, starts).repeat(lengths)
        cells = np.full(len(targets), -np.inf)
        cells[filled] = np.maximum(logs - peaks, _LEAST_LOG)
        return cells

    def evaluate(logs: np.ndarray) -> Point:
        sweep = Sweep(circuit, cells := lowered(logs))
        loss = sweep.logs[roots.addresses].sum() - (wanted * cells[filled]).sum()
        return Point(logs, loss, sweep.counts(*roots)[filled])

    best, least = wanted, np.inf
    points = descend(evaluate, _independent(layout, targets)[filled], wanted)
    for iterations, point in enumerate(islice(points, max_iter + 1)):  # noqa: B007
        distance = np.add.reduceat(np.abs(point.marginals - wanted), starts).max() / 2
        if distance < least:
            best, least = point.logs, distance
        if least <= max(tol, _ROUNDING):
            break
    return Fit(np.exp(lowered(best)), float(least), iterations)


def _independent(layout: Layout, targets: np.ndarray) -> np.ndarray:
    """The log-potentials of independent variables, each shared evenly among its cliques."""
    holders = Counter(v for family in layout.families for v in family)
    shares: dict[int, np.ndarray] = {}
    logs = np.zeros(len(targets))
    for i, family in enumerate(layout.families):
        for axis, v in enumerate(family):
            if v not in shares:
                table = layout.table(targets, i).swapaxes(axis, -1)
                margin = table.sum(axis=tuple(range(len(family) - 1)))
                shares[v] = np.log(margin + (margin == 0)) / holders[v]
            layout.table(logs, i).swapaxes(axis, -1)[...] += shares[v]
    return logs
