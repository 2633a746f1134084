"""`fit_em`: its arguments, its loop and its result."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bncount.core.aliases import Data, GraphLike, Seed, Weights
from bncount.core.display import counted
from bncount.core.errors import DataError, Remedy, check_stopping, preview
from bncount.core.flat_tables import flat, known_states
from bncount.core.graph import Graph, as_graph
from bncount.core.labels import Name, StatesLike
from bncount.core.limits import MAX_CELLS
from bncount.data.progress import Progress
from bncount.data.reading import Unknown, check_states
from bncount.data.wanted import AllBut
from bncount.learn.em.climb import Climb
from bncount.learn.em.start import check_start, starting_cells
from bncount.learn.em.steps import Steps
from bncount.learn.em.surface import Surface
from bncount.models.counts import Counts
from bncount.models.evidence import one_or_more
from bncount.models.from_rows import graph_reading
from bncount.models.model import Model, estimate
from bncount.models.priors import Prior, Shrink, checked_prior, prior_of, pseudo_counts


@dataclass(frozen=True, repr=False)
class EMResult:
    """What `fit_em` returns.

    Attributes:
        model: The Model. Its counts are the expected counts of the last iteration.
        history: The objective after each iteration. It never falls.
        converged: Whether `tol` was met, or nothing was missing.
        log_likelihood: That of the observed cells, under `model`. Compare models by this.

    Example:
        >>> import bncount as bn
        >>> result = bn.fit_em("[coin]", {"coin": ["heads", "tails", None]})
        >>> result.converged, round(result.log_likelihood, 3)
        (True, -1.386)
    """

    model: Model
    history: tuple[float, ...]
    converged: bool
    log_likelihood: float

    def __repr__(self) -> str:
        outcome = "converged in" if self.converged else "stopped after"
        iterations = counted(len(self.history), "iteration")
        return f"EMResult: {outcome} {iterations}, log-likelihood {self.log_likelihood:.10g}"


def fit_em(
    graph: GraphLike,
    data: Data,
    *,
    states: StatesLike | None = None,
    prior: Prior = 0.0,
    weights: Weights | None = None,
    start: Model | None = None,
    seed: Seed = 0,
    max_iter: int = 1000,
    tol: float = 1e-10,
    hidden: Collection[Name] = (),
    unknown: Unknown = "raise",
    max_cells: int = MAX_CELLS,
    progress: bool | None = None,
) -> EMResult:
    """Learn a model by exact EM, from data with cells missing at random or hidden variables.

    A hidden variable is a node with declared states and no column. The objective is the
    log-likelihood of the observed cells, plus each pseudo-count times its cell's log-probability.
    It can have several maxima, and EM climbs one, so with hidden variables try several seeds.

    A misspelt column must not pass for a hidden variable. So beside columns that the graph lacks,
    one must be named in `hidden`, or in a `states` that leaves some other node out. If only some
    files lack its column, it is missing in their rows. EM could not part two hidden states that
    have equal tables in all children, so those tables get noise first, also in a given `start`.

    A row informs a node's table only if it has a value for that node or for one below it. So a
    rarely filled leaf gets the estimate of `missing="available"` at once. The model's `counts` are
    the expected counts of the rows that inform each table, and a prior or an `update` weighs
    against those alone. A setting of the parents that no row informs is `unseen`. Expected counts
    give no likelihood, so `Counts.score` and `log_likelihood` refuse them.

    With no prior, a maximum may give some settings of the parents no probability. The data leaves
    their rows open, so rounding or a longer run can move them. Any prior settles them. The result
    does not depend on the number of cores.

    Args:
        graph: A Graph, `(parent, child)` pairs, a model string such as `"[a][b][c|a:b]"`, a
            networkx DiGraph, or a Model or Counts, which also gives its states.
        data: A pandas or Polars frame, a mapping of columns, a 2-D array, a Dataset, an Arrow table
            or stream, a DuckDB relation, a path, folder or glob of Parquet or CSV files, or an
            iterable of these. A Dask or Spark frame is counted on its cluster.
            Nodes find their columns by name; an array's columns are named 0, 1, ...
            Null, None and NaN are missing cells.
        states: For some or all nodes, the labels in order, `r` for `range(r)`, or `Bins`. Any
            other node has its column's categories, or else the labels seen, sorted.
            A hidden variable needs an entry.
        prior: Pseudo-counts to add. A number is added to each cell: 0 for the maximum likelihood, 1
            for Laplace smoothing. `BDeu(ess)` spreads `ess` over each table. A mapping gives some
            nodes a number, one for each state, an array shaped like their table, or a Table.
        weights: The name of a column or, for one table in memory, an array. A row of weight 3
            counts as three rows. Weights must be finite and not negative.
        start: A Model of the same graph to begin with, which also gives its states. By default,
            a smoothed estimate from the rows in which each family is complete. A zero in `start`
            stays, unless a prior or an observed family lifts it.
        seed: For the noise that tells a hidden variable's states apart at the start: an integer, a
            NumPy Generator, or None for fresh entropy.
        max_iter: The most iterations.
        tol: Stop once a plain EM step would move less than this share of any table's counts, and no
            tiny probability is still growing. 0 runs all iterations, with no warning. The scale of
            the weights does not matter.
        hidden: Hidden variables by name. Their columns are not read, even if the data has them.
        unknown: For a label outside the declared states, `"raise"`, or `"missing"` to treat it as
            a missing cell.
        max_cells: The largest table allowed, up to 2^30. A larger one is refused before it is made.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        An EMResult, with `model`, `history`, `converged` and `log_likelihood`. On complete data,
        the model is that of `fit`.

    Raises:
        DataError: A node has neither a column nor states, a column seems to be misnamed, `unknown`
            refuses a label, a row is impossible under `start`, or the network is too large.

    Warns:
        RuntimeWarning: `max_iter` ran out. Pass the result's model as `start` to go on.
        DataWarning: Labels may not mean what they seem to, such as `good` beside `GOOD`.

    Example:
        >>> import bncount as bn
        >>> data = {"X": ["a", "b", "a", None, None], "Y": ["n", "n", "y", "y", "y"]}
        >>> bn.fit_em("[X][Y|X]", data).model["X"].values.round(3).tolist()
        [0.8, 0.2]
        >>> answers = {question: list("yyyyyynnnn") for question in ("q1", "q2", "q3")}
        >>> result = bn.fit_em([("group", q) for q in answers], answers, states={"group": 2})
        >>> sorted(result.model["group"].values.round(3).tolist())
        [0.4, 0.6]
    """
    check_stopping(max_iter, tol)
    declared, graph = known_states(graph, states), as_graph(graph)
    check_states(graph.nodes, declared)
    if start is not None:
        check_start(start, graph, declared)
        declared = dict(start.states) | declared
    reading = graph_reading(
        graph, declared, weights, "available", unknown, max_cells, progress, may_be_sparse=False
    )
    reading = replace(
        reading, columns=_columns(graph, declared, states or (), hidden), to_host=True
    )
    prior, rng = checked_prior(prior, graph), np.random.default_rng(seed)
    if any(isinstance(prior_of(prior, node), Shrink) for node in graph.nodes):
        raise DataError(
            "Shrink takes its pseudo-counts from the counts, and EM needs them to stay fixed",
            Remedy(
                "pass a number or a BDeu, and then call"
                " estimate(result.model.counts, prior=Shrink())",
                "pass --prior or --bdeu, and then fit the saved .npz file with --shrink",
            ),
        )
    steps = Steps(graph, data, reading)

    history: list[float] = []
    with closing(Progress(progress, "iterations")) as bar:
        surface = Surface(steps.expect, steps.observed, pseudo_counts(prior, steps.observed))
        climb = Climb(surface, starting_cells(start, steps.observed, steps.seen, rng), tol)
        converged = False
        while len(history) < max_iter and not (tol and converged):
            # The last step is a plain one, so that the model is the estimate from its counts.
            if (tol and climb.has_settled) or len(history) + 1 == max_iter or not steps.has_gaps:
                model = estimate(_expected_counts(steps, climb.point.expected), prior=prior)
                climb.go_to(flat(model).cells)
                converged = not steps.has_gaps or (tol > 0 and climb.has_settled)
            else:
                climb.step()
            history.append(climb.height)
            bar.update(len(history), len(history) / max_iter)
    if tol and not converged:
        warnings.warn(
            f"EM has not converged after max_iter={max_iter:,}, so the model may be short of the"
            " maximum. Allow more, or go on from this model with start=",
            RuntimeWarning,
            stacklevel=2,
        )
    return EMResult(model, tuple(history), bool(converged), climb.point.log_likelihood)


def _expected_counts(steps: Steps, cells: np.ndarray) -> Counts:
    return Counts(
        steps.observed.changed(cells=cells, expected=True) if steps.has_gaps else steps.observed
    )


def _columns(
    graph: Graph, declared: Collection[Name], named: Collection[Name], hidden: Any
) -> AllBut:
    """The columns to read, of which those with declared states may be absent.

    `named` are the nodes in the caller's `states=`, and `declared` adds those that a model brings.
    """
    hidden = one_or_more(hidden)
    for node in hidden:
        graph.parents(node)  # raises if the graph has no such node
        if node not in declared:
            raise DataError(f"the hidden variable {node!r} needs its labels in states=")
    if set(hidden) == set(graph.nodes):
        raise DataError(
            f"all nodes are hidden, so there is nothing to learn from: {preview(hidden)}"
        )
    singled_out = () if all(node in named for node in graph.nodes) else frozenset(named)
    return AllBut(graph.nodes, graph.nodes, declared, singled_out, frozenset(hidden))
