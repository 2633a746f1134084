"""A search's pass over its data, and what it tells of the rows and columns that it left out."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from bncount.core.arcs import as_names
from bncount.core.errors import DataError, check_finite, warn_of_data
from bncount.core.labels import Name, StatesLike, declared_states, plain
from bncount.core.reindex import Move
from bncount.data.reading import Reading, names_a_column
from bncount.data.wanted import find_columns
from bncount.learn.structure.held_table import HeldTable
from bncount.learn.structure.table_limits import most_labels
from bncount.models.priors import BDeu
from bncount.models.scores import Score, Scorer, check_weights_for
from bncount.passes.distinct_rows import SettledRows, holding
from bncount.passes.gap_states import GapsAsStates
from bncount.passes.reduce import Reduced, reduce
from bncount.passes.rounds import InRounds

Kept = TypeVar("Kept", bound=InRounds)

_MOST_UNASKED_LABELS = 2**22  # of one column; they take about half a GB
_MOST_NAMED = 3
_FOR_MANY_LABELS = "leave it out or bin it", "name it in columns= or states= if it is meant"


def search_reading(
    columns: Iterable[Name] | None,
    states: StatesLike | None,
    weights: Any,
    missing: str,
    unknown: str,
    progress: bool | None,
) -> Reading:
    names = None if columns is None else list(dict.fromkeys(as_names(columns, "columns=")))
    if names == []:
        raise ValueError("columns= is empty; leave it out to learn from every column")
    declared, policies = declared_states(states), ("raise", "drop", "available")
    return Reading(
        names,
        declared,
        weights,
        missing,
        unknown,
        progress,
        policies,
        to_host=True,
        has_graph=False,
    )


class SearchData(Generic[Kept]):
    """Reads the data into a statistic, which is then `kept`.

    The columns that are `meant` or `named` must be there. One that is meant, or is listed in the
    reading, may have any number of labels. Any other with very many is `id_like`: it is left with
    one state, so that it costs the search nothing. `data` may be a `HeldTable`.

    With `missing="available"`, the statistic gets each gap as the code 0, which `sizes` leaves out.
    """

    def __init__(
        self,
        data: Any,
        reading: Reading,
        statistic: Callable[[Sequence[Name]], Kept],
        meant: Collection[Name] = (),
        named: Collection[Name] = (),
    ) -> None:
        asked = frozenset([*(reading.columns or ()), *reading.states, *map(plain, meant)])
        self._weighted = reading.weights is not None
        self.has_gap_states = gaps = reading.missing == "available"
        self._table = table = data if isinstance(data, HeldTable) else None
        self.progress = reading.progress if table is None else table.progress
        needed = [*map(plain, meant), *named]
        series = getattr(reading.weights, "name", None) if reading.columns is None else None
        limit = partial(_check_labels, asked)
        limited = replace(reading, check_sizes=limit, progress=self.progress)

        def read(source: Any, statistic: Any) -> Reduced[Any]:
            statistic = partial(GapsAsStates, statistic) if gaps else statistic
            return reduce(source, limited, partial(_checked, needed, series, statistic))

        self.kept: Kept
        if table is None:
            self.kept, _, self.n_rows = read(data, statistic)
        elif table.rows is None:
            whole = read(table.source, holding(table.source, SettledRows)).result
            table.hold(whole)
            self.kept, self.n_rows = table.reduce(statistic)
            self.kept.dropped, self.kept.gaps = whole.dropped, whole.gaps
            table.observations = max(self.n_rows, whole.length)
        else:
            self.kept, self.n_rows = table.reduce(statistic)
        check_finite(self.n_rows * 1000.0)  # room for its logarithm
        self.names, self.sizes = self.kept.names, tuple(n - gaps for n in self.kept.sizes)
        self.id_like = self._id_like(asked)  # their labels in use, by position
        merged = {v: Move(np.full(self.kept.sizes[v], int(gaps)), 1 + gaps) for v in self.id_like}
        self.kept.move([merged.get(v) for v in range(len(self.names))])

    def note_allowed(self, allowed: np.ndarray) -> None:
        """Tell a held table which arcs the search may use, as `[child, parent]`."""
        if self._table is not None:
            self._table.allowed = allowed

    @property
    def observations(self) -> float:
        """The sum of the weights, unless they were scaled down to less than one a row."""
        return max(self.n_rows, self.kept.length)

    def scorer(self, score: Score) -> tuple[Scorer, float]:
        """The scorer, and the gap below which a search takes two scores as equal."""
        if self._weighted:
            check_weights_for(score, self.n_rows)
        prior = score.ess if isinstance(score, BDeu) else float(score == "k2")
        tolerance = (self.n_rows + prior) * 2.0 ** (-33 if self._weighted else -38)
        return Scorer(score, self.n_rows), tolerance

    def warn(
        self, remedy: str = "pass missing='available', or leave such columns out of columns="
    ) -> None:
        """Tell of the rows and columns that were left out. `remedy` is for columns with gaps."""
        gaps, dropped = self.kept.gaps, self.kept.dropped
        if self.n_rows < dropped:
            worst = [v for v in np.argsort(-gaps, kind="stable")[:_MOST_NAMED] if gaps[v]]
            listed = ", ".join(f"{self.names[v]!r} ({_spelled(gaps[v])})" for v in worst)
            warn_of_data(
                f"missing='drop' keeps only {_spelled(self.n_rows)} of"
                f" {_spelled(self.n_rows + dropped)} rows. The most gaps are in {listed}",
                remedy,
                "fill the gaps in",
                "pass only the complete rows",
            )
        if self.id_like:
            listed = ", ".join(f"{self.names[v]!r} has {n:,}" for v, n in self.id_like.items())
            warn_of_data(
                f"{self.observations:,.0f} rows are too few to relate a column to others if it has"
                f" so many labels: {listed}. The search looks for no arcs of such a column",
                *_FOR_MANY_LABELS,
            )

    def _id_like(self, asked: Collection[Name]) -> dict[int, int]:
        table = self._table
        if table is not None and table.id_like is not None:  # a share of the rows has fewer labels
            return {v: self.sizes[v] for v, name in enumerate(self.names) if name in table.id_like}
        most, rest = most_labels(self.observations), self.kept.rest()
        sizes = zip(self.names, self.sizes, strict=True)
        labels = {v: n for v, (name, n) in enumerate(sizes) if n > most and name not in asked}
        if len(rest) == self.kept.length:  # with all rows at hand, unused categories need not count
            first = int(self.has_gap_states)
            labels = {v: np.count_nonzero(np.bincount(rest.codes[v])[first:]) for v in labels}
        labels = {v: count for v, count in labels.items() if count > most}
        if table is not None:
            table.id_like = {self.names[v] for v in labels}
        return labels


def check_weights_apart(reading: Reading, listed_in: str = "columns=") -> None:
    if names_a_column(reading.weights) and reading.weights in (reading.columns or ()):
        raise ValueError(f"{reading.weights!r} holds the weights, so leave it out of {listed_in}")


def _checked(needed: list[Name], series: Name | None, statistic: Any, names: Sequence[Name]) -> Any:
    """Make the statistic, once the first batch has shown the columns."""
    if series is not None and series in names:
        raise DataError(
            f"the weights are the column {series!r}, which would also be a node",
            f"pass weights={series!r}",
        )
    find_columns(names, needed)
    return statistic(names)


def _check_labels(asked: Collection[Name], names: Sequence[Name], sizes: tuple[int, ...]) -> None:
    for name, size in zip(names, sizes, strict=True):
        if size > _MOST_UNASKED_LABELS and name not in asked:
            raise DataError(
                f"column {name!r} has over {_MOST_UNASKED_LABELS:,} labels", *_FOR_MANY_LABELS
            )


def _spelled(rows: float) -> str:
    return f"{rows:,.0f}" if rows >= 100 else f"{rows:.3g}"
