"""Cross-validation: how well a graph, a prior or a search predicts rows that it has not seen."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from bncount.core.aliases import Data, GraphLike, Seed, Weights
from bncount.core.arcs import as_names
from bncount.core.errors import DataError, preview, warn_of_data
from bncount.core.flat_tables import FlatTables, flat, known_states
from bncount.core.graph import Graph, Pattern, as_graph, structure_of
from bncount.core.labels import Name, States, StatesLike, plain
from bncount.core.layout import Family
from bncount.core.limits import MAX_CELLS, large_tables
from bncount.core.table import frozen
from bncount.data.coding.coded import Column
from bncount.data.progress import Progress
from bncount.data.reading import Missing, Reading, Unknown
from bncount.data.sources.any_source import table_chunks
from bncount.data.sources.dataset import Dataset
from bncount.data.sources.distributed import cluster_engine
from bncount.inference.blocks import map_blocks
from bncount.inference.slicing import sliced_posteriors
from bncount.learn.fold_targets import target_totals
from bncount.learn.structure.search_data import check_weights_apart, search_reading
from bncount.learn.structure.strength import ArcStrength
from bncount.models.counts import Counts
from bncount.models.flat_counts import FlatCounts, added
from bncount.models.from_rows import count, graph_reading
from bncount.models.log_prob import weighted_total
from bncount.models.model import Model, estimate
from bncount.models.priors import Prior, check_with_prior, checked_prior, pseudo_counts
from bncount.models.scores import log_likelihood_of
from bncount.models.segments import Groups, check_groups
from bncount.passes.folds import ByFold, Dealer, Dealt, FoldRows, WithBlanket
from bncount.passes.reach import Reach, batches_in_reach
from bncount.passes.reduce import Reduced, reduce_here

_MOST_FOLDS = 2**20


def cross_validate(
    graph: GraphLike | Callable[..., Graph | Pattern | ArcStrength],
    data: Data,
    *,
    folds: int = 10,
    prior: Prior = 1.0,
    target: Name | None = None,
    seed: Seed,
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    max_cells: int = MAX_CELLS,
    progress: bool | None = None,
    **options: object,
) -> np.ndarray:
    """Score each fold of the rows with a model that is fitted on the other folds.

    The data is read once, and every fold's model has the states of all the rows. A graph's folds
    are counted together and subtracted from the whole, in about the time and memory of `count_by`.
    A `target` also keeps the settings of its Markov blanket, and costs about one `predict` more. A
    search, or `missing="available"`, needs the encoded rows in memory.

    Args:
        graph: As in `fit`, or a search to run on each fold's training rows: `hill_climb`, `pc`,
            `chow_liu`, `tan`, `arc_strength`, or any function from a Dataset to a Graph. It is also
            passed `weights=` and `missing="available"` if given, and `seed` if it needs one.
        data: Any source that `fit` takes but Dask and Spark, whose rows have no positions.
        folds: The number of folds. Each run of so many rows gives one row to each.
        prior: As in `fit`, but 1 by default, since with no prior one surprise makes a fold -inf.
        target: A node to predict. The score is then that of its label given the row's other cells,
            over the rows that have a label. It joins a search's `columns`, and is `tan`'s target.
        seed: An integer or a NumPy Generator; None for fresh folds. With the same integer, a row's
            fold depends only on its position, so the scores of two calls compare fold by fold.
        states: For some or all nodes, the labels in order, `r` for `range(r)`, or `Bins`.
        weights: The name of a column or, for one table in memory, an array. A row goes to one fold
            with all its weight, so do not merge repeated rows into weights first.
        missing: `"raise"`, `"drop"`, or `"available"` to count each family where it is complete
            and to sum out the gaps of held-out rows.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        max_cells: As in `fit`.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.
        options: Passed to a search, such as `columns`, `score` and `tiers`.

    Returns:
        For each fold, the mean log-likelihood of its rows. Higher is better.

    Raises:
        DataError: `fit` would refuse the rows, or a fold has none to score.
        KeyError: `target` is not a node.
        TypeError: There are `options`, but no search to take them.

    Warns:
        DataWarning: A held-out row is impossible under its fold's model, which then scores -inf.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": [0, 0, 0, 1] * 50, "wet": [0, 0, 1, 1] * 50}
        >>> for graph in "[rain][wet]", "[rain][wet|rain]", bn.hill_climb:
        ...     print(bn.cross_validate(graph, data, seed=0).mean().round(1))
        -1.3
        -1.1
        -1.1
    """
    if not isinstance(folds, Integral) or not 2 <= folds <= _MOST_FOLDS:
        raise ValueError(f"folds= must be a whole number from 2 to {_MOST_FOLDS:,}, not {folds!r}")
    if cluster_engine(data) is not None:
        raise TypeError(
            "the rows of a Dask or Spark frame have no positions to deal folds by; give it a column"
            " of folds and use count_by, or pass the path of its files"
        )
    dealer, declared, target = Dealer(int(folds), seed), known_states(graph, states), plain(target)
    learner: Graph | Callable[..., Any]
    if callable(graph):
        # Each fold's search reads the options anew.
        given: Any = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
        if (columns := given.get("columns")) is not None:
            names = [*as_names(columns, "columns="), *[target] * (target is not None)]
            columns = given["columns"] = list(dict.fromkeys(names))
        reading = search_reading(columns, states, weights, missing, unknown, progress)
        check_weights_apart(reading)
        if target is not None and _needs(given.get("search", graph), "target"):
            given["target"] = target
        if _needs(graph, "seed"):
            given["seed"] = seed
        if "progress" in inspect.signature(graph).parameters:
            given["progress"] = False  # the folds have a bar of their own
        learner = partial(graph, **given)
    else:
        if options:
            raise TypeError(f"only a search takes the options {preview(options)}, not a graph")
        learner = as_graph(graph)
        prior = checked_prior(prior, learner)
        _check_target(target, learner.nodes)
        reading = graph_reading(learner, declared, weights, missing, unknown, max_cells, progress)
    if isinstance(learner, Graph) and missing != "available":
        scores = _by_counts(learner, data, reading, dealer, prior, max_cells, target)
    else:
        scores = _by_rows(learner, data, reading, dealer, prior, max_cells, target)
    if lost := np.count_nonzero(scores == -np.inf):
        warn_of_data(
            f"{lost} of the {folds} folds score -inf: each has a row that is impossible under the"
            " model of the other folds, where a state never occurs with the same parents",
            "give every cell a pseudo-count, as with prior=1 or prior=Shrink()",
        )
    return frozen(scores)


def _needs(search: Callable[..., Any], name: str) -> bool:
    parameter = inspect.signature(search).parameters.get(name)
    return parameter is not None and parameter.default is parameter.empty


def _check_target(target: Name | None, nodes: Sequence[Name]) -> None:
    if target is not None and target not in nodes:
        raise KeyError(f"the target {target!r} is not among the nodes {preview(nodes)}")


def _check_filled(n_rows: Any, what: str = "rows") -> None:
    if empty := np.count_nonzero(np.equal(n_rows, 0)):
        raise DataError(
            f"{empty:,} of the {len(n_rows):,} folds have no {what} to score",
            "pass more rows",
            "lower folds=",
        )


def _by_counts(
    graph: Graph,
    data: Any,
    reading: Reading,
    dealer: Dealer,
    prior: Prior,
    max_cells: int,
    target: Name | None,
) -> np.ndarray:
    """Complete rows matter only through counts: for a target, those of it with its blanket."""

    def check_sizes(_: Sequence[Name], sizes: tuple[int, ...]) -> None:
        what = f"{dealer.folds:,} folds"
        check_groups(graph, max_cells, sizes, dealer.folds, what, "lower folds=")

    structure, reading = structure_of(graph), replace(reading, check_sizes=check_sizes)
    options = structure.families, max_cells, dealer
    if target is None:
        stacks, found, n_rows = reduce_here(data, reading, partial(ByFold, *options))
    else:
        joint = tuple(structure.positions[node] for node in (*graph.blanket(target), target))
        is_in_memory = table_chunks(data, [target]) is not None
        statistic = partial(WithBlanket, *options, joint, is_in_memory)
        (stacks, rows), found, n_rows = reduce_here(data, reading, statistic)
    groups = Groups(graph, Reduced(stacks, found, n_rows), max_cells)
    _check_filled(groups.n_rows)
    parts = list(map(groups.counts, range(dealer.folds)))
    models, layout = _models_without(parts, prior), parts[0].layout
    logs: Any
    if target is None:
        logs = list(map(log_likelihood_of, parts, models))
    elif large_tables(layout, max_cells):
        ends = np.bincount(rows.folds).cumsum()[:-1]
        of_folds = np.split(rows.folds.argsort(kind="stable"), ends)
        logs = list(map(partial(_target_total, joint, rows), of_folds, models))
    else:
        logs = target_totals(layout, np.stack([model.held for model in models]), joint, rows)
    return np.divide(logs, groups.n_rows)


def _models_without(parts: list[FlatCounts], prior: Prior) -> Iterator[FlatTables]:
    """For each part, the probabilities that the others give."""
    first, layout = parts[0], parts[0].layout
    if large_tables(layout, first.max_cells):
        whole = Counts(added(parts))
        yield from (flat(estimate(whole - Counts(part), prior=prior)) for part in parts)
        return
    # `-` and `estimate` give the same, but ten of them take longer than a pass over many rows.
    total, lengths = sum(part.held for part in parts), layout.row_lengths
    rows, uniform = np.arange(len(lengths)).repeat(lengths), (1 / lengths).repeat(lengths)
    for part in parts:
        others = FlatTables(first.structure, first.states, total - part.held)
        with np.errstate(over="ignore"):
            cells = others.held + pseudo_counts(prior, others)
            sums = np.bincount(rows, cells)
        check_with_prior(sums.max())
        sums = sums.take(rows)
        cells = np.divide(cells, sums, out=uniform.copy(), where=sums > 0)
        yield FlatTables(first.structure, first.states, cells)


def _target_total(joint: Family, rows: Dealt, chosen: np.ndarray, model: FlatTables) -> float:
    """The log-likelihood of the last variable of `joint`, for a model that may be sparse."""
    *columns, labels = rows.codes.take(chosen, axis=1)
    given = {v: Column(codes, 0, None, False) for v, codes in zip(joint, columns, strict=False)}
    logs = _target_logs(model, joint[-1], labels, [Reach(len(labels), given, {joint[-1]})])
    return weighted_total(logs, None if rows.weights is None else rows.weights[chosen])


def _by_rows(
    learner: Graph | Callable[..., Any],
    data: Any,
    reading: Reading,
    dealer: Dealer,
    prior: Prior,
    max_cells: int,
    target: Name | None,
) -> np.ndarray:
    rows, found, _ = reduce_here(data, replace(reading, to_host=True), partial(FoldRows, dealer))
    states = {name: own.states for name, own in found.items()}
    _check_target(target, list(states))
    if reading.columns is None and (name := getattr(reading.weights, "name", None)) in states:
        raise DataError(
            f"the weights are the column {name!r}, which would also be a node",
            f"pass weights={name!r}",
        )
    is_scored: Any = True if target is None else rows.codes[list(states).index(target)] >= 0
    scored = np.bincount(rows.folds, np.broadcast_to(is_scored, rows.folds.shape), dealer.folds)
    _check_filled(scored, "rows" if target is None else f"rows with a label of {target!r}")
    gaps: dict[str, Any] = {"missing": "available"} if reading.missing == "available" else {}
    options = {"max_cells": max_cells, "progress": False, **gaps}

    def counts_of(graph: Graph, marked: np.ndarray) -> Counts:
        own, weights = _chosen(rows, states, marked)
        return count(graph, own, states=states, weights=weights, **options)

    if isinstance(learner, Graph):
        whole = counts_of(learner, np.ones(len(rows.folds), bool))
    scores = np.empty(dealer.folds)
    with closing(Progress(reading.progress, "folds")) as bar:
        for fold in range(dealer.folds):
            is_held_out = rows.folds == fold
            if isinstance(learner, Graph):
                counts = whole - counts_of(learner, is_held_out)
            else:
                others, weights = _chosen(rows, states, ~is_held_out)
                weighting = {} if weights is None else {"weights": weights}
                graph = searched_graph(learner(others, **weighting, **gaps))
                _check_target(target, graph.nodes)
                counts = count(graph, others, states=states, weights=weights, **options)
            tested, weights = _chosen(rows, states, is_held_out & is_scored)
            logs = _logs(estimate(counts, prior=prior), tested, target)
            scores[fold] = np.average(logs, weights=weights)
            bar.update(fold + 1, (fold + 1) / dealer.folds)
    return scores


def _chosen(rows: Dealt, states: States, marked: np.ndarray) -> tuple[Dataset, np.ndarray | None]:
    weights = None if rows.weights is None else rows.weights[marked]
    return Dataset(rows.codes.take(np.flatnonzero(marked), axis=1).T, states), weights


def searched_graph(found: Any) -> Graph:
    """The graph in what a search returned."""
    if isinstance(found, Pattern | ArcStrength):
        return found.to_graph()
    if not isinstance(found, Graph):
        raise TypeError(
            f"a search must return a Graph, a Pattern or an ArcStrength, not {type(found).__name__}"
        )
    return found


def _logs(model: Model, rows: Dataset, target: Name | None) -> np.ndarray:
    """The log-probability of each row, or of its `target`."""
    if target is None:
        return model.log_prob(rows, progress=False)
    inside, labels = flat(model), rows.codes[:, list(rows.states).index(target)]
    v = inside.position(target)
    return _target_logs(inside, v, labels, batches_in_reach(inside, rows, v, (), "raise", False))


def _target_logs(model: FlatTables, v: int, labels: Any, batches: Iterable[Reach]) -> np.ndarray:
    """A row that rules out every state of the target has -inf."""
    of_block = partial(sliced_posteriors, model, targets=[v], in_logs=True)
    logs, done = np.empty(len(labels)), 0
    for batch in batches:
        for posteriors, ruled_out in map_blocks(of_block, model.layout, *batch):
            own = slice(done, done := done + len(ruled_out))
            found = posteriors[labels[own], np.arange(len(ruled_out))]
            logs[own] = np.where(ruled_out, -np.inf, found)
    return logs
