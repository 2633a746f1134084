"""Count tables: the only statistic that bncount learns."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bncount.core.alignment import Alignment, Vocabularies
from bncount.core.display import counted
from bncount.core.errors import DataError, check_finite, preview
from bncount.core.flat_tables import NodeTables
from bncount.core.graph import Graph, in_only_one
from bncount.core.labels import Name, OpenStates, States
from bncount.core.labels.doubts import doubts_of_column, warn_of
from bncount.core.labels.intervals import Intervals, refuse_overlap
from bncount.core.labels.vocabulary import Vocabulary
from bncount.models.scores import Score, Scorer, check_weights_for

# The reading options that were not at their defaults. ("weights", None) stands for an array.
Options: TypeAlias = frozenset[tuple[str, Any]]

# A bound on the relative error of a weighted cell: 2**20 additions, each rounded to 53 bits.
_ROUNDING = 2.0**-33
_MANY_STATES = 128  # from here on, lining up a node's labels is most of an addition


class _Pending(NamedTuple):
    """A sum that is not worked out yet: `base`, those of `earlier`, and `last`."""

    base: "Counts"
    earlier: "_Pending | None"
    last: "Counts"
    cells: int  # of all but the base


class Counts(NodeTables):
    """`counts[node]` is the Table of how often each `(*parents, node)` setting occurred.

    Counts are immutable values, made by `count`. They add, subtract and compare by label.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves `*` to us

    def __init__(
        self,
        graph: Graph,
        vocabularies: Vocabularies,
        cells: np.ndarray,
        n_rows: int | float,
        options: Options = frozenset(),
        residue: np.ndarray | None = None,
        expected: bool = False,
    ) -> None:
        _check_total(n_rows)
        if cells.dtype.kind == "f":
            check_finite(cells.max())
        super().__init__(graph, {node: own.states for node, own in vocabularies.items()}, cells)
        self._vocabularies, self._n_rows, self._options = vocabularies, n_rows, options
        # Rounding error that earlier subtractions left in each cell, then in `n_rows`.
        self._residue = residue
        self._expected = expected  # whether EM filled in some of the cells

    @property
    def n_rows(self) -> int | float:
        """The number of rows counted or, with weights, their total weight."""
        return self._n_rows

    def score(self, score: Score) -> float:
        """Score the graph by `"loglik"`, `"aic"`, `"bic"`, `"k2"` or a `BDeu`."""
        self._check_whole_rows()
        if self._cells.dtype.kind == "f":
            check_weights_for(score, self._n_rows)
        return float(Scorer(score, self._n_rows).of_tables(self._layout, self._cells).sum())

    def __add__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        self._check_same_graph(other)
        pending = vars(self).get("_pending")
        base = pending.base if pending else self
        cells = len(other._cells) + (pending.cells if pending else 0)
        if cells >= len(base._cells) or not _can_wait(base, other):
            return _sum_of([self, other])
        # Moving a large table for each small one would make a long sum take quadratic time.
        total = Counts.__new__(Counts)
        total._graph, total._n_rows = self._graph, _check_total(self._n_rows + other._n_rows)
        vars(total)["_pending"] = _Pending(base, pending, other, cells)
        return total

    def __getattr__(self, name: str) -> Any:
        """Work out a pending sum, when a part of it is first asked for."""
        if not name.startswith("__") and (pending := vars(self).get("_pending")):
            base, parts = pending.base, []
            while pending:
                parts.append(pending.last)
                pending = pending.earlier
            vars(self).update(vars(_sum_of([base, *reversed(parts)])), _pending=None)
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {"_cells": self._cells} | super().__getstate__()  # no sum stays pending

    def __radd__(self, other: Any) -> "Counts":
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __sub__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        self._check_same_graph(other)
        both, difference, error = self._difference(other)
        if (difference < 0).any():
            raise _overdrawn(both, difference)
        vocabularies, moves = both.left_of_first(difference)
        residue = both.moved(error * (difference > 0), moves) if np.any(error) else None
        left, expected = both.moved(difference, moves), self._expected or other._expected
        return _from_vector(self._graph, vocabularies, left, self._options, residue, expected)

    def __mul__(self, factor: float) -> "Counts":
        if not isinstance(factor, Real):
            return NotImplemented
        if not 0 <= factor < math.inf:
            raise ValueError(f"counts scale by a finite factor of 0 or more, not {factor!r}")
        scale = int(factor) if isinstance(factor, Integral) else float(factor)
        residue = None if self._residue is None else self._residue * scale
        with np.errstate(over="ignore"):
            cells, n_rows = self._cells * scale, self._n_rows * scale
        scaled = {
            node: own._replace(listed=own.listed * float(scale))
            for node, own in self._vocabularies.items()
        }
        return Counts(self._graph, scaled, cells, n_rows, self._options, residue, self._expected)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Counts):
            return NotImplemented
        return self._graph == other._graph and not self._difference(other)[1].any()

    @cached_property
    def _declared(self) -> frozenset[Name]:
        """The nodes whose states came from `states=`."""
        return frozenset(node for node, own in self._vocabularies.items() if own.is_declared)

    def _states_so_far(self) -> States:
        """A `states=` for more rows, which admits new labels where these counts did."""
        return {
            node: own.states if own.is_declared else OpenStates(own.given)
            for node, own in self._vocabularies.items()
        }

    def _filled(self, cells: np.ndarray) -> "Counts":
        """These rows' counts as EM expects them."""
        return Counts(
            self._graph, self._vocabularies, cells, self._n_rows, self._options, None, True
        )

    def _on(self, states: States) -> "Counts":
        """The same counts, with other states for some nodes, which include all those seen."""
        changed = {
            node: Vocabulary.of(labels, self._n_rows, node in self._declared)
            for node, labels in states.items()
        }
        cells = self._aligned(self._cells, self._graph, {**self._states, **states})
        return Counts(
            self._graph, {**self._vocabularies, **changed}, cells, self._n_rows, self._options
        )

    def _check_whole_rows(self) -> None:
        if self._expected:
            raise DataError(
                "these are EM's expected counts, so a score would take the filled-in cells for"
                " data; use the log_likelihood of fit_em's result, or the model's on the rows"
            )
        if not self._has_whole_rows():
            totals, nodes = self._totals(), self._graph.nodes
            raise DataError(
                f"the table of {nodes[totals.argmin()]!r} counts only {totals.min():,.12g} of"
                f" {counted(self._n_rows, 'row')}, and scores of families that saw different rows"
                " cannot be added or compared; count with missing='drop', or use the model's"
                " log_likelihood on the rows"
            )

    def _totals(self) -> np.ndarray:
        return np.add.reduceat(self._cells, self._layout.offsets[:-1])

    def _has_whole_rows(self) -> bool:
        """Whether each table counts every row, as observed. Only then is there a likelihood."""
        error = _ROUNDING * self._n_rows if self._cells.dtype.kind == "f" else 0
        error += 0 if self._residue is None else self._residue.sum()
        return not self._expected and bool((self._n_rows - self._totals() <= error).all())

    def _size(self) -> str:
        return counted(self._n_rows, "row")

    def _check_same_graph(self, other: "Counts") -> None:
        if self._graph is not other._graph and self._graph != other._graph:
            odd = in_only_one(self._graph, other._graph)
            raise DataError(f"the counts are for different graphs: only one has {preview(odd)}")

    def _difference(self, other: "Counts") -> tuple[Alignment, np.ndarray, Any]:
        """Subtract, giving exactly zero where rounding could explain what is left.

        The last result is a bound on the error of each cell.
        """
        both = Alignment(self._graph, [self._vocabularies, other._vocabularies])
        ours, theirs = _total(both, {0: self}), _total(both, {1: other})
        difference = ours - theirs
        if difference.dtype.kind == "i":
            return both, difference, 0
        larger = np.maximum(ours, theirs)
        whole = (ours % 1 == 0) & (theirs % 1 == 0) & (larger < 2**52)
        error = np.where(whole, 0, _ROUNDING * larger)
        error += 0 if (old := _old_error(both, [self, other])) is None else old
        return both, np.where(np.abs(difference) <= error, 0, difference), error


