"""What both estimators share: reading X without copying it, and counting."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from bncount.core.errors import DataError, NoRowsError, preview
from bncount.core.flat_tables import NodeTables, flat
from bncount.core.graph import Graph, Pattern
from bncount.core.labels import Label, LabelIndex, Name, StatesLike, declared_states
from bncount.core.labels.bins import Bins
from bncount.core.labels.vocabulary import Vocabulary
from bncount.core.optional import is_instance
from bncount.data.chunk import Chunk
from bncount.data.coding.cells import BIN_IT
from bncount.data.coding.coded import Coded
from bncount.data.reading import Missing
from bncount.data.sources.arrays import column_chunks
from bncount.data.sources.frames import pandas_columns
from bncount.learn import hill_climb
from bncount.learn.bins.find import find_bins
from bncount.learn.structure.strength import ArcStrength
from bncount.learn.validation import searched_graph
from bncount.models.counts import Counts
from bncount.models.from_rows import count
from bncount.models.model import Model

Search: TypeAlias = Callable[..., Graph | Pattern | ArcStrength]

_CHECKED_ROWS = 1000
_WEIGHTS = object()  # a name that no column of X has


class Features:
    """A checked X, as a frame's columns or as a 2-D array."""

    def __init__(self, X: Any, estimator: BaseEstimator, reset: bool) -> None:
        self._columns = _frame_columns(X)
        if self._columns is None:
            X = self._array = _as_array(X, estimator)
        elif not all(X.shape):
            raise ValueError(f"X needs at least one row and one column, but is {X.shape}")
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        self.length, width = X.shape
        self.names: list[Name] = list(getattr(estimator, "feature_names_in_", range(width)))
        headings = X.columns.tolist() if is_instance(X, "pandas", "DataFrame") else []
        if headings != self.names and set(headings) == set(self.names):
            raise DataError(
                "columns named 0, 1, ... are read by position, so put them in that order"
            )

    def column(self, position: int) -> Any:
        return self._array[:, position] if self._columns is None else self._columns[position]

    def numbers(self) -> np.ndarray | None:
        """X as a 2-D array, if it holds only NumPy's integers and floats."""
        parts = [self._array] if self._columns is None else self._columns
        if not all(type(part) is np.ndarray and part.dtype.kind in "iuf" for part in parts):
            return None
        return self._array if self._columns is None else np.array(self._columns).T

    def data(self, positions: dict[Name, int], beside: Mapping[Name, np.ndarray]) -> Any:
        """A source for one pass over the columns at `positions`, and further ones."""
        if self._columns is not None:
            return {name: self._columns[i] for name, i in positions.items()} | dict(beside)
        chunks = column_chunks(self._array, positions)
        if (first := next(chunks)).rows == self.length:  # a stream would be copied
            return first.columns | dict(beside)
        return _pieces(chain(iter([first]), chunks), beside)


def _pieces(chunks: Iterator[Chunk], beside: Mapping[Name, np.ndarray]) -> Iterator[Any]:
    start = 0
    for chunk in chunks:
        rows = slice(start, start + chunk.rows)
        yield chunk.columns | {name: values[rows] for name, values in beside.items()}
        start = rows.stop


def _frame_columns(X: Any) -> list[Any] | None:
    if is_instance(X, "pandas", "DataFrame"):
        return pandas_columns(X)
    if is_instance(X, "polars", "DataFrame"):
        return X.get_columns()
    return X.columns if isinstance(X, pa.Table) else None


def _as_array(X: Any, estimator: BaseEstimator) -> np.ndarray:
    array = check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X")
    if isinstance(X, list | tuple) and array.dtype.kind == "U":
        return np.array(X, object)  # or NaN would be the label "nan"
    return X if isinstance(X, np.ma.MaskedArray) else array


class Target(NamedTuple):
    node: Name
    codes: np.ndarray
    labels: tuple[Label, ...]


class FitInput(NamedTuple):
    """What one call of `partial_fit` brings."""

    X: Features
    positions: dict[Name, int]  # of the nodes among the columns of X
    weights: np.ndarray | None
    target: Target | None = None


