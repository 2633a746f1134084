"""A Bayesian network with its probability tables."""

import operator
from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import FlatTables, NodeTables, flat
from bncount.core.graph import as_graph, structure_of
from bncount.core.labels import Name, States, StatesLike, declared_states
from bncount.core.layout import flatten
from bncount.core.limits import MAX_CELLS
from bncount.core.table import Table, aligned, has_states, wrapped
from bncount.data.reading import Missing, Unknown
from bncount.data.sources.dataset import Dataset, trusted_dataset
from bncount.engine.normalize import normalized
from bncount.engine.sample import Sampler, brood_cells
from bncount.models.counts import Counts
from bncount.models.distribution import Distribution
from bncount.models.flat_counts import FlatCounts
from bncount.models.from_rows import AS_IN_FIT, count, more_counts
from bncount.models.posteriors import Impossible, predict, predict_proba
from bncount.models.priors import Prior, checked_prior, following, pseudo_counts

ROW_SUM_TOLERANCE = 1e-3 * (1 + 1e-9)  # published tables are rounded this much


class Model(NodeTables[FlatTables], Distribution[FlatTables]):
    """`model[node]` is the Table of P(node | parents), with axes `(*parents, node)`.

    `fit` and `estimate` learn a model. To build one by hand, give each node's `states` and
    its table, as an array or as a Table, which is matched by label.
    """

    _sampler: Sampler | None = None  # the last one used

    def __init__(
        self, graph: Any, states: StatesLike, tables: Mapping[Any, ArrayLike | Table]
    ) -> None:
        graph, declared = as_graph(graph), declared_states(states)
        for what, given in ("states", declared), ("tables", tables):
            if absent := [node for node in graph.nodes if node not in given]:
                raise DataError(f"{what} has nothing for the nodes {preview(absent)}")
        if spare := [node for node in tables if node not in structure_of(graph).positions]:
            raise DataError(f"tables names {preview(spare)}, which the graph lacks")
        labels = {node: tuple(declared[node]) for node in graph.nodes}
        cells = flatten(
            _checked_table(tables[node], {n: labels[n] for n in (*graph.parents(node), node)})
            for node in graph.nodes
        )
        self._graph, self._flat = graph, FlatTables(structure_of(graph), labels, cells)
        self._counts: Counts | None = None
        self._prior: Prior | None = None

    @property
    def counts(self) -> Counts | None:
        """The counts behind the tables; None for a model built by hand."""
        return self._counts

    @property
    def prior(self) -> Prior | None:
        return MappingProxyType(self._prior) if isinstance(self._prior, Mapping) else self._prior

    @property
    def n_parameters(self) -> int:
        """The number of free parameters: each row of each table has one fewer than cells."""
        return self._flat.layout.n_parameters

    def unseen(self, node: Name) -> Table:
        """Mark the settings of the node's parents for which there was no data."""
        table = self[node]
        parents = {name: table.states[name] for name in table.names[:-1]}
        if self._counts is None:
            return wrapped(np.zeros(table.values.shape[:-1], bool), parents)
        return wrapped(self._counts[node].values.sum(axis=-1) == 0, parents)

    def sample(self, n: int, *, seed: int | np.random.Generator | None) -> Dataset:
        """Draw `n` independent rows. The same `n` and `seed` give the same rows on any cores."""
        [rows] = sample_parts(self, n, seed, max(operator.index(n), 1))
        return rows

    def predict_proba(
        self,
        data: Any,
        target: Name,
        *,
        hidden: Collection[Name] = (),
        unknown: Unknown = "raise",
        impossible: Impossible = "raise",
        progress: bool | None = None,
    ) -> np.ndarray:
        """P(target | row), exactly: a float64 array with a column for each of `states[target]`.

        Missing cells and absent columns are summed out, and the target's own column is ignored.

        Args:
            data: Any local source that `count` takes. Rows keep their order.
            hidden: Nodes to sum out, whose columns are not read. If the data has columns that the
                model lacks, an absent one may be among them under another name, and so must be
                named here.
            unknown: For a label outside the model's states, `"raise"` or `"missing"`.
            impossible: For a row that rules out every state of the target, `"raise"`, or
                `"marginal"` to answer as if nothing were observed.
            progress: Whether to draw a bar. By default, long work on a terminal or notebook does.
        """
        return predict_proba(self._flat, data, target, unknown, impossible, progress, hidden=hidden)

    def predict(
        self,
        data: Any,
        target: Name,
        *,
        hidden: Collection[Name] = (),
        unknown: Unknown = "raise",
        impossible: Impossible = "raise",
        progress: bool | None = None,
    ) -> np.ndarray:
        """Each row's most probable label under `predict_proba`; in a tie, the earliest state."""
        return predict(self._flat, data, target, unknown, impossible, progress, hidden=hidden)

    def update(
        self,
        data: Any,
        *,
        weights: Any = AS_IN_FIT,
        missing: Missing = AS_IN_FIT,
        unknown: Unknown = AS_IN_FIT,
        max_cells: int = MAX_CELLS,
        progress: bool | None = None,
    ) -> "Model":
        """Return the model that one fit on the earlier rows and `data` (or Counts) would give.

        The column of `weights`, `missing` and `unknown` are those of the fit, unless they are
        given; `weights=None` counts each row once. With `missing="available"`, the data may lack
        columns.
        """
        if self._counts is None or self._prior is None:
            raise DataError(
                "this model has no counts to add to", "use fit(model, data) to refit it"
            )
        earlier = flat(self._counts)
        if not isinstance(data, Counts):
            more = more_counts(earlier, data, weights, missing, unknown, max_cells, progress)
        elif weights is not None and weights is not AS_IN_FIT:
            raise TypeError("weights= applies to rows, not Counts; pass it to count()")
        elif data.graph == self._graph:
            own = earlier.vocabularies.items()
            more = Counts(flat(data).on({n: v.states for n, v in own if v.is_declared}, True))
        else:
            more = data  # which the sum refuses
        if more is None:
            return self
        total = self._counts + more
        return estimate(total, prior=following(self._prior, self, total.states))

    def _cells_of(self, counts: FlatCounts) -> np.ndarray:
        if counts.graph != self._graph:
            raise DataError("the counts are for another graph", "make them with count(model, data)")
        ours = counts.on(self.states)
        return ours.aligned(ours.cells, self._flat.structure, ours.states)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampler"}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model):
            return NotImplemented
        nodes = self._graph.nodes
        return self._graph == other._graph and all(self[node] == other[node] for node in nodes)