def _total(every: Alignment, parts: Mapping[int, Counts]) -> np.ndarray:
    vector = every.zeros(np.result_type(*{part._cells.dtype for part in parts.values()}))
    for i, part in parts.items():
        every.add(vector, i, part._aligned(part._cells, every.graph, part._states), part._n_rows)
    return vector


def _old_error(every: Alignment, parts: Sequence[Counts]) -> np.ndarray | None:
    vector = None
    for i, part in enumerate(parts):
        if (residue := part._residue) is not None:
            vector = every.zeros(residue.dtype) if vector is None else vector
            every.add(
                vector, i, part._aligned(residue[:-1], every.graph, part._states), residue[-1]
            )
    return vector


def _check_total(n_rows: int | float) -> int | float:
    if isinstance(n_rows, float):
        check_finite(n_rows)
    elif n_rows >= 2**63:
        raise OverflowError("the counts are past the range of int64")
    return n_rows


def _can_wait(base: Counts, other: Counts) -> bool:
    """Whether adding `other` to `base` later saves time, and hides no error."""
    differing = [
        (len(labels), other._states[node])
        for node, labels in base._states.items()
        if labels != other._states[node]
    ]
    is_slow = any(size >= _MANY_STATES for size, _ in differing)
    return is_slow and not any(Intervals(theirs) for _, theirs in differing)