class NetworkEstimator(BaseEstimator):
    graph: Any
    bins: Any
    states: StatesLike | None
    missing: Missing
    model_: Model
    _bins: Mapping[Name, Bins] = {}  # as found in the first batch
    _counts: Counts  # as counted, to add the next batch to
    _positions: dict[Name, int]  # of the nodes among the columns of X

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    def _forget(self) -> None:
        for name in "model_", "classes_", "_bins":
            if name in vars(self):
                delattr(self, name)

    def _fitted_rows(self, X: Any) -> Features:
        check_is_fitted(self)
        return Features(X, self, reset=False)

    def _refuse_fractions(self, rows: Features) -> None:
        """Those that were not binned would all be summed out as unknown labels, with no error."""
        for node, position in self._positions.items():
            head = rows.column(position)[:_CHECKED_ROWS]
            if isinstance(head, Coded):
                floats = [code for code, label in enumerate(head.labels) if type(label) is float]
                head = [head.labels[code] for code in floats and head.used(floats)]
            head = np.asarray(head)
            states = self.model_.states[node]
            if head.dtype.kind == "f" and float not in map(type, states):
                for value in head[np.isfinite(head) & (head != np.trunc(head))][:1]:
                    if not (index := LabelIndex(states)).intervals and index.find(value) < 0:
                        raise DataError(
                            f"column {node!r} holds {value}, a fraction, but was fitted as labels",
                            "bin it as in fit",
                            "fit with Bins for it in states=",
                        )

    def _declared(self, graph: Graph) -> dict[Name, Sequence[Label]]:
        brought = dict(self.graph.states) if isinstance(self.graph, NodeTables) else {}
        declared, index = declared_states(self.states), LabelIndex(graph.nodes)
        found = {name: index.find(name) for name in declared}
        given = {graph.nodes[i] if i >= 0 else n: declared[n] for n, i in found.items()}
        return {**self._bins, **brought, **given}

    def _search(self) -> Search | None:
        """The function that learns the graph, if `graph` names one or is one."""
        if isinstance(self.graph, str):
            return hill_climb if self.graph == "hill_climb" else None
        return self.graph if callable(self.graph) else None

    def _searched(self, search: Search, graph: Graph, batch: FitInput) -> Graph:
        data, options = self._source(graph, batch)
        found = searched_graph(search(data, missing=self.missing, **options))
        if set(found.nodes) != set(graph.nodes):
            raise ValueError(f"the search must give a graph of {preview(graph.nodes)}")
        return found

    def _find_bins(self, graph: Graph, batch: FitInput) -> None:
        self._bins, target = {}, batch.target
        if self.bins is None:
            return
        if target and self.bins == "mdl":
            rule: dict[str, Any] = {"method": "mdl", "target": target.node}
        elif isinstance(self.bins, int | np.integer):
            rule, batch = {"bins": self.bins}, batch._replace(target=None)
        else:
            choices = "None, an integer or 'mdl'" if target else "None or an integer"
            raise ValueError(f"bins= must be {choices}, not {self.bins!r}; Bins go in states=")
        if batch.X.length == 1:
            raise DataError("bins= needs more than one sample in the first batch")
        data, options = self._source(graph, batch)
        self._bins = find_bins(data, **rule, **options)

    def _count(self, graph: Graph, batch: FitInput) -> Counts:
        """The counts so far and those of `batch`."""
        data, options = self._source(graph, batch)
        if is_later := hasattr(self, "model_"):  # this batch may have nothing but gaps in a column
            options["states"] = {**flat(self._counts).states_so_far(), **options["states"]}
        try:
            counts = count(graph, data, missing=self.missing, **options)
        except NoRowsError:
            if is_later:
                return self._counts
            raise
        named = dict(flat(counts).vocabularies)
        if target := batch.target:  # it was counted as codes
            named[target.node] = Vocabulary.of(target.labels, batch.X.length, is_declared=True)
        # The counts remember an array of weights as None.
        kept = {
            (name, None if value is _WEIGHTS else value) for name, value in flat(counts).options
        }
        counts = Counts(flat(counts).changed(vocabularies=named, options=frozenset(kept)))
        return self._counts + counts if is_later else counts

    def _source(self, graph: Graph, batch: FitInput) -> tuple[Any, dict[str, Any]]:
        """Data for one pass, with the target as codes, and the options that go with it."""
        beside: dict[Name, np.ndarray] = {}
        options: dict[str, Any] = {"states": self._declared(graph), "progress": False}
        if batch.target:
            node, codes, labels = batch.target
            beside[node], options["states"][node] = codes, range(len(labels))
        if batch.weights is not None:
            beside[_WEIGHTS], options["weights"] = batch.weights, _WEIGHTS
        return batch.X.data(batch.positions, beside), options


@contextmanager
def suggesting_bins() -> Iterator[None]:
    """`find_bins` outside of `fit` would see the test rows, so the remedy here is `bins=`."""
    try:
        yield
    except DataError as error:
        if BIN_IT not in error.remedies:
            raise
        raise DataError(error.cause, "pass bins=", "give it Bins or labels in states=") from None


def column_positions(nodes: Sequence[Name], rows: Features) -> dict[Name, int]:
    """The nodes that are columns. In a model string, "0" finds an array's column 0."""
    found = zip(nodes, LabelIndex(rows.names).positions(nodes).tolist(), strict=True)
    return {node: position for node, position in found if position >= 0}


def row_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight)
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (rows,):
        raise DataError(f"sample_weight must have the shape ({rows},), not {weights.shape}")
    if not weights.any():
        raise DataError("each sample_weight is zero, so there is nothing to count")
    return weights
