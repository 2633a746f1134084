"""The inside of `Counts`, and its arithmetic by label."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bncount.core.alignment import Alignment, Vocabularies
from bncount.core.display import counted
from bncount.core.errors import DataError, check_finite, preview
from bncount.core.flat_tables import FlatTables
from bncount.core.graph import Graph, structure_of
from bncount.core.labels import LabelIndex, Name, OpenStates, States
from bncount.core.labels.doubts import doubts_of_column, warn_of
from bncount.core.labels.intervals import refuse_overlap
from bncount.core.labels.vocabulary import Vocabulary
from bncount.core.limits import MAX_CELLS
from bncount.core.sparse import Sparse, as_sparse, margin

# The reading options that were not at their defaults. ("weights", None) stands for an array.
Options: TypeAlias = frozenset[tuple[str, Any]]

# A bound on the relative error of a weighted cell: 2**20 additions, each rounded to 53 bits.
ROUNDING = 2.0**-33


class Residue(NamedTuple):
    """The error that subtractions left in each cell, and in the number of rows."""

    tables: FlatTables
    n_rows: float


class FlatCounts(FlatTables):
    def __init__(
        self,
        graph: Graph,
        vocabularies: Vocabularies,
        cells: np.ndarray,
        n_rows: int | float,
        options: Options = frozenset(),
        residue: "Residue | None" = None,
        expected: bool = False,
        sparse: Mapping[int, Sparse] | None = None,
        max_cells: int = MAX_CELLS,
    ) -> None:
        states = {node: own.states for node, own in vocabularies.items()}
        super().__init__(structure_of(graph), states, cells, sparse, max_cells)
        if cells.dtype.kind == "f":
            for values in cells, *(table.values for table in self.sparse.values()):
                check_finite(values.max(initial=0))
        self.graph, self.vocabularies, self.options = graph, vocabularies, options
        self.n_rows = checked_total(n_rows)
        self.residue = residue
        self.expected = expected  # whether EM filled in some of the cells

    def changed(self, tables: FlatTables | None = None, **fields: Any) -> "FlatCounts":
        """A copy with other `tables`, which get the kinds that the rule gives, or other fields."""
        own = self if tables is None else tables.settled()
        stored: dict[str, Any] = {
            "cells": own.held,
            "sparse": own.sparse,
            "max_cells": own.max_cells,
        }
        if "cells" in fields:
            del stored["sparse"]
        names = "graph", "vocabularies", "n_rows", "options", "residue", "expected"
        return FlatCounts(**{name: getattr(self, name) for name in names} | stored | fields)

    def states_so_far(self) -> States:
        """A `states=` for more rows, which admits new labels where these counts did."""
        return {
            node: own.states if own.is_declared else OpenStates(own.given)
            for node, own in self.vocabularies.items()
        }

    def on(self, states: States, declared: bool = False) -> "FlatCounts":
        """The same counts, with other states for some nodes. No label that was counted may go."""
        vocabularies = dict(self.vocabularies)
        for node, labels in states.items():
            if labels != self.states[node]:
                self._check_among(node, labels)
            is_declared = declared or vocabularies[node].is_declared
            vocabularies[node] = Vocabulary.of(labels, self.n_rows, is_declared)
        every = {**self.states, **states}
        if (residue := self.residue) is not None:
            residue = residue._replace(tables=residue.tables.arranged(self.structure, every))
        tables = self.arranged(self.structure, every)
        return self.changed(tables, vocabularies=vocabularies, residue=residue)

    def has_whole_rows(self) -> bool:
        """Whether each table counts every row, as observed. Only then is there a likelihood."""
        error = ROUNDING * self.n_rows if self.held.dtype.kind == "f" else 0
        error += _totals(self.residue.tables).sum() + self.residue.n_rows if self.residue else 0
        return not self.expected and bool((self.n_rows - _totals(self) <= error).all())

    def check_whole_rows(self) -> None:
        if self.expected:
            raise DataError(
                "these are EM's expected counts, and a score would take filled-in cells for data",
                "use the log_likelihood of fit_em's result",
                "use the model's log_likelihood on the rows",
            )
        if not self.has_whole_rows():
            totals = _totals(self)
            raise DataError(
                f"the table of {self.nodes[totals.argmin()]!r} counts only {totals.min():,.12g} of"
                f" {counted(self.n_rows, 'row')}, and scores of families that saw different rows"
                " cannot be added or compared",
                "count with missing='drop'",
                "use the model's log_likelihood on the rows",
            )

    def _check_among(self, node: Name, states: Sequence[Any]) -> None:
        v, labels = self.position(node), self.states[node]
        strange = LabelIndex(states).positions(labels) < 0
        for position, family in enumerate(self.layout.families if strange.any() else ()):
            if v in family:
                is_counted = margin(self.stored(position), family.index(v)) > 0
                for code in np.flatnonzero(strange & is_counted):
                    refuse_overlap(node, [*states, labels[code]])
                    raise DataError(
                        f"the counts of {node!r} have the label {labels[code]!r}, which is not"
                        f" among the model's states {preview(states)}"
                    )


def _totals(tables: FlatTables) -> np.ndarray:
    """The sum of each table."""
    totals = np.add.reduceat(tables.held, tables.held_layout.offsets[:-1])
    for position, table in tables.sparse.items():
        totals[position] = table.values.sum()
    return totals


def checked_total(n_rows: int | float) -> int | float:
    if isinstance(n_rows, float):
        check_finite(n_rows)
    elif n_rows >= 2**63:
        raise OverflowError("the counts are past the range of int64")
    return n_rows


def added(parts: Sequence[FlatCounts], with_empty: bool = False) -> FlatCounts:
    """Counts of no rows bring no states, unless they declare some or `with_empty` is true."""
    checked_total(sum(part.n_rows for part in parts))
    options = frozenset().union(*(part.options for part in parts))
    parts = [part for part in parts if with_empty or part.n_rows or _has_declared(part)] or parts
    every = _alignment(parts)
    for node, whole in every.vocabularies.items():
        if whole.states is not parts[0].states[node]:
            _review(node, whole, [part.states[node] for part in parts])
    vector, error = _total(every, dict(enumerate(parts))), _old_error(every, parts)
    return parts[0].changed(
        every.tables(vector),
        vocabularies=every.vocabularies,
        n_rows=vector[-1].item(),
        options=options,
        residue=None if error is None else Residue(every.tables(error), error[-1].item()),
        expected=any(part.expected for part in parts),
    )


def subtracted(whole: FlatCounts, part: FlatCounts) -> FlatCounts:
    both, difference, error = _difference(whole, part)
    if (difference < 0).any():
        for node, own in both.vocabularies.items():
            if len(own.states) > len(whole.states[node]):
                refuse_overlap(node, own.states)
        raise _overdrawn(both.tables(difference))
    vocabularies, moves = both.left_of_first(difference)
    residue = None
    if np.any(error):
        error = error * (difference > 0)
        residue = Residue(both.tables(error, vocabularies, moves), error[-1].item())
    return whole.changed(
        both.tables(difference, vocabularies, moves),
        vocabularies=vocabularies,
        n_rows=difference[-1].item(),
        residue=residue,
        expected=whole.expected or part.expected,
    )


@np.errstate(over="ignore")
def scaled(counts: FlatCounts, factor: int | float) -> FlatCounts:
    def times(tables: FlatTables) -> FlatTables:
        sparse = {v: own.with_values(own.values * factor) for v, own in tables.sparse.items()}
        held = tables.held * factor
        return FlatTables(tables.structure, tables.states, held, sparse, tables.max_cells)

    own, residue = counts.vocabularies.items(), counts.residue
    n_rows = checked_total(counts.n_rows * factor)
    return counts.changed(
        times(counts),
        n_rows=n_rows,
        vocabularies={node: v._replace(listed=v.listed * float(factor)) for node, v in own},
        residue=residue and Residue(times(residue.tables), residue.n_rows * factor),
    )


def are_equal(first: FlatCounts, second: FlatCounts) -> bool:
    return first.graph == second.graph and not _difference(first, second)[1].any()


def _has_declared(counts: FlatCounts) -> bool:
    """Whether any states were declared. If not, counts of no rows have only placeholder states."""
    return any(own.is_declared for own in counts.vocabularies.values())


def _alignment(parts: Sequence[FlatCounts]) -> Alignment:
    return Alignment(parts[0].graph, [part.vocabularies for part in parts], parts)


def _difference(first: FlatCounts, second: FlatCounts) -> tuple[Alignment, np.ndarray, Any]:
    """Subtract, giving exactly zero where rounding could explain what is left.

    The last result is a bound on the error of each cell.
    """
    both = _alignment([first, second])
    ours, theirs = _total(both, {0: first}), _total(both, {1: second})
    difference = ours - theirs
    if difference.dtype.kind == "i":
        return both, difference, 0
    larger = np.maximum(ours, theirs)
    whole = (ours % 1 == 0) & (theirs % 1 == 0) & (larger < 2**52)
    error = np.where(whole, 0, ROUNDING * larger)
    error += 0 if (old := _old_error(both, [first, second])) is None else old
    return both, np.where(np.abs(difference) <= error, 0, difference), error


def _total(every: Alignment, parts: Mapping[int, FlatCounts]) -> np.ndarray:
    vector = every.zeros(np.result_type(*{part.held.dtype for part in parts.values()}))
    for i, part in parts.items():
        every.add(vector, i, part.n_rows)
    return vector


def _old_error(every: Alignment, parts: Sequence[FlatCounts]) -> np.ndarray | None:
    vector = None
    for i, part in enumerate(parts):
        if (residue := part.residue) is not None:
            vector = every.zeros(np.dtype(float)) if vector is None else vector
            every.add(vector, i, residue.n_rows, residue.tables)
    return vector


def _review(node: Name, whole: Vocabulary, lists: list[tuple[Any, ...]]) -> None:
    """Refuse overlapping intervals, and warn of doubtful labels, that a sum brings together."""
    if len(whole.states) > max(map(len, lists)):
        refuse_overlap(node, whole.states)
        if doubts := list(doubts_of_column(whole.states, whole.given)):
            sets = list(map(set, lists))
            warn_of(node, (d for d in doubts if not any(map(set(d.labels).issubset, sets))))


def _overdrawn(left: FlatTables) -> DataError:
    for v, family in enumerate(left.structure.families):
        table, names = as_sparse(left.stored(v)), [left.nodes[u] for u in family]
        for i in np.flatnonzero(table.values < 0)[:1]:
            codes = (table.packing.codes(table.keys[[i]], a).item() for a in range(len(family)))
            setting = {n: left.states[n][code] for n, code in zip(names, codes, strict=True)}
            return DataError(
                f"cannot subtract rows that were never added: the count of {setting}"
                f" would be {table.values[i]}"
            )
    return DataError("cannot subtract rows that were never added: n_rows would be negative")


class _AsInFit:
    def __repr__(self) -> str:
        return "<as in the fit>"


AS_IN_FIT: Any = _AsInFit()  # for an option of `update`: take it from the counts' `Options`
