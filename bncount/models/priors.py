"""Dirichlet priors, as pseudo-counts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bncount.core.errors import DataError
from bncount.core.flat_tables import FlatTables, NodeTables
from bncount.core.graph import Graph
from bncount.core.labels import States
from bncount.core.layout import Layout, flatten
from bncount.core.reindex import move_between, reindex
from bncount.core.table import Table, aligned, frozen, has_states


@dataclass(frozen=True)
class BDeu:
    """A prior that spreads `ess` imaginary rows evenly over each table, and its Bayesian score.

    Args:
        ess: The equivalent sample size.

    Raises:
        ValueError: `ess` is not a positive, finite number.

    Example:
        >>> import bncount as bn
        >>> counts = bn.count("[coin]", {"coin": [0, 0]}, states={"coin": 2})
        >>> bn.estimate(counts, prior=bn.BDeu(2))["coin"].values.tolist()
        [0.75, 0.25]
        >>> round(counts.score(bn.BDeu(2)), 3)
        -1.099
    """

    ess: float

    def __post_init__(self) -> None:
        if not isinstance(self.ess, Real) or not 0 < self.ess < math.inf:
            raise ValueError(f"BDeu needs a positive, finite sample size, not {self.ess!r}")
        object.__setattr__(self, "ess", float(self.ess))


# A pseudo-count for each cell, a BDeu, or the pseudo-counts of some nodes.
Prior: TypeAlias = float | BDeu | Mapping[Any, ArrayLike | Table]


def checked_prior(prior: Any, graph: Graph) -> Prior:
    """Return a copy that later changes to the caller's objects cannot reach."""
    if isinstance(prior, BDeu):
        return prior
    if isinstance(prior, Mapping):
        for node in prior.keys() - set(graph.nodes):
            raise DataError(f"the prior names {node!r}, which is not a node of the graph")
        entries = {
            node: checked_pseudo_counts(f"the prior of {node!r}", given)
            for node, given in prior.items()
        }
        return MappingProxyType(entries)
    if not isinstance(prior, Real):
        raise TypeError(
            "prior= is a pseudo-count for each cell (1 for K2), a BDeu, or a mapping from node"
            f" to pseudo-counts; not {prior!r}"
        )
    return checked_pseudo_counts("prior=", prior)


def checked_pseudo_counts(what: str, given: Any) -> Any:
    if type(given) is float and 0 <= given < math.inf:
        return given
    try:
        values = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a number, an array or a Table, not {given!r}") from None
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{what} must be finite and not negative, not {given!r}")
    if isinstance(given, Table):
        return given
    return frozen(values) if values.ndim else float(values)


def spread_evenly(rows: float, layout: Layout) -> np.ndarray:
    """The pseudo-counts of a `BDeu`: each table's cells share `rows` equally."""
    return np.repeat(rows / np.array(layout.cells, np.float64), layout.cells)


def pseudo_counts(prior: Prior, counts: FlatTables) -> np.ndarray | float:
    """The pseudo-count of each cell of `counts`, as a number or a new float64 array."""
    if isinstance(prior, BDeu):
        return spread_evenly(prior.ess, counts.layout)
    if not isinstance(prior, Mapping):
        return prior
    given = [prior.get(node, 0.0) for node in counts.nodes]
    if {float}.issuperset(map(type, given)):
        return np.repeat(np.array(given), counts.layout.cells)
    tables = (_like(counts.table(v), cells) for v, cells in enumerate(given))
    return flatten(tables).astype(np.float64, copy=False)


def following(prior: Prior, old: NodeTables, states: States) -> Prior:
    """The prior with its arrays reordered, where an update has reordered the states.

    An array is matched to states by position, so each entry has to move with its label.
    """
    if not isinstance(prior, Mapping):
        return prior
    entries = dict(prior)
    for node, given in prior.items():
        if isinstance(given, np.ndarray):
            names = old[node].names[-given.ndim :]
            if all(len(old.states[name]) == len(states[name]) for name in names):
                moves = [move_between(old.states[name], states[name]) for name in names]
                entries[node] = reindex(given, moves)
    return entries


def _like(table: Table, given: Any) -> np.ndarray:
    node, shape = table.names[-1], table.values.shape
    if isinstance(given, Table):
        if not has_states(given, table.states):
            raise DataError(f"the prior of {node!r} must have the names and states of its table")
        return aligned(given, table.states)
    if np.shape(given) not in ((), shape[-1:], shape):
        raise DataError(
            f"the prior of {node!r} has the shape {np.shape(given)}",
            f"give one number, one for each of its {shape[-1]} states, or the shape {shape} of"
            f" its table {table.names}",
        )
    return np.broadcast_to(given, shape)
