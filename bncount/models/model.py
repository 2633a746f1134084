"""A Bayesian network with its probability tables.

What needs JAX is imported where it is called, so a model can be opened and queried without it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from bncount.core.aliases import Data, GraphLike, MaybeNone, Weights
from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import FlatTables, NodeTables, flat, split
from bncount.core.graph import ByName, Graph, as_graph, structure_of
from bncount.core.labels import Label, Name, States, StatesLike, declared_states
from bncount.core.sparse import Sparse
from bncount.core.table import Table, max_cells_of, wrapped
from bncount.data.reading import Missing, Unknown
from bncount.models.counts import Counts
from bncount.models.distribution import Distribution
from bncount.models.flat_counts import AS_IN_FIT, FlatCounts, added
from bncount.models.given_tables import checked_table, intervened
from bncount.models.intervals import interval
from bncount.models.posteriors import Impossible, best_states, joined, label_array, posterior_blocks
from bncount.models.priors import Prior, checked_prior, estimated, following
from bncount.models.renaming import Renaming
from bncount.models.scores import log_likelihood_of


class Model(NodeTables[FlatTables], Distribution[FlatTables]):
    """A Bayesian network: a graph, and a table of probabilities for each node.

    `model[node]` is the float64 Table of P(node | parents), with the axes `(*parents, node)`.
    A model is immutable. `fit` and `estimate` learn one, and the constructor builds one by hand.

    Args:
        graph: A Graph, `(parent, child)` pairs, a model string or a networkx DiGraph.
        states: For each node, the labels in order, or `r` for `range(r)`.
        tables: For each node, an array with the axes `(*parents, node)`, or a Table, which is
            matched by label. Each row must sum to 1 within 0.001, and is rescaled.

    Raises:
        DataError: A node lacks states or a table, or a table has the wrong shape or sums.

    Example:
        >>> import bncount as bn
        >>> model = bn.Model(
        ...     "[rain][wet|rain]",
        ...     {"rain": ["no", "yes"], "wet": ["no", "yes"]},
        ...     {"rain": [0.75, 0.25], "wet": [[0.8, 0.2], [0, 1]]},
        ... )
        >>> model.query("wet")
        wet=no  wet=yes
           0.6      0.4
    """

    def __init__(
        self, graph: GraphLike, states: StatesLike, tables: ByName[ArrayLike | Table]
    ) -> None:
        graph, declared = as_graph(graph), declared_states(states)
        for what, given in ("states", declared), ("tables", tables):
            if absent := [node for node in graph.nodes if node not in given]:
                raise DataError(f"{what} has nothing for the nodes {preview(absent)}")
        if spare := [node for node in tables if node not in structure_of(graph).positions]:
            raise DataError(f"tables names {preview(spare)}, which the graph lacks")
        labels = {node: tuple(declared[node]) for node in graph.nodes}
        checked = [
            checked_table(tables[node], {n: labels[n] for n in (*graph.parents(node), node)})
            for node in graph.nodes
        ]
        self._graph, max_cells = graph, max_cells_of(tables.values())
        self._flat = FlatTables(structure_of(graph), labels, *split(checked), max_cells)
        self._counts: Counts | None = None
        self._prior: Prior | None = None

    @property
    def counts(self) -> Counts | MaybeNone:
        """The counts behind the tables; None for a model built by hand."""
        return self._counts

    @property
    def prior(self) -> Prior | None:
        """The prior that the tables were estimated with; None for a model built by hand."""
        return MappingProxyType(self._prior) if isinstance(self._prior, Mapping) else self._prior

    @property
    def n_parameters(self) -> int:
        """The number of free parameters. A row of a table with `r` cells has `r - 1`."""
        return self._flat.layout.n_parameters

    def unseen(self, node: Name) -> Table:
        """Mark the settings of a node's parents for which there was no data, whatever the prior.

        Args:
            node: The node whose table to look at.

        Returns:
            A boolean Table over the parents. It is all false for a model with no counts.

        Raises:
            KeyError: The model has no such node.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[a][b|a]", {"a": [0, 0], "b": [0, 1]}, states={"a": 2})
            >>> model.unseen("b").values.tolist()
            [False, True]
        """
        inside, v = self._flat, self._flat.position(node)
        parents = {name: inside.states[name] for name in self._graph.parents(node)}
        counts = inside.stored(v) if self._counts is None else flat(self._counts).stored(v)
        if not isinstance(counts, Sparse):
            return wrapped((counts.sum(axis=-1) == 0) & (self._counts is not None), parents)
        keys = counts.listed_rows.keys
        marks = Sparse(counts.shape, keys, np.zeros(len(keys), bool), self._counts is not None)
        return wrapped(marks.selected({len(parents): 0}), parents, inside.max_cells)

    def interval(self, node: Name, level: float = 0.95) -> tuple[Table, Table]:
        """Find how sure each probability of a node's table is, from the counts and the prior.

        A cell's interval has equal tails under its posterior, Beta(its count, the rest of its row),
        with the pseudo-counts added to both. Where one of the two is 0, as can happen with no
        prior, it is Clopper and Pearson's interval instead, so a setting with no rows gets 0 to 1.
        A row of weight 3 counts as three observations.

        Args:
            node: The node whose table to look at.
            level: The chance that an interval holds its probability.

        Returns:
            `(low, high)`: two Tables like `model[node]`.

        Raises:
            KeyError: The model has no such node.
            ValueError: `level` is not between 0 and 1.
            DataError: The model has no counts, or only EM's expected ones.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[coin]", {"coin": ["heads"] * 7 + ["tails"] * 3}, prior=1)
            >>> [table.values.round(2).tolist() for table in model.interval("coin")]
            [[0.39, 0.11], [0.89, 0.61]]
        """
        return interval(self._counts, self._prior, node, level)

    def do(self, settings: ByName[Label | ByName[float] | Table]) -> Model:
        """Set some nodes from outside. Unlike evidence, this says nothing of their causes.

        Args:
            settings: For each of some nodes, a label, or a distribution: a dict from label to
                probability, or a Table of one axis.

        Returns:
            A Model with no counts, in which those nodes have no parents and have the given tables.

        Raises:
            KeyError: A name is not a node.
            DataError: A label is not among its node's states, or a distribution does not sum to 1.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> bn.fit("[rain][wet|rain]", data).do({"wet": "yes"}).query("rain")
            rain=no  rain=yes
               0.75      0.25
        """
        return self._rebuilt(*intervened(self, settings))

    def predict_proba(
        self,
        data: Data,
        target: Name,
        *,
        hidden: Collection[Name] = (),
        unknown: Unknown = "raise",
        impossible: Impossible = "raise",
        progress: bool | None = None,
    ) -> np.ndarray:
        """The exact distribution of `target` for each row.

        Missing cells and absent columns are summed out, and the target's own column is ignored. A
        2-D array must have all the columns, except for a target that comes last.

        A complete row needs only the target's Markov blanket. So labels in other columns are not
        checked, and a row that is impossible only there gets its usual answer. A column with a gap
        brings in its own blanket, and files are then read a second time.

        Args:
            data: Any source that `fit` takes but Dask and Spark. Rows keep their order.
            target: The node to predict.
            hidden: Nodes to sum out, whose columns are not read. If the data has columns that the
                model lacks, each absent node that is needed must be named here, since it could
                be one of them under another name.
            unknown: For a label outside the model's states, `"raise"` or `"missing"`.
            impossible: For a row that rules out every state of the target, `"raise"`, or
                `"marginal"` to answer as if nothing were observed.
            progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

        Returns:
            A float64 `(rows, states)` array, with columns in the order of `states[target]`.

        Raises:
            KeyError: `target` or a name in `hidden` is not a node.
            DataError: `unknown` or `impossible` refuses a row, a column seems to be misnamed, or
                a row needs a table of over 2^28 cells.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> model = bn.fit("[rain][wet|rain]", data)
            >>> model.predict_proba({"wet": ["yes", None]}, "rain").round(2).tolist()
            [[0.5, 0.5], [0.75, 0.25]]
        """
        parts = posterior_blocks(
            self._flat, data, target, unknown, impossible, progress, hidden=hidden
        )
        return joined(list(parts), len(self.states[target]))

    def predict(
        self,
        data: Data,
        target: Name,
        *,
        hidden: Collection[Name] = (),
        unknown: Unknown = "raise",
        impossible: Impossible = "raise",
        progress: bool | None = None,
    ) -> np.ndarray:
        """Each row's most probable label under `predict_proba`; in a tie, the earliest state.

        Args:
            data: Any source that `fit` takes but Dask and Spark. Rows keep their order.
            target: The node to predict.
            hidden: Nodes to sum out, whose columns are not read.
            unknown: For a label outside the model's states, `"raise"` or `"missing"`.
            impossible: For a row that rules out every state, `"raise"` or `"marginal"`.
            progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

        Returns:
            An array of labels: bool, int64 or float64 if all the states are, and otherwise object.

        Raises:
            KeyError, DataError: As in `predict_proba`.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> model = bn.fit("[rain][wet|rain]", data)
            >>> model.predict({"rain": ["yes", "no"]}, "wet").tolist()
            ['yes', 'no']
        """
        parts = posterior_blocks(
            self._flat, data, target, unknown, impossible, progress, hidden=hidden
        )
        codes = best_states(parts)
        return label_array(self.states[target]).take(codes)

    def update(
        self,
        data: Data | Counts,
        *,
        weights: Weights | None = AS_IN_FIT,
        missing: Missing = AS_IN_FIT,
        unknown: Unknown = AS_IN_FIT,
        max_cells: int = AS_IN_FIT,
        progress: bool | None = None,
    ) -> Model:
        """Learn from more rows. New labels become states, unless the fit declared the node's.

        Args:
            data: Any source that `fit` takes, or Counts of the same graph.
            weights: A column or an array. By default the fit's column; None counts each row once.
            missing: As in `fit`, and by default the fit's. `"available"` allows absent columns.
            unknown: As in `fit`, and by default the fit's.
            max_cells: As in `fit`, and by default the fit's. The model keeps the greater.
            progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

        Returns:
            The Model that one fit on the earlier rows and `data` would give. This one is unchanged.

        Raises:
            DataError: The model has no counts, as when it was built by hand, or `fit` would
                refuse the rows.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[coin]", {"coin": ["heads", "tails"]})
            >>> model.update({"coin": ["heads", "heads"]})["coin"].values.tolist()
            [0.75, 0.25]
        """
        from bncount.models.from_rows import more_counts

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
        if more.n_rows or isinstance(data, Counts):
            total = self._counts + more
        else:
            total = Counts(added([earlier, flat(more)], with_empty=True))
        return estimate(total, prior=following(self._prior, self, total.states))

    def _log_likelihood_of(self, counts: FlatCounts) -> float:
        if counts.graph != self._graph:
            raise DataError("the counts are for another graph", "make them with count(model, data)")
        ours = counts.on(self.states)
        return log_likelihood_of(ours.arranged(self._flat.structure, ours.states), self._flat)

    def _renamed(self, renaming: Renaming) -> Model:
        inside = self._flat
        if self._counts is None or self._prior is None:
            return self._rebuilt(renaming.graph(), renaming.states, inside.held, inside.sparse)
        counts = Counts(renaming.counts(flat(self._counts)))
        return learned_model(counts, renaming.prior(self._prior), inside.held, inside.sparse)

    def _rebuilt(
        self, graph: Graph, states: States, cells: np.ndarray, sparse: Mapping[int, Sparse]
    ) -> Model:
        """A model with no counts, from tables that need no check."""
        model = Model.__new__(Model)
        model._graph, model._counts, model._prior = graph, None, None
        model._flat = FlatTables(structure_of(graph), states, cells, sparse, self._flat.max_cells)
        return model

    def __eq__(self, other: object) -> bool:
        """Whether the graphs are equal and so is each table, exactly and by label."""
        if not isinstance(other, Model):
            return NotImplemented
        nodes = self._graph.nodes
        return self._graph == other._graph and all(self[node] == other[node] for node in nodes)


def learned_model(
    counts: Counts, prior: Prior, cells: np.ndarray, sparse: Mapping[int, Sparse] | None = None
) -> Model:
    model, inside = Model.__new__(Model), flat(counts)
    model._graph = inside.graph
    model._flat = FlatTables(inside.structure, inside.states, cells, sparse, inside.max_cells)
    model._counts, model._prior = counts, dict(prior) if isinstance(prior, Mapping) else prior
    return model


def estimate(counts: Counts, *, prior: Prior = 0.0) -> Model:
    """Turn counts into probabilities: the posterior mean or, with no prior, the maximum likelihood.

    Args:
        counts: What `count` returned, or a sum of such.
        prior: Pseudo-counts to add. A number is added to each cell: 0 for the maximum likelihood, 1
            for Laplace smoothing. `BDeu(ess)` spreads `ess` over each table. `Shrink()` pulls rare
            settings towards the node's marginal. A mapping gives some nodes one of those, a
            number for each state, an array shaped like their table, or a Table.

    Returns:
        A Model, which keeps the counts and the prior. A row of a table with no counts and no
        pseudo-counts is uniform.

    Raises:
        ValueError: A pseudo-count is negative or not finite.
        DataError: The prior names a node that the graph lacks, or does not fit its table.

    Example:
        >>> import bncount as bn
        >>> counts = bn.count("[coin]", {"coin": ["heads", "heads", "tails"]})
        >>> bn.estimate(counts, prior=1)["coin"].values.tolist()
        [0.6, 0.4]
    """
    if not isinstance(counts, Counts):
        raise TypeError(f"estimate() takes Counts, not {type(counts).__name__}; fit() takes data")
    prior = checked_prior(prior, counts.graph)
    return learned_model(counts, prior, *estimated(flat(counts), prior))
