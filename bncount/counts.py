"""Count tables: the only statistic that bncount learns."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from bncount.core.display import counted
from bncount.core.errors import DataError, preview
from bncount.core.graph import Graph, in_only_one
from bncount.core.labels import Name, States, union
from bncount.core.tables import NodeTables
from bncount.scores import Score, Scorer

# A bound on the relative error of a weighted cell: 2**20 additions, each rounded to 53 bits.
_ROUNDING = 2.0**-33


def check_finite(*totals: Any) -> None:
    if not all(np.isfinite(total).all() for total in totals):
        raise DataError("the weights sum to more than float64 can hold; scale them down")


class Counts(NodeTables):
    """`counts[node]` is the Table of how often each `(*parents, node)` setting occurred.

    Counts are immutable values, made by `count`. They add, subtract and compare by label.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves `*` to us

    def __init__(
        self,
        graph: Graph,
        states: States,
        cells: np.ndarray,
        n_rows: int | float,
        declared: frozenset[Name],
        residue: np.ndarray | None = None,
        expected: bool = False,
    ) -> None:
        if cells.dtype.kind == "f":
            check_finite(n_rows, cells)
        if cells.dtype.kind == "i" and n_rows >= 2**63:
            raise OverflowError("the counts are past the range of int64")
        super().__init__(graph, states, cells)
        self._n_rows = n_rows
        self._declared = declared  # nodes whose states came from `states=`
        # Rounding error that earlier subtractions left in each cell, then in `n_rows`.
        self._residue = residue
        self._expected = expected  # whether EM filled in some of the cells

    @property
    def n_rows(self) -> int | float:
        """The number of rows counted or, with weights, their total weight."""
        return self._n_rows

    def score(self, score: Score) -> float:
        """Score the graph by `"loglik"`, `"aic"`, `"bic"`, `"k2"` or a `BDeu`."""
        self._check_observed()
        return float(Scorer(score, self._n_rows).of_tables(self._layout, self._cells).sum())

    def _check_observed(self) -> None:
        if self._expected:
            raise DataError(
                "these are EM's expected counts, so a score would take the filled-in cells for"
                " data; use the log_likelihood of fit_em's result, or the model's on the rows"
            )

    def _totals(self) -> np.ndarray:
        return np.add.reduceat(self._cells, self._layout.offsets[:-1])

    def _has_whole_rows(self) -> bool:
        """Whether each table counts every row, as observed. Only then is there a likelihood."""
        error = _ROUNDING * self._n_rows if self._cells.dtype.kind == "f" else 0
        error += 0 if self._residue is None else self._residue.sum()
        return not self._expected and bool((self._n_rows - self._totals() <= error).all())

    def __add__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        states = self._joint_states(other)
        total = self._vector(self._graph, states) + other._vector(self._graph, states)
        if total[-1] < 0:
            raise OverflowError("the counts are past the range of int64")
        residue = self._old_error(self._graph, states) + other._old_error(self._graph, states)
        return self._like(states, total, self._declared & other._declared, residue, other._expected)

    def __radd__(self, other: Any) -> "Counts":
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __sub__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        states, difference, error = self._difference(other)
        if (difference < 0).any():
            raise self._overdrawn(states, difference)
        left = self._like(
            states, difference, self._declared, error * (difference > 0), other._expected
        )
        return left._on(self._states)

    def __mul__(self, factor: float) -> "Counts":
        if not isinstance(factor, Real):
            return NotImplemented
        if not 0 <= factor < math.inf:
            raise ValueError(f"counts scale by a finite factor of 0 or more, not {factor!r}")
        scale = int(factor) if isinstance(factor, Integral) else float(factor)
        residue = None if self._residue is None else self._residue * scale
        with np.errstate(over="ignore"):
            cells, n_rows = self._cells * scale, self._n_rows * scale
        return Counts(
            self._graph, self._states, cells, n_rows, self._declared, residue, self._expected
        )

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Counts):
            return NotImplemented
        return self._graph == other._graph and not self._difference(other)[1].any()

    def _size(self) -> str:
        return counted(self._n_rows, "row")

    def _joint_states(self, other: "Counts") -> States:
        if self._graph != other._graph:
            odd = in_only_one(self._graph, other._graph)
            raise DataError(f"the counts are for different graphs: only one has {preview(odd)}")
        return {node: union(ours, other._states[node]) for node, ours in self._states.items()}

    def _vector(self, graph: Graph, states: States) -> np.ndarray:
        """The cells, aligned, and then `n_rows`, which obeys the same arithmetic."""
        return np.append(self._aligned(self._cells, graph, states), self._n_rows)

    def _old_error(self, graph: Graph, states: States) -> Any:
        if self._residue is None:
            return 0
        return np.append(self._aligned(self._residue[:-1], graph, states), self._residue[-1])

    def _difference(self, other: "Counts") -> tuple[States, np.ndarray, Any]:
        """Subtract, giving exactly zero where rounding could explain what is left."""
        states = self._joint_states(other)
        ours, theirs = self._vector(self._graph, states), other._vector(self._graph, states)
        difference = ours - theirs
        if difference.dtype.kind == "i":
            return states, difference, 0
        larger = np.maximum(ours, theirs)
        whole = (ours % 1 == 0) & (theirs % 1 == 0) & (larger < 2**52)
        error = self._old_error(self._graph, states) + other._old_error(self._graph, states)
        error = error + np.where(whole, 0, _ROUNDING * larger)
        return states, np.where(np.abs(difference) <= error, 0, difference), error

    def _like(
        self,
        states: States,
        vector: np.ndarray,
        declared: frozenset[Name],
        residue: Any,
        expected: bool = False,
    ) -> "Counts":
        residue, expected = residue if np.any(residue) else None, expected or self._expected
        return Counts(
            self._graph, states, vector[:-1], vector[-1].item(), declared, residue, expected
        )

    def _on(self, states: States) -> "Counts":
        """The same counts over other states, which must include all that were seen."""
        vector, residue = self._vector(self._graph, states), self._old_error(self._graph, states)
        return self._like(states, vector, self._declared, residue)

    def _overdrawn(self, states: States, difference: np.ndarray) -> DataError:
        left = NodeTables(self._graph, states, difference[:-1])
        for table in map(left.__getitem__, self._graph.nodes):
            for cell in np.argwhere(table.values < 0)[:1]:
                setting = {name: states[name][i] for name, i in zip(table.names, cell, strict=True)}
                return DataError(
                    f"cannot subtract rows that were never added: the count of {setting}"
                    f" would be {table.values[tuple(cell)]}"
                )
        return DataError("cannot subtract rows that were never added: n_rows would be negative")
