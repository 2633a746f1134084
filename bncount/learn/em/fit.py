"""Expectation-maximization, for missing cells and hidden variables."""

import warnings
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bncount.core.display import counted
from bncount.core.errors import DataError, check_stopping, preview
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
from bncount.models.from_rows import graph_reading
from bncount.models.model import Model, estimate
from bncount.models.priors import Prior, checked_prior, pseudo_counts


@dataclass(frozen=True, repr=False)
class EMResult:
    """What `fit_em` returns."""

    model: Model  # its counts are the expected counts of the last iteration
    history: tuple[float, ...]  # the objective after each iteration
    converged: bool
    log_likelihood: float  # of the observed cells, under `model`

    def __repr__(self) -> str:
        outcome = "converged in" if self.converged else "stopped after"
        iterations = counted(len(self.history), "iteration")
        return f"EMResult: {outcome} {iterations}, log-likelihood {self.log_likelihood:.10g}"


def fit_em(
    graph: Any,
    data: Any,
    *,
    states: StatesLike | None = None,
    prior: Prior = 0.0,
    weights: Any = None,
    start: Model | None = None,
    seed: int | np.random.Generator | None = 0,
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
    `count` and `estimate` describe the other arguments.

    Args:
        start: A Model of the same graph to begin with, which also gives its states. By default,
            a smoothed estimate from the rows in which each family is complete.
        seed: For the noise that tells a hidden variable's states apart at the start.
        max_iter: The most iterations. If they run out, there is a RuntimeWarning.
        tol: Stop once a plain step would move less than this share of any table's counts, and no
            tiny probability is on its way up. 0 runs all iterations.
        hidden: Hidden variables by name. Their columns are not read, even if the data has them.
    """
    check_stopping(max_iter, tol)
    declared, graph = known_states(graph, states), as_graph(graph)
    check_states(graph.nodes, declared)
    if start is not None:
        check_start(start, graph, declared)
        declared = dict(start.states) | declared
    reading = graph_reading(graph, declared, weights, "available", unknown, max_cells, progress)
    reading = replace(
        reading, columns=_columns(graph, declared, states or (), hidden), to_host=True
    )
    prior, rng = checked_prior(prior, graph), np.random.default_rng(seed)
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
    """A node with declared states may have no column. `named` are those in `states=`."""
    hidden = [hidden] if isinstance(hidden, str) or not np.iterable(hidden) else list(hidden)
    for node in hidden:
        graph.parents(node)  # raises for a stranger
        if node not in declared:
            raise DataError(f"the hidden variable {node!r} needs its labels in states=")
    if set(hidden) == set(graph.nodes):
        raise DataError(
            f"all nodes are hidden, so there is nothing to learn from: {preview(hidden)}"
        )
    singled_out = () if all(node in named for node in graph.nodes) else frozenset(named)
    return AllBut(graph.nodes, graph.nodes, declared, singled_out, frozenset(hidden))
