"""Expectation-maximization, for missing cells and hidden variables."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bncount.core.display import counted
from bncount.core.errors import DataError, check_choice, check_stopping, preview
from bncount.core.graph import as_graph
from bncount.core.labels import Name, StatesLike
from bncount.core.limits import MAX_CELLS, check_table_sizes
from bncount.core.tables import known_states
from bncount.counting import Unknown, check_declared
from bncount.data.progress import Progress
from bncount.learn.em_rows import Reading
from bncount.learn.em_start import check_start, starting_cells
from bncount.learn.em_steps import Steps, steps_on
from bncount.model import Model, estimate
from bncount.priors import Prior, checked_prior, pseudo_counts
from bncount.scores import log_likelihood

_ROUNDING = 1e-12  # of the objective, relative to its size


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
    max_iter: int = 100,
    tol: float = 1e-6,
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
        tol: Stop once an iteration gains less than this for each row; with hidden variables,
            once all further iterations seem to. 0 runs all iterations.
        hidden: Hidden variables by name. Their columns are not read, even if the data has them.
    """
    check_choice("unknown", unknown, "raise", "missing")
    check_stopping(max_iter, tol)
    reading = _reading(graph, states, start, hidden, weights, unknown, max_cells)
    prior, rng = checked_prior(prior, reading.graph), np.random.default_rng(seed)

    history: list[float] = []
    gains: list[float] = []
    with (
        steps_on(data, reading, progress) as steps,
        closing(Progress(progress, "iterations")) as bar,
    ):
        cells = starting_cells(start, steps.observed, steps.seen(), rng)
        iterations, converged = _iterations(steps, prior, cells), False
        is_latent = not steps.observed._totals().all()  # some family is never seen whole
        while len(history) < max_iter and not (tol and converged):
            model, total, objective, gain = next(iterations)
            history.append(objective)
            gains.append(gain)
            converged = not steps.has_gaps or (
                _has_settled(gains, tol) if is_latent else bool(gain < tol)
            )
            bar.update(len(history), len(history) / max_iter)
    if tol and not converged:
        warnings.warn(
            f"EM has not converged after max_iter={max_iter:,}: the last iteration gained"
            f" {gain:.2g} a row, and over tol={tol:g} may be left. Allow more, or go on from this"
            " model with start=",
            RuntimeWarning,
            stacklevel=2,
        )
    return EMResult(model, tuple(history), converged, total)


def _has_settled(gains: list[float], tol: float) -> bool:
    """Whether a gain and those to come, if they keep shrinking at its rate, sum to under `tol`.

    Hidden variables start near a saddle, where gains are tiny and yet level or growing. It has to
    hold twice, since the first gain mostly undoes the noise of the start.
    """
    return len(gains) > 2 and all(
        gain < tol and (gain < _ROUNDING or gain < tol * (1 - gain / max(last, gain)))
        for last, gain in pairwise(gains[-3:])
    )


def _reading(
    graph: Any,
    states: StatesLike | None,
    start: Model | None,
    hidden: Collection[Name],
    weights: Any,
    unknown: Unknown,
    max_cells: int,
) -> Reading:
    """Check what can be checked before the pass, which may be the data's only one."""
    declared, graph = known_states(graph, states), as_graph(graph)
    check_declared(graph, declared)
    if start is not None:
        check_start(start, graph, declared)
        declared = dict(start.states) | declared
    hidden = [hidden] if isinstance(hidden, str) or not np.iterable(hidden) else list(hidden)
    for node in hidden:
        graph.parents(node)  # raises for a stranger
        if node not in declared:
            raise DataError(f"the hidden variable {node!r} needs its labels in states=")
    if set(hidden) == set(graph.nodes):
        raise DataError(
            f"all nodes are hidden, so there is nothing to learn from: {preview(hidden)}"
        )
    check_table_sizes(graph, tuple(len(declared.get(node, "?")) for node in graph.nodes), max_cells)
    named = frozenset(states or ())
    singled_out = frozenset() if named.issuperset(graph.nodes) else named
    return Reading(graph, declared, frozenset(hidden), singled_out, weights, unknown, max_cells)


def _iterations(
    steps: Steps, prior: Prior, cells: np.ndarray
) -> Iterator[tuple[Model, float, float, float]]:
    """Yield each iteration's model, log-likelihood and objective, and its gain for each row."""
    observed = steps.observed
    pseudo = np.broadcast_to(pseudo_counts(prior, observed), cells.shape)
    expected = steps.expect(cells)
    if expected[-1] == -np.inf:
        raise DataError(
            "some row is impossible under start= however its gaps are filled; start from a model"
            " without zeros, such as one that is fitted with prior="
        )
    before = log_likelihood(observed._cells + pseudo, cells) + float(expected[-1])
    while True:
        counts = observed
        if steps.has_gaps:
            counts = observed._filled(observed._cells + expected[:-1])
        model = estimate(counts, prior=prior)
        expected = steps.expect(model._cells)
        total = log_likelihood(observed._cells, model._cells) + float(expected[-1])
        objective = total + log_likelihood(pseudo, model._cells)
        if 0 < before - objective < _ROUNDING * (observed.n_rows - objective):
            objective = before
        yield model, total, objective, float(abs(objective - before) / observed.n_rows)
        before = objective
