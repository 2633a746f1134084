"""The density estimator."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from bncount.core.aliases import GraphLike, MatrixLike
from bncount.core.errors import DataError, check_choice, preview
from bncount.core.graph import Graph, as_graph
from bncount.core.labels import LabelIndex, Name, StatesLike, is_missing
from bncount.data.coding.binning import code_binned
from bncount.data.coding.coded import Coded
from bncount.data.coding.columns import code_column
from bncount.data.reading import Missing
from bncount.data.sources.dataset import Dataset, trusted_dataset
from bncount.data.sources.frames import raw_column
from bncount.data.weights import checked_weights
from bncount.models.log_prob import weighted_total
from bncount.models.model import estimate
from bncount.models.priors import Prior, checked_prior
from bncount.sklearn.base import (
    Features,
    FitInput,
    NetworkEstimator,
    Search,
    column_positions,
    row_weights,
    suggesting_bins,
)
from bncount.sklearn.within_bins import WithinBins


class NetworkDensity(DensityMixin, NetworkEstimator):
    """The probability of rows under a Bayesian network.

    Nodes have the columns' names if those are all text, and otherwise their positions. Columns that
    are not nodes are ignored. A new label is `"rare"` by default, since summing it out would make
    its row look usual.

    Args:
        graph: None for independent columns, or a graph over columns of X, as in `bncount.fit`.
            To learn it from the first batch: `"hill_climb"`, or a search such as
            `functools.partial(bncount.hill_climb, score="aic")`.
        bins: A number of quantile bins for the columns that `bncount.find_bins` picks, unless
            `states` has them. The edges come from the first batch. Scores are then densities in
            those columns: even within a bin, with an exponential tail at each end.
        prior: A pseudo-count for each cell, or any other prior of `bncount.fit`.
        states: For some or all columns, the labels in order, `r` for `range(r)`, or `Bins`.
        missing: For a missing cell in fitting: `"available"`, `"drop"` or `"raise"`.
        unknown: For a label that fitting never saw: `"rare"` to give it the chance 1 / (N + 1)
            after N rows, `"missing"` to sum it out, or `"raise"`.

    Attributes:
        model_: The `bncount.Model`.

    Example:
        >>> from bncount.sklearn import NetworkDensity
        >>> density = NetworkDensity([(0, 1)]).fit([["rain", "wet"], ["sun", "dry"]])
        >>> density.score_samples([["rain", "wet"], ["rain", "dry"]]).round(2).tolist()
        [-1.1, -1.79]
    """

    def __init__(
        self,
        graph: GraphLike | Search | None = None,
        *,
        bins: int | None = None,
        prior: Prior = 1.0,
        states: StatesLike | None = None,
        missing: Missing = "available",
        unknown: Literal["rare", "missing", "raise"] = "rare",
    ) -> None:
        self.graph = graph
        self.bins = bins
        self.prior = prior
        self.states = states
        self.missing = missing
        self.unknown = unknown

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the model from these rows alone, forgetting any earlier ones.

        Args:
            X: A pandas or Polars frame, an Arrow table or a 2-D array, with any labels.
            y: Ignored.
            sample_weight: How many rows each row counts as.

        Returns:
            The estimator itself.

        Raises:
            DataError: X has fractions but no `bins`, or lacks a column for a node of the graph.

        Example:
            >>> from bncount.sklearn import NetworkDensity
            >>> density = NetworkDensity().fit([["wet"], ["wet"], ["dry"]])
            >>> density.model_[0].values.tolist()
            [0.4, 0.6]
        """
        self._forget()
        return self.partial_fit(X, sample_weight=sample_weight)

    @suggesting_bins()
    def partial_fit(
        self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a batch, as if it had been in one fit with the earlier ones. It may have new labels.

        Args:
            X: A pandas or Polars frame, an Arrow table or a 2-D array, with any labels.
            y: Ignored.
            sample_weight: How many rows each row counts as.

        Returns:
            The estimator itself.

        Raises:
            DataError: As in `fit`.

        Example:
            >>> from bncount.sklearn import NetworkDensity
            >>> density = NetworkDensity().fit([["wet"], ["wet"], ["dry"]])
            >>> density.partial_fit([["dry"]]).model_[0].values.tolist()
            [0.5, 0.5]
        """
        check_choice("unknown", self.unknown, "rare", "missing", "raise")
        is_first = not hasattr(self, "model_")
        rows = Features(X, self, reset=is_first)
        graph = self._structure(rows) if is_first else self.model_.graph
        prior, positions = checked_prior(self.prior, graph), column_positions(graph.nodes, rows)
        if absent := [node for node in graph.nodes if node not in positions]:
            raise DataError(
                f"the graph's nodes {preview(absent)} are not among the columns of X,"
                f" {preview(rows.names)}"
            )
        batch = FitInput(rows, positions, row_weights(sample_weight, rows.length))
        if is_first:
            self._find_bins(graph, batch)
            self._within = {
                node: WithinBins(node, bins, rows.column(positions[node]), batch.weights)
                for node, bins in self._bins.items()
                if bins.edges
            }
            if search := self._search():
                graph = self._searched(search, graph, batch)
        counts = self._count(graph, batch)
        self.model_ = estimate(counts, prior=prior)
        self._counts, self._positions = counts, positions
        return self

    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """The natural log of each row's probability or, with `bins`, of its density.

        Args:
            X: Rows with the columns of the fit. Missing cells are summed out.

        Returns:
            A float64 array with a value for each row.

        Raises:
            DataError: X has fractions that were not binned, or a label that `unknown` refuses.

        Example:
            >>> from bncount.sklearn import NetworkDensity
            >>> density = NetworkDensity().fit([["wet"], ["wet"], ["dry"]])
            >>> density.score_samples([["wet"], ["never seen"]]).round(2).tolist()
            [-0.51, -1.39]
        """
        rows = self._fitted_rows(X)
        self._refuse_fractions(rows)
        logs = self._log_prob(rows)
        for node, within in self._within.items():
            logs = logs + within.log_density(rows.column(self._positions[node]))
        return logs

    def score(
        self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The total log-likelihood, as for `KernelDensity`.

        Args:
            X: Rows with the columns of the fit. Missing cells are summed out.
            y: Ignored.
            sample_weight: How many rows each row counts as.

        Returns:
            The weighted sum of `score_samples`.

        Raises:
            DataError: X has fractions that were not binned, or a label that `unknown` refuses.

        Example:
            >>> from bncount.sklearn import NetworkDensity
            >>> density = NetworkDensity().fit([["wet"], ["wet"], ["dry"]])
            >>> round(density.score([["wet"], ["dry"]]), 2)
            -1.43
        """
        logs = self.score_samples(X)
        weights = row_weights(sample_weight, len(logs))
        return weighted_total(logs, None if weights is None else checked_weights(weights))

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> Dataset:
        """Draw independent rows from the fitted model.

        Args:
            n_samples: How many.
            random_state: An integer, a NumPy RandomState, or None for NumPy's global one.

        Returns:
            A Dataset of the graph's columns, in the order of X. Its `to_pandas()` has the labels.

        Example:
            >>> from bncount.sklearn import NetworkDensity
            >>> density = NetworkDensity().fit([["wet"], ["wet"], ["dry"]])
            >>> density.sample(5, random_state=0)
            Dataset(5 rows, columns=[0])
        """
        check_is_fitted(self)
        seed = int(check_random_state(random_state).randint(2**63, dtype=np.int64))
        drawn, nodes = self.model_.sample(n_samples, seed=seed), self.model_.graph.nodes
        order = sorted(range(len(nodes)), key=lambda v: self._positions[nodes[v]])  # as in X
        states = {nodes[v]: drawn.states[nodes[v]] for v in order}
        return trusted_dataset(np.asarray(drawn.codes).T[order].T, states)

    def _structure(self, rows: Features) -> Graph:
        if self.graph is None or self._search():
            return Graph(nodes=rows.names)
        if isinstance(self.graph, str) and "[" not in self.graph:
            raise ValueError(f"graph= must be None, 'hill_climb' or a graph, not {self.graph!r}")
        return as_graph(self.graph)

    def _log_prob(self, rows: Features) -> np.ndarray:
        unknown: Any = "raise" if self.unknown == "rare" else self.unknown
        try:
            data = rows.data(self._positions, {})
            return self.model_.log_prob(data, unknown=unknown, progress=False)
        except DataError:
            if self.unknown != "rare":
                raise
        columns, new_cells = self._without_new_labels(rows)
        # Summed out alone, a new label would make its row look more usual than any seen one.
        penalty = new_cells * math.log1p(self._counts.n_rows)
        return self.model_.log_prob(columns, progress=False) - penalty

    def _without_new_labels(self, rows: Features) -> tuple[dict[Name, Coded], np.ndarray]:
        """The columns with a gap for each new label, and how many of those each row has."""
        columns, cells = {}, np.zeros(rows.length, np.int32)
        for node, position in self._positions.items():
            column, states = raw_column(node, rows.column(position)), self.model_.states[node]
            index = LabelIndex(states)
            binned = code_binned(column, index.intervals, states) if index.intervals else None
            coded = code_column(node, column) if binned is None else binned
            labels = list(coded.labels)
            is_new = np.zeros(len(labels) + 1, bool)  # the last entry is for the code -1
            for code in coded.used(range(len(labels))):
                if not is_missing(labels[code]) and index.find(labels[code]) < 0:
                    is_new[code], labels[code] = True, None
            if is_new.any():
                cells += is_new[np.subtract(coded.codes, coded.low, dtype=np.intp)]
            columns[node] = replace(coded, labels=labels)
        return columns, cells
