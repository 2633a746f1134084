"""The classifier."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d

from bncount.core.aliases import GraphLike, MatrixLike
from bncount.core.errors import DataError, check_choice, closest, preview
from bncount.core.flat_tables import flat
from bncount.core.graph import Graph, as_graph
from bncount.core.labels import LabelIndex, Name, StatesLike, plain, sort_labels
from bncount.core.labels.intervals import refuse_overlap
from bncount.core.labels.settling import settle
from bncount.core.limits import MAX_CELLS, check_table_sizes
from bncount.core.optional import is_instance
from bncount.data.coding.coded import Coded, code_dtype
from bncount.data.coding.columns import code_column
from bncount.data.reading import Missing, Unknown
from bncount.data.sources.dataset import has_gaps
from bncount.data.sources.frames import raw_column
from bncount.learn import tan
from bncount.models.counts import Counts
from bncount.models.flat_counts import FlatCounts
from bncount.models.from_rows import count
from bncount.models.model import estimate
from bncount.models.posteriors import label_array, most_probable, posterior_blocks
from bncount.models.priors import Prior, checked_prior, following
from bncount.models.scores import Score
from bncount.passes.encode import encode
from bncount.sklearn.base import (
    Features,
    FitInput,
    NetworkEstimator,
    Search,
    Target,
    column_positions,
    row_weights,
    suggesting_bins,
)
from bncount.sklearn.few_rows import FewRows

_HEAD_ROWS = 50  # a shorter column may have only new labels by chance
_SMALL_CODES = 1024  # above this, integers that leave most of their range unused are years or ids


class NetworkClassifier(ClassifierMixin, NetworkEstimator):
    """Predicts a class by exact inference in a Bayesian network.

    Nodes have the columns' names if those are all text, and otherwise their positions. Columns that
    are not nodes are ignored. With `prior=0`, a row that rules out every class gets the classes'
    overall probabilities.

    In naive Bayes, as in `CategoricalNB`, a column of integers from 0 up has the states 0 to its
    greatest, seen or not. A column that reaches 1,024 and leaves over half of that range unused,
    such as years, has only the labels seen. So has any column under a given graph. `min_categories`
    applies `CategoricalNB`'s rule in these cases too, and `states` overrides both.

    Args:
        graph: None for naive Bayes, or any graph that `bncount.fit` takes. Its nodes are columns
            of X, and one more that stands for y. To learn it from the first batch: `"tan"` for
            tree-augmented naive Bayes, `"hill_climb"`, or a search such as
            `functools.partial(bncount.hill_climb, score="aic")`.
        bins: A number of quantile bins, or `"mdl"` for the cuts that best tell the classes apart.
            It applies to the columns that `bncount.find_bins` picks, unless `states` has them.
            The edges come from the first batch.
        tan_score: The score by which `"tan"` chooses arcs, as in `bncount.tan`.
        prior: A pseudo-count for each cell. Like `CategoricalNB`'s `alpha`, it does not smooth the
            table of a class with no parents. Any other prior acts as in `bncount.fit`.
        states: For some or all columns, the labels in order, `r` for `range(r)`, or `Bins`.
        min_categories: As in `CategoricalNB`: the least number of states of integer columns.
        missing: For a missing cell in fitting: `"available"`, `"drop"` or `"raise"`.
        unknown: For a label that fitting never saw: `"missing"` to sum it out, or `"raise"`. A
            long column with no known label is refused in either case.

    Attributes:
        classes_: The sorted labels of y.
        model_: The `bncount.Model`.
        target_: The name of its node for y.

    Example:
        >>> from bncount.sklearn import NetworkClassifier
        >>> X, y = [["wet"], ["wet"], ["dry"], ["wet"]], ["rain", "rain", "sun", "sun"]
        >>> classifier = NetworkClassifier().fit(X, y)
        >>> classifier.model_[0]
        class  0=dry  0=wet
         rain   0.25   0.75
          sun    0.5    0.5
    """

    classes_: np.ndarray
    target_: Name
    _allowed: np.ndarray | None  # the classes, if they were given

    def __init__(
        self,
        graph: GraphLike | Search | None = None,
        *,
        bins: int | Literal["mdl"] | None = None,
        tan_score: Score = "loglik",
        prior: Prior = 1.0,
        states: StatesLike | None = None,
        min_categories: ArrayLike | None = None,
        missing: Missing = "available",
        unknown: Unknown = "missing",
    ) -> None:
        self.graph = graph
        self.bins = bins
        self.tan_score = tan_score
        self.prior = prior
        self.states = states
        self.min_categories = min_categories
        self.missing = missing
        self.unknown = unknown

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the model from these rows alone, forgetting any earlier ones.

        Args:
            X: A pandas or Polars frame, an Arrow table or a 2-D array, with any labels.
            y: The class of each row.
            sample_weight: How many rows each row counts as.

        Returns:
            The classifier itself.

        Raises:
            DataError: X has fractions but no `bins`, y has a missing value, or the graph does not
                fit X.

        Example:
            >>> from bncount.sklearn import NetworkClassifier
            >>> X, y = [["wet"], ["wet"], ["dry"], ["wet"]], ["rain", "rain", "sun", "sun"]
            >>> classifier = NetworkClassifier().fit(X, y)
            >>> classifier.classes_.tolist()
            ['rain', 'sun']
        """
        self._forget()
        return self.partial_fit(X, y, sample_weight=sample_weight)

    @suggesting_bins()
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch, as if it had been in one fit with the earlier ones. It may have new labels.

        Args:
            X: A pandas or Polars frame, an Arrow table or a 2-D array, with any labels.
            y: The class of each row.
            classes: All the labels that y may have. Without it, a batch may bring new classes.
            sample_weight: How many rows each row counts as.

        Returns:
            The classifier itself.

        Raises:
            DataError: As in `fit`, or y has a label outside `classes`.

        Example:
            >>> from bncount.sklearn import NetworkClassifier
            >>> X, y = [["wet"], ["wet"], ["dry"], ["wet"]], ["rain", "rain", "sun", "sun"]
            >>> classifier = NetworkClassifier().fit(X, y)
            >>> classifier.partial_fit([["white"]], ["snow"]).classes_.tolist()
            ['rain', 'snow', 'sun']
        """
        check_choice("unknown", self.unknown, "missing", "raise")
        if y is None:
            raise ValueError("the classifier requires y to be passed, but the target y is None")
        is_first = not hasattr(self, "model_")
        rows, (codes, labels) = Features(X, self, reset=is_first), _coded_classes(y)
        if len(codes) != rows.length:
            raise DataError(f"X has {rows.length:,} rows, but y has {len(codes):,}")
        graph, target = self._structure(rows, y) if is_first else (self.model_.graph, self.target_)
        self._prior(graph, target)  # checked before the long pass

        allowed = None if is_first else self._allowed
        if classes is not None:
            allowed = np.asarray(classes)
        elif declared := self._declared(graph).get(target):
            allowed = label_array(declared)
        every = labels if allowed is None else allowed
        every = np.unique(every) if is_first else _all_classes(self.classes_, every, allowed)
        states = tuple(map(plain, every))
        moves = LabelIndex(states).positions(list(map(plain, labels)))
        if (moves < 0).any():
            raise DataError(
                f"y has the label {plain(labels[moves.argmin()])!r}, which is not among the"
                f" classes {preview(states)}"
            )
        if (moves != np.arange(len(moves))).any():
            codes = moves.astype(code_dtype(len(states))).take(codes)

        positions = column_positions([node for node in graph.nodes if node != target], rows)
        weights = row_weights(sample_weight, rows.length)
        batch = FitInput(rows, positions, weights, Target(target, codes, states))
        if is_first:
            self._find_bins(graph, batch)
            tree = partial(tan, target=target, score=self.tan_score)
            if search := tree if self._learns_tree() else self._search():
                graph = self._searched(search, graph, batch)
        counts = self._count(graph, batch)
        sized = self._with_all_codes(counts, positions, len(rows.names))
        prior = self._prior(graph, target)
        # An array as the prior follows the declared order, which need not be that of `classes_`.
        declared = tuple(self._declared(graph).get(target, ()))
        ordered = declared if set(declared) == set(states) else states
        final = Counts(sized.on({target: ordered}))
        if not is_first and self.model_.prior is not None and isinstance(self.prior, Mapping):
            prior = following(self.model_.prior, self.model_, final.states)
        self.model_ = estimate(final, prior=prior)
        self.classes_, self.target_, self._allowed = every, target, allowed
        self._counts, self._positions = counts, positions
        self._few_rows = FewRows(self.model_, target, positions)
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The most probable class of each row; in a tie, the first.

        Args:
            X: Rows with the columns of the fit. Missing cells are summed out.

        Returns:
            An array of labels from `classes_`.

        Raises:
            DataError: X has fractions that were not binned, or a label that `unknown` refuses.

        Example:
            >>> from bncount.sklearn import NetworkClassifier
            >>> X, y = [["wet"], ["wet"], ["dry"], ["wet"]], ["rain", "rain", "sun", "sun"]
            >>> classifier = NetworkClassifier().fit(X, y)
            >>> classifier.predict([["wet"], ["dry"]]).tolist()
            ['rain', 'sun']
        """
        best = np.concatenate(list(map(most_probable, self._posteriors(X))))
        return self.classes_.take(best)

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """P(class | row), exactly.

        Args:
            X: Rows with the columns of the fit. Missing cells are summed out.

        Returns:
            A float64 array with a column for each of `classes_`.

        Raises:
            DataError: X has fractions that were not binned, or a label that `unknown` refuses.

        Example:
            >>> from bncount.sklearn import NetworkClassifier
            >>> X, y = [["wet"], ["wet"], ["dry"], ["wet"]], ["rain", "rain", "sun", "sun"]
            >>> classifier = NetworkClassifier().fit(X, y)
            >>> classifier.predict_proba([["wet"]]).round(2).tolist()
            [[0.6, 0.4]]
        """
        return np.concatenate(list(self._posteriors(X)))

    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """The natural log of P(class | row), also where the probability would underflow.

        Args:
            X: Rows with the columns of the fit. Missing cells are summed out.

        Returns:
            A float64 array with a column for each of `classes_`.

        Raises:
            DataError: X has fractions that were not binned, or a label that `unknown` refuses.

        Example:
            >>> from bncount.sklearn import NetworkClassifier
            >>> X, y = [["wet"], ["wet"], ["dry"], ["wet"]], ["rain", "rain", "sun", "sun"]
            >>> classifier = NetworkClassifier().fit(X, y)
            >>> classifier.predict_log_proba([["wet"]]).round(2).tolist()
            [[-0.51, -0.92]]
        """
        return np.concatenate(list(self._posteriors(X, in_logs=True)))

    def _posteriors(self, X: Any, in_logs: bool = False) -> Iterator[np.ndarray]:
        rows, model = self._fitted_rows(X), self.model_
        is_as_fitted = self._few_rows.model is model  # users may assign to `model_`
        few = self._few_rows.posteriors(rows, in_logs) if is_as_fitted else None
        found: Iterable[np.ndarray]
        if few is None:
            self._refuse_fractions(rows)
            data = rows.data(self._positions, {})
            parts = posterior_blocks(
                flat(model), data, self.target_, self.unknown, "marginal", False, in_logs
            )
            found = (part.whole() for part in parts)
        else:
            found = [few]
        self._refuse_unseen_codes(rows)
        order = LabelIndex(model.states[self.target_]).positions([*map(plain, self.classes_)])
        return (probabilities.T[order].T for probabilities in found)

    def _refuse_unseen_codes(self, features: Features) -> None:
        """Refuse a long column with no label that fitting saw, as `count` does.

        Smoothing adds unseen codes to the model's states, which would hide such a column.
        """
        if self.min_categories is not None or features.length < _HEAD_ROWS:
            return
        counted, smoothed = self._counts.states, self.model_.states
        for node, position in self._positions.items():
            if len(seen := counted[node]) < len(smoothed[node]):
                column = features.column(position)
                head = code_column(node, raw_column(node, column[:_HEAD_ROWS]))
                if set(seen).isdisjoint(head.labels[i] for i in head.used(range(len(head.labels)))):
                    options: Any = {"missing": "available", "unknown": "missing"}
                    count(Graph(nodes=[node]), {node: column}, states={node: seen}, **options)

    def _learns_tree(self) -> bool:
        return isinstance(self.graph, str) and self.graph == "tan"

    def _structure(self, rows: Features, y: Any) -> tuple[Graph, Name]:
        """The graph, and its node for y."""
        if self.graph is None or self._learns_tree() or self._search():
            target = name if isinstance(name := getattr(y, "name", None), str) and name else "class"
            while LabelIndex(rows.names).find(target) >= 0:
                target += "_"
            return Graph([(target, column) for column in rows.names]), target
        if isinstance(self.graph, str) and "[" not in self.graph:
            raise ValueError(
                f"graph= must be None, 'tan', 'hill_climb' or a graph, not {self.graph!r}"
            )
        graph = as_graph(self.graph)
        positions = column_positions(graph.nodes, rows)
        others = [node for node in graph.nodes if node not in positions]
        if len(others) != 1 or not positions:
            raise DataError(
                "the graph's nodes must be columns of X, and one more that stands for y; but X has"
                f" the columns {preview(rows.names)}, and the other nodes are {preview(others)}"
            )
        [node], used = others, set(positions.values())
        close = closest(node, [name for i, name in enumerate(rows.names) if i not in used])
        if close is not None and node != getattr(y, "name", None):
            raise DataError(
                f"the node {node!r} is no column of X, so it would stand for y, but X has "
                f"{close!r}",
                "mend the spelling, or give y that name, or the node a less alike one",
            )
        return graph, node

    def _prior(self, graph: Graph, target: Name) -> Prior:
        prior = checked_prior(self.prior, graph)
        if isinstance(prior, float) and not graph.parents(target):
            return {node: prior for node in graph.nodes if node != target}
        return prior

    def _with_all_codes(self, counts: Counts, positions: dict[Name, int], width: int) -> FlatCounts:
        """CategoricalNB smooths over the codes 0 to the greatest, whether they occur or not."""
        least = np.asarray(0 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu" or least.shape not in ((), (width,)):
            raise ValueError(
                f"min_categories must be an integer, or one for each of the {width} columns, not"
                f" {self.min_categories!r}"
            )
        sizes = {node: len(labels) for node, labels in counts.states.items()}
        for node, position in positions.items():
            labels: Any = counts.states[node]
            if not flat(counts).vocabularies[node].is_declared and all(
                isinstance(x, int) and x >= 0 for x in labels
            ):
                size = max(max(labels) + 1, int(least[position] if least.ndim else least))
                like_codes = self.graph is None and size <= max(_SMALL_CODES, 2 * len(labels))
                if like_codes or self.min_categories is not None:
                    sizes[node] = size
        check_table_sizes(counts.graph, tuple(sizes.values()), MAX_CELLS)
        grown = {n: tuple(range(size)) for n, size in sizes.items() if size > len(counts.states[n])}
        return flat(counts).on(grown)


def _all_classes(earlier: np.ndarray, new: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """The classes of both batches, by the rules for any column's labels."""
    labels = list(map(plain, [*earlier, *new]))
    states = sort_labels(settle(labels))
    if allowed is None and len(states) > max(len(earlier), len(new)):
        refuse_overlap("y", states)
    return np.union1d(earlier, new) if set(states) == set(labels) else label_array(states)


def _coded_classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the labels that occur, and those labels in the type of y."""
    if not (is_instance(y, "pandas", "Series") or is_instance(y, "polars", "Series")):
        given, y = y, column_or_1d(y, warn=True)
        if isinstance(given, list | tuple) and y.dtype.kind == "U":
            y = np.array(given, object).ravel()  # or NaN would be the label "nan"
    dtype = y.dtype if isinstance(y.dtype, np.dtype) else np.dtype(object)
    if dtype.kind == "f":
        assert_all_finite(y, input_name="y")
    try:
        coded = encode({"y": y})
    except DataError as error:
        raise DataError(f"Unknown label type: y must hold classes, but {error}") from None
    if has_gaps(coded):
        raise DataError("y has a missing value", "leave out the rows whose class is not known")
    codes, labels = np.asarray(coded.codes)[:, 0], coded.states["y"]
    used = Coded(codes, labels).used(range(len(labels)))
    if len(used) < len(labels):  # a categorical's
        codes = np.searchsorted(used, range(len(labels))).astype(codes.dtype).take(codes)
    classes = label_array([labels[code] for code in used])
    return codes, classes.astype(dtype) if dtype.kind in "iufUmM" else classes