def learned_model(counts: Counts, prior: Prior, cells: np.ndarray) -> Model:
    model, inside = Model.__new__(Model), flat(counts)
    model._graph, model._flat = inside.graph, FlatTables(inside.structure, inside.states, cells)
    model._counts, model._prior = counts, dict(prior) if isinstance(prior, Mapping) else prior
    return model


def sample_parts(model: Model, n: int, seed: Any, most: int) -> Iterator[Dataset]:
    """The rows of `model.sample`, at most `most` at a time."""
    if operator.index(n) < 0:
        raise ValueError(f"the number of rows must be 0 or more, not {n}")
    start = np.uint64(np.random.default_rng(seed).bit_generator.random_raw())
    sampler, cells = model._sampler, brood_cells(int(n))
    if sampler is None or sampler.most_cells != cells:
        sampler = model._sampler = Sampler(flat(model).layout, flat(model).cells, cells)
    for first in range(0, max(n, 1), most):
        yield trusted_dataset(sampler.codes(start, first, min(most, n - first)).T, model.states)


def _checked_table(table: ArrayLike | Table, states: States) -> np.ndarray:
    *_, node = states
    if isinstance(table, Table):
        if not has_states(table, states):
            raise DataError(
                f"the table of {node!r} must have the axes {tuple(states)}, with the same states"
            )
        table = aligned(table, states)
    values, shape = np.asarray(table, np.float64), tuple(map(len, states.values()))
    if values.shape != shape:
        raise DataError(
            f"the table of {node!r} must have the shape {shape}, for the axes {tuple(states)},"
            f" not {values.shape}"
        )
    if not (values >= 0).all():
        raise DataError(f"the table of {node!r} holds {values.min()}, which is no probability")
    sums = values.sum(axis=-1, keepdims=True)
    off = np.abs(sums - 1)
    if off.max() > ROW_SUM_TOLERANCE:
        raise DataError(
            f"a row in the table of {node!r} sums to {sums.flat[off.argmax()]:.6g}, not 1;"
            f" the last axis must run over the states of {node!r}"
        )
    return np.where(off > 1e-12, values / sums, values)


def estimate(counts: Counts, *, prior: Prior = 0.0) -> Model:
    """Turn counts into tables: the posterior mean, or with no prior the maximum likelihood.

    `prior` is a pseudo-count for each cell, a `BDeu`, or a mapping from node to pseudo-counts.
    """
    if not isinstance(counts, Counts):
        raise TypeError(f"estimate() takes Counts, not {type(counts).__name__}; fit() takes data")
    prior = checked_prior(prior, counts.graph)
    with np.errstate(over="ignore"):
        pseudo = pseudo_counts(
            prior, flat(counts)
        )  # a number, or a new array that becomes the result
        cells = np.add(
            flat(counts).cells, pseudo, out=pseudo if isinstance(pseudo, np.ndarray) else None
        )
        if not np.isfinite(cells.sum()):
            raise DataError("counts and prior sum to more than float64 can hold", "scale them down")
    return learned_model(counts, prior, normalized(flat(counts).layout, cells, out=cells))


def fit(
    graph: Any,
    data: Any,
    *,
    prior: Prior = 0.0,
    states: StatesLike | None = None,
    weights: Any = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    max_cells: int = MAX_CELLS,
    progress: bool | None = None,
) -> Model:
    """Learn a model from data: `count`, then `estimate`, which describe the arguments."""
    graph = graph if isinstance(graph, NodeTables) else as_graph(graph)
    checked_prior(prior, as_graph(graph))  # before the long pass, which may be the data's only one
    counts = count(
        graph,
        data,
        states=states,
        weights=weights,
        missing=missing,
        unknown=unknown,
        max_cells=max_cells,
        progress=progress,
    )
    return estimate(counts, prior=prior)
