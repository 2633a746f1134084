"""An array whose axes have names and labelled states."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Number
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bncount.core.display import table_grid
from bncount.core.errors import DataError, Remedy, optional_import, preview
from bncount.core.graph import ByName
from bncount.core.labels import Label, LabelIndex, Name, States, StatesLike, declared_states
from bncount.core.limits import MAX_CELLS, check_dense, fits, is_large
from bncount.core.reindex import Moves, move_between, reindex
from bncount.core.sparse import Sparse, Stored, as_dense

if TYPE_CHECKING:
    import pandas


def frozen(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values


class Table:
    """An immutable array whose axes have names, and whose positions have labels.

    A large and mostly empty table of Counts or of a Model is sparse: it holds only what occurred.

    A table with parents is sparse if it has over `max_cells` cells or over 50 parents, or if it has
    over 2^22 cells and under an eighth of them have a count. That depends only on the counts, so
    the same rows give the same kind of table in any split.

    Args:
        values: The cells, which are copied.
        states: For each axis in order, its name and its labels, or `r` for `range(r)`.

    Raises:
        DataError: The shape of `values` is not that of `states`.

    Example:
        >>> import bncount as bn
        >>> bn.Table([[3, 1], [0, 2]], {"rain": ["no", "yes"], "wet": 2})
        rain  wet=0  wet=1
          no      3      1
         yes      0      2
    """

    _max_cells = MAX_CELLS

    def __init__(self, values: ArrayLike, states: StatesLike) -> None:
        self._values: Stored = frozen(np.array(values))
        declared = declared_states(states)
        shape = tuple(map(len, declared.values()))
        if self._values.shape != shape:
            raise DataError(f"the states need values of shape {shape}, not {self._values.shape}")
        self._states = {name: tuple(labels) for name, labels in declared.items()}

    @property
    def names(self) -> tuple[Name, ...]:
        """The names of the axes, in order."""
        return tuple(self._states)

    @property
    def states(self) -> States:
        """Each axis's labels, by name."""
        return MappingProxyType(self._states)

    @property
    def values(self) -> np.ndarray:
        """The cells, as a read-only NumPy array. Past the fit's `max_cells` it is a DataError."""
        if not isinstance(self._values, Sparse):
            return self._values
        remedy = Remedy("take a part with .sel(), or the rows that occur with .to_pandas()", "")
        check_dense(self.names[-1], self._values.shape, self._max_cells, remedy)
        return self._values.whole

    def sel(self, labels: ByName[Label]) -> Table:
        """Fix some axes at the given labels.

        Args:
            labels: A label for each axis to fix, by name.

        Returns:
            The Table of the other axes. With none left, `float(table)` is the cell.

        Raises:
            KeyError: A name is not among the axes.
            DataError: A label is not among its axis's states.

        Example:
            >>> import bncount as bn
            >>> table = bn.Table([[3, 1], [0, 2]], {"rain": ["no", "yes"], "wet": 2})
            >>> float(table.sel({"rain": "yes", "wet": 1}))
            2.0
        """
        index: dict[Name, Any] = dict.fromkeys(self._states, slice(None))
        for name, label in labels.items():
            if name not in index:
                raise KeyError(f"{name!r} is not among the table's axes {preview(self.names)}")
            index[name] = LabelIndex(self._states[name]).find(label)
            if index[name] < 0:
                raise LabelIndex(self._states[name]).unknown(name, label)
        left = {name: states for name, states in self._states.items() if name not in labels}
        if not isinstance(self._values, Sparse):
            return wrapped(self._values[tuple(index.values())], left)
        fixed = {axis: index[name] for axis, name in enumerate(index) if name in labels}
        if is_large(shape := tuple(map(len, left.values())), self._max_cells):
            return wrapped(self._values.selected(fixed), left, self._max_cells)
        return wrapped(self._values.slices(fixed, 1).reshape(shape), left)

    def to_pandas(self) -> pandas.DataFrame:
        """Copy the table into pandas.

        Returns:
            A DataFrame with a column for each state of the last axis, and a row for each setting
            of the other axes. Past the fit's `max_cells`, it has only the settings that occur.
            If even those have over 2^28 cells, it has a row for each cell that occurs, and the
            one column `value`.

        Example:
            >>> import bncount as bn
            >>> table = bn.Table([[3, 1], [0, 2]], {"rain": ["no", "yes"], "wet": 2})
            >>> table.to_pandas().loc["no"].tolist()
            [3, 1]
        """
        pandas = optional_import("pandas")
        axes = [
            pandas.Index(list(labels), name=name, tupleize_cols=False)
            for name, labels in self._states.items()
        ]
        table, lone = self._values, pandas.Index(["value"])
        if isinstance(table, Sparse) and not fits(table.shape, self._max_cells):
            keys = table.listed_rows.keys
            if len(keys) * table.shape[-1] <= MAX_CELLS:
                cells, columns = table.rows(keys), axes.pop()
            else:
                keys, cells, columns = table.keys, table.at(table.keys), lone
            codes = [
                table.packing.codes(keys, axis).astype(np.min_scalar_type(-len(labels)))
                for axis, labels in enumerate(axes)
            ]
            rows = pandas.MultiIndex(axes, codes, names=self.names[: len(axes)])
            rows = rows if len(axes) > 1 else axes[0][codes[0]]
            return pandas.DataFrame(cells, rows, columns, copy=False)
        columns = axes.pop() if axes else lone
        rows = pandas.MultiIndex.from_product(axes) if len(axes) > 1 else next(iter(axes), None)
        return pandas.DataFrame(as_dense(table).reshape(-1, len(columns)), rows, columns, copy=True)

    def __eq__(self, other: object) -> bool:
        """Whether the cells are exactly equal, matched by name and label in any order."""
        if not self._states and isinstance(other, Number | np.bool_):
            return bool(self._values == other)
        if not isinstance(other, Table):
            return NotImplemented
        if not has_states(other, self._states):
            return False
        ours, theirs = self._values, stored(other, self._states)
        if isinstance(ours, Sparse) and isinstance(theirs, Sparse):
            return ours.equals(theirs)
        return np.array_equal(as_dense(ours), as_dense(theirs))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """`numpy.asarray(table)` gives the values."""
        return np.array(self.values, dtype, copy=copy)

    def __float__(self) -> float:
        """The one cell of a table with no axes, as a float."""
        return float(self.values)

    def __int__(self) -> int:
        """The one cell of a table with no axes, as an integer."""
        return int(self.values)

    def __bool__(self) -> bool:
        """Whether the one cell of a table with no axes is true."""
        return bool(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return wrapped, (self._values, self._states, self._max_cells)

    def __repr__(self) -> str:
        if not self._states:
            return f"Table({self.values.item()!r})"
        return table_grid(self._values, self._states).text()

    def _repr_html_(self) -> str | None:
        return table_grid(self._values, self._states).html() if self._states else None


def wrapped(values: Stored, states: States, max_cells: int = MAX_CELLS) -> Table:
    """A Table that shares `values` and `states`, unchecked. A small one becomes dense."""
    table = Table.__new__(Table)
    if isinstance(values, Sparse) and is_large(values.shape, max_cells):
        table._values, table._max_cells = values, max_cells
    else:
        table._values = frozen(np.asarray(as_dense(values)))
    table._states = dict(states)
    return table


def max_cells_of(tables: Iterable[object]) -> int:
    """The limit that the sparse ones among some tables came with."""
    sparse = (t for t in tables if isinstance(t, Table) and isinstance(t._values, Sparse))
    return max((table._max_cells for table in sparse), default=MAX_CELLS)


def rearranged(table: Stored, axes: Sequence[int], moves: Moves) -> Stored:
    """Put the axes in this order, and then apply a move to each."""
    if isinstance(table, Sparse):
        return table.moved(moves, axes)
    return reindex(table.transpose(axes), moves)


def stored(table: Table, states: States) -> Stored:
    """The cells, laid out by `states`. Labels that it lacks are dropped, and new ones get 0."""
    values, axes = table._values, [table.names.index(name) for name in states]
    if isinstance(values, Sparse) and values.formula and axes[-1] != len(axes) - 1:
        values = table.values
    moves = [move_between(table.states[name], states[name]) for name in states]
    return rearranged(values, axes, moves)


def aligned(table: Table, states: States) -> np.ndarray:
    """The same, as a dense array."""
    return wrapped(stored(table, states), states, table._max_cells).values


def has_states(table: Table, states: States) -> bool:
    """Whether `states` are the table's own, in any order."""
    return table.states.keys() == states.keys() and all(
        labels == states[name]
        or (len(labels) == len(states[name]) and LabelIndex(states[name]).holds(labels))
        for name, labels in table.states.items()
    )