def _sum_of(parts: Sequence[Counts]) -> Counts:
    _check_total(sum(part._n_rows for part in parts))
    options = frozenset().union(*(part._options for part in parts))
    # Counts of no rows have states only because a table needs some.
    parts = [part for part in parts if part._n_rows or part._declared] or parts
    every = Alignment(parts[0]._graph, [part._vocabularies for part in parts])
    for node, whole in every.vocabularies.items():
        if whole.states is not parts[0]._states[node]:
            _review(node, whole, [part._states[node] for part in parts])
    vector, residue = _total(every, dict(enumerate(parts))), _old_error(every, parts)
    expected = any(part._expected for part in parts)
    return _from_vector(every.graph, every.vocabularies, vector, options, residue, expected)


def _review(node: Name, whole: Vocabulary, lists: list[tuple[Any, ...]]) -> None:
    """Judge the labels that meet for the first time."""
    if len(whole.states) > max(map(len, lists)):
        refuse_overlap(node, whole.states)
        if doubts := list(doubts_of_column(whole.states, whole.given)):
            sets = list(map(set, lists))
            warn_of(node, (d for d in doubts if not any(map(set(d.labels).issubset, sets))))


def _from_vector(
    graph: Graph, vocabularies: Vocabularies, vector: np.ndarray, *rest: Any
) -> Counts:
    return Counts(graph, vocabularies, vector[:-1], vector[-1].item(), *rest)


def _overdrawn(both: Alignment, difference: np.ndarray) -> DataError:
    graph, states = both.graph, {node: own.states for node, own in both.vocabularies.items()}
    left = NodeTables(graph, states, difference[:-1])
    for table in map(left.__getitem__, graph.nodes):
        for cell in np.argwhere(table.values < 0)[:1]:
            setting = {name: states[name][i] for name, i in zip(table.names, cell, strict=True)}
            return DataError(
                f"cannot subtract rows that were never added: the count of {setting}"
                f" would be {table.values[tuple(cell)]}"
            )
    return DataError("cannot subtract rows that were never added: n_rows would be negative")
