"""Dirichlet priors, as pseudo-counts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
from bncount.core.sparse import Formula, Sparse, posterior_mean
from bncount.core.table import Table, aligned, frozen, has_states
from bncount.models.shrinkage import shrunk_row

_LOG_TINY = -690.0  # float64 has few digits for less, and then none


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


@dataclass(frozen=True)
class Shrink:
    """A prior that pulls each row of a table towards the node's marginal, for rare settings.

    Each setting of the parents gets `strength` imaginary rows, spread as the marginal. That is
    each state's share of the counts, smoothed by one row in all so that none is 0. A setting with
    no data gets the marginal itself.

    Args:
        strength: The imaginary rows. None picks each node's number by marginal likelihood, and
            picks it again at each update.

    Raises:
        ValueError: `strength` is not None or a positive, finite number.

    Example:
        >>> import bncount as bn
        >>> data = {"shop": ["a"] * 8 + ["b"], "fraud": [0] * 8 + [1]}
        >>> model = bn.fit("[shop][fraud|shop]", data, prior=bn.Shrink(4))
        >>> model["fraud"].sel({"fraud": 1}).values.round(2).tolist()
        [0.05, 0.32]
    """

    strength: float | None = None

    def __post_init__(self) -> None:
        if self.strength is None:
            return
        if not isinstance(self.strength, Real) or not 0 < self.strength < math.inf:
            raise ValueError(
                f"Shrink needs a positive, finite strength, or None; not {self.strength!r}"
            )
        object.__setattr__(self, "strength", float(self.strength))


# A pseudo-count for each cell, a BDeu, a Shrink, or a prior for each of some nodes.
Prior: TypeAlias = float | BDeu | Shrink | Mapping[Any, ArrayLike | Table | BDeu | Shrink]


def checked_prior(prior: Any, graph: Graph) -> Prior:
    """Return a copy that later changes to the caller's objects cannot reach."""
    if isinstance(prior, BDeu | Shrink):
        return prior
    if isinstance(prior, Mapping):
        for node in prior.keys() - set(graph.nodes):
            raise DataError(f"the prior names {node!r}, which is not a node of the graph")
        entries = {
            node: given
            if isinstance(given, BDeu | Shrink)
            else checked_pseudo_counts(f"the prior of {node!r}", given)
            for node, given in prior.items()
        }
        return MappingProxyType(entries)
    if not isinstance(prior, Real):
        raise TypeError(
            "prior= is a pseudo-count for each cell (1 for K2), a BDeu, a Shrink, or a mapping"
            f" from node to pseudo-counts; not {prior!r}"
        )
    return checked_pseudo_counts("prior=", prior)


def checked_pseudo_counts(what: str, given: Any) -> Any:
    if type(given) is float and 0 <= given < math.inf:
        return given
    try:
        values = np.array(given, np.float64)
    except DataError:  # a sparse Table that is too large
        raise
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a number, an array or a Table, not {given!r}") from None
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{what} must be finite and not negative, not {given!r}")
    if isinstance(given, Table):
        return given
    return frozen(values) if values.ndim else float(values)


def estimated(counts: FlatTables, prior: Prior) -> tuple[np.ndarray, dict[int, Sparse]]:
    """The `held` and `sparse` tables of the posterior mean."""
    from bncount.engine.normalize import normalized  # it needs JAX, and opening a model does not

    sparse, total = {}, 0.0
    with np.errstate(over="ignore"):
        for v, table in counts.sparse.items():
            if formula := formula_of(prior_of(prior, counts.nodes[v]), counts, v):
                sparse[v] = replace(table, formula=formula)
                total += table.values.sum() + formula.pseudo.sum()
        counts = counts.with_sparse(sparse)  # a prior for each cell makes its table dense
        pseudo = pseudo_counts(prior, counts)
        cells = np.add(counts.held, pseudo, out=pseudo if isinstance(pseudo, np.ndarray) else None)
        check_with_prior(total + cells.sum())
    return normalized(counts.held_layout, cells, out=cells), sparse


def check_with_prior(total: float) -> None:
    if not math.isfinite(total):
        raise DataError("counts and prior sum to more than float64 can hold", "scale them down")


def spread_evenly(rows: float, layout: Layout) -> np.ndarray:
    """The pseudo-counts of a `BDeu`: each table's cells share `rows` equally."""
    return np.repeat(rows / np.array(layout.cells, np.float64), layout.cells)


def prior_of(prior: Prior, node: Any) -> Any:
    return prior.get(node, 0.0) if isinstance(prior, Mapping) else prior


def pseudo_counts(prior: Prior, counts: FlatTables) -> np.ndarray | float:
    """The pseudo-count of each `held` cell of `counts`, as a number or a new float64 array."""
    layout = counts.held_layout
    if isinstance(prior, BDeu):
        return spread_evenly(prior.ess, layout)
    if not isinstance(prior, Mapping | Shrink):
        return prior
    given = [prior_of(prior, node) for node in counts.nodes]
    if {float}.issuperset(map(type, given)):
        return np.repeat(np.array(given), layout.cells)
    tables = (
        np.broadcast_to(0.0 if v in counts.sparse else node_pseudo_counts(own, counts, v), shape)
        for v, (own, shape) in enumerate(zip(given, layout.shapes, strict=True))
    )
    return flatten(tables).astype(np.float64, copy=False)


def node_pseudo_counts(given: Any, counts: FlatTables, v: int) -> Any:
    """What one node's prior adds: a number, one for each state, or one for each cell."""
    node, shape = counts.nodes[v], counts.layout.shapes[v]
    if isinstance(given, Shrink):
        return shrunk_row(counts.stored(v), given.strength)
    if isinstance(given, BDeu):
        if _log_share(given, counts, v) < _LOG_TINY:
            return 0.0
        above, below = given.ess.as_integer_ratio()  # the cells may be too many for a float
        return above / (below * counts.layout.cells[v])
    if isinstance(given, Table):
        if not has_states(given, states := counts.table(v).states):
            raise DataError(f"the prior of {node!r} must have the names and states of its table")
        return aligned(given, states)
    if np.shape(given) not in ((), shape[-1:], shape):
        raise DataError(
            f"the prior of {node!r} has the shape {np.shape(given)}",
            f"give one number, one for each of its {shape[-1]} states, or the shape {shape} of"
            f" its table {counts.table(v).names}",
        )
    return given


def formula_of(given: Any, counts: FlatTables, v: int) -> Formula | None:
    """How a sparse table's probabilities follow from its counts; None if each cell has its own."""
    pseudo = node_pseudo_counts(given, counts, v)
    if np.ndim(pseudo) > 1:
        return None
    row = np.full(counts.layout.sizes[v], pseudo, np.float64)
    if isinstance(given, BDeu) and not pseudo:
        return Formula(posterior_mean, row, _log_share(given, counts, v))
    return Formula(posterior_mean, row)


def _log_share(prior: BDeu, counts: FlatTables, v: int) -> float:
    return math.log(prior.ess) - math.log(counts.layout.cells[v])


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
